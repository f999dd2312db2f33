"""How much donors' curves vary around their group's.

A donor's deviations have covariance s Σ. The pattern Σ is common to all features: one part that a donor carries into
every group that it is in, and one that it has anew in each. So is a factor for each group, since patients often vary
more than controls. The scale s is the feature's own, and log s has a Student
prior whose width is estimated across features. Everything here uses the restricted likelihood (REML) of a quadratic
approximation around deviations of 0, with the cells' dispersion held at its estimate.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import log_softmax, logsumexp, softmax

from .algebra import inner, invert, solve, times
from .quadratic import Quadratic, Reduced

LOG_SCALES = np.linspace(-5.0, 9.0, 141)
# What depends on log s is smooth, so it is computed at a few values and interpolated.
KNOTS = np.array([-5.0, -2.8, -1.3, 0.0, 1.3, 2.8, 4.5, 6.5, 9.0])
INTERPOLATION = CubicSpline(KNOTS, np.eye(len(KNOTS)))(LOG_SCALES).T
_PRIOR_DF = 6
_WIDTHS = np.geomspace(0.4, 3.0, 12)
_LEAST_VARIANCE = 1e-7
_EQUAL_SPREAD_DF = 20
"""Groups vary alike, as if so many degrees of freedom had shown it."""


@dataclass(frozen=True)
class DonorPrior:
    """The pattern Σ, as its two parts, and the width of the prior on log s."""

    shared: np.ndarray
    own: np.ndarray
    width: float
    spread: np.ndarray
    """What each group's deviations are multiplied by. It acts through the donors' design."""

    @classmethod
    def vague(cls, n_shapes: int, n_slots: int, n_groups: int = 1) -> DonorPrior:
        """Return a starting point: deviations of a few tenths of a logit, less in the faster shapes."""
        pattern = np.diag(0.3**2 / (1 + np.arange(n_shapes)) ** 2)
        return cls(pattern * (n_slots > 1), pattern, 2.0, np.ones(n_groups))

    def precision(self, n_slots: int, log_scale: np.ndarray | float = 0.0) -> np.ndarray:
        """Return (s Σ)⁻¹ for a donor's deviations in all of its groups, for each s."""
        if not n_slots:
            return np.empty((np.size(log_scale), 0, 0))
        own = self.own + _LEAST_VARIANCE * np.eye(len(self.own))
        pattern = np.kron(np.ones((n_slots, n_slots)), self.shared) + np.kron(np.eye(n_slots), own)
        return np.linalg.inv(pattern) / np.exp(np.reshape(log_scale, (-1, 1, 1)))

    def posterior(self, quadratic: Quadratic, n_slots: int) -> np.ndarray:
        """Return each feature's posterior over `LOG_SCALES`."""
        return softmax(_profile(quadratic, self, n_slots) + _log_prior(0.0, self.width), axis=1)


def _profile(quadratic: Quadratic, prior: DonorPrior, n_slots: int) -> np.ndarray:
    """Return each feature's restricted log likelihood at `LOG_SCALES`."""
    values = []
    for log_scale in KNOTS:
        reduced = Reduced.of(quadratic, prior.precision(n_slots, log_scale))
        whitened, log_determinant = solve(reduced.information, reduced.gradient[..., None], half=True)
        log_determinant += reduced.log_determinant + log_scale * np.prod(quadratic.cross.shape[1:3])
        values.append(reduced.gain + (inner(whitened, whitened) - log_determinant) / 2)
    return times(INTERPOLATION.T, np.column_stack(values))


def _log_prior(centre: float, width: float) -> np.ndarray:
    return log_softmax(-(_PRIOR_DF + 1) / 2 * np.log1p(((LOG_SCALES - centre) / width) ** 2 / _PRIOR_DF))


