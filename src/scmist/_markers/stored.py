"""Write the result of `tl.markers`, and read it back."""

from __future__ import annotations

from typing import Any

import numpy as np
from anndata import AnnData

from .._core.observations import Observations
from .._core.results import FIT, Result, Stored, claim_slots, digest
from .._stats.multiplicity import qvalues
from .model.compare import are_specific
from .run import Survey

TOOL = "markers"
ARRAYS = ("level", "n_cells", "difference", "score", "pvalue", "qvalue", "specific")


def claim(adata: AnnData, key: str) -> None:
    """Refuse a run that would overwrite something else."""
    claim_slots(adata, key, TOOL, obs=["group", "shift", "status", "weight"], var=[FIT], varm=ARRAYS)


def as_result(
    results: dict[str, np.ndarray], observations: Observations, surveyed: Survey, record: dict[str, Any]
) -> Result:
    """Add the q-values, over all groups together, and the record."""
    groups, n_groups = observations.groups, results["pvalue"].shape[1]
    assert groups is not None
    qvalue = qvalues(results["pvalue"].ravel())
    specific = are_specific(qvalue, results["specific_pvalue"].ravel())
    arrays = results | {"qvalue": qvalue.reshape(-1, n_groups), "specific": specific.reshape(-1, n_groups)}
    arrays["n_cells"] = np.nan_to_num(results["n_cells"]).astype(np.int32)
    obs = {"group": observations.as_labels(groups.codes, groups.categories)} | observations.as_slots(
        surveyed.cells.weight
    )
    if surveyed.adjusted:
        obs["shift"] = observations.as_column(surveyed.cells.shift)
    record = (
        observations.as_record() | record | {"groups": list(groups.categories), "fit_digest": digest(results["score"])}
    )
    return Result(record, obs=obs, varm={name: arrays[name] for name in ARRAYS})


class StoredMarkers(Stored):
    """A stored result of `tl.markers`. Its arrays are (features, groups)."""

    TOOLS = (TOOL,)
