import anndata
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from simulators import biology

import scmist
from scmist.pp import _count_regions

REGIONS = st.lists(st.tuples(st.sampled_from(["1", "chr2", "X"]), st.integers(0, 110), st.integers(1, 80)), min_size=1)
WHOLE = pd.DataFrame({"chrom": ["1"], "start": 0, "end": 100})


def sites(layout=np.asarray):
    rng = np.random.default_rng(0)
    total = (rng.integers(200, size=(4, 40)) * (rng.random((4, 40)) < 0.5)).astype(np.uint8)
    var = pd.DataFrame({"chrom": rng.choice(["chr1", "chr2"], 40), "start": rng.permutation(100)[:40]})
    layers = {"methylated": layout(total // 3), "total": layout(total)}
    return anndata.AnnData(obs=pd.DataFrame({"age": range(4)}, list("abcd")), var=var.rename(index=str), layers=layers)


@given(regions=REGIONS, layout=st.sampled_from([np.asarray, sparse.csr_matrix, sparse.csc_array]))
def test_sums_are_those_of_a_brute_force_count(regions, layout, monkeypatch):
    monkeypatch.setattr(_count_regions, "BLOCK_ENTRIES", 28)
    rows = [(chrom, start, start + width) for chrom, start, width in [*regions, ("1", 3, 9)]]
    dense, table = sites(), pd.DataFrame(rows, columns=["chrom", "start", "end"])
    counted = scmist.pp.count_regions(sites(layout), table, n_jobs=1)
    for r, (chrom, start, end) in enumerate(rows):
        inside = dense.var["chrom"].str.endswith(chrom) & dense.var["start"].between(start, end - 1)
        for name in ("methylated", "total"):
            assert counted.layers[name][:, r].tolist() == dense.layers[name][:, inside].sum(axis=1).tolist()


def test_cells_keep_their_annotations_and_get_levels():
    adata = sites()
    adata.obsm["X_umap"], adata.uns["context"] = np.eye(4), "CG"
    counted = scmist.pp.count_regions(adata, WHOLE.assign(qvalue=0.01))
    pd.testing.assert_frame_equal(counted.obs, adata.obs)
    np.testing.assert_array_equal(counted.obsm["X_umap"], np.eye(4))
    np.testing.assert_allclose(counted.X, counted.layers["methylated"] / counted.layers["total"], rtol=1e-6)
    assert (counted.uns["context"], counted.var["qvalue"].item()) == ("CG", 0.01)


@pytest.mark.parametrize(
    ("total", "message"), [(1, "more than layers"), (0, "more than layers"), (2.5, "must be whole numbers")]
)
def test_a_bad_count_in_sparse_layers_is_named(total, message):
    adata = sites(lambda values: values.astype(float))
    site = np.flatnonzero(adata.var["chrom"] == "chr1")[3]
    adata.layers["methylated"][2, site], adata.layers["total"][2, site] = 2, total
    for name in ("methylated", "total"):
        adata.layers[name] = sparse.csr_matrix(adata.layers[name])
    with pytest.raises(ValueError, match=f"for 'c' and feature '{site}'.*{message}"):
        scmist.pp.count_regions(adata, WHOLE)


def test_regions_of_another_genome_are_refused():
    with pytest.raises(ValueError, match="share no chromosome"):
        scmist.pp.count_regions(sites(), WHOLE.assign(chrom="scaffold"))


@given(regions=REGIONS, layout=st.sampled_from([np.asarray, sparse.csr_matrix]))
def test_a_site_counts_once_in_each_set(regions, layout, monkeypatch):
    monkeypatch.setattr(_count_regions, "BLOCK_ENTRIES", 8)
    rows = [(chrom, start, start + width, f"L{width % 3}/3") for chrom, start, width in [*regions, ("1", 3, 9)]]
    dense, table = sites(), pd.DataFrame(rows, columns=["chrom", "start", "end", "state"])
    counted = scmist.pp.count_regions(sites(layout), table, groupby="state", n_jobs=1)
    assert list(counted.var_names) == list(table["state"].unique())
    for k, state in enumerate(counted.var_names):
        own = [row[:3] for row in rows if row[3] == state]
        inside = np.any(
            [dense.var["chrom"].str.endswith(c) & dense.var["start"].between(s, e - 1) for c, s, e in own], 0
        )
        assert counted.var.loc[state].tolist() == [len(own), inside.sum()]
        for name in ("methylated", "total"):
            assert counted.layers[name][:, k].tolist() == dense.layers[name][:, inside].sum(axis=1).tolist()


def test_mist_times_a_factor_whose_single_sites_have_too_few_reads():
    factors = scmist.pp.count_regions(*biology.binding_sites(0, n_sets=15), groupby="name")
    scmist.tl.mist(factors, "time", adjust_global=True)
    found = scmist.get.dm_table(factors).query("qvalue < 0.01")
    assert (list(found.index), found["direction"].item()) == (["planted"], "relative loss")
    assert found["fastest_time"].item() == pytest.approx(0.6, abs=0.08)
