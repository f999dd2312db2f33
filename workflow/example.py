"""Write three simulated plates of Bismark files into `plates/`, to try the workflow on."""

from pathlib import Path

import numpy as np
import pandas as pd

import scmist

N_PLATES, N_CHROMOSOMES = 3, 6

sites = scmist.datasets.simulate_genome(288, 120_000, changing=0.8, effect=(0.6, 1), coverage=0.08)
position, time = sites.var["end"].to_numpy(), sites.obs["pseudotime"]
chromosome = np.char.add("chr", (1 + np.arange(sites.n_vars) * N_CHROMOSOMES // sites.n_vars).astype(str))
sheet = pd.DataFrame(
    {"file": sites.obs_names + ".cov.gz", "stage": np.where(time < 0.1, "early", "later"), "true_time": time}
)

Path("plates").mkdir(exist_ok=True)
for calls, file in zip(sites.layers["methylated"], sheet["file"], strict=True):
    at, level = calls.indices, calls.data
    rows = pd.DataFrame(dict(enumerate([chromosome[at], position[at], position[at], 100 * level, level, 1 - level])))
    rows.to_csv(
        Path("plates", file), sep="\t", header=False, index=False, compression={"method": "gzip", "compresslevel": 1}
    )
for plate in range(N_PLATES):
    sheet.iloc[plate::N_PLATES].to_csv(f"plates/plate{plate + 1}.csv", index_label="cell")
