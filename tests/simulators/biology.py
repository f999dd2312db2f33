"""Studies with known sets, motifs and links, in which much that is unrelated looks related."""

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData
from scipy import sparse
from scipy.ndimage import gaussian_filter1d
from scipy.special import expit

import scmist

SLOT = 10_000
"""Each feature lies in its own stretch of this many bases."""
PLANTED_WORD = "TGACTCATTGCA"


def _smooth(rng, n, length):
    values = gaussian_filter1d(rng.normal(size=n), length, mode="wrap")
    return (values - values.mean()) / values.std()


def features(seed, n_features=4000, n_cells=100, *, clustering=0.0, reach=10):
    """Features of 200 to 8,000 bases on four chromosomes. Wide and GC-rich ones have more calls, so more are found.

    Genes have from one to dozens of features, and long genes change more often. With `clustering`, so do stretches of
    about `reach` features. `var["target"]` marks features of a twentieth of the genes, which lose methylation.
    """
    rng = np.random.default_rng(seed)
    width = np.exp(rng.uniform(np.log(200), np.log(8000), n_features)).astype(int)
    gc = expit(-0.2 + 0.35 * rng.normal(size=n_features) + 0.15 * _smooth(rng, n_features, 5))
    gene = np.repeat(np.arange(n_features), np.ceil(rng.lognormal(0, 1, n_features)).astype(int))[:n_features]
    target = (rng.random(n_features) < 0.05)[gene]
    odds = 0.4 * np.log(np.bincount(gene)[gene]) + clustering * _smooth(rng, n_features, reach) - clustering
    lost = target & (rng.random(n_features) < 0.6)
    sign = np.where(lost, -1, rng.choice([-1, 1], n_features) * (rng.random(n_features) < expit(odds - 2.6)))
    time = rng.random(n_cells)
    level = expit(rng.normal(0, 1, n_features) + np.outer(expit((time - 0.5) / 0.1) - 0.5, 2 * sign))
    total = rng.poisson(width * gc**2 / 150 * rng.lognormal(0, 0.4, n_features), level.shape)
    chrom, slot = np.divmod(np.arange(n_features), n_features // 4)
    var = {"chrom": pd.Categorical([f"chr{c + 1}" for c in chrom]), "start": SLOT * slot, "end": SLOT * slot + width}
    var |= {"gene_symbol": [f"Gene{g}" for g in gene], "gc": gc, "target": target}
    return AnnData(
        obs=pd.DataFrame({"time": time}).rename(index="cell{}".format),
        var=pd.DataFrame(var).rename(index="f{}".format),
        layers={"methylated": rng.binomial(total, rng.beta(9 * level, 9 * (1 - level))), "total": total},
    )


def region_sets(seed, adata, n_sets=200, *, n_regions=300, width=1000):
    """Sets that prefer or avoid features for their coverage and level, and one that is "planted" on the targets."""
    rng, var = np.random.default_rng(seed), adata.var
    total, methylated = (np.asarray(adata.layers[name].sum(axis=0)).ravel() + 1 for name in ("total", "methylated"))
    chosen = {"planted": np.flatnonzero(var["target"])} if "target" in var else {}
    for k in range(n_sets):
        liking = total ** rng.uniform(-1, 1) * np.exp(rng.uniform(-3, 3) * methylated / total)
        chosen[f"set{k}"] = rng.choice(len(var), n_regions, p=liking / liking.sum())
    table = var.iloc[np.concatenate(list(chosen.values()))][["chrom", "start"]].reset_index(drop=True)
    table["name"] = np.repeat(list(chosen), list(map(len, chosen.values())))
    half = np.where(table["name"] == "planted", 50, width // 2)
    return table.assign(start=(table["start"] - half).clip(lower=0), end=table["start"] + half)


def gene_sets(seed, adata, n_sets=200):
    """Sets of 10 to 200 genes that prefer or avoid long genes, and one that is "planted" on the targets."""
    rng, genes = np.random.default_rng(seed), adata.var.groupby("gene_symbol", observed=True)
    length = genes["end"].sum() - genes["start"].sum()
    sets = {"planted": list(length.index[genes["target"].any()])}
    for k in range(n_sets):
        liking = length ** rng.uniform(-0.5, 1.5)
        sets[f"set{k}"] = list(rng.choice(length.index, rng.integers(10, 200), replace=False, p=liking / liking.sum()))
    return sets


def motifs(seed, n_motifs=200):
    """Motifs of 8 to 14 bases, from AT-rich to CpG-rich, and the "planted" one, which none resembles."""
    rng, words = np.random.default_rng(seed), {"planted": PLANTED_WORD}
    strands = PLANTED_WORD + " " + PLANTED_WORD[::-1].translate(str.maketrans("ACGT", "TGCA"))
    while (k := len(words) - 1) < n_motifs:
        gc, width = rng.uniform(0.1, 0.9), rng.integers(8, 15)
        word = "".join(rng.choice(list("ACGT"), width, p=np.array([1 - gc, gc, gc, 1 - gc]) / 2))
        word = (word[:2] + "CGCG" + word[6:]) if k % 4 == 0 else word
        if not any(word[i : i + 5] in strands for i in range(width - 4)):
            words[f"motif{k}"] = word
    return {
        name: 100 * np.array([[base == letter for letter in word] for base in "ACGT"])
        + rng.integers(12, size=(4, len(word)))
        for name, word in words.items()
    }


def genome(seed, adata):
    """Return each chromosome's sequence, with the features' GC content and the planted word in the targets.

    CpGs are scarce except where GC is high.
    """
    rng, sequences = np.random.default_rng(seed), {}
    for chrom, var in adata.var.groupby("chrom", observed=True):
        gc = np.repeat(var["gc"].to_numpy(np.float32), SLOT)
        strong, coin = rng.random(len(gc), np.float32) < gc, rng.integers(2, size=len(gc), dtype=np.uint8)
        text = np.frombuffer(b"ATCG", "S1")[2 * strong + coin]
        cpgs = np.flatnonzero((text[:-1] == b"C") & (text[1:] == b"G"))
        text[cpgs[rng.random(len(cpgs)) > gc[cpgs] ** 2 * 2]] = b"T"
        for start in var.loc[var["target"], "start"] + 50:
            text[start : start + len(PLANTED_WORD)] = list(PLANTED_WORD)
        sequences[chrom] = text.tobytes().decode()
    return sequences


def write_fasta(sequences, path):
    lines = (f">{name}\n" + "\n".join(x[i : i + 60] for i in range(0, len(x), 60)) for name, x in sequences.items())
    path.write_text("\n".join(lines) + "\n")
    return path


def unevenly_covered(seed, n_cells=500, n_sites=100_000):
    """Sites of single cells, of which every other stretch keeps a tenth of its calls."""
    sites = scmist.datasets.simulate_genome(n_cells, n_sites, coverage=0.08, effect=(0.3, 0.7), rng=seed)
    rng, thin = np.random.default_rng(seed), np.arange(n_sites) // 2500 % 2 == 1
    total = sites.layers["total"].tocoo()
    kept = ~thin[total.col] | (rng.random(total.nnz) < 0.1)
    mask = sparse.csr_matrix((kept, (total.row, total.col)), total.shape)
    sites.layers = {name: sites.layers[name].multiply(mask).tocsr() for name in ("methylated", "total")}
    truth = sites.uns["truth"].query("changes")
    sites.var["target"] = sites.var["start"].isin(truth["start"].iloc[::2])
    return sites


def paired(seed, n_cells=1000, n_regions=200, *, noise=0.03, expression=1.0, n_donors=1, bunched=False, n_types=0):
    """Return a MuData of enhancers, each with five genes nearby. All switch along time, or differ between types.

    In every other enhancer, the gene in `var["gene"]` follows its state in the same cell. Pseudotime has `noise`, cells
    differ in quality, and donors have levels and trends of their own in both modalities.
    """
    rng = np.random.default_rng(seed)
    time = rng.beta(*[0.15 if bunched else 1] * 2, n_cells)
    donor, kind = rng.integers(n_donors, size=n_cells), rng.integers(max(n_types, 1), size=n_cells)

    def states(n):
        course = rng.choice([-2.2, 2.2], n) * np.tanh((time[:, None] - rng.uniform(0.15, 0.85, n)) / 0.1)
        course = rng.normal(0, 1.5, (n_types, n))[kind] if n_types else course
        own = rng.normal(0, 0.7 * (n_donors > 1), (2, n_donors, n))[:, donor]
        return rng.random(course.shape) < expit(course + own[0] + own[1] * 2 * (time[:, None] - 0.5))

    is_open, active = states(n_regions), states(5 * n_regions)
    linked = np.arange(0, n_regions, 2)
    gene = 5 * linked + rng.integers(5, size=len(linked))
    active[:, gene] = np.where(rng.random((n_cells, len(gene))) < 0.8, is_open[:, linked], active[:, gene])
    quality = rng.normal(0, 0.35, (n_cells, 1))
    total = rng.poisson(2 * np.exp(quality) * rng.gamma(2, 0.5, is_open.shape))
    methylated = rng.binomial(total, expit(quality + np.where(is_open, -1.5, 1.5)))
    mean = expression * rng.lognormal(-0.5, 0.7, 5 * n_regions) * (1 + 3 * active) * np.exp(1.5 * quality)
    obs = pd.DataFrame({"time": time + rng.normal(0, noise, n_cells), "donor": donor, "type": kind})
    obs = obs.astype({"donor": str, "type": str}).rename(index="cell{}".format)
    start = 1_000_000 * np.arange(1, n_regions + 1)
    var = pd.DataFrame({"chrom": "chr1", "start": start, "end": start + 800, "gene": ""}).rename(index="e{}".format)
    var.iloc[linked, -1] = [f"g{g}" for g in gene]
    near = start.repeat(5) + rng.integers(-150_000, 150_000, 5 * n_regions)
    genes = {"chrom": "chr1", "start": near, "end": near + 8000, "strand": rng.choice(["+", "-"], len(near))}
    counts = sparse.csr_matrix(rng.poisson(mean * rng.gamma(3, 1 / 3, mean.shape)).astype(np.float32))
    met = AnnData(obs=obs, var=var, layers={"methylated": methylated, "total": total})
    return MuData({"met": met, "rna": AnnData(counts, obs[[]], pd.DataFrame(genes).rename(index="g{}".format))})


def binding_sites(seed, n_cells=400, n_sets=40, n_each=200):
    """Return sparse sites and the binding sites of some factors. Those of "planted" lose a logit around time 0.6."""
    rng, n_regions = np.random.default_rng(seed), n_sets * n_each
    name = rng.permutation(np.repeat(["planted", *(f"factor{k}" for k in range(1, n_sets))], n_each))
    start = 5000 * np.arange(n_regions)
    regions = pd.DataFrame({"chrom": "chr1", "start": start, "end": start + 100, "name": name})
    time, (cell, region) = rng.random(n_cells), np.nonzero(rng.random((n_cells, n_regions)) < 0.05)
    logit = rng.normal(1, 1, n_regions)[region] + rng.normal(0, 0.3, n_cells)[cell]
    logit -= (name[region] == "planted") * expit((time[cell] - 0.6) / 0.04)
    calls = (rng.random((2, len(cell))) < expit(logit)).ravel().astype(np.int32)
    entries, position = (np.tile(cell, 2), np.r_[2 * region, 2 * region + 1]), np.ravel([start + 20, start + 60], "F")
    layers = {
        key: sparse.csr_matrix((x, entries), (n_cells, len(position)))
        for key, x in [("methylated", calls), ("total", calls**0)]
    }
    var = pd.DataFrame({"chrom": "chr1", "start": position}).rename(index=str)
    return AnnData(obs=pd.DataFrame({"time": time}).rename(index=str), var=var, layers=layers), regions
