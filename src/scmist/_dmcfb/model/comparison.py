"""Regress the samples' residuals on the design at each site, with subjects as the replicates.

It is generalised least squares without any prior. A subject's effect is eliminated by taking part of the subject's mean
from each of its samples. What the regression leaves shows how much replicates vary there.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..._core.jit import inlined, kernel
from ..._stats.score_test import cluster_robust
from .basis import Basis
from .cohort import Cohort
from .residuals import Residuals

AVERAGED_VARIANCE = 0.7
"""The variance of a curve at a site or over a window, as a share of its coefficients'."""
DOMAIN_REACH = 20
"""Knot intervals to each side that tell whether a site lies in a variable domain: ten windows in all."""
RIDGE = 1e-9
"""Keeps the regression solvable where a group has no reads, as a share of the total weight."""
AS_NEAR = 0.8
"""By chance, a sample's reads often lie only this much as near to a site as all samples' do."""

LEAST_IN_REST = 0.02
"""A group with less than this share of the second best one's weight would add little but noise to a mean of groups."""


class Responses(NamedTuple):
    """Each sample's shift in logits, at a site or over its window. All are (sites, samples) but the last two."""

    score: np.ndarray
    information: np.ndarray
    """The shift is the score over this."""
    noise: np.ndarray
    """The variance of the score that comes from the reads."""
    variability: np.ndarray
    """(sites,): the typical p (1 − p)."""
    asymmetry: np.ndarray
    """(sites,): the typical 1 − 2p, which is the reads' third cumulant over their variance."""

    @classmethod
    def at_sites(cls, residuals: Residuals) -> "Responses":
        """Take each site by itself."""
        score, information, level = residuals
        return cls(score, information, information, level * (1 - level), 1 - 2 * level)

    @classmethod
    def in_windows(cls, residuals: Residuals, basis: Basis) -> "Responses":
        """Sum each sample over each site's window.

        All samples' reads are taken to lie alike in it. Were a sample's own taken, one that is read only at the
        window's edge would count fully, and lend the site whatever happens there.
        """
        windows = cls._summed(residuals, basis.window_sums)
        pooled, summed = (values.sum(axis=1, keepdims=True) for values in (residuals.information, windows.information))
        share = basis.window_sums(pooled, power=2) / (summed + 1e-300)
        return windows._replace(noise=share * windows.information)

    @classmethod
    def in_runs(cls, residuals: Residuals, runs: sparse.csr_array) -> "Responses":
        """Sum each sample over the sites that each row of `runs` marks."""
        return cls._summed(residuals, runs.dot)

    @classmethod
    def _summed(cls, residuals: Residuals, sums: Callable[[np.ndarray], np.ndarray]) -> "Responses":
        score, information, level = residuals
        weight, summed = information.sum(axis=1), sums(information)
        typical = sums(weight[:, None] * np.column_stack([level * (1 - level), 1 - 2 * level]))
        return cls(sums(score), summed, summed, *typical.T / (summed.sum(axis=1) + 1e-300))

    def by_nearness(self, residuals: Residuals, basis: Basis) -> "Responses":
        """Weigh down, in windows, the samples whose reads lie further from the site than the others'."""
        noise = self.noise.copy()
        _widen(noise.ravel(), basis.window_sums(residuals.information, power=2).ravel())
        return self._replace(noise=noise)

    def in_domains(self, basis: Basis) -> "Responses":
        """Sum the windows of the knot intervals' middles over each one's wide surroundings."""
        middles = basis.middles[0]
        start, stop = (np.searchsorted(middles, ends) for ends in basis.spans(DOMAIN_REACH, middles))
        windows = self.at(middles)
        running = np.pad(np.array(windows[:2]).cumsum(axis=1), [(0, 0), (1, 0), (0, 0)])
        score, information = running[:, stop] - running[:, start]
        return windows._replace(score=score, information=information, noise=information)

    def at(self, sites: np.ndarray) -> "Responses":
        """Return the responses of some sites."""
        return Responses(*(values[sites] for values in self))


