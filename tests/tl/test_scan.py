import anndata
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit

import scmist
from scmist._scan import run
from scmist._scan.model import stretch
from scmist.datasets import simulate_genome

CLEAR = {"coverage": 0.1, "effect": (0.7, 1.0)}


def scan(adata, *arguments, **options):
    scmist.tl.scan(adata, *arguments, **{"n_permutations": 15, "n_jobs": 1, "progress": False} | options)
    return scmist.get.dmr_table(adata, max_qvalue=0.05)


def shared_bases(found, truth):
    ends, starts = np.minimum.outer(*(each["end"].to_numpy() for each in (found, truth))), found["start"].to_numpy()
    return (ends - np.maximum.outer(starts, truth["start"].to_numpy())).clip(0)


def demethylate(sites, chance):
    kept = np.random.default_rng(0).random(sites.shape) >= chance
    sites.layers["methylated"] = sparse.csr_matrix(sites.layers["methylated"].toarray() * kept)


@pytest.fixture(scope="module")
def simulated():
    return simulate_genome(200, 12_000, **CLEAR)


@pytest.fixture
def sites(simulated):
    return simulated.copy()


def test_regions_along_pseudotime_are_found_with_their_bounds_and_direction(sites):
    found, truth = scan(sites, "pseudotime"), sites.uns["truth"].query("changes")
    shared = shared_bases(found, truth)
    assert shared.any(axis=0).mean() > 0.7
    assert (~shared.any(axis=1)).sum() <= 1
    assert shared.sum() / (found["end"] - found["start"]).sum() > 0.85
    assert np.corrcoef(found["difference"], truth["effect"].iloc[shared.argmax(axis=1)])[0, 1] > 0.5
    assert sites.uns["scan"]["qvalue"].is_monotonic_increasing
    assert sites.uns["scan_record"]["converged"]


