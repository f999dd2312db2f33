"""Survey what the cells share, and test the pairs in blocks along the genome."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from .._core.counts import Block, Source
from .._core.expression import BLOCK_ENTRIES, GeneBlock
from .._core.log import logger
from .._core.runner import Runner
from .._core.seeds import feature_lottery
from .._stats.global_level import is_locus
from .design import Pairs
from .model.factors import hidden_factors
from .model.residuals import Known, Residuals, Values, of_counts, of_expression, of_levels
from .model.tests import MIN_CELLS, inflation, score_pairs

MIN_FEATURES = 50
"""With fewer, a sum over features says more of those than of the cell."""
N_SURVEYED, N_FOR_FACTORS, N_FAR = 4000, 2000, 150
"""The features that give cells their levels, that give the hidden factors, and that make far pairs on each side."""
PAIRED_ENTRIES = 2**20
"""Features × cells in a block of pairs."""
MIN_PAIRED = 64
NOTABLE_INFLATION = 1.3


@dataclass(frozen=True)
class Side:
    """One modality of the shared cells."""

    source: Source
    names: pd.Index
    places: pd.DataFrame
    """Of all its features that have one."""

    def blocks(self, columns: np.ndarray, entries: int = BLOCK_ENTRIES) -> list[Block]:
        """Cut some features into blocks."""
        return self.source.blocks(columns, max(entries // len(self.source.rows), 1))

    @property
    def is_wide(self) -> bool:
        """Whether the features are enough, and far enough apart, to describe a whole cell."""
        position = self.places["chrom"].astype("category").cat.codes.to_numpy(np.int64) << 32 | self.places["start"]
        return len(self.names) >= MIN_FEATURES and not is_locus(position.to_numpy())


@dataclass(frozen=True)
class Links:
    """A finished run."""

    tests: pd.DataFrame
    """``n_cells``, ``correlation`` and ``z`` of each pair."""
    n_factors: int
    inflation: float


def total_counts(genes: Side, runner: Runner) -> np.ndarray:
    """Return each cell's counts over all genes, or ones if the genes are too few."""
    sums = sum(runner.map(_column_sums, genes.blocks(np.arange(len(genes.names))), description="Size factors"))
    if len(genes.names) >= MIN_FEATURES:
        return np.asarray(sums)
    logger.warning(
        "With %d genes, the cells' depth is unknown and is not allowed for. Pass all genes, or size_factor_key.",
        len(genes.names),
    )
    return np.ones(len(genes.source.rows))


def _column_sums(block: GeneBlock) -> np.ndarray:
    return block.molecules().sum(axis=0)


def size_columns(sizes: np.ndarray) -> np.ndarray:
    """Return a quadratic in the log of size factors."""
    logs = np.log(np.where(sizes > 0, sizes, sizes[sizes > 0].min()))
    return np.column_stack([logs, (logs - logs.mean()) ** 2])


def level_columns(side: Side, runner: Runner) -> np.ndarray:
    """Return each cell's log coverage and, unless the features are few or one locus, its level in a sample of them."""
    blocks = side.blocks(np.sort(feature_lottery(side.names)[:N_SURVEYED]))
    excess, spread, weight = sum(runner.map(_level_sums, blocks, description="Levels"))  # type: ignore[misc]
    return np.column_stack([np.log1p(weight), *[excess / (spread + 1)] * side.is_wide])


def _level_sums(block: Block) -> np.ndarray:
    level, weight, _ = _values(block)
    mean = (weight * level).sum(axis=1) / (weight.sum(axis=1) + 1e-300)
    return np.array([(weight * (level - mean[:, None])).sum(axis=0), mean * (1 - mean) @ weight, weight.sum(axis=0)])


