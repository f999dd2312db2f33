"""A write that fails, is interrupted or is killed costs no data."""

import errno
import fcntl
import itertools
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anndata
import pytest
import zarr

from scmist.io import _edits, write_results

FULL, CTRL_C = OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()
STEPS = [(shutil, "copyfile"), (_edits, "write_elem"), (zarr, "consolidate_metadata"), (os, "fsync"), (Path, "replace")]


def after_each_step(patch, action):
    """Call `action` with the name and the arguments of each step that a write has just taken."""
    for owner, name in STEPS:
        plain = getattr(owner, name)

        def step(*arguments, plain=plain, name=name):
            result = plain(*arguments)
            if threading.current_thread() is threading.main_thread():  # zarr fills the draft from other threads.
                action(name, arguments)
            return result

        patch.setattr(owner, name, step)


def litter(store):
    return list(store.path.parent.rglob(".scmist*"))


@pytest.mark.parametrize(
    ("store", "error"),
    [("h5ad", FULL), ("h5ad", CTRL_C), ("h5mu", FULL), ("zarr", CTRL_C), ("zarr2", FULL)],
    indirect=["store"],
)
def test_a_write_that_fails_at_each_step_in_turn_leaves_the_data_whole(store, error):
    write_results(store.fitted(1), store.path, modality=store.modality)
    new, found = store.fitted(2), []
    backup = store.path.with_name("backup")
    copy, remove = (shutil.copytree, shutil.rmtree) if store.path.is_dir() else (shutil.copyfile, os.remove)
    copy(store.path, backup)
    for failing in itertools.count(1):
        taken = []

        def fail(name, _, taken=taken, failing=failing):
            # A run of copies or flushes of small files is one step.
            is_step = name not in ("copyfile", "fsync") or taken[-1:] != [name]
            # The two formats of zarr differ only in what is renamed.
            if is_step and (store.kind != "zarr2" or name == "replace"):
                taken.append(name)
                if len(taken) == failing:
                    raise error

        try:
            with pytest.MonkeyPatch.context() as patch:
                after_each_step(patch, fail)
                write_results(new, store.path, modality=store.modality)
            break
        except type(error):
            found.append(store.result())
        assert not litter(store)
        if found[-1] != 1:
            remove(store.path)
            copy(backup, store.path)
    stages = [value for value, _ in itertools.groupby(found)]
    assert stages == {"zarr": [1, None, 2], "zarr2": [None, 2]}.get(store.kind, [1, 2])


@pytest.mark.filterwarnings("ignore:Object at .scmist")
@pytest.mark.parametrize("store", ["h5ad", "h5mu", "zarr"], indirect=True)
def test_what_a_kill_leaves_opens_and_is_cleared_by_the_next_write(store, tmp_path_factory):
    write_results(store.fitted(1), store.path, modality=store.modality)
    snapshots = []

    def snapshot(name, arguments):
        if name == "replace" or (name == "write_elem" and not snapshots):
            snapshots.append(tmp_path_factory.mktemp("killed") / store.path.name)
            subprocess.run(["cp", "-a", f"{store.path.parent}/.", snapshots[-1].parent], check=True)

    with pytest.MonkeyPatch.context() as patch:
        after_each_step(patch, snapshot)
        write_results(store.fitted(2), store.path, modality=store.modality)
    assert len(snapshots) >= 2
    for i, path in enumerate(snapshots):
        assert list(path.parent.rglob(".scmist*"))
        assert store.result(path) in (1, None, 2)
        if path.is_dir():
            by_folders = anndata.io.read_elem(zarr.open_group(path, mode="r", use_consolidated=False)["var"])
            assert by_folders["start"].tolist() == [5, 6, 7]
        key = "fit" if i % 2 else "other"
        write_results(store.fitted(3, key), path, modality=store.modality)
        assert store.result(path, key) == 3
        assert store.result(path) in (1, None, 2, 3)
        assert not list(path.parent.rglob(".scmist*"))


def test_no_room_is_refused_before_anything_is_copied(store, monkeypatch):
    usage = shutil.disk_usage(store.path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    monkeypatch.delattr(shutil, "copyfile")
    with pytest.raises(OSError, match=r"takes 1\.\d MB of free space"):
        write_results(store.fitted(1), store.path, modality=store.modality)
    assert store.result() is None


@pytest.mark.parametrize("store", ["h5ad", "h5mu"], indirect=True)
def test_a_limit_that_only_the_results_exceed_is_a_plain_error(store):
    limits, size = resource.getrlimit(resource.RLIMIT_FSIZE), store.path.stat().st_size
    resource.setrlimit(resource.RLIMIT_FSIZE, (size + 100, limits[1]))
    try:
        with pytest.raises(OSError, match="File too large"):
            write_results(store.fitted(1), store.path, modality=store.modality)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert store.result() is None
    write_results(store.fitted(1), store.path, modality=store.modality)
    assert store.path.stat().st_size < size + 50_000


@pytest.mark.parametrize("store", ["h5ad", "zarr"], indirect=True)
def test_writers_take_turns_and_no_result_is_lost(store):
    keys = ["a", "b", "c"]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write_results, [store.fitted(1, key) for key in keys], [store.path] * 3))
    assert [store.result(key=key) for key in keys] == [1, 1, 1]


@pytest.mark.parametrize("store", ["h5ad"], indirect=True)
@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_is_written_to_and_gets_no_litter(store, code, monkeypatch):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)
    write_results(store.fitted(1), store.path)
    assert store.result() == 1
    assert list(store.path.parent.iterdir()) == [store.path]


TERMINATED = """
import os, sys
import anndata, dask.array, numpy as np
from scmist._core.counts import open_source
from scmist._core.runner import Runner

adata = anndata.AnnData(dask.array.ones((3, 3)))
with open_source(adata, np.arange(3), Runner(1), allow_levels=True, scratch=sys.argv[1]):
    print(len(os.listdir(sys.argv[1])), flush=True)
    sys.stdin.read()
"""


def test_sigterm_removes_scratch_folders_and_still_ends_the_process(tmp_path):
    with subprocess.Popen([sys.executable, "-c", TERMINATED, tmp_path], stdin=-1, stdout=-1, text=True) as job:
        assert job.stdout.readline() == "1\n"
        job.terminate()
        assert job.wait(60) == -signal.SIGTERM
    assert not any(tmp_path.iterdir())
