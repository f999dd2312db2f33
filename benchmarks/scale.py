"""Whole studies, growth, cores and start-up, with default settings: `python benchmarks/scale.py [SECTION ...]`.

Peak memory is read from /proc, so this needs Linux.
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import _paper
import anndata
import numpy as np
import pandas as pd
import zarr
from _common import least_seconds, resident_megabytes, run_sections, show
from scipy import sparse

import scmist
from scmist.cli import main
from scmist.datasets import simulate_cohort, simulate_trajectory

FOUR_GROUPS = {"a": 4, "b": 4, "c": 8, "d": 18}
LAYERS = ("methylated", "total")


def fit(adata, **options):
    if "pseudotime" in adata.obs.columns:
        scmist.tl.mist(adata, "pseudotime", progress=False, **options)
    else:
        scmist.tl.dmcfb(adata, "group", progress=False, **options)


def apart(function, *arguments):
    """Call a function in a fresh process, so that it has a peak memory of its own, and finds the kernels compiled."""
    fit(simulate_trajectory(100, 10))
    fit(simulate_cohort(500))
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure(work, argument):
    start = time.process_time()
    work(argument)
    return {"CPU seconds": time.process_time() - start, "peak memory (GB)": resident_megabytes("VmHWM") / 1000}


def in_memory(path):
    adata = anndata.read_h5ad(path)
    return measure(fit, adata) | {"input (GB)": sum(adata.layers[name].nbytes for name in LAYERS) / 1e9}


def from_disk(path):
    fit(scmist.io.read_store(path))


def command_line(arguments):
    main(list(map(str, arguments)), standalone_mode=False)


def paper():
    with tempfile.TemporaryDirectory() as folder:
        _paper.simulate(depth=15).write_h5ad(path := Path(folder, "counts.h5ad"))
        show("The mist paper's simulation, 10,000 features × 4,000 cells", [apart(in_memory, path)])


def atlas():
    """2,000 simulated features stand ten times side by side, under other names."""
    rows = []
    for layout, depth in (("dense, in chunks of 500 cells", 15), ("CSR", 1)):
        part = simulate_trajectory(53_000, 2000, depth=depth)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "atlas.zarr")
            anndata.AnnData(obs=part.obs, var=pd.DataFrame(index=np.arange(20_000).astype(str))).write_zarr(path)
            layers = zarr.open_group(path, use_consolidated=False)["layers"]
            for name in LAYERS:
                if layout == "CSR":
                    anndata.io.write_elem(layers, name, sparse.hstack([sparse.csr_matrix(part.layers[name])] * 10))
                else:
                    values = np.tile(part.layers[name], 10)
                    anndata.io.write_elem(layers, name, values, dataset_kwargs={"chunks": (500, 20_000)})
            zarr.consolidate_metadata(path)
            rows.append({"layout": layout, "mean depth": depth} | apart(measure, from_disk, path))
    show("20,000 features × 53,000 cells, from zarr", rows)


def genome():
    parts = []
    for c in range(1, 23):
        part = simulate_cohort(9_335_693 // 22, FOUR_GROUPS, rng=c)
        var = part.var[["chrom", "start", "end"]].assign(chrom=f"chr{c}")
        var.index = var.index.str.replace("chr1", f"chr{c}")
        parts.append(anndata.AnnData(obs=part.obs[["group"]], var=var, layers={n: part.layers[n] for n in LAYERS}))
    with tempfile.TemporaryDirectory() as folder:
        anndata.concat(parts, axis="var", merge="first").write_zarr(path := Path(folder, "cohort.zarr"))
        arguments = "dmcfb", path, "--groupby", "group", "--output", Path(folder, "out"), "--no-progress"
        rows = [
            {"run": "`tl.dmcfb`"} | apart(measure, from_disk, path),
            {"run": "`scmist dmcfb`, with regions and all files"} | apart(measure, command_line, arguments),
        ]
    show("9.3 million CpGs × 34 samples in four groups, from zarr", rows)


def growth():
    jobs = {
        "mist, cells: 4,000 to 40,000": lambda k: simulate_trajectory(4000 * k, 1024),
        "mist, features: 1,024 to 10,240": lambda k: simulate_trajectory(4000, 1024 * k),
        "DMCFB, CpGs: 100,000 to 1 million": lambda k: simulate_cohort(100_000 * k, FOUR_GROUPS),
        "DMCFB, samples: 34 to 340": lambda k: simulate_cohort(100_000, {g: k * n for g, n in FOUR_GROUPS.items()}),
    }
    rows = []
    for name, simulate in jobs.items():
        adata = simulate(10)
        runs = partial(fit, simulate(1)), partial(fit, adata), partial(fit, adata, n_jobs=1)
        small, large, one_core = least_seconds(*runs, timer=time.perf_counter, repeats=5)
        row = {"tenfold": name, "before (s)": small, "after (s)": large, "ratio": large / small}
        rows.append(row | {"gain of two cores over one, after": one_core / large})
    show("Growth", rows)


def start_up():
    def seconds(setup, code, **environment):
        script = f"{setup}; import time; start = time.process_time(); {code}; print(time.process_time() - start)"
        return float(subprocess.check_output([sys.executable, "-c", script], env=os.environ | environment))

    rows = [{"step": "`import scmist`, after anndata", "CPU seconds": seconds("import anndata", "import scmist")}]
    for tool, data in (("mist", "trajectory(200, 20)"), ("scan", "genome(100, 5000)")):
        code = f"import scmist; data = scmist.datasets.simulate_{data}", f"scmist.tl.{tool}(data, 'pseudotime')"
        with tempfile.TemporaryDirectory() as cache:
            for when in ("the first ever", "the first of a later process"):
                rows.append({"step": f"`tl.{tool}`, {when}", "CPU seconds": seconds(*code, NUMBA_CACHE_DIR=cache)})
    show("Start-up", rows)


if __name__ == "__main__":
    run_sections(paper, atlas, genome, growth, start_up)
