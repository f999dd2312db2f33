"""Stream large text files through polars."""

import codecs
from collections.abc import Mapping
from pathlib import Path

import polars as pl

from ._text import HEAD_BYTES, damaged, open_text, unpacked_bytes
from ._values import ERROR_VALUE

_BGZIP_START = b"BC\x02\x00"
_BGZIP_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")


def line_end(path: Path) -> str:
    """Return the character that ends the lines of a file: LF, or CR as Excel for Mac has it."""
    with open_text(path) as text:
        text.readline(HEAD_BYTES)
        return "\r" if text.newlines == "\r" else "\n"


def scan_lines(path: Path) -> pl.LazyFrame:
    """Return the `text` of each line that is no remark, and its `line` number."""
    lines = pl.scan_csv(
        path,
        schema={"text": pl.String},
        has_header=False,
        separator="\0",
        quote_char=None,
        eol_char=line_end(path),
        encoding="utf8-lossy",
        row_index_name="line",
        row_index_offset=1,
        glob=False,
    )
    is_remark = pl.col("text").str.contains(r'^[\s",;]*($|#|(track|browser)\s)')
    return lines.filter(~is_remark | pl.col("text").str.contains(f"^{ERROR_VALUE}"))


def scan_fields(
    path: Path, types: Mapping[str, type[pl.DataType]], separator_pattern: str, n_optional: int = 0
) -> pl.LazyFrame:
    """Split lines leniently, beside their `line` and `text`: quotes, padding and ``3.0`` for 3 do no harm.

    A field that cannot be read becomes null, and `has_all_fields` says whether a line has the right number of them.
    """
    text = pl.col("text").str.replace_all('"', "", literal=True).str.strip_chars_start(" ")
    fields = text.str.replace_all(separator_pattern, "\t").str.strip_chars_end().str.split("\t")
    columns = {}
    for i, (name, dtype) in enumerate(types.items()):
        column = pl.col("fields").list.get(i, null_on_oob=True).replace("", None)
        if dtype.is_numeric():
            column = column.cast(pl.Float64, strict=False)
        columns[name] = (
            pl.when(column % 1 == 0).then(column).cast(dtype, strict=False) if dtype.is_integer() else column
        )
    lines = scan_lines(path).with_columns(fields=fields)
    has_all_fields = pl.col("fields").list.len().is_between(len(types) - n_optional, len(types))
    return lines.select("line", "text", has_all_fields=has_all_fields, **columns)


def first_fault(rows: pl.LazyFrame, rules: Mapping[str, pl.Expr], path: Path) -> str | None:
    """Describe the first row of `scan_fields` that breaks a rule. Each rule's key says what is wrong then."""
    rules = {"the number of columns is wrong": pl.col("has_all_fields"), **rules}
    problem = pl.coalesce(pl.when(~holds.fill_null(False)).then(pl.lit(text)) for text, holds in rules.items())
    faults = collect(rows.select("line", "text", problem=problem).drop_nulls("problem").head(1), path)
    return next((f"in line {line}, {problem}. It reads {text[:200]!r}." for line, text, problem in faults.rows()), None)


def table_bytes(path: Path, n_leading: int) -> bytes:
    """Return the lines of a small file after its leading ones, each with a line feed."""
    _refuse_cut_bgzip(path)
    text = unpacked_bytes(path).removeprefix(codecs.BOM_UTF8)
    if text.count(b"\n", 0, HEAD_BYTES) <= n_leading:
        raise ValueError(f"The lines of {path} do not end in line feeds.")
    text = text.split(b"\n", n_leading)[-1]
    return text if text.endswith(b"\n") else text + b"\n"


def collect(query: pl.LazyFrame, path: Path) -> pl.DataFrame:
    """Run a query over the file at `path`, holding only the rows that it keeps."""
    _refuse_cut_bgzip(path)
    try:
        return query.collect(engine="streaming")
    except (OSError, pl.exceptions.PolarsError) as error:
        raise damaged(path, str(error).splitlines()[0]) from error


def _refuse_cut_bgzip(path: Path) -> None:
    """Cut between two of its blocks, a bgzip file is still valid gzip."""
    with path.open("rb") as file:
        if file.read(16)[12:] == _BGZIP_START:
            file.seek(max(0, path.stat().st_size - len(_BGZIP_END)))
            if file.read() != _BGZIP_END:
                raise damaged(path, "bgzip's end marker is missing")
