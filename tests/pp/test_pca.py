import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from anndata import AnnData
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import expit
from scipy.stats import spearmanr
from simulators import methylomes
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score, roc_auc_score
from sklearn.neighbors import NearestNeighbors

import scmist
from scmist.pp import doublets, pca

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


@pytest.mark.parametrize("drift", [0, 2])
def test_the_first_component_is_time_and_not_the_cell_s_own_level(drift):
    adata = methylomes.trajectory(0, 400, 1500, changing=0.15, drift=drift)
    beyond, kept = (pca(adata, 5, adjust_global=each, copy=True).obsm["X_pca"][:, 0] for each in (True, False))
    time = adata.obs["true_time"]
    assert abs(spearmanr(beyond, time)[0]) > (0.89 if drift else 0.93)
    own_level = kept - np.polyval(np.polyfit(time, kept, 1), time)
    assert abs(spearmanr(beyond, own_level)[0]) < 0.2


@pytest.mark.parametrize(
    ("simulate", "n_signal"),
    [
        (lambda: methylomes.types(0, 300, 2000, shares=[1]), 0),
        (lambda: methylomes.types(0, 300, 2000, shares=[1], depth=0.1), 0),
        (lambda: methylomes.non_cg(0, 200, 1000, shares=[1]), 0),
        (lambda: methylomes.non_cg(0, 200, 1000, shares=[1, 1, 1], effect=1), 2),
        (lambda: methylomes.types(0, 300, 2000, shares=[1, 1, 1, 1]), 3),
    ],
)
def test_k_types_give_one_component_less_above_the_noise(simulate, n_signal, caplog):
    adata = pca(simulate(), 10, copy=True)
    assert adata.uns["pca"]["n_signal"] == n_signal
    assert ("No component" in caplog.text) == (n_signal == 0)
    kind = adata.obs["true_type"].cat.codes.to_numpy()
    assert (kind[NearestNeighbors().fit(adata.obsm["X_pca"]).kneighbors()[1]] == kind[:, None]).mean() > 0.95


def test_islands_that_do_not_follow_the_level_do_not_bring_it_back():
    rng = np.random.default_rng(0)
    level, is_island = rng.normal(0, 0.7, (500, 1)), np.arange(1200) % 4 == 0
    total = rng.poisson(3, (500, 1200))
    methylated = rng.binomial(total, expit(np.where(is_island, -3, rng.normal(1.2, 1, 1200) + level)))
    adata = pca(AnnData(shape=total.shape, layers={"methylated": methylated, "total": total}), 3, copy=True)
    assert abs(np.corrcoef(level[:, 0], adata.obsm["X_pca"][:, 0])[0, 1]) < 0.2
    assert adata.uns["pca"]["n_signal"] == 0


@pytest.mark.parametrize(("spread", "one_in"), [(0.4, 3), (0.9, 3), (0.4, 20), (0.9, 10)])
def test_domains_that_follow_the_level_steeply_do_not_bring_it_back(spread, one_in):
    rng = np.random.default_rng(0)
    level, slope = rng.normal(0, spread, (600, 1)), np.where(np.arange(1200) % one_in == 0, 1.8, 0.6)
    total = rng.poisson(3, (600, 1200))
    methylated = rng.binomial(total, expit(rng.normal(1, 1, 1200) + level * slope))
    adata = pca(AnnData(shape=total.shape, layers={"methylated": methylated, "total": total}), 3, copy=True)
    assert adata.uns["pca"]["n_signal"] == 0
    assert abs(np.corrcoef(level[:, 0], adata.obsm["X_pca"][:, 0])[0, 1]) < 0.04


@pytest.mark.parametrize("shape", [(0.1, 0.1), (1, 1)], ids=["two groups", "even"])
def test_steep_domains_make_no_component_of_levels_that_are_not_normal(shape):
    rng = np.random.default_rng(0)
    level, slope = 1.5 * (rng.beta(*shape, (200, 1)) - 0.5), np.where(np.arange(1200) % 12 == 0, 2, 1)
    total = rng.poisson(3, (200, 1200))
    methylated = rng.binomial(total, expit(rng.normal(1, 1, 1200) + level * slope))
    adata = pca(AnnData(shape=total.shape, layers={"methylated": methylated, "total": total}), 3, copy=True)
    assert adata.uns["pca"]["n_signal"] == 0


