"""The HDF5 files of Amethyst and ScaleBio."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import h5py
import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.counts import MAX_COUNT
from .._core.files import StrPath
from .._core.log import logger
from .._core.runner import Runner
from .._core.text import listing
from .._genome.coordinates import MAX_POSITION
from ._calls import Calls, sort_calls
from ._controls import ControlNames, Controls
from ._counting import as_contexts, count_calls
from ._formats import SCALEBIO_BARCODE
from ._read_regions import read_regions
from ._sample_sheet import FILE_SEPARATOR, Files, list_samples
from ._text import damaged

if TYPE_CHECKING:
    from mudata import MuData

_FIELDS = ("chr", "pos", "c", "t")
# The files' writers cut the names of chromosomes to this many bytes.
_NAME_BYTES = 10
# Names of that length that stand for one chromosome all the same: whole accessions, and those with a whole number.
_WHOLE_NAME = re.compile(r"[A-Z]{1,2}_?[0-9]+\.[0-9]*|.*chr([0-9]{2}|[XYMWZ]|MT)")
_SCAFFOLD = re.compile(r"chr[0-9A-Za-z]{1,4}_|N[TW]_|HSCHR|CHR_|HLA-")
# Enough to tell a level of 1% from one of 75%.
_SAMPLED_CELLS, _SAMPLED_SITES, _MIN_SAMPLED_READS = 5, 2000, 20


def read_amethyst(
    files: Files,
    *,
    regions: StrPath | pd.DataFrame | None = None,
    context: str | Sequence[str] = "CG",
    cells: Sequence[str] | None = None,
    count: Literal["reads", "sites"] = "reads",
    one_based: bool | None = None,
    controls: ControlNames = None,
    sparse: bool | None = None,
    store: StrPath | None = None,
    overwrite: bool = False,
    n_jobs: int | None = None,
    progress: bool = True,
) -> "AnnData | MuData":
    """Count the calls in the HDF5 files of Amethyst or ScaleBio, one cell at a time, over regions or at every site.

    Parameters
    ----------
    files
        One ``.h5`` file, a list, a pattern, or a sample sheet whose columns then hold for all cells of a file.
        A barcode is summed over the files to which a sheet gives one name.
    regions, count, controls, sparse, store, overwrite, n_jobs, progress
        As in :func:`read_methylation`.
    context
        ``"CG"`` or ``"CH"``. A list of both gives a MuData with a modality for each.
    cells
        The barcodes to read, such as those that passed quality control. By default all.
    one_based
        Whether positions count from 1. By default they do, except under ScaleBio's barcodes (three sequences joined by
        ``+``), since its pipeline counts from 0.

    Returns
    -------
    What :func:`read_methylation` returns, with a row for each cell. Cells are named by their barcode, with the name of
    their file before it if a barcode occurs in several. The files record no strands, so each cytosine is a site.

    Examples
    --------
    >>> windows = scmist.io.make_windows("hg38.chrom.sizes")  # doctest: +SKIP
    >>> mdata = scmist.io.read_amethyst("run/*_cov.h5", regions=windows, context=["CG", "CH"])  # doctest: +SKIP
    """
    contexts = as_contexts(context)
    runner = Runner(n_jobs, progress=progress)
    spiked, features = Controls.of(controls), None if regions is None else read_regions(regions)
    samples, of_files = list_samples(files)
    found: dict[tuple[int, str], list[_Cell]] = {}
    for i, paths in enumerate(samples):
        for path in paths:
            for barcode in _barcodes(path, contexts):
                found.setdefault((i, barcode), []).append(_Cell(path, barcode))
    sources = list(found.values())
    file_numbers, barcodes = (pd.Index(values) for values in zip(*found, strict=True))
    names = barcodes if barcodes.is_unique else of_files.index[file_numbers] + "_" + barcodes
    if one_based is None:
        one_based = not all(map(SCALEBIO_BARCODE.search, barcodes))
        logger.info("Positions are taken to count from %d.", one_based)
    obs = of_files.iloc[file_numbers].set_axis(names)
    obs["file"] = pd.Categorical([FILE_SEPARATOR.join(str(cell.path) for cell in own) for own in sources])
    if not barcodes.is_unique:
        obs["barcode"] = barcodes
    kept = np.arange(len(obs)) if cells is None else _choose(cells, names, barcodes)
    whole = [*([] if features is None else features["chrom"].cat.categories), *(name for name, _ in spiked.given)]
    read = partial(_read_cell, contexts=contexts, first_position=int(one_based), names=_Names.of(whole, spiked))
    return count_calls(
        [sources[i] for i in kept],
        partial(map, read),
        obs.iloc[kept],
        context=context,
        regions=features,
        count=count,
        controls=spiked,
        sparse=sparse,
        store=store,
        overwrite=overwrite,
        runner=runner,
    )


@dataclass(frozen=True)
class _Cell:
    path: Path
    barcode: str

    def __str__(self) -> str:
        return f"cell {self.barcode} of {self.path}"


@dataclass(frozen=True)
class _Names:
    """What is known of the chromosomes whose names were cut."""

    whole: dict[str, str]
    """The name that the regions or the controls have, if only one of theirs starts so."""
    controls: Controls

    @classmethod
    def of(cls, names: Sequence[str], controls: Controls) -> "_Names":
        starts = Counter(name[:_NAME_BYTES] for name in set(names))
        return cls({name[:_NAME_BYTES]: name for name in names if starts[name[:_NAME_BYTES]] == 1}, controls)

    def restore(self, cut: str, cell: _Cell) -> str | None:
        """Return the chromosome that a name of full length stands for, or None for a heap of scaffolds."""
        name = self.whole.get(cut, cut)
        if _WHOLE_NAME.fullmatch(cut) or self.controls.among([name]) or Controls(()).among([name]):
            return name
        if _SCAFFOLD.match(cut):
            return None
        raise ValueError(
            f"In {cell}, the name {cut!r} fills the {_NAME_BYTES} bytes to which the file's writer cuts names, so it "
            "may stand for several chromosomes. Read the pipeline's .cov or ALLC files, or align to shorter names."
        )


@contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    if not h5py.is_hdf5(path):
        raise ValueError(f"{path} is not an HDF5 file. Read files with a row for each site with read_methylation.")
    try:
        with h5py.File(path, "r") as file:
            yield file
    except (OSError, RuntimeError) as error:
        raise damaged(path, error) from None


def _barcodes(path: Path, contexts: tuple[str, ...]) -> list[str]:
    with _opened(path) as file:
        if absent := [context for context in contexts if not isinstance(file.get(context), h5py.Group)]:
            raise ValueError(
                f"{path} has no calls in the context {listing(absent)}. Amethyst's files have a group for each "
                f"context, and this one has {listing(file, 10) or 'none'}."
            )
        barcodes = list(dict.fromkeys(barcode for context in contexts for barcode in file[context]))
        _refuse_swapped_contexts(file, path, barcodes)
    if not barcodes:
        raise ValueError(f"{path} holds no cells. Leave it out.")
    return barcodes


def _refuse_swapped_contexts(file: h5py.File, path: Path, barcodes: list[str]) -> None:
    """Refuse a file whose first cells have CH far above CG, which no genome has."""
    if not all(isinstance(file.get(context), h5py.Group) for context in ("CG", "CH")):
        return
    reads = np.zeros((2, 2))
    for barcode in barcodes[:_SAMPLED_CELLS]:
        for i, context in enumerate(("CG", "CH")):
            if (rows := _read_table(file[context].get(barcode), _Cell(path, barcode), _SAMPLED_SITES)) is not None:
                reads[i] += rows["c"].sum(), rows["t"].sum()
    cg, ch = reads[:, 0] / reads.sum(axis=1).clip(1)
    if reads.sum(axis=1).min() >= _MIN_SAMPLED_READS and ch > max(0.25, 2 * cg):
        raise ValueError(
            f"In {path}, CG is {cg:.0%} methylated and CH {ch:.0%}, so the two contexts seem to be swapped, as "
            "ScaleMethyl 1.2.0 to 1.2.2 wrote them. Write the file with a later version, or read its .cov files."
        )


def _choose(cells: Sequence[str], names: pd.Index, barcodes: pd.Index) -> np.ndarray:
    wanted = pd.Index([cells] if isinstance(cells, str) else list(cells))
    if len(absent := wanted[~(wanted.isin(names) | wanted.isin(barcodes))]) or wanted.empty:
        raise ValueError(f"cells must name cells of the files, such as {names[0]!r}, not {listing(absent) or 'none'}.")
    return np.flatnonzero(names.isin(wanted) | barcodes.isin(wanted))


def _read_cell(cell: _Cell, *, contexts: tuple[str, ...], first_position: int, names: _Names) -> list[Calls]:
    with _opened(cell.path) as file:
        tables = [_read_table(file[context].get(cell.barcode), cell) for context in contexts]
    return [Calls.none() if rows is None else _calls(rows, cell, first_position, names) for rows in tables]


def _read_table(entry: h5py.Group | h5py.Dataset | None, cell: _Cell, n_rows: int | None = None) -> np.ndarray | None:
    if entry is None:
        return None
    # Version 2 keeps the sites under "1", beside sums over windows.
    table = entry.get("1") if isinstance(entry, h5py.Group) else entry
    if not isinstance(table, h5py.Dataset) or not set(_FIELDS) <= set(table.dtype.names or ()):
        raise ValueError(f"The {cell} has no table of sites with the fields {listing(_FIELDS)}.")
    return np.atleast_1d(table[:n_rows] if table.ndim else table[()]) if table.size else None


def _calls(rows: np.ndarray, cell: _Cell, first_position: int, known: _Names) -> Calls:
    limits = {"pos": (first_position, MAX_POSITION), "c": (0, MAX_COUNT), "t": (0, MAX_COUNT)}
    position, methylated, unmethylated = (_whole(rows[name], name, *limits[name], cell) for name in limits)
    chrom, total = rows["chr"], methylated + unmethylated
    if not total.all():
        chrom, position, methylated, total = (values[total > 0] for values in (chrom, position, methylated, total))
    if not len(total):
        return Calls.none()
    firsts = np.flatnonzero(np.append(True, chrom[1:] != chrom[:-1]))
    runs, labels = pd.factorize(chrom[firsts].astype(object))
    names = np.array([label.decode() if isinstance(label, bytes) else str(label) for label in labels], dtype=object)
    lengths = np.diff(firsts, append=len(chrom))
    if chrom.dtype.kind == "S" and chrom.dtype.itemsize == _NAME_BYTES:
        names[:] = [known.restore(name, cell) if len(name) == _NAME_BYTES else name for name in names]
    left_out: Counter[str] = Counter()
    if (is_lost := pd.isna(names)[runs]).any():
        left_out["the names of their scaffolds were cut, and can't be told apart"] = int(lengths[is_lost].sum())
        position, methylated, total = (values[np.repeat(~is_lost, lengths)] for values in (position, methylated, total))
        runs, lengths = runs[~is_lost], lengths[~is_lost]
    calls = sort_calls(names[runs], lengths, position - first_position, methylated, total, cell)
    return replace(calls, left_out=left_out)


def _whole(values: np.ndarray, name: str, lowest: int, highest: int, cell: _Cell) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        whole = values.astype(np.int64)
    if whole.min() < lowest or whole.max() > highest or (values.dtype.kind == "f" and (whole != values).any()):
        mend = " If positions count from 0, pass one_based=False." if lowest and whole.min() == 0 else ""
        raise ValueError(f"In {cell}, {name!r} is not always a whole number from {lowest} to {highest}.{mend}")
    return whole
