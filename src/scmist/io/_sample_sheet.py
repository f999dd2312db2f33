"""Turn a list, a pattern or a sample sheet into files and their annotations."""

import glob
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import h5py
import pandas as pd

from .._core.files import StrPath
from .._core.log import logger
from .._core.text import listing
from ._tables import (
    NAME_COLUMNS,
    ROW_NAMES,
    TableStart,
    are_row_numbers,
    find_column,
    find_table,
    is_remark,
    normal_name,
    read_columns,
    split_line,
    typed_columns,
    without_summaries,
)
from ._text import HEAD_BYTES, saved_lines

Files: TypeAlias = StrPath | Iterable[StrPath] | pd.DataFrame

FILE_COLUMNS = ("file", "path", "filename", "file_name", "filepath", "file_path")

FILE_SEPARATOR = ";"

# The columns that describe a file or its sequencing, in which the files of one sample differ as a matter of course.
_OF_A_FILE = re.compile(
    r"((seq|sequencing|sra|ena)_?)?(lane|run|flow_?cell|library|lib|srr|part|chunk|tech(nical)?_?rep(licate)?)"
    r"(_?(id|name|number|no|nr|accession|date))?|(fastq|bam|md5|sha256|checksum|file)(sum|_.*|[12])?"
)
_INDEXES = (".tbi", ".csi", ".gzi", ".idx")
_EXTENSIONS = re.compile(r"(?<=.)(\.(gz|bgz|txt|tsv|csv|cov|bismark|bed|bedgraph|bedmethyl|allc|cgmap|h5))+$", re.I)


def list_samples(files: Files) -> tuple[list[list[Path]], pd.DataFrame]:
    """Return the files of each cell or sample, and its row of `obs`."""
    if isinstance(files, pd.DataFrame):
        return _from_sheet(files, Path(), "The sample sheet")
    if isinstance(files, str | PathLike):
        path = Path(files).expanduser()
        if path.is_file() and not h5py.is_hdf5(path) and (sheet := _read_sheet(path)) is not None:
            return _from_sheet(sheet, path.parent, str(path))
        files = [files]
    paths = [path for entry in files for path in _expand(entry)]
    # macOS puts a ._ file beside each real one on a shared disk, and Path.glob lists those too.
    paths = [path for path in paths if not path.name.startswith("._")]
    _check_files(paths, "files")
    return [[path] for path in paths], pd.DataFrame({"file": [str(path) for path in paths]}, index=names_of(paths))


def _expand(entry: StrPath) -> list[Path]:
    path = Path(entry).expanduser()
    if path.exists() or not set(str(path)) & set("*?["):
        return [path]
    matches = map(Path, sorted(glob.glob(str(path), recursive=True)))  # noqa: PTH207 (the pattern may be absolute)
    paths = [match for match in matches if not match.is_dir() and match.suffix not in _INDEXES]
    if not paths:
        raise FileNotFoundError(f"No file matches {str(entry)!r}.")
    return paths


def _check_files(paths: list[Path], source: str) -> None:
    if not paths:
        raise ValueError(f"{source} lists no file.")
    if folders := [path for path in paths if path.is_dir()]:
        raise IsADirectoryError(f"{folders[0]} is a folder. Pass a pattern, such as {str(folders[0] / '*.gz')!r}.")
    if absent := [path for path in paths if not path.is_file()]:
        raise FileNotFoundError(f"{source} lists files that do not exist: {listing(absent)}.")
    # Not resolved, since links to one file under several names are made on purpose.
    names = pd.Index([str(path.absolute()) for path in paths])
    if names.has_duplicates:
        raise ValueError(f"{source} lists {listing(names[names.duplicated()].unique())} more than once.")


def name_of(path: Path) -> str:
    """Name a file without its extensions."""
    return _EXTENSIONS.sub("", path.name)


def names_of(paths: list[Path]) -> pd.Index:
    """Name files without their extensions, and with their folders where that alone tells them apart."""
    names = pd.Index([name_of(path) for path in paths])
    if names.is_unique:
        return names
    root = os.path.commonpath([path.absolute() for path in paths])
    full = pd.Index([path.absolute().relative_to(root).as_posix() for path in paths])
    names = pd.Index([_EXTENSIONS.sub("", name) for name in full])
    return names if names.is_unique else full


def _names_files(row: list[str]) -> bool:
    return any(normal_name(field) in FILE_COLUMNS for field in row)


def _names_files_by_spaces(row: list[str]) -> bool:
    return _names_files(row) and not is_remark(" ".join(row))


