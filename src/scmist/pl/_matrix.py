"""Draw a matrix of levels: a panel for each group, under strips that describe its columns."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import groupby
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from matplotlib.patches import Patch
from matplotlib.transforms import ScaledTranslation, blended_transform_factory

from ._style import (
    GREY,
    LEGEND_ROWS,
    LETTERS_PER_INCH,
    MISSING,
    axes_or_new,
    inches,
    legend,
    legend_width,
    literal,
    shortened,
    wrapped,
)

MAX_LABELLED = 80
GAP = 0.04
"""The room between panels, which are 1 wide on average."""
STRIP = 0.45
"""The inches that each annotation takes."""

Spans = dict[str, tuple[float, float]]
"""Where each group's panel starts and ends."""


@dataclass(frozen=True)
class Rows:
    """What is written beside the rows."""

    labels: list[str]
    significant: np.ndarray
    kinds: list[str]
    """Each row's kind of change, if that is to be written beside each run of rows."""
    unit: str
    test: str
    """What the significant rows pass."""


@dataclass(frozen=True)
class Footer:
    """What is written under the columns."""

    ticks: dict[str, dict[float, str]]
    """For each group, texts by their places from 0 to 1 in its panel."""
    label: str
    missing: str
    """Why an entry may have no value."""


def draw_matrix(
    ax: Axes | None,
    matrix: pd.DataFrame,
    rows: Rows,
    columns: Footer,
    strips: dict[str, pd.DataFrame],
    colors: dict[str, dict[str, str]],
    label: str,
    *,
    centred: bool,
) -> Axes:
    """Draw a matrix whose columns begin with their group.

    `colors` has those of each strip's categories. `label` names the values. If `centred`, each row loses its mean.
    """
    spans, n_rows = _spans(matrix), len(matrix)
    # In inches, roughly: the figure's layout has the last word.
    width = min(2.8 + 2.2 * len(spans), 6 + 1.1 * len(spans), max(4.0, 0.3 * matrix.shape[1]), 20)
    height = float(np.clip(0.15 * n_rows, 3, 12)) if n_rows <= MAX_LABELLED else 7.0
    names, upright = _group_names(spans, width)
    ticks, tick_style = _ticks(columns, spans, width)
    keys = [(Patch(color=own), f"{name}: {label}") for name in reversed(strips) for label, own in colors[name].items()]
    keys += [(Patch(color=MISSING), columns.missing)] if matrix.isna().any(axis=None) else []
    # Long texts get room of their own, so that they don't squeeze the matrix.
    turned = inches(names) * upright + inches(ticks.values()) * (tick_style["rotation"] > 0)
    beside = inches(map(shortened, rows.labels)) * (n_rows <= MAX_LABELLED) + max(
        legend_width(text for _, text in keys), 1.8
    )
    ax = axes_or_new(ax, (width + beside + 0.4, height + turned + 1.1 + STRIP * len(strips)))
    matrix = matrix.sub(matrix.mean(axis=1), axis=0) if centred else matrix
    scale = _scale(matrix.to_numpy(), center=centred)
    for group, span in spans.items():
        image = ax.imshow(matrix[group], extent=(*span, n_rows, 0), aspect="auto", interpolation="nearest", **scale)
    ax.set_xlim(0, span[1])
    ax.spines[:].set_visible(False)
    _label_rows(ax, rows, height)
    ax.set_xticks(list(ticks), list(ticks.values()), **tick_style)
    ax.set_xlabel(literal(columns.label))

    top, from_top = ax, ax.figure.dpi_scale_trans + ScaledTranslation(0, 1, ax.transAxes)  # type: ignore[arg-type]
    inches_above = blended_transform_factory(ax.transAxes, from_top)
    for i, (name, shares) in enumerate(strips.items()):
        top = ax.inset_axes((0, 0.08 + STRIP * i, 1, STRIP - 0.08), transform=inches_above, xlim=ax.get_xlim())
        _draw_strip(top, name, shares, spans, colors[name])
    above: dict[str, Any] = {"xytext": (0, 4), "textcoords": "offset points", "ha": "center", "va": "bottom"}
    for name, span in zip(names, spans.values(), strict=False):
        top.annotate(name, (sum(span) / 2, 1), xycoords=("data", "axes fraction"), rotation=90 * upright, **above)
    gap = (0.35 if rows.kinds else 0.1) / width
    if keys:
        handles, texts = zip(*keys, strict=True)
        legend(top, handles, texts, gap=gap - 0.1 / width, fontsize="small")
    _draw_colorbar(
        ax,
        image,
        label,
        (width, height),
        gap,
        crowded=0.2 * min(len(keys), LEGEND_ROWS) > height - 2 + 0.3 * len(strips),
    )
    return ax


