"""How well and how fast tl.lead_lag times methylation against expression.

python benchmarks/lead_lag.py [accuracy] [no_single_time] [clocks] [speed]
"""

import numpy as np
import pandas as pd
from _common import least_seconds, run_sections, show
from anndata import AnnData
from mudata import MuData
from scipy import sparse
from simulators import cells

import scmist

QUIET = {"modality": "met", "n_jobs": 1, "progress": False}


def simulate(seed, **options):
    usual = {"n_cells": 2000, "n_features": 400, "depth": 8, "shape": "sharp switch", "cells": "beta"}
    return scmist.datasets.simulate_trajectory(**usual | options, changing=1, effect=(2, 3), lag=(0.05, 0.15), rng=seed)


def lags(mdata, **options):
    scmist.tl.mist(mdata, "pseudotime", **QUIET, **options)
    scmist.tl.lead_lag(mdata, **QUIET)
    return mdata["met"].var


def judge(var):
    timed = var.query("lead_lag_status == 'ok'")
    return {
        "timed": len(timed) / len(var),
        "median error": (timed["lead_lag_time"] - timed["true_lag"]).abs().median(),
        "coverage": timed["true_lag"].between(timed["lead_lag_lower"], timed["lead_lag_upper"]).mean(),
        "lags of 0 with p < 0.05": timed.query("true_lag == 0")["lead_lag_pvalue"].lt(0.05).mean(),
        "true lags with q < 0.05": var.query("true_lag != 0")["lead_lag_qvalue"].lt(0.05).mean(),
    }


def accuracy(n_seeds=3):
    settings = {
        "sharp switches": ({}, {}),
        "gentle switches": ({"shape": "gentle switch"}, {}),
        "500 cells": ({"n_cells": 500}, {}),
        "10,000 cells": ({"n_cells": 10_000}, {}),
        "all-or-none alleles": ({"cells": "alleles"}, {}),
        "6 donors": ({"n_donors": 6}, {"sample_key": "donor"}),
        "12 time points, gentle switches": ({"pseudotime": np.linspace(0, 1, 12), "shape": "gentle switch"}, {}),
    }
    rows = []
    for name, (simulation, options) in settings.items():
        figures = [judge(lags(simulate(seed, **simulation), **options)) for seed in range(n_seeds)]
        rows.append({"setting": name, **pd.DataFrame(figures).mean()})
    show(f"Lags of 0 and of 0.05 to 0.15, mean of {n_seeds} seeds", rows)


def no_single_time():
    shares = {
        shape: lags(simulate(0, shape=shape))["lead_lag_time"].notna().mean() for shape in ("pulse", "narrow pulse")
    }
    for gap in (0.2, 0.3):
        timed = [lags(cells.paired(seed, gap=gap))["lead_lag_time"].notna().mean() for seed in range(3)]
        shares[f"two steps, {gap} apart"] = np.mean(timed)
    show("Pairs that should have no lag", [{"shape": shape, "timed": share} for shape, share in shares.items()])


def clocks(n_seeds=5):
    def measure(seed, noise, lead):
        timed = lags(cells.paired(seed, noise=noise, lead=lead)).query("lead_lag_status == 'ok'")
        covered = timed["true_lag"].between(timed["lead_lag_lower"], timed["lead_lag_upper"])
        return {"mean lag": timed["lead_lag_time"].mean(), "coverage": covered.mean()}

    rows = [
        {"noise": noise, "true lag": lead, **pd.DataFrame([measure(s, noise, lead) for s in range(n_seeds)]).mean()}
        for noise, lead in ((0.05, 0.0), (0.1, 0.0), (0.1, 0.1))
    ]
    show(f"Methylation on a noisy clock, mean of {n_seeds} seeds", rows)


def seconds(n_cells, n_pairs, n_unpaired):
    mdata, rng = simulate(0, n_cells=n_cells, n_features=n_pairs), np.random.default_rng(0)
    rna = mdata["rna"]
    more = sparse.random(n_cells, n_unpaired, 0.1, "csr", np.float32, rng, lambda size: rng.geometric(0.5, size))
    var = pd.DataFrame(index=[*rna.var_names, *(f"unpaired_{i}" for i in range(n_unpaired))])
    mdata = MuData({"met": mdata["met"], "rna": AnnData(sparse.hstack([rna.X, more], "csr"), obs=rna.obs, var=var)})
    fit, lag = least_seconds(
        lambda: scmist.tl.mist(mdata, "pseudotime", **QUIET), lambda: scmist.tl.lead_lag(mdata, **QUIET)
    )
    return {"cells": n_cells, "pairs": n_pairs, "genes": len(var), "mist": fit, "lead_lag": lag, "ratio": lag / fit}


def speed():
    sizes = (2000, 400, 0), (2000, 100, 19_800), (2000, 2000, 16_000), (10_000, 2000, 16_000)
    show("CPU seconds", [seconds(*size) for size in sizes])


if __name__ == "__main__":
    run_sections(accuracy, no_single_time, clocks, speed)
