"""Results go into the right store, any number of times, and the store stays the user's."""

import os
import pickle
import shutil
from functools import partial

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from anndata.experimental import read_lazy
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse

import scmist
from scmist._core import matrices
from scmist._core.access import modality_of
from scmist._core.counts import find_inputs
from scmist._core.files import write_table
from scmist._core.results import Result, write_result
from scmist.io import read_store, write_results
from scmist.io._add_results import copy_with_results

plain_stores = pytest.mark.parametrize("store", ["h5ad", "zarr"], indirect=True)


@pytest.mark.parametrize(("kind", "read"), [("h5ad", read_store), ("zarr", read_store), ("zarr", read_lazy)])
def test_the_lazy_workflow_runs_any_number_of_times(kind, read, tmp_path):
    path, cohort = tmp_path / f"cohort.{kind}", scmist.datasets.simulate_cohort(300, 3, effect=(0.3, 0.4))
    getattr(cohort, f"write_{kind}")(path)
    fit = {"groupby": "group", "n_jobs": 1, "resolution": 10}
    steps = [
        lambda adata: scmist.tl.dmcfb(adata, **fit, impute=True),
        scmist.tl.dmrs,
        lambda adata: scmist.tl.dmcfb(adata, **fit, key_added="other"),
        lambda adata: (scmist.tl.dmcfb(adata, **fit, rng=1), scmist.tl.dmrs(adata, threshold=1.5)),
    ]
    for i, step in enumerate(steps):
        step(cohort)
        if i != 2:  # Once, the same object goes on after its write.
            lazy = read(path)
        step(lazy)
        write_results(lazy, path)
    saved = getattr(anndata, f"read_{kind}")(path)
    assert set(saved.layers) == set(cohort.layers)
    for adata in (saved, lazy):
        assert scmist.get.dmr_table(adata).to_csv() == scmist.get.dmr_table(cohort).to_csv()
        for key in ("dmcfb", "other"):
            assert scmist.get.dmc_table(adata, key=key).to_csv() == scmist.get.dmc_table(cohort, key=key).to_csv()


@plain_stores
def test_a_result_that_was_read_lazily_does_not_replace_a_newer_one(store):
    write_results(store.fitted(1), store.path)
    lazy = read_lazy(store.path)
    write_results(store.fitted(2), store.path)
    write_results(lazy, store.path)
    assert store.result() == 2


@pytest.mark.parametrize("store", ["h5ad", "h5mu", "zarr"], indirect=True)
@pytest.mark.parametrize("origin", ["read", "lazy", "written", "saved whole", "copied before"])
def test_an_older_result_does_not_replace_a_newer_one(store, origin):
    save = partial(write_results, path=store.path, modality=store.modality)
    older = store.fitted(1)
    if origin == "saved whole" and store.kind != "h5mu":
        getattr(older, f"write_{store.kind}")(store.path)
    else:
        save(older.copy() if origin == "copied before" else older)
    if origin in ("read", "lazy"):
        older = store.read() if origin == "read" else modality_of(read_store(store.path), store.modality)
    save(pickle.loads(pickle.dumps(store.fitted(2)[:, :].copy())))
    write_result(
        older, "other", "mist", Result({"value": 3}, var={"only3": [3] * 3}, varm={"beta": np.full((3, 2), 3)})
    )
    save(older)
    assert (store.result(), store.result(key="other")) == (2, 3)


@plain_stores
def test_an_older_result_comes_back_when_asked(store, caplog):
    older, newer = store.fitted(1), store.fitted(2)
    for adata in (newer, older):
        write_results(adata, store.path)
    assert store.result() == 2
    assert "overwrite=True" in caplog.text
    write_results(older, store.path, overwrite=True)
    assert store.result() == 1


