"""Genes with their promoters and exons, from an annotation."""

from collections.abc import Iterable

import pandas as pd

from .._core.files import StrPath
from .._core.log import logger
from .._core.text import listing
from .._genome.tables import LOCATION
from ._gtf import is_gtf, read_genes_and_exons
from ._read_regions import read_regions
from ._text import existing_file


def read_annotation(
    annotation: StrPath | pd.DataFrame,
    upstream: int = 2000,
    downstream: int = 2000,
    gene_types: str | Iterable[str] | None = None,
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Return the genes that have a strand, a promoter for each, and any exons."""
    genes, exons = _read_genes(annotation)
    if gene_types is not None:
        genes = _of_types(genes, [gene_types] if isinstance(gene_types, str) else list(gene_types))
    genes = _stranded(genes)
    promoters = read_regions(genes[[*LOCATION, "strand"]], feature="promoter", upstream=upstream, downstream=downstream)
    return genes, promoters, exons


def _read_genes(annotation: StrPath | pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    if isinstance(annotation, pd.DataFrame) or not is_gtf(path := existing_file(annotation)):
        genes = read_regions(annotation)
        return genes, genes.iloc[:0]
    genes, exons = read_genes_and_exons(path)
    return read_regions(genes, one_based=True), exons.assign(start=exons["start"] - 1)


def _of_types(genes: pd.DataFrame, types: list[str]) -> pd.DataFrame:
    known = genes["gene_type"].dropna().unique() if "gene_type" in genes else []
    if not types or not set(types) <= set(known):
        raise ValueError(f"gene_types must be among the annotation's ({listing(known, 10) or 'none'}), not {types}.")
    return genes[genes["gene_type"].isin(types)]


def _stranded(genes: pd.DataFrame) -> pd.DataFrame:
    if "strand" not in genes or (unknown := genes["strand"] == ".").all():
        raise ValueError("The annotation has no strands, so a gene could start at either end. Use one with strands.")
    if unknown.any():
        logger.warning("%s have no strand, and are left out of the annotation.", listing(genes.index[unknown]))
    return genes[~unknown]
