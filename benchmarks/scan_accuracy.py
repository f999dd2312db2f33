"""What tl.scan finds in simulated genomes and in real cells.

python benchmarks/scan_accuracy.py [planted] [nulls] [donors] [small_groups] [widespread] [stem_cells] [cell_types]
"""

import numpy as np
import pandas as pd
from _common import downloads, public_data, run_sections, show
from _scan import crossed_donors, judge, small_group
from scipy import sparse
from sklearn.metrics import silhouette_score

import scmist
from scmist.datasets import simulate_genome

TIME, GROUPS = {"pseudotime_key": "pseudotime"}, {"groupby": "group"}
DONORS = {"sample_key": "donor"}
STRONG = {"effect": (0.4, 0.9)}
AUTHORS_REGION = (8_653_165, 8_659_055)


def called(sites, options):
    scmist.tl.scan(sites, progress=False, **options)
    return scmist.get.dmr_table(sites, max_qvalue=0.05)


def planted(n_seeds=5):
    settings = {
        "along pseudotime": ({}, TIME),
        "with a genome-wide rise of 2 logits": ({"drift": 2}, TIME),
        "with depth rising tenfold": ({"depth_ratio": 10}, TIME),
        "between early and late cells": ({}, GROUPS),
        "a group of 4% of the cells, strong": ({"groups": (0.04, 0.96), "along": "group", **STRONG}, GROUPS),
        "30 cells at 30% coverage, strong": ({"n_cells": 30, "coverage": 0.3, **STRONG}, TIME),
        "6 donors along pseudotime, strong": ({"n_donors": 6, **STRONG}, TIME | DONORS),
        "3 donors against 3, strong": ({"n_donors": 6, "along": "group", **STRONG}, GROUPS | DONORS),
    }
    rows = []
    for name, (simulation, options) in settings.items():
        figures = []
        for seed in range(n_seeds):
            sites = simulate_genome(**{"n_cells": 1000, "n_sites": 100_000, **simulation}, rng=seed)
            figures.append(judge(called(sites, options), sites.uns["truth"].query("changes")))
        rows.append({"setting": name, **pd.DataFrame(figures).mean()})
    show(f"Planted regions at q < 0.05, mean of {n_seeds} genomes", rows)


def nulls(n_seeds=20):
    settings = {
        "nothing else": ({}, TIME),
        "a rise of 2 logits, and tenfold depth": ({"drift": 2, "depth_ratio": 10}, TIME),
        "a shallow group of 4% of the cells": ({"groups": (0.04, 0.96), "depth_ratio": 10}, GROUPS),
        "30 cells": ({"n_cells": 30, "coverage": 0.3, **STRONG}, TIME),
        "6 donors along pseudotime": ({"n_donors": 6, **STRONG}, TIME | DONORS),
        "3 donors against 3": ({"n_donors": 6, **STRONG}, GROUPS | DONORS),
        "the same, without sample_key": ({"n_donors": 6, **STRONG}, GROUPS),
        "variable regions, where none is planted": ({"effect": (0, 0)}, {}),
    }
    rows = []
    for name, (simulation, options) in settings.items():
        genomes = (simulate_genome(n_sites=25_000, changing=0, **simulation, rng=seed) for seed in range(n_seeds))
        calls = np.array([len(called(sites, options)) for sites in genomes])
        rows.append({"setting": name, "genomes with a call": np.count_nonzero(calls), "mean calls": calls.mean()})
    show(f"Calls in {n_seeds} genomes where no region changes", rows)


def donors(n_seeds=5):
    """Donors span pseudotime. Of 80 regions, some have one trend in all donors, and some a direction in each."""
    settings = [(n, 40, 0) for n in (2, 3, 4, 6, 12)] + [(3, 40, 8), (6, 40, 8), (2, 0, 40), (3, 0, 40)]
    rows = []
    for n_donors, shared, own in settings:
        figures = []
        for seed in range(n_seeds):
            sites = crossed_donors(n_donors, shared, own, seed)
            found = called(sites, TIME | DONORS)
            figures.append(judge(found, sites.uns["truth"]) | {"genomes with a call": len(found) > 0})
        rows.append({"donors": n_donors, "shared trends": shared, "own trends": own, **pd.DataFrame(figures).mean()})
    show(f"Donors that span pseudotime, mean of {n_seeds} genomes", rows)


