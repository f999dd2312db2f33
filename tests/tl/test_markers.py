"""Markers of cell types, at given features and by the scan."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats
from simulators import methylomes

from scmist import get, pl, tl
from scmist._markers.model.donors import on_grid


@pytest.fixture(scope="module")
def fitted():
    adata = methylomes.types(0, 600, 1200, shares=[10, 6, 3, 1], plate_sd=0.4, level_sd=0.5, depth=4)
    return tl.markers(adata, "true_type", covariates="plate", copy=True)


def judged(adata):
    table = get.marker_table(adata)
    marks = adata.var["true_type"].astype(object)[table["feature"]].to_numpy()
    return table.assign(is_null=pd.isna(marks), is_own=marks == table["group"].astype(str))


def test_specific_markers_are_found_beyond_plates_and_each_type_s_level(fitted):
    table = judged(fitted)
    assert table.query("is_own")["specific"].mean() > 0.75
    assert table.query("specific")["is_own"].mean() > 0.93
    assert (table.query("is_own and specific")["difference"] < 0).all()
    assert 0.02 < (table.query("is_null")["pvalue"] < 0.05).mean() < 0.06
    absolute = judged(tl.markers(fitted, "true_type", covariates="plate", adjust_global=False, copy=True))
    assert (absolute.query("is_null")["pvalue"] < 0.05).mean() > 0.4


def test_shuffled_labels_give_no_markers(fitted):
    table = tl.null_check(fitted, n_shuffles=2)
    assert (table["n_tested"] > 0.95 * 4 * 1200).all()
    assert table["false_positive_rate"].between(0.02, 0.07).all()
    assert table["n_calls"].sum() <= 1


def test_single_calls_in_two_equal_groups_give_pearsons_test():
    rng, group = np.random.default_rng(0), np.arange(4000) % 2
    calls = rng.binomial(1, 0.4 + np.outer(group, np.linspace(0, 0.06, 10)))
    adata = ad.AnnData(
        obs=pd.DataFrame({"g": group}).rename(index=str), layers={"methylated": calls, "total": calls**0}
    )
    table = get.marker_table(tl.markers(adata, "g", reference="0", adjust_global=False, copy=True)).sort_values(
        "feature"
    )
    expected = [stats.chi2_contingency(pd.crosstab(group, each), correction=False).statistic for each in calls.T]
    np.testing.assert_allclose(table["score"] ** 2, expected, rtol=0.01, atol=1e-9)
    np.testing.assert_allclose(table["difference"], calls[1::2].mean(axis=0) - calls[::2].mean(axis=0), atol=1e-9)
    assert set(table["group"]) == {"1"}


def test_a_marker_that_two_types_share_is_not_specific():
    adata = methylomes.types(1, 400, 800, shares=[2, 1, 1], depth=6)
    adata.obs["split"] = np.where(adata.obs["true_type"] == "L0/IT", np.arange(400) % 2, adata.obs["true_type"]).astype(
        str
    )
    table = get.marker_table(tl.markers(adata, "split", copy=True), ["0", "1"], max_qvalue=0.05)
    shared = table[(adata.var["true_type"][table["feature"]] == "L0/IT").to_numpy()]
    assert len(shared) > 30
    assert shared["specific"].sum() <= 2


@pytest.mark.parametrize(
    "options", [{"baseline": (-4, 0.5), "depth": 10}, {"depth": 0.3}, {"level_sd": 0.5, "depth": 50}]
)
def test_small_groups_get_no_markers_by_chance(options):
    adata = methylomes.types(2, 400, 600, shares=[50, 30, 10, 5, 3, 2], effect=0, **options)
    table = get.marker_table(tl.markers(adata, "true_type", copy=True))
    assert (table["pvalue"] < 0.05).mean() < 0.06
    assert table["qvalue"].min() > 0.05


@pytest.mark.parametrize(("n_donors", "nested"), [(2, False), (6, True)])
def test_donors_are_the_replicates(n_donors, nested):
    adata = methylomes.donors(0, n_donors, nested=nested, n_features=800, sd=0.4)
    cells, donors = (judged(tl.markers(adata, "true_type", sample_key=key, copy=True)) for key in (None, "donor"))
    assert (donors.query("is_null")["pvalue"] < 0.05).mean() < 0.07 < (cells.query("is_null")["pvalue"] < 0.05).mean()
    assert (donors.query("is_own")["pvalue"] < 0.05).mean() > 0.7


@given(st.integers(2, 5), st.integers(0, 1000))
def test_the_donors_model_is_generalised_least_squares(n_donors, seed):
    rng = np.random.default_rng(seed)
    precision, level, grid = rng.gamma(2, 5, (2, 1, n_donors)), rng.normal(size=(2, 1, n_donors)), rng.random((2, 3))
    design, y, expected = np.repeat(np.eye(2), n_donors, axis=0), level.ravel(), []
    for shared, *own in grid:
        inverse = np.linalg.inv(
            np.diag(1 / precision.ravel() + design @ own) + shared * np.tile(np.eye(n_donors), (2, 2))
        )
        covariance = np.linalg.inv(design.T @ inverse @ design)
        means = covariance @ design.T @ inverse @ y
        reml = np.log(np.linalg.det(inverse) * np.linalg.det(covariance)) - y @ inverse @ (y - design @ means)
        expected.append([means @ [1, -1], [1, -1] @ covariance @ [1, -1], (reml - np.log(precision).sum()) / 2])
    np.testing.assert_allclose(on_grid(precision, level, grid)[:, 0].T, expected, rtol=1e-6, atol=1e-9)


def test_threads_storage_and_masks_change_no_pvalue(fitted, tmp_path):
    other = fitted.copy()
    other.layers = {name: sparse.csr_matrix(fitted.layers[name]) for name in ("methylated", "total")}
    tl.markers(other, "true_type", covariates="plate", mask_var=np.arange(1200) < 50, n_jobs=2)
    other.write_h5ad(tmp_path / "markers.h5ad")
    other = ad.read_h5ad(tmp_path / "markers.h5ad")
    np.testing.assert_allclose(other.varm["markers_pvalue"][:50], fitted.varm["markers_pvalue"][:50], rtol=1e-8)
    assert set(get.marker_table(other[:, 10:], "L1/IT")["feature"]) == set(fitted.var_names[10:50])


def test_designs_that_cannot_be_compared_are_refused(fitted):
    adata = fitted[:200, :30].copy()
    adata.obs["one"], adata.obs["same"] = "x", adata.obs["true_type"]
    for options, message in [
        ({"groupby": "one"}, "2 to 200 groups"),
        ({"reference": "B"}, "reference must be"),
        ({"sample_key": "same"}, "no group a replicate"),
        ({"covariates": "same"}, "confounded"),
    ]:
        with pytest.raises(ValueError, match=message):
            tl.markers(adata, **{"groupby": "true_type"} | options)
    with pytest.raises(KeyError, match="no group 'B'"):
        get.marker_table(adata, "B")


def test_the_plot_shows_every_group_s_own_markers(fitted):
    ax = pl.markers(fitted, n_per_group=3)
    shown = fitted.var["true_type"][[label.get_text() for label in ax.get_yticklabels()]]
    assert shown.cat.codes.tolist() == ax.images[0].get_array().argmin(axis=1).tolist() == list(np.repeat(range(4), 3))


@pytest.fixture(scope="module")
def sites():
    return methylomes.sites(0, 400, 30_000, along="group", groups=(0.6, 0.3, 0.1), effect=(0.7, 1), changing=1)


def marked_by(sites, table):
    hits, truth = methylomes.overlaps(table, sites.uns["truth"]), sites.uns["truth"]["group"].to_numpy(str)
    return np.where(hits.any(axis=1), truth[hits.argmax(axis=1)], "")


def test_the_scan_says_which_regions_are_specific_and_draws_every_group(sites):
    scanned = tl.scan(sites, groupby="true_type", n_permutations=31, copy=True)
    table = get.dmr_table(scanned, max_qvalue=0.05)
    is_own = marked_by(sites, table) + " vs rest" == table["contrast"].astype(str)
    assert is_own[table["specific"]].mean() > 0.9 > is_own.mean()
    assert table["specific"][is_own].mean() > 0.7
    lowest = get.heatmap(scanned, n_features=6).T.groupby("group").mean()
    assert sorted((lowest - lowest.median()).abs().idxmax()) == ["group0"] * 2 + ["group1"] * 2 + ["group2"] * 2


@pytest.mark.parametrize(("reference", "n_contrasts"), [("group2", 2), (None, 3)])
def test_a_pair_in_the_scan_is_blind_to_the_third_group(sites, reference, n_contrasts):
    scanned = tl.scan(sites, groupby="true_type", reference=reference, n_permutations=31, copy=True)
    table = get.dmr_table(scanned, contrast="group1 vs group2", max_qvalue=0.05)
    marks = pd.Series(marked_by(sites, table))
    assert len(get.info(scanned).contrasts) == n_contrasts
    assert len(marks) > 15
    assert marks.isin(["group1", "group2"]).mean() > 0.85
    truth = sites.uns["truth"]["effect"].to_numpy()[methylomes.overlaps(table, sites.uns["truth"]).argmax(axis=1)]
    assert ((table["difference"] * truth > 0) == (marks == "group1")).mean() > 0.85
