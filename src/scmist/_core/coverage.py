"""One pass over the counts or levels, for the statistics of cells and features that preprocessing needs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .counts import Block, Source, open_source
from .runner import Runner

BLOCK_ENTRIES = 2**20


def blocks_of(source: Source, columns: np.ndarray, min_width: int = 1) -> list[Block]:
    """Cut features into blocks of about a million entries."""
    return source.blocks(columns, max(min_width, BLOCK_ENTRIES // len(source.rows)))


def read_levels(block: Block) -> tuple[np.ndarray, np.ndarray]:
    """Return a block's levels and totals, both 0 where nothing was observed. A level without counts has total 1."""
    if len(block.names) == 2:
        methylated, total = block.counts()
        return np.divide(methylated, np.maximum(total, 1), dtype=np.float32), total
    levels = block.levels().astype(np.float32)
    observed = ~np.isnan(levels)
    return np.where(observed, levels, 0), observed.astype(np.int32)


@contextmanager
def open_all_cells(
    adata: AnnData, runner: Runner, methylated_layer: str, total_layer: str, **options: Any
) -> Iterator[Source]:
    """Open the counts of every cell or, where there are none, their levels. `options` are those of `open_source`."""
    if 0 in adata.shape:
        raise ValueError(f"The data is empty: it has {adata.n_obs} cells and {adata.n_vars} features.")
    options |= {"methylated_layer": methylated_layer, "total_layer": total_layer}
    with open_source(adata, np.arange(adata.n_obs), runner, allow_levels=True, **options) as source:
        yield source


@dataclass(frozen=True)
class Coverage:
    """Statistics over the observed entries. Each table has ``n_observed``, ``total`` and ``mean``."""

    cells: pd.DataFrame
    features: pd.DataFrame
    """Also the ``variance`` of the levels, and ``inverse_depth``, the mean of 1 / total."""


def measure_coverage(source: Source, columns: np.ndarray, runner: Runner, min_total: int = 1) -> Coverage:
    """Describe the source's cells and the features at `columns`, over the entries with at least `min_total` calls."""
    by_cell, by_feature = np.zeros((3, len(source.rows))), np.empty((5, len(columns)))
    first = 0
    blocks = source.blocks(columns, BLOCK_ENTRIES * (8 if source.is_sparse else 1) // len(source.rows) + 1)
    for cells, features in runner.map(
        _sparse_sums if source.is_sparse else _sums, blocks, min_total, description="Surveying"
    ):
        by_cell += cells
        by_feature[:, first : first + features.shape[1]] = features
        first += features.shape[1]
    n_cells, _, _, squares, inverses = by_feature
    return Coverage(
        _described(*by_cell),
        _described(*by_feature[:3]).assign(
            variance=_ratio(squares, n_cells - 1), inverse_depth=_ratio(inverses, n_cells)
        ),
    )


def _sums(block: Block, min_total: int) -> tuple[np.ndarray, np.ndarray]:
    levels, total = read_levels(block)
    observed = total >= min_total
    if min_total > 1:
        levels, total = levels * observed, total * observed
    cells, features = ([part.sum(axis, dtype=np.float64) for part in (observed, total, levels)] for axis in (0, 1))
    residuals = (levels - (features[2] / np.maximum(features[0], 1)).astype(np.float32)[:, None]) * observed
    inverses = np.divide(observed, np.maximum(total, 1), dtype=np.float32)
    features += [part.sum(axis=1, dtype=np.float64) for part in (np.square(residuals), inverses)]
    return np.array(cells), np.array(features)


def _sparse_sums(block: Block, min_total: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the same at a cost that follows the calls, which in single cells fill a few entries in a hundred."""
    methylated, total = block.sparse_counts()
    kept = total.data >= min_total if min_total > 1 else slice(None)
    feature, cell = (places[kept].astype(np.intp) for places in total.tocoo().coords)
    reads, (n_features, n_cells) = total.data[kept], total.shape
    levels = np.divide(methylated.data[kept], reads, dtype=np.float32)
    cells = [np.bincount(cell, part, n_cells) for part in (None, reads, levels)]
    features = [np.bincount(feature, part, n_features) for part in (None, reads, levels)]
    residuals = levels - (features[2] / np.maximum(features[0], 1)).astype(np.float32)[feature]
    features += [np.bincount(feature, x, n_features) for x in (residuals**2, np.divide(1, reads, dtype=np.float32))]
    return np.array(cells), np.array(features)


def _described(n_observed: np.ndarray, total: np.ndarray, level_sum: np.ndarray) -> pd.DataFrame:
    mean = _ratio(level_sum, n_observed)
    return pd.DataFrame({"n_observed": n_observed.astype(np.int64), "total": total.astype(np.int64), "mean": mean})


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return np.divide(numerator, denominator, out=np.full(len(numerator), np.nan), where=denominator > 0)
