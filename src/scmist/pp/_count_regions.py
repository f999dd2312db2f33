"""Sum sites into regions."""

from __future__ import annotations

from copy import copy
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._core.access import Data, in_memory, modality_of
from .._core.counts import MAX_COUNT, METHYLATED, PROVENANCE, TOTAL, Block, new_counts, open_source
from .._core.docs import shared_arguments
from .._core.files import StrPath
from .._core.log import logger
from .._core.results import result_names
from .._core.runner import Runner
from .._genome.sites import Sites, refuse_other_genome
from .._genome.whole import LEVEL, sampled_level, with_origin
from ..io import read_regions
from ..io._matrices import MAX_DENSE_ENTRIES

BLOCK_ENTRIES = 2**24
"""Cells × sites that a block spans."""


@shared_arguments
def count_regions(
    adata: Data,
    regions: StrPath | pd.DataFrame,
    *,
    modality: str | None = None,
    methylated_layer: str = METHYLATED,
    total_layer: str = TOTAL,
    n_jobs: int | None = None,
    scratch: StrPath | None = None,
    progress: bool = True,
) -> AnnData:
    """Add up the counts of the sites in each region, for :func:`~scmist.tl.mist` and :func:`~scmist.pp.pca`.

    On a cohort, `X` of the result is each sample's level in each region.

    Parameters
    ----------
    adata
        Cells or samples by sites, with ``var["chrom"]`` and ``var["start"]``. It may be lazy.
    regions
        A result of :func:`scmist.get.dmr_table`, or anything that :func:`scmist.io.read_regions` takes or returns.
        Regions may overlap. A site counts in those that hold its start.

    Returns
    -------
    A new AnnData in memory, with the same `obs` and `obsm`, and one feature for each region in the order given.

    ``layers["methylated"]``, ``layers["total"]``
        The sums. They are sparse if there are more than 250 million entries.
    ``X``
        Levels, with NaN for not observed, or None if the layers are sparse.
    ``var``
        The columns of `regions`. ``from_search`` marks any that a search for change in `adata` found.
    ``obs["global_level"]``
        The level over all sites, from which `adjust_global` knows the genome's course. If no reader has recorded it,
        it comes from 65,000 sites spread over the genome. One locus gives none.

    Examples
    --------
    >>> regions = scmist.get.dmr_table(sites, key="scan", max_qvalue=0.05)  # doctest: +SKIP
    >>> adata = scmist.pp.count_regions(sites, regions)  # doctest: +SKIP
    """
    met, runner, var = modality_of(adata, modality), Runner(n_jobs, progress=progress), read_regions(regions)
    sites = Sites.of(met, np.ones(met.n_vars, bool))
    sites.refuse_repeats(met)
    refuse_other_genome(sites, var, "the regions")
    first, stop = sites.within(var)
    inside = _sites_inside(first, stop)
    if len(inside) == 0:
        logger.warning("No site lies in any region. Are the sites and the regions on the same genome assembly?")
    cuts = np.flatnonzero(np.diff(inside // max(BLOCK_ENTRIES // met.n_obs, 1))) + 1

    layers: dict[str, Any] = {"methylated_layer": methylated_layer, "total_layer": total_layer}
    with open_source(met, np.arange(met.n_obs), runner, **layers, scratch=scratch, in_order=True) as source:
        blocks = [(source.block(sites.columns[part]), part) for part in np.split(inside, cuts) if len(part)]
        parts = list(runner.map(_sum_block, blocks, first, stop, description="Counting"))
        level = None if LEVEL in met.obs.columns else sampled_level(source, sites, runner)
    methylated, total = (_joined([(rows, sums[i]) for rows, sums in parts], len(var), met.n_obs) for i in range(2))

    results = result_names(met, "obs")
    counted = new_counts(
        methylated, total, in_memory(met.obs).drop(columns=results, errors="ignore"), with_origin(var, met)
    )
    if level is not None:
        counted.obs[LEVEL] = level
    counted.obsm = {name: _loaded(entry) for name, entry in met.obsm.items()}
    kept = [name for name in met.uns if name in PROVENANCE or name.endswith("_colors")]
    counted.uns = {name: _loaded(met.uns[name]) for name in kept}
    return counted


def _sites_inside(first: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """Return the sites that some region holds."""
    order = np.argsort(first)
    reached = np.maximum.accumulate(stop[order])
    return _ranges(np.maximum(first[order], np.append(0, reached[:-1])), reached)


def _ranges(first: np.ndarray, stop: np.ndarray) -> np.ndarray:
    lengths = stop - first
    return np.repeat(stop - np.cumsum(lengths), lengths) + np.arange(lengths.sum())


def _sum_block(part: tuple[Block, np.ndarray], first: np.ndarray, stop: np.ndarray) -> tuple[np.ndarray, list[Any]]:
    """Return the regions that reach into a block, and their sums there."""
    block, sites = part
    rows = np.flatnonzero((first <= sites[-1]) & (stop > sites[0]))
    low, high = np.searchsorted(sites, first[rows]), np.searchsorted(sites, stop[rows])
    members, pointers = _ranges(low, high), np.append(0, np.cumsum(high - low))
    membership = sparse.csr_array((np.ones(len(members), np.int64), members, pointers), (len(rows), len(sites)))
    return rows, [membership @ counts for counts in block.sparse_counts()]


def _joined(parts: list[tuple[np.ndarray, Any]], n_regions: int, n_obs: int) -> Any:
    """Add up the blocks' sums into a layer of observations by regions."""
    sums = sparse.csr_array((n_regions, n_obs), dtype=np.int64)
    if parts:
        rows = np.concatenate([rows for rows, _ in parts])
        owners = sparse.csr_array((np.ones(len(rows), np.int64), (rows, np.arange(len(rows)))), (n_regions, len(rows)))
        sums = owners @ sparse.vstack([part for _, part in parts], format="csr")
    if sums.data.max(initial=0) > MAX_COUNT:
        raise ValueError(f"A region has more than {MAX_COUNT:,} reads in one observation. Use smaller regions.")
    layer = sums.astype(np.int32).T
    return sparse.csr_matrix(layer) if n_regions * n_obs > MAX_DENSE_ENTRIES else layer.toarray(order="C")


def _loaded(entry: Any) -> Any:
    """Return a copy in memory of an array or a table that may be lazy."""
    if hasattr(entry, "to_memory"):
        return entry.to_memory()
    return entry.compute() if hasattr(entry, "compute") else copy(entry)
