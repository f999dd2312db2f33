"""Write one bigWig file."""

from collections.abc import Mapping
from itertools import chain, repeat
from pathlib import Path

import numpy as np
import pandas as pd
import pybigtools

# A bigWig file ends as it begins, with these bytes.
_MAGIC = (0x888FFC26).to_bytes(4, "little")
MAX_CHROMOSOMES = 2**16 - 1
"""pybigtools lists them all in one node of the file's index, whose count has 16 bits."""


def write_bigwig(path: Path, sizes: Mapping[str, int], intervals: pd.DataFrame, values: np.ndarray) -> None:
    """Write values over intervals that are sorted, also by their categorical ``chrom``, and do not overlap."""
    chrom = intervals["chrom"].cat
    counts = np.bincount(chrom.codes, minlength=len(chrom.categories))
    names = chain.from_iterable(map(repeat, chrom.categories.tolist(), counts.tolist()))
    # Memory views hand out Python numbers one at a time, with no list of millions. They refuse numbers that spell out
    # their byte order, as zarr's do.
    start, end = (intervals[side].to_numpy(np.int64).view(np.int64) for side in ("start", "end"))
    columns = [np.ascontiguousarray(column).data for column in (start, end, values)]
    try:
        pybigtools.open(str(path), "w").write(dict(sizes), zip(names, *columns, strict=True))
    except (KeyboardInterrupt, SystemExit, TypeError, NotImplementedError):
        raise
    except BaseException as error:  # A full disk comes as a Rust panic, which is no Exception.
        raise _incomplete(path) from error
    # Of other failures, pybigtools only prints a line.
    if not (is_bigwig(path) and _ends_with(path, _MAGIC)):
        raise _incomplete(path)


def is_bigwig(path: Path) -> bool:
    """Whether a file begins as a bigWig file does."""
    with path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def _ends_with(path: Path, ending: bytes) -> bool:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - len(ending)))
        return file.read() == ending


def _incomplete(path: Path) -> OSError:
    return OSError(f"{path.name} could not be written in full. Check the room on its disk and in the temporary folder.")
