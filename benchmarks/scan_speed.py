"""The scan beside MethSCAn, its memory, and a genome of many scaffolds.

python benchmarks/scan_speed.py [beside_methscan] [memory] [scaffolds]

METHSCAN names MethSCAn's program, which needs an environment of its own.
"""

import gzip
import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from _common import SCMIST, least, least_seconds, measured, run_sections, seconds_of, show
from _scan import judge

import scmist


def write_cells(sites, folder, n_chromosomes=1):
    """Write a Bismark file for each cell, with its calls repeated on each chromosome, and return the sample sheet."""
    position, paths = sites.var["end"].to_numpy(), [folder / f"{cell}.cov.gz" for cell in sites.obs_names]
    for i, path in enumerate(paths):
        row = sites.layers["methylated"][i]
        at, level = position[row.indices], row.data
        table = pl.DataFrame({"c": "@", "start": at, "end": at, "percent": 100 * level, "m": level, "u": 1 - level})
        text = table.write_csv(separator="\t", include_header=False).encode()
        with gzip.open(path, "wb", compresslevel=1) as file:
            file.writelines(text.replace(b"@", b"chr%d" % (c + 1)) for c in range(n_chromosomes))
    sites.obs.assign(file=paths).to_csv(folder / "cells.csv", index_label="cell")
    return folder / "cells.csv"


def beside_methscan():
    methscan, sites = os.environ.get("METHSCAN", "methscan"), scmist.datasets.simulate_genome(1000, 200_000)
    modes = {"variable": {}, "groups": {"groupby": "group"}, "pseudotime": {"pseudotime_key": "pseudotime"}}
    scans = [partial(scmist.tl.scan, sites, key_added=key, n_jobs=1, progress=False, **modes[key]) for key in modes]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sheet, data = write_cells(sites, folder), folder / "data"
        sites.obs["group"].to_csv(folder / "groups.csv", header=False)
        steps = {
            "prepare": [*pd.read_csv(sheet)["file"], data],
            "smooth": [data],
            "scan": ["--threads", 1, data, folder / "variable.bed"],
            "diff": ["--threads", 1, data, folder / "groups.csv", folder / "groups.bed"],
        }
        rows = [{"step": f"methscan {step}", **measured(methscan, step, *rest)} for step, rest in steps.items()]
        rows += [{"step": f"tl.scan, {key}", "CPU s": s} for key, s in zip(modes, least_seconds(*scans), strict=True)]
        options = "--format", "bismark", "--groupby", "group", "--n-jobs", 1, "-o", folder / "scan"
        parse = partial(pl.read_csv, separator="\t", has_header=False)
        times = least(
            lambda: measured(SCMIST, "scan", sheet, *options)["CPU s"],
            lambda: seconds_of(lambda: [parse(file).height for file in folder.glob("*.cov.gz")]),
        )
        steps = "scmist scan, from the files", "polars, parsing the files"
        rows += [{"step": step, "CPU s": s} for step, s in zip(steps, times, strict=True)]
        show(f"{sites.layers['total'].nnz:,} calls of 1,000 cells, on one thread", rows)

        variable, different = (
            pd.read_csv(folder / f"{key}.bed", sep="\t", header=None).rename(columns={1: "start", 2: "end"})
            for key in ("variable", "groups")
        )
    truth, n_variable = sites.uns["truth"], len(variable)
    found = {
        "groups, MethSCAn": (different[different.iloc[:, -1] < 0.05], truth.query("changes")),
        "groups, scmist": (sites.uns["groups"].query("qvalue < 0.05"), truth.query("changes")),
        f"MethSCAn's {n_variable} variable regions": (variable, truth),
        f"scmist's best {n_variable}": (sites.uns["variable"].head(n_variable), truth),
    }
    show("What they find", [{"regions": name, **judge(*tables)} for name, tables in found.items()])


def counted(folder, n_sites, n_chromosomes, n_cells=30):
    """Write cells that each cover a tenth of the sites, and read them into a store. Return the cost, and options."""
    rng = np.random.default_rng(0)
    for cell in range(n_cells):
        sites = np.flatnonzero(rng.random(n_sites) < 0.1)
        (chrom, at), level = np.divmod(sites, n_sites // n_chromosomes), rng.integers(2, size=len(sites))
        table = pl.DataFrame([chrom, 50 * at + 1, 50 * at + 1, 100 * level, level, 1 - level])
        table.write_csv(folder / f"{cell}.cov", separator="\t", include_header=False)
    (folder / "obs.csv").write_text("cell,type\n" + "".join(f"{i},type{i % 2}\n" for i in range(n_cells)))
    store = folder / "sites.zarr"
    cost = measured(SCMIST, "count", folder / "*.cov", "--format", "bismark", "--stream", "-o", store, "--n-jobs", 1)
    return cost, (store, "--obs", folder / "obs.csv", "--groupby", "type", "--n-jobs", 1, "-o", folder / "out")


def memory():
    peaks = {}
    for n_sites in (5_000_000, 25_000_000):
        with tempfile.TemporaryDirectory() as folder:
            peaks[n_sites] = measured(SCMIST, "scan", *counted(Path(folder), n_sites, 20)[1])["GB"]
    growth = 1e9 * np.ptp(list(peaks.values())) / np.ptp(list(peaks))
    show("The peak of a scan", [{f"GB at {n:,} sites": gb for n, gb in peaks.items()} | {"bytes a site": growth}])


def scaffolds():
    """The same calls on few chromosomes, and on many."""
    rows = []
    for n_chromosomes in (20, 20_000):
        with tempfile.TemporaryDirectory() as folder:
            cost, options = counted(Path(folder), 1_000_000, n_chromosomes)
            costs = {"count": cost, "tracks": measured(SCMIST, "tracks", *options)}
        rows += [{"chromosomes": n_chromosomes, "step": step, **cost} for step, cost in costs.items()]
    show("30 cells at a tenth of a million sites", rows)


if __name__ == "__main__":
    run_sections(beside_methscan, memory, scaffolds)
