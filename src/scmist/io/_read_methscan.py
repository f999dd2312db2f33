"""MethSCAn's matrices, and its folder of prepared sites."""

import csv
import zipfile
import zlib
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from anndata import AnnData
from anndata.utils import make_index_unique
from scipy import sparse

from .._core.checks import check_choice
from .._core.files import StrPath
from .._core.log import logger
from .._core.runner import Runner
from ._calls import Calls, sort_calls
from ._contexts import CONTEXTS
from ._controls import ControlNames, Controls
from ._counting import count_calls
from ._formats import SCALEBIO_BARCODE
from ._matrices import from_entries, from_matrices
from ._scan import collect, first_fault, scan_fields
from ._text import damaged, open_text

_ENTRIES = {"cell": pl.Int32, "region": pl.Int32, "residual": pl.String, "fraction": pl.Float64, "total": pl.Int32}


def read_methscan(
    path: StrPath,
    *,
    regions: StrPath | pd.DataFrame | None = None,
    context: str = "CG",
    one_based: bool | None = None,
    controls: ControlNames = None,
    store: StrPath | None = None,
    overwrite: bool = False,
) -> AnnData:
    """Read the output of ``methscan matrix``, with or without ``--sparse``, or the sites of ``methscan prepare``.

    Parameters
    ----------
    path
        The output folder of ``methscan matrix``, or the data folder of ``methscan prepare`` or ``methscan filter``.
    regions
        For a data folder, the regions to count over, as in :func:`read_methylation`. By default every site.
    context
        The context of the files that MethSCAn was given, which it does not record.
    one_based
        For a data folder, whether those files count from 1, as Bismark's and ALLC files do. MethSCAn keeps their
        positions as they are. By default they do, unless ScaleBio's barcodes name the cells: ScaleMethyl counts from 0.
    controls
        As in :func:`read_methylation`.
    store, overwrite
        For a data folder, a zarr store to write the sites into, as in :func:`read_methylation`.

    Returns
    -------
    Cells by features, with counts of sites in ``layers["methylated"]`` and ``layers["total"]``. A data folder gives
    what :func:`read_methylation` does. A matrix has levels in `X`, unless it is sparse and past 250 million entries.
    Its regions keep MethSCAn's names, which count from 1 and include both ends, while ``var["start"]`` and
    ``var["end"]`` are 0-based and half-open.
    """
    check_choice("context", context, CONTEXTS)
    folder = Path(path).expanduser()
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder} is not a folder. Name the output folder of `methscan matrix` or `prepare`.")
    spiked = Controls.of(controls)
    # macOS leaves a hidden file beside each that it copies.
    if files := sorted(folder.glob("[!.]*.npz")):
        cells = _read_names(_find(folder, "column_header.txt"))
        if one_based is None:
            one_based = not all(map(SCALEBIO_BARCODE.search, cells))
            logger.info("Positions are taken to count from %d.", one_based)
        chromosomes = {file.stem: _read_chromosome(file, len(cells), one_based) for file in files}
        columns = {cell: i for i, cell in enumerate(cells)}
        if len(columns) < len(cells):
            raise ValueError(f"{folder} has several cells of one name. Rename them in column_header.txt.")
        read = partial(_read_cell, columns=columns, chromosomes=chromosomes)
        obs, runner = pd.DataFrame(index=pd.Index(cells)), Runner(progress=False)
        return count_calls(
            [[cell] for cell in cells],
            partial(map, read),
            obs,
            context=context,
            regions=regions,
            count="reads",
            controls=spiked,
            sparse=None,
            store=store,
            overwrite=overwrite,
            recorded={context: {"count": "sites"}},
            runner=runner,
        )
    if regions is not None or store is not None:
        raise ValueError(f"{folder} holds sums over MethSCAn's own regions. regions and store need its data folder.")
    adata = _read_matrix(folder)
    adata.uns.update(context=context, modification="5mC", count="sites")
    return spiked.off_matrix(adata)


def _read_chromosome(path: Path, n_cells: int, one_based: bool) -> sparse.csc_matrix:
    """Return 0-based positions by cells, with +1 for methylated and -1 for unmethylated."""
    try:
        sites = sparse.load_npz(path).tocsc()
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise damaged(path, error) from None
    sites.eliminate_zeros()
    if sites.shape[1] != n_cells:
        raise ValueError(f"{path} has {sites.shape[1]:,} cells, but column_header.txt names {n_cells:,}.")
    if one_based and sites.nnz and sites.indices.min() == 0:
        raise ValueError(f"{path} has a site at position 0, so its source counted from 0. Pass one_based=False.")
    sites.indices -= one_based
    return sites


