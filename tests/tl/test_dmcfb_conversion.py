import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from scipy.stats import binom
from simulators.cohorts import hardly_methylated, judged, unconverted

import scmist
from scmist._dmcfb.model.terms import linearised
from scmist._stats.conversion import estimate_nonconversion, evened, floors


def fitted(adata, groupby=None, **options):
    return scmist.tl.dmcfb(adata, groupby, n_jobs=1, progress=False, copy=True, **options)


@pytest.fixture(scope="module")
def cohort():
    return unconverted(0, gained=0.3, n_sites=8000)


def test_failed_conversion_is_estimated_and_true_gains_at_islands_stay(cohort, caplog):
    result = fitted(cohort, "group")
    truth = cohort.obs["true_nonconversion"]
    np.testing.assert_allclose(result.obs["dmcfb_nonconversion"], truth - truth.min(), atol=0.008)
    assert judged(result)["found"] > 0.9
    assert judged(result)["false"] < 0.12
    assert "as estimated" in caplog.text
    assert judged(fitted(cohort, "group", adjust_conversion=False))["false"] > 0.4
    masked = fitted(cohort, "group", mask_var=np.arange(8000) < 100)
    assert masked.obs["dmcfb_nonconversion"].equals(result.obs["dmcfb_nonconversion"])


def test_measured_conversion_gives_the_true_levels(cohort):
    cohort = cohort.copy()
    cohort.obs["nonconversion"] = cohort.obs["true_nonconversion"].mask(np.arange(12) == 11)
    result = fitted(cohort, "group")
    assert result.uns["dmcfb"]["conversion"] == "measured"
    np.testing.assert_allclose(result.obs["dmcfb_nonconversion"], cohort.obs["true_nonconversion"], atol=0.006)
    steady = scmist.get.dmc_table(result)[cohort.var["island"] & ~cohort.var["changes"]]
    assert steady["raw_level"].mean() > 0.035
    assert steady[["level", "reference_level"]].median().max() < 0.015
    assert judged(result)["false"] < 0.12


def test_a_level_of_ccc_is_no_measurement_since_neurons_methylate_it():
    adata = unconverted(0, (0.015, 0.005), n_sites=8000)
    adata.obs["nonconversion"] = adata.obs["true_nonconversion"] + 0.008 * (adata.obs["group"] == "case")
    adata.obs["ccc_level"] = adata.obs["nonconversion"]
    result = fitted(adata, "group")
    assert result.uns["dmcfb"]["conversion"] == "estimated"
    assert judged(result)["false"] < 0.12
    adata.obs["nonconversion"] = adata.obs["true_nonconversion"]
    assert fitted(adata, "group", mask_var=np.arange(8000) < 50).uns["dmcfb"]["conversion"] == "measured"


def test_true_losses_do_not_pass_for_a_floor_where_no_window_is_unmethylated():
    adata = scmist.datasets.simulate_cohort(
        20_000, 4, n_regions=5, region_sites=(400, 400), effect=(0.25, 0.45), depth=20, rng=6
    )
    methylated, total = (adata.layers[name].reshape(8, -1, 8).sum(axis=2).T for name in ("methylated", "total"))
    assert not (estimate_nonconversion(methylated, total, floors(methylated, total)) > 0.01).any()


@pytest.mark.parametrize(("n_each", "n_lost"), [(80, 10), (30, 5), (30, 10)])
def test_losses_to_zero_do_not_pass_for_a_floor_that_both_groups_share(n_each, n_lost):
    rng, level = np.random.default_rng(0), np.tile(np.linspace(0.05, 0.95, 8).repeat(n_each)[:, None], 20)
    level[:n_lost, 10:] = 0
    total = rng.poisson(240, level.shape)
    methylated = rng.binomial(total, level)
    assert not (estimate_nonconversion(methylated, total, floors(methylated, total)) > 0.01).any()


@pytest.mark.parametrize("n_each", [2, 3])
def test_losses_in_a_panel_without_unmethylated_targets_are_no_floor(n_each):
    for rng in map(np.random.default_rng, range(300)):
        level = np.tile(rng.uniform(0.08, 0.92, (400, 1)), 2 * n_each)
        level[:32, n_each:] *= rng.uniform(0.01, 0.3, (32, 1))
        level = expit(logit(level) + rng.normal(0, 0.2, level.shape)).repeat(3, axis=0)
        total = rng.poisson(240, level.shape)
        methylated = rng.binomial(total, level)
        assert not (estimate_nonconversion(methylated, total, floors(methylated, total)) > 0.03).any()


def test_failed_libraries_are_corrected_though_true_losses_are_their_lowest_windows():
    rng = np.random.default_rng(0)
    level = np.tile(rng.uniform(0.6, 0.9, (3000, 1)), 10)
    level[:300], level[300:1200, :2] = 0.02, 0
    level[:, :2] += 0.3 * (1 - level[:, :2])
    total = rng.poisson(150, level.shape)
    methylated = rng.binomial(total, level)
    escaped = estimate_nonconversion(methylated, total, floors(methylated, total))
    np.testing.assert_allclose(escaped, 0.3 * (np.arange(10) < 2), atol=0.03)


