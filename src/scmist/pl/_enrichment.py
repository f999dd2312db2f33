"""The most enriched sets, in each contrast and direction."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation

from .. import get
from .._core.access import Data
from .._core.checks import check_fraction, check_integer
from .._core.text import listing
from ._style import GREY, axes_or_new, inches, legend, literal, shortened

MAX_ROWS = 100
MAX_LOG_FOLD = 4
SMALLEST_QVALUE = 1e-10
"""Dots grow no further."""


def enrichment(
    adata: Data,
    sets: str | Iterable[str] | None = None,
    *,
    n_sets: int = 15,
    contrast: str | Iterable[str] | None = None,
    direction: str | None = None,
    max_qvalue: float = 0.05,
    key: str = "enrichment",
    modality: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a dot for each set in each contrast and direction: its colour is the fold, and its size the significance.

    Parameters
    ----------
    adata
        Data with a result of :func:`scmist.tl.enrich`.
    sets
        The sets to draw. By default the columns take turns to name their most significant.
    n_sets
        How many to draw by default, up to 100.
    contrast, direction, key, modality
        As in :func:`scmist.get.enrichment_table`.
    max_qvalue
        The threshold for outlining a dot.
    ax
        The axes to draw on.

    Returns
    -------
    The axes.
    """
    table = get.enrichment_table(adata, contrast=contrast, direction=direction, key=key, modality=modality)
    if table.empty:
        raise ValueError(f"uns[{key!r}] has no rows to draw, since nothing was called there.")
    table["found"] = table["qvalue"] <= check_fraction("max_qvalue", max_qvalue)
    by_column = table.groupby(["contrast", "direction"], observed=True)
    table["column"], columns = by_column.ngroup(), by_column["n_called"].first()
    names = _chosen(table, sets, check_integer("n_sets", n_sets, 1, MAX_ROWS))
    table = table[table["set"].isin(names)]

    contrasts, rows = table["contrast"].unique(), [shortened(name) for name in names]
    labels = [
        f"{shortened(name, 30) + ': ' if len(contrasts) > 1 else ''}{way} ({n:,})" for (name, way), n in columns.items()
    ]
    size = inches(rows) + 0.45 * len(labels) + 3.4, max(0.27 * len(rows), 2.4) + 0.6 * inches(labels) + 0.8
    ax = axes_or_new(ax, size)
    log_fold = np.log2(table["fold"].fillna(1).clip(2.0**-MAX_LOG_FOLD, 2.0**MAX_LOG_FOLD))
    limit = max(log_fold[table["found"]].max() if table["found"].any() else 0, 1)
    dots = ax.scatter(
        table["column"],
        pd.Index(names).get_indexer(table["set"]),
        s=_area(table["qvalue"].to_numpy()),
        c=log_fold,
        cmap="RdBu_r",
        vmin=-limit,
        vmax=limit,
        edgecolors=np.where(table["found"], "black", GREY).tolist(),
        linewidths=np.where(table["found"], 1.1, 0.4).tolist(),
    )
    ax.set_yticks(range(len(rows)), rows)
    ax.set_xticks(range(len(labels)), labels, rotation=40, ha="right", rotation_mode="anchor")
    ax.set(xlim=(-0.6, len(labels) - 0.4), ylim=(len(rows) - 0.4, -0.6))
    ax.set_title(literal(contrasts[0]) if len(contrasts) == 1 else "", fontsize="medium")

    shown = {"1": 1.0, f"{max_qvalue:g}": max_qvalue, f"≤ {SMALLEST_QVALUE:g}": SMALLEST_QVALUE}
    edges = {label: "black" if q <= max_qvalue else GREY for label, q in shown.items()}
    keys = [Line2D([], [], ls="", marker="o", ms=_area(q) ** 0.5, mfc="white", mec=edges[x]) for x, q in shown.items()]
    legend(ax, keys, list(shown), "q-value", beyond=0.1)
    beside = ax.transAxes + ScaledTranslation(0.3, 0, ax.figure.dpi_scale_trans)  # type: ignore[arg-type]
    bar = ax.inset_axes((1, 0, 1, 0.42), transform=beside)
    bar.set_box_aspect(9)
    bar.set_anchor("SW")
    ax.figure.colorbar(dots, cax=bar, label="log₂ fold")
    return ax


def _area(qvalue: np.ndarray | float) -> np.ndarray:
    return 18 + 190 * np.sqrt(np.log(np.maximum(qvalue, SMALLEST_QVALUE)) / np.log(SMALLEST_QVALUE))


def _chosen(table: pd.DataFrame, sets: str | Iterable[str] | None, n_sets: int) -> list[str]:
    """Return the rows to draw. By default, the sets that are best in one column stand together."""
    if sets is not None:
        names = list(dict.fromkeys([sets] if isinstance(sets, str) else sets))
        check_integer("The number of sets", len(names), 1, MAX_ROWS)
        if unknown := [
            name for name, known in zip(names, pd.Index(names).isin(table["set"]), strict=True) if not known
        ]:
            raise KeyError(f"There is no set {listing(unknown)}. The best are {listing(table['set'].unique())}.")
        return names
    turns = table.assign(turn=table.groupby("column").cumcount() * table["found"], late=~table["found"])
    chosen = turns.sort_values(["late", "turn"], kind="stable")["set"].unique()[:n_sets]
    best = turns[turns["set"].isin(chosen)].drop_duplicates("set")
    return list(best.sort_values(["late", "column"], kind="stable")["set"])
