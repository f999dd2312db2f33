"""The paper's Gibbs sampler: one function for each conditional.

The horseshoe bears on *steps* δₖ: each is a coefficient less its parent, or a coefficient alone. Step k of a curve is
N(0, λₖ² τ²), with λₖ ~ C⁺(0, 1) and the curve's τ ~ C⁺(0, A). Everything else that bears on β is Gaussian: a term
exp(h'β − β'Qβ / 2) that is fixed, plus one for each stratum s, given by X'X, X'z and z'z over its cells and weighted
by 1/σₛ². So a sweep costs the same for any number of cells.

One chain would wait on each of its results in turn, so many run side by side: the last axis of every array is their
*lane*. Symmetric matrices are bands, in which ``[i, j]`` is entry (i, i − j) for j up to ``reach[i]``.
"""

from typing import NamedTuple

import numpy as np

from ..._core.jit import inlined, kernel
from ..._core.runner import stop_if_cancelled
from .variates import exponentials, fill_gammas, normal

# Bounds on λ², τ² and a step's variance, far beyond anything that changes a curve, which keep the factorisation exact.
TINY, HUGE = 1e-12, 1e12
SWEEPS_AT_ONCE = 500
"""Ctrl-C is heard between calls of the kernel."""


class Horseshoe(NamedTuple):
    """The steps, sorted by curve, and each after its parent's."""

    child: np.ndarray
    parent: np.ndarray
    """-1 for none."""
    edges: np.ndarray
    """The first step of each curve, and then the number of steps."""
    constant: np.ndarray
    """(curves, coefficients): the change that lifts a curve by 1 and leaves its steps as they are, if there is one."""
    moves: np.ndarray
    """(curves, coefficients): whether a coefficient goes with the curve's steps or its constant."""
    scale: float
    """A."""

    def with_free(self, n_more: int) -> "Horseshoe":
        """Return the prior with further coefficients at the end, on which it does not bear."""
        more = [(0, 0), (0, n_more)]
        return self._replace(constant=np.pad(self.constant, more), moves=np.pad(self.moves, more))


class Gaussian(NamedTuple):
    """The Gaussian terms."""

    reach: np.ndarray
    precision: np.ndarray
    shift: np.ndarray
    gram: np.ndarray
    """X'X for each stratum."""
    moment: np.ndarray
    """X'z for each stratum."""
    squares: np.ndarray
    """z'z for each stratum."""
    half_size: np.ndarray
    """Half the number of cells in each stratum."""


class State(NamedTuple):
    """Where the chains are."""

    stream: np.ndarray
    beta: np.ndarray
    sigma2: np.ndarray
    inverse_lambda2: np.ndarray
    tau2: np.ndarray

    @classmethod
    def start(cls, seeds: np.ndarray, prior: Horseshoe, sigma2: np.ndarray) -> "State":
        """Start from weak shrinkage, since a step that starts at 0 is slow to leave it."""
        shapes = [(size, len(seeds)) for size in (prior.constant.shape[1], len(prior.child), len(prior.constant))]
        tau2 = np.full(shapes[2], 100 * prior.scale**2)
        return cls(seeds.copy(), _aligned_zeros(shapes[0]), sigma2.copy(), np.ones(shapes[1]), tau2)


class _Work(NamedTuple):
    precision: np.ndarray
    """Q + Σₛ X'X / σₛ²."""
    shift: np.ndarray
    """h + Σₛ X'z / σₛ²."""
    lift: np.ndarray
    """For each curve with constant k: Qk / k'Qk."""
    factor: np.ndarray
    step: np.ndarray
    direction: np.ndarray
    product: np.ndarray
    lanes: np.ndarray


def sample(
    prior: Horseshoe, terms: Gaussian, state: State, n_warmup: int, betas: np.ndarray, sigma2s: np.ndarray
) -> None:
    """Advance the chains, and fill (problems, coefficients or strata, chains, draws) with their draws."""
    band, vector, n_lanes = terms.precision.shape, state.beta.shape, len(state.stream)
    shapes = band, vector, (len(state.tau2), *vector), band, state.inverse_lambda2.shape, vector, vector, (3, n_lanes)
    work, n_draws = _Work(*map(_aligned_zeros, shapes)), betas.shape[3]
    for first in range(-n_warmup, n_draws, SWEEPS_AT_ONCE):
        stop_if_cancelled()
        _sample(prior, terms, state, work, (first, min(first + SWEEPS_AT_ONCE, n_draws)), betas, sigma2s)


