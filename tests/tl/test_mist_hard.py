"""mist and its lags on cells that are odd, few, unevenly sequenced or clustered."""

import numpy as np
import pytest
from scipy.stats import false_discovery_control
from simulators import cells

from scmist import get, pp, tl
from scmist.datasets import simulate_genome, simulate_trajectory

QUICK = {"n_draws": 10, "n_warmup": 0, "n_chains": 1}


def rates(adata, **options):
    """Fit, and return the share of nulls below 0.05, the sensitivity and the number of false calls."""
    tl.mist(adata, "pseudotime", **QUICK, **options)
    var = adata.var.query("mist_status == 'ok'")
    np.testing.assert_allclose(var["mist_qvalue"], false_discovery_control(var["mist_pvalue"]))
    null, called = ~var["true_change"], var["mist_qvalue"] < 0.05
    return (var["mist_pvalue"][null] < 0.05).mean(), called[~null].mean(), called[null].sum()


def test_all_or_none_cells_are_named_and_count_as_one_call():
    adata = cells.all_or_none_end(0, 500, changing=0.2)
    _, sensitivity, n_false = rates(adata)
    odd = adata.obs["odd"] > 0
    assert (adata.obs["mist_status"] == "weighed down").equals(odd)
    assert adata.obs["mist_rho"][odd].mean() == pytest.approx(0.99, abs=0.06)
    assert np.median(adata.varm["mist_rho"][:, 0, -1]) == pytest.approx(0.02, abs=0.01)
    assert sensitivity > 0.7
    assert n_false <= 7
    assert tl.null_check(adata, n_shuffles=1)["n_calls"].item() == 0


def test_thirty_calls_have_their_level_and_power():
    null, sensitivity, n_false = rates(cells.few_calls(0))
    assert 0.028 < null < 0.06
    assert sensitivity > 0.55
    assert n_false <= 10
    assert rates(cells.few_calls(0, n_calls=20))[1] > 0.25


def test_the_bias_of_depth_is_no_change(caplog):
    adata = cells.biased_depth(0, 400)
    null, sensitivity, _ = rates(adata)
    assert "Depth goes with pseudotime" in caplog.text
    assert "genome-wide level" not in caplog.text
    assert null < 0.08
    assert sensitivity > 0.5
    assert "mist_effects" not in adata.varm


def test_depth_that_biases_nothing_is_left_alone():
    adata = cells.biased_depth(0, 100, loss=0)
    rates(adata)
    assert "mist_depth_shift" not in adata.obs
    assert (adata.obs["mist_weight"] > 0.9).all()


def test_poor_libraries_are_no_bias_of_depth():
    adata = cells.poor_libraries(0)
    null, _, n_false = rates(adata)
    assert "mist_depth_shift" not in adata.obs
    assert null < 0.09
    assert n_false <= 1


@pytest.mark.parametrize("link", [0, 0.6])
def test_dense_cpgs_with_a_level_of_their_own_are_no_change_whether_or_not_deep_cells_are_higher(link):
    adata = cells.dense_cpgs(0, link=link)
    null, _, n_false = rates(adata)
    assert adata.obs["mist_depth_shift"].corr(adata.obs["pseudotime"]) < -0.9
    assert null < 0.12  # Without the shift, a quarter.
    assert n_false <= 1


@pytest.mark.parametrize(("sizes", "clarity", "sharpness"), [((6, 5, 1), 2.5, 1), ((5, 3, 2), 1.8, 6)])
def test_a_lineage_keeps_its_cells_under_unsure_fates_and_under_too_sure_ones(sizes, clarity, sharpness):
    adata = cells.small_lineage(0, sizes=sizes, clarity=clarity)
    odds = adata.obsm["fates"] ** sharpness
    adata.obsm["fates"] = odds.div(odds.sum(axis=1), axis=0)
    rates(adata, lineage_key="fates")
    assert (adata.obs["mist_status"] == "outlier").sum() <= 2


@pytest.mark.parametrize("n_strangers", [60, 200])
def test_cells_of_another_type_are_left_out_of_lineages(n_strangers):
    adata = cells.strangers(0, n_strangers=n_strangers)
    null, sensitivity, _ = rates(adata, lineage_key="fates")
    left_out, stranger = adata.obs["mist_status"] == "outlier", adata.obs["stranger"] > 0
    assert left_out[stranger].mean() > 0.9
    assert left_out[~stranger].sum() < 10
    assert adata.obs["mist_time"].isna().equals(left_out)
    assert null < 0.08
    assert sensitivity > 0.7


def test_few_noisy_donors_make_no_offset():
    adata = cells.noisy_donors(0, 250)
    rates(adata, groupby="group", sample_key="donor")
    assert (adata.var["mist_offset_qvalue"] < 0.05).sum() <= 2


@pytest.mark.parametrize(
    ("sd", "options", "warns"), [(0.15, {}, True), (0, {}, False), (0.15, {"sample_key": "plate"}, False)]
)
def test_plates_are_named_unless_the_fit_knows_them(caplog, sd, options, warns):
    rates(cells.plates(0, 100, sd), **options)
    assert ("sample_key='plate'" in caplog.text) == warns
    assert "well" not in caplog.text


def test_columns_of_any_kind_do_not_stop_the_search_for_plates(caplog):
    adata = cells.plates(0, 60)
    adata.obs["bytes"], adata.obs["swapped"] = b"\xff", np.zeros(adata.n_obs, ">i4")
    adata.obs.insert(0, "well", 0, allow_duplicates=True)
    rates(adata)
    assert "sample_key='plate'" in caplog.text


