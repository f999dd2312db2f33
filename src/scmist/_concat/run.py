"""``scmist.concat``."""

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
from anndata import AnnData, settings

from .._core.access import Data
from .._core.counts import new_counts
from .._core.docs import shared_arguments
from .._core.files import StrPath
from .._core.log import logger
from .._core.runner import Runner
from .._core.stored_matrices import attach_layers
from .._core.temporary import HIDDEN, temporary_folder
from .._core.text import listing
from ..io._counting import as_mudata
from ..io._matrices import MAX_DENSE_ENTRIES
from ..io._replacing import check_store
from ..io._site_store import new_store
from ..io._spill import Spill
from .plates import Plate, opened, shared_settings
from .regions import shared_regions, stack_regions
from .sites import have_same_sites, sites_in_memory, spill_plates
from .tables import joined_obs


@shared_arguments
def concat(
    plates: "Iterable[Data | StrPath] | Mapping[str, Data | StrPath]",
    *,
    label: str | None = None,
    sparse: bool | None = None,
    store: StrPath | None = None,
    overwrite: bool = False,
    scratch: StrPath | None = None,
    n_jobs: int | None = None,
    progress: bool = True,
) -> Data:
    """Join cells or samples that were read apart, as if all their files had been read at once.

    Plates must agree in context, modification, unit and merging of strands. Sites are those of any plate, while
    regions must be the same in all.

    Parameters
    ----------
    plates
        AnnData objects, in memory or lazy, MuData objects of several contexts, or the paths of their stores. If names
        of cells repeat, pass a mapping from the plates' names, which then go before those of the cells.
    label
        A new column of `obs` for each cell's plate: its name in the mapping, or else its number from 0.
    sparse
        Whether the layers are sparse. By default as in :func:`scmist.io.read_methylation`.
    store
        A ``.zarr`` to write, for more calls than memory holds. The counts are returned lazily and stay there.
    overwrite
        Whether `store` may replace results, annotations or one of the plates.
    scratch
        A folder for temporary files. With `store`, the largest of them lies beside that.

    Returns
    -------
    A new object with the counts and the `obs` of all plates, in the order given. `var` keeps the coordinates, and
    further columns if all plates have the same features and agree on them. Results, embeddings and clusters describe
    one plate, and are left out with a warning.

    Examples
    --------
    >>> both = scmist.concat([plate1, plate2])  # doctest: +SKIP
    >>> study = scmist.concat({"p1": "p1.zarr", "p2": "p2.zarr"}, label="plate", store="study.zarr")  # doctest: +SKIP
    """
    if isinstance(plates, str | PathLike | AnnData) or hasattr(plates, "mod"):
        raise TypeError("plates must be a list of objects or paths, as in concat([plate1, plate2]).")
    store = None if store is None else Path(store).expanduser()
    keys = [str(key) for key in plates] if isinstance(plates, Mapping) else None
    sources = list(plates.values() if isinstance(plates, Mapping) else plates)
    if not sources:
        raise ValueError("plates lists nothing to join.")
    names = [
        str(source) if isinstance(source, str | PathLike) else f"plates[{keys[i]!r}]" if keys else f"plates[{i}]"
        for i, source in enumerate(sources)
    ]
    looks = [_look(source, name) for source, name in zip(sources, names, strict=True)]
    modalities = list(looks[0][0])
    for name, (own, _) in zip(names, looks, strict=True):
        if set(own) != set(modalities):
            found = (listing(filter(None, each)) or "none" for each in (modalities, own))
            raise ValueError(f"{names[0]} has the modalities {next(found)}, and {name} has {next(found)}.")
    if store is not None and modalities != [None]:
        raise ValueError("A store holds one context. Join each modality into a store of its own.")
    paths = [Path(source).expanduser().resolve() for source in sources if isinstance(source, str | PathLike)]
    if store is not None and not overwrite and store.resolve() in paths:
        raise FileExistsError(f"{store} is one of the plates. Name another store, or pass overwrite=True.")

    runner, joined = Runner(n_jobs, progress=progress), {}
    for modality in modalities:
        of_modality = [own[modality] for own, _ in looks]
        recorded = shared_settings(of_modality)
        obs = joined_obs([plate.obs for plate in of_modality], keys, label)
        joined[modality] = _join(of_modality, obs, recorded, sparse, store, overwrite, scratch, runner)
    if dropped := dict.fromkeys(entry for own, _ in looks for plate in own.values() for entry in plate.dropped):
        logger.warning("What was computed plate by plate is left out: %s.", ", ".join(dropped))
    if modalities == [None]:
        return joined[None]
    shared = joined_obs([obs for _, obs in looks], keys, label)
    return as_mudata({str(name): adata for name, adata in joined.items()}, shared)


def _look(source: Any, name: str) -> tuple[dict[str | None, Plate], pd.DataFrame]:
    """Return a plate for each modality, or one under None, and the columns that a MuData has of its own."""
    with opened(source, feature_names=False) as data:
        if not hasattr(data, "mod"):
            return {None: Plate.of(data, source, None, name)}, pd.DataFrame()
        pulled = [column for column in data.obs if str(column).partition(":")[0] in data.mod]
        own: dict[str | None, Plate] = {key: Plate.of(data, source, key, f"{name}[{key!r}]") for key in data.mod}
        return own, data.obs.drop(columns=pulled)


def _join(
    plates: Sequence[Plate],
    obs: pd.DataFrame,
    recorded: dict[str, str],
    sparse: bool | None,
    store: StrPath | None,
    overwrite: bool,
    scratch: StrPath | None,
    runner: Runner,
) -> AnnData:
    by_site = plates[0].holds_sites
    var, orders = (pd.DataFrame(), []) if by_site else shared_regions(plates)
    if store is not None:
        if by_site and sparse is not None and not sparse:
            raise ValueError("A store of sites is sparse. Leave out sparse=False, or store.")
        columns = plates[0].var_columns if by_site and have_same_sites(plates) else var.columns
        check_store(store, obs.columns, columns, overwrite=overwrite)
    if scratch is not None:
        Path(scratch).mkdir(parents=True, exist_ok=True)
    with nullcontext() if store is None else new_store(store, runner) as tally:
        if not by_site:
            shape = len(obs), len(var)
            if sparse is None:
                sparse = all(plate.is_sparse for plate in plates) or shape[0] * shape[1] > MAX_DENSE_ENTRIES
            methylated, total = stack_regions(plates, orders, shape, tally and tally.root, dense=not sparse)
        else:
            with temporary_folder(Path(scratch or tempfile.gettempdir()), HIDDEN) as folder:
                spill = Spill(folder) if tally is None else tally.spill
                shared = spill_plates(plates, spill, runner, scratch)
                methylated, total, var = sites_in_memory(spill, sparse, runner) if tally is None else tally.finish()
            var = var if shared is None else shared
        # Hashing millions of names, which are known to be distinct, would take longer than joining.
        with settings.override(check_uniqueness=False):
            adata = new_counts(methylated, total, obs, var)
        adata.uns.update(recorded)
        if tally is not None:
            tally.annotate(adata)
    if store is not None:
        attach_layers(adata, store)
    return adata
