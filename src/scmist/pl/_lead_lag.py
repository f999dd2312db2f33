"""When methylation changes, against when its partner does."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from .. import get
from .._core.access import Data
from .._core.checks import check_fraction
from .._core.text import listing
from ._measure import Measure
from ._style import GREY, PALETTE, axes_or_new, legend, literal

MARKERS = {"against": "o", "together": "^"}


def lead_lag(
    adata: Data,
    *,
    group: str | None = None,
    max_qvalue: float = 0.05,
    key: str = "lead_lag",
    modality: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each pair by the times of its two changes. Above the diagonal, methylation moves first.

    A vertical line is the 95% interval of the lag.

    Parameters
    ----------
    adata
        Data with a result of :func:`scmist.tl.lead_lag`.
    group
        The group or lineage to draw. By default, a pair has a point for each.
    max_qvalue
        The threshold for colouring a lag.
    key, modality
        As in :func:`scmist.get.lead_lag_table`.
    ax
        The axes to draw on.

    Returns
    -------
    The axes.
    """
    table = get.lead_lag_table(adata, key=key, modality=modality)
    other, groups = table.attrs["other"], list(table["group"].cat.categories)
    if group is not None:
        if str(group) not in groups:
            raise KeyError(f"The fit has no group {group!r}. Its groups are {listing(groups, 30)}.")
        table = table[table["group"] == str(group)]
    measure = Measure.of(adata, modality).name
    timed = table[table["status"] == "ok"]
    found = timed["qvalue"] <= check_fraction("max_qvalue", max_qvalue)
    verdicts = {
        "no clear lag": (~found, GREY),
        f"{measure} first": (found & (timed["lag"] > 0), PALETTE[0]),
        f"{other} first": (found & (timed["lag"] < 0), PALETTE[1]),
    }
    ax, crowding, keys = axes_or_new(ax, (6.6, 4.2)), max(1, len(timed) / 100), []
    for verdict, (chosen, color) in verdicts.items():
        rows, time = timed[chosen], timed.loc[chosen, "methylation_time"]
        lower, upper, alpha = time + rows["lower"], time + rows["upper"], 0.4 / crowding**0.7
        ax.vlines(time, lower, upper, color=color, alpha=alpha, linewidth=1, rasterized=True)
        for relation, own in rows.groupby("relation", observed=True):
            style = {"s": 22 / crowding**0.5, "marker": MARKERS[str(relation)], "linewidths": 0, "rasterized": True}
            ax.scatter(own["methylation_time"], own["other_time"], color=color, zorder=3, **style)
        keys.append((Line2D([], [], color=color, linewidth=4), f"{verdict} ({len(rows):,})"))
    for relation, marker in MARKERS.items():
        count = np.count_nonzero(timed["relation"] == relation)
        keys.append((Line2D([], [], color="black", marker=marker, linestyle=""), f"{relation} ({count:,})"))

    limits = np.array([ax.get_xlim(), ax.get_ylim()])
    both = tuple(np.array([limits.min(), limits.max()]) + 0.03 * np.ptp(limits) * np.array([-1, 1]))
    ax.plot(both, both, color="black", linewidth=0.8, zorder=0)
    ax.set(xlim=both, ylim=both, xlabel=f"Time of change in {measure}", ylabel=f"Time of change in {literal(other)}")
    where = f" in {literal(group)}" if group is not None else f" over {len(groups)} groups" * (len(groups) > 1)
    ax.set_title(f"{len(timed):,} of {len(table):,} pairs{where} could be timed", fontsize="medium")
    handles, labels = zip(*keys, strict=True)
    legend(ax, handles, labels)
    return ax
