"""The observed cells of a block of features, end to end in flat arrays."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..._core.jit import kernel
from ..._stats.dispersion import level_variance
from .layout import Layout


class Observed(NamedTuple):
    """A block as it is stored, with a row for each feature. Levels have a `total` of 1, or 0 if not observed."""

    part: np.ndarray
    total: np.ndarray
    counted: bool

    @classmethod
    def of_levels(cls, levels: np.ndarray) -> Observed:
        """Take levels with NaN for not observed."""
        seen = ~np.isnan(levels)
        return cls(np.where(seen, levels, 0), seen.astype(np.int32), False)

    def take(self, features: np.ndarray | slice) -> Observed:
        """Return some of the features."""
        return self._replace(part=self.part[features], total=self.total[features])


@dataclass(frozen=True)
class Entries:
    """Feature f's observed cells in row r are entries ``bounds[f, r]`` to ``bounds[f, r + 1]``."""

    bounds: np.ndarray
    cell: np.ndarray
    """The position in the layout."""
    value: np.ndarray
    """The level, unless a family has put something else here."""
    noise: np.ndarray
    """One over the number of independent calls that the cell's are worth, or 0 for a level without counts."""
    weight: np.ndarray
    """What a family makes of the noise."""

    @classmethod
    def of(cls, observed: Observed, layout: Layout) -> Entries:
        """Pack the cells of the layout."""
        bounds, cell, part, total = _pack(observed.part, observed.total, layout.order.view(np.uint64), layout.edges)
        value, noise = np.divide(part, total, out=part), np.divide(float(observed.counted), total, out=total)
        if layout.own_rho is not None:
            noise = level_variance(noise, layout.own_rho[cell])
        return cls(bounds, cell, value, noise, noise)

    def __len__(self) -> int:
        return len(self.bounds)

    def __getitem__(self, features: np.ndarray) -> Entries:
        """Return the features at some positions."""
        if np.array_equal(features, np.arange(len(self))):
            return self
        bounds, counts = self.bounds[features], self.counts[features]
        moved = bounds[:, 0] - (np.cumsum(counts) - counts)
        kept = np.arange(counts.sum()) + np.repeat(moved, counts)
        return Entries(bounds - moved[:, None], self.cell[kept], self.value[kept], self.noise[kept], self.weight[kept])

    @property
    def counts(self) -> np.ndarray:
        """The number of entries of each feature."""
        return self.bounds[:, -1] - self.bounds[:, 0]

    def by_feature(self, operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        """Reduce each feature's values. Every feature must have some."""
        return operation.reduceat(values, self.bounds[:, 0])

    def by_row(self, values: np.ndarray) -> np.ndarray:
        """Sum values into (features, rows)."""
        return _sum_runs(self.bounds, values)

    def by_stratum(self, layout: Layout, values: np.ndarray) -> np.ndarray:
        """Sum values into (features, strata)."""
        return _sum_runs(self.stratum_bounds(layout), values)

    def stratum_bounds(self, layout: Layout) -> np.ndarray:
        """Return `bounds` for strata in place of rows."""
        return self.bounds.take(layout.stratum_edges, axis=1)

    def sizes(self, layout: Layout) -> np.ndarray:
        """Return the number of observed cells: (features, groups, stages)."""
        return np.diff(self.stratum_bounds(layout)).reshape(len(self), layout.n_groups, layout.n_stages)

    def spans(self, layout: Layout) -> np.ndarray:
        """Return the first and last time observed: (features, groups, 2), infinite where there is none."""
        starts, stops = self.bounds[:, :-1], self.bounds[:, 1:]
        first = np.where(stops > starts, layout.cell_time[self.cell.take(starts, mode="clip")], np.inf)
        last = np.where(stops > starts, layout.cell_time[self.cell[stops - 1]], -np.inf)
        groups = layout.stratum_edges[: -1 : layout.n_stages]
        return np.stack([np.minimum.reduceat(first, groups, 1), np.maximum.reduceat(last, groups, 1)], axis=2)

    def pooled(self) -> Entries:
        """Return one entry for each row, with its cells' total weight and weighted mean."""
        weight, summed = self.by_row(self.weight).ravel(), self.by_row(self.weight * self.value).ravel()
        n_rows = self.bounds.shape[1] - 1
        bounds = n_rows * np.arange(len(self))[:, None] + np.arange(n_rows + 1)
        value = summed / (weight + 1e-300)
        return replace(
            self, bounds=bounds, cell=np.zeros(len(value), np.uint32), value=value, noise=weight, weight=weight
        )


@kernel
def _pack(
    part: np.ndarray, total: np.ndarray, order: np.ndarray, edges: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    size = len(total) * len(order) + 1
    cell, parts, totals = np.empty(size, np.uint32), np.empty(size), np.empty(size)
    bounds = np.empty((len(total), len(edges)), np.int64)
    n = np.uint64(0)
    for f in range(len(total)):
        bounds[f, 0] = n
        for row in range(len(edges) - 1):
            for j in range(np.uint64(edges[row]), np.uint64(edges[row + 1])):
                # Always writing, and moving on only if observed, avoids a branch that cannot be predicted.
                cell[n], parts[n], totals[n] = j, part[f, order[j]], total[f, order[j]]
                n += np.uint64(total[f, order[j]] > 0)
            bounds[f, row + 1] = n
    return bounds, cell[:n], parts[:n], totals[:n]


@kernel
def _sum_runs(bounds: np.ndarray, values: np.ndarray) -> np.ndarray:
    sums = np.empty((len(bounds), bounds.shape[1] - 1))
    for f in range(len(bounds)):
        for run in range(sums.shape[1]):
            total = 0.0
            for j in range(np.uint64(bounds[f, run]), np.uint64(bounds[f, run + 1])):
                total += values[j]
            sums[f, run] = total
    return sums