def small_groups(n_seeds=20):
    kinds, calls = [(3, "typical"), (10, "all-or-none"), (40, "shallow")], []
    for seed in range(n_seeds):
        sites = simulate_genome(400, 15_000, changing=0, coverage=0.1, rng=seed)
        calls.append([len(called(small_group(sites, *kind, seed), GROUPS)) for kind in kinds])
    rows = [
        {"group": f"{size} {kind} cells", "genomes with a call": np.count_nonzero(own), "mean calls": own.mean()}
        for (size, kind), own in zip(kinds, np.transpose(calls), strict=True)
    ]
    show(f"Calls in {n_seeds} genomes where a small group has the levels of the rest", rows)


def widespread(n_seeds=5):
    """Beside the planted regions, late cells lose in many stretches, or two donors do so each in its own way."""
    rows = []
    for seed in range(n_seeds):
        random = np.random.default_rng(seed)
        sites = simulate_genome(400, 25_000, along="group", changing=1, coverage=0.15, **STRONG, rng=seed)
        late, donor = (sites.obs["group"] == "group1").to_numpy()[:, None], np.arange(sites.n_obs) % 2
        sites.obs["donor"] = pd.Categorical(donor)
        wide, own = (random.random(250) < 0.3).repeat(100), (random.random(1000) < 0.1).repeat(25)
        loses_late = (random.random((2, 1000)) < 0.5).repeat(25, axis=1)[donor]
        settings = {
            "30% of the genome loses": (late & wide, sites.var[wide], GROUPS),
            "two donors with trends of their own": (own & (late == loses_late), None, GROUPS | DONORS),
        }
        for name, (loses, also_true, options) in settings.items():
            changed, lost = sites.copy(), loses & (random.random(sites.shape) < 0.3)
            changed.layers["methylated"] = sparse.csr_matrix(sites.layers["methylated"].toarray() * ~lost)
            found = called(changed, options)
            false = judge(found, pd.concat([sites.uns["truth"], also_true]))["false"] * len(found)
            rows.append({"setting": name, "calls": len(found), "false calls": false})
    show(f"Widespread change, sums over {n_seeds} genomes", pd.DataFrame(rows).groupby("setting").sum().reset_index())


def stem_cells(n_shuffles=100):
    sites = scmist.datasets.neural_stem_cells(cache_dir=downloads())["met"]
    rows = []
    for key in ("ptime", "ptime2", None):
        found = called(sites, {"pseudotime_key": key})
        best = found.iloc[0]
        shared = min(best["end"], AUTHORS_REGION[1]) - max(best["start"], AUTHORS_REGION[0])
        figures = {"of the authors' region": shared / np.ptp(AUTHORS_REGION), "calls": len(found)}
        counts = [len(called(sites, {"pseudotime_key": key, "rng": seed})) for seed in range(10)]
        figures["under 10 values of rng"] = f"{min(counts)} to {max(counts)}"
        rows.append({"along": key or "nothing", **best[["start", "end", "difference", "qvalue"]], **figures})
    show("The best region in neural stem cells", rows)

    sites, calls = sites[sites.obs["ptime"].notna()].copy(), []
    for seed in range(n_shuffles):
        sites.obs["pseudotime"] = np.random.default_rng(seed).permutation(sites.obs["ptime"])
        calls.append(len(called(sites, TIME | {"rng": seed})))
    show(
        f"{n_shuffles} shuffles of ptime", [{"median calls": np.median(calls), "with a call": np.count_nonzero(calls)}]
    )


def cell_types():
    files = sorted((public_data() / "methscan_tutorial/cov").iterdir())
    # The cells come in three types of ten, and the last of each fails quality control.
    kept = [i for i in range(len(files)) if i % 10 < 9]
    sites = scmist.io.read_methylation([files[i] for i in kept], format="bismark", progress=False)
    lengths = sites.var.groupby("chrom", observed=True)["end"].max().to_dict()
    features = {
        "100 kb windows": scmist.io.make_windows(lengths, 100_000),
        "variable regions, q < 0.05": called(sites, {}),
        "variable regions, all candidates": scmist.get.dmr_table(sites),
    }
    rows = []
    for name, regions in features.items():
        cells = scmist.pp.count_regions(sites, regions, progress=False)
        scmist.pp.pca(cells, 5, progress=False)
        silhouette = silhouette_score(cells.obsm["X_pca"], np.array(kept) // 10)
        rows.append({"features": name, "number": len(regions), "silhouette": silhouette})
    show("Three cell types in MethSCAn's tutorial files", rows)


if __name__ == "__main__":
    run_sections(planted, nulls, donors, small_groups, widespread, stem_cells, cell_types)
