import anndata
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import f_oneway
from simulators.cohorts import diluted, mixed, unconverted, with_fault, with_sexes

import scmist
from scmist._samples.model.distances import association
from scmist._samples.model.sex import Sexes
from scmist._samples.stored import _correlations

QUIET = {"n_jobs": 1, "progress": False}


def flagged(adata, **options):
    scmist.tl.check_samples(adata, "group", **options, **QUIET)
    return adata.obs["check_status"].astype(str).loc[lambda status: status != "ok"].to_dict()


def fit_a_few(adata, **options):
    scmist.tl.dmcfb(adata, "group", mask_var=np.arange(adata.n_vars) % 100 == 0, **options, **QUIET)


@pytest.mark.parametrize(("fault", "said"), [("outlier", ""), ("other group", "swapped"), ("duplicate", "duplicates")])
def test_a_planted_fault_is_found_and_a_fit_mentions_it(fault, said, caplog):
    adata = with_fault(0, fault, n_sites=8000)
    fit_a_few(adata)
    assert {word for word in ("swapped", "duplicates") if word in caplog.text} == {said} - {""}
    assert flagged(adata) == dict.fromkeys(["s00", "s01"] if fault == "duplicate" else ["s00"], fault)
    first = adata.obs.iloc[0]
    assert (first["check_duplicate_of"] == "s01") == (fault == "duplicate")
    assert (first["check_position"] > 0.8) == (fault == "other group")
    assert (first["check_outlier_score"] > 5) == (fault == "outlier")


def test_copies_are_duplicates_also_across_groups_and_samples_of_one_subject_are_not():
    adata = with_fault(0, "duplicate", n_sites=8000)
    adata.obs["subject"] = ["a", *"abcdefghijk"]
    assert flagged(adata, sample_key="subject") == {}
    for layer in ("methylated", "total"):
        adata.layers[layer][11] = adata.layers[layer][5]
        adata.layers[layer][8] = 0
    assert flagged(adata, sample_key="subject") == {"s05": "duplicate", "s08": "outlier", "s11": "duplicate"}


def test_clean_cohorts_have_no_flag_and_their_fits_no_warning(caplog):
    for seed in range(3):
        assert flagged(with_fault(seed, effect=0, sizes=(3, 3 + 4 * seed), n_sites=4000)) == {}
        assert flagged(mixed(seed, n=12, n_sites=4000)) == {}
        fit_a_few(with_fault(seed, n_sites=4000))
    assert not caplog.text


def test_the_purest_tumour_is_named_and_is_no_outlier(caplog):
    adata = diluted(0, [0.2] * 5 + [1], 8000)
    assert flagged(adata) == {}
    assert adata.obs["check_outlier_score"]["s11"] > 3
    assert "purest tumours do: 's11'" in caplog.text


def test_two_swapped_labels_of_a_pair_are_found_within_the_pair():
    adata = scmist.datasets.simulate_cohort(8000, paired=True)
    adata.obs["group"] = adata.obs["group"].array[[6, 1, 2, 3, 4, 5, 0, 7, 8, 9, 10, 11]]
    assert flagged(adata, sample_key="subject") == {"sample01": "other group", "sample07": "other group"}


@pytest.mark.parametrize("has_y", [True, False])
def test_sexes_are_told_and_mentioned_if_they_go_with_the_groups(has_y, caplog):
    female = [1, 0, 0, 0, 0, 1, 1, 1, 1, 0]
    adata = with_sexes(0, female, has_y=has_y, n_sites=4000)
    assert flagged(adata) == {}
    assert list(adata.obs["check_sex"] == "female") == female
    fit_a_few(adata, covariates="check_sex")
    fit_a_few(with_sexes(0, [0, 1] * 4, n_sites=4000))
    assert "sexes" not in caplog.text
    fit_a_few(adata)
    assert "The sexes go with 'group'" in caplog.text


@pytest.mark.parametrize("sex", ["male", "female"])
def test_a_cohort_of_one_sex_is_not_split(sex):
    adata = with_sexes(0, [sex == "female"] * 6, n_sites=4000)
    flagged(adata)
    assert set(adata.obs["check_sex"]) == {sex}


