import anndata
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from simulators.cohorts import Genome, judged, two_groups

import scmist
from scmist.get import dmc_table, dmr_table

TISSUES = ["blood", "brain", "liver"]


def fitted(adata, groupby=None, **options):
    return scmist.tl.dmcfb(adata, groupby, n_jobs=1, progress=False, copy=True, **options)


@pytest.fixture(scope="module")
def tissues():
    """Blood and brain age alike and liver not at all, and liver has regions of its own."""
    genome, tissue, age = Genome(0, 2400), np.repeat(TISSUES, 8), np.tile(np.linspace(20, 90, 8), 3)
    ageing = genome.effect(0.03, 0.1)
    marks = genome.effect(1.5, 0.1) * (ageing == 0)
    shifts = np.outer((age - 55) * (tissue != "liver"), ageing) + np.outer(tissue == "liver", marks)
    adata = genome.read(
        genome.samples(shifts), ageing != 0, tissue=tissue, age=age, old=np.where(age > 55, "yes", "no")
    )
    adata.var["marked"] = marks != 0
    adata.var["slope"] = (expit(genome.logit + 23 * ageing) - expit(genome.logit - 23 * ageing)) / 46
    return adata


def share_called(result, contrast, sites):
    return (dmc_table(result, contrast=contrast)["qvalue"][sites] < 0.05).mean()


def assert_shuffles_find_nothing(result, path):
    result.write_h5ad(path / "fit.h5ad")
    check = scmist.tl.null_check(anndata.read_h5ad(path / "fit.h5ad"), n_shuffles=3, n_jobs=1, progress=False)
    assert check["n_calls"].median() < 10


def test_a_nested_formula_gives_each_tissues_slope_and_a_crossed_one_their_differences(tissues, tmp_path):
    nested, ages = fitted(tissues, design="~ tissue + age:tissue", term="age:tissue"), tissues.var["changes"]
    assert nested.uns["dmcfb"]["contrasts"] == [f"age in {tissue}" for tissue in TISSUES]
    for tissue, expected in zip(TISSUES, (1, 1, 0), strict=True):
        slopes = dmc_table(nested, contrast=f"age in {tissue}")["difference"]
        assert slopes[ages].mean() / tissues.var["slope"][ages].mean() == pytest.approx(expected, abs=0.15)
    assert_shuffles_find_nothing(nested, tmp_path)

    crossed = fitted(tissues, design="~ age * tissue", term="age:tissue")
    assert share_called(crossed, "(age):(brain vs blood)", ages) < 0.05
    both = dmc_table(crossed, contrast="(age):(liver vs blood)")
    for side, tissue in (("effect", "liver"), ("reference_effect", "blood")):
        assert (both[side] - dmc_table(nested, contrast=f"age in {tissue}")["difference"]).abs().mean() < 0.0003


def test_the_columns_of_an_interaction_agree_and_hold_the_raw_counts(tissues):
    result = fitted(tissues, design="~ tissue * old", term="tissue:old")
    scmist.tl.dmrs(result)
    for table in (dmc_table(result), dmr_table(result)):
        without = (table["level"] - table["difference"]).clip(0, 1)
        np.testing.assert_allclose(table["reference_level"], without, atol=1e-9)
        assert table.filter(like="level").stack().dropna().between(0, 1).all()
        np.testing.assert_allclose(table["effect"] - table["reference_effect"], table["difference"], atol=1e-9)
    counts = [
        tissues.to_df(layer).groupby([tissues.obs["tissue"], tissues.obs["old"]]).sum()
        for layer in ("methylated", "total")
    ]
    raw, table = counts[0] / counts[1], dmc_table(result, contrast="(liver vs blood):(yes vs no)")
    np.testing.assert_allclose(table["reference_raw_effect"], raw.loc["blood", "yes"] - raw.loc["blood", "no"])
    np.testing.assert_array_equal(table["n_reads"], counts[1].loc["liver"].sum())


def test_each_group_is_set_against_those_of_the_rest_that_have_reads(tissues, tmp_path):
    adata, marked = tissues.copy(), tissues.var["marked"]
    for layer in ("methylated", "total"):
        adata.layers[layer][:8, :1200] = 0
    result = fitted(adata, "tissue", reference="rest", covariates="age")
    assert result.varm["dmcfb_z"].shape == (2400, 3)
    assert share_called(result, "liver vs rest", marked) > 0.95
    assert dmc_table(result, contrast="blood vs rest")["z"][:1200].isna().all()
    pair = dmc_table(fitted(adata, "tissue", covariates="age"), contrast="liver vs brain")
    table = dmc_table(result, contrast="rest vs liver")
    assert np.corrcoef(table["z"][:1200], pair["z"][:1200])[0, 1] < -0.98
    np.testing.assert_allclose(table["level"], expit(result.varm["dmcfb_logit"][:, :2]).mean(axis=1), atol=1e-6)
    assert_shuffles_find_nothing(result, tmp_path)
    scmist.pl.locus(result, ("chr1", 0, 9000))
    adata.obs["state"] = np.tile(["exercise", "rest"], 12)
    assert fitted(adata[:, :50], "state", reference="rest").uns["dmcfb"]["contrasts"] == ["exercise vs rest"]


