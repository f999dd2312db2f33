"""Join plates that were counted over the same regions."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import zarr
from scipy import sparse

from .._core.counts import METHYLATED, TOTAL
from .._core.lazy import read_matrix_lazily
from .._core.matrices import is_lazy
from .._core.text import listing
from .._genome.coordinates import chromosome_key
from ..io._matrices import as_counts
from ..io._site_store import BAND_ROWS, SparseWriter, new_dense
from .plates import Plate, own_columns
from .tables import agreeing_columns

_LOCATION = ["chrom", "start", "end"]


def shared_regions(plates: Sequence[Plate]) -> tuple[pd.DataFrame, list[np.ndarray | None]]:
    """Return the first plate's regions, and where each plate has them if that is in another order."""
    tables = map(_regions_of, plates)
    var = first = next(tables)
    orders: list[np.ndarray | None] = [None]
    for plate, own in zip(plates[1:], tables, strict=True):
        order = _order(first, own, f"{plates[0].name} and {plate.name}")
        orders.append(order)
        var = agreeing_columns(var, own if order is None else own.iloc[order])
    return var.copy(), orders


def _order(first: pd.DataFrame, other: pd.DataFrame, plates: str) -> np.ndarray | None:
    """Return where `other` has the regions of `first`, by their places or else by their names."""
    is_located = all(name in table for table in (first, other) for name in _LOCATION)
    if first[_LOCATION].equals(other[_LOCATION]) if is_located else first.index.equals(other.index):
        return None
    wanted, found = (_places(table) if is_located else table.index for table in (first, other))
    if len(found) == len(wanted) and found.is_unique and ((order := found.get_indexer(wanted)) >= 0).all():
        return order
    odd = [*first.index[~wanted.isin(found)], *other.index[~found.isin(wanted)]]
    raise ValueError(
        f"{plates} hold different regions: only one has {listing(odd, 3)} as given. "
        "Count all plates over the same regions, and filter features after joining."
    )


def _regions_of(plate: Plate) -> pd.DataFrame:
    with plate.open() as adata:
        return own_columns(adata, "var")


def _places(var: pd.DataFrame) -> pd.Index:
    """Identify regions by their coordinates, and those that share them by their order."""
    places = var[_LOCATION].assign(chrom=var["chrom"].astype(object).map(chromosome_key))
    return pd.MultiIndex.from_frame(places.assign(copy=places.groupby(_LOCATION, dropna=False).cumcount()))


def stack_regions(
    plates: Sequence[Plate],
    orders: Sequence[np.ndarray | None],
    shape: tuple[int, int],
    root: zarr.Group | None,
    *,
    dense: bool,
) -> list[Any]:
    """Return the two layers of all plates: in memory, or written into `root` and left there."""
    bands, names = _bands(plates, orders), (f"layers/{METHYLATED}", f"layers/{TOTAL}")
    if not dense and root is None:
        return [sparse.vstack(list(map(sparse.csr_matrix, layer)), format="csr") for layer in zip(*bands, strict=True)]
    if not dense:
        assert root is not None
        writers = [SparseWriter(root.create_group(name)) for name in names]
        for band in bands:
            for writer, rows in zip(writers, map(sparse.csr_matrix, band), strict=True):
                writer.add(rows.data, rows.indices, rows.indptr[1:])
        return [read_matrix_lazily(writer.finish("csr", shape)) for writer in writers]
    layers = [np.empty(shape, np.int32) if root is None else new_dense(root, name, shape, np.int32) for name in names]
    levels, first = None if root is None else new_dense(root, "X", shape, np.float32), 0
    for band in bands:
        methylated, total = (rows.toarray() if sparse.issparse(rows) else rows for rows in band)
        rows = slice(first, first := first + len(total))
        layers[0][rows], layers[1][rows] = methylated, total
        if levels is not None:
            levels[rows] = np.divide(methylated, total, out=np.full(total.shape, np.nan, np.float32), where=total > 0)
    return layers if root is None else list(map(read_matrix_lazily, layers))


def _bands(plates: Sequence[Plate], orders: Sequence[np.ndarray | None]) -> Iterator[list[Any]]:
    """Yield the two layers of a few cells at a time."""
    for plate, order in zip(plates, orders, strict=True):
        with plate.open() as adata:
            layers = adata.layers[METHYLATED], adata.layers[TOTAL]
            # A lazy layer is cut where its own chunks end, so that each is read once.
            is_chunked = is_lazy(layers[1])
            cuts = (
                np.cumsum([0, *layers[1].chunks[0]]) if is_chunked else [*range(0, adata.n_obs, BAND_ROWS), adata.n_obs]
            )
            for first, stop in pairwise(cuts):
                yield [_counts(layer[first:stop], order, plate) for layer in layers]


def _counts(rows: Any, order: np.ndarray | None, plate: Plate) -> Any:
    rows = rows.compute() if is_lazy(rows) else rows
    rows = (
        rows.tocsr() if sparse.issparse(rows) else np.nan_to_num(rows) if rows.dtype.kind == "f" else np.asarray(rows)
    )
    return as_counts(rows if order is None else rows[:, order], plate.name)