def test_types_that_differ_in_their_level_keep_their_markers():
    adata = pca(methylomes.types(0, 400, 2000, shares=[1, 1], level_sd=0.5), 3, copy=True)
    assert abs(roc_auc_score(adata.obs["true_type"].cat.codes, adata.obsm["X_pca"][:, 0]) - 0.5) > 0.49


@pytest.mark.parametrize("seed", range(4))
def test_twenty_cells_show_their_two_types(seed):
    adata = pca(methylomes.types(seed, 20, 5000, shares=[1, 1]), 5, copy=True)
    assert abs(np.corrcoef(adata.obs["true_type"].cat.codes, adata.obsm["X_pca"][:, 0])[0, 1]) > 0.9


def test_idle_features_hardly_blur_an_order():
    adata = methylomes.trajectory(0, 500, 4000, changing=0.04)
    chosen = adata.var["true_change"].to_numpy() | (np.arange(4000) < 1000)
    among_all, among_few = (
        abs(spearmanr(pca(adata, 1, mask_var=mask, copy=True).obsm["X_pca"][:, 0], adata.obs["true_time"])[0])
        for mask in (None, chosen)
    )
    assert among_all > among_few - 0.01


def test_covariates_make_no_components_among_few_cells():
    adata = pca(methylomes.types(0, 30, 5000, shares=[1]), 5, covariates="plate", copy=True)
    assert adata.uns["pca"]["n_signal"] == 0


def test_a_covariate_takes_the_plates_out():
    adata = methylomes.types(0, 300, 1500, shares=[1, 1], plate_sd=1)
    assert [pca(adata, 10, covariates=key, copy=True).uns["pca"]["n_signal"] for key in (None, "plate")] == [6, 1]


def test_a_very_clean_trajectory_stays_wide_enough_for_dpt():
    adata = methylomes.trajectory(0, 2000, 300, changing=0.8, size=(4, 8), width=(0.5, 0.6), depth=30, rho=0.02)
    pca(adata)
    adata.uns["iroot"] = adata.obs["true_time"].argmin()
    sc.pp.neighbors(adata, **QUICK)
    sc.tl.diffmap(adata)
    sc.tl.dpt(adata)
    assert spearmanr(adata.obs["dpt_pseudotime"], adata.obs["true_time"])[0] > 0.97


@given(st.integers(3, 12), st.integers(1, 12), st.floats(0.3, 5), st.integers(0, 1000))
def test_any_small_counts_give_finite_scores_or_a_refusal(n_cells, n_features, depth, seed):
    rng = np.random.default_rng(seed)
    total = rng.poisson(depth, (n_cells, n_features))
    adata = AnnData(shape=total.shape, layers={"methylated": rng.binomial(total, 0.5), "total": total})
    level = np.where(total > 0, adata.layers["methylated"] / np.maximum(total, 1), np.nan)
    table = pd.DataFrame(level)
    if not ((table.count() >= 3) & (table.std() > 0)).any():
        with pytest.raises(ValueError, match="nothing to embed"):
            pca(adata)
    else:
        pca(adata, n_jobs=1)
        doublets(adata, n_jobs=1)
        assert np.isfinite(adata.obsm["X_pca"]).all()
        assert np.isfinite(adata.varm["PCs"]).all()
        assert adata.obs["doublet_score"].between(0, 1).all()


def test_doublets_of_two_types_score_high_and_few_single_cells_are_flagged():
    adata = doublets(methylomes.with_doublets(0, 500, 2500, shares=[2, 1, 1]), copy=True)
    truth, flagged = adata.obs["true_doublet"], adata.obs["predicted_doublet"]
    assert roc_auc_score(truth, adata.obs["doublet_score"]) > 0.85
    assert flagged[~truth].mean() < 0.03
    assert flagged[truth].mean() > 0.3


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
    stage = pd.read_csv(real_data / "gastrulation/cells.tsv.gz", sep="\t")["stage"].to_numpy()
    assert roc_auc_score(stage != "E4.5", pca(adata, 2, adjust_global=False, copy=True).obsm["X_pca"][:, 0]) > 0.98
    scores = pca(adata, copy=True).obsm["X_pca"]
    assert (stage[NearestNeighbors(n_neighbors=10).fit(scores).kneighbors()[1]] == stage[:, None]).mean() > 0.65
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
