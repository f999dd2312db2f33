"""The two sides of a contrast, and the columns of a table that describe them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

PREFIXES = ("", "reference_")


class Sides(NamedTuple):
    """Each array is (2, groups): weights for the contrast's own side, and then for its reference."""

    levels: np.ndarray
    """Of an interaction: its last combination, and what that would be if both sides had the reference's effect."""
    effects: np.ndarray | None
    """The two effects that an interaction compares."""

    @classmethod
    def of(cls, weights: np.ndarray, effect: np.ndarray) -> Sides:
        """Split a contrast's weights, given its first `effect` if it is an interaction, and otherwise zeros."""
        gains = weights.clip(0)
        if not effect.any():
            return cls(np.array([gains, gains - weights]) / gains.sum(), None)
        last = np.eye(len(weights))[np.flatnonzero(gains)[-1]]
        return cls(np.array([last, last - weights / weights.max()]), np.array([effect, effect - weights]))

    @property
    def members(self) -> np.ndarray:
        """Whether each group belongs to each side."""
        return (self.levels if self.effects is None else self.effects) != 0

    def turned(self, sign: int) -> Sides:
        """Return the sides, the other way round if `sign` is -1."""
        return Sides(self.levels[::sign], None if self.effects is None else self.effects[::sign])

    def columns(self, levels: np.ndarray, kind: str = "") -> dict[str, np.ndarray]:
        """Return each side's ``level`` and any ``effect``, from (rows, groups) levels that may be NaN."""
        missing, known, columns = np.isnan(levels), np.nan_to_num(levels), {}
        for name, both in (("level", self.levels), ("effect", self.effects)):
            for prefix, weights in zip(PREFIXES, () if both is None else both, strict=False):
                # A mean can do without some of its groups, and a difference cannot.
                lacking = missing @ np.abs(weights)
                scale = np.where(lacking < (1 - 1e-9 if weights.min() >= 0 else 1e-12), 1 - lacking, np.nan)
                value = known @ weights / scale
                # Without an interaction, a level might have run into its bound.
                columns[prefix + kind + name] = value.clip(0, 1) if name == "level" else value
        return columns

    def evidence(self, methylated: np.ndarray, total: np.ndarray, n_samples: np.ndarray) -> dict[str, np.ndarray]:
        """Return each side's raw level, reads and samples with reads, from the groups' counts."""
        raw = np.divide(methylated, total, out=np.full(total.shape, np.nan), where=total > 0)
        sums = {
            prefix + name: counts[:, members].sum(axis=1, dtype=np.int64)
            for name, counts in (("n_reads", total), ("n_samples", n_samples))
            for prefix, members in zip(PREFIXES, self.members, strict=True)
        }
        return self.columns(raw, "raw_") | sums
