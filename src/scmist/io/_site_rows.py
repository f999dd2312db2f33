"""The one parser of all formats: from a file to its checked rows in each context."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from .._genome.coordinates import MAX_POSITION
from ._calls import Calls, sort_calls
from ._contexts import CONTEXTS, code_pattern, context_pattern, others_pattern
from ._controls import CCC, Controls, Evidence
from ._formats import DECIMALS, INTEGERS, SKIP, Format
from ._layout import Layout, find_layout
from ._percents import reads_from_percents
from ._scan import collect, first_fault, line_end, scan_fields, table_bytes
from ._tables import SUMMARY_LINE
from ._values import as_chromosome

_MINUS = {"strand": ["-", "R"], "base": ["G"]}
_PLUS = {"strand": ["+", "F"], "base": ["C"]}
_NEITHER = {"strand": [".", "*"], "base": []}
# Bismark's names for the reports of NOMe-seq, which don't give the base before a cytosine.
_NOME = re.compile("GpC|NOMe")
# Callers that go by the reads report a few CpGs that variants have made, beside those of the reference.
_MAX_OVERLAPPING = 0.005
_MAX_OVERLAPS_BY_CHANCE = 10
_SMALL_FILE = 2**19


@dataclass(frozen=True)
class Selection:
    """What to take from every file."""

    format: Format
    contexts: tuple[str, ...]
    modification: str
    merge_strands: bool
    """Whether to move the minus strand of each CpG onto its plus strand."""
    keep_strands: bool
    """Whether sites that are not merged keep their strand."""
    controls: Controls

    def merges(self, context: str) -> bool:
        """Whether the strands of a context are merged."""
        return self.merge_strands and context.endswith("CG")


def read_files(paths: Sequence[Path], selection: Selection) -> Iterator[list[Calls]]:
    """Yield the calls of each file in each of the selected contexts."""
    layouts = [find_layout(path, selection.format, selection.contexts) for path in paths]
    small: dict[Layout, list[Path]] = {}
    for path, layout in zip(paths, layouts, strict=True):
        if layout is not None and path.stat().st_size < _SMALL_FILE:
            small.setdefault(layout, []).append(path)
    parsed = {path: rows for layout, own in small.items() for path, rows in _together(own, layout, selection)}
    for path, layout in zip(paths, layouts, strict=True):
        yield _calls(path, layout, selection, parsed.get(path)) if layout else [Calls.none()] * len(selection.contexts)


def _calls(path: Path, layout: Layout, selection: Selection, rows: pl.DataFrame | None) -> list[Calls]:
    for context in selection.contexts:
        if CONTEXTS[context][0] and "context" in layout.columns and not layout.n_upstream:
            raise ValueError(
                f"{path} does not give the base before each cytosine, which context={context!r} needs. "
                "If the caller has left GCG out already, pass context='CG' or 'CH'."
            )
    rows = _with_reads(_checked_rows(path, layout, selection) if rows is None else rows, layout)
    evidence: Evidence = {}
    left_out: Counter[str] = Counter()
    if "context" in layout.columns:
        evidence = _evidence(rows, use_ccc=bool(layout.n_upstream) or not _NOME.search(path.name))
        for name, n in rows["undecided"].drop_nulls().value_counts().rows():
            left_out[f"their context, {name!r}, is not understood or does not settle where they belong"] = n
    return [
        replace(
            _calls_in(context, rows.filter(context) if context in rows else rows, path, layout, selection),
            evidence=evidence,
            left_out=left_out,
            has_upstream_base=layout.n_upstream > 0,
            is_context_assumed=not layout.has_contexts,
        )
        for context in selection.contexts
    ]


def _evidence(rows: pl.DataFrame, *, use_ccc: bool) -> Evidence:
    """Sum the reads on each control, in all contexts, and those of the genome in CCC."""
    counts = pl.col("methylated", "total").cast(pl.Int64).sum()
    controls = rows.select("chrom", "methylated", "total").filter(rows["is_control"]).group_by("chrom").agg(counts)
    evidence = {name: np.array(sums) for name, *sums in controls.sort("chrom").rows()}
    if use_ccc:
        evidence[CCC] = np.array(rows.select("methylated", "total").filter(rows["is_ccc"]).select(counts).row(0))
    return evidence


def _calls_in(context: str, rows: pl.DataFrame, path: Path, layout: Layout, selection: Selection) -> Calls:
    if layout.has_motifs:
        # A cytosine has a row for each motif that it fits.
        rows = rows.unique(["chrom", "start", "strand"], maintain_order=True)
    if context.endswith("CG") and "strand" in rows:
        merged = rows.with_columns(pl.col("start") - (pl.col("strand") == 2).cast(pl.Int32))
        if not layout.has_contexts:
            _refuse_overlapping_cpgs(path, merged, is_modkit="code" in layout.columns)
        if selection.merge_strands and (merged["start"] < 0).any():
            raise ValueError(f"{path} has a CpG on the minus strand at a chromosome's first base, which cannot be.")
        rows = merged if selection.merge_strands else rows
    lengths, runs = rows["chrom"].rle().struct.unnest()
    start, methylated, total = (rows[name].to_numpy() for name in ("start", "methylated", "total"))
    strand = rows["strand"].to_numpy() if selection.keep_strands and not selection.merges(context) else None
    if None in (names := list(map(as_chromosome, runs.to_list()))):
        raise ValueError(
            f"{path} has rows whose chromosome is {runs[names.index(None)]!r}. Fill it in, or delete them."
        )
    return sort_calls(names, lengths.to_numpy(), start, methylated, total, path, strand)


def _with_reads(rows: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    """Turn any percents into methylated reads."""
    if "percent" not in rows:
        return rows
    percent, total = rows["percent"].to_numpy(), rows["total"].to_numpy()
    # Only gemBS writes genotypes.
    return rows.with_columns(methylated=reads_from_percents(percent, total, usually_cut="genotype" in layout.columns))


def _together(paths: list[Path], layout: Layout, selection: Selection) -> list[tuple[Path, pl.DataFrame]]:
    """Parse small files as one, since a query costs as much as 10,000 rows. Return none if any needs a closer look."""
    query = _query_for(layout, selection)
    try:
        texts = [table_bytes(path, layout.n_leading) for path in paths]
        table = pl.read_csv(b"".join(texts), **_options(layout)).with_row_index("row")
        rows = table.lazy().filter(query.keep).select(*query.outputs, "row", valid=query.valid).collect()
    except (ValueError, pl.exceptions.PolarsError):
        return []
    ends = np.cumsum([0, *(text.count(b"\n") for text in texts)])
    if len(table) != ends[-1] or not _is_tidy(rows):
        return []
    edges, rows = pairwise(rows["row"].to_numpy().searchsorted(ends).tolist()), rows.drop("row", "valid").rechunk()
    return [(path, rows[first:stop]) for path, (first, stop) in zip(paths, edges, strict=True)]


def _checked_rows(path: Path, layout: Layout, selection: Selection) -> pl.DataFrame:
    """Return ``chrom``, the 0-based ``start``, ``methylated`` and ``total`` of the covered rows that are of use."""
    query = _query_for(layout, selection)
    with suppress(ValueError):
        table = pl.scan_csv(path, skip_lines=layout.n_leading, eol_char=line_end(path), glob=False, **_options(layout))
        if _is_tidy(rows := collect(table.filter(query.keep).select(*query.outputs, valid=query.valid), path)):
            return rows.drop("valid")
    # Read as text, which is several times slower, the file either proves merely untidy or shows the line at fault.
    fields = scan_fields(path, _types(layout.columns), layout.separator_pattern, _n_optional(layout, selection.format))
    is_summary = pl.any_horizontal((pl.col("text", "chrom") + " ").str.contains(SUMMARY_LINE)).fill_null(False)
    fields = fields.filter(pl.col("line") > layout.n_leading, ~is_summary)
    if fault := first_fault(fields, {problem: holds | ~query.keep for problem, holds in query.rules.items()}, path):
        raise ValueError(f"{path} does not fit format {selection.format.name!r}: {fault}")
    return collect(fields.filter(query.keep).select(query.outputs), path)


def _is_tidy(rows: pl.DataFrame) -> bool:
    labels = rows["chrom"].rle().struct.field("value").unique() + " "
    return bool(rows["valid"].all()) and not labels.str.contains(rf'{SUMMARY_LINE}|^[\s#\ufeff]|"|\s $').any()


def _n_optional(layout: Layout, format: Format) -> int:
    """Return how many last fields a row may lack. Near a chromosome's ends, Bismark leaves long contexts empty."""
    return max(0, len(layout.columns) - len(format.columns) + format.n_optional) if format.n_optional else 0


