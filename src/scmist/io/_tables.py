"""Find where a table starts and what separates its fields, and read the tables that people type or save."""

import csv
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .._core.files import StrPath
from .._core.log import logger
from .._core.text import listing
from ._text import HEAD_LINES, existing_file, saved_lines
from ._values import ERROR_VALUE, is_number, typed

SEPARATORS = "\t;, "
ROW_NAMES = "row_names"
"""The name given to a first column without a heading, in which R and pandas write the names of rows."""
NAME_COLUMNS = ("cell", "cell_id", "cell_name", "sample", "sample_id", "sample_name", "id", "name", ROW_NAMES)

RowTest = Callable[[list[str]], bool]

_TOTAL_WORD = "(grand |sub-?)?(totals?|sum|mean|average|median)"
_TOTAL = re.compile(f"{_TOTAL_WORD}( .*|:)?", re.I)
SUMMARY_LINE = rf'(?i)^[\s",;]*{_TOTAL_WORD}[\s",;:]'
"""Matches a line that sums up the others, in Python and in polars."""
UNIT = r"(?i)units?:?|[(\[].*[)\]]|-*"


def is_remark(line: str) -> bool:
    """Whether a line is blank, a comment, or an instruction to a genome browser."""
    text = line.strip(f'{SEPARATORS}"\n')
    return not text or (text.startswith(("#", "track ", "track\t", "browser ")) and not re.match(ERROR_VALUE, text))


def is_total(labels: pd.Series) -> pd.Series:
    """Whether labels are those of the summary rows that people add below a table."""
    return labels.isin(list(filter(_TOTAL.fullmatch, labels.unique())))


def normal_name(name: object) -> str:
    """Return a column's name without the case, spacing and punctuation in which headers differ."""
    return "_".join(re.findall(r"[^\W_]+", str(name).lower()))


def holds_text(row: list[str]) -> bool:
    """Whether a row is a header, in a table that has a number in every other row."""
    return _is_filled(row) and not any(map(is_number, row))


def holds_number(row: list[str]) -> bool:
    """Whether a row is no header, in a table that has a number in every other row."""
    return _is_filled(row) and any(map(is_number, row))


def _is_filled(row: list[str]) -> bool:
    return len(row) > 1 and not is_remark(" ".join(row))


@dataclass(frozen=True)
class TableStart:
    """How a table starts."""

    separator: str
    header: list[str] | None
    """The names of the columns, with `ROW_NAMES` for a first column that has none."""
    n_leading: int
    """The number of lines above the first row, the header included."""


def find_table(
    lines: Sequence[str], is_header: RowTest | None, is_row: RowTest | None = None, *, separators: str = SEPARATORS
) -> TableStart | None:
    """Find the first line that some separator splits into a header or a row. Titles and comments may stand above it."""
    for number, line in enumerate(lines[:HEAD_LINES]):
        for separator in separators:
            fields = split_line(line, separator)
            if is_header and is_header(fields):
                if not fields[0] or _has_row_names(fields, lines[number + 1 : HEAD_LINES + 1], separator):
                    fields = [ROW_NAMES, *fields[not fields[0] :]]
                return TableStart(separator, fields, number + 1)
            if is_row and is_row(fields):
                return TableStart(separator, None, number)
    return None


def _has_row_names(header: list[str], lines: Sequence[str], separator: str) -> bool:
    """Whether each row starts with a name of its own that the header leaves out, as R's ``write.table`` has it."""
    lines = [line for line in lines[:20] if not is_remark(line)]
    rows = [split_line(line, separator) for line in lines]
    names = {row[0] for row in rows if len(row) == len(header) + 1}
    if len(names) < len(rows) or not any(row[-1] for row in rows) or header[0].startswith("#"):
        return False
    # Unquoted, the surplus may as well come from a decimal comma, or from a BED column that has no heading.
    return lines[0].startswith('"') or not (separator == "," or re.fullmatch(r"chr([0-9]+|[XYM])", rows[0][0], re.I))


