import numpy as np
import pytest

from scmist._stats.dispersion import array_weights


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
