"""Fitted curves with their bands."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtri

from .._core.access import Data
from .._core.checks import check_choice
from .._core.docs import shared_arguments
from .._mist.model.families.moments import mean_level, median_level
from .._mist.stored import MistFit
from ._tidy import check_rows, tidy

N_POINTS = 101
BLOCK_ENTRIES = 2**16
MAX_EXTRAPOLATION = 0.1


@shared_arguments
def curves(
    adata: Data,
    features: str | Iterable[str] | None = None,
    *,
    pseudotime: ArrayLike | None = None,
    statistic: Literal["median", "mean"] | None = None,
    key: str = "mist",
    modality: str | None = None,
    gene_symbols: str | None = None,
) -> pd.DataFrame:
    """Return each group's fitted curve with its 95% credible band, at average covariates.

    Parameters
    ----------
    adata
        Data with a result of :func:`scmist.tl.mist`.
    features
        Features, by name or gene symbol. By default, all that have a fit.
    pseudotime
        Where to evaluate the curves, on your scale. By default at 101 even steps, of which each group gets those in
        its range. Levels are NaN more than a tenth of the whole range beyond a group's cells.
    statistic
        ``"mean"`` is the mean over cells, and ``"median"`` the level of the median cell. By default, the one that
        was fitted. The other follows from taking the cells' logits for normal, so it steps with each stage's variance,
        and is NaN where that is unknown.
    key
        The fit's `key_added`.
    gene_symbols
        The column of `var` with gene symbols, if it is not ``"gene_symbol"``.

    Returns
    -------
    At most 50 million rows of ``feature``, ``group``, ``pseudotime``, ``level``, ``lower``, ``upper`` and ``covered``,
    which says whether the group has enough cells there for the curve to count in a score. With `adjust_global`,
    ``level`` is still the feature's real curve, and ``expected`` the one that the genome's course predicts for it.
    """
    fit = MistFit.of(adata, modality, key)
    if statistic is not None:
        check_choice("statistic", statistic, ("median", "mean"))
    positions = fit.positions(features, gene_symbols)
    grid = fit.grid(N_POINTS) if pseudotime is None else np.asarray(pseudotime, dtype=float).ravel()
    shape = len(positions), len(fit.groups), len(grid)
    check_rows(int(np.prod(shape)))
    time, covers = fit.clock.to_model(np.where(np.isfinite(grid), grid, np.nan)), fit.covers(grid)

    names = ["level", "lower", "upper"] + ["expected"] * fit.relative
    levels, step = np.empty((len(names), *shape)), max(1, BLOCK_ENTRIES // max(shape[1] * shape[2], 1))
    for part in (slice(start, start + step) for start in range(0, len(positions), step)):
        levels[:, part] = _levels(fit, positions[part], np.nan_to_num(grid, posinf=0, neginf=0), statistic)
    first, last = fit.clock.to_model(np.array(fit.record["time_range"])).T[..., None]
    levels[..., ~((time >= first - MAX_EXTRAPOLATION) & (time <= last + MAX_EXTRAPOLATION))] = np.nan

    axes = {"feature": fit.adata.var_names[positions], "group": fit.groups, "pseudotime": grid}
    in_range = (covers.cumsum(axis=1) > 0) & (covers[:, ::-1].cumsum(axis=1)[:, ::-1] > 0)
    return tidy(axes, in_range | (pseudotime is not None), **dict(zip(names, levels, strict=True)), covered=covers)


def _levels(fit: MistFit, positions: np.ndarray, grid: np.ndarray, statistic: str | None) -> np.ndarray:
    """Return the curve, its limits and any curve that the genome predicts, each as (features, groups, times)."""
    design, family, entry = fit.design(grid), fit.axis.family, "observed_beta" if fit.relative else "beta"
    mean = fit.varm(entry, positions) @ design
    variance = ((fit.varm(f"{entry}_cov", positions) @ design) * design).sum(axis=-2)
    margin = ndtri(0.975) * np.sqrt(np.maximum(variance, 0))
    expected = [fit.varm("genome_beta", positions) @ design] if fit.relative else []
    logits = np.stack([mean, mean - margin, mean + margin, *expected])
    if statistic in (None, family.statistic):
        return family.level(logits)
    boundaries, time = fit.boundaries, fit.clock.to_model(grid)
    sigma2 = fit.varm("sigma2", positions)[..., np.searchsorted(boundaries, time, side="right")]
    return (mean_level if statistic == "mean" else median_level)(logits, sigma2)
