"""What a result called, and the candidates that it could have called."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._core.access import column_of
from .._core.counts import Block, Source
from .._core.runner import Runner
from .._genome.annotation import overlap_matrix
from .._genome.sites import Sites
from .._genome.tables import LOCATION, locations_of
from .model.background import Sample

GAIN, LOSS, ANY = DIRECTIONS = ("gain", "loss", "any")
BLOCK_ENTRIES = 2**24
MIN_WINDOWS, WINDOWS_PER_CALL = 200_000, 10
MAX_SAMPLED_SITES = 500_000
FLANK = 2000
"""The sites this near tell the shore of an island from open sea, which may have the same level."""


class Origin(NamedTuple):
    """A level from which a change may have started: that of some observations, or one that lies beyond it."""

    rows: tuple[int, ...]
    """Their positions among those that took part. None at all stand for an unknown level."""
    beyond: float
    """How far to extrapolate, as a share of its distance from the level of all observations."""

    @classmethod
    def of(cls, mask: np.ndarray, beyond: float = 0.0) -> Origin:
        """Take the observations that a mask marks."""
        return cls(tuple(np.flatnonzero(mask).tolist()), beyond)


@dataclass(frozen=True)
class Calls:
    """One contrast of a result. Each array has an entry for each of the result's features or regions."""

    contrast: str
    tested: np.ndarray
    called: np.ndarray
    change: np.ndarray | None
    """None if a call has no direction."""
    origins: list[Origin]

    def by_direction(self) -> Iterator[tuple[str, np.ndarray]]:
        """Yield the gains, the losses and all calls, where there are any."""
        signs = {} if self.change is None else {GAIN: self.change > 0, LOSS: self.change < 0}
        chosen = {name: self.called & own for name, own in signs.items()} | {ANY: self.called}
        return ((name, own) for name, own in chosen.items() if own.any())


@dataclass(frozen=True)
class Candidates:
    """Features or stretches of sites, and the questions that are asked of them."""

    places: pd.DataFrame
    """`LOCATION`, which is missing for features without one. Features are indexed by their positions in `var`."""
    traits: np.ndarray
    """(candidates, traits) that make a call more likely, whatever the biology."""
    levels: np.ndarray
    """(origins, candidates, 2): the mean level of some observations, and that of their pooled calls."""
    origins: dict[str, list[int]]
    """For each contrast, those of `levels` from which its changes may have started."""
    samples: dict[tuple[str, str], Sample]
    """By contrast and direction."""
    tested: pd.DataFrame
    """The places of all tested features, or of an even sample of the tested sites."""

    @property
    def called(self) -> np.ndarray:
        """Whether each candidate is among the calls of some question."""
        called = np.zeros(len(self.places), bool)
        for sample in self.samples.values():
            called[sample.rows[sample.called]] = True
        return called


