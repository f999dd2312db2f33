"""Remove poorly covered or uninformative cells and features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.access import Data, column_of, modality_of, obs_column
from .._core.checks import check_fraction, check_integer
from .._core.columns import tidy_labels
from .._core.counts import FILTERS, METHYLATED, TOTAL, has_counts
from .._core.coverage import Coverage, measure_coverage, open_all_cells
from .._core.docs import shared_arguments
from .._core.log import logger
from .._core.results import plain
from .._core.runner import Runner
from .._core.text import listing
from ..io._controls import NONCONVERSION
from ._exclude import Excluded, is_excluded


@shared_arguments
def filter_cells(
    adata: Data,
    *,
    min_sites: int | None = None,
    max_sites: int | None = None,
    min_features: int | None = None,
    min_level: float | None = None,
    max_level: float | None = None,
    max_nonconversion: float | None = None,
    keep: Mapping[str, Any] | None = None,
    modality: str | None = None,
    methylated_layer: str = METHYLATED,
    total_layer: str = TOTAL,
    n_jobs: int | None = None,
    progress: bool = True,
    copy: bool = False,
) -> "Data | None":
    """Keep the cells that meet every bound given. Bounds are inclusive.

    Parameters
    ----------
    adata
        An AnnData or MuData with count layers, or else with levels in `X` and NaN for not observed.
    min_sites, max_sites
        Bounds on ``obs["n_sites"]``, the covered sites that :func:`~scmist.io.read_methylation` records.
    min_features
        The least number of observed features.
    min_level, max_level
        Bounds from 0 to 1 on ``obs["global_level"]`` or, without that column, on the mean of the observed levels.
    max_nonconversion
        A bound from 0 to 1 on ``obs["nonconversion"]``. Cells in which it is unknown are kept, with a warning.
    keep
        For some columns of `obs`, the value or the list of values to keep, as in ``{"predicted_doublet": False}``.
    modality
        The modality of a MuData to filter. The others keep their cells.

    Returns
    -------
    The copy if `copy` is True, and otherwise None. ``uns["scmist_filters"]`` gains a line on what was removed.
    """
    met = modality_of(adata, modality)
    bounds = _bounds(
        {"min_sites": min_sites, "max_sites": max_sites, "min_features": min_features},
        {"min_level": min_level, "max_level": max_level, "max_nonconversion": max_nonconversion},
    )

    @cache
    def cells() -> pd.DataFrame:
        return _coverage(met, Runner(n_jobs, progress=progress), methylated_layer, total_layer).cells

    def measure(quantity: str) -> pd.Series:
        if quantity == "features":
            return cells()["n_observed"]
        if quantity == "level":
            return column_of(met.obs, "global_level") if "global_level" in met.obs.columns else cells()["mean"]
        if quantity == NONCONVERSION:
            return _nonconversion(met)
        if "n_sites" not in met.obs.columns:
            raise KeyError("obs has no column 'n_sites': only io.read_methylation records it. Use min_features.")
        return column_of(met.obs, "n_sites")

    if not (bounds or keep):
        raise ValueError(
            "Give at least one of min_sites, max_sites, min_features, min_level, max_level, max_nonconversion, keep."
        )
    verdicts = [bound.verdict(measure(bound.quantity)) for bound in bounds]
    for key, values in (keep or {}).items():
        holds = has_label(obs_column(adata, modality, key), labels := np.ravel(values).tolist())
        verdicts.append((holds, f"{key} is not {listing(labels)} in {(~holds).sum():,}"))
    return _subset(adata, modality, "obs", verdicts, copy=copy)


def has_label(values: pd.Series, labels: Sequence[object]) -> np.ndarray:
    """Return which values are among some labels. They are compared as text, so ``"false"`` finds `False`."""
    own, wanted = tidy_labels(values), [str(label) for label in labels]
    wanted = [label.capitalize() for label in wanted] if pd.api.types.is_bool_dtype(values) else wanted
    if not (found := own.isin(wanted)).any():
        raise ValueError(f"obs[{values.name!r}] holds {listing(own.categories, 10)}, and never {listing(wanted)}.")
    return found


def _nonconversion(met: AnnData) -> pd.Series:
    if NONCONVERSION not in met.obs.columns:
        raise KeyError(
            "obs has no column 'nonconversion': readers record it if the files have an unmethylated control or the "
            "context CCC. Name your control with controls= when reading."
        )
    shares = column_of(met.obs, NONCONVERSION)
    if shares.hasnans:
        logger.warning(
            "Nonconversion is unknown for %s, so it removes none of them.", listing(shares.index[shares.isna()])
        )
    return shares.fillna(0)


@shared_arguments
def filter_features(
    adata: Data,
    *,
    min_cells: int | None = None,
    min_fraction: float | None = None,
    min_std: float | None = None,
    min_total: int = 1,
    exclude: Excluded | None = None,
    modality: str | None = None,
    methylated_layer: str = METHYLATED,
    total_layer: str = TOTAL,
    n_jobs: int | None = None,
    progress: bool = True,
    copy: bool = False,
) -> "Data | None":
    """Keep the features that meet every bound given. Bounds are inclusive, and apply to the cells now present.

    Parameters
    ----------
    adata
        An AnnData or MuData with count layers, or else with levels in `X` and NaN for not observed.
    min_cells, min_fraction
        The least number, or share, of the cells in which a feature is observed.
    min_std
        The least standard deviation of a feature's observed levels.
    min_total
        The total count from which an entry counts as observed for these bounds. No entry is changed.
    exclude
        A VCF of variants, a blacklist in any form that :func:`~scmist.io.read_regions` takes, or a list of those. A
        CpG is removed if either of its bases lies under one, and a region if it overlaps the blacklist.

    Returns
    -------
    The copy if `copy` is True, and otherwise None. ``uns["scmist_filters"]`` gains a line on what was removed.
    """
    met = modality_of(adata, modality)
    bounds = _bounds({"min_cells": min_cells}, {"min_fraction": min_fraction, "min_std": min_std})
    if check_integer("min_total", min_total, 1) > 1 and not has_counts(met, methylated_layer, total_layer):
        raise ValueError("min_total needs counts, and the data has only levels. Leave it out.")
    if not bounds and exclude is None:
        raise ValueError("Give at least one of min_cells, min_fraction, min_std, exclude.")
    verdicts = []
    if exclude is not None:
        is_hit = is_excluded(met, exclude)
        verdicts.append((~is_hit, f"exclude covers {is_hit.sum():,}"))
    if bounds:
        features = _coverage(met, Runner(n_jobs, progress=progress), methylated_layer, total_layer, min_total).features
        measures = {
            "cells": features["n_observed"],
            "fraction": features["n_observed"] / met.n_obs,
            "std": np.sqrt(features["variance"]),
        }
        verdicts += [bound.verdict(measures[bound.quantity]) for bound in bounds]
    return _subset(adata, modality, "var", verdicts, copy=copy)


_Verdict = tuple[np.ndarray, str]
"""What passes one test, and its outcome in words."""


@dataclass(frozen=True)
class _Bound:
    name: str
    """The argument's name: ``min_`` or ``max_``, and then the quantity."""
    value: float

    @property
    def quantity(self) -> str:
        return self.name.partition("_")[2]

    def verdict(self, values: pd.Series) -> _Verdict:
        numbers = values.to_numpy(dtype=float, na_value=np.nan)
        holds = numbers >= self.value if self.name.startswith("min") else numbers <= self.value
        span = f"where values run from {values.min():.6g} to {values.max():.6g}"
        return holds, f"{self.name}={self.value} fails {(~holds).sum():,}, {span}"


