import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit

from scmist._dmcfb.formula import Formula, Hypothesis
from scmist._dmcfb.model import tests
from scmist._dmcfb.model.basis import Basis
from scmist._dmcfb.model.comparison import AVERAGED_VARIANCE, Responses, compare
from scmist._dmcfb.model.intervals import critical_value, difference_interval
from scmist._dmcfb.model.residuals import Residuals
from scmist._stats.multiplicity import simes, two_sided
from scmist._stats.score_test import mixture_score, normal_score, without_skew


def formula_of(groups, **covariates):
    variables = {"group": pd.Categorical(np.asarray(groups).astype(str))} | covariates
    return Formula.of([(name,) for name in variables], Hypothesis([("group",)]), variables)


def regress(weight, response, groups, subjects=None, subject_variance=0.0, **covariates):
    cohort = formula_of(groups, **covariates).cohort(np.arange(len(groups)) if subjects is None else subjects)
    responses = Responses(weight * response, weight, weight, *np.zeros((2, len(weight))))
    return compare(responses, cohort, 0.0, np.sqrt(subject_variance / AVERAGED_VARIANCE))


@pytest.mark.parametrize("subjects", [np.arange(9), np.array([0, 0, 0, 0, 1, 1, 2, 3, 3])])
def test_comparison_is_generalised_least_squares(subjects):
    rng = np.random.default_rng(0)
    groups, age = np.arange(9) % 3, rng.normal(size=9)
    weight, response = rng.gamma(3, size=(1, 9)), rng.normal(size=(1, 9))
    result = regress(weight, response, groups, subjects, 0.7, age=age)
    covariance = np.diag(1 / weight[0]) + 0.7 * (subjects[:, None] == subjects)
    oracle = sm.GLS(response[0], np.column_stack([np.eye(3)[groups], age]), covariance).fit()
    contrasts = np.array([[-1, 1, 0, 0], [-1, 0, 1, 0], [0, -1, 1, 0]])
    np.testing.assert_allclose(result.estimate[0], contrasts @ oracle.params, rtol=1e-4)
    np.testing.assert_allclose(
        result.variance[0], np.diag(contrasts @ oracle.normalized_cov_params @ contrasts.T), 1e-4
    )
    assert (result.residual**2).sum() == pytest.approx(oracle.ssr, rel=1e-4)
    assert result.freedom.sum() == pytest.approx(oracle.df_resid, abs=1e-4)


@pytest.mark.parametrize("design", ["independent", "paired", "repeated"])
def test_without_moderation_the_statistic_is_the_classical_t(design):
    response = np.random.default_rng(0).normal(size=(20, 12)) * np.repeat([3, 1], 6)
    groups = np.arange(12) % 2 if design == "paired" else np.arange(12) // 6
    subjects = np.arange(12) // (1 if design == "independent" else 2)
    means = response.reshape(20, 6, 2).mean(axis=2)
    expected = {
        "independent": stats.ttest_ind(response[:, 6:], response[:, :6], axis=1),
        "paired": stats.ttest_rel(response[:, 1::2], response[:, ::2], axis=1),
        "repeated": stats.ttest_ind(means[:, 3:], means[:, :3], axis=1),
    }[design]
    result = regress(np.ones((20, 12)), response, groups, subjects, 2.0)
    np.testing.assert_allclose((result.estimate / np.sqrt(result.variance * result.spread))[:, 0], expected.statistic)
    np.testing.assert_allclose(result.df[:, 0], expected.df, rtol=1e-5)


def test_the_two_spreads_are_close_to_welchs_and_equal_to_students():
    response = np.random.default_rng(0).normal(size=(20, 30)) * np.repeat([4, 1], [8, 22])
    result = regress(np.ones((20, 30)), response, np.arange(30) >= 8)
    for spread, equal_var, tolerance in ((result.spread, False, 0.02), (result.pooled_spread, True, 1e-3)):
        expected = stats.ttest_ind(response[:, 8:], response[:, :8], axis=1, equal_var=equal_var).statistic
        np.testing.assert_allclose((result.estimate / np.sqrt(result.variance * spread))[:, 0], expected, tolerance)


