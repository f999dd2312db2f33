from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest

import scmist
from scmist._dmcfb.model import closed_form
from scmist.datasets import simulate_cohort
from scmist.get import dmc_table, dmr_table

DESIGNS = {
    "age": ({"n_samples": 12, "term": "age"}, {"design": "~ age + group", "term": "age"}),
    "paired": ({"n_samples": 6, "paired": True}, {"groupby": "group", "sample_key": "subject"}),
    "repeated": ({"n_samples": 6, "n_visits": 3}, {"groupby": "group", "sample_key": "subject"}),
    "interaction": (
        {"n_samples": 7, "n_visits": 2, "term": "group:visit"},
        {"design": "~ group * visit", "term": "visit:group", "sample_key": "subject"},
    ),
}


def fitted(adata, groupby=None, **options):
    result = scmist.tl.dmcfb(adata, groupby, n_jobs=1, progress=False, copy=True, **options)
    scmist.tl.dmrs(result)
    return result


def overlaps(regions, adata):
    """Return (regions, true regions)."""
    truth = adata.var.query("true_region >= 0").groupby("true_region").agg({"start": "min", "end": "max"})
    start, end = truth.to_numpy().T
    return (regions[["start"]].to_numpy() < end) & (regions[["end"]].to_numpy() > start)


@pytest.fixture(scope="module", params=DESIGNS)
def study(request):
    simulation, arguments = DESIGNS[request.param]
    return fitted(simulate_cohort(8000, region_sites=(20, 60), effect=(0.3, 0.45), rng=5, **simulation), **arguments)


def test_regions_are_found_with_their_effects_in_methylation_units(study):
    found, sites, truth = dmr_table(study, max_qvalue=0.05), dmc_table(study), study.var["true_difference"]
    assert overlaps(found, study).any(axis=0).mean() > 0.8
    assert overlaps(found, study).any(axis=1).mean() > 0.8
    assert 0.02 < (sites["pvalue"][truth == 0] < 0.05).mean() < 0.08
    assert (sites["difference"] / truth)[truth != 0].mean() == pytest.approx(1, abs=0.2)
    assert ((sites["lower"] <= truth) & (truth <= sites["upper"])).mean() > 0.9
    np.testing.assert_array_equal(sites["credible"], ((sites["lower"] > 0) | (sites["upper"] < 0)) & sites["z"].notna())
    inside = sites[sites["start"].between(found["start"][0], found["end"][0] - 1)].dropna()
    assert found["difference"][0] == pytest.approx(inside["difference"].mean())


def test_null_check_shuffles_by_the_design_also_after_a_trip_through_a_file(study, tmp_path):
    study[:, :4000].write_h5ad(tmp_path / "fit.h5ad")
    check = scmist.tl.null_check(anndata.read_h5ad(tmp_path / "fit.h5ad"), n_shuffles=5, n_jobs=1, progress=False)
    assert 0.02 < check["false_positive_rate"].median() < 0.08
    assert check["n_calls"].median() == 0


def test_null_check_repeats_a_fit_of_format_1_whose_covariate_is_whole_numbers():
    adata = anndata.read_h5ad(Path(__file__).parents[1] / "stored" / "dmcfb_format_1.h5ad")
    adata.obs["age"], adata.uns["dmcfb"]["covariates"] = [40, 50, 60, 60, 40, 50, 60, 70], ["age"]
    check = scmist.tl.null_check(adata, n_shuffles=3, n_jobs=1, progress=False)
    assert check["n_tested"].between(30, 40).all()


def test_repeated_samples_are_no_replicates():
    adata = simulate_cohort(4000, 4, n_regions=0, n_visits=4)
    result = fitted(adata, "group", sample_key="subject")
    assert dmr_table(result, max_qvalue=0.05).empty
    assert result.uns["dmcfb"]["parameters"]["subject_scale"] == pytest.approx(0.6, abs=0.15)
    assert len(dmr_table(fitted(adata, "group"), max_qvalue=0.05)) > 5
    one_each = adata[adata.obs["subject"].isin(["subject01", "subject08"])]
    assert "caveat" in fitted(one_each, "group", sample_key="subject").uns["dmcfb"]


def test_any_number_of_pairs_is_taken_whole_or_broken_and_in_any_order():
    adata = simulate_cohort(500, 60, paired=True, effect=(0.1, 0.1))[7:]
    result = fitted(adata, "group", sample_key="subject")
    assert overlaps(dmr_table(result, max_qvalue=0.05), adata).any()
    pd.testing.assert_frame_equal(dmc_table(result), dmc_table(fitted(adata[::-1], "group", sample_key="subject")))


def test_a_formula_gives_the_fit_of_groupby_and_a_unit_only_scales_the_effect():
    adata = simulate_cohort(600)
    adata.obs["age (months)"] = 12 * adata.obs["age"] + 1000
    short, long = fitted(adata, "group", covariates="age"), fitted(adata, design="~ age + group", term="group")
    pd.testing.assert_frame_equal(dmc_table(short), dmc_table(long), atol=1e-5)
    years, months = (dmc_table(fitted(adata, design=design)) for design in ("~ age", "~ `age (months)`"))
    columns = ["difference", "lower", "upper"]
    np.testing.assert_allclose(years[columns], 12 * months[columns], atol=1e-6)
    np.testing.assert_allclose(years["z"], months["z"], atol=1e-4)