@pytest.mark.parametrize(
    ("x_depth", "y_depth", "x_halfness", "expected"),
    [
        pytest.param((1, 1), (0.005, 0.11), (1.5, 1.5), (1, 1), id="stray reads in one batch of females"),
        pytest.param((1, 1), (0.3, 0.3), (1.1, 1.1), (np.nan, np.nan), id="females whose Y is all stray reads"),
        pytest.param((0.5, 0.5), (0.4, 0.4), (1, 1.4), (0, 0), id="males whose tumours lose methylation on X"),
        pytest.param((0.5, 0.5), (np.nan, np.nan), (1, 1.4), (np.nan, np.nan), id="the same without Y"),
        pytest.param((0.5, 1), (0.4, 0.4), (1, 1), (0, np.nan), id="males whose tumours gain an X"),
        pytest.param((0.3, 0.5), (np.nan, 0.4), (1, 1), (np.nan, 0), id="males of whom some have few reads"),
        pytest.param((0.5, 1), (0.4, 0.2), (1, 1.5), (0, 1), id="both sexes and many stray reads"),
        pytest.param((0.5, 0.5), (0.2, 0.8), (1, 1), (0, 0), id="males whose Y is read better in one batch"),
        pytest.param((1, 1), (0.01, 0.2), (1.5, 1.5), (1, np.nan), id="many stray reads in one batch of females"),
        pytest.param((0.8, 0.8), (0.1, 0.1), (1, 1), (np.nan, np.nan), id="males with a deep X and a shallow Y"),
        pytest.param((0.85, 1), (0.12, 0.005), (1, 1.5), (0, 1), id="both sexes with a deep X and a shallow Y"),
        pytest.param((1, 1), (np.nan, np.nan), (1, 1.4), (0, 1), id="both sexes at an even depth"),
    ],
)
def test_sexes_are_split_only_where_the_evidence_agrees(x_depth, y_depth, x_halfness, expected):
    sexes = Sexes(*(np.repeat(x, 3) * np.tile([0.98, 1, 1.02], 2) for x in (x_depth, y_depth, x_halfness)))
    np.testing.assert_array_equal(sexes.is_female(), np.repeat(expected, 3))


def test_a_male_with_hardly_any_reads_has_no_sex():
    adata = with_sexes(0, [False] * 6, n_sites=4000)
    for layer in ("methylated", "total"):
        adata.layers[layer][0, 10:] = 0
    flagged(adata)
    assert list(adata.obs["check_sex"].cat.codes) == [-1, 0, 0, 0, 0, 0]


def test_a_fit_mentions_a_genome_wide_shift_unless_it_adjusts_for_it(caplog):
    adata = unconverted(0, (0, 0), shift=-0.5, n_sites=4000)
    fit_a_few(adata, adjust_global=True)
    assert "whole genome" not in caplog.text
    fit_a_few(adata)
    assert "across the whole genome" in caplog.text


def test_checks_are_the_same_for_lazy_and_reordered_samples_and_come_back_from_a_file(tmp_path):
    adata = with_fault(0, "other group", n_sites=4000)
    adata[::-1].write_zarr(tmp_path / "cohort.zarr")
    lazy = scmist.io.read_store(tmp_path / "cohort.zarr")
    assert flagged(adata) == flagged(lazy)
    adata.write_h5ad(tmp_path / "checked.h5ad")
    one, other = (scmist.get.samples(x) for x in (anndata.read_h5ad(tmp_path / "checked.h5ad")[2:], lazy))
    pd.testing.assert_frame_equal(
        one.table.astype(object), other.table.loc[one.table.index].astype(object), check_index_type=False
    )


def test_too_little_to_compare_is_refused():
    with pytest.raises(ValueError, match="from 3 to 2,000 samples"):
        flagged(with_fault(0, sizes=1, n_sites=1000))
    with pytest.raises(ValueError, match="a few loci"):
        flagged(with_fault(0, n_sites=300))


@given(st.integers(0, 1000))
def test_associations_and_correlations_agree_with_scipy_and_pandas(seed):
    values, groups = np.random.default_rng(seed).random((12, 3)), np.arange(12) % 3
    pvalues = association(values, np.eye(3)[groups], np.empty((12, 0)))[1]
    np.testing.assert_allclose(pvalues, f_oneway(*(values[groups == g] for g in range(3))).pvalue)
    values[[0, 5], [0, 1]] = np.nan
    np.testing.assert_allclose(_correlations(values), pd.DataFrame(values).corr(), atol=1e-9)


def test_two_shallow_libraries_of_one_dna_are_found_as_duplicates():
    adata = with_fault(0, "duplicate", sizes=4, depth=4, n_sites=60_000)
    scmist.tl.check_samples(adata, "group", n_jobs=1, progress=False)
    assert list(adata.obs["check_status"]) == ["duplicate"] * 2 + ["ok"] * 6
