"""What a result was run on."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from .._core.access import Data, modality_of
from .._core.observations import OK
from .._core.results import Stored, find_result
from .._mist.stored import MistFit

_FITS = ("mist", "dmcfb", "scan", "markers")
_DERIVED = ("dmrs", "lead_lag", "dm_score", "cluster_trends")


@dataclass(frozen=True)
class Info:
    """What a fit compared, and how. The fields from `effects` on are empty except for mist."""

    tool: str
    key: str
    version: str
    settings: dict[str, Any]
    groupby: str | None
    groups: list[str]
    contrasts: list[str]
    pseudotime_key: str
    """Empty if there is none."""
    sample_key: str | None
    covariates: list[str]
    flagged: pd.Series = field(repr=False)
    """The status of each cell or sample that was left out or weighed down."""
    caveat: str | None
    relative: bool
    """Whether changes are relative to the genome's."""
    inferred: list[str]
    """The columns that were tested as the other chromosomes give them."""
    effects: list[str] = field(default_factory=list)
    """What the curves are adjusted for."""
    stage_boundaries: list[float] = field(default_factory=list)
    grid: np.ndarray = field(default_factory=lambda: np.empty(0), repr=False)
    """101 even steps over the pseudotime that cells cover."""
    has_draws: bool = False
    time_labels: dict[str, float] = field(default_factory=dict)
    """The time of each named stage, if time was an ordered categorical."""
    time_points: np.ndarray | None = None
    """The times of a time course."""
    branched: bool = False
    """Whether the groups are lineages."""


def info(adata: Data, *, key: str | None = None, modality: str | None = None) -> Info:
    """Return what a fit of any method compared, its settings, and whom it left out.

    Parameters
    ----------
    adata, modality
        As in :func:`curves`.
    key
        The `key_added` of a fit, or of a result that follows from it. See :doc:`/results` for the default.

    Returns
    -------
    An object that describes the fit with these attributes:

    ``tool``, ``key``, ``version``, ``settings``
        The function that made it, where it lies, scmist's version then, and the arguments that shape its numbers.
    ``groupby``, ``groups``, ``contrasts``, ``pseudotime_key``, ``sample_key``, ``covariates``, ``relative``
        What it compared and allowed for, and whether change is relative to the genome's.
    ``flagged``, ``caveat``
        The status of the cells or samples that were left out or weighed down, and any limit of the p-values.
    ``inferred``
        The columns that came from the methylation, and were :doc:`held out </inferred>` from each chromosome.
    ``effects``, ``stage_boundaries``, ``grid``, ``has_draws``, ``time_labels``, ``time_points``, ``branched``
        For :func:`~scmist.tl.mist`, the labels and the time axis that its plots need.
    """
    met = modality_of(adata, modality)
    key, tool = find_result(met, key, *_FITS, *_DERIVED * (key is not None))
    fit = Stored.of(met, None, Stored.of(met, None, key, tool).record.get("fit_key", key), *_FITS)
    record = fit.record
    labels, time = record.get("lineage_key"), record.get("pseudotime_key", "")
    status = fit.obs("status") if fit.has("obs", "status") else pd.Series(dtype="category")
    own = _of_mist(MistFit(met, fit.key, record)) if record["tool"] == "mist" else {"settings": record["settings"]}
    return Info(
        tool=record["tool"],
        key=fit.key,
        version=record["scmist_version"],
        groupby=record.get("groupby", labels if isinstance(labels, str) else None),
        groups=record.get("groups", []),
        contrasts=fit.contrasts,
        pseudotime_key="pseudotime" if isinstance(time, list) else time,
        sample_key=record.get("sample_key"),
        covariates=record.get("covariates", []),
        flagged=status[status != OK],
        caveat=record.get("caveat"),
        inferred=record.get("inferred", []),
        **{"relative": own["settings"].get("adjust_global", False)} | own,
    )


def _of_mist(fit: MistFit) -> dict[str, Any]:
    stages, points = fit.record.get("time_labels", {"labels": [], "times": []}), fit.axis.points
    return {
        "settings": asdict(fit.settings) | {name: fit.record.get(name) for name in ("degree", "rank")},
        "relative": fit.relative,
        "effects": fit.record.get("effects", []),
        "stage_boundaries": fit.record["stage_boundaries"],
        "grid": fit.grid(101),
        "has_draws": fit.has("varm", "score_draws"),
        "time_labels": dict(zip(stages["labels"], stages["times"], strict=True)),
        "time_points": None if points is None else fit.clock.to_user(points),
        "branched": fit.branched,
    }
