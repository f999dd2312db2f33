"""Top features along pseudotime or by sample, as a matrix."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
import pandas as pd

from .._core.access import Data
from .._core.checks import check_choice, check_integer
from .._mist.stored import MistFit
from ._bins import binned_cells
from ._dm_table import dm_table
from ._findings import Findings, find_tests
from ._marker_table import best_of_each
from ._observed import observed_levels
from ._sample_levels import sample_levels
from ._tidy import check_rows


def heatmap(
    adata: Data,
    features: str | Iterable[str] | pd.DataFrame | None = None,
    *,
    contrast: str | None = None,
    n_features: int = 50,
    n_bins: int = 50,
    values: Literal["fitted", "observed", "relative"] | None = None,
    key: str | None = None,
    modality: str | None = None,
    gene_symbols: str | None = None,
) -> pd.DataFrame:
    """Return the levels of the top features along pseudotime, or of the top CpGs or regions by sample.

    Parameters
    ----------
    adata
        Data with a result of :func:`scmist.tl.mist`, :func:`scmist.tl.dmcfb`, :func:`scmist.tl.dmrs` or
        :func:`scmist.tl.scan`.
    features
        Features, by name or gene symbol. Or rows of :func:`dm_table`, :func:`dmc_table` or :func:`dmr_table`.
        By default, the `n_features` that rank first, which a scan of several groups shares out among them.
    contrast
        The contrast to rank by, such as ``"case vs control"``. By default, any.
    n_features
        The number of top features.
    n_bins
        The number of bins for each group or lineage of mist; a time course has one for each time point. A scan's
        cells are pooled into at most this many in all, of at least five cells each.
    values
        For mist, the fitted curve at the middle of each bin (the default), or the mean observed level of its cells.
        After `adjust_global`, ``"relative"`` is the change beyond the genome's, about the feature's mean.
        CpGs and regions have observed levels only: the methylated share of a sample's or a cell's reads.
    key
        The `key_added` of the result, such as ``"dmrs"`` for a cohort's regions. By default ``"mist"``, ``"dmcfb"``,
        or else the only fit.
    modality, gene_symbols
        As in :func:`curves`.

    Returns
    -------
    A row for each feature, ordered by the direction of its change and, for mist, by its time, within the lineage that
    departs. Mist has a column for each ``(group, pseudotime)``, a cohort for each ``(group, sample)`` or value of a
    continuous term, and a scan for each bin of cells. NaN marks too few cells, or no reads.
    """
    key, tool = find_tests(adata, modality, key)
    if tool != "mist":
        chosen: dict[str, Any] = {"contrast": contrast, "n_features": n_features, "gene_symbols": gene_symbols}
        findings = Findings.of(adata, modality, key, tool)
        features = top_of_every_contrast(findings, contrast, n_features) if features is None else features
        return sample_levels(adata, modality, findings, features, n_bins=n_bins, values=values, **chosen).levels
    fit, values = MistFit.of(adata, modality, key), values or "fitted"
    check_choice("values", values, ("fitted", "observed", *["relative"] * fit.relative))
    if features is None:
        ranked = dm_table(adata, contrast=contrast, key=key, modality=modality).query("status == 'ok'")
        features = ranked.index[: check_integer("n_features", n_features, 1)]
    positions = fit.positions(features.index if isinstance(features, pd.DataFrame) else features, gene_symbols)
    if len(positions) == 0:
        raise ValueError("There is no fitted feature to show.")
    ranks = [fit.var(name).iloc[positions] for name in ("fastest_time", "direction", "lineage") if fit.has("var", name)]
    positions = positions[np.lexsort([ranks[0], *(labels.cat.codes for labels in ranks[1:])])]
    rows, bins, columns = binned_cells(fit, n_bins)
    check_rows(len(positions) * max(len(columns), len(rows) * (values == "observed")))
    if values == "observed":
        means = pd.DataFrame(observed_levels(fit, rows, positions)[0].T).groupby(bins).mean()
        matrix = means.reindex(range(len(columns))).to_numpy().T
    else:
        entry = "observed_beta" if fit.relative and values == "fitted" else "beta"
        matrix = fit.covered_curves(positions, columns.unique("pseudotime").to_numpy(), entry)
    table = pd.DataFrame(matrix.reshape(len(positions), -1), fit.adata.var_names[positions].rename("feature"), columns)
    return table.sub(table.mean(axis=1), axis=0) if values == "relative" else table


def top_of_every_contrast(findings: Findings, contrast: str | None, n_features: int) -> pd.DataFrame | None:
    """Return the best few regions of each group of a scan, or None if the result is of another kind."""
    if findings.regions is not findings.fit or contrast is not None or len(findings.fit.contrasts) == 1:
        return None
    assert findings.regions is not None
    table, n_each = findings.regions.ranked(), check_integer("n_features", n_features, 1) // len(findings.fit.contrasts)
    return None if table.empty else best_of_each(table, "contrast", max(n_each, 1), ["chrom", "start", "end"])