def _spans(matrix: pd.DataFrame) -> Spans:
    """Lay the panels side by side, with all columns equally wide."""
    sizes = matrix.columns.get_level_values(0).value_counts(sort=False)
    widths = sizes / sizes.mean()
    ends = (widths + GAP).cumsum() - GAP
    return {str(group): (ends[group] - widths[group], ends[group]) for group in sizes.index}


def _scale(values: np.ndarray, *, center: bool) -> dict[str, Any]:
    known = np.abs(values[~np.isnan(values)])
    if center:
        limit = max(np.quantile(known, 0.99) if len(known) else 0, 1e-3)
        return {"cmap": plt.get_cmap("RdBu_r").with_extremes(bad=MISSING), "vmin": -limit, "vmax": limit}
    # Levels such as mCH's would all look alike on the full scale.
    highest = known.max(initial=0)
    limit = highest if 0 < highest <= 0.25 else 1.0
    return {"cmap": plt.get_cmap("viridis").with_extremes(bad=MISSING), "vmin": 0.0, "vmax": limit}


def _label_rows(ax: Axes, rows: Rows, height: float) -> None:
    n_rows = len(rows.labels)
    ax.set_yticks([])
    ax.set_ylabel(f"{rows.unit.capitalize()}: {rows.significant.sum():,} of {n_rows:,} with {rows.test}")
    if n_rows <= MAX_LABELLED:
        ax.set_yticks(np.arange(n_rows) + 0.5, map(shortened, rows.labels), fontsize="x-small")
        for text, significant in zip(ax.get_yticklabels(), rows.significant, strict=True):
            text.set_color(text.get_color() if significant else GREY)
    first, beside = 0, ax.get_yaxis_transform()
    for kind, run in groupby(rows.kinds):
        size = len(list(run))
        if first:
            ax.axhline(first, color="white", linewidth=1.5)
        room = LETTERS_PER_INCH * height * size / n_rows
        lines = [kind] if len(kind) <= room else kind.rsplit(" ", 1)
        if max(map(len, lines)) <= room:
            name = literal("\n".join(lines))
            ax.text(1.008, first + size / 2, name, rotation=90, va="center", fontsize="small", transform=beside)
        first += size


def _ticks(columns: Footer, spans: Spans, width: float) -> tuple[dict[float, str], dict[str, Any]]:
    """Return the texts under the columns by their places, and a style in which they don't touch."""
    ticks = {
        start + place * (end - start): shortened(text, 25)
        for group, (start, end) in spans.items()
        for place, text in columns.ticks[group].items()
    }
    room = width * np.min(np.diff(list(ticks)), initial=1) / len(spans)
    crowded = inches(ticks.values()) > 0.85 * room
    return ticks, {"rotation": 90 * crowded, "fontsize": "x-small" if room < 2 / LETTERS_PER_INCH else "small"}


def _group_names(spans: Spans, width: float) -> tuple[list[str], bool]:
    """Return each panel's title in lines that fit, and whether they must stand upright because a word doesn't."""
    if list(spans) == ["all"]:
        return [], False
    rooms = {group: int(LETTERS_PER_INCH * width * (end - start) / len(spans)) for group, (start, end) in spans.items()}
    if any(len(word) > room for group, room in rooms.items() for word in group.split()):
        return [wrapped(group, 25) for group in spans], True
    return [wrapped(group, max(room, 1)) for group, room in rooms.items()], False


def _draw_strip(ax: Axes, name: str, shares: pd.DataFrame, spans: Spans, colors: dict[str, str]) -> None:
    for group, span in spans.items():
        heights = shares[group].to_numpy()
        edges = np.linspace(*span, heights.shape[1] + 1)
        if not colors:
            ax.stairs(heights[0], edges, baseline=None, color=GREY, linewidth=1.5)
            continue
        tops = np.nan_to_num(heights).cumsum(axis=0)
        for label, top, bottom in zip(shares.index, tops, tops - np.nan_to_num(heights), strict=True):
            ax.stairs(top, edges, baseline=bottom, fill=True, color=colors[label], linewidth=0)
        ax.set(ylim=(0, 1), yticks=[])
    ax.set_xticks([])
    ax.tick_params(labelsize="x-small")
    ax.set_ylabel(shortened(name, 25), rotation=0, ha="right", va="center", fontsize="small")
    ax.spines[:].set_visible(False)


def _draw_colorbar(
    ax: Axes, image: AxesImage, label: str, size: tuple[float, float], gap: float, *, crowded: bool
) -> None:
    """Put the colour bar under the legend or, if that leaves no room, below the matrix."""
    if crowded:
        ax.figure.colorbar(image, ax=ax, label=label, location="bottom", shrink=0.4, fraction=0.04, pad=0.02)
    else:
        width, height = size
        ax.figure.colorbar(image, cax=ax.inset_axes((1 + gap, 0, 0.15 / width, 1.9 / height)), label=label)