def test_a_weighted_contrast_is_that_sum_of_levels_and_regions_show_their_evidence(tissues, tmp_path):
    name = "soft/hard vs liver"
    result = fitted(tissues, "tissue", contrasts={name: {"blood": 1, "brain": 1, "liver": -2}})
    table = dmc_table(result)
    np.testing.assert_allclose(table["difference"], expit(result.varm["dmcfb_logit"]) @ [1, 1, -2], atol=1e-6)
    assert share_called(result, name, tissues.var["marked"]) > 0.95
    steady = table[~tissues.var["marked"] & ~tissues.var["changes"]]
    assert 0.9 < ((steady["lower"] < 0) & (steady["upper"] > 0)).mean() < 0.995
    assert_shuffles_find_nothing(result, tmp_path)

    scmist.tl.dmrs(result)
    best, turned = dmr_table(result).iloc[0], dmr_table(result, contrast="liver vs soft/hard").iloc[0]
    inside = tissues[tissues.obs["tissue"] == "liver", tissues.var["start"].between(best["start"], best["end"] - 1)]
    assert best["reference_n_reads"] == turned["n_reads"] == inside.layers["total"].sum()
    assert best["reference_raw_level"] == pytest.approx(inside.layers["methylated"].sum() / best["reference_n_reads"])
    assert (best["n_samples"], best["reference_n_samples"]) == (16, 8)
    assert 0 < best["lower"] == -turned["upper"] < best["difference"] < best["upper"]


def test_intervals_of_regions_hold_the_true_difference():
    adata = scmist.datasets.simulate_cohort(8000)
    result, starts = fitted(adata, "group"), adata.var["start"].to_numpy()
    scmist.tl.dmrs(result, pd.DataFrame({"chrom": "chr1", "start": starts[:-20:50], "end": starts[20::50]}))
    table = dmr_table(result).sort_values("start")
    truth = adata.var["true_difference"].to_numpy().reshape(-1, 50)[:, :20].mean(axis=1)
    assert 0.9 < ((table["lower"] < truth) & (truth < table["upper"])).mean() < 0.995


def test_intervals_of_short_regions_allow_for_smoothing():
    genome, (case, group) = Genome(0, 8000), two_groups(6)
    effect = -1.5 * ((np.arange(8000) % 60 < 7) & ~genome.island)
    result = fitted(genome.read(genome.samples(np.outer(case, effect)), group=group), "group")
    scmist.tl.dmrs(result, pd.DataFrame({"chrom": "chr1", "start": genome.start[::60], "end": genome.start[7::60]}))
    table, true = dmr_table(result).sort_values("start"), expit(genome.logit + effect) - expit(genome.logit)
    truth = np.array([true[first : first + 7].mean() for first in range(0, 8000, 60)])
    assert ((table["lower"] < truth) & (truth < table["upper"]))[truth != 0].mean() > 0.9


def test_a_joint_test_gives_no_term_the_effect_of_another_whatever_their_order(tissues):
    adata = tissues[tissues.obs["tissue"] != "liver"].copy()
    adata.obs["weight"] = adata.obs["age"] + np.random.default_rng(0).normal(0, 12, adata.n_obs)
    one, other = (fitted(adata, design=f"~ tissue + {terms}", term=terms) for terms in ("weight + age", "age + weight"))
    np.testing.assert_allclose(one.var["dmcfb_pvalue"], other.var["dmcfb_pvalue"], atol=1e-3)
    assert judged(one)["found"] > 0.9
    assert len(dmc_table(one, contrast="weight", max_qvalue=0.05)) < 0.1 * one.var["changes"].sum()


def test_a_joint_test_finds_what_any_of_its_terms_does_even_if_they_are_collinear(tissues, tmp_path):
    adata = tissues[tissues.obs["tissue"] != "liver"].copy()
    adata.obs["square"] = adata.obs["age"] ** 2
    design = "~ tissue + age + square"
    assert judged(fitted(adata, design=design, term="age"))["found"] < 0.5
    assert judged(fitted(adata, design=design, term=["age", "square"]))["found"] > 0.95
    adata.obsm["powers"] = adata.obs[["age", "square"]]
    basis = fitted(adata, design="~ tissue + powers", term="powers")
    assert judged(basis)["found"] > 0.95
    assert len(scmist.get.region(basis, ("chr1", 0, 9000))) == 16

    result = fitted(tissues, design="~ tissue + age", term="tissue + age")
    result.var["changes"] |= result.var["marked"]
    assert judged(result)["found"] > 0.8
    assert judged(result)["false"] < 0.1
    alone = dmc_table(fitted(tissues, design="~ tissue + age", term="age"))
    assert np.corrcoef(dmc_table(result, contrast="age")["z"], alone["z"])[0, 1] > 0.98
    assert_shuffles_find_nothing(result, tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groupby": "tissue", "contrasts": {"x": {"blood": 1, "brain": 1}}}, "sum to 0"),
        ({"groupby": "tissue", "contrasts": {"x": {"blood": 1, "bone": -1}}}, "names 'bone'"),
        ({"groupby": "tissue", "contrasts": {"blood": 1, "brain": -1}}, "each contrast's name"),
        ({"groupby": "tissue", "contrasts": {"any": {"blood": 1, "brain": -1}}}, "overall test"),
        ({"design": "~ age", "reference": "rest"}, "needs groups"),
        ({"design": "~ tissue + old", "term": ["tissue", "old"], "reference": "rest"}, "of one term"),
    ],
)
def test_bad_questions_are_refused(tissues, options, message):
    with pytest.raises(ValueError, match=message):
        fitted(tissues, **options)
