"""Gather the calls of many files into a zarr store that is laid out along the genome."""

import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import zarr
from anndata import AnnData, settings
from anndata.io import write_elem
from zarr.codecs import BloscCodec

from .._core.counts import METHYLATED, TOTAL
from .._core.files import StrPath, atomic
from .._core.lazy import read_matrix_lazily
from ._calls import Calls
from ._spill import Row, Spill, as_row
from ._tallies import site_table

CHUNK_LENGTH = 2**18
_UNSHARDED: dict[str, Any] = {"shards": None}
# Counts and cell numbers are small, so shuffling their bytes leaves mostly zeros, which the fastest codec removes.
_STORAGE = _UNSHARDED | {"chunks": (CHUNK_LENGTH,), "compressors": BloscCodec(cname="lz4", shuffle="shuffle")}


class StoreTally:
    """Every site that some file covers, in memory that does not grow with the calls."""

    def __init__(self, root: zarr.Group, spill: Spill) -> None:
        self._root, self._spill = root, spill

    def reduce(self, calls: Calls, source: object) -> Row:
        return as_row(calls)

    def add(self, row: Row) -> None:
        self._spill.add(row)

    def finish(self) -> tuple[Any, Any, pd.DataFrame]:
        layers = {name: _ColumnWriter(self._root.create_group(f"layers/{name}")) for name in (METHYLATED, TOTAL)}
        positions: dict[str, list[np.ndarray]] = {}
        for chromosome, window in self._spill.windows():
            positions.setdefault(chromosome, []).append(window.position.astype(np.int32))
            layers[METHYLATED].add(window.methylated, window.cell, window.ends)
            layers[TOTAL].add(window.total, window.cell, window.ends)
        methylated, total = (read_matrix_lazily(layer.finish(self._spill.n_cells)) for layer in layers.values())
        return methylated, total, site_table({name: np.concatenate(positions.pop(name)) for name in list(positions)})

    def annotate(self, adata: AnnData) -> None:
        """Write all that the store lacks of `adata`, whose layers it holds."""
        with settings.override(allow_write_nullable_strings=True):
            write_elem(self._root, "obs", adata.obs, dataset_kwargs=_UNSHARDED)
            write_elem(self._root, "uns", dict(adata.uns), dataset_kwargs=_UNSHARDED)
            _write_sites(self._root, adata.var)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # That only zarr-python reads this index.
            zarr.consolidate_metadata(self._root.store)


@contextmanager
def new_store(path: StrPath) -> Iterator[StoreTally]:
    """Yield a tally whose store takes the place of `path` if the block succeeds."""
    with atomic(path) as draft, tempfile.TemporaryFile(dir=draft.parent) as file:
        root = zarr.open_group(draft, mode="w", zarr_format=3, attributes=_encoding("anndata"))
        root.create_group("layers", attributes=_encoding("dict"))
        yield StoreTally(root, Spill(file))


def _encoding(kind: str) -> dict[str, Any]:
    return {"encoding-type": kind, "encoding-version": "0.1.0"}


class _ArrayWriter:
    """Appends whole chunks, since zarr would read and rewrite a partial one at every step."""

    def __init__(self, group: zarr.Group, name: str, dtype: type) -> None:
        self._array = group.create_array(name, shape=(0,), dtype=dtype, **_STORAGE)
        self._waiting: list[np.ndarray] = []
        self.length = 0

    def add(self, values: np.ndarray) -> None:
        self._waiting.append(values)
        self.length += len(values)
        if ready := (self.length - self._array.shape[0]) // CHUNK_LENGTH * CHUNK_LENGTH:
            self.write(ready)

    def write(self, length: int | None = None) -> None:
        """Write `length` of the waiting values, or all."""
        values = np.concatenate(self._waiting)
        self._array.append(values[:length])
        self._waiting = [values[len(values) if length is None else length :]]


class _ColumnWriter:
    """A sparse matrix in anndata's layout by columns, which grows to the right."""

    def __init__(self, group: zarr.Group) -> None:
        self._group = group
        self._data, self._indices = _ArrayWriter(group, "data", np.int32), _ArrayWriter(group, "indices", np.int32)
        self._pointers = _ArrayWriter(group, "indptr", np.int64)
        self._pointers.add(np.zeros(1, np.int64))

    def add(self, values: np.ndarray, rows: np.ndarray, ends: np.ndarray) -> None:
        self._pointers.add(self._data.length + ends)
        self._data.add(values)
        self._indices.add(rows)

    def finish(self, n_rows: int) -> zarr.Group:
        for writer in (self._data, self._indices, self._pointers):
            writer.write()
        return self._group.update_attributes(_encoding("csc_matrix") | {"shape": [n_rows, self._pointers.length - 1]})


def _write_sites(root: Any, var: pd.DataFrame) -> None:
    """Write `var` a chunk at a time: anndata would make a second copy of tens of millions of names."""
    first = var.iloc[:1].set_axis(var.index[:1].astype(object))
    write_elem(root, "var", first, dataset_kwargs=_STORAGE)
    columns = {name: var[name].to_numpy() for name in ("start", "end")}
    for name, values in {"_index": np.asarray(var.index), "chrom/codes": var["chrom"].array.codes, **columns}.items():
        array = root[f"var/{name}"]
        array.resize(len(var))
        for start in range(0, len(var), CHUNK_LENGTH):
            part = slice(start, start + CHUNK_LENGTH)
            array[part] = values[part]
