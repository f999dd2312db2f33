"""The nearest gene of each region."""

from collections.abc import Iterable

import pandas as pd

from .._core.files import StrPath
from .._core.log import logger
from .._core.text import listing
from .._genome.annotation import nearest_genes
from .._genome.tables import LOCATION, locations_of
from ..io import read_regions
from ..io._genes import read_annotation


def annotate(
    regions: pd.DataFrame | StrPath,
    annotation: StrPath | pd.DataFrame,
    *,
    upstream: int = 2000,
    downstream: int = 2000,
    gene_types: str | Iterable[str] | None = None,
) -> pd.DataFrame:
    """Give each region its nearest gene, and say whether it lies in a promoter, an exon, an intron or between genes.

    Parameters
    ----------
    regions
        A table with ``chrom``, ``start`` and ``end``, such as :func:`dmr_table`, :func:`dm_table` or `var`, or anything
        else that :func:`scmist.io.read_regions` takes.
    annotation
        A GTF or GFF3 file, or genes with strands in any form that :func:`scmist.io.read_regions` takes.
    upstream, downstream
        The bases that a promoter takes before a gene's start, and from it onwards.
    gene_types
        Use only genes of these types, such as ``"protein_coding"``.

    Returns
    -------
    A copy of the table with four more columns. They are missing for a region on a chromosome without genes.

    ``nearest_gene``, ``nearest_gene_id``
        The symbol and id of the gene whose promoter the region touches, or else whose body it overlaps or lies closest
        to. Among several, it is the one whose start is nearest.
    ``tss_distance``
        The bases from that gene's start to the nearest base of the region: negative upstream, positive downstream,
        and 0 if the region holds the start.
    ``annotation``
        The first of ``"promoter"``, ``"exon"`` and ``"intron"`` that shares a base with the region, or else
        ``"intergenic"``. Without exons in the annotation, ``"gene body"`` stands for exons and introns.

    Examples
    --------
    >>> regions = scmist.get.annotate(scmist.get.dmr_table(cohort), "genes.gtf.gz")  # doctest: +SKIP
    >>> regions.query("annotation == 'promoter'")["nearest_gene"]  # doctest: +SKIP
    """
    table = regions if isinstance(regions, pd.DataFrame) else read_regions(regions)
    places = locations_of(table if set(LOCATION) <= set(table.columns) else read_regions(table))
    genes, promoters, exons = read_annotation(annotation, upstream, downstream, gene_types)
    found = nearest_genes(places, genes, promoters, exons)
    if (unplaced := places.known & found["annotation"].isna().to_numpy()).any():
        chromosomes = listing(places.chrom[unplaced].unique(), 3)
        if unplaced.sum() == places.known.sum():
            raise ValueError(
                f"The regions and the annotation share no chromosome: the regions have {chromosomes}, and the "
                f"annotation {listing(genes['chrom'].unique(), 3)}. Rename the chromosomes of one."
            )
        logger.warning("The annotation has no gene on %s, so %d regions get none.", chromosomes, unplaced.sum())
    return table.assign(**{name: column.array for name, column in found.items()})
