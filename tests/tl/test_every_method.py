"""What mist, DMCFB and the scan have in common."""

import signal
import threading
from math import comb

import anndata
import numpy as np
import pytest

from scmist import get, pp, tl
from scmist._core import runner
from scmist.datasets import simulate_cohort, simulate_genome, simulate_trajectory


@pytest.fixture(scope="module")
def cohort():
    return simulate_cohort(1500)


@pytest.fixture(scope="module")
def sites():
    return simulate_genome(300, 20_000)


def test_two_against_two_have_two_shuffles_and_each_runs_once(cohort, caplog):
    few = cohort[cohort.obs.groupby("group", observed=True).head(2).index[:4]].copy()
    tl.dmcfb(few, "group")
    check = tl.null_check(few, n_shuffles=10)
    assert len(check) == check.attrs["n_distinct"] == 2
    assert "Only 2 distinct shuffles" in caplog.text
    few.obs["batch"] = ["a", "b", "a", "b"]
    tl.dmcfb(few, "group", covariates="batch")
    assert tl.null_check(few).attrs["n_distinct"] == 1


def test_null_check_serves_regions_of_cohorts(cohort):
    fitted = tl.dmcfb(cohort, "group", covariates="age", copy=True)
    tl.dmrs(fitted)
    tl.dmrs(fitted, get.dmr_table(fitted).head(4)[["chrom", "start", "end"]], key_added="given")
    assert len(get.dmr_table(fitted, key="given", max_qvalue=0.05)) > 0
    found, given = (tl.null_check(fitted, key=key, n_shuffles=3) for key in ("dmrs", "given"))
    assert found["n_calls"].median() == given["n_calls"].median() == 0
    assert set(given["n_tested"]) == {4}
    assert found.attrs["n_distinct"] == comb(12, 6) / 2 - 1


def test_null_check_and_info_serve_the_scan(sites):
    scanned = tl.scan(sites, "pseudotime", mask_obs=np.arange(sites.n_obs) > 0, copy=True)
    assert len(get.dmr_table(scanned, max_qvalue=0.05)) > 0
    assert tl.null_check(scanned, n_shuffles=3)["n_calls"].median() == 0
    info = get.info(scanned)
    assert (info.tool, info.pseudotime_key, info.relative) == ("scan", "pseudotime", True)
    assert info.flagged.to_dict() == {sites.obs_names[0]: "not selected"}


def test_those_left_out_are_named(cohort):
    cells, samples = simulate_trajectory(100, 3, n_groups=2), cohort.copy()
    cells.obs.loc[cells.obs_names[1], "pseudotime"] = cells.obs.loc[cells.obs_names[2], "group"] = np.nan
    tl.mist(cells, "pseudotime", groupby="group", mask_obs=np.arange(100) > 0)
    assert cells.obs["mist_status"][:4].tolist() == ["not selected", "no pseudotime", "no group", "ok"]
    samples.obs.loc[samples.obs_names[3], "group"] = np.nan
    tl.dmcfb(samples, "group")
    tl.dmrs(samples)
    assert get.info(samples, key="dmrs").flagged.to_dict() == {samples.obs_names[3]: "no group"}


def test_halves_fitted_with_other_references_are_not_read_under_one_label(cohort):
    groups = cohort.obs["group"].cat.categories
    halves = [tl.dmcfb(cohort[:, i::2], "group", reference=groups[i], copy=True) for i in range(2)]
    joined = anndata.concat(halves, axis=1, merge="first", uns_merge="first")
    with pytest.raises(ValueError, match="mislabelled"):
        get.dmc_table(joined)
    assert get.dmc_table(joined[:, : halves[0].n_vars]).equals(get.dmc_table(halves[0]))


def test_halves_fitted_on_other_clocks_are_not_read_on_one():
    cells = simulate_trajectory(100, 4)
    cells.obs["days"] = 5 + 10 * cells.obs["pseudotime"]
    halves = [tl.mist(cells[:, i::2], key, copy=True) for i, key in enumerate(["pseudotime", "days"])]
    for half in halves:
        tl.dm_score(half)
    joined = anndata.concat(halves, axis=1, merge="first", uns_merge="first")
    for read in (get.curves, lambda data: get.dm_table(data, key="dm_score")):
        with pytest.raises(ValueError, match="mislabelled"):
            read(joined)


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
def test_a_site_that_occurs_twice_is_refused(cohort, sites):
    for data, run in (
        (cohort, lambda data: tl.dmcfb(data, "group")),
        (sites, lambda data: tl.scan(data, "pseudotime")),
        (sites, lambda data: pp.count_regions(data, data.var.iloc[:5])),
    ):
        twice = data[:, [*range(300), 7]].copy()
        with pytest.raises(ValueError, match="more than once"):
            run(twice)
        twice.var["chrom"] = [*twice.var["chrom"][:-1], twice.var["chrom"].iloc[-1].removeprefix("chr")]
        with pytest.raises(ValueError, match="two ways"):
            run(twice)


def test_endless_requests_are_refused(cohort):
    with pytest.raises(ValueError, match="100,000"):
        tl.dmcfb(cohort, "group", method="exact", n_draws=10**10)
    with pytest.raises(ValueError, match="1,000"):
        tl.null_check(tl.dmcfb(cohort, "group", copy=True), n_shuffles=10**10)


@pytest.mark.parametrize("module", ["_dmcfb", "_mist"])
@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_ends_a_sampler_in_the_middle_of_a_block(cohort, monkeypatch, module):
    started, stopped = threading.Event(), threading.Event()

    def interrupting():
        if not started.is_set():
            started.set()
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        try:
            runner.stop_if_cancelled()
        except BaseException:
            stopped.set()
            raise

    monkeypatch.setattr(f"scmist.{module}.model.gibbs.stop_if_cancelled", interrupting)
    options = {"method": "exact", "n_draws": 10_000, "n_jobs": 1}
    fit, data, key = (
        (tl.dmcfb, cohort, "group") if module == "_dmcfb" else (tl.mist, simulate_trajectory(100, 1), "pseudotime")
    )
    with pytest.raises(KeyboardInterrupt):
        fit(data, key, **options)
    assert stopped.wait(30)
    assert not {"mist", "dmcfb"} & set(data.uns)
