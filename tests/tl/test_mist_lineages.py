import anndata as ad
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.special import expit

import scmist
from scmist.cli import main
from scmist.datasets import simulate_trajectory

ONLY_TESTS = {"n_draws": 10, "n_warmup": 0}
SWITCHES = {"shape": "sharp switch", "cells": "beta", "shared": 2, "depth": 8, "effect": (1.5, 2.5), "level": 0.5}


def simulated(n_cells=1000, n_features=40, **options):
    return simulate_trajectory(n_cells, n_features, **{"n_lineages": 3, "changing": 0.5} | SWITCHES | options)


def fit(adata, pseudotime_key="pseudotime", lineage_key="fates", **options):
    return scmist.tl.mist(
        adata, pseudotime_key, lineage_key=lineage_key, n_jobs=1, progress=False, copy=True, **options
    )


def against_truth(adata):
    """Return the curve of each cell's true lineage at its time, beside the true level."""
    some = adata[::5, adata.var["true_change"]]
    curves = scmist.get.curves(some, some.var_names, pseudotime=some.obs["pseudotime"])
    own = curves["group"].to_numpy() == np.resize(some.obs["true_lineage"].astype(str), len(curves))
    shape = some.n_vars, -1, some.n_obs
    picked = {
        name: np.where(own, curves[name], 0).reshape(shape).sum(axis=1).ravel() for name in ("level", "lower", "upper")
    }
    return pd.DataFrame(picked).assign(truth=np.asarray(some.layers["true_level"]).T.ravel())


def rmse(adata):
    table = against_truth(adata)
    return np.sqrt(((table["level"] - table["truth"]) ** 2).mean())


def with_fates(adata, fates):
    adata = adata.copy()
    adata.obsm["fates"] = fates
    return adata


@pytest.fixture(scope="module")
def data():
    return simulated()


@pytest.fixture(scope="module")
def fitted(data):
    return fit(data)


def test_curves_and_bands_follow_each_lineage(fitted):
    table = against_truth(fitted).dropna()
    assert rmse(fitted) < 0.04
    assert table["truth"].between(table["lower"], table["upper"]).mean() > 0.9


def test_the_departing_lineage_is_found_and_timed(fitted):
    var = fitted.var[fitted.var["true_change"]]
    assert (var["mist_qvalue"] < 0.05).mean() >= 0.9
    assert (var["mist_lineage"].astype(str) == var["true_lineage"].astype(str)).mean() >= 0.85
    assert (var["mist_fastest_time"] - var["true_time"]).abs().median() < 0.04


def test_only_pairs_with_the_departing_lineage_differ(fitted):
    changing = fitted[:, fitted.var["true_change"]]
    involved = np.array(
        [[own in pair for pair in fitted.uns["mist"]["contrasts"]] for own in changing.var["true_lineage"]]
    )
    small = np.asarray(changing.varm["mist_pair_pvalue"]) < 0.01
    assert small[involved].mean() > 0.8
    assert small[~involved].mean() <= 0.1


def test_the_time_of_a_departure_stays_within_its_interval_among_many_cells():
    var = fit(simulated(5000, 30, changing=1, shared=0)).var
    assert var["true_time"].between(var["mist_fastest_time_lower"], var["mist_fastest_time_upper"]).mean() >= 0.85


@pytest.mark.parametrize("power", [0.3, 1, 50])
def test_switches_that_all_share_are_no_finding_however_soft_or_hard_the_fates(power):
    adata = simulated(600, 300, changing=0)
    pvalues = fit(with_fates(adata, adata.obsm["fates"] ** power), **ONLY_TESTS).var["mist_pvalue"]
    assert 0.01 < (pvalues < 0.05).mean() < 0.085


def test_shared_switches_are_no_finding_on_slingshots_real_geometry(real_data):
    cells = pd.read_csv(real_data / "branches" / "cells.tsv.gz", sep="\t")
    times, weights = (cells.filter(like=name).to_numpy() for name in ("pseudotime", "weight"))
    time = (times * weights).sum(axis=1) / weights.sum(axis=1)
    adata = simulated(len(cells), 200, changing=0, pseudotime=time / time.max())
    adata.obsm["times"], adata.obsm["weights"] = np.where(weights > 0, times, np.nan), weights
    assert (fit(adata, "times", "weights", **ONLY_TESTS).var["mist_pvalue"] < 0.05).mean() < 0.085


