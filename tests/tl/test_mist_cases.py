"""Small inputs that trip up tools of this kind."""

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import scmist
from scmist.datasets import simulate_trajectory
from scmist.get import curves, dm_table

LIKELIHOODS = pytest.mark.parametrize("likelihood", ["quasi-binomial", "binomial", "logit-normal"])
TIME = np.linspace(0, 1, 600)


def fitted(adata, key="pseudotime", **options):
    return scmist.tl.mist(adata, key, copy=True, **options)


@pytest.fixture
def small():
    return simulate_trajectory(300, 12, changing=0.5, effect=(0.8, 1.2))


def test_cells_without_a_finite_time_count_as_removed(small, assert_same_results, caplog):
    small.obs.loc[small.obs_names[[3, 50, 51, 299]], "pseudotime"] = [np.inf, np.nan, -np.inf, np.nan]
    result, finite = fitted(small), np.isfinite(small.obs["pseudotime"])
    assert "Leaving out 4 observations" in caplog.text
    assert_same_results(result, fitted(small[finite]))
    assert result.obs["mist_time"].notna().tolist() == result.obs["mist_group"].notna().tolist() == finite.tolist()


@pytest.mark.parametrize(("first", "last"), [(5, 80), (-3, -1)])
def test_the_scale_of_pseudotime_changes_only_the_labels(small, first, last):
    time = small.obs["pseudotime"] = (small.obs["pseudotime"] - small.obs["pseudotime"].min()).pipe(
        lambda t: t / t.max()
    )
    small.obs["days"] = first + (last - first) * time
    unit, days = fitted(small), fitted(small, "days")
    np.testing.assert_allclose(days.var[["mist_score", "mist_pvalue"]], unit.var[["mist_score", "mist_pvalue"]], 1e-6)
    np.testing.assert_allclose(days.var["mist_fastest_time"], first + (last - first) * unit.var["mist_fastest_time"])
    np.testing.assert_allclose(days.uns["mist"]["stage_boundaries"], np.linspace(first, last, 5))
    assert curves(days)["pseudotime"].agg(["min", "max"]).tolist() == pytest.approx([first, last])


@LIKELIHOODS
def test_no_score_comes_from_the_gap_before_a_stray_cell(counts_along, likelihood):
    time = np.r_[TIME[:-1] / 10, 1]
    level = np.column_stack([np.full((600, 30), 0.5), np.interp(time, [0, 0.1], [0.2, 0.8])])
    adata = counts_along(time, level, depth=100)
    for rank in (False, True):
        score = fitted(adata, likelihood=likelihood, rank=rank).var["mist_score"].to_numpy()
        assert score[:30].max() < 1e-3
        assert score[30] == pytest.approx(0.6**2 / 12, rel=0.25)


def test_few_distinct_times_lower_the_degree_and_one_is_refused(counts_along, caplog):
    time = np.repeat([4.5, 5.5, 6.5, 7.5], 100)
    result = fitted(counts_along(time, np.repeat([0.2, 0.6, 0.7, 0.5], 100)), degree=4)
    assert "the degree is 3 and not 4" in caplog.text
    np.testing.assert_allclose(curves(result, pseudotime=np.unique(time))["level"], [0.2, 0.6, 0.7, 0.5], atol=0.05)
    with pytest.raises(ValueError, match="one distinct value"):
        fitted(result[:100])


@LIKELIHOODS
@pytest.mark.parametrize("method", ["fast", "exact"])
def test_a_stage_with_no_cell_or_one_has_an_unknown_dispersion(counts_along, likelihood, method):
    adata = counts_along(TIME, np.full((600, 2), 0.4))
    for layer in adata.layers.values():
        layer[150:300, 0] = layer[151:300, 1] = 0
    result = fitted(adata, likelihood=likelihood, method=method)
    assert np.isnan(result.varm["mist_sigma2"][:, 0]).tolist() == [[False, True, False, False]] * 2
    np.testing.assert_allclose(curves(result)["level"], 0.4, atol=0.05)


