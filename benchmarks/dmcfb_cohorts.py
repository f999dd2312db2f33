"""Cohorts with failed conversion, mixed cell types and bad samples: simulated, and real."""

import numpy as np
import pandas as pd
from _common import least_seconds, run_sections, show
from _dmcfb import fit, public_cohort
from simulators.cohorts import diluted, hardly_methylated, judged, mixed, unconverted, with_fault

import scmist

SEEDS = range(1, 11)
QUIET = {"n_jobs": 1, "progress": False}


def mean(name, rows):
    return {"data": name, **pd.DataFrame(rows).mean()}


def named(figures, suffix):
    return {name + suffix: value for name, value in figures.items()}


def conversion():
    cases = {
        "0.5% in controls, 3% in cases": lambda seed: unconverted(seed),
        "the other way round": lambda seed: unconverted(seed, (0.03, 0.005)),
        "and three islands in ten gain": lambda seed: unconverted(seed, gained=0.3),
        "3 against 12": lambda seed: unconverted(seed, sizes=(3, 12)),
        "4 reads": lambda seed: unconverted(seed, depth=4),
        "4,000 CpGs": lambda seed: unconverted(seed, n_sites=4000),
        "equal conversion; six islands in ten gain": lambda seed: unconverted(seed, (0.005, 0.005), gained=0.6),
        "an insect": lambda seed: hardly_methylated(seed, "insect"),
        "CHH, doubled everywhere": lambda seed: hardly_methylated(seed, "CHH"),
    }

    def both(adata):
        return judged(fit(adata)) | named(judged(fit(adata, adjust_conversion=False)), ", uncorrected")

    show("Conversion", [mean(name, [both(draw(seed)) for seed in SEEDS]) for name, draw in cases.items()])


def factors():
    groups = {"design": "~ group", "term": "group"}
    cases = {
        "20 against 20, confounding 0.6": ({}, groups),
        "confounding 0": ({"confounding": 0}, groups),
        "6 against 6": ({"n": 12}, groups),
        "20 pairs": ({"design": "pairs"}, groups | {"sample_key": "subject"}),
        "8 pairs": ({"design": "pairs", "n": 16}, groups | {"sample_key": "subject"}),
        "40 samples, by age": ({"design": "age"}, {"design": "~ age", "term": "age"}),
    }

    def three(adata, study):
        def adjusted(key):
            return judged(fit(adata, **study | {"design": f"{study['design']} + {key}"}))

        row = {"false, unadjusted": judged(fit(adata, **study))["false"]} | named(
            adjusted("true_shares"), ", true shares"
        )
        try:
            scmist.pp.hidden_factors(adata, **study, **QUIET)
        except ValueError:
            return {"refused": 1} | row
        return {"refused": 0, "factors": adata.obsm["hidden_factors"].shape[1]} | adjusted("hidden_factors") | row

    rows = [mean(name, [three(mixed(seed, **how), study) for seed in SEEDS]) for name, (how, study) in cases.items()]
    show("Hidden factors", rows)


def statuses(adata, groupby="group"):
    scmist.tl.check_samples(adata, groupby, **QUIET)
    return adata.obs["check_status"].to_numpy(dtype=str)


def checks():
    rows = []
    cases = {"6 against 6": {}, "3 against 3": {"sizes": 3}, "4 reads": {"depth": 4}, "3,000 CpGs": {"n_sites": 3000}}
    for name, how in cases.items():
        row, n_wrong = {"data": name}, 0
        for fault in (None, "outlier", "other group", "duplicate"):
            found = np.array([statuses(with_fault(seed, fault, **how)) for seed in SEEDS])
            n_planted = {None: 0, "duplicate": 2}.get(fault, 1)
            n_wrong += np.count_nonzero(found[:, n_planted:] != "ok")
            row |= {fault: np.count_nonzero((found[:, :n_planted] == fault).all(axis=1))} if fault else {}
        rows.append(row | {"clean samples flagged": n_wrong})
    show("Sample checks", rows)
    pure = [statuses(diluted(seed, [0.2] * 5 + [1]))[-1] == "ok" for seed in SEEDS]
    show("One pure tumour among five diluted", [{"left ok": sum(pure)}])


def intervals():
    def coverage(adata, regions, max_qvalue):
        scmist.tl.dmrs(adata, regions)
        table, truth = scmist.get.dmr_table(adata, max_qvalue=max_qvalue), adata.var["true_difference"].to_numpy()
        means = [truth[a:b].mean() for a, b in np.searchsorted(adata.var["start"].to_numpy(), table[["start", "end"]])]
        return ((table["lower"] <= means) & (means <= table["upper"])).mean()

    rows = []
    for seed in SEEDS:
        adata = fit(scmist.datasets.simulate_cohort(20_000, rng=seed))
        true = adata.var.query("true_region >= 0").groupby("true_region").agg({"start": "min", "end": "max"})
        tiles = scmist.io.make_windows({"chr1": int(adata.var["end"].max())}, 5000)
        sets = {"called": (None, 0.05), "true": (true.assign(chrom="chr1"), 1), "tiles of 5 kb": (tiles, 1)}
        rows.append({name: coverage(adata, *how) for name, how in sets.items()})
    show("Intervals of regions", [mean("6 against 6", rows)])


def real():
    rows = []
    for name, column, study in (("apl", "group", {}), ("ageing", "age_months", {"design": "~ group"})):
        adata = public_cohort(name, column)[0]
        if study:
            adata.obs["group"] = adata.obs["group"].astype(float)
        calls = [(fit(adata, adjust_conversion=on, **study).var["dmcfb_qvalue"] < 0.05).sum() for on in (False, True)]
        row = {"cohort": name, "sites, uncorrected": calls[0], "sites": calls[1]}
        row["most corrected"] = adata.obs["dmcfb_nonconversion"].max()
        row["flagged"] = np.count_nonzero(statuses(adata, None if study else "group") != "ok")
        try:
            scmist.pp.hidden_factors(adata, design="~ group", **QUIET)
            row["factors"] = adata.obsm["hidden_factors"].shape[1]
            adjusted = fit(adata, design="~ group + hidden_factors", term="group")
            row["sites, with them"] = (adjusted.var["dmcfb_qvalue"] < 0.05).sum()
        except ValueError as error:
            row["factors"] = str(error).partition(".")[0]
        rows.append(row)
    show("Real cohorts", rows)

    apl, n_found = public_cohort("apl", "group")[0], 0
    codes, labels = apl.obs["group"].cat.codes.to_numpy(), apl.obs["group"].cat.categories
    for is_wrong in np.eye(apl.n_obs, dtype=bool):
        apl.obs["group"] = labels[codes ^ is_wrong]
        n_found += np.array_equal(statuses(apl), np.where(is_wrong, "other group", "ok"))
    show("Each of APL's ten labels made wrong in turn", [{"found, and nothing else": n_found}])


def speed():
    rows = []
    for n_sites, n_samples in ((1_000_000, 12), (100_000, 400)):
        adata = mixed(1, n=n_samples, n_sites=n_sites)
        tools = {"`tl.check_samples`": scmist.tl.check_samples, "`pp.hidden_factors`": scmist.pp.hidden_factors}
        seconds = least_seconds(*(lambda f=f, x=adata: f(x, "group", **QUIET) for f in tools.values()), repeats=2)
        rows.append({"CpGs": n_sites, "samples": n_samples} | dict(zip(tools, seconds, strict=True)))
    show("CPU seconds", rows)


if __name__ == "__main__":
    run_sections(conversion, factors, checks, intervals, real, speed)
