import anndata
import numpy as np
import pandas as pd
import pytest
from mudata import MuData
from scipy.special import expit
from simulators.cohorts import diluted, judged, mixed, with_fault

import scmist

QUIET = {"n_jobs": 1, "progress": False}
STUDIES = {
    "groups": {"design": "~ group", "term": "group"},
    "pairs": {"design": "~ group", "term": "group", "sample_key": "subject"},
    "age": {"design": "~ age + group", "term": "age"},
}


@pytest.mark.parametrize("name", STUDIES)
def test_factors_are_the_cell_types_shares_and_leave_the_true_effects(name):
    adata, study = mixed(0, n=32, design=name, n_sites=8000), STUDIES[name]
    scmist.pp.hidden_factors(adata, **study, **QUIET)
    assert 2 <= adata.obsm["hidden_factors"].shape[1] <= 4
    scmist.tl.dmcfb(adata, **study | {"design": study["design"] + " + hidden_factors"}, **QUIET)
    assert judged(adata)["found"] > 0.85
    assert judged(adata)["false"] < 0.12
    if name != "pairs":
        both = np.corrcoef(adata.obsm["true_shares"][:, 0], adata.obsm["hidden_factors"].T)[0, 1:]
        assert both @ np.linalg.solve(np.corrcoef(adata.obsm["hidden_factors"].T), both) > 0.95


@pytest.mark.parametrize("store", ["h5ad", "zarr"])
def test_a_noisy_sample_is_no_factor_and_no_factors_change_no_fit(store, tmp_path):
    adata, kept = with_fault(0, "outlier", n_sites=4000), np.arange(12) < 11
    scmist.pp.hidden_factors(adata, "group", mask_obs=kept, **QUIET)
    getattr(adata, f"write_{store}")(tmp_path / "saved")
    adata = getattr(anndata, f"read_{store}")(tmp_path / "saved")
    assert adata.obsm["hidden_factors"].shape == (12, 0)
    scmist.tl.dmcfb(adata, "group", mask_obs=kept, key_added="plain", **QUIET)
    scmist.tl.dmcfb(adata, "group", mask_obs=kept, covariates="hidden_factors", **QUIET)
    np.testing.assert_array_equal(adata.varm["dmcfb_z"], adata.varm["plain_z"])


def test_few_pairs_show_a_factor_that_goes_with_the_groups_and_hardly_varies_besides():
    with pytest.raises(ValueError, match="cannot be told from 'group'"):
        scmist.pp.hidden_factors(mixed(2, n=16, design="pairs"), "group", sample_key="subject", **QUIET)


@pytest.mark.parametrize("store", ["h5ad", "zarr"])
def test_saved_results_take_their_factors_along_and_replace_no_others(store, tmp_path):
    adata, path = mixed(0, n=12, n_sites=2500), tmp_path / f"saved.{store}"
    getattr(adata, f"write_{store}")(path)
    scmist.pp.hidden_factors(adata, "group", n_factors=1, **QUIET)
    scmist.tl.dmcfb(adata, design="~ group + hidden_factors", term="group", **QUIET)
    scmist.io.write_results(adata, path)
    saved = getattr(anndata, f"read_{store}")(path)
    pd.testing.assert_frame_equal(*(scmist.tl.null_check(x, n_shuffles=1, **QUIET) for x in (saved, adata)))
    scmist.pp.hidden_factors(adata, "group", n_factors=0, **QUIET)
    scmist.tl.dmcfb(adata, "group", covariates="hidden_factors", **QUIET)
    with pytest.raises(ValueError, match="is not the one that 'dmcfb' was fitted with"):
        scmist.io.write_results(adata, path)


def test_a_factor_with_few_strong_markers_keeps_the_part_that_goes_with_the_groups():
    rng, group, sites = np.random.default_rng(0), np.arange(60) % 2, np.arange(7200)
    factor = group + rng.normal(0, 0.5, 60)
    logit = rng.normal(0, 0.15, (60, 900)) + np.outer(factor - 0.5, rng.random(900) < 0.05)
    total = rng.poisson(30, (60, 7200))
    adata = anndata.AnnData(
        obs=pd.DataFrame({"group": group.astype(str)}).rename(index=str),
        var=pd.DataFrame({"chrom": "chr1", "start": 50 * sites, "end": 50 * sites + 1}).rename(index=str),
        layers={"methylated": rng.binomial(total, expit(logit).repeat(8, axis=1)), "total": total},
    )
    scmist.pp.hidden_factors(adata, "group", n_factors=1, progress=False)
    assert abs(np.corrcoef(np.asarray(adata.obsm["hidden_factors"]).T, factor)[0, 1]) > 0.98


