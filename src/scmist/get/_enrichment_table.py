"""The sets in which calls are enriched."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pandas as pd

from .._core.access import Data
from .._core.checks import check_choice, check_fraction
from .._core.docs import shared_arguments
from .._core.results import signed_contrasts
from .._enrichment.design import DIRECTIONS, GAIN, LOSS
from .._enrichment.stored import StoredEnrichment


@shared_arguments
def enrichment_table(
    adata: Data,
    *,
    contrast: str | Iterable[str] | None = None,
    direction: str | None = None,
    max_qvalue: float | None = None,
    key: str = "enrichment",
    modality: str | None = None,
) -> pd.DataFrame:
    """Return the sets of :func:`scmist.tl.enrich`, the most significant first.

    Parameters
    ----------
    adata
        Data with a result of :func:`scmist.tl.enrich`.
    contrast
        One or more contrasts, groups or trend clusters. ``"a vs b"`` gives ``"b vs a"`` with gains and losses swapped.
    direction
        ``"gain"``, ``"loss"`` or ``"any"``. By default all three.
    max_qvalue
        Keep only rows with a q-value of at most this.
    key
        The `key_added` of the enrichment.

    Returns
    -------
    A row for each set in each ``contrast`` and ``direction`` that has calls.

    ``set``, ``n_called``
        The set, and the number of regions or features that were called.
    ``observed``, ``expected``, ``fold``
        How many of those the set holds, how many of as many matched controls it holds, and the ratio. That is infinite
        if the set holds no control, and missing if it holds nothing.
    ``pvalue``, ``qvalue``
        The one-sided test of enrichment. Q-values are over all rows.
    ``genes``
        For gene sets with p < 0.05, their genes among the calls.
    """
    result = StoredEnrichment.of(adata, modality, key)
    table = result.table()
    table = table.astype(dict.fromkeys(table.columns.intersection(["contrast", "direction", "set", "genes"]), str))
    if contrast is not None and len(table):
        labels, parts = result.contrasts, []
        for number, sign, name in signed_contrasts(labels, contrast):
            part = table[table["contrast"] == labels[number]].assign(contrast=name)
            parts.append(part if sign > 0 else part.replace({"direction": {GAIN: LOSS, LOSS: GAIN}}))
        table = pd.concat(parts)
    if direction is not None:
        check_choice("direction", direction, DIRECTIONS)
        table = table[table["direction"] == direction]
    if max_qvalue is not None:
        table = table[table["qvalue"] <= check_fraction("max_qvalue", max_qvalue)]
    types = {"contrast": pd.CategoricalDtype(table["contrast"].unique()), "direction": pd.CategoricalDtype(DIRECTIONS)}
    table = table.astype(types).iloc[np.lexsort([-table["fold"], table["pvalue"]])].reset_index(drop=True)
    table.attrs = result.notes
    return table