@pytest.fixture(scope="module", params=[0, 2, -2], ids="drift {}".format)
def losses(request):
    """Return a genome's drift, and the counts over its regions that lose methylation."""
    sites = simulate_genome(500, 60_000, drift=request.param)
    tl.scan(sites, "pseudotime")
    found = get.dmr_table(sites).query("qvalue < 0.2 and difference < 0")
    return request.param, pp.count_regions(sites, found[["chrom", "start", "end"]] if request.param else found)


def test_regions_chosen_for_a_loss_keep_it_and_get_the_genomes_drift(losses, caplog):
    drift, adata = losses
    tl.mist(adata, "pseudotime", **QUICK)
    assert ("genome-wide level moves" in caplog.text) == bool(drift)
    assert "too small" in caplog.text
    assert "too small" in get.dm_table(adata).attrs["caveat"] == get.info(adata).caveat
    tl.mist(adata, "pseudotime", adjust_global=True)
    assert (adata.var["mist_change"] < 0).mean() > 0.8
    assert (adata.var["mist_qvalue"] < 0.05).mean() > 0.6
    assert np.median(adata.varm["mist_effects"]) == pytest.approx(1, abs=0.25)


def test_features_that_stand_for_the_genome_give_its_level_themselves():
    adata = simulate_trajectory(400, 200, changing=0.3, effect=(0.5, 1), drift=1)
    alone = tl.mist(adata, "pseudotime", adjust_global=True, copy=True, **QUICK)
    adata.obs["global_level"] = adata.layers["methylated"].sum(axis=1) / adata.layers["total"].sum(axis=1)
    tl.mist(adata, "pseudotime", adjust_global=True, **QUICK)
    np.testing.assert_array_equal(adata.var["mist_pvalue"], alone.var["mist_pvalue"])


def test_steady_features_stay_steady_while_the_genome_drifts(caplog):
    adata = cells.plates(0, 100, sd=0)
    adata.obs["global_level"] = 0.3 + 0.1 * adata.obs["pseudotime"].clip(0)
    assert rates(adata)[2] == rates(adata, adjust_global=True)[2] == 0
    assert "genome-wide level" not in caplog.text


def test_a_loss_that_the_genome_lacks_is_kept_in_regions_of_unknown_origin(caplog):
    adata = cells.biased_depth(0, 100, changing=1, loss=0)
    adata.obs["global_level"] = np.random.default_rng(0).uniform(0.7, 0.72, adata.n_obs)
    for options in {}, {"adjust_global": True}:
        tl.mist(adata, "pseudotime", **QUICK, **options)
        assert (adata.var["mist_qvalue"] < 0.05).mean() > 0.8
    assert "genome-wide level moves" not in caplog.text


def lags(mdata, **options):
    tl.mist(mdata, "pseudotime", modality="met", **options)
    tl.lead_lag(mdata)
    return mdata["met"].var


@pytest.mark.parametrize(("gap", "most"), [(0.25, 0.25), (0.3, 0.08)])
def test_two_steps_get_no_lag(gap, most):
    assert (lags(cells.paired(0, 100, gap=gap))["lead_lag_status"] == "ok").mean() < most


@pytest.mark.parametrize("lead", [0, 0.1])
def test_a_noisy_clock_is_no_lag_and_hides_no_lead(lead):
    timed = lags(cells.paired(1, 100, noise=0.1, lead=lead)).query("lead_lag_status == 'ok'")
    assert timed["lead_lag_time"].mean() == pytest.approx(lead, abs=0.02)
    assert timed["true_lag"].between(timed["lead_lag_lower"], timed["lead_lag_upper"]).mean() > 0.9


def test_a_noisy_clock_is_corrected_by_rank_too_however_far_the_last_cells_lie(caplog):
    mdata = cells.paired(1, 100, noise=0.1)
    time = mdata["met"].obs["pseudotime"]
    mdata["met"].obs["pseudotime"] = time + 3 * (time > time.quantile(0.995))
    timed = lags(mdata, rank=True).query("lead_lag_status == 'ok'")
    assert timed["lead_lag_time"].mean() == pytest.approx(0, abs=0.025)
    assert "fits one modality more closely" in caplog.text


def test_each_group_has_a_clock_of_its_own():
    noisy = np.arange(3000) % 2 > 0
    mdata = cells.paired(1, 60, noise=0.12 * noisy, n_cells=3000)
    mdata["met"].obs["group"] = np.where(noisy, "noisy", "exact")
    lags(mdata, groupby="group")
    table = get.lead_lag_table(mdata, modality="met").query("status == 'ok'")
    assert table.groupby("group", observed=True)["lag"].mean().to_numpy() == pytest.approx([0, 0], abs=0.025)
    assert (table["pvalue"] < 0.05).mean() < 0.1


def test_methylation_that_scatters_about_an_exact_pseudotime_is_no_lag():
    timed = lags(cells.paired(1, 100, noise=0.1, exact=True)).query("lead_lag_status == 'ok'")
    assert (timed["lead_lag_pvalue"] < 0.05).mean() < 0.1
    assert (timed["lead_lag_lower"] * timed["lead_lag_upper"] > 0).equals(timed["lead_lag_pvalue"] < 0.05)


def test_a_time_course_is_not_corrected():
    mdata = cells.paired(1, 60, noise=0.1, exact=True)
    mdata["met"].obs["pseudotime"] = mdata["met"].obs["pseudotime"].round(1)
    lags(mdata)
    assert not mdata["met"].uns["lead_lag_record"]["clock_corrected"]