def _query_for(layout: Layout, selection: Selection) -> "_Query":
    shape = layout.columns, _n_optional(layout, selection.format), layout.n_upstream
    return _query(*shape, selection.contexts, selection.modification, selection.controls)


def _refuse_overlapping_cpgs(path: Path, cpgs: pl.DataFrame, *, is_modkit: bool) -> None:
    """Refuse a file without contexts in which supposed CpGs start one base apart, as those of CC would."""
    overlaps = (pl.col("start").diff().abs() == 1) & (pl.col("chrom") == pl.col("chrom").shift())
    found = cpgs.filter(overlaps)
    if len(found) > _MAX_OVERLAPPING * len(cpgs) + (0 if is_modkit else _MAX_OVERLAPS_BY_CHANCE):
        mend = "Run `modkit pileup` with --cpg, or with a --motif for each context." if is_modkit else "Keep its CpGs."
        raise ValueError(
            f"{path} holds more than CpGs: it has cytosines side by side, as at {found['chrom'][0]}:"
            f"{found['start'][0] + 1}, and CpGs cannot lie so. {mend}"
        )


def _types(columns: tuple[str, ...]) -> dict[str, type[pl.DataType]]:
    numbers = dict.fromkeys(INTEGERS, pl.Int32) | dict.fromkeys(DECIMALS, pl.Float64)
    return {f"column {i}" if role == SKIP else role: numbers.get(role, pl.String) for i, role in enumerate(columns)}


