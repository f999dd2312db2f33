"""Regions from BED, GTF or a table."""

from collections.abc import Callable
from typing import Literal

import numpy as np
import pandas as pd
from anndata.utils import make_index_unique

from .._core.checks import check_choice, check_integer
from .._core.files import StrPath
from .._core.log import logger
from .._core.text import listing
from .._genome.coordinates import MAX_POSITION, interval_names
from .._genome.tables import LOCATION
from ._gtf import is_gtf, read_genes
from ._region_tables import CHECKED, counts_from_one, read_intervals, standard_columns
from ._text import existing_file
from ._values import as_chromosome, as_coordinates

MIN_DISTINCT_IDS = 0.9
_STRANDS = {"+": "+", "1": "+", "+1": "+", "-": "-", "-1": "-"} | dict.fromkeys((".", "*", "?", "0", "", "NA"), ".")


def read_regions(
    source: StrPath | pd.DataFrame,
    *,
    feature: Literal["gene", "promoter"] = "gene",
    upstream: int = 2000,
    downstream: int = 2000,
    one_based: bool | None = None,
) -> pd.DataFrame:
    """Read the regions over which methylation is counted.

    Parameters
    ----------
    source
        A GTF, GFF3 or BED file, or a table with the columns ``chrom``, ``start`` and ``end``, as text, an Excel
        workbook or a frame. The column names of BioMart, GRanges and UCSC work too, as does a column of
        ``chr1:100-200``. Text may be gzipped.
    feature
        ``"gene"`` gives the gene bodies of a GTF or GFF3 file, and the intervals of any other source as they are.
        ``"promoter"`` gives a window around the 5' end of each, which needs strands.
    upstream, downstream
        The bases that a promoter takes before the transcription start site, and from it onwards.
    one_based
        Whether a table counts from 1 and includes both ends. By default it does if it has BioMart's column names, a
        ``width`` that says so, or tiles such as 1-1000 and 1001-2000. GTF and GFF3 always do. It must be given for
        ``Start (bp)`` and ``chr1:100-200``, which people write both ways, unless the numbers settle it.

    Returns
    -------
    One row for each region, in the source's order, with ``chrom``, ``start`` and ``end`` (0-based, half-open) and,
    where known, ``strand``, ``gene_symbol`` and ``gene_type``. A table keeps its other columns. The index is the
    source's own id, or else ``chrom:start-end``. Names that repeat get the suffixes ``-1``, ``-2`` and so on. If
    they name sets, such as chromatin states, they are also kept as they were in ``name``.

    Examples
    --------
    >>> promoters = scmist.io.read_regions("genes.gtf.gz", feature="promoter")  # doctest: +SKIP
    >>> promoters = promoters[promoters["gene_type"] == "protein_coding"]  # doctest: +SKIP
    """
    check_choice("feature", feature, ("gene", "promoter"))
    upstream = check_integer("upstream", upstream, 0, MAX_POSITION)
    downstream = check_integer("downstream", downstream, 0, MAX_POSITION)
    regions = unnamed_regions(source, one_based)
    if feature == "promoter":
        regions = _promoters(regions, upstream, downstream, _place(source))
    regions = _named(regions)
    regions.attrs[CHECKED] = True
    return regions


def are_ids(n_distinct: int, n_regions: int) -> bool:
    """Whether names tell regions apart, as those of peaks do, and do not sort them into sets."""
    return n_distinct > max(MIN_DISTINCT_IDS * n_regions, 1)


def _place(source: StrPath | pd.DataFrame) -> str:
    return "The table of regions, row" if isinstance(source, pd.DataFrame) else f"{existing_file(source)}, line"


def unnamed_regions(source: StrPath | pd.DataFrame, one_based: bool | None = None) -> pd.DataFrame:
    """Return checked, 0-based regions with their standard columns. Naming millions would take longer than this."""
    place = _place(source)
    if isinstance(source, pd.DataFrame):
        table = source
    else:
        path = existing_file(source)
        gtf = is_gtf(path)
        table, one_based = read_genes(path) if gtf else read_intervals(path), gtf or one_based
    regions = standard_columns(table)
    if one_based is None:
        is_named_bed = not isinstance(source, pd.DataFrame) and ".bed" in map(str.lower, path.suffixes)
        one_based = counts_from_one(table, regions, is_named_bed=is_named_bed)
    if one_based is None:
        raise ValueError(
            f"{place.rpartition(',')[0]} does not show how it counts. Pass one_based=True to read_regions "
            "(--one-based) if it counts from 1 and includes both ends, as genome browsers and papers do, or "
            "one_based=False (--zero-based) if it counts from 0, as BED does."
        )
    return _checked(regions, place, one_based=one_based)


