"""Open `.h5ad`, `.h5mu` and `.zarr` stores without loading their counts, and add results to them."""

from __future__ import annotations

import shutil
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import anndata
import h5py
import zarr
from anndata import AnnData
from anndata.io import read_elem

from .access import Data, modality_of
from .edits import Edit, plan_edit
from .files import StrPath, atomic, files_in, is_zarr, prepare_target, require_room, require_writable, reserve
from .lazy import read_large_table, read_matrix_lazily
from .temporary import workspace
from .text import listing
from .zarr_edits import drop_unfinished, edit_in_place

SUFFIXES = (".h5ad", ".h5mu", ".zarr")
# Bytes for records and metadata, beside the arrays.
_SLACK = 2**20
# A zarr store is edited from a workspace inside it, which is sure to be writable and on the same disk.
_IN_STORE = "results"


def _require_store(path: Path) -> None:
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    if not (is_zarr(path) or h5py.is_hdf5(path)):
        raise ValueError(f"{path} is not an .h5ad, .h5mu or .zarr store.")


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    _require_store(path)
    if path.is_dir():
        yield zarr.open_group(path, mode="r", use_consolidated=False)
    else:
        with h5py.File(path, "r") as file:
            yield file


@contextmanager
def open_lazily(path: StrPath) -> Iterator[Data]:
    """Yield the object in a store, with `obs`, `var` and `uns` in memory and its matrices left on disk."""
    with _open(Path(path)) as root:
        if "mod" in root:
            import mudata

            with warnings.catch_warnings(action="ignore", category=FutureWarning):  # Of columns that are not used here.
                mdata = mudata.MuData({name: _lazy_anndata(root["mod"][name]) for name in root["mod"]})
            shared = read_elem(root["obs"])
            for name in shared.columns:
                mdata.obs[name] = shared[name]
            yield mdata
        elif "obs" in root and "var" in root:
            yield _lazy_anndata(root)
        else:
            raise ValueError(f"{path} holds neither an AnnData nor a MuData.")


def _lazy_anndata(group: Any) -> AnnData:
    def entries(place: str) -> dict[str, Any]:
        stored = {name: group[place][name] for name in group.get(place, ())}
        tables = {name: read_elem(entry) for name, entry in stored.items() if _encoding(entry) == "dataframe"}
        return tables | {name: read_matrix_lazily(entry) for name, entry in stored.items() if _is_matrix(entry)}

    # Hashing a genome's names takes a gigabyte. What needs distinct names checks them itself.
    with anndata.settings.override(check_uniqueness=False):
        return AnnData(
            read_matrix_lazily(group["X"]) if "X" in group and _is_matrix(group["X"]) else None,
            obs=read_elem(group["obs"]),
            var=read_large_table(group["var"]),
            uns=read_elem(group["uns"]) if "uns" in group else {},
            layers=entries("layers"),
            obsm=entries("obsm"),
            varm=entries("varm"),
        )


def _encoding(element: Any) -> str:
    return str(element.attrs.get("encoding-type"))


def _is_matrix(element: Any) -> bool:
    return _encoding(element) in ("array", "csr_matrix", "csc_matrix")


def write_new(data: Data, path: StrPath) -> None:
    """Write an object atomically, as zarr if the name ends in ``.zarr`` and as HDF5 otherwise."""
    with atomic(path) as draft, anndata.settings.override(allow_write_nullable_strings=True):
        if draft.suffix == ".zarr":
            data.write_zarr(draft)
        else:
            data.write(draft)


def require_room_for_copy(source: Path, target: Path) -> None:
    """Refuse now, and not after a long fit, if `copy_with_results` cannot succeed."""
    with workspace(prepare_target(target)) as folder:
        require_room(target, folder, _size(source) + _SLACK)


def copy_with_results(
    data: Data, modality: str | None, source: Path, target: Path, columns: Iterable[str] = ()
) -> None:
    """Copy a store, with all that it links to, and add the results of `data` and some new `columns` of its `obs`."""
    with atomic(target) as draft, _open(source) as root:
        edit = _plan(data, modality, root, source, columns)
        require_room(target, draft.parent, _size(source) + edit.size + _SLACK)
        if source.is_dir():
            # Permissions are not copied: the input may be read-only.
            for file in files_in(source):
                (copy := draft / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
            with workspace(draft / _IN_STORE) as folder:
                _edit_zarr(edit, draft, folder)
        else:
            _edit_copy(edit, root, draft, _external_links(root))


def add_results(data: Data, modality: str | None, path: Path) -> None:
    """Write the results held by `data` into the store that it came from, leaving the rest as it is."""
    _require_store(path)
    require_writable(path)
    if path.is_dir():
        with workspace(path / _IN_STORE) as folder, _open(path) as root:
            edit = _plan(data, modality, root, path)
            require_room(path, folder, edit.size + _SLACK)
            _edit_zarr(edit, path, folder)
        return
    # HDF5 has no journal: a write that stops halfway can ruin any part of the file. So a copy takes its place.
    with ExitStack() as afterwards, atomic(path) as draft:
        with _open(path) as root:
            edit = _plan(data, modality, root, path)
            require_room(path, draft.parent, _size(path) + edit.size + _SLACK)
            root.flush()
            places = {f"{edit.prefix}{place}/" for place, _ in (*edit.removed, *edit.added)}
            links = [link for link in _external_links(root) if any(place.startswith(f"{link}/") for place in places)]
            _edit_copy(edit, root, draft, links)
            is_open_for_writing = root.mode != "r"
        is_open_in_data = data.file.is_open and path.samefile(data.file.filename)
        if is_open_for_writing and not is_open_in_data:
            raise OSError(f"Another object has {path} open for writing. Close it, and write again.")
        # A writer must move on to the new file. A reader can stay with the old one, except on Windows.
        if is_open_in_data and (is_open_for_writing or sys.platform == "win32"):
            data.file.close()
            afterwards.callback(data.file.open)


def _plan(data: Data, modality: str | None, root: Any, path: Path, columns: Iterable[str] = ()) -> Edit:
    adata = modality_of(data, modality if hasattr(data, "mod") else None)
    if "mod" not in root:
        return plan_edit(adata, root, "", path, columns)
    if modality is None and adata is not data:
        (modality,) = data.mod
    if modality is None or modality not in root["mod"]:
        raise ValueError(f"modality must name one of the modalities of {path} ({listing(root['mod'])}).")
    return plan_edit(adata, root, f"mod/{modality}/", path, columns)


def _edit_zarr(edit: Edit, store: Path, folder: Path) -> None:
    with _open(store) as root:
        drop_unfinished(edit, root, store)
    edit_in_place(edit, store, folder)


def _edit_copy(edit: Edit, source: h5py.File, draft: Path, links: list[str]) -> None:
    """Copy an HDF5 file, with what some of its `links` to other files hold, and edit the copy."""
    shutil.copyfile(source.filename, draft)
    # When one of its writes fails, HDF5 may crash the process. It gives back the room that it does not use.
    reserve(draft, edit.size + _SLACK)
    with h5py.File(draft, "r+") as root:
        for link in links:
            del root[link]
            root.copy(source[link], link, expand_external=True)
        edit.remove(root)
        edit.add(root)


def _external_links(file: h5py.File) -> list[str]:
    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    return [name for name, link in links.items() if isinstance(link, h5py.ExternalLink)]


def _size(store: Path) -> int:
    return sum(file.stat().st_size for file in (files_in(store) if store.is_dir() else [store]))
