"""A cohort's samples on one page."""

from __future__ import annotations

from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from .. import get
from .._core.access import Data
from .._core.docs import shared_arguments
from ..get._samples import Samples
from ._style import GREY, MISSING, colors_of, legend, panels, shortened

LAYOUT = [["depth", "correlation"], ["conversion", "correlation"], ["pca", "columns"]]
MARKERS = {"ok": "o", "outlier": "X", "other group": "^", "duplicate": "s"}
MAX_NAMES = 30
"""Of more samples than this, only those that were flagged are named."""
MAX_COLUMNS = 10
NAME_LETTERS = 16
SIGNIFICANT = 0.01


@shared_arguments
def samples(
    adata: Data, *, key: str = "check", modality: str | None = None, ax: Sequence[Axes] | None = None
) -> np.ndarray:
    """Draw the result of :func:`scmist.tl.check_samples` on one page.

    The panels show each sample's depth and its failed conversion, the samples' correlations, their first two principal
    components, and the columns of `obs` that each component goes with. Flagged samples have their names in bold.

    Parameters
    ----------
    adata
        The checked object.
    key
        The `key_added` of the checks.
    ax
        Five axes to draw on. By default a new figure is made.

    Returns
    -------
    An array of the five axes, in the order above.
    """
    found = get.samples(adata, key=key, modality=modality)
    if ax is None:
        _, grid = plt.subplot_mosaic(LAYOUT, figsize=(12.5, 9), height_ratios=[1, 1, 2.3], layout="constrained")  # type: ignore[arg-type]
        ax = [grid[name] for name in ("depth", "conversion", "correlation", "pca", "columns")]
    axes, table = panels(ax, 5, 2, (5, 4)), found.table
    colors = colors_of(adata, modality, found.groupby, list(table["group"].cat.categories))
    table = table.assign(color=[colors[group] for group in table["group"]], flagged=table["status"] != "ok")
    _draw_bars(axes[0], table, table["depth"], "Mean reads\nat a site")
    beyond = {"measured": "\n(measured)", "estimated": "\nbeyond the best"}.get(found.conversion, "")
    _draw_bars(axes[1], table, 100 * table["nonconversion"], f"Unconverted (%){beyond}")
    _draw_correlations(axes[2], found, table)
    _draw_components(axes[3], found, table, colors)
    _draw_columns(axes[4], found)
    return axes


def _named(table: pd.DataFrame) -> np.ndarray:
    return np.arange(len(table)) if len(table) <= MAX_NAMES else np.flatnonzero(table["flagged"])[:MAX_NAMES]


def _name_ticks(ax: Axes, table: pd.DataFrame, which: str) -> None:
    axis, named = ax.xaxis if which == "x" else ax.yaxis, _named(table)
    axis.set_ticks(named, [shortened(name, NAME_LETTERS) for name in table.index[named]], fontsize="x-small")
    for text, row in zip(axis.get_ticklabels(), table.iloc[named].itertuples(), strict=True):
        text.set(color=row.color, fontweight="bold" if row.flagged else "normal", rotation=90 * (which == "x"))


def _draw_bars(ax: Axes, table: pd.DataFrame, values: pd.Series, label: str) -> None:
    ax.bar(np.arange(len(table)), values.fillna(0), 0.8 if len(table) < 100 else 1, color=table["color"])
    if not values.any():
        text = "Not measured, and no unmethylated sites to tell by" if values.isna().all() else "No sample differs"
        ax.text(0.5, 0.5, text, transform=ax.transAxes, ha="center", color=GREY)
    ax.set(xlim=(-0.6, len(table) - 0.4), ylim=(0, None if values.max() > 1 else 1), ylabel=label)
    _name_ticks(ax, table, "x")


def _draw_correlations(ax: Axes, found: Samples, table: pd.DataFrame) -> None:
    values = np.where(np.eye(len(table)), np.nan, found.correlation)
    image = ax.imshow(values, cmap=plt.get_cmap("viridis").with_extremes(bad=MISSING), aspect="auto")
    ax.figure.colorbar(image, ax=ax, label="Correlation of levels")
    for which in "xy":
        _name_ticks(ax, table, which)


def _draw_components(ax: Axes, found: Samples, table: pd.DataFrame, colors: dict[str, str]) -> None:
    for status, own in table.groupby("status", observed=True):
        ax.scatter(
            own["pc1"], own["pc2"], 30 if status == "ok" else 70, own["color"], marker=MARKERS[status], alpha=0.8
        )
    ax.margins(0.12)
    places = table[["pc1", "pc2"]].to_numpy()
    unit, taken = places / (np.ptp(places, axis=0) + 1e-300), np.empty((0, 2))
    for i in sorted(_named(table), key=lambda i: -unit[i, 1]):
        # Each name moves down until it is clear of the earlier ones.
        place = unit[i] + [0.03, 0.02]
        while (np.abs(taken - place) < [0.2, 0.045]).all(axis=1).any():
            place[1] -= 0.015
        taken = np.vstack([taken, place])
        ax.annotate(
            shortened(table.index[i], NAME_LETTERS),
            places[i],
            place * np.ptp(places, axis=0),
            arrowprops={"arrowstyle": "-", "color": MISSING, "linewidth": 0.5, "relpos": (0, 0.5)},
            fontsize="x-small",
            fontweight="bold" if table["flagged"].iloc[i] else "normal",
            va="center",
        )
    ax.update_datalim(np.add(taken, [0.1, 0]) * np.ptp(places, axis=0))
    ax.autoscale_view()
    shares = found.variance_ratio
    ax.set(xlabel=f"PC1 ({shares['pc1']:.0%})", ylabel=f"PC2 ({shares['pc2']:.0%})")
    entries = [(label, color, "o") for label, color in colors.items() if found.groupby]
    entries += [(status, GREY, MARKERS[status]) for status in table["status"][table["flagged"]].unique()]
    handles = [Line2D([], [], color=color, marker=marker, linestyle="") for _, color, marker in entries]
    legend(ax, handles, [label for label, _, _ in entries], found.groupby, fontsize="small")


def _draw_columns(ax: Axes, found: Samples) -> None:
    explained, pvalues = found.explained.head(MAX_COLUMNS), found.pvalues.head(MAX_COLUMNS)
    if explained.empty:
        ax.set_axis_off()
        return
    image = ax.imshow(explained, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for row, column in np.argwhere(pvalues.to_numpy() < SIGNIFICANT):
        share = explained.iloc[row, column]
        ax.text(column, row, f"{share:.2f}", ha="center", va="center", color="white" if share > 0.6 else "black")
    ax.figure.colorbar(image, ax=ax, label=f"Share explained (written where p < {SIGNIFICANT})")
    ax.set_xticks(
        range(explained.shape[1]), [f"{str(name).upper()}\n{x:.0%}" for name, x in found.variance_ratio.items()]
    )
    ax.set_yticks(range(len(explained)), [shortened(name, 24) for name in explained.index])