def split_line(line: str, separator: str) -> list[str]:
    """Return the fields of one line, without quotes and padding."""
    return _cleaned(next(_reader([line], separator), []))


def read_rows(path: Path, lines: Sequence[str], separator: str, skip: int = 0) -> pd.DataFrame:
    """Return the fields as text, indexed by line number, without blank rows. Short rows are padded with ``""``."""
    reader = _reader(lines[skip:], separator, strict=True)
    # One list holds all fields, since a million lists would keep the garbage collector busy.
    fields, widths, numbers = [], [], []
    try:
        for row in map(_cleaned, reader):
            if any(row):
                fields += row
                widths.append(len(row))
                numbers.append(skip + reader.line_num)
    except csv.Error as error:
        raise ValueError(f"{path}, line {skip + reader.line_num}: {error}. Check the quotation marks.") from None
    is_given = np.arange(max(widths, default=0)) < np.array(widths)[:, None]
    table = np.full(is_given.shape, "", dtype=object)
    table[is_given] = np.array(fields, dtype=object)
    return pd.DataFrame(table, index=numbers, dtype=object, copy=False)


def _reader(lines: Iterable[str], separator: str, *, strict: bool = False) -> Any:
    trimmed = (line.strip(" \n") + "\n" for line in lines)
    return csv.reader(trimmed, delimiter=separator, skipinitialspace=True, strict=strict)


def _cleaned(row: list[str]) -> list[str]:
    return list(map(str.strip, row))


def read_columns(path: Path, lines: Sequence[str], start: TableStart) -> pd.DataFrame:
    """Return the rows below a header as text, indexed by line number, without those that are commented out."""
    assert start.header is not None
    header = start.header[: max(i for i, name in enumerate(start.header) if name) + 1]
    rows = read_rows(path, lines, start.separator, start.n_leading)
    rows = rows.reindex(columns=range(max(rows.shape[1], len(header))), fill_value="").astype(object)
    commented = rows[0].str.startswith("#") & ~rows[0].str.fullmatch(f"{ERROR_VALUE}|#[0-9A-Fa-f]{{6}}")
    if len(skipped := rows.loc[commented & (rows.iloc[:, 1:] != "").any(axis=1), 0]):
        logger.warning("%s: skipped %s, as rows that start with '#' are comments.", path, listing(skipped))
    rows = rows[~commented]
    if (beyond := (rows.iloc[:, len(header) :] != "").any(axis=1)).any():
        raise ValueError(
            f"{path}, line {beyond.idxmax()} has more fields than the header. "
            f"Name every column, and quote values that hold {start.separator!r}."
        )
    if any("/" in name for name in header):
        logger.warning("%s: '/' in column names became '_', because AnnData cannot store it.", path)
    names = {i: name.replace("/", "_") or f"column_{i + 1}" for i, name in enumerate(header) if name or rows[i].any()}
    table = rows[list(names)].rename(columns=names)
    if table.columns.has_duplicates:
        raise ValueError(f"{path} has several columns named {listing(table.columns[table.columns.duplicated()])}.")
    return table


@dataclass(frozen=True)
class Annotations:
    """A table of cells or samples, as text."""

    rows: pd.DataFrame
    separator: str

    def of(self, names: pd.Index) -> pd.DataFrame:
        """Return the rows of these names, typed by their values. Other rows, such as units, have no say in that."""
        is_named = self.rows.index.isin(names)
        return typed_columns(self.rows[is_named] if is_named.any() else self.rows, self.separator)


