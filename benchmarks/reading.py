"""Time and memory of io.read_methylation, beside polars alone and, optionally, MethSCAn.

python benchmarks/reading.py [speed] [amethyst] [memory] [joining] [--methscan PROGRAM]
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import polars as pl
from _common import least_seconds, measured, public_data, resident_megabytes
from _files import CHROMOSOMES, genes, write_amethyst, write_files
from scipy import sparse

import scmist

COLUMN_TYPES = {
    "bismark": [pl.String, pl.Int32, pl.Int32, pl.Float64, pl.Int32, pl.Int32],
    "allc": [pl.String, pl.Int32, pl.String, pl.String, pl.Int32, pl.Int32, pl.Int32],
}


def parse_only(files, format):
    """Parse as fast as polars can: with the types given, and no quotes to look for."""
    schema = {str(i): dtype for i, dtype in enumerate(COLUMN_TYPES[format])}
    for file in files:
        pl.read_csv(file, separator="\t", has_header=False, schema=schema, quote_char=None)


def read(files, format, regions, **options):
    return scmist.io.read_methylation(files, format=format, regions=regions, progress=False, **options)


def tutorial_input():
    folder = public_data() / "methscan_tutorial"
    return sorted(folder.glob("cov/*.gz")), folder / "mouse_promoters.bed"


def speed(folder, rng):
    cells = write_files(folder / "cells", "bismark", 10, 1_000_000, 20_000_000, rng)
    allc = write_files(folder / "allc", "allc", 1, 4_000_000, 20_000_000, rng)
    bodies = genes(rng)
    cases = [
        ("10 Bismark cells of 1 million rows", cells, "bismark", "genes", bodies),
        ("the same", cells, "bismark", "sites", None),
        ("an ALLC cell of 4 million rows, 4% CpG", allc, "allc", "genes", bodies),
    ]
    if "SCMIST_TEST_DATA" in os.environ:
        files, promoters = tutorial_input()
        cases.append(("MethSCAn's 30 tutorial files", files, "bismark", "promoters", scmist.io.read_regions(promoters)))
    print("| files | features | number | polars (s) | scmist (s) | ratio |\n|---|---|--:|--:|--:|--:|")
    for label, files, format, kind, regions in cases:
        n_features = read(files, format, regions).n_vars
        parsing, reading = least_seconds(partial(parse_only, files, format), partial(read, files, format, regions))
        print(f"| {label} | {kind} | {n_features:,} | {parsing:.2f} | {reading:.2f} | {reading / parsing:.2f} |")


def amethyst(folder, rng, n_cells=50, n_rows=200_000):
    """Time io.read_amethyst beside h5py alone."""
    path = write_amethyst(folder / "cells.h5", n_cells, n_rows, rng)

    def unpack_only():
        with h5py.File(path) as file:
            for cell in file["CG"].values():
                cell["1"][()]

    print("| Amethyst cells | features | h5py (s) | scmist (s) | ratio |\n|---|---|--:|--:|--:|")
    for kind, regions in (("100 kb windows", scmist.io.make_windows(CHROMOSOMES)), ("sites", None)):
        ours = partial(scmist.io.read_amethyst, path, regions=regions, progress=False)
        unpacking, reading = least_seconds(unpack_only, ours)
        print(
            f"| {n_cells} of {n_rows:,} rows | {kind} | {unpacking:.2f} | {reading:.2f} | {reading / unpacking:.2f} |"
        )


def measure_memory(pattern, regions):
    """Run in a process of its own: print the growth of its peak memory, and the size of the result."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    regions = scmist.io.read_regions(regions) if regions else None
    read(pattern.replace("*", "0"), "bismark", regions)
    before = resident_megabytes("VmRSS")
    adata = read(pattern, "bismark", regions, n_jobs=2)
    peak = resident_megabytes("VmHWM")
    matrices = [adata.X, adata.layers["methylated"], adata.layers["total"]]
    arrays = [part for m in matrices if m is not None for part in ((m.data, m.indices) if sparse.issparse(m) else [m])]
    size = sum(array.nbytes for array in arrays) + adata.var.memory_usage(deep=True).sum()
    print(json.dumps([peak - before, size / 1e6]))


