"""Work out what the columns of a BED file or a table of regions hold."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from .._core.access import SYMBOL
from .._core.columns import MISSING
from .._core.log import logger
from .._core.text import listing
from .._genome.tables import LOCATION
from ._tables import (
    ROW_NAMES,
    UNIT,
    TableStart,
    are_row_numbers,
    find_table,
    is_remark,
    is_total,
    normal_name,
    read_rows,
)
from ._text import HEAD_BYTES, saved_lines
from ._values import ERROR_VALUE, as_coordinates, is_number

MAX_BED_SCORE = 1000
BED_COLUMNS = 6
"""Those that are read."""
LARGE_BYTES = 2**16
CHECKED = "zero_based"
"""In the ``attrs`` of regions that were read already, so that they are never shifted again."""

_COMMENT = re.compile(rf"(?!{ERROR_VALUE})#|(track|browser)(\s|$)")
# As BioMart's site and the R package biomaRt name them. Both count from 1.
_BIOMART = ("gene_{}_bp", "{}_position", "transcript_{}_bp", "transcript_{}", "exon_region_{}_bp", "exon_chrom_{}")
# featureCounts' table of regions, which counts from 1 too.
_SAF = ["geneid", "chr", "start", "end", "strand"]
# Columns of methylKit's tiles and regions, which count from 1.
_METHYLKIT = {"numcs", "numcs1", "meth_diff"}
# As people head them, which leaves open how they count.
_TYPED = ("{}_bp", "{}_pos", "{}_position_bp", "{}_coordinate", "region_{}", "region_{}_bp")
_STATED = {"{}_0_based": False, "{}_1_based": True}
_SIDES = ("{}", "chrom{}", "chrom_{}", "tx{}", "geno{}", *_BIOMART, *_TYPED, *_STATED)
# As genome browsers show a region.
_LOCUS = (
    r"(?P<chrom>[^\s:,;]+): ?(?P<start>[0-9][0-9,]*) ?(?:[-\u2013]|\.\.) ?(?P<end>[0-9][0-9,]*)(?::(?P<strand>[-+*]))?"
)
# Tiles this wide, or steps this long, don't fall on a grid by chance.
_MIN_TILE = 50
_SPELLINGS = {
    "chrom": [
        "chrom",
        "chr",
        "chromosome",
        "seqname",
        "seqnames",
        "chromosome_name",
        "chromosome_scaffold_name",
        "contig",
        "genoname",
    ],
    "start": [side.format("start") for side in _SIDES],
    "end": [side.format(word) for word in ("end", "stop") for side in _SIDES],
    "strand": ["strand"],
    "name": [
        ROW_NAMES,
        *["gene_id", "ensembl_gene_id", "gene_stable_id", "gene_stable_id_version", "ens_id", "geneid", "id", "name"],
    ],
    SYMBOL: [SYMBOL, "gene_name", "symbol", "external_gene_name", "hgnc_symbol", "mgi_symbol", "name2"],
    "gene_type": ["gene_type", "gene_biotype"],
}


def read_intervals(path: Path) -> pd.DataFrame:
    """Return the rows as text, indexed by line number. Without a header, the columns are numbered."""
    if (plain := _read_plain_bed(path)) is not None:
        return plain
    lines = saved_lines(path, fits=_find_start)
    start = _find_start(lines)
    if start is None:
        raise ValueError(
            f"{path} holds no regions: it is not GTF, not BED, and has no header with 'chrom', 'start' and 'end'."
        )
    if not find_table(lines, _is_header, _is_interval):
        return _read_loci(path, lines, start)
    if start.header:
        rows = read_rows(path, lines, start.separator, start.n_leading)
        rows = rows.reindex(columns=range(len(start.header)), fill_value="").astype(object)
        rows.columns = [name.replace("/", "_") for name in start.header]
        rows = rows.drop(columns="", errors="ignore")
        roles = _columns_by_role(rows.columns)
        if (
            len(rows)
            and re.fullmatch(UNIT, rows[[roles["chrom"]]].iloc[0, 0])
            and not any(map(is_number, rows.iloc[0]))
        ):
            rows = rows.iloc[1:]
        chrom = rows.loc[:, [roles["chrom"]]].iloc[:, 0]
    else:
        # With no header to mark the start, a broken first row must not pass for a title.
        rows = read_rows(path, lines, start.separator)
        above = rows.loc[: start.n_leading]
        rows = rows.drop(above.index[(above[1] == "") & ~above[2].map(is_number).astype(bool)])
        chrom = rows[0]
    first = rows.iloc[:, 0]
    is_summary = is_total(chrom) | (is_total(first) & (chrom == ""))
    is_comment = first.isin(list(filter(_COMMENT.match, first.unique())))
    return rows[~(is_comment | is_summary)]


def _read_plain_bed(path: Path) -> pd.DataFrame | None:
    """Read a large BED file as programs write it, many times faster. Anything else is left to the careful reader."""
    if path.stat().st_size < LARGE_BYTES:
        return None
    first = "".join(saved_lines(path, HEAD_BYTES)[:1]).split("\t")
    if not _is_interval(first):
        return None
    types = {str(i): pl.Int64 if i in (1, 2) else pl.String for i in range(len(first))}
    try:
        rows = pl.read_csv(path, separator="\t", has_header=False, schema=types, quote_char=None, glob=False)
    except (OSError, pl.exceptions.PolarsError):
        return None
    if any(rows.null_count().row(0)):
        return None
    columns: dict[int, Any] = {i: rows[str(i)].to_numpy() for i in (1, 2)}
    for i in {0, *range(3, min(len(first), BED_COLUMNS))}:
        labels = rows[str(i)].unique(maintain_order=True)
        if labels.str.contains(r'^\s|\s$|"').any():
            return None
        if i > 0 and 2 * len(labels) > len(rows):  # Categories of ids would cost more than all the rest.
            columns[i] = rows[str(i)].to_numpy()
            continue
        codes = rows[str(i)].cast(pl.Enum(labels)).to_physical().to_numpy()
        columns[i] = pd.Categorical.from_codes(codes, labels.to_list())
    names = pd.Series(columns[0].categories)
    if is_total(names).any() or names.str.match(_COMMENT).any():
        return None
    return pd.DataFrame(dict(sorted(columns.items())), pd.RangeIndex(1, len(rows) + 1), copy=False)


def _find_start(lines: list[str]) -> TableStart | None:
    return find_table(lines, _is_header, _is_interval) or find_table(lines, None, _holds_locus)


def _holds_locus(row: list[str]) -> bool:
    return not is_remark(" ".join(row)) and any(re.fullmatch(_LOCUS, field) for field in row)


def _read_loci(path: Path, lines: list[str], start: TableStart) -> pd.DataFrame:
    """Read rows that give a region in one field, under the header that stands just above them, if one does."""
    rows = read_rows(path, lines, start.separator)
    rows = rows[~(rows[0].map(is_remark) & (rows[0] != "")) & ~is_total(rows[0])]
    above, rows = rows.loc[: start.n_leading], rows.loc[start.n_leading + 1 :]
    column = rows.iloc[0].str.fullmatch(_LOCUS).idxmax()
    # A first region that is mistyped must not pass for a header.
    for line, text in above.loc[above[column].str.match(r"\S+: ?[0-9]"), column].items():
        raise ValueError(f"{path}, line {line}: {text!r} is not of the form chr1:100-200.")
    if (is_broken := ~rows[column].str.fullmatch(_LOCUS)).any():
        line = is_broken.idxmax()
        raise ValueError(f"{path}, line {line}: {rows.loc[line, column]!r} is not of the form chr1:100-200.")
    if len(above) and above.iloc[-1, 1:].any():
        names = {i: name.replace("/", "_") or ROW_NAMES for i, name in above.iloc[-1].items() if name or i == 0}
    else:
        names = dict.fromkeys([i for i in rows.columns if i != column][:1], "name")
        names = {i: "strand" if rows[i].isin(["+", "-"]).all() else name for i, name in names.items()}
    names = names | {column: "locus"}
    return rows[list(names)].rename(columns=names)


def _locus_column(table: pd.DataFrame) -> object | None:
    """Return the column of a table without coordinates that holds ``chr1:100-200`` in every row."""
    if table.empty or _is_bed(table) or set(LOCATION) <= set(_columns_by_role(table.columns)):
        return None
    return next((name for name, values in table.items() if values.astype(str).str.fullmatch(_LOCUS).all()), None)


def _is_bed(table: pd.DataFrame) -> bool:
    return pd.api.types.is_integer_dtype(table.columns) and table.shape[1] >= len(LOCATION)


def _columns_by_role(columns: Iterable[str]) -> dict[str, str]:
    names = {normal_name(column): column for column in columns}
    found = {role: [names[name] for name in spellings if name in names] for role, spellings in _SPELLINGS.items()}
    return {role: columns[0] for role, columns in found.items() if columns}


def _is_header(row: list[str]) -> bool:
    # A comment such as "# columns: chrom start end" is no header, since its first words head nothing.
    return set(LOCATION) <= set(_columns_by_role(row)) and row[0] != "#"


def _is_interval(row: list[str]) -> bool:
    return len(row) >= 3 and not is_remark(row[0]) and is_number(row[1]) and is_number(row[2])


def counts_from_one(table: pd.DataFrame, regions: pd.DataFrame, *, is_named_bed: bool) -> bool | None:
    """Whether a table counts from 1 and includes both ends, or None if nothing settles it.

    `regions` is the table with its standard columns.
    """
    names = [normal_name(name) for name in table.columns]
    heading = normal_name(_columns_by_role(table.columns).get("start", ""))
    for side, is_one_based in (dict.fromkeys(_BIOMART, True) | _STATED).items():
        if heading == side.format("start"):
            return is_one_based
    if names[: len(_SAF)] == _SAF:
        return True
    is_open = heading in [side.format("start") for side in _TYPED] or _locus_column(table) is not None
    if table.attrs.get(CHECKED) and not is_open:
        return False
    start, end = (as_coordinates(regions[side], 0).to_numpy() for side in ("start", "end"))
    for i in (i for i, name in enumerate(names) if name in ("width", "length", "width_bp", "length_bp", "size_bp")):
        extra = np.unique(as_coordinates(table.iloc[:, i], 0).to_numpy() - (end - start)).tolist()
        if extra in ([0], [1]):
            return extra == [1]
    if (start == 0).any() or np.isnan(start + end).any():
        return False
    if _METHYLKIT & set(names) and {"chr", "strand"} <= set(names):
        return True
    if _are_tiles(start - 1, end):
        if not is_named_bed:
            return True
        logger.warning("BED counts from 0, but these tiles look as if they count from 1. If so, pass one_based=True.")
    return None if is_open and not (end[:-1] == start[1:]).any() else False


def _are_tiles(start: np.ndarray, end: np.ndarray) -> bool:
    """Whether 0-based regions lie on a grid and have one width, but for a few at the ends of chromosomes."""
    width = (end - start).astype(np.int64)
    if len(start) == 0 or np.ptp(start) == 0 or 2 * np.count_nonzero(width == width.max()) <= len(width):
        return False
    return np.gcd.reduce(start.astype(np.int64), initial=width.max()) >= _MIN_TILE


def standard_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Rename the columns to ``chrom``, ``start``, ``end`` and, where there are such, ``strand``, ``name`` and more."""
    if _is_bed(table):
        return _bed_columns(table)
    if table.columns.has_duplicates:
        raise ValueError(
            f"The regions have several columns named {listing(table.columns[table.columns.duplicated()])}."
        )
    if (locus := _locus_column(table)) is not None:
        parts = table[locus].astype(str).str.extract(_LOCUS).dropna(axis=1, how="all").fillna(".")
        table = table.drop(columns=locus).assign(**{name: values.to_numpy() for name, values in parts.items()})
    table = table.rename(columns={"Unnamed: 0": ROW_NAMES})
    if ROW_NAMES in table and are_row_numbers(table[ROW_NAMES]):
        table = table.drop(columns=ROW_NAMES)
    roles = _columns_by_role(table.columns)
    if absent := [name for name in LOCATION if name not in roles]:
        raise ValueError(f"The regions have no column {listing(absent)}. They have {listing(table.columns, 10)}.")
    if not pd.api.types.is_numeric_dtype(table.index):
        roles.pop("name", None)
    elif "name" in roles:
        table = table.rename(columns={"name": "label"} if roles["name"] != "name" else {})
    return table.rename(columns={column: role for role, column in roles.items()})


