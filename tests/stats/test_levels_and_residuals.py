import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from scmist._mist.model.strangers import of_another_type
from scmist._stats.global_level import drift, most_common
from scmist._stats.residuals import design_effects
from scmist._stats.score_test import hotelling_tail


@given(st.integers(1, 4), st.integers(25, 60), st.integers(0, 99))
def test_hotellings_tail_is_that_of_the_f_test(df, n, seed):
    x = np.random.default_rng(seed).normal(0.2, 1, (n, df))
    statistic = x.sum(axis=0) @ np.linalg.solve(x.T @ x, x.sum(axis=0))
    t2 = n * x.mean(axis=0) @ np.linalg.solve(np.atleast_2d(np.cov(x.T)), x.mean(axis=0))
    expected = stats.f.sf(t2 * (n - df) / (df * (n - 1)), df, n - df)
    assert hotelling_tail(np.array(statistic), np.array(df), np.array(float(n))) == pytest.approx(expected)


def test_ten_cells_cannot_say_more_than_ten_coins():
    assert hotelling_tail(np.array(10.0), np.array(1), np.array(10.0)) == 2 / 2**10


def test_the_most_common_trend_ignores_a_third_that_go_their_own_way():
    trends = np.random.default_rng(0).normal([1, -1], 0.1, (600, 2)) + (np.arange(600) < 200)[:, None]
    centre, nearness = most_common(trends, np.full(600, 100.0))
    np.testing.assert_allclose(centre, [1, -1], atol=0.02)
    assert nearness[:200].max() < 1e-6


@pytest.mark.parametrize("slope", [0, 1])
def test_drift_is_the_range_of_a_real_trend(slope):
    time = np.linspace(0, 1, 1000)
    shift = slope * time + np.random.default_rng(0).normal(0, 0.1, 1000)
    assert drift(shift, np.ones(1000), np.vander(time, 4)) == pytest.approx(0.96 * slope, rel=0.1)


def test_the_design_effect_is_kishs_and_features_that_move_together_fake_none():
    rng, plate = np.random.default_rng(0), np.arange(400) % 10
    residuals = rng.normal(size=(300, 400)) + 0.2 * rng.normal(size=(300, 10))[:, plate]
    real, shuffled = design_effects(residuals, np.ones((400, 1)), [plate, rng.permutation(plate) // 5])
    assert real == pytest.approx((1 + 40 * 0.2**2) / (1 + 0.2**2), rel=0.08)
    assert shuffled == 1
    together = rng.normal(size=(300, 400)) + 2 * rng.normal(size=400)
    assert (design_effects(together, np.ones((400, 1)), [rng.integers(3, size=400) for _ in range(50)]) == 1).all()


def test_outliers_share_a_pattern_and_are_not_merely_noisy():
    rng = np.random.default_rng(0)
    residuals = rng.normal(size=(300, 1000))
    residuals[:, :20] += 0.5 * rng.normal(size=(300, 1))
    residuals[:, 20:40] *= 5
    found = of_another_type(residuals, [0 * residuals], np.ones((1, 1000)), np.arange(1000))
    assert np.flatnonzero(found).tolist() == list(range(20))
