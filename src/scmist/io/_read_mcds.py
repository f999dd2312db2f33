"""ALLCools' MCDS."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
import zarr
from anndata import AnnData

from .._core.files import StrPath, is_zarr
from .._core.text import listing
from ._controls import ControlNames, Controls
from ._matrices import from_matrices


def read_mcds(
    path: StrPath | Iterable[StrPath],
    region_set: str | None = None,
    *,
    context: str = "CG",
    controls: ControlNames = None,
) -> AnnData:
    """Read one region set and one context of an ALLCools MCDS.

    Parameters
    ----------
    path
        An ``.mcds`` folder, or several that hold different cells over the same regions.
    region_set
        The name of the region set, such as ``"gene"`` or ``"chrom100k"``. It may be left out if there is only one.
    context
        One of the dataset's ``mc_type`` labels, with or without its final N: ``"CG"`` reads ``CGN``.
    controls
        As in :func:`read_methylation`.

    Returns
    -------
    Cells by regions, with read counts in ``layers["methylated"]`` and ``layers["total"]``, levels in `X`, and
    ``chrom``, ``start`` and ``end`` in `var`.
    """
    paths = [Path(entry).expanduser() for entry in ([path] if isinstance(path, str | PathLike) else path)]
    if not paths:
        raise ValueError("path lists no MCDS.")
    stores = [_Store(path, region_set) for path in paths]
    var = stores[0].regions()
    for store in stores[1:]:
        if not store.regions().equals(var):
            raise ValueError(f"{store.path} and {stores[0].path} hold different regions. Read them one at a time.")
    cells = pd.Index([cell for store in stores for cell in store.labels(store.cell_axis)])
    if cells.has_duplicates:
        raise ValueError(f"Cells such as {listing(cells[cells.duplicated()], 2)} occur twice in {listing(paths)}.")
    methylated, total = (
        np.concatenate([store.counts(context, count_type) for store in stores]) for count_type in ("mc", "cov")
    )
    adata = from_matrices(methylated, total, pd.DataFrame(index=cells), var, listing(paths))
    adata.uns.update(context=context.removesuffix("N"), modification="5mC", count="reads")
    return Controls.of(controls).off_matrix(adata)


class _Store:
    """The zarr store of one region set."""

    def __init__(self, path: Path, region_set: str | None) -> None:
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist.")
        if path.is_file() and h5py.is_hdf5(path):
            raise ValueError(
                f"{path} is an MCDS in the old netCDF form, which is not read. Count its ALLC files with "
                "read_methylation, or make a zarr MCDS with `allcools generate-dataset`."
            )
        folders = [folder for folder in (path, *path.glob("*/")) if is_zarr(folder)]
        sets = {
            array.name.removesuffix("_da"): folder for folder in folders for array in sorted(folder.glob("[!.]*_da"))
        }
        if not sets:
            raise ValueError(f"{path} is not an MCDS: it holds no zarr store with counts (an array named *_da).")
        if region_set is None and len(sets) == 1:
            (region_set,) = sets
        if region_set is None or region_set not in sets:
            raise ValueError(f"region_set must be one of {listing(sorted(sets), 20)} for {path}, not {region_set!r}.")
        self.path, self.name = path, region_set
        self.group: Any = zarr.open_group(sets[region_set], mode="r", use_consolidated=False)
        self.array = self.group[f"{region_set}_da"]
        self.axes = list(self.array.attrs.get("_ARRAY_DIMENSIONS") or self.array.metadata.dimension_names)
        # ALLCools' --obs_dim names it.
        self.cell_axis = next(
            axis for axis in self.axes if axis not in (region_set, "mc_type", "count_type", "strand_type")
        )

    def labels(self, axis: str) -> list[str]:
        if axis not in self.group:
            raise ValueError(f"{self.path} is incomplete: the region set {self.name!r} has no {axis!r}.")
        return [label.decode() if isinstance(label, bytes) else str(label) for label in self.group[axis][:]]

    def regions(self) -> pd.DataFrame:
        var = pd.DataFrame(index=pd.Index(self.labels(self.name)))
        # Bins of fixed size have "bin_" before their coordinates' names.
        spellings = {
            column: [f"{self.name}_{column}", f"{self.name}_bin_{column}"] for column in ("chrom", "start", "end")
        }
        arrays = {column: name for column, names in spellings.items() for name in names if name in self.group}
        if len(arrays) == len(spellings):
            chrom = self.labels(arrays["chrom"])
            var["chrom"] = pd.Categorical(chrom, categories=list(dict.fromkeys(chrom)))
            for side in ("start", "end"):
                var[side] = self.group[arrays[side]][:].astype(np.int64)
        return var

    def counts(self, context: str, count_type: str) -> np.ndarray:
        """Return cells by regions. Labels are looked up, since their order varies."""
        contexts = self.labels("mc_type")
        label = next((label for label in (context, f"{context}N") if label in contexts), None)
        if label is None:
            raise ValueError(f"context must be one of {listing(contexts, 20)} for {self.path}, not {context!r}.")
        chosen = {"mc_type": contexts.index(label), "count_type": self.labels("count_type").index(count_type)}
        values = self.array[tuple(chosen.get(axis, slice(None)) for axis in self.axes)]
        axes = [axis for axis in self.axes if axis not in chosen]
        values = np.moveaxis(values, [axes.index(self.cell_axis), axes.index(self.name)], [0, 1])
        # A dataset converted from netCDF keeps its axis of strands.
        return values.sum(axis=2) if values.ndim == 3 else values
