"""Open the plates one at a time, and check that they belong together."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.access import in_memory, modality_of
from .._core.counts import METHYLATED, PROVENANCE, TOTAL, has_counts
from .._core.matrices import is_sparse
from .._core.results import RECORD, records_of, result_names
from .._core.stores import open_lazily
from .._core.text import listing
from .._genome.sites import Sites, located
from ..pp._calculate_qc_metrics import QC_COLUMNS
from ..pp._exclude import has_separate_strands

_SETTINGS = {"strands": "how strands were merged", "count": "the unit that was counted"}


@contextmanager
def opened(source: Any, *, feature_names: bool) -> Iterator[Any]:
    """Yield an object as it is, or the one in a store, with its counts left on disk."""
    if isinstance(source, str | PathLike):
        with open_lazily(Path(source).expanduser(), feature_names=feature_names) as data:
            yield data
    else:
        yield source


@dataclass(frozen=True)
class Plate:
    """What is kept of one object while the others are open. That leaves out its sites, which may be many millions."""

    source: Any
    modality: str | None
    name: str
    obs: pd.DataFrame
    recorded: dict[str, str]
    holds_sites: bool
    site_digest: str | None
    var_columns: list[str]
    seems_separate: bool
    """Whether the two cytosines of a CpG are two sites, going by their positions."""
    is_sparse: bool
    dropped: list[str]
    """What was computed from this plate alone."""

    @classmethod
    def of(cls, data: Any, source: Any, modality: str | None, name: str) -> "Plate":
        """Look at `data`, which `source` is or holds."""
        adata = modality_of(data, modality)
        if not has_counts(adata):
            raise ValueError(f"{name} has no layers 'methylated' and 'total'. Join other data with anndata.concat.")
        if 0 in adata.shape:
            raise ValueError(f"{name} is empty. Leave it out.")
        sites = Sites.of(adata, np.ones(adata.n_vars, bool)) if _holds_sites(adata) else None
        if sites is not None and len(same := np.flatnonzero(sites.gaps() == 0)):
            repeats = listing(map("{}:{}".format, sites.chromosome_of(same), sites.start[same]))
            raise ValueError(f"{name} has several features at one site: {repeats}. Sum or drop them.")
        if sites is not None:
            sites.refuse_repeats(adata)  # As under two spellings of a chromosome.
        results = records_of(adata.uns)
        known = {*PROVENANCE, *results, *(key + RECORD for key in results)}
        layers = {None, METHYLATED, TOTAL, *result_names(adata, "layers")}
        return cls(
            source,
            modality,
            name,
            own_columns(adata, "obs"),
            {key: str(adata.uns[key]) for key in PROVENANCE if key in adata.uns},
            holds_sites=sites is not None,
            site_digest=None if sites is None else sites.fingerprint(),
            var_columns=list(own_columns(adata, "var").columns),
            seems_separate=sites is not None and has_separate_strands(sites),
            is_sparse=is_sparse(adata.layers[TOTAL]) or hasattr(adata.layers[TOTAL], "to_memory"),
            dropped=[
                *(f"the result {key!r}" for key in results),
                *(f"uns[{key!r}]" for key in adata.uns if key not in known and not key.endswith("_colors")),
                *(f"{place}[{key!r}]" for place in ("obsm", "obsp") for key in getattr(adata, place)),
                *(f"layers[{key!r}]" for key in adata.layers if key not in layers),
            ],
        )

    @contextmanager
    def open(self, *, feature_names: bool = True) -> Iterator[AnnData]:
        """Yield the AnnData again."""
        with opened(self.source, feature_names=feature_names) as data:
            yield modality_of(data, self.modality)


def _holds_sites(adata: AnnData) -> bool:
    """Whether all features are one cytosine wide, or one CpG."""
    if not {"chrom", "start"} <= set(adata.var.columns) or not located(adata).all():
        return False
    if "end" not in adata.var.columns:
        return True
    var = in_memory(adata.var)
    return bool((var["end"].to_numpy() - var["start"].to_numpy() <= 2).all())


def own_columns(adata: AnnData, axis: str) -> pd.DataFrame:
    """Return `obs` or `var` without results, and without the metrics that other plates would change."""
    table = in_memory(getattr(adata, axis))
    results = set(result_names(adata, axis))
    metrics = QC_COLUMNS if axis == "var" else ("missing_fraction",)
    # scanpy records its clusterings under their column's name, and cluster 0 of one plate is not that of another.
    results |= {key for key, entry in adata.uns.items() if isinstance(entry, dict) and "params" in entry}
    stale = [name for name in table.columns if name in results or str(name).endswith(metrics)]
    return table.drop(columns=stale) if stale else table


def shared_settings(plates: Sequence[Plate]) -> dict[str, str]:
    """Return what all plates record of how they were counted, refusing those that differ."""
    if other := next((plate for plate in plates if plate.holds_sites != plates[0].holds_sites), None):
        sites, regions = (other, plates[0]) if other.holds_sites else (plates[0], other)
        raise ValueError(
            f"{sites.name} holds sites, and {regions.name} regions. Sum the sites with pp.count_regions first."
        )
    shared = {}
    for key in PROVENANCE:
        holders = {plate.recorded[key]: plate for plate in plates if key in plate.recorded}
        if len(holders) == 1 and all(key in plate.recorded for plate in plates):
            (shared[key],) = holders
        for plate in plates:
            if key == "strands" and key not in plate.recorded and plate.seems_separate:
                holders.setdefault("separate", plate)
        if len(holders) > 1:
            found = " and ".join(f"{value!r} in {plate.name}" for value, plate in holders.items())
            raise ValueError(f"The plates differ in {_SETTINGS.get(key, f'their {key}')}: {found}. Read them alike.")
    return shared
