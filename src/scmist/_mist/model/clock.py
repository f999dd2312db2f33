"""Pseudotime on the model's scale: a map to [0, 1]."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..._stats.ranks import midranks


@dataclass(frozen=True)
class Clock:
    """A piecewise linear map from the user's pseudotime, at `knots`, to the model's, at `values`."""

    knots: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, pseudotime: np.ndarray, *, rank: bool) -> Clock:
        """Send the first cell to 0 and the last to 1, and the others in proportion or by rank."""
        if not rank:
            return cls(np.array([pseudotime.min(), pseudotime.max()]), np.array([0.0, 1.0]))
        knots, first = np.unique(pseudotime, return_index=True)
        kept = np.unique(np.linspace(0, len(knots) - 1, 5000).round().astype(int))
        ranks = midranks(pseudotime)[first[kept]]
        return cls(knots[kept], (ranks - ranks[0]) / (ranks[-1] - ranks[0]))

    def to_model(self, pseudotime: np.ndarray) -> np.ndarray:
        """Scale pseudotime. Rounding keeps a cell on a stage boundary in the same stage on any scale."""
        beyond = (pseudotime - np.clip(pseudotime, self.knots[0], self.knots[-1])) / np.ptp(self.knots)
        return np.round(np.interp(pseudotime, self.knots, self.values) + beyond, 12)

    def to_user(self, time: np.ndarray) -> np.ndarray:
        """Undo the scaling, and its rounding: day 2 is not to come back as 2.000000000001."""
        pseudotime, span = np.interp(time, self.values, self.knots), np.ptp(self.knots)
        short = np.round(pseudotime, 6 - int(np.ceil(np.log10(span))))
        return np.where(np.abs(short - pseudotime) < 1e-11 * span, short, pseudotime)
