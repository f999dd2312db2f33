"""Data that the model does not expect. Each adjustment to the test is shown to be needed, by turning it off."""

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from scipy import stats
from scipy.ndimage import gaussian_filter1d
from scipy.special import expit

import scmist
from scmist._dmcfb.model import comparison, own_effects, reads, spread, survey, tests
from scmist._dmcfb.model.basis import Basis
from scmist._dmcfb.model.residuals import Residuals
from scmist._stats.dispersion import VarianceMixture
from scmist.datasets import simulate_cohort
from scmist.get import dmc_table, dmr_table


def sites_of(adata, **options):
    scmist.tl.dmcfb(adata, "group", n_jobs=1, progress=False, **options)
    return dmc_table(adata)


def cohort_of(methylated, total, sizes, width=1):
    start = 1000 * np.arange(total.shape[1]) if width > 1 else 40 * np.arange(total.shape[1])
    return AnnData(
        obs=pd.DataFrame({"group": np.repeat(["a", "b"], sizes)}).rename(index="s{:03}".format),
        var=pd.DataFrame({"chrom": "chr1", "start": start, "end": start + width}).rename(index=str),
        layers={"methylated": methylated, "total": total},
    )


def drawn(level, sizes, depth=25, **options):
    rng = np.random.default_rng(0)
    total = rng.poisson(depth, level.shape)
    return cohort_of(rng.binomial(total, level), total, sizes, **options)


def moderate_with(monkeypatch, change):
    moderate = spread.SpreadPrior.moderate
    monkeypatch.setattr(
        spread.SpreadPrior, "moderate", lambda prior, found, *rest: moderate(prior, change(found), *rest)
    )


def rare_molecules(sizes, n_targets):
    """Targets of ten sites. Most samples have no methylated read in one, and a few are methylated throughout."""
    rng = np.random.default_rng(1)
    return drawn(np.where(rng.random((sum(sizes), n_targets)) < 0.06, 0.5, 0).repeat(10, axis=1), sizes)


def test_a_small_group_that_agrees_by_chance_is_not_called(monkeypatch):
    adata = rare_molecules([200, 20], 150)
    assert (sites_of(adata)["pvalue"] < 0.01).mean() < 0.015
    moderate_with(monkeypatch, lambda found: found._replace(pooled_spread=found.spread))
    assert (sites_of(adata)["pvalue"] < 0.01).mean() > 0.04


