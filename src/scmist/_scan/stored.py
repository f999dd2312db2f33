"""Write the result of `tl.scan`, and read it back."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.access import Data
from .._core.log import logger
from .._core.observations import Keys, Observations
from .._core.reference import REST
from .._core.results import Result, claim_slots, write_result
from .._genome.sites import located
from .._genome.stored import StoredRegions, best_first
from .design import Design
from .model.stretch import Plan

TOOL = "scan"


@dataclass(frozen=True)
class Scan:
    """A finished run."""

    regions: np.ndarray
    """What was `FOUND` in the real designs, with sites numbered through the genome."""
    pvalue: np.ndarray
    qvalue: np.ndarray
    plan: Plan
    residuals: np.ndarray | None
    """(pools of tiles, cells), in a sample of the genome."""


def claim(adata: AnnData, key: str, design: Design) -> None:
    """Refuse a scan that would overwrite something else."""
    claim_slots(adata, key, TOOL, obs=["shift", "status", "weight", *_compared(design.observations)], var=["selected"])


def region_table(adata: AnnData, design: Design, scan: Scan, specific: np.ndarray | None) -> pd.DataFrame:
    """Return the regions, best first."""
    regions, sites = scan.regions, design.sites
    table = pd.DataFrame(
        {
            "chrom": pd.Categorical(sites.chromosome_of(regions["first"]), sites.chromosomes),
            "start": sites.start[regions["first"]],
            "end": sites.end_of(adata, regions["stop"] - 1),
            "contrast": pd.Categorical.from_codes(regions["contrast"], design.labels),
            "n_sites": regions["n_sites"],
            "n_cells": regions["n_cells"],
            "mean_level": regions["level"],
            "difference": regions["difference"],
            "score": np.copysign(np.sqrt(regions["score"]), regions["difference"]),
            "pvalue": scan.pvalue,
            "qvalue": scan.qvalue,
        }
    )
    return best_first(table if specific is None else table.assign(specific=specific))


def write_scan(
    adata: AnnData, key: str, design: Design, scan: Scan, table: pd.DataFrame, notes: dict[str, Any]
) -> None:
    """Store a scan, with some further `notes` in its record."""
    observations, plan = design.observations, scan.plan
    record = observations.as_record() | notes
    record |= {
        "groups": None if observations.groups is None else list(observations.groups.categories),
        "contrasts": design.labels,
        "reference": None if design.reference is None else str(design.reference),
        "every_pair": design.reference is None,
        "signed": design.key is not None,
        "settings": {name: value for name, value in asdict(plan.settings).items() if value is not None},
        "n_permutations": [contrast.n_shuffles for contrast in plan.contrasts],
        "n_reversals": [contrast.n_reversals for contrast in plan.contrasts],
        "n_sites": len(design.sites.columns),
        "converged": plan.background.converged,
    }
    obs = {"shift": observations.as_column(plan.background.shift)} | _compared(observations)
    obs |= observations.as_slots(plan.cell_weight)
    var = {} if design.sites is design.genome else {"selected": np.isin(np.arange(adata.n_vars), design.sites.columns)}
    write_result(adata, key, TOOL, Result(record, obs=obs, var=var, table=table.set_axis(table.index.astype(str))))
    if not plan.background.converged:
        logger.warning("The cells' genome-wide levels did not converge, so regions may follow what is left of them.")


def _compared(observations: Observations) -> dict[str, Any]:
    time, groups = observations.time, observations.groups
    if time is not None:
        return {"pseudotime": observations.as_column(time)}
    return {} if groups is None else {"group": observations.as_labels(groups.codes, groups.categories)}


class StoredScan(StoredRegions):
    """A stored result of `tl.scan`."""

    TOOLS = (TOOL,)

    @property
    def reference(self) -> str | None:
        """What each group was set against, as in `Design`."""
        return None if self.record.get("every_pair") else self.record.get("reference", REST)

    def cells(self) -> pd.DataFrame:
        """Return the ``pseudotime`` or ``group`` of the scanned cells that are still there, by their positions."""
        columns = {name: self.obs(name).array for name in ("pseudotime", "group") if self.has("obs", name)}
        return pd.DataFrame(columns, index=range(self.adata.n_obs))[self.obs("shift").notna().to_numpy()]

    def observations(self, data: Data, modality: str | None) -> Observations:
        """Return the scanned cells that are left, with the times or groups that were used."""
        time, group = (f"{self.key}_{name}" if self.has("obs", name) else None for name in ("pseudotime", "group"))
        keys = Keys(time, group, None, self.record.get("sample_key"), self.record.get("covariates", []))
        return Observations.of(
            data, modality, keys, self.obs("shift").notna().to_numpy(), self.record.get("categorical")
        )

    def selected(self) -> np.ndarray:
        """Return which sites were scanned."""
        return self.var("selected").to_numpy(bool) if self.has("var", "selected") else located(self.adata)