def read_annotations(path: StrPath) -> Annotations:
    """Read a table with a header, indexed by the names in its first column.

    If the first holds numbers and another is headed ``cell`` or the like, that has the names.
    """
    file = existing_file(path)
    lines = saved_lines(file, fits=_likeness_to_annotations)
    start = _find_annotations(lines)
    if start is None:
        raise ValueError(f"{file} holds no table. It needs a header, a column of names, and at least one more column.")
    table = read_columns(file, lines, start)
    if table.columns[0] == ROW_NAMES and table.shape[1] > 2 and are_row_numbers(table[ROW_NAMES]):
        table = table.drop(columns=ROW_NAMES)
    key = table.columns[0]
    if normal_name(key) not in NAME_COLUMNS and table[key].map(is_number).all():
        key = find_column(table, NAME_COLUMNS) or key
    table = without_summaries(table, key, file)
    if table.empty:
        raise ValueError(f"{file} has a header and no rows.")
    names = pd.Index(table.pop(key).tolist())
    if names.has_duplicates:
        raise ValueError(f"{file} has several rows named {listing(names[names.duplicated()].unique())}.")
    return Annotations(table.set_axis(names), start.separator)


def find_column(table: pd.DataFrame, candidates: tuple[str, ...]) -> str | None:
    """Return the column that has the first of some names, however it is spelled."""
    columns = {normal_name(column): column for column in table.columns}
    return next((columns[name] for name in candidates if name in columns), None)


def _likeness_to_annotations(lines: Sequence[str]) -> float:
    """Rank the sheets of a workbook. Notes may have two columns as well, but are shorter and name no cells."""
    if (start := _find_annotations(lines)) is None:
        return 0
    return np.inf if set(map(normal_name, start.header or ())) & set(NAME_COLUMNS) else len(lines)


def _find_annotations(lines: Sequence[str]) -> TableStart | None:
    # Any name may head a column, so the last rows say what a row looks like. R's header is one field shorter.
    body = [line for line in lines if not re.match(SUMMARY_LINE, line)]
    ending = find_table(body[::-1], _is_filled, separators=SEPARATORS[:-1]) or find_table(body[::-1], _is_filled)
    if ending is None:
        return None
    width = len(split_line(body[-ending.n_leading], ending.separator))

    def is_header(row: list[str]) -> bool:
        return len(row) >= width - 1 and any(row[width > 2 :]) and not is_remark(" ".join(row))

    return find_table(lines, is_header, separators=ending.separator)


def without_summaries(table: pd.DataFrame, key: str, path: Path) -> pd.DataFrame:
    """Leave out totals, and a row of units below the header. `key` is the column that each true row fills in."""
    if table.empty:
        return table
    is_unnamed = table[key].str.fullmatch(UNIT)
    is_summary = is_total(table[key]) | ((is_unnamed | table[key].map(is_number)) & is_total(table.iloc[:, 0]))
    is_summary |= is_unnamed & table.apply(is_total).any(axis=1)
    # Units stand above numbers, or in brackets. A row that only lacks its name has numbers there itself.
    first, rest = table.iloc[0], table[~is_summary].iloc[1:21]
    units = first[(first != "") & (first.str.fullmatch(UNIT) | rest.map(is_number).any())]
    if is_unnamed.iloc[0] and len(units) and not units.map(is_number).any():
        is_summary.iloc[0] = True
    if is_summary.any():
        logger.info("%s: line %s holds totals or units, and is left out.", path, listing(table.index[is_summary]))
    return table[~is_summary]


def are_row_numbers(names: pd.Series) -> bool:
    """Whether row names are only the numbers that R and pandas give to rows without names."""
    if not names.astype(str).str.fullmatch("0|[1-9][0-9]*").all():
        return False
    # A filtered table skips some numbers. Ids, such as donors from 101 or Entrez Gene's, lie higher.
    numbers = names.astype(float)
    return bool(numbers.min() < 100 and numbers.max() < 100 * len(names))


def typed_columns(table: pd.DataFrame, separator: str, *, but: Iterable[str | None] = ()) -> pd.DataFrame:
    """Return a table of text with each column as numbers, booleans or labels."""
    columns = {name: table[name] if name in but else typed(table[name], separator) for name in table.columns}
    return pd.DataFrame(columns, index=table.index)
