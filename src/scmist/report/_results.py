"""What the report says of each kind of result."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from .. import get, pl
from .._core.access import Data, modality_of
from .._core.text import listing
from ..get._findings import Findings
from ._page import MAX_DRAWN, Figure, Section, Table

N_CONTRASTS, N_CURVES, N_LOCI = 4, 6, 3
"""How many of each are drawn."""
CALIBRATION = (
    "P-values against those of chance. Findings lift the right end off the diagonal. If all points leave it, either "
    "much of the genome changes, or something besides what was tested does."
)


@dataclass(frozen=True)
class View:
    """One result, as the report is to show it."""

    data: Data
    modality: str | None
    key: str
    result: pd.Series
    """Its row of `get.results`."""
    max_qvalue: float
    max_rows: int

    def read(self, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
        """Call a function of `get` or `pl` on the result."""
        return function(self.data, *args, key=self.key, modality=self.modality, **options)

    def figure(self, name: str, caption: str, function: Callable[..., Any], *args: Any, **options: Any) -> Figure:
        """Draw the result with a function of `pl`."""
        return Figure.of(name, caption, partial(self.read, function, *args, **options))

    def calls(self, name: str, caption: str, function: Callable[..., Any], *args: Any, **options: Any) -> Figure:
        """Draw it with one that marks the calls."""
        return self.figure(name, caption, function, *args, max_qvalue=self.max_qvalue, **options)

    def table(self, table: pd.DataFrame, function: str, n_rows: int | None = None) -> Table:
        """Cut a table, which the `function` of `get` gives whole."""
        return Table.of(table, f"scmist.get.{function}", self.max_rows, n_rows)

    def counted(self, qvalues: Any, what: str) -> str:
        """Say how many tests are calls."""
        n_called, n_tested = np.count_nonzero(qvalues <= self.max_qvalue), np.count_nonzero(qvalues >= 0)
        return f"{n_called:,} of {n_tested:,} {what} have q ≤ {self.max_qvalue:g}."


def result_section(view: View) -> Section:
    """Describe a result. One that can no longer be read, as when its fit was replaced, says so."""
    tool = view.result["tool"]
    title, describe = SECTIONS.get(tool, (tool, _unknown))
    try:
        section = describe(view)
    except (ValueError, KeyError) as error:
        section = Section("", "This result cannot be read.", warnings=[str(error.args[0])])
    section.title = title if view.key in DEFAULT_KEYS else f"{title} ({view.key})"
    section.warnings[:0] = view.result["warnings"]
    return section


def _unknown(view: View) -> Section:
    return Section("", f"Its settings are under Methods, and its values in uns[{view.key!r}].")


def _fit_facts(view: View) -> dict[str, str]:
    """Say what a fit compared, and whom it left out."""
    fit = view.read(get.info)
    facts = {
        "Along": fit.pseudotime_key,
        "Compared": listing(fit.contrasts, 10) if len(fit.groups) > 1 or not fit.pseudotime_key else "",
        "Replicates": fit.sample_key or ("Each sample" if fit.tool == "dmcfb" else "Each cell"),
        "Allowed for": ", ".join([*fit.covariates, *["the genome-wide level"] * fit.relative]),
    }
    for status, names in fit.flagged.groupby(fit.flagged, observed=True).groups.items():
        label = "Weighed down" if status == "weighed down" else f"Left out ({status})"
        facts[label] = f"{len(names):,}: {listing(names, 10)}"
    return {name: text for name, text in facts.items() if text}


def _overview(view: View, calibrated: View | None = None) -> list[Figure]:
    """Draw the calibration, the sizes of the changes and their places."""
    fit, caption = view.read(get.info), "The size of each change against its significance. Calls are coloured."
    contrasts = None if fit.tool == "mist" else fit.contrasts[:N_CONTRASTS]
    if contrasts and len(fit.contrasts) > N_CONTRASTS:
        caption += f" Only the first {N_CONTRASTS} of {len(fit.contrasts)} contrasts are drawn."
    figures = [
        (calibrated or view).calls("Calibration", CALIBRATION, pl.pvalues),
        view.calls("Overview", caption, pl.volcano, contrast=contrasts),
    ]
    if "chrom" in modality_of(view.data, view.modality).var.columns:
        figures.append(view.calls("Along the genome", "Each test at its place.", pl.genome))
    return figures


def _mist(view: View) -> Section:
    table, facts, figures = view.read(get.dm_table), _fit_facts(view), _overview(view)
    if len(untested := table["status"][table["status"] != "ok"]):
        counts = untested.astype(object).value_counts()
        facts["Features without a test"] = "; ".join(f"{n:,} {status}" for status, n in counts.items())
    if top := list(table.index[table["qvalue"] <= view.max_qvalue]):
        heat = "The fitted levels of the top calls along pseudotime, sorted by when they change."
        curves = (
            "Points are cells, and lines are fitted levels with 95% bands. A line breaks where cells are too few. "
            "Dotted lines part the stages, in each of which cells have their own variance."
        )
        figures += [view.calls("Timing", heat, pl.heatmap, n_features=min(len(top), 40))]
        figures += [view.figure("Top findings", curves, pl.trajectory, top[:N_CURVES])]
    return Section(
        "", view.counted(table["qvalue"], "tested features"), facts, [], figures, view.table(table, "dm_table")
    )


def _regions(view: View) -> Section:
    table, figures = view.read(get.dmr_table), []
    called = table[table["qvalue"] <= view.max_qvalue]
    if table["pvalue"].notna().any():
        figures += _overview(view)
    if len(called):
        caption = "The observed levels of the strongest regions."
        figures.append(view.calls("Top regions", caption, pl.heatmap, n_features=min(len(called), 40)))
    fit = replace(view, key=view.result["fit_key"] or view.key)
    for _, row in called.drop_duplicates(["chrom", "start"]).head(N_LOCI).iterrows():
        place, padding = f"{row['chrom']}:{row['start']:,}-{row['end']:,}", max(int(row["end"] - row["start"]), 1000)
        figures.append(fit.calls(place, "Levels around the region, above the calls.", pl.locus, row, padding=padding))
        if view.result["tool"] == "dmrs":
            figures.append(fit.figure(place, "Its level in each sample.", pl.region, row))
    summary = view.counted(table["qvalue"], "regions that were tested")
    return Section("", summary, _fit_facts(view), [], figures, view.table(table, "dmr_table"))


def _sites(view: View) -> Section:
    """Count all sites, but table and draw only the strongest and a sample, since a genome has too many."""
    adata, fit = modality_of(view.data, view.modality), Findings.of(view.data, view.modality, view.key, "dmcfb").fit
    log_q, step = fit.varm("log10_qvalue"), adata.n_vars // MAX_DRAWN + 1
    n_called, n_tested = (log_q <= np.log10(view.max_qvalue + 1e-300)).sum(axis=0), np.count_nonzero(~np.isnan(log_q))
    strength = np.nan_to_num(np.fmax.reduce(np.abs(fit.varm("z")), axis=1))

    def strongest(n: int) -> np.ndarray:
        return np.sort(np.argpartition(strength, max(len(strength) - n, 0))[-n:])

    def on(sites: np.ndarray) -> View:
        return view if len(sites) == adata.n_vars else replace(view, data=adata[:, sites], modality=None)

    sample, n_strong = np.arange(0, adata.n_vars, step), MAX_DRAWN // 5
    drawn, facts = on(np.union1d(sample, strongest(n_strong))), _fit_facts(view)
    figures = _overview(drawn, calibrated=on(sample))
    if step > 1:
        facts["Drawn"] = (
            f"One site in {step} and, but for the calibration, the {n_strong:,} strongest. Legends count those."
        )
    if len(n_called) > 1:
        facts["Calls"] = "; ".join(f"{contrast}: {n:,}" for contrast, n in zip(fit.contrasts, n_called, strict=True))
    if n_called.any():
        caption = "Each sample's level at the strongest sites."
        figures.append(drawn.calls("Top sites", caption, pl.heatmap, n_features=min(int(n_called.sum()), 40)))
    table = on(strongest(view.max_rows)).read(get.dmc_table).dropna(subset="pvalue")
    table = table.iloc[np.argsort(-table["z"].abs().to_numpy(), kind="stable")]
    summary = f"{n_called.sum():,} of {n_tested:,} tests of sites have q ≤ {view.max_qvalue:g}."
    return Section("", summary, facts, [], figures, view.table(table, "dmc_table", int(n_tested)))


def _markers(view: View) -> Section:
    table, facts = view.read(get.marker_table), _fit_facts(view)
    rank = table.groupby("group", observed=True).cumcount().to_numpy()
    n_per_group = int(np.clip(60 // max(table["group"].nunique(), 1), 1, 10))
    figures = [
        view.calls("Calibration", CALIBRATION, pl.pvalues),
        view.calls("Top markers", "The best of each group, in all groups.", pl.markers, n_per_group=n_per_group),
    ]
    summary = (
        view.counted(table["qvalue"], "tests") + f" {table['specific'].sum():,} set a group apart from every other."
    )
    # The groups take turns, so that the cut spares none.
    return Section("", summary, facts, [], figures, view.table(table.iloc[rank.argsort(kind="stable")], "marker_table"))


def _enrichment(view: View) -> Section:
    table = view.read(get.enrichment_table)
    figures = [
        view.calls("Calibration", CALIBRATION, pl.pvalues),
        view.calls("Top sets", "How many times as often as expected a set holds a call.", pl.enrichment),
    ]
    return Section(
        "", view.counted(table["qvalue"], "tests of sets"), {}, [], figures, view.table(table, "enrichment_table")
    )


def _links(view: View) -> Section:
    table, figures = view.read(get.link_table), [view.calls("Calibration", CALIBRATION, pl.pvalues)]
    for gene in table["gene"][table["qvalue"] <= view.max_qvalue].unique()[:N_LOCI]:
        figures.append(view.calls(gene, "The regions near it, by their correlation. Arcs mark links.", pl.link, gene))
    return Section("", view.counted(table["qvalue"], "pairs"), {}, [], figures, view.table(table, "link_table"))


def _lags(view: View) -> Section:
    table = view.read(get.lead_lag_table)
    counts = table["status"][table["status"] != "ok"].astype(object).value_counts()
    facts = {"Pairs without a lag": "; ".join(f"{n:,} {status}" for status, n in counts.items())} if len(counts) else {}
    figures = [
        view.calls("Calibration", CALIBRATION, pl.pvalues),
        view.calls("Overview", "Each pair by its two times. Above the diagonal, methylation moves first.", pl.lead_lag),
    ]
    return Section(
        "", view.counted(table["qvalue"], "timed pairs"), facts, [], figures, view.table(table, "lead_lag_table")
    )


def _checks(view: View) -> Section:
    table = view.read(get.samples).table.rename_axis("sample")
    flagged = table["status"][table["status"] != "ok"]
    facts = {
        str(status).capitalize(): listing(names, 20)
        for status, names in flagged.groupby(flagged, observed=True).groups.items()
    }
    caption = "Depth, conversion, the samples' likeness, and the columns that go with it. Flagged samples are in bold."
    summary, figure = (
        f"{len(flagged):,} of {len(table):,} samples are flagged.",
        view.figure("Overview", caption, pl.samples),
    )
    return Section("", summary, facts, [], [figure], view.table(table, "samples"))


def _trends(view: View) -> Section:
    n_clusters = view.read(get.trends)["cluster"].nunique()
    figure = view.figure("Overview", "The mean curve of each cluster, and a band that holds 80% of them.", pl.trends)
    return Section("", f"The changing features fall into {n_clusters} clusters by their shape.", figures=[figure])


def _scores(view: View) -> Section:
    table = view.read(get.dm_table)
    return Section("", "The curves of mist, ranked by another score.", table=view.table(table, "dm_table"))


SECTIONS: dict[str, tuple[str, Callable[[View], Section]]] = {
    "check_samples": ("Sample checks", _checks),
    "mist": ("Change along pseudotime", _mist),
    "scan": ("Regions from a scan of the genome", _regions),
    "markers": ("Markers", _markers),
    "dmcfb": ("Differences at single CpGs", _sites),
    "dmrs": ("Differentially methylated regions", _regions),
    "enrich": ("Enrichment", _enrichment),
    "link": ("Links to genes", _links),
    "lead_lag": ("What moves first", _lags),
    "cluster_trends": ("Clusters of trends", _trends),
    "dm_score": ("Further scores", _scores),
}
DEFAULT_KEYS = {*SECTIONS, "check", "enrichment", "trends"}
