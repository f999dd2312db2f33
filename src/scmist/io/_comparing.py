"""Tell whether an object holds what a store holds."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.experimental import read_elem_lazy
from anndata.io import read_elem
from scipy import sparse

from .._core.matrices import checksum, is_lazy
from .._core.results import plain
from .._core.stored_matrices import is_stored_matrix, stored_matrix
from .._core.text import listing


def follows_store(value: Any) -> bool:
    """Whether a value is read from its store as that is now, and not as it was when it was opened."""
    if isinstance(value, Mapping) and not hasattr(value, "to_memory"):
        return any(map(follows_store, value.values()))
    return (is_lazy(value) and not is_stored_matrix(value)) or hasattr(value, "to_memory")


def is_stored(value: Any, element: Any) -> bool:
    """Whether an element of a store holds this value."""
    if is_lazy(value) or sparse.issparse(value):
        return _is_same_matrix(value, element)
    return is_equal(value, plain(read_elem(element)) if isinstance(value, dict) else read_elem(element))


def is_equal(one: Any, other: Any) -> bool:
    """Compare values and not types, which a trip through a file may change."""
    if isinstance(one, dict | pd.DataFrame):
        if not isinstance(other, type(one)) or set(one) != set(other):
            return False
        return all(is_equal(one[name], other[name]) for name in one)
    one, other = np.asarray(one), np.asarray(other)
    if one.shape != other.shape or not np.array_equal(missing := pd.isna(one), pd.isna(other)):
        return False
    return bool(np.all(one[~np.asarray(missing)] == other[~np.asarray(missing)]))


def refuse_other_names(adata: AnnData, group: Any, path: Path) -> None:
    """Refuse a store with other cells or features."""
    for axis in ("obs", "var"):
        stored = pd.Index(read_elem(group[axis][group[axis].attrs["_index"]])).astype(str)
        if not stored.equals(getattr(adata, f"{axis}_names")):
            raise ValueError(
                f"The {axis}_names of the data are not those of {path}. To fit a part and save it there, "
                "pass mask_obs or mask_var in place of a subset."
            )


def refuse_other_counts(adata: AnnData, records: Iterable[Mapping[str, Any]], group: Any, path: Path) -> None:
    """Refuse a store whose counts are not those that were fitted."""
    fitted: dict[str, Any] = {}
    for record in records:
        layers = [record[name] for name in ("methylated_layer", "total_layer") if name in record]
        if all(name in adata.layers for name in layers):
            fitted |= {f"layers/{name}": adata.layers[name] for name in layers}
        elif adata.X is not None:
            fitted["X"] = adata.X
    differing = [name for name, matrix in fitted.items() if name in group and not _is_same_matrix(matrix, group[name])]
    if differing:
        raise ValueError(
            f"The data and {path} have the same names but other values in {listing(differing)}, so the results do "
            "not belong there. Name the store that the data came from, or save the data as a new one."
        )


def _is_same_matrix(matrix: Any, element: Any) -> bool:
    stored = stored_matrix(element, keep=False)
    # Dask gives one name to arrays that read the same element of the same store in the same chunks.
    if is_lazy(matrix) and matrix.name in (stored.name, read_elem_lazy(element).name):
        return True
    if matrix.shape != stored.shape:
        return False
    flat = [each if each.ndim == 2 else each.reshape(len(each), -1) for each in (matrix, stored)]
    return checksum(flat[0]) == checksum(flat[1])
