"""How much escaped conversion in each sample: as it was measured, or as the cohort's unmethylated sites show."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.access import column_of
from .._core.log import logger
from .._core.text import listing
from .._stats.conversion import FAILED, HIGH_FLOOR, LOW_FLOOR, estimate_nonconversion, floors
from .profile import Profile
from .whole import are_chosen

COLUMN = "nonconversion"
CCC_LEVEL = "ccc_level"
"""Readers repeat here what they took from the context CCC, for want of a spike-in."""
MEASURED, ESTIMATED, NONE = "measured", "estimated", "none"
LEEWAY = 0.005
"""By how much a spike-in may convert worse than the genome."""


class Conversion(NamedTuple):
    """Each sample's share of unmethylated cytosines that read as methylated, and where that comes from."""

    escaped: np.ndarray
    """Estimated shares are those beyond the best sample's."""
    origin: str = NONE

    @classmethod
    def of(cls, adata: AnnData, rows: np.ndarray, profile: Profile) -> Conversion:
        """Take ``obs["nonconversion"]``. Samples that lack it are estimated or, failing that, taken to be typical."""
        measured, (methylated, total) = _measured(adata, rows), profile.autosomes()[:2]
        floor = floors(methylated, total)
        # Plants and neurons methylate CCC, some samples more than others, so it only bounds the estimate.
        bound = np.where(np.isclose(measured, _numbers(adata, CCC_LEVEL, rows)), measured, np.inf)
        measured = np.where(np.isfinite(bound), np.nan, measured)
        if (too_high := measured > floor.level + 3 * np.sqrt(floor.variance) + LEEWAY).any():
            logger.warning(
                "obs[%r] is more than all the methylation at the least methylated sites of %s, and is not used there. "
                "Is it a percentage, or from a context that is truly methylated?",
                *(COLUMN, listing(adata.obs_names[rows[too_high]])),
            )
            # Where it is wrong that often, the rest of it measures something else too.
            measured = np.where(too_high | (too_high.mean() > 1 / 3), np.nan, measured)
        known = ~np.isnan(measured)
        if known.all():
            return cls(measured, MEASURED)
        # Regions that were chosen for changing may all have gained.
        escaped = measured * np.nan if are_chosen(adata) else estimate_nonconversion(methylated, total, floor)
        if known.any():
            offsets = (measured - escaped)[known & ~np.isnan(escaped)]
            escaped = np.where(known, measured, escaped + np.median(offsets) if len(offsets) else np.nan).clip(0)
        elif np.isnan(escaped).all():
            if (high := floor.level > HIGH_FLOOR).any() and (floor.level < LOW_FLOOR).any() and not are_chosen(adata):
                logger.warning(
                    "%s are over %d%% methylated where other samples are unmethylated. That is taken to be true. If "
                    "their conversion failed, give obs[%r] or leave them out.",
                    *(listing(adata.obs_names[rows[high]]), 100 * HIGH_FLOOR, COLUMN),
                )
            return cls(np.zeros(len(rows)))
        typical = np.median(escaped[escaped <= np.nanmin(escaped) + HIGH_FLOOR])
        escaped = np.minimum(np.nan_to_num(escaped, nan=typical), bound)
        return cls(escaped, MEASURED if known.any() else ESTIMATED)


def _numbers(adata: AnnData, name: str, rows: np.ndarray) -> np.ndarray:
    if name not in adata.obs.columns:
        return np.full(len(rows), np.nan)
    given = column_of(adata.obs, name).iloc[rows].astype(object)
    return pd.to_numeric(given, errors="coerce").to_numpy(dtype=float, na_value=np.nan)


def _measured(adata: AnnData, rows: np.ndarray) -> np.ndarray:
    shares = _numbers(adata, COLUMN, rows)
    if COLUMN not in adata.obs.columns:
        return shares
    given = column_of(adata.obs, COLUMN).iloc[rows]
    if (bad := given.notna().to_numpy() & ~((shares >= 0) & (shares < FAILED))).any():
        raise ValueError(
            f"obs[{COLUMN!r}] must be the share of unmethylated cytosines that escaped conversion, from 0 to {FAILED}, "
            f"but is {listing(given[bad], 3)} for {listing(given.index[bad], 3)}. Divide percentages by 100, subtract "
            "conversion rates from 1, and leave out libraries that failed."
        )
    return shares
