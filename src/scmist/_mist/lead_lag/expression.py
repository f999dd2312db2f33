"""Open RNA counts, with size factors from the genes that are steady along pseudotime."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from anndata import AnnData
from scipy import sparse

from ..._core.counts import Source, open_inputs
from ..._core.expression import BLOCK_ENTRIES, GeneBlock, Genes, expression_input
from ..._core.files import StrPath
from ..._core.log import logger
from ..._core.runner import Runner
from ..model.layout import Cells
from .model import size_factors


@contextmanager
def open_genes(
    rna: AnnData,
    name: str,
    layer: str | None,
    rows: np.ndarray,
    cells: Cells,
    sizes: np.ndarray | None,
    runner: Runner,
    scratch: StrPath | None,
) -> Iterator[Source]:
    """Open the counts of the cells at `rows`, with the given `sizes` or else estimated ones."""
    with open_inputs(rna, expression_input(rna, layer, name), rows, runner, scratch=scratch) as source:
        genes = Genes(**vars(source))
        yield genes.sized(estimated_sizes(genes, rna.n_vars, cells, runner) if sizes is None else sizes, rna.shape)


def estimated_sizes(genes: Genes, n_genes: int, cells: Cells, runner: Runner) -> np.ndarray:
    """Return each cell's counts in the genes that are steady along pseudotime. This reads every gene twice."""
    pool, half = size_factors.half_pools(cells).T
    members = sparse.csr_array(np.eye(2 * pool.max() + 2, dtype=bool)[2 * pool + half], dtype=float)
    width = max(1, BLOCK_ENTRIES // len(pool))
    parts = runner.map(_pooled, genes.blocks(np.arange(n_genes), width), members, description="Pooling")
    pooled = np.vstack(list(parts)).reshape(n_genes, -1, 2)
    if (n_judged := size_factors.judged(pooled).sum()) < size_factors.MIN_GENES:
        raise ValueError(
            f"Size factors need {size_factors.MIN_GENES} expressed genes or more, and there are {n_judged}. Pass the "
            "RNA with all its genes, or name a column of size factors with size_factor_key."
        )
    weights, steady = size_factors.gene_weights(pooled, np.bincount(pool))
    if not steady:
        logger.warning(
            "Few genes are steady along pseudotime, so size factors come from all genes and may follow those that "
            "change. If the RNA is a selection of genes, pass all of them, or name a column with size_factor_key."
        )
    blocks = genes.blocks(np.flatnonzero(weights), width)
    return sum(runner.map(_weighted, blocks, weights, description="Size factors"), np.zeros(len(pool)))


def _pooled(block: GeneBlock, members: sparse.csr_array) -> np.ndarray:
    return (block.molecules() @ members).toarray()


def _weighted(block: GeneBlock, weights: np.ndarray) -> np.ndarray:
    return weights[block.columns] @ block.molecules()
