"""The posterior mode of the curves and the Gaussian around it, by Newton's method.

Around the current fit, counts act as Gaussian responses z with weights W. With basis B, sample i has the curve
f_i = μ_i + υ_i, where μ_i = x_i'β + u_s holds the shared curves and its subject's, and υ_i has prior precision Q. The
precision of f_i, A_i = B'W_i B + Q, is banded. Integrating f_i out leaves μ_i the precision M_i = Q − Q A_i⁻¹ Q, and
integrating each u_s out in turn leaves a small system for β. So the work grows linearly with samples and subjects.
A sample's weight multiplies its W_i and Q, and so its M_i.

M_i is dense, but fades within a few knots. Each step is therefore solved in overlapping blocks, from the gradient of
the whole stretch.
"""

from dataclasses import dataclass

import numpy as np

from ..._core import vector_math
from ..._core.jit import kernel
from . import banded
from .basis import ORDER, Basis
from .cohort import Cohort
from .subjects import EliminatedSubjects
from .terms import Posterior, Priors, Reads, linearised

MARGIN = 4
"""Functions that a block borrows from each neighbour."""
MAX_ITERATIONS = 30
TOLERANCE = 0.025
"""A site has converged when its fitted levels move by less than this; the error left is far smaller."""
MAX_STEP = 1.5
"""How far, in logits, the point of linearisation may move at once. Newton's method overshoots near 0 and 1."""
CURVES_AT_ONCE = 1024
"""Blocks are solved together until they hold this many samples' curves, which fills the vector lanes and the cache."""


