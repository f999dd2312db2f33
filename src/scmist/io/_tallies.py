"""Gather the calls of many files into count matrices, one row at a time."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd
from scipy import sparse

from .._genome.coordinates import chromosome_key, chromosome_rank, interval_names
from ._calls import STRANDS, Calls, narrow_counts, pack, unpack
from ._matrices import MAX_DENSE_ENTRIES


class Tally(Protocol):
    """Counts of all files over one kind of feature."""

    def reduce(self, calls: Calls, source: object) -> Any:
        """Return what is kept of one file. Workers call this at the same time."""

    def add(self, row: Any) -> None:
        """Take the result of `reduce` as the next row."""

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


class RegionTally:
    """Sums over regions, which may overlap and come in any order."""

    def __init__(self, regions: pd.DataFrame, n_files: int, *, as_sparse: bool | None) -> None:
        self._regions = regions
        keys = [chromosome_key(name) for name in regions["chrom"].cat.categories]
        self._numbers = {key: i for i, key in enumerate(sorted(set(keys), key=chromosome_rank))}
        chromosome = np.array([self._numbers[key] for key in keys])[regions["chrom"].cat.codes]
        edges = np.stack([pack(chromosome, regions[side].to_numpy()) for side in ("start", "end")])
        # Sorted edges are found several times faster, and windows share half of theirs.
        edges, places = np.unique(edges, return_inverse=True)
        self._edge_chromosome, self._edge_position = unpack(edges)
        self._starts, self._ends = places.reshape(2, -1)
        if as_sparse is None:
            as_sparse = n_files * len(regions) > MAX_DENSE_ENTRIES
        self._sparse = _SparseRows() if as_sparse else None
        self._dense = [np.zeros((0 if as_sparse else n_files, len(regions)), np.int32) for _ in range(2)]
        self._n_added = 0

    def reduce(self, calls: Calls, source: object) -> tuple[np.ndarray, np.ndarray]:
        own = {chromosome_key(name): i for i, name in enumerate(calls.chromosomes)}
        renumbered = np.array([own.get(key, -1) for key in self._numbers])
        n_before = calls.sites.searchsorted(pack(renumbered[self._edge_chromosome], self._edge_position))
        starts, ends = n_before[self._starts], n_before[self._ends]
        running = np.zeros(len(calls.sites) + 1, np.int64)

        def sums(counts: np.ndarray) -> np.ndarray:
            running[1:] = counts
            running.cumsum(out=running)
            return narrow_counts(running[ends] - running[starts], source)

        return sums(calls.methylated), sums(calls.total)

    def add(self, row: tuple[np.ndarray, np.ndarray]) -> None:
        methylated, total = row
        if self._sparse is None:
            self._dense[0][self._n_added], self._dense[1][self._n_added] = methylated, total
        else:
            covered = np.flatnonzero(total)
            self._sparse.add(covered, methylated[covered], total[covered])
        self._n_added += 1

    def finish(self) -> tuple[Any, Any, pd.DataFrame]:
        methylated, total = self._sparse.finish(len(self._regions), dense=False) if self._sparse else self._dense
        return methylated, total, self._regions


@dataclass(frozen=True)
class _SiteRow:
    lengths: dict[str, int]
    """The number of sites on each chromosome."""
    position: np.ndarray
    methylated: np.ndarray
    total: np.ndarray
    strand: np.ndarray | None


class SiteTally:
    """Every site that some file covers. Rows hold positions until all sites are known, and then column numbers."""

    def __init__(self, *, as_sparse: bool | None) -> None:
        self._as_sparse = as_sparse
        self._rows = _SparseRows()
        self._spellings: dict[str, str] = {}
        self._stretches: dict[str, list[tuple[int, slice]]] = {}
        self._strands: dict[int, np.ndarray] = {}

    def reduce(self, calls: Calls, source: object) -> _SiteRow:
        lengths = dict(zip(calls.chromosomes, np.diff(calls.edges()).tolist(), strict=True))
        return _SiteRow(lengths, calls.sites.astype(np.int32), calls.methylated, calls.total, calls.strand)

    def add(self, row: _SiteRow) -> None:
        number, first = len(self._rows.pointers) - 1, 0
        for name, length in row.lengths.items():
            key = chromosome_key(name)
            self._spellings.setdefault(key, name)
            self._stretches.setdefault(key, []).append((number, slice(first, first + length)))
            first += length
        self._rows.add(row.position, row.methylated, row.total)
        if row.strand is not None:
            self._strands[number] = row.strand

    def finish(self) -> tuple[Any, Any, pd.DataFrame]:
        keys = sorted(self._stretches, key=chromosome_rank)
        positions: dict[str, np.ndarray] = {}
        n_sites = 0
        for key in keys:
            own = _number_sites([self._rows.columns(i)[part] for i, part in self._stretches[key]], n_sites)
            positions[self._spellings[key]] = own
            n_sites += len(own)
        strand = np.zeros(n_sites, np.int8) if self._strands else None
        while strand is not None and self._strands:
            row, own = self._strands.popitem()
            strand[self._rows.columns(row)] |= own
        pointers = self._rows.pointers
        dense = are_sites_dense(pointers[-1], (len(pointers) - 1, n_sites), self._as_sparse)
        return *self._rows.finish(n_sites, dense=dense), site_table(positions, strand)


def are_sites_dense(n_calls: int, shape: tuple[int, int], as_sparse: bool | None) -> bool:
    """Whether sites in memory get dense layers: as asked, or else if most entries are observed."""
    return 2 * n_calls >= shape[0] * shape[1] if as_sparse is None else not as_sparse


def site_table(positions: dict[str, np.ndarray], strand: np.ndarray | None) -> pd.DataFrame:
    """Return the `var` of the sites at some positions of each chromosome."""
    codes = np.repeat(np.arange(len(positions), dtype=np.int32), [len(part) for part in positions.values()])
    chrom = pd.Categorical.from_codes(codes, list(positions))
    start = np.concatenate(list(positions.values()), dtype=np.int64)
    var = pd.DataFrame({"chrom": chrom, "start": start, "end": start + 1}, copy=False)
    if strand is not None:
        var["strand"] = pd.Categorical.from_codes(strand - 1, STRANDS)
    var.index = interval_names(chrom, start, var["end"].to_numpy())
    return var


def _number_sites(stretches: list[np.ndarray], first: int) -> np.ndarray:
    """Replace the positions on one chromosome by column numbers from `first`, and return the distinct positions."""
    positions = np.concatenate(stretches)
    positions.sort()
    positions = positions[np.diff(positions, prepend=-1) != 0]
    for stretch in stretches:
        stretch[:] = first + positions.searchsorted(stretch)
    return positions
