"""Score tests, the same for every basis and family.

The likelihood is approximated at a fit close to the null hypothesis, and written as a linear model in methylation
units. The score U of the free shapes, with everything else eliminated, then gives the statistic U'V⁻¹U.

V can be the variance that the model expects, or the one that the cells show: a sandwich. The first is too small if
cells vary in a way that the model does not know, or if a few lie far out. The second is too small where methylated
reads are rare and by chance absent. So the test goes by whichever gives the smaller statistic.

Around a flat line, n cells scale the sandwich by their own residuals, and the statistic cannot pass n. It is then
referred to Hotelling's n Beta(k/2, (n − k)/2), which is χ² for many cells.
"""

from __future__ import annotations

import numpy as np
from scipy.special import chdtrc

from ..._stats.multiplicity import cauchy_combination
from ..._stats.score_test import hotelling_tail
from .algebra import solve, times
from .donors import INTERPOLATION, KNOTS, DonorPrior
from .entries import Entries
from .families import Terms
from .hypotheses import CELLS_FOR_A_SHAPE, N_SHAPES, Hypothesis, Question
from .mode import ROUGH, Mode, find_mode, information_floor
from .pilot import Variation, condensed
from .quadratic import Quadratic, Reduced, RowSums

LEAST_INFORMATION = 1e-3
"""Added to each shape's, so that one which a feature's cells say nothing about adds nothing to the statistic."""


def pvalues(
    entries: Entries, hypothesis: Hypothesis, variation: Variation, prior: DonorPrior
) -> tuple[np.ndarray, np.ndarray]:
    """Return (features, questions) p-values for weighed entries, and whether each feature's fit converged.

    With donors the statistic depends on their scale, and the p-value is averaged over the scale's posterior. That is
    the moderated F test where donors dominate the noise, and the χ² test where they do not.
    """
    start, n_slots = hypothesis.start, hypothesis.start.frame.layout.n_slots
    precision = prior.precision(n_slots, variation.log_scale)
    mode = find_mode(condensed(entries, start), start, Mode.flat(entries, start, precision), ROUGH)
    terms = start.terms(entries, mode.position, mode.deviations)
    n_cells, n_varying = (_effective_number(entries, x) for x in (terms.curvature, terms.score**2))
    expected, observed = _linear_model(entries, terms, hypothesis, mode)
    reduced = Reduced.of(expected, precision)
    score, variance, weights = _efficient_score(reduced, hypothesis)
    sandwich = variance + weights.mT @ _excess(expected, observed, reduced) @ weights
    at_knots = [
        _efficient_score(Reduced.of(expected, prior.precision(n_slots, log_scale)), hypothesis)[:2]
        for log_scale in (KNOTS if n_slots else ())
    ]
    columns = []
    for question in hypothesis.questions:
        by_model, by_cells = _statistics(question, score, variance, sandwich)
        statistic, df = np.minimum(by_model, by_cells), np.array(question.nested + [1] * question.n_pulses)
        if not n_slots:
            each = hotelling_tail(statistic, df, n_cells) if hypothesis.n_shared == 1 else chdtrc(df, statistic)
        else:
            by_scale = np.stack([_statistics(question, *terms)[0] for terms in at_knots], axis=2)
            by_scale = np.exp(np.log(by_scale + 1e-12) @ INTERPOLATION) * (statistic / (by_model + 1e-300))[..., None]
            each = times(chdtrc(df[:, None], by_scale), variation.scale_posterior)
        weights = _weights(question, n_varying)
        columns.append(cauchy_combination(each, weights))
    return np.column_stack(columns), mode.converged


def _weights(question: Question, n_varying: np.ndarray) -> np.ndarray:
    """Return (features, tests): each test's share in the combination. The pulses together count as one test.

    Where few cells carry the variance, as where one state is rare, a test of several shapes can hardly reject. It
    would only dilute the others, and so it fades out.
    """
    shares = np.r_[np.ones(len(question.nested)), np.ones(question.n_pulses) / max(question.n_pulses, 1)]
    n_shapes = np.minimum(question.nested + [N_SHAPES] * question.n_pulses, N_SHAPES)
    shares = shares * np.minimum(n_varying / (CELLS_FOR_A_SHAPE * n_shapes), 1) ** 4
    return shares / shares.sum(axis=1, keepdims=True)


