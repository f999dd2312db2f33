"""The best markers of every group."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from .. import get
from .._core.access import Data, named_features
from .._core.checks import check_fraction
from .._core.docs import shared_arguments
from ..get._marker_table import marker_levels, stored_markers
from ._matrix import Footer, Rows, draw_matrix
from ._measure import Measure


@shared_arguments
def markers(
    adata: Data,
    *,
    n_per_group: int = 5,
    max_qvalue: float = 0.05,
    center: bool = True,
    key: str | None = None,
    modality: str | None = None,
    gene_symbols: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the best markers of every group, with their levels in all groups.

    A group's specific markers come before its others, and each feature is shown once.

    Parameters
    ----------
    adata, key
        As in :func:`scmist.get.marker_table`.
    n_per_group
        The number of markers of each group. Up to 80 in all are named.
    max_qvalue
        Rows with a larger q-value are counted, and named in grey: the top of a ranking shows a pattern even in noise.
    center
        Subtract each feature's mean over the groups. Without, the levels themselves are drawn.
    gene_symbols
        The column of `var` with the names to show. By default ``"gene_symbol"``, if there is one.
    ax
        The axes to draw on.

    Returns
    -------
    The axes of the matrix. Grey marks where no cell of a group covers a feature.

    Examples
    --------
    >>> scmist.pl.markers(adata, n_per_group=10)  # doctest: +SKIP
    """
    check_fraction("max_qvalue", max_qvalue)
    key = stored_markers(adata, modality, key).key
    fit, (best, levels) = get.info(adata, key=key, modality=modality), marker_levels(adata, modality, key, n_per_group)
    labels = list(named_features(adata, modality, levels.index, gene_symbols)[1])
    test = f"q ≤ {max_qvalue:g}" + ",\nrelative to the genome" * fit.relative
    rows = Rows(labels, best["qvalue"].to_numpy() <= max_qvalue, list(best["group"]), "features", test)
    places = (np.arange(len(fit.groups)) + 0.5) / len(fit.groups)
    columns = Footer({"all": dict(zip(places, fit.groups, strict=True))}, str(fit.groupby), "no cells")
    label = Measure.of(adata, modality)
    text = (
        f"{label.short[0].upper()}{label.short[1:]} less the feature's mean" if center else f"{label.axis} (fraction)"
    )
    return draw_matrix(ax, pd.concat({"all": levels}, axis=1), rows, columns, {}, {}, text, centred=center)
