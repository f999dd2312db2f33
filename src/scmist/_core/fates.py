"""Read cells' lineages as trajectory tools leave them: probabilities, weights with a time each, or labels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .access import Data, align, column_of, in_memory, modality_of, obs_column
from .columns import groups_of
from .results import plain
from .text import listing

Key = str | Sequence[str]
"""The name of an entry of `obsm` or of a column of `obs`, or several columns."""
_ROUNDING = 1e-6


def by_lineage(data: Data, modality: str | None, key: Key) -> pd.DataFrame | None:
    """Return a column for each lineage, from `obsm` or from columns of `obs`. One column of `obs` gives None."""
    adata = modality_of(data, modality)
    if not isinstance(key, str):
        return _as_numbers(pd.concat([obs_column(data, modality, name) for name in key], axis=1), key)
    places = [
        (mod, key.removeprefix(f"{name}:"))
        for name, mod in getattr(data, "mod", {}).items()
        if key.startswith(f"{name}:")
    ]
    for owner, name in [*places, (adata, key), (data, key)]:
        if name in owner.obsm and name not in owner.obs.columns:
            table = _as_numbers(_table(owner, name), key)
            return table.apply(align, args=(adata.obs_names, f"obsm[{key!r}]"))
    return None


def read_fates(data: Data, modality: str | None, key: Key, rows: np.ndarray) -> pd.DataFrame:
    """Return, for the cells at `rows`, probabilities that sum to 1, or NaN for a cell in no lineage.

    In a column of labels, a cell without one is on the trunk, and has the shares of the labelled cells.
    """
    table = by_lineage(data, modality, key)
    if table is None:
        labels = groups_of(_labels(data, modality, str(key)).iloc[rows])
        table = pd.get_dummies(labels, dtype=float)
        table.loc[labels.isna()] = table.mean().to_numpy()
    else:
        table = table.iloc[rows].fillna(0)
    return as_probabilities(table, key)


def as_probabilities(table: pd.DataFrame, key: Key) -> pd.DataFrame:
    """Check the weights that `key` gives, and scale each cell's to a sum of 1."""
    if table.shape[1] < 2:
        raise ValueError(
            f"lineage_key={key!r} needs two lineages or more, and gives {listing(table.columns) or 'none'}."
        )
    # Solvers leave probabilities a rounding error below 0.
    if not (np.isfinite(table) & (table > -1e-3)).all(axis=None):
        raise ValueError(f"lineage_key={key!r} must give probabilities or weights, and some are negative or infinite.")
    table = table.clip(lower=0)
    return table.div(table.sum(axis=1), axis=0)


def time_along_fates(times: pd.DataFrame, fates: pd.DataFrame) -> np.ndarray:
    """Return each cell's mean pseudotime over the lineages in which it has both a time and a weight."""
    if times.shape[1] != fates.shape[1]:
        raise ValueError(f"There are {times.shape[1]} pseudotimes for {fates.shape[1]} lineages. Give one for each.")
    values = (times[fates.columns] if set(times.columns) == set(fates.columns) else times).to_numpy()
    weights = np.where(np.isfinite(values), fates, 0)
    with np.errstate(invalid="ignore"):
        return (np.where(weights > 0, values, 0) * weights).sum(axis=1) / weights.sum(axis=1)


def _labels(data: Data, modality: str | None, key: str) -> pd.Series:
    try:
        return obs_column(data, modality, key)
    except KeyError as error:
        entries = list(modality_of(data, modality).obsm)
        entries += [f"{name}:{entry}" for name, mod in getattr(data, "mod", {}).items() for entry in mod.obsm]
        raise KeyError(f"{error.args[0]} Nor is it in obsm, which has {listing(entries, 10) or 'nothing'}.") from None


def _table(owner: AnnData, name: str) -> pd.DataFrame:
    values: Any = owner.obsm[name]
    if hasattr(values, "columns"):
        return in_memory(values).set_axis(owner.obs_names)
    matrix = np.asarray(values).reshape(owner.n_obs, -1)
    return pd.DataFrame(matrix, owner.obs_names, _names(owner, name, values, matrix))


def _names(owner: AnnData, name: str, values: Any, matrix: np.ndarray) -> list[str]:
    """Name an array's columns.

    CellRank's array has names until it is saved. Palantir, if told to save an array, lists them in `uns`.
    """
    for names in (getattr(values, "names", ()), plain(owner.uns.get(f"{name}_columns", ()))):
        if len(names) == matrix.shape[1]:
            return list(names)
    terminal = name.replace("lineages_fwd", "term_states_fwd").replace("lineages_bwd", "term_states_bwd")
    numbered = [f"lineage {i + 1}" for i in range(matrix.shape[1])]
    if terminal == name or terminal not in owner.obs.columns:
        return numbered
    return _by_terminal_states(pd.Categorical(column_of(owner.obs, terminal)), matrix, numbered)


def _by_terminal_states(states: pd.Categorical, fates: np.ndarray, numbered: list[str]) -> list[str]:
    """Name each column for the terminal states whose cells are sure to end in it. Their order says nothing.

    CellRank may have been asked for some of the states only, or for several as one.
    """
    means = pd.DataFrame(fates).groupby(states, observed=True).mean().dropna()
    if means.empty:
        return numbered
    peak, height = means.idxmax(axis=1), means.max(axis=1)
    # The cells of a state that was left out go somewhere too, but less surely than that lineage's own.
    own = height[(height >= height.groupby(peak).transform("max") - _ROUNDING) & (height > 0.5)].index
    found = {column: ", ".join(map(str, labels)) for column, labels in own.groupby(peak[own].to_numpy()).items()}
    # A state without cells, as in a subset, can only have the column that is left.
    absent = states.categories.difference(means.index)
    if len(absent) == 1 and len(found) == len(means) == len(numbered) - 1:
        return [found.get(column, str(absent[0])) for column in range(len(numbered))]
    return [found.get(column, number) for column, number in enumerate(numbered)]


def _as_numbers(table: pd.DataFrame, key: Key) -> pd.DataFrame:
    names = pd.Index([str(name) for name in table.columns])
    if names.has_duplicates:
        raise ValueError(f"{key!r} has several lineages named {listing(names[names.duplicated()])}. Rename them.")
    try:
        return table.astype(float).set_axis(names, axis=1)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{key!r} must hold a number for each cell and lineage. {error}.") from None
