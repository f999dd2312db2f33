"""Coverage against level, for choosing which cells to keep."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from .._core.access import Data, modality_of, obs_column
from .._core.columns import tidy_labels
from .._core.docs import shared_arguments
from .._core.log import logger
from .._core.text import listing
from ._measure import Measure
from ._style import GREY, MANY_COLORS, PALETTE, axes_or_new, colors_of, legend, legend_width, literal

MAX_LEGEND_ENTRIES = len(MANY_COLORS)
_COVERAGE = {"n_sites": "Covered sites", "n_features": "Observed features"}
_LEVEL = {"global_level": "Genome-wide {} (fraction)", "mean_level": "Mean {} (fraction)"}


@shared_arguments
def qc(adata: Data, color: str | None = None, *, modality: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot each cell's coverage against its level: the quantities that :func:`~scmist.pp.filter_cells` bounds.

    Parameters
    ----------
    adata
        An AnnData or MuData from :func:`~scmist.io.read_methylation`, whose genome-wide figures are shown, or any
        other on which :func:`~scmist.pp.calculate_qc_metrics` has run.
    color
        A column of `obs` to colour the cells by, such as their plate.
    ax
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    The axes.
    """
    obs = modality_of(adata, modality).obs
    x, y = (next((key for key in choices if key in obs.columns), None) for choices in (_COVERAGE, _LEVEL))
    if x is None or y is None:
        raise KeyError("obs has no coverage and level to plot. Run pp.calculate_qc_metrics first.")
    coverage, level = (obs_column(adata, modality, key).to_numpy(dtype=float, na_value=np.nan) for key in (x, y))
    shown = (coverage > 0) & np.isfinite(level)
    if not shown.any():
        raise ValueError("No cell has any coverage to plot.")
    if not shown.all():
        logger.warning("%s have no coverage, and are not drawn.", listing(obs.index[~shown]))
    values = None if color is None else obs_column(adata, modality, color)[shown]
    numeric = values is not None and pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values)
    labels = None if values is None or numeric else tidy_labels(values)

    ax = axes_or_new(ax, (5.5 if labels is None else 4.8 + legend_width(labels.categories[:MAX_LEGEND_ENTRIES]), 3.8))
    n_cells = int(shown.sum())
    style = {"s": np.clip(8000 / n_cells, 2, 28), "linewidths": 0, "alpha": 0.8, "rasterized": n_cells > 5000}
    points = ax.scatter(coverage[shown], level[shown], color=PALETTE[0], **style)
    if values is not None and numeric:
        points.set_array(values.to_numpy(dtype=float, na_value=np.nan))
        points.set_cmap(points.get_cmap().with_extremes(bad=GREY))
        ax.figure.colorbar(points, ax=ax, label=literal(color))
    elif labels is not None:
        colors = colors_of(adata, modality, color, list(labels.categories))
        palette = [colors[label] for label in labels.categories]
        points.set_facecolor(np.array([*palette, GREY], dtype=object)[labels.codes].tolist())
        _legend(ax, list(labels.categories), palette, color, has_missing=bool(labels.isna().any()))
    _scale_coverage(ax, coverage[shown])
    ax.set(xlabel=f"{_COVERAGE[x]} per cell", ylabel=_LEVEL[y].format(Measure.of(adata, modality).name))
    return ax


def _legend(ax: Axes, labels: list[str], palette: list[str], title: str | None, *, has_missing: bool) -> None:
    entries = list(zip(labels, palette, strict=True))
    if len(entries) > MAX_LEGEND_ENTRIES:
        entries[MAX_LEGEND_ENTRIES - 1 :] = [(f"and {len(entries) - MAX_LEGEND_ENTRIES + 1} more", "none")]
    entries += [("missing", GREY)] * has_missing
    handles = [Line2D([], [], color=color, marker="o", linestyle="") for _, color in entries]
    legend(ax, handles, [label for label, _ in entries], title)


def _scale_coverage(ax: Axes, coverage: np.ndarray) -> None:
    """Use a logarithmic axis where coverage spans enough for it to have ticks."""
    span = coverage.max() / coverage.min()
    if span > 10:
        ax.set_xscale("log")
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if span < 300 else (1,)))
        ax.xaxis.set_minor_formatter(NullFormatter())
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
