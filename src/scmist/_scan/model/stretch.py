"""Scan one stretch of the genome."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..._stats.direction import direction_of
from .agreement import agreement_of, agreement_within
from .background import Background
from .contrasts import Cells, Contrast
from .evidence import agreement_scores, bayes_factors, explained, nuisance_columns
from .residuals import Calls, Residuals, residuals_of, site_sums
from .search import Tracks, best_windows, project, reach_of, running, variability_bonus
from .settings import Settings
from .windows import Regressors, Windows, by_window, sum_by_cell, window_of

FOUND = np.dtype(
    [
        *((name, np.int32) for name in ("contrast", "design", "first", "stop", "n_sites", "n_cells", "count")),
        *((name, np.float32) for name in ("score", "level", "difference", "size")),
    ]
)
"""A window that has more evidence for it than against, in the real design 0 or in a null one.

It stands for `count` windows of the null. `size` is the standard deviation of the fitted change over the cells. It
means the same in every design, whereas `difference` holds for the real one alone.
"""
BATCH_ENTRIES = 2**21
MARGIN = 1.5
"""The multiple of the usual agreement that a variable region passes. With enough cells, none has just the usual."""


@dataclass(frozen=True)
class Plan:
    """What all stretches share."""

    settings: Settings
    cells: Cells
    background: Background
    cell_weight: np.ndarray
    contrasts: list[Contrast]
    n_thorough: int
    """The shuffles, and the reversals, in which windows of low scores are sought too."""

    def stands_for(self, contrast: Contrast) -> np.ndarray:
        """Return the number of designs that each design's windows of low scores stand for."""
        sizes = 1, contrast.n_shuffles, contrast.n_reversals
        return np.concatenate([np.bincount(np.arange(n) % self.n_thorough, minlength=n) for n in sizes])


def scan_stretch(calls: Calls, plan: Plan) -> np.ndarray:
    """Return what is `FOUND` in a stretch. Windows of one contrast and design don't overlap."""
    residuals = residuals_of(calls, plan.background.shift)
    agreement = agreement_of(calls, residuals, plan.background.usual, len(plan.cells.donor))
    weight = running(site_sums(calls.pointers, agreement.weight))
    excess, excess_variance = running(site_sums(calls.pointers, agreement.excess)), running(agreement.site_variance)
    is_agreement = plan.contrasts[0].stages is None
    if is_agreement:
        values, variance = agreement.excess, excess_variance
    else:
        values = agreement.weight * residuals.value
        variance = running(site_sums(calls.pointers, agreement.weight * residuals.variance))

    reach, found = reach_of(calls.position, plan.settings), [np.empty(0, FOUND)]
    for c, contrast in enumerate(plan.contrasts):
        projection = project(calls, values, contrast.columns.reshape(len(contrast.columns), -1))
        tracks = Tracks(projection, weight, variance, excess, excess_variance, contrast.spread, is_agreement)
        spans, designs, counts = best_windows(tracks, reach, plan.settings.min_sites, plan.stands_for(contrast))
        for batch in _batches(calls, spans, plan):
            rows = _judge(calls, residuals, spans[batch], designs[batch], contrast, plan)
            rows["contrast"], rows["count"] = c, counts[batch]
            if not is_agreement:
                rows["score"] += variability_bonus(tracks, spans[batch])
            found.append(rows[rows["score"] > 0])
    return np.concatenate(found)


def _batches(calls: Calls, spans: np.ndarray, plan: Plan) -> Iterator[np.ndarray]:
    """Yield the windows in the order of the genome, as many at a time as keep their cells and moments small."""
    n_cells, n_covariates = plan.cells.covariates.shape
    width = n_covariates + len(plan.contrasts[0].spread) + 3
    order = np.argsort(spans[:, 0], kind="stable")
    n_moments = width * (width + plan.cells.donor.max())
    entries = np.diff(calls.pointers[spans[order]]).ravel().clip(max=n_cells) + n_moments
    batch = np.cumsum(entries) // BATCH_ENTRIES
    return (order[batch == b] for b in np.unique(batch))


def _judge(
    calls: Calls, residuals: Residuals, spans: np.ndarray, designs: np.ndarray, contrast: Contrast, plan: Plan
) -> np.ndarray:
    donor, background = plan.cells.donor, plan.background
    windows = sum_by_cell(calls, residuals, spans, plan.cell_weight)
    nuisance, terms = nuisance_columns(background.shift, plan.cells.covariates), contrast.columns.transpose(2, 0, 1)
    rows = np.zeros(len(spans), FOUND)
    rows["design"], (rows["first"], rows["stop"]), rows["n_sites"] = designs, spans.T, spans[:, 1] - spans[:, 0]
    rows["n_cells"], rows["level"] = np.diff(windows.pointers), windows.level
    if contrast.stages is None:
        fitted = explained(windows, Regressors(nuisance, terms[..., :0].copy(), designs), donor)
        observed, expected = agreement_within(
            calls, residuals, background.usual, spans, windows.pointers, windows.cell, fitted, len(donor)
        )
        signs = terms[designs[window_of(windows)], windows.cell, 0]
        is_slight = (designs == 0) & (by_window(windows, observed) <= MARGIN * by_window(windows, expected))
        rows["score"] = np.where(is_slight, 0, agreement_scores(windows, signs * (observed - expected)))
        rows["difference"] = _spread(windows, windows.residual - fitted)
    else:
        rows["score"], coefficients = bayes_factors(windows, Regressors(nuisance, terms.copy(), designs), donor)
        rows["difference"] = _change(*coefficients @ contrast.stages.T)
        rows["size"] = np.sqrt(coefficients[0] ** 2 @ contrast.spread)
    return rows


def _change(levels: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """Return the gap between each window's highest and lowest stage, negative if its `shape` is a loss or a dip.

    The shape takes in the two ends, since the first stage may hold much of an early pulse.
    """
    falls, _ = direction_of(shape[:, 0], shape[:, -1], shape.max(axis=1), shape.min(axis=1))
    return np.where(falls, -1, 1) * np.ptp(levels[:, 1:-1], axis=1)


def _spread(windows: Windows, residual: np.ndarray) -> np.ndarray:
    """Return the weighted standard deviation of the cells in each window."""
    return np.sqrt(by_window(windows, windows.precision * residual**2) / by_window(windows, windows.precision))