@plain_stores
def test_a_refit_is_newer_than_a_result_from_a_clock_that_runs_ahead(store):
    first = store.fitted(1)
    first.uns["fit"]["created"] = "2999-01-01T00:00:00.000000+00:00"
    write_results(first, store.path)
    write_result(first, "fit", "mist", Result({"value": 2}, var={"only2": [2] * 3}, varm={"beta": np.full((3, 2), 2)}))
    write_results(first, store.path)
    assert store.result() == 2


def test_regions_of_an_outdated_fit_do_not_replace_those_of_the_newer_one(tmp_path):
    older, path = scmist.datasets.simulate_cohort(300, 3, effect=(0.3, 0.4)), tmp_path / "cohort.h5ad"
    newer = older.copy()
    for adata, resolution in ((older, 10), (newer, 20)):
        scmist.tl.dmcfb(adata, "group", resolution=resolution, n_jobs=1)
    scmist.tl.dmrs(newer)
    newer.write_h5ad(path)
    scmist.tl.dmrs(older)
    write_results(older, path)
    assert scmist.get.dmr_table(anndata.read_h5ad(path)).to_csv() == scmist.get.dmr_table(newer).to_csv()


@plain_stores
def test_a_result_that_was_changed_by_hand_is_written_and_not_reverted(store):
    write_results(store.fitted(1), store.path)
    one, other = read_store(store.path), store.read()
    write_results(other, store.path)
    one.var["fit_only1"] = [1, 5, 1]
    for adata in (one, other):
        write_results(adata, store.path)
        assert store.read().var["fit_only1"].tolist() == [1, 5, 1]


def test_a_store_with_the_same_names_and_one_other_count_is_refused(store):
    adata = store.fitted(1)
    adata.layers["total"][3, 2] += 1
    with pytest.raises(ValueError, match="same names but other values in 'layers/total'"):
        write_results(adata, store.path, modality=store.modality)
    adata.layers = {
        "total": sparse.csc_array(store.original.layers["total"].astype(np.float32)),
        "methylated": store.original.layers["methylated"].toarray(),
    }
    write_results(adata, store.path, modality=store.modality)
    assert store.result() == 1


@plain_stores
def test_lazy_counts_of_another_store_are_refused(store):
    other, adata = store.path.with_stem("other"), store.fitted(1)
    adata.layers["total"] = adata.layers["total"][::-1]
    getattr(adata, f"write_{store.kind}")(other)
    with pytest.raises(ValueError, match="other values"):
        write_results(read_lazy(other), store.path)


