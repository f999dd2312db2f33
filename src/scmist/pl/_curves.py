"""Fitted curves with their bands: one for each group, or a trunk and its branches."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke

HALO: list[Any] = [withStroke(linewidth=3.5, foreground="white")]
TRUNK = "#444444"
TRUNK_SPREAD = 0.02
"""Lineages are drawn as one while they differ by less than this share of the highest level."""


def draw_curves(
    ax: Axes, curves: pd.DataFrame, colors: dict[str, str], parting: float | None, linestyle: Any = "-"
) -> None:
    """Draw curves where they are covered. Lineages share one line until they differ, or their cells are `parting`."""
    columns = curves.columns.intersection(["level", "lower", "upper", "expected"])
    curves = curves.assign(**{name: curves[name].where(curves["covered"]) for name in columns})
    parts = [(colors[str(group)], curve) for group, curve in curves.groupby("group", sort=False)]
    if parting is not None and parts:
        by_time = curves.groupby("pseudotime")
        spread = by_time["level"].max() - by_time["level"].min()
        apart = (spread > TRUNK_SPREAD * curves["level"].max()) | (spread.index > parting)
        trunk = by_time[columns].mean()[~apart.cummax()].reset_index()
        fork = np.max(trunk["pseudotime"].to_numpy(), initial=-np.inf)
        parts = [(TRUNK, trunk), *((color, curve[curve["pseudotime"] >= fork]) for color, curve in parts)]
    for color, curve in parts:
        time, alpha = curve["pseudotime"], 0.3 if linestyle == "-" else 0.15
        ax.fill_between(time, curve["lower"], curve["upper"], color=color, alpha=alpha, linewidth=0)
        ax.plot(time, curve["level"], linestyle=linestyle, color=color, linewidth=2, path_effects=HALO)
        if "expected" in curve:
            ax.plot(time, curve["expected"], ":", color=color, linewidth=1.8, path_effects=HALO)
