"""Single cells with methylation alone. `obs` holds their ``true_time`` or ``true_type``, which no analysis may use."""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.special import expit

from scmist.datasets import simulate_genome


def _sequenced(rng, effects, obs, var, *, wave=0.0, plate_sd=0.0, baseline=(0.4, 1.1), depth=2.0, rho=0.25):
    """Add each cell's own level, which features follow loosely, six plates and failed conversion. Then draw reads."""
    n_cells, n_features = effects.shape
    plate = rng.integers(6, size=n_cells)
    logits = effects + rng.normal(*baseline, n_features)
    logits += (wave + 0.3 * rng.standard_normal(n_cells))[:, None] * rng.normal(1, 0.15, n_features)
    logits += rng.normal(0, plate_sd, (6, n_features))[plate] * (rng.random(n_features) < 1 / 3)
    mean = 1 - expit(-logits) * (1 - rng.exponential(0.02 * expit(baseline[0]), (n_cells, 1)))
    rate = np.outer(depth * rng.lognormal(-0.18, 0.6, n_cells), rng.lognormal(-0.08, 0.4, n_features))
    total = rng.negative_binomial(1.5, 1.5 / (1.5 + rate))
    methylated = rng.binomial(total, rng.beta(mean * (1 - rho) / rho, (1 - mean) * (1 - rho) / rho))
    obs = pd.DataFrame(obs | {"plate": pd.Categorical(plate)}).rename(index="cell{}".format)
    chrom = pd.Categorical(rng.integers(1, 21, n_features)).rename_categories("chr{}".format)
    var = pd.DataFrame(var | {"chrom": chrom}).rename(index="f{}".format)
    return AnnData(obs=obs, var=var, layers={"methylated": methylated, "total": total})


def trajectory(seed, n_cells=800, n_features=4000, *, changing=0.1, size=(1, 2), width=(0.02, 0.1), drift=0.0, **reads):
    """Some features switch by `size` logits at their ``true_time``, while the genome gains `drift`."""
    rng = np.random.default_rng(seed)
    time, at = rng.random(n_cells), rng.uniform(0.1, 0.9, n_features)
    step = rng.uniform(*size, n_features) * rng.choice([-1, 1], n_features) * (rng.random(n_features) < changing)
    effects = step / 2 * np.tanh((time[:, None] - at) / rng.uniform(*width, n_features) / 2)
    var = {"true_change": step != 0, "true_time": at}
    return _sequenced(rng, effects, {"true_time": time}, var, wave=drift * (time - 0.5), **reads)


def types(seed, n_cells=800, n_features=4000, *, shares=(46, 26, 15, 9, 4), effect=-2.0, level_sd=0.0, **reads):
    """Each type moves by `effect` logits at its own 3% of the features, and has a genome-wide level of its own."""
    rng, names = np.random.default_rng(seed), [f"L{k}/IT" for k in range(len(shares))]
    kind = rng.permutation(np.searchsorted(np.cumsum(shares) / sum(shares), (np.arange(n_cells) + 0.5) / n_cells))
    marks = rng.integers(max(33, len(shares)), size=n_features)
    marks[(marks >= len(shares)) | (len(shares) == 1) | (effect == 0)] = -1
    obs, var = ({"true_type": pd.Categorical.from_codes(codes, names)} for codes in (kind, marks))
    wave = level_sd * np.linspace(-1.5, 1.5, len(shares))[kind]
    return _sequenced(rng, effect * (kind[:, None] == marks), obs, var, wave=wave, **reads)


def non_cg(seed, n_cells=500, n_features=2000, **options):
    """Types in deep bins with a level near 0.02, which differs severalfold between the types."""
    deep = {"effect": 0.5, "level_sd": 0.5, "baseline": (-4, 0.4), "depth": 1000, "rho": 0.002}
    return types(seed, n_cells, n_features, **deep | options)


def donors(seed, n_donors, *, nested, n_cells=600, n_features=2000, sd=0.3, changing=0.05):
    """Two types. A donor holds both or, if `nested`, one. It departs by `sd` logits, and by half that in each."""
    rng = np.random.default_rng(seed)
    donor = rng.integers(n_donors, size=n_cells)
    kind = donor % 2 if nested else (rng.random(n_cells) < np.linspace(0.3, 0.7, n_donors)[donor]).astype(int)
    spread, marks = sd * rng.lognormal(0, 0.4, n_features), rng.random(n_features) < changing
    own = rng.standard_normal((n_donors, 1, n_features)) + rng.standard_normal((n_donors, 2, n_features)) / 2
    obs = {"true_type": pd.Categorical.from_codes(kind, ["a", "b"]), "donor": pd.Categorical(donor)}
    var = {"true_type": pd.Categorical.from_codes(np.where(marks, 1, -1), ["a", "b"])}
    return _sequenced(rng, (spread * own)[donor, kind] - 2.0 * np.outer(kind, marks), obs, var)


def with_doublets(seed, n_cells=800, n_features=4000, share=0.06, **options):
    """Some wells hold two cells, of which half the reads are kept. ``true_doublet`` marks those with two types."""
    rng, n_pairs = np.random.default_rng(seed), int(share * n_cells)
    cells = types(seed, n_cells + n_pairs, n_features, **options)
    adata, second = cells[:n_cells].copy(), cells[n_cells:]
    methylated, total = (adata.layers[name][:n_pairs] + second.layers[name] for name in ("methylated", "total"))
    kept = rng.binomial([methylated, total - methylated], 0.5)
    adata.layers["methylated"][:n_pairs], adata.layers["total"][:n_pairs] = kept[0], kept.sum(axis=0)
    differ = adata.obs["true_type"].to_numpy()[:n_pairs] != second.obs["true_type"].to_numpy()
    adata.obs["true_doublet"] = np.r_[differ, np.zeros(n_cells - n_pairs, bool)]
    return adata


def sites(seed, n_cells=800, n_sites=300_000, **options):
    """`simulate_genome`, cut into ten chromosomes."""
    adata = simulate_genome(n_cells, n_sites, rng=seed, **options)
    cuts = adata.var["start"].to_numpy()[n_sites // 10 :: n_sites // 10][:9]
    for table in (adata.var, adata.uns["truth"]):
        table["chrom"] = pd.Categorical(cuts.searchsorted(table["start"], "right") + 1).rename_categories(
            "chr{}".format
        )
    adata.obs = adata.obs.rename(columns={"pseudotime": "true_time", "group": "true_type"})
    return adata


def overlaps(found, truth):
    """Return (found, true): whether two regions of `sites` overlap."""
    start, end = (found[name].to_numpy()[:, None] for name in ("start", "end"))
    return (start < truth["end"].to_numpy()) & (end > truth["start"].to_numpy())
