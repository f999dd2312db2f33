"""Draw up to millions of tests as points."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

GRID = 600
"""Of points that share a cell of a grid this fine, the eye sees one."""
MANY_POINTS = 20_000
"""Above this many in one colour, only those that the eye can tell apart are drawn."""


def heights(pvalues: ArrayLike) -> np.ndarray:
    """Return −log₁₀ p, of at most 300."""
    return -np.log10(np.maximum(np.asarray(pvalues, dtype=float), 1e-300))


def point_style(n_points: int) -> dict[str, Any]:
    """Return the arguments of `scatter` that suit so many points."""
    size = max(12 / max(1, n_points / 1000) ** 0.35, 2.5) if n_points > 200 else 22
    return {"s": size, "alpha": 0.7, "linewidths": 0, "rasterized": n_points > 1000}


def distinct(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the positions of the points to draw. Coordinates run from 0 to 1."""
    if len(x) <= MANY_POINTS:
        return np.arange(len(x))
    last = np.full((GRID + 1, GRID + 1), -1)
    last[(x * GRID).astype(int), (y * GRID).astype(int)] = np.arange(len(x))
    return last[last >= 0]