def memory(folder, rng):
    originals = write_files(folder / "originals", "bismark", 20, 50_000, 1_000_000, rng)
    genes(rng).to_csv(folder / "genes.bed", sep="\t", header=False, index=False)
    print("| files | features | result (MB) | peak growth (MB) | beyond the result (MB) |\n|--:|---|--:|--:|--:|")
    for n_files in (200, 2000):
        (links := folder / str(n_files)).mkdir()
        for i in range(n_files):
            (links / f"{i}.cov.gz").symlink_to(originals[i % len(originals)])
        for kind, regions in (("20,000 genes", folder / "genes.bed"), ("sites", "")):
            command = [sys.executable, __file__, "--measure", str(links / "*.cov.gz"), str(regions)]
            growth, size = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
            print(f"| {n_files:,} | {kind} | {size:,.0f} | {growth:,.0f} | {growth - size:,.0f} |")


def measure_joining(folder):
    """Run in a process of its own: print the seconds that joining takes, and the growth of its peak memory."""
    stores, concat = sorted(Path(folder).glob("plate*.zarr")), scmist.concat
    before, start = resident_megabytes("VmRSS"), time.process_time()
    concat({store.stem: store for store in stores}, store=Path(folder, "joined.zarr"), n_jobs=1, progress=False)
    print(json.dumps([time.process_time() - start, resident_megabytes("VmHWM") - before]))


def joining(folder, rng, n_cells=100, n_rows=50_000):
    """Join ever more copies of a plate's store into a new store."""
    files = write_files(folder / "plate", "bismark", n_cells, n_rows, 1_000_000, rng)
    n_calls = read(files, "bismark", None, store=folder / "plate.zarr").obs["n_sites"].sum()
    print("| plates | calls | concat (s) | peak growth (MB) |\n|--:|--:|--:|--:|")
    for n_plates in (2, 8, 24):
        (links := folder / f"{n_plates} plates").mkdir()
        for i in range(n_plates):
            (links / f"plate{i}.zarr").symlink_to(folder / "plate.zarr")
        command = [sys.executable, __file__, "--join", str(links)]
        seconds, growth = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
        print(f"| {n_plates} | {n_plates * n_calls:,} | {seconds:.1f} | {growth:,.0f} |")


def methscan(program, folder, rng):
    bed = folder / "regions.bed"
    genes(rng).sort_values(["chrom", "start"]).to_csv(bed, sep="\t", header=False, index=False)
    cases = [("10 cells of 1 million rows", write_files(folder / "ten", "bismark", 10, 10**6, 20_000_000, rng), bed)]
    if "SCMIST_TEST_DATA" in os.environ:
        cases.append(("MethSCAn's 30 tutorial files", *tutorial_input()))
    print("| files | prepare (s) | smooth (s) | matrix (s) | scmist (s) | times faster |\n|---|--:|--:|--:|--:|--:|")
    for label, files, regions in cases:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            data, out = Path(scratch, "data"), Path(scratch, "out")
            steps = [("prepare", *files, data), ("smooth", data), ("matrix", "--threads", "1", regions, data, out)]
            theirs = [measured(program, *step)["CPU s"] for step in steps]
        (ours,) = least_seconds(partial(read, files, "bismark", regions, count="sites"))
        print(f"| {label} | {' | '.join(f'{t:.1f}' for t in theirs)} | {ours:.2f} | {sum(theirs) / ours:.0f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help="speed, amethyst, memory, joining, or by default all")
    parser.add_argument("--methscan", help="compare with this methscan program, and do nothing else")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("--join", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.join:
        measure_joining(arguments.join)
        return
    if arguments.measure:
        measure_memory(*arguments.measure)
        return
    with tempfile.TemporaryDirectory() as folder:
        if arguments.methscan:
            methscan(arguments.methscan, Path(folder), np.random.default_rng(0))
            return
        parts = {"speed": speed, "amethyst": amethyst, "memory": memory, "joining": joining}
        for part in arguments.parts or parts:
            parts[part](Path(folder), np.random.default_rng(0))
            print()


if __name__ == "__main__":
    main()
