"""Times and labels that have not seen the features against which they are tested."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from .observations import Observations


@dataclass(frozen=True)
class Folds:
    """The same cells several times, as the features of each fold are to take them."""

    observations: list[Observations]
    of_feature: np.ndarray
    """Each feature's place in that list."""
    inferred: list[str] = field(default_factory=list)
    """The columns that differ between the folds. Without any, the one fold is the user's own."""

    @classmethod
    def plain(cls, observations: Observations, n_vars: int) -> Folds:
        """Test all features against the columns as they are."""
        return cls([observations], np.zeros(n_vars, np.int8))

    def among(self, rows: np.ndarray) -> Folds:
        """Keep the cells at some `rows` of `obs`."""
        return replace(self, observations=[each[np.isin(each.rows, rows)] for each in self.observations])

    def as_record(self) -> dict[str, list[str] | None]:
        """Return what a fit records of this."""
        return {"inferred": self.inferred or None}
