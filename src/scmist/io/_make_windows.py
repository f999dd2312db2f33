"""Windows that tile a genome."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from .._core.checks import check_integer
from .._core.files import StrPath
from .._core.text import listing
from .._genome.coordinates import MAX_POSITION, chromosome_key, interval_names
from ._tables import TableStart, find_table, is_remark, is_total, read_rows
from ._text import existing_file, saved_lines
from ._values import as_chromosome, as_coordinates, is_number

MAX_WINDOWS = 50_000_000


def make_windows(
    chrom_sizes: StrPath | Mapping[str, int] | pd.Series, size: int = 100_000, *, step: int | None = None
) -> pd.DataFrame:
    """Tile chromosomes with windows, for use as the `regions` of :func:`scmist.io.read_methylation`.

    Parameters
    ----------
    chrom_sizes
        The length of each chromosome: a mapping, or a file with names and lengths in its first two columns, such as
        a ``.chrom.sizes`` or ``.fai`` file.
    size
        The bases in a window. Windows are cut short at a chromosome's end.
    step
        The distance between the starts of neighbouring windows. By default `size`, so that they do not overlap.

    Returns
    -------
    One row for each window, with ``chrom``, ``start`` and ``end`` (0-based, half-open), named ``chrom:start-end``.
    More than 50 million windows are refused.
    """
    size = check_integer("size", size, 1, MAX_POSITION)
    step = size if step is None else check_integer("step", step, 1, MAX_POSITION)
    if isinstance(chrom_sizes, Mapping | pd.Series):
        sizes = _checked(pd.Series(chrom_sizes, dtype=object), "chrom_sizes")
    else:
        sizes = _checked(_read_sizes(chrom_sizes), str(chrom_sizes))
    lengths = sizes.to_numpy()
    counts = -(-lengths // step)
    if counts.sum() > MAX_WINDOWS:
        raise ValueError(
            f"A step of {step:,} gives {counts.sum():,} windows, past the limit of {MAX_WINDOWS:,}. "
            "Use larger windows, or read sites."
        )
    chrom = pd.Categorical.from_codes(np.repeat(np.arange(len(sizes)), counts), sizes.index)
    start = np.concatenate([np.arange(0, length, step) for length in lengths])
    end = np.minimum(start + size, lengths[chrom.codes])
    return pd.DataFrame({"chrom": chrom, "start": start, "end": end}, index=interval_names(chrom, start, end))


def _find_start(lines: list[str]) -> TableStart | None:
    return find_table(lines, None, lambda row: len(row) > 1 and not is_remark(row[0]) and is_number(row[1]))


def _read_sizes(file: StrPath) -> pd.Series:
    path = existing_file(file)
    lines = saved_lines(path, fits=_find_start)
    start = _find_start(lines)
    if start is None:
        raise ValueError(f"{path} lists no chromosome: it needs names in its first column and lengths in its second.")
    rows = read_rows(path, lines, start.separator)
    # Above the first length may stand a title or a header, but not a chromosome whose length is mistyped.
    is_chromosome = rows[0].map(chromosome_key).str.fullmatch(r"[0-9]+|X|Y|MT") | rows[1].str.match(r"[0-9]")
    rows = rows[((rows.index > start.n_leading) | is_chromosome) & ~rows[0].map(is_remark) & ~is_total(rows[0])]
    return rows.set_index(0)[1]


def _checked(sizes: pd.Series, source: str) -> pd.Series:
    if sizes.empty:
        raise ValueError(f"{source} lists no chromosome.")
    lengths = as_coordinates(sizes, 1)
    for name, value in sizes[lengths.isna().to_numpy()].items():
        raise ValueError(f"{source}: the length of {name!r} is {value!r}, not a whole number from 1 to {MAX_POSITION}.")
    names = pd.Index([as_chromosome(str(name)) for name in sizes.index])
    if names.hasnans:
        raise ValueError(f"{source} has a length whose chromosome is {sizes.index[names.isna()][0]!r}. Name it.")
    if (repeated := names.map(chromosome_key).duplicated()).any():
        raise ValueError(f"{source} lists {listing(names[repeated])} more than once.")
    return lengths.astype(np.int64).set_axis(names)
