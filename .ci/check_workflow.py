"""Hold the results of the Snakemake workflow against the truth of its simulated plates."""

from pathlib import Path

import anndata
import pandas as pd

cells = anndata.read_h5ad("results/cells.h5ad").obs
assert cells["plate"].nunique() == 3
assert cells["dpt_pseudotime"].corr(cells["true_time"], method="spearman") > 0.9
assert (pd.read_csv("results/changing.tsv", sep="\t")["qvalue"] < 0.05).sum() > 100
assert "inferred anew" in Path("results/regions.html").read_text(encoding="utf-8")
