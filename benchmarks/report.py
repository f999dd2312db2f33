"""The time and the size of the report on a whole genome.

python benchmarks/report.py [cohort] [cells]
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from _common import run_sections, show

import scmist

N_CHROMOSOMES = 22


def reported(name, adata):
    with tempfile.TemporaryDirectory() as folder:
        start, path = time.process_time(), Path(folder, "report.html")
        scmist.report.write(adata, path)
        show(name, [{"CPU s": time.process_time() - start, "MB": path.stat().st_size / 1e6}])


def cohort(n_sites=28_000_000):
    adata = scmist.datasets.simulate_cohort(n_sites, 3)
    adata.var["chrom"] = pd.Categorical.from_codes(np.arange(n_sites) * N_CHROMOSOMES // n_sites, range(1, 23))
    scmist.tl.check_samples(adata, "group")
    scmist.tl.dmcfb(adata, "group")
    scmist.tl.dmrs(adata)
    reported(f"Sample checks, sites and regions of {n_sites:,} CpGs in 3 samples against 3", adata)


def cells(n_features=30_000):
    adata = scmist.datasets.simulate_trajectory(2000, n_features, n_groups=2)
    scmist.tl.mist(adata, "pseudotime", groupby="group")
    scmist.tl.markers(adata, "group")
    scmist.tl.cluster_trends(adata)
    reported(f"mist, trends and markers of {n_features:,} features in 2,000 cells", adata)


if __name__ == "__main__":
    run_sections(cohort, cells)
