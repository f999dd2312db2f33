"""Mean expression, by a quasi-Poisson likelihood.

A cell's count over its size factor s has mean m = exp(η) and variance m / s + φ m², whatever the cells' distribution.
So it weighs w = 1 / (1/s + φ m), and adds w (y η − exp η) to the log likelihood. The weights take m from a first fit,
and φ from the moments of its residuals, as the quasi-binomial family does ρ.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ...model.entries import Entries
from ...model.families.base import Augmentation, Dispersion, Family, Terms, per_entry
from ...model.families.quasi import overdispersion
from ...model.layout import Layout

TYPICAL_PHI = 1.0
"""Stands in until there is a first fit."""
MAX_PHI = 1e3
MAX_ETA = 40.0
"""Beyond any count. It keeps a Newton step that overshoots finite."""


class QuasiPoisson(Family):
    """Raw RNA counts, with size factors in place of total counts."""

    name = "quasi-poisson"
    statistic = "mean"
    dispersions = ()

    def link(self, level: np.ndarray) -> np.ndarray:
        return np.log(level)

    def level(self, eta: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(eta, MAX_ETA))

    def slope(self, level: np.ndarray) -> np.ndarray:
        return level

    def start(self, entries: Entries) -> tuple[np.ndarray, np.ndarray]:
        return self.link(_mean(entries)), np.zeros(len(entries))

    def condensed(self, entries: Entries) -> Entries:
        return entries.pooled()

    def terms(self, entries: Entries, layout: Layout, eta: np.ndarray, log_variance: np.ndarray) -> Terms:
        seen, expected = entries.weight * entries.value, entries.weight * self.level(eta)
        return Terms(entries.by_feature(np.add, seen * eta - expected), seen - expected, expected)

    def weighed(self, entries: Entries, layout: Layout, for_tests: np.ndarray | None = None) -> Entries:
        phi = TYPICAL_PHI if for_tests is None else for_tests
        return replace(
            entries, weight=1 / (entries.noise + per_entry(phi * _mean(entries)[:, None, None], entries.sizes(layout)))
        )

    def dispersion(self, entries: Entries, layout: Layout, eta: np.ndarray, n_fitted: np.ndarray) -> Dispersion:
        """Sum both sides of (y − m)² = m / s + φ m². A cell counts by m² over its variance squared."""
        mean, sizes = self.level(eta), entries.sizes(layout)
        say = (entries.noise + TYPICAL_PHI * mean) ** -2
        sides = (entries.value - mean) ** 2, mean * entries.noise, mean**2
        squares, noise, room = (entries.by_stratum(layout, say * side).reshape(sizes.shape) for side in sides)
        _, for_tests, by_stage = overdispersion(squares, noise, room, sizes, n_fitted, most=MAX_PHI)
        weight = 1 / (entries.noise + per_entry(by_stage, sizes) * mean)
        return Dispersion(replace(entries, weight=weight), for_tests)

    def augmentation(
        self, entries: Entries, layout: Layout, sigma2: np.ndarray, streams: list[np.random.Generator]
    ) -> Augmentation:
        raise NotImplementedError("No latent data makes this likelihood Gaussian, so it has no exact sampler.")


def _mean(entries: Entries) -> np.ndarray:
    return entries.by_feature(np.add, entries.value) / entries.counts
