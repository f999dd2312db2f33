"""Counts on disk and on a cluster give the numbers of a run in memory."""

import os
import signal
import threading
import time
from functools import partial

import anndata
import h5py
import numpy as np
import pytest
from anndata.experimental import read_elem_lazy, read_lazy
from distributed import Client, LocalCluster
from scipy import sparse

import scmist
from scmist._core import matrices
from scmist._core.runner import Runner
from scmist._mist import run as mist_run
from scmist.datasets import simulate_cohort, simulate_trajectory

MIST = {"pseudotime_key": "pseudotime", "groupby": "group", "sample_key": "donor", "adjust_global": True, "n_draws": 20}
JOBS = {
    "mist": (partial(simulate_trajectory, 300, 280, n_groups=2, n_donors=3, drift=1), MIST),
    "dmcfb": (partial(simulate_cohort, 34_000, 3), {"groupby": "group", "covariates": "age"}),
}


@pytest.fixture(scope="module", params=JOBS)
def job(request):
    """Return the tool's name, the tool, fresh data, and the result of a run in memory on one thread."""
    simulate, options = JOBS[request.param]
    tool = partial(getattr(scmist.tl, request.param), **options)
    return request.param, tool, simulate, tool(simulate(), n_jobs=1, copy=True)


@pytest.fixture(scope="module")
def client(job):
    """A cluster for each job, since a worker that a test has killed does not always come back."""
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        yield client


def stored(adata, path, convert=np.asarray):
    adata.X, adata.layers = None, {name: convert(adata.layers[name]) for name in ("methylated", "total")}
    if path.suffix == ".zarr":
        adata.write_zarr(path)
    else:
        adata.write_h5ad(path)
    return read_lazy(path)


@pytest.mark.parametrize(("suffix", "convert"), [(".zarr", np.asarray), (".h5ad", sparse.csr_matrix)])
def test_lazy_input_equals_memory(job, suffix, convert, assert_same_results, tmp_path, monkeypatch):
    key, tool, simulate, expected = job
    monkeypatch.setattr(matrices, "TILE_ENTRIES", 20_000)
    lazy = stored(simulate(), tmp_path / f"counts{suffix}", convert)
    tool(lazy, scratch=tmp_path / "scratch")
    assert_same_results(expected, lazy, key)
    assert not any((tmp_path / "scratch").iterdir())


@pytest.mark.parametrize("suffix", [None, ".zarr", ".h5ad"])
def test_a_cluster_equals_memory(job, suffix, client, assert_same_results, tmp_path):
    key, tool, simulate, expected = job
    adata = simulate() if suffix is None else stored(simulate(), tmp_path / f"counts{suffix}", sparse.csr_matrix)
    tool(adata, client=client, scratch=tmp_path)
    assert_same_results(expected, adata, key)


def test_a_killed_worker_changes_nothing(job, client, assert_same_results, tmp_path, monkeypatch):
    key, tool, simulate, expected = job
    victims, plain_map = list(client.run(os.getpid).values())[:1], Runner.map

    def map_and_kill(self, *arguments, description, **options):
        for result in plain_map(self, *arguments, description=description, **options):
            if description == "Fitting" and victims:
                os.kill(victims.pop(), signal.SIGKILL)
            yield result

    monkeypatch.setattr(Runner, "map", map_and_kill)
    lazy = stored(simulate(), tmp_path / "counts.zarr")
    tool(lazy, client=client, scratch=tmp_path)
    assert not victims
    assert_same_results(expected, lazy, key)


def test_cell_major_chunks_are_read_once(tmp_path, monkeypatch):
    monkeypatch.setattr(matrices, "TILE_ENTRIES", 50 * 600)
    adata, reads = simulate_trajectory(200, 600), []
    adata.layers["total"] = sparse.csr_matrix(adata.layers["total"])
    adata.write_h5ad(tmp_path / "counts.h5ad")
    with h5py.File(tmp_path / "counts.h5ad") as file:
        lazy = read_elem_lazy(file["layers/total"], chunks=(50, 600))
        adata.layers["total"] = lazy.map_blocks(lambda chunk: reads.append(chunk.shape) or chunk, meta=lazy._meta)
        scmist.tl.mist(adata, "pseudotime", adjust_global=True, n_draws=10)
    assert reads == [(50, 600)] * 4


@pytest.mark.parametrize("suffix", [".zarr", ".h5ad"])
def test_results_are_added_to_the_store_and_read_back_lazily(job, suffix, assert_same_results, tmp_path):
    key, _, simulate, expected = job
    path = tmp_path / f"counts{suffix}"
    getattr(simulate(), f"write_{suffix[1:]}")(path)
    written = {file: file.stat().st_mtime_ns for file in path.glob("layers/*/*")}
    for _ in range(2):
        scmist.io.write_results(expected, path)
    with pytest.raises(ValueError, match="mask_obs or mask_var in place of a subset"):
        scmist.io.write_results(expected[:, 1:], path)
    again = getattr(anndata, f"read_{suffix[1:]}")(path)
    assert_same_results(expected, again, key)
    np.testing.assert_array_equal(again.layers["total"], expected.layers["total"])
    assert written == {file: file.stat().st_mtime_ns for file in written}

    table, lazy = scmist.get.dm_table if key == "mist" else scmist.get.dmc_table, read_lazy(path)
    assert table(lazy).head(200).to_csv() == table(expected).head(200).to_csv()
    plot = scmist.pl.trajectory(lazy, "feature_3") if key == "mist" else scmist.pl.locus(lazy, "chr1:10000-15000")
    assert len(plot.collections[0].get_offsets()) > 100


@pytest.mark.parametrize("suffix", [".zarr", ".h5ad"])
def test_a_lazy_fit_can_be_saved_into_its_own_store(suffix, assert_same_results, tmp_path):
    path, adata = tmp_path / f"counts{suffix}", simulate_trajectory(100, 8)
    lazy = stored(adata, path)
    scmist.tl.mist(lazy, "pseudotime")
    scmist.io.write_results(lazy, path)
    again = getattr(anndata, f"read_{suffix[1:]}")(path)
    assert_same_results(scmist.tl.mist(adata, "pseudotime", copy=True), again)
    np.testing.assert_array_equal(again.layers["total"], adata.layers["total"])
    assert scmist.get.cells(lazy, "feature_0")["total"].tolist() == adata.layers["total"][:, 0].tolist()


@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_stops_the_run_and_leaves_the_object_untouched(monkeypatch):
    adata, started, fit_block = simulate_trajectory(60, 128 * 12), [], mist_run._fit_block

    def interrupted(*arguments):
        started.append(1)
        if len(started) == 2:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return fit_block(*arguments)

    monkeypatch.setattr(mist_run, "_fit_block", interrupted)
    before = repr(adata)
    with pytest.raises(KeyboardInterrupt):
        scmist.tl.mist(adata, "pseudotime", n_jobs=1)
    assert repr(adata) == before
    assert len(started) < 6


def test_results_come_in_order_however_they_finish():
    results = Runner(4).map(lambda i, unit: time.sleep(unit * (i % 3)) or i, range(20), 0.002, description="")
    assert list(results) == list(range(20))
