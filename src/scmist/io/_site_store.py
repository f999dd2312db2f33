"""Gather the calls of many files into a zarr store that is laid out along the genome."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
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
from .._core.runner import Runner
from .._genome.coordinates import interval_names
from ._spill import Arrays, Spill, Window, write_cells
from ._tallies import site_table

CHUNK_LENGTH = 2**18
BAND_ROWS = 128
MOST_NARROW = np.iinfo(np.int32).max
"""A sparse matrix with more entries needs pointers of 64 bits."""
_UNSHARDED: dict[str, Any] = {"shards": None}
# Counts and cell numbers are small, so shuffling their bytes leaves mostly zeros, which the fastest codec removes.
_STORAGE = _UNSHARDED | {"chunks": (CHUNK_LENGTH,), "compressors": BloscCodec(cname="lz4", shuffle="shuffle")}


class StoreTally:
    """Every site that some file covers, in memory that does not grow with the calls."""

    reduce = staticmethod(write_cells)

    def __init__(self, root: zarr.Group, spill: Spill, runner: Runner, *, named: bool) -> None:
        self.root, self.spill, self._runner, self._named = root, spill, runner, named

    def add(self, rows: Arrays) -> None:
        self.spill.add(rows)

    def finish(self) -> tuple[Any, Any, pd.DataFrame]:
        layers = {name: SparseWriter(self.root.create_group(f"layers/{name}")) for name in (METHYLATED, TOTAL)}

        def write(window: Window) -> None:
            layers[METHYLATED].add(window.methylated, window.cell, window.ends)
            layers[TOTAL].add(window.total, window.cell, window.ends)

        var = drain(self.spill, write, self._runner, named=self._named)
        shape = self.spill.n_cells, len(var)
        methylated, total = (read_matrix_lazily(layer.finish("csc", shape)) for layer in layers.values())
        return methylated, total, var

    def annotate(self, adata: AnnData) -> None:
        """Write all that the store lacks of `adata`, whose layers it holds."""
        with settings.override(allow_write_nullable_strings=True):
            write_elem(self.root, "obs", adata.obs, dataset_kwargs=_UNSHARDED)
            write_elem(self.root, "uns", dict(adata.uns), dataset_kwargs=_UNSHARDED)
            _write_features(self.root, adata.var, named=self._named)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # That only zarr-python reads this index.
            zarr.consolidate_metadata(self.root.store)


def drain(spill: Spill, take: Callable[[Window], None], runner: Runner, *, named: bool = True) -> pd.DataFrame:
    """Hand each window of a spill to `take`, and return the `var` of all their sites."""
    sites, strands = bytearray(), bytearray()
    for window in spill.windows(runner):
        sites += window.sites.data
        if window.strand is not None:
            strands += window.strand.data
        take(window)
    strand = np.frombuffer(strands, np.int8) if strands else None
    return site_table(spill.chromosomes.in_order()[0], np.frombuffer(sites, np.int64), strand, named=named)


@contextmanager
def new_store(path: StrPath, runner: Runner, folder: Path | None = None, *, named: bool = True) -> Iterator[StoreTally]:
    """Yield a tally whose store takes the place of `path` if the block succeeds. Its runs lie in any `folder`."""
    with atomic(path) as draft:
        root = zarr.open_group(draft, mode="w", zarr_format=3, attributes=_encoding("anndata"))
        root.create_group("layers", attributes=_encoding("dict"))
        yield StoreTally(root, Spill(folder or draft.parent), runner, named=named)


def _encoding(kind: str, version: str = "0.1.0") -> dict[str, Any]:
    return {"encoding-type": kind, "encoding-version": version}


class _ArrayWriter:
    """Appends whole chunks, since zarr would read and rewrite a partial one at every step."""

    def __init__(self, group: zarr.Group, name: str, dtype: type) -> None:
        self._array = group.create_array(name, shape=(0,), dtype=dtype, overwrite=True, **_STORAGE)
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

    def values(self) -> np.ndarray:
        return np.concatenate([self._array[:], *self._waiting])


class SparseWriter:
    """A sparse matrix in anndata's layout, which grows by whole columns or by whole rows."""

    def __init__(self, group: zarr.Group) -> None:
        self._group = group
        self._data, self._indices = _ArrayWriter(group, "data", np.int32), _ArrayWriter(group, "indices", np.int32)
        self._pointers = _ArrayWriter(group, "indptr", np.int32)  # scipy wants the type of the indices.
        self._pointers.add(np.zeros(1, np.int64))

    def add(self, values: np.ndarray, indices: np.ndarray, ends: np.ndarray) -> None:
        """Append some columns or rows, each given by the number of values up to its end."""
        if self._data.length <= MOST_NARROW < self._data.length + len(values):
            so_far, self._pointers = self._pointers.values(), _ArrayWriter(self._group, "indptr", np.int64)
            self._pointers.add(so_far)
        self._pointers.add(self._data.length + ends.astype(np.int64))
        self._data.add(values)
        self._indices.add(indices)

    def finish(self, format: str, shape: tuple[int, int]) -> zarr.Group:
        """Write what is waiting, as a ``"csc"`` or ``"csr"`` matrix."""
        for writer in (self._data, self._indices, self._pointers):
            writer.write()
        return self._group.update_attributes(_encoding(f"{format}_matrix") | {"shape": list(shape)})


def new_dense(root: zarr.Group, name: str, shape: tuple[int, int], dtype: type) -> zarr.Array:
    """Return an empty matrix in anndata's layout, to be filled a band of rows at a time."""
    height = min(shape[0], BAND_ROWS)
    storage = _STORAGE | {"chunks": (height, min(shape[1], CHUNK_LENGTH // height + 1))}
    return root.create_array(name, shape=shape, dtype=dtype, attributes=_encoding("array", "0.2.0"), **storage)


def _write_features(root: Any, var: pd.DataFrame, *, named: bool) -> None:
    """Write the `var` of sites a chunk at a time: anndata would make a second copy of tens of millions of names."""
    arrays = {var.index.name or "_index": np.asarray(var.index)}
    for name, column in var.items():
        is_coded = isinstance(column.dtype, pd.CategoricalDtype)
        arrays[f"{name}/codes" if is_coded else name] = column.array.codes if is_coded else column.to_numpy()
    if not set(arrays) <= {"_index", "chrom/codes", "start", "end", "strand/codes"}:
        write_elem(root, "var", var, dataset_kwargs=_UNSHARDED)
        return
    write_elem(root, "var", var.iloc[:1].set_axis(var.index[:1].astype(object)), dataset_kwargs=_STORAGE)
    for name, values in arrays.items():
        array = root[f"var/{name}"]
        array.resize(len(var))
        for start in range(0, len(var), CHUNK_LENGTH):
            part = slice(start, start + CHUNK_LENGTH)
            if named or name != "_index":
                array[part] = values[part]
            else:
                array[part] = np.asarray(
                    interval_names(var["chrom"].array[part], arrays["start"][part], arrays["end"][part])
                )
