"""Find the modality, columns, masks and features that a user names."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData

from .text import listing

if TYPE_CHECKING:
    from mudata import MuData

Data: TypeAlias = "AnnData | MuData"
Mask: TypeAlias = "str | np.ndarray | pd.Series | None"

SYMBOL, NEAREST_GENE = "gene_symbol", "nearest_gene"


def modality_of(data: Data, modality: str | None) -> AnnData:
    """Return the AnnData to work on: `data` itself, or one modality of a MuData."""
    if not hasattr(data, "mod"):
        if not isinstance(data, AnnData):
            raise TypeError(f"Expected an AnnData or a MuData, not {type(data).__name__}.")
        if modality is not None:
            raise ValueError(f"modality={modality!r} was given, but the data is an AnnData. Leave modality out.")
        return data
    if modality is None and len(data.mod) == 1:
        return next(iter(data.mod.values()))
    if modality not in data.mod:
        raise ValueError(f"modality must name one of the MuData's modalities ({listing(data.mod)}), not {modality!r}.")
    return data.mod[modality]


def column_of(table: Any, key: str) -> pd.Series:
    """Return one column of `obs` or `var` in memory, also from a lazy object."""
    return table[key] if isinstance(table, pd.DataFrame) else table[[key]].to_memory()[key]


def in_memory(table: Any) -> pd.DataFrame:
    """Return `obs` or `var` as a DataFrame, also from a lazy object."""
    return table if isinstance(table, pd.DataFrame) else table.to_memory()


def obs_column(data: Data, modality: str | None, key: str) -> pd.Series:
    """Return a column for the cells of the modality, missing where its table lacks a cell.

    In a MuData, ``"rna:x"`` is column ``x`` of modality ``rna``. A plain name is sought in the modality itself and
    then in the MuData's own ``obs``. Other tables are aligned by cell name.
    """
    adata = modality_of(data, modality)
    table, name = find_column(data, modality, key)
    values = column_of(table, name).rename(key)
    return values if table is adata.obs else align(values, adata.obs_names, f"obs[{key!r}]")


def find_column(data: Data, modality: str | None, key: str) -> tuple[Any, str]:
    """Return the table from which `obs_column` takes `key`, and the column's name there."""
    adata = modality_of(data, modality)
    if not isinstance(key, str):
        raise TypeError(f"Expected the name of a column of obs, not {type(key).__name__}.")
    places = [(adata.obs, key)]
    known = list(adata.obs.columns)
    if data is not adata:
        # The modality comes first, because a column pulled into the MuData's obs goes stale.
        places = [(mod.obs, key[len(name) + 1 :]) for name, mod in data.mod.items() if key.startswith(f"{name}:")]
        places += [(adata.obs, key), (data.obs, key)]
        known += [f"{name}:{column}" for name, mod in data.mod.items() for column in mod.obs.columns]
    for table, name in places:
        if name in table.columns:
            return table, name
    raise KeyError(f"obs has no column {key!r}. {_suggestion(key, known)}")


def align(values: pd.Series, names: pd.Index, what: str) -> pd.Series:
    """Return the values for some names, missing where there is none."""
    if values.index.equals(names):
        return values
    for index in (values.index, names):
        if not index.is_unique:
            raise ValueError(f"{what} cannot be aligned by name: {listing(index[index.duplicated()])} repeat.")
    if not names.isin(values.index).any():
        raise ValueError(
            f"{what} shares no name with the data: it has {listing(values.index, 2)}, the data {listing(names, 2)}."
        )
    if values.dtype.kind in "iub":  # Missing entries would turn labels such as 1 into 1.0.
        values = values.convert_dtypes()
    return values.reindex(names)


def _suggestion(key: str, known: Iterable[object]) -> str:
    names = [str(name) for name in known]
    close = get_close_matches(key, names, n=3)
    return f"Did you mean {listing(close)}?" if close else f"It has {listing(names, 10) or 'none'}."


def mask_of(data: Data, modality: str | None, mask: Mask, axis: Literal["obs", "var"]) -> np.ndarray:
    """Return `mask_obs` or `mask_var` as a boolean array. It may be a column name, an array, or a Series."""
    table = getattr(modality_of(data, modality), axis)
    size = table.shape[0]
    if mask is None:
        return np.ones(size, dtype=bool)
    if isinstance(mask, str):
        if axis == "var" and mask not in table.columns:
            raise KeyError(f"var has no column {mask!r}. {_suggestion(mask, table.columns)}")
        mask = obs_column(data, modality, mask) if axis == "obs" else column_of(table, mask)
    elif isinstance(mask, pd.Series) and not isinstance(mask.index, pd.RangeIndex):
        mask = align(mask, table.index, f"mask_{axis}")
    if isinstance(mask, pd.Series) and isinstance(mask.dtype, pd.BooleanDtype):
        mask = mask.fillna(False).astype(bool)
    array = np.asarray(mask)
    if array.dtype != bool or array.shape != (size,):
        raise ValueError(f"mask_{axis} must be {size:,} booleans, not {array.dtype} of shape {array.shape}.")
    if not array.any():
        raise ValueError(f"mask_{axis} selects nothing.")
    return array


def feature_positions(adata: AnnData, features: str | Iterable[str], gene_symbols: str | None = None) -> np.ndarray:
    """Return the positions of features, each named by its id or by its gene symbol."""
    wanted = [features] if isinstance(features, str) else list(features)
    if not adata.var_names.is_unique:
        raise ValueError("Feature names repeat. Call var_names_make_unique() first.")
    positions = adata.var_names.get_indexer(wanted)
    if (positions < 0).any():
        symbols = feature_labels(adata, gene_symbols)
        for i in np.flatnonzero(positions < 0):
            matches = np.flatnonzero(symbols == wanted[i])
            if len(matches) == 0:
                raise KeyError(f"No feature has the name or gene symbol {wanted[i]!r}.")
            if len(matches) > 1:
                raise ValueError(
                    f"{wanted[i]!r} is the symbol of {listing(adata.var_names[matches])}. Name one of them."
                )
            positions[i] = matches[0]
    return positions


def named_features(
    data: Data, modality: str | None, features: str | Iterable[str], gene_symbols: str | None = None
) -> tuple[pd.Index, np.ndarray]:
    """Return the names of features that are given by name or gene symbol, and the labels to show for them."""
    adata = modality_of(data, modality)
    positions = feature_positions(adata, features, gene_symbols)
    names, labels = adata.var_names[positions], feature_labels(adata, gene_symbols)[positions]
    if gene_symbols is None and _gene_column(adata) == NEAREST_GENE:  # A region is not its gene, and may share it.
        both = [gene if gene == name else f"{gene} ({name})" for gene, name in zip(labels, names, strict=True)]
        labels = np.array(both, dtype=object)
    return names, labels


def _gene_column(adata: AnnData) -> str:
    return NEAREST_GENE if SYMBOL not in adata.var.columns and NEAREST_GENE in adata.var.columns else SYMBOL


def feature_labels(adata: AnnData, gene_symbols: str | None = None) -> np.ndarray:
    """Return each feature's gene symbol or, without those, its nearest gene; or its name where it has none."""
    names = adata.var_names.to_numpy(dtype=object)
    key = gene_symbols or _gene_column(adata)
    if key not in adata.var.columns:
        if gene_symbols is None:
            return names
        raise KeyError(f"var has no column {key!r}. {_suggestion(key, adata.var.columns)}")
    symbols = column_of(adata.var, key).to_numpy(dtype=object, na_value="")
    return np.where(symbols == "", names, symbols)
