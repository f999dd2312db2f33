"""How far samples lie from one another, beyond the noise of their reads."""

from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.special import betainc

USUAL_DEPARTURE = 0.3
"""Logits by which replicates differ in a window. It sets how much depth counts."""
N_PARTS = 8
LEAST_SHARED = 20
"""Windows that two samples must both cover for their distance to be known."""


class Shifts(NamedTuple):
    """Each sample's departure from the cohort, in logits to first order."""

    shift: np.ndarray
    noise: np.ndarray
    """Its variance from the reads."""
    weight: np.ndarray
    """From 0 without reads, to 1 where the reads' noise is nothing beside the usual departure."""

    @classmethod
    def of(cls, residual: np.ndarray, noise: np.ndarray, total: np.ndarray, level: np.ndarray) -> "Shifts":
        """Scale residuals from the cohort's `level`. Near 0 and 1, no logit counts for less than 0.05 in level."""
        slope = np.maximum(level * (1 - level), 0.05)[:, None]
        return cls(residual / slope, noise / slope**2, 1 - 1 / (1 + total * slope * USUAL_DEPARTURE**2))

    def at(self, windows: np.ndarray) -> "Shifts":
        """Return some of the windows."""
        return Shifts(*(values[windows] for values in self))

    def variances(self) -> np.ndarray:
        """Return how much the samples vary in each window, beyond their reads."""
        return (self.weight * (self.shift**2 - self.noise)).sum(axis=1) / (self.weight.sum(axis=1) + 1)

    def without(self, covariates: np.ndarray, groups: np.ndarray) -> "Shifts":
        """Take out the effects that (samples, columns) covariates have within groups."""
        if not covariates.size:
            return self
        covariates = covariates - covariates.mean(axis=0)
        effects = self.shift @ np.linalg.pinv(np.hstack([covariates, np.eye(groups.max() + 1)[groups]]), 1e-10).T
        return self._replace(shift=self.shift - effects[:, : covariates.shape[1]] @ covariates.T)

    def genome_wide(self) -> np.ndarray:
        """Return each sample's mean shift, without the fifth of the windows that vary most."""
        variance = self.variances()
        shift, _, weight = self.at(variance <= np.quantile(variance, 0.8))
        return (weight * shift).sum(axis=0) / (weight.sum(axis=0) + 1e-9)


class Distances(NamedTuple):
    """Mean squared differences, as (samples, samples). NaN on the diagonal, and where too few windows are shared."""

    excess: np.ndarray
    """Beyond the reads' noise, so about 0 for two libraries of one DNA."""
    noise: np.ndarray
    error: np.ndarray
    """The standard error of each excess, from its scatter between parts of the genome."""

    @classmethod
    def of(cls, shifts: Shifts) -> "Distances":
        """Compare all pairs in the windows that both cover."""
        n_samples = shifts.shift.shape[1]
        sums, products = np.zeros((4, n_samples, n_samples)), np.zeros((3, n_samples, n_samples))
        for part in map(Shifts._make, zip(*(np.array_split(x, N_PARTS) for x in shifts), strict=True)):
            sums += (own := _pair_sums(part))
            products += [(own[0] - own[1]) ** 2, (own[0] - own[1]) * own[2], own[2] ** 2]
        squares, noise, weight, count = sums
        weight = np.where((count >= LEAST_SHARED) & ~np.eye(n_samples, dtype=bool), weight, np.nan)
        excess = (squares - noise) / weight
        scatter = (products[0] - 2 * excess * products[1] + excess**2 * products[2]).clip(0)
        return cls(excess, noise / weight, np.sqrt(scatter * N_PARTS / (N_PARTS - 1)) / weight)


def _pair_sums(shifts: Shifts) -> list[np.ndarray]:
    shift, noise, weight = shifts
    squares, noises = (weight * shift**2).T @ weight, (weight * noise).T @ weight
    weighted, seen = weight * shift, np.sign(weight, dtype=np.float32)
    return [squares + squares.T - 2 * weighted.T @ weighted, noises + noises.T, weight.T @ weight, seen.T @ seen]


def principal_coordinates(distances: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the first components of squared distances, by classical scaling, and their shares of the variance."""
    filled = np.nan_to_num(distances, nan=np.nanmedian(distances)).clip(0) * (1 - np.eye(len(distances)))
    centred = filled - filled.mean(axis=0) - filled.mean(axis=1, keepdims=True) + filled.mean()
    values, vectors = np.linalg.eigh(-centred / 2)
    values, vectors = values[::-1].clip(0), vectors[:, ::-1][:, :n]
    vectors = vectors * np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(vectors.shape[1])])
    return vectors * np.sqrt(values[:n]), values[:n] / (values.sum() + 1e-300)


def association(values: np.ndarray, tested: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Regress each column of `values` on `tested` beside `known`. Return the partial R², and the F-test's p-value."""
    frames = [linalg.orth(np.column_stack([np.ones(len(values)), *x]), 1e-8) for x in ([known], [known, tested])]
    before, after = (np.square(values - frame @ (frame.T @ values)).sum(axis=0) for frame in frames)
    n_tested, df = frames[1].shape[1] - frames[0].shape[1], len(values) - frames[1].shape[1]
    varies = before > 1e-12 * np.square(values).sum(axis=0) + 1e-300
    share = np.where(varies & (n_tested > 0), 1 - after / (before + 1e-300), 0).clip(0, 1)
    return share, betainc(df / 2, n_tested / 2, 1 - share) if min(df, n_tested) > 0 else np.ones(len(share))
