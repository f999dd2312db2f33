"""Read the large parts of a store in pieces of a useful size."""

from typing import Any

import numpy as np
import pandas as pd
import zarr
from anndata.experimental import read_dispatched, read_elem_lazy

CHUNK_ENTRIES = 2**22
COLUMN_CHUNK_ENTRIES = 2**20
"""Chunks of whole columns are read where they lie, and several are kept at a time."""
NAMES_AT_ONCE = 2**20
NO_NAME = "a feature"


def read_large_table(element: Any) -> Any:
    """Return a table of a store. zarr would hold all of a genome's names twice, so they are read in slices."""

    def read(default: Any, _name: str, part: Any, *, iospec: Any) -> Any:
        if iospec.encoding_type != "string-array" or not isinstance(part, zarr.Array):
            return default(part)
        names = np.empty(part.shape, dtype=object)
        for start in range(0, len(names), NAMES_AT_ONCE):
            names[start : start + NAMES_AT_ONCE] = part[start : start + NAMES_AT_ONCE]
        return names

    return read_dispatched(element, read)


def unnamed(n_rows: int, name: str = NO_NAME) -> pd.Index:
    """Return an index in which all rows share one name, and which takes a tenth of the memory of a genome's names."""
    return pd.Index([name], dtype=object).repeat(n_rows)


def read_columns(element: Any, name: str) -> pd.DataFrame:
    """Return a table of a store without reading the names of its rows, which all get one `name`."""
    names = element[element.attrs["_index"]]
    n_rows = (names["values"] if hasattr(names, "keys") else names).shape[0]
    columns = {column: read_large_table(element[column]) for column in element.attrs["column-order"]}
    return pd.DataFrame(columns, index=unnamed(n_rows, name), copy=False)


def read_matrix_lazily(element: Any) -> Any:
    """Return a matrix of a store in chunks of about `CHUNK_ENTRIES` stored entries, where the layout leaves a choice.

    anndata cuts at every 1,000th row or column. For a genome's sites that gives 25,000 tiny chunks, or a few huge ones.
    """
    encoding = element.attrs.get("encoding-type")
    if encoding in ("csr_matrix", "csc_matrix"):
        by_column = encoding == "csc_matrix"
        length = int(element.attrs["shape"][1 if by_column else 0])
        entries = COLUMN_CHUNK_ENTRIES if by_column else CHUNK_ENTRIES
        step = max(1, min(length, entries * length // max(1, element["data"].shape[0])))
        return read_elem_lazy(element, chunks=(-1, step) if by_column else (step, -1))
    if not element.size:
        return read_elem_lazy(element)
    n_rows, *others = element.shape
    height = min(n_rows, 1000)
    height, *widths = element.chunks or (height, *(min(n, CHUNK_ENTRIES // height) for n in others))
    # Results for each site have many short rows.
    height *= max(1, CHUNK_ENTRIES * n_rows // (height * element.size))
    return read_elem_lazy(element, chunks=(min(height, n_rows), *widths))
