import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.ndimage import gaussian_filter1d

from scmist._genome.regions import NULL_UNIT, Search, best_without_overlap, evaluate

RULE = {"threshold": 2.0, "min_sites": 2, "max_gap": 100, "max_untested": 1}


def finder(null, gaps, seed=0):
    return Search(null, np.ones(len(gaps), dtype=bool), gaps, np.random.default_rng(seed), **RULE)


def search(z, null, gaps):
    return finder(null, gaps).find(z)


def tracks(n_sites, n_tracks):
    noise = gaussian_filter1d(np.random.default_rng(0).normal(size=(n_tracks, n_sites)), 4).T
    return noise / noise.std()


def stored(null):
    return np.rint(null / NULL_UNIT).astype(np.int8)


@given(st.lists(st.tuples(st.sampled_from([np.nan, 0, 3, 4, -3]), st.sampled_from([10, 10, 60, np.inf])), min_size=1))
def test_search_finds_the_runs_of_a_plain_loop(sites):
    z, gaps = np.array(sites, dtype=float).T
    runs, last = [], None
    for t in np.flatnonzero(~np.isnan(z)):
        if last is not None and z[t] * z[last] > 0 and t - last <= 2 and gaps[last + 1 : t + 1].sum() <= 100:
            runs[-1].append(t)
        elif z[t]:
            runs.append([t])
        last = t
    found, _ = search(z, np.zeros((len(z), 20), dtype=np.int8), gaps)
    runs = [run for run in runs if len(run) >= 2]
    assert list(zip(found.first, found.stop, strict=True)) == [(run[0], run[-1] + 1) for run in runs]
    assert found.score == pytest.approx([(z[run] - 2 * np.sign(z[run])).sum() / len(run) ** 0.5 for run in runs])


def test_qvalues_are_the_share_of_false_regions():
    noise = tracks(200_000, 21)
    signal = 3.5 * (np.arange(200_000) % 500 < 20)
    found, qvalue = search(noise[:, 0] + signal, stored(noise[:, 1:]), np.full(200_000, 10.0))
    false = np.array([not signal[first:stop].any() for first, stop in zip(found.first, found.stop, strict=True)])
    for level in (0.05, 0.2):
        assert false[qvalue <= level].mean() == pytest.approx(level, rel=0.5)


def test_the_null_expects_as_many_runs_as_are_counted_in_null_genomes():
    noise, gaps = tracks(20_000, 120), np.where(np.arange(20_000) % 30, 10.0, np.inf)
    null, scores = finder(stored(noise[:, :20]), gaps), np.array([0, 1, 2, 3.5])
    counted = np.abs(np.concatenate([null.find(z)[0].score for z in noise.T[20:]]))
    expected = (null.null_score >= scores[:, None]) @ null.null_weight
    np.testing.assert_allclose(expected, (counted >= scores[:, None]).sum(axis=1) / 100, rtol=0.12)


def test_a_qvalue_hardly_depends_on_the_seed_and_has_a_floor():
    null, gaps, z = stored(tracks(20_000, 20)), np.full(20_000, 10.0), np.zeros(20_000)
    z[100:110], z[200:210] = 4.2, 30
    moderate, clear = np.transpose([finder(null, gaps, seed).find(z)[1] for seed in range(5)])
    assert 0.005 < moderate.min() < moderate.max() < 2 * moderate.min()
    np.testing.assert_allclose(clear, 1e-3)


@pytest.mark.parametrize("size", [1, 16, 100])
def test_given_regions_have_nearly_uniform_pvalues_under_the_null(size):
    noise, first = tracks(150_000, 41), np.arange(0, 150_000, 150)
    pvalue = evaluate(noise[:, 0], stored(noise[:, 1:]), first, first + size).pvalue
    assert 0.01 < (pvalue < 0.05).mean() < stats.binom.ppf(0.999, 1000, 0.05) / 1000


def test_a_lone_site_neither_makes_a_region_nor_breaks_one():
    z = np.array([0, 2.1, 9, 0, 3, 3, -8, 3, 0, 9, 8, 0])
    null = finder(np.zeros((12, 20), dtype=np.int8), np.full(12, 10.0))
    found = null.find(null.without_lone_sites(z, np.abs(z) > 5))[0]
    assert list(zip(found.first, found.stop, strict=True)) == [(1, 3), (4, 8), (9, 11)]
    assert found.score == pytest.approx([0.2 / 2**0.5, 3 / 3**0.5, 12 / 2**0.5], rel=1e-5)


def test_of_overlapping_regions_the_best_is_kept():
    first, stop, score = np.array([[8, 0, 4, 12], [12, 5, 9, 14], [2, 3, 2.5, 1]])
    assert best_without_overlap(first.astype(int), stop.astype(int), score).tolist() == [1, 0, 3]
