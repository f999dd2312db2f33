"""Open `.h5ad`, `.h5mu` and `.zarr` stores without loading their counts, and add results to them."""

from __future__ import annotations

import shutil
import sys
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import anndata
import h5py
import zarr
from anndata import AnnData
from anndata.io import read_elem

from .access import Data, modality_of
from .edits import REVISION, Edit, plan_edit
from .files import StrPath, atomic, files_in, is_zarr, prepare_target, require_room, require_writable, reserve
from .lazy import read_large_table
from .stored_matrices import stored_matrix
from .temporary import workspace
from .text import listing
from .zarr_edits import drop_unfinished, edit_in_place

SUFFIXES = (".h5ad", ".h5mu", ".zarr")
# Bytes for records and metadata, beside the arrays.
_SLACK = 2**20
# A zarr store is edited from a workspace inside it, which is sure to be writable and on the same disk.
_IN_STORE = "results"
_OF_MUDATA = ("obs", "var", "obsm", "varm", "obsp", "varp", "obsmap", "varmap", "uns")
_SIGNATURE = "scmist-output"


def _require_store(path: Path) -> None:
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    if not (is_zarr(path) or h5py.is_hdf5(path)):
        raise ValueError(f"{path} is not an .h5ad, .h5mu or .zarr store.")


@contextmanager
def _open(path: Path, *, use_consolidated: bool | None = False) -> Iterator[Any]:
    _require_store(path)
    if path.is_dir():
        yield zarr.open_group(path, mode="r", use_consolidated=use_consolidated)
    else:
        with h5py.File(path, "r") as file:
            yield file


def read_store(path: StrPath) -> Data:
    """Return the whole object in a store, with its large matrices left on disk and safe from changes to the store."""
    # Like anndata, go by the consolidated metadata, which hides what a killed write of results left.
    with _open(Path(path), use_consolidated=None) as root:
        return _lazy_data(root, path, stored_matrix)


@contextmanager
def open_lazily(path: StrPath) -> Iterator[Data]:
    """Yield the object in a store to a job that leaves the store alone, and so needs no snapshot of it."""
    with _open(Path(path)) as root:
        yield _lazy_data(root, path, partial(stored_matrix, keep=False))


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


def _lazy_anndata(group: Any, lazily: Callable[[Any], Any]) -> AnnData:
    def on_disk(element: Any) -> Any:
        if element.attrs.get("encoding-type") in ("array", "csr_matrix", "csc_matrix"):
            return lazily(element)
        return read_elem(element)

    def along_features(holder: Any) -> dict[str, Any]:
        return {
            "X": on_disk(holder["X"]) if "X" in holder else None,
            "var": read_large_table(holder["var"]),
            "varm": {name: on_disk(holder["varm"][name]) for name in holder.get("varm", ())},
        }

    # Hashing a genome's names takes a gigabyte. What needs distinct names checks them itself.
    with anndata.settings.override(check_uniqueness=False):
        return AnnData(
            **along_features(group),
            **{place: read_elem(group[place]) for place in ("obs", "obsm", "obsp", "varp", "uns") if place in group},
            layers={name: on_disk(group["layers"][name]) for name in group.get("layers", ())},
            raw=along_features(group["raw"]) if "raw/var" in group else None,
        )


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
    with _open(path) as root:
        signature = _signature(root, command)
    if path.is_dir():
        zarr.open_group(path, mode="r+").attrs[_SIGNATURE] = signature
    else:
        with h5py.File(path, "r+") as file:
            file.attrs[_SIGNATURE] = signature


def is_output_of(path: Path, command: str) -> bool:
    """Whether a command wrote this store, and no result has been added or replaced since."""
    try:
        with _open(path) as root:
            return bool(root.attrs.get(_SIGNATURE) == _signature(root, command))
    except (OSError, ValueError):
        return False


def _signature(root: Any, command: str) -> str:
    places = [f"mod/{name}/uns" for name in root["mod"]] if "mod" in root else ["uns"]
    entries = sorted(f"{place}/{name}" for place in places for name in root.get(place, ()))
    revisions = [int(read_elem(root[name])) for entry in entries if (name := f"{entry}/{REVISION}") in root]
    return f"{command} {zlib.crc32(repr((entries, revisions)).encode()):08x}"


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
    (_add_to_zarr if path.is_dir() else _add_to_hdf5)(data, modality, path).mark_saved()


def _add_to_zarr(data: Data, modality: str | None, path: Path) -> Edit:
    with workspace(path / _IN_STORE) as folder, _open(path) as root:
        edit = _plan(data, modality, root, path)
        require_room(path, folder, edit.size + _SLACK)
        _edit_zarr(edit, path, folder)
    return edit


def _add_to_hdf5(data: Data, modality: str | None, path: Path) -> Edit:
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
    return edit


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
