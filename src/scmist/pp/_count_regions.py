"""Sum sites into regions."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from copy import copy
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._core.access import Data, in_memory, modality_of
from .._core.counts import FILTERS, MAX_COUNT, METHYLATED, PROVENANCE, TOTAL, Block, new_counts, open_source
from .._core.docs import shared_arguments
from .._core.files import StrPath
from .._core.log import logger
from .._core.results import result_names
from .._core.runner import Runner
from .._embedding.stored import records_behind
from .._genome.coordinates import merged, ranges
from .._genome.sites import Sites, refuse_other_genome
from .._genome.whole import FROM_SEARCH, LEVEL, sampled_level, with_origin
from ..io import read_regions
from ..io._matrices import MAX_DENSE_ENTRIES
from ..io._region_sets import RegionSets, read_region_sets

if TYPE_CHECKING:
    from distributed import Client

BLOCK_ENTRIES = 2**24
"""Cells × sites that a block spans."""
Sums = tuple[np.ndarray, list[sparse.csr_array]]
"""Some features, and their methylated and total counts in each observation."""


@shared_arguments
def count_regions(
    adata: Data,
    regions: RegionSets,
    *,
    groupby: str | None = None,
    modality: str | None = None,
    methylated_layer: str = METHYLATED,
    total_layer: str = TOTAL,
    n_jobs: int | None = None,
    client: Client | None = None,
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
    groupby
        A column of `regions`, such as ``"name"``, the fourth of a BED file. All regions that share a value are then
        summed into one feature, in which a site counts once. With several files, or a mapping from names to files or
        tables, each is such a set. See :doc:`/enrichment`.

    Returns
    -------
    A new AnnData in memory, with the same `obs` and `obsm`, and one feature for each region or set, in the order given.
    The records of an embedding and of scanpy's work on it come along, for :doc:`held-out tests </inferred>`.

    ``layers["methylated"]``, ``layers["total"]``
        The sums. They are sparse if there are more than 250 million entries.
    ``X``
        Levels, with NaN for not observed, or None if the layers are sparse.
    ``var``
        The columns of `regions`. ``from_search`` marks any that a search for change in `adata` found.
        Sets have ``n_regions`` and ``n_sites``, and no location.
    ``obs["global_level"]``
        The level over all sites, from which `adjust_global` knows the genome's course. If no reader has recorded it,
        it comes from 65,000 sites spread over the genome. One locus gives none.

    Examples
    --------
    >>> regions = scmist.get.dmr_table(sites, key="scan", max_qvalue=0.05)  # doctest: +SKIP
    >>> adata = scmist.pp.count_regions(sites, regions)  # doctest: +SKIP
    """
    met, runner = modality_of(adata, modality), Runner(n_jobs, client, progress)
    are_sets = groupby is not None or not isinstance(regions, str | PathLike | pd.DataFrame)
    table = read_region_sets(regions, groupby) if are_sets else read_regions(regions)
    sites = Sites.of(met, np.ones(met.n_vars, bool))
    sites.refuse_repeats(met)
    refuse_other_genome(sites, table, "the regions")
    var, spans = (_of_sets if are_sets else _of_regions)(with_origin(table, met), *sites.within(table))
    inside = ranges(*merged(spans.first, spans.stop))
    if len(inside) == 0:
        logger.warning("No site lies in any region. Are the sites and the regions on the same genome assembly?")
    cuts = np.flatnonzero(np.diff(inside // max(BLOCK_ENTRIES // met.n_obs, 1))) + 1

    layers: dict[str, Any] = {"methylated_layer": methylated_layer, "total_layer": total_layer}
    with open_source(met, np.arange(met.n_obs), runner, **layers, scratch=scratch, in_order=True) as source:
        blocks = [(source.block(sites.columns[part]), part) for part in np.split(inside, cuts) if len(part)]
        sums = _gathered(runner.map(_sum_block, blocks, spans, description="Counting"), len(var), met.n_obs)
        level = None if LEVEL in met.obs.columns else sampled_level(source, sites, runner)
    methylated, total = map(_as_layer, sums)

    results = result_names(met, "obs")
    counted = new_counts(methylated, total, in_memory(met.obs).drop(columns=results, errors="ignore"), var)
    if level is not None:
        counted.obs[LEVEL] = level
    counted.obsm = {name: _loaded(entry) for name, entry in met.obsm.items()}
    kept = [name for name in met.uns if name in (*PROVENANCE, FILTERS) or name.endswith("_colors")]
    if records := records_behind(met):
        counted.obsp = {name: _loaded(entry) for name, entry in met.obsp.items()}
    counted.uns = {name: _loaded(met.uns[name]) for name in kept + records}
    return counted


class _Spans(NamedTuple):
    """Runs of sites, sorted by `first`, and the feature that each counts in. `reach` is the furthest stop so far."""

    first: np.ndarray
    stop: np.ndarray
    reach: np.ndarray
    feature: np.ndarray

    @classmethod
    def of(cls, first: np.ndarray, stop: np.ndarray, feature: np.ndarray) -> _Spans:
        order = np.argsort(first)
        return cls(first[order], stop[order], np.maximum.accumulate(stop[order]), feature[order])


def _of_regions(regions: pd.DataFrame, first: np.ndarray, stop: np.ndarray) -> tuple[pd.DataFrame, _Spans]:
    return regions, _Spans.of(first, stop, np.arange(len(first)))


def _of_sets(regions: pd.DataFrame, first: np.ndarray, stop: np.ndarray) -> tuple[pd.DataFrame, _Spans]:
    """Join the runs of one set that overlap, so that its sites count once."""
    names, codes = regions["name"].cat.categories, regions["name"].cat.codes.to_numpy(np.int64)
    (feature, first), (_, stop) = (np.divmod(side, 2**32) for side in merged(codes << 32 | first, codes << 32 | stop))
    n_regions = np.bincount(codes, minlength=len(names))
    var = pd.DataFrame({"n_regions": n_regions, "n_sites": np.bincount(feature, stop - first).astype(np.int64)}, names)
    if FROM_SEARCH in regions:
        var[FROM_SEARCH] = np.bincount(codes, regions[FROM_SEARCH]) > n_regions / 2
    return var, _Spans.of(first, stop, feature)


def _sum_block(part: tuple[Block, np.ndarray], spans: _Spans) -> Sums:
    """Return the features that reach into a block, and their sums there."""
    block, sites = part
    near = np.arange(spans.reach.searchsorted(sites[0], "right"), spans.first.searchsorted(sites[-1], "right"))
    near = near[spans.stop[near] > sites[0]]
    low, high = np.searchsorted(sites, spans.first[near]), np.searchsorted(sites, spans.stop[near])
    features, row = np.unique(spans.feature[near], return_inverse=True)
    entries = np.repeat(row, high - low), ranges(low, high)
    membership = sparse.csr_array((np.ones(len(entries[0]), np.int64), entries), (len(features), len(sites)))
    return features, [membership @ counts for counts in block.sparse_counts()]


def _gathered(parts: Iterable[Sums], n_features: int, n_obs: int) -> list[sparse.csr_array]:
    """Add up the blocks' sums. A set is in every block, so this is done whenever those that wait have doubled."""
    waiting: list[Sums] = [(np.arange(n_features), [sparse.csr_array((n_features, n_obs), dtype=np.int64)] * 2)]
    n_entries = 0
    for part in parts:
        waiting.append(part)
        n_entries += part[1][1].nnz
        if n_entries > max(waiting[0][1][1].nnz, BLOCK_ENTRIES):
            waiting, n_entries = [(np.arange(n_features), _joined(waiting, n_features))], 0
    return _joined(waiting, n_features)


def _joined(parts: list[Sums], n_features: int) -> list[sparse.csr_array]:
    rows = np.concatenate([rows for rows, _ in parts])
    owners = sparse.csr_array((np.ones(len(rows), np.int64), (rows, np.arange(len(rows)))), (n_features, len(rows)))
    return [owners @ sparse.vstack([sums[i] for _, sums in parts], format="csr") for i in range(2)]


def _as_layer(sums: sparse.csr_array) -> Any:
    """Return sums as a layer of observations by features."""
    if sums.data.max(initial=0) > MAX_COUNT:
        raise ValueError(f"A region has more than {MAX_COUNT:,} reads in one observation. Use smaller regions.")
    layer = sums.astype(np.int32).T
    return sparse.csr_matrix(layer) if math.prod(layer.shape) > MAX_DENSE_ENTRIES else layer.toarray(order="C")


def _loaded(entry: Any) -> Any:
    """Return a copy in memory of an array, a table or a record that may be lazy."""
    if hasattr(entry, "to_memory"):
        return entry.to_memory()
    if isinstance(entry, Mapping):
        return {name: _loaded(each) for name, each in entry.items()}
    return entry.compute() if hasattr(entry, "compute") else copy(entry)
