"""What a result called, and the candidates that it could have called."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData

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


@dataclass(frozen=True)
class Calls:
    """One contrast of a result. Each array has an entry for each of the result's features or regions."""

    contrast: str
    tested: np.ndarray
    called: np.ndarray
    change: np.ndarray | None
    """None if a call has no direction."""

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
    """(candidates, 2). They do so too, but a change also moves them."""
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


def coverage_of(source: Source, columns: np.ndarray, runner: Runner) -> np.ndarray:
    """Return (features, 4): the observations that cover each, their calls, and the sums of levels and methylation."""
    blocks = source.blocks(columns, max(BLOCK_ENTRIES // len(source.rows), 1))
    return np.vstack(list(runner.map(_coverage, blocks, description="Coverage")))


def _coverage(block: Block) -> np.ndarray:
    if len(block.parts) == 1:
        seen = ~np.isnan(levels := block.levels())
        return np.column_stack([seen.sum(axis=1), np.nansum(levels, axis=1)]).repeat(2, axis=1)
    methylated, total = block.sparse_counts()
    n_methylated = methylated.sum(axis=1, dtype=float)
    methylated.data = methylated.data / total.data
    return np.column_stack(
        [np.diff(total.indptr), total.sum(axis=1, dtype=float), methylated.sum(axis=1), n_methylated]
    )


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
    coverage = coverage_of(source, columns, runner)
    return Candidates(
        places, _traits(places, n_sites, coverage), _levels(coverage), _among_tested(calls, columns), places
    )


def of_regions(
    regions: pd.DataFrame, calls: list[Calls], sites: Sites, coverage: np.ndarray, rng: np.random.Generator | None
) -> Candidates:
    """Take every tested region as a candidate or, given `rng`, the called ones and random stretches of as many sites.

    `coverage` is that of the tested `sites`.
    """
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
    running = np.vstack([np.zeros(4), coverage.cumsum(axis=0)])
    summed = running[stop] - running[first]
    before, after = sites.within(places.assign(start=places["start"] - FLANK, end=places["end"] + FLANK))
    around = np.log1p(after - before - (stop - first))
    traits = np.column_stack([_traits(places, stop - first, summed), around])
    return Candidates(places, traits, _levels(summed), samples, tested)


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
    n_seen, n_calls = coverage.T[:2]
    width, sites, seen, calls = np.log(np.maximum([places["end"] - places["start"], n_sites, n_seen, n_calls], 1))
    # Where sites were not counted, the calls for each base stand for their density.
    density = (sites if sites.any() else calls) - width
    return np.column_stack([width, sites, density, seen, calls, seen - sites, calls - sites])


def _levels(coverage: np.ndarray) -> np.ndarray:
    """Return the mean level of the observations and that of the pooled calls, on the scale of their noise."""
    return np.arcsin(np.sqrt((coverage[:, 2:] / np.maximum(coverage[:, :2], 1)).clip(0, 1)))
