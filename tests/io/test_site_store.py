from itertools import product

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import scmist
from scmist._core.stores import write_new
from scmist.io import _site_store, _spill

QUIET = {"format": "bismark", "n_jobs": 1, "progress": False}


def write_cells(folder, cells):
    paths = [folder / f"cell{i}.cov" for i in range(len(cells))]
    for path, calls in zip(paths, cells, strict=True):
        path.write_text("".join(f"{c}\t{p}\t{p}\t{100 * m / (m + u)}\t{m}\t{u}\n" for (c, p), (m, u) in calls.items()))
    return paths


@pytest.fixture
def files(tmp_path):
    return write_cells(tmp_path, [{("chr1", 5): (1, 0), ("chr1", 9): (0, 2)}, {("chr1", 9): (1, 1)}])


def test_a_store_holds_what_reading_into_memory_gives(tmp_path, monkeypatch):
    monkeypatch.setattr(_spill, "WINDOW_CALLS", 5)
    monkeypatch.setattr(_site_store, "CHUNK_LENGTH", 16)
    rng = np.random.default_rng(0)
    places = list(product(["chr10", "chr1", "2", "chr2"], [1, 2**20 + 1, 5, 2**20, 9**7, 2**31 - 1]))
    depths = [(24, 1), (0, 1), (12, 300), (5, 70_000), (9, 2)]
    cells = [{places[i]: (rng.integers(deep + 1), 1) for i in rng.permutation(24)[:n]} for n, deep in depths]
    paths = write_cells(tmp_path, cells)
    expected = scmist.io.read_methylation(paths, sparse=True, **QUIET)
    lazy = scmist.io.read_methylation(paths, store=tmp_path / "sites.zarr", **QUIET)
    stored = anndata.read_zarr(tmp_path / "sites.zarr")
    for name in ("methylated", "total"):
        assert stored.layers[name].format == "csc"
        for layer in (lazy.layers[name].compute(), stored.layers[name]):
            np.testing.assert_array_equal(layer.toarray(), expected.layers[name].toarray(), strict=True)
    for other in (lazy, stored):
        pd.testing.assert_frame_equal(other.var, expected.var, check_index_type=False, check_categorical=False)
        pd.testing.assert_frame_equal(other.obs, expected.obs, check_index_type=False, check_dtype=False)
        assert other.uns["context"] == "CG"


def test_regions_go_into_a_store_too(files, tmp_path):
    regions = pd.DataFrame({"chrom": ["1"], "start": [0], "end": [100]})
    lazy = scmist.io.read_methylation(files, regions=regions, store=tmp_path / "r.zarr", **QUIET)
    assert lazy.layers["total"].compute().tolist() == [[3], [2]]


def test_a_failed_read_leaves_the_earlier_store_and_no_litter(files, tmp_path):
    lazy = scmist.io.read_methylation(files, store=tmp_path / "sites.zarr", **QUIET)
    files[1].write_text("chr1\t9\t9\t50\tone\t1\n")
    with pytest.raises(ValueError, match="cell1"):
        scmist.io.read_methylation(files, store=tmp_path / "sites.zarr", **QUIET)
    assert sparse.csr_array(lazy.layers["total"].compute()).sum() == 5
    assert {path.name for path in tmp_path.iterdir()} == {"cell0.cov", "cell1.cov", "sites.zarr"}


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("sites.h5ad", {}, "must end in .zarr"),
        ("sites.zarr", {"context": ["CG", "CH"]}, "one context"),
        ("sites.zarr", {"sparse": False}, "is sparse"),
    ],
)
def test_what_a_store_cannot_hold_is_refused(files, tmp_path, name, options, message):
    with pytest.raises(ValueError, match=message):
        scmist.io.read_methylation(files, store=tmp_path / name, **options, **QUIET)


@pytest.mark.filterwarnings("ignore:Writing zarr v2")
@pytest.mark.parametrize("place", ["uns", "obs", "var", "obsm", "layers", "other"])
def test_a_store_that_holds_more_than_counts_is_replaced_only_on_request(place, files, tmp_path):
    adata, store = scmist.io.read_methylation(files, **QUIET), tmp_path / "sites.zarr"
    write_new(adata, store)
    scmist.io.read_methylation(files, store=store, **QUIET)
    if place == "other":
        adata = anndata.AnnData(np.ones((2, 2)))
    else:
        getattr(adata, place)["mine"] = np.ones(2 if place in ("obs", "var") else (2, 2))
    write_new(adata, store)
    with pytest.raises(FileExistsError, match=r"(no methylation counts|'mine').*overwrite=True"):
        scmist.io.read_methylation(files[:1], store=store, **QUIET)
    assert anndata.read_zarr(store).n_obs == 2
    scmist.io.read_methylation(files[:1], store=store, overwrite=True, **QUIET)
    assert anndata.read_zarr(store).n_obs == 1
