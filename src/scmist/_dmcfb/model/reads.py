"""What reads are worth: duplicates, overdispersion and depth."""

from typing import Any, NamedTuple

import numpy as np

from ..._core.jit import helper, kernel
from ..._stats.dispersion import level_variance
from .basis import LONGEST_STEP, Basis

DISTANT_PAIR = 1e-4
"""The weight of two sites that are no neighbours. They speak for the overdispersion only where no others do."""
USUAL_OVERDISPERSION = 0.02
OVERDISPERSIONS = np.append(0, np.geomspace(0.001, 0.9, 100))
DUPLICATIONS = np.geomspace(1, 256, 49)
DUPLICATION_COST = 0.005
"""Where all depths are alike, duplication and overdispersion explain the same. This leaves it to overdispersion."""


class Counts(NamedTuple):
    """The counts of some sites, and each one's distance to the one before."""

    methylated: np.ndarray
    total: np.ndarray
    gaps: np.ndarray


def effective_counts(
    methylated: np.ndarray, total: np.ndarray, overdispersion: float, duplication: float, sharing: float = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """Scale counts down to the number of independent reads that they are worth."""
    methylated, total = (counts.astype(float, order="C") for counts in (methylated, total))
    _scale(methylated.ravel(), total.ravel(), float(overdispersion), float(duplication), float(sharing))
    return methylated, total


@kernel
def _scale(
    methylated: np.ndarray, total: np.ndarray, overdispersion: float, duplication: float, sharing: float
) -> None:
    for k in range(len(total)):
        reads = max(total[k], 1.0)
        worth = 1 / (sharing * reads * read_variance(reads, overdispersion, duplication))
        methylated[k] *= worth
        total[k] *= worth


@helper
def read_variance(reads: Any, overdispersion: Any, duplication: Any) -> Any:
    """Return the variance of a level from so many reads, over p (1 − p).

    After the first, it takes `duplication` reads to see one more molecule, and molecules are beta-binomial.
    """
    return level_variance(duplication / (reads + (duplication - 1)), overdispersion)


def pooled_level(methylated: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Return each site's level over all samples, or 0 if it has no read."""
    return methylated.sum(axis=1) / np.maximum(total.sum(axis=1), 1e-300)


def read_noise(sample: Counts, overdispersion: float | None) -> tuple[float, float]:
    """Return the overdispersion, unless it is given, and the duplication that fit `read_variance` best.

    They are seen in the jumps between a sample's residuals at neighbouring sites, from which all curves cancel.
    """
    methylated, total = effective_counts(sample.methylated, sample.total, USUAL_OVERDISPERSION, 1.0)
    level, reads = pooled_level(methylated, total)[:, None], np.maximum(sample.total, 1.0)
    variability = level * (1 - level)
    jump = np.diff((sample.methylated / reads - level) / np.sqrt(variability + 1e-300), axis=0)
    freedom = 1 - total / (total.sum(axis=1, keepdims=True) + 1e-300)
    closeness = np.where(sample.gaps[1:, None] <= LONGEST_STEP, 1, DISTANT_PAIR)
    weight = (total[1:] * total[:-1] > 0) * (closeness * np.minimum(variability[1:], variability[:-1]))
    inverse = freedom / reads
    freedom, inverse = freedom[1:] + freedom[:-1] + 1e-9, inverse[1:] + inverse[:-1] + 1e-9
    depth_class = np.log2(freedom / inverse).astype(np.int64).ravel()
    sums = np.array([np.bincount(depth_class, (weight * x).ravel()) for x in (freedom, inverse, jump**2)])
    n_jumps, inverses, squares = sums[:, sums[0] > 0]

    rho = (OVERDISPERSIONS if overdispersion is None else np.array([overdispersion]))[:, None]
    variance = read_variance(n_jumps / inverses, rho[..., None], DUPLICATIONS[:, None])
    deviance = (squares / variance + n_jumps * np.log(variance)).sum(axis=2)
    deviance += DUPLICATION_COST * n_jumps.sum() * np.log(DUPLICATIONS)
    deviance += 0.01 * np.log((rho + 0.01) / (USUAL_OVERDISPERSION + 0.01)) ** 2 + 0.01 * np.log(DUPLICATIONS)
    row, column = np.unravel_index(deviance.argmin(), deviance.shape)
    return float(rho[row, 0]), float(DUPLICATIONS[column])


def relative_depth(total: np.ndarray, weight: np.ndarray, basis: Basis) -> np.ndarray:
    """Return log(total + 1), less the site's mean and then less the sample's own mean around the site.

    What is left says nothing of how deeply a library, or a stretch of it, was sequenced.
    """
    depth = np.log(total.astype(np.float32) + 1)
    depth = depth - depth.sum(axis=1, keepdims=True) / np.maximum(np.count_nonzero(total, axis=1), 1)[:, None]
    depth -= basis.matrix @ basis.function_means(depth, weight)
    return np.multiply(depth, total > 0, out=depth)
