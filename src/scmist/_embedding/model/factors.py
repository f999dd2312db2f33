"""Probabilistic PCA of residuals that are often missing, and measured at very different depths.

Cell i has the residual ``z_i · v_j + noise`` at feature j, where the noise has the variance ``1 / w_ij``, and w
is 0 where nothing was observed. Scores have a normal prior. Loadings have a spike-and-slab prior, because most features
do not differ between cells: ``v_j ~ N(0, diag(a))`` in a share π of them, and 0 in the rest. The posteriors are found by
variational Bayes, and a and π by empirical Bayes (Wang and Stephens 2021).
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit

from .residuals import Residuals, Sweep

MAX_ITERATIONS = 20
TOLERANCE = 0.01


@dataclass(frozen=True)
class Factors:
    """Centred, uncorrelated scores in order of falling variance, and orthonormal loadings in methylation units."""

    scores: np.ndarray
    loadings: np.ndarray
    error: np.ndarray
    """(cells, components): the posterior variance of each score."""


@dataclass(frozen=True)
class _Posterior:
    """Independent normal vectors, one per row."""

    mean: np.ndarray
    second_moment: np.ndarray
    """``E[x xᵀ]``, as the entries of its upper triangle."""
    covariance: np.ndarray
    """Likewise."""
    log_bayes_factor: np.ndarray
    """Of its prior, against a vector of 0."""


@dataclass(frozen=True)
class _Prior:
    """The loadings' prior: ``a``, and the log odds of π."""

    variance: np.ndarray
    log_odds: float

    @classmethod
    def of(cls, squares: np.ndarray, log_bayes_factor: np.ndarray) -> "_Prior":
        """Return the most likely π, if one more feature were of each kind, and a step of EM for ``a``."""

        def loss(log_odds: float) -> float:
            gain = np.logaddexp(0, log_odds + log_bayes_factor).sum() + log_odds
            return (len(squares) + 2) * np.logaddexp(0, log_odds) - gain

        log_odds = minimize_scalar(loss, bounds=(-20, 20)).x
        return cls(np.average(squares, axis=0, weights=expit(log_odds + log_bayes_factor)), log_odds)


@dataclass(frozen=True)
class _Update:
    """A block's loadings, and what they say about each cell."""

    loadings: np.ndarray
    squares: np.ndarray
    """``E[v²]`` of each loading, if it is in the slab."""
    log_bayes_factor: np.ndarray
    information: np.ndarray
    """``Σ_j w_ij E[v_j v_jᵀ]`` for each cell."""
    evidence: np.ndarray
    """``Σ_j w_ij r_ij E[v_j]`` for each cell."""


def fit_factors(sweep: Sweep, start: np.ndarray, shift: np.ndarray) -> Factors:
    """Fit the model, from (cells, components) orthonormal vectors.

    The loadings come from what the slopes on the cells' level, `shift`, have left. The scores then come from the
    residuals with those slopes put back, so a component keeps the part of it that goes with the level.
    """
    cells = _posterior_at((start * np.sqrt(len(start))).astype(np.float32))
    unit = np.concatenate(list(sweep(lambda block: block.unit)))[:, None]
    prior, previous = _Prior(_component_variance(sweep, cells.mean), 0.0), None
    for _ in range(MAX_ITERATIONS):
        by_feature = []
        information, evidence = np.zeros_like(cells.second_moment), np.zeros_like(cells.mean)
        for update in sweep(_update_loadings, cells, prior):
            by_feature.append((update.loadings, update.squares, update.log_bayes_factor))
            information += update.information
            evidence += update.evidence
        loadings, *of_slab = map(np.concatenate, zip(*by_feature, strict=True))
        prior, cells = _Prior.of(*of_slab), _posterior(information, evidence, np.ones(start.shape[1]))
        factors = _principal_axes(cells, unit * loadings)
        if previous is not None and _change(previous.scores, factors.scores) < TOLERANCE:
            break
        previous = factors
    evidence += shift[:, None] * sum(sweep(_taken_out, loadings))
    return _principal_axes(_posterior(information, evidence, np.ones(start.shape[1])), unit * loadings)


