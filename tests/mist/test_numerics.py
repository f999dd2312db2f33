import numba
import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, signal, stats
from scipy.special import expit, log_expit, logit

from scmist._core import vector_math
from scmist._mist.model import variates
from scmist._mist.model.algebra import invert, solve
from scmist._mist.model.basis import Polynomial, Spline
from scmist._mist.model.clock import Clock
from scmist._mist.model.convergence import rhat_and_ess
from scmist._mist.model.coverage import covered_intervals
from scmist._mist.model.families import FAMILIES
from scmist._mist.model.families.moments import matching_sigma2, mean_level, median_level
from scmist._mist.model.families.quadrature import integrate_cells
from scmist._mist.model.families.quasi import polya_gamma
from scmist._mist.model.scores import Axis
from scmist._stats.multiplicity import cauchy_combination

seeds = st.integers(0, 2**32)


def one_cell(methylated, total, mean, log_variance):
    """Return the log likelihood, gradient and information in the mean and the log variance."""
    cell = (np.array([x], dtype=float) for x in (methylated / total, total, mean))
    value, derivatives = integrate_cells(np.array([[0, 1]]), *cell, np.array([[log_variance]]))
    score, curvature, slope, bend, cross = derivatives[:, 0]
    return value[0], [score, slope], [[curvature, cross], [cross, bend]]


@given(st.sampled_from([1, 2, 5, 30, 2000]), st.floats(0, 1), st.floats(-5, 5), st.floats(-3, 2.5))
def test_likelihood_and_its_derivatives_equal_numerical_ones(total, share, mean, log_variance):
    methylated, latent = round(share * total), np.linspace(-30, 30, 60_001)

    def exact(step):
        centre, spread = mean + step[0], log_variance + step[1]
        density = methylated * log_expit(latent) + (total - methylated) * log_expit(-latent)
        density -= ((latent - centre) ** 2 / np.exp(spread) + spread + np.log(2 * np.pi)) / 2
        return density.max() + np.log(integrate.trapezoid(np.exp(density - density.max()), latent))

    steps = 1e-3 * np.eye(2)
    value, gradient, information = one_cell(methylated, total, mean, log_variance)
    assert value - np.log(2 * np.pi) / 2 == pytest.approx(exact([0, 0]), abs=2e-3)
    np.testing.assert_allclose(gradient, [(exact(a) - exact(-a)) / 2e-3 for a in steps], rtol=0.01, atol=5e-3)
    second = [[exact(a - b) + exact(b - a) - exact(a + b) - exact(-a - b) for a in steps] for b in steps]
    np.testing.assert_allclose(information, np.array(second) / 4e-6, rtol=0.03, atol=0.02)


@given(st.floats(-500, 500))
def test_vectorised_exp_and_log_are_accurate(x):
    assert vector_math.exp(x) == pytest.approx(np.exp(x), rel=1e-9, abs=0)
    assert vector_math.log(np.exp(x)) == pytest.approx(x, abs=1e-9)


@given(seeds, st.integers(1, 9))
def test_stacks_are_inverted_as_numpy_does(seed, size):
    roots = np.random.default_rng(seed).normal(size=(3, size, size + 2))
    dense = roots @ roots.mT
    for matrices in (dense, np.triu(np.tril(dense, 2), -2) + 30 * np.eye(size)):
        np.testing.assert_allclose(invert(matrices), np.linalg.inv(matrices), rtol=1e-6, atol=1e-9)
        whitened, log_determinant = solve(matrices, roots, half=True)
        np.testing.assert_allclose(np.linalg.cholesky(matrices) @ whitened, roots, atol=1e-8)
        np.testing.assert_allclose(log_determinant, np.linalg.slogdet(matrices)[1], atol=1e-9)


@pytest.mark.parametrize("memory", [0, 0.5, 0.9])
def test_rhat_and_ess_agree_with_arviz(memory):
    draws = signal.lfilter([1], [1, -memory], np.random.default_rng(0).normal(size=(20, 4, 500)))
    draws[:5, 0] += 1
    rhat, ess = rhat_and_ess(np.exp(draws))
    np.testing.assert_allclose(rhat, array_stats.rhat(draws, method="z_scale"), atol=1e-3)
    np.testing.assert_allclose(ess, array_stats.ess(draws, method="bulk"), rtol=0.05)


@given(seeds)
def test_scores_are_the_papers_minimised_areas(seed):
    beta = np.random.default_rng(seed).normal(0, 2, (1, 2, 5))
    levels = expit(np.polynomial.polynomial.polyval((np.arange(4000) + 0.5) / 4000, beta[0].T))
    whole = np.array([[0.0, 1.0]])
    axis, spans = Axis(Polynomial(4), FAMILIES["binomial"], [whole, whole], None), np.tile(whole, (1, 2, 1))
    for groups, curve in (((0,), levels[0]), ((0, 1), levels[1] - levels[0])):
        (contrast,) = axis.contrasts(groups)
        squared, absolute = (contrast.describe(beta, beta[..., None], spans, m) for m in ("squared", "absolute"))
        assert squared["score"] == pytest.approx(curve.var(), rel=2e-3)
        assert squared["score_draws"] == pytest.approx(curve.var(), rel=0.02)
        assert absolute["score"] == pytest.approx(np.abs(curve - np.median(curve)).mean(), 0.01)
        assert abs(squared["change"]) == pytest.approx(np.ptp(curve), abs=6e-3)


