"""The lags between methylation and another modality, and that modality's curves."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy.special import ndtri

from .._core.access import Data, feature_labels
from .._core.results import Stored, read_table
from .._mist.lead_lag.model.poisson import QuasiPoisson
from .._mist.lead_lag.stored import TOOL, lags_of
from .._mist.model.coverage import inside
from .._mist.model.scores import TAIL
from .._mist.stored import MistFit
from ._curves import N_POINTS
from ._tidy import check_rows, tidy


def lead_lag_table(
    adata: Data, *, key: str = "lead_lag", modality: str | None = None, gene_symbols: str | None = None
) -> pd.DataFrame:
    """Return the lag of every pair in every group or lineage, the most significant first.

    Parameters
    ----------
    adata
        Data with a result of :func:`scmist.tl.lead_lag`.
    key
        Its `key_added`.
    modality, gene_symbols
        As in :func:`curves`.

    Returns
    -------
    Rows of ``feature``, its ``gene_symbol`` if `var` has any, ``partner`` and ``group``, with:

    ``lag``, ``lower``, ``upper``
        The lag on the scale of the pseudotime, positive where methylation moves first, and its 95% interval.
    ``pvalue``, ``qvalue``
        The test of a lag of 0. Q-values are over all rows.
    ``relation``
        Whether the two move ``"together"`` or ``"against"`` each other.
    ``methylation_time``, ``other_time``, ``methylation_change``, ``other_change``
        When each side is half-way, and its change as a level or in counts per cell of average size. A side that has a
        time keeps it where the other has none.
    ``status``
        ``"ok"``, or which side has no time and why.

    ``attrs["other"]`` names the other modality.
    """
    result = Stored.of(adata, modality, key, TOOL)
    table, names = read_table(result.adata, key), result.adata.var_names
    table = table[table["feature"].isin(names)].astype({"feature": str, "partner": str})
    if ((labels := feature_labels(result.adata, gene_symbols)) != names).any():
        table.insert(1, "gene_symbol", labels[names.get_indexer(table["feature"])])
    table = table.sort_values("pvalue", kind="stable", ignore_index=True)
    table.attrs["other"] = result.record["other"]
    return table


def other_curves(
    adata: Data,
    features: str | Iterable[str],
    other: str = "rna",
    *,
    key: str = "mist",
    modality: str | None = None,
    gene_symbols: str | None = None,
) -> pd.DataFrame:
    """Return the curves that :func:`scmist.tl.lead_lag` fitted to some features' partners, with 95% credible bands.

    Parameters
    ----------
    adata
        Data with a result of :func:`scmist.tl.mist`.
    features
        Methylation features, by name or gene symbol. Of several partners, the one named in `var` is taken.
    other
        The partners' modality.
    key, modality, gene_symbols
        As in :func:`curves`.

    Returns
    -------
    Rows of ``feature``, ``group``, ``pseudotime``, ``level``, ``lower``, ``upper``, ``covered`` and ``partner``, for
    the features whose partner has a curve under this fit. ``attrs["unit"]`` says whether levels are a ``"fraction"`` or
    ``"counts per cell"``, of average size.
    """
    fit = MistFit.of(adata, modality, key)
    positions, result, grid = fit.positions(features, gene_symbols), lags_of(fit, other), fit.grid(N_POINTS)
    if result is None:
        return pd.DataFrame(columns=["feature", "group", "pseudotime", "level", "lower", "upper", "covered", "partner"])
    positions = positions[np.isfinite(result.varm("beta", positions)[:, 0, 0])]
    check_rows(len(positions) * len(fit.groups) * len(grid))
    design, is_counts = fit.design(grid), result.record["likelihood"] == QuasiPoisson.name
    mean = result.varm("beta", positions) @ design
    sd = np.sqrt(np.maximum(((result.varm("beta_cov", positions) @ design) * design).sum(axis=-2), 0))
    level, covered = (QuasiPoisson() if is_counts else fit.axis.family).level, np.array(result.record["covered"])
    table = tidy(
        {"feature": fit.adata.var_names[positions], "group": fit.groups, "pseudotime": grid},
        level=level(mean),
        lower=level(mean + ndtri(TAIL) * sd),
        upper=level(mean - ndtri(TAIL) * sd),
        covered=np.array(
            [inside(fit.clock.to_model(grid), covered[covered[:, 0] == g, 1:]) for g in range(len(fit.groups))]
        ),
        partner=result.var("partner").to_numpy(dtype=object)[positions, None, None],
    )
    table.attrs["unit"] = "counts per cell" if is_counts else "fraction"
    return table
