"""Edit a zarr store in place, so that at every instant it holds the old results, the new ones or none.

The edit is first made in a draft that has the store's metadata and none of its data. Then only renames touch the store.
anndata sees what the store's consolidated metadata lists, which is one file: the first rename hides the old results,
and the last shows the new ones. In between, a reader that goes by the folders finds part of one result, never of two.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import zarr

from .._core.files import copy_access, flush, require_writable
from .._core.results import RECORD
from ._edits import TABLES, Edit, elements_of, holds, stored_record

_METADATA = ("zarr.json", ".zgroup", ".zarray", ".zattrs")
Rename = tuple[Path, Path]


def edit_in_place(edit: Edit, store: Path, folder: Path) -> None:
    """Apply an edit to `store`, working in an empty `folder` on the same disk."""
    draft = folder / "draft"
    _copy_metadata(store, draft)
    root = zarr.open_group(draft, mode="r+", use_consolidated=False)
    is_v2 = root.metadata.zarr_format == 2
    index = ".zmetadata" if is_v2 else "zarr.json"
    tables = [f"{edit.prefix}{place}/{'.zattrs' if is_v2 else 'zarr.json'}" for place in TABLES]

    def metadata_now(names: list[str], label: str) -> list[Rename]:
        zarr.consolidate_metadata(draft)
        return [(shutil.copyfile(draft / name, folder / f"{label}{i}"), store / name) for i, name in enumerate(names)]

    edit.remove(root)
    hide = metadata_now([index, *tables], "without")
    edit.add(root)
    show = metadata_now([*tables, index], "with")
    out = [(store / edit.prefix / place / name, folder / f"old{i}") for i, (place, name) in enumerate(edit.removed)]
    # A place that the store lacks moves in whole.
    names = [f"{place}/{name}" if (store / edit.prefix / place).exists() else place for place, name in edit.added]
    into = [(draft / edit.prefix / name, store / edit.prefix / name) for name in dict.fromkeys(names)]

    for source, target in (*hide, *into, *show):
        _make_ready(source, store, store / (".zgroup" if is_v2 else "zarr.json"))
        _require_reachable(target.parent, folder)
    for source, _ in out:
        _require_reachable(source.parent, folder)
    for source, target in (*hide, *out, *into, *show):
        source.replace(target)


def drop_unfinished(edit: Edit, root: Any, store: Path) -> None:
    """Extend an edit to remove what a killed one left: results that are incomplete, and hidden from anndata."""
    uns = f"{edit.prefix}uns"
    group = edit.group_in(root)
    for name in set(root.get(uns, ())) - set(zarr.open_group(store, mode="r").get(uns, ())):
        for key in {name, name.removesuffix(RECORD)}:
            record = stored_record(group, key)
            elements = elements_of(key, record) if record else []
            if not all(holds(group, *element) for element in elements):
                present = [(place, name) for place, name in reversed(elements) if name in group.get(place, ())]
                edit.removed += [element for element in present if element not in edit.removed]


def _copy_metadata(node: Path, copy: Path) -> None:
    files = [name for name in _METADATA if (node / name).exists()]
    if not files:
        return
    copy.mkdir()
    for name in files:
        shutil.copyfile(node / name, copy / name)
    # The folder of an array may hold a million chunks.
    if ".zgroup" in files or ("zarr.json" in files and _node_type(copy) == "group"):
        for child in filter(Path.is_dir, node.iterdir()):
            _copy_metadata(child, copy / child.name)


def _node_type(node: Path) -> str:
    return str(json.loads((node / "zarr.json").read_bytes())["node_type"])


def _make_ready(source: Path, model_folder: Path, model_file: Path) -> None:
    """Put a file or folder on disk, open to the same people as the store."""
    for path in (source, *source.rglob("*")):
        if path.is_file():
            flush(path)
        copy_access(model_file if path.is_file() else model_folder, path)


def _require_reachable(part: Path, folder: Path) -> None:
    require_writable(part)
    if part.stat().st_dev != folder.stat().st_dev:
        raise OSError(
            f"{part} links to another disk, where it cannot be changed safely. Nothing was changed. "
            "Save the results in a copy of the store without the link."
        )
