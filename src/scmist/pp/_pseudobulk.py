"""Sum cells into samples."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.utils import make_index_unique
from scipy import sparse

from .._core.access import Data, Mask, in_memory, mask_of, modality_of, obs_column
from .._core.checks import check_integer
from .._core.counts import (
    BLOCK_ENTRIES,
    FILTERS,
    MAX_COUNT,
    METHYLATED,
    PROVENANCE,
    TOTAL,
    Block,
    new_counts,
    open_source,
)
from .._core.design import as_keys
from .._core.docs import shared_arguments
from .._core.files import StrPath
from .._core.log import logger
from .._core.results import result_names
from .._core.runner import Runner
from .._core.text import listing
from .._genome.conversion import CCC_LEVEL
from .._genome.whole import LEVEL
from ..io._controls import NONCONVERSION
from ._calculate_qc_metrics import QC_COLUMNS

if TYPE_CHECKING:
    from distributed import Client


@shared_arguments
def pseudobulk(
    adata: Data,
    groupby: str | Sequence[str],
    *,
    modality: str | None = None,
    mask_obs: Mask = None,
    min_cells: int = 1,
    methylated_layer: str = METHYLATED,
    total_layer: str = TOTAL,
    n_jobs: int | None = None,
    client: "Client | None" = None,
    scratch: StrPath | None = None,
    progress: bool = True,
) -> AnnData:
    """Add up the counts of the cells that share a donor and a type, giving samples for :func:`~scmist.tl.dmcfb`.

    Parameters
    ----------
    adata
        An AnnData or MuData with count layers.
    groupby
        The columns of `obs` whose combinations are the samples, such as ``["donor", "cell_type"]``. Cells with a
        missing label are left out, with a warning.
    modality
        The modality of a MuData to use. Columns may come from another, as in ``"rna:cell_type"``.
    mask_obs
        The cells to use: a boolean column of `obs`, or an array.
    min_cells
        Leave out samples of fewer cells, with a warning.

    Returns
    -------
    A new AnnData with one observation for each combination that occurs, named by its labels.

    ``layers["methylated"]``, ``layers["total"]``
        The sums. They are sparse if the input is sparse and most of them are 0.
    ``obs``
        The `groupby` columns, ``n_cells``, and every other annotation that is the same for all cells of a sample,
        such as a donor's age. ``nonconversion`` and ``global_level`` are the means of the cells', weighted by their
        covered sites.
    ``var``
        The features' annotations, without the metrics and results that described single cells.
    """
    met, runner = modality_of(adata, modality), Runner(n_jobs, client, progress)
    keys = as_keys(groupby)
    if not keys:
        raise ValueError("groupby names no column of obs.")
    labels = pd.DataFrame({key: obs_column(adata, modality, key).array for key in keys})
    sample = _assign_samples(
        labels[mask_of(adata, modality, mask_obs, "obs")], check_integer("min_cells", min_cells, 1)
    )
    rows = sample.index.to_numpy()
    membership = sparse.csr_array((np.ones(len(rows), np.int64), (sample.to_numpy(), np.arange(len(rows)))))

    with open_source(
        met, rows, runner, methylated_layer=methylated_layer, total_layer=total_layer, scratch=scratch, in_order=True
    ) as source:
        are_sparse = source.is_sparse
        blocks = source.blocks(np.arange(met.n_vars), BLOCK_ENTRIES[are_sparse] // met.n_obs + 1)
        parts = zip(*runner.map(_sum_cells, blocks, membership, are_sparse, description="Summing cells"), strict=True)
        methylated, total = (sparse.hstack(layer, format="csc") for layer in parts)
    if are_sparse and 2 * total.nnz < np.prod(total.shape):
        methylated, total = methylated.tocsr(), total.tocsr()
    else:
        methylated, total = methylated.toarray(order="C"), total.toarray(order="C")
    var = in_memory(met.var).drop(columns=_derived_columns(met, "var"), errors="ignore")
    samples = new_counts(methylated, total, _describe_samples(adata, modality, labels, sample), var)
    samples.uns = {name: met.uns[name] for name in (*PROVENANCE, FILTERS) if name in met.uns}
    return samples


def _assign_samples(labels: pd.DataFrame, min_cells: int) -> pd.Series:
    """Return the number of each cell's sample, indexed by the cell's position."""
    unlabelled = labels.isna()
    if unlabelled.any(axis=None):
        columns = listing(labels.columns[unlabelled.any()])
        logger.warning("%d cells have no %s, and are left out.", unlabelled.any(axis=1).sum(), columns)
    labels = labels.dropna()
    if labels.empty:
        raise ValueError(f"No cell has a label in all of {listing(labels.columns)}.")
    sample = labels.groupby(list(labels.columns), observed=True).ngroup()
    size = sample.map(sample.value_counts())
    if size.max() < min_cells:
        raise ValueError(f"No sample has min_cells={min_cells} cells: the largest has {size.max()}.")
    if size.min() < min_cells:
        small = _names(labels[size < min_cells].drop_duplicates())
        logger.warning("%s have fewer than %d cells, and are left out.", listing(small, 20), min_cells)
    return sample[size >= min_cells].rank(method="dense").astype(int) - 1


def _names(labels: pd.DataFrame) -> pd.Index:
    return pd.Index(["_".join(map(str, row)) for row in labels.itertuples(index=False)])


def _sum_cells(block: Block, membership: sparse.csr_array, are_sparse: bool) -> list[sparse.csc_matrix]:
    sums = [membership @ counts.T for counts in (block.sparse_counts() if are_sparse else block.counts())]
    if sums[1].max() > MAX_COUNT:
        raise ValueError(f"A sample has more than {MAX_COUNT:,} calls in one feature. Use smaller regions.")
    return [sparse.csc_matrix(counts.astype(np.int32)) for counts in sums]


def _derived_columns(met: AnnData, axis: str) -> list[str]:
    """Return the columns that were computed from single cells, and would mislead beside sums."""
    return [*QC_COLUMNS, "n_sites", LEVEL, *result_names(met, axis)]


def _mean_share(cells: pd.DataFrame, key: str, sample: np.ndarray) -> np.ndarray:
    """Weigh each cell by what it adds to its sample's counts, leaving out those whose value is unknown."""
    shares = pd.to_numeric(cells[key], errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    weights = np.nan_to_num(np.asarray(cells.get("n_sites", 1), dtype=float) * ~np.isnan(shares))
    with np.errstate(invalid="ignore"):
        return np.bincount(sample, weights * np.nan_to_num(shares)) / np.bincount(sample, weights)


def _describe_samples(adata: Data, modality: str | None, labels: pd.DataFrame, sample: pd.Series) -> pd.DataFrame:
    met = modality_of(adata, modality)
    skipped = {*labels.columns, *_derived_columns(met, "obs")}
    others = [key for key in dict.fromkeys([*met.obs.columns, *adata.obs.columns]) if key not in skipped]
    first_cells = sample.drop_duplicates().sort_values().index
    obs = labels.loc[first_cells]
    for key in others:
        values = obs_column(adata, modality, key).reset_index(drop=True)
        if values[sample.index].groupby(sample).nunique(dropna=False).max() == 1:
            obs = obs.assign(**{key: values[first_cells]})
    for key in (key for key in (NONCONVERSION, CCC_LEVEL, LEVEL) if key in met.obs.columns and key not in labels):
        obs[key] = _mean_share(in_memory(met.obs).iloc[sample.index], key, sample.to_numpy())
    for key in obs.select_dtypes("category"):
        obs[key] = obs[key].cat.remove_unused_categories()
    return obs.assign(n_cells=np.bincount(sample)).set_axis(make_index_unique(_names(obs[labels.columns])))
