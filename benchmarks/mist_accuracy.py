"""Accuracy and calibration of tl.mist on simulations: `python benchmarks/mist_accuracy.py [SECTION ...]`."""

import numpy as np
from _common import run_sections, show
from simulators import cells

import scmist
from scmist.datasets import simulate_genome, simulate_trajectory

SEEDS = (1, 2, 3)
# What to simulate, so that each model's own statistic follows the true curve, and how to fit it.
MODELS = {"default": ("mean", {}), "paper's": ("median", {"degree": 4, "likelihood": "binomial"})}
TEST_ONLY = {"n_draws": 10, "n_warmup": 0}


def fitted(adata, **options):
    groupby = "group" if "group" in adata.obs else None
    scmist.tl.mist(adata, "pseudotime", groupby=groupby, n_jobs=1, progress=False, **options)
    return adata


def bands(adata):
    """Return the level, lower and upper limit as (3, cells, features), at each cell's pseudotime."""
    curves = scmist.get.curves(adata, adata.var_names, pseudotime=adata.obs["pseudotime"])
    return curves[["level", "lower", "upper"]].to_numpy().reshape(adata.n_vars, adata.n_obs, 3).T


def errors(adata):
    var = adata.var[adata.var["mist_status"] == "ok"]
    null, called = ~var["true_change"], var["mist_qvalue"] < 0.05
    return {
        "nulls below 0.05": (var["mist_pvalue"][null] < 0.05).mean(),
        "sensitivity": called[~null].mean(),
        "false discoveries": (called & null).sum() / max(called.sum(), 1),
    }


def averaged(rows):
    return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}


def switching(seed, shape, n_features, **options):
    """Simulate 800 evenly spread beta cells at depth 5, whose level moves between about 0.2 and 0.7."""
    options = {"changing": 1, "effect": (2.2, 2.2), "level": 0.45, "depth": 5, "cells": "beta"} | options
    time = np.random.default_rng(seed).random(800)
    return simulate_trajectory(800, n_features, shape=shape, pseudotime=time, rng=seed, **options)


def shapes():
    def measure(shape, cells, seed, options):
        adata = fitted(switching(seed, shape, 200, cells=cells), **options)
        adata = adata[:, adata.var["mist_status"] == "ok"].copy()
        (level, lower, upper), truth, var = bands(adata), adata.layers["true_level"], adata.var
        row = {"RMSE": np.sqrt(((level - truth) ** 2).mean()), "coverage": ((lower <= truth) & (truth <= upper)).mean()}
        if "switch" not in shape:
            return row
        covers = var["true_time"].between(var["mist_fastest_time_lower"], var["mist_fastest_time_upper"])
        return row | {
            "time's error": (var["mist_fastest_time"] - var["true_time"]).abs().median(),
            "its coverage": covers.mean(),
        }

    cases = [(shape, "beta") for shape in ("gentle switch", "sharp switch", "late switch", "pulse", "narrow pulse")]
    rows = [
        {"shape": shape, "cells": cells, "model": model}
        | averaged([measure(shape, cells, seed, options) for seed in SEEDS])
        for model, (_, options) in MODELS.items()
        for shape, cells in [*cases, ("gentle switch", "alleles")]
    ]
    show("Switches and pulses", rows)


def power():
    def measure(shape, cells, size, seed, options):
        adata = switching(seed, shape, 600, cells=cells, changing=0.2, effect=(size, size))
        return errors(fitted(adata, **options, **TEST_ONLY))

    cases = [("gentle switch", "beta", 0.5), ("gentle switch", "alleles", 0.5), ("narrow pulse", "beta", 2.2)]
    rows = [
        {"shape": shape, "cells": cells, "logits": size, "model": model}
        | averaged([measure(shape, cells, size, seed, options) for seed in SEEDS])
        for shape, cells, size in cases
        for model, (_, options) in MODELS.items()
    ]
    show("Power", rows)


