"""What the benchmarks of the scan share."""

import numpy as np
import pandas as pd
from scipy import sparse

from scmist.datasets import simulate_genome

LAYERS = ("methylated", "total")


def judge(found, truth):
    """Return the shares of true regions that are found, of calls that are false, and of called bases that are true."""
    ends = np.minimum.outer(found["end"].to_numpy(), truth["end"].to_numpy())
    shared = (ends - np.maximum.outer(found["start"].to_numpy(), truth["start"].to_numpy())).clip(0)
    return {
        "found": shared.any(axis=0).mean() if len(truth) else np.nan,
        "false": np.count_nonzero(~shared.any(axis=1)) / max(len(found), 1),
        "true bases": shared.sum() / max((found["end"] - found["start"]).sum(), 1),
    }


def crossed_donors(n_donors, shared, own, seed):
    """Return cells of donors that span pseudotime. In `own` regions, each donor's time runs backwards by chance."""
    sites = simulate_genome(600, 40_000, changing=(shared + own - 0.5) / 80, effect=(0.5, 1), coverage=0.1, rng=seed)
    random, truth = np.random.default_rng([seed, 1]), sites.uns["truth"].query("changes")
    donor, by_time = np.arange(sites.n_obs) % n_donors, np.argsort(sites.obs["pseudotime"].to_numpy())
    layers = [sites.layers[name].astype(np.uint8).toarray() for name in LAYERS]
    for bounds in truth[["start", "end"]].to_numpy()[:own]:
        region = slice(*sites.var["start"].searchsorted(bounds))
        for backwards in np.flatnonzero(random.random(n_donors) < 0.5):
            cells = by_time[donor[by_time] == backwards]
            for layer in layers:
                layer[cells, region] = layer[cells[::-1], region]
    sites.layers = dict(zip(LAYERS, map(sparse.csc_matrix, layers), strict=True))
    sites.obs["donor"], sites.uns["truth"] = pd.Categorical(donor), truth[own:]
    return sites


def small_group(sites, size, kind, seed):
    """Return a copy with a group of cells that have a tenth of the calls, or are all-or-none over runs of 20 sites."""
    sites, random = sites.copy(), np.random.default_rng([seed, 1])
    methylated, total = (sites.layers[name].astype(np.uint8).toarray() for name in LAYERS)
    chance = random.random((size, sites.n_vars // 20)).repeat(20, axis=1)
    if kind == "shallow":
        total[:size] *= chance < 0.1
        methylated *= total
    if kind == "all-or-none":
        methylated[:size] = total[:size] * (chance < (methylated.sum(axis=0) + 0.5) / (total.sum(axis=0) + 1))
    sites.layers = dict(zip(LAYERS, map(sparse.csc_matrix, (methylated, total)), strict=True))
    sites.obs["group"] = pd.Categorical(np.arange(sites.n_obs) < size)
    return sites
