import numpy as np
import pytest

from scmist._stats.dispersion import VarianceMixture, array_weights, fit_scaled_f, unshared_variances


def weights_of(values, groups, n_steps=5):
    weights, same = np.ones(len(groups)), np.equal.outer(groups, groups)
    for _ in range(n_steps):
        weight = weights * ~np.isnan(values)
        total = weight @ same + 1e-300
        residual = np.nan_to_num(values - np.nan_to_num(weight * values) @ same / total)
        weights = array_weights(weight * residual**2, (weight > 0) * (1 - weight / total), weights, groups)
    return weights


def noise(sds, n_features=4000):
    rng = np.random.default_rng(0)
    return rng.normal(0, sds, (n_features, len(sds))) * rng.lognormal(0, 1, (n_features, 1))


@pytest.mark.parametrize(("size", "n_steps", "missing"), [(3, 5, 0), (4, 5, 0.3), (100, 1, 0.8)])
def test_a_weight_is_the_inverse_of_the_true_variance(size, n_steps, missing):
    values = noise([3] + [1] * (2 * size - 1))
    values[np.random.default_rng(1).random(values.shape) < missing] = np.nan
    weights = weights_of(values, np.repeat([0, 1], size), n_steps)
    assert weights[0] == pytest.approx(1 / 9, rel=0.3 + missing / 2)
    assert weights[1:].min() > 0.75


def test_a_group_that_varies_more_or_differs_keeps_its_weight():
    groups = np.repeat([0, 1, 2], [8, 3, 1])
    assert weights_of(noise(np.where(groups == 1, 4, 1)) + 50 * groups, groups).min() > 0.8


def test_near_copies_leave_a_typical_observation_most_of_its_weight():
    values = noise(np.ones(9))
    values[:, 1] = values[:, 0]
    assert weights_of(values, np.repeat([0, 1], [3, 6])).min() > 0.4


def test_a_few_wild_features_do_not_decide():
    values = noise(np.ones(8))
    values[:40, 0] *= 1000
    assert weights_of(values, np.repeat([0, 1], 4)).min() > 0.8


def variances_of(values, root=1.0, donor=None):
    root = np.broadcast_to(root, values.shape)
    residual = root * (values - np.average(values, axis=1, weights=root**2, keepdims=True))
    return unshared_variances(residual, root, np.arange(values.shape[1]) if donor is None else donor)


def test_unshared_variance_is_the_true_one_beside_observations_that_are_hardly_read():
    rng, sd = np.random.default_rng(0), np.array([3, 1, 1, 1, 1, 1, 10, 1])
    values = rng.normal(0, sd, (3000, 8))
    values[:20, 1] *= 1000
    variances = variances_of(values, np.array([1, 1, 1, 1, 1, 1, 0.1, 0]))
    assert variances[0] == pytest.approx(9, rel=0.2)
    np.testing.assert_allclose(variances[1:], 1, atol=0.3)


def test_what_two_observations_share_is_no_noise_unless_they_are_of_one_donor():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(3000, 8)) + rng.normal(0, 3, (3000, 1)) * (np.arange(8) < 2)
    np.testing.assert_allclose(variances_of(values), 1, atol=0.2)
    assert variances_of(values, donor=np.maximum(np.arange(8), 1))[0] == pytest.approx(10, rel=0.2)


def test_priors_are_recovered_from_scaled_f_distributions():
    rng, df = np.random.default_rng(0), np.full((2, 20_000), 8.0)
    variance = np.array([1.4 * rng.f(8, 7, 20_000), 0.1 * rng.f(8, 19, 20_000)])
    np.testing.assert_allclose(fit_scaled_f(variance, df, np.ones(df.shape)), [[1.4, 0.1], [7, 19]], rtol=0.08)


def test_a_mixture_tells_apart_the_variable_features():
    variable = np.arange(20_000) < 600
    variance = np.where(variable, 30, 1) * np.random.default_rng(0).f(6, 20, 20_000)
    mixture = VarianceMixture.of(variance, np.full(20_000, 6.0))
    chance = mixture.chance_variable(variance, 6.0)
    assert mixture.usual.scale == pytest.approx(1, rel=0.1)
    assert chance[variable].mean() > 0.9
    assert chance[~variable].mean() < 0.07
