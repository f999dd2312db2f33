"""Tell a store that reading again would restore from one that holds somebody's work."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
import zarr

from .._core.counts import METHYLATED, PROVENANCE, TOTAL
from .._core.files import StrPath, is_vacant, is_zarr, prepare_target
from .._core.text import listing
from .._genome.conversion import CCC_LEVEL
from ._controls import NONCONVERSION

_OBS = ("file", "barcode", "n_sites", "global_level", NONCONVERSION, CCC_LEVEL)
_VAR = ("chrom", "start", "end", "strand", "gene_symbol", "gene_type", "score")
_OWN_PARTS = ("X", "mod", "obsmap", "varmap")


def check_store(store: StrPath, obs: Iterable[str], var: Iterable[str], *, overwrite: bool) -> None:
    """Refuse, before any work, a `store` that cannot be written or must not be replaced."""
    if Path(store).suffix != ".zarr":
        raise ValueError(f"store must end in .zarr, not {Path(store).name!r}.")
    prepare_target(store)
    if not overwrite:
        refuse_replacing_work(Path(store), obs, var)


def refuse_replacing_work(path: Path, obs: Iterable[str], var: Iterable[str]) -> None:
    """Refuse to replace anything but bare counts, by counts that come with these columns in `obs` and `var`."""
    if is_vacant(path):
        return
    lost = ["no methylation counts"]
    columns = {"obs": {*_OBS, *obs}, "var": {*_VAR, *var}}
    if is_zarr(path):
        with suppress(ValueError):  # The root may be an array.
            lost = _beyond_counts(zarr.open_group(path, mode="r", use_consolidated=False), columns)
    elif h5py.is_hdf5(path):
        with h5py.File(path, "r") as root:
            lost = _beyond_counts(root, columns)
    if lost:
        held = lost[0] if len(lost) == 1 else f"{', '.join(lost[:-1])} and {lost[-1]}"
        raise FileExistsError(
            f"{path} holds {held}, so it is not replaced. Name another output, or pass overwrite=True (--overwrite)."
        )


def _beyond_counts(root: Any, columns: dict[str, set[str]]) -> list[str]:
    """Describe what a stored AnnData or MuData holds, other than counts and these columns."""
    modalities = list(root["mod"]) if "mod" in root else []
    if not modalities and not all(f"layers/{name}" in root for name in (METHYLATED, TOTAL)):
        return ["no methylation counts"]
    expected = {"layers": [METHYLATED, TOTAL], "uns": PROVENANCE, "obsm": modalities, "varm": modalities}
    lost = [entry for name in modalities for entry in _beyond_counts(root["mod"][name], columns)]
    for place in sorted(root):
        part = root[place]
        if place in columns:
            # A MuData may repeat its modalities' columns, after a colon.
            names = [
                name
                for name in part.attrs.get("column-order", ())
                if not {name, name.partition(":")[2]} & columns[place]
            ]
        elif place in _OWN_PARTS or part.attrs.get("encoding-type") == "null":
            continue
        else:
            names = [
                name for name in (part if hasattr(part, "keys") else [place]) if name not in expected.get(place, ())
            ]
        if names:
            lost.append(
                f"{'results or notes' if place == 'uns' else 'more than counts'} in {place} ({listing(names, 3)})"
            )
    return list(dict.fromkeys(lost))
