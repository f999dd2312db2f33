import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import rankdata

from scmist._stats.ranks import midranks


@given(st.lists(st.integers(-3, 3), min_size=1))
def test_midranks_equal_scipys(values):
    np.testing.assert_array_equal(midranks(np.array(values)), rankdata(values))
