import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import false_discovery_control

from scmist._stats.multiplicity import qvalues


@given(st.lists(st.floats(0, 1) | st.sampled_from([0, 0.01, 1, np.nan]), max_size=60))
def test_qvalues_equal_scipys_over_the_tested_ones_with_ties(values):
    pvalues = np.array(values, dtype=float)
    tested, expected = ~np.isnan(pvalues), pvalues.copy()
    expected[tested] = false_discovery_control(pvalues[tested])
    np.testing.assert_allclose(qvalues(pvalues), expected, atol=1e-300)
