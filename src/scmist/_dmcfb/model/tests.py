"""Test each contrast at each site: over the site's window or, if the site stands out from that, on its own reads."""

from typing import NamedTuple

import numpy as np
from scipy import special

from ..._stats.multiplicity import signed_z, two_sided
from ..._stats.score_test import normal_score, without_skew
from .basis import Basis
from .cohort import Cohort
from .comparison import Comparison, Responses, compare
from .edges import within_edges
from .own_effects import own_effects
from .residuals import Residuals
from .settings import Parameters
from .spread import SpreadPrior

SECOND_LOOK = 8.0
"""The factor on the p-value of a site that is tested alone, which pays for giving each site two chances."""
LEAST_NULL_DF = 2.0
"""Residuals with less freedom cannot show how z-scores run along the genome, and random curves make up the rest."""
SITES_PER_DRAW = 128
"""Few subjects' residuals reach a high score only under rarely large weights, so a track needs many draws of a size."""


class Tests(NamedTuple):
    """The first three are (sites, contrasts)."""

    z: np.ndarray
    """NaN where nothing was tested."""
    estimate: np.ndarray
    """In logits, to first order."""
    spread: np.ndarray
    """The variance between replicates, as a multiple of the model's."""
    own_effect: np.ndarray
    """(sites,): whether the site's contrasts depart from its neighbours'."""
    constant: np.ndarray
    """(sites,): whether all of its reads agree, so that it shows no difference whatever its neighbours do."""
    windows: Comparison


class _Tested(NamedTuple):
    """A comparison with moderated variances."""

    comparison: Comparison
    chances: np.ndarray
    spreads: np.ndarray
    dfs: np.ndarray

    @property
    def estimate(self) -> np.ndarray:
        return np.where(np.isfinite(self.comparison.variance), self.comparison.estimate, 0)

    @property
    def spread(self):
        return (self.chances * self.spreads).sum(axis=0)

    @property
    def df(self):
        return (self.chances * self.dfs).sum(axis=0)

    @property
    def variance(self):
        return self.comparison.variance * self.spread

    def z(self) -> np.ndarray:
        t = self.estimate / np.sqrt(self.comparison.variance * self.spreads)
        z = normal_score(without_skew(t, self.comparison.skewness), self.dfs)
        return signed_z((self.chances * two_sided(z)).sum(axis=0), self.estimate)


def site_tests(
    residuals: Residuals,
    testable: np.ndarray,
    basis: Basis,
    cohort: Cohort,
    parameters: Parameters,
    priors: tuple[SpreadPrior, SpreadPrior],
) -> Tests:
    """Test the contrasts that are `testable` at each site, under the priors for single sites and for windows."""
    scales = parameters.sample_scale, parameters.subject_scale

    def tested(responses: Responses, prior: SpreadPrior, variable: np.ndarray | None = None) -> _Tested:
        comparison = compare(responses, cohort, *scales)
        variable = prior.chance_variable(comparison) if variable is None else variable
        chances = np.array([1 - variable, variable])[..., None]
        return _Tested(comparison, chances, *prior.moderate(comparison, responses.variability))

    sites = tested(Responses.at_sites(residuals), priors[0])
    apart, runs = own_effects(sites.estimate, sites.variance, sites.df, basis)
    own = np.isin(np.arange(len(testable)), apart)
    shared, (middles, sizes) = residuals.only(~own), basis.middles()
    domains = compare(Responses.in_domains(shared, basis, middles), cohort, *scales)
    windows = tested(Responses.in_windows(shared, basis), priors[1], priors[1].chance_variable(domains).repeat(sizes))
    z = within_edges(windows.z(), windows.estimate, sites.estimate, sites.variance, basis)
    estimate, spread, determined = windows.estimate, windows.spread, np.isfinite(windows.variance)

    alone = tested(Responses.in_runs(residuals, runs), priors[0])
    z[apart], estimate[apart], spread[apart] = second_look(alone.z()), alone.estimate, alone.spread
    determined[apart] = np.isfinite(alone.variance)
    constant = (residuals.level == 0) | (residuals.level == 1)
    z[constant], determined[constant] = 0, True
    return Tests(np.where(testable & determined, z, np.nan), estimate, spread, own, constant, windows.comparison)


def second_look(z: np.ndarray) -> np.ndarray:
    """Return the z-scores whose p-values are `SECOND_LOOK` times as large."""
    log_tail = np.minimum(special.log_ndtr(-np.abs(z)) + np.log(SECOND_LOOK), np.log(0.5))
    return np.copysign(special.ndtri_exp(log_tail), z)


def null_tracks(
    windows: Comparison, residuals: Residuals, basis: Basis, n_tracks: int, rng: np.random.Generator
) -> np.ndarray:
    """Return (sites, tracks) of standard normal scores that hold no effect, and are as smooth as the real ones.

    A track weighs the subjects' residuals by Gaussian weights. Their direction is the same at every site, which keeps
    what distant sites share, and their length is drawn anew along the way.
    """
    length = np.sqrt(np.einsum("ts,ts->t", windows.influence, windows.influence))
    lacking = np.where(length > 1e-6, np.clip(1 - windows.df.max(axis=1) / LEAST_NULL_DF, 0, 1), 1)
    unit = (windows.influence * (np.sqrt(1 - lacking) / (length + 1e-300))[:, None]).astype(np.float32)
    n_subjects, draw = unit.shape[1], _draws(unit)
    weights = rng.standard_normal((n_subjects, n_tracks), dtype=np.float32)
    tracks = unit @ (weights / np.linalg.norm(weights, axis=0))
    tracks *= np.sqrt(rng.chisquare(n_subjects, (draw[-1] + 1, n_tracks)), dtype=np.float32)[draw]
    if (lacking[residuals.information.any(axis=1)] > 0).any():
        tracks += np.sqrt(lacking, dtype=np.float32)[:, None] * _random_curves(basis, n_tracks, rng)
    return tracks


def _draws(unit: np.ndarray) -> np.ndarray:
    """Return the number of each site's draw.

    A domain over which the subjects keep their order has one draw, since chance would give one long run there too.
    """
    marks = unit[::SITES_PER_DRAW]
    lengths = np.linalg.norm(marks, axis=1)
    has_turned = (marks[1:] * marks[:-1]).sum(axis=1) <= lengths[1:] * lengths[:-1] / 2
    return np.append(0, np.cumsum(has_turned)).repeat(SITES_PER_DRAW)[: len(unit)]


def _random_curves(basis: Basis, n_curves: int, rng: np.random.Generator) -> np.ndarray:
    """Draw splines with unit variance, in which each coefficient shares half of its variance with the next."""
    noise = rng.standard_normal((basis.n_functions + 1, n_curves), dtype=np.float32)
    values = basis.values
    sd = np.sqrt(2 * (values**2).sum(axis=1) + 2 * (values[:, 1:] * values[:, :-1]).sum(axis=1), dtype=np.float32)
    return basis.matrix().astype(np.float32) @ (noise[1:] + noise[:-1]) / sd[:, None]