@pytest.mark.parametrize(("seed", "share"), [(0, 0.38), (1, 0.55), (2, 0.55)])
def test_the_samples_overall_level_is_a_factor_that_leaves_a_wide_loss_in_place(seed, share):
    rng, group, sites = np.random.default_rng(seed), np.arange(24) % 2, np.arange(7200)
    is_island, level = rng.random(900) < 0.25, rng.normal(0, 0.12, 24)
    logit = np.where(is_island, -4, rng.normal(1.4, 0.8, 900)) + rng.normal(level[:, None], 0.25, (24, 900))
    logit -= np.outer(group, ~is_island & (rng.random(900) < share))
    total = rng.poisson(20, (24, 7200))
    adata = anndata.AnnData(
        obs=pd.DataFrame({"group": group.astype(str)}).rename(index=str),
        var=pd.DataFrame({"chrom": "chr1", "start": 1 + 50 * sites}).rename(index=str),
        layers={"methylated": rng.binomial(total, expit(logit).repeat(8, axis=1)), "total": total},
    )
    scmist.pp.hidden_factors(adata, "group", **QUIET)
    assert np.corrcoef(adata.obsm["hidden_factors"][:, 0], level)[0, 1] ** 2 > 0.85


def test_the_purity_of_tumours_is_refused_as_a_factor():
    adata = diluted(0, np.linspace(0.1, 1, 8), 4000)
    with pytest.raises(ValueError, match="cannot be told from 'group'"):
        scmist.pp.hidden_factors(adata, "group", **QUIET)
    assert not adata.obsm


def test_every_method_takes_a_key_of_obsm_as_it_takes_its_columns():
    cohort = scmist.datasets.simulate_cohort(300)
    cells = scmist.datasets.simulate_trajectory(60, 12)
    genome = scmist.datasets.simulate_genome(60, 1000)
    for method, adata, tested in (
        ("dmcfb", cohort, "group"),
        ("mist", cells, "pseudotime"),
        ("scan", genome, "pseudotime"),
    ):
        shares = pd.DataFrame(
            np.random.default_rng(0).dirichlet([3, 3, 3], adata.n_obs), adata.obs_names, ["B", "T", "NK"]
        )
        adata.obsm["shares"], adata.obs[["B", "T"]] = shares, shares[["B", "T"]]
        for key, covariates in (("matrix", "shares"), ("columns", ["B", "T"])):
            getattr(scmist.tl, method)(adata, tested, covariates=covariates, key_added=key, **QUIET)
        matrix, columns = (scmist.get.pvalues(adata, key=key)["pvalue"] for key in ("matrix", "columns"))
        np.testing.assert_array_equal(matrix, columns)
        assert scmist.get.info(adata, key="matrix").covariates == ["shares"]
        assert len(scmist.tl.null_check(adata, key="matrix", n_shuffles=1, **QUIET)) == 1


def test_another_modalitys_matrix_is_aligned_by_name_and_may_lack_no_sample():
    cohort = scmist.datasets.simulate_cohort(300)
    rna = anndata.AnnData(obs=cohort.obs[[]], obsm={"X_pca": cohort.obs[["age"]].to_numpy()})[::-1].copy()
    both, options = MuData({"met": cohort, "rna": rna}), QUIET | {"modality": "met"}
    scmist.tl.dmcfb(both, "group", covariates="rna:X_pca", **options)
    scmist.tl.dmcfb(both, "group", covariates="age", key_added="age", **options)
    np.testing.assert_array_equal(cohort.varm["dmcfb_z"], cohort.varm["age_z"])
    both["rna"].obsm["X_pca"][0] = np.nan
    with pytest.raises(ValueError, match="no number for 'sample12'"):
        scmist.tl.dmcfb(both, "group", covariates="rna:X_pca", **options)