def _bounds(counts: dict[str, int | None], fractions: dict[str, float | None]) -> list[_Bound]:
    bounds = [_Bound(name, check_integer(name, value, 0)) for name, value in counts.items() if value is not None]
    bounds += [_Bound(name, check_fraction(name, value)) for name, value in fractions.items() if value is not None]
    return bounds


def _coverage(met: AnnData, runner: Runner, methylated_layer: str, total_layer: str, min_total: int = 1) -> Coverage:
    with open_all_cells(met, runner, methylated_layer, total_layer, in_order=True) as source:
        return measure_coverage(source, np.arange(met.n_vars), runner, min_total)


def _subset(
    adata: Data, modality: str | None, axis: Literal["obs", "var"], verdicts: list[_Verdict], *, copy: bool
) -> "Data | None":
    what = "cells" if axis == "obs" else "features"
    keep = np.logical_and.reduce([holds for holds, _ in verdicts])
    outcome = "; ".join(words for _, words in verdicts)
    if not keep.any():
        raise ValueError(f"All {len(keep):,} {what} would be removed: {outcome}. Loosen the bounds.")
    adata = adata.copy() if copy else adata
    met = modality_of(adata, modality)
    getattr(met, f"_inplace_subset_{axis}")(keep)
    if met is not adata:
        adata.update()
    logger.info("%s", account := f"Kept {keep.sum():,} of {len(keep):,} {what}: {outcome}.")
    met.uns[FILTERS] = [*plain(met.uns.get(FILTERS, [])), account]
    return adata if copy else None