class Comparison(NamedTuple):
    """The regression at each site. The first seven are (sites, contrasts)."""

    estimate: np.ndarray
    """In logits."""
    variance: np.ndarray
    """If replicates vary as the model says. Infinite where the reads do not determine the contrast."""
    spread: np.ndarray
    """The cluster-robust variance, as a multiple of that. As in Welch's test, a small group weighs most."""
    df: np.ndarray
    """Its degrees of freedom, by Satterthwaite's rule."""
    pooled_spread: np.ndarray
    """The same multiple if all of the contrast's subjects weigh alike, as in Student's test."""
    imbalance: np.ndarray
    """The share of one subject's kurtosis that reaches Student's t: near 1 if one carries the contrast, 0 if all do."""
    skewness: np.ndarray
    """That of the estimate, from the reads. It is large where one read of a rare kind makes the whole difference."""
    influence: np.ndarray
    """(sites, subjects): what each subject's residuals add to the contrast that leans on it most."""
    root: np.ndarray
    """(sites, samples): the root of each sample's weight."""
    residual: np.ndarray
    """(sites, samples), standardised."""
    freedom: np.ndarray
    """(sites, samples): one less the leverage, which is the expected square of the residual."""
    variability: np.ndarray
    """(sites,): the typical p (1 − p)."""


def compare(responses: Responses, cohort: Cohort, sample_scale: float, subject_scale: float) -> Comparison:
    """Regress at each site, given the standard deviations of the samples' and the subjects' curves."""
    (n_sites, n_samples), contrasts = responses.score.shape, cohort.contrasts
    by_contrast, by_sample = np.empty((7, n_sites, len(contrasts))), np.empty((3, n_sites, n_samples))
    out = Comparison._make([*by_contrast, np.empty((n_sites, cohort.n_subjects)), *by_sample, responses.variability])
    cumulant = np.empty((n_sites, n_samples))
    _weigh(*responses[:3], AVERAGED_VARIANCE * sample_scale**2, cohort.weights, out.root, out.residual, cumulant)
    columns, between = np.ascontiguousarray(cohort.design.T), AVERAGED_VARIANCE * subject_scale**2
    # Contrasts grow with the square of the groups, so each is put together from its groups' steps from the first group.
    steps, signs, n_terms = cohort.points[1:] - cohort.points[0], cohort.signs[:, 1:].copy(), len(columns)
    covered = _well_covered(out.root, cohort) if cohort.against_rest else np.empty((0, 0), dtype=bool)
    work = np.empty(columns.shape), np.empty((n_terms + 1, n_terms)), np.empty((3, n_samples))
    by_group = np.empty((len(steps) + 1, n_samples + n_terms))
    _compare_sites(
        columns, steps.copy(), signs, covered, cohort.edges, cohort.leaning, between, cumulant, *work, by_group, out
    )
    out.skewness[:] *= responses.asymmetry[:, None]
    return out


def _well_covered(root: np.ndarray, cohort: Cohort) -> np.ndarray:
    """Return (sites, groups): whether the group is read well enough to be part of another's rest."""
    members = np.eye(len(cohort.points))[cohort.groups]
    weight = root**2 / cohort.weights @ members / np.maximum(members.sum(axis=0), 1)
    return weight > LEAST_IN_REST * np.sort(weight, axis=1)[:, -2:-1]


@kernel
def _widen(noise: np.ndarray, near: np.ndarray) -> None:
    for k in range(len(noise)):
        noise[k] /= min(max(near[k] / (AS_NEAR * noise[k] + 1e-300), 1e-2), 1.0) ** 4