def run_links(met: Side, other: Side, pairs: Pairs, known: Known, runner: Runner, *, with_factors: bool) -> Links:
    """Test the pairs beyond what is `known` of the cells, and beyond the other modality's hidden factors."""
    factors = _factors(other, known, runner) if with_factors and other.is_wide else np.empty((len(known.strata), 0))
    known = known.with_columns(factors)

    def tested(feature: np.ndarray, partner: np.ndarray, description: str) -> pd.DataFrame:
        width = max(PAIRED_ENTRIES // len(known.strata), MIN_PAIRED)
        cuts = np.flatnonzero(np.diff(np.unique(feature, return_inverse=True)[1] // width)) + 1
        items = []
        for own, theirs in zip(np.split(feature, cuts), np.split(partner, cuts), strict=True):
            columns, rows = np.unique(pairs.features.index[own], return_inverse=True)
            other_columns, other_rows = np.unique(pairs.partners.index[theirs], return_inverse=True)
            items.append(
                (met.source.block(columns), other.source.blocks(other_columns, width), rows, other_rows, width)
            )
        return pd.concat(runner.map(_test_block, items, known, description=description), ignore_index=True)

    tests = tested(pairs.feature, pairs.partner, "Testing")
    own, theirs = (np.unique(side[tests["z"].notna()]) for side in (pairs.feature, pairs.partner))
    own = np.sort(own[feature_lottery(met.names[pairs.features.index[own]])[:N_FAR]])
    theirs = theirs[feature_lottery(other.names[pairs.partners.index[theirs]])[:N_FAR]]
    own, theirs = np.repeat(own, len(theirs)), np.tile(theirs, len(own))
    far = pairs.are_far(own, theirs)
    inflated = inflation(tested(own[far], theirs[far], "Far pairs")["z"].to_numpy()) if far.any() else 1.0
    if inflated > NOTABLE_INFLATION:
        logger.warning(
            "Pairs that are too far apart to be linked vary %.1f times as much as chance would make them. P-values "
            "allow for that on average. Name what else the cells differ in, with groupby, sample_key or covariates.",
            inflated,
        )
    return Links(tests.assign(z=tests["z"] / np.sqrt(inflated)), factors.shape[1], float(inflated))


def _factors(side: Side, known: Known, runner: Runner) -> np.ndarray:
    """Return the hidden factors of the features that vary in the most cells."""
    columns = feature_lottery(side.names)[: 10 * N_FOR_FACTORS]
    n_cells = np.zeros(len(side.names))
    n_cells[np.sort(columns)] = np.concatenate(
        list(runner.map(_n_informative, side.blocks(np.sort(columns)), description="Choosing"))
    )
    best = columns[np.argsort(-n_cells[columns], kind="stable")[:N_FOR_FACTORS]]
    blocks = side.blocks(np.sort(best[n_cells[best] >= MIN_CELLS]), PAIRED_ENTRIES)
    parts = runner.map(_weighted_residuals, blocks, known, description="Hidden factors")
    return hidden_factors(np.vstack([np.empty((0, len(known.strata)), np.float32), *parts]))


def _n_informative(block: Block) -> np.ndarray:
    if isinstance(block, GeneBlock):
        return (block.molecules() > 0).sum(axis=1)
    methylated, total = block.sparse_counts()
    return np.minimum((methylated > 0).sum(axis=1), (total > methylated).sum(axis=1))


def _values(block: Block) -> Values:
    if isinstance(block, GeneBlock):
        return of_expression(*block.counts())
    return of_counts(*block.counts()) if len(block.parts) == 2 else of_levels(block.levels())


def _weighted_residuals(block: Block, known: Known) -> np.ndarray:
    return known.residuals(_values(block)).weighted


def _test_block(item: tuple[Block, list[Block], np.ndarray, np.ndarray, int], known: Known) -> pd.DataFrame:
    """Test some features with their partners, which come `width` at a time."""
    block, partners, feature, partner, width = item
    own: Residuals = known.residuals(_values(block))
    parts = []
    for number, theirs in enumerate(partners):
        rows = np.flatnonzero(partner // width == number)
        parts.append(
            pd.DataFrame(score_pairs(own, known.residuals(_values(theirs)), feature[rows], partner[rows] % width), rows)
        )
    return pd.concat(parts).sort_index()
