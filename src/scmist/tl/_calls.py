"""What a result of any method called, in one shape."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.observations import OK, WEIGHED_DOWN
from .._core.results import Stored, find_result
from .._dmcfb.stored import DmcfbFit
from .._enrichment.design import Calls
from .._genome.sites import Sites
from .._genome.stored import StoredRegions
from .._mist.stored import TRENDS_TOOL, MistFit
from .._scan.stored import StoredScan

TOOLS = ("mist", "markers", "dmrs", "scan")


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
        """The observations that took part, and are still there. Formats 1 and 2 do not name them."""
        if not self.fit.has("obs", "status"):
            return np.arange(self.fit.adata.n_obs)
        return np.flatnonzero(self.fit.obs("status").isin([OK, WEIGHED_DOWN]))


def find_calls(adata: AnnData, key: str | None, max_qvalue: float, min_difference: float) -> Called:
    """Return what passes both thresholds in each contrast of a result."""
    key, tool = find_result(adata, key, *TOOLS, *[TRENDS_TOOL] * (key is not None))

    def calls(contrast: str, qvalue: np.ndarray, change: np.ndarray, *, signed: bool = True) -> Calls:
        qvalue, change = np.asarray(qvalue, dtype=float), np.asarray(change, dtype=float)
        called = (qvalue <= max_qvalue) & ~(np.abs(change) < min_difference)
        return Calls(contrast, ~np.isnan(qvalue), called, change if signed else None)

    if tool == TRENDS_TOOL:
        trends = Stored.of(adata, None, key, tool)
        fit, cluster = MistFit.of(adata, None, trends.record["fit_key"]), trends.var("cluster")
        tested = fit.var("qvalue").notna().to_numpy()
        members = {str(label): (cluster == label).to_numpy(bool) for label in cluster.cat.categories}
        return Called(trends, fit, [Calls(label, tested, own, None) for label, own in members.items()])
    if tool == "mist":
        fit = MistFit.of(adata, None, key)
        return Called(fit, fit, [calls(*each) for each in _mist_tests(fit)])
    if tool == "markers":
        markers = Stored.of(adata, None, key, tool)
        groups = zip(markers.groups, markers.varm("qvalue").T, markers.varm("difference").T, strict=True)
        return Called(markers, markers, [calls(*each) for each in groups])

    found = StoredRegions.of(adata, None, key)
    overall, every = found.record.get("overall"), []
    tables = {name: found.ranked(name) for name in [*found.contrasts, *filter(None, [overall])]}
    regions = pd.concat(tables.values(), ignore_index=True)
    # Given regions have a row in every contrast, and two contrasts may find the same one.
    place = regions.groupby(["chrom", "start", "end"], observed=True).ngroup().to_numpy()
    distinct = regions.iloc[np.unique(place, return_index=True)[1]]
    for name, table in tables.items():
        tests = np.full((len(distinct), 2), np.nan)
        tests[place[regions["contrast"] == name]] = table[["qvalue", "difference"]].to_numpy(float)
        every.append(calls(name, *tests.T, signed="direction" in table and name != overall))
    if tool == "scan":
        scan = StoredScan.of(adata, None, key)
        return Called(scan, scan, every, distinct, Sites.of(adata, scan.selected()))
    cohort = DmcfbFit.of(adata, None, found.record["fit_key"])
    return Called(found, cohort, every, distinct, Sites.of(adata, cohort.var("pvalue").notna().to_numpy()))


def _mist_tests(fit: MistFit) -> list[tuple[str, np.ndarray, np.ndarray]]:
    """Return each contrast's name, q-values and changes. One curve goes by the name of its pseudotime."""
    qvalue, change = (fit.var(name).to_numpy() for name in ("qvalue", "change"))
    if len(fit.groups) == 1:
        return [(str(fit.record["pseudotime_key"]), qvalue, change)]
    if len(fit.contrasts) == 1:  # Of two lineages, each feature has the one that departs first.
        return [(fit.contrasts[0], qvalue, np.where(fit.var("contrast") == fit.contrasts[0], change, -change))]
    return list(zip(fit.contrasts, fit.varm("pair_qvalue").T, fit.varm("pair_change").T, strict=True))
