"""Write files so that a failure leaves no half of one."""

import errno
import os
import re
import shutil
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd

from .temporary import HIDDEN, workspace

StrPath = str | os.PathLike[str]

_FORMULA = re.compile(r"[=@].|[+-].*[A-Za-z(]", re.DOTALL)


@contextmanager
def atomic(path: StrPath) -> Iterator[Path]:
    """Yield a draft of the same name to write; it takes the place of `path` only if the block succeeds.

    As when a file is written in place, a symbolic link is followed and an earlier file's permissions stay.
    """
    target = prepare_target(path)
    with workspace(target) as folder:
        draft = folder / Path(path).name
        yield draft
        _make_ready(draft, target)
        if target.is_dir():
            _replace_folder(draft, target)
        else:
            draft.replace(target)


@contextmanager
def atomic_set(folder: Path, name: str, earlier: Callable[[], list[Path]]) -> Iterator[Path]:
    """Yield a folder for drafts. If the block succeeds, they move into `folder`, and the `earlier` run's files go.

    The old files all go before the first new one comes, so that not even a kill leaves those of two runs together.
    Files go in the order of their names, and come in the opposite one.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with workspace(folder / f"{name} set") as work:
        (drafts := work / "drafts").mkdir()
        yield drafts
        targets = {draft: prepare_target(folder / draft.name) for draft in sorted(drafts.iterdir(), reverse=True)}
        for draft, target in targets.items():
            _make_ready(draft, target)
        for i, old in enumerate(sorted(filter(Path.exists, {*earlier(), *targets.values()}))):
            if old.is_symlink() and old.resolve() in targets.values():
                continue
            if old.is_dir() and not old.is_symlink():
                shutil.move(old, work / f"old{i}")
            else:
                old.unlink(missing_ok=True)
        for draft, target in targets.items():
            shutil.move(draft, target)


def _make_ready(draft: Path, target: Path) -> None:
    if draft.is_file():
        if is_zarr(target):
            raise IsADirectoryError(f"{target} is a zarr store, so a file does not replace it. Name another output.")
        flush(draft)
    if target.exists() and target.is_dir() == draft.is_dir():
        copy_access(target, draft)


def prepare_target(path: StrPath) -> Path:
    """Return where a write to `path` lands, with its folder made. Refuse what must not be replaced."""
    target = Path(path).resolve()
    if target.is_dir() and any(target.iterdir()) and not is_zarr(target):
        raise IsADirectoryError(f"{path} is a folder and not a zarr store, so it is not replaced. Name another output.")
    if Path(path).exists() and not (target.is_dir() or target.is_file()):
        raise OSError(f"{path} is a device or a pipe, so it is not replaced. Name a file.")
    target.parent.mkdir(parents=True, exist_ok=True)
    require_writable(target)
    require_writable(target.parent)
    return target


def _replace_folder(draft: Path, target: Path) -> None:
    """Replace a folder, which no rename can do at once: the old one steps aside first."""
    previous = draft.with_name(f"{draft.name}.previous")
    try:
        target.rename(previous)
        draft.rename(target)
    finally:
        if not target.exists():
            previous.rename(target)


def flush(file: Path) -> None:
    """Wait until a file is on disk. Network file systems report a lack of room only now."""
    with file.open("r+b") as stream:
        os.fsync(stream.fileno())


def copy_access(model: Path, path: Path) -> None:
    """Give `path` the permissions of `model` and, as far as this user may, its group, owner and access lists."""
    status = model.stat()
    if sys.platform != "win32":
        with suppress(OSError):
            os.chown(path, -1, status.st_gid)
            os.chown(path, status.st_uid, -1)
    with suppress(PermissionError):  # Some mounted shares have no permissions to set.
        path.chmod(stat.S_IMODE(status.st_mode))
    if sys.platform == "linux":
        with suppress(OSError):
            for name in os.listxattr(model):
                os.setxattr(path, name, os.getxattr(model, name))


def require_writable(path: Path) -> None:
    """Refuse what is read-only, which a rename would replace all the same."""
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(f"{path} is read-only. Make it writable, or write somewhere else.")


def require_room(target: Path, folder: Path, size: int) -> None:
    """Refuse to start on `target` unless `size` more bytes fit in `folder`."""
    usage = shutil.disk_usage(folder)
    # Some network file systems give their size as 0.
    if usage.total and usage.free < size:
        raise OSError(
            f"Writing {target} safely takes {size / 1e6:,.1f} MB of free space, and its disk has "
            f"{usage.free / 1e6:,.1f} MB. Nothing was changed. Make room, or use another disk."
        )


def reserve(file: Path, size: int) -> None:
    """Lengthen a file by `size` bytes of disk that are really its own, which tests quotas and limits as well."""
    with file.open("r+b") as stream:
        end = stream.seek(0, os.SEEK_END)
        stream.truncate(end + size)
        if sys.platform == "linux":
            try:
                os.posix_fallocate(stream.fileno(), end, size)
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):
                    raise


def is_zarr(path: Path) -> bool:
    """Whether `path` is the root of a zarr store."""
    return (path / "zarr.json").exists() or (path / ".zgroup").exists()


def is_vacant(path: Path) -> bool:
    """Whether there is nothing to lose at `path`: no file, an empty one, or an empty folder."""
    return not path.exists() or (not any(path.iterdir()) if path.is_dir() else path.stat().st_size == 0)


def files_in(folder: Path) -> Iterator[Path]:
    """Yield the files of a zarr store, also behind symbolic links."""
    for entry in folder.iterdir():
        if not entry.exists():
            raise FileNotFoundError(f"{entry} links to {entry.readlink()}, which does not exist.")
        if not entry.name.startswith(HIDDEN):
            yield from files_in(entry) if entry.is_dir() else [entry]


def write_table(table: pd.DataFrame, path: StrPath, *, index: bool = True) -> None:
    """Write a TSV atomically. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    table = table.reset_index() if index else table.copy(deep=False)
    for name in table.select_dtypes(exclude=["number", "bool"]):
        table[name] = table[name].astype("category").map(_as_text, na_action="ignore")
    with atomic(path) as draft:
        table.rename(columns=_as_text).to_csv(draft, sep="\t", index=False, float_format=number_as_text)


def number_as_text(value: float) -> str:
    """Round to six digits, but keep all of a number that is large enough to be a position."""
    return f"{value:.6g}" if abs(value) < 1e5 else f"{value:.15g}"


def _as_text(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value
