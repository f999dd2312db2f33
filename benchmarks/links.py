"""How well and how fast tl.link finds the gene of each region.

python benchmarks/links.py [accuracy] [real] [speed]
"""

import warnings

import numpy as np
import pandas as pd
from _common import downloads, least_seconds, run_sections, show
from anndata import AnnData
from mudata import MuData
from scipy import sparse
from simulators import biology

import scmist

QUIET = {"modality": "met", "n_jobs": 1, "progress": False}
ALONG = {"pseudotime_key": "time"}
warnings.filterwarnings("ignore", module="mudata")


def judge(mdata, **options):
    scmist.tl.link(mdata, **options, **QUIET)
    table, gene = scmist.get.link_table(mdata, modality="met"), mdata["met"].var["gene"]
    true, called = table["gene"] == gene[table["feature"]].to_numpy(), table["qvalue"] < 0.05
    return {
        "nulls with p < 0.05": table["pvalue"][~true].lt(0.05).mean(),
        "false calls": (called & ~true).sum() / max(called.sum(), 1),
        "sensitivity": (called & true).sum() / gene.ne("").sum(),
    }


def accuracy(seeds=range(11, 21)):
    donors = ALONG | {"sample_key": "donor"}
    settings = {
        "along pseudotime": ({}, ALONG),
        "pseudotime with a noise of 0.15": ({"noise": 0.15}, ALONG),
        "the same, without hidden factors": ({"noise": 0.15}, ALONG | {"hidden_factors": False}),
        "cells bunched at both ends": ({"bunched": True}, ALONG),
        "6 donors": ({"n_donors": 6}, donors),
        "40 donors": ({"n_donors": 40}, donors),
        "8 cell types": ({"n_types": 8}, {"groupby": "type"}),
        "300 cells": ({"n_cells": 300}, ALONG),
        "genes seen in 2% of the cells": ({"expression": 0.01}, ALONG),
    }
    rows = [
        {"setting": name} | dict(pd.DataFrame([judge(biology.paired(seed, **data), **fit) for seed in seeds]).mean())
        for name, (data, fit) in settings.items()
    ]
    show("Links", rows)


def real():
    sites, start = scmist.datasets.neural_stem_cells(cache_dir=downloads()), np.arange(8_620_000, 8_690_000, 5000)
    windows = pd.DataFrame({"chrom": "chr8", "start": start, "end": start + 5000})
    mdata = MuData({name: scmist.pp.count_regions(sites, windows, modality=name) for name in sites.mod})
    scmist.tl.link(mdata, other="acc", pseudotime_key="ptime", **QUIET)
    table = scmist.get.link_table(mdata, modality="met")
    show("Neural stem cells", table.head(3).to_dict("records"))
    far = table.loc[table["distance"].abs() > 10_000, "pvalue"]
    print(f"{len(table)} pairs. Of the {len(far)} that lie over 10 kb apart, {far.lt(0.05).mean():.1%} have p < 0.05.")


def large(n_cells, n_regions, n_genes):
    """Regions and genes over 1.5 billion bases. A cell sees half of the regions, and a tenth of the genes."""
    rng = np.random.default_rng(0)
    obs = pd.DataFrame({"time": rng.random(n_cells)}).rename(index=str)

    def places(n, prefix):
        start = np.sort(rng.integers(1_500_000_000, size=n))
        var = pd.DataFrame({"chrom": "chr1", "start": start, "end": start + 1000, "strand": "+"})
        return var.rename(index=f"{prefix}{{}}".format)

    total = np.array([0, 0, 0, 0, 1, 2, 3, 5], np.uint8)[rng.integers(8, size=(n_cells, n_regions), dtype=np.uint8)]
    layers = {"methylated": np.minimum(total, rng.integers(4, size=total.shape, dtype=np.uint8)), "total": total}
    rna = sparse.random(n_cells, n_genes, 0.1, "csr", np.float32, rng, lambda n: rng.geometric(0.5, n))
    return MuData(
        {
            "met": AnnData(obs=obs, var=places(n_regions, "r"), layers=layers),
            "rna": AnnData(rna, obs[[]], places(n_genes, "g")),
        }
    )


def speed():
    rows = []
    judge(biology.paired(0), **ALONG)
    for size in [(1000, 10_000, 20_000), (5000, 150_000, 20_000), (20_000, 10_000, 5000)]:
        mdata = large(*size)
        (seconds,) = least_seconds(lambda mdata=mdata: scmist.tl.link(mdata, **ALONG, **QUIET), repeats=1)
        rows.append(
            dict(zip(["cells", "regions", "genes"], size, strict=True))
            | {"pairs": len(mdata["met"].uns["link"]), "CPU seconds": seconds}
        )
    show("Speed", rows)


if __name__ == "__main__":
    run_sections(accuracy, real, speed)
