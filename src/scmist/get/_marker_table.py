"""The markers of each group."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pandas as pd

from .._core.access import Data, column_of, feature_positions, modality_of
from .._core.checks import check_fraction, check_integer
from .._core.docs import shared_arguments
from .._core.results import find_result
from .._core.text import listing
from .._markers.stored import TOOL, StoredMarkers
from ._dm_table import OF_VAR

COLUMNS = ("difference", "level", "n_cells", "score", "pvalue", "qvalue", "specific")


@shared_arguments
def marker_table(
    adata: Data,
    group: str | Iterable[str] | None = None,
    *,
    max_qvalue: float | None = None,
    min_difference: float = 0.0,
    key: str | None = None,
    modality: str | None = None,
) -> pd.DataFrame:
    """Return the tests of :func:`scmist.tl.markers`, group by group, with the most significant first.

    Parameters
    ----------
    adata
        Data with a result of :func:`scmist.tl.markers`.
    group
        One or more groups. By default all.
    max_qvalue
        Keep only rows with a q-value of at most this. By default all tests are listed, significant or not.
    min_difference
        Keep only rows whose difference is at least this large, in either direction.
    key
        The `key_added` of the result. By default ``"markers"``, or else the only one.

    Returns
    -------
    A row for each group and feature with enough cells, followed by the gene symbol and location where `var` has them.

    ``group``, ``feature``
        What was tested.
    ``difference``
        The group's level less that of the rest or the reference, in methylation units.
    ``level``, ``n_cells``
        The group's level at average covariates and the average cell's genome-wide level, and its cells that cover the
        feature.
    ``score``, ``pvalue``, ``qvalue``
        The test, as a signed z-score and a p-value. Q-values are over all groups together.
    ``specific``
        Whether the q-value is at most 0.05, and the group also differs, one way, from each other group.
    """
    fit = stored_markers(adata, modality, key)
    wanted = fit.groups if group is None else list(map(str, group if pd.api.types.is_list_like(group) else [group]))
    if absent := [name for name in wanted if name not in fit.groups]:
        raise KeyError(f"The result has no group {listing(absent)}. Its groups are {listing(fit.groups, 30)}.")
    arrays = {name: fit.varm(name) for name in COLUMNS}
    kept = np.abs(arrays["difference"]) >= check_fraction("min_difference", min_difference)
    if max_qvalue is not None:
        kept &= arrays["qvalue"] <= check_fraction("max_qvalue", max_qvalue)
    feature, code = np.nonzero(kept & np.isin(fit.groups, wanted))
    order = np.lexsort([-np.abs(arrays["score"][feature, code]), code])
    feature, code, var = feature[order], code[order], fit.adata.var
    table = pd.DataFrame(
        {"group": pd.Categorical.from_codes(code, fit.groups), "feature": fit.adata.var_names[feature]}
        | {name: values[feature, code] for name, values in arrays.items()}
        | {name: column_of(var, name).array[feature] for name in OF_VAR if name in var.columns}
    )
    table.attrs = fit.notes
    return table


def stored_markers(data: Data, modality: str | None, key: str | None) -> StoredMarkers:
    """Find the result under `key`, or the default one."""
    return StoredMarkers.of(data, modality, find_result(modality_of(data, modality), key, TOOL)[0])


def best_of_each(table: pd.DataFrame, group: str, n: int, identity: list[str]) -> pd.DataFrame:
    """Return the best `n` rows of each `group`, with none twice by its `identity`.

    Specific rows come first. A feature that marks several groups goes to the strongest of them that still has room.
    """
    is_specific = table["specific"].to_numpy(bool) if "specific" in table else np.zeros(len(table), bool)
    table = table.iloc[np.lexsort([-table["score"].abs(), table["qvalue"], ~is_specific])]
    table = table.groupby(group, observed=True).head(n * table[group].nunique())
    room = dict.fromkeys(table[group].unique(), n)
    chosen: dict[tuple, int] = {}
    for row, (name, *place) in enumerate(table[[group, *identity]].itertuples(index=False)):
        if room[name] and chosen.setdefault(tuple(place), row) == row:
            room[name] -= 1
    return table.iloc[list(chosen.values())].sort_values(group, kind="stable")


def marker_levels(
    data: Data, modality: str | None, key: str | None, n_per_group: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the best rows of `marker_table` for every group, losses first, and their levels in all groups."""
    fit, table = stored_markers(data, modality, key), marker_table(data, key=key, modality=modality)
    if table.empty:
        raise ValueError("The result has no tested feature to show.")
    best = best_of_each(table, "group", check_integer("n_per_group", n_per_group, 1), ["feature"])
    best = best.iloc[np.lexsort([best["difference"] > 0, best["group"].cat.codes])]
    return best, pd.DataFrame(
        fit.varm("level")[feature_positions(fit.adata, best["feature"])], best["feature"], fit.groups
    )
