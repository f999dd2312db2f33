"""Take the locations out of a table that a user hands over."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from .._core.text import listing
from .coordinates import MAX_POSITION

LOCATION = ["chrom", "start", "end"]


class Locations(NamedTuple):
    """Where the rows of a table lie. Rows that are not `known` have the coordinates 0."""

    chrom: pd.Categorical
    start: np.ndarray
    end: np.ndarray
    known: np.ndarray


def locations_of(table: pd.DataFrame) -> Locations:
    """Return the columns ``chrom``, ``start`` and ``end``. They may have gaps, but no impossible values."""
    known = table[LOCATION].notna().all(axis=1).to_numpy()
    start, end = (
        np.where(known, pd.to_numeric(table[name], errors="coerce").to_numpy(float, na_value=np.nan), 0)
        for name in ("start", "end")
    )
    if (bad := ~((start >= 0) & (end >= start) & (end <= MAX_POSITION) & (start % 1 == 0) & (end % 1 == 0))).any():
        raise ValueError(
            f"The rows {listing(table.index[bad])} have no valid location. start and end must be whole numbers with "
            f"0 <= start <= end <= {MAX_POSITION}, on either strand."
        )
    codes, distinct = pd.factorize(table["chrom"])
    # pandas turns numbered chromosomes into floats, or mixes them with text.
    merged, names = pd.factorize(
        np.array([f"{x:g}" if isinstance(x, float) else str(x) for x in distinct], dtype=object)
    )
    chrom = pd.Categorical.from_codes(np.append(merged, -1)[codes], names)
    return Locations(chrom, start.astype(np.int64), end.astype(np.int64), known)