def are_covered(source: Source, columns: np.ndarray, runner: Runner) -> np.ndarray:
    """Return whether some observation covers each feature."""
    blocks = source.blocks(columns, max(BLOCK_ENTRIES // len(source.rows), 1))
    return np.concatenate(list(runner.map(_are_covered, blocks, description="Coverage")))


def _are_covered(block: Block) -> np.ndarray:
    return np.diff(_counts(block)[1].indptr) > 0


def _counts(block: Block) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Return methylated and total counts. Without counts, an observed level is one call."""
    if len(block.parts) == 2:
        return block.sparse_counts()
    levels = block.levels()
    seen = sparse.csr_array(~np.isnan(levels), dtype=float)
    return sparse.csr_array((levels[~np.isnan(levels)], seen.indices, seen.indptr), seen.shape), seen


def _measured(
    calls: list[Calls], source: Source, columns: np.ndarray, first: np.ndarray, stop: np.ndarray, runner: Runner
) -> tuple[np.ndarray, np.ndarray, dict[str, list[int]]]:
    """Return the observations and the calls that cover some runs of `columns`, and their `levels` and `origins`."""
    origins = list(dict.fromkeys(origin for each in calls for origin in each.origins))
    groups = list(dict.fromkeys([tuple(range(len(source.rows))), *(origin.rows for origin in origins)]))
    among = np.column_stack([np.bincount(np.array(rows, int), minlength=len(source.rows)) * 1.0 for rows in groups])
    sums = np.zeros((len(first), 4 * among.shape[1]))
    width = max(BLOCK_ENTRIES // max(len(source.rows), sums.shape[1]), 1)
    for k, running in enumerate(runner.map(_running, source.blocks(columns, width), among, description="Levels")):
        near = np.flatnonzero((first < (k + 1) * width) & (stop > k * width))
        low, high = ((side[near] - k * width).clip(0, width) for side in (first, stop))
        sums[near] += running[high] - running[low]
    methylated, total = sums.reshape(len(first), 2, 2, -1).transpose(1, 3, 0, 2)
    overall = methylated[0] / total[0].clip(1)
    # Shrinking all towards the overall level would give changes away.
    away = dict(zip(groups, np.where(total > 0, methylated / total.clip(1) - overall, 0), strict=True))
    levels = np.array([(overall + (1 + beyond) * away[rows]) * bool(rows) for rows, beyond in origins])
    levels = np.arcsin(np.sqrt(levels.clip(0, 1)))
    return total[0], levels, {each.contrast: list(map(origins.index, each.origins)) for each in calls}


def _running(block: Block, among: np.ndarray) -> np.ndarray:
    """Return running sums, `among` some observations, of their levels, methylated calls, number and all calls."""
    methylated, total = _counts(block)
    levels, seen = (
        sparse.csr_array((values, total.indices, total.indptr), total.shape)
        for values in (methylated.data / total.data, np.ones(total.nnz))
    )
    sums = np.hstack([layer @ among for layer in (levels, methylated, seen, total)])
    return np.vstack([np.zeros(sums.shape[1]), sums.cumsum(axis=0)])


def of_features(adata: AnnData, calls: list[Calls], source: Source, runner: Runner) -> Candidates:
    """Take every tested feature as a candidate."""
    columns = np.flatnonzero(np.any([each.tested for each in calls], axis=0))
    places = pd.DataFrame({"chrom": pd.Categorical([None] * len(columns)), "start": 0, "end": 0}, columns)
    if set(LOCATION) <= set(adata.var.columns):
        found = locations_of(pd.DataFrame({name: column_of(adata.var, name) for name in LOCATION}).iloc[columns])
        chrom = pd.Categorical.from_codes(np.where(found.known, found.chrom.codes, -1), found.chrom.categories)
        places = places.assign(chrom=chrom, start=found.start, end=found.end)
    n_sites = np.ones(len(columns))
    if "n_sites" in adata.var.columns:
        n_sites = pd.to_numeric(column_of(adata.var, "n_sites"), errors="coerce").fillna(1).to_numpy(float)[columns]
    first = np.arange(len(columns))
    coverage, levels, origins = _measured(calls, source, columns, first, first + 1, runner)
    return Candidates(
        places, _traits(places, n_sites, coverage), levels, origins, _among_tested(calls, columns), places
    )


def of_regions(
    regions: pd.DataFrame,
    calls: list[Calls],
    sites: Sites,
    source: Source,
    runner: Runner,
    rng: np.random.Generator | None,
) -> Candidates:
    """Take every tested region as a candidate or, given `rng`, the calls and random stretches of as many sites."""
    sites = sites.only(are_covered(source, sites.columns, runner))
    rows = np.flatnonzero(np.any([each.tested if rng is None else each.called for each in calls], axis=0))
    places = regions[LOCATION].iloc[rows].reset_index(drop=True)
    first, stop = sites.within(places)
    if (first == stop).any():
        raise ValueError(
            "Sites were removed since the regions were found, so it is not known what else could have been. "
            "Use the object as it was tested."
        )
    if rng is None:
        samples, tested = _among_tested(calls, rows), places
    else:
        more_first, more_stop = _stretches(sites, first, stop, rng)
        # Where sites are wider than a base, found regions end that much after the start of their last.
        width = int(np.median(places["end"] - sites.start[stop - 1]))
        stretches = _places(sites, more_first, more_stop, width)
        samples = {
            (each.contrast, direction): _against_stretches(np.flatnonzero(called[rows]), places, stretches)
            for each in calls
            for direction, called in each.by_direction()
        }
        places = pd.concat([places.astype({"chrom": stretches["chrom"].dtype}), stretches], ignore_index=True)
        first, stop = np.r_[first, more_first], np.r_[stop, more_stop]
        some = np.arange(0, len(sites.start), -(-len(sites.start) // MAX_SAMPLED_SITES))
        tested = _places(sites, some, some + 1, width)
    coverage, levels, origins = _measured(calls, source, sites.columns, first, stop, runner)
    before, after = sites.within(places.assign(start=places["start"] - FLANK, end=places["end"] + FLANK))
    around = np.log1p(after - before - (stop - first))
    traits = np.column_stack([_traits(places, stop - first, coverage), around])
    return Candidates(places, traits, levels, origins, samples, tested)


def _among_tested(calls: list[Calls], rows: np.ndarray) -> dict[tuple[str, str], Sample]:
    samples = {}
    for each in calls:
        own = np.flatnonzero(each.tested[rows])
        for direction, called in each.by_direction():
            samples[each.contrast, direction] = Sample(own, called[rows[own]], np.zeros(len(own)))
    return samples


def _stretches(sites: Sites, first: np.ndarray, stop: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Draw runs of sites as long as the found ones. Those across chromosomes or vast gaps could not have been found."""
    lengths = rng.choice(np.sort(stop - first), max(MIN_WINDOWS, WINDOWS_PER_CALL * len(first)))
    starts = rng.integers(len(sites.start) - lengths + 1)
    starts, stops = np.divmod(np.unique(starts << 32 | starts + lengths), 2**32)
    in_one = sites.edges.searchsorted(starts, "right") == sites.edges.searchsorted(stops - 1, "right")
    widest = (sites.start[stop - 1] - sites.start[first]).max()
    kept = in_one & (sites.start[stops - 1] - sites.start[starts] <= 2 * widest)
    return starts[kept], stops[kept]


def _places(sites: Sites, first: np.ndarray, stop: np.ndarray, width: int) -> pd.DataFrame:
    chrom = pd.Categorical.from_codes(sites.edges.searchsorted(first, "right") - 1, sites.chromosomes)
    return pd.DataFrame({"chrom": chrom, "start": sites.start[first], "end": sites.start[stop - 1] + width})


def _against_stretches(called: np.ndarray, regions: pd.DataFrame, stretches: pd.DataFrame) -> Sample:
    """Take as controls the stretches that touch none of the called regions."""
    touched = overlap_matrix(regions.iloc[called], stretches, np.zeros(len(called), int), 1).toarray()[0]
    rows = np.r_[called, len(regions) + np.flatnonzero(~touched)]
    return Sample(rows, rows < len(regions), np.zeros(len(rows)))


def _traits(places: pd.DataFrame, n_sites: np.ndarray, coverage: np.ndarray) -> np.ndarray:
    """Return the logs of width, sites, their density, and coverage in all and by site."""
    n_seen, n_calls = coverage.T
    width, sites, seen, calls = np.log(np.maximum([places["end"] - places["start"], n_sites, n_seen, n_calls], 1))
    # Where sites were not counted, the calls for each base stand for their density.
    density = (sites if sites.any() else calls) - width
    return np.column_stack([width, sites, density, seen, calls, seen - sites, calls - sites])
