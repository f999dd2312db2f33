"""The paper's block Gibbs sampler, with each conditional replaced by the Gaussian at its mode.

It takes a whole stretch at once, without blocks, and shares only the model with the closed form.
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg, sparse
from scipy.special import expit, logit

from ..._core.runner import stop_if_cancelled
from .basis import ORDER, Basis
from .cohort import Cohort
from .terms import Posterior, Priors, Reads, linearised

MAX_NEWTON_STEPS = 20
Approximation = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, Callable[[], np.ndarray]]]
"""Takes a block's value and each entry's weight and score. Returns the Newton step, and a source of noise."""


def gibbs(
    reads: Reads, basis: Basis, cohort: Cohort, priors: Priors, n_draws: int, n_warmup: int, rng: np.random.Generator
) -> Posterior:
    """Return the logits of the posterior mean levels, and the covariance of the groups' logits."""
    chain = _Chain(reads, basis, cohort, priors, rng)
    for _ in range(n_warmup):
        chain.sweep()
    means = [0.0] * 4
    for _ in range(n_draws):
        chain.sweep()
        groups = chain.matrix @ (cohort.points @ chain.shared).T + chain.site[:, None]
        draw = expit(groups), expit(chain.logits - reads.offset), groups, groups[:, :, None] * groups[:, None, :]
        means = [mean + value / n_draws for mean, value in zip(means, draw, strict=True)]
    group_level, sample_level, first, second = map(np.asarray, means)
    covariance = second - first[:, :, None] * first[:, None, :]
    return Posterior(logit(group_level), covariance, logit(sample_level), np.full(len(first), chain.at_modes))


class _Chain:
    """The state of the sampler, and one method for each conditional."""

    def __init__(self, reads: Reads, basis: Basis, cohort: Cohort, priors: Priors, rng: np.random.Generator) -> None:
        self.reads, self.cohort, self.priors, self.rng = reads, cohort, priors, rng
        self.matrix, self.by_subject = basis.matrix, cohort.by_subject
        self.transposed = sparse.csr_array(self.matrix.T)
        # Times the weights, this gives the diagonals of B'WB in LAPACK's upper band form.
        shifts = [sparse.eye_array(basis.n_functions, k=-j) for j in range(ORDER - 1, -1, -1)]
        self.products = sparse.vstack([(shift @ self.transposed) * self.transposed for shift in shifts], format="csr")
        self.shared = np.zeros((cohort.design.shape[1], basis.n_functions))
        self.subjects = np.zeros((cohort.n_subjects, basis.n_functions))
        self.samples = np.zeros((len(cohort.design), basis.n_functions))
        self.site = np.zeros(len(reads.total))
        self.logits = reads.offset.copy()
        self.at_modes = True
        """Whether the last sweep found the mode of every conditional."""

    def sweep(self) -> None:
        stop_if_cancelled()
        self.at_modes = True
        for term in range(len(self.shared)):
            self.draw_shared_curve(term)
        self.draw_sites()
        if self.priors.subject is not None:
            self.draw_subject_curves(self.priors.subject)
        self.draw_sample_curves()

    def draw_shared_curve(self, term: int) -> None:
        """Draw the baseline, a tested contrast or a covariate's effect. The precision is Σ x_i² B'W_i B + Q."""
        x, prior = self.cohort.design[:, term : term + 1], self.priors.shared[:, :, term : term + 1]
        self.shared[term] = self._draw(
            self.shared[term : term + 1],
            lambda change: self.matrix @ change.T * x.T,
            lambda value, weight, score: self._curves(value, weight @ x**2, score @ x, prior),
        )[0]

    def draw_subject_curves(self, prior: np.ndarray) -> None:
        """Draw each subject's curve. The precision is Σ B'W_i B + Q, over the subject's samples."""
        sums = self.by_subject.T
        self.subjects = self._draw(
            self.subjects,
            lambda change: self.matrix @ change[self.cohort.subjects].T,
            lambda value, weight, score: self._curves(value, weight @ sums, score @ sums, prior),
        )

    def draw_sample_curves(self) -> None:
        """Draw each sample's own curve. The precision is B'W_i B + Q."""
        self.samples = self._draw(
            self.samples,
            lambda change: self.matrix @ change.T,
            lambda value, weight, score: self._curves(value, weight, score, self.priors.sample * self.cohort.weights),
        )

    def draw_sites(self) -> None:
        """Draw each site's own level. The precision is Σ W + 1 / site_scale²."""

        def approximate(
            value: np.ndarray, weight: np.ndarray, score: np.ndarray
        ) -> tuple[np.ndarray, Callable[[], np.ndarray]]:
            precision = weight.sum(axis=1) + self.priors.site_scale**-2
            step = (score.sum(axis=1) - value / self.priors.site_scale**2) / precision
            return step, lambda: self.rng.standard_normal(len(value)) / np.sqrt(precision)

        self.site = self._draw(self.site, lambda change: change[:, None], approximate)

    def _draw(
        self, value: np.ndarray, to_logits: Callable[[np.ndarray], np.ndarray], approximate: Approximation
    ) -> np.ndarray:
        """Climb to the conditional's mode by Newton's method, and draw from the Gaussian there."""
        for _ in range(MAX_NEWTON_STEPS):
            step, noise = approximate(value, *linearised(*self.reads[:2], expit(self.logits), self.reads.escaped))
            # Newton's method overshoots near 0 and 1.
            step = np.clip(step, -1, 1)
            done = np.abs(step).max() < 0.2
            if done:
                step += noise()
            value = value + step
            self.logits += to_logits(step)
            if done:
                return value
        self.at_modes = False
        return value

    def _curves(
        self, value: np.ndarray, weight: np.ndarray, score: np.ndarray, tridiagonal: np.ndarray
    ) -> tuple[np.ndarray, Callable[[], np.ndarray]]:
        """Approximate independent curves, one for each row of `value`, as one long banded system."""
        prior = np.zeros((ORDER, value.size))
        prior[-1], prior[-2] = (
            np.broadcast_to(tridiagonal, (*tridiagonal.shape[:2], len(value))).transpose(1, 2, 0).reshape(2, -1)
        )
        band = (self.products @ weight).reshape(ORDER, -1, len(value)).transpose(0, 2, 1).reshape(ORDER, -1) + prior
        factor = linalg.cholesky_banded(band, check_finite=False)
        gradient = (self.transposed @ score).T.ravel() - linalg.blas.dsbmv(ORDER - 1, 1.0, prior, value.ravel())
        step = linalg.cho_solve_banded((factor, False), gradient, check_finite=False)

        def noise() -> np.ndarray:
            return linalg.blas.dtbsv(ORDER - 1, factor, self.rng.standard_normal(value.size)).reshape(value.shape)

        return step.reshape(value.shape), noise
