"""Single cells that break an assumption of mist. `var["true_change"]` or `var["true_lag"]` holds the truth."""

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData
from scipy.special import expit, logit

from scmist.datasets import simulate_trajectory


def _draw(rng, mean, depth, rho):
    total = rng.poisson(depth * rng.gamma(2, 0.5, mean.shape))
    return rng.binomial(total, rng.beta(mean * (1 / rho - 1), (1 - mean) * (1 / rho - 1))), total


def _as_cells(counts, time, changes, **obs):
    adata = AnnData(
        obs=pd.DataFrame({"pseudotime": time, **obs}).rename(index="cell{}".format),
        var=pd.DataFrame({"true_change": changes}).rename(index="f{}".format),
    )
    adata.layers["methylated"], adata.layers["total"] = counts
    return adata


def _start(seed, n_cells, n_features, changing):
    rng = np.random.default_rng(seed)
    return rng, np.sort(rng.random(n_cells)), np.arange(n_features) < changing * n_features


def all_or_none_end(seed, n_features=1500, changing=0.1, n_odd=30):
    """The last cells of 800 come from one molecule each, read 30 times. A tenth of the features switch by 0.04."""
    rng, time, changes = _start(seed, 800, n_features, changing)
    base = expit(1.5 * rng.standard_normal(n_features)).clip(0.03, 0.97)
    mean = base + np.outer(expit(20 * time - 10), np.where(base < 0.5, 0.04, -0.04) * changes)
    odd = np.arange(800) >= 800 - n_odd
    return _as_cells(_draw(rng, mean, 30, np.where(odd, 0.99, 0.02)[:, None]), time, changes, odd=odd * np.pi)


def few_calls(seed, n_features=2000, changing=0.1, n_calls=30):
    """Single CpGs, each seen in about `n_calls` of 800 cells. Those that change go from 0.12 to 0.88, or back."""
    rng, time, changes = _start(seed, 800, n_features, changing)
    step = np.tanh(8 * (time[:, None] - rng.uniform(0.3, 0.7, n_features))) * rng.choice([-2, 2], n_features)
    mean = expit(np.where(changes, step, rng.normal(0.8, 1.3, n_features)))
    return _as_cells(_draw(rng, mean, n_calls / 800, 0.8), time, changes)


def biased_depth(seed, n_features=600, changing=0.1, loss=0.5):
    """Depth grows tenfold along time, and libraries lose the share `loss` of their unmethylated molecules."""
    rng, time, changes = _start(seed, 1500, n_features, changing)
    mean = expit(rng.uniform(-2, 2, n_features) + np.outer(time - 0.5, changes))
    state, depth = rng.beta(mean / 2, (1 - mean) / 2), 0.6 * 10**time * rng.lognormal(0, 0.5, len(time))
    methylated, unmethylated = (rng.poisson(depth[:, None] * x) for x in (state, (1 - state) * (1 - loss)))
    return _as_cells((methylated, methylated + unmethylated), time, changes)


def poor_libraries(seed, n_features=200):
    """Depth grows fourfold along time. At all times, one library in seven is shallow and too high. Nothing changes."""
    rng, time, changes = _start(seed, 3000, n_features, 0)
    poor = rng.random((3000, 1)) < 1 / 7
    mean = expit(rng.normal(0.5, 1, n_features) + 0.8 * poor)
    return _as_cells(_draw(rng, mean, 2.5 * 4 ** time[:, None] * np.where(poor, 0.25, 1), 0.1), time, changes)


def dense_cpgs(seed, n_features=200, link=0.0):
    """Depth grows sixfold along time. Half of the reads hold 6 CpGs and lie 2 logits lower than the rest, with one.

    Among cells of one time, the logits truly grow by `link` with the logarithm of the depth.
    """
    rng, time, changes = _start(seed, 3000, n_features, 0)
    own = rng.normal(0, 0.5, 3000)
    logits, depth = rng.normal(1, 1, n_features) + link * own[:, None], 0.3 * 6**time * np.exp(own)
    dense, thin = (np.array(_draw(rng, expit(logits - lower), depth[:, None], 0.1)) for lower in (2, 0))
    return _as_cells(6 * dense + thin, time, changes)