@pytest.mark.parametrize("stretch", [30, 200])
def test_a_small_group_that_is_noisy_in_places_is_not_called(monkeypatch, stretch):
    field = gaussian_filter1d(np.random.default_rng(1).normal(size=(34, 6000)), 6) * 4.6
    noisy = np.outer(np.arange(34) >= 30, np.arange(6000) // stretch % 10 == 0)
    adata = drawn(expit(field * np.where(noisy, 1.0, 0.2)), [30, 4])
    assert (sites_of(adata)["qvalue"] < 0.05).sum() <= 5
    moderate_with(monkeypatch, lambda found: found._replace(spread=found.pooled_spread, df=32 + 0 * found.df))
    assert (sites_of(adata)["qvalue"] < 0.05).sum() > 30


def test_one_sample_against_many_has_the_tails_of_one_sample(monkeypatch):
    adata = rare_molecules([30, 1], 300)
    assert (sites_of(adata)["qvalue"] < 0.05).sum() <= 1
    moderate_with(monkeypatch, lambda found: found._replace(imbalance=0 * found.imbalance))
    assert (sites_of(adata)["qvalue"] < 0.05).sum() > 10


def test_one_read_against_fifty_is_no_finding(monkeypatch):
    adata = drawn(np.full((8, 2000), 0.3), [4, 4])
    adata.layers["total"][:, 1000], adata.layers["methylated"][:, 1000] = [20, 30, 0, 0, 1, 0, 0, 0], np.arange(8) == 4
    adata.var["chrom"] = np.where(np.arange(2000) == 1000, "chr2", "chr1")
    assert sites_of(adata)["pvalue"].iloc[1000] > stats.fisher_exact([[0, 50], [1, 0]]).pvalue / 4
    monkeypatch.setattr(spread, "without_skew", lambda t, _: t)
    assert sites_of(adata)["pvalue"].iloc[1000] < 1e-3


def test_a_few_methylated_sites_have_a_spread_of_their_own(monkeypatch):
    field = gaussian_filter1d(np.random.default_rng(1).normal(size=(8, 12_000)), 6) * 4.6
    on = np.arange(12_000) // 40 % 8 == 0
    adata = drawn(expit(np.where(on, 1 + 0.6 * field, -4)), [4, 4], depth=100)
    assert (sites_of(adata, sample_scale=0.1)["pvalue"][on] < 0.05).mean() < 0.085
    monkeypatch.setattr(spread, "BANDS", np.array([]))
    assert (sites_of(adata, sample_scale=0.1)["pvalue"][on] < 0.05).mean() > 0.1


def test_a_site_whose_reads_all_agree_shows_no_difference_and_breaks_no_region():
    level = np.full((8, 300), 0.2)
    level[4:, 100:200], level[:, 150] = 0.7, 0
    adata = drawn(level, [4, 4])
    assert sites_of(adata)["pvalue"].iloc[150] == 1
    scmist.tl.dmrs(adata)
    assert dmr_table(adata)["n_sites"][0] == pytest.approx(100, abs=2)


def test_duplicates_are_recognised_and_weighing_them_finds_more(monkeypatch):
    adata = simulate_cohort(6000, 10, depth=3, duplication=30, effect=(0.15, 0.25), region_sites=(60, 120))
    changed, sites = adata.var["true_region"] >= 0, sites_of(adata)
    assert adata.uns["dmcfb"]["parameters"]["duplication"] == pytest.approx(45, rel=0.5)
    assert (sites["pvalue"][~changed] < 0.05).mean() < 0.07
    monkeypatch.setattr(reads, "DUPLICATIONS", np.ones(1))
    assert sites["z"][changed].abs().mean() > sites_of(adata)["z"][changed].abs().mean()


def test_sites_that_are_read_on_the_same_molecules_count_once():
    rng = np.random.default_rng(0)
    total = rng.poisson(rng.choice([3, 40], (12, 600)))
    adata = cohort_of(rng.binomial(total, 0.4).repeat(8, axis=1), total.repeat(8, axis=1), [6, 6])
    assert sites_of(adata)["credible"].mean() < 0.08
    assert adata.uns["dmcfb"]["parameters"]["sharing"] > 3


def test_a_shallower_library_is_no_less_methylated():
    rng = np.random.default_rng(0)
    level = expit(1 + gaussian_filter1d(rng.normal(size=(60, 3000)), 6) * 2)
    depth = np.repeat([30, 10], 30)[:, None] * rng.gamma(6, 1 / 6, 3000)
    methylated = rng.poisson(depth * level)
    sites = sites_of(cohort_of(methylated, methylated + rng.poisson(0.5 * depth * (1 - level)), [30, 30]))
    assert (sites["pvalue"] < 0.05).mean() < 0.07
    assert sites["difference"].mean() == pytest.approx(0, abs=0.004)


@pytest.mark.parametrize("size", [0.4, 0.9])
def test_a_change_at_one_site_is_found_there_at_its_size_and_is_no_region(size, monkeypatch):
    changed = np.arange(4000) % 100 == 50
    adata = drawn(np.where(changed, 0.95 - size * np.repeat([0, 1], 6)[:, None], 0.7), [6, 6], depth=30)
    sites = sites_of(adata)
    called = sites["qvalue"] < 0.05
    assert called[changed].mean() > 0.9
    assert called[np.roll(changed, 1) | np.roll(changed, -1)].mean() < 0.03
    assert sites["difference"][changed].mean() == pytest.approx(-size, abs=0.04)
    assert adata.var["dmcfb_alone"][changed].mean() > 0.9
    assert len(dmr_table(scmist.tl.dmrs(adata, copy=True), max_qvalue=0.05)) <= 1
    monkeypatch.setattr(own_effects, "OWN_EFFECT_RATE", 1e-300)
    assert sites_of(adata)["difference"][changed].mean() > -size / 2


def test_a_footprint_of_three_sites_is_a_region(monkeypatch):
    adata = simulate_cohort(6000, region_sites=(3, 3), n_regions=30, effect=(0.4, 0.5), depth=30)
    counts = []
    for cost in (own_effects.COMPANION_COST, np.inf):
        monkeypatch.setattr(own_effects, "COMPANION_COST", cost)
        sites_of(adata)
        counts.append(len(dmr_table(scmist.tl.dmrs(adata, copy=True), max_qvalue=0.05)))
    assert counts[0] >= 20 > 10 > counts[1]


def test_a_second_look_does_not_add_to_the_smallest_pvalues(monkeypatch):
    adata = drawn(np.full((12, 60_000), 0.5), [6, 6])

    def share_of_expected():
        small = (sites_of(adata)["pvalue"] < 3e-4) & adata.var["dmcfb_alone"]
        return small.mean() / 3e-4

    assert share_of_expected() < 0.4
    monkeypatch.setattr(tests, "SECOND_LOOK", 1.0)
    assert share_of_expected() > 0.4


def test_calls_stop_at_the_edges_of_a_region(monkeypatch):
    changed = np.arange(4000) % 200 // 20 == 5
    adata = drawn(0.3 + 0.2 * np.outer(np.arange(12) >= 6, changed), [6, 6])
    called = sites_of(adata)["qvalue"] < 0.05
    assert called[changed].mean() > 0.95
    assert changed[called].mean() > 0.88
    monkeypatch.setattr(tests, "within_edges", lambda z, *_: z)
    assert changed[sites_of(adata)["qvalue"] < 0.05].mean() < 0.8


@pytest.mark.parametrize("levels", [(0.3, 0.6), (0, 0.95)], ids=["an insect's gene", "all or none"])
def test_a_change_does_not_run_on_into_unmethylated_sites(levels):
    changed = np.arange(4000) % 200 // 25 == 4
    called = sites_of(drawn(0.008 + np.outer(np.repeat(levels, 5), changed), [5, 5]))["qvalue"] < 0.05
    assert called[changed].mean() > 0.95
    assert changed[called].mean() > 0.9


def test_a_weak_change_is_called_up_to_its_edge_with_a_strong_one():
    site = np.arange(4000) % 200
    change = np.select([site // 20 == 4, site // 20 == 5], [0.5, 0.17])
    called = sites_of(drawn(0.3 + np.outer(np.arange(12) >= 6, change), [6, 6]))["qvalue"] < 0.05
    assert called[(site >= 100) & (site < 110)].mean() > 0.9


def test_a_tile_lends_nothing_to_its_neighbours():
    rng, changed = np.random.default_rng(1), np.arange(2000) % 20 == 0
    level = expit(rng.normal(0, 1, 2000) + 1.2 * np.outer(np.arange(8) >= 4, changed) + rng.normal(0, 0.15, (8, 2000)))
    called = sites_of(drawn(level, [4, 4], depth=300, width=1000))["qvalue"] < 0.05
    assert called[changed].mean() > 0.95
    assert changed[called].mean() > 0.9


def smooth(n_samples, n_sites, seed=1):
    return gaussian_filter1d(np.random.default_rng(seed).normal(size=(n_samples, n_sites)), 6) * 4.6


def with_one_kind_of_place(monkeypatch):
    monkeypatch.setattr(VarianceMixture, "chance_variable", lambda _, variance, df: 0 * variance)


def test_a_noisy_sample_is_weighed_down_and_named(monkeypatch, caplog):
    changed, own = np.arange(6000) % 300 < 25, 0.3 * smooth(8, 6000) * np.array([1] * 7 + [5])[:, None]
    adata = drawn(expit(own + 1.2 * np.outer(np.arange(8) >= 4, changed)), [4, 4])
    truth, sites = changed * (expit(1.2) - 0.5), sites_of(adata)
    assert (sites["qvalue"][changed] < 0.05).mean() > 0.8
    assert adata.obs["dmcfb_status"].tolist() == ["ok"] * 7 + ["weighed down"]
    assert "weighed down: 's007'" in caplog.text
    monkeypatch.setattr(survey, "unshared_variances", lambda *_: 1)
    unweighted = sites_of(adata)
    assert (unweighted["qvalue"][changed] < 0.05).mean() < 0.5
    assert (sites["difference"] - truth).std() < 0.85 * (unweighted["difference"] - truth).std()


def test_tumours_of_unequal_purity_keep_their_mean_difference():
    changed, purity = np.arange(6000) % 300 < 25, np.r_[np.zeros(8), np.linspace(0.2, 0.95, 6)][:, None]
    normal, tumour = expit(0.2 * smooth(14, 6000)), expit(2 * changed + smooth(14, 6000, seed=2))
    levels = (1 - purity) * normal + purity * tumour
    truth = levels[8:].mean(axis=0) - levels[:8].mean(axis=0)
    assert sites_of(drawn(levels, [8, 6]))["difference"][changed].mean() > 0.8 * truth[changed].mean()


def test_a_sample_beside_two_near_twins_is_no_outlier():
    adata = drawn(expit(0.7 * smooth(4, 6000)[[0, 0, 1, 2, 2, 3]] + 0.2 * smooth(6, 6000, seed=2)), [3, 3])
    assert (sites_of(adata)["qvalue"] < 0.05).mean() < 0.02
    assert (adata.obs["dmcfb_status"] == "ok").all()


def test_one_sample_against_one_finds_large_changes():
    changed = np.arange(6000) % 300 < 25
    adata = drawn(expit(0.3 * smooth(2, 6000) + 2 * np.outer([0, 1], changed)), [1, 1])
    assert (sites_of(adata)["qvalue"][changed] < 0.05).mean() > 0.5


@pytest.mark.parametrize("sizes", [[5, 3], [6, 2], [7, 1]])
@pytest.mark.parametrize("cause", ["varies more", "differs"])
def test_a_group_that_varies_more_or_differs_everywhere_has_no_bad_sample(sizes, cause):
    extra = smooth(8 if cause == "varies more" else 1, 3000, seed=2) * (np.arange(8) >= sizes[0])[:, None]
    adata = drawn(expit(0.3 * smooth(8, 3000) + extra), sizes)
    called = sites_of(adata)["qvalue"] < 0.05
    assert (adata.obs["dmcfb_status"] == "ok").all()
    assert called.mean() > 0.2 or cause == "varies more"


def test_a_hidden_batch_is_not_taken_for_noise():
    batch = np.array([0, 0, 0, 1, 0, 1, 1, 1])[:, None]
    adata = drawn(expit(0.2 * smooth(8, 3000) + batch * smooth(1, 3000, seed=2)), [4, 4])
    assert (sites_of(adata)["qvalue"] < 0.05).sum() == 0
    assert adata.obs["dmcfb_weight"].min() > 0.6


def with_domains(size, n_sites):
    """Individuals differ by one logit in every eighth domain of 400 sites."""
    domain = np.arange(n_sites) // 400
    offsets = np.random.default_rng(3).normal(size=(2 * size, domain[-1] + 1))[:, domain]
    return domain % 8 == 0, 0.25 * smooth(2 * size, n_sites) + offsets * (domain % 8 == 0)


def test_variable_domains_are_not_called_and_have_wide_intervals(monkeypatch):
    inside, logits = with_domains(3, 64_000)
    adata = drawn(expit(logits), [3, 3])
    sites = sites_of(adata)[inside]
    assert (sites["pvalue"] < 0.05).mean() < 0.09
    assert sites["credible"].mean() < 0.09
    with_one_kind_of_place(monkeypatch)
    assert (sites_of(adata)["pvalue"][inside] < 0.05).mean() > 0.12


def test_the_only_variable_domain_does_not_vouch_for_its_own_variance(monkeypatch):
    inside, logits = with_domains(3, 3200)
    adata = drawn(expit(logits + 2 * np.outer(np.repeat([-1, 1], 3), inside)), [3, 3])
    z = sites_of(adata)["z"][inside].median()
    monkeypatch.setattr(spread, "VARIABLE_DF", 1e9)
    assert sites_of(adata)["z"][inside].median() > 1.03 * z


def test_variable_domains_hide_neither_regions_nor_blocks_elsewhere(monkeypatch):
    logits, site = with_domains(2, 12_800)[1], np.arange(12_800) % 3200
    regions, blocks = (site > 400) & (site % 400 // 25 == 8), site // 400 == 4
    adata = drawn(expit(logits + 1.2 * np.outer([0, 0, 1, 1], regions | blocks)), [2, 2])
    called = sites_of(adata)["qvalue"] < 0.05
    assert called[regions].mean() > 0.65
    assert called[blocks].mean() > 0.65
    monkeypatch.setattr(spread.SpreadPrior, "chance_in_domain", spread.SpreadPrior.chance_variable)
    assert (sites_of(adata)["qvalue"][regions] < 0.05).mean() < called[regions].mean()
    monkeypatch.setattr(comparison, "DOMAIN_REACH", 0.01)
    assert (sites_of(adata)["qvalue"][regions] < 0.05).mean() < 0.5


def test_genotypes_that_go_with_the_groups_by_chance_are_no_finding(monkeypatch):
    rng = np.random.default_rng(1)
    lost = rng.binomial(2, 0.3, (6, 20_000)) / 2 * (np.arange(20_000) % 50 == 0)
    lost[:, 1000:6000:1000] = np.repeat([0, 1], 3)[:, None]
    adata = drawn(0.85 * (1 - lost), [3, 3], depth=40)
    assert (sites_of(adata)["qvalue"] < 0.05).sum() == 0
    monkeypatch.setattr(spread.SpreadPrior, "chance_variant", spread.SpreadPrior.chance_variable)
    assert (sites_of(adata)["qvalue"] < 0.05).sum() > 0


def test_a_change_at_one_site_is_found_among_variants():
    site, rng = np.arange(8000) % 100, np.random.default_rng(1)
    lost = (rng.binomial(2, 0.3, (12, 8000)) * (site % 50 == 0) + np.outer(np.arange(12) >= 6, site == 25)) / 2
    assert (sites_of(drawn(0.95 * (1 - lost), [6, 6], depth=40))["qvalue"][site == 25] < 0.05).mean() > 0.9


def test_a_sample_that_is_read_only_at_a_windows_edge_counts_for_little():
    information = np.column_stack([np.ones(21), np.arange(21) == 0])
    basis = Basis.along(np.full(21, 50.0), 6, 5000)
    windows = comparison.Responses.in_windows(Residuals(information, information, np.full(21, 0.5)), basis)
    assert windows.information[10, 1] ** 2 / windows.noise[10, 1] < 0.1


def test_qvalues_are_benjamini_and_hochbergs():
    adata = simulate_cohort(2000, missing=0)
    sites = sites_of(adata).dropna()
    for qvalue in (sites["qvalue"], adata.var["dmcfb_qvalue"].dropna()):
        np.testing.assert_allclose(qvalue, stats.false_discovery_control(sites["pvalue"]), rtol=1e-4)