@kernel
def _weigh(
    score: np.ndarray,
    information: np.ndarray,
    noise: np.ndarray,
    between: float,
    weights: np.ndarray,
    root: np.ndarray,
    shift: np.ndarray,
    cumulant: np.ndarray,
) -> None:
    """Fill in the root of each sample's weight, its standardised shift, and that shift's third cumulant over 1 − 2p."""
    for t in range(len(score)):
        for i in range(score.shape[1]):
            precision = 1 / (noise[t, i] + between * information[t, i] * information[t, i] + 1e-100)
            scale = np.sqrt(precision * weights[i])
            root[t, i], shift[t, i] = information[t, i] * scale, score[t, i] * scale
            cumulant[t, i] = noise[t, i] * scale * precision


@kernel
def _compare_sites(
    columns: np.ndarray,
    steps: np.ndarray,
    signs: np.ndarray,
    covered: np.ndarray,
    edges: np.ndarray,
    leaning: np.ndarray,
    between: float,
    cumulant: np.ndarray,
    frame: np.ndarray,
    by_term: np.ndarray,
    by_sample: np.ndarray,
    by_group: np.ndarray,
    out: Comparison,
) -> None:
    n_terms, n_samples = columns.shape
    inverse, along = by_term[:n_terms], by_term[n_terms]
    loading, influence, share, free = by_group[len(steps)], by_sample[0], by_sample[1], by_sample[2]
    n_subjects = len(leaning)
    for t in range(len(out.root)):
        root, residual, freedom = out.root[t], out.residual[t], out.freedom[t]
        weight = 1e-100
        for i in range(n_samples):
            weight += root[i] * root[i]
            freedom[i] = root[i] > 0
        for a in range(n_terms):
            for i in range(n_samples):
                frame[a, i] = columns[a, i] * root[i]
        if between > 0:
            _eliminate_subjects(root, edges, between, frame, residual)
        _orthonormalise(frame, RIDGE * weight, inverse)
        for a in range(n_terms):
            projection = 0.0
            for i in range(n_samples):
                projection += frame[a, i] * residual[i]
            along[a] = projection
            for i in range(n_samples):
                residual[i] -= projection * frame[a, i]
                freedom[i] -= frame[a, i] * frame[a, i]
        for g in range(len(steps)):
            _group_loadings(steps[g], inverse, frame, by_group[g])
        if len(covered):
            _against_rest(covered[t], signs)
        for c in range(len(signs)):
            out.estimate[t, c], variance = _loadings(signs[c], by_group, along, loading)
            if n_subjects < n_samples:
                _sum_by_subject(loading, residual, frame, edges, influence, share, free)
            else:
                for i in range(n_samples):
                    influence[i], share[i], free[i] = loading[i] * residual[i], loading[i] * loading[i], freedom[i]
            from_reads, out.spread[t, c], out.df[t, c], out.pooled_spread[t, c], out.imbalance[t, c] = cluster_robust(
                influence[:n_subjects], share, free, variance
            )
            out.variance[t, c] = variance if from_reads > 0.9 * variance else np.inf
            scale, third = 1 / np.sqrt(variance), 0.0
            for i in range(n_samples):
                part = loading[i] * scale
                third += part * part * part * cumulant[t, i]
            out.skewness[t, c] = third
            for s in range(n_subjects):
                if leaning[s] == c:
                    out.influence[t, s] = influence[s] * scale


@inlined
def _against_rest(covered: np.ndarray, signs: np.ndarray) -> None:
    """Fill in each group's contrast with the others that are `covered`, or with all others if none is."""
    for c in range(len(covered)):
        n_others = 0
        for g in range(len(covered)):
            n_others += covered[g] and g != c
        for g in range(1, len(covered)):
            share = covered[g] / n_others if n_others else 1 / (len(covered) - 1)
            signs[c, g - 1] = 1.0 if g == c else -share


