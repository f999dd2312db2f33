"""Covariates that are a matrix in `obsm`, such as hidden factors or the shares of cell types."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from .access import Data, align, find_column, in_memory, modality_of
from .design import MAX_COLUMNS
from .text import listing

REDUNDANT = 1e-4
"""A column of which the earlier ones leave less than this share of the variance is implied by them."""


def matrix_columns(data: Data, modality: str | None, key: str, rows: np.ndarray) -> dict[str, np.ndarray] | None:
    """Return the columns of ``obsm[key]`` at some rows, or None if there is none, or `obs` has a column of that name.

    Those that the others imply are left out, as is the last of shares that sum to 1.
    """
    if (table := _table(data, modality, key)) is None:
        return None
    names = modality_of(data, modality).obs_names
    columns, basis = {}, np.full((len(rows), 1), len(rows) ** -0.5)
    for number, label in enumerate(table.columns):
        column = align(table.iloc[:, number], names, f"obsm[{key!r}]").iloc[rows]
        values = pd.to_numeric(column, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
        if (missing := ~np.isfinite(values)).any():
            raise ValueError(
                f"obsm[{key!r}] has no number for {listing(names[rows[missing]])} in column {label!r}. "
                "Fill it in, or leave them out with mask_obs."
            )
        rest = values - basis @ (basis.T @ values)
        if np.ptp(values) > 0 and rest.var() > REDUNDANT * values.var():
            columns[f"{key}[{label if table.columns.is_unique else number}]"] = values
            basis = np.column_stack([basis, rest / np.linalg.norm(rest)])
    return columns


def _table(data: Data, modality: str | None, key: str) -> pd.DataFrame | None:
    """Seek the key as `obs_column` seeks a column."""
    try:
        find_column(data, modality, key)
    except KeyError:
        mods = getattr(data, "mod", {})
        places = [(mod, key.removeprefix(f"{name}:")) for name, mod in mods.items() if key.startswith(f"{name}:")]
        places += [(modality_of(data, modality), key), *([(data, key)] if key not in mods else [])]
        for owner, name in places:
            if name in owner.obsm:
                return _as_table(owner.obsm[name], owner.obs_names, key)
    return None


def _as_table(values: Any, names: pd.Index, key: str) -> pd.DataFrame:
    shape = np.shape(values)
    if (n_columns := int(np.prod(shape[1:]))) > MAX_COLUMNS:
        raise ValueError(f"obsm[{key!r}] has {n_columns:,} columns, and the limit for covariates is {MAX_COLUMNS}.")
    if hasattr(values, "columns"):
        return in_memory(values).set_axis(names)
    values = values.compute() if hasattr(values, "compute") else values
    dense = values.toarray() if sparse.issparse(values) else np.asarray(values)
    return pd.DataFrame(dense.reshape(len(names), n_columns), names)
