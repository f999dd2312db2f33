import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

import scmist


def public_cohort(folder):
    methylated, total = (pd.read_csv(folder / f"{name}.tsv.gz", sep="\t") for name in ("meth", "total"))
    obs = pd.read_csv(folder / "samples.tsv", sep="\t", index_col="sample")
    var = pd.DataFrame({"chrom": total["chrom"], "start": total["pos"] - 1, "end": total["pos"]}).rename(index=str)
    layers = {"methylated": methylated[obs.index].to_numpy().T, "total": total[obs.index].to_numpy().T}
    return AnnData(obs=obs, var=var, layers=layers)


def assert_found(adata, contrast, chrom, start, end, raw_difference):
    sites = scmist.get.dmc_table(adata, contrast=contrast).query("chrom == @chrom and @start <= end <= @end")
    assert sites["difference"].mean() == pytest.approx(raw_difference, abs=0.06)
    regions = scmist.get.dmr_table(adata, contrast=contrast, max_qvalue=0.05)
    assert set(regions.query("chrom == @chrom and start < @end and end > @start")["direction"]) == {"hyper"}


def test_blk_promoter_is_unmethylated_in_b_cells(dataset_cache):
    adata = scmist.datasets.blk(cache_dir=dataset_cache)
    assert adata.shape == (3, 25_658)
    scmist.tl.dmcfb(adata, "cell_type", reference="B cell", n_jobs=1, progress=False)
    scmist.tl.dmrs(adata)
    assert_found(adata, "T cell vs B cell", "chr8", 11_350_500, 11_353_500, 0.86 - 0.15)
    assert_found(adata, "monocyte vs B cell", "chr8", 11_350_500, 11_353_500, 0.91 - 0.15)
    assert "No group has replicates" in scmist.get.dmr_table(adata).attrs["caveat"]


def test_leukaemia_is_higher_in_both_known_regions(real_data):
    adata = public_cohort(real_data / "apl")
    scmist.tl.dmcfb(adata, "group", reference="control", n_jobs=1, progress=False)
    scmist.tl.dmrs(adata)
    assert_found(adata, "APL vs control", "chr2", 46_126, 46_718, 0.39 - 0.05)
    assert_found(adata, "APL vs control", "chr1", 875_227, 875_470, 0.51 - 0.18)


def test_bank1_differs_between_cell_types_but_not_between_control_t_cells(real_data):
    adata = public_cohort(real_data / "bank1")
    scmist.tl.dmcfb(adata, "cell_type", reference="monocyte", covariates="RA", n_jobs=1, progress=False)
    far_end = scmist.get.dmc_table(adata).iloc[-10:].dropna()
    assert (far_end["qvalue"] < 0.05).all()
    assert (far_end["difference"] > 0).all()

    controls, rng = adata[(adata.obs["T_cell"] == 1) & (adata.obs["RA"] == 0)].copy(), np.random.default_rng(0)
    shares, calls = [], []
    for _ in range(30):
        controls.obs["half"] = rng.permutation(13) % 2
        scmist.tl.dmcfb(controls, "half", n_jobs=1, progress=False)
        shares.append((controls.var["dmcfb_pvalue"] < 0.05).mean())
        calls.append((controls.var["dmcfb_qvalue"] < 0.05).sum())
    assert 0.01 < np.mean(shares) < 0.1
    assert np.median(calls) == 0


def test_mice_change_with_their_ages_but_not_with_random_ones(real_data):
    adata = public_cohort(real_data / "ageing")
    scmist.tl.dmcfb(adata, design="~ age_months", n_jobs=1, progress=False)
    assert (adata.var["dmcfb_qvalue"] < 0.05).sum() > 1200
    check = scmist.tl.null_check(adata, n_shuffles=5, n_jobs=1, progress=False)
    assert check["false_positive_rate"].mean() < 0.07
    assert check["n_calls"].median() == 0


def test_real_samples_pass_the_checks_until_a_label_is_wrong(real_data):
    adata = public_cohort(real_data / "apl")
    scmist.tl.check_samples(adata, "group", n_jobs=1, progress=False)
    assert set(adata.obs["check_status"]) == {"ok"}
    adata.obs.loc["APL3", "group"] = "control"
    scmist.tl.check_samples(adata, "group", n_jobs=1, progress=False)
    assert list(adata.obs.query("check_status == 'other group'").index) == ["APL3"]
