"""Probabilistic PCA of residuals that are often missing, and measured at very different depths.

Cell i has the residual ``z_i · v_j + noise`` at feature j, where the noise has the variance ``1 / w_ij``, and w
is 0 where nothing was observed. Scores have a normal prior. Loadings have a spike-and-slab prior, because most features
do not differ between cells: ``v_j ~ N(0, diag(a))`` in a share π of them, and 0 in the rest. The posteriors are found
by variational Bayes, and a and π by empirical Bayes.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy
from scipy.special import expit, logit

from .residuals import Residuals, Sweep

MAX_ITERATIONS = 20
LEAST_SHARE = 0.03
"""Of π and 1 − π. Among a few dozen cells no single feature shows that it is in the slab, though together they do."""
LEAST_SD = 0.7
"""Of the scores' means when loadings are fitted to them. Variational Bayes would shrink a faint component away."""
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
    covariance: np.ndarray
    """The entries of its upper triangle."""
    log_bayes_factor: np.ndarray
    """Of its prior, against a vector of 0."""


@dataclass(frozen=True)
class _Prior:
    """The loadings' prior: ``a``, and the log odds of π."""

    variance: np.ndarray
    log_odds: float

    @classmethod
    def of(cls, squares: np.ndarray, log_bayes_factor: np.ndarray, least_variance: np.ndarray) -> _Prior:
        """Return the most likely π, and a step of EM for ``a``."""

        def loss(log_odds: float) -> float:
            return len(squares) * np.logaddexp(0, log_odds) - np.logaddexp(0, log_odds + log_bayes_factor).sum()

        log_odds = scipy.optimize.minimize_scalar(loss, bounds=(logit(LEAST_SHARE), logit(1 - LEAST_SHARE))).x
        variance = np.average(squares, axis=0, weights=expit(log_odds + log_bayes_factor))
        return cls(np.maximum(variance, least_variance), log_odds)


@dataclass(frozen=True)
class _Update:
    """Some blocks' loadings, and what they say about each cell."""

    by_feature: list[tuple[np.ndarray, ...]]
    """For each block: ``E[v]``, ``E[v²]`` in the slab, and the slab's log Bayes factor."""
    information: np.ndarray
    """``Σ_j w_ij E[v_j v_jᵀ]`` for each cell."""
    evidence: np.ndarray
    """``Σ_j w_ij r_ij E[v_j]`` for each cell."""

    def __add__(self, other: _Update) -> _Update:
        by_cell = self.information + other.information, self.evidence + other.evidence
        return _Update(self.by_feature + other.by_feature, *by_cell)


def fit_factors(sweep: Sweep, start: np.ndarray, shift: np.ndarray) -> Factors:
    """Fit the model, from (cells, components) orthonormal vectors.

    The loadings come from what the slopes on the cells' level, `shift`, have left. The scores then come from the
    residuals with those slopes put back, so a component keeps the part of it that goes with the level.
    """
    cells = _Posterior((start * np.sqrt(len(start))).astype(np.float32), np.zeros(1, np.float32), np.zeros(1))
    unit = np.concatenate(list(sweep(lambda block: block.unit)))[:, None]
    least_variance, ones = _component_variance(sweep, cells.mean), np.ones(start.shape[1])
    prior, previous = _Prior(least_variance, 0.0), None
    for _ in range(MAX_ITERATIONS):
        mean = cells.mean * np.maximum(LEAST_SD / (cells.mean.std(axis=0) + 1e-20), 1)
        update = sweep.total(_update_loadings, mean, _products(mean) + cells.covariance, prior)
        loadings, squares, log_bayes_factor = map(np.concatenate, zip(*update.by_feature, strict=True))
        prior, cells = (
            _Prior.of(squares, log_bayes_factor, least_variance),
            _posterior(update.information, update.evidence, ones),
        )
        factors = _principal_axes(cells, unit * loadings)
        if previous is not None and _change(previous.scores, factors.scores) < TOLERANCE:
            break
        previous = factors
    evidence = update.evidence + (shift[:, None] * sweep.total(_taken_out, loadings)).astype(np.float32)
    return _principal_axes(_posterior(update.information, evidence, ones), unit * loadings)


def _component_variance(sweep: Sweep, scores: np.ndarray) -> np.ndarray:
    """Return the least ``a``: for each component, the weighted mean square of the features' slopes on it alone."""
    explained, weight = sweep.total(_regress_singly, scores)
    return np.maximum(explained / weight, 1e-8 * (explained / weight).max() + 1e-20)


def _regress_singly(block: Residuals, scores: np.ndarray) -> np.ndarray:
    weight = block.weights @ scores**2 + np.finfo(np.float32).eps
    return np.stack([(block.weighted @ scores) ** 2 / weight, weight]).sum(axis=1, dtype=np.float64)


def _update_loadings(block: Residuals, mean: np.ndarray, second_moment: np.ndarray, prior: _Prior) -> _Update:
    information, evidence = block.weights @ second_moment, block.weighted @ mean
    slab = _posterior(information, evidence, 1 / prior.variance)
    chance = expit(prior.log_odds + slab.log_bayes_factor).astype(np.float32)[:, None]
    squares, (rows, columns) = _products(slab.mean) + slab.covariance, np.triu_indices(evidence.shape[1])
    return _Update(
        by_feature=[(chance * slab.mean, squares[:, rows == columns], slab.log_bayes_factor)],
        information=block.weights.T @ (chance * squares),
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
    return _Posterior(mean, covariance, log_bayes_factor)


def _products(mean: np.ndarray) -> np.ndarray:
    """Return the upper triangle of each row's outer product."""
    rows, columns = np.triu_indices(mean.shape[1])
    return mean[:, rows] * mean[:, columns]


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
