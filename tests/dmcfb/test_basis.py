import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import BSpline

from scmist._dmcfb.model.basis import REACH, Basis

gap_lists = st.lists(st.one_of(st.integers(0, 400), st.integers(0, 9000), st.just(np.inf)), min_size=1, max_size=300)


@given(gap_lists, st.integers(2, 20))
def test_basis_is_scipys_cubic_b_spline(gaps, resolution):
    basis = Basis.along(np.array(gaps, dtype=float), resolution, 5000)
    place, single = basis.coordinate - REACH * basis.segment, np.bincount(basis.segment)[basis.segment] == 1
    expected = BSpline.design_matrix(place, np.arange(-3.0, basis.n_functions + 1), 3).toarray()
    expected[single] = np.eye(basis.n_functions)[basis.first[single]]
    np.testing.assert_allclose(basis.matrix.toarray(), expected, atol=1e-9)


@given(gap_lists)
def test_no_function_reaches_across_a_large_gap(gaps):
    gaps = np.array(gaps, dtype=float)
    matrix = Basis.along(gaps, 8, 5000).matrix.toarray()
    segment = np.cumsum(gaps > 5000)
    assert not (matrix @ matrix.T)[segment[:, None] != segment].any()


@given(gap_lists, st.sampled_from([1, 2]))
def test_window_sums_equal_a_dense_product_that_stays_within_segments(gaps, power):
    gaps = np.array(gaps, dtype=float)
    basis, values = Basis.along(gaps, 4, 5000), np.random.default_rng(0).normal(size=(len(gaps), 3))
    segment, place = np.cumsum(gaps > 5000), np.cumsum(np.clip(gaps, 250, 5000)) / 1000
    weights = np.maximum(1 - np.abs(place[:, None] - place) / 2, 0) ** (2 * power) * (segment[:, None] == segment)
    np.testing.assert_allclose(basis.window_sums(values, power), weights @ values, atol=1e-9)


def test_distant_sites_share_less_than_close_ones():
    matrix = Basis.along(np.array([np.inf, 20, 4000]), 8, 5000).matrix.toarray()
    assert matrix[1] @ matrix[2] < matrix[0] @ matrix[1] / 5
