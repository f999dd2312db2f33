"""P-values against their null."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from scipy.special import betaincinv

from .. import get
from .._core.access import Data
from .._core.checks import check_choice, check_fraction
from .._core.docs import shared_arguments
from ._points import distinct, heights, point_style
from ._style import GREY, PALETTE, axes_or_new, legend, wrapped

N_BINS = 20


@shared_arguments
def pvalues(
    adata: Data,
    *,
    kind: Literal["qq", "histogram"] = "qq",
    max_qvalue: float = 0.05,
    contrast: str | None = None,
    key: str | None = None,
    modality: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a result's p-values against those that chance would give.

    Where few things change, most points follow the diagonal, and most bars the flat line. If they leave it from the
    start, either much of the genome changes or something besides the tested term does.

    Parameters
    ----------
    adata
        Data with the result of any test. Enrichment, links and lags are found only by their `key`.
    kind
        Quantiles on a logarithmic scale, or a histogram. The band around the diagonal holds 95% of independent tests.
        Neighbouring sites repeat one another, and stray further.
    max_qvalue
        Tests with a q-value of at most this are coloured.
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
    check_choice("kind", kind, ("qq", "histogram"))
    check_fraction("max_qvalue", max_qvalue)
    tests = get.pvalues(adata, contrast=contrast, key=key, modality=modality)
    ax, n, unit = axes_or_new(ax, (6.2, 4)), len(tests), tests.attrs["unit"]
    called = tests["qvalue"].to_numpy() <= max_qvalue
    layers = {f"q ≤ {max_qvalue:g}": (called, PALETTE[1]), f"q > {max_qvalue:g}": (~called, GREY)}
    layers = {f"{name} ({chosen.sum():,})": (chosen, color) for name, (chosen, color) in layers.items()}
    null: dict[str, Any] = {"color": "black", "linewidth": 0.8, "linestyle": "--"}
    if kind == "histogram":
        values = [tests["pvalue"].to_numpy()[chosen] for chosen, _ in layers.values()]
        ax.hist(values, N_BINS, range=(0, 1), stacked=True, color=[color for _, color in layers.values()])
        ax.axhline(n / N_BINS, **null)
        ax.set(xlim=(0, 1), xlabel="p", ylabel=unit.capitalize())
    else:
        x, y = heights(tests["expected"]), heights(tests["pvalue"])
        rank = np.unique(np.geomspace(1, n, 200).round())
        low, high = (heights(betaincinv(rank, n + 1 - rank, share)) for share in (0.975, 0.025))
        ax.fill_between(heights(rank / (n + 1)), low, high, color="black", alpha=0.08, linewidth=0)
        for chosen, color in layers.values():
            shown = np.flatnonzero(chosen)[distinct(x[chosen] / x.max(), y[chosen] / max(y.max(), 1))]
            ax.scatter(x[shown], y[shown], color=color, **point_style(n))
        ax.plot([0, x.max()], [0, x.max()], **null)
        ax.set(xlabel="Expected −log₁₀ p", ylabel="Observed −log₁₀ p")
    handles = [Line2D([], [], color=color, marker="o", linestyle="") for _, color in layers.values()]
    legend(ax, [*handles, Line2D([], [], **null)], [*layers, "no change"], unit.capitalize())
    if contrast:
        ax.set_title(wrapped(contrast, 45))
    return ax
