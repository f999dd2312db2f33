"""From files to sums and an embedding on a cluster, which loses a worker on the way."""

import os
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from scipy import sparse

import scmist
from scmist._core.runner import Runner
from scmist._embedding import passes
from scmist._embedding.model import factors
from scmist.io import _spill


@pytest.fixture
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        yield client


def kill_a_worker(client, monkeypatch, during=""):
    """Return the workers still to be killed, at the first result of a step whose description starts so."""
    victims, plain_map = list(client.run(os.getpid).values())[:1], Runner.map

    def map_and_kill(self, *arguments, **options):
        assert self.client is client
        for result in plain_map(self, *arguments, **options):
            if victims and options["description"].startswith(during):
                os.kill(victims.pop(), signal.SIGKILL)
            yield result

    monkeypatch.setattr(Runner, "map", map_and_kill)
    return victims


def study(sheet, folder, **where):
    sites = scmist.io.read_methylation(sheet, format="bismark", store=folder / "sites.zarr", **where)
    windows = scmist.pp.count_regions(sites, scmist.io.make_windows({"chr1": 200_000}, 5000), **where)
    pooled = scmist.pp.pseudobulk(sites, "group", **where)
    tracks = scmist.io.write_tracks(sites, folder / "tracks", groupby="group", **where)
    counts = [sites.layers["methylated"].compute(), windows.layers["methylated"], pooled.layers["total"]]
    return list(map(sparse.csr_array, counts)), [Path(file).read_bytes() for file in tracks["level_file"]], sites.obs


def test_a_cluster_gives_the_same_and_survives_a_killed_worker(client, tmp_path, monkeypatch):
    cells = scmist.datasets.simulate_genome(24, 1000, coverage=0.3)
    sheet = cells.obs[["group"]].assign(file=[tmp_path / f"{name}.cov" for name in cells.obs_names])
    for calls, file in zip(cells.layers["methylated"], sheet["file"], strict=True):
        rows = zip(cells.var["end"].to_numpy()[calls.indices], calls.data, strict=True)
        file.write_text("".join(f"chr1\t{at}\t{at}\t{100 * m}\t{m}\t{1 - m}\n" for at, m in rows))
    expected = study(sheet, tmp_path / "threads", n_jobs=1)
    monkeypatch.setattr(_spill, "MOST_RUNS", 1)
    victims = kill_a_worker(client, monkeypatch)
    counts, tracks, obs = study(sheet, tmp_path / "cluster", client=client)
    assert not victims
    assert [(one != other).nnz for one, other in zip(counts, expected[0], strict=True)] == [0, 0, 0]
    assert counts[0].sum() == cells.layers["methylated"].sum()
    assert tracks == expected[1]
    pd.testing.assert_frame_equal(obs, expected[2])


def test_an_embedding_from_a_store_is_the_same_on_a_cluster_that_loses_a_worker(client, tmp_path, monkeypatch):
    monkeypatch.setattr(factors, "MAX_ITERATIONS", 2)
    adata = scmist.datasets.simulate_trajectory(60, 100, depth=5)
    in_memory = scmist.pp.pca(adata, 2, copy=True).obsm["X_pca"]
    adata.write_zarr(tmp_path / "cells.zarr")
    stored = scmist.io.read_store(tmp_path / "cells.zarr")
    monkeypatch.setattr(passes, "MAX_KEPT_ENTRIES", 0)
    monkeypatch.setattr(passes, "BLOCKS_PER_SUM", 2)
    monkeypatch.setattr(passes, "blocks_of", lambda source, columns, _: source.blocks(columns, 40))
    scmist.pp.pca(stored, 2, key_added="threads")
    victims = kill_a_worker(client, monkeypatch, during="PCA")
    scmist.pp.pca(stored, 2, client=client)
    assert not victims
    np.testing.assert_array_equal(stored.obsm["X_pca"], stored.obsm["threads"])
    np.testing.assert_allclose(stored.obsm["X_pca"], in_memory, atol=1e-3)
