"""Turn calls that arrive cell by cell into calls that come site by site: a merge sort through files."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import isqrt
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .._core.files import flush
from .._core.runner import Runner, stop_if_cancelled
from ._calls import Calls, Chromosomes, pack, renumbered, shared_strands, unpack

WINDOW_CALLS = 2**19
MARKS_IN_WINDOW = 32
MOST_RUNS = 128
"""Each window reads from every run. Beyond this many, it is cheaper to merge them in groups first."""
Arrays = dict[str, np.ndarray]


class Window(NamedTuple):
    """The calls of all cells at neighbouring sites, sorted by site and then by cell."""

    sites: np.ndarray
    """Packed."""
    ends: np.ndarray
    """The number of calls up to and including each site."""
    cell: np.ndarray
    methylated: np.ndarray
    total: np.ndarray
    strand: np.ndarray | None
    """Of each site."""


def as_records(**fields: np.ndarray | None) -> np.ndarray:
    """Pack ``cell``, ``methylated``, ``total`` and, where given, ``strand``."""
    given = {name: values for name, values in fields.items() if values is not None}
    dtype = np.dtype([(name, values.dtype) for name, values in given.items()])
    return np.rec.fromarrays(given.values(), dtype).view(np.ndarray)


def write_cells(cells: Iterable[Calls], stem: Path) -> Arrays:
    """Sort the calls of some cells into a run, as tightly as their counts allow."""
    own, chromosomes = list(cells), Chromosomes()
    numbers = [chromosomes.add(calls.chromosomes) for calls in own]
    names, rank = chromosomes.in_order()
    sites = np.concatenate([renumbered(calls.sites, rank[each]) for calls, each in zip(own, numbers, strict=True)])
    count, sizes = np.min_scalar_type(max(c.total.max(initial=0) for c in own)), [len(c.sites) for c in own]
    strands = [calls.strand for calls in own if calls.strand is not None]
    records = as_records(
        cell=np.arange(len(own), dtype=np.min_scalar_type(len(own))).repeat(sizes),
        methylated=np.concatenate([calls.methylated for calls in own], dtype=count, casting="unsafe"),
        total=np.concatenate([calls.total for calls in own], dtype=count, casting="unsafe"),
        strand=np.concatenate(strands) if strands else None,
    )
    order = sites.argsort(kind="stable")  # This merges the sorted runs.
    return write_run(stem, len(own), names, [(sites[order], records.take(order))])


def write_run(
    stem: Path, n_cells: int, chromosomes: Sequence[str], pieces: Iterable[tuple[np.ndarray, np.ndarray]]
) -> Arrays:
    """Write packed sites and their records, which come in order, and return what `Spill.add` needs to know of them.

    A record with a total of 0 keeps a site that no cell covers.
    """
    starts, step = pack(np.arange(len(chromosomes) + 1), 0), _mark_step()
    # Runs of one shape would otherwise all be marked at the same sites.
    edges, marks, phase = np.zeros(len(starts), np.int64), [starts[:0]], zlib.crc32(stem.name.encode())
    files, records = [stem.with_suffix(suffix) for suffix in (".sites", ".calls")], np.empty(0)
    with files[0].open("wb") as positions, files[1].open("wb") as calls:
        for sites, records in pieces:
            marks.append(sites[(phase - edges[-1]) % step :: step].copy())
            edges += sites.searchsorted(starts)
            positions.write(sites.astype(np.int32).data)
            calls.write(records.data)
    for file in files:
        flush(file)
    known = {"name": stem.name, "n_cells": n_cells, "edges": edges, "none": records[:0].copy()}
    known |= {"chromosomes": np.array(chromosomes, str), "marks": np.concatenate(marks)}
    return {name: np.asarray(value) for name, value in known.items()}


def _mark_step() -> int:
    return WINDOW_CALLS // MARKS_IN_WINDOW + 1


@dataclass(frozen=True)
class _Run:
    """The calls of some cells, in two files: their positions and their records."""

    stem: Path
    cells: range
    chromosomes: np.ndarray
    """Their numbers among those of all runs."""
    edges: np.ndarray
    """The first call on each, and then the number of calls."""
    marks: np.ndarray
    """The packed sites of evenly spaced calls."""
    dtype: np.dtype

    def renumbered(self, numbers: np.ndarray) -> _Run:
        chromosome, position = unpack(self.marks)
        return replace(self, chromosomes=numbers[self.chromosomes], marks=pack(numbers[chromosome], position))

    @classmethod
    def of(cls, run: Arrays, folder: Path, first_cell: int) -> _Run:
        """Take what `write_run` returned."""
        cells, chromosomes = range(first_cell, first_cell + run["n_cells"]), np.arange(len(run["chromosomes"]))
        return cls(folder / str(run["name"]), cells, chromosomes, run["edges"], run["marks"], run["none"].dtype)

    def read(self, low: int, high: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the packed sites from `low` to before `high`, and their records."""
        position = np.memmap(self.stem.with_suffix(".sites"), np.int32, "r").view(np.ndarray)
        first, stop = self._find(low, position), self._find(high, position)
        sites = pack(self.chromosomes, 0).repeat(np.diff(self.edges.clip(first, stop))) | position[first:stop]
        offset = first * self.dtype.itemsize
        return sites, np.fromfile(self.stem.with_suffix(".calls"), self.dtype, stop - first, offset=offset)

    def _find(self, site: int, position: np.ndarray) -> int:
        chromosome, start = divmod(site, 2**32)
        first, stop = self.edges[self.chromosomes.searchsorted([chromosome, chromosome + 1])]
        return int(first + position[first:stop].searchsorted(np.int32(start)))


