"""DMCFB on every kind of design, and on data that its model does not expect."""

import argparse
from functools import partial

import numpy as np
import pandas as pd
from _common import show
from _dmcfb import run_scmist
from dmcfb_accuracy import region_scores, site_scores
from scipy.special import expit, logit

import scmist
from scmist.datasets import simulate_cohort

cohort = partial(simulate_cohort, 20_000, n_regions=50, region_sites=(8, 40))
unchanged = partial(simulate_cohort, 20_000, n_regions=0)
BY_SUBJECT = {"sample_key": "subject"}


def thinned(adata, methylated, unmethylated, rng):
    """Keep each methylated and each unmethylated read with the given chances."""
    counts = adata.layers["methylated"], adata.layers["total"] - adata.layers["methylated"]
    kept = list(map(np.random.default_rng(rng).binomial, counts, (methylated, unmethylated)))
    adata.layers["methylated"], adata.layers["total"] = kept[0], kept[0] + kept[1]
    return adata


def biased_libraries(rng):
    return thinned(unchanged(50, depth={"control": 30, "case": 10}, rng=rng), 1, 0.5, rng)


def global_loss(rng):
    adata = cohort(effect=(0.25, 0.45), rng=rng)
    methylated, kept = adata.layers["methylated"], np.where(adata.obs["group"] == "case", 0.8, 1)[:, None]
    adata.layers["methylated"] = np.random.default_rng(rng).binomial(methylated, kept)
    return adata


def tiles(rng):
    adata = cohort(4, n_regions=500, region_sites=(1, 1), effect=(0.3, 0.5), depth=300, missing=0, rng=rng)
    adata.var = adata.var.assign(start=1000 * np.arange(adata.n_vars), end=1000 * np.arange(1, adata.n_vars + 1))
    return adata


def redrawn(change, size, rng, n_regions=50, region_sites=(8, 40)):
    """Read a cohort 20 times at each CpG, after `change` has altered its samples' levels."""
    options = {"n_regions": n_regions, "region_sites": region_sites, "effect": (0.25, 0.45), "sample_sd": 0.25}
    adata, rng = cohort(size, depth=1e5, missing=0, rng=rng, **options), np.random.default_rng([rng, 1])
    level = change(np.clip(adata.layers["methylated"] / np.maximum(adata.layers["total"], 1), 0.001, 0.999), rng)
    adata.layers["total"] = rng.poisson(20, level.shape) * ~np.isnan(level)
    adata.layers["methylated"] = rng.binomial(adata.layers["total"], np.nan_to_num(level))
    return adata


def in_pieces(values, width, level):
    return values.repeat(width, axis=-1)[..., : level.shape[1]]


def stray_sample(level, rng):
    level[-1] = expit(logit(level[-1]) + in_pieces(rng.normal(0, 1.5, level.shape[1]), 20, level))
    return level


def hidden_batch(level, rng):
    batch = np.array([0, 0, 0, 1, 0, 1, 1, 1])[:, None]
    return expit(logit(level) + batch * in_pieces(rng.normal(0, 0.7, level.shape[1]), 20, level))


def domains(level, rng):
    offsets = rng.normal(size=level.shape) * (np.arange(level.shape[1]) % 10 == 0)
    return expit(logit(level) + in_pieces(offsets, 400, level))


def variants(level, rng):
    alleles = rng.binomial(2, rng.uniform(0.05, 0.5, level.shape[1]), level.shape)
    return level * (1 - (rng.random(level.shape[1]) < 0.02) * alleles / 2)


def thin_patches(level, rng):
    is_lost = (rng.random(level.shape[1]) < 1 / 3) & (np.arange(len(level)) % 4 > 0)[:, None]
    return np.where(in_pieces(is_lost, 100, level), np.nan, level)