def _bed_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Name the columns of BED, of a bedGraph, or of scNMT's variant with the strand fourth and the id fifth."""

    def holds_strands(i: int) -> bool:
        strands, blanks = {"+", "-", "*"}, {".", ""}
        if i >= table.shape[1] or not set(table.iloc[:1, i]) <= strands | blanks:
            return False
        values = set(table.iloc[:, i].unique()) - blanks
        return bool(values) and values <= strands

    _refuse_row_numbers(table)
    positions = {"strand": 3, "name": 4} if holds_strands(3) else {"name": 3, "strand": 5 if holds_strands(5) else None}
    positions = {"chrom": 0, "start": 1, "end": 2} | positions
    regions = pd.DataFrame({role: table.iloc[:, i] for role, i in positions.items() if i in range(table.shape[1])})
    if "name" in regions and _are_scores(regions["name"], is_bed6=holds_strands(5)):
        regions["score"] = _as_scores(regions.pop("name"))
    return regions


def _as_scores(column: pd.Series) -> pd.Series:
    return pd.to_numeric(column.astype(str).str.replace(",", "."), errors="coerce")


def _are_scores(column: pd.Series, *, is_bed6: bool) -> bool:
    """Whether a BED file's names are measurements. Whole numbers may also be ids, such as Entrez Gene's."""
    present = column[~column.isin([*MISSING, "."])]
    # Most files hold names, which their first row shows.
    if present.empty or _as_scores(present.iloc[:1]).hasnans or (numbers := _as_scores(present)).hasnans:
        return False
    are_ids = (numbers % 1 == 0).all() and (is_bed6 or (numbers.is_unique and numbers.max() > MAX_BED_SCORE))
    return not are_ids


def _refuse_row_numbers(table: pd.DataFrame) -> None:
    """Refuse R's row numbers before numbered chromosomes, which without a header would pass for BED."""
    if table.shape[1] < 4 or table.iloc[:, 0].nunique(dropna=False) < len(table):
        return
    row, chrom, start, end = (pd.to_numeric(table.iloc[:, i], errors="coerce") for i in range(4))
    if (
        len(row)
        and (row == np.arange(1, len(row) + 1)).all()
        and (chrom.between(1, 99) & start.between(1000, end)).all()
    ):
        raise ValueError(
            "The regions seem to start with row numbers, before the chromosome. "
            "Add a header, or write them from R with row.names = FALSE."
        )
