import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from scmist._links.model.factors import hidden_factors
from scmist._links.model.residuals import Known, Values, of_counts, of_expression
from scmist._links.model.tests import inflation, score_pairs


def nothing_known(n_cells):
    return Known(np.zeros(n_cells, np.int64), np.empty((n_cells, 0)))


@given(seed=st.integers(0, 99), n_strata=st.integers(1, 6), seen=st.floats(0.4, 1))
def test_residuals_are_those_of_weighted_least_squares(seed, n_strata, seen):
    rng = np.random.default_rng(seed)
    strata, columns, value = np.arange(400) % n_strata, rng.normal(size=(400, 3)), rng.random((2, 400))
    weight = rng.uniform(1, 3, (2, 400)) * (rng.random((2, 400)) < seen)
    found = Known(strata, columns[:, :0]).with_columns(columns[:, [0, 1, 2, 1]]).residuals(Values(value, weight, True))
    for own, y, w in zip(found.weighted / np.maximum(found.weight, 1e-9), value, weight, strict=True):
        fit = sm.WLS(y[w > 0], np.hstack([np.eye(n_strata)[strata], columns])[w > 0], w[w > 0]).fit()
        np.testing.assert_allclose(own[w > 0], fit.resid, atol=2e-3)


def test_with_equal_weights_it_is_pearsons_correlation():
    x, noise = np.random.default_rng(0).normal(size=(2, 2000))
    own, other = (
        nothing_known(2000).residuals(Values(y[None], np.ones((1, 2000)), True)) for y in (x, 0.1 * x + noise)
    )
    found, expected = score_pairs(own, other, *np.zeros((2, 1), np.int64)), stats.pearsonr(x, 0.1 * x + noise)
    assert found["correlation"] == pytest.approx(expected.statistic, abs=1e-5)
    assert found["z"] == pytest.approx(stats.norm.isf(expected.pvalue / 2), rel=0.05)


def test_rare_counts_against_rare_levels_give_no_small_pvalues():
    rng, known = np.random.default_rng(0), nothing_known(1000)
    total = rng.poisson(1, (150, 1000))
    own = known.residuals(of_counts(rng.binomial(total, 0.02), total))
    other = known.residuals(of_expression(rng.poisson(0.005, total.shape), np.ones(total.shape)))
    z = score_pairs(own, other, *np.indices((150, 150)).reshape(2, -1))["z"]
    assert np.isfinite(z).mean() > 0.9
    assert np.mean(np.abs(z) > 1.96) < 0.05
    assert np.mean(np.abs(z) > 3.29) < 0.001


def test_a_widely_shared_state_is_a_factor_and_a_few_genes_of_one_enhancer_are_not():
    rng = np.random.default_rng(0)
    residuals, (state, enhancer) = (
        rng.normal(size=(300, 1000)) * rng.lognormal(0, 0.4, 1000),
        rng.normal(size=(2, 1000)),
    )
    assert hidden_factors(residuals.copy()).shape[1] == 0
    residuals += np.outer(rng.normal(0, 0.3, 300), state) + np.outer(2 * (np.arange(300) < 6), enhancer)
    (factor,) = hidden_factors(residuals).T
    assert abs(np.corrcoef(factor, state)[0, 1]) > 0.9


def test_inflation_is_the_variance_of_null_scores_and_never_below_one():
    z = np.random.default_rng(0).normal(size=20_000)
    assert [inflation(z * scale) for scale in (0.5, 1.5)] == pytest.approx([1, 2.25], rel=0.05)
