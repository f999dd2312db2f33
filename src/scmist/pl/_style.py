"""What all plots share: axes, colours, legends and literal labels."""

import textwrap
from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.transforms import ScaledTranslation

from .._core.access import Data, column_of, modality_of
from .._core.checks import check_integer

# Okabe and Ito's palette, then Paul Tol's muted one. Both were designed for colour-blind readers.
# Yellow is faint on white, and comes last.
PALETTE = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"),
    *("#882255", "#999933", "#332288", "#44aa99", "#aa4499", "#117733", "#f0e442"),
)
MANY_COLORS = tuple(
    to_hex(plt.get_cmap(name)(i))
    for name, i in product(("tab20", "tab20b"), range(20))
    if (name, i // 2) != ("tab20", 7)
)
"""Without the two greys of tab20, since grey marks what is missing."""
GREY = "#999999"
MISSING = "#c8c8c8"
"""Dark enough to be told from the white in the middle of a diverging scale."""
MAX_PANELS = 60
LEGEND_ROWS = 14
"""The lines of a legend that fit beside a panel."""
LETTERS_PER_INCH = 12
"""Of a label, on average."""
LINE_LENGTH = 30
"""Characters of a label that fit beside a panel."""


def literal(text: object) -> str:
    """Keep matplotlib from reading a user's text as mathematics."""
    return str(text).replace("$", r"\$")


def wrapped(text: object, length: int = LINE_LENGTH) -> str:
    """Return a user's text as `literal` lines of at most `length` characters."""
    return literal(textwrap.fill(str(text), length))


def shortened(text: object, length: int = 45) -> str:
    """Return a user's text as one `literal` line. What is too long loses its middle, since names differ at the ends."""
    text, half = str(text), (length - 1) // 2
    return literal(text if len(text) <= length else f"{text[:half]}…{text[-half:]}")


def time_labels(times: Iterable[float], span: float) -> list[str]:
    """Round pseudotimes to about a hundredth of the range that they lie in."""
    digits = max(0, 1 - int(np.floor(np.log10(span / 2))))
    return [f"{time:z.{digits}f}" for time in times]


def axes_or_new(ax: Axes | None, size: tuple[float, float] = (5.5, 3.8)) -> Axes:
    """Return `ax`, or the axes of a new figure, without the top and right spines."""
    if ax is None:
        ax = plt.subplots(figsize=size, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def panels(
    ax: Axes | Sequence[Axes] | None, n_panels: int, n_columns: int, size: tuple[float, float], beside: float = 0.0
) -> np.ndarray:
    """Return a flat array of the given axes, or of new ones in a grid. `size` is that of one panel.

    A new figure has `beside` more inches for a legend.
    """
    check_integer("The number of panels", n_panels, 1, MAX_PANELS)
    if ax is None:
        n_columns = min(check_integer("n_columns", n_columns, 1), n_panels)
        n_rows = -(-n_panels // n_columns)
        figure = plt.figure(figsize=(size[0] * n_columns + beside, size[1] * n_rows), layout="constrained")
        ax = [figure.add_subplot(n_rows, n_columns, i + 1) for i in range(n_panels)]
    axes = np.array([axes_or_new(each) for each in np.ravel(np.array(ax, dtype=object))])
    if len(axes) != n_panels:
        raise ValueError(f"The plot has {n_panels} panels, so ax must hold {n_panels} axes, not {len(axes)}.")
    return axes


def inches(texts: Iterable[str]) -> float:
    """Return about how wide the longest line of some texts is."""
    return max((len(line) for text in texts for line in text.splitlines()), default=0) / LETTERS_PER_INCH


def legend_width(labels: Iterable[object]) -> float:
    """Return the inches that a figure needs for the `legend` of several labels."""
    texts = [wrapped(label) for label in labels]
    return _legend_columns(texts) * (0.7 + inches(texts)) if len(texts) > 1 else 0


def _legend_columns(texts: Sequence[str]) -> int:
    return max(-(-sum(text.count("\n") + 1 for text in texts) // LEGEND_ROWS), 1)


def legend(
    ax: Axes,
    handles: Sequence[Artist],
    labels: Sequence[object],
    title: str | None = None,
    gap: float = 0.0,
    fontsize: str = "medium",
    beyond: float = 0.0,
) -> None:
    """Put a legend to the right of the axes, clear of the data. `gap` is a share of their width, `beyond` in inches."""
    texts = [wrapped(label) for label in labels]
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1 + gap, 1), "ncols": _legend_columns(texts)}
    place["bbox_transform"] = ax.transAxes + ScaledTranslation(beyond, 0, ax.figure.dpi_scale_trans)  # type: ignore[arg-type]
    box = ax.legend(handles, [" "] * len(labels), frameon=False, fontsize=fontsize, **place)
    # Set afterwards, because matplotlib leaves out labels that start with an underscore.
    for text, label in zip(box.get_texts(), texts, strict=True):
        text.set_text(label)
    if title:
        box.set_title(wrapped(title))
        box.set_alignment("left")


def default_colors(labels: Sequence[str], skip: int = 0) -> dict[str, str]:
    """Give each label a colour, safe for the colour-blind while they last. The first `skip` ones come last."""
    if len(labels) <= len(PALETTE):
        return {label: PALETTE[(i + skip) % len(PALETTE)] for i, label in enumerate(labels)}
    if len(labels) <= len(MANY_COLORS):
        return dict(zip(labels, MANY_COLORS, strict=False))
    return {label: to_hex(plt.get_cmap("viridis")(i / (len(labels) - 1))) for i, label in enumerate(labels)}


def colors_of(
    data: Data, modality: str | None, key: str | None, labels: Sequence[str], skip: int = 0
) -> dict[str, str]:
    """Give each label of ``obs[key]`` scanpy's colour from ``uns[f"{key}_colors"]``, or else a default one."""
    colors = default_colors(labels, skip)
    if key is None:
        return colors
    prefix, _, column = key.partition(":")
    owners = [(modality_of(data, modality), key), (data, key)]
    if prefix in getattr(data, "mod", ()):
        owners.insert(0, (data.mod[prefix], column))
    for owner, name in owners:
        if f"{name}_colors" in owner.uns and name in owner.obs.columns:
            categories = pd.Categorical(column_of(owner.obs, name)).categories.astype(str)
            chosen = dict(zip(categories, map(str, np.asarray(owner.uns[f"{name}_colors"])), strict=False))
            return {label: chosen.get(label, color) for label, color in colors.items()}
    return colors
