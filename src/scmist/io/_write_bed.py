"""Sites or regions as BED."""

from __future__ import annotations

import csv
import re
from collections.abc import Sequence
from pathlib import Path
from string import punctuation
from urllib.parse import quote

import h5py
import numpy as np
import pandas as pd
import polars as pl

from .._core.access import SYMBOL, Data
from .._core.files import StrPath, atomic, is_zarr, number_as_text
from .._core.text import listing
from .._genome.coordinates import interval_names
from .._genome.stored import StoredRegions
from .._genome.tables import locations_of

# The most characters that BED allows in a name.
MAX_NAME = 255
_PRINTABLE = re.compile("[!-~]+")
_NAME_COLUMNS = ("name", SYMBOL, "features", "nearest_gene", "contrast", "direction")
_STRANDS = {"+": "+", "1": "+", "1.0": "+", "-": "-", "-1": "-", "-1.0": "-"}
_OTHER_FORMATS = (
    *("bw", "bigwig", "bb", "bigbed", "wig", "bedgraph", "bg", "bdg", "bgz"),
    *("gtf", "gff", "gff3", "vcf", "bam", "csv", "xls", "xlsx", "parquet", "h5", "h5ad", "h5mu", "zarr"),
)


def write_bed(
    table: pd.DataFrame | Data,
    path: StrPath,
    *,
    columns: Sequence[str] = (),
    key: str | None = None,
    modality: str | None = None,
) -> None:
    """Write sites or regions as a sorted BED file, for genome browsers, bedtools and R.

    The name joins, where present, the feature's own name, its gene, ``contrast`` and ``direction``. The score is
    −10 log₁₀ of the q-value, up to 1000. Coordinates are written as they are: 0-based and half-open.

    Parameters
    ----------
    table
        A result of :func:`scmist.get.dmr_table`, :func:`scmist.get.dmc_table` or :func:`scmist.get.dm_table`, or any
        table with ``chrom``, ``start`` and ``end``. An AnnData or a MuData stands for its regions with a q-value of at
        most 0.05.
    path
        The file to write. A name that ends in ``.gz`` gives gzip, and one of another format, such as ``.bw``, is
        refused.
    columns
        Further columns to write, such as ``["difference", "qvalue"]``. BED gives its first 12 fields a meaning, so
        these start at field 13.
    key, modality
        Where an AnnData or a MuData holds the regions, as in :func:`scmist.get.dmr_table`.
    """
    path = Path(path).expanduser()
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix[1:] in _OTHER_FORMATS:
        raise ValueError(
            f"write_bed writes BED text, which a {suffix} file is not. End the name in .bed or .bed.gz, "
            "or use io.write_tracks for bigWig."
        )
    if is_zarr(path) or h5py.is_hdf5(path):
        raise FileExistsError(f"{path} is a store, so a BED file does not replace it. Name another file.")
    if not isinstance(table, pd.DataFrame):
        table = StoredRegions.find(table, modality, key).ranked(max_qvalue=0.05)
    columns = [columns] if isinstance(columns, str) else list(columns)
    if absent := [name for name in ("chrom", "start", "end", *columns) if name not in table]:
        raise KeyError(f"The table has no column {listing(absent)}. It has {listing(table.columns, 20)}.")
    chrom, start, end, located = locations_of(table)
    if not located.all():
        raise ValueError(f"The rows {listing(table.index[~located])} have no location. Leave them out.")
    names = _names(table, chrom, start, end)
    table = table.reset_index(drop=True)
    qvalue = table["qvalue"].astype(float).fillna(1) if "qvalue" in table else pd.Series(1.0, table.index)
    fields = [
        _as_field(pd.Series(chrom)),
        start,
        end,
        names,
        (-10 * np.log10(qvalue.clip(1e-100, 1))).round().astype(int),
        _as_field(table["strand"]).map(_STRANDS) if "strand" in table else ".",
    ]
    if columns:
        # The region is thick from end to end, has no colour, and is one block.
        fields += [start, end, 0, 1, end - start, 0]
        fields += [
            table[name] if pd.api.types.is_numeric_dtype(table[name]) else _as_field(table[name]) for name in columns
        ]
    bed = pd.DataFrame(dict(enumerate(fields))).sort_values([0, 1, 2])
    with atomic(path) as draft:
        bed.to_csv(
            draft, sep="\t", header=False, index=False, na_rep=".", float_format=number_as_text, quoting=csv.QUOTE_NONE
        )


def _names(table: pd.DataFrame, chrom: pd.Categorical, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Join what describes each row, saying nothing twice. A row with no description is named by its coordinates."""
    parts = [table[name] for name in _NAME_COLUMNS if name in table]
    if table.index.inferred_type in ("string", "categorical"):
        own = table.index.to_series()
        parts.insert(0, own.mask(own.to_numpy(object) == interval_names(chrom, start, end).to_numpy(object)))
    names = pl.repeat("", len(table), eager=True)
    said: list[pl.Series] = []
    for part in parts:
        word = pl.Series(_as_field(part).tolist(), dtype=pl.String)
        is_new = pl.select(pl.all_horizontal(word != other for other in [".", *said])).to_series()
        names = (names + ":" + word).zip_with(is_new, names)
        said.append(word)
    joined = names.str.slice(1, MAX_NAME).to_numpy().astype(object)
    if (bare := joined == "").any():
        joined[bare] = _as_field(interval_names(chrom[bare], start[bare], end[bare]).to_series())
    return joined


def _as_field(values: pd.Series) -> pd.Series:
    """Return text as BED allows it: in ASCII, and without white space, at which its readers split."""
    codes, distinct = pd.factorize(values)
    words = [text if _PRINTABLE.fullmatch(text) else _escaped(text) for text in map(str, distinct.tolist())]
    return pd.Series(np.array([*words, "."], dtype=object)[codes], dtype=object)


def _escaped(text: str) -> str:
    return quote("_".join(text.split()), safe=punctuation) or "."
