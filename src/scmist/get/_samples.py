"""The numbers behind `pl.samples`."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from .._core.access import Data, column_of
from .._core.design import indicators
from .._core.docs import shared_arguments
from .._core.results import result_names
from .._genome.conversion import ESTIMATED
from .._samples.model.distances import association
from .._samples.stored import COMPONENTS, StoredChecks


@dataclass(frozen=True)
class Samples:
    """The checked samples, group by group."""

    table: pd.DataFrame
    """The columns that :func:`scmist.tl.check_samples` wrote, without their prefix."""
    groupby: str | None
    conversion: str
    """Whether ``nonconversion`` was ``"measured"`` or ``"estimated"``, or ``"none"`` if it is unknown."""
    correlation: pd.DataFrame
    """Pearson's, of the samples' levels in windows."""
    variance_ratio: pd.Series
    """Each component's share of the variance beyond the reads' noise."""
    explained: pd.DataFrame
    """The share of each component that each column of `obs` explains: R², adjusted for its number of labels."""
    pvalues: pd.DataFrame
    """The F-tests of the same. In both, the columns with the least p-values come first."""


@shared_arguments
def samples(adata: Data, *, key: str = "check", modality: str | None = None) -> Samples:
    """Return the result of :func:`scmist.tl.check_samples`, and which columns of `obs` each component goes with.

    Parameters
    ----------
    adata
        The checked object. Columns that were added to `obs` since are taken too.
    key
        The `key_added` of the checks.

    Returns
    -------
    An object with the tables ``table``, ``correlation``, ``variance_ratio``, ``explained`` and ``pvalues``.
    """
    checks = StoredChecks.of(adata, modality, key)
    table, met = checks.table(), checks.adata
    rows, components = np.flatnonzero(checks.obs("status").notna()), table.filter(COMPONENTS)
    results = result_names(met, "obs")
    own = ["depth", "sex", *["nonconversion"] * (checks.record["conversion"] == ESTIMATED)]
    columns = {f"{key}_{name}": table[name] for name in own}
    names = [name for name in met.obs.columns.drop_duplicates(keep=False) if name not in results]
    columns |= {name: column_of(met.obs, name).iloc[rows] for name in names}
    found = {name: x for name, values in columns.items() if (x := _association(components.to_numpy(), values))}
    explained, pvalues = (
        pd.DataFrame([both[i] for both in found.values()], list(found), components.columns, dtype=float)
        for i in range(2)
    )
    order, table = pvalues.min(axis=1).sort_values(kind="stable").index, table.sort_values("group", kind="stable")
    return Samples(
        table=table,
        groupby=checks.record.get("groupby"),
        conversion=checks.record["conversion"],
        correlation=checks.correlation().reindex(index=table.index, columns=table.index),
        variance_ratio=pd.Series(checks.record["variance_ratio"], components.columns),
        explained=explained.loc[order],
        pvalues=pvalues.loc[order],
    )


def _association(components: np.ndarray, values: pd.Series) -> tuple[np.ndarray, np.ndarray] | None:
    """Return adjusted R² and p-values, unless the column is constant or its labels hardly repeat."""
    if pd.api.types.is_numeric_dtype(values):
        columns = values.to_numpy(dtype=float, na_value=np.nan)[:, None]
        known = np.isfinite(columns[:, 0])
        if known.sum() < 3 or np.ptp(columns[known]) == 0:
            return None
        columns = (columns - columns[known].mean()) / columns[known].std()
    else:
        codes, labels = values.astype(object).map(str, na_action="ignore").factorize()
        if not 2 <= len(labels) <= np.count_nonzero(known := codes >= 0) / 2:
            return None
        columns = indicators(codes, len(labels))[:, 1:]
    n = known.sum()
    share, pvalue = association(components[known], columns[known], np.empty((n, 0)))
    return (1 - (1 - share) * (n - 1) / (n - 1 - columns.shape[1])).clip(0), pvalue