def _effective_number(entries: Entries, weights: np.ndarray) -> np.ndarray:
    """Return Kish's effective number of each feature's cells, as a column."""
    return (entries.by_feature(np.add, weights) ** 2 / entries.by_feature(np.add, weights**2 + 1e-300))[:, None].clip(1)


def _linear_model(entries: Entries, terms: Terms, hypothesis: Hypothesis, mode: Mode) -> tuple[Quadratic, Quadratic]:
    """Return the quadratic around a flat curve and no deviations, with the expected and the observed information.

    The design acts on the level, in units of the slope of the link at the feature's mean level.
    """
    start, full, frame = hypothesis.start, hypothesis.full, hypothesis.full.frame
    level = frame.family.level(np.clip(start.curve_rows(mode.position), -25, 25))
    mean, slope = level.mean(axis=1, keepdims=True), frame.family.slope(level)
    above_flat = (level - mean) / slope + frame.donor_rows(mode.deviations)
    position = np.hstack([np.zeros((len(entries), full.design.shape[1])), mode.position[:, start.effects.start :]])
    expected, observed = (
        Quadratic.of(sums, full, position, frame.family.slope(mean) / slope)
        for sums in (
            RowSums.of(entries, frame, terms).lowered(above_flat),
            RowSums.of(entries, frame, terms.empirical()),
        )
    )
    return expected, observed


def _efficient_score(reduced: Reduced, hypothesis: Hypothesis) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the free shapes' score with the other parameters eliminated, its variance, and its weights on theirs."""
    full, information = hypothesis.full, reduced.information
    free, rest = (
        slice(hypothesis.n_shared, full.effects.start),
        np.r_[: hypothesis.n_shared, full.effects.start : full.log_variances.stop],
    )
    weights = np.tile(np.eye(information.shape[1])[:, free], (len(information), 1, 1))
    others = information[:, rest]
    weights[:, rest] = -solve(others[..., rest], others[..., free], information_floor(full)[rest])[0]
    return times(weights.mT, reduced.gradient), information[:, free] @ weights, weights


def _excess(expected: Quadratic, observed: Quadratic, reduced: Reduced) -> np.ndarray:
    """Return by how much the reduced gradient varies more than the model expects."""
    excess = observed.information - expected.information
    if not expected.cross.size:
        return excess
    response = reduced.response[..., :-1]
    half = (observed.cross - expected.cross)[..., :-1] - (
        observed.donor_information - expected.donor_information
    ) @ response / 2
    flat = (len(excess), -1, excess.shape[2])
    product = response.reshape(flat).mT @ half.reshape(flat)
    return excess - product - product.mT


def _statistics(question: Question, score: np.ndarray, variance: np.ndarray, *others: np.ndarray) -> list[np.ndarray]:
    """Return U'V⁻¹U of each nested test and pulse, under the model's variance and then under each of the others."""
    tested, given, n_smooth = question.tested, question.given, question.nested[-1]
    if given.size:
        tested = tested - given @ solve(_guarded(given.T @ variance @ given), given.T @ variance @ tested)[0]
    score, statistics = tested.mT @ score[..., None], []
    for each in (variance, *others):
        half = each @ tested
        smooth = _guarded(tested[..., :n_smooth].mT @ half[..., :n_smooth])
        whitened = solve(smooth, score[:, :n_smooth], half=True)[0][..., 0]
        of_pulses = np.einsum("...ij,...ij->...j", tested[..., n_smooth:], half[..., n_smooth:]) + LEAST_INFORMATION
        singly = score[:, n_smooth:, 0] ** 2 / np.abs(of_pulses)
        statistics.append(np.hstack([np.cumsum(whitened**2, axis=1)[:, np.array(question.nested) - 1], singly]))
    return statistics


def _guarded(variance: np.ndarray) -> np.ndarray:
    return variance + LEAST_INFORMATION * np.eye(variance.shape[-1])