def curves():
    def measure(depth, statistic, options, seed):
        adata = fitted(simulate_trajectory(1000, 1000, depth=depth, statistic=statistic, rng=seed), **options)
        adata = adata[:, adata.var["mist_status"] == "ok"].copy()
        (level, lower, upper), truth, changing = bands(adata), adata.layers["true_level"], adata.var["true_change"]
        squares, covered = (level - truth) ** 2, (lower <= truth) & (truth <= upper)
        return {
            "RMSE": np.sqrt(squares.mean()),
            "RMSE, changing": np.sqrt(squares[:, changing].mean()),
            "σ² over truth": np.nanmedian(adata.varm["mist_sigma2"][:, 0] / adata.varm["true_sigma2"]),
            "coverage": covered.mean(),
            "coverage, changing": covered[:, changing].mean(),
        } | errors(adata)

    models = MODELS | {"paper's, from levels": ("median", {"degree": 4, "likelihood": "logit-normal"})}
    rows = [
        {"depth": depth, "model": model} | averaged([measure(depth, *how, seed) for seed in SEEDS])
        for model, how in models.items()
        for depth in (3, 15)
    ]
    show("Quartics in logit-normal cells", rows)


def nulls():
    apart = np.random.default_rng(0).beta([1, 2.5], [2.5, 1], (1000, 2)).ravel()
    shared = {"n_cells": 2000, "n_groups": 2, "shape": "sharp switch", "shared": 2.5, "cells": "beta"}
    settings = {f"depth {depth}": {"depth": depth} for depth in (1, 15, 100)} | {
        "all-or-none cells": {"cells": "alleles"},
        "level 0.02, depth 1": {"level": 0.02, "depth": 1},
        "level 0.98": {"level": 0.98},
        "100 cells": {"n_cells": 100},
        "100 cells, level 0.02": {"n_cells": 100, "level": 0.02},
        "20,000 cells": {"n_cells": 20_000, "n_features": 1000},
        "crowded pseudotime": {"pseudotime": np.random.default_rng(0).beta(0.5, 5, 1000)},
        "days 0, 1, 3, 7, 14": {"pseudotime": np.array([0, 1, 3, 7, 14]) / 14},
        "two groups, offset 0.08": {"n_groups": 2, "offset": 0.08},
        "two groups, 100 cells": {"n_groups": 2, "n_cells": 100},
        "two groups share a sharp switch": shared,
        "the same, one group early and one late": shared | {"pseudotime": apart},
        "four groups": {"n_groups": 4},
    }
    rows = []
    for seed, (name, setting) in enumerate(settings.items()):
        var = fitted(simulate_trajectory(**{"n_features": 3000} | setting, changing=0, rng=seed), **TEST_ONLY).var
        p = var["mist_pvalue"].dropna()
        row = {"data": name, "tested": len(p), "below 0.05": (p < 0.05).mean(), "below 0.001": (p < 0.001).mean()}
        row["calls"] = (var["mist_qvalue"] < 0.05).sum()
        if "mist_offset_pvalue" in var:
            row["offsets below 0.05"] = (var["mist_offset_pvalue"].dropna() < 0.05).mean()
        rows.append(row)
    show("True nulls", rows)


def donors():
    def measure(seed, depth, design, statistic, **options):
        sizes = {"n_groups": 1 if "one group" in design else 2, "n_donors": 3 if "3 " in design else 5}
        if "10 donors" in design:
            sizes["n_donors"] = 10
        adata = simulate_trajectory(
            2400, 1000, **sizes, depth=depth, effect=(0.5, 1.2), offset=0.08, statistic=statistic, rng=seed
        )
        if "part" in design:
            middle = adata.obs["donor"].cat.codes % sizes["n_donors"] / (sizes["n_donors"] - 1)
            options["mask_obs"] = (adata.obs["pseudotime"] - middle).abs() < 0.25
        return errors(fitted(adata, **options, **TEST_ONLY))

    designs = [
        "5 against 5",
        "3 against 3",
        "5 against 5, each on part",
        "one group, 10 donors on part",
        "one group of 5",
    ]
    cases = [(design, 15, "donor") for design in designs] + [(designs[0], 3, "donor"), (designs[0], 15, None)]
    rows = [
        {"design": design, "depth": depth, "sample_key": key, "model": model}
        | averaged([measure(seed, depth, design, statistic, sample_key=key, **options) for seed in SEEDS[:2]])
        for model, (statistic, options) in MODELS.items()
        for design, depth, key in cases
    ]
    show("Donors", rows)


