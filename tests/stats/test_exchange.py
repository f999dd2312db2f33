from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scmist._stats import exchange

# Values, donors, and the distinct shuffles as counted by hand.
DESIGNS = {
    "2 against 2": ([0, 0, 1, 1], None, 2),
    "2 against 3": ([0, 0, 1, 1, 1], None, 9),
    "3 against 3": ([0, 0, 0, 1, 1, 1], None, 9),
    "three pairs of samples": ([0, 0, 1, 1, 2, 2], None, 14),
    "4 paired subjects": ([0, 1] * 4, np.repeat(range(4), 2), 7),
    "cells of 2 against 2 donors": (np.repeat([0, 1], 10), np.repeat(range(4), 5), 2),
    "2 pairs and 2 single samples": ([0, 1, 0, 1, 0, 1], [0, 0, 1, 1, 2, 3], 3),
}


@pytest.mark.parametrize(("values", "donor", "expected"), DESIGNS.values(), ids=DESIGNS)
def test_the_count_of_shuffles_is_the_number_that_are_drawn(values, donor, expected):
    values, donor, rng = np.array(values), None if donor is None else np.array(donor), np.random.default_rng(0)
    drawn = {exchange.partition(exchange.shuffled_values(values, donor, rng)) for _ in range(300)}
    assert len(drawn - {exchange.partition(values)}) == expected
    assert exchange.count_shuffles(values, donor, are_labels=True) == expected


def test_amounts_are_not_renamed():
    assert exchange.count_shuffles(np.array([1.0, 2.0, 3.0, 3.0]), None, are_labels=False) == 4 * 3 - 1
    assert exchange.count_shuffles(np.arange(500.0), None, are_labels=False) == np.inf


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 2)), min_size=2, max_size=30), st.integers(0, 99))
def test_donors_trade_their_sets_of_labels_and_units_stay_whole(pairs, seed):
    donor, values = np.array(pairs).T
    donor = np.unique(donor, return_inverse=True)[1]
    shuffled = exchange.shuffled_values(values, donor, np.random.default_rng(seed))
    before, after = (Counter(frozenset(x[donor == d]) for d in set(donor)) for x in (values, shuffled))
    assert before == after
    assert len(set(zip(donor, values, shuffled, strict=True))) == len(set(zip(donor, values, strict=True)))


def test_shuffled_columns_keep_the_variance_within_and_between_donors():
    rng, donor = np.random.default_rng(0), np.repeat(range(5), 20)
    columns = rng.normal(size=(100, 2)) + 3 * rng.normal(size=(5, 2))[donor]
    before, after = columns.reshape(5, 20, 2), exchange.shuffled_columns(columns, donor, rng).reshape(5, 20, 2)
    np.testing.assert_allclose(after.var(axis=1), before.var(axis=1))
    np.testing.assert_allclose(np.sort(after.mean(axis=1), axis=0), np.sort(before.mean(axis=1), axis=0))
    assert not np.allclose(after.mean(axis=1), before.mean(axis=1))


@pytest.mark.parametrize("n_donors", range(2, 7))
def test_donors_that_each_span_a_design_have_one_reversal_for_each_way_to_split_them(n_donors):
    donor = np.repeat(range(n_donors), 4)
    real, weight = np.tile([-3.0, -1, 1, 3], n_donors)[:, None], np.full(len(donor), 1 / len(donor))
    draws = (real * signs[donor, None] for signs in exchange.reversal_signs(np.ones(n_donors), 31))
    nulls = exchange.distinct_designs(real, draws, weight, 100)
    signs = {tuple((null / real * null[0] / real[0]).ravel()) for null in [real, *nulls]}
    assert len(signs) == len(nulls) + 1 == 2 ** (n_donors - 1)


@pytest.mark.parametrize("n_donors", [14, 20, 50])
def test_reversals_of_many_donors_are_unlike_the_real_design_and_form_a_group_with_it(n_donors):
    share = np.random.default_rng(0).dirichlet(np.full(n_donors, 10))
    signs = exchange.reversal_signs(share, 31)
    assert np.abs(signs @ share).max() < 0.45
    rows = {tuple(row) for row in [np.ones(n_donors), *signs]}
    assert {tuple(one * other) for one in signs for other in signs} == rows
