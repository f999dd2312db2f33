"""Tests on times and labels that came from the methylation itself."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from hypothesis import given
from hypothesis import strategies as st
from mudata import MuData
from simulators import methylomes

from scmist import get, pp, tl
from scmist._embedding.model.neighbours import neighbours_of, voted
from scmist._embedding.stored import origin_of

DPT = "dpt_pseudotime"
QUICK = {"method": "gauss", "transformer": "sklearn"}
ONLY_TESTS = {"n_draws": 10, "n_warmup": 0, "n_jobs": 1, "copy": True}


def analysed(adata, resolution=1.0):
    pp.pca(adata, 10)
    sc.pp.neighbors(adata, **QUICK)
    sc.tl.leiden(adata, resolution=resolution, flavor="igraph", n_iterations=2)
    adata.uns["iroot"] = int(adata.obs["true_time"].argmin())
    sc.tl.diffmap(adata)
    sc.tl.dpt(adata)
    return adata


@pytest.fixture(scope="module")
def noise():
    return analysed(methylomes.trajectory(0, 1000, 300, changing=0), 0.3)


@pytest.fixture(scope="module")
def ordered():
    return analysed(methylomes.trajectory(0, 400, 400, changing=0.3, depth=4))


def test_an_order_in_noise_is_not_confirmed(noise):
    noise = noise.copy()
    noise.uns["iroot"] = int(noise.obsm["X_pca"][:, 0].argmin())
    sc.tl.dpt(noise)
    as_it_is, held_out = (tl.mist(noise, DPT, inferred_from=each, **ONLY_TESTS) for each in (False, None))
    assert (as_it_is.var["mist_qvalue"] < 0.05).sum() > 10
    assert (held_out.var["mist_qvalue"] < 0.05).sum() == 0
    assert (held_out.var["mist_pvalue"] < 0.05).mean() < 0.075
    np.testing.assert_allclose(held_out.varm["mist_beta"], as_it_is.varm["mist_beta"], atol=1e-6)
    assert (get.info(as_it_is).inferred, get.info(held_out).inferred) == ([], [DPT])


def test_clusters_in_noise_get_no_markers(noise):
    tables = (get.marker_table(tl.markers(noise, "leiden", inferred_from=each, copy=True)) for each in (False, None))
    as_it_is, held_out = ((table["qvalue"] < 0.05).sum() for table in tables)
    assert as_it_is > 10
    assert held_out == 0


def test_a_real_order_keeps_its_features(ordered):
    var = tl.mist(ordered, DPT, **ONLY_TESTS).var
    called = var["mist_qvalue"] < 0.05
    assert called[var["true_change"]].mean() > 0.7
    assert var["true_change"][called].mean() > 0.9


def test_the_scan_holds_out_the_chromosomes_of_another_object():
    sites = methylomes.sites(0, 400, 40_000, changing=0)
    tl.scan(sites, key_added="variable", n_permutations=3)
    regions = pp.pca(pp.count_regions(sites, get.dmr_table(sites, key="variable")), 2, copy=True)
    sites.obs["t"], n_calls = regions.obsm["X_pca"][:, 0], []
    for origin in (False, regions[::-1]):
        tl.scan(sites, "t", inferred_from=origin, n_permutations=31)
        n_calls.append(len(get.dmr_table(sites, key="scan", max_qvalue=0.05)))
    assert n_calls[0] > n_calls[1] == 0


def test_the_scan_keeps_real_types_under_held_out_labels():
    sites = methylomes.sites(0, 300, 40_000, along="group", groups=(2, 1, 1), effect=(0.8, 1), changing=1, coverage=0.1)
    regions = pp.pca(pp.count_regions(sites, sites.uns["truth"]), 4, copy=True)
    tl.scan(sites, groupby="true_type", inferred_from=regions, n_permutations=31)
    table = get.dmr_table(sites, max_qvalue=0.05).query("specific")
    groups = table["contrast"].astype(str).str.removesuffix(" vs rest").to_numpy()[:, None]
    right = methylomes.overlaps(table, sites.uns["truth"]) & (groups == sites.uns["truth"]["group"].to_numpy(str))
    assert right.any(axis=0).mean() > 0.7
    assert right.any(axis=1).mean() > 0.9


def test_copies_are_traced_through_files_subsets_and_new_names(ordered, tmp_path):
    adata, obs = ordered.copy(), ordered.obs
    derived = {"days": 3 + 4 * obs[DPT], "rank": obs[DPT].rank(), "third": pd.qcut(obs[DPT], 3, labels=list("abc"))}
    derived |= {
        "named": obs["leiden"].astype(int).floordiv(2).map("type {}".format),
        "first": adata.obsm["X_pca"][:, 0],
    }
    adata.obs = obs.assign(**derived, late=obs["true_time"] > 0.5)
    adata.write_h5ad(tmp_path / "cells.h5ad")
    renamed = adata.copy()
    renamed.obs = renamed.obs.rename(columns={DPT: "t", "leiden": "cluster"})
    for each in (adata, ad.read_h5ad(tmp_path / "cells.h5ad")[150:], renamed):
        assert {key for key in each.obs if not origin_of(each, each.obs[key])} == {"true_time", "plate", "late"}


@pytest.mark.parametrize(
    "change", [lambda t: t.rank(), lambda t: 6.5 - 2 * t, np.sqrt, lambda t: pd.qcut(t, 4, labels=False)]
)
def test_a_pseudotime_that_is_changed_in_place_is_traced(noise, change):
    adata = noise.copy()
    adata.obs[DPT] = change(adata.obs[DPT])
    assert origin_of(adata, adata.obs[DPT])
    assert not origin_of(adata, adata.obs["true_time"].rank().astype(int))


@pytest.mark.parametrize("key", ["X_harmony", "X_joint", "X_pca"])
def test_a_graph_on_a_corrected_joined_or_cut_embedding_is_traced(noise, key):
    adata, scores = noise.copy(), pd.DataFrame(noise.obsm["X_pca"])
    adata.obsm[key] = {
        "X_harmony": (scores - scores.groupby(np.arange(1000) % 8).transform("mean")).to_numpy(),
        "X_joint": np.hstack([np.random.default_rng(0).permutation(scores), scores]),
        "X_pca": scores.to_numpy()[:, :5],
    }[key]
    sc.pp.neighbors(adata, use_rep=key, **QUICK)
    sc.tl.leiden(adata, flavor="igraph", n_iterations=1)
    assert origin_of(adata, adata.obs["leiden"])


def test_counting_regions_keeps_what_was_inferred(noise):
    bins = noise.copy()
    bins.var = bins.var.assign(start=1000 * np.arange(300), end=1000 * np.arange(1, 301))
    counted = pp.count_regions(bins, bins.var[["chrom", "start", "end"]])
    assert origin_of(counted, counted.obs[DPT])
    assert (get.marker_table(tl.markers(counted, "leiden", copy=True))["qvalue"] < 0.05).sum() == 0


def test_what_came_from_rna_is_tested_as_it_is(ordered):
    adata, rng = ordered.copy(), np.random.default_rng(0)
    adata.obsm["X_rna"] = rng.normal(adata.obs[["true_time"]], 0.1, (400, 5))
    sc.pp.neighbors(adata, use_rep="X_rna", key_added="rna", **QUICK)
    sc.tl.diffmap(adata, neighbors_key="rna")
    sc.tl.dpt(adata, neighbors_key="rna")
    sc.tl.leiden(adata, neighbors_key="rna", key_added="by_rna", flavor="igraph", n_iterations=2)
    assert [key for key in adata.obs if origin_of(adata, adata.obs[key])] == ["leiden"]
    both = MuData({"met": ordered.copy(), "rna": ad.AnnData(obs=adata.obs[[DPT]])})
    fitted = tl.mist(both, f"rna:{DPT}", modality="met", mask_var=np.arange(400) < 5, **ONLY_TESTS)
    assert get.info(fitted, modality="met").inferred == []


def test_a_genotype_stays_as_it_is_and_fates_go_with_the_time(ordered, caplog):
    adata, rng, few = ordered.copy(), np.random.default_rng(0), np.arange(400) < 60
    adata.obs["donor"] = pd.Categorical(np.arange(400) % 6)
    adata.obs["genotype"] = np.where(np.arange(400) % 2, "mutant", "control")
    adata.obsm["fates"] = pd.DataFrame(rng.dirichlet([1, 1], 400), adata.obs_names, ["A", "B"])
    for options, inferred in [
        ({"groupby": "genotype", "sample_key": "donor", "inferred_from": True}, [DPT]),
        ({"lineage_key": "fates"}, [DPT, "fates"]),
    ]:
        fitted = tl.mist(adata, DPT, mask_var=few, **options, **ONLY_TESTS)
        assert get.info(fitted).inferred == inferred
        assert 0.35 < fitted.var["mist_pvalue"].mean() < 0.75
    assert "hardly reproduce 'fates'" in caplog.text
    assert f"hardly reproduce {DPT!r}" not in caplog.text


def test_one_chromosome_is_refused_unless_others_are_tested(ordered):
    adata = ordered.copy()
    adata.var["chrom"] = np.where(np.arange(400) < 380, "chr1", "chr2")
    pp.pca(adata, 3, mask_var=adata.var["chrom"] == "chr1")
    adata.obs["t"] = adata.obsm["X_pca"][:, 0]
    with pytest.raises(ValueError, match="only one chromosome"):
        tl.mist(adata, "t")
    assert "mist" not in adata.uns
    assert get.info(tl.mist(adata, "t", mask_var=adata.var["chrom"] == "chr2", **ONLY_TESTS)).inferred == []


@given(st.lists(st.integers(2, 40), min_size=2, max_size=5), st.integers(0, 100))
def test_neighbours_keep_a_rare_type_that_stands_apart(sizes, seed):
    labels = np.repeat(np.arange(len(sizes) + 1), [60, *sizes])
    scores = np.random.default_rng(seed).normal(100 * np.eye(len(sizes) + 1)[labels])
    neighbours = neighbours_of(scores)
    assert not neighbours.diagonal().any()
    assert (voted(neighbours, labels) == labels).mean() > 0.9
    assert set(voted(neighbours, labels)) == set(labels)


def test_a_bunched_pseudotime_times_switches_as_well_as_the_true_one():
    adata = methylomes.trajectory(0, 800, 60, changing=1, size=(2, 3), width=(0.02, 0.04), depth=4)
    warp = lambda time: 1 / (1 + np.exp(5 - 10 * time))  # noqa: E731
    adata.obs["t"] = warp(adata.obs["true_time"])
    var = tl.mist(adata, "t", copy=True).var.query("mist_qvalue < 0.01")
    lower, upper = var["mist_fastest_time_lower"], var["mist_fastest_time_upper"]
    assert (upper - lower > 0.5).mean() < 0.12
    assert warp(var["true_time"]).between(lower, upper).mean() > 0.88
