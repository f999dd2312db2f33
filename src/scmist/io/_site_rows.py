"""The one parser of all formats: from a file to its checked rows in each context."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import polars as pl

from .._genome.coordinates import MAX_POSITION
from ._calls import Calls, sort_calls
from ._contexts import CONTEXTS, code_pattern, context_pattern, others_pattern
from ._controls import CCC, Controls, Evidence
from ._formats import DECIMALS, INTEGERS, SKIP, Format
from ._layout import Layout, find_layout
from ._percents import reads_from_percents
from ._scan import collect, first_fault, line_end, scan_fields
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


def read_calls(path: Path, selection: Selection) -> list[Calls]:
    """Read the calls of one file in each of the selected contexts."""
    layout = find_layout(path, selection.format, selection.contexts)
    if layout is None:
        return [Calls.none() for _ in selection.contexts]
    for context in selection.contexts:
        if CONTEXTS[context][0] and "context" in layout.columns and not layout.n_upstream:
            raise ValueError(
                f"{path} does not give the base before each cytosine, which context={context!r} needs. "
                "If the caller has left GCG out already, pass context='CG' or 'CH'."
            )
    rows = _parse(path, layout, selection)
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
    lengths, labels = rows["chrom"].rle().struct.unnest()
    start, methylated, total = (rows[name].to_numpy() for name in ("start", "methylated", "total"))
    strand = rows["strand"].to_numpy() if selection.keep_strands and not selection.merges(context) else None
    names = {label: as_chromosome(label) for label in labels.unique()}
    if gaps := [label for label, name in names.items() if name is None]:
        raise ValueError(f"{path} has rows whose chromosome is {gaps[0]!r}. Fill it in, or delete them.")
    if any(label != name for label, name in names.items()):
        labels = labels.replace(names)
    return sort_calls(labels.to_numpy(), lengths.to_numpy(), start, methylated, total, path, strand)


def _parse(path: Path, layout: Layout, selection: Selection) -> pl.DataFrame:
    """Return ``chrom``, the 0-based ``start``, ``methylated`` and ``total`` of the covered rows that are of use."""
    rows = _checked_rows(path, layout, selection)
    if "percent" in rows:
        percent, total = rows["percent"].to_numpy(), rows["total"].to_numpy()
        # Only gemBS writes genotypes.
        rows = rows.with_columns(
            methylated=reads_from_percents(percent, total, usually_cut="genotype" in layout.columns)
        )
    return rows


def _checked_rows(path: Path, layout: Layout, selection: Selection) -> pl.DataFrame:
    format = selection.format
    # Near a chromosome's ends, Bismark leaves its longer contexts empty.
    n_optional = max(0, len(layout.columns) - len(format.columns) + format.n_optional) if format.n_optional else 0
    query = _query(
        layout.columns, n_optional, layout.n_upstream, selection.contexts, selection.modification, selection.controls
    )
    try:
        rows = collect(_scan_typed(path, layout).filter(query.keep).select(*query.outputs, valid=query.valid), path)
        labels = rows["chrom"].rle().struct.field("value") + " "
        if rows["valid"].all() and not labels.str.contains(rf'{SUMMARY_LINE}|^[\s#]|"|\s $').any():
            return rows.drop("valid")
    except ValueError:
        pass
    # Read as text, which is several times slower, the file either proves merely untidy or shows the line at fault.
    fields = scan_fields(path, _types(layout.columns), layout.separator_pattern, n_optional)
    is_summary = pl.any_horizontal((pl.col("text", "chrom") + " ").str.contains(SUMMARY_LINE)).fill_null(False)
    fields = fields.filter(pl.col("line") > layout.n_leading, ~is_summary)
    if fault := first_fault(fields, {problem: holds | ~query.keep for problem, holds in query.rules.items()}, path):
        raise ValueError(f"{path} does not fit format {format.name!r}: {fault}")
    return collect(fields.filter(query.keep).select(query.outputs), path)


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


def _scan_typed(path: Path, layout: Layout) -> pl.LazyFrame:
    return pl.scan_csv(
        path,
        schema=_types(layout.columns),
        has_header=False,
        separator=layout.separator,
        skip_lines=layout.n_leading,
        quote_char=None,
        eol_char=line_end(path),
        null_values={"fraction": "na" if "base" in layout.columns else "."} if "fraction" in layout.columns else None,
        glob=False,
    )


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
