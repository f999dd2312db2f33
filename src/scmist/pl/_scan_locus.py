"""Draw a window of a scan."""

from __future__ import annotations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from ..get._scan_locus import ScanLocus
from ._style import MISSING, PALETTE, time_labels
from ._tracks import DARK, draw_spans, frame

LOWER, HIGHER = PALETTE[:2]


def draw_scan(
    ax: Axes | None, window: ScanLocus, contrasts: list[tuple[int, int, str]], max_qvalue: float, measure: str
) -> Axes:
    """Draw the tiles, with the first row at the top, and the called regions of some signed contrasts."""
    rows = np.linspace(1, 0, len(window.rows) + 1)
    ticks = dict(zip((rows[:-1] + rows[1:]) / 2, _row_labels(window.rows.iloc[:, 0]), strict=True))
    label = window.axis or "Cells, by their level here"
    ax, heights = frame(ax, window, ticks, label, [name for _, _, name in contrasts], 1.2)
    colormap = plt.get_cmap("viridis").with_extremes(bad=MISSING)
    tiles = ax.pcolormesh(window.edges, rows, window.level, cmap=colormap, vmin=0, vmax=1, rasterized=True)
    bar = ax.inset_axes((1.03, 0.5, 0.02, 0.5))
    ax.figure.colorbar(tiles, cax=bar, label=measure)

    called = window.regions[window.regions["qvalue"] <= max_qvalue]
    for (c, sign, _), height in zip(contrasts, heights, strict=True):
        own = called[called["contrast"] == window.contrasts[c]]
        colors = [DARK if window.axis is None else HIGHER if sign * each > 0 else LOWER for each in own["difference"]]
        draw_spans(ax, window, np.full(len(own), height), own["start"], own["end"], colors, 7)
    kinds = {"varies": DARK}
    if window.axis is not None:
        kinds = dict(
            zip(("higher", "lower") if "group" in window.rows else ("gain", "loss"), (HIGHER, LOWER), strict=True)
        )
    handles = [Line2D([], [], color=color, linewidth=7, solid_capstyle="butt") for color in kinds.values()]
    ax.legend(handles, kinds, title=f"q ≤ {max_qvalue:g}", loc="upper left", bbox_to_anchor=(1, 0.45), frameon=False)
    return ax


def _row_labels(values: pd.Series) -> list[str]:
    if values.name == "group":
        return list(values)
    return time_labels(values, values.max() - values.min() or 1)
