"""The genome-wide level of a cell or sample, as a shift of its logits.

A mean over features would take up whatever many of them do on their own, and steady features would then seem to move
the other way. So the part of the shift that follows a design is the `most_common` trend among features. Features that
were chosen for changing show no such thing, and the shift then comes from the level of the whole genome.

A `design` is (observations, terms), and spans a constant.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import chdtrc, chdtri, fdtrc

from .._core.jit import kernel

SIGNIFICANT = 1e-3
NOTABLE_DRIFT = 0.15
"""Logits. A smaller change of the genome's level moves a feature by under 4%."""
MAX_GAIN = 4.0
"""Sites near 0 or 1 damp the genome's mean level, so features may drift up to this many times as far in logits."""
LEAST_SPREAD = 0.1
"""Logits. Observations whose levels differ by less than this say little on how far features follow them."""
MAX_STEPS = 100
DOMAIN, MIN_DOMAINS = 100_000, 4
"""Methylation moves together over up to this many base pairs. Fewer domains than this are a locus."""


def is_locus(position: np.ndarray) -> bool:
    """Return whether sites lie too close together to tell a genome-wide change from a wide region."""
    return len(np.unique(position // DOMAIN)) < MIN_DOMAINS


@kernel
def level_sums(methylated: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Return, for each observation (columns), sums over its features of level − m, m (1 − m) and 1.

    Here m is the feature's mean level.
    """
    sums = np.zeros((3, total.shape[1]))
    levels = np.empty(total.shape[1])
    for f in range(len(total)):
        summed = n_seen = 0.0
        for j in range(len(levels)):
            levels[j] = methylated[f, j] / max(total[f, j], 1)
            summed += levels[j]
            n_seen += total[f, j] > 0
        mean = summed / max(n_seen, 1)
        for j in range(len(levels)):
            seen = np.float64(total[f, j] > 0)
            sums[0, j] += seen * (levels[j] - mean)
            sums[1, j] += seen * mean * (1 - mean)
            sums[2, j] += seen
    return sums


def rough_shift(sums: np.ndarray) -> np.ndarray:
    """Return each observation's shift to first order, from `level_sums`. One with no data gets 0."""
    return np.divide(sums[0], sums[1], out=np.zeros(sums.shape[1]), where=sums[1] > 0)


def fit_shifts(
    evaluate: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    prior: np.ndarray,
    weights: np.ndarray,
    tolerance: float,
) -> tuple[np.ndarray, bool]:
    """Return (observations, k) shifts with a weighted mean of 0, by Newton's method, and whether they converged.

    `evaluate` takes shifts, and returns each observation's gradient and its k × k information. `prior` is a precision.
    """
    shifts = np.zeros((len(weights), len(prior)))
    for _ in range(MAX_STEPS):
        gradient, information = evaluate(shifts)
        step = np.linalg.solve(information + prior, (gradient - shifts @ prior)[..., None])[..., 0].clip(-1, 1)
        step -= np.average(shifts + step, axis=0, weights=weights)
        shifts += step
        if np.average(np.square(step).mean(axis=1), weights=weights) < tolerance**2:
            return shifts, True
    return shifts, False


def most_common(trends: np.ndarray, information: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mode of (features, terms) trends by mean shift, and each feature's p-value of lying there.

    A feature's terms are independent, each with its `information`. Where few lie within their noise of the mode,
    distances are scaled until a quarter do.
    """
    centre, df = np.median(trends, axis=0), trends.shape[1]
    for _ in range(MAX_STEPS):
        distance = information * np.square(trends - centre).sum(axis=1)
        nearness = chdtrc(df, distance / max(np.quantile(distance, 0.25) / chdtri(df, 0.75), 1))
        centre, last = np.average(trends, axis=0, weights=nearness * information), centre
        if np.square(centre - last).sum() * information.sum() < 1e-4:
            break
    return centre, nearness


def smoothed(design: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted least squares fit to some values, or to each column of them."""
    weighted = design.T * weights
    return design @ np.linalg.lstsq(weighted @ design, weighted @ values, rcond=1e-10)[0]


def drift(shift: np.ndarray, weights: np.ndarray, design: np.ndarray) -> float:
    """Return how far shifts move along a design, or 0 if chance could explain it."""
    fitted, n_terms = smoothed(design, shift, weights), np.linalg.matrix_rank(design.T * weights @ design) - 1
    explained = weights @ (fitted - np.average(shift, weights=weights)) ** 2
    df = np.count_nonzero(weights) - n_terms - 1
    ratio = explained * df / max(n_terms, 1) / (weights @ (shift - fitted) ** 2 + 1e-300)
    if min(df, n_terms) < 1 or fdtrc(n_terms, df, ratio) > SIGNIFICANT:
        return 0.0
    # Noise alone would give a ratio of 1.
    return float(np.ptp(np.quantile(fitted[weights > 0], [0.02, 0.98])) * np.sqrt(1 - 1 / ratio))


def is_genome_wide(shift: np.ndarray, genome: np.ndarray, weights: np.ndarray, design: np.ndarray) -> bool:
    """Return whether the `genome`'s logit level bears out any drift of the features' common `shift` along a design."""
    own, whole = (smoothed(design, x - np.average(x, weights=weights), weights) for x in (shift, genome))
    return drift(shift, weights, design) < NOTABLE_DRIFT or MAX_GAIN * weights @ (own * whole) > weights @ own**2


def genome_shift(sums: np.ndarray, genome: np.ndarray, design: np.ndarray) -> np.ndarray:
    """Return the `genome`'s logit level as a shift, by how far features follow it beyond the design."""
    own, whole = (x - smoothed(design, x, sums[1]) for x in (rough_shift(sums), genome))
    covariance, variance = (np.average(x * whole, weights=sums[1] + 1e-12) + LEAST_SPREAD**2 for x in (own, whole))
    return (genome - genome.mean()) * covariance / variance