def _options(layout: Layout) -> dict[str, Any]:
    """Return how polars is to read a tidy file."""
    missing = {"fraction": "na" if "base" in layout.columns else "."} if "fraction" in layout.columns else None
    plain = {"has_header": False, "quote_char": None, "null_values": missing}
    return plain | {"schema": _types(layout.columns), "separator": layout.separator}


@dataclass(frozen=True)
class _Query:
    outputs: list[pl.Expr]
    keep: pl.Expr
    """True for covered rows that are of use, and for rows too broken to tell."""
    rules: dict[str, pl.Expr]
    valid: pl.Expr


@lru_cache
def _query(
    columns: tuple[str, ...],
    n_optional: int,
    n_upstream: int,
    contexts: tuple[str, ...],
    modification: str,
    controls: Controls,
) -> _Query:
    methylated, total = _counts(columns)
    start = pl.col("start") if "start" in columns else pl.col("pos") - 1
    outputs = [pl.col("chrom"), start.alias("start"), methylated.alias("methylated"), total.alias("total")]
    if "percent" in columns and not {"methylated", "unmethylated"} & set(columns):
        outputs.append(pl.col("percent"))
    if role := next((role for role in _MINUS if role in columns), None):
        strand = pl.when(pl.col(role).is_in(_PLUS[role])).then(1).when(pl.col(role).is_in(_MINUS[role])).then(2)
        outputs.append(strand.otherwise(3).cast(pl.Int8).alias("strand"))
    elif "code" in columns:
        outputs.append(pl.lit(3, pl.Int8).alias("strand"))
    tests = [_is_in(context, modification, columns, n_upstream).alias(context) for context in contexts]
    rules, wanted = _rules(columns, methylated, total), pl.any_horizontal(tests)
    if len(tests) > 1 or "context" in columns:
        outputs += tests
    if "context" in columns:
        written = pl.col("context")
        kinds = ("CG", "CHG", "CHH") if {"CHG", "CHH"} & set(contexts) else ("CG", "CH")
        is_decided = written.str.contains(context_pattern(kinds, n_upstream))
        is_control = pl.col("chrom").str.contains(controls.pattern)
        ccc = "HCCC" if n_upstream else "CCC"
        wanted = ~written.str.contains(others_pattern([*contexts, ccc], n_upstream)) | is_control
        if "trinucleotide" in columns:
            is_ccc = pl.col("trinucleotide") == "CCC"
            wanted |= is_ccc
        else:
            is_ccc = written.str.contains(context_pattern([ccc], n_upstream))
        outputs += [
            pl.when(~is_decided).then(written).alias("undecided"),
            is_control.alias("is_control"),
            (is_ccc & ~is_control).alias("is_ccc"),
        ]
        known = written.str.contains(f"(?i-u)^([A-Z]{{{n_upstream}}}C[A-Z]*|--)$")
        rules["the context is not a cytosine with its neighbours, such as CGA or CHH"] = known
    is_covered = (total != 0) | (methylated != 0).fill_null(False)
    last = pl.col(list(_types(columns))[-1 - n_optional])
    return _Query(
        outputs=outputs,
        keep=(is_covered & wanted).fill_null(True) | last.is_null(),
        rules=rules,
        valid=pl.all_horizontal(*rules.values(), last.is_not_null()).fill_null(False),
    )