def test_several_groups_get_one_overall_test_of_regions():
    result = fitted(simulate_cohort(6000, {"a": 4, "b": 4, "c": 4}, effect=(0.3, 0.5)), "group")
    overall = dmr_table(result, contrast="any", max_qvalue=0.05)
    assert overlaps(overall, result).any(axis=0).mean() > 0.8
    assert overlaps(overall, result).any(axis=1).mean() > 0.8
    by_place = overall.sort_values("start")
    assert (by_place["start"].array[1:] >= by_place["end"].array[:-1]).all()
    assert "any" not in set(dmr_table(result)["contrast"])

    scmist.tl.dmrs(result, overall[["chrom", "start", "end"]].head(1))
    pairs = np.sort(dmr_table(result)["pvalue"])
    assert dmr_table(result, contrast="any")["pvalue"][0] / min(3 * pairs / [1, 2, 3]) == pytest.approx(1)


def test_change_is_found_beyond_a_global_loss_that_spares_unmethylated_sites():
    adata = simulate_cohort(8000, region_sites=(30, 60), effect=(0.3, 0.45))
    kept = np.where(adata.obs["group"] == "case", 0.8, 1)[:, None]
    adata.layers["methylated"] = np.random.default_rng(0).binomial(adata.layers["methylated"], kept)
    unchanged = adata.var["true_region"] < 0
    assert (fitted(adata, "group").var["dmcfb_pvalue"][unchanged] < 0.05).mean() > 0.5
    result = fitted(adata, "group", adjust_global=True)
    assert (result.var["dmcfb_pvalue"][unchanged] < 0.05).mean() < 0.08
    assert dmc_table(result)["difference"][unchanged].mean() == pytest.approx(0, abs=0.015)
    assert overlaps(dmr_table(result, max_qvalue=0.05), adata).any(axis=0).mean() > 0.8
    only_changed = fitted(adata, "group", adjust_global=True, mask_var=~unchanged)
    assert (only_changed.var["dmcfb_qvalue"][~unchanged] < 0.05).mean() > 0.8


def test_regions_chosen_for_a_loss_take_the_global_level_from_the_genome():
    sites = fitted(simulate_cohort(20_000, region_sites=(30, 60), effect=(0.3, 0.45)), "group")
    losses = dmr_table(sites, max_qvalue=0.05).query("difference < 0")
    table = dmc_table(fitted(scmist.pp.count_regions(sites, losses), "group", adjust_global=True))
    assert (table["qvalue"] < 0.05).mean() > 0.8
    assert table["difference"].median() < -0.2
    assert "too small" in table.attrs["caveat"]


def test_tiles_are_tested_as_units_and_join_into_blocks():
    adata = simulate_cohort(60_000, 4, n_regions=2, region_sites=(8000, 10_000), effect=(0.06, 0.08), depth=5)
    tiles = scmist.pp.count_regions(adata, scmist.io.make_windows({"chr1": int(adata.var["end"].max())}, 50_000))
    blocks = dmr_table(fitted(tiles, "group"), max_qvalue=0.05)
    assert overlaps(blocks, adata).tolist() in ([[True, False], [False, True]], [[False, True], [True, False]])
    assert (blocks["end"] - blocks["start"] > 600_000).all()


def test_levels_that_have_not_converged_say_so(monkeypatch, caplog):
    adata = simulate_cohort(600, effect=(0.5, 0.5))
    assert "not converged" not in set(fitted(adata, "group").var["dmcfb_status"])
    monkeypatch.setattr(closed_form, "MAX_ITERATIONS", 1)
    status = fitted(adata, "group").var["dmcfb_status"]
    assert (status[adata.var["true_region"] >= 0] == "not converged").mean() > 0.9
    assert "have not converged" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either groupby, or design"),
        ({"groupby": "group", "design": "~ age"}, "takes the place of groupby"),
        ({"design": "~ age + group"}, r"term must name one term of the design \('age', 'group'\)"),
        ({"design": "~ age + group", "term": "age:group"}, "term must name"),
        ({"design": "~ 1"}, "term must name"),
        ({"design": "level ~ age"}, "cannot be read"),
        ({"design": "~ age +"}, "cannot be read"),
        ({"design": "~ group + (1 | subject)", "term": "group"}, "cannot be read.*sample_key"),
        ({"design": "~ print(age)"}, "only names of columns"),
        ({"design": "~ age", "reference": "old"}, "no group of"),
        ({"design": "~ group * batch", "term": "group:batch"}, "none is in 'case, x'"),
        ({"design": "~ dose"}, "whole numbers that repeat"),
        ({"design": "~ group + subject", "term": "group", "sample_key": "subject"}, "names the subjects"),
        ({"groupby": "group", "adjust_global": True}, "needs 200 features"),
    ],
)
def test_bad_designs_are_refused_and_change_nothing(options, message, capsys):
    adata = simulate_cohort(100, 3, paired=True)
    adata.obs = adata.obs.assign(batch=list("xxyyyy"), dose=[1, 2, 3, 1, 2, 3])
    with pytest.raises(ValueError, match=message):
        scmist.tl.dmcfb(adata, **options)
    assert not adata.uns
    assert not capsys.readouterr().out
