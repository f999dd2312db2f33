"""Both ways of fitting, against the same model written out as one dense penalised regression."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import block_diag, toeplitz
from scipy.special import expit

from scmist._dmcfb.model import banded, closed_form, terms
from scmist._dmcfb.model.basis import Basis
from scmist._dmcfb.model.cohort import Cohort, pair_signs
from scmist._dmcfb.model.gibbs import gibbs
from scmist._dmcfb.model.settings import Parameters

N_SITES = 60
GROUPS = np.array([0, 1, 2, 0, 1, 2, 1])
PARAMETERS = Parameters(
    resolution=8,
    sample_resolution=20,
    block_size=800,
    max_gap=5000,
    group_scale=0.3,
    sample_scale=0.3,
    subject_scale=0.4,
    site_scale=0.5,
    overdispersion=0.0,
    duplication=1.0,
    sharing=1.0,
    depth_effect=0.0,
    replicated=True,
)


def squared_effect(basis):
    return np.linspace(0, 0.2, basis.n_functions)


@pytest.fixture(scope="module", params=[range(7), [0, 0, 0, 1, 1, 2, 3]], ids=["independent", "subjects"])
def problem(request):
    rng = np.random.default_rng(0)
    age = rng.normal(size=(7, 1))
    points = np.column_stack([np.eye(3)[:, 1:], np.full(3, age.mean())])
    matrix = np.hstack([np.eye(3)[GROUPS, 1:], age])
    cohort = Cohort.of(matrix, points, pair_signs(3), GROUPS, np.array(request.param))
    cohort = replace(cohort, weights=np.array([1, 1, 0.1, 1, 0.5, 1, 1]))
    total = rng.poisson(25, (N_SITES, 7)) * (rng.random((N_SITES, 7)) > 0.2)
    logits = rng.normal(0, 0.5, (N_SITES, 1)) + np.outer(np.sin(np.arange(N_SITES) / 9), GROUPS == 1) + 0.3 * age.T
    reads = terms.Reads(
        0.8 * rng.binomial(total, expit(logits)), 0.8 * total, rng.normal(0, 0.1, total.shape), np.zeros(len(GROUPS))
    )
    basis = Basis.along(rng.integers(2, 600, N_SITES).astype(float), 8, 5000)
    return reads, basis, cohort, terms.Priors.of(basis, cohort, PARAMETERS, squared_effect(basis))


def dense_laplace(reads, basis, cohort, _):
    """Return the groups' logits at the mode, and the deviations of the first contrast and the first group."""
    b = basis.matrix.toarray()

    def covariance(correlation, scale):
        return toeplitz(correlation ** np.arange(b.shape[1])) * np.outer(scale, scale)

    tested = covariance(terms.EFFECT_CORRELATION, np.sqrt(0.3**2 + terms.WIDENING * squared_effect(basis)))
    subjects = np.eye(cohort.n_subjects)[cohort.subjects] * cohort.has_repeats
    prior = block_diag(
        covariance(terms.BASELINE_CORRELATION, [terms.BASELINE_SCALE]),
        tested,
        tested,
        covariance(terms.EFFECT_CORRELATION, [terms.COVARIATE_SCALE]),
        *[covariance(0.6, [0.4])] * cohort.n_subjects,
        *[covariance(0.6, [0.3]) / weight for weight in cohort.weights],
        np.eye(N_SITES) * 0.5**2,
    )

    def rows(curves):
        return np.hstack([np.kron(curves, b), np.tile(np.eye(N_SITES), (len(curves), 1))])

    x, penalty = rows(np.hstack([cohort.design, subjects, np.eye(7)])), np.linalg.inv(prior)
    methylated, total, offset = (values.T.ravel() for values in reads[:3])
    theta = np.zeros(x.shape[1])
    for _ in range(12):
        level = expit(x @ theta + offset)
        hessian = x.T * (total * level * (1 - level)) @ x + penalty
        theta += np.linalg.solve(hessian, x.T @ (methylated - total * level) - penalty @ theta)
    groups = rows(np.pad(cohort.points, [(0, 0), (0, cohort.n_subjects + 7)])).reshape(3, N_SITES, -1)
    sds = [np.sqrt((c @ np.linalg.inv(hessian) * c).sum(axis=1)) for c in (groups[1] - groups[0], groups[0])]
    return (groups @ theta).T, *sds


def first_contrast_sd(posterior):
    return np.sqrt([-1, 1, 0] @ posterior.covariance @ [-1, 1, 0])


@pytest.mark.parametrize("block_width", [100, 2])
def test_closed_form_is_the_laplace_approximation_in_one_block_or_many(problem, block_width):
    posterior = closed_form.closed_form(*problem, block_width)
    groups, contrast_sd, group_sd = dense_laplace(*problem)
    assert posterior.converged.all()
    np.testing.assert_allclose(posterior.groups, groups, atol=0.03)
    np.testing.assert_allclose(first_contrast_sd(posterior), contrast_sd, rtol=0.03)
    # Each site's own level is taken as independent of the baseline curve. That cancels from contrasts.
    np.testing.assert_allclose(np.sqrt(posterior.covariance[:, 0, 0]), group_sd, rtol=0.2)


def test_gibbs_sampler_agrees_with_it_within_monte_carlo_error(problem):
    posterior = gibbs(*problem, 1500, 100, np.random.default_rng(0))
    groups, contrast_sd, _ = dense_laplace(*problem)
    # 1,500 correlated sweeps are worth fewer than 100 independent draws.
    assert np.median(np.abs((posterior.groups - groups) @ [-1, 1, 0]) / contrast_sd) < 0.25
    assert np.median(first_contrast_sd(posterior) / contrast_sd) == pytest.approx(1, abs=0.12)


@given(st.integers(4, 12), st.integers(0, 2**32))
def test_banded_algebra_equals_dense(size, seed):
    rng = np.random.default_rng(seed)
    lower = np.triu(np.tril(rng.normal(size=(2, size, size))), -3)
    dense = lower @ lower.transpose(0, 2, 1) + np.eye(size)
    band = np.array([[dense[:, k, k - j] * (j <= k) for j in range(4)] for k in range(size)])
    right, inverses = rng.normal(size=(size, 2)), np.linalg.inv(dense)
    expected = np.einsum("ikl,li->ki", inverses, right)
    banded.factorise(band)
    banded.solve(band, right)
    np.testing.assert_allclose(right, expected, atol=1e-9)
    found = np.zeros((len(band), len(band), band.shape[2]))
    banded.lower_inverses(band, found)
    np.testing.assert_allclose(found.transpose(2, 0, 1), np.tril(inverses), atol=1e-9)
