"""The typical curve of each cluster of features."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from .. import get
from .._core.access import Data
from ._measure import Measure
from ._style import GREY, colors_of, legend, legend_width, panels
from ._time import name_time_axis


def trends(
    adata: Data,
    *,
    n_columns: int = 3,
    key: str = "trends",
    modality: str | None = None,
    ax: Sequence[Axes] | None = None,
) -> np.ndarray:
    """Draw a panel for each cluster: the mean of its centred curves, and a band that holds 80% of them.

    Parameters
    ----------
    adata, key, modality
        As in :func:`scmist.get.trends`.
    n_columns
        The number of panels in a row.
    ax
        The axes to draw on, one for each cluster.

    Returns
    -------
    An array of the axes.
    """
    table = get.trends(adata, key=key, modality=modality)
    fit = get.info(adata, key=key, modality=modality)
    colors = colors_of(adata, modality, fit.groupby, fit.groups)
    axes = panels(ax, table["cluster"].nunique(), n_columns, (3.3, 3.0), legend_width(colors))
    level = Measure.of(adata, modality).short
    measure = f"Centred {level}"
    if fit.relative:
        measure = "Relative to the genome" if level == "level" else f"Relative {level}"
    limit = 1.05 * table[["lower", "upper"]].abs().max(axis=None)
    for panel, (cluster, own) in zip(axes, table.groupby("cluster", sort=False), strict=True):
        panel.axhline(0, color=GREY, linewidth=0.7)
        for group, curve in own.groupby("group", sort=False):
            panel.fill_between(
                curve["pseudotime"],
                curve["lower"],
                curve["upper"],
                color=colors[group],
                alpha=0.25 / len(colors) ** 0.4,
                lw=0,
            )
            panel.plot(curve["pseudotime"], curve["mean"], color=colors[group], linewidth=2)
        panel.set_title(f"Cluster {cluster} (n = {own['n_features'].iloc[0]:,})", fontsize="medium")
        panel.set(ylim=(-limit, limit), ylabel=f"{measure} (fraction)")
        name_time_axis(panel, fit)
    if len(colors) > 1:
        handles = [Line2D([], [], color=color) for color in colors.values()]
        legend(axes[min(n_columns, len(axes)) - 1], handles, list(colors), title=fit.groupby)
    return axes
