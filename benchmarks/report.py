"""The time and the size of the report on a whole genome.

python benchmarks/report.py [cohort] [cells]
"""

import tempfile
import time
from pathlib import Path

import anndata
from _common import run_sections, show

import scmist

N_CHROMOSOMES = 22


def reported(name, adata):
    with tempfile.TemporaryDirectory() as folder:
        start, path = time.process_time(), Path(folder, "report.html")
        scmist.report.write(adata, path)
        show(name, [{"CPU s": time.process_time() - start, "MB": path.stat().st_size / 1e6}])


def cohort(n_sites=28_000_000):
    parts = [scmist.datasets.simulate_cohort(n_sites // N_CHROMOSOMES, 3, rng=seed) for seed in range(N_CHROMOSOMES)]
    for number, part in enumerate(parts, 1):
        part.var["chrom"] = f"chr{number}"
        part.var_names = f"chr{number}:" + part.var["end"].astype(str)
    adata = anndata.concat(parts, axis="var", merge="first")
    del parts
    scmist.tl.check_samples(adata, "group")
    scmist.tl.dmcfb(adata, "group")
    scmist.tl.dmrs(adata)
    reported(f"Sample checks, sites and regions of {adata.n_vars:,} CpGs in 3 samples against 3", adata)


def cells(n_features=30_000):
    adata = scmist.datasets.simulate_trajectory(2000, n_features, n_groups=2)
    scmist.tl.mist(adata, "pseudotime", groupby="group")
    scmist.tl.markers(adata, "group")
    scmist.tl.cluster_trends(adata)
    reported(f"mist, trends and markers of {n_features:,} features in 2,000 cells", adata)


if __name__ == "__main__":
    run_sections(cohort, cells)
