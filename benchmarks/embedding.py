"""Accuracy and speed of pp.pca, beside a PCA of levels whose gaps are filled with each feature's mean.

python benchmarks/embedding.py [simulated] [public] [speed]
"""

from functools import partial

import numpy as np
import pandas as pd
import scanpy as sc
from _common import least_seconds, public_data, run_sections
from anndata import AnnData
from scipy.special import expit
from scipy.stats import spearmanr
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestNeighbors

import scmist


def filled_pca(adata):
    levels = adata.X[:, (~np.isnan(adata.X)).any(axis=0)]
    filled = np.where(np.isnan(levels), np.nanmean(levels, axis=0), levels)
    return PCA(min(30, adata.n_obs - 1), random_state=0).fit_transform(filled)


def scmist_pca(adata, seed=0, **options):
    scmist.pp.pca(adata, progress=False, rng=seed, **options)
    return adata.obsm["X_pca"]


METHODS = {"pp.pca": scmist_pca, "filled with means": filled_pca}


def purity(scores, labels):
    """Return the share of each cell's 10 nearest neighbours that have its label."""
    return (labels[NearestNeighbors(n_neighbors=10).fit(scores).kneighbors()[1]] == labels[:, None]).mean(axis=1)


def simulate(rng, n_cells, n_features, depth, n_types=5):
    """Cell types that differ at a fifth of the features, in cells whose depth spans a hundredfold."""
    kind, cell_depth = rng.integers(n_types, size=n_cells), rng.lognormal(0, 1.1, n_cells)
    effects = rng.normal(0, 0.8, (n_types, n_features)) * (rng.random((n_types, n_features)) < 0.2)
    logits = rng.normal(0.5, 1.3, n_features) + effects[kind] + rng.normal(0, 0.6, (n_cells, n_features))
    rate = depth * np.outer(cell_depth, rng.lognormal(-0.5, 1, n_features)) * rng.gamma(0.5, 2, logits.shape)
    total = rng.poisson(rate).astype(np.int32)
    methylated = rng.binomial(total, expit(logits)).astype(np.int32)
    levels = np.where(total > 0, methylated / np.maximum(total, 1), np.nan).astype(np.float32)
    obs = pd.DataFrame({"kind": kind, "depth": cell_depth}, index=np.arange(n_cells).astype(str))
    return AnnData(levels, obs=obs, layers={"methylated": methylated, "total": total})


def simulated():
    print("\n| cells × features | unobserved | method | same type, all cells | same type, shallowest fifth |")
    print("|---|--:|---|--:|--:|")
    for n_cells, n_features, depth in ((600, 3000, 2), (600, 10_000, 0.4), (100, 10_000, 3)):
        datasets = [simulate(np.random.default_rng(seed), n_cells, n_features, depth) for seed in range(5)]
        missing = np.mean([np.isnan(adata.X).mean() for adata in datasets])
        for name, method in METHODS.items():
            scores = []
            for adata in datasets:
                kind, shallow = adata.obs["kind"].to_numpy(), adata.obs["depth"].rank(pct=True) <= 0.2
                same = purity(method(adata), kind)
                scores.append([same.mean(), same[shallow].mean()])
            overall, shallowest = np.mean(scores, axis=0)
            print(f"| {n_cells} × {n_features:,} | {missing:.0%} | {name} | {overall:.2f} | {shallowest:.2f} |")


def gastrulation(folder):
    adata = AnnData(pd.read_csv(folder / "levels.csv.gz", index_col=0))
    stage = pd.read_csv(folder / "cells.tsv.gz", sep="\t")["stage"].to_numpy()
    missing = np.isnan(adata.X).mean(axis=1)
    print("\n| method | neighbours of the same stage | largest correlation of components 1 to 5 |\n|---|--:|--:|")
    runs = {"pp.pca, worst of 5 seeds": [scmist_pca(adata, seed) for seed in range(5)]}
    runs["adjust_global=False"] = [scmist_pca(adata, adjust_global=False)]
    for name, embeddings in (runs | {"filled with means": [filled_pca(adata)]}).items():
        same = min(purity(scores, stage).mean() for scores in embeddings)
        correlation = max(abs(spearmanr(scores[:, i], missing)[0]) for scores in embeddings for i in range(5))
        print(f"| {name} | {same:.2f} | {correlation:.2f} |")


def tutorial(folder):
    windows = scmist.io.make_windows(dict.fromkeys([*map(str, range(1, 20)), "X", "Y"], 200_000_000), 100_000)
    print("| regions | method | clusters | adjusted Rand index |\n|---|---|--:|--:|")
    for label, regions in (("100 kb windows", windows), ("promoters", folder / "mouse_promoters.bed")):
        adata = scmist.io.read_methylation(folder / "cov/*.gz", format="bismark", regions=regions, progress=False)
        adata.obs["kind"] = np.arange(30) // 10
        scmist.pp.filter_cells(adata, min_sites=60_000, min_level=0.2, max_level=0.6)
        for name, method in METHODS.items():
            adata.obsm["X_pca"] = method(adata)
            sc.pp.neighbors(adata, n_neighbors=8)
            sc.tl.leiden(adata, flavor="igraph", n_iterations=2)
            agreement = adjusted_rand_score(adata.obs["kind"], adata.obs["leiden"])
            print(f"| {label} | {name} | {adata.obs['leiden'].nunique()} | {agreement:.2f} |")


def public():
    folder = public_data()
    gastrulation(folder / "gastrulation")
    print()
    tutorial(folder / "methscan_tutorial")


def speed():
    print("\n| cells × features | CPU time (s) |\n|---|--:|")
    for n_cells in (1000, 4000):
        adata = simulate(np.random.default_rng(0), n_cells, 20_000, 2)
        (seconds,) = least_seconds(partial(scmist_pca, adata), repeats=1)
        print(f"| {n_cells:,} × 20,000 | {seconds:.1f} |")


if __name__ == "__main__":
    run_sections(simulated, public, speed)
