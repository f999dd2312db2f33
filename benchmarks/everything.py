"""CPU time and peak memory of every public function and command: `python benchmarks/everything.py [PATTERN ...]`.

Each runs on a tenth of the usual size and on ten times that size, which `_inputs.USUAL` gives. Patterns such as "get.*"
choose among the cases. This needs Linux with glibc, and R with bsseq.
"""

import contextlib
import ctypes
import gc
import inspect
import io
import sys
import tempfile
import time
from fnmatch import fnmatch
from functools import partial
from operator import attrgetter
from pathlib import Path

import _files
import matplotlib.pyplot as plt
from _common import downloads, resident_megabytes, show
from _inputs import N_CELLS, N_FILES, N_SAMPLES, N_SCANNED_CELLS, Inputs
from simulators import biology

import scmist
from scmist.cli import main

SMALL, LARGE = 0.1, 10


def given(*arguments, **options):
    return arguments, options


def first_fifth(adata):
    """Return a window that, in the large cohort, holds nearly as many sites as a locus may."""
    return f"chr1:1-{adata.var['end'].iloc[adata.n_vars // 5]}"


def first(adata, n):
    return list(adata.var_names[:n])


def checked_samples(inputs):
    return scmist.tl.check_samples(inputs.cohort, "group", progress=False, copy=True)


def plates(inputs, **options):
    halves = inputs.calls[::2], inputs.calls[1::2]
    return [scmist.io.read_methylation(files, format="bismark", progress=False, **options) for files in halves]


def step(inputs, name, *sources, **options):
    """Return the arguments of a command. Objects among its `sources` are written to stores."""
    paths = list(sources)
    for i, source in enumerate(sources):
        if not isinstance(source, Path):
            paths[i] = inputs.folder / f"for_{name}{i}.{'h5mu' if hasattr(source, 'mod') else 'h5ad'}"
            source.write(paths[i])
    return given(*paths, output=inputs.folder / name, **options)


def variants(inputs):
    """Write a VCF with a variant at every other site of the cohort."""
    sites = inputs.cohort.var[::2]
    rows = sites[["chrom", "end"]].assign(id=".", ref="C", alt="T", qual=30, filter="PASS", info=".")
    rows.to_csv(path := inputs.folder / "variants.vcf", sep="\t", header=False, index=False)
    return path