@inlined
def _eliminate_subjects(
    root: np.ndarray, edges: np.ndarray, between: float, frame: np.ndarray, response: np.ndarray
) -> None:
    """Multiply each subject's weighted rows by (I + between · root root')^(−1/2), which makes them independent."""
    for s in range(len(edges) - 1):
        weight = 1e-300
        for i in range(edges[s], edges[s + 1]):
            weight += root[i] * root[i]
        part = (1 - 1 / np.sqrt(1 + between * weight)) / weight
        for a in range(len(frame) + 1):
            row = frame[a] if a < len(frame) else response
            total = 0.0
            for i in range(edges[s], edges[s + 1]):
                total += root[i] * row[i]
            for i in range(edges[s], edges[s + 1]):
                row[i] -= part * total * root[i]


@inlined
def _orthonormalise(frame: np.ndarray, ridge: float, inverse: np.ndarray) -> None:
    """Gram-Schmidt on the rows X' of `frame`, which become ``inverse @ X'``, so (X'X + ridge)⁻¹ = inverse' inverse."""
    n_terms, n_samples = frame.shape
    for a in range(n_terms):
        for j in range(n_terms):
            inverse[a, j] = j == a
        for b in range(a):
            overlap = 0.0
            for j in range(b + 1):
                overlap += ridge * inverse[a, j] * inverse[b, j]
            for i in range(n_samples):
                overlap += frame[a, i] * frame[b, i]
            for i in range(n_samples):
                frame[a, i] -= overlap * frame[b, i]
            for j in range(b + 1):
                inverse[a, j] -= overlap * inverse[b, j]
        square = 0.0
        for j in range(a + 1):
            square += ridge * inverse[a, j] * inverse[a, j]
        for i in range(n_samples):
            square += frame[a, i] * frame[a, i]
        norm = 1 / np.sqrt(square)
        for i in range(n_samples):
            frame[a, i] *= norm
        for j in range(a + 1):
            inverse[a, j] *= norm


@inlined
def _group_loadings(step: np.ndarray, inverse: np.ndarray, frame: np.ndarray, row: np.ndarray) -> None:
    """Fill in the weight that a group's step gives each standardised response, and then each row of the frame."""
    n_terms, n_samples = frame.shape
    for i in range(n_samples):
        row[i] = 0.0
    for a in range(n_terms):
        part = 0.0
        for j in range(a + 1):
            part += inverse[a, j] * step[j]
        row[n_samples + a] = part
        for i in range(n_samples):
            row[i] += part * frame[a, i]


@inlined
def _loadings(signs: np.ndarray, by_group: np.ndarray, along: np.ndarray, loading: np.ndarray) -> tuple[float, float]:
    """Add up the rows of a contrast's few groups, and return its estimate and variance."""
    for i in range(len(loading)):
        loading[i] = 0.0
    for g in range(len(signs)):
        if signs[g] != 0:
            for i in range(len(loading)):
                loading[i] += signs[g] * by_group[g, i]
    estimate, variance, parts = 0.0, 0.0, loading[len(loading) - len(along) :]
    for a in range(len(along)):
        estimate += parts[a] * along[a]
        variance += parts[a] * parts[a]
    return estimate, variance


@inlined
def _sum_by_subject(
    loading: np.ndarray,
    residual: np.ndarray,
    frame: np.ndarray,
    edges: np.ndarray,
    influence: np.ndarray,
    share: np.ndarray,
    free: np.ndarray,
) -> None:
    """Fill in each subject's residual influence, its part of the variance, and the share of that left in residuals."""
    for s in range(len(edges) - 1):
        own, square, fitted = 0.0, 1e-300, 0.0
        for i in range(edges[s], edges[s + 1]):
            own += loading[i] * residual[i]
            square += loading[i] * loading[i]
        for a in range(len(frame)):
            overlap = 0.0
            for i in range(edges[s], edges[s + 1]):
                overlap += loading[i] * frame[a, i]
            fitted += overlap * overlap
        influence[s], share[s], free[s] = own, square, 1 - fitted / square