def test_a_contrast_that_the_reads_do_not_determine_has_no_variance():
    weight = np.array([[1.0, 0, 0, 0, 1, 1], [1, 0, 1, 0, 1, 1]])
    result = regress(weight, weight, np.arange(6) // 3, batch=pd.Categorical(list("xxyxyy")))
    assert np.isfinite(result.variance[:, 0]).tolist() == [False, True]


def tracks_of(weight, response, n_tracks):
    basis, groups = Basis.along(np.full(len(weight), 50.0), 6, 5000), np.arange(weight.shape[1]) % 2
    windows, residuals = regress(weight, response + 5 * groups, groups), Residuals(weight, weight, weight[:, 0])
    return windows, tests.null_tracks(windows, residuals, basis, n_tracks, np.random.default_rng(1))


@pytest.mark.parametrize("n_samples", [2, 3, 8, 300])
def test_null_tracks_have_unit_variance_whatever_the_group_effect(n_samples):
    rng = np.random.default_rng(0)
    tracks = tracks_of(rng.gamma(2, size=(500, n_samples)), rng.standard_t(3, (500, n_samples)), 100)[1]
    assert tracks.var() == pytest.approx(1, abs=0.05)
    np.testing.assert_allclose(tracks.std(axis=1), 1, atol=0.3)


def test_null_tracks_are_correlated_as_the_residuals_are():
    rng = np.random.default_rng(0)
    windows, tracks = tracks_of(np.ones((50, 12)), rng.normal(size=(50, 12)) + rng.normal(size=12), 20)
    np.testing.assert_allclose(tracks @ tracks.T / 20, np.corrcoef(windows.residual), atol=1e-4)


def test_a_skewed_statistic_becomes_the_root_of_the_poisson_deviance():
    count, mean = np.array([1, 3, 20]), np.array([0.02, 0.5, 10])
    deviance = 2 * (stats.poisson.logpmf(count, count) - stats.poisson.logpmf(count, mean))
    t = (count - mean) / mean**0.5
    np.testing.assert_allclose(without_skew(t, mean**-0.5), deviance**0.5)
    np.testing.assert_allclose(without_skew(-t, mean**-0.5), -t, rtol=1e-4)


def test_a_second_look_multiplies_the_pvalue():
    z = np.array([-30.0, 4, 1])
    np.testing.assert_allclose(two_sided(tests.second_look(z)), np.minimum(8 * two_sided(z), 1), rtol=1e-6)


@given(st.floats(-60, 60), st.floats(3, 250))
def test_normal_score_has_students_tail(t, df):
    expected = np.sign(t) * stats.norm.isf(stats.t.sf(abs(t), df))
    assert normal_score(np.array(t), np.array(df)) == pytest.approx(expected, rel=2e-3, abs=1e-6)


def test_pvalues_reach_1e_minus_300():
    z = np.float32(stats.norm.isf(0.5e-300))
    assert two_sided(np.array([z]))[0] / 1e-300 == pytest.approx(1, rel=1e-3)


def test_simes_is_the_least_adjusted_pvalue_among_those_tested():
    pvalues = np.array([[0.04, 0.03, 0.5], [np.nan, 0.2, np.nan], [np.nan] * 3])
    expected = [stats.false_discovery_control(pvalues[0]).min(), 0.2, np.nan]
    np.testing.assert_allclose(simes(pvalues), expected)


def test_a_mixture_score_has_the_mean_pvalue():
    z = mixture_score(np.array([[-6.0, 1], [-2, 0.5]]), np.array([[0.99], [0.01]]))
    np.testing.assert_allclose(stats.norm.cdf(z), 0.99 * stats.norm.cdf([-6, 1]) + 0.01 * stats.norm.cdf([-2, 0.5]))


@pytest.mark.parametrize(
    ("mean", "sds", "correlation"), [((0.5, -0.5), (0.3, 0.3), 0.5), ((2.0, 1.0), (0.2, 0.9), 0.1)]
)
def test_interval_matches_quantiles_of_draws(mean, sds, correlation):
    covariance = np.outer(sds, sds) * [[1, correlation], [correlation, 1]]
    draws = expit(np.random.default_rng(0).multivariate_normal(mean, covariance, 200_000))
    contrast_sd = np.sqrt([np.array([1, -1]) @ covariance @ [1, -1]])
    interval = difference_interval(np.array(mean)[:, None], np.array(sds)[:, None], contrast_sd, 0.05)
    np.testing.assert_allclose(np.ravel(interval), np.quantile(draws @ [1, -1], [0.025, 0.975]), atol=0.012)


@given(st.floats(-4, 4), st.floats(-4, 4), st.floats(0.05, 1), st.sampled_from([0.05, 1e-5, 1e-8]))
def test_interval_excludes_zero_exactly_where_that_of_the_logits_does(a, b, sd, alpha):
    lower, upper = difference_interval(np.array([[a], [b]]), np.array([[sd], [0.8 * sd]]), np.array([sd]), alpha)
    assert -1 <= lower[0] <= expit(a) - expit(b) <= upper[0] <= 1
    assert (lower[0] > 0 or upper[0] < 0) == (abs(a - b) > critical_value(alpha) * sd)
