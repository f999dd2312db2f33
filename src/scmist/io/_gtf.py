"""Find the genes and exons of a GTF or GFF3 file."""

from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import polars as pl

from ._scan import collect, scan_lines
from ._tables import is_remark
from ._text import HEAD_BYTES, saved_lines
from ._values import is_number

# UCSC gives the copies of a gene one id. The longest introns of mammals have about 1.2 million bases, and the
# transcripts of one gene overlap or lie close, so rows that are further apart belong to different copies.
MAX_INTRON = 2_000_000
MAX_TRANSCRIPT_GAP = 100_000

_FIELDS = ("chrom", "source", "kind", "start", "end", "score", "strand", "frame", "attributes")
_LABELS = {"gene_symbol": "gene_name|gene|Name", "gene_type": "gene_type|gene_biotype|biotype"}
_GENE = ["name", "chrom", "strand"]
_SPAN = [pl.col("line", "start").min(), pl.col("end", *_LABELS).max()]


def is_gtf(path: Path) -> bool:
    """Whether the first row has the nine fields of GTF and GFF3, with coordinates where BED has a name and a score."""
    lines = saved_lines(path, HEAD_BYTES)
    fields = next((line for line in lines if not is_remark(line)), "").replace('"', "").split("\t")
    has_fields = len(fields) >= len(_FIELDS) and [is_number(field) for field in fields[2:5]] == [False, True, True]
    return has_fields or "".join(lines[:1]).startswith("##gff-version")


def read_genes(path: Path) -> pd.DataFrame:
    """Return one row for each gene, in the file's 1-based coordinates and indexed by line number.

    A gene without a row of its own spans its transcripts and exons.
    """
    return _genes(_read_rows(path), path)


def read_genes_and_exons(path: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the result of `read_genes`, and ``chrom``, ``start``, ``end`` and ``strand`` of each exon."""
    rows = _read_rows(path)
    exons = rows.select("chrom", "start", "end", "strand").filter(rows["is_exon"])
    columns = {name: _categories(own) if name in _GENE else own.to_numpy() for name, own in exons.to_dict().items()}
    return _genes(rows, path), pd.DataFrame(columns, copy=False)


def _categories(column: pl.Series) -> pd.Categorical:
    labels = column.unique(maintain_order=True)
    return pd.Categorical.from_codes(column.cast(pl.Enum(labels)).to_physical().to_numpy(), labels.to_list())


def _scan_rows(path: Path) -> pl.LazyFrame:
    fields = pl.col("text").str.splitn("\t", len(_FIELDS)).struct.rename_fields(list(_FIELDS))
    # GFF3 may end in the genome's sequence.
    lines = scan_lines(path).filter(~pl.col("text").str.contains(r"^(>|[A-Za-z*]+\s*$)"))
    rows = lines.select("line", fields.alias("fields")).unnest("fields")
    rows = rows.with_columns(pl.col("chrom", "kind", "start", "end", "strand").str.strip_chars(' "'))
    is_gene = pl.col("kind").str.contains("(?i)^(pseudo|.*_)?gene$")
    return rows.with_columns(pl.col("start", "end").cast(pl.Int64, strict=False), is_gene=is_gene)


def _name() -> pl.Expr:
    own_id = _attribute("ID", pl.when("is_gene").then("attributes")).str.replace("^gene[-:]", "")
    return pl.coalesce(_attribute("gene_id"), own_id)


def _read_rows(path: Path) -> pl.DataFrame:
    """Return the place of every row, a number for its `gene`, and the text of the rows of genes alone."""
    rows = _scan_rows(path).with_columns(name=_name())
    query = rows.select(
        pl.col("line", "chrom", "start", "end", "strand", "is_gene"),
        is_exon=pl.col("kind") == "exon",
        broken=pl.any_horizontal(pl.col("start", "end", "attributes").is_null()) | (pl.col("start") > pl.col("end")),
        gene=pl.when(pl.col("name").is_not_null()).then(pl.struct("name", "chrom").hash()),
        attributes=pl.concat_str(pl.when("is_gene").then("attributes"), pl.lit(";")),  # A copy, not a view of the file.
    )
    found = collect(query, path)
    if line := found["line"].filter(found["broken"]).min():
        raise ValueError(f"{path}, line {line!s} is not a GTF row: nine tab-separated fields, with start <= end.")
    return found


def _genes(rows: pl.DataFrame, path: Path) -> pd.DataFrame:
    if rows["gene"].is_null().all():
        raise ValueError(f"{path} has no gene_id attribute, and no gene with an ID. Pass the regions as BED.")
    own, labels = rows.filter("is_gene"), {name: _attribute(keys) for name, keys in _LABELS.items()}
    if line := own.filter(pl.col("gene").is_null())["line"].min():
        raise ValueError(f"{path}, line {line!s} is a gene without a gene_id. Add one, or delete the row.")
    own = own.with_columns(name=_name(), **labels)
    genes = _joined(own, _GENE, 0)
    # The attributes of other rows are slow to read, and matter only to genes without a row.
    if len(lines := rows.select("line", "gene").drop_nulls().join(own.select("gene"), "gene", how="anti")["line"]):
        parts = _scan_rows(path).join(lines.to_frame().lazy(), "line", how="semi")
        parts = parts.with_columns(name=_attribute("gene_id"), transcript=_attribute("transcript_id"), **labels)
        pieces = collect(parts.group_by(*_GENE, "transcript", piece=pl.col("start") // MAX_INTRON).agg(_SPAN), path)
        transcripts = _joined(pieces, [*_GENE, "transcript"], MAX_INTRON)
        genes = pl.concat([genes, _joined(transcripts, _GENE, MAX_TRANSCRIPT_GAP)])
    genes = genes.sort("line")
    table = pd.DataFrame({each.name: each.to_numpy() for each in genes if each.count()}).set_index("line")
    for name in table.columns.intersection(["name", "gene_symbol"]):
        quoted = genes[name].str.contains("%", literal=True).fill_null(False).to_numpy()
        table.loc[quoted, name] = table.loc[quoted, name].map(unquote)
    return table


def _joined(spans: pl.DataFrame, keys: list[str], max_gap: int) -> pl.DataFrame:
    """Join the spans that share `keys` and are at most `max_gap` apart."""
    group = pl.struct(keys).rle_id()
    # Each group is moved past the one before it, so that one running maximum serves them all.
    shift = group.cast(pl.Int64) * 2**34
    is_apart = pl.col("start") + shift - (pl.col("end") + shift).cum_max().shift() > max_gap
    spans = spans.sort(*keys, "start").with_columns(copy=is_apart.fill_null(False).cum_sum())
    return spans.group_by(*keys, "copy").agg(_SPAN).drop("copy")


def _attribute(keys: str, text: pl.Expr | None = None) -> pl.Expr:
    # Quotes come doubled where a spreadsheet or pandas has saved the file.
    text = pl.col("attributes") if text is None else text
    return text.str.extract(rf'(?:^|;)[\s"]*(?:{keys})[\s=]+"*([^";\r]+)')
