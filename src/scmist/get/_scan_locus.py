"""A window of a scan: position against pseudotime or group."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from .._genome.sites import Sites, located
from .._scan.stored import StoredScan
from .._stats.ranks import midranks
from ._window import Window, read_window

MAX_STAGES = 12
CELLS_PER_STAGE = 5
TILE_CALLS = 15
"""Sites are pooled until an average tile has this many calls."""


@dataclass(frozen=True)
class ScanLocus(Window):
    """The levels and the regions in a window."""

    axis: str | None
    """The column of `obs` that orders the cells, or None if their own levels in the window do."""
    rows: pd.DataFrame
    """The ``n_cells`` in each row of tiles, with their ``group``, or their median ``pseudotime`` or ``level``."""
    edges: np.ndarray
    """The positions at which the columns of tiles meet, from `start` to `end`."""
    level: np.ndarray
    """(rows, columns): the mean of each tile's calls, or NaN if it has none."""
    n_calls: np.ndarray
    contrasts: list[str]
    regions: pd.DataFrame
    """The window's rows of :func:`dmr_table`."""


def scan_locus(scan: StoredScan, window: Window, max_bins: int | None) -> ScanLocus:
    """Pool a window's calls into tiles of neighbouring sites and similar cells."""
    columns, position = window.sites_of(Sites.of(scan.adata, located(scan.adata)))
    cells = scan.cells()
    methylated, total = read_window(scan.adata, cells.index.to_numpy(), columns, scan.layers)
    (site, cell), level = total.tocoo().coords, methylated.data / total.data
    if len(level) == 0:
        raise ValueError(f"No scanned cell has a call in {window.chrom}:{window.start:,}-{window.end:,}.")
    if cells.columns.empty:
        cells["level"] = _own_levels(site, cell, level, len(cells))
    row, rows = _rows(cells.iloc[:, 0], scan.record.get("groups", []))

    covered = np.unique(site)
    n_columns = min(len(covered), max_bins or len(covered), max(len(level) // (TILE_CALLS * len(rows)), 1))
    firsts = np.arange(1, n_columns) * len(covered) // n_columns
    edges = np.array([window.start, *(position[covered[firsts - 1]] + position[covered[firsts]] + 1) / 2, window.end])
    tile = row[cell], np.searchsorted(covered[firsts], site, side="right")
    sums, n_calls = (sparse.coo_array((each, tile), (len(rows), n_columns)).toarray() for each in (level, level**0))
    return ScanLocus(
        **vars(window),
        axis=scan.record.get("pseudotime_key", scan.record.get("groupby")),
        rows=rows,
        edges=edges,
        level=np.divide(sums, n_calls, out=np.full(sums.shape, np.nan), where=n_calls > 0),
        n_calls=n_calls.astype(np.int64),
        contrasts=scan.contrasts,
        regions=window.rows_of(scan.ranked()).sort_index(),
    )


def _own_levels(site: np.ndarray, cell: np.ndarray, level: np.ndarray, n_cells: int) -> np.ndarray:
    """Return each cell's level in the window, allowing for which sites it covers."""
    residual = pd.Series(level) - pd.Series(level).groupby(site).transform("mean")
    return (level.mean() + residual.groupby(cell).mean()).clip(0, 1).reindex(range(n_cells)).to_numpy()


def _rows(values: pd.Series, groups: list[str]) -> tuple[np.ndarray, pd.DataFrame]:
    """Give each cell a row: its group, its own value if there are few, or one of some stages of equally many cells."""
    present = values.notna().to_numpy()
    if groups:
        stage = pd.Index(groups).get_indexer(values.astype(object))
    elif values.nunique() <= MAX_STAGES:
        stage = values.to_numpy()[present]
    else:
        n_stages = np.clip(present.sum() // CELLS_PER_STAGE, 2, MAX_STAGES)
        stage = ((midranks(values[present]) - 0.5) / present.sum() * n_stages).astype(int)
    row = np.zeros(len(values), np.int64)
    row[present] = np.unique(stage, return_inverse=True)[1]
    cells = values[present].groupby(row[present])
    return row, pd.DataFrame({values.name: cells.first() if groups else cells.median(), "n_cells": cells.size()})