@pytest.mark.parametrize("failed", [0, 0.3], ids=["no unmethylated windows", "failed libraries"])
def test_a_high_floor_is_failed_conversion_only_where_others_are_unmethylated(failed):
    rng = np.random.default_rng(0)
    level = np.tile(rng.beta(5, 2, (3000, 1)), 42)
    level[:300, 2:] = 0.005
    if failed:
        level[:300, :2] = 0.005
        level[:180, 5:] = 0.25  # Most of the others have gained at most islands.
        level[:, :2] += failed * (1 - level[:, :2])
    total = rng.poisson(150, level.shape)
    methylated = rng.binomial(total, level)
    escaped = np.nan_to_num(estimate_nonconversion(methylated, total, floors(methylated, total)))
    np.testing.assert_allclose(escaped, failed * (np.arange(42) < 2), atol=0.03)


@pytest.mark.parametrize("sizes", [(8, 2), (4, 2)])
def test_a_small_group_of_failed_libraries_is_corrected_and_its_noise_allowed_for(sizes):
    adata = unconverted(0, (0.004, 0.3), sizes=sizes, depth=10, n_sites=8000)
    result, truth = fitted(adata, "group"), adata.obs["true_nonconversion"]
    np.testing.assert_allclose(result.obs["dmcfb_nonconversion"], truth, atol=0.03)
    assert (result.var["dmcfb_pvalue"][adata.var["island"] & ~adata.var["changes"]] < 0.05).mean() < 0.08


@pytest.mark.parametrize("sizes", [3, (2, 1)])
def test_high_floors_in_too_many_of_the_samples_are_named_and_left(sizes, caplog):
    result = fitted(unconverted(0, (0.004, 0.3), sizes=sizes, n_sites=8000), "group", mask_var=np.arange(8000) < 50)
    assert result.uns["dmcfb"]["conversion"] == "none"
    assert "where other samples are unmethylated" in caplog.text


def test_evened_counts_of_a_failed_library_have_the_variance_of_their_total():
    escaped, total = np.array([0.3] + [0] * 7), np.full((20_000, 8), 200)
    methylated = np.random.default_rng(0).binomial(total, escaped + (1 - escaped) * 0.05)
    counts, reads = evened(methylated, total, escaped)
    level = escaped.mean() + (1 - escaped.mean()) * 0.05
    assert (counts / reads)[:, 0].var() == pytest.approx(level * (1 - level) / reads[:, 0].mean(), rel=0.05)


def test_a_few_good_libraries_are_enough_to_judge_the_rest_by():
    assert judged(fitted(unconverted(1, sizes=(3, 10), n_sites=8000), "group"))["false"] < 0.15


@pytest.mark.parametrize(
    "adata",
    [
        lambda: unconverted(0, (0.005, 0.005), shift=0.8, n_sites=8000),
        lambda: unconverted(0, (0.005, 0.005), gained=0.6),
        lambda: hardly_methylated(0, "CHH", 8000),
        lambda: hardly_methylated(0, "insect", 8000),
    ],
    ids=["global shift", "most islands gain", "CHH", "insect"],
)
def test_true_differences_are_not_taken_for_conversion(adata):
    adata = adata()
    result = fitted(adata, "group", mask_var=np.arange(adata.n_vars) < 50)
    assert np.ptp(result.obs.groupby("group", observed=True)["dmcfb_nonconversion"].mean()) < 0.003


def test_impossible_measurements_are_replaced_or_refused(cohort, caplog):
    cohort, few = cohort.copy(), np.arange(8000) < 50
    cohort.obs["nonconversion"] = 0.4
    assert fitted(cohort, "group", mask_var=few).obs["dmcfb_nonconversion"].max() < 0.06
    assert "Is it a percentage" in caplog.text
    cohort.obs["nonconversion"] = 0.995
    with pytest.raises(ValueError, match="subtract conversion rates from 1"):
        fitted(cohort, "group")


@given(st.floats(0, 1), st.lists(st.floats(0, 0.3), min_size=2, max_size=5))
def test_samples_of_one_true_level_are_evened_to_one_level(level, escaped):
    escaped, total = np.array(escaped), np.arange(1.0, len(escaped) + 1)[None]
    assert np.ptp(np.divide(*evened(total * (escaped + (1 - escaped) * level), total, escaped))) < 1e-9


@given(st.floats(-6, 4), st.floats(0, 0.3), st.integers(0, 20))
def test_the_score_is_the_slope_of_the_likelihood_and_the_information_its_variance(logit, escaped, methylated):
    def seen(x):
        return escaped + (1 - escaped) / (1 + np.exp(-x))

    information, scores = linearised(np.arange(21), 20, 1 / (1 + np.exp(-logit)), escaped)
    slope = np.diff(binom.logpmf(methylated, 20, seen(logit + np.array([-1e-5, 1e-5])))) / 2e-5
    assert scores[methylated] == pytest.approx(slope[0], abs=1e-5)
    assert information == pytest.approx(binom.pmf(range(21), 20, seen(logit)) @ scores**2)
