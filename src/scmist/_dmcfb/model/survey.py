"""Estimate what the whole genome shares, from a sample of it.

All estimates come from the residuals from the pooled levels, so the survey fits no curve. The constants added to
the sums are weak priors, which matter only for a handful of sites.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..._stats.conversion import evened
from ..._stats.dispersion import unshared_variances
from .basis import LONGEST_STEP, Basis
from .cohort import Cohort
from .comparison import AVERAGED_VARIANCE, Comparison, Responses, compare
from .global_level import shift_at
from .reads import Counts, effective_counts, read_noise, relative_depth
from .residuals import Residuals, residuals
from .settings import Parameters, Settings
from .spread import SpreadPrior, has_replicates

OUTLYING = 4.0
"""A sample with twice the standard deviation of its group's median one is an outlier."""
N_ROUNDS = 4
"""Rounds of weighting by the last estimate. Each round's estimate is consistent, and later ones only more precise."""
ASSUMED_SCALE = 0.4
"""Stands in for the variation between replicates where there are none."""
LEAST_GROUP_SCALE, MOST_GROUP_SCALE = 0.15, 1.0
LEAST_SCALE = 0.05
COVERED_SITES_PER_FUNCTION = 6
COARSEST_DEFAULT = 24
SAMPLE_COARSENESS = 3
FUNCTIONS_PER_BLOCK = 16
MOST_PLACES = 6000


@dataclass(frozen=True)
class Survey:
    """Everything that a stretch needs to know of the genome."""

    parameters: Parameters
    cohort: Cohort
    """With what each sample counts for."""
    spread_priors: tuple[SpreadPrior, SpreadPrior]
    """For single sites and for windows."""
    shifts: np.ndarray | None
    """(knots, samples): each sample's genome-wide shift, if the fit is adjusted for it."""
    escaped: np.ndarray
    """Each sample's share of unmethylated cytosines that read as methylated."""


def survey(
    sample: Counts, cohort: Cohort, settings: Settings, shifts: np.ndarray | None, escaped: np.ndarray
) -> Survey:
    """Estimate the parameters that the settings leave open."""
    overdispersion, duplication = read_noise(sample, settings.overdispersion)
    methylated, total = effective_counts(sample.methylated, sample.total, overdispersion, duplication)
    even = evened(methylated, total, escaped)
    left = residuals(*even, shift_at(*even, shifts)).only(cohort.testable(total).any(axis=1))

    resolution = _resolution(sample, settings)
    basis, sites, windows, domains = _places(left, sample.gaps, resolution, settings)
    if duplication > 1 and settings.resolution is None:
        # Where a few molecules are read many times, neighbouring sites repeat one another, and a window needs more.
        resolution = _resolution(sample, settings, min(_variation(windows, cohort).sharing, duplication))
        basis, sites, windows, domains = _places(left, sample.gaps, resolution, settings)
    variation = _variation(windows, cohort)
    scales = settings.sample_scale or variation.sample_scale, variation.subject_scale
    cohort = replace(cohort, weights=variation.weights)
    at_sites, in_windows, in_domains = (
        compare(part._replace(noise=part.noise * variation.sharing), cohort, *scales)
        for part in (sites, windows, domains)
    )
    parameters = Parameters(
        resolution=resolution,
        sample_resolution=settings.sample_resolution or SAMPLE_COARSENESS * resolution,
        block_size=settings.block_size or FUNCTIONS_PER_BLOCK * resolution,
        max_gap=settings.max_gap,
        group_scale=settings.group_scale or _group_scale(in_windows, cohort),
        sample_scale=scales[0],
        subject_scale=scales[1],
        site_scale=settings.site_scale or _site_scale(methylated, total, sample.gaps),
        overdispersion=overdispersion,
        duplication=duplication,
        sharing=variation.sharing,
        depth_effect=_depth_effect(sample, left, basis) if settings.depth_effect is None else settings.depth_effect,
        replicated=variation.replicated,
    )
    priors = SpreadPrior.of(at_sites, at_sites), SpreadPrior.of(in_windows, in_domains)
    return Survey(parameters, cohort, priors, shifts, escaped)


def _resolution(sample: Counts, settings: Settings, repeats: float = 1.0) -> int:
    coverage = max(np.count_nonzero(sample.total) / sample.total.size, 1e-9)
    wanted = round(COVERED_SITES_PER_FUNCTION * repeats / coverage)
    return settings.resolution or min(wanted, COARSEST_DEFAULT, settings.sample_resolution or COARSEST_DEFAULT)