def test_donors_that_favour_a_lineage_are_no_finding():
    adata = simulated(2000, 80, changing=0, n_donors=6, shared=0)
    favoured = adata.obs["donor"].cat.codes % 3 == adata.obs["true_lineage"].cat.codes
    adata = adata[favoured | (np.arange(adata.n_obs) // 6 % 3 == 0)].copy()
    assert (fit(adata, **ONLY_TESTS).var["mist_pvalue"] < 0.05).mean() > 0.15
    assert (fit(adata, sample_key="donor", **ONLY_TESTS).var["mist_pvalue"] < 0.05).mean() < 0.1


def test_a_lasting_gap_is_a_difference(counts_along):
    time, second = np.linspace(0, 1, 600), np.arange(600) % 2
    adata = counts_along(time, 0.4 + 0.2 * second, lineage=np.array(["a", "b"])[second])
    var = fit(adata, lineage_key="lineage").var.iloc[0]
    assert var["mist_pvalue"] < 1e-10
    assert var["mist_score"] == pytest.approx(0.2**2, rel=0.25)


def test_a_probability_that_all_cells_have_does_not_inflate_the_curves(data, fitted):
    softened = fit(with_fates(data, 0.4 * data.obsm["fates"] + 0.2))
    assert rmse(softened) == pytest.approx(rmse(fitted), abs=0.002)


def test_every_lineage_has_the_trunk_that_the_fates_give_to_one(data):
    fates = data.obsm["fates"]
    hardened = fit(with_fates(data, fates.eq(fates.max(axis=1), axis=0)), **ONLY_TESTS)
    levels = scmist.get.curves(hardened, "feature_0", pseudotime=[0.1])["level"]
    assert levels.notna().all()
    assert np.ptp(levels) < 1e-6
    assert hardened.obs["mist_group"][data.obs["pseudotime"] < 0.25].isna().all()


def test_a_lineage_ends_with_its_last_committed_cell(counts_along):
    time, second = np.linspace(0, 1, 900), np.arange(900) % 2
    fate = np.select([time < 0.3, time < 0.6], [0.5, second], 0.25 + 0.1 * second)
    adata = counts_along(time, 0.3 + 0.3 * second * expit((time - 0.7) / 0.01), first=1 - fate, second=fate)
    adata = fit(adata, lineage_key=["first", "second"])
    levels = scmist.get.curves(adata, pseudotime=[0.5, 0.9]).pivot(index="pseudotime", columns="group", values="level")
    assert levels.loc[0.5, "second"] == pytest.approx(0.3, abs=0.04)
    assert np.isnan(levels.loc[0.9, "second"])
    assert adata.var["mist_pvalue"].iloc[0] > 0.01


def test_lineages_that_share_no_time_after_the_trunk_get_a_warning(counts_along, caplog):
    time = np.linspace(0, 1, 300)
    adata = counts_along(time, np.full(300, 0.5), first=1.0 * (time < 0.6), second=1.0 * ((time < 0.3) | (time >= 0.6)))
    fit(adata, lineage_key=["first", "second"], **ONLY_TESTS)
    assert "once 'second' has left the trunk" in caplog.text


def test_pseudotimes_that_are_missing_off_their_lineage_need_no_weights(data):
    adata, names = data.copy(), list(data.obsm["fates"])
    time, lineage = adata.obs["pseudotime"], adata.obs["true_lineage"]
    for name in names:
        adata.obs[name] = time.where((lineage == name) | (time < 0.35))
    assert rmse(fit(adata, names, None)) < 0.04


def test_labels_with_an_unlabelled_trunk_serve_as_fates(data, caplog):
    adata = data.copy()
    adata.obs["label"] = adata.obs["true_lineage"].where(adata.obs["pseudotime"] > 0.35)
    assert rmse(fit(adata, lineage_key="label")) < 0.04
    assert not caplog.text


def test_the_order_of_cells_and_lineages_does_not_matter(data, fitted):
    other = fit(with_fates(data, data.obsm["fates"].iloc[:, ::-1])[::-1].copy(), **ONLY_TESTS)
    np.testing.assert_allclose(
        np.log(other.var["mist_pvalue"]), np.log(fitted.var["mist_pvalue"]), rtol=1e-3, atol=1e-3
    )


def test_a_saved_fit_gives_the_same_curves_and_can_be_shuffled(fitted, tmp_path):
    fitted.write_h5ad(tmp_path / "fit.h5ad")
    saved = ad.read_h5ad(tmp_path / "fit.h5ad")
    del saved.obsm["fates"]
    pd.testing.assert_frame_equal(scmist.get.curves(saved), scmist.get.curves(fitted))
    assert scmist.tl.null_check(saved, n_shuffles=4, n_jobs=1, progress=False)["false_positive_rate"].mean() < 0.1


def test_the_command_line_fits_lineages_from_disk(data, fitted, tmp_path):
    data.write_h5ad(tmp_path / "cells.h5ad")
    options = ["--pseudotime", "pseudotime", "--lineage-key", "fates", "-o", str(tmp_path / "out")]
    result = CliRunner().invoke(main, ["mist", str(tmp_path / "cells.h5ad"), *options])
    assert result.exit_code == 0, result.output
    table = pd.read_csv(tmp_path / "out.tsv", sep="\t", index_col=0).loc[data.var_names]
    np.testing.assert_allclose(table["pvalue"], fitted.var["mist_pvalue"], rtol=1e-3)
    assert list(table["lineage"]) == list(fitted.var["mist_lineage"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groupby": "true_lineage"}, "neither groupby nor degree"),
        ({"lineage_key": "labelled trunk"}, "give them no label"),
        ({"lineage_key": "rare"}, "fewer than min_cells"),
        ({"lineage_key": "even"}, "equally likely"),
        ({"lineage_key": "true_lineage", "covariates": "true_lineage"}, "true_lineage"),
        ({"pseudotime_key": ["pseudotime", "later"]}, "2 pseudotimes for 3 lineages"),
        ({"pseudotime_key": ["pseudotime", "later"], "lineage_key": None}, "Slingshot's weights"),
    ],
)
def test_designs_that_cannot_be_fitted_are_refused(data, options, message):
    adata = data.copy()
    time, lineage = adata.obs["pseudotime"], adata.obs["true_lineage"].astype(str)
    adata.obs["later"], adata.obs["labelled trunk"] = time + 1, lineage.where(time > 0.3, "trunk")
    adata.obs["rare"] = lineage.where(np.arange(adata.n_obs) > 3, "rare")
    adata.obsm["even"] = np.ones((adata.n_obs, 2))
    with pytest.raises(ValueError, match=message):
        fit(adata, **options)


@pytest.mark.parametrize("n_lineages", [2, 3])
def test_the_lineage_that_is_named_is_the_one_described(n_lineages, monkeypatch):
    adata = simulated(900, 18, n_lineages=n_lineages, changing=1, shared=0, rng=1)
    fitted = fit(adata)
    table = scmist.get.dm_table(fitted).loc[adata.var_names]
    late = adata[adata.obs["pseudotime"] > 0.93]
    means = late.to_df("true_level").groupby(late.obs["true_lineage"], observed=True).mean()
    assert (table["lineage"] == "lineage_1").any()
    for feature, row in table.iterrows():
        named, other = row["contrast"].split(" vs ")
        sign = np.sign(means.loc[named, feature] - means.loc[other, feature])
        assert (named, row["direction"]) == (row["lineage"], "gain" if sign > 0 else "loss")
        assert np.sign(row["change"]) == np.sign(row["z"]) == np.sign(row["offset"]) == sign
        for contrast, turn in ((f"{named} vs {other}", 1), (f"{other} vs {named}", -1)):
            pair = scmist.get.dm_table(fitted, contrast=contrast).loc[feature]
            assert (pair["change"], "lineage" in pair) == (turn * row["change"], False)
    np.testing.assert_array_equal(fitted.var["mist_change"], table["change"])

    # Format 2 stored the pairs as the model gave them.
    monkeypatch.setattr("scmist._mist.stored.from_lineage", lambda results, *_: results)
    earlier = fit(adata)
    earlier.uns["mist"]["format_version"] = 2
    assert not np.array_equal(earlier.var["mist_change"], table["change"])
    pd.testing.assert_frame_equal(scmist.get.dm_table(earlier).loc[adata.var_names], table)
