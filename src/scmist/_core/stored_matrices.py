"""Lazy matrices that give the values which their store held when it was opened, or else an error."""

from __future__ import annotations

import hashlib
import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import zarr
from anndata import AnnData
from anndata.io import sparse_dataset
from zarr.abc.store import Store
from zarr.storage import LocalStore

from .counts import METHYLATED, TOTAL
from .files import StrPath
from .lazy import read_matrix_lazily
from .snapshots import Files

_NAME = "stored-matrix-"


def attach_layers(adata: AnnData, path: StrPath) -> None:
    """Let the counts of `adata` be those that the zarr store at `path` holds now, and its levels if it has none."""
    root = zarr.open_group(Path(path).resolve(), mode="r", use_consolidated=False)
    for name in (METHYLATED, TOTAL):
        adata.layers[name] = stored_matrix(root[f"layers/{name}"])
    if adata.X is None and "X" in root and root["X"].attrs.get("encoding-type") == "array":
        adata.X = stored_matrix(root["X"])


def stored_matrix(element: Any, *, keep: bool = True) -> Any:
    """Return a matrix of a store as a Dask array. With `keep`, it outlasts the store's being replaced or deleted."""
    import dask.array

    reader = _ZarrReader(element, keep) if isinstance(element, zarr.Array | zarr.Group) else _Hdf5Reader(element, keep)
    layout = read_matrix_lazily(element)
    reader.shape, reader.ndim, reader.dtype = layout.shape, layout.ndim, layout.dtype
    # The same name means the same values, also to a cluster that remembers results by name.
    name = _NAME + hashlib.sha256(repr((reader.__dask_tokenize__(), layout.chunks)).encode()).hexdigest()[:32]
    return dask.array.from_array(reader, layout.chunks, name, asarray=False, getitem=_read_block, meta=layout._meta)


def is_stored_matrix(values: Any) -> bool:
    """Whether `stored_matrix` returned this."""
    return str(getattr(values, "name", "")).startswith(_NAME)


def _read_block(reader: _Reader, index: tuple[slice, ...]) -> Any:
    return reader.read(index)


def _as_matrix(element: Any) -> Any:
    return sparse_dataset(element, should_cache_indptr=False) if hasattr(element, "keys") else element


class _Reader:
    shape: tuple[int, ...]
    ndim: int
    dtype: Any

    def __init__(self, files: Files, element: str) -> None:
        self.files, self.element = files, element
        self._token = hashlib.sha256(repr((files.store, element, files.stamps)).encode()).hexdigest()

    def __dask_tokenize__(self) -> str:
        return self._token

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "opened"}

    def read(self, index: tuple[slice, ...]) -> Any:
        raise NotImplementedError


class _ZarrReader(_Reader):
    def __init__(self, element: Any, keep: bool) -> None:
        store = Path(element.store.root).resolve()
        super().__init__(Files(store / element.path, store), element.path)
        self._format = element.metadata.zarr_format
        if keep:
            # A store that this user cannot save over is not worth a copy.
            self.files.keep(may_copy=os.access(store, os.W_OK))

    @cached_property
    def opened(self) -> Any:
        return _as_matrix(zarr.open(_CheckedStore(self.files), mode="r", zarr_format=self._format))

    def read(self, index: tuple[slice, ...]) -> Any:
        return self.opened[index]


class _Hdf5Reader(_Reader):
    """Holds its file open, for HDF5 then refuses to save over it. A link is no help: HDF5 overwrites in place."""

    def __init__(self, element: Any, keep: bool) -> None:
        file = Path(element.file.filename).resolve()
        super().__init__(Files(file, file), element.name)
        self._keep = keep
        if keep:
            self.files.keep(may_copy=False)  # For workers, once write_results has put another file in this one's place.
            self.opened = h5py.File(file, "r")

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state
        if self._keep:
            with suppress(OSError):  # A scheduler need not see the file. Reading will tell.
                self.opened = self._open()

    def _open(self) -> h5py.File:
        return h5py.File(next(self.files.places(self.files.store.name)), "r")

    def read(self, index: tuple[slice, ...]) -> Any:
        file = getattr(self, "opened", None) or self._open()
        self._require_unchanged(file)
        try:
            return _as_matrix(file[self.element])[index]
        finally:
            self._require_unchanged(file)

    def _require_unchanged(self, file: h5py.File) -> None:
        if not self.files.is_unchanged(self.files.store.name, file.id.get_vfd_handle()):
            raise self.files.changed()


class _CheckedStore(Store):
    """A zarr store in which a chunk that has gone or changed is an error, and not a run of zeros."""

    supports_writes = supports_partial_writes = supports_deletes = supports_listing = False

    def __init__(self, files: Files) -> None:
        super().__init__(read_only=True)
        self._files = files

    def __eq__(self, other: object) -> bool:
        return self is other

    async def exists(self, key: str) -> bool:
        return key in self._files.stamps

    async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Any:
        for file in self._files.places(key) if key in self._files.stamps else ():
            content = await LocalStore(file.parent, read_only=True).get(file.name, prototype, byte_range)
            if self._files.is_unchanged(key, file):
                return content
        return None

    async def get_partial_values(self, prototype: Any, key_ranges: Any) -> list[Any]:
        return [await self.get(key, prototype, byte_range) for key, byte_range in key_ranges]

    def _unsupported(self, *_: Any) -> Any:
        raise NotImplementedError

    set = set_partial_values = delete = list = list_prefix = list_dir = _unsupported
