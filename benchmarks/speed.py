"""CPU time of tl.mist on one core: `python benchmarks/speed.py [beside_mgcv] [groups]`."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from _common import least_seconds, run_r, run_sections, show
from anndata import AnnData

import scmist
from scmist.datasets import simulate_trajectory


def mgcv_seconds(adata):
    cell, feature = np.nonzero(adata.layers["total"])
    table = pd.DataFrame({"feature": feature, "pseudotime": adata.obs["pseudotime"].to_numpy()[cell]})
    with tempfile.TemporaryDirectory() as folder:
        counts = {name: adata.layers[name][cell, feature] for name in ("methylated", "total")}
        table.assign(**counts).to_csv(Path(folder, "cells.csv"))
        return run_r("mgcv.R", Path(folder, "cells.csv"))


def plated(n_cells, n_features, n_groups):
    adata = simulate_trajectory(n_cells, n_features, n_groups=n_groups)
    adata.obs["plate"] = np.random.default_rng(0).choice(list("abcd"), n_cells)
    return adata


def beside_mgcv():
    adata = simulate_trajectory(4000, 1000)
    peer = mgcv_seconds(adata[:, :100])
    rows = [{"method": "mgcv `bam`", "ms per feature": 1000 * peer}]
    runs = {
        "scmist, from levels": (AnnData(adata.X, obs=adata.obs), {}),
        "scmist, from counts": (adata, {}),
        "scmist, the paper's model from counts": (adata, {"degree": 4, "likelihood": "binomial"}),
        'scmist, from counts, `method="exact"`': (adata[:, :10].copy(), {"method": "exact"}),
        "scmist, two groups": (simulate_trajectory(4000, 1000, n_groups=2), {"groupby": "group"}),
        "scmist, two groups on four plates": (plated(4000, 1000, 2), {"groupby": "group", "covariates": "plate"}),
        "scmist, two groups of 5 donors": (
            simulate_trajectory(4000, 1000, n_groups=2, n_donors=5),
            {"groupby": "group", "sample_key": "donor"},
        ),
    }
    for name, (data, options) in runs.items():
        run = partial(scmist.tl.mist, data, "pseudotime", n_jobs=1, progress=False, **options)
        own = least_seconds(run)[0] / data.n_vars
        row = {"method": name, "ms per feature": 1000 * own, "times mgcv's speed": peer / own}
        rows.append(row | {"median effective sample size": data.var["mist_ess"].median()})
    show("4,000 cells", rows)


def groups():
    rows = []
    for n_groups in (2, 6, 30):
        run = partial(scmist.tl.mist, plated(3000, 100, n_groups), "pseudotime", groupby="group", n_jobs=1)
        plain, on_plates = least_seconds(run, partial(run, covariates="plate"), repeats=1 + (n_groups < 30))
        rows.append({"groups": n_groups, "ms per feature": 10 * plain, "with four plates": 10 * on_plates})
    show("100 features in 3,000 cells", rows)


if __name__ == "__main__":
    run_sections(beside_mgcv, groups)
