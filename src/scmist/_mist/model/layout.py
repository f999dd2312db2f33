"""How cells are arranged for the kernels.

Cells of one group and donor at nearly the same time share a *row* of every design, so most of the work is done on
rows and not on cells. A *stratum* is a group's cells in one stage, which share a dispersion.
"""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from .coverage import balanced_steps, covered_intervals, inside
from .lineages import Paths

N_BINS = 64
"""Steps of time that rows tell apart: about four for each of a spline's knots."""
MAX_OWN_BINS = 256
"""Up to this many distinct times cost little more than bins, and are kept as they are."""
FATE_STEPS = 4
"""Cells share a row if their fate probabilities round to the same multiples of one over this."""


@dataclass(frozen=True)
class Cells:
    """What the model knows about each cell. Labels are codes from 0, and `time` runs from 0 to 1."""

    time: np.ndarray
    group: np.ndarray
    donor: np.ndarray | None
    covariates: np.ndarray
    fates: np.ndarray | None = None
    """(cells, lineages): probabilities that sum to 1. With lineages, all cells are in one group."""
    own_rho: np.ndarray | None = None
    """The correlation between a cell's calls that it has in every feature, on top of its stage's."""

    def __getitem__(self, chosen: np.ndarray) -> Cells:
        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{name: values[chosen] for name, values in columns.items() if values is not None})

    @cached_property
    def n_groups(self) -> int:
        """The number of groups."""
        return int(self.group.max()) + 1

    @property
    def membership(self) -> np.ndarray:
        """(cells, curves): how much of each cell belongs to each group or lineage."""
        return np.eye(self.n_groups)[self.group] if self.fates is None else self.fates

    @cached_property
    def covered(self) -> list[np.ndarray]:
        """The stretches of time that each group or lineage covers."""
        time, fates = self.time, self.fates
        members = self.membership > 0 if fates is None else Paths.of(time, fates).members(time, fates)
        return [covered_intervals(time[own]) for own in members.T]


@dataclass(frozen=True)
class Layout:
    """Some cells, sorted by stratum and row."""

    order: np.ndarray
    """The position of each sorted cell in the data."""
    edges: np.ndarray
    """Row r holds the sorted cells from ``edges[r]`` to ``edges[r + 1]``."""
    cell_time: np.ndarray
    covariates: np.ndarray
    """(sorted cells, columns)."""
    own_rho: np.ndarray | None
    rows: Cells
    """Each row as its average cell."""
    stratum: np.ndarray
    """Of each row: its group times `n_stages`, plus its stage."""
    slots: np.ndarray
    """(rows, slots): how much of a row lies in each of the groups or lineages that its donor is in."""
    n_stages: int
    covered: list[np.ndarray]

    @classmethod
    def of(cls, cells: Cells, boundaries: np.ndarray, positions: np.ndarray | None = None) -> Layout:
        """Arrange cells that lie at `positions` in the data. The second and later stages begin at `boundaries`."""
        n_stages = len(boundaries) + 1
        stratum = cells.group * n_stages + np.searchsorted(boundaries, cells.time, side="right")
        donor = np.zeros_like(stratum) if cells.donor is None else np.unique(cells.donor, return_inverse=True)[1]
        keys = np.array([_time_bins(cells.time), *np.rint(FATE_STEPS * cells.membership).T, donor, stratum])
        order = np.lexsort([cells.time, *keys])
        first = np.flatnonzero(np.diff(keys[:, order], prepend=-1).any(axis=0))
        edges, leader = np.append(first, len(order)), order[first]

        def average(values: np.ndarray) -> np.ndarray:
            return (np.add.reduceat(values[order], first).T / np.diff(edges)).T

        time, group = np.round(average(cells.time), 12), cells.group[leader]
        fates = None if cells.fates is None else average(cells.fates)
        present = np.zeros((donor.max() + 1, cells.n_groups), dtype=int)
        present[donor, cells.group] = 1
        slot = present.cumsum(axis=1)[donor[leader], group] - 1
        return cls(
            order=order if positions is None else positions[order],
            edges=edges,
            cell_time=cells.time[order],
            covariates=np.ascontiguousarray(cells.covariates[order]),
            own_rho=None if cells.own_rho is None else cells.own_rho[order],
            rows=Cells(time, group, None if cells.donor is None else donor[leader], np.empty((len(time), 0)), fates),
            stratum=stratum[leader],
            slots=np.eye(slot.max() + 1)[slot] if fates is None else fates,
            n_stages=n_stages,
            covered=cells.covered,
        )

    @property
    def n_groups(self) -> int:
        """The number of groups."""
        return self.rows.n_groups

    @property
    def n_donors(self) -> int:
        """The number of donors, or 0 if cells are the replicates."""
        return 0 if self.rows.donor is None else int(self.rows.donor.max()) + 1

    @property
    def n_slots(self) -> int:
        """The most groups or lineages that a donor is in."""
        return self.slots.shape[1] if self.n_donors else 0

    @property
    def donor_groups(self) -> np.ndarray:
        """(donors, slots): the group that each slot stands for, or 0 if it is empty."""
        groups = np.zeros((self.n_donors, self.n_slots), dtype=int)
        groups[self.rows.donor, self.slots.argmax(axis=1)] = self.rows.group
        return groups

    @cached_property
    def stratum_edges(self) -> np.ndarray:
        """The first row of each stratum, and then the number of rows."""
        return np.searchsorted(self.stratum, np.arange(self.n_groups * self.n_stages + 1))

    def by_cell(self, values: np.ndarray) -> np.ndarray:
        """Repeat each row's values for its cells."""
        return np.repeat(values, np.diff(self.edges), axis=0)


def _time_bins(time: np.ndarray) -> np.ndarray:
    """Return each cell's bin of time. None spans a gap. Few distinct times, and strays, keep their own."""
    distinct, rank = np.unique(time, return_inverse=True)
    if len(distinct) <= MAX_OWN_BINS:
        return rank
    covered = covered_intervals(time)
    starts = [balanced_steps(time, N_BINS)[:-1], covered[:, 0], distinct[~inside(distinct, covered, 0)]]
    return np.searchsorted(np.unique(np.concatenate(starts)), time, side="right")
