"""Draw a window of a DMCFB fit."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D

from ..get._cohort_locus import CohortLocus
from ._style import GREY, legend, legend_width
from ._tracks import DARK, TRACK_HEIGHT, frame


def draw_cohort(
    ax: Axes | None, window: CohortLocus, contrasts: list[int], colors: dict[str, str], max_qvalue: float, measure: str
) -> Axes:
    """Draw the samples, the groups' curves, and the calls of some contrasts."""
    names = [list(window.contrasts)[c] for c in contrasts]
    unit = "fraction" if window.bin_size == 1 else f"mean in {window.bin_size:,} bp"
    calls = f"higher, q ≤ {max_qvalue:g}"
    ticks = {level: f"{level:g}" for level in np.linspace(0, 1, 5).tolist()}
    ax, heights = frame(ax, window, ticks, f"{measure} ({unit})", names, legend_width([*colors, calls]))
    # Beside the levels, and not beyond the long names of the tracks below them.
    ax.yaxis.set_label_coords(-0.07, ax.yaxis.label.get_position()[1])
    depth = _draw_points(ax, window, colors)
    _draw_curves(ax, window, colors)
    for name, height in zip(names, heights, strict=True):
        own = window.calls[(window.calls["contrast"] == name) & (window.calls["qvalue"] <= max_qvalue)]
        higher = [colors.get(window.contrasts[name][lower], DARK) for lower in own["difference"] < 0]
        ax.vlines(own["start"], height - TRACK_HEIGHT / 3, height + TRACK_HEIGHT / 3, colors=higher, linewidth=1.2)
    _draw_legend(ax, colors, depth, calls, window)
    return ax


def _area(total: np.ndarray | int, depth: int, window: CohortLocus) -> np.ndarray:
    """Return the area of a point, in proportion to its reads up to the high `depth`. Bins lie close, and get less."""
    return 1.5 + (26 if window.bin_size == 1 else 7) * np.minimum(np.asarray(total) / depth, 1)


def _draw_points(ax: Axes, window: CohortLocus, colors: dict[str, str]) -> int:
    """Draw the raw levels. Return the depth of the largest points."""
    points = window.points
    depth = max(int(points["total"].quantile(0.95)), 1) if len(points) else 1
    ax.scatter(
        points["position"],
        points["level"],
        s=_area(points["total"].to_numpy(), depth, window),
        c=to_rgba_array([colors[group] for group in points["group"].cat.categories])[points["group"].cat.codes],
        alpha=0.3,
        linewidths=0,
        rasterized=len(points) > 5000,
    )
    return depth


def _draw_curves(ax: Axes, window: CohortLocus, colors: dict[str, str]) -> None:
    for (group, _), curve in window.curves.groupby(["group", "segment"], observed=True):
        color, position = colors[group], curve["position"]
        if "lower" in curve:
            ax.fill_between(position, curve["lower"], curve["upper"], color=color, alpha=0.15, linewidth=0)
        ax.plot(position, curve["level"], color=color, linewidth=0.8, linestyle=":")
        ax.plot(position, curve["level"].mask(curve["imputed"]), color=color, linewidth=1.3, marker=".", markersize=2)


def _draw_legend(ax: Axes, colors: dict[str, str], depth: int, calls: str, window: CohortLocus) -> None:
    handles, labels = [Line2D([], [], color=color) for color in colors.values()], list(colors)
    for total in sorted({max(depth // 5, 1), depth}):
        size = float(np.sqrt(_area(total, depth, window)))
        handles.append(Line2D([], [], color=GREY, linestyle="", marker="o", markersize=size, markeredgewidth=0))
        labels.append(f"{total:,}+ reads" if total == depth else f"{total:,} read{'s' * (total > 1)}")
    handles.append(Line2D([], [], color=DARK, linestyle="", marker="|", markersize=8))
    legend(ax, handles, [*labels, calls], window.groupby)