HARD = {
    "one sample strays by 1.5 logits; 4 against 4": partial(redrawn, stray_sample, 4),
    "variable domains; 2 against 2": partial(redrawn, domains, 2),
    "variable domains, and 5 blocks of 400 CpGs; 4 against 4": partial(
        redrawn, domains, 4, n_regions=5, region_sites=(400, 400)
    ),
    "a third of the genome read in one sample of each group; 4 against 4": partial(redrawn, thin_patches, 4),
}
CHANGES = {
    "40 samples, by age": (partial(cohort, 20, term="age"), {"design": "~ age + group", "term": "age"}),
    "10 pairs": (partial(cohort, 10, paired=True, effect=(0.05, 0.2)), BY_SUBJECT),
    "12 subjects with 4 samples each": (partial(cohort, 6, n_visits=4), BY_SUBJECT),
    "16 subjects, group × visit": (
        partial(cohort, 8, n_visits=2, term="group:visit"),
        {"design": "~ group * visit", "term": "group:visit"} | BY_SUBJECT,
    ),
    "5 molecules, each read 30 times; 20 against 20": (partial(cohort, 20, depth=5, duplication=30), {}),
    "regions of 3 CpGs": (partial(cohort, n_regions=100, region_sites=(3, 3), effect=(0.4, 0.5), depth=30), {}),
}
UNITS = {
    "single CpGs": partial(cohort, n_regions=100, region_sites=(1, 1), effect=(0.4, 0.5), depth=30, missing=0),
    "tiles": tiles,
}
NULLS = {
    "2 against 2": (partial(unchanged, 2), {}),
    "3 noisy samples against 30": (partial(unchanged, {"a": 30, "b": 3}, sample_sd={"a": 0.2, "b": 0.8}), {}),
    "2 molecules, each read 30 times": (partial(unchanged, 20, depth=2, duplication=30), {}),
    "one group a third as deep, and half of all unmethylated molecules lost": (biased_libraries, {}),
    "6 subjects with 4 samples each": (partial(unchanged, 3, n_visits=4), BY_SUBJECT),
    "1 against 3": (partial(unchanged, {"a": 3, "b": 1}), {}),
    "variable domains; 4 against 4": (partial(redrawn, domains, 4, n_regions=0), {}),
    "variants; 3 against 3": (partial(redrawn, variants, 3, n_regions=0), {}),
    "a hidden batch, in one sample of 4 and in three of 4": (partial(redrawn, hidden_batch, 4, n_regions=0), {}),
}


def scores(adata, **options):
    calls, truth = run_scmist(adata, **options), adata.var["true_difference"]
    sites, changed = scmist.get.dmc_table(adata), truth != 0
    found = {"nulls below 0.05": (sites["pvalue"][~changed].dropna() < 0.05).mean()}
    if not changed.any():
        return found | {"sites called": calls.called.sum(), "regions called": len(calls.regions)}
    at_sites = site_scores(adata, calls)
    found |= {"sites found": at_sites["sensitivity"], "sites false": at_sites["false discoveries"]}
    found["effect over the truth"] = (sites["difference"] * np.sign(truth)).sum() / truth.abs().sum()
    if adata.var["true_region"].value_counts().median() == 1:
        return found | {"regions called": len(calls.regions)}
    regions = region_scores(adata, calls)
    return found | {"regions found": regions["found"], "regions false": regions["false"]}


def blocks(seed):
    adata = simulate_cohort(200_000, 4, n_regions=4, region_sites=(8000, 15_000), effect=(0.05, 0.1), depth=5, rng=seed)
    counted = scmist.pp.count_regions(adata, scmist.io.make_windows({"chr1": int(adata.var["end"].max())}, 50_000))
    calls = run_scmist(counted)
    return region_scores(adata, calls) | {"calls": len(calls.regions)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    seeds = range(parser.parse_args().seeds)

    def row(name, simulate, options):
        return {"data": name} | pd.DataFrame([scores(simulate(rng=seed), **options) for seed in seeds]).mean().to_dict()

    show("Designs", [row(name, *case) for name, case in CHANGES.items()])
    show("Hard cases", [row(name, simulate, {}) for name, simulate in HARD.items()])
    show("Changes of one feature", [row(name, simulate, {}) for name, simulate in UNITS.items()])
    show("No true change", [row(name, *case) for name, case in NULLS.items()])
    show("A global loss", [row(f"`adjust_global={x}`", global_loss, {"adjust_global": x}) for x in (False, True)])
    show("Blocks", [pd.DataFrame(map(blocks, seeds)).mean().to_dict()])
