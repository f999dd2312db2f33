"""From counts to types and an order with no RNA, and the tests on those.

python benchmarks/methylation_alone.py [workflow] [mist] [scan] [markers] [doublets] [timing] [speed]
"""

from functools import partial

import numpy as np
import pandas as pd
import scanpy as sc
from _common import least_seconds, run_sections, show
from scipy.stats import spearmanr
from simulators import methylomes
from sklearn.metrics import adjusted_rand_score, roc_auc_score

from scmist import get, pp, tl

SEEDS = range(5)
DPT = "dpt_pseudotime"


def embedded(adata, **options):
    pp.pca(adata, n_jobs=1, **options)
    sc.pp.neighbors(adata, transformer="sklearn")
    return adata


def ordered(adata, **options):
    """Add DPT, from the middle one of the first 3% of the cells, as the first component orders them."""
    early = np.argsort(embedded(adata, **options).obs["true_time"].to_numpy())[: adata.n_obs * 3 // 100]
    adata.uns["iroot"] = early[np.argsort(adata.obsm["X_pca"][early, 0])[len(early) // 2]]
    sc.tl.diffmap(adata)
    sc.tl.dpt(adata)
    return adata


def clustered(adata, resolution=0.3, **options):
    sc.tl.leiden(embedded(adata, **options), resolution=resolution, flavor="igraph", n_iterations=2)
    return adata


def mean_of(rows):
    return pd.DataFrame(rows).mean().round(3).to_dict()


def workflow():
    def agreement(adata, **options):
        if "true_time" in adata.obs:
            return spearmanr(ordered(adata, **options).obs[DPT], adata.obs["true_time"])[0]
        return adjusted_rand_score(clustered(adata, **options).obs["leiden"], adata.obs["true_type"])

    trajectory, weak, plates = methylomes.trajectory, {"changing": 0.05, "size": (0.8, 1.5)}, {"covariates": "plate"}
    cases = {
        "trajectory": (trajectory, {}),
        "trajectory, genome gains 2 logits": (partial(trajectory, drift=2), {}),
        "trajectory, plates as a covariate": (partial(trajectory, plate_sd=0.4), plates),
        "weak trajectory": (partial(trajectory, **weak), {}),
        "weak trajectory, genome gains 2 logits": (partial(trajectory, drift=2, **weak), {}),
        "types": (methylomes.types, {}),
        "types, plates as a covariate": (partial(methylomes.types, plate_sd=0.4), plates),
        "types in CH": (methylomes.non_cg, {}),
    }
    rows = []
    for name, (simulate, options) in cases.items():
        runs = []
        for adata in map(simulate, SEEDS):
            kept = agreement(adata, adjust_global=False, **options)
            runs.append({"default": agreement(adata, **options), "adjust_global=False": kept})
            runs[-1]["n_signal"] = adata.uns["pca"]["n_signal"]
        rows.append({"data": name} | mean_of(runs))
    show("Spearman's correlation with the true time, or the adjusted Rand index", rows)


def mist():
    rows, times = [], {"true": ("true_time", None), "DPT as it is": (DPT, False), "DPT held out": (DPT, None)}
    for name, options in {"none": {"n_cells": 1500, "changing": 0}, "weak": {"size": (0.8, 1.5)}}.items():
        studies = [ordered(methylomes.trajectory(seed, n_features=2000, **options)) for seed in SEEDS]
        for label, (key, inferred_from) in times.items():
            runs = []
            for adata in studies:
                tl.mist(adata, key, inferred_from=inferred_from, n_draws=10, n_jobs=1)
                var, called = adata.var, adata.var["mist_qvalue"] < 0.05
                runs.append({"nulls below 0.05": (var["mist_pvalue"][~var["true_change"]] < 0.05).mean()})
                runs[-1] |= {"sensitivity": called[var["true_change"]].mean(), "calls": called.sum()}
                runs[-1]["false"] = (called & ~var["true_change"]).sum() / max(called.sum(), 1)
            rows.append({"trajectory": name, "time": label} | mean_of(runs))
    show("mist", rows)


def scan():
    runs = {}
    for changing in (0.5, 0):
        for seed in SEEDS[:3]:
            sites = methylomes.sites(seed, changing=changing)
            tl.scan(sites, key_added="variable", n_jobs=1)
            regions = ordered(pp.count_regions(sites, get.dmr_table(sites, key="variable")))
            sites.obs["t"], truth = regions.obs[DPT], sites.uns["truth"].query("changes")
            times = {"true": ("true_time", False), "DPT as it is": ("t", False), "DPT held out": ("t", regions)}
            for label, (key, inferred_from) in times.items():
                tl.scan(sites, key, inferred_from=inferred_from, n_jobs=1)
                hits = methylomes.overlaps(get.dmr_table(sites, key="scan", max_qvalue=0.05), truth)
                found, false = (
                    hits.any(axis=0).sum() / max(len(truth), 1),
                    (~hits.any(axis=1)).sum() / max(len(hits), 1),
                )
                runs.setdefault((len(truth), label), []).append({"found": found, "false": false, "calls": len(hits)})
    show("The scan", [{"true regions": n, "time": label} | mean_of(own) for (n, label), own in runs.items()])


def markers():
    def judged(adata, key="true_type", **options):
        tl.markers(adata, key, n_jobs=1, **options)
        table, truth = get.marker_table(adata), adata.var["true_type"].astype(object)
        kind = pd.crosstab(adata.obs[key].astype(str), adata.obs["true_type"]).idxmax(axis=1)
        marks = truth[table["feature"]].to_numpy()
        is_null, is_own = pd.isna(marks), marks == kind[table["group"].astype(str)].to_numpy()
        called, specific = table["qvalue"] <= 0.05, table["specific"]
        return {
            "nulls below 0.05": (table["pvalue"][is_null] < 0.05).mean(),
            "calls": called.sum(),
            "false": (called & is_null).sum() / max(called.sum(), 1),
            "specific: sensitivity": (specific & is_own).sum() / truth.count() if truth.count() else np.nan,
            "specific: false": (specific & is_null).sum() / max(specific.sum(), 1),
        }

    types, donors, plate = methylomes.types, methylomes.donors, {"covariates": "plate"}
    cases = {
        "five types on plates": lambda s: judged(types(s, plate_sd=0.4), **plate),
        "the same, by Leiden": lambda s: judged(clustered(types(s, plate_sd=0.4), **plate), "leiden", **plate),
        "one type, by Leiden at 1.5": lambda s: judged(clustered(types(s, shares=[1]), 1.5), "leiden"),
        "five types in CH": lambda s: judged(methylomes.non_cg(s)),
        "2 donors with both types": lambda s: judged(donors(s, 2, nested=False), sample_key="donor"),
        "3 donors against 3": lambda s: judged(donors(s, 6, nested=True), sample_key="donor"),
        "the same without sample_key": lambda s: judged(donors(s, 6, nested=True)),
    }
    show("Markers", [{"data": name} | mean_of(map(run, SEEDS)) for name, run in cases.items()])


def doublets():
    runs = []
    for adata in map(methylomes.with_doublets, SEEDS):
        pp.doublets(adata, n_jobs=1)
        truth, flagged = adata.obs["true_doublet"], adata.obs["predicted_doublet"]
        runs.append({"AUC": roc_auc_score(truth, adata.obs["doublet_score"])})
        runs[-1] |= {"doublets flagged": flagged[truth].mean(), "others flagged": flagged[~truth].mean()}
    show("Doublets", [mean_of(runs)])


def timing():
    runs = {}
    for seed in SEEDS:
        adata = ordered(methylomes.trajectory(seed, n_features=1500, size=(2, 3), width=(0.02, 0.04), depth=4))
        for key in ("true_time", DPT):
            tl.mist(adata, key, mask_var="true_change", n_jobs=1)
            var, time = adata.var.query("mist_qvalue < 0.01"), adata.obs[key]
            lower, upper = var["mist_fastest_time_lower"], var["mist_fastest_time_upper"]
            at = time.quantile([(adata.obs["true_time"] < each).mean() for each in var["true_time"]]).to_numpy()
            row = {"cells below 0.05": (time < 0.05).mean(), "wider than half the axis": (upper - lower > 0.5).mean()}
            runs.setdefault(key, []).append(row | {"covered": ((lower <= at) & (at <= upper)).mean()})
    show("Intervals of fastest_time", [{"time": key} | mean_of(own) for key, own in runs.items()])


def speed():
    adata, rows = ordered(methylomes.trajectory(0, 2000, 10_000)), []
    calls = {
        "pp.pca": partial(pp.pca, adata, key_added="again"),
        "pp.doublets": partial(pp.doublets, adata),
        "tl.mist": partial(tl.mist, adata, "true_time"),
        "tl.mist, held out": partial(tl.mist, adata, DPT),
    }
    for n in (5, 50, 200):
        adata.obs[f"of {n}"] = pd.Categorical(np.arange(adata.n_obs) % n)
        calls[f"tl.markers, {n} groups"] = partial(tl.markers, adata, f"of {n}")
    for name, call in calls.items():
        rows.append({"call": name, "CPU time (s)": least_seconds(partial(call, n_jobs=1), repeats=1)[0]})
    show("2,000 cells by 10,000 features", rows)


if __name__ == "__main__":
    run_sections(workflow, mist, scan, markers, doublets, timing, speed)