def _read_sheet(path: Path) -> pd.DataFrame | None:
    """Return a sample sheet, or None for another file, which may be too large to read at once."""
    fits = partial(_likeness_to_sheet, folder=path.parent)
    start = _find_header(saved_lines(path, HEAD_BYTES, fits=fits), path.parent)
    if start is None:
        return None
    sheet = read_columns(path, saved_lines(path, fits=fits), start)
    sheet = without_summaries(sheet, find_column(sheet, FILE_COLUMNS) or sheet.columns[0], path)
    if ROW_NAMES in sheet and are_row_numbers(sheet[ROW_NAMES]):
        sheet = sheet.drop(columns=ROW_NAMES)
    return typed_columns(
        sheet, start.separator, but=[find_column(sheet, FILE_COLUMNS), find_column(sheet, NAME_COLUMNS)]
    )


def _likeness_to_sheet(lines: list[str], folder: Path) -> int:
    """Rank the sheets of a workbook. Notes may explain the column ``file``, but name no file that exists."""
    start = _find_header(lines, folder)
    return 0 if start is None else 1 + _names_real_file(lines, start, folder)


def _names_real_file(lines: list[str], start: TableStart, folder: Path) -> bool:
    """Whether the first row below a header holds the path of a file."""
    first = split_line(next((line for line in lines[start.n_leading :] if not is_remark(line)), ""), start.separator)
    return any(os.path.isfile(_located(entry, folder)) for entry in first)  # noqa: PTH113 (any text may stand here)


def _find_header(lines: list[str], folder: Path) -> TableStart | None:
    """Find the row that heads a column of files. A title above it, such as ``File:,run 3``, may look the same."""
    found, skipped = None, 0
    # Spaces separate only where nothing else does, since a title may hold the word "file".
    while start := find_table(lines[skipped:], _names_files, separators="\t;,") or (
        None if found else find_table(lines[skipped:], _names_files_by_spaces)
    ):
        skipped += start.n_leading
        start = replace(start, n_leading=skipped)
        if _names_real_file(lines, start, folder):
            return start
        if not any(name.endswith(":") for name in start.header or ()):
            found = start
    return found


def _located(entry: object, folder: Path) -> Path:
    """Return the path that a sheet means, which may have been typed on Windows."""
    path = folder / os.path.expanduser(str(entry))  # noqa: PTH111 (pathlib fails on a label such as ~5)
    return path if os.path.exists(path) else folder / os.path.expanduser(str(entry).replace("\\", "/"))  # noqa: PTH110, PTH111


def _from_sheet(sheet: pd.DataFrame, folder: Path, source: str) -> tuple[list[list[Path]], pd.DataFrame]:
    file_column, name_column = find_column(sheet, FILE_COLUMNS), find_column(sheet, NAME_COLUMNS)
    if file_column is None:
        raise ValueError(f"{source} has no column 'file' with the paths. It has {listing(sheet.columns, 10)}.")
    for column in filter(None, (file_column, name_column)):
        empty = sheet[column].isna() | (sheet[column] == "")
        if empty.any():
            raise ValueError(f"{source}: {column!r} is empty in row {empty.idxmax()}. Fill it in or delete the row.")
    paths = [_located(entry, folder) for entry in sheet[file_column]]
    _check_files(paths, source)
    obs = sheet.drop(columns=[file_column, name_column], errors="ignore").assign(file=[str(path) for path in paths])
    if name_column is not None:
        names = pd.Index([str(name) for name in sheet[name_column]])
    else:
        names = names_of(paths) if pd.api.types.is_numeric_dtype(sheet.index) else sheet.index.astype(str)
    if names.is_unique:
        return [[path] for path in paths], obs.set_axis(names)
    samples: dict[str, list[Path]] = {}
    for name, path in zip(names, paths, strict=True):
        samples.setdefault(name, []).append(path)
    obs = _one_row_each(obs.set_axis(names), source)
    logger.info("%s names several files for %s, which are summed.", source, listing(names[names.duplicated()].unique()))
    return list(samples.values()), obs


def _one_row_each(obs: pd.DataFrame, source: str) -> pd.DataFrame:
    """Join the rows that share a name. They must agree, where they are filled in, on all that describes the sample."""
    rows = obs.groupby(level=0, sort=False)
    joined = rows.first()
    for column, n_values in rows.nunique().items():
        if n_values.max() <= 1:
            continue
        if not _OF_A_FILE.fullmatch(normal_name(column)):
            name = n_values.idxmax()
            raise ValueError(
                f"{source} gives several files the name {name!r}, but they differ in {column!r}: "
                f"{listing(obs.loc[name, column].dropna().unique())}. To sum them, make that column agree or delete "
                "it. To keep them apart, give each its own name, in a column 'cell' or 'sample'."
            )
        values = rows[column].apply(lambda own: FILE_SEPARATOR.join(map(str, own.dropna().unique())) or None)
        joined[column] = values if column == "file" else values.astype("category")
    return joined
