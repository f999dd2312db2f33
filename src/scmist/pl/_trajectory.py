"""Cells and fitted curves along pseudotime."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.lines import Line2D

from .. import get
from .._core.access import Data, named_features
from ..get._info import Info
from ._cells import Paint, draw_cells, means_along_time
from ._curves import TRUNK, draw_curves
from ._measure import Measure
from ._overlays import AXIS_WIDTH, Overlay, overlays_of
from ._style import GREY, colors_of, legend, legend_width, literal, panels, wrapped
from ._time import name_time_axis

N_DONOR_BINS = 6
EARLY_SHARE = 0.02
"""The trunk ends once this share of the cells that are on one lineage have appeared."""


def trajectory(
    adata: Data,
    features: str | Sequence[str],
    *,
    color: str | None = None,
    sample_key: str | None = None,
    expression: str | Sequence[str] | None = None,
    expression_layer: str | None = None,
    statistic: Literal["median", "mean"] | None = None,
    n_columns: int = 3,
    key: str = "mist",
    modality: str | None = None,
    gene_symbols: str | None = None,
    ax: Axes | Sequence[Axes] | None = None,
) -> Any:
    """Draw a feature's cells, each group's curve with its 95% band, and the stage boundaries.

    With counts, a point's area grows with its depth. Curves are drawn only where their group has enough cells.
    Lineages share one line along their trunk. With `adjust_global`, the curve that the genome predicts is dotted.

    Parameters
    ----------
    adata
        Data with a result of :func:`scmist.tl.mist`.
    features
        A feature, by name or gene symbol, or a list of up to 60 for a panel each.
    color
        A column of `obs` to colour the cells by. By default, their group or lineage.
    sample_key
        A column of `obs` with donors or embryos, each of which gets a thin line through its mean levels.
    expression
        A modality of the MuData, such as ``"rna"``, or up to three for an axis each. The partner's curve from
        :func:`scmist.tl.lead_lag` is dashed, with its band. Without one, it is the mean of the gene that has the
        feature's name or symbol.
    expression_layer
        A layer whose means to draw, in place of the fitted curve or `X`, for those of the modalities that have it.
    statistic
        The curve of the median cell, or the mean over cells, as in :func:`scmist.get.curves`.
    n_columns
        The number of panels in a row.
    key, modality, gene_symbols
        As in :func:`scmist.get.curves`.
    ax
        The axes to draw on, one for each feature.

    Returns
    -------
    The axes or, for a list of features, an array of them.
    """
    fit = get.info(adata, key=key, modality=modality)
    names, titles = named_features(adata, modality, features, gene_symbols)
    table = get.dm_table(adata, key=key, modality=modality)
    where: dict[str, Any] = {"features": names.unique(), "key": key, "modality": modality, "gene_symbols": gene_symbols}
    curves = get.curves(adata, statistic=statistic, **where)
    overlays = overlays_of(adata, expression, expression_layer, names, where)
    cells = get.cells(adata, obs_key=color, **where)
    if sample_key is not None:
        cells["donor"] = get.cells(adata, obs_key=sample_key, **where)["obs"]

    colors = colors_of(adata, modality, fit.groupby, fit.groups)
    several, paint = len(colors) > 1, Paint("group", colors if len(colors) > 1 else {})
    if color is not None:
        paint = Paint.of(adata, modality, color, cells["obs"], skip=0 if color == fit.groupby else len(colors))
    parting = cells.dropna(subset="group")["pseudotime"].quantile(EARLY_SHARE) if fit.branched else None
    measure = Measure.of(adata, modality)
    keys = _keys(fit, colors, paint, measure.name, overlays, sample_key)
    width, height = (5.2, 3.9) if len(names) == 1 else (3.8, 3.2)
    size = width + 1.2 * len(overlays), height
    axes = panels(ax, len(names), n_columns, size, legend_width(text for _, text in keys))

    for panel, name, title in zip(axes, names, titles, strict=True):
        own = cells[cells["feature"] == name]
        draw_cells(panel, own, paint, fit.time_points)
        draw_curves(panel, curves[curves["feature"] == name], colors, parting)
        _draw_time(panel, fit)
        if sample_key is not None:
            _draw_donors(panel, own, colors, fit)
        for overlay in overlays:
            overlay.draw(panel, name, colors if several else dict.fromkeys(colors, "black"), fit, parting)
        status, qvalue = table.loc[name, ["status", "qvalue"]]
        verdict = status if np.isnan(qvalue) else f"q = {qvalue:.2g}" if qvalue > 1e-300 else "q < 1e-300"
        adjusted = " beyond the genome" if fit.relative else ", curve adjusted" if fit.effects else ""
        parts, room = [str(title), f"({verdict}{adjusted})"], int(10 * width)
        separator = " " if len(" ".join(parts)) <= room else "\n"
        panel.set_title(separator.join(wrapped(part, room) for part in parts), fontsize="medium")
        panel.set_ylabel(f"{measure.axis} (fraction)")

    corner = axes[min(n_columns, len(axes)) - 1]
    if paint.scale is not None:
        scale = ScalarMappable(paint.scale, "viridis")
        corner.figure.colorbar(scale, ax=list(axes), location="bottom", shrink=0.4, label=literal(color))
    if keys:
        handles, labels = zip(*keys, strict=True)
        legend(
            corner,
            handles,
            labels,
            title=color if paint.colors and not several else fit.groupby,
            beyond=AXIS_WIDTH / 72 * len(overlays),
        )
    return axes[0] if isinstance(features, str) else axes


def _draw_time(ax: Axes, fit: Info) -> None:
    """Name the axis, and mark the time points or else the stage boundaries."""
    name_time_axis(ax, fit)
    if fit.time_points is None:
        for boundary in fit.stage_boundaries[1:-1]:
            ax.axvline(boundary, color=GREY, linestyle=":", linewidth=1, zorder=0)


def _draw_donors(ax: Axes, cells: pd.DataFrame, colors: dict[str, str], fit: Info) -> None:
    for (_, group), own in cells.dropna(subset="donor").groupby(["donor", "group"], observed=True, dropna=False):
        means = means_along_time(own, "level", fit.time_points is not None, N_DONOR_BINS)
        style: dict[str, Any] = {"linewidth": 0.7, "marker": "D", "markersize": 3.5, "markeredgecolor": "white"}
        ax.plot(means["pseudotime"], means["level"], color=colors.get(group, TRUNK), markeredgewidth=0.4, **style)


def _keys(
    fit: Info, colors: dict[str, str], paint: Paint, measure: str, overlays: list[Overlay], sample_key: str | None
) -> list[tuple[Line2D, str]]:
    """Return the entries of the legend."""
    lines: list[tuple[str, Any, str]] = [(TRUNK, "-", "trunk")] * fit.branched
    lines += [(color, "-", group) for group, color in colors.items() if len(colors) > 1]
    if overlays or fit.relative:
        lines.append(("black" if len(colors) > 1 else colors[fit.groups[0]], "-", measure))
    if fit.relative:
        lines.append((lines[-1][0], ":", "as the genome predicts"))
    lines += [("black", overlay.style, overlay.modality) for overlay in overlays]
    keys = [(Line2D([], [], color=color, ls=style), text) for color, style, text in lines]
    if sample_key is not None:
        keys.append((Line2D([], [], color=TRUNK, linewidth=0.7, marker="D", markersize=3.5), f"each {sample_key}"))
    dots = [(Line2D([], [], color=color, marker="o", linestyle=""), text) for text, color in paint.colors.items()]
    if paint.colors == colors:
        return keys
    return keys + dots if len(colors) > 1 else dots + keys