def drift():
    def measure(seed, depth, adjust):
        adata = simulate_trajectory(1000, 1000, depth=depth, drift=2, effect=(0.3, 0.7), rng=seed)
        return errors(fitted(adata, adjust_global=adjust, **TEST_ONLY))

    rows = [
        {"depth": depth, "adjust_global": adjust} | averaged([measure(seed, depth, adjust) for seed in SEEDS])
        for depth, adjust in ((15, True), (3, True), (15, False))
    ]
    show("Global drift", rows)


def odd_cells():
    def measure(adata, **options):
        figures = errors(fitted(adata, **TEST_ONLY, **options))
        offsets = adata.var.get("mist_offset_qvalue")
        named = (adata.obs["mist_status"] != "ok").sum()
        return figures | {"cells named": named, "offsets called": np.nan if offsets is None else (offsets < 0.05).sum()}

    cases = {
        "30 all-or-none cells at one end": (cells.all_or_none_end, {}),
        "30 calls for a feature": (cells.few_calls, {}),
        "depth rises, and loses unmethylated molecules": (cells.biased_depth, {}),
        "60 cells of another type in a lineage": (cells.strangers, {"lineage_key": "fates"}),
        "200 such cells, 60% of the lineage's end": (
            lambda seed: cells.strangers(seed, n_strangers=200),
            {"lineage_key": "fates"},
        ),
        "2 noisy donors against 10": (cells.noisy_donors, {"sample_key": "donor"}),
    }
    rows = [
        {"data": name} | averaged([measure(simulate(seed), **options) for seed in SEEDS])
        for name, (simulate, options) in cases.items()
    ]
    show("Odd cells", rows)


def chosen_regions():
    def measure(seed, drift):
        sites = simulate_genome(1000, 100_000, drift=drift, rng=seed)
        scmist.tl.scan(sites, "pseudotime", n_jobs=1, progress=False)
        losses = scmist.get.dmr_table(sites, max_qvalue=0.05).query("difference < 0")
        del sites.obs["group"]
        var = fitted(scmist.pp.count_regions(sites, losses), adjust_global=True).var
        return {"losses": len(var), "still losses": ((var["mist_qvalue"] < 0.05) & (var["mist_change"] < 0)).mean()}

    show("Regions from a scan", [{"drift": d} | averaged([measure(seed, d) for seed in SEEDS]) for d in (0, 2)])


def exact():
    rows = []
    for depth in (3, 15):
        adata = simulate_trajectory(1000, 30, depth=depth, changing=0.5, rng=depth)
        fast, slow = bands(fitted(adata.copy())), bands(fitted(adata, method="exact", n_draws=1500, n_warmup=200))
        gaps = np.sqrt(((fast[0] - slow[0]) ** 2).mean(axis=0))
        widths = (fast[2] - fast[1]).mean(axis=0) / (slow[2] - slow[1]).mean(axis=0)
        rows.append(
            {"depth": depth, "median curve gap": np.nanmedian(gaps), "largest": np.nanmax(gaps)}
            | {"median width ratio": np.nanmedian(widths), "median width gap": np.nanmedian(np.abs(widths - 1))}
        )
    show("Fast path against the exact sampler", rows)


if __name__ == "__main__":
    run_sections(shapes, power, curves, nulls, donors, drift, odd_cells, chosen_regions, exact)