def _read_cell(cell: str, *, columns: dict[str, int], chromosomes: dict[str, sparse.csc_matrix]) -> list[Calls]:
    i = columns[cell]
    parts = [(sites, slice(*sites.indptr[i : i + 2])) for sites in chromosomes.values()]
    start = np.concatenate([sites.indices[part] for sites, part in parts])
    methylated = np.concatenate([sites.data[part] > 0 for sites, part in parts])
    lengths = np.array([part.stop - part.start for _, part in parts])
    names = np.array(list(chromosomes), dtype=object)
    return [sort_calls(names[lengths > 0], lengths[lengths > 0], start, methylated, np.ones_like(start), cell)]


def _read_matrix(folder: Path) -> AnnData:
    if any(folder.glob("matrix.mtx*")):
        return _read_sparse(folder)
    methylated, total = (_read_dense(_find(folder, f"{kind}_sites.csv")) for kind in ("methylated", "total"))
    if not (methylated.index.equals(total.index) and methylated.columns.equals(total.columns)):
        raise ValueError(f"The methylated and total sites in {folder} are of different cells or regions.")
    obs, var = pd.DataFrame(index=total.index), _regions(list(total.columns), folder)
    return from_matrices(methylated.to_numpy(copy=True), total.to_numpy(copy=True), obs, var, folder)


def _find(folder: Path, name: str) -> Path:
    for path in (folder / f"{name}.gz", folder / name):
        if path.is_file():
            return path
    raise FileNotFoundError(f"{folder} has no {name}.gz. Name the output folder of `methscan matrix`.")


def _read_dense(path: Path) -> pd.DataFrame:
    """Read row by row, which is far quicker than a table reader where there are 100,000 columns."""
    cells, rows = [], []
    with open_text(path) as file:
        reader = csv.reader(file)
        regions = next(reader, [])[1:]
        for cell, *fields in filter(any, reader):
            try:
                rows.append(np.array(fields, dtype=np.float32).reshape(len(regions)))
            except ValueError:
                raise ValueError(f"{path}, line {reader.line_num} does not hold {len(regions):,} counts.") from None
            cells.append(cell)
    if not rows or not regions:
        raise ValueError(f"{path} holds no comma-separated table of cells by regions.")
    return pd.DataFrame(np.stack(rows), index=cells, columns=regions, copy=False)


def _read_sparse(folder: Path) -> AnnData:
    obs = pd.DataFrame(index=pd.Index(_read_names(_find(folder, "barcodes.tsv"))))
    # The sparse form names each region with its end plus 1.
    var = _regions(_read_names(_find(folder, "features.tsv")), folder, end_shift=-1)
    path = _find(folder, "matrix.mtx")
    # Single spaces, because the residual is left empty where it is unknown.
    rows = scan_fields(path, _ENTRIES, " ")
    rules = {
        f"the cell is not a number from 1 to {len(obs)}": pl.col("cell").is_between(1, len(obs)),
        f"the region is not a number from 1 to {len(var)}": pl.col("region").is_between(1, len(var)),
        "the fraction is not a number from 0 to 1": pl.col("fraction").is_between(0, 1),
        "the total is not a count": pl.col("total") >= 0,
    }
    if fault := first_fault(rows, rules, path):
        raise ValueError(f"{path} is not MethSCAn's sparse matrix: {fault}")
    methylated = (pl.col("fraction") * pl.col("total")).round().cast(pl.Int32)
    entries = collect(
        rows.select("total", row=pl.col("cell") - 1, column=pl.col("region") - 1, methylated=methylated), path
    )
    if (entries["total"] > 10_000).any():
        logger.warning("%s gives fractions to four digits, so methylated counts above 10,000 are rounded.", path)
    return from_entries(entries, obs, var, path)


def _read_names(path: Path) -> list[str]:
    with open_text(path) as file:
        return [name for line in file if (name := line.strip())]


def _regions(names: list[str], folder: Path, end_shift: int = 0) -> pd.DataFrame:
    parts = pd.Series(names, dtype=object).str.extract(r"^(.+):([0-9]+)-([0-9]+)$")
    if parts[0].isna().any():
        raise ValueError(f"{folder} has the region {names[parts[0].isna().idxmax()]!r}, which is not chrom:start-end.")
    first, last = parts[1].astype(np.int64), parts[2].astype(np.int64) + end_shift
    chrom = pd.Categorical(parts[0], categories=parts[0].unique())
    var = pd.DataFrame({"chrom": chrom, "start": (first - 1).clip(lower=0), "end": last})
    return var.set_axis(
        make_index_unique(pd.Index([f"{c}:{a}-{b}" for c, a, b in zip(chrom, first, last, strict=True)]))
    )
