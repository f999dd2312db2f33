"""Turn calls that arrive cell by cell into calls that come site by site, through a file."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from operator import itemgetter
from typing import BinaryIO, NamedTuple

import numpy as np

from .._genome.coordinates import chromosome_key, chromosome_rank
from ._calls import Calls, pack, shared_strands, unpack

BIN_BITS = 20
"""Each cell's calls are indexed in bins of 2²⁰ bases."""
PLATE_BIN_BITS = 14
"""A plate has the calls of many cells, and so gets finer bins."""
WINDOW_CALLS = 2**18
"""Neighbouring bins are read together until they hold this many calls."""


class Row(NamedTuple):
    """One cell, ready to be written."""

    records: np.ndarray
    bounds: dict[str, np.ndarray]
    """For each chromosome, the first record of each bin, and then the end of the last."""


class Window(NamedTuple):
    """The calls of all cells at neighbouring sites, sorted by site and then by cell."""

    position: np.ndarray
    """Of each site."""
    ends: np.ndarray
    """The number of calls up to and including each site."""
    cell: np.ndarray
    methylated: np.ndarray
    total: np.ndarray
    strand: np.ndarray | None
    """Of each site."""


@dataclass(frozen=True, slots=True)
class _Run:
    """Where the calls of one cell, or of a plate of cells, on one chromosome lie in the file."""

    cell: int
    """The first, from which the records of a plate count theirs."""
    offset: int
    dtype: np.dtype
    bounds: np.ndarray


def as_records(position: np.ndarray, count: np.dtype, **fields: np.ndarray | None) -> np.ndarray:
    """Pack ``methylated``, ``total`` and, where given, ``strand`` and ``cell``."""
    given = {name: values for name, values in fields.items() if values is not None}
    types = [(name, count if name in ("methylated", "total") else values.dtype) for name, values in given.items()]
    records = np.empty(len(position), [("position", np.int32), *types])
    for name, values in {"position": position, **given}.items():
        records[name] = values
    return records


def as_row(calls: Calls) -> Row:
    """Pack a cell's calls as tightly as its counts allow."""
    count = np.min_scalar_type(calls.total.max(initial=0))
    records = as_records(calls.sites, count, methylated=calls.methylated, total=calls.total, strand=calls.strand)
    edges, bounds = calls.edges(), {}
    for c, (name, (first, stop)) in enumerate(zip(calls.chromosomes, pairwise(edges), strict=True)):
        if first < stop:
            n_bins = (int(records["position"][stop - 1]) >> BIN_BITS) + 1
            bounds[name] = calls.sites.searchsorted(pack(np.array(c), np.arange(n_bins + 1) << BIN_BITS))
    return Row(records, bounds)


class Spill:
    """The calls of all cells so far, in a file."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._spellings: dict[str, str] = {}
        self._runs: dict[str, list[_Run]] = {}
        self.n_cells = 0

    def add(self, row: Row) -> None:
        """Append the next cell."""
        for name, bounds in row.bounds.items():
            self._note(name, _Run(self.n_cells, self._file.tell(), row.records.dtype, bounds))
        self._file.write(row.records.data)
        self.n_cells += 1

    def add_plate(self, n_cells: int, pieces: Iterable[tuple[str, np.ndarray]]) -> None:
        """Append many cells, whose records come in pieces along each chromosome, sorted by site and then by cell.

        A record with a total of 0 keeps a site that no cell covers.
        """
        for name, own in groupby(pieces, key=itemgetter(0)):
            offset, sizes = self._file.tell(), np.zeros(0, np.int64)
            for _, records in own:
                earlier, sizes = sizes, np.bincount(records["position"] >> PLATE_BIN_BITS)
                sizes[: len(earlier)] += earlier
                self._file.write(records.data)
            self._note(name, _Run(self.n_cells, offset, records.dtype, np.append(0, sizes.cumsum())))
        self.n_cells += n_cells

    def _note(self, name: str, run: _Run) -> None:
        key = chromosome_key(name)
        self._spellings.setdefault(key, name)
        self._runs.setdefault(key, []).append(run)

    def windows(self) -> Iterator[tuple[str, Window]]:
        """Yield all calls in the order of the genome, with the name of their chromosome."""
        for key in sorted(self._runs, key=chromosome_rank):
            runs = self._runs[key]
            calls = np.zeros(max(len(run.bounds) for run in runs) - 1, np.int64)
            for run in runs:
                calls[: len(run.bounds) - 1] += np.diff(run.bounds)
            covered = np.flatnonzero(calls)
            window = (np.cumsum(calls[covered]) - 1) // WINDOW_CALLS
            for first, stop in pairwise([*covered[np.diff(window, prepend=-1) > 0], len(calls)]):
                yield self._spellings[key], self._window(runs, first, stop)

    def _window(self, runs: list[_Run], first_bin: int, stop_bin: int) -> Window:
        parts = [self._read(run, first_bin, stop_bin) for run in runs]
        cell = np.repeat(np.array([run.cell for run in runs], np.int32), [len(part) for part in parts])

        def field(name: str, dtype: type = np.int32) -> np.ndarray:
            return np.concatenate([part[name] for part in parts], dtype=dtype, casting="unsafe")

        names = parts[0].dtype.names or ()
        if "cell" in names:
            cell += field("cell")
        # Sorting each position with its own index is several times faster than a stable argsort.
        position, order = unpack(np.sort(pack(field("position"), np.arange(len(cell)))))
        last = np.flatnonzero(np.append(position[1:] != position[:-1], True))
        strand = shared_strands(field("strand", np.int8)[order], last) if "strand" in names else None
        ends, total = last + 1, field("total")[order]
        if not total.all():
            ends, order, total = (total > 0).cumsum()[last], order[total > 0], total[total > 0]
        return Window(position[last], ends, cell[order], field("methylated")[order], total, strand)

    def _read(self, run: _Run, first_bin: int, stop_bin: int) -> np.ndarray:
        first, stop = (int(run.bounds[min(each, len(run.bounds) - 1)]) for each in (first_bin, stop_bin))
        self._file.seek(run.offset + first * run.dtype.itemsize)
        return np.frombuffer(self._file.read((stop - first) * run.dtype.itemsize), run.dtype)
