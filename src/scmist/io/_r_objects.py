"""Take apart Bioconductor's objects, without R."""

import bz2
import gzip
import lzma
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import rdata
from rdata.parser import DEFAULT_ALTREP_MAP, RData, RObject, RObjectType
from rdata.parser._parser import BYTECODE_SPECIAL_SET
from rdata.parser._xdr import ParserXDR
from scipy import sparse

from .._core.log import logger
from .._core.text import listing

_UNPACKERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.decompress, b"BZ": bz2.decompress, b"\xfd7": lzma.decompress}


def load(path: Path) -> Any:
    """Return the object of an ``.rds`` file, or those of an ``.rda`` file by name. S4 slots become attributes."""
    with warnings.catch_warnings():
        # rdata warns of every S4 class that it leaves as plain slots, which is how they are read here.
        warnings.simplefilter("ignore")
        try:
            parsed = _parse(path)
            _drop_functions(parsed.object)
            return rdata.conversion.convert(parsed)
        except Exception as error:  # A damaged file fails in the parser with almost any exception.
            raise ValueError(f"{path} cannot be read as an .rds file ({error}). Write it with saveRDS().") from error


class _Parser(ParserXDR):
    """Reads compiled functions inside others, as BSmooth leaves them: each has its own table of repeated parts."""

    def parse_R_object(
        self, reference_list: Any = None, bytecode_rep_list: Any = None, info_int: Any = None
    ) -> RObject:
        is_bytecode = info_int is not None and RObjectType(info_int) in BYTECODE_SPECIAL_SET
        return super().parse_R_object(reference_list, bytecode_rep_list if is_bytecode else None, info_int)


def _parse(path: Path) -> RData:
    data = path.read_bytes()
    data = _UNPACKERS.get(data[:2], bytes)(data)
    for start in (b"X\n", b"RDX2\nX\n", b"RDX3\nX\n"):  # R's default form, in .rds and in .rda files.
        if data.startswith(start):
            return _Parser(
                memoryview(data)[len(start) :], expand_altrep=True, altrep_constructor_dict=DEFAULT_ALTREP_MAP
            ).parse_all()
    return rdata.parser.parse_data(data, extension=path.suffix)


def _drop_functions(root: RObject) -> None:
    """Replace R functions, which rdata parses but often cannot convert, by NULL."""
    waiting = [root]
    while waiting:
        node = waiting.pop()
        if node.info.type == RObjectType.CLO:
            node.info.type, node.value, node.attributes, node.tag = RObjectType.NILVALUE, None, None, None
        if node.info.type in (RObjectType.LIST, RObjectType.VEC):
            waiting += node.value
        if node.attributes is not None:
            waiting.append(node.attributes)


def is_experiment(value: Any) -> bool:
    """Whether an object is a SummarizedExperiment, or extends one."""
    return hasattr(value, "colData") and hasattr(getattr(value, "assays", None), "data")


def entries_of(container: Any, stem: str = "column") -> dict[str, Any]:
    """Return the elements of an S4 list or DataFrame by name."""
    entries = container.listData
    named = entries.items() if isinstance(entries, dict) else ((f"{stem}{i + 1}", e) for i, e in enumerate(entries))
    return {str(name): entry for name, entry in named}


def _index(names: Any, size: int) -> pd.Index:
    """Return R's names, or numbers in place of NULL, which rdata gives as a string."""
    return pd.Index([str(name) for name in (range(size) if isinstance(names, str) else names)])


def as_table(frame: Any) -> pd.DataFrame:
    """Return the plain columns of an S4 DataFrame."""
    table = pd.DataFrame(index=_index(frame.rownames, int(frame.nrows[0])))
    for name, values in entries_of(frame).items():
        column = _column(values)
        if column is None:
            logger.warning("Column %r is not a plain vector, and is left out.", name)
        else:
            table[name.replace("/", "_")] = column
    return table


def _column(values: Any) -> Any:
    if hasattr(values, "lengths") and hasattr(values, "values"):  # Run-length encoded.
        return _column(values.values).repeat(values.lengths)
    if isinstance(values, pd.Categorical):
        return values
    if getattr(values, "ndim", None) != 1:
        return None
    if np.ma.is_masked(values):
        return pd.array(values.tolist(), dtype="boolean") if values.dtype == bool else as_floats(values)
    values = np.asarray(values)
    return pd.Categorical(values) if values.dtype.kind in "OU" else values


def features_of(experiment: Any) -> pd.DataFrame:
    """Return ``rowData`` and any ranges, 0-based and half-open."""
    ranges = getattr(experiment, "rowRanges", None)
    if ranges is None:
        var, names = as_table(experiment.elementMetadata), experiment.NAMES
    elif hasattr(ranges, "partitioning"):
        var, names = as_table(ranges.elementMetadata), ranges.partitioning.NAMES
    else:
        var, names = as_table(ranges.elementMetadata), getattr(ranges.ranges, "NAMES", "")
        start, end = _intervals(ranges.ranges)
        strand = _column(ranges.strand).rename_categories({"*": "."})
        var = var.assign(chrom=_column(ranges.seqnames), start=start, end=end, strand=strand)
    return var.set_axis(_index(names, len(var)))


def _intervals(ranges: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the starts and ends of an IRanges, or of an IPos, which may hold its positions as runs."""
    if hasattr(ranges, "pos_runs"):
        first, last = _intervals(ranges.pos_runs)
        start = np.repeat(last - (last - first).cumsum(), last - first) + np.arange((last - first).sum())
    else:
        start = np.asarray(ranges.pos if hasattr(ranges, "pos") else ranges.start, dtype=np.int64) - 1
    return start, start + np.asarray(getattr(ranges, "width", 1))


def as_floats(values: Any) -> np.ndarray:
    """Return numbers as floats, with NaN for the NA of integers, which rdata masks."""
    return np.ma.filled(np.ma.asarray(getattr(values, "values", values)).astype(np.float64), np.nan)


def _lies_on_disk(values: Any) -> bool:
    """Whether a DelayedMatrix reads from a file, under any number of delayed operations."""
    seeds = [values.seed] if hasattr(values, "seed") else getattr(values, "seeds", [])
    return hasattr(values, "filepath") or any(map(_lies_on_disk, seeds.values() if isinstance(seeds, dict) else seeds))


def assay_of(assays: dict[str, Any], name: str, path: Path) -> Any:
    """Return an assay as cells by features."""
    if name not in assays:
        raise ValueError(f"{path} has no assay {name!r}. It has {listing(assays, 20) or 'none'}.")
    values = assays[name]
    # A DelayedMatrix in memory only wraps a matrix.
    values = getattr(values, "seed", values)
    if _lies_on_disk(values):
        raise ValueError(
            f"Assay {name!r} of {path} lies in an HDF5 file beside it, which is not read. In R, load the object, run "
            "`assays(x, withDimnames = FALSE) <- lapply(assays(x), as.matrix)`, and write it with saveRDS()."
        )
    if all(hasattr(values, slot) for slot in ("x", "i", "p", "Dim")):
        return sparse.csr_matrix((values.x, values.i, values.p), shape=tuple(values.Dim[::-1]), dtype=float, copy=True)
    if getattr(values, "ndim", None) != 2:
        raise ValueError(f"Assay {name!r} of {path} is neither a matrix nor a dgCMatrix. Convert it with as.matrix().")
    return np.ascontiguousarray(as_floats(values).T)
