"""Keep the files of a store as they were when it was opened, whatever happens to the store later.

anndata deletes a zarr store before it saves over it, and zarr takes a missing chunk for zeros. So lazy counts are read
from private hard links to the store's files, which take no room, and each file is checked as it is read.
"""

from __future__ import annotations

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .files import files_in
from .temporary import HIDDEN, HeldFolder

Stamp = tuple[int, int]
_parents: weakref.WeakValueDictionary[tuple[int, Path], HeldFolder] = weakref.WeakValueDictionary()
_snapshots: weakref.WeakValueDictionary[Path, _Snapshot] = weakref.WeakValueDictionary()


class Files:
    """One file, or the files in a folder, as they are now. They can be sent to other processes."""

    def __init__(self, path: Path, store: Path) -> None:
        self.store, self._roots = store, [path if path.is_dir() else path.parent]
        found = files_in(path) if path.is_dir() else [path]
        self.stamps = {file.relative_to(self._roots[0]).as_posix(): stamp(file.stat()) for file in sorted(found)}
        self._snapshot: _Snapshot | None = None

    def keep(self, *, may_copy: bool) -> None:
        """Take a snapshot if one can be had. It goes when these files are no longer in use."""
        # Links work only within one disk. The temporary folder comes first, since it is out of the user's way.
        parents = [Path(tempfile.gettempdir()), self.store.parent]
        attempts: list[tuple[Path, Any]] = [(parent, os.link) for parent in parents]
        if may_copy:
            attempts += [(parent, shutil.copy2) for parent in reversed(parents)]
        for parent, duplicate in attempts:
            try:
                snapshot = _Snapshot(parent)
                for name in self.stamps:
                    (snapshot.path / name).parent.mkdir(parents=True, exist_ok=True)
                    duplicate((self._roots[0] / name).resolve(), snapshot.path / name)
            except OSError:
                continue
            self._snapshot = _snapshots[snapshot.path] = snapshot
            self._roots.insert(0, snapshot.path)
            return

    def places(self, name: str) -> Iterator[Path]:
        """Yield where a file is still as it was. Asking for one more place than there are is an error."""
        yield from (root / name for root in self._roots if self.is_unchanged(name, root / name))
        raise self.changed()

    def is_unchanged(self, name: str, file: Path | int) -> bool:
        """Whether a path or a descriptor leads to the file `name` as it was."""
        try:
            return stamp(os.stat(file)) == self.stamps[name]  # noqa: PTH116 (Path takes no descriptor)
        except (FileNotFoundError, NotADirectoryError):
            return False

    def changed(self) -> OSError:
        """Return the error for files that are no longer to be had."""
        return OSError(
            f"{self.store} was changed or removed after this object was read from it, or is out of this process's "
            "reach, so the object's counts cannot be read. Open the store again with scmist.io.read_store."
        )

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_snapshot": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state | {"_snapshot": _snapshots.get(state["_roots"][0])}


def stamp(status: os.stat_result) -> Stamp:
    """Return what tells a file from a later one of its name, on every machine that sees it."""
    return status.st_size, status.st_mtime_ns


class _Snapshot:
    """A folder that lasts as long as this object. Those of one process share a parent, and so a single lock."""

    def __init__(self, parent: Path) -> None:
        held = _parents.get((os.getpid(), parent))
        if held is None or not held.path.is_dir():
            held = _parents[os.getpid(), parent] = HeldFolder(parent, f"{HIDDEN}open-")
        self.path = Path(tempfile.mkdtemp(dir=held.path))
        weakref.finalize(self, held.remove, self.path)