def _aligned_zeros(shape: tuple[int, ...]) -> np.ndarray:
    """Start on a cache line of 64 bytes, so that no vector of lanes lies across two."""
    size = int(np.prod(shape))
    room = np.zeros(size + 7)
    return room[-room.ctypes.data % 64 // 8 :][:size].reshape(shape)


@kernel
def _sample(
    prior: Horseshoe,
    terms: Gaussian,
    state: State,
    work: _Work,
    draws: tuple[int, int],
    betas: np.ndarray,
    sigma2s: np.ndarray,
) -> None:
    for draw in range(draws[0], draws[1]):
        if draw == draws[0] or len(state.sigma2):
            _combine(prior, terms, state, work)
        _draw_beta(prior, terms.reach, state, work)
        for curve in range(len(state.tau2)):
            _draw_lambda2(prior, state, work, curve)
            _draw_tau2(prior, state, work, curve)
            _rescale_curve(prior, terms.reach, state, work, curve)
        for stratum in range(len(state.sigma2)):
            _draw_sigma2(terms, state, work, stratum)
        if draw >= 0:
            _keep(state.beta, betas, draw)
            _keep(state.sigma2, sigma2s, draw)


@inlined
def _keep(values: np.ndarray, draws: np.ndarray, draw: int) -> None:
    for problem in range(len(draws)):
        for chain in range(draws.shape[2]):
            for i in range(len(values)):
                draws[problem, i, chain, draw] = values[i, problem * draws.shape[2] + chain]


@inlined
def _combine(prior: Horseshoe, terms: Gaussian, state: State, work: _Work) -> None:
    """Sum the Gaussian terms."""
    (size, n_lanes), weight = state.beta.shape, work.lanes[0]
    _copy_band(terms.precision, terms.reach, work.precision)
    _copy(terms.shift, work.shift)
    for s in range(len(state.sigma2)):
        for lane in range(n_lanes):
            weight[lane] = 1 / state.sigma2[s, lane]
        for i in range(size):
            for lane in range(n_lanes):
                work.shift[i, lane] += weight[lane] * terms.moment[s, i, lane]
            for j in range(terms.reach[i] + 1):
                for lane in range(n_lanes):
                    work.precision[i, j, lane] += weight[lane] * terms.gram[s, i, j, lane]
    for curve in range(len(state.tau2)):
        for i in range(size):
            for lane in range(n_lanes):
                work.direction[i, lane] = prior.constant[curve, i]
        _multiply(work.precision, terms.reach, work.direction, prior.moves[curve], work.product)
        _dot(work.direction, work.product, prior.moves[curve], weight)
        for i in range(size):
            for lane in range(n_lanes):
                work.lift[curve, i, lane] = work.product[i, lane] / max(weight[lane], TINY)


@inlined
def _draw_beta(prior: Horseshoe, reach: np.ndarray, state: State, work: _Work) -> None:
    """β ~ N(P⁻¹h, P⁻¹), jointly, where β'Pβ = β'Qβ + Σₖ δₖ² / λₖ²τ². `factor` holds P's Cholesky factor."""
    beta, factor, (size, n_lanes), weight = state.beta, work.factor, state.beta.shape, work.lanes[0]
    _copy_band(work.precision, reach, factor)
    _copy(work.shift, beta)
    for curve in range(len(state.tau2)):
        for k in range(prior.edges[curve], prior.edges[curve + 1]):
            child, parent = prior.child[k], prior.parent[k]
            for lane in range(n_lanes):
                weight[lane] = min(state.inverse_lambda2[k, lane] / state.tau2[curve, lane], HUGE)
                factor[child, 0, lane] += weight[lane]
            for lane in range(n_lanes if parent >= 0 else 0):
                factor[parent, 0, lane] += weight[lane]
                factor[child, child - parent, lane] -= weight[lane]
    for i in range(size):
        for j in range(reach[i], 0, -1):
            _subtract_products(factor[i, j + 1 : min(reach[i], reach[i - j] + j) + 1], factor[i - j, 1:], factor[i, j])
            for lane in range(n_lanes):
                entry = factor[i, j, lane] = factor[i, j, lane] * factor[i - j, 0, lane]
                factor[i, 0, lane] -= entry * entry
                beta[i, lane] -= entry * beta[i - j, lane]
        for lane in range(n_lanes):
            factor[i, 0, lane] = 1 / np.sqrt(max(factor[i, 0, lane], 1e-14 * work.precision[i, 0, lane]))
            beta[i, lane] *= factor[i, 0, lane]
    for i in range(size - 1, -1, -1):
        for lane in range(n_lanes):
            beta[i, lane] = (beta[i, lane] + normal(state.stream, lane)) * factor[i, 0, lane]
        for j in range(1, reach[i] + 1):
            for lane in range(n_lanes):
                beta[i - j, lane] -= factor[i, j, lane] * beta[i, lane]


@inlined
def _draw_lambda2(prior: Horseshoe, state: State, work: _Work, curve: int) -> None:
    """λₖ² ~ InvGamma(1, 1/νₖ + δₖ² / 2τ²), after its auxiliary νₖ ~ InvGamma(1, 1 + 1/λₖ²)."""
    n_lanes, weight = len(state.stream), work.lanes[0]
    for lane in range(n_lanes):
        weight[lane] = 0.5 / state.tau2[curve, lane]
    for k in range(prior.edges[curve], prior.edges[curve + 1]):
        child, parent, linked = prior.child[k], max(prior.parent[k], 0), np.float64(prior.parent[k] >= 0)
        for lane in range(n_lanes):
            work.step[k, lane] = state.beta[child, lane] - linked * state.beta[parent, lane]
        for lane in range(n_lanes):
            first, second = exponentials(state.stream, lane)
            rate = 1 + state.inverse_lambda2[k, lane]
            drawn = second * rate / (first + rate * work.step[k, lane] ** 2 * weight[lane])
            state.inverse_lambda2[k, lane] = min(max(drawn, TINY), HUGE)


@inlined
def _draw_tau2(prior: Horseshoe, state: State, work: _Work, curve: int) -> None:
    """τ² ~ InvGamma((steps + 1) / 2, 1/ξ + Σₖ δₖ² / 2λₖ²), after its auxiliary ξ ~ InvGamma(1, 1/A² + 1/τ²)."""
    n_lanes, rate, shape, gamma = len(state.stream), work.lanes[0], work.lanes[1], work.lanes[2]
    for lane in range(n_lanes):
        rate[lane] = exponentials(state.stream, lane)[0] / (1 / prior.scale**2 + 1 / state.tau2[curve, lane])
        shape[lane] = (prior.edges[curve + 1] - prior.edges[curve] + 1) / 2
    for k in range(prior.edges[curve], prior.edges[curve + 1]):
        for lane in range(n_lanes):
            rate[lane] += work.step[k, lane] ** 2 * state.inverse_lambda2[k, lane] / 2
    fill_gammas(state.stream, shape, gamma)
    for lane in range(n_lanes):
        state.tau2[curve, lane] = min(max(rate[lane] / gamma[lane], TINY), HUGE)


@inlined
def _rescale_curve(prior: Horseshoe, reach: np.ndarray, state: State, work: _Work, curve: int) -> None:
    """Draw τ again with δ/τ held fixed, which frees a flat curve from the neck of the horseshoe's funnel.

    The move multiplies τ and the steps by c, and lifts the curve to keep its weighted mean: it adds (c − 1) d to β.
    With the Cauchy prior written as τ ~ N(0, ω) and ω ~ InvGamma(1, (A² + τ²) / 2) given τ, c is Gaussian with
    precision d'Qd + τ²/ω.
    """
    (size, n_lanes), direction, moves = state.beta.shape, work.direction, prior.moves[curve]
    slope, curvature, change = work.lanes[0], work.lanes[1], work.lanes[2]
    direction.fill(0)
    for k in range(prior.edges[curve], prior.edges[curve + 1]):
        child, parent, linked = prior.child[k], max(prior.parent[k], 0), np.float64(prior.parent[k] >= 0)
        for lane in range(n_lanes):
            direction[child, lane] = work.step[k, lane] + linked * direction[parent, lane]
    _dot(direction, work.lift[curve], moves, change)
    for i in range(size):
        for lane in range(n_lanes if prior.constant[curve, i] else 0):
            direction[i, lane] -= change[lane] * prior.constant[curve, i]
    _multiply(work.precision, reach, direction, moves, work.product)
    _dot(direction, work.product, moves, curvature)
    _dot(direction, work.shift, moves, slope)
    for i in range(size):
        for lane in range(n_lanes):
            slope[lane] -= state.beta[i, lane] * work.product[i, lane]
    for lane in range(n_lanes):
        tau2 = state.tau2[curve, lane]
        pull = 2 * exponentials(state.stream, lane)[0] * tau2 / (prior.scale**2 + tau2)
        precision = max(curvature[lane], 0.0) + pull
        change[lane] = (slope[lane] - pull + np.sqrt(precision) * normal(state.stream, lane)) / precision
        state.tau2[curve, lane] = min(max(tau2 * (1 + change[lane]) ** 2, TINY), HUGE)
    for i in range(size):
        for lane in range(n_lanes if moves[i] else 0):
            state.beta[i, lane] += change[lane] * direction[i, lane]


@inlined
def _draw_sigma2(terms: Gaussian, state: State, work: _Work, stratum: int) -> None:
    """σₛ² ~ InvGamma(nₛ / 2, Σⱼ (zⱼ − xⱼ'β)² / 2)."""
    beta, (size, n_lanes), squares, gamma = state.beta, state.beta.shape, work.lanes[0], work.lanes[1]
    for lane in range(n_lanes):
        squares[lane] = terms.squares[stratum, lane]
    for i in range(size):
        for lane in range(n_lanes):
            squares[lane] += beta[i, lane] * (
                terms.gram[stratum, i, 0, lane] * beta[i, lane] - 2 * terms.moment[stratum, i, lane]
            )
        for j in range(1, terms.reach[i] + 1):
            for lane in range(n_lanes):
                squares[lane] += 2 * beta[i, lane] * terms.gram[stratum, i, j, lane] * beta[i - j, lane]
    fill_gammas(state.stream, terms.half_size[stratum], gamma)
    for lane in range(n_lanes):
        state.sigma2[stratum, lane] = max(squares[lane], 1e-12 * terms.squares[stratum, lane]) / (2 * gamma[lane])


@inlined
def _multiply(band: np.ndarray, reach: np.ndarray, vector: np.ndarray, nonzero: np.ndarray, out: np.ndarray) -> None:
    size, n_lanes = vector.shape
    for i in range(size):
        for lane in range(n_lanes):
            out[i, lane] = band[i, 0, lane] * vector[i, lane]
        for j in range(1, reach[i] + 1):
            for lane in range(n_lanes if nonzero[i] or nonzero[i - j] else 0):
                out[i, lane] += band[i, j, lane] * vector[i - j, lane]
                out[i - j, lane] += band[i, j, lane] * vector[i, lane]


@inlined
def _subtract_products(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """Subtract Σₖ leftₖ rightₖ, four terms at a time where possible, which spares most loads and stores."""
    for k in range(0, len(left) - 3, 4):
        for lane in range(len(out)):
            first = left[k, lane] * right[k, lane] + left[k + 1, lane] * right[k + 1, lane]
            out[lane] -= first + left[k + 2, lane] * right[k + 2, lane] + left[k + 3, lane] * right[k + 3, lane]
    for k in range(len(left) - len(left) % 4, len(left)):
        for lane in range(len(out)):
            out[lane] -= left[k, lane] * right[k, lane]


@inlined
def _dot(left: np.ndarray, right: np.ndarray, nonzero: np.ndarray, out: np.ndarray) -> None:
    out.fill(0)
    for i in range(len(left)):
        for lane in range(len(out) if nonzero[i] else 0):
            out[lane] += left[i, lane] * right[i, lane]


@inlined
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for i in range(len(source)):
        for lane in range(source.shape[1]):
            target[i, lane] = source[i, lane]


@inlined
def _copy_band(source: np.ndarray, reach: np.ndarray, target: np.ndarray) -> None:
    for i in range(len(source)):
        _copy(source[i, : reach[i] + 1], target[i])
