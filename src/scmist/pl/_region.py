"""One region's level in each sample."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from .. import get
from .._core.access import Data
from .._core.docs import shared_arguments
from .._core.files import StrPath
from ..get._window import Place
from ._measure import Measure
from ._style import GREY, MISSING, axes_or_new, colors_of, inches, legend, literal, wrapped

WIDTH = 0.3
"""Of a group's points, as a share of the distance between groups."""


@shared_arguments
def region(
    adata: Data,
    region: Place,
    *,
    by: str | None = None,
    annotation: StrPath | pd.DataFrame | None = None,
    key: str | None = None,
    modality: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a region's raw level in each sample, by group, pair or trait.

    Points are sized by their reads, and those of one subject are joined. A bar marks each group's mean, and a line the
    least-squares trend with a trait. Neither is adjusted for covariates.

    Parameters
    ----------
    adata
        An object with a result of :func:`scmist.tl.dmcfb`.
    region
        ``"chr8:11,345,000-11,360,000"``, the same as a tuple, a row of :func:`scmist.get.dmr_table` or
        :func:`scmist.get.dmc_table`, or the name or gene symbol of a feature of `annotation`.
    by
        A column of `obs` to draw the samples by, in place of what the fit tested.
    annotation
        Features such as genes: anything that :func:`scmist.io.read_regions` takes or returns.
    key
        The `key_added` of the fit, or of its regions. By default ``"dmcfb"``, or else the only fit.
    ax
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    The axes.
    """
    table = get.region(adata, region, by=by, annotation=annotation, key=key, modality=modality)
    names, has_trait = table.attrs, "trait" in table
    table = table.dropna(subset=table.columns.intersection(["level", "group", "trait"]))
    if table.empty:
        raise ValueError(f"No sample has a read in {names['region']}.")
    if "group" not in table:
        table = table.assign(group=pd.Categorical(["all"] * len(table)))
    labels = list(table["group"].cat.categories)
    colors = colors_of(adata, modality, names.get("group"), labels)
    ax = axes_or_new(ax, (5.8 if has_trait else min(3.2 + 0.8 * len(labels), 14), 3.8))
    table = table.assign(x=table["trait"] if has_trait else table["group"].cat.codes + _offsets(table))
    if "subject" in table:
        for _, own in table.sort_values("x").groupby("subject", observed=True):
            ax.plot(own["x"], own["level"], color=MISSING, linewidth=0.7, zorder=0)
    most = int(table["total"].max())
    for label, own in table.groupby("group", observed=True):
        ax.scatter(own["x"], own["level"], _area(own["total"], most), color=colors[label], alpha=0.75, linewidths=0)
        if not has_trait:
            ends = labels.index(label) + np.array([-WIDTH, WIDTH])
            ax.plot(ends, [own["level"].mean()] * 2, color=colors[label], linewidth=2)
        elif own["x"].nunique() > 1:
            ends = np.array([own["x"].min(), own["x"].max()])
            ax.plot(ends, np.polynomial.Polynomial.fit(own["x"], own["level"], 1)(ends), color=colors[label])

    entries = [(Line2D([], [], color=colors[label]), label) for label in labels if has_trait and "group" in names]
    for total in sorted({int(table["total"].min()), most}):
        size = float(np.sqrt(_area(total, most)))
        point = Line2D([], [], color=GREY, linestyle="", marker="o", markersize=size, markeredgewidth=0)
        entries.append((point, f"{total:,} read{'s' * (total > 1)}"))
    legend(ax, *zip(*entries, strict=True), fontsize="small")  # type: ignore[call-overload,misc]
    if not has_trait:
        texts = [wrapped(label, 18) for label in labels]
        slanted = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if inches(texts) > 0.9 else {}
        ax.set_xticks(range(len(labels)), texts, **slanted)  # type: ignore[arg-type]
        ax.set_xlim(-0.6, len(labels) - 0.4)
    ax.set(xlabel=wrapped(names.get("trait") or names["group"], 50), ylim=(-0.02, 1.02))
    ax.set_ylabel(f"{Measure.of(adata, modality).axis} (fraction)")
    ax.set_title(literal(names["region"]), fontsize="medium")
    return ax


def _area(total: pd.Series | int, most: int) -> np.ndarray:
    return 8 + 52 * np.asarray(total) / most


def _offsets(table: pd.DataFrame) -> np.ndarray:
    """Spread each group's points evenly and the same way in every figure, with a subject's at about one offset."""
    order = table["subject"].cat.codes if "subject" in table else pd.Series(range(len(table)), table.index)
    by_group = order.groupby(table["group"].array, observed=True)
    return WIDTH * ((by_group.rank(method="first") - 0.5) / by_group.transform("size") - 0.5).to_numpy()
