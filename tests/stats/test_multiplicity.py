import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import false_discovery_control

from scmist._stats.multiplicity import against_null, qvalues, without_ties


@given(st.lists(st.floats(0, 1) | st.sampled_from([0, 0.01, 1, np.nan]), max_size=60))
def test_qvalues_equal_scipys_over_the_tested_ones_with_ties(values):
    pvalues = np.array(values, dtype=float)
    tested, expected = ~np.isnan(pvalues), pvalues.copy()
    expected[tested] = false_discovery_control(pvalues[tested])
    np.testing.assert_allclose(qvalues(pvalues), expected, atol=1e-300)


SCORES = st.lists(st.integers(1, 30).map(float), max_size=25).map(np.array)


@given(SCORES, SCORES, st.integers(1, 50))
def test_a_regions_qvalue_is_the_least_share_of_null_regions_at_any_threshold_that_it_passes(scores, null, n_null):
    pvalue, qvalue = against_null(scores, null, n_null)
    for score, p, q in zip(scores, pvalue, qvalue, strict=True):
        shares = [(1 + (null >= low).sum()) / n_null / (scores >= low).sum() for low in scores[scores <= score]]
        assert p == (1 + (null >= score).sum()) / (1 + max(len(null), n_null))
        assert q == pytest.approx(max(min(*shares, 1), p))


@given(SCORES.map(np.unique), SCORES)
def test_without_ties_pvalues_follow_the_scores_and_stay_within_their_step(scores, null):
    pvalue, _ = against_null(scores, null, 1)
    spread = without_ties(pvalue, -scores)
    assert (np.diff(spread) < 0).all()
    assert ((spread <= pvalue) & (spread > pvalue - pvalue.min(initial=1))).all()
