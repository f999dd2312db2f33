"""Gather the calls of many files into count matrices, a batch of rows at a time."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
from scipy import sparse

from .._core.lazy import unnamed
from .._genome.coordinates import chromosome_key, chromosome_rank, interval_names
from ._calls import STRANDS, Calls, Chromosomes, narrow_counts, pack, unpack
from ._matrices import MAX_DENSE_ENTRIES


class Tally(Protocol):
    """Counts of all files over one kind of feature."""

    @property
    def reduce(self) -> Callable[[Iterable[Calls], Path], Any]:
        """What workers keep of the calls of a batch. They may write files that start with the path."""

    def add(self, rows: Any) -> None:
        """Take a result of `reduce` as the next rows."""

    def finish(self) -> tuple[Any, Any, pd.DataFrame]:
        """Return the methylated counts, the total counts and the features."""


class _SparseRows:
    """CSR arrays that grow in place. Joining one array per row at the end would need their memory twice."""

    def __init__(self) -> None:
        self._buffers = [bytearray(), bytearray(), bytearray()]
        self.pointers = [0]

    def add(self, columns: np.ndarray, methylated: np.ndarray, total: np.ndarray) -> None:
        for buffer, values in zip(self._buffers, (columns, methylated, total), strict=True):
            buffer += np.ascontiguousarray(values, dtype=np.int32).data
        self.pointers.append(self.pointers[-1] + len(columns))

    def columns(self, row: int) -> np.ndarray:
        """Return a writable view of one row's columns."""
        return np.frombuffer(self._buffers[0], np.int32)[self.pointers[row] : self.pointers[row + 1]]

    def finish(self, n_columns: int, *, dense: bool) -> tuple[Any, Any]:
        """Return the two layers, letting go of each buffer as soon as it is used."""
        columns = np.frombuffer(self._buffers.pop(0), np.int32)
        shape = len(self.pointers) - 1, n_columns

        def next_layer(indices: np.ndarray) -> Any:
            layer = sparse.csr_matrix((np.frombuffer(self._buffers.pop(0), np.int32), indices, self.pointers), shape)
            return layer.toarray() if dense else layer

        # Shared indices would let a change in place to one layer corrupt the other.
        return next_layer(columns if dense else columns.copy()), next_layer(columns)


@dataclass(frozen=True)
class RegionSums:
    """Sums over regions, which may overlap and come in any order."""

    keys: list[str]
    edge_chromosome: np.ndarray
    edge_position: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    """Which of the edges each region has."""

    @classmethod
    def of(cls, regions: pd.DataFrame) -> "RegionSums":
        """Sort the edges, which are then found several times faster. Windows share half of theirs."""
        own = [chromosome_key(name) for name in regions["chrom"].cat.categories]
        keys = sorted(set(own), key=chromosome_rank)
        chromosome = pd.Index(keys).get_indexer(own)[regions["chrom"].cat.codes]
        edges = np.stack([pack(chromosome, regions[side].to_numpy()) for side in ("start", "end")])
        edges, places = np.unique(edges, return_inverse=True)
        return cls(keys, *unpack(edges), *places.reshape(2, -1))

    def __call__(self, batch: Iterable[Calls], _stem: Path) -> dict[str, np.ndarray]:
        """Return the covered regions of each cell in turn, with their sums."""
        rows = [self._sums(calls) for calls in batch]
        return {"entries": np.hstack(rows), "pointers": np.cumsum([0, *(row.shape[1] for row in rows)])}

    def _sums(self, calls: Calls) -> np.ndarray:
        own = {chromosome_key(name): i for i, name in enumerate(calls.chromosomes)}
        numbers = np.array([own.get(key, -1) for key in self.keys])
        n_before = calls.sites.searchsorted(pack(numbers[self.edge_chromosome], self.edge_position))
        starts, ends = n_before[self.starts], n_before[self.ends]
        covered, running = np.flatnonzero(ends > starts), np.zeros(len(calls.sites) + 1, np.int64)
        starts, ends = starts[covered], ends[covered]

        def sums(counts: np.ndarray) -> np.ndarray:
            running[1:] = counts
            running.cumsum(out=running)
            return narrow_counts(running[ends] - running[starts], calls.source)

        return np.stack([covered, sums(calls.methylated), sums(calls.total)], dtype=np.int32)