@given(st.floats(-6, 6), st.floats(0.01, 30))
def test_mean_level_is_the_logit_normals_mean(mean, sigma2):
    expected = integrate.quad(lambda x: expit(mean + x * sigma2**0.5) * np.exp(-x * x / 2), -9, 9)[0]
    assert mean_level(np.array(mean), np.array(sigma2)) == pytest.approx(expected / np.sqrt(2 * np.pi), abs=1e-4)


@given(seeds, st.booleans())
def test_clock_keeps_order_and_can_be_undone(seed, rank):
    pseudotime = np.sort(np.random.default_rng(seed).lognormal(2, 1, 50) - 10)
    clock = Clock.of(pseudotime, rank=rank)
    time = clock.to_model(pseudotime)
    expected = np.linspace(0, 1, 50) if rank else (pseudotime - pseudotime[0]) / np.ptp(pseudotime)
    np.testing.assert_allclose(time, expected, atol=1e-9)
    np.testing.assert_allclose(clock.to_user(time), pseudotime, atol=1e-6)


@given(st.floats(-5, 5), st.floats(0.05, 20))
def test_a_mean_and_rho_give_back_the_median_and_variance(median, sigma2):
    mean, square = (stats.norm(median, sigma2**0.5).expect(lambda z, k=k: expit(z) ** k) for k in (1, 2))
    rho = (square - mean**2) / (mean * (1 - mean))
    assert matching_sigma2(np.array([mean]), np.array([rho])) == pytest.approx(sigma2, rel=0.02)
    assert logit(median_level(logit([mean]), np.array([sigma2]))) == pytest.approx(median, abs=0.02)


def test_variates_have_their_distributions_and_neighbouring_streams_are_unrelated():
    stream, gammas = np.arange(3000, dtype=np.uint64), np.empty(3000)
    draws = numba.njit(lambda s: [(variates.normal(s, i), *variates.exponentials(s, i)) for i in range(len(s))])
    normal, first, second = np.array(draws(stream)).T
    numba.njit(lambda *arguments: variates.fill_gammas(*arguments))(stream, np.full(3000, 1.5), gammas)
    for values, law in ((normal, stats.norm), (first, stats.expon), (second, stats.expon), (gammas, stats.gamma(1.5))):
        assert stats.kstest(values, law.cdf).pvalue > 0.001
    together = np.array([normal, np.roll(normal, 1), first, second, gammas])
    assert np.abs(np.corrcoef(together) - np.eye(5)).max() < 0.06


@pytest.mark.parametrize(("shape", "tilt"), [(1, 0), (0.4, 3), (50, -6)])
def test_polya_gamma_draws_have_their_laplace_transform(shape, tilt):
    draws = polya_gamma(np.random.default_rng(0), np.full(50_000, shape), np.full(50_000, tilt))
    for rate in np.array([0.3, 3]) / draws.mean():
        expected = (np.cosh(tilt / 2) / np.cosh(np.sqrt(tilt**2 / 4 + rate / 2))) ** shape
        assert np.exp(-rate * draws).mean() == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("correlation", [0, 0.7, 1])
def test_combined_pvalues_are_uniform_in_the_tail_however_they_depend(correlation):
    noise = np.random.default_rng(0).normal(size=(100_000, 5))
    pvalues = stats.norm.sf(correlation * noise[:, :1] + np.sqrt(1 - correlation**2) * noise[:, 1:])
    assert (cauchy_combination(pvalues, np.full(4, 0.25)) < 0.01).mean() == pytest.approx(0.01, rel=0.2)


@given(seeds, st.sampled_from([3, 15, 40, 500]), st.floats(0.2, 3))
def test_a_spline_sums_to_one_and_its_knots_lie_among_the_cells(seed, n_times, skew):
    time = np.resize(np.random.default_rng(seed).random(n_times) ** skew, 500)
    spline = Spline.of(time)
    np.testing.assert_allclose(spline(np.linspace(-1, 2, 50)) @ spline.constant, 1)
    assert time.min() <= spline.knots[0] < spline.knots[-1] <= time.max()
    assert (np.diff(spline.knots) > 0).all()


def test_gaps_and_strays_are_not_covered_but_an_isolated_time_point_is():
    time = np.r_[np.linspace(0, 0.2, 300), np.linspace(0.4, 0.5, 100), np.full(50, 0.8), 0.97, 1]
    assert covered_intervals(time).tolist() == [[0, 0.2], [0.4, 0.5], [0.8, 0.8]]
