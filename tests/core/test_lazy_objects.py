"""A lazy object keeps its own counts, whatever becomes of its store."""

import copy
import errno
import gc
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import scmist
from scmist._core import snapshots
from scmist._core.stores import write_new
from scmist.io import write_results

TOTAL = np.array([[1, 2], [0, 7]])
REGIONS = pd.DataFrame({"chrom": "chr1", "start": [0, 6], "end": [6, 20]})


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Read two cells into s.zarr, in the working folder. Snapshots go to the folder tmp."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    (tmp_path / "a.cov").write_text("chr1\t5\t5\t100\t1\t0\nchr1\t9\t9\t0\t0\t2\n")
    (tmp_path / "b.cov").write_text("chr1\t9\t9\t0\t0\t7\n")

    def read(files=("a.cov", "b.cov"), **options):
        return scmist.io.read_methylation(list(files), format="bismark", store="s.zarr", n_jobs=1, **options)

    return read


def total(adata):
    values = adata.layers["total"]
    return sparse.csr_array(values.compute() if hasattr(values, "compute") else values).toarray()


def no_links(*_):
    raise OSError(errno.EPERM, "This file system has no hard links")


@pytest.mark.parametrize("regions", [None, REGIONS], ids=["sites", "regions"])
@pytest.mark.parametrize(
    ("derive", "rows"),
    [(lambda s: s, [0, 1]), (lambda s: s[::-1], [1, 0]), (lambda s: s[[1]].copy(), [1]), (copy.deepcopy, [0, 1])],
    ids=["itself", "view", "subset", "deepcopy"],
)
def test_an_object_can_be_saved_over_its_own_store(read, regions, derive, rows):
    adata = derive(read(regions=regions))
    gc.collect()
    Path("link.zarr").symlink_to("s.zarr")
    with suppress(OSError):  # zarr refuses to clear a link.
        adata.write_zarr("link.zarr")
    anndata.io.write_zarr(Path("s.zarr").resolve(), adata)
    for each in (adata, anndata.read_zarr("s.zarr")):
        np.testing.assert_array_equal(total(each), TOTAL[rows])


def test_a_mudata_can_be_saved_over_the_store_of_a_modality(read):
    mudata.MuData({"met": read()}).write_zarr("s.zarr")
    np.testing.assert_array_equal(total(mudata.read_zarr("s.zarr")["met"]), TOTAL)


def test_without_hard_links_the_counts_survive_too(read, monkeypatch):
    monkeypatch.setattr(snapshots, "os", SimpleNamespace(**vars(os) | {"link": no_links}))
    read().write_zarr("s.zarr")
    np.testing.assert_array_equal(total(anndata.read_zarr("s.zarr")), TOTAL)


def test_an_object_keeps_its_counts_when_its_path_is_used_again(read):
    first, second = read(), read(["b.cov", "a.cov"])
    read(["b.cov"])
    shutil.rmtree("s.zarr")
    np.testing.assert_array_equal(total(first), TOTAL)
    np.testing.assert_array_equal(total(second), TOTAL[::-1])
    np.testing.assert_array_equal((first.layers["total"] - second.layers["total"]).compute()[0, 0], 1)


@pytest.mark.parametrize("regions", [None, REGIONS], ids=["sites", "regions"])
def test_without_a_snapshot_a_changed_store_is_an_error(read, regions, tmp_path):
    adata = read(regions=regions)
    shutil.rmtree(tmp_path / "tmp")
    (tmp_path / "tmp").mkdir()
    np.testing.assert_array_equal(total(adata), TOTAL)
    read(["b.cov", "a.cov"], regions=regions)
    with pytest.raises(OSError, match=r"s\.zarr was changed or removed"):
        total(adata)


def test_another_process_reads_the_counts_that_the_object_had(read):
    adata = read()
    read(["b.cov", "a.cov"])
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer).compute().toarray().tolist())"
    printed = subprocess.check_output([sys.executable, "-c", program], input=pickle.dumps(adata.layers["total"]))
    assert printed.decode().strip() == str(TOTAL.tolist())
    np.testing.assert_array_equal(total(adata), TOTAL)


def test_a_snapshot_goes_with_its_last_array_and_that_of_a_killed_job_with_the_next_read(read, tmp_path):
    (abandoned := tmp_path / "tmp" / ".scmist-open-killed").mkdir()
    (abandoned / "lock").touch()
    layer = read().layers["total"]
    gc.collect()
    (held,) = (tmp_path / "tmp").iterdir()
    assert held != abandoned
    other = snapshots.HeldFolder(held.parent, ".scmist-open-")
    assert held.exists()
    del layer, other
    gc.collect()
    assert not list(tmp_path.rglob(".scmist*"))


def test_read_store_gives_the_whole_object(store):
    adata = store.fitted(1)
    adata.X, adata.obsm["pca"], adata.obsp["near"] = np.ones((4, 3)), np.eye(4), sparse.eye(4, format="csr")
    adata.varm["names"], adata.varm["cube"], adata.raw = np.full((3, 1), "x", object), np.ones((3, 2, 2)), adata
    data = adata
    if store.modality:
        data = mudata.MuData({"z": adata[:2].copy(), "met": adata})
        data.obsm["fates"], data.obs["age"], data.uns["about"] = np.arange(8).reshape(4, 2), [4, 3, 2, 1], "mine"
    write_new(data, store.path)
    lazy = scmist.io.read_store(store.path)
    write_new(lazy, other := store.path.with_stem("other"))
    saved = store.read(other)
    assert hasattr((lazy["met"] if store.modality else lazy).layers["total"], "compute")
    assert store.result(other) == 1
    assert (saved.raw.X.sum(), saved.obsm["pca"].sum(), saved.obsp["near"].sum()) == (12, 4, 4)
    assert (saved.varm["names"][0, 0], saved.varm["cube"].shape) == ("x", (3, 2, 2))
    if store.modality:
        whole = mudata.read_h5mu(other)
        assert (list(whole.mod), whole.uns["about"], whole.obs["age"].tolist()) == (["z", "met"], "mine", [4, 3, 2, 1])
        np.testing.assert_array_equal(whole.obsm["fates"], data.obsm["fates"])


def test_saving_what_read_store_gives_over_its_store_works_or_is_refused_in_time(store):
    write_results(store.fitted(1), store.path, modality=store.modality)
    lazy = scmist.io.read_store(store.path).copy()
    gc.collect()
    if store.path.is_dir():
        lazy.write_zarr(store.path)
    else:
        with pytest.raises(OSError, match="already open"):
            lazy.write(store.path)
    assert store.result() == 1
    write_results(store.fitted(2), store.path, modality=store.modality)
    sent = pickle.loads(pickle.dumps((lazy["met"] if store.modality else lazy).varm["fit_beta"]))
    assert sent.compute().tolist() == [[1, 1]] * 3


@pytest.mark.parametrize("store", ["h5ad"], indirect=True)
def test_a_file_that_is_overwritten_in_place_is_an_error(store):
    lazy = scmist.io.read_store(store.path)
    store.fitted(1)[::-1].write_h5ad(other := store.path.with_stem("other"))
    shutil.copyfile(other, store.path)
    with pytest.raises(OSError, match="was changed or removed"):
        total(lazy)
