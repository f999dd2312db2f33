import anndata
import bioframe
import mudata
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import scmist
from scmist.datasets import simulate_cohort
from scmist.get import dmr_table


def fitted(adata, **options):
    return scmist.tl.dmcfb(adata, "group", n_jobs=1, progress=False, copy=True, **options)


def regions_of(adata, *given, **options):
    return dmr_table(scmist.tl.dmrs(adata, *given, copy=True, **options))


@pytest.fixture(scope="module")
def cohort():
    return fitted(simulate_cohort(30_000, rng=7))


@pytest.fixture(scope="module")
def truth(cohort):
    columns = {"chrom": "first", "start": "min", "end": "max", "true_difference": "mean"}
    return cohort.var.query("true_region >= 0").groupby("true_region").agg(columns).astype({"chrom": object})


def test_search_finds_most_true_regions_and_few_others(cohort, truth):
    found = regions_of(cohort).query("qvalue < 0.05").astype({"chrom": object})
    assert (bioframe.count_overlaps(truth, found)["count"] > 0).mean() > 0.75
    assert (bioframe.count_overlaps(found, truth)["count"] == 0).mean() < 0.13
    assert (found["end"] - found["start"]).sum() / (truth["end"] - truth["start"]).sum() == pytest.approx(1, abs=0.25)
    assert "dmrs" not in cohort.uns


def test_a_qvalue_is_the_share_of_false_regions_and_hardly_depends_on_the_seed():
    adata, counts = simulate_cohort(60_000, 3, n_regions=300, region_sites=(10, 40), effect=(0.15, 0.3)), []
    for seed in range(2):
        found = regions_of(fitted(adata, rng=seed)).query("qvalue < 0.15")
        counts.append(len(found))
    changed = adata.var.query("true_region >= 0")[["chrom", "start", "end"]].reset_index(drop=True)
    assert 0.04 < (bioframe.count_overlaps(found.astype({"chrom": object}), changed)["count"] == 0).mean() < 0.15
    assert counts[0] == pytest.approx(counts[1], rel=0.02)


def test_a_region_sums_up_its_tested_sites(cohort):
    sites = scmist.get.dmc_table(cohort).dropna()
    for region in regions_of(cohort).head(5).itertuples():
        inside = sites[(sites["start"] >= region.start) & (sites["end"] <= region.end)]
        assert (region.start, region.end, region.n_sites) == (inside["start"].min(), inside["end"].max(), len(inside))
        assert region.difference == pytest.approx(inside["difference"].mean(), abs=1e-6)
        assert region.direction == ("hyper" if region.difference > 0 else "hypo")


@pytest.mark.parametrize("n_samples", [1, 2, 6])
def test_no_region_is_called_without_a_true_change(n_samples):
    found = regions_of(fitted(simulate_cohort(10_000, n_samples, n_regions=0, sample_sd=0.4, rng=3)))
    assert len(found) > 2
    assert found["qvalue"].min() > 0.05


def test_given_regions_are_tested_by_name_under_any_spelling_of_chromosomes(cohort, truth):
    edges = np.arange(0, cohort.var["end"].max() - 3000, 3000)
    windows = pd.DataFrame({"chrom": "chr1", "start": edges, "end": edges + 3000})
    windows = windows[bioframe.count_overlaps(windows, truth)["count"] == 0]
    given = pd.concat([truth.rename(index="true{}".format), windows.rename(index="window{}".format)]).assign(chrom="1")
    table = regions_of(cohort, given).set_index("name").loc[given.index]
    changed = table.index.str.startswith("true")
    assert (table["qvalue"][changed] < 0.05).mean() > 0.75
    assert np.corrcoef(table["difference"][changed], truth["true_difference"])[0, 1] > 0.95
    assert 0.005 < (table["pvalue"][~changed] < 0.05).mean() < 0.07
    tested = table.dropna(subset="pvalue")
    np.testing.assert_allclose(tested["qvalue"], stats.false_discovery_control(tested["pvalue"]))
    assert table.loc["window0", "n_sites"] == 0
    assert np.isnan(table.loc["window0", "qvalue"])


def test_annotation_names_every_overlapping_feature(cohort):
    rng = np.random.default_rng(0)
    start = rng.integers(0, cohort.var["end"].max(), 300)
    genes = pd.DataFrame({"chrom": "chr1", "start": start, "end": start + rng.geometric(1e-4, 300)})
    genes["gene_symbol"] = [f"G{i}" for i in range(300)]
    table = regions_of(cohort, annotation=genes).astype({"chrom": object})
    pairs = bioframe.overlap(table, genes, how="inner", return_index=True)
    named = {(row, name) for row, names in table["features"].items() for name in names.split(", ") if name}
    assert named == set(zip(pairs["index"], pairs["gene_symbol_"], strict=True))
    with pytest.raises(ValueError, match="share no chromosome"):
        regions_of(cohort, annotation=genes.assign(chrom="scaffold"))


def test_regions_end_at_chromosomes_gaps_and_stretches_without_reads():
    adata = simulate_cohort(400, n_regions=0)
    adata.layers["methylated"] = adata.layers["total"] * (adata.obs[["group"]] == "case").to_numpy()
    start = 20 * np.arange(400) + 1500 * (np.arange(400) >= 100)
    adata.var = adata.var.assign(chrom=np.repeat(["chr1", "chr2"], 200), start=start, end=start + 1)
    for layer in ("methylated", "total"):
        adata.layers[layer][:6, 290:320] = 0
    found = regions_of(fitted(adata)).sort_values("start")
    assert found["start"].tolist() == start[[0, 100, 200, 320]].tolist()


def test_reordered_sites_give_the_same_regions_and_a_subset_is_refused(cohort):
    pd.testing.assert_frame_equal(regions_of(cohort[:, ::-1]), regions_of(cohort))
    with pytest.raises(ValueError, match="Sites were removed, added or moved"):
        regions_of(cohort[:, 1:])
    assert len(dmr_table(scmist.tl.dmrs(cohort, copy=True)[:, :10])) == len(regions_of(cohort))


def test_regions_of_an_earlier_fit_are_refused():
    adata = scmist.tl.dmrs(fitted(simulate_cohort(600)), copy=True)
    with pytest.raises(ValueError, match=r"Run tl\.dmrs again"):
        dmr_table(fitted(adata, covariates="age"))


@pytest.mark.parametrize("threshold", [2.25, 4])
def test_regions_survive_a_file_even_if_there_are_none(threshold, tmp_path):
    adata = fitted(simulate_cohort(1500, n_regions=0))
    genes = pd.DataFrame({"chrom": ["chr1"], "start": 0, "end": 50_000})
    scmist.tl.dmrs(adata, threshold=threshold, annotation=genes)
    assert (len(dmr_table(adata)) == 0) == (threshold == 4)
    adata.write_zarr(tmp_path / "fit.zarr")
    mudata.MuData({"met": adata.copy()}).write(tmp_path / "fit.h5mu")
    for again in (anndata.experimental.read_lazy(tmp_path / "fit.zarr"), mudata.read_h5mu(tmp_path / "fit.h5mu")):
        assert dmr_table(again).to_dict("list") == dmr_table(adata).to_dict("list")
        scmist.tl.dmrs(again, threshold=threshold, annotation=genes)
        assert dmr_table(again).to_dict("list") == dmr_table(adata).to_dict("list")


def test_a_fit_is_needed_first():
    with pytest.raises(KeyError, match=r"Run tl\.dmcfb first"):
        scmist.tl.dmrs(simulate_cohort(200))
