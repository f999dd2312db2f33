"""Read the calls along the genome, scan them block by block, and test what is found against the null designs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import sparse

from .._core.access import Data
from .._core.counts import Block, Source, open_source
from .._core.files import StrPath
from .._core.folds import Folds
from .._core.log import logger, silenced
from .._core.matrices import MemoryMatrix
from .._core.observations import Observations
from .._core.runner import Runner
from .._genome.sites import Sites
from .._stats.global_level import is_locus
from .._stats.multiplicity import against_null
from .design import Design, cells_of, make_design
from .model.background import fit_background
from .model.contrasts import N_NULL, Contrast
from .model.noise import cell_weights
from .model.residuals import Calls
from .model.settings import MAX_PERMUTATIONS, MAX_SITES, Settings
from .model.stretch import FOUND, Plan, scan_stretch
from .searches import Search, plan_searches
from .stored import Scan, StoredScan

BLOCK_ENTRIES = 2**24
"""Cells × sites in a block, of which single cells cover a few in a hundred."""
MIN_WIDTH, MAX_WIDTH = 8 * MAX_SITES, 2**15
SAMPLE_STRETCHES = 16
SAMPLE_CALLS = 1000
"""The calls of an average cell from which its genome-wide level is estimated, to about a tenth of a logit."""
SAMPLE_SHARE, LARGE_SAMPLE = 0.02, 2**22
"""A large study gives this share of its calls, up to this number, which serves its shallow cells too."""
NULL_WORK, OVERHEAD = 2**26, 10
"""Small data gets as many shuffles as make this many calls, where a site or a cell costs as much as so many calls."""
MIN_THOROUGH = 3
REGIONS_PER_BLOCK = 256


@dataclass(frozen=True)
class CallBlock:
    """Neighbouring sites, from site `first` of those that are scanned."""

    block: Block
    first: int
    start: np.ndarray
    edges: np.ndarray
    """As in `Sites`."""

    @classmethod
    def of(cls, source: Source, sites: Sites, first: int, stop: int) -> CallBlock:
        """Return a handle on some sites, as far as they exist."""
        part = slice(max(first, 0), stop)
        return cls(source.block(sites.columns[part]), part.start, sites.start[part], sites.edges)

    def read(self) -> tuple[Calls, np.ndarray]:
        """Return the calls, and the number of each site that has any."""
        methylated, total = self.block.sparse_counts()
        covered = np.flatnonzero(np.diff(total.indptr))
        sites, pointers = self.first + covered, np.append(total.indptr[covered], total.nnz).astype(np.int64)
        position = np.searchsorted(self.edges, sites, side="right") << 32 | self.start[covered]
        level = np.divide(methylated.data, total.data, dtype=np.float32)
        return Calls(position, pointers, total.indices.astype(np.uint32), level), sites


def run_scan(source: Source, design: Design, settings: Settings, runner: Runner, folds: Folds | None = None) -> Scan:
    """Scan the sites of a design, each chromosome against the times or labels of its fold."""
    n_cells, n_sites = len(design.observations), len(design.sites.columns)
    sample, calls_per_site = _sample(source, design.genome, runner)
    # What sets cells apart in one locus is its signal, and neither their level nor their noise.
    in_locus = is_locus(np.concatenate([calls.position for calls in sample]))
    if in_locus and settings.adjust_global:
        logger.warning("The sites are one locus, which cannot show a genome-wide wave. Changes are absolute.")
    background = fit_background(sample, design.basis, adjust_global=settings.adjust_global and not in_locus)
    plain = in_locus or design.key is None
    weight, residuals = (np.ones(n_cells), None) if plain else cell_weights(sample, background.shift)
    del sample
    work = len(design.labels) * (n_sites * calls_per_site + (n_sites + n_cells) * OVERHEAD)
    n_thorough = settings.n_permutations or _affordable(work)
    n_null = settings.n_permutations or max(n_thorough, N_NULL)
    folds = folds or Folds.plain(design.observations, 0)
    contrasts, searches = plan_searches(
        design, folds, Plan(settings, design.cells, background, weight, [], n_thorough), n_null
    )
    _warn_of_few_nulls(design, contrasts, n_null)

    blocks = [
        (CallBlock.of(replace(source, rows=search.rows), design.sites, a - MAX_SITES, b + MAX_SITES), a, b, number)
        for fold, a, b in _cores(design.sites, folds, int(np.clip(BLOCK_ENTRIES // n_cells, MIN_WIDTH, MAX_WIDTH)))
        for number, search in enumerate(searches)
        if search.fold == fold
    ]
    found = np.concatenate([np.empty(0, FOUND), *runner.map(_scan_block, blocks, searches, description="Scanning")])

    tests = [_test(found[found["contrast"] == c], contrast) for c, contrast in enumerate(contrasts)]
    regions, pvalue, qvalue = map(np.concatenate, zip(*tests, strict=True))
    return Scan(
        regions, pvalue, qvalue, Plan(settings, design.cells, background, weight, contrasts, n_thorough), residuals
    )


def _cores(sites: Sites, folds: Folds, width: int) -> list[tuple[int, int, int]]:
    """Cut the sites into blocks, each of one fold. Return its fold, its first site and its stop."""
    fold = folds.of_feature[sites.columns[sites.edges[:-1]]] if folds.inferred else np.zeros(1, int)
    changes = np.flatnonzero(np.diff(fold, prepend=-1))
    edges = [*sites.edges[changes], len(sites.columns)]
    return [
        (k, first, min(first + width, stop))
        for k, (start, stop) in zip(fold[changes], pairwise(edges), strict=True)
        for first in range(start, stop, width)
    ]


def region_counts(source: Source, sites: Sites, regions: np.ndarray, runner: Runner) -> Source:
    """Return the counts of the source's cells over some regions that were `FOUND`, with a feature for each."""
    order = np.argsort(regions["first"], kind="stable")
    items = []
    for part in np.array_split(regions[order], -(-len(order) // REGIONS_PER_BLOCK)):
        spans = np.concatenate([np.arange(first, stop) for first, stop in part[["first", "stop"]]])
        inside, member = np.unique(spans, return_inverse=True)
        pointers = np.append(0, np.cumsum(part["stop"] - part["first"]))
        items.append(
            (source.block(sites.columns[inside]), sparse.csr_array((np.ones(len(spans), int), member, pointers)))
        )
    layers = zip(*runner.map(_count_block, items, description="Counting"), strict=True)
    matrices = tuple(MemoryMatrix(sparse.vstack(parts, format="csr")[order.argsort()].T) for parts in layers)
    return Source(matrices, source.names, np.arange(len(source.rows)))


def _count_block(item: tuple[Block, sparse.csr_array]) -> list[sparse.csr_array]:
    return [item[1] @ counts for counts in item[0].sparse_counts()]


def _test(found: np.ndarray, contrast: Contrast) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the regions in the real design of one contrast, with their p-values and q-values.

    The real design and its reversals compete for each window, as knockoffs do (Gimenez and Zou 2019). A shared trend
    is won by the real one, and the donors' own trends by each alike. No shuffle would count those. A region that
    a reversal wins has a q-value of 1. Windows that beat every shuffle are no noise, and so are ranked by their size.
    """
    is_shuffle = (found["design"] > 0) & (found["design"] <= contrast.n_shuffles)
    shuffled = _without_overlaps(found[is_shuffle], found["design"][is_shuffle])
    winners = _without_overlaps(found[~is_shuffle], 0)
    won, reversals = winners[winners["design"] == 0], winners[winners["design"] > 0]
    real, by_chance = _without_overlaps(found[found["design"] == 0], 0), shuffled["score"].repeat(shuffled["count"])
    qvalue = against_null(won["score"], by_chance, contrast.n_shuffles)[1]
    if contrast.n_reversals:
        best = by_chance.max(initial=0)
        own, null = (np.where(x["score"] > best, best + x["size"], x["score"]) for x in (won, reversals))
        qvalue = np.maximum(qvalue, against_null(own, null.repeat(reversals["count"]), contrast.n_reversals)[1])
    qvalue = pd.Series(qvalue, won["first"]).reindex(real["first"], fill_value=1.0).to_numpy()
    return real, against_null(real["score"], by_chance, contrast.n_shuffles)[0], qvalue


def _warn_of_few_nulls(design: Design, contrasts: list[Contrast], n_null: int) -> None:
    """Say how many regions it takes to reach q = 0.05, where the donors or cells allow too few null designs for one."""
    for label, contrast in zip(design.labels, contrasts, strict=True):
        fewest = min(contrast.n_shuffles, contrast.n_reversals or n_null)
        if fewest < min(n_null, 20):
            needed = np.ceil(20 / fewest)
            logger.warning("%r has few replicates: q = 0.05 is reached only if %d regions stand out.", label, needed)


def _affordable(work: float) -> int:
    """Return a number of shuffles: one less than a power of two, so that the designs fill the processor's vectors."""
    return int(np.clip(2 ** int(np.log2(NULL_WORK / work)) - 1, MIN_THOROUGH, MAX_PERMUTATIONS))


def _sample(source: Source, sites: Sites, runner: Runner) -> tuple[list[Calls], float]:
    """Return evenly spaced stretches for the background, and their calls per site."""
    n_sites = len(sites.columns)
    edges = np.unique(np.linspace(0, n_sites, 1 + np.clip(n_sites // SAMPLE_CALLS, 1, SAMPLE_STRETCHES), dtype=int))
    width = SAMPLE_CALLS // SAMPLE_STRETCHES + 1
    while True:
        stops = np.minimum(edges[:-1] + width, edges[1:])
        blocks = [CallBlock.of(source, sites, a, b) for a, b in zip(edges[:-1], stops, strict=True)]
        sample = [calls for calls, _ in runner.map(CallBlock.read, blocks, description="Sampling") if len(calls.cell)]
        n_calls, n_read = sum(len(calls.cell) for calls in sample), (stops - edges[:-1]).sum()
        if n_read == n_sites and not n_calls:
            raise ValueError("No cell that is scanned has a call at any site.")
        wanted = max(SAMPLE_CALLS * len(source.rows), min(SAMPLE_SHARE * n_sites * n_calls / n_read, LARGE_SAMPLE))
        if n_read == n_sites or n_calls >= wanted:
            return sample, n_calls / n_read
        width = int(width * min(1.2 * wanted / max(n_calls, 1), 256))


def _scan_block(block: tuple[CallBlock, int, int, int], searches: list[Search]) -> np.ndarray:
    """Return what is found in a stretch and reaches into its core."""
    padded, first, stop, number = block
    calls, sites = padded.read()
    if len(sites) == 0:
        return np.empty(0, FOUND)
    found = scan_stretch(calls, searches[number].plan)
    found["contrast"] = searches[number].numbers[found["contrast"]]
    found["first"], found["stop"] = sites[found["first"]], sites[found["stop"] - 1] + 1
    return found[(found["stop"] > first) & (found["first"] < stop)]


def _without_overlaps(found: np.ndarray, contest: np.ndarray | int) -> np.ndarray:
    """Of the windows of one `contest` that overlap, as at the border of two blocks, keep the best. Nulls win ties."""
    first, stop = (found[name] + (np.asarray(contest, np.int64) << 32) for name in ("first", "stop"))
    kept, score = np.lexsort([-found["design"], first]), found["score"]
    while len(clashes := np.flatnonzero(first[kept[1:]] < stop[kept[:-1]])):
        kept = np.delete(kept, clashes + (score[kept[clashes + 1]] <= score[kept[clashes]]))
    return found[kept]


class ScanAgain:
    """A stored scan, to be run again under other designs."""

    def __init__(self, data: Data, modality: str | None, key: str) -> None:
        self.scan = StoredScan.of(data, modality, key)
        self.observations = self.scan.observations(data, modality)
        self.tested = list(filter(None, [self.observations.keys.groupby]))
        self.true = make_design(self.scan.adata, self.observations, self.scan.selected(), self.scan.reference)
        if self.true.key is None:
            raise ValueError(f"The scan under {key!r} is for variable regions, and has no labels or time to shuffle.")

    def design(self, observations: Observations) -> Design:
        """Return the design for a shuffle of the cells."""
        return replace(self.true, observations=observations, cells=cells_of(observations))

    def tests(self, designs: list[Design], runner: Runner, scratch: StrPath | None) -> Iterator[tuple[np.ndarray, ...]]:
        """Yield the candidate regions' p-values and q-values under each design."""
        stored, rows, settings = self.scan, self.observations.rows, Settings(**self.scan.record["settings"])
        with open_source(stored.adata, rows, runner, **stored.layers, scratch=scratch, in_order=True) as source:
            for design in designs:
                with silenced():
                    scan = run_scan(source, design, settings, runner)
                yield scan.pvalue, scan.qvalue
