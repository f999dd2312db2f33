"""Check and lay out the counts that another tool has summed."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._core.counts import MAX_COUNT, new_counts

MAX_DENSE_ENTRIES = 250_000_000


def from_matrices(methylated: Any, total: Any, obs: pd.DataFrame, var: pd.DataFrame, source: object) -> AnnData:
    """Return the AnnData of two dense or sparse matrices, refusing anything but counts."""
    methylated, total = as_counts(methylated, source), as_counts(total, source)
    excess = methylated > total
    if excess.sum():
        row, column = (positions[0] for positions in excess.nonzero())
        raise ValueError(
            f"{source} has more methylated than total calls for {obs.index[row]!r} and feature {var.index[column]!r}."
        )
    return new_counts(methylated, total, obs, var)


def as_counts(matrix: Any, source: object) -> Any:
    """Return a dense or sparse matrix as int32, refusing anything but counts."""
    values = matrix.data if sparse.issparse(matrix) else matrix
    bad = (values < 0) | (values > MAX_COUNT)
    if values.dtype.kind == "f":
        bad |= values != np.floor(values)
    if bad.any():
        raise ValueError(f"{source} holds {values[bad][0]:g}, but counts are whole numbers from 0 to {MAX_COUNT:,}.")
    return matrix.astype(np.int32, copy=False)


def from_entries(entries: Any, obs: pd.DataFrame, var: pd.DataFrame, source: object) -> AnnData:
    """Return the AnnData of a table with ``row``, ``column``, ``methylated`` and ``total`` for each observed pair."""
    shape = len(obs), len(var)
    rows, columns = (np.asarray(entries[name]) for name in ("row", "column"))
    layers = [
        sparse.csr_matrix((np.asarray(entries[name]), (rows, columns)), shape) for name in ("methylated", "total")
    ]
    if layers[1].nnz < len(rows):
        i = pd.DataFrame({"row": rows, "column": columns}).duplicated().idxmax()
        raise ValueError(f"{source} lists {obs.index[rows[i]]!r} and feature {var.index[columns[i]]!r} more than once.")
    if shape[0] * shape[1] <= MAX_DENSE_ENTRIES:
        layers = [layer.toarray() for layer in layers]
    return from_matrices(layers[0], layers[1], obs, var, source)
