"""Each sample's genome-wide shift, for finding change beyond it."""

import numpy as np
from scipy.special import logit

from ..._stats.conversion import evened
from ..._stats.global_level import fit_shifts
from .basis import Basis
from .comparison import Responses
from .reads import Counts, effective_counts, pooled_level, read_noise
from .residuals import residuals
from .settings import Settings

SHIFT_KNOTS = np.array([-4.0, -2.0, 0.0, 2.0, 4.0])
"""Pooled logits at which a sample's genome-wide shift is estimated: a loss seldom takes as much from CpG islands."""
STEADY_SHARE = 0.8
"""The share of sites, those where samples differ least beyond their shifts, from which the shifts are estimated."""
TOLERANCE = 0.003
RESOLUTION = 8
USUAL_DEPARTURE = 0.4
"""How many logits a sample lies from the others in a window without any change."""


def genome_wide_shifts(sample: Counts, settings: Settings, escaped: np.ndarray) -> np.ndarray:
    """Return (knots, samples): how many logits each sample lies above the pooled level, at each of `SHIFT_KNOTS`."""
    basis = Basis.along(sample.gaps, RESOLUTION, settings.max_gap)
    methylated, total = effective_counts(sample.methylated, sample.total, *read_noise(sample, settings.overdispersion))
    methylated, total = evened(methylated, total, escaped)
    weights = _weights(pooled_level(methylated, total))
    steady = np.ones(len(total), dtype=bool)
    # Ties each knot to its neighbours, which settles those at levels that few sites have.
    steps = np.diff(np.eye(len(SHIFT_KNOTS)), axis=0)
    penalty = 10 * steps.T @ steps + 1e-3 * np.eye(len(SHIFT_KNOTS))
    products = (weights[:, :, None] * weights[:, None, :]).reshape(len(weights), -1)

    def evaluate(shifts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        left = residuals(methylated, total, weights @ shifts.T)
        score, information, _ = left.only(steady)
        windows = Responses.in_windows(left, basis)
        variance = windows.noise + (USUAL_DEPARTURE * windows.information) ** 2
        unrest = (windows.score**2 / (variance + 1e-300)).sum(axis=1) / np.maximum((variance > 0).sum(axis=1), 1)
        if unrest.any():
            steady[:] = unrest <= np.quantile(unrest[unrest > 0], STEADY_SHARE)
        return score.T @ weights, (information.T @ products).reshape(-1, *penalty.shape)

    return fit_shifts(evaluate, penalty, np.ones(total.shape[1]), TOLERANCE)[0].T


def shift_at(methylated: np.ndarray, total: np.ndarray, shifts: np.ndarray | None) -> np.ndarray | None:
    """Return (sites, samples): the shifts at each site's pooled level, if there are any."""
    return None if shifts is None else _weights(pooled_level(methylated, total)) @ shifts


def _weights(level: np.ndarray) -> np.ndarray:
    """Return (sites, knots): the weights that interpolate a sample's genome-wide shift at each pooled level."""
    place = logit(np.clip(level, 1e-9, 1 - 1e-9))
    return np.column_stack([np.interp(place, SHIFT_KNOTS, unit) for unit in np.eye(len(SHIFT_KNOTS))])