def small_lineage(seed, n_features=300, sizes=(6, 5, 1), clarity=2.5):
    """The last of three lineages switches late in 30% of the features. Fates are vague but right."""
    rng, time, changes = _start(seed, 1500, n_features, 0.3)
    prior = np.array(sizes) / sum(sizes)
    lineage, clarity = rng.choice(3, 1500, p=prior), clarity * (time[:, None] - 0.3).clip(0)
    step = changes * rng.choice([-2, 2], n_features) * expit((time[:, None] - 0.6) / 0.04)
    mean = expit(rng.normal(0.3, 0.8, n_features) + step * (lineage[:, None] == 2))
    adata = _as_cells(_draw(rng, mean, 8, 0.1), time, changes)
    odds = prior * np.exp(clarity * (clarity * np.eye(3)[lineage] + rng.standard_normal((1500, 3))))
    adata.obsm["fates"] = pd.DataFrame(odds / odds.sum(axis=1, keepdims=True), adata.obs_names, list("ABC"))
    return adata


def plates(seed, n_features=300, sd=0.15):
    """Eight plates follow one another along time, and each shifts each feature by `sd` logits. Wells do nothing."""
    rng, plate = np.random.default_rng(seed), np.arange(768) // 96
    mean = expit(rng.standard_normal(n_features) + sd * rng.standard_normal((8, n_features))[plate])
    time, well = plate // 2 + rng.normal(0, 0.4, 768), np.arange(768) % 96
    return _as_cells(_draw(rng, mean, 5, 0.1), time, np.zeros(n_features, bool), plate=plate + 1, well=well)


def strangers(seed, n_features=400, n_strangers=60):
    """Three lineages, of which the last has been given late cells of a type that differs in 30% of the features."""
    adata = simulate_trajectory(
        2000, n_features, n_lineages=3, shape="sharp switch", effect=(0.8, 1.7), depth=5, cells="beta", rng=seed
    )
    rng, time = np.random.default_rng(seed), adata.obs["pseudotime"].to_numpy()
    rows, late = rng.permutation(np.flatnonzero(time > 0.6))[:n_strangers], time > 0.6
    usual = logit(adata.layers["methylated"][late].sum(axis=0) / adata.layers["total"][late].sum(axis=0))
    own = expit(usual + 1.5 * rng.standard_normal(n_features) * (rng.random(n_features) < 0.3))
    adata.layers["methylated"][rows], adata.layers["total"][rows] = _draw(rng, np.tile(own, (len(rows), 1)), 5, 0.15)
    adata.obsm["fates"].iloc[rows] = rng.dirichlet([1, 1, 8], len(rows))
    adata.obs["stranger"] = np.isin(np.arange(adata.n_obs), rows) * rng.random(adata.n_obs)
    return adata


def noisy_donors(seed, n_features=400):
    """Two patients stray four times as far from the common level as ten controls do. Nothing differs in the mean."""
    rng, donor = np.random.default_rng(seed), np.arange(1200) // 100
    time, base = rng.random(1200), rng.uniform(0.3, 0.7, n_features)
    sd = np.outer(np.where(np.arange(12) < 10, 0.04, 0.16), rng.lognormal(0, 0.4, n_features))
    own = rng.normal(0, sd)[donor] + np.cos(np.pi * time)[:, None] * rng.normal(0, sd)[donor]
    room = np.minimum(base, 1 - base) - 0.02
    counts, group = _draw(rng, base + own.clip(-room, room), 5, 0.1), np.where(donor < 10, "control", "patient")
    return _as_cells(counts, time, np.zeros(n_features, bool), group=group, donor=donor.astype(str))


def paired(seed, n_features=200, gap=0.0, noise=0.0, lead=0.0, *, exact=False, n_cells=2000):
    """Methylation falls, and each gene rises `lead` later, in cells that thin out along time.

    Methylation may take two steps `gap` apart, and may keep a clock that lies `noise` from the RNA's pseudotime. If
    that is `exact`, the noise is methylation's own.
    """
    rng = np.random.default_rng(seed)
    own, centre = rng.beta(1, 3 if np.any(noise) else 1, n_cells), rng.uniform(0.3, 0.55, n_features)
    time = own + rng.normal(0, noise, n_cells)
    time, own = (own, time) if exact else (time, own)
    done = np.mean([expit((own[:, None] - centre + side * gap / 2) / 0.03) for side in (-1, 1)], axis=0)
    met = _as_cells(_draw(rng, 0.8 - rng.uniform(0.3, 0.6, n_features) * done, 8, 0.1), time, np.ones(n_features, bool))
    met.var["true_lag"] = lead
    on = expit((time[:, None] - centre - lead) / 0.04)
    mean = 0.7 * np.hstack([1 + 6 * on, np.ones(on.shape)]) * rng.lognormal(0, 0.4, (n_cells, 1))
    genes = pd.DataFrame(index=[f"f{i}" for i in range(2 * n_features)])
    return MuData({"met": met, "rna": AnnData(rng.poisson(mean * rng.gamma(2, 0.5, mean.shape)), met.obs[[]], genes)})
