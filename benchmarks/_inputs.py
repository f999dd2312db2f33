"""The inputs of everything.py, each made when it is first asked for."""

import subprocess
from functools import cached_property
from pathlib import Path

import _files
import numpy as np
from anndata import AnnData
from simulators import biology

from scmist import datasets, io, pp, tl

# One analysis in a notebook. A whole genome at every site is larger, and scale.py measures that.
USUAL = {
    "features": 2000,
    "pairs": 100,
    "cohort_sites": 100_000,
    "cell_sites": 50_000,
    "rows": 100_000,
    "genes": 20_000,
    "regions": 100_000,
}
N_CELLS, N_SCANNED_CELLS, N_SAMPLES, N_FILES = 1000, 500, 12, 10
# A cell covers one CpG in twenty.
SITES_PER_ROW = 20


class Inputs:
    """Data and files of `scale` times the usual size. Fits are made in place, so that each is made once."""

    def __init__(self, scale, folder):
        self.n = {name: round(scale * size) for name, size in USUAL.items()}
        self.folder, self.rng = folder, np.random.default_rng(0)

    @cached_property
    def cells(self):
        return _counts_only(datasets.simulate_trajectory(N_CELLS, self.n["features"], n_groups=2))

    @cached_property
    def cohort(self):
        return _counts_only(datasets.simulate_cohort(self.n["cohort_sites"], N_SAMPLES // 2))

    @cached_property
    def sites(self):
        return datasets.simulate_genome(N_SCANNED_CELLS, self.n["cell_sites"])

    @cached_property
    def multiome(self):
        mdata = datasets.simulate_trajectory(
            N_CELLS, self.n["pairs"], changing=1, shape="gentle switch", lag=(0.1, 0.2)
        )
        tl.mist(mdata, "pseudotime", modality="met", keep_draws=True, progress=False)
        return mdata

    @cached_property
    def paired(self):
        return biology.paired(0, N_CELLS, self.n["pairs"])

    @cached_property
    def linked(self):
        return tl.link(self.paired, pseudotime_key="time", progress=False, copy=True)

    @cached_property
    def called(self):
        return tl.mist(biology.features(0, self.n["features"]), "time", progress=False, copy=True)

    @cached_property
    def enriched(self):
        return tl.enrich(self.called, regions=biology.region_sets(0, self.called), progress=False, copy=True)

    @cached_property
    def genome(self):
        return biology.write_fasta(biology.genome(0, self.called), self.folder / "genome.fa")

    @property
    def checked(self):
        if "mean_level" not in self.cells.var:
            pp.calculate_qc_metrics(self.cells, progress=False)
        return self.cells

    @property
    def fitted(self):
        if "mist" not in self.cells.uns:
            tl.mist(self.cells, "pseudotime", groupby="group", progress=False)
        return self.cells

    @property
    def clustered(self):
        if "trends" not in self.cells.uns:
            tl.cluster_trends(self.fitted, max_qvalue=1)
        return self.cells

    @property
    def lagged(self):
        if "lead_lag" not in self.multiome["met"].uns:
            tl.lead_lag(self.multiome, progress=False)
        return self.multiome

    @property
    def tested(self):
        if "dmcfb" not in self.cohort.uns:
            tl.dmcfb(self.cohort, "group", progress=False)
        return self.cohort

    @property
    def with_dmrs(self):
        if "dmrs" not in self.cohort.uns:
            tl.dmrs(self.tested)
        return self.cohort

    @property
    def scanned(self):
        if "scan" not in self.sites.uns:
            tl.scan(self.sites, "pseudotime", progress=False)
        return self.sites

    def store(self, name):
        """Return the path of a new store of some data's counts."""
        _counts_only(getattr(self, name)).write_h5ad(path := self.folder / f"{name}.h5ad")
        return path

    @cached_property
    def calls(self):
        n_rows = self.n["rows"]
        return _files.write_files(self.folder / "calls", "bismark", N_FILES, n_rows, SITES_PER_ROW * n_rows, self.rng)

    @cached_property
    def regions(self):
        return _files.genes(self.rng, self.n["regions"])

    @cached_property
    def bed(self):
        return _files.write_bed(self.folder / "regions.bed", self.regions)

    @cached_property
    def gtf(self):
        return _files.write_gtf(self.folder / "genes.gtf", _files.genes(self.rng, self.n["genes"]))

    @cached_property
    def windows(self):
        return io.make_windows({"chr1": int(self.sites.var["end"].max())}, 5000)

    @cached_property
    def r_objects(self):
        script = Path(__file__).with_name("experiments.R")
        subprocess.run(["Rscript", script, self.folder, str(self.n["cohort_sites"]), str(N_SAMPLES)], check=True)
        return self.folder


def _counts_only(adata):
    """Leave out results and the simulation's truth, which real data lack and which would add to copies and stores."""
    obs, var = adata.obs.filter(["pseudotime", "group"]), adata.var.filter(["chrom", "start", "end"])
    return AnnData(adata.X, obs=obs, var=var, layers={name: adata.layers[name] for name in ("methylated", "total")})
