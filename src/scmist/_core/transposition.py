"""Turn a large matrix that is stored by rows into one that is stored by columns."""

from typing import Any

import numpy as np
from scipy import sparse

from .jit import kernel

BAND_COLUMNS = 2**11


def by_columns(values: Any) -> sparse.csc_array:
    """Convert CSR with sorted indices, a band of columns at a time. scipy misses the cache with every entry."""
    return sparse.csc_array(_in_bands(values.data, values.indices, values.indptr, values.shape[1]), values.shape)


@kernel
def _in_bands(data: np.ndarray, columns: np.ndarray, edges: np.ndarray, n_columns: int) -> tuple[np.ndarray, ...]:
    moved, rows, pointers = np.empty_like(data), np.empty_like(columns), np.zeros(n_columns + 2, edges.dtype)
    for k in range(edges[-1]):
        pointers[columns[k] + 2] += 1
    for column in range(n_columns):
        pointers[column + 2] += pointers[column + 1]
    cursor = edges[:-1].copy()
    for stop in range(BAND_COLUMNS, n_columns + BAND_COLUMNS, BAND_COLUMNS):
        for row in range(len(cursor)):
            k = cursor[row]
            while k < edges[row + 1] and columns[k] < stop:
                at = pointers[columns[k] + 1]
                moved[at], rows[at], pointers[columns[k] + 1] = data[k], row, at + 1
                k += 1
            cursor[row] = k
    return moved, rows, pointers[:-1]
