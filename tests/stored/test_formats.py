"""Results that earlier versions wrote must open. Each file holds, in uns["expected"], what its version made of it."""

from pathlib import Path

import numpy as np
import pytest
from anndata import read_h5ad

from scmist import get, tl

HERE = Path(__file__).parent
pytestmark = pytest.mark.parametrize("version", [1, 2])


def test_mist(version):
    adata = read_h5ad(HERE / f"mist_format_{version}.h5ad")
    curves = get.curves(adata, pseudotime=[0.25, 0.75])
    np.testing.assert_allclose(curves[["level", "lower", "upper"]], adata.uns["expected"])
    for key in ("mist", "dm_score"):
        np.testing.assert_array_equal(get.dm_table(adata, key=key)["score"][adata.var_names], adata.var[f"{key}_score"])
    assert get.trends(adata)["cluster"].nunique() == 2


def test_dmcfb(version):
    adata = read_h5ad(HERE / f"dmcfb_format_{version}.h5ad")
    sites = get.dmc_table(adata)
    np.testing.assert_allclose(sites[["difference", "lower", "upper", "qvalue"]], adata.uns["expected"], rtol=1e-5)
    tl.dmrs(adata, key_added="again")
    stored, again = (get.dmr_table(adata, key=key) for key in ("dmrs", "again"))
    assert len(stored) == 1
    assert stored["qvalue"][0] == pytest.approx({1: 1.998765e-10, 2: 2.757213e-7}[version], rel=1e-5)
    np.testing.assert_allclose(*(table[["start", "end", "score"]] for table in (stored, again)), rtol=1e-5)
    assert again["qvalue"][0] == pytest.approx(1e-3, rel=0.01)