class Spill:
    """The calls of all cells so far, as sorted runs in a folder."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.chromosomes, self.n_cells = folder, Chromosomes(), 0
        self._runs: list[_Run] = []

    def add(self, run: Arrays) -> None:
        """Append the cells of a run that was written into the folder."""
        if run["edges"][-1]:
            numbers = self.chromosomes.add(run["chromosomes"].tolist())
            self._runs.append(_Run.of(run, self.folder, self.n_cells).renumbered(numbers))
        self.n_cells += int(run["n_cells"])

    def windows(self, runner: Runner) -> Iterator[Window]:
        """Yield all calls in the order of the genome. Chromosomes are numbered as in `Chromosomes.in_order`."""
        names, rank = self.chromosomes.in_order()
        runs = [run.renumbered(rank) for run in self._runs]
        if len(runs) > MOST_RUNS:
            size = isqrt(len(runs))
            groups = [runs[first : first + size] for first in range(0, len(runs), size)]
            runs = list(runner.map(_merged, groups, names, description="Merging"))
        return runner.map(_window, _bounds(runs, len(names)), runs, description="Sorting")


def _bounds(runs: list[_Run], n_chromosomes: int) -> list[tuple[int, int]]:
    """Cut the genome into windows of about equally many calls."""
    marks, step = np.sort(np.concatenate([run.marks for run in runs])), WINDOW_CALLS // _mark_step()
    return list(pairwise([0, *np.unique(marks[step::step]).tolist(), n_chromosomes << 32]))


def _sorted(bounds: tuple[int, int], runs: list[_Run], first_cell: int = 0) -> tuple[np.ndarray, Arrays]:
    """Return the sites of the calls in a window, in order, and their fields. Cells are counted from `first_cell`."""
    sites, parts = zip(*(run.read(*bounds) for run in runs), strict=True)
    order = (site := np.concatenate(sites)).argsort(kind="stable")
    fields = {name: np.concatenate([part[name] for part in parts]) for name in parts[0].dtype.names}
    offsets = np.array(
        [run.cells.start - first_cell for run in runs], np.min_scalar_type(runs[-1].cells.stop - first_cell)
    )
    fields["cell"] = fields["cell"] + offsets.repeat(list(map(len, parts)))
    return site[order], {name: values[order] for name, values in fields.items()}


def _merged(runs: list[_Run], chromosomes: list[str]) -> _Run:
    """Write neighbouring runs as one. They stay, so that a job that is killed can go on from them."""
    cells, folder = range(runs[0].cells.start, runs[-1].cells.stop), runs[0].stem.parent

    def pieces() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for bounds in _bounds(runs, len(chromosomes)):
            stop_if_cancelled()
            sites, fields = _sorted(bounds, runs, cells.start)
            yield sites, as_records(**fields)

    return _Run.of(write_run(folder / f"merged{cells.start}", len(cells), chromosomes, pieces()), folder, cells.start)


def _window(bounds: tuple[int, int], runs: list[_Run]) -> Window:
    site, fields = _sorted(bounds, runs)
    last = np.flatnonzero(np.diff(site, append=-1))
    strand = shared_strands(fields["strand"], last) if "strand" in fields and len(last) else None
    ends, calls = last + 1, [fields[name].astype(np.int32) for name in ("cell", "methylated", "total")]
    if not (covered := fields["total"] > 0).all():
        ends, calls = covered.cumsum()[last], [values[covered] for values in calls]
    cell, methylated, total = calls
    return Window(site[last], ends, cell, methylated, total, strand)
