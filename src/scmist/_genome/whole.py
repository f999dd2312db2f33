"""What an object knows of the whole genome, of which its features may be a chosen few."""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.special import logit

from .._core.access import column_of
from .._core.counts import Block, Source
from .._core.log import logger
from .._core.results import read_table, records_of
from .._core.runner import Runner
from .._stats.global_level import is_locus
from .sites import Sites
from .stored import StoredRegions
from .tables import LOCATION

LEVEL, FROM_SEARCH = "global_level", "from_search"
N_STRETCHES, STRETCH_SITES = 64, 1024
CHOSEN = (
    "These regions come from a test or a search. If they were chosen for changing in this same data, their p-values "
    "here are too small, and their changes somewhat too large. Take significance from the search."
)


def sampled_level(source: Source, sites: Sites, runner: Runner) -> np.ndarray | None:
    """Return each observation's level in stretches spread over the sites, unless these are one locus."""
    starts = np.linspace(0, len(sites.start), N_STRETCHES, endpoint=False).astype(int)
    chosen = np.unique((starts[:, None] + np.arange(STRETCH_SITES)).clip(max=len(sites.start) - 1))
    if is_locus(np.searchsorted(sites.edges, chosen, side="right") << 32 | sites.start[chosen]):
        return None
    blocks = source.blocks(sites.columns[chosen], 4 * STRETCH_SITES)
    methylated, total = np.sum(list(runner.map(_sums, blocks, description="Genome-wide level")), axis=0)
    return np.divide(methylated, total, out=np.full(len(total), np.nan), where=total > 0)


def _sums(block: Block) -> list[np.ndarray]:
    return [counts.sum(axis=0, dtype=np.int64) for counts in block.sparse_counts()]


def genome_logits(adata: AnnData, rows: np.ndarray) -> np.ndarray | None:
    """Return the logit of ``obs["global_level"]``, if it holds a level for most rows. The others get the mean."""
    if LEVEL not in adata.obs.columns:
        return None
    level = pd.to_numeric(column_of(adata.obs, LEVEL), errors="coerce").to_numpy(float, na_value=np.nan)[rows]
    known = (level > 0) & (level < 1)
    return logit(np.where(known, level, level[known].mean())) if known.mean() > 0.5 else None


def with_origin(regions: pd.DataFrame, sites: AnnData) -> pd.DataFrame:
    """Mark the regions that a search for change in these sites found, if there are any."""
    found = np.zeros(len(regions), bool)
    for key, record in records_of(sites.uns).items():
        if record["tool"] in StoredRegions.TOOLS and record.get("signed", True) and key in sites.uns:
            searched = read_table(sites, key)[LOCATION]
            rows = np.flatnonzero(regions["start"].isin(searched["start"]))
            found[rows] |= pd.MultiIndex.from_frame(regions[LOCATION].iloc[rows]).isin(
                pd.MultiIndex.from_frame(searched)
            )
    return regions.assign(**{FROM_SEARCH: found}) if found.any() else regions


def are_chosen(adata: AnnData) -> bool:
    """Return whether the features are regions from a search for change: by their columns, or by `with_origin`."""
    columns = set(adata.var.columns)
    return {"qvalue", "direction"} <= columns or (
        FROM_SEARCH in columns and column_of(adata.var, FROM_SEARCH).eq(1).mean() > 0.5
    )


def selection_caveat(adata: AnnData) -> str | None:
    """Warn of features that `are_chosen`, and return the warning."""
    if not are_chosen(adata):
        return None
    logger.warning(CHOSEN)
    return CHOSEN