def _component_variance(sweep: Sweep, scores: np.ndarray) -> np.ndarray:
    """Return ``a``: for each component, the weighted mean square of the features' slopes on it alone."""
    explained, weight = np.sum(list(sweep(_regress_singly, scores)), axis=0)
    return np.maximum(explained / weight, 1e-8 * (explained / weight).max() + 1e-20)


def _regress_singly(block: Residuals, scores: np.ndarray) -> np.ndarray:
    weight = block.weights @ scores**2 + np.finfo(np.float32).eps
    return np.stack([(block.weighted @ scores) ** 2 / weight, weight]).sum(axis=1, dtype=np.float64)


def _update_loadings(block: Residuals, cells: _Posterior, prior: _Prior) -> _Update:
    information, evidence = block.weights @ cells.second_moment, block.weighted @ cells.mean
    slab = _posterior(information, evidence, 1 / prior.variance)
    chance = expit(prior.log_odds + slab.log_bayes_factor).astype(np.float32)[:, None]
    rows, columns = np.triu_indices(evidence.shape[1])
    return _Update(
        loadings=chance * slab.mean,
        squares=slab.second_moment[:, rows == columns],
        log_bayes_factor=slab.log_bayes_factor,
        information=block.weights.T @ (chance * slab.second_moment),
        evidence=block.weighted.T @ (chance * slab.mean),
    )


def _taken_out(block: Residuals, loadings: np.ndarray) -> np.ndarray:
    """Return what the slopes on the cells' level took from each cell's evidence, for each logit of that level."""
    return block.weights.T @ (block.slope[:, None] * loadings[block.features])


def _posterior(information: np.ndarray, evidence: np.ndarray, precision: np.ndarray) -> _Posterior:
    """For each row, ``covariance = (information + diag(precision))⁻¹`` and ``mean = covariance evidence``."""
    k = evidence.shape[1]
    rows, columns = np.triu_indices(k)
    unpacked = np.empty((k, k), dtype=int)
    unpacked[rows, columns] = unpacked[columns, rows] = np.arange(len(rows))
    mean, covariance, log_ratio = np.empty_like(evidence), np.empty_like(information), np.empty(len(evidence))
    for first in range(0, len(mean), 1024):
        part = slice(first, first + 1024)
        matrices = information[part].take(unpacked, axis=1).astype(np.float64)
        matrices[:, range(k), range(k)] += precision
        inverse, log_ratio[part] = np.linalg.inv(matrices), np.log(precision).sum() - np.linalg.slogdet(matrices)[1]
        mean[part], covariance[part] = (inverse @ evidence[part, :, None])[..., 0], inverse[:, rows, columns]
    log_bayes_factor = (log_ratio + (mean * evidence).sum(axis=1)) / 2
    return _Posterior(mean, _posterior_at(mean).second_moment + covariance, covariance, log_bayes_factor)


def _posterior_at(mean: np.ndarray) -> _Posterior:
    rows, columns = np.triu_indices(mean.shape[1])
    return _Posterior(mean, mean[:, rows] * mean[:, columns], np.zeros((1, len(rows))), np.zeros(1))


def _principal_axes(cells: _Posterior, loadings: np.ndarray) -> Factors:
    """Return the PCA of the fitted levels, ``scores @ loadings.T``, without forming them."""
    axes, stretch = np.linalg.qr(loadings.astype(np.float64))
    centred = cells.mean - cells.mean.mean(axis=0)
    turn = np.linalg.svd(centred @ stretch.T, full_matrices=False)[2].T
    # A component points towards more methylation, whatever the seed.
    turn *= np.where(axes.sum(axis=0) @ turn < 0, -1, 1)
    to_scores, (rows, columns) = stretch.T @ turn, np.triu_indices(len(turn))
    pairs = to_scores[rows] * to_scores[columns] * np.where(rows == columns, 1, 2)[:, None]
    return Factors(centred @ to_scores, axes @ turn, np.maximum(cells.covariance @ pairs, 0))


def _change(before: np.ndarray, after: np.ndarray) -> float:
    """Return the relative distance between two embeddings, after the rotation and scaling that match them best."""
    before, after = (scores / (np.linalg.norm(scores) + 1e-300) for scores in (before, after))
    return float(np.sqrt(max(0, 1 - np.linalg.norm(before.T @ after, "nuc") ** 2)))
