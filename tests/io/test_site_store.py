from itertools import product
from unittest.mock import Mock

import anndata
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse

import scmist
from scmist._core.stores import write_new
from scmist.io import _site_rows, _site_store, _spill

QUIET = {"format": "bismark", "n_jobs": 1, "progress": False}


def write_cells(folder, cells):
    paths = [folder / f"cell{i}.cov" for i in range(len(cells))]
    for path, calls in zip(paths, cells, strict=True):
        path.write_text("".join(f"{c}\t{p}\t{p}\t{100 * m / (m + u)}\t{m}\t{u}\n" for (c, p), (m, u) in calls.items()))
    return paths


@pytest.fixture
def files(tmp_path):
    return write_cells(tmp_path, [{("chr1", 5): (1, 0), ("chr1", 9): (0, 2)}, {("chr1", 9): (1, 1)}])


@pytest.mark.parametrize("most_runs", [1, 128])
def test_a_store_holds_what_reading_into_memory_gives(most_runs, tmp_path, monkeypatch):
    monkeypatch.setattr(_spill, "MOST_RUNS", most_runs)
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


def many_cells(folder, n_cells=40):
    """Each has a lambda, and calls on some of 30 scaffolds."""
    rng = np.random.default_rng(1)
    places = [(f"scaffold{c}", p) for c in range(30) for p in (3, 70, 900)]
    cells = [{places[i]: (rng.integers(3), 1) for i in rng.permutation(90)[:25]} for _ in range(n_cells)]
    return write_cells(folder, [calls | {("lambda", 5): (1, 9)} for calls in cells])


def assert_same(lazy, expected):
    for name in ("methylated", "total"):
        assert (sparse.csr_array(lazy.layers[name].compute()) != sparse.csr_array(expected.layers[name])).nnz == 0
    pd.testing.assert_frame_equal(lazy.obs, expected.obs)


def test_runs_that_are_merged_in_groups_keep_cells_past_255_and_empty_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(_spill, "MOST_RUNS", 2)
    monkeypatch.setattr(_spill, "WINDOW_CALLS", 2000)
    paths = many_cells(tmp_path, 1100)
    for path in paths[64:128]:  # A whole batch.
        path.write_text("lambda\t5\t5\t10\t1\t9\n")
    lazy = scmist.io.read_methylation(paths, store=tmp_path / "sites.zarr", **QUIET)
    assert_same(lazy, scmist.io.read_methylation(paths, **QUIET))


def test_small_files_that_are_parsed_together_keep_their_own_rows(tmp_path):
    paths = many_cells(tmp_path)
    alone = [scmist.io.read_methylation([path], **QUIET) for path in paths[:6]]
    paths[1].write_text(paths[1].read_text().rstrip())
    paths[4].write_text(paths[4].read_text().replace("\n", "\n\n", 1))
    together = scmist.io.read_methylation(paths, **QUIET)
    for row, own in enumerate(alone):
        assert together.layers["total"][row].sum() == own.layers["total"].sum()
        np.testing.assert_array_equal(
            together[row, own.var_names].layers["methylated"].toarray(), own.layers["methylated"]
        )


@pytest.mark.parametrize("regions", [None, pd.DataFrame({"chrom": ["scaffold2", "scaffold10"], "start": 0, "end": 99})])
def test_an_interrupted_read_goes_on_from_the_files_that_it_finished(regions, tmp_path, monkeypatch):
    paths, read, plain = many_cells(tmp_path), [], _site_rows.find_layout

    def find_layout(path, *rest):
        if path == paths[30] and path not in read:
            read.append(path)
            raise KeyboardInterrupt
        read.append(path)
        return plain(path, *rest)

    monkeypatch.setattr(_site_rows, "find_layout", find_layout)
    options = {"regions": regions, "store": tmp_path / "sites.zarr", **QUIET}
    with pytest.raises(KeyboardInterrupt):
        scmist.io.read_methylation(paths, **options)
    read[:] = [paths[30]]
    paths[0].write_text("scaffold2\t8\t8\t100\t7\t0\n")
    lazy = scmist.io.read_methylation(paths, **options)
    assert {paths[0], paths[39]} <= set(read) <= {*paths[:3], *paths[30:]}
    assert_same(lazy, scmist.io.read_methylation(paths, regions=regions, **QUIET))
    assert {path.name for path in tmp_path.iterdir() if path.suffix != ".cov"} == {"sites.zarr"}


def test_an_interrupted_read_is_not_used_under_other_settings(tmp_path, monkeypatch):
    paths, store = many_cells(tmp_path), tmp_path / "sites.zarr"
    with monkeypatch.context() as patch:
        patch.setattr(_site_store.StoreTally, "finish", Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            scmist.io.read_methylation(paths, store=store, **QUIET)
    lazy = scmist.io.read_methylation(paths, store=store, count="sites", feature_names=False, **QUIET)
    assert_same(lazy, expected := scmist.io.read_methylation(paths, count="sites", **QUIET))
    assert lazy.var_names.nunique() == 1
    assert list(anndata.read_zarr(store).var_names) == list(expected.var_names)


@pytest.mark.parametrize(("most", "dtype"), [(1000, np.int32), (999, np.int64), (500, np.int64)])
def test_pointers_are_wide_only_if_the_calls_need_it(most, dtype, tmp_path, monkeypatch):
    monkeypatch.setattr(_spill, "WINDOW_CALLS", 100)
    monkeypatch.setattr(_site_store, "CHUNK_LENGTH", 16)
    monkeypatch.setattr(_site_store, "MOST_NARROW", most)
    paths, store = many_cells(tmp_path), tmp_path / "sites.zarr"
    assert_same(scmist.io.read_methylation(paths, store=store, **QUIET), scmist.io.read_methylation(paths, **QUIET))
    assert zarr.open_array(store / "layers/total/indptr").dtype == dtype


def test_scipy_can_work_on_the_layers_that_anndata_reads(files, tmp_path):
    scmist.io.read_methylation(files, store=tmp_path / "sites.zarr", **QUIET)
    assert anndata.read_zarr(tmp_path / "sites.zarr").layers["total"].tocoo().data.tolist() == [1, 2, 2]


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