@pytest.mark.parametrize(
    ("pulse", "least"),
    [(lambda t: np.sin(np.pi * t) ** 2, 0.25), (lambda t: np.exp(-(((t - 0.25) / 0.09) ** 2) / 2), 0.15)],
    ids=["broad", "early"],
)
def test_a_dip_is_a_loss_and_a_peak_a_gain_wherever_they_lie(pulse, least):
    rng, time, site = np.random.default_rng(0), np.linspace(0, 1, 300), np.arange(6000)
    sign = np.where(site % 500 < 30, np.where(site < 3000, -1, 1), 0)
    total = (rng.random((300, 6000)) < 0.2).astype(int)
    level = 0.5 + 0.4 * np.outer(pulse(time), sign)
    sites = anndata.AnnData(
        obs=pd.DataFrame({"time": time}).rename(index=str),
        var=pd.DataFrame({"chrom": "chr1", "start": 50 * site, "end": 50 * site + 1}).rename(index=str),
        layers={"methylated": rng.binomial(total, level), "total": total},
    )
    best = scan(sites, "time").head(12)
    np.testing.assert_array_equal(np.sign(best["difference"]), sign[(best["start"] + best["end"]) // 100])
    assert best["difference"].abs().between(least, 0.45).sum() == 12


def test_a_marker_is_found_in_its_own_group_with_the_difference_of_the_raw_levels():
    sites = simulate_genome(200, 12_000, groups=(0.15, 0.35, 0.5), along="group", **CLEAR)
    found, truth = scan(sites, groupby="group"), sites.uns["truth"].query("changes")
    best = found.iloc[shared_bases(found, truth).astype(bool).argmax(axis=0)].drop_duplicates()
    counted = scmist.pp.count_regions(sites, best)
    member = sites.obs["group"].to_numpy()[:, None] == best["contrast"].str.removesuffix(" vs rest").to_numpy()
    inside, outside = (np.nanmean(np.where(side, counted.X, np.nan), axis=0) for side in (member, ~member))
    assert np.abs(best["difference"] - (inside - outside)).median() < 0.05
    marked = truth["group"].iloc[shared_bases(best, truth).argmax(axis=1)].astype(str) + " vs rest"
    assert (marked.to_numpy() == best["contrast"].to_numpy()).sum() >= 0.75 * len(truth)


def test_variable_regions_are_found_whether_or_not_they_change(sites):
    found = scan(sites)
    assert len(found) >= 8
    assert shared_bases(found, sites.uns["truth"]).any(axis=1).all()
    assert shared_bases(sites.uns["scan"].head(24), sites.uns["truth"]).any(axis=0).mean() > 0.7
    assert scan(simulate_genome(200, 12_000, effect=(0, 0))).empty
    assert "direction" not in found


def test_a_genome_wide_wave_and_depth_that_goes_with_time_are_no_regions():
    sites = simulate_genome(300, 12_000, changing=0, drift=2, depth_ratio=10, coverage=0.1)
    assert len(scan(sites, "pseudotime")) == len(scan(sites, groupby="group")) == 0
    assert len(scan(sites, "pseudotime", adjust_global=False)) > 50


def test_regions_that_follow_the_wave_less_than_most_are_not_called():
    sites = simulate_genome(400, 12_000, changing=0, drift=3, coverage=0.3, effect=(1, 1))
    assert len(scan(sites, "pseudotime")) <= 1


def test_the_agreement_of_each_cells_calls_finds_further_regions(monkeypatch):
    sites = simulate_genome(300, 25_000, changing=1, coverage=0.1)
    found = scan(sites, "pseudotime")
    monkeypatch.setattr(stretch, "variability_bonus", lambda *_: 0)
    assert len(found) > 1.3 * len(scan(sites, "pseudotime"))


def test_close_cpgs_that_share_reads_are_not_variable_among_many_deep_cells():
    assert scan(simulate_genome(1000, 3000, coverage=0.4, effect=(0, 0))).empty


def long_reads(seed, n_loci, n_cells=200, n_sites=100):
    """A cell has one read across a locus or none. Along it, the level changes every 20 CpGs or so, everywhere alike."""
    rng, shape = np.random.default_rng(seed), (n_cells, n_loci * n_sites)
    locus, site = np.divmod(np.arange(shape[1]), n_sites)
    piece = np.cumsum((rng.random(shape) < 0.05) | (site == 0), axis=1) - 1
    own = np.take_along_axis(rng.normal(0, 1.2, shape), piece, axis=1)
    total = (rng.random((n_cells, n_loci)) < 0.2)[:, locus].astype(np.int32)
    methylated = rng.binomial(total, expit(rng.normal(1, 1.2, shape[1] // 20).repeat(20) + own))
    var = pd.DataFrame({"chrom": locus.astype(str), "start": 90 * site}).rename(index=str)
    return anndata.AnnData(var=var, layers={"methylated": methylated, "total": total}, shape=shape)


@pytest.mark.parametrize("n_loci", [1, 4])
def test_long_reads_over_one_locus_or_a_few_have_no_variable_regions(n_loci):
    assert sum(len(scan(long_reads(seed, n_loci), n_permutations=31)) > 0 for seed in range(30)) <= 3


def test_a_little_more_than_the_usual_agreement_is_not_variable_however_certain():
    rng, start = np.random.default_rng(0), 50 * np.arange(2000)
    level = 0.5 + (rng.choice([-1, 1], (300, 10)) * np.tile([0.17, 0.22], 5)).repeat(200, axis=1)
    layers = {"methylated": (rng.random(level.shape) < level).astype(np.int32), "total": np.ones(level.shape, np.int32)}
    var = pd.DataFrame({"chrom": "chr1", "start": start, "end": start + 1}, start.astype(str))
    assert len(scan(anndata.AnnData(var=var, layers=layers, shape=level.shape), adjust_global=False, min_sites=50)) == 0


def test_large_shared_changes_stand_out_from_two_donors_own_small_ones():
    sites = simulate_genome(400, 25_000, along="group", changing=1, coverage=0.15, effect=(0.5, 0.9))
    rng, late, donor = np.random.default_rng(1), (sites.obs["group"] == "group1").to_numpy(), np.arange(400) % 2
    own, loses_late = (rng.random(1000) < 0.1).repeat(25), (rng.random((2, 1000)) < 0.5).repeat(25, axis=1)
    demethylate(sites, 0.3 * (own & (late[:, None] == loses_late[donor])))
    sites.obs["donor"] = pd.Categorical(donor)
    found = scan(sites, groupby="group", sample_key="donor")
    assert len(found) >= 35
    assert shared_bases(found, sites.uns["truth"]).any(axis=1).mean() > 0.88


def test_a_loss_in_a_third_of_the_genome_does_not_pass_for_a_wave():
    sites = simulate_genome(300, 12_000, effect=(0, 0), coverage=0.15)
    late, loses = (sites.obs["group"] == "group1").to_numpy(), np.arange(12_000) // 100 % 3 == 0
    demethylate(sites, 0.25 * np.outer(late, loses))
    found = scan(sites, groupby="group")
    assert len(found) >= 35
    assert (found["difference"] > 0).sum() <= 2
    assert abs(sites.obs["scan_shift"][late].mean() - sites.obs["scan_shift"][~late].mean()) < 0.12


@pytest.mark.parametrize("compared", [{"pseudotime_key": "pseudotime"}, {"groupby": "group"}])
def test_regions_that_differ_only_between_donors_are_not_called(compared):
    sites = simulate_genome(300, 12_000, changing=0, n_donors=6, coverage=0.3, effect=(1, 1))
    assert len(scan(sites, **compared)) >= 8
    assert len(scan(sites, **compared, sample_key="donor")) <= 1


def test_two_donors_that_agree_no_more_often_than_they_disagree_give_no_regions():
    sites = simulate_genome(300, 12_000, effect=(0, 0), coverage=0.2)
    late, donor, tile = (
        (sites.obs[["group"]] == "group1").to_numpy(),
        np.arange(300)[:, None] % 2,
        np.arange(12_000) // 25,
    )
    sites.obs["donor"] = pd.Categorical(donor.ravel())
    # In every fifth tile, each donor loses early or late, in all four combinations.
    demethylate(sites, 0.5 * ((tile % 5 == 0) & (late == (tile // 5 >> donor) % 2)))
    assert len(scan(sites, groupby="group")) >= 30
    assert len(scan(sites, groupby="group", sample_key="donor")) <= 4


def test_a_change_needs_the_donors_to_agree():
    sites = simulate_genome(400, 12_000, along="group", changing=1, coverage=0.3, effect=(1, 1))
    marked = sites.obs["group"] == "group1"
    sites.obs["donor"] = pd.Categorical(np.arange(400) % 4)
    assert len(scan(sites, groupby="group", sample_key="donor")) >= 20
    # In three of the four donors, the label now says nothing of the cell.
    sites.obs["label"] = np.where(sites.obs["donor"] == 0, marked, np.arange(400) // 4 % 2 == 0)
    assert len(scan(sites, groupby="label")) >= 10
    assert len(scan(sites, groupby="label", sample_key="donor")) <= 2


@pytest.mark.parametrize("options", [{"covariates": "group"}, {"sample_key": "group"}])
@pytest.mark.parametrize("key", ["noisy", None])
def test_what_a_covariate_or_the_donor_explains_is_not_called(key, options):
    sites = simulate_genome(200, 6000, along="group", changing=1, coverage=0.1, effect=(1, 1))
    sites.obs["noisy"] = sites.obs["pseudotime"] + np.random.default_rng(0).normal(0, 0.2, 200)
    assert len(scan(sites, key)) >= 6
    assert len(scan(sites, key, **options)) <= 1


def test_among_calls_at_a_lax_qvalue_about_that_share_is_false():
    false = []
    for seed in range(2):
        sites = simulate_genome(200, 25_000, **CLEAR, rng=seed)
        scan(sites, "pseudotime")
        found, truth = sites.uns["scan"].query("qvalue <= 0.25"), sites.uns["truth"].query("changes")
        false += list(~shared_bases(found, truth).any(axis=1))
    assert 0.1 < np.mean(false) < 0.35


def test_in_a_large_study_a_lone_region_is_called_and_weak_ones_keep_their_qvalues(monkeypatch):
    sites = simulate_genome(200, 12_000, changing=0.01, coverage=0.3, effect=(1, 1))
    scan(sites, "pseudotime", n_permutations=31)
    thorough = sites.uns["scan"]
    monkeypatch.setattr(run, "NULL_WORK", 1)
    found = scan(sites, "pseudotime", n_permutations=None)
    assert shared_bases(found, sites.uns["truth"].query("changes"))[0, 0] > 0
    assert found["qvalue"][0] == 1 / 31
    np.testing.assert_array_equal(sites.uns["scan"]["start"], thorough["start"])
    np.testing.assert_allclose(sites.uns["scan"]["qvalue"], thorough["qvalue"], atol=0.15)


def test_z_ranks_the_regions_that_beat_every_shuffle(sites):
    best = scan(sites, "pseudotime").head(5)
    assert best["pvalue"].nunique() == 1
    assert (best[["z", "score"]].abs().diff()[1:] < 0).all(axis=None)


@pytest.mark.parametrize("n_donors", [2, 4])
def test_few_donors_that_span_pseudotime_find_what_they_share(n_donors, caplog):
    sites = simulate_genome(300, 15_000, changing=1, **CLEAR)
    alone = scan(sites, "pseudotime")
    sites.obs["donor"] = pd.Categorical(np.arange(300) % n_donors)
    assert len(scan(sites, "pseudotime", sample_key="donor")) >= 0.9 * len(alone) >= 20
    assert f"only if {20 if n_donors == 2 else 3} regions stand out" in caplog.text


@pytest.mark.parametrize("design", ["staggered", "one large"])
def test_one_donors_trends_are_not_called_if_donors_overlap_in_part_or_differ_in_size(design):
    sites = simulate_genome(400, 12_000, effect=(0, 0), coverage=0.2)
    time, tile = sites.obs[["pseudotime"]].to_numpy(), np.arange(12_000) // 25
    noisy = time + np.random.default_rng(1).normal(0, 0.2, (400, 1))
    donor = np.digitize(noisy, [0.35, 0.65]) if design == "staggered" else np.arange(400)[:, None] % 32 // 31
    sites.obs["donor"] = pd.Categorical(donor.ravel())
    demethylate(sites, 0.8 * (tile % 5 == 0) * np.where((tile // 5 >> donor) % 2, time, 1 - time))
    assert len(scan(sites, "pseudotime")) >= 30
    assert len(scan(sites, "pseudotime", sample_key="donor")) == 0


def test_a_small_group_of_all_or_none_cells_is_weighed_down_and_has_no_markers():
    sites = simulate_genome(200, 12_000, changing=0, coverage=0.3)
    methylated, total = (sites.layers[name].toarray() for name in ("methylated", "total"))
    chance = np.random.default_rng(1).random((6, 400)).repeat(30, axis=1)
    methylated[:6] = total[:6] * (chance < methylated.sum(axis=0) / total.sum(axis=0).clip(1))
    sites.layers["methylated"], sites.obs["odd"] = sparse.csr_matrix(methylated), pd.Categorical(np.arange(200) < 6)
    scan(sites, groupby="odd")
    assert sites.uns["scan"]["qvalue"].min() > 0.2
    assert sites.obs["scan_weight"][:6].max() < 0.65 < sites.obs["scan_weight"][6:].min()


def test_ordered_stages_serve_as_pseudotime(sites):
    sites.obs["stage"] = pd.cut(sites.obs["pseudotime"], 3, labels=["morula", "blastocyst", "epiblast"])
    sites.obs["day"] = sites.obs["stage"].cat.codes ** 3.0
    by_stage, by_day = (scan(sites, key).drop(columns="contrast") for key in ("stage", "day"))
    assert len(by_stage) > 5
    pd.testing.assert_frame_equal(by_stage, by_day)


def test_regions_keep_to_their_limits_and_do_not_overlap_at_the_borders_of_blocks(sites, monkeypatch):
    monkeypatch.setattr(run, "MIN_WIDTH", 700)
    monkeypatch.setattr(run, "MAX_WIDTH", 700)
    sites.var["chrom"] = np.where(np.arange(sites.n_vars) % 4000 < 2000, "chr1", "chr2")
    sites.layers["methylated"] = sites.layers["total"].multiply(sites.obs[["pseudotime"]].to_numpy() > 0.5).tocsr()
    scan(sites, "pseudotime", adjust_global=False, min_sites=5, max_gap=400, max_width=3000, n_permutations=3)
    for chrom, regions in sites.uns["scan"].sort_values("start").groupby("chrom", observed=True):
        assert len(regions) > 100
        assert (regions["start"].to_numpy()[1:] >= regions["end"].to_numpy()[:-1]).all()
        own = sites.var.loc[sites.var["chrom"] == chrom, "start"].to_numpy()
        for start, end, n_sites in regions[["start", "end", "n_sites"]].itertuples(index=False):
            inside = own[(own >= start) & (own < end)]
            assert (inside[0], inside[-1] + 1, len(inside)) == (start, end, n_sites)
            assert n_sites >= 5
            assert end - start <= 3000
            assert np.diff(inside).max() <= 400


def relaid(adata, change):
    return anndata.AnnData(
        obs=adata.obs[["pseudotime"]],
        var=adata.var,
        layers={n: change(adata.layers[n]) for n in ("methylated", "total")},
    )


def test_results_do_not_depend_on_storage_order_threads_or_a_cluster(sites):
    from distributed import Client

    options = {"mask_obs": np.arange(200) % 7 > 0, "n_permutations": 3}
    scan(sites, "pseudotime", **options)

    def assert_same(other, **engine):
        scan(other, "pseudotime", **options, **engine)
        pd.testing.assert_frame_equal(other.uns["scan"], sites.uns["scan"], check_exact=True)

    by_site = relaid(sites, lambda layer: da.from_array(layer.tocsc(), chunks=(-1, 5000), asarray=False))
    assert_same(by_site, n_jobs=2)
    assert_same(relaid(sites, lambda layer: da.from_array(layer, chunks=(70, -1), asarray=False)))
    assert_same(relaid(sites, lambda layer: layer.toarray().astype(np.float32)))
    assert_same(relaid(sites, lambda layer: sparse.csr_array(layer.toarray())))
    assert_same(sites[:, np.random.default_rng(0).permutation(sites.n_vars)].copy())
    with Client(processes=False, n_workers=1, threads_per_worker=1, dashboard_address=None) as client:
        assert_same(by_site, client=client)


def test_a_masked_scan_keeps_the_levels_of_the_whole_genome(sites):
    whole = scmist.tl.scan(sites, "pseudotime", n_permutations=3, progress=False, copy=True)
    assert "scan" not in sites.uns
    scan(sites, "pseudotime", mask_var=np.arange(sites.n_vars) < 1000)
    pd.testing.assert_series_equal(sites.obs["scan_shift"], whole.obs["scan_shift"])
    assert sites.uns["scan"]["end"].max() <= sites.var["end"].iloc[999]


@pytest.mark.parametrize("max_width", [1, 10_000])
def test_a_scan_survives_a_file_and_makes_a_bed_also_if_it_is_empty(sites, tmp_path, max_width):
    genes = pd.DataFrame({"chrom": ["1"], "start": 0, "end": 10**7}, index=["Gene"])
    found = scan(sites, groupby="group", annotation=genes, max_width=max_width)
    assert found["features"].tolist() == ["Gene"] * len(found)
    assert found.empty == (max_width == 1)
    with anndata.settings.override(allow_write_nullable_strings=True):
        sites.write_h5ad(tmp_path / "sites.h5ad")
    stored = anndata.read_h5ad(tmp_path / "sites.h5ad")
    turned = scmist.get.dmr_table(stored, contrast="group0 vs group1", max_qvalue=0.05)
    np.testing.assert_array_equal(turned["difference"], -found["difference"])
    scmist.io.write_bed(stored, tmp_path / "regions.bed")
    assert len((tmp_path / "regions.bed").read_text().splitlines()) == len(found)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pseudotime_key": "pseudotime", "groupby": "group"}, "not both"),
        ({"groupby": "donor"}, "takes 2 to 200 groups"),
        ({"groupby": "group", "sample_key": "group"}, "cannot be told from a difference between donors"),
        ({"groupby": "group", "covariates": "group"}, "confounded"),
        ({"pseudotime_key": "constant"}, "one distinct value"),
        ({"mask_obs": np.arange(200) < 4}, "There are 4 cells"),
        ({"min_sites": 0}, "min_sites must be"),
    ],
)
def test_a_scan_that_cannot_work_is_refused_and_stores_nothing(sites, options, message):
    sites.obs["constant"] = 1.0
    with pytest.raises(ValueError, match=message):
        scan(sites, **options)
    assert "scan" not in sites.uns


def test_calls_in_one_cell_alone_are_refused(sites):
    for name in ("methylated", "total"):
        sites.layers[name] = sparse.csr_matrix(sites.layers[name].toarray() * (np.arange(200) == 7)[:, None])
    with pytest.raises(ValueError, match="nothing is left of 'pseudotime' to test"):
        scan(sites, "pseudotime")


def test_counts_over_regions_are_not_taken_for_sites(sites):
    with pytest.raises(ValueError, match="a scan needs sites"):
        scan(scmist.pp.count_regions(sites, sites.uns["truth"]), "pseudotime")


@pytest.fixture(scope="module")
def stem_cells(dataset_cache):
    return scmist.datasets.neural_stem_cells(cache_dir=dataset_cache)


@pytest.mark.parametrize(("modality", "name"), [("met", "cpg"), ("acc", "gpc")])
def test_the_neural_stem_cells_are_the_published_calls(stem_cells, real_data, modality, name):
    calls, cells = (pd.read_csv(real_data / f"neural_stem_cells/{each}.tsv.gz", sep="\t") for each in (name, "cells"))
    sites = stem_cells[modality]
    at = sites.obs_names.get_indexer(calls["cell"]), pd.Index(sites.var["end"]).get_indexer(calls["pos"])
    np.testing.assert_array_equal(sites.layers["methylated"].toarray()[at], calls["methylated"])
    assert sites.layers["total"].toarray()[at].sum() == sites.layers["total"].sum() == len(calls)
    np.testing.assert_allclose(stem_cells.obs.loc[cells["cell"], ["ptime", "ptime2"]], cells[["ptime", "ptime2"]])


@pytest.mark.parametrize(("key", "sign"), [("ptime", -1), ("ptime2", -1), (None, 1)])
def test_the_authors_region_is_the_best_in_neural_stem_cells(stem_cells, key, sign):
    best = scan(stem_cells["met"].copy(), key, n_permutations=None).iloc[0]
    shared = min(best["end"], 8_659_055) - max(best["start"], 8_653_165)
    assert shared > 0.6 * (8_659_055 - 8_653_165)
    assert sign * best["difference"] > 0.2  # Along ptime2 it dips from 0.67 to 0.25, and comes back.


def test_in_one_locus_a_wide_loss_does_not_turn_its_neighbours_into_gains(stem_cells):
    sites = stem_cells["met"][stem_cells["met"].obs["ptime"].notna()].copy()
    found = scan(sites, "ptime", n_permutations=63)
    levels = pd.DataFrame(scmist.pp.count_regions(sites, found).X)
    assert (levels.corrwith(pd.Series(sites.obs["ptime"].to_numpy()), method="spearman") < -0.1).all()
    assert (found["difference"] < 0).all()


def test_in_one_locus_shuffles_are_as_noisy_as_a_real_design_that_means_nothing():
    """Cells differ over the whole locus."""
    sites, rng, least = simulate_genome(100, 1000, effect=(0, 0), coverage=0.3), np.random.default_rng(1), []
    demethylate(sites, 0.5 * rng.random((100, 1)))
    for seed in range(20):
        sites.obs["nothing"] = rng.random(100)
        scan(sites, "nothing", n_permutations=31, rng=seed)
        least.append(sites.uns["scan"]["qvalue"].min())
    assert np.count_nonzero(np.array(least) <= 0.05) <= 3


@pytest.mark.parametrize(
    ("lost", "options", "warns"), [(0.3, {}, True), (0, {}, False), (0.3, {"sample_key": "plate"}, False)]
)
def test_plates_are_named_unless_the_scan_knows_them(caplog, lost, options, warns):
    sites, rng = simulate_genome(300, 10_000, coverage=0.1), np.random.default_rng(1)
    sites.obs["plate"] = plate = rng.integers(6, size=sites.n_obs)
    demethylate(sites, lost * rng.random((6, 250)).repeat(40, axis=1)[plate])
    scan(sites, "pseudotime", **options)
    assert ("sample_key='plate'" in caplog.text) == warns


def test_pvalues_are_uniform_among_donors_that_span_time():
    sites = simulate_genome(400, 20_000, coverage=0.1, changing=0)
    sites.obs["donor"] = pd.Categorical(np.arange(400) % 3)
    scan(sites, "pseudotime", sample_key="donor")
    assert 0.02 < (scmist.get.dmr_table(sites)["pvalue"] < 0.05).mean() < 0.1


def test_donors_that_hardly_overlap_in_time_are_reversed_too():
    sites = simulate_genome(300, 5000, coverage=0.1)
    sites.obs["donor"] = pd.qcut(sites.obs["pseudotime"], 5, labels=False).astype("category")
    scan(sites, "pseudotime", sample_key="donor")
    assert min(sites.uns["scan_record"]["n_reversals"]) > 0


def test_donors_own_steps_rank_alike_in_the_real_design_and_in_a_reversal(monkeypatch):
    """Two donors step the same way in half of the regions, and opposite ways in the rest."""
    sites, ranked, against_null = simulate_genome(400, 4000, effect=(0, 0), coverage=0.3), [], run.against_null
    monkeypatch.setattr(run, "against_null", lambda *given: ranked.append(given[:2]) or against_null(*given))
    time, donor, site = sites.obs["pseudotime"].to_numpy()[:, None], np.arange(400) % 2, np.arange(4000)
    is_high = (time > np.median(time)) ^ np.outer(donor, site // 200 % 2).astype(bool)
    methylated, total = (sites.layers[name].toarray() for name in ("methylated", "total"))
    sites.layers["methylated"] = sparse.csr_matrix(np.where(site % 200 < 20, total * is_high, methylated))
    sites.obs["donor"] = pd.Categorical(donor)
    for seed in range(6):
        order = np.random.default_rng(seed).permutation(400)[:300]
        ranked.clear()
        scan(sites[order].copy(), "pseudotime", sample_key="donor")
        real, reversal = (np.sort(scores)[-8:].mean() - ranked[0][1].max() for scores in ranked[1])
        assert real == pytest.approx(reversal, rel=0.05)
