"""Check the first lines of a file against its format, and find where its columns are."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import median_low

from .._core.text import listing
from ._contexts import refuse_other_context
from ._formats import FORMATS, LOOK_ALIKES, SCALEBIO_BARCODE, SKIP, Format, missing_roles
from ._tables import SUMMARY_LINE, find_table, holds_number, holds_text, is_remark, normal_name
from ._text import head_lines

_SHEET_HINT = "If it is a sample sheet, name its column of paths 'file'."


@dataclass(frozen=True)
class Layout:
    """How one file is laid out."""

    columns: tuple[str, ...]
    """The role of every column."""
    separator: str
    separator_pattern: str
    """Matches a separator with its padding."""
    n_leading: int
    """The number of lines above the first site."""
    n_upstream: int
    """The number of bases that the context column gives before the cytosine."""
    has_motifs: bool
    """Whether modkit has added a motif to each code, as it does when it is given several."""

    @property
    def has_contexts(self) -> bool:
        """Whether each row says what its context is."""
        return self.has_motifs or "context" in self.columns


def find_layout(path: Path, format: Format, contexts: Sequence[str]) -> Layout | None:
    """Return the layout of a file, or None if it lists no site."""
    lines = head_lines(path)
    if all(map(is_remark, lines)):
        return None
    # A format's own header may stand below titles that have columns too.
    start = (
        find_table(lines, lambda row: row[:1] != ["#"] and not missing_roles(_roles(format, row)))
        if format.header
        else None
    )
    start = start or find_table(lines, holds_text, holds_number)
    if start is None:
        raise ValueError(f"{path} does not fit format {format.name!r}: it has only one column. {_SHEET_HINT}")
    separator, header = start.separator, start.header
    while header and not header[-1]:
        header = header[:-1]
    is_summary = re.compile(SUMMARY_LINE).match
    body = [
        line.replace('"', "").strip(f" \n{separator}")
        for line in lines[start.n_leading :]
        if not (is_remark(line) or is_summary(line))
    ]
    pattern = f" *{separator} *"
    # A name may hold a space, but older modkit files separate their last columns by spaces.
    if body and len(re.split(pattern, body[0])) < (len(header) if header else len(format.columns) - format.n_optional):
        pattern += "| +"
    rows = [re.split(pattern, line) if " " in line else line.split(separator) for line in body]
    columns = _by_name(path, format, header, rows) if format.header else _by_position(path, format, header, rows)
    if not rows:
        return None
    # Ragged rows are left to the parser, which names their line.
    fields = dict(zip(columns, zip(*(row for row in rows if len(row) == len(columns)), strict=True), strict=False))
    if "end" in fields:
        _refuse_wide_rows(path, format, fields)
    _refuse_counting_from_zero(path, format, lines[0], fields)
    has_motifs = any("," in code for code in fields.get("code", ()))
    n_upstream = _count_upstream(fields.get("context", ()))
    layout = Layout(columns, separator, pattern, start.n_leading, n_upstream, has_motifs)
    if not layout.has_contexts:
        if len(contexts) > 1:
            raise ValueError(f"{path} records no context, so it cannot give {listing(contexts)}. Read one at a time.")
        refuse_other_context(path, lines[0], contexts[0])
    return layout


def _by_position(path: Path, format: Format, header: list[str] | None, rows: list[list[str]]) -> tuple[str, ...]:
    n_columns = len(rows[0] if rows else header or ())
    if format.n_optional and format.fits(n_columns):
        n_columns = min(max(map(len, rows), default=n_columns), len(format.columns))
    if not format.fits(n_columns):
        alike = [
            name for name, other in FORMATS.items() if other.fits(n_columns) and bool(other.header) == bool(header)
        ]
        n_usual = len(format.columns) - format.n_optional
        hint = LOOK_ALIKES.get(n_columns, f"It may be {listing(alike)}." if alike else "")
        raise ValueError(
            f"{path} has {n_columns} columns, but format {format.name!r} has {n_usual}. "
            f"{_SHEET_HINT if header and not alike else hint}".strip()
        )
    return (*format.columns, *[SKIP] * n_columns)[:n_columns]


def _roles(format: Format, header: list[str]) -> list[str]:
    roles = {normal_name(name): role for name, role in format.header.items()} | {"chrom": "chrom"}
    return [roles.get(normal_name(name), SKIP) for name in header]


def _by_name(path: Path, format: Format, header: list[str] | None, rows: list[list[str]]) -> tuple[str, ...]:
    columns = _roles(format, header or [])
    if missing_roles(columns):
        hint = (
            _SHEET_HINT if header else f"For these columns without a header, pass format={','.join(format.columns)!r}."
        )
        if not header and len(rows[0]) == 4:
            hint = f"{LOOK_ALIKES[4]} {hint}"
        raise ValueError(f"{path} lacks the header of format {format.name!r} ({' '.join(format.header)}). {hint}")
    if "methylated" in columns:
        columns = [SKIP if role == "call" else role for role in columns]
    return tuple(columns)


def _refuse_counting_from_zero(path: Path, format: Format, first_line: str, fields: dict[str, tuple[str, ...]]) -> None:
    """Refuse the files that have the columns of Bismark or ALLC, which count from 1, but show that they do not."""
    if format.name == "allc" and SCALEBIO_BARCODE.search(path.name):
        sign, right = "is named by a ScaleBio barcode", "scalemethyl_allc"
    elif format.name != "bismark":
        return
    elif re.match(r'track type="?bedGraph', first_line):
        sign, right = "starts with a bedGraph track line", "methyldackel"
    elif re.search(r"[._]zero\.cov", path.name, re.I):
        sign, right = "is named .zero.cov", "methyldackel"
    elif _overlap(fields):
        sign, right = "has rows that start where the row before them ends", "methyldackel"
    elif _spans_one_base(fields) and re.search(r"\.(bedgraph|bdg|bg)(\.b?gz)?$", path.name, re.I):
        sign, right = "is named as a bedGraph", "methyldackel"
    elif _spans_one_base(fields) and _cuts_percents(fields):
        sign, right = "has MethylDackel's ends and its percents, cut to whole numbers", "methyldackel"
    else:
        return
    raise ValueError(
        f"{path} {sign}, so it counts from 0, but format {format.name!r} counts from 1. Pass format={right!r}."
    )


def _spans_one_base(fields: dict[str, tuple[str, ...]]) -> bool:
    """Whether rows end past their start, as BED's do. So do Bismark's merged CpGs."""
    return bool(fields) and all(start != end for start, end in zip(fields["pos"], fields["end"], strict=True))


def _cuts_percents(fields: dict[str, tuple[str, ...]]) -> bool:
    """Whether percents are whole, and some are lower than rounding would make them. Bismark writes decimals."""
    rows = list(zip(fields["percent"], fields["methylated"], fields["unmethylated"], strict=True))
    if not all(field.isdecimal() for row in rows for field in row):
        return False
    return any(0.5 < 100 * int(m) / max(1, int(m) + int(u)) - int(percent) < 1 for percent, m, u in rows)


def _overlap(fields: dict[str, tuple[str, ...]]) -> bool:
    """Whether rows of two bases share one, which merged CpGs cannot."""
    rows = zip(*(fields.get(role, ()) for role in ("chrom", "pos", "end")), strict=True)
    return any(a[0] == b[0] and a[1] != a[2] == b[1] != b[2] for a, b in pairwise(rows))


def _refuse_wide_rows(path: Path, format: Format, fields: dict[str, tuple[str, ...]]) -> None:
    """Refuse a file whose rows are wider than a site. A few may be: a CpG can span a deletion."""
    first, widest = ("pos", 1) if "pos" in fields else ("start", 3)
    pairs = zip(fields[first], fields["end"], strict=True)
    widths = [int(end) - int(start) for start, end in pairs if start.isdecimal() and end.isdecimal()]
    if widths and (width := median_low(widths)) > widest:
        cause = "count from 0: pass format='methyldackel'" if width <= 3 else "hold regions, and not sites"
        raise ValueError(
            f"{path} does not fit format {format.name!r}: rows end {width} bases past their start. It seems to {cause}."
        )


def _count_upstream(contexts: Sequence[str]) -> int:
    """Find the place that holds a C in every context. Callers write two bases after it unless told otherwise."""
    contexts = [context.upper() for context in contexts if context != "--"]
    usual = max(0, max(map(len, contexts), default=0) - 3)
    return next((i for i in (usual, *range(usual)) if all(context[i : i + 1] == "C" for context in contexts)), 0)
