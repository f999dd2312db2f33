"""The mean level, by a quasi-binomial likelihood.

A cell's level y, from n calls, has mean m = expit(η) and variance m (1 − m) (1/n + ρ (1 − 1/n)), whatever the cells'
distribution. So it weighs w = n / (1 + (n − 1) ρ), and adds w (y η − log(1 + exp η)) to the log likelihood. A level
without counts has an infinite n. ρ comes from the moments of the residuals, for each stratum.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ...._core.jit import kernel
from ...._core.vector_math import exp, log
from ...._stats.dispersion import level_variance
from ..entries import Entries
from ..layout import Layout
from .base import Augmentation, Dispersion, Family, Terms, per_entry
from .moments import matching_sigma2

TYPICAL_RHO = 0.2
"""Stands in where no cell has two calls, which leaves ρ without effect."""
LEAST_RHO = 1e-6
BORROWED_CELLS = 20
"""A stage's weights count its group's ρ as this many of its own cells, so that a few alike don't outweigh the rest."""
N_GAMMAS = 4
"""Terms of the series for a Pólya-Gamma variable. The last stands for all that follow."""


class QuasiBinomial(Family):
    """The default family."""

    name = "quasi-binomial"
    statistic = "mean"
    dispersions = ("rho", "sigma2", "sigma2_sd")

    def start(self, entries: Entries) -> tuple[np.ndarray, np.ndarray]:
        mean = entries.by_feature(np.add, entries.value) / entries.counts
        return self.link(mean), np.zeros(len(entries))

    def terms(self, entries: Entries, layout: Layout, eta: np.ndarray, log_variance: np.ndarray) -> Terms:
        return Terms(*_terms(entries.bounds, entries.value, entries.weight, eta))

    def condensed(self, entries: Entries) -> Entries:
        return entries.pooled()

    def weighed(self, entries: Entries, layout: Layout, for_tests: np.ndarray | None = None) -> Entries:
        if for_tests is None:
            # Deep cells vary by ρ alone. Others overstate it, which does no harm in a first fit.
            mean, square = (entries.by_feature(np.add, entries.value**k) / entries.counts for k in (1, 2))
            for_tests = np.clip((square - mean**2) / self.slope(mean), LEAST_RHO, TYPICAL_RHO)[:, None, None]
        return _with_weights(entries, layout, for_tests)

    def dispersion(self, entries: Entries, layout: Layout, eta: np.ndarray, n_fitted: np.ndarray) -> Dispersion:
        sums = _moments(entries.stratum_bounds(layout), entries.value, entries.noise, entries.weight, eta)
        squares, noise, room, scatter, variance = sums.reshape(5, len(entries), layout.n_groups, -1)
        sizes = entries.sizes(layout)
        excess, for_tests, by_stage = overdispersion(squares, noise, room, sizes, n_fitted, most=1)
        with np.errstate(divide="ignore", invalid="ignore"):
            own = excess / room, np.sqrt(scatter) / room, variance / sizes
        return Dispersion(_with_weights(entries, layout, by_stage), for_tests, own)

    def describe(self, dispersion: Dispersion) -> dict[str, np.ndarray]:
        """Return ρ, and the σ² of normal logits with the same moments."""
        rho, sd, variance = dispersion.by_stratum
        rho, mean = np.clip(rho, 0, 1), 0.5 - np.sqrt(np.maximum(0.25 - variance, 0))
        sigma2, above, below = (matching_sigma2(mean, rho + k * sd) for k in (0, 1, -1))
        return {"rho": rho, "sigma2": sigma2, "sigma2_sd": (above - below) / 2}

    def augmentation(
        self, entries: Entries, layout: Layout, sigma2: np.ndarray, streams: list[np.random.Generator]
    ) -> Augmentation:
        """Given ω ~ PG(w, η), the likelihood is exp(w (y − ½) η − ω η² / 2) (Polson, Scott and Windle 2013)."""
        cuts = entries.bounds[1:, 0]

        def draw(eta: np.ndarray) -> tuple[Terms, np.ndarray]:
            parts = zip(streams, np.split(entries.weight, cuts), np.split(eta, cuts), strict=True)
            omega = np.concatenate([polya_gamma(*part) for part in parts])
            return Terms(np.zeros(len(entries)), entries.weight * (entries.value - 0.5) - omega * eta, omega), sigma2

        return draw