@LIKELIHOODS
def test_degenerate_features_get_a_status_and_touch_no_other(small, likelihood):
    plain = fitted(small[:, 4:], likelihood=likelihood)
    methylated, total = small.layers["methylated"], small.layers["total"]
    total[:, 0] = total[1:, 1] = 0
    total[0, 1], methylated[:, :3], methylated[:, 3] = 5, 0, total[:, 3]
    result = fitted(small, likelihood=likelihood)
    assert result.var["mist_status"][:4].tolist() == [
        "not covered",
        "too few cells",
        "all unmethylated",
        "all methylated",
    ]
    assert result.var[["mist_score", "mist_pvalue", "mist_qvalue"]][:4].isna().all(axis=None)
    assert set(dm_table(result).index[-4:]) == set(small.var_names[:4])
    np.testing.assert_allclose(result.varm["mist_beta"][4:], plain.varm["mist_beta"], rtol=1e-6)
    np.testing.assert_allclose(result.var["mist_qvalue"][4:], plain.var["mist_qvalue"], rtol=1e-6)


@LIKELIHOODS
@pytest.mark.parametrize("at", [0.15, 0.3, 0.5, 0.62, 0.75])
def test_a_clean_step_is_finite_and_comes_first(likelihood, at):
    adata = simulate_trajectory(600, 30, changing=0.3)
    adata.layers["methylated"][:, 7] = adata.layers["total"][:, 7] * (adata.obs["pseudotime"] > at)
    result = fitted(adata, likelihood=likelihood)
    top = dm_table(result).iloc[0]
    assert (top.name, top["direction"]) == ("feature_7", "gain")
    assert top["fastest_time"] == pytest.approx(at, abs=0.15)
    assert np.isfinite(curves(result, "feature_7")[["level", "lower", "upper"]]).all(axis=None)


def test_a_minimum_effect_excludes_a_tiny_change_in_many_cells(counts_along):
    time = np.linspace(0, 1, 50_000)
    adata = counts_along(time, 0.5 + np.outer(time, [0.005, 0.1]), depth=200, sigma=0.1)
    assert (fitted(adata).var["mist_qvalue"] < 0.05).tolist() == [True, True]
    assert (fitted(adata, min_effect=0.02).var["mist_qvalue"] < 0.05).tolist() == [False, True]


def test_groups_share_one_clock_and_are_compared_where_both_have_cells(counts_along):
    time, late = np.r_[0.6 * TIME, 0.3 + 0.7 * TIME], np.repeat([False, True], 600)
    shared, after = 0.2 + 0.5 * time, 0.5 - 0.8 * np.maximum(time - 0.65, 0)
    level = np.column_stack([shared, after, np.where(late, 0.9 - 0.8 * time, shared)])
    adata = counts_along(time, level, late=late)
    result = fitted(adata, groupby="late")
    assert (result.var["mist_qvalue"] < 0.05).tolist() == [False, False, True]
    assert result.var["mist_score"].iloc[2] == pytest.approx((1.3 * 0.3) ** 2 / 12, rel=0.3)
    np.testing.assert_allclose(result.uns["mist"]["time_range"], [[0, 0.6], [0.3, 1]])
    with pytest.raises(ValueError, match="do not overlap"):
        fitted(adata, groupby="late", mask_obs=(time > 0.5) == late)


@pytest.mark.parametrize(
    "labels", [["L2/3 IT", "$x$"], [2, 10], [False, True], pd.Categorical(["b", "a"], ["unused", "b", "a"])]
)
@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_any_labels_survive_a_file(small, labels, suffix, tmp_path):
    small.obs["kind"] = pd.Series(labels).iloc[np.arange(300) % 2].array
    result = fitted(small, groupby="kind")
    getattr(result, f"write_{suffix}")(tmp_path / f"fit.{suffix}")
    again = getattr(anndata, f"read_{suffix}")(tmp_path / f"fit.{suffix}")
    assert set(curves(again)["group"]) == {str(label) for label in labels}
    assert curves(again).to_dict("list") == curves(result).to_dict("list")
    assert dm_table(again).to_csv() == dm_table(result).to_csv()


def test_cells_without_a_label_are_left_out(small, assert_same_results, caplog):
    small.obs["kind"] = np.tile(["a", "b", None], 100)
    assert_same_results(fitted(small, groupby="kind"), fitted(small[small.obs["kind"].notna()], groupby="kind"))
    assert "Leaving out 100 observations with no label" in caplog.text


