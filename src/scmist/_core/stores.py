"""Open `.h5ad`, `.h5mu` and `.zarr` stores without loading their counts, and write new ones."""

from __future__ import annotations

import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import anndata
import h5py
import numpy as np
import zarr
from anndata import AnnData
from anndata.io import read_elem

from .access import Data
from .files import StrPath, atomic, is_zarr
from .lazy import read_columns, read_large_table
from .results import CREATED, EDITS
from .stored_matrices import stored_matrix

SUFFIXES = (".h5ad", ".h5mu", ".zarr")
_OF_MUDATA = ("obs", "var", "obsm", "varm", "obsp", "varp", "obsmap", "varmap", "uns")
_SIGNATURE = "scmist-output"


def require_store(path: Path) -> None:
    """Refuse a path at which there is no store."""
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    if not (is_zarr(path) or h5py.is_hdf5(path)):
        raise ValueError(f"{path} is not an .h5ad, .h5mu or .zarr store.")


@contextmanager
def open_root(path: Path, *, use_consolidated: bool | None = False) -> Iterator[Any]:
    """Yield the root group of a store, to read."""
    require_store(path)
    if path.is_dir():
        yield zarr.open_group(path, mode="r", use_consolidated=use_consolidated)
    else:
        with h5py.File(path, "r") as file:
            yield file


def read_store(path: StrPath) -> Data:
    """Return the whole object in a store, with its large matrices left on disk and safe from changes to the store."""
    # Like anndata, go by the consolidated metadata, which hides what a killed write of results left.
    with open_root(Path(path).expanduser(), use_consolidated=None) as root:
        return _lazy_data(root, path, stored_matrix)


@contextmanager
def open_lazily(path: StrPath, *, feature_names: bool = True) -> Iterator[Data]:
    """Yield the object in a store to a job that leaves the store alone, and so needs no snapshot of it.

    A genome's names take longer to read than all else in `var`. Without `feature_names`, an AnnData's features all
    have one name, which points to the store.
    """
    with open_root(Path(path)) as root:
        lazily = partial(stored_matrix, keep=False)
        if feature_names or "mod" in root or not {"obs", "var"} <= set(root):
            yield _lazy_data(root, path, lazily)
        else:
            yield _lazy_anndata(root, lazily, partial(read_columns, name=f"in {path}"))


def _lazy_data(root: Any, path: StrPath, lazily: Callable[[Any], Any]) -> Data:
    if "mod" not in root:
        if "obs" not in root or "var" not in root:
            raise ValueError(f"{path} holds neither an AnnData nor a MuData.")
        return _lazy_anndata(root, lazily)
    import mudata

    names = dict.fromkeys([*root["mod"].attrs.get("mod-order", ()), *root["mod"]])
    modalities = {name: _lazy_data(root["mod"][name], path, lazily) for name in names if name in root["mod"]}
    shared = {place: read_large_table(root[place]) for place in _OF_MUDATA if place in root}
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # Of how MuData gathers columns.
        return mudata.MuData(modalities, axis=int(root.attrs.get("axis", 0)), **shared)


def _lazy_anndata(
    group: Any, lazily: Callable[[Any], Any], read_var: Callable[[Any], Any] = read_large_table
) -> AnnData:
    def on_disk(element: Any) -> Any:
        if element.attrs.get("encoding-type") in ("array", "csr_matrix", "csc_matrix"):
            return lazily(element)
        return read_elem(element)

    def along_features(holder: Any) -> dict[str, Any]:
        return {
            "X": on_disk(holder["X"]) if "X" in holder else None,
            "var": read_var(holder["var"]),
            "varm": {name: on_disk(holder["varm"][name]) for name in holder.get("varm", ())},
        }

    # Hashing a genome's names takes a gigabyte. What needs distinct names checks them itself.
    with anndata.settings.override(check_uniqueness=False):
        return AnnData(
            **along_features(group),
            **{place: read_elem(group[place]) for place in ("obs", "obsm", "obsp", "varp") if place in group},
            uns=_copyable(read_elem(group["uns"])) if "uns" in group else None,
            layers={name: on_disk(group["layers"][name]) for name in group.get("layers", ())},
            raw=along_features(group["raw"]) if "raw/var" in group else None,
        )


def _copyable(value: Any) -> Any:
    """Turn zarr's arrays of text into arrays of objects. Early versions of numpy 2 crash when they deep-copy them."""
    if isinstance(value, dict):
        return {name: _copyable(entry) for name, entry in value.items()}
    return value.astype(object) if isinstance(value, np.ndarray) and value.dtype.kind == "T" else value


def write_new(data: Data, path: StrPath, *, command: str | None = None) -> None:
    """Write an object atomically, as zarr if the name ends in ``.zarr`` and as HDF5 otherwise, perhaps `sign`ed."""
    with atomic(path) as draft, anndata.settings.override(allow_write_nullable_strings=True):
        if draft.suffix == ".zarr":
            data.write_zarr(draft)
        else:
            data.write(draft)
        if command:
            sign(draft, command)


def sign(path: Path, command: str) -> None:
    """Mark a new store as the output of a command. anndata drops the mark, so a store that is saved again has none."""
    with open_root(path) as root:
        signature = _signature(root, command)
    if path.is_dir():
        zarr.open_group(path, mode="r+").attrs[_SIGNATURE] = signature
    else:
        with h5py.File(path, "r+") as file:
            file.attrs[_SIGNATURE] = signature


def is_output_of(path: Path, command: str) -> bool:
    """Whether a command wrote this store, and nothing has been added to it, and no result replaced, since."""
    try:
        with open_root(path) as root:
            return bool(root.attrs.get(_SIGNATURE) == _signature(root, command))
    except (OSError, ValueError):
        return False


def _signature(root: Any, command: str) -> str:
    """Return the command's name, and a checksum of what annotations and results the store holds."""
    owners = ["", *(f"mod/{name}/" for name in root.get("mod", ()))]
    places = [owner + place for owner in owners for place in ("obs", "var", "obsm", "layers", "uns")]
    entries = sorted(f"{place}/{name}" for place in places for name in root.get(place, ()))
    marks = [f"{entry}/{mark}" for entry in entries if "uns/" in entry for mark in (CREATED, EDITS)]
    versions = [str(read_elem(root[name])) for name in marks if name in root]
    return f"{command} {zlib.crc32(repr((entries, versions)).encode()):08x}"