# A case is named for its function or command, with any remark after a comma, and returns the arguments for some inputs.
CASES = {
    "datasets.blk": lambda _: given(cache_dir=downloads()),
    "datasets.gastrulation": lambda _: given(cache_dir=downloads()),
    "datasets.neural_stem_cells": lambda _: given(cache_dir=downloads()),
    "datasets.simulate_cohort": lambda d: given(d.n["cohort_sites"], N_SAMPLES // 2),
    "datasets.simulate_genome": lambda d: given(N_SCANNED_CELLS, d.n["cell_sites"]),
    "datasets.simulate_trajectory": lambda d: given(N_CELLS, d.n["features"]),
    "io.find_motifs": lambda d: given(biology.motifs(0, 20), d.genome),
    "io.make_windows": lambda d: given({"chr1": 1000 * d.n["regions"]}, 1000),
    "io.read_regions, BED": lambda d: given(d.bed),
    "io.read_regions, GTF": lambda d: given(d.gtf),
    "io.read_methylation, over regions": lambda d: given(d.calls, format="bismark", regions=d.regions),
    "io.read_methylation, at every site": lambda d: given(d.calls, format="bismark"),
    "io.read_amethyst": lambda d: given(_files.write_amethyst(d.folder / "cells.h5", N_FILES, d.n["rows"], d.rng)),
    "io.read_bsseq": lambda d: given(d.r_objects / "bsseq.rds"),
    "io.read_sce": lambda d: given(d.r_objects / "experiment.rds"),
    "io.read_store": lambda d: given(d.store("sites")),
    "io.read_mcds": lambda d: given(_files.write_mcds(d.folder / "cells.mcds", d.cells)),
    "io.read_methscan": lambda d: given(_files.write_methscan(d.folder / "matrix", d.cells)),
    "io.read_scnmt": lambda d: given(_files.write_scnmt(d.folder / "scnmt.tsv", d.cells)),
    "concat, of sites": lambda d: given(plates(d)),
    "concat, of sites into a store": lambda d: given(plates(d), store=d.folder / "joined.zarr"),
    "concat, of regions": lambda d: given(plates(d, regions=d.regions)),
    "pp.calculate_qc_metrics": lambda d: given(d.cells),
    "pp.filter_cells": lambda d: given(d.cells, min_features=d.cells.n_vars // 2, copy=True),
    "pp.filter_features": lambda d: given(d.cells, min_std=0.1, copy=True),
    "pp.filter_features, under variants": lambda d: given(d.cohort, exclude=variants(d), copy=True),
    "pp.doublets": lambda d: given(d.cells),
    "pp.pca": lambda d: given(d.cells),
    "pp.count_regions": lambda d: given(d.sites, d.windows),
    "pp.pseudobulk": lambda d: given(d.sites, "group"),
    "tl.mist": lambda d: given(d.cells, "pseudotime", groupby="group"),
    "tl.dm_score": lambda d: given(d.fitted, metric="absolute"),
    "tl.cluster_trends": lambda d: given(d.fitted, max_qvalue=1),
    "tl.null_check, one shuffle": lambda d: given(d.fitted, n_shuffles=1),
    "tl.lead_lag": lambda d: given(d.multiome),
    "tl.link": lambda d: given(d.paired, pseudotime_key="time"),
    "tl.enrich": lambda d: given(d.called, regions=biology.region_sets(0, d.called)),
    "tl.markers": lambda d: given(d.cells, "group"),
    "get.marker_table": lambda d: given(scmist.tl.markers(d.cells, "group", copy=True)),
    "pl.markers": lambda d: given(scmist.tl.markers(d.cells, "group", copy=True)),
    "tl.dmcfb": lambda d: given(d.cohort, "group"),
    "tl.check_samples": lambda d: given(d.cohort, "group"),
    "pp.hidden_factors": lambda d: given(d.cohort, "group"),
    "tl.dmrs": lambda d: given(d.tested),
    "tl.scan": lambda d: given(d.sites, "pseudotime"),
    "get.annotate": lambda d: given(d.regions, d.gtf),
    "get.cells": lambda d: given(d.fitted, first(d.cells, 100)),
    "get.composition": lambda d: given(d.fitted, "group"),
    "get.curves": lambda d: given(d.fitted),
    "get.diagnostics": lambda d: given(d.fitted),
    "get.dispersion": lambda d: given(d.fitted),
    "get.dm_table": lambda d: given(d.fitted),
    "get.dmc_summary": lambda d: given(d.tested),
    "get.dmc_table": lambda d: given(d.tested),
    "get.dmr_table": lambda d: given(d.with_dmrs),
    "get.enrichment_table": lambda d: given(d.enriched),
    "get.link": lambda d: given(d.linked, "g0", modality="met"),
    "get.link_table": lambda d: given(d.linked, modality="met"),
    "get.heatmap": lambda d: given(d.fitted),
    "get.results": lambda d: given(d.fitted),
    "get.info": lambda d: given(d.fitted),
    "get.lead_lag_table": lambda d: given(d.lagged, modality="met"),
    "get.locus": lambda d: given(d.with_dmrs, first_fifth(d.cohort), max_bins=200),
    "get.other_curves": lambda d: given(d.lagged, first(d.multiome["met"], 5), modality="met"),
    "get.traces": lambda d: given(d.multiome, first(d.multiome["met"], 5), modality="met"),
    "get.trends": lambda d: given(d.clustered),
    "get.genome": lambda d: given(d.tested),
    "get.pvalues": lambda d: given(d.tested),
    "get.region": lambda d: given(d.tested, first_fifth(d.cohort)),
    "get.samples": lambda d: given(checked_samples(d)),
    "pl.genome": lambda d: given(d.tested),
    "pl.pvalues": lambda d: given(d.tested),
    "pl.region": lambda d: given(d.tested, first_fifth(d.cohort)),
    "pl.samples": lambda d: given(checked_samples(d)),
    "pl.diagnostics": lambda d: given(d.fitted),
    "pl.dispersion": lambda d: given(d.fitted),
    "pl.heatmap, of cells": lambda d: given(d.fitted),
    "pl.heatmap, of a cohort": lambda d: given(d.with_dmrs),
    "pl.enrichment": lambda d: given(d.enriched),
    "pl.link": lambda d: given(d.linked, "g0", modality="met"),
    "pl.lead_lag": lambda d: given(d.lagged, modality="met"),
    "pl.locus, of a cohort": lambda d: given(d.with_dmrs, first_fifth(d.cohort)),
    "pl.locus, of a scan": lambda d: given(d.scanned, first_fifth(d.sites)),
    "pl.qc": lambda d: given(d.checked),
    "pl.trajectory": lambda d: given(d.fitted, first(d.cells, 3)),
    "pl.trends": lambda d: given(d.clustered),
    "pl.volcano, of cells": lambda d: given(d.fitted),
    "pl.volcano, of a cohort": lambda d: given(d.tested, key="dmcfb"),
    "io.write_bed": lambda d: given(scmist.get.dmc_table(d.tested), d.folder / "sites.bed"),
    "io.write_results": lambda d: given(d.tested, d.store("cohort")),
    "io.write_tracks": lambda d: given(d.sites, d.folder / "tracks", groupby="group"),
    "scmist demo": lambda d: given(output=d.folder / "demo"),
    "scmist count": lambda d: given(*d.calls, format="bismark", output=d.folder / "counted.h5ad"),
    "scmist mist": lambda d: given(d.store("cells"), pseudotime="pseudotime", output=d.folder / "mist"),
    "scmist dmcfb": lambda d: given(d.store("cohort"), groupby="group", output=d.folder / "dmcfb"),
    "scmist scan": lambda d: given(d.store("sites"), pseudotime="pseudotime", output=d.folder / "scan"),
    "scmist concat": lambda d: step(d, "concat", *plates(d)),
    "scmist qc": lambda d: step(d, "qc", d.store("cells")),
    "scmist filter": lambda d: step(d, "filter", d.store("sites"), min_cells=20),
    "scmist count-regions": lambda d: step(d, "summed", d.store("sites"), regions=d.bed),
    "scmist pseudobulk": lambda d: step(d, "pseudobulk", d.store("sites"), groupby="group"),
    "scmist doublets": lambda d: step(d, "doublets", d.store("cells")),
    "scmist embed": lambda d: step(d, "embed", d.store("cells")),
    "scmist markers": lambda d: step(d, "markers", d.store("cells"), groupby="group"),
    "scmist link": lambda d: step(d, "link", d.paired, pseudotime="time"),
    "scmist lead-lag": lambda d: step(d, "lags", d.multiome),
    "scmist check-samples": lambda d: step(d, "check", d.store("cohort"), groupby="group"),
    "scmist hidden-factors": lambda d: step(d, "factors", d.store("cohort"), groupby="group"),
    "scmist annotate": lambda d: step(d, "annotate", d.bed, annotation=d.gtf),
    "scmist enrich": lambda d: step(d, "enrich", d.scanned, regions=d.bed),
    "scmist tracks": lambda d: step(d, "tracks", d.store("sites"), groupby="group"),
    "scmist report": lambda d: step(d, "report.html", d.with_dmrs),
    "report.write": lambda d: given(d.clustered, d.folder / "cells.html"),
}


def check_that_all_have_a_case():
    modules = set(scmist.__all__) - {"concat"}
    functions = {f"{module}.{name}" for module in modules for name in getattr(scmist, module).__all__} | {"concat"}
    commands = {f"scmist {name}" for name in main.commands}
    if missing := (functions | commands) - {case.partition(",")[0] for case in CASES}:
        sys.exit(f"These have no case: {', '.join(sorted(missing))}. Add them to CASES.")


def prepared(case, inputs):
    """Return the call of a case, with its inputs made."""
    name, (arguments, options) = case.partition(",")[0], CASES[case](inputs)
    if name.startswith("scmist "):
        return partial(run_command, name.removeprefix("scmist "), *arguments, **options)
    function = attrgetter(name)(scmist)
    if "progress" in inspect.signature(function).parameters:
        options["progress"] = False
    call = partial(function, *arguments, **options)
    return partial(draw, call) if name.startswith("pl.") else call


def run_command(*arguments, **options):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        main(
            [*map(str, arguments), *(f"--{name.replace('_', '-')}={value}" for name, value in options.items())],
            standalone_mode=False,
        )


def draw(plot):
    plot()
    plt.savefig(io.BytesIO(), format="png")
    plt.close("all")


def measure(call):
    """Return the CPU seconds of a call, and the most megabytes that it adds to the process."""
    # Memory that is free but not yet returned to the system would hide the call's own.
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, start = resident_megabytes("VmRSS"), time.process_time()
    call()
    return time.process_time() - start, resident_megabytes("VmHWM") - before


def measure_all(cases, scale):
    with tempfile.TemporaryDirectory() as folder:
        inputs, results = Inputs(scale, Path(folder)), {}
        for case in cases:
            call = prepared(case, inputs)
            if scale == SMALL:
                call()  # Imports and compiles, which scale.py measures.
            results[case] = seconds, megabytes = measure(call)
            print(f"{case} at {scale} times the usual size: {seconds:.2f} s, {megabytes:.0f} MB", file=sys.stderr)
        return results


def everything(patterns):
    check_that_all_have_a_case()
    cases = [case for case in CASES if any(fnmatch(case, pattern) for pattern in patterns)]
    if not cases:
        sys.exit(f"No case matches {' or '.join(patterns)}.")
    results = {"small": measure_all(cases, SMALL), "large": measure_all(cases, LARGE)}
    rows = []
    for case in cases:
        name, comma, remark = case.partition(",")
        rows.append({"call": f"`{name}`{comma}{remark}"})
        for size, measured in results.items():
            seconds, megabytes = measured[case]
            rows[-1] |= {f"{size} (s)": f"{seconds:.2f}", f"{size} (MB)": round(megabytes)}
    show("Every function and command", rows)


if __name__ == "__main__":
    plt.switch_backend("agg")
    everything(sys.argv[1:] or ["*"])
