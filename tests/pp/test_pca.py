import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from anndata import AnnData
from scipy import sparse
from scipy.special import expit
from scipy.stats import spearmanr
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score, roc_auc_score

import scmist
from scmist.pp import pca

# The default would spend half a minute compiling UMAP.
QUICK = {"method": "gauss", "transformer": "sklearn"}


def test_complete_levels_give_the_ordinary_components():
    rng = np.random.default_rng(0)
    levels = (
        0.5 + (rng.normal(size=(200, 2)) * [0.03, 0.015]) @ rng.normal(size=(2, 100)) + rng.normal(0, 0.01, (200, 100))
    )
    adata = pca(AnnData(levels.clip(0, 1)), 2, adjust_global=False, copy=True)
    expected = PCA(2).fit(levels)
    np.testing.assert_allclose(np.abs(expected.components_ @ adata.varm["PCs"]), np.eye(2), atol=0.02)
    assert adata.uns["pca"]["variance"][0] == pytest.approx(expected.explained_variance_[0], rel=0.1)


def test_uneven_depth_leaves_a_trajectory_that_scanpy_can_follow(counts_along):
    rng, time = np.random.default_rng(1), np.linspace(0, 1, 200)
    depth = rng.lognormal(-0.3, 0.9, (200, 1))
    adata = counts_along(time, expit(np.outer(time - 0.5, rng.normal(0, 2, 1500)) + rng.normal(size=1500)), depth=depth)
    pca(adata)
    assert abs(spearmanr(adata.obsm["X_pca"][:, 0], time)[0]) > 0.98
    assert max(abs(spearmanr(scores, depth[:, 0])[0]) for scores in adata.obsm["X_pca"][:, :5].T) < 0.3
    adata.uns["iroot"] = 0
    sc.pp.neighbors(adata, **QUICK)
    sc.tl.diffmap(adata)
    sc.tl.dpt(adata)
    assert spearmanr(adata.obs["dpt_pseudotime"], time)[0] > 0.95


def test_threads_and_storage_change_nothing():
    adata = scmist.datasets.simulate_trajectory(80, 300, depth=2)
    expected = pca(adata, 5, n_jobs=1, copy=True).obsm["X_pca"]
    adata.layers = {name: sparse.csr_matrix(adata.layers[name]) for name in ("methylated", "total")}
    np.testing.assert_array_equal(pca(adata, 5, n_jobs=2, copy=True).obsm["X_pca"], expected)


def test_data_without_variation_is_refused():
    with pytest.raises(ValueError, match="nothing to embed"):
        pca(AnnData(np.ones((5, 4))))


def test_gastrulation_separates_by_stage_and_not_by_missingness(real_data):
    adata = AnnData(pd.read_csv(real_data / "gastrulation/levels.csv.gz", index_col=0))
    scores = pca(adata, copy=True).obsm["X_pca"]
    assert (
        roc_auc_score(pd.read_csv(real_data / "gastrulation/cells.tsv.gz", sep="\t")["stage"] != "E4.5", scores[:, 0])
        > 0.98
    )
    assert max(abs(spearmanr(scores[:, i], np.isnan(adata.X).mean(axis=1))[0]) for i in range(5)) < 0.5


def test_methscans_tutorial_goes_from_files_to_three_clusters(real_data):
    windows = scmist.io.make_windows(dict.fromkeys(map(str, range(1, 20)), 200_000_000))
    adata = scmist.io.read_methylation(real_data / "methscan_tutorial/cov/*.gz", format="bismark", regions=windows)
    adata.obs["kind"] = np.arange(30) // 10
    scmist.pp.filter_cells(adata, min_sites=60_000, min_level=0.2, max_level=0.6)
    assert adata.n_obs == 27
    pca(adata)
    sc.pp.neighbors(adata, n_neighbors=8, **QUICK)
    sc.tl.leiden(adata, flavor="igraph", n_iterations=2)
    assert adjusted_rand_score(adata.obs["kind"], adata.obs["leiden"]) == 1
