"""Size of change against significance."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from .. import get
from .._core.access import Data, named_features
from .._core.checks import check_fraction, check_integer
from ..get._findings import Findings, find_tests
from ._measure import Measure
from ._points import distinct, heights, point_style
from ._style import GREY, PALETTE, legend, panels, shortened, wrapped

SIZE = (8.5, 4.4)
N_COLUMNS = 2
LETTER, LEGEND = 0.064, 1.1
"""In inches: a letter of a label, and what the legend will take from the width of the axes."""
MAX_LABEL_SHARE = 0.42
MAX_LETTERS = 25
"""Enough for the place of a region."""


def volcano(
    adata: Data,
    *,
    contrast: str | Sequence[str] | None = None,
    max_qvalue: float = 0.05,
    n_labels: int = 10,
    key: str | None = None,
    modality: str | None = None,
    gene_symbols: str | None = None,
    ax: Axes | Sequence[Axes] | None = None,
) -> Any:
    """Draw the p-value of each feature, CpG or region against the size of its change.

    The numbers are those of :func:`scmist.get.dm_table`, :func:`scmist.get.dmc_table` or :func:`scmist.get.dmr_table`.

    Parameters
    ----------
    adata
        Data with a result of :func:`scmist.tl.mist`, :func:`scmist.tl.dmcfb`, :func:`scmist.tl.dmrs` or
        :func:`scmist.tl.scan`.
    contrast
        One or more labels such as ``"case vs control"``, in either order, for a panel each. By default all of them
        or, for mist, its test of any difference.
    max_qvalue
        Points with a q-value of at most this are coloured.
    n_labels
        How many of the top significant ones to name, at most 30.
    key
        The `key_added` of the result, such as ``"dmrs"`` for a cohort's regions. By default ``"mist"``, ``"dmcfb"``,
        or else the only fit.
    modality, gene_symbols
        As in :func:`scmist.get.curves`.
    ax
        The axes to draw on, one for each contrast.

    Returns
    -------
    The axes or, for several contrasts, an array of them. P-values below 1e-300 are drawn at that height.

    Examples
    --------
    >>> scmist.pl.volcano(cohort)  # doctest: +SKIP
    >>> scmist.pl.volcano(cohort, key="dmrs", contrast="case vs control")  # doctest: +SKIP
    """
    check_fraction("max_qvalue", max_qvalue)
    n_labels = check_integer("n_labels", n_labels, 0, 30)
    key, tool = find_tests(adata, modality, key)
    level = Measure.of(adata, modality).short
    if tool != "mist":
        findings = Findings.of(adata, modality, key, tool)
        names = findings.contrasts(contrast)
        axes = panels(ax, len(names), N_COLUMNS, SIZE)
        for panel, name in zip(axes, names, strict=True):
            _draw_findings(panel, findings, name, max_qvalue, n_labels, gene_symbols, level)
    else:
        pairs = [contrast] if contrast is None or isinstance(contrast, str) else list(contrast)
        tables = [get.dm_table(adata, contrast=pair, key=key, modality=modality) for pair in pairs]
        fit, axes = get.info(adata, key=key, modality=modality), panels(ax, len(pairs), N_COLUMNS, SIZE)
        for panel, pair, table in zip(axes, pairs, tables, strict=True):
            tests = table.dropna(subset="pvalue").rename(columns={"change": "difference"})
            top = tests[tests["qvalue"] <= max_qvalue].head(n_labels)
            kinds = ["relative " * fit.relative + kind for kind in ("gain or peak", "loss or dip")]
            labels = named_features(adata, modality, top.index, gene_symbols)[1]
            _draw(panel, tests, kinds, max_qvalue, top.assign(label=labels))
            overall = fit.contrasts[0] if len(fit.contrasts) == 1 else "group difference"
            overall = "the departing lineage against another" if fit.branched else overall
            subject = level if len(fit.groups) == 1 else pair or overall
            subject = subject if level in ("level", subject) else f"{level}, {subject},"
            beyond = ", relative to the genome" * fit.relative
            panel.set_xlabel(wrapped(f"Change in {subject} along pseudotime{beyond} (fraction)", 70))
    return axes[0] if len(axes) == 1 else axes


def _draw_findings(
    ax: Axes, findings: Findings, contrast: str, max_qvalue: float, n_labels: int, gene_symbols: str | None, level: str
) -> None:
    tests, record = findings.tests(contrast), findings.fit.record
    top = findings.best(tests[tests["qvalue"] <= max_qvalue], n_labels)
    kinds, measure = ["hyper", "hypo"], f"Difference in {level}, {contrast}"
    if not record.get("signed", True):
        kinds, measure = ["variable"], f"Standard deviation of the cells' {'levels' if level == 'level' else level}"
    elif "pseudotime_key" in record:
        kinds, measure = ["gain", "loss"], f"Change in {level} along {contrast}"
    elif contrast == findings.overall:
        measure = f"Difference in {level}, in each region's strongest contrast"
    elif findings.numeric_term in (contrast, contrast.partition(" in ")[0]):
        kinds, measure = ["gain", "loss"], f"Change in {level} per unit of {contrast}"
    if findings.relative:
        measure += ", relative to the genome"
    _draw(ax, tests, kinds, max_qvalue, top.assign(label=findings.labels(top, gene_symbols)[1]), findings.unit)
    ax.set_xlabel(wrapped(f"{measure} (fraction)", 70))


def _draw(
    ax: Axes, tests: pd.DataFrame, kinds: list[str], max_qvalue: float, top: pd.DataFrame, unit: str = "features"
) -> None:
    """Draw the tests, with a name for the significant ones on either side, or on the only side."""
    change, height = tests["difference"].to_numpy(dtype=float), heights(tests["pvalue"])
    reach, ceiling = np.max(np.abs(change), initial=0) or 1, 1.05 * np.max(height, initial=1)
    significant = tests["qvalue"].to_numpy() <= max_qvalue
    sides = (significant & (change >= 0), PALETTE[1]), (significant & (change < 0), PALETTE[0])
    layers = dict(zip(kinds, sides, strict=False)) | {f"q > {max_qvalue:g}": (~significant, GREY)}
    for chosen, color in reversed(layers.values()):
        x, y = change[chosen], height[chosen]
        shown = distinct(x / (2 * reach) + 0.5, y / ceiling)
        ax.scatter(x[shown], y[shown], color=color, **point_style(len(tests)))
    handles = [Line2D([], [], color=color, marker="o", linestyle="") for _, color in layers.values()]
    legend(ax, handles, [f"{name} ({chosen.sum():,})" for name, (chosen, _) in layers.items()], unit.capitalize())

    left, right = (
        _draw_labels(ax, top[(top["difference"] < 0) == (side < 0)], side * reach, ceiling) for side in (-1, 1)
    )
    low, high = -1.1 * reach if len(kinds) == 2 else 0, 1.1 * reach
    # The labels take their shares of the width, and the points the rest.
    width = (high - low) / (1 - left - right)
    ax.set(xlim=(low - left * width, high + right * width), ylim=(-0.02 * ceiling, ceiling), ylabel="−log₁₀ p")
    ax.spines["bottom"].set_bounds(low, high)
    ticks = np.asarray(MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high))
    ax.set_xticks(ticks[(low <= ticks) & (ticks <= high)])


def _draw_labels(ax: Axes, named: pd.DataFrame, edge: float, ceiling: float) -> float:
    """Name points in a column beyond an `edge` of the data, clear of each other. Return its share of the width."""
    named = named.assign(height=heights(named["pvalue"])).sort_values("height", ascending=False, kind="stable")
    step, y, texts = (
        ceiling / max(18, len(named) + 1),
        np.inf,
        [shortened(label, MAX_LETTERS) for label in named["label"]],
    )
    line = {"arrowstyle": "-", "color": GREY, "linewidth": 0.5, "relpos": (edge < 0, 0.5)}
    for i, (text, change, height) in enumerate(zip(texts, named["difference"], named["height"], strict=True)):
        y = max(min(height, y - step), step * (len(named) - i))
        align = "right" if edge < 0 else "left"
        ax.annotate(text, (change, height), (1.1 * edge, y), arrowprops=line, ha=align, va="center", fontsize="x-small")
    width = max(ax.bbox.width / ax.figure.dpi - LEGEND, 1)
    return min(LETTER * max((len(text) + 1 for text in texts), default=0) / width, MAX_LABEL_SHARE)
