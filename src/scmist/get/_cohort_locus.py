"""A window of a DMCFB fit."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from .._dmcfb.model.intervals import critical_value
from .._dmcfb.stored import DmcfbFit
from ._contrasts import Contrast
from ._window import Window, read_window


@dataclass(frozen=True)
class CohortLocus(Window):
    """The samples, curves and calls in a window."""

    groupby: str
    contrasts: dict[str, tuple[str, str]]
    """The group and the reference of each contrast."""
    points: pd.DataFrame
    """Each sample's raw ``level`` and ``total`` at each ``position`` that it covers, with ``sample`` and ``group``."""
    curves: pd.DataFrame
    """Each ``group``'s ``level``, ``lower`` and ``upper`` at each ``position``. ``imputed`` marks sites where it has no
    read, and ``segment`` changes at each gap that nothing is shared across. Bins have no bounds."""
    calls: pd.DataFrame
    """The window's rows of :func:`dmc_table`."""
    bin_size: int
    """The base pairs that each row of `points` and `curves` pools, or 1 if the rows are sites."""


def cohort_locus(fit: DmcfbFit, window: Window, alpha: float, max_bins: int | None) -> CohortLocus:
    """Describe a window site by site or, if it has more than `max_bins` sites, in bins."""
    columns, position = window.sites_of(fit.sites())
    points = _points(fit, columns, position)
    curves = _curves(fit, columns, position, points, alpha)
    bin_size = 1
    if max_bins is not None and len(columns) > max_bins:
        # Bins differ more than neighbouring sites do, so their lines need twice the room.
        bin_size = math.ceil(2 * (window.end - window.start) / max(max_bins, 2))
        points, curves = _pooled(points, curves, window.start, bin_size, fit.record["parameters"]["max_gap"])
    return CohortLocus(
        **vars(window),
        groupby=fit.record["groupby"],
        contrasts={name: _side_names(fit, c) for c, name in enumerate(fit.contrasts)},
        points=points,
        curves=curves,
        calls=pd.concat([Contrast(fit, c, columns).table(alpha) for c in range(len(fit.contrasts))]),
        bin_size=bin_size,
    )


def _side_names(fit: DmcfbFit, contrast: int) -> tuple[str, str]:
    sides = fit.sides(contrast)
    # Each side of an interaction goes by its last combination.
    own, other = (np.array(fit.groups)[members][0 if sides.effects is None else -1 :] for members in sides.members)
    return " + ".join(own), " + ".join(other)


def _points(fit: DmcfbFit, columns: np.ndarray, position: np.ndarray) -> pd.DataFrame:
    rows, groups = fit.samples()
    methylated, total = read_window(fit.adata, rows, columns, fit.layers)
    site, sample = total.tocoo().coords
    return pd.DataFrame(
        {
            "sample": fit.adata.obs_names[rows[sample]],
            "group": groups[sample],
            "position": position[site],
            "level": methylated.data / total.data,
            "total": total.data,
        }
    )


def _curves(
    fit: DmcfbFit, columns: np.ndarray, position: np.ndarray, points: pd.DataFrame, alpha: float
) -> pd.DataFrame:
    logit, sd = (fit.varm(name, columns).astype(float).T.ravel() for name in ("logit", "logit_sd"))
    segment = np.cumsum(np.diff(position, prepend=position[0]) > fit.record["parameters"]["max_gap"])
    covered = [np.isin(position, points["position"][points["group"] == group]) for group in fit.groups]
    n_groups = len(fit.groups)
    return pd.DataFrame(
        {
            "group": pd.Categorical.from_codes(np.repeat(np.arange(n_groups), len(position)), fit.groups),
            "position": np.tile(position, n_groups),
            "level": expit(logit),
            "lower": expit(logit - critical_value(alpha) * sd),
            "upper": expit(logit + critical_value(alpha) * sd),
            "imputed": ~np.concatenate(covered),
            "segment": np.tile(segment, n_groups),
        }
    )


def _pooled(
    points: pd.DataFrame, curves: pd.DataFrame, start: int, bin_size: int, max_gap: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Average each sample's levels and each group's curve over the sites of each bin, at the bin's middle."""

    def by_bin(table: pd.DataFrame, *keys: str) -> pd.api.typing.DataFrameGroupBy:
        middle = start + (table["position"] - start) // bin_size * bin_size + bin_size // 2
        return table.assign(position=middle).groupby([*keys, "position"], observed=True, as_index=False)

    points = by_bin(points, "sample", "group").agg({"level": "mean", "total": "sum"})
    curves = by_bin(curves, "group").agg({"level": "mean", "imputed": "all"})
    breaks = curves.groupby("group", observed=True)["position"].diff() > max(max_gap, bin_size)
    return points, curves.assign(segment=breaks.groupby(curves["group"], observed=True).cumsum())
