"""Results along the genome."""

from __future__ import annotations

from typing import Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from .. import get
from .._core.access import Data
from .._core.checks import check_choice, check_fraction
from .._core.docs import shared_arguments
from ._measure import Measure
from ._points import distinct, heights, point_style
from ._style import GREY, MISSING, PALETTE, axes_or_new, inches, legend, literal, shortened, wrapped


@shared_arguments
def genome(
    adata: Data,
    *,
    y: Literal["pvalue", "difference"] = "pvalue",
    max_qvalue: float = 0.05,
    contrast: str | None = None,
    key: str | None = None,
    modality: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each test at its place in the genome, as in a Manhattan plot.

    Parameters
    ----------
    adata
        Data with a result of :func:`scmist.tl.mist`, :func:`scmist.tl.scan`, :func:`scmist.tl.markers`,
        :func:`scmist.tl.dmcfb` or :func:`scmist.tl.dmrs`.
    y
        Whether the height is −log₁₀ p, or the size of the change.
    max_qvalue
        Tests with a q-value of at most this are coloured, by their direction if they have one.
    contrast
        A label such as ``"case vs control"``. By default the test of any difference or, in a scan, all contrasts.
    key
        The `key_added` of the result, such as ``"dmrs"``. See :doc:`/results` for the default.
    ax
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    The axes.
    """
    check_choice("y", y, ("pvalue", "difference"))
    check_fraction("max_qvalue", max_qvalue)
    tests = get.genome(adata, contrast=contrast, key=key, modality=modality)
    if y not in tests:
        raise ValueError("This test has no direction, and so no difference to draw. Name one contrast, or leave y out.")
    ax, x = axes_or_new(ax, (10, 3.4)), tests["position"].to_numpy()
    height = heights(tests[y]) if y == "pvalue" else np.nan_to_num(tests[y].to_numpy(dtype=float))
    called, odd = tests["qvalue"].to_numpy() <= max_qvalue, tests["chrom"].cat.codes.to_numpy() % 2 == 1
    kinds = {f"q ≤ {max_qvalue:g}": (called, PALETTE[1])}
    if "difference" in tests:
        lower = tests["difference"].to_numpy() < 0
        kinds = {"higher": (called & ~lower, PALETTE[1]), "lower": (called & lower, PALETTE[0])}
    unit_x, unit_y = ((values - values.min()) / (np.ptp(values) or 1) for values in (x, height))
    for chosen, color in [(~called & ~odd, GREY), (~called & odd, MISSING), *kinds.values()]:
        shown = np.flatnonzero(chosen)[distinct(unit_x[chosen], unit_y[chosen])]
        ax.scatter(x[shown], height[shown], color=color, **point_style(len(tests)))
    kinds[f"q > {max_qvalue:g}"] = ~called, GREY
    handles = [Line2D([], [], color=color, marker="o", linestyle="") for _, color in kinds.values()]
    labels = [f"{name} ({chosen.sum():,})" for name, (chosen, _) in kinds.items()]
    legend(ax, handles, labels, tests.attrs["unit"].capitalize())
    ax.set_ylabel("−log₁₀ p" if y == "pvalue" else f"Change in {Measure.of(adata, modality).short} (fraction)")
    ax.margins(x=0.01)
    _name_chromosomes(ax, tests)
    if contrast:
        ax.set_title(wrapped(contrast, 80))
    return ax


def _name_chromosomes(ax: Axes, tests: pd.DataFrame) -> None:
    """Name as many as there is room for, from the left."""
    spans = tests.groupby("chrom", observed=True)["position"].agg(["min", "max"])
    if len(spans) == 1:
        ax.xaxis.set_major_formatter(EngFormatter(unit="b"))
        ax.set_xlabel(f"Position on {literal(spans.index[0])}")
        return
    per_inch = np.ptp(spans.to_numpy()) / max(ax.bbox.width / ax.figure.dpi - 1, 1)
    ticks, taken = {}, -np.inf
    for name, middle in spans.mean(axis=1).items():
        text = shortened(str(name).removeprefix("chr"), 15)
        if middle - (half := per_inch * (inches([text]) / 2 + 0.01)) > taken:
            ticks[middle], taken = text, middle + half
    ax.set_xticks(list(ticks), list(ticks.values()), fontsize="small")
    ax.set_xlabel("Chromosome")