def overdispersion(
    squares: np.ndarray, noise: np.ndarray, room: np.ndarray, sizes: np.ndarray, n_fitted: np.ndarray, most: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Solve squares = noise + ρ room, for (features, groups, stages) sums over `sizes` cells.

    Returns the excess of the squares over the noise, and each stage's ρ, at most `most`: for tests, and for fits.
    """
    counts = sizes.sum(axis=(1, 2))
    left = np.maximum(1 - n_fitted / counts, 0.25)
    excess = squares / left[:, None, None] - noise
    all_excess, all_room = excess.sum(axis=2, keepdims=True), room.sum(axis=2, keepdims=True) + 1e-200
    # A group in which nothing varies has no ρ of its own.
    lent = BORROWED_CELLS / 4 * all_room.sum(axis=1, keepdims=True) / counts[:, None, None]
    overall = (all_excess.sum(axis=1) + 1e-200 * TYPICAL_RHO) / all_room.sum(axis=1)
    by_group = np.clip((all_excess + lent * overall[:, None].clip(0)) / (all_room + lent), LEAST_RHO, most)
    lent = BORROWED_CELLS * all_room / np.maximum(sizes.sum(axis=2, keepdims=True), 1)
    by_stage = np.clip((excess + lent * by_group) / (room + lent), by_group / 10, most)
    # Where a stage's or a small group's ρ is low by chance, so is often its level, which would make a finding.
    share = BORROWED_CELLS / (BORROWED_CELLS + sizes.sum(axis=2, keepdims=True))
    blended = by_group + share * np.maximum(np.minimum(overall[:, None], most) - by_group, 0)
    return excess, np.maximum(blended, by_stage), by_stage


def polya_gamma(rng: np.random.Generator, shape: np.ndarray, tilt: np.ndarray) -> np.ndarray:
    """Draw Σₖ Gamma(shape) / (2π² (k − ½)² + tilt² / 2). The series' tail is one gamma with its mean and variance."""
    tilt = np.maximum(np.abs(tilt), 0.01)
    scales = 1 / (2 * np.pi**2 * (np.arange(1, N_GAMMAS)[:, None] - 0.5) ** 2 + tilt**2 / 2)
    tanh = np.tanh(tilt / 2)
    mean = tanh / (2 * tilt) - scales.sum(axis=0)
    variance = (2 * tanh - tilt * (1 - tanh**2)) / (4 * tilt**3) - (scales**2).sum(axis=0)
    return rng.gamma(shape, scales).sum(axis=0) + rng.gamma(shape * mean**2 / variance, variance / mean)


def _with_weights(entries: Entries, layout: Layout, rho: np.ndarray) -> Entries:
    weight = per_entry(rho, entries.sizes(layout))
    _weigh(entries.noise, weight)
    return replace(entries, weight=weight)


@kernel
def _weigh(noise: np.ndarray, rho: np.ndarray) -> None:
    for j in range(len(rho)):
        rho[j] = 1 / level_variance(noise[j], rho[j])


@kernel
def _terms(
    bounds: np.ndarray, level: np.ndarray, weight: np.ndarray, eta: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    value, score, curvature = np.empty(len(bounds)), np.empty(len(eta)), np.empty(len(eta))
    for f in range(len(bounds)):
        total = 0.0
        for j in range(np.uint64(bounds[f, 0]), np.uint64(bounds[f, -1])):
            odds = exp(eta[j])
            rest = 1 / (1 + odds)
            total += weight[j] * (level[j] * eta[j] + log(rest))
            score[j] = weight[j] * (level[j] - odds * rest)
            curvature[j] = weight[j] * odds * rest * rest
        value[f] = total
    return value, score, curvature


@kernel
def _moments(
    bounds: np.ndarray, level: np.ndarray, noise: np.ndarray, weight: np.ndarray, eta: np.ndarray
) -> np.ndarray:
    """Sum both sides of (y − m)² = v/n + ρ v (1 − 1/n), where v = m (1 − m), for each stratum.

    A cell counts by w² (1 − 1/n), which is how much it says about ρ. The last two sums are of the squared gap
    between the sides, and of v.
    """
    sums = np.empty((5, len(bounds), bounds.shape[1] - 1))
    for f in range(len(bounds)):
        for s in range(bounds.shape[1] - 1):
            squares = sampling = room = scatter = variance = 0.0
            for j in range(np.uint64(bounds[f, s]), np.uint64(bounds[f, s + 1])):
                odds = exp(eta[j])
                rest = 1 / (1 + odds)
                square, v = (level[j] - odds * rest) ** 2, odds * rest * rest
                say = weight[j] * (1 - noise[j])
                squares += say * weight[j] * square
                sampling += say * weight[j] * v * noise[j]
                room += say * say * v
                scatter += (say * (weight[j] * square - v)) ** 2
                variance += v
            sums[0, f, s], sums[1, f, s], sums[2, f, s] = squares, sampling, room
            sums[3, f, s], sums[4, f, s] = scatter, variance
    return sums
