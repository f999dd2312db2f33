"""Read the calls along the genome, scan them block by block, and test what is found against the null designs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from .._core.access import Data
from .._core.counts import Block, Source, open_source
from .._core.files import StrPath
from .._core.log import logger, silenced
from .._core.observations import Observations
from .._core.runner import Runner
from .._genome.sites import Sites
from .._stats.multiplicity import against_null, qvalues_of
from .design import Design, cells_of, make_design
from .model.background import fit_background
from .model.contrasts import Contrast
from .model.residuals import Calls
from .model.settings import MAX_SITES, Settings
from .model.stretch import FOUND, Plan, scan_stretch
from .model.wave import is_one_locus
from .stored import Scan, StoredScan

BLOCK_ENTRIES = 2**24
"""Cells × sites in a block, of which single cells cover a few in a hundred."""
MIN_WIDTH, MAX_WIDTH = 8 * MAX_SITES, 2**15
SAMPLE_STRETCHES = 16
SAMPLE_CALLS = 1000
"""The calls of an average cell from which its genome-wide level is estimated, to about a tenth of a logit."""
SAMPLE_SHARE, LARGE_SAMPLE = 0.02, 2**22
"""A large study gives this share of its calls, up to this number, which serves its shallow cells too."""
NULL_CALLS = 2**26
"""Small data gets as many shuffles as make this many calls, which steadies its q-values at little cost."""
MIN_NULL, MAX_NULL = 7, 63


@dataclass(frozen=True)
class Stretch:
    """Neighbouring sites, from site `first` of those that are scanned."""

    block: Block
    first: int
    start: np.ndarray
    edges: np.ndarray
    """As in `Sites`."""

    @classmethod
    def of(cls, source: Source, sites: Sites, first: int, stop: int) -> Stretch:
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


def run_scan(source: Source, design: Design, settings: Settings, runner: Runner) -> Scan:
    """Scan the sites of a design."""
    n_cells, n_sites = len(design.observations), len(design.sites.columns)
    sample, calls_per_site = _sample(source, design.genome, runner)
    background = fit_background(sample, design.basis, adjust_global=settings.adjust_global)
    if settings.adjust_global and design.key is not None and is_one_locus(sample):
        logger.warning("The sites are one locus, which cannot show a genome-wide wave. Changes are absolute.")
    del sample
    n_null = settings.n_permutations or _n_null(calls_per_site * n_sites, has_donors=bool(design.cells.donor.any()))
    contrasts = design.contrasts(background.depth, n_null, np.random.default_rng(settings.seed))
    plan = Plan(settings, design.cells, background, contrasts)

    width = int(np.clip(BLOCK_ENTRIES // n_cells, MIN_WIDTH, MAX_WIDTH))
    cores = [(first, first + width) for first in range(0, n_sites, width)]
    blocks = [(Stretch.of(source, design.sites, a - MAX_SITES, b + MAX_SITES), a, b) for a, b in cores]
    found = _without_overlaps(np.concatenate(list(runner.map(_scan_block, blocks, plan, description="Scanning"))))

    regions = found[found["design"] == 0]
    pvalue, qvalue = np.empty((2, len(regions)))
    for c, contrast in enumerate(contrasts):
        own = regions["contrast"] == c
        pvalue[own], qvalue[own] = _test(found[found["contrast"] == c], contrast)
    return Scan(regions, pvalue, qvalue, background, [contrast.n_shuffles for contrast in contrasts])


def _test(found: np.ndarray, contrast: Contrast) -> tuple[np.ndarray, np.ndarray]:
    """Return the p-values and q-values of the regions in the real design of one contrast.

    Donors' own trends agree by chance as often in a reversal as in the real design, and never in a shuffle.
    """
    score, design = found["score"].astype(float), found["design"]
    real, is_reversal = score[design == 0], design > contrast.n_shuffles
    pvalue, qvalue = against_null(real, score[(design > 0) & ~is_reversal], contrast.n_shuffles)
    if contrast.n_reversals:
        by_chance = np.count_nonzero(is_reversal) - np.searchsorted(np.sort(score[is_reversal]), real)
        qvalue = np.maximum(qvalue, qvalues_of(real, by_chance / contrast.n_reversals))
    return pvalue, qvalue


def _n_null(n_calls: float, *, has_donors: bool) -> int:
    """Return one less than a power of two, so that the designs fill the processor's vectors.

    Regions that follow a few donors by chance have high scores, so their number needs more shuffles.
    """
    n_designs = 2 ** int(np.log2(max(NULL_CALLS / n_calls, 1)))
    return int(np.clip(n_designs - 1, 2 * MIN_NULL + 1 if has_donors else MIN_NULL, MAX_NULL))


def _sample(source: Source, sites: Sites, runner: Runner) -> tuple[list[Calls], float]:
    """Return evenly spaced stretches for the background, and their calls per site."""
    n_sites = len(sites.columns)
    edges = np.unique(np.linspace(0, n_sites, 1 + np.clip(n_sites // SAMPLE_CALLS, 1, SAMPLE_STRETCHES), dtype=int))
    width = SAMPLE_CALLS // SAMPLE_STRETCHES + 1
    while True:
        stops = np.minimum(edges[:-1] + width, edges[1:])
        stretches = [Stretch.of(source, sites, a, b) for a, b in zip(edges[:-1], stops, strict=True)]
        sample = [calls for calls, _ in runner.map(Stretch.read, stretches, description="Sampling") if len(calls.cell)]
        n_calls, n_read = sum(len(calls.cell) for calls in sample), (stops - edges[:-1]).sum()
        if n_read == n_sites and not n_calls:
            raise ValueError("No cell that is scanned has a call at any site.")
        wanted = max(SAMPLE_CALLS * len(source.rows), min(SAMPLE_SHARE * n_sites * n_calls / n_read, LARGE_SAMPLE))
        if n_read == n_sites or n_calls >= wanted:
            return sample, n_calls / n_read
        width = int(width * min(1.2 * wanted / max(n_calls, 1), 256))


def _scan_block(block: tuple[Stretch, int, int], plan: Plan) -> np.ndarray:
    """Return what is found in a stretch and reaches into its core."""
    stretch, first, stop = block
    calls, sites = stretch.read()
    if len(sites) == 0:
        return np.empty(0, FOUND)
    found = scan_stretch(calls, plan)
    found["first"], found["stop"] = sites[found["first"]], sites[found["stop"] - 1] + 1
    return found[(found["stop"] > first) & (found["first"] < stop)]


def _without_overlaps(found: np.ndarray) -> np.ndarray:
    """Of the windows that two blocks found at their border, keep the better."""
    found = found[np.lexsort([found["first"], found["design"], found["contrast"]])]
    while True:
        earlier, later = found[:-1], found[1:]
        alike = (earlier["contrast"] == later["contrast"]) & (earlier["design"] == later["design"])
        clashes = np.flatnonzero(alike & (later["first"] < earlier["stop"]))
        if len(clashes) == 0:
            return found
        found = np.delete(found, clashes + (later["score"][clashes] <= earlier["score"][clashes]))


class ScanAgain:
    """A stored scan, to be run again under other designs."""

    def __init__(self, data: Data, modality: str | None, key: str) -> None:
        self.scan = StoredScan.of(data, modality, key)
        self.observations = self.scan.observations(data, modality)
        self.tested = list(filter(None, [self.observations.keys.groupby]))
        self.true = make_design(self.scan.adata, self.observations, self.scan.selected())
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
