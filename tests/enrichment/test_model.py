import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, sparse, stats
from scipy.special import expit

from scmist._enrichment.model.background import Sample, trait_basis
from scmist._enrichment.model.score_test import initial_sequence, score_sets


def scored(members, called, traits=None):
    basis = trait_basis(np.zeros((len(called), 1)) if traits is None else traits, called)
    sample = Sample(np.arange(len(called)), called, np.zeros(len(called)))
    basis = basis if traits is None else np.hstack([basis, sample.leaves(traits)])
    chance = sample.chances(basis)
    return score_sets(sparse.csr_array(1.0 * np.atleast_2d(members)), called, chance, basis, np.arange(len(called)))


@given(n_called=st.sampled_from([20, 50, 100]), size=st.integers(20, 600), extra=st.integers(1, 7))
def test_without_traits_or_clusters_it_is_close_to_fishers_exact_test(n_called, size, extra):
    rng, called = np.random.default_rng(0), np.arange(4000) % (4000 // n_called) == 0
    hits, members = round(n_called * size / 4000) + extra, np.zeros(4000, bool)
    members[np.flatnonzero(called)[np.linspace(0, n_called, hits, endpoint=False).astype(int)]] = True
    members[rng.choice(np.flatnonzero(~called), size - hits, replace=False)] = True
    found = scored(members, called)
    assert found["observed"] == hits
    assert found["expected"] == pytest.approx(n_called * (size - hits) / (4000 - n_called), rel=1e-3)
    assert np.log(found["pvalue"]) == pytest.approx(stats.hypergeom.logsf(hits - 1, 4000, size, n_called), rel=0.25)


def test_a_trait_is_allowed_for_as_in_a_logistic_regression():
    rng = np.random.default_rng(0)
    width = rng.normal(size=20_000)
    members = rng.random((40, len(width))) < expit(2 * width - 1)
    called = rng.random(len(width)) < expit(width - 2 + 0.2 * members[0])
    z = stats.norm.isf(scored(members, called, width[:, None])["pvalue"])
    fits = (sm.Logit(called, sm.add_constant(np.column_stack([width, own]))).fit(disp=0) for own in members[:8])
    np.testing.assert_allclose(z[:8], [fit.tvalues[-1] for fit in fits], atol=0.35)
    assert z[0] > 3
    assert abs(z[1:].mean()) < 0.4


def test_calls_that_lie_together_count_as_one():
    called, together, apart = np.arange(5000) % 100 == 7, np.zeros(5000, bool), np.zeros(5000, bool)
    called[1010:1030] = together[1000:1060] = apart[7:2007:100] = apart[50:4050:100] = True
    found = scored([together, apart], called)
    assert found["observed"].tolist() == [21, 20]
    assert found["pvalue"][0] > 0.01
    assert found["pvalue"][1] < 1e-12


def test_the_variance_of_a_sum_is_that_of_an_autoregression():
    series = signal.lfilter([1], [1, -0.6], np.random.default_rng(0).normal(size=(200, 2000)))
    assert initial_sequence(series).sum(axis=1).mean() == pytest.approx(2000 / 0.4**2, rel=0.06)


def test_thinning_keeps_controls_that_are_like_the_calls():
    rng = np.random.default_rng(0)
    trait = rng.normal(size=(60_000, 1))
    called = rng.random(len(trait)) < expit(1.5 * trait[:, 0] - 6)
    sample = Sample(np.arange(len(trait)), called, np.zeros(len(trait)))
    kept = sample.thinned(trait_basis(trait, called), rng.random(len(trait)), 5)
    assert kept.called.sum() == called.sum()
    assert (~kept.called).sum() == pytest.approx(5 * called.sum(), rel=0.1)
    assert trait[kept.rows[~kept.called]].mean() == pytest.approx(trait[called].mean(), abs=0.12)


def test_sets_that_share_a_narrow_range_of_a_trait_with_the_calls_are_not_enriched():
    rng = np.random.default_rng(0)
    traits = rng.normal(size=(10_000, 2))
    band = np.exp(-((traits[:, 0] / 0.3) ** 2) / 2) * (traits[:, 1] > 0.5)
    found = scored(rng.random((300, len(band))) < 0.03 + 0.4 * band, rng.random(len(band)) < 0.1 * band, traits)
    assert np.mean(found["pvalue"] < 0.05) < 0.08


def test_a_handful_of_calls_is_not_explained_away():
    traits, called = np.random.default_rng(0).normal(size=(2000, 7)), np.arange(2000) % 333 == 100
    assert scored(called | (np.arange(2000) % 500 == 0), called, traits)["pvalue"] < 0.005