def _checked(table: pd.DataFrame, place: str, *, one_based: bool) -> pd.DataFrame:
    def refuse(bad: pd.Series, column: str, problem: str) -> None:
        if bad.any():
            i = bad.to_numpy().argmax()
            raise ValueError(f"{place} {table.index[i]}: {column} is {str(table[column].iloc[i])!r}, {problem}.")

    if table.empty:
        raise ValueError(f"{place.rpartition(',')[0]} holds no regions.")
    chrom = _labels(table["chrom"], as_chromosome)
    refuse(chrom.isna(), "chrom", "but every region needs a chromosome")
    start, end = (as_coordinates(table[name], int(one_based)) for name in ("start", "end"))
    for name, values in (("start", start), ("end", end)):
        refuse(values.isna(), name, f"not a whole number from {int(one_based)} to {MAX_POSITION}")
    refuse(end < start, "end", "which lies before the start. Give the lower coordinate first, on either strand")
    regions = table.assign(
        chrom=chrom,
        start=start.astype(np.int64) - one_based,
        end=end.astype(np.int64),
    )
    if n_empty := (regions["start"] == regions["end"]).sum():
        logger.warning("%d regions end where they start, and so hold no base. Do they need one_based=True?", n_empty)
    if "strand" in table:
        strand = _labels(table["strand"], _STRANDS.get)
        refuse(strand.isna(), "strand", "not '+', '-' or '.'")
        regions["strand"] = strand.cat.reorder_categories(sorted(strand.cat.categories))
    return regions[[*LOCATION, *regions.columns.drop(LOCATION)]]


def _text(values: pd.Series) -> pd.Series:
    return values.astype(object).where(values.notna(), "").astype(str)


def _labels(values: pd.Series, standard: Callable[[str], str | None]) -> pd.Series:
    """Return chromosomes or strands in their `standard` form, undoing that pandas turns numbered ones into floats."""
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    text = _text(pd.Series(distinct)).str.replace(r"^([+-]?[0-9]+)\.0$", r"\1", regex=True)
    merged, labels = pd.factorize(pd.Index(list(map(standard, text))))
    return pd.Series(pd.Categorical.from_codes(merged[codes], labels), values.index)


def _promoters(regions: pd.DataFrame, upstream: int, downstream: int, place: str) -> pd.DataFrame:
    if upstream + downstream == 0:
        raise ValueError("upstream and downstream are both 0, so the promoters would hold no base.")
    unknown = (regions["strand"] == ".").to_numpy() if "strand" in regions else np.ones(len(regions), dtype=bool)
    if unknown.any():
        raise ValueError(
            f"{place} {regions.index[unknown.argmax()]} has no strand, so its promoter could lie at either end. "
            "Add strands, or leave such regions out."
        )
    start = np.where(regions["strand"] == "+", regions["start"] - upstream, regions["end"] - downstream)
    return regions.assign(start=start.clip(0), end=(start + upstream + downstream).clip(max=MAX_POSITION))


def _named(regions: pd.DataFrame) -> pd.DataFrame:
    if not pd.api.types.is_numeric_dtype(regions.index):
        names = _text(regions.index.to_series())
    else:
        names = _text(regions.pop("name")) if "name" in regions else pd.Series("", index=regions.index)
    names = names.to_numpy(dtype=object, copy=True)
    unnamed = pd.Index(names).isin(["", ".", "NA"])
    names[unnamed] = interval_names(*(regions[column].values[unnamed] for column in LOCATION))
    index = pd.Index(names)
    if "name" not in regions and index.has_duplicates and not are_ids(index[~unnamed].nunique(), (~unnamed).sum()):
        regions = regions.assign(name=pd.Categorical(np.where(unnamed, None, names))) if not unnamed.all() else regions
    if index.has_duplicates:
        logger.info("Region names such as %s repeat, and got suffixes.", listing(index[index.duplicated()][:2]))
    return regions.set_axis(make_index_unique(index))