@given(arrays(np.int32, (5, 7), elements=st.integers(0, 3)), st.integers(0, 4), st.integers(0, 6))
def test_a_checksum_follows_values_and_not_layout(values, row, column):
    import dask.array

    layouts = [values, np.where(values, values, np.nan), sparse.csr_matrix(values), sparse.csc_array(values)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(matrices, "TILE_ENTRIES", 12)
        (same,) = {matrices.checksum(each) for each in (*layouts, dask.array.from_array(values, chunks=(3, 4)))}
    values[row, column] += 1
    assert matrices.checksum(values) != same


def test_a_users_own_column_is_never_replaced(store):
    adata = store.fitted(1)
    adata.uns["fit"]["slots"]["var"].append("start")
    with pytest.raises(ValueError, match="already has 'start'"):
        write_results(adata, store.path, modality=store.modality)


@plain_stores
def test_links_and_permissions_stay(store):
    mode = 0o2770 if store.path.is_dir() else 0o640
    store.path.chmod(mode)
    (link := store.path.with_stem("link")).symlink_to(store.path.name)
    write_results(store.fitted(1), link)
    assert link.is_symlink()
    assert store.result() == 1
    assert {path.stat().st_mode & 0o7777 for path in (store.path, *store.path.glob("varm/fit_beta"))} == {mode}


@plain_stores
def test_a_read_only_store_is_refused(store, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, _: path != store.path)  # Permissions do not bind root.
    with pytest.raises(PermissionError, match="read-only"):
        write_results(store.fitted(1), store.path)


@pytest.mark.parametrize("store", ["h5ad"], indirect=True)
def test_a_file_that_another_object_writes_to_is_not_replaced(store):
    with h5py.File(store.path, "r+"), pytest.raises(OSError, match="open for writing"):
        write_results(store.fitted(1), store.path)


@plain_stores
@pytest.mark.parametrize("part", ["layers", "layers/total", "var"])
def test_a_copy_holds_what_the_store_links_to(store, part, tmp_path):
    elsewhere, target = tmp_path / "elsewhere", tmp_path / "out" / store.path.name
    if store.path.is_dir():
        (store.path / part).rename(elsewhere)
        (store.path / part).symlink_to(elsewhere)
    else:
        shutil.copyfile(store.path, elsewhere)
        with h5py.File(store.path, "r+") as file:
            del file[part]
            file[part] = h5py.ExternalLink("elsewhere", part)
    copy_with_results(store.fitted(1), None, store.path, target)
    assert store.result() is None
    elsewhere.rename(tmp_path / "gone")
    assert store.result(target) == 1


def test_positions_that_are_floats_are_written_in_full(tmp_path):
    write_table(pd.DataFrame({"start": [123456789.0, np.nan, 1000001.0], "q": [1 / 3, 1e-30, 0]}), tmp_path / "t.tsv")
    rows = (tmp_path / "t.tsv").read_text().splitlines()[1:]
    assert rows == ["0\t123456789\t0.333333", "1\t\t1e-30", "2\t1000001\t0"]


@pytest.mark.parametrize("store", ["h5ad"], indirect=True)
@pytest.mark.parametrize(("key", "key_added"), [("mist", "mist"), ("mist", "mist_beta"), ("pca", None)])
def test_pca_does_not_replace_a_fit(store, key, key_added):
    with pytest.raises(ValueError, match=r"belongs to a result of tl\.mist"):
        scmist.pp.pca(store.fitted(1, key), key_added=key_added)


@pytest.mark.parametrize("names", [("mc", "cov"), ("M", "n_reads"), (None, "coverage")])
@pytest.mark.parametrize(("fill", "layout"), [(0, np.asarray), (0.5, sparse.csr_matrix)])
def test_filled_levels_beside_counts_of_other_names_are_refused(names, fill, layout):
    rng = np.random.default_rng(0)
    total = rng.poisson(1, (60, 4))
    methylated = rng.binomial(total, 0.5)
    layers = {name: layout(values) for name, values in zip(names, (methylated, total), strict=True) if name}
    adata = anndata.AnnData(np.where(total, methylated / np.maximum(total, 1), fill), layers=layers)
    adata.obs["t"] = np.linspace(0, 1, 60)
    with pytest.raises(ValueError, match=f"layers .*'{names[1]}'.* methylated_layer"):
        scmist.tl.mist(adata, "t")
    adata.X[total == 0] = np.nan
    assert list(find_inputs(adata, "methylated", "total", allow_levels=True)) == ["X"]


def test_a_bed_file_does_not_replace_a_store_of_any_name(store):
    path = store.path.rename(store.path.with_name("kk"))
    with pytest.raises(FileExistsError, match="is a store"):
        scmist.io.write_bed(pd.DataFrame({"chrom": ["1"], "start": [0], "end": [5]}), path)
    assert store.result(path.rename(store.path)) is None


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_results_for_many_sites_are_read_in_few_pieces(tmp_path, compression):
    values = np.arange(120_000.0).reshape(20_000, 2, 3)
    adata = anndata.AnnData(np.zeros((1, 20_000)), varm={"curves": values, "z": values[:, 0]})
    adata.write_h5ad(tmp_path / "sites.h5ad", compression=compression)
    for name, lazy in scmist.io.read_store(tmp_path / "sites.h5ad").varm.items():
        assert lazy.numblocks[0] == 1
        np.testing.assert_array_equal(lazy, adata.varm[name])
