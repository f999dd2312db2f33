"""What a result of any method called, in one shape."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.stats import rankdata

from .._core.observations import OK, WEIGHED_DOWN
from .._core.reference import REST
from .._core.results import Stored, find_result
from .._dmcfb.stored import DmcfbFit
from .._enrichment.design import Calls, Origin
from .._genome.sites import Sites
from .._genome.stored import StoredRegions
from .._mist.stored import TRENDS_TOOL, MistFit
from .._scan.stored import StoredScan

TOOLS = ("mist", "markers", "dmrs", "scan")
EARLY = 0.15
"""The share of cells that show where a change along pseudotime starts."""


@dataclass(frozen=True)
class Called:
    """The calls of a `result`, which are features of `var` unless there are `regions`."""

    result: Stored
    fit: Stored
    """The run that read the counts."""
    calls: list[Calls]
    regions: pd.DataFrame | None = None
    sites: Sites | None = None
    """Those that were tested."""

    @property
    def is_search(self) -> bool:
        """Whether the regions were found, and not given."""
        return self.regions is not None and self.result.record["settings"].get("search", True)

    @property
    def rows(self) -> np.ndarray:
        """The observations that took part."""
        return _rows(self.fit)


def find_calls(adata: AnnData, key: str | None, max_qvalue: float, min_difference: float) -> Called:
    """Return what passes both thresholds in each contrast of a result."""
    key, tool = find_result(adata, key, *TOOLS, *[TRENDS_TOOL] * (key is not None))

    def calls(fit: Stored, contrast: str, qvalue: np.ndarray, change: np.ndarray, *, signed: bool = True) -> Calls:
        qvalue, change = np.asarray(qvalue, dtype=float), np.asarray(change, dtype=float)
        called = (qvalue <= max_qvalue) & ~(np.abs(change) < min_difference)
        return Calls(contrast, ~np.isnan(qvalue), called, change if signed else None, _origins(fit, contrast))

    if tool == TRENDS_TOOL:
        trends = Stored.of(adata, None, key, tool)
        fit, cluster = MistFit.of(adata, None, trends.record["fit_key"]), trends.var("cluster")
        tested = fit.var("qvalue").notna().to_numpy()
        members = {str(label): (cluster == label).to_numpy(bool) for label in cluster.cat.categories}
        return Called(
            trends, fit, [Calls(label, tested, own, None, _origins(fit, label)) for label, own in members.items()]
        )
    if tool == "mist":
        fit = MistFit.of(adata, None, key)
        return Called(fit, fit, [calls(fit, *each) for each in _mist_tests(fit)])
    if tool == "markers":
        markers = Stored.of(adata, None, key, tool)
        groups = zip(markers.groups, markers.varm("qvalue").T, markers.varm("difference").T, strict=True)
        return Called(markers, markers, [calls(markers, *each) for each in groups])

    found = StoredRegions.of(adata, None, key)
    run = StoredScan.of(adata, None, key) if tool == "scan" else DmcfbFit.of(adata, None, found.record["fit_key"])
    overall, every = found.record.get("overall"), []
    tables = {name: found.ranked(name) for name in [*found.contrasts, *filter(None, [overall])]}
    regions = pd.concat(tables.values(), ignore_index=True)
    # Given regions have a row in every contrast, and two contrasts may find the same one.
    place = regions.groupby(["chrom", "start", "end"], observed=True).ngroup().to_numpy()
    distinct = regions.iloc[np.unique(place, return_index=True)[1]]
    for name, table in tables.items():
        tests = np.full((len(distinct), 2), np.nan)
        tests[place[regions["contrast"] == name]] = table[["qvalue", "difference"]].to_numpy(float)
        every.append(calls(run, name, *tests.T, signed="direction" in table and name != overall))
    if isinstance(run, StoredScan):
        return Called(run, run, every, distinct, Sites.of(adata, run.selected()))
    return Called(found, run, every, distinct, Sites.of(adata, run.var("pvalue").notna().to_numpy()))


def _rows(fit: Stored) -> np.ndarray:
    """Return the observations that took part, and are still there. Formats 1 and 2 do not name them."""
    if not fit.has("obs", "status"):
        return np.arange(fit.adata.n_obs)
    return np.flatnonzero(fit.obs("status").isin([OK, WEIGHED_DOWN]))


def _origins(fit: Stored, contrast: str) -> list[Origin]:
    """Return the levels that a change may have started from.

    Between groups it is either side, since a reference is often just the first name in the alphabet.
    """
    rows = _rows(fit)
    for name in ("time", "pseudotime"):
        if fit.has("obs", name):
            return _along(fit.obs(name).to_numpy(float)[rows])
    if not fit.has("obs", "group"):  # Variable regions: the level of all cells may have been moved, or not.
        return [Origin.of(np.full(len(rows), each)) for each in (False, True)]
    group, names = fit.obs("group").to_numpy(dtype=object, na_value=None)[rows], np.array(fit.groups, dtype=object)
    signs = _signs(fit, contrast, names)
    return [Origin.of(pd.Series(group).isin(names[side]).to_numpy()) for side in (signs < 0, signs > 0)]


def _along(time: np.ndarray) -> list[Origin]:
    """Return the level of the early cells, one from before the first cell, and that of all, which is the most precise.

    Some changes are under way in the early cells, and fast ones bend. So the line through the other two levels is
    followed back by twice the early cells' mean rank, and the true start lies between its end and theirs.
    """
    early, rank = time <= np.nanquantile(time, EARLY), rankdata(time, nan_policy="omit")
    back, gap = 2 * (rank[early].mean() - np.nanmin(rank)), np.nanmean(rank) - rank[early].mean()
    origins = Origin.of(early), Origin.of(early, back / gap if gap > 0 else 0.0), Origin.of(np.ones(len(time)))
    return list(dict.fromkeys(origins))


def _signs(fit: Stored, contrast: str, names: np.ndarray) -> np.ndarray:
    """Return which side of a contrast each group is on. A test of any difference sets the first against the rest."""
    if isinstance(fit, DmcfbFit) and contrast in fit.contrasts:
        return fit.weights[fit.contrasts.index(contrast)]
    if not isinstance(fit, DmcfbFit | StoredScan):  # Markers go by their group.
        contrast = f"{contrast} vs {fit.record.get('settings', {}).get('reference', REST)}"
    for own in names:
        for other in [*names, REST]:
            if contrast == f"{own} vs {other}":
                return np.where(names == own, 1, -1 * ((names == other) | (other not in names)))
    return np.where(names == names[0], -1, 1)


def _mist_tests(fit: MistFit) -> list[tuple[str, np.ndarray, np.ndarray]]:
    """Return each contrast's name, q-values and changes. One curve goes by the name of its pseudotime."""
    qvalue, change = (fit.var(name).to_numpy() for name in ("qvalue", "change"))
    if len(fit.groups) == 1:
        return [(str(fit.record["pseudotime_key"]), qvalue, change)]
    if len(fit.contrasts) == 1:  # Of two lineages, each feature has the one that departs first.
        return [(fit.contrasts[0], qvalue, np.where(fit.var("contrast") == fit.contrasts[0], change, -change))]
    return list(zip(fit.contrasts, fit.varm("pair_qvalue").T, fit.varm("pair_change").T, strict=True))
