"""Name and order chromosomes and intervals."""

import re
from functools import lru_cache

import numpy as np
import pandas as pd

# The largest coordinate that SAM and BAM can hold.
MAX_POSITION = 2**31 - 1

# RefSeq names chromosomes by accession: first those of humans, and then those of mice.
_REFSEQ = {
    **{f"NC_{i:06}": str(name) for i, name in enumerate([*range(1, 23), "X", "Y"], 1)},
    **{f"NC_{i:06}": str(name) for i, name in enumerate([*range(1, 20), "X", "Y"], 67)},
    **dict.fromkeys(["NC_012920", "NC_005089"], "MT"),
}


@lru_cache(2**16)
def chromosome_key(name: str) -> str:
    """Return what the spellings of a chromosome share: ``1`` and ``chr1`` are equal, as are ``MT`` and ``chrM``."""
    key = str(name).strip()
    # Amethyst's files end a name at the point before its version.
    accession, point, _ = key.partition(".")
    if point and accession in _REFSEQ:
        return _REFSEQ[accession]
    if key[:3].lower() == "chr" and len(key) > 3:
        key = key[3:]
    return {"m": "MT", "mt": "MT", "x": "X", "y": "Y"}.get(key.lower(), key)


@lru_cache(2**16)
def chromosome_rank(name: str) -> tuple[tuple[str | int, ...], str]:
    """Return a sort key that puts ``chr2`` before ``chr10``, and numbered chromosomes before the others."""
    key = chromosome_key(name)
    return tuple(int(part) if i % 2 else part for i, part in enumerate(re.split("([0-9]+)", key))), key


def interval_names(chrom: pd.Categorical, start: np.ndarray, end: np.ndarray) -> pd.Index:
    """Name intervals ``chrom:start-end``."""
    import polars as pl

    labels = pl.Series([f"{label}:" for label in chrom.categories], dtype=pl.String)
    names = np.empty(len(start), dtype=object)
    # In slices, so that tens of millions of names are not held twice.
    for first in range(0, len(names), 2**18):
        part = slice(first, first + 2**18)
        pieces = labels.gather(chrom.codes[part]), pl.Series(start[part]), pl.lit("-"), pl.Series(end[part])
        names[part] = pl.select(pl.concat_str(*pieces)).to_series().to_numpy()
    return pd.Index(names, copy=False)


def merged(start: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return sorted intervals that cover the same, and of which none overlap or touch."""
    start, end = np.sort(start), np.sort(end)
    apart = start[1:] > end[:-1]
    return np.r_[start[:1], start[1:][apart]], np.r_[end[:-1][apart], end[-1:]]


def ranges(first: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """Return all numbers from each `first` to before its `stop`."""
    lengths = stop - first
    return np.repeat(stop - np.cumsum(lengths), lengths) + np.arange(lengths.sum())