@pytest.mark.parametrize(
    ("likelihood", "depth"), [("quasi-binomial", 50), ("binomial", 50), ("binomial", 2000), ("logit-normal", 2000)]
)
def test_low_levels_give_unbiased_curves(counts_along, likelihood, depth):
    truth = 0.005 * 10**TIME
    result = fitted(counts_along(TIME, np.tile(truth[:, None], 60), depth=depth, sigma=0.2), likelihood=likelihood)
    mean = curves(result, pseudotime=TIME[60::120]).groupby("pseudotime")["level"].mean()
    np.testing.assert_allclose(mean, truth[60::120], rtol=0.15)


def test_branches_stand_side_by_side(small, assert_same_results):
    for name, side in (("left", 0), ("right", 1)):
        small.obs[name] = small.obs["pseudotime"].where(np.arange(300) % 2 == side)
        scmist.tl.mist(small, name, key_added=f"mist_{name}")
    scmist.tl.mist(small, "pseudotime")
    scmist.tl.mist(small, "pseudotime", degree=2)
    assert_same_results(small, fitted(small[::2], key_added="mist_left"), "mist_left")
    assert not dm_table(small, key="mist_left")["score"].equals(dm_table(small, key="mist_right")["score"])


@pytest.mark.parametrize(
    ("layer", "value", "problem"),
    [("total", -1, "run from 0"), ("methylated", 0.5, "whole numbers"), ("methylated", 9999, "more than")],
)
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix])
def test_bad_counts_are_refused_by_layer_and_entry(small, layer, value, problem, convert):
    values = small.layers[layer].astype(float)
    values[17, 9] = value
    small.layers[layer] = convert(values)
    with pytest.raises(ValueError, match=rf"layers\['{layer}'\] holds {value} for 'cell_17'.*'feature_9'.*{problem}"):
        scmist.tl.mist(small, "pseudotime")
    assert not small.uns


@pytest.mark.parametrize(
    ("convert", "message"),
    [
        (lambda x: 100 * x, "X holds .* Divide percentages"),
        (lambda x: x / np.nanmean(x), "X holds .* do not normalise"),
        (lambda x: sparse.csr_matrix(np.nan_to_num(x)), "cannot be told from a missing value"),
    ],
)
def test_bad_levels_are_refused(small, convert, message):
    with pytest.raises(ValueError, match=message):
        fitted(anndata.AnnData(convert(small.X), obs=small.obs))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groupby": "kind", "covariates": "batch"}, "'batch' is confounded with 'kind'"),
        ({"covariates": ["age"]}, r"obs\['age'\] is missing for 'cell_5'"),
        ({"covariates": "pseudotime"}, "confounded with 'pseudotime'"),
        ({"groupby": "kind", "sample_key": "batch"}, "one donor in each of 'a', 'b'"),
        ({"sample_key": "age"}, "is missing for 'cell_5'"),
        ({"groupby": "many"}, "the limit is 30"),
        ({"stages": [3, 7]}, "do not lie within the pseudotime"),
        ({"degree": 9}, "degree must be"),
        ({"likelihood": "poisson"}, "likelihood must be one of"),
        ({"adjust_global": True}, "needs 20 features"),
        ({"key_added": "a/b"}, "cannot be written"),
        ({"key_added": "true"}, "already has 'true_change'"),
        ({"mask_obs": np.arange(300) < 5}, "There are 5 cells"),
        ({"n_jobs": 0}, "n_jobs must be"),
    ],
)
def test_bad_arguments_are_refused_and_change_nothing(small, options, message):
    age = np.where(np.arange(300) == 5, np.nan, np.arange(300) % 7)
    small.obs = small.obs.assign(
        kind=np.tile(["a", "b"], 150), batch=np.tile(["x", "y"], 150), age=age, many=[f"g{i}" for i in range(300)]
    )
    before = repr(small)
    with pytest.raises(ValueError, match=message):
        scmist.tl.mist(small, "pseudotime", **options)
    assert repr(small) == before


def test_a_fit_that_does_not_converge_says_so(small, monkeypatch):
    monkeypatch.setattr("scmist._mist.model.mode.MAX_STEPS", 0)
    var = fitted(small).var[small.var["true_change"]]
    assert "not converged" in set(var["mist_status"])
    assert var["mist_pvalue"].notna().equals(var["mist_status"] == "ok")


def test_a_misspelt_column_gets_a_suggestion(small):
    with pytest.raises(KeyError, match="Did you mean 'pseudotime'"):
        fitted(small, "psuedotime")
