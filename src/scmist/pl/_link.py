"""A gene with the regions that were tested against it."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from .. import get
from .._core.access import Data
from .._core.checks import check_fraction
from ._style import GREY, PALETTE, axes_or_new, legend, literal
from ._tracks import DARK


def link(
    adata: Data,
    gene: str,
    *,
    max_qvalue: float = 0.05,
    key: str = "link",
    modality: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a gene on its chromosome, and each region near it at its correlation. Arcs join links to its start.

    Parameters
    ----------
    adata
        Data with a result of :func:`scmist.tl.link`.
    gene
        The gene, by name or symbol, or a feature of accessibility.
    max_qvalue
        The threshold for a link.
    key, modality
        As in :func:`scmist.get.link_table`.
    ax
        The axes to draw on.

    Returns
    -------
    The axes.
    """
    table = get.link(adata, gene, key=key, modality=modality)
    found = table["qvalue"] <= check_fraction("max_qvalue", max_qvalue)
    chrom, start, end, strand = table[["chrom", "gene_start", "gene_end", "gene_strand"]].iloc[0]
    anchor = {"+": start, "-": end}.get(strand, (int(start) + int(end)) / 2)
    table["middle"], top = (table["start"] + table["end"]) / 2, max(1.15 * table["correlation"].abs().max(), 0.1)
    kinds = {
        "negative link": (found & (table["correlation"] < 0), PALETTE[0]),
        "positive link": (found & (table["correlation"] >= 0), PALETTE[1]),
        "no clear link": (~found, GREY),
    }
    ax, keys, floor = axes_or_new(ax, (8.2, 3.8)), {}, -1.5 * top
    ax.axhline(0, color="black", linewidth=0.6)
    for label, (chosen, color) in kinds.items():
        rows = table[chosen]
        ax.vlines(rows["middle"], 0, rows["correlation"], color=color, linewidth=0.9)
        ax.hlines(rows["correlation"], rows["start"], rows["end"], color=color, linewidth=2.5)
        ax.scatter(rows["middle"], rows["correlation"], s=24, color=color, linewidths=0, zorder=3)
        keys[f"{label} ({len(rows):,})"] = Line2D([], [], color=color, marker="o", linestyle="")
        angle, furthest = np.linspace(0, np.pi, 60), (table.loc[found, "middle"] - anchor).abs().max()
        for middle in rows.loc[found, "middle"]:
            height = 0.45 * top * np.sqrt(abs(middle - anchor) / max(furthest, 1))
            ax.plot(anchor + (middle - anchor) * (1 - np.cos(angle)) / 2, floor + height * np.sin(angle), color=color)
    ax.plot([start, end], [floor, floor], color=DARK, linewidth=5, solid_capstyle="butt", marker="|", zorder=3)
    name = {"+": "{} →", "-": "← {}"}.get(strand, "{}").format(literal(gene))
    ax.annotate(name, ((int(start) + int(end)) / 2, floor), (0, -7), textcoords="offset points", ha="center", va="top")

    ax.set_yticks([tick for tick in MaxNLocator(5, symmetric=True).tick_values(-top, top) if abs(tick) <= top])
    ax.set(ylim=(floor - 0.3 * top, top), xlabel=f"Position on {literal(chrom)} (bp)")
    ax.set_ylabel(f"Partial correlation with {literal(table.attrs['other'])}", y=0.62)
    ax.spines["left"].set_bounds(-top, top)
    ax.margins(x=0.08)
    ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10], integer=True))
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    legend(ax, list(keys.values()), list(keys))
    return ax