def estimate_prior(quadratic: Quadratic, groups: np.ndarray, prior: DonorPrior) -> DonorPrior:
    """Improve a vague prior from a sample of features, alternating between their scales and the pattern.

    `groups` has the group of each donor (rows) in each slot.
    """
    n_features, n_shapes, n_slots = len(quadratic.value), len(prior.own), groups.shape[1]
    # Each feature stands at its own quantile of its scale's posterior, so that together they represent the posteriors.
    quantiles = (np.arange(n_features) * (np.sqrt(5) - 1) / 2 + 0.5) % 1
    # With few features the width is itself uncertain, and a wide prior lets each feature speak for itself.
    candidates = [(c, width) for c in np.linspace(-2, 2, 21) for width in np.hypot(_WIDTHS, 3 / np.sqrt(n_features))]
    priors = np.exp(np.column_stack([_log_prior(*candidate) for candidate in candidates]))
    for _ in range(2):
        profile = _profile(_spread(quadratic, groups, prior), prior, n_slots)
        evidence = np.log(np.exp(profile - logsumexp(profile, axis=1, keepdims=True)) @ priors).sum(axis=0)
        centre, width = candidates[evidence.argmax()]
        posterior = softmax(profile + _log_prior(centre, width), axis=1)
        log_scales = LOG_SCALES[(posterior.cumsum(axis=1) >= quantiles[:, None]).argmax(axis=1)] - centre
        prior = replace(prior, shared=prior.shared * np.exp(centre), own=prior.own * np.exp(centre), width=float(width))
        for _ in range(4):
            prior = _improve_pattern(_spread(quadratic, groups, prior), groups, prior, log_scales)
    # Few features cannot show that donors never differ in some direction.
    slack = np.trace(prior.shared + prior.own) / (n_shapes * n_features)
    return replace(prior, own=prior.own + slack * np.eye(n_shapes))


def _spread(quadratic: Quadratic, groups: np.ndarray, prior: DonorPrior) -> Quadratic:
    """Multiply the donors' design by each group's factor."""
    factor = np.repeat(prior.spread[groups], len(prior.own), axis=1)[..., None]
    information = quadratic.donor_information * factor * factor.mT
    return replace(quadratic, donor_information=information, cross=quadratic.cross * factor)


def _improve_pattern(quadratic: Quadratic, groups: np.ndarray, prior: DonorPrior, log_scales: np.ndarray) -> DonorPrior:
    """Take one minorise-maximise step: solve Σ' M Σ' = Σ E Σ for each part.

    E sums the outer products of the donors' residual scores, and M their covariances under the present pattern.
    """
    n_slots, n_shapes = groups.shape[1], len(prior.own)
    precision = prior.precision(n_slots, log_scales)
    reduced, own = Reduced.of(quadratic, precision), quadratic.donor_information
    inverse = invert(reduced.information)
    deviations = reduced.deviation_step(times(inverse, reduced.gradient))
    residuals = deviations @ precision
    slopes = precision[:, None] @ reduced.response[..., :-1]
    variances = precision[:, None] @ solve(own + precision[:, None], own)[0] - slopes @ inverse[:, None] @ slopes.mT
    shape, scales = (n_slots, n_shapes) * 2, np.exp(log_scales)
    observed = np.tensordot(scales, residuals.mT @ residuals, 1).reshape(shape)
    expected = np.tensordot(scales, variances.sum(axis=1), 1).reshape(shape)

    def improved(part: np.ndarray, over_slots: str) -> np.ndarray:
        seen, due = np.einsum(over_slots, observed), np.einsum(over_slots, expected)
        # A direction that the donors say nothing about keeps its variance.
        ridge = (1e-3 * np.trace(due) + 1e-12) * np.eye(n_shapes)
        root, inverse_root = _power(due + ridge, 0.5), _power(due + ridge, -0.5)
        return inverse_root @ _power(root @ part @ (seen + ridge) @ part @ root, 0.5) @ inverse_root

    squares, freedom = (
        np.bincount(np.repeat(groups, n_shapes), each.sum(axis=0).ravel(), len(prior.spread))
        for each in (deviations * residuals, (variances * invert(precision)[:, None]).sum(axis=3))
    )
    # The pattern takes up what all groups have in common.
    relative = prior.spread**2 * np.maximum(squares, 0) * freedom.sum() / (squares.sum() + 1e-300)
    spread = np.sqrt((relative + _EQUAL_SPREAD_DF) / (np.maximum(freedom, 0) + _EQUAL_SPREAD_DF))
    shared, own = improved(prior.shared, "aibj->ij"), improved(prior.own, "aiaj->ij")
    return replace(prior, shared=shared, own=own, spread=spread)


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 1e-300) ** exponent) @ vectors.T
