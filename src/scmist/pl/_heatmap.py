"""Top features along pseudotime, and top CpGs or regions by sample."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from .. import get
from .._core.access import Data, named_features, obs_column
from .._core.checks import check_fraction
from .._core.design import as_keys
from ..get._composition import summary_by_bin
from ..get._findings import Findings, find_tests
from ..get._heatmap import top_of_every_contrast
from ..get._info import Info
from ..get._sample_levels import sample_levels
from ._matrix import Footer, Rows, draw_matrix
from ._measure import Measure
from ._style import colors_of, time_labels

MAX_NAMED_SAMPLES = 60
MAX_GENE_LETTERS = 16
"""These leave room in a label for the whole place of a region."""


def heatmap(
    adata: Data,
    features: str | Sequence[str] | pd.DataFrame | None = None,
    *,
    contrast: str | None = None,
    n_features: int = 50,
    max_qvalue: float = 0.05,
    annotations: str | Sequence[str] | None = None,
    values: Literal["fitted", "observed", "relative"] | None = None,
    center: bool = False,
    n_bins: int = 50,
    key: str | None = None,
    modality: str | None = None,
    gene_symbols: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the top features along pseudotime, or the top CpGs or regions by sample, with a panel for each group.

    For mist, rows are gains, losses, peaks and dips, each by time of change. A lineage's panel begins with the trunk,
    and the lineage that departs is named beside the rows.
    A cohort's samples are ordered by group, or by the tested number. A scan's cells are pooled into bins;
    for variable regions, cells with like levels share one. Each of its groups has its best few regions.

    Parameters
    ----------
    adata, features, contrast, n_features, values, n_bins, key, modality, gene_symbols
        As in :func:`scmist.get.heatmap`. Up to 80 features and 60 samples are named.
    max_qvalue
        Rows with a larger q-value are counted, and named in grey: the top of a ranking shows a pattern even in noise.
    annotations
        Columns of `obs` to draw above: each category's share of a column's cells or samples, or a number's mean.
    center
        Subtract each feature's mean, to show small changes. After `adjust_global`, show those beyond the genome's.
    ax
        The axes to draw on.

    Returns
    -------
    The axes of the matrix. Grey marks where there are too few cells, or no reads.

    Examples
    --------
    >>> scmist.pl.heatmap(adata, annotations="stage")  # doctest: +SKIP
    >>> scmist.pl.heatmap(cohort, key="dmrs", annotations=["sex", "age"])  # doctest: +SKIP
    """
    check_fraction("max_qvalue", max_qvalue)
    key, tool = find_tests(adata, modality, key)
    chosen: dict[str, Any] = {"contrast": contrast, "n_features": n_features, "n_bins": n_bins, "values": values}
    if tool == "mist":
        where: dict[str, Any] = {"key": key, "modality": modality}
        fit = get.info(adata, **where)
        if center and fit.relative and values is None:
            chosen["values"] = "relative"
        matrix = get.heatmap(adata, features, gene_symbols=gene_symbols, **chosen, **where)
        strips = {name: get.composition(adata, name, n_bins=n_bins, **where) for name in as_keys(annotations)}
        qvalue = get.dm_table(adata, contrast=contrast, **where)["qvalue"][matrix.index]
        labels, unit = list(named_features(adata, modality, matrix.index, gene_symbols)[1]), "features"
        kinds = _kinds(fit, get.dm_table(adata, **where).loc[matrix.index])
        columns, relative = _along_time(fit), fit.relative
    else:
        findings = Findings.of(adata, modality, key, tool)
        features = top_of_every_contrast(findings, contrast, n_features) if features is None else features
        found = sample_levels(adata, modality, findings, features, gene_symbols=gene_symbols, **chosen)
        matrix, qvalue, unit, relative = found.levels, found.tests["qvalue"], findings.unit, findings.relative
        strips = {
            name: summary_by_bin(obs_column(adata, modality, name).iloc[found.rows], found.bins, matrix.columns)
            for name in as_keys(annotations)
        }
        pairs, kinds = zip(*findings.labels(found.tests, gene_symbols), strict=True), []
        if tool == "scan" and len(findings.fit.contrasts) > 1:
            kinds = [name.removesuffix(" vs rest") for name in found.tests["contrast"]]
        labels = [_with_gene(name, gene) for name, gene in pairs]
        columns = _by_sample(matrix.columns, len(found.rows), pooled=tool == "scan")
    colors: dict[str, dict[str, str]] = {}
    for name, shares in strips.items():
        used = sum(map(len, colors.values()))
        colors[name] = colors_of(adata, modality, name, list(shares.index), skip=used) if shares.index.name else {}
    test = f"q ≤ {max_qvalue:g}" + ",\nrelative to the genome" * relative
    rows = Rows(labels, qvalue.to_numpy() <= max_qvalue, kinds, unit, test)
    measure, centred = Measure.of(adata, modality), center or values == "relative"
    label = f"{measure.axis} (fraction)"
    if chosen["values"] == "relative":
        label = f"Change{f' in {measure.name}' * (measure.short != 'level')} relative to the genome"
    elif centred:
        label = f"{measure.short[0].upper()}{measure.short[1:]} less the feature's mean"
    return draw_matrix(ax, matrix, rows, columns, strips, colors, label, centred=centred)