def _places(
    left: Residuals, gaps: np.ndarray, resolution: int, settings: Settings
) -> tuple[Basis, Responses, Responses, Responses]:
    """Return the basis, and the responses at some sites, and over the window and the domain of some knot intervals."""
    basis = Basis.along(gaps, resolution, settings.max_gap)
    middles, windows = basis.middles[0], Responses.in_windows(left, basis)
    some = np.arange(0, len(middles), -(-len(middles) // MOST_PLACES))
    # Sites are drawn, since a regular step can miss all of a kind that recurs.
    sites = np.random.default_rng(0).choice(len(gaps), len(some), replace=False)
    domains = windows.in_domains(basis).at(some)
    return basis, Responses.at_sites(left).at(sites), windows.at(middles[some]), domains


class _Variation(NamedTuple):
    sample_scale: float
    subject_scale: float
    sharing: float
    weights: np.ndarray
    replicated: bool


def _variation(windows: Responses, cohort: Cohort) -> _Variation:
    """Split the variance of the windows' residuals into the reads', the samples' and the subjects'.

    The squares give the reads' part and the rest, by Fisher scoring. Products within a subject give the subjects'.
    """
    assumed = ASSUMED_SCALE, ASSUMED_SCALE * cohort.has_repeats
    if not has_replicates(compare(windows, cohort, *assumed)).any():
        return _Variation(*assumed, sharing=1.0, weights=cohort.weights, replicated=False)
    usual, pull = np.array([1, ASSUMED_SCALE**2]), np.diag([10.0, 10.0])
    sharing, variance = usual
    for step in range(N_ROUNDS):
        if step == N_ROUNDS // 2:
            cohort = replace(cohort, weights=_weights(windows, cohort, sharing, variance))
        local = compare(windows._replace(noise=sharing * windows.noise), cohort, np.sqrt(variance), 0.0)
        weight = local.root**2
        between = AVERAGED_VARIANCE * (weight / cohort.weights).ravel()
        parts = np.array([(1 - variance * between) / sharing, between])
        information = (parts * local.freedom.ravel()) @ parts.T + pull
        moments = parts @ (local.residual**2).ravel() + pull @ usual
        sharing = max(np.linalg.solve(information, moments)[0], 1)
        variance = np.clip((moments[1] - information[1, 0] * sharing) / information[1, 1], LEAST_SCALE**2, 9)
    if not cohort.has_repeats:
        return _Variation(float(variance) ** 0.5, 0.0, float(sharing), cohort.weights, replicated=True)

    def products(values: np.ndarray) -> float:
        return float(((cohort.by_subject @ values.T) ** 2).sum() - (values**2).sum())

    shared = products(local.root * local.residual) / AVERAGED_VARIANCE
    shared /= products(weight * np.sqrt(np.maximum(local.freedom, 0))) + 10
    shared = max(shared, LEAST_SCALE**2)
    own = max(float(variance) - shared, LEAST_SCALE**2)
    return _Variation(own**0.5, shared**0.5, float(sharing), cohort.weights, replicated=True)


def _weights(windows: Responses, cohort: Cohort, sharing: float, variance: float) -> np.ndarray:
    """Weigh down the samples that are like no other. One that makes a group by itself may be so for that reason.

    Short of outliers, a group's samples weigh alike. Else the purest tumours, which are the least like any other,
    would count least, and their group's level would be that of its most diluted ones.
    """
    score, information, noise = windows[:3]
    scale = 1 / np.sqrt(sharing * noise + AVERAGED_VARIANCE * variance * information**2 + 1e-100)
    root, shift = information * scale, score * scale
    residual = shift - root * ((root * shift).sum(axis=1) / ((root**2).sum(axis=1) + 1e-100))[:, None]
    own = np.where(
        np.bincount(cohort.groups)[cohort.groups] > 1, 1 / unshared_variances(residual, root, cohort.subjects), 1
    )
    if cohort.groups.any():  # Beside near twins, a usual sample would seem an outlier, but not to the other groups.
        own = np.maximum(own, 1 / unshared_variances(residual, root, cohort.groups))
    usual = np.array([np.quantile(own[cohort.groups == g], 0.5, method="higher") for g in cohort.groups])
    return np.where(own * OUTLYING < usual, own, usual)


def _group_scale(windows: Comparison, cohort: Cohort) -> float:
    """Estimate the tested coefficients' standard deviation from how much the contrasts exceed their noise."""
    determined = np.isfinite(windows.variance)
    excess = (windows.estimate**2 / windows.variance - 1)[determined].sum()
    information = (np.square(cohort.signs).sum(axis=1) / windows.variance).sum()
    variance = excess / (information + 10) / AVERAGED_VARIANCE
    return float(np.sqrt(np.clip(variance, LEAST_GROUP_SCALE**2, MOST_GROUP_SCALE**2)))


def _site_scale(methylated: np.ndarray, total: np.ndarray, gaps: np.ndarray) -> float:
    """Estimate the standard deviation of the sites' own levels from the jumps between neighbours' pooled logits.

    The reads' noise is left in: real sites have heavy tails, and a prior that is too narrow costs more than a wide one.
    """
    counts = np.array([methylated.sum(axis=1), (total - methylated).sum(axis=1)]) + 0.5
    logits, noise = np.log(counts[0] / counts[1]), (1 / counts).sum(axis=0)
    noise, covered = noise[1:] + noise[:-1], counts.sum(axis=0) > 1
    weight = (gaps[1:] <= LONGEST_STEP) * covered[1:] * covered[:-1] / (1 + noise) ** 2
    variance = (weight @ np.diff(logits) ** 2 / 2 + 1) / (weight.sum() + 1)
    return float(np.sqrt(max(variance, LEAST_SCALE**2)))


def _depth_effect(sample: Counts, left: Residuals, basis: Basis) -> float:
    """Regress the residuals on the changes of depth within each sample."""
    depth = relative_depth(sample.total, left.information, basis)
    return float(np.vdot(depth, left.score) / (np.vdot(depth**2, left.information) + 10))