class RegionTally:
    """The counts over regions."""

    def __init__(self, regions: pd.DataFrame, n_files: int, *, as_sparse: bool | None) -> None:
        self._regions, self.reduce = regions, RegionSums.of(regions)
        if as_sparse is None:
            as_sparse = n_files * len(regions) > MAX_DENSE_ENTRIES
        self._sparse = _SparseRows() if as_sparse else None
        self._dense = [np.zeros((0 if as_sparse else n_files, len(regions)), np.int32) for _ in range(2)]
        self._n_added = 0

    def add(self, rows: dict[str, np.ndarray]) -> None:
        for first, stop in pairwise(rows["pointers"]):
            covered, methylated, total = rows["entries"][:, first:stop]
            if self._sparse is None:
                self._dense[0][self._n_added, covered], self._dense[1][self._n_added, covered] = methylated, total
            else:
                self._sparse.add(covered, methylated, total)
            self._n_added += 1

    def finish(self) -> tuple[Any, Any, pd.DataFrame]:
        methylated, total = self._sparse.finish(len(self._regions), dense=False) if self._sparse else self._dense
        return methylated, total, self._regions


class SiteTally:
    """Every site that some file covers. Rows hold positions until all sites are known, and then column numbers."""

    def __init__(self, *, as_sparse: bool | None) -> None:
        self._as_sparse, self._rows, self._chromosomes = as_sparse, _SparseRows(), Chromosomes()
        self._stretches: list[np.ndarray] = []
        """The number of each chromosome of a row, and how many of its sites lie there."""
        self._strands: dict[int, np.ndarray] = {}

    @staticmethod
    def reduce(batch: Iterable[Calls], _stem: Path) -> list[Calls]:
        return list(batch)

    def add(self, rows: list[Calls]) -> None:
        for calls in rows:
            if calls.strand is not None:
                self._strands[len(self._stretches)] = calls.strand
            numbers = self._chromosomes.add(calls.chromosomes)
            self._stretches.append(np.array([numbers, np.diff(calls.edges())], np.int32))
            self._rows.add(calls.sites, calls.methylated, calls.total)

    def finish(self) -> tuple[Any, Any, pd.DataFrame]:
        (names, rank), n_rows = self._chromosomes.in_order(), len(self._stretches)

        def sites_of(row: int) -> np.ndarray:
            numbers, lengths = self._stretches[row]
            return pack(rank[numbers], 0).repeat(lengths) | self._rows.columns(row)

        sites = _union(map(sites_of, range(n_rows)))
        strand = np.zeros(len(sites), np.int8) if self._strands else None
        for row in range(n_rows):
            self._rows.columns(row)[:] = columns = sites.searchsorted(sites_of(row))
            if strand is not None and row in self._strands:
                strand[columns] |= self._strands.pop(row)
        dense = are_sites_dense(self._rows.pointers[-1], (n_rows, len(sites)), self._as_sparse)
        return *self._rows.finish(len(sites), dense=dense), site_table(names, sites, strand)


def _union(parts: Iterable[np.ndarray]) -> np.ndarray:
    """Return the distinct values in order, while holding not much more than twice as many."""

    def distinct(arrays: list[np.ndarray]) -> np.ndarray:
        (values := np.concatenate(arrays)).sort(kind="stable")  # This merges the sorted runs.
        return values[np.diff(values, prepend=-1) != 0]

    waiting, n_new = [np.empty(0, np.int64)], 0
    for part in parts:
        waiting.append(part)
        if (n_new := n_new + len(part)) > len(waiting[0]) + 2**20:
            waiting, n_new = [distinct(waiting)], 0
    return distinct(waiting)


def are_sites_dense(n_calls: int, shape: tuple[int, int], as_sparse: bool | None) -> bool:
    """Whether sites in memory get dense layers: as asked, or else if most entries are observed."""
    return 2 * n_calls >= shape[0] * shape[1] if as_sparse is None else not as_sparse


def site_table(
    chromosomes: list[str], sites: np.ndarray, strand: np.ndarray | None, *, named: bool = True
) -> pd.DataFrame:
    """Return the `var` of some sorted packed sites, whose array it takes over. Names take most of its memory."""
    sizes = np.diff(sites.searchsorted(pack(np.arange(len(chromosomes) + 1), 0)))
    chrom = pd.Categorical(used := np.array(chromosomes, object)[sizes > 0], used).repeat(sizes[sizes > 0])
    sites &= 2**32 - 1
    var = pd.DataFrame({"chrom": chrom, "start": sites, "end": sites + 1}, copy=False)
    if strand is not None:
        var["strand"] = pd.Categorical.from_codes(strand - 1, STRANDS)
    var.index = interval_names(chrom, sites, var["end"].to_numpy()) if named else unnamed(len(var))
    return var