def _with_gene(name: str, gene: str) -> str:
    if gene == name:
        return name
    return f"{gene[:MAX_GENE_LETTERS]}{'…' * (len(gene) > MAX_GENE_LETTERS)} ({name})"


def _kinds(fit: Info, table: pd.DataFrame) -> list[str]:
    """Return each feature's direction or departing lineage. Between groups a direction would pass for a level's."""
    if len(fit.groups) == 1:
        return list(table["direction"].astype(object).fillna(""))
    return [f"{name} departs" if pd.notna(name) else "" for name in table.get("lineage", ())]


def _along_time(fit: Info) -> Footer:
    """Mark every time point of a time course, or else a few pseudotimes."""
    if fit.time_points is None:
        marks = np.array([0.1, 0.5, 0.9] if len(fit.groups) <= 4 else [0.2, 0.8])
        texts = time_labels(np.interp(marks, np.linspace(0, 1, len(fit.grid)), fit.grid), np.ptp(fit.grid))
    else:
        marks, stages = _middles(len(fit.time_points)), pd.Series(fit.time_labels, dtype=float)
        texts = [(stages - time).abs().idxmin() if len(stages) else f"{time:z.4g}" for time in fit.time_points]
    ticks = dict(zip(marks, texts, strict=True))
    return Footer(dict.fromkeys(fit.groups, ticks), fit.pseudotime_key, "too few cells")


def _by_sample(columns: pd.MultiIndex, n_used: int, *, pooled: bool) -> Footer:
    """Name the samples if they are few, or mark the number that orders the columns."""
    ticks: dict[str, dict[float, str]] = {}
    label = columns.names[1]
    ordered = pd.api.types.is_float_dtype(columns.levels[1])
    for group, own in columns.to_frame(index=False).set_axis(["group", "mark"], axis=1).groupby("group", sort=False):
        marks, texts = _middles(len(own)), own["mark"].to_numpy()
        if ordered:
            shown = np.unique(np.linspace(0, len(own) - 1, max(6 // len(columns.levels[0]), 2)).round().astype(int))
            ticks[str(group)] = dict(zip(marks[shown], time_labels(texts[shown], np.ptp(texts) or 1), strict=True))
        else:
            named = not pooled and len(columns) <= MAX_NAMED_SAMPLES
            ticks[str(group)] = dict(zip(marks, texts, strict=True)) if named else {}
    count = f"{n_used:,} cells in {len(columns):,} bins" if pooled else f"{n_used:,} samples"
    return Footer(ticks, f"{label} ({count})" if ordered else count, "no reads")


def _middles(n_columns: int) -> np.ndarray:
    return (np.arange(n_columns) + 0.5) / n_columns