def closed_form(reads: Reads, basis: Basis, cohort: Cohort, priors: Priors, block_width: int) -> Posterior:
    """Return the posterior, from blocks of `block_width` functions."""
    fit = _Newton(reads, basis, cohort, priors, _Blocks(basis.n_functions, min(block_width, basis.n_functions)))
    moving = np.ones(len(reads.total), dtype=bool)
    for _ in range(MAX_ITERATIONS):
        functions = np.flatnonzero(np.bincount(basis.first[moving]))
        moving = fit.step(np.unique((functions[:, None] + [0, ORDER - 1]) // fit.blocks.width)) > TOLERANCE
        if not moving.any():
            break
    groups = (basis.matrix @ fit.shared) @ cohort.points.T + fit.site[:, None]
    return Posterior(groups, fit.covariance(), fit.logits, ~moving)


@dataclass(frozen=True)
class _Blocks:
    """Equal, overlapping runs of functions."""

    n_functions: int
    width: int

    @property
    def count(self) -> int:
        return -(-self.n_functions // self.width)

    @property
    def size(self) -> int:
        return self.width + 2 * MARGIN

    def functions(self, blocks: np.ndarray) -> np.ndarray:
        """Return (blocks, size). Some lie beyond the ends of the stretch."""
        return blocks[:, None] * self.width + np.arange(-MARGIN, self.width + MARGIN)

    def take(self, values: np.ndarray, blocks: np.ndarray) -> np.ndarray:
        """Return the blocks' rows of an array over the functions, with zeros beyond the ends."""
        functions = self.functions(blocks)
        rows = values.take(functions, axis=0, mode="clip")
        rows[(functions < 0) | (functions >= self.n_functions)] = 0
        return rows

    def take_band(self, band: np.ndarray, blocks: np.ndarray) -> np.ndarray:
        """Return the blocks of banded matrices, which continue as the identity beyond the ends."""
        rows = self.take(band, blocks)
        rows[:, :, 0] += rows[:, :, 0] == 0
        return rows

    def add(self, values: np.ndarray, blocks: np.ndarray, steps: np.ndarray) -> None:
        """Add each block's step to its own functions, without the margins."""
        functions = self.functions(blocks)[:, MARGIN:-MARGIN]
        inside = functions < self.n_functions
        values[functions[inside]] += steps[:, MARGIN:-MARGIN][inside]


class _Newton:
    """The current fit. It starts with every sample at its site's pooled level."""

    def __init__(self, reads: Reads, basis: Basis, cohort: Cohort, priors: Priors, blocks: _Blocks) -> None:
        self.reads, self.basis, self.cohort, self.priors, self.blocks = reads, basis, cohort, priors, blocks
        n_terms = cohort.design.shape[1]
        methylated, total = reads.methylated.sum(axis=1), reads.total.sum(axis=1)
        pooled = np.log((methylated + 0.5) / (total - methylated + 0.5))
        self.shared = np.zeros((basis.n_functions, n_terms))
        self.shared[:, 0] = basis.function_means(pooled, np.minimum(total, 1))
        information = (methylated + 0.5) * (total - methylated + 0.5) / (total + 1) * (total > 0)
        self.site_variance = 1 / (information + priors.site_scale**-2)
        baseline = basis.matrix @ self.shared[:, 0]
        self.site = (pooled - baseline) * information * self.site_variance
        self.subjects = np.zeros((basis.n_functions, cohort.n_subjects))
        self.anchor = (baseline + self.site)[:, None] + reads.offset
        self.weight, self.response, self.logits = np.empty((3, *self.anchor.shape))
        self.precision = np.empty((blocks.count, n_terms * blocks.size, n_terms * blocks.size))
        self.sample_prior, weighted = priors.sample * cohort.weights, cohort.design * cohort.weights[:, None]
        later, earlier = np.tril_indices(n_terms)
        self.products = weighted[:, later] * cohort.design[:, earlier]
        every = np.arange(blocks.count)
        self.own_blocks = np.pad(blocks.take_band(priors.sample, every)[..., 0], [(0, 0), (0, 1), (0, 0)])
        self.shared_blocks = blocks.take_band(priors.shared, every)

    def step(self, blocks: np.ndarray) -> np.ndarray:
        """Take one step in the given blocks, and return how far each site's levels moved."""
        basis, priors, design = self.basis, self.priors, self.cohort.design
        band, score = np.zeros((basis.n_functions, ORDER, len(design))), np.zeros((basis.n_functions, len(design)))
        _linearise(*self.reads, self.anchor, self.weight, self.response)
        _project(self.weight, self.response, self.site, basis.first, basis.values, band, score)
        band[:, :2] += self.sample_prior
        factor = band.copy()
        banded.factorise(factor)

        pull = banded.times_tridiagonal(self.sample_prior, self._samples(factor, score) - self._means())
        gradient = pull @ design - banded.times_tridiagonal(priors.shared, self.shared)
        if priors.subject is not None:
            pull = (self.cohort.by_subject @ pull.T).T - banded.times_tridiagonal(priors.subject, self.subjects)
        at_once = -(-CURVES_AT_ONCE // len(design))
        band /= self.cohort.weights
        for start in range(0, len(blocks), at_once):
            self._step_blocks(blocks[start : start + at_once], band, gradient, pull)

        _evaluate(self._samples(factor, score), basis.first, basis.values, self.logits)
        _update_sites(self.weight, self.response, priors.site_scale, self.logits, self.site, self.site_variance)
        movement = np.empty(len(self.site))
        _move_anchor(self.reads.total, self.reads.offset, self.logits, self.weight, self.anchor, movement)
        return movement

    def _means(self) -> np.ndarray:
        means = self.shared @ self.cohort.design.T
        return means if self.priors.subject is None else means + self.subjects.take(self.cohort.subjects, axis=1)

    def _samples(self, factor: np.ndarray, score: np.ndarray) -> np.ndarray:
        """Return each sample's f_i = A_i⁻¹ (B'W_i z_i + Q μ_i)."""
        curves = score + banded.times_tridiagonal(self.sample_prior, self._means())
        banded.solve(factor, curves)
        return curves

    def _step_blocks(self, blocks: np.ndarray, band: np.ndarray, gradient: np.ndarray, pull: np.ndarray) -> None:
        """Move the shared curves, whose precision is their prior's plus Σ x_i x_i' ⊗ M_i, and the subjects' curves."""
        (n_samples, n_terms), size, take_band = self.cohort.design.shape, self.blocks.size, self.blocks.take_band
        factor = np.ascontiguousarray(take_band(band, blocks).transpose(1, 2, 0, 3)).reshape(size, ORDER, -1)
        banded.factorise(factor)
        inverses = np.zeros((size, size, len(blocks), n_samples))
        banded.lower_inverses(factor, inverses.reshape(size, size, -1))
        sums = (self.products.T @ inverses.reshape(-1, n_samples).T).reshape(-1, size, size, len(blocks))
        own, precision = self.own_blocks[blocks], np.empty((len(blocks), *self.precision.shape[1:]))
        _assemble(sums, self.products.sum(axis=0), own, self.shared_blocks[blocks], precision)
        right = self.blocks.take(gradient, blocks).swapaxes(1, 2).reshape(len(blocks), -1, 1)

        subjects = None
        if self.priors.subject is not None:
            prior = take_band(self.priors.subject, blocks)[..., 0].copy()
            subjects = EliminatedSubjects(inverses, own, prior, self.blocks.take(pull, blocks), self.cohort)
            precision, right = subjects.reduce(precision, right)
        step = np.linalg.solve(precision, right)[..., 0]
        self.precision[blocks] = precision
        self.blocks.add(self.shared, blocks, step.reshape(-1, n_terms, size).swapaxes(1, 2))
        if subjects is not None:
            self.blocks.add(self.subjects, blocks, subjects.steps(step))

    def covariance(self) -> np.ndarray:
        """Return the groups' covariance at each site. The site's own level is taken as independent of the curves."""
        basis, points, size = self.basis, self.cohort.points, self.blocks.size
        n_terms, near = points.shape[1], np.arange(self.blocks.width)[:, None] + np.arange(ORDER) + MARGIN - 1
        inverse = np.linalg.inv(self.precision).reshape(-1, n_terms, size, n_terms, size).transpose(0, 2, 4, 1, 3)
        # For each function, the covariance of the one before it, itself and the next two: those of one knot interval.
        by_interval = inverse[:, near[:, :, None], near[:, None, :]].reshape(-1, n_terms**2)
        terms = np.zeros((len(basis.first), n_terms**2))
        _at_sites(by_interval, basis.first, basis.values, terms)
        half = (terms.reshape(-1, n_terms) @ points.T).reshape(len(terms), n_terms, -1)
        groups = half.swapaxes(1, 2).reshape(-1, n_terms) @ points.T
        return groups.reshape(len(terms), len(points), -1) + self.site_variance[:, None, None]


@kernel
def _assemble(sums: np.ndarray, totals: np.ndarray, own: np.ndarray, shared: np.ndarray, out: np.ndarray) -> None:
    """Fill in each block's precision. For each pair of terms, `sums` has the lower triangle of Σ x x' A_i⁻¹."""
    size, n_terms = sums.shape[1], shared.shape[3]
    whole, half = np.zeros((size + 2, size + 2)), np.zeros((size + 2, size + 2))
    for block in range(len(out)):
        for a in range(n_terms):
            rows = out[block, a * size : (a + 1) * size]
            for b in range(a + 1):
                pair = a * (a + 1) // 2 + b
                for k in range(size):
                    for m in range(k + 1):
                        whole[k + 1, m + 1] = whole[m + 1, k + 1] = sums[pair, k, m, block]
                banded.marginal_precision(own[block], totals[pair], whole, half, rows, b * size)
                for k in range(size if b < a else 0):
                    for m in range(size):
                        out[block, b * size + k, a * size + m] = rows[k, b * size + m]
            for k in range(size):
                rows[k, a * size + k] += shared[block, k, 0, a]
                if k:
                    rows[k, a * size + k - 1] += shared[block, k, 1, a]
                    rows[k - 1, a * size + k] += shared[block, k, 1, a]


@kernel
def _at_sites(by_interval: np.ndarray, first: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    """Add up the covariances of each site's pairs of functions."""
    for t in range(len(out)):
        for c in range(out.shape[1]):
            total = 0.0
            for a in range(ORDER):
                for b in range(ORDER):
                    total += values[t, a] * values[t, b] * by_interval[((first[t] + 1) * ORDER + a) * ORDER + b, c]
            out[t, c] = total


@kernel
def _linearise(
    methylated: np.ndarray,
    total: np.ndarray,
    offset: np.ndarray,
    escaped: np.ndarray,
    anchor: np.ndarray,
    weight: np.ndarray,
    response: np.ndarray,
) -> None:
    """Fill in the information W, and W z less the offset, at the logits `anchor`."""
    for t in range(len(anchor)):
        for i in range(anchor.shape[1]):
            level = 1 / (1 + vector_math.exp(-anchor[t, i]))
            weight[t, i], score = linearised(methylated[t, i], total[t, i], level, escaped[i])
            response[t, i] = weight[t, i] * (anchor[t, i] - offset[t, i]) + score


@kernel
def _project(
    weight: np.ndarray,
    response: np.ndarray,
    site: np.ndarray,
    first: np.ndarray,
    values: np.ndarray,
    band: np.ndarray,
    score: np.ndarray,
) -> None:
    """Add up B'W_i B and B'W_i (z_i − site) for each sample."""
    n_sites, n_samples = weight.shape
    for t in range(n_sites):
        for a in range(ORDER):
            k, value, level = first[t] + a, values[t, a], site[t]
            for i in range(n_samples):
                score[k, i] += value * (response[t, i] - weight[t, i] * level)
            for j in range(a + 1):
                product = value * values[t, a - j]
                for i in range(n_samples):
                    band[k, j, i] += product * weight[t, i]


@kernel
def _evaluate(curves: np.ndarray, first: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    for t in range(len(out)):
        k, a, b, c, d = first[t], values[t, 0], values[t, 1], values[t, 2], values[t, 3]
        for i in range(out.shape[1]):
            out[t, i] = a * curves[k, i] + b * curves[k + 1, i] + c * curves[k + 2, i] + d * curves[k + 3, i]


@kernel
def _update_sites(
    weight: np.ndarray, response: np.ndarray, scale: float, logits: np.ndarray, site: np.ndarray, variance: np.ndarray
) -> None:
    """Set each site's own level to Σ W (z − f) / (Σ W + 1 / scale²), and add it to the samples' curves."""
    for t in range(len(logits)):
        score, precision = 0.0, 1 / (scale * scale)
        for i in range(logits.shape[1]):
            score += response[t, i] - weight[t, i] * logits[t, i]
            precision += weight[t, i]
        site[t], variance[t] = score / precision, 1 / precision
        for i in range(logits.shape[1]):
            logits[t, i] += score / precision


@kernel
def _move_anchor(
    total: np.ndarray,
    offset: np.ndarray,
    logits: np.ndarray,
    weight: np.ndarray,
    anchor: np.ndarray,
    movement: np.ndarray,
) -> None:
    """Move the point of linearisation towards the fit, and note the root mean square change of each site's levels."""
    for t in range(len(anchor)):
        squares, n_covered = 0.0, 1e-9
        for i in range(anchor.shape[1]):
            step = logits[t, i] + offset[t, i] - anchor[t, i]
            anchor[t, i] += min(max(step, -MAX_STEP), MAX_STEP)
            change = step * weight[t, i] / (total[t, i] + 1e-9)
            squares += change * change
            n_covered += total[t, i] > 0
        movement[t] = np.sqrt(squares / n_covered)
