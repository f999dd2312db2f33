import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from scmist._core.transposition import BAND_COLUMNS, by_columns


@given(st.integers(1, 9), st.integers(1, 3 * BAND_COLUMNS), st.floats(0, 0.2), st.integers(0, 99))
def test_bands_give_what_scipy_gives(n_rows, n_columns, density, seed):
    rng = np.random.default_rng(seed)
    rows = sparse.csr_array(rng.integers(9, size=(n_rows, n_columns)) * (rng.random((n_rows, n_columns)) < density))
    found, expected = by_columns(rows), rows.tocsc()
    for part in ("data", "indices", "indptr"):
        np.testing.assert_array_equal(getattr(found, part), getattr(expected, part))
