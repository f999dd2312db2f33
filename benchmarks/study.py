"""A whole study of single cells from files, through the command line: `python benchmarks/study.py [N_CELLS]`.

It runs at that size and at a tenth of it, on two threads. A thousand cells take 20 GB under TMPDIR.
"""

import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from _common import SCMIST, measured, show
from isal import igzip
from scipy.special import expit

N_CHROMOSOMES, N_SITES, SPACING = 20, 21_000_000, 100
N_CALLS, READ_SITES, N_TYPES = 1_000_000, 3, 8
RUN = 20
"""Sites come in runs that share a level. One in a hundred is unmethylated in one type."""


@cache
def genome():
    """Return each run's logit, and the type that it marks, or -1."""
    rng, n_runs = np.random.default_rng(0), N_SITES // RUN
    logit = np.where(rng.random(n_runs) < 0.1, -3, rng.normal(1.5, 0.5, n_runs))
    return logit, np.where((rng.random(n_runs) < 0.01) & (logit > 0), rng.integers(N_TYPES, size=n_runs), -1)


def write_cell(folder, cell):
    rng, (logit, marks) = np.random.default_rng([1, cell]), genome()
    reads = np.flatnonzero(rng.random(N_SITES // READ_SITES) < N_CALLS / N_SITES)
    sites = (READ_SITES * reads[:, None] + np.arange(READ_SITES)).ravel()
    own = np.where(marks == cell % N_TYPES, -1.5, logit) + rng.normal(0, 0.3)
    called = (rng.random(len(sites)) < expit(own[sites // RUN])).astype(np.int16)
    chrom, at = np.divmod(sites, N_SITES // N_CHROMOSOMES)
    table = pl.DataFrame([chrom + 1, SPACING * at + 1, SPACING * at + 1, 100 * called, called, 1 - called])
    with igzip.open(folder / f"cell{cell}.cov.gz", "wb", compresslevel=1) as file:
        file.write(table.write_csv(separator="\t", include_header=False).encode())


def judged(folder):
    import anndata
    from sklearn.metrics import adjusted_rand_score

    obs, marks = anndata.read_h5ad(folder / "cells.h5ad").obs, genome()[1]
    called = pd.read_csv(folder / "types.tsv", sep="\t").query("qvalue < 0.05")
    first, last = (
        ((called["chrom"] - 1) * (N_SITES // N_CHROMOSOMES) + called[side] // SPACING).to_numpy() // RUN
        for side in ("start", "end")
    )
    runs = [np.arange(a, b + 1) for a, b in zip(first, last, strict=True)]
    return {
        "adjusted Rand index": adjusted_rand_score(obs.index.str[4:].astype(int) % N_TYPES, obs["leiden"]),
        "regions found": np.isin(np.flatnonzero(marks >= 0), np.concatenate([first, *runs])).mean(),
        "false": np.mean([(marks[own] < 0).all() for own in runs]),
    }


def study(n_cells, folder):
    (files := folder / "files").mkdir()
    with ProcessPoolExecutor(2) as pool:
        list(pool.map(partial(write_cell, files), range(n_cells)))
    sites, cells = folder / "sites.zarr", folder / "cells.h5ad"
    steps = {
        "reading": ("count", files / "*.cov.gz", "--format", "bismark", "--stream", "-o", sites),
        "variable regions": ("scan", sites, "--top", 10_000, "-o", folder / "variable"),
        "embedding and clusters": ("embed", folder / "variable.h5ad", "-o", folder / "cells"),
        "markers": ("markers", cells, "--groupby", "leiden", "-o", folder / "markers"),
        "a scan of the clusters": ("scan", sites, "--obs", cells, "--groupby", "leiden", "-o", folder / "types"),
    }
    rows = [{"step": step, **measured(SCMIST, *arguments, "--n-jobs", 2)} for step, arguments in steps.items()]
    shutil.rmtree(files)
    size = sum(file.stat().st_size for file in sites.rglob("*")) / 1e9
    show(f"{n_cells:,} cells of a million calls, in a store of {size:.1f} GB", rows)
    with ProcessPoolExecutor(1) as pool:
        show("The answer", [pool.submit(judged, folder).result()])


if __name__ == "__main__":
    largest = int(sys.argv[1]) if sys.argv[1:] else 1500
    for n_cells in (largest // 10, largest):
        with tempfile.TemporaryDirectory() as name:
            study(n_cells, Path(name))
