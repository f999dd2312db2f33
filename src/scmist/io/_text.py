"""Turn files into lines of text."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any, TextIO

import charset_normalizer
import fastexcel
import numpy as np
import polars as pl
from isal import igzip, isal_zlib

from .._core.files import StrPath
from .._core.log import logger

HEAD_LINES = 120
HEAD_BYTES = 2**16
# What Excel offers when it saves text.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")


def existing_file(path: StrPath) -> Path:
    """Return the path of a file, refusing a folder and a file that does not exist."""
    file = Path(path).expanduser()
    if file.is_dir():
        raise IsADirectoryError(f"{file} is a folder. Name a file.")
    if not file.exists():
        raise FileNotFoundError(f"{file} does not exist.")
    return file


def damaged(path: Path, cause: object) -> ValueError:
    """Return the error for a file that cannot be unpacked."""
    return ValueError(f"{path} is truncated or damaged ({cause}). Copy or make it again.")


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Open a plain or gzipped file that a program wrote. Failures to unpack or decode it name the file."""
    if path.suffix.lower() in _WORKBOOKS:
        raise ValueError(
            f"{path} is an Excel workbook. If it is a sample sheet, name its column of paths 'file'. Counts are read "
            "only from text, since a worksheet ends after 1,048,576 rows: use the original, or save it as text."
        )
    try:
        with _unpacked(path) as file:
            yield io.TextIOWrapper(file, encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8 text, plain or gzipped.") from None


def unpacked_bytes(path: Path) -> bytes:
    """Return all that a plain or gzipped file holds."""
    with _unpacked(path) as file:
        return file.read()


def head_lines(path: Path) -> list[str]:
    """Return the first lines of a file that a program wrote."""
    with open_text(path) as file:
        return list(islice(iter(lambda: file.readline(HEAD_BYTES), ""), HEAD_LINES))


def saved_lines(path: Path, n_bytes: int = -1, *, fits: Callable[[list[str]], Any] = bool) -> list[str]:
    """Return the lines of a file that a person saved, or of its first bytes.

    A workbook gives the first of its sheets that `fits` best: a number, or whether it fits at all.
    """
    if path.suffix.lower() in _WORKBOOKS:
        return _best_sheet(path, fits)
    with _unpacked(path) as file:
        data = file.read(n_bytes)
    # The first bytes may end inside a character.
    data = data.rstrip(bytes(range(128, 256))) if len(data) == n_bytes else data
    readings = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=np.inf)
    if not readings:
        raise ValueError(f"{path} is not text. Save it as UTF-8 text or as .xlsx.")
    # Almost any bytes are valid Windows-1252, and on a short table its reading of UTF-8 can score best.
    return _lines(str(min(readings, key=lambda reading: reading.encoding == "cp1252")))


def _lines(text: str) -> list[str]:
    return io.StringIO(text, newline=None).readlines()


@contextmanager
def _unpacked(path: Path) -> Iterator[IO[bytes]]:
    with path.open("rb") as file:
        try:
            yield igzip.IGzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file  # type: ignore[misc]
        except (EOFError, isal_zlib.error, igzip.BadGzipFile) as error:  # type: ignore[misc]
            raise damaged(path, error) from None


def _best_sheet(path: Path, fits: Callable[[list[str]], Any]) -> list[str]:
    options: dict[str, Any] = {"infer_schema_length": 0, "drop_empty_rows": False, "raise_if_empty": False}
    try:
        tables = pl.read_excel(path, sheet_id=0, has_header=False, **options)
    except fastexcel.FastExcelError as error:
        raise damaged(path, str(error).splitlines()[0]) from None
    sheets = {name: _lines(cells.write_csv(separator="\t", include_header=False)) for name, cells in tables.items()}
    scores = {name: fit if isinstance(fit := fits(lines), int | float) else bool(fit) for name, lines in sheets.items()}
    best = max(scores, key=scores.__getitem__)
    if best != next(iter(sheets)):
        logger.info("%s: reading the sheet %r, since those before it hold no such table.", path, best)
    return sheets[best]
