"""The links between regions and genes."""

from __future__ import annotations

import pandas as pd

from .._core.access import SYMBOL, Data, column_of
from .._core.checks import check_fraction
from .._core.docs import shared_arguments
from .._core.results import Stored, read_table
from .._core.text import listing
from .._genome.tables import LOCATION
from .._links.stored import OF_THE_GENE, TOOL


@shared_arguments
def link_table(
    adata: Data, *, max_qvalue: float | None = None, key: str = "link", modality: str | None = None
) -> pd.DataFrame:
    """Return the pairs that :func:`scmist.tl.link` tested, the most significant first.

    Parameters
    ----------
    adata
        Data with a result of :func:`scmist.tl.link`.
    max_qvalue
        Keep only pairs with a q-value of at most this.
    key
        The `key_added` of the links.

    Returns
    -------
    A row for each pair that 20 cells or more observe, and in which both sides vary. :func:`scmist.tl.lead_lag` takes it
    as `pairs`.

    ``feature``, ``gene``, ``gene_symbol``
        The region, the name of its partner in the other modality, and that one's symbol, if `var` has any.
    ``distance``
        The bases from the gene's start to the nearest base of the region, negative upstream. For a partner without a
        strand, the gap between the two, negative if the region comes first.
    ``n_cells``, ``correlation``
        The cells that observe both, and their partial correlation. It is negative where methylation silences.
    ``pvalue``, ``qvalue``
        The two-sided test. Q-values are over all pairs.
    """
    result = Stored.of(adata, modality, key, TOOL)
    table = _rows(result).drop(columns=OF_THE_GENE)
    if max_qvalue is not None:
        table = table[table["qvalue"] <= check_fraction("max_qvalue", max_qvalue)]
    return _finished(table.sort_values("pvalue", kind="stable"), result)


@shared_arguments
def link(adata: Data, gene: str, *, key: str = "link", modality: str | None = None) -> pd.DataFrame:
    """Return the regions that were tested with one gene, along the genome, as :func:`scmist.pl.link` draws them.

    Parameters
    ----------
    adata, key
        As in :func:`link_table`.
    gene
        The gene, by name or symbol.

    Returns
    -------
    Its rows of :func:`link_table`, with each region's ``chrom``, ``start`` and ``end``, and ``gene_start``,
    ``gene_end`` and ``gene_strand``.
    """
    result = Stored.of(adata, modality, key, TOOL)
    table = _rows(result)
    own = table[table["gene"] == gene]
    if own.empty and SYMBOL in table:
        own = table[table[SYMBOL] == gene]
    if own.empty:
        raise KeyError(
            f"No region was tested with {gene!r}. Either no gene has that name or symbol, it is not expressed, or no "
            f"covered region lies within {result.record['window']:,} bases."
        )
    if own["gene"].nunique() > 1:
        raise ValueError(f"{gene!r} is the symbol of {listing(own['gene'].unique())}. Name one of them.")
    positions = result.adata.var_names.get_indexer(own["feature"].astype(str))
    own = own.assign(**{name: column_of(result.adata.var, name).array[positions] for name in LOCATION})
    return _finished(own.sort_values("start", kind="stable"), result)


def _rows(result: Stored) -> pd.DataFrame:
    table = read_table(result.adata, result.key)
    return table[table["feature"].isin(result.adata.var_names)]


def _finished(table: pd.DataFrame, result: Stored) -> pd.DataFrame:
    table = table.astype(dict.fromkeys(table.select_dtypes("category"), object)).reset_index(drop=True)
    table.attrs["other"] = result.record["other"]
    return table
