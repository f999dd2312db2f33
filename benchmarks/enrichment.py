"""How often tl.enrich calls unrelated sets, whether it finds planted ones, and how fast it is.

python benchmarks/enrichment.py [accuracy] [shared_ranges] [sets_in_cells] [speed]
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from _common import least_seconds, run_sections, show
from scipy.stats import hypergeom
from simulators import biology

import scmist
from scmist.io._motifs import read_motifs

QUIET = {"n_jobs": 1, "progress": False}


def judge(adata, **sets):
    scmist.tl.enrich(adata, **sets, **QUIET)
    table = scmist.get.enrichment_table(adata)
    unrelated = table[table["set"] != "planted"]
    return {
        "calls": table["n_called"].max(),
        "p < 0.05": unrelated["pvalue"].lt(0.05).mean(),
        "p < 0.005": unrelated["pvalue"].lt(0.005).mean(),
        "planted": table.loc[table["set"] == "planted", "qvalue"].min(),
    }


def plain_gene_test(adata, gene_sets):
    """Return the share of unrelated sets that the hypergeometric test of called genes puts below 0.05."""
    called = adata.var["mist_qvalue"].le(0.05).groupby(adata.var["gene_symbol"]).any()
    hits = [(called[genes].sum(), len(genes)) for name, genes in gene_sets.items() if name != "planted"]
    return np.mean([hypergeom.sf(k - 1, len(called), called.sum(), n) < 0.05 for k, n in hits])


def accuracy(seeds=range(11, 13)):
    rows = []
    for seed in seeds:
        sites = biology.unevenly_covered(seed, 600, 300_000)
        scmist.tl.scan(sites, "pseudotime", **QUIET)
        regions = biology.region_sets(seed, sites, n_regions=2000, width=2000)
        rows.append({"calls of": "a scan", "sets": "2,000 regions of 2 kb"} | judge(sites, regions=regions))
        for name, clustering in {"mist": 0, "mist, in clusters": 3}.items():
            adata = biology.features(seed, clustering=clustering)
            scmist.tl.mist(adata, "time", **QUIET)
            with tempfile.TemporaryDirectory() as folder:
                genome = biology.write_fasta(biology.genome(seed, adata), Path(folder, "genome.fa"))
                kinds = {
                    "300 regions of 1 kb": {"regions": biology.region_sets(seed, adata)},
                    "5 regions of 1 kb": {"regions": biology.region_sets(seed, adata, n_regions=5)},
                    "20 regions of 500 kb": {"regions": biology.region_sets(seed, adata, n_regions=20, width=500_000)},
                    "genes": {"gene_sets": biology.gene_sets(seed, adata)},
                    "motifs": {"motifs": biology.motifs(seed), "genome": genome},
                }
                for kind, sets in kinds.items():
                    plain = plain_gene_test(adata, sets["gene_sets"]) if kind == "genes" else np.nan
                    rows.append({"calls of": name, "sets": kind, "hypergeometric": plain} | judge(adata, **sets))
    by_setting = pd.DataFrame(rows).groupby(["calls of", "sets"], sort=False)
    table = by_setting.mean().assign(planted=by_setting["planted"].max())
    show("Unrelated sets, and the planted set's largest q-value", table.reset_index().to_dict("records"))


def shared_ranges(seeds=range(11, 14)):
    """Calls and sets that both keep to middling levels in well-covered features, and share nothing else."""
    rows = []
    for seed in seeds:
        adata, rng = biology.features(seed, 20_000, 60), np.random.default_rng(seed + 100)
        scmist.tl.mist(adata, "time", **QUIET)
        total = adata.layers["total"].sum(axis=0)
        level, deep = adata.layers["methylated"].sum(axis=0) / total.clip(1), total > np.quantile(total, 0.7)
        for name, near in {"gradual": np.exp(-((level - 0.5) ** 2) / 0.02), "sharp": abs(level - 0.5) < 0.06}.items():
            liking, places = near * deep, adata.var[["chrom", "start", "end"]]
            adata.var["mist_qvalue"] = 1.0 * (rng.random(len(total)) > 200 * liking / liking.sum())
            regions = {f"set{k}": places[rng.random(len(total)) < 0.03 + 0.37 * liking] for k in range(150)}
            rows.append({"edges": name} | judge(adata, regions=regions))
    show("A shared range", pd.DataFrame(rows).groupby("edges").mean().dropna(axis=1).reset_index().to_dict("records"))


def sets_in_cells(seeds=range(11, 14)):
    rows = []
    for seed in seeds:
        sites, regions = biology.binding_sites(seed)
        for name, groupby in {"single sites": None, "sets": "name"}.items():
            counted = scmist.pp.count_regions(sites, regions, groupby=groupby, **QUIET)
            scmist.tl.mist(counted, "time", adjust_global=True, **QUIET)
            var, bound = counted.var, counted.var_names.str.startswith("planted")
            found = {"planted with q < 0.05": var["mist_qvalue"][bound].lt(0.05).mean()}
            found["others with p < 0.05"] = var["mist_pvalue"][~bound].lt(0.05).mean()
            rows.append(
                {"features": name, "error of the time": abs(var["mist_fastest_time"][bound] - 0.6).median()} | found
            )
    show("Binding sites", pd.DataFrame(rows).groupby("features").mean().reset_index().to_dict("records"))


def speed():
    sites = scmist.datasets.simulate_genome(100, 3_150_000, coverage=0.25, changing=1, effect=(0.8, 1), rng=1)
    scmist.tl.scan(sites, "pseudotime", n_permutations=3, **QUIET)
    called = scmist.get.dmr_table(sites, max_qvalue=0.05)
    print(f"{len(called):,} regions of {(called['end'] - called['start']).mean():,.0f} bases")
    rng, length, start = np.random.default_rng(0), sites.var["end"].max(), sites.var["start"].to_numpy()
    with tempfile.TemporaryDirectory() as folder:
        text = np.frombuffer(b"ACGT", "S1")[rng.integers(4, size=length + 1, dtype=np.uint8)]
        text[start], text[start + 1] = b"C", b"G"
        genome = biology.write_fasta({"chr1": text.tobytes().decode()}, Path(folder, "genome.fa"))
        at = rng.integers(length, size=5_000_000)
        peaks = pd.DataFrame({"chrom": "chr1", "start": at, "end": at + 400, "name": np.arange(len(at)) // 5000})
        peaks.assign(name="set" + peaks["name"].astype(str)).to_csv(
            Path(folder, "sets.bed"), sep="\t", header=False, index=False
        )
        at = np.sort(rng.integers(length, size=20_000))
        genes = pd.DataFrame({"chrom": "chr1", "start": at, "end": at + 5000, "strand": "+"}).rename(index="g{}".format)
        gene_sets = {f"set{k}": genes.index[rng.integers(len(genes), size=100)] for k in range(10_000)}
        kinds = {
            "1,000 sets of 5,000 regions, from a BED file": {"regions": Path(folder, "sets.bed")},
            "10,000 sets of 100 genes": {"gene_sets": gene_sets, "annotation": genes},
            "800 motifs of JASPAR, from FASTA": {"motifs": dict(read_motifs("JASPAR")[:800]), "genome": genome},
        }
        rows = []
        for name, sets in kinds.items():
            (seconds,) = least_seconds(
                lambda sets=sets: scmist.tl.enrich(sites, **sets, **QUIET), repeats=1 + ("motifs" not in sets)
            )
            rows.append({"sets": name, "CPU seconds": seconds})
        count = lambda: scmist.pp.count_regions(sites, Path(folder, "sets.bed"), groupby="name", **QUIET)  # noqa: E731
        rows.append({"sets": "pp.count_regions of the 1,000 sets", "CPU seconds": least_seconds(count, repeats=1)[0]})
    show("Speed", rows)


if __name__ == "__main__":
    run_sections(accuracy, shared_ranges, sets_in_cells, speed)