def _is_in(context: str, modification: str, columns: tuple[str, ...], n_upstream: int) -> pl.Expr:
    test = pl.lit(True)
    if "context" in columns:
        test &= pl.col("context").str.contains(context_pattern([context], n_upstream))
    if "code" in columns:
        test &= pl.col("code").str.contains(code_pattern(modification, context))
    return test


def _level(columns: tuple[str, ...]) -> pl.Expr | None:
    return pl.col("percent") / 100 if "percent" in columns else pl.col("fraction") if "fraction" in columns else None


def _counts(columns: tuple[str, ...]) -> tuple[pl.Expr, pl.Expr]:
    methylated, unmethylated, total = pl.col("methylated"), pl.col("unmethylated"), pl.col("total")
    if "methylated" in columns:
        return methylated, total if "total" in columns else methylated + unmethylated
    if "unmethylated" in columns:
        return total - unmethylated, total
    if "total" in columns:
        return (total * _level(columns)).round().cast(pl.Int32, strict=False), total
    return (pl.col("call") > 0).cast(pl.Int32), pl.col("call").is_not_nan().cast(pl.Int32)


def _rules(columns: tuple[str, ...], methylated: pl.Expr, total: pl.Expr) -> dict[str, pl.Expr]:
    """Return what must hold in each row, by what to say if it does not."""
    rules = {"the chromosome is missing": pl.col("chrom").is_not_null()}
    for role in (role for role in columns if role in INTEGERS):
        lowest = int(role == "pos")
        rules[f"{role} is not a whole number from {lowest} to {MAX_POSITION}"] = pl.col(role) >= lowest
    for role in {"strand", "base"} & set(columns):
        allowed = _PLUS[role] + _MINUS[role] + _NEITHER[role]
        rules[f"{role} is not one of {' '.join(allowed)}"] = pl.col(role).is_in(allowed)
    if "end" in columns and "pos" in columns:
        rules["the end lies before the position"] = pl.col("end") >= pl.col("pos")
    elif "end" in columns:
        rules["the end is not past the start, so the file seems to count from 1"] = pl.col("end") > pl.col("start")
    if (level := _level(columns)) is not None:
        name, highest = ("percent", 100) if "percent" in columns else ("fraction", 1)
        rules[f"the level is not a number from 0 to {highest}"] = pl.col(name).is_between(0, highest)
        if {"methylated", "unmethylated"} & set(columns):
            # Some callers cut the level off at whole percents.
            rules["the level disagrees with the counts"] = (level * total - methylated).abs() <= 0.0101 * total
    if "call" in columns:
        rules["without read counts, the rate must be a call of 0, 1 or 100"] = pl.col("call").is_in([0.0, 1.0, 100.0])
    if "strand_calls" in columns:
        rules["the last column is not of the form C:0.5:2,G:1.0:1"] = pl.col("strand_calls").str.starts_with("C:")
    if "genotype" in columns:
        rules["the twelfth column is no genotype, as in modbam2bed's files"] = pl.col("genotype").str.contains("^[A-Z]")
    rules["more reads are methylated than there are in total"] = methylated.is_between(0, total)
    return rules
