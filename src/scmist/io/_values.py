"""Turn the text of a table's column into numbers, booleans or labels."""

import re
import unicodedata
from functools import lru_cache

import numpy as np
import pandas as pd
import polars as pl

from .._core.columns import MISSING, find_slip, tidy_labels
from .._core.log import logger
from .._core.text import listing
from .._genome.coordinates import MAX_POSITION

ERROR_VALUE = r"#(N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!)"
"""What a spreadsheet leaves of a failed formula. A row that starts so is no comment."""

_THOUSANDS_MARK = "[, '\u00a0\u202f]"
_THOUSANDS = re.compile(rf"(?<=[0-9]){_THOUSANDS_MARK}(?=[0-9]{{3}}(?![0-9]))")
_GROUPED_COORDINATE = rf"^\+?[0-9]+({_THOUSANDS_MARK}[0-9]{{3}})+(\.[0-9]*)?$"
_DOUBTFUL_COORDINATE = r"^([0-9]{1,3}\.000|[0-9]\.([0-9]{2}E\+0[3-9]|[0-9]{5}[eE]\+0[6-9]))$"
# Not 001 or a 16-digit barcode: those are labels.
_NUMBER = r"[+-]?((0|[1-9][0-9]{0,14})(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,3})?"
_GROUPED = r"[+-]?[1-9][0-9]{{0,2}}({mark}[0-9]{{3}})+({point}[0-9]+)?"
_WELL = r"[0-9]+E[0-9]+"
# Among labels these may name a group, but among numbers they stand for a gap. "none" would be a dose.
_NO_NUMBER = ["-", "--", "\u2013", "\u2014", ".", "?", "null", "unknown", "missing", "#value!", "#div/0!"]


def is_number(text: str) -> bool:
    """Whether a field spells a number."""
    try:
        float(_THOUSANDS.sub("", text))
    except ValueError:
        return False
    return True


@lru_cache(2**16)
def as_chromosome(name: str) -> str | None:
    """Undo that spreadsheets and pandas take a chromosome for a number. Return None for a gap or an error value."""
    name = unicodedata.normalize("NFKC", name).strip()
    if name in MISSING or re.match(ERROR_VALUE, name):
        return None
    return str(int(float(name))) if re.fullmatch(r"[0-9]+\.0+|[0-9](\.[0-9])?[eE]\+0[01]", name) else name


def as_coordinates(values: pd.Series, lowest: int) -> pd.Series:
    """Return whole numbers from `lowest` to `MAX_POSITION`, with NaN for anything else.

    ``12,000`` is as browsers show it, but ``12.000`` is ambiguous, and Excel's ``1.23E+08`` has lost its last digits.
    """
    if pd.api.types.is_numeric_dtype(values):
        numbers = values.astype(float)
    else:
        text = pl.Series(list(map(str, values.to_numpy())), dtype=pl.String).str.strip_chars()
        plain = text.str.replace_all(_THOUSANDS_MARK, "").zip_with(text.str.contains(_GROUPED_COORDINATE), text)
        parsed = plain.cast(pl.Float64, strict=False).set(text.str.contains(_DOUBTFUL_COORDINATE), None)
        numbers = pd.Series(parsed.to_numpy(), values.index)
    return numbers.where((numbers % 1 == 0) & numbers.between(lowest, MAX_POSITION))


def typed(column: pd.Series, separator: str) -> pd.Series:
    """Return a column of text as numbers or booleans if nothing is lost by it, and as categories otherwise."""
    present = column[~column.isin(MISSING)]
    if (numbers := _numbers(present, separator)) is not None:
        is_complete = len(numbers) == len(column)
        return (numbers if is_complete or numbers.dtype == float else numbers.astype("Int64")).reindex(column.index)
    if len(present) == len(column) and present.str.lower().isin(["true", "false"]).all():
        return present.str.lower() == "true"
    labels = tidy_labels(column)
    if slip := find_slip(labels.categories):
        logger.warning("Column %r keeps %s apart. Spell them alike before a fit.", column.name, listing(slip))
    return pd.Series(labels.reorder_categories(sorted(labels.categories)), column.index)


def _numbers(text: pd.Series, separator: str) -> pd.Series | None:
    is_gap = text.str.lower().isin(_NO_NUMBER)
    # Beside one or two numbers, "null" or "-" is more likely a group.
    if text[~is_gap].nunique() > 2:
        text = text[~is_gap]
    if text.str.fullmatch(_WELL).all():
        return None
    spelled = _with_decimal_point(text.str.normalize("NFKC").str.replace("\u2212", "-"), separator)
    fits = spelled.str.fullmatch(_NUMBER)
    if not fits.all():
        if fits.mean() > 0.5:
            logger.warning("Column %r is read as labels, because %s is no number.", text.name, listing(text[~fits]))
        return None
    numbers = spelled.astype(float)
    is_whole = (numbers % 1 == 0) & (numbers.abs() < 2**53)
    # 1.1 beside 1.10 numbers the tenth mouse of a litter, where every value has such a form and none ends in .0.
    if (
        not is_whole.any()
        and numbers.nunique() < spelled.nunique()
        and spelled.str.fullmatch(r"\d+\.([1-9]|1\d)").all()
    ):
        return None
    # pandas writes plates as 1.0 and 2.0 once one is missing. They give themselves away by repeating or by counting up.
    sizes = numbers.value_counts()
    are_ids = sizes.median() > 1 or numbers.max() - numbers.min() == len(sizes) - 1
    is_counted = are_ids or not spelled.str.contains(".", regex=False).any()
    return numbers.astype(np.int64) if is_whole.all() and is_counted else numbers


def _with_decimal_point(text: pd.Series, separator: str) -> pd.Series:
    """Return numbers without marks between thousands and with a decimal point, refusing what can be read both ways."""
    is_spaced = text.str.fullmatch(_GROUPED.format(mark="[ ']", point="[.,]"))
    text = text.mask(is_spaced, text.str.replace("[ ']", "", regex=True))
    # With semicolons between the fields, a point may as well stand between thousands.
    is_marked = text.str.contains("[,.]" if separator == ";" else ",")
    if not is_marked.any():
        return text
    english = text.mask(text.str.fullmatch(_GROUPED.format(mark=",", point=r"\.")), text.str.replace(",", ""))
    is_grouped = text.str.fullmatch(_GROUPED.format(mark=r"\.", point=","))
    continental = text.mask(is_grouped, text.str.replace(".", "")).str.replace(".", "?").str.replace(",", ".")
    readings = [reading for reading in (english, continental) if reading.str.fullmatch(_NUMBER).all()]
    # Where the comma is the decimal mark, spreadsheets do not separate fields by it.
    if len(readings) == 2 and separator != ",":
        line = is_marked.idxmax()
        raise ValueError(
            f"Column {text.name!r} holds {text[line]!r} in line {line}, which may be {english[line]} or "
            f"{continental[line]}. Save it as .xlsx, or as CSV with commas and no mark between thousands."
        )
    # A column that is typed by hand may have 1.5 beside 2,5.
    return (
        readings[0] if readings else text.mask(text.str.fullmatch(r"-?[0-9]+,[0-9]{1,2}"), text.str.replace(",", "."))
    )
