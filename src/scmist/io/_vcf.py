"""The bases that the variants of a VCF file touch."""

import re
from pathlib import Path

import pandas as pd
import polars as pl

from .._genome.coordinates import MAX_POSITION
from ._scan import collect, first_fault, scan_lines
from ._text import HEAD_BYTES, saved_lines
from ._values import as_chromosome

_FIELDS = ("chrom", "pos", "id", "ref", "alt", "qual", "filter", "info")
# The header, or a row: after the position stand an id and the reference's bases, where BED has an end.
_SIGN = re.compile(r'[\s"]*(##fileformat=VCF|#?CHROM\W+POS\W+ID\W+REF|\S+\t[0-9]+\t(\.|[A-Za-z]\S*)\t[ACGTN]+\t)', re.I)


def is_vcf(path: Path) -> bool:
    """Whether a file is a VCF, by its name, its header or its first rows."""
    if path.suffix.lower() == ".bcf":
        raise ValueError(f"{path} is a BCF file. Convert it with `bcftools view -O z`.")
    return path.name.lower().endswith((".vcf", ".vcf.gz", ".vcf.bgz")) or any(
        map(_SIGN.match, saved_lines(path, HEAD_BYTES))
    )


def read_variants(path: Path) -> pd.DataFrame:
    """Return ``chrom``, ``start`` and ``end`` of each variant's reference allele, 0-based and half-open."""
    if not "".join(saved_lines(path, HEAD_BYTES)).strip():
        raise ValueError(f"{path} is empty, and even a VCF without variants has a header. Copy or make it again.")
    fields = pl.col("text").str.splitn("\t", len(_FIELDS) + 1).struct.rename_fields([*_FIELDS, "samples"])
    rows = scan_lines(path).with_columns(fields.alias("fields")).unnest("fields")
    rows = rows.with_columns(pl.col("chrom", "pos", "ref", "alt").str.strip_chars(' "\r'))
    rows = rows.filter(pl.col("chrom").str.to_uppercase() != "CHROM").with_columns(
        pl.col("pos").cast(pl.Int64, strict=False), has_all_fields=pl.col("alt").is_not_null()
    )
    rules = {
        "POS is not a whole number": pl.col("pos").is_between(0, MAX_POSITION),
        "REF is not a row of bases": pl.col("ref").str.contains("^[A-Za-z]+$"),
    }
    # A long deletion gives its end in place of its bases.
    stated = pl.when(pl.col("alt").str.contains("<DEL")).then(pl.col("info")).str.extract(r"(?:^|;)END=([0-9]+)")
    spans = rows.select(
        pl.col("chrom").cast(pl.Categorical),
        start=pl.col("pos") - 1,
        end=pl.max_horizontal(pl.col("pos") - 1 + pl.col("ref").str.len_bytes(), stated.cast(pl.Int64)),
        # gVCF and BISCUIT also list the positions that match the reference.
        is_variant=~pl.col("alt").is_in([".", "<NON_REF>", "<*>"]),
        valid=pl.all_horizontal("has_all_fields", *rules.values()).fill_null(False),
    )
    found = collect(spans.filter(pl.col("is_variant") | ~pl.col("valid")), path)
    if not found["valid"].all():
        raise ValueError(f"{path} is not a VCF file with tabs between its fields: {first_fault(rows, rules, path)}")
    written = found["chrom"].unique().to_list()
    codes, names = pd.factorize(pd.Index([as_chromosome(name) for name in written], dtype=object))
    if (codes < 0).any():
        raise ValueError(
            f"{path} has rows whose chromosome is {written[codes.argmin()]!r}. Fill it in, or delete them."
        )
    chrom = pd.Categorical.from_codes(codes[found["chrom"].cast(pl.Enum(written)).to_physical().to_numpy()], names)
    return pd.DataFrame({"chrom": chrom, "start": found["start"].to_numpy(), "end": found["end"].to_numpy()})
