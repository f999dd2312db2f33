"""Turn calls that arrive cell by cell into calls that come site by site: a merge sort through files."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .._core.files import flush
from .._core.runner import Runner
from ._calls import Calls, Chromosomes, pack, renumbered, shared_strands, unpack

WINDOW_CALLS = 2**19
RUN_CALLS = 2**10
"""A window holds about the first number of calls, or the second from each run if that is more."""
MARKS_IN_WINDOW = 32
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
    first_cell: int
    chromosomes: np.ndarray
    """Their numbers among those of all runs."""
    edges: np.ndarray
    """The first call on each, and then the number of calls."""
    dtype: np.dtype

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
        self._marks: list[np.ndarray] = []

    def add(self, run: Arrays) -> None:
        """Append the cells of a run that was written into the folder."""
        if run["edges"][-1]:
            numbers, stem = self.chromosomes.add(run["chromosomes"].tolist()), self.folder / str(run["name"])
            self._runs.append(_Run(stem, self.n_cells, numbers, run["edges"], run["none"].dtype))
            self._marks.append(renumbered(run["marks"], numbers))
        self.n_cells += int(run["n_cells"])

    def windows(self, runner: Runner) -> Iterator[Window]:
        """Yield all calls in the order of the genome. Chromosomes are numbered as in `Chromosomes.in_order`."""
        rank, step = self.chromosomes.in_order()[1], max(WINDOW_CALLS, RUN_CALLS * len(self._runs)) // _mark_step()
        runs = [replace(run, chromosomes=rank[run.chromosomes]) for run in self._runs]
        chromosome, position = unpack(np.concatenate(self._marks))
        cuts = np.unique(np.sort(pack(rank[chromosome], position))[step::step]).tolist()
        return runner.map(_window, list(pairwise([0, *cuts, len(rank) << 32])), runs, description="Sorting")


def _window(bounds: tuple[int, int], runs: list[_Run]) -> Window:
    sites, parts = zip(*(run.read(*bounds) for run in runs), strict=True)
    order = (site := np.concatenate(sites)).argsort(kind="stable")

    def field(name: str, dtype: type = np.int32) -> np.ndarray:
        return np.concatenate([part[name] for part in parts], dtype=dtype, casting="unsafe")

    cell = field("cell") + np.array([run.first_cell for run in runs], np.int32).repeat(list(map(len, parts)))
    site = site[order]
    last = np.flatnonzero(np.diff(site, append=-1))
    has_strands = "strand" in parts[0].dtype.names and len(last)
    strand = shared_strands(field("strand", np.int8)[order], last) if has_strands else None
    ends, total = last + 1, field("total")[order]
    if not total.all():
        ends, order, total = (total > 0).cumsum()[last], order[total > 0], total[total > 0]
    return Window(site[last], ends, cell[order], field("methylated")[order], total, strand)
