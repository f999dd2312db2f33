"""Add results to a store, or to a copy of it, so that no failure costs data."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py

from .._core.access import Data, modality_of
from .._core.files import atomic, files_in, prepare_target, require_room, require_writable, reserve
from .._core.stores import open_root, require_store
from .._core.temporary import workspace
from .._core.text import listing
from ._edits import Edit, plan_edit
from ._zarr_edits import drop_unfinished, edit_in_place

# Bytes for records and metadata, beside the arrays.
_SLACK = 2**20
# A zarr store is edited from a workspace inside it, which is sure to be writable and on the same disk.
_IN_STORE = "results"


def require_room_for_copy(source: Path, target: Path) -> None:
    """Refuse now, and not after a long fit, if `copy_with_results` cannot succeed."""
    with workspace(prepare_target(target)) as folder:
        require_room(target, folder, _size(source) + _SLACK)


def copy_with_results(
    data: Data, modality: str | None, source: Path, target: Path, columns: Iterable[str] = ()
) -> None:
    """Copy a store, with all that it links to, and add the results of `data` and some new `columns` of its `obs`."""
    with atomic(target) as draft, open_root(source) as root:
        edit = _plan(data, modality, root, source, columns=columns)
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


def add_results(data: Data, modality: str | None, path: Path, *, overwrite: bool = False) -> None:
    """Write the results held by `data` into the store that it came from, leaving the rest as it is."""
    require_store(path)
    require_writable(path)
    (_add_to_zarr if path.is_dir() else _add_to_hdf5)(data, modality, path, overwrite).mark_saved()


def _add_to_zarr(data: Data, modality: str | None, path: Path, overwrite: bool) -> Edit:
    with workspace(path / _IN_STORE) as folder, open_root(path) as root:
        edit = _plan(data, modality, root, path, overwrite=overwrite)
        require_room(path, folder, edit.size + _SLACK)
        _edit_zarr(edit, path, folder)
    return edit


def _add_to_hdf5(data: Data, modality: str | None, path: Path, overwrite: bool) -> Edit:
    # HDF5 has no journal: a write that stops halfway can ruin any part of the file. So a copy takes its place.
    with ExitStack() as afterwards, atomic(path) as draft:
        with open_root(path) as root:
            edit = _plan(data, modality, root, path, overwrite=overwrite)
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
    return edit


def _plan(
    data: Data, modality: str | None, root: Any, path: Path, *, columns: Iterable[str] = (), overwrite: bool = False
) -> Edit:
    adata = modality_of(data, modality if hasattr(data, "mod") else None)
    if "mod" not in root:
        return plan_edit(adata, root, "", path, columns, overwrite=overwrite)
    if modality is None and adata is not data:
        (modality,) = data.mod
    if modality is None or modality not in root["mod"]:
        raise ValueError(f"modality must name one of the modalities of {path} ({listing(root['mod'])}).")
    return plan_edit(adata, root, f"mod/{modality}/", path, columns, overwrite=overwrite)


def _edit_zarr(edit: Edit, store: Path, folder: Path) -> None:
    with open_root(store) as root:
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
