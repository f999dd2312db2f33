"""What a sample of features shows of the cells, through their residuals from a rough fit of the curves."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from ..._core.jit import kernel
from ..._stats.global_level import drift, smoothed
from ..._stats.residuals import stand_out
from .algebra import Stack
from .basis import Basis, Spline
from .curves import Curves
from .donors import DonorPrior
from .entries import Entries
from .families import QuasiBinomial
from .global_level import curve_design, loading_sd, trend_design
from .layout import Cells, Layout
from .mode import Mode
from .pilot import rough_fit
from .regression import Frame, Regression
from .strangers import of_another_type


def plain_curves(cells: Cells, spline: Basis, boundaries: np.ndarray) -> Curves:
    """Return the curves of the default model, in which each donor has a level of its own, but no shape."""
    layout = Layout.of(cells, boundaries)
    return Curves.of(Frame(layout, QuasiBinomial(), np.ones((len(layout.stratum), 1))), spline)


def block_width(cells: Cells, spline: Basis) -> int:
    """Return how many features to fit roughly at once, within about 100 MB."""
    n_parameters = cells.membership.shape[1] * spline.n_terms + cells.covariates.shape[1]
    n_deviations = 0 if cells.donor is None else (cells.donor.max() + 1) * cells.membership.shape[1]
    return int(np.clip(2**20 / (len(cells.time) + n_parameters * (n_parameters + n_deviations)), 1, 128))


def roughly_fitted(entries: Entries, regression: Regression) -> tuple[Entries, Mode]:
    """Return the entries with their weights and a rough fit, under a vague prior on any donors."""
    frame = regression.frame
    prior = DonorPrior.vague(frame.donor_shapes.shape[1], frame.layout.n_slots, frame.layout.n_groups)
    _, mode, dispersion = rough_fit(entries, regression, prior)
    return dispersion.entries, mode


@dataclass(frozen=True)
class Residuals(Stack):
    """(features, cells), and 0 for not observed. A level y has the weight w and the fitted mean m."""

    score: np.ndarray
    """w (y − m)."""
    information: np.ndarray
    """w m (1 − m), the variance of the score."""

    @classmethod
    def of(cls, entries: Entries, regression: Regression, mode: Mode) -> Residuals:
        """Take entries with their weights, and a fit to them."""
        terms = regression.terms(entries, mode.position, mode.deviations)
        return cls(*_dense(entries, regression.frame.layout, terms.score, terms.curvature))

    def shift(self) -> np.ndarray:
        """Return how far each cell lies from the fit in all features together, in logits."""
        return self.score.sum(axis=0) / (self.information.sum(axis=0) + 1e-30)


@dataclass(frozen=True)
class Sample(Residuals):
    """The residuals of a sample of features, with their weights, their calls and their curves."""

    weight: np.ndarray
    calls: np.ndarray
    """0 for levels without counts."""
    beta: np.ndarray
    """(features, curves, terms)."""

    @classmethod
    def fitted(cls, entries: Entries, curves: Curves) -> Sample:
        """Fit some features roughly."""
        weighed, mode = roughly_fitted(entries, curves.regression)
        residuals = Residuals.of(weighed, curves.regression, mode)
        calls = 1 / np.where(entries.noise > 0, entries.noise, np.inf)
        known = _dense(entries, curves.regression.frame.layout, weighed.weight, calls)
        return cls(residuals.score, residuals.information, known[0], known[1], curves.at(mode.position))

    def standardised(self, *, beyond_level: bool = False) -> np.ndarray:
        """Return the scores with features on one scale, and perhaps without each cell's genome-wide shift."""
        score = self.score - self.information * self.shift() if beyond_level else self.score
        return score / self._scale()

    def strangers(self, cells: Cells) -> np.ndarray:
        """Return the cells of another type."""
        shapes, fates = Spline.of(cells.time)(cells.time).T.astype(np.float32), cells.membership.T
        curves = self.beta.swapaxes(0, 1).astype(np.float32)
        fitted = expit(sum(beta @ shapes * own.astype(np.float32) for beta, own in zip(curves, fates, strict=True)))
        weight = self.weight / self._scale()
        moves = ((expit(beta @ shapes) - fitted) * weight for beta in curves)
        return of_another_type(self.standardised(), moves, fates, cells.time)

    def own_rho(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each cell's own correlation κ between calls, and the share of its weight that this leaves it.

        If κ comes on top of the stage's ρ, a squared Pearson residual has the mean 1 + κ (w − 1). That gives κ by
        moments, for the cells whose residuals stand out. At 1 a cell is all-or-none, and worth one call.
        """
        weight, information = np.maximum(self.weight, 1), self.information
        say = (weight - 1) / np.square(weight)
        squares, usual, room = (
            np.einsum("fi,fi->i", say, x) for x in (self.score**2, information, information * weight)
        )
        n_features = usual**2 / (np.square(say * information).sum(axis=0) + 1e-30)
        judged = np.flatnonzero(n_features >= 1)
        rho = np.zeros(len(usual))
        if len(judged):
            noisy = judged[stand_out(np.log(squares[judged] / usual[judged] + 1e-9) * np.sqrt(n_features[judged]))]
            rho[noisy] = ((squares - usual)[noisy] / (room - usual)[noisy]).clip(0, 1)
        noisy, share = np.flatnonzero(rho), np.ones(len(rho))
        left = information[:, noisy] / (1 + rho[noisy] * (weight[:, noisy] - 1))
        share[noisy] = left.sum(axis=0) / information[:, noisy].sum(axis=0)
        return rho, share

    def depth_bias(self, cells: Cells) -> tuple[np.ndarray, float] | None:
        """Return the shift that depth gives the cells of each time and group, and the spread of features' loadings.

        A feature may have more calls where it is methylated, as when molecules are lost by their state, or where it
        is not, as when CpGs are dense there. A level then depends on the number of calls that it is the mean of. A
        fit that weighs every call alike is noisy, but has no such bias, since depth multiplies methylated and total
        calls alike. So a cell's bias is its shift under the model's weights less its shift under those. That leaves
        out what truly sets a poor library or a cell in S phase apart. None unless it goes with depth and the design.
        """
        if not self.calls.any():
            return None
        score, information = (x * self.calls / (self.weight + 1e-30) for x in (self.score, self.information))
        score -= information * score.sum(axis=1, keepdims=True) / information.sum(axis=1, keepdims=True)
        own = self.shift() - Residuals(score, information).shift()
        depth, weights = self.calls.sum(axis=0), self.information.sum(axis=0, dtype=float)
        by_depth = np.vander(np.log1p(depth.clip(*np.quantile(depth, [0.01, 0.99])) / depth.mean(), dtype=float), 4)
        bias = smoothed(by_depth, own, weights)
        if not (drift(own, weights, by_depth) and drift(bias, weights, trend_design(cells))):
            return None
        # Only the part along the curves is allowed for. The rest would teach each feature what poor libraries do.
        along = smoothed(np.hstack([curve_design(cells), cells.covariates]), bias, weights)
        gradient, curvature = self.score @ (bias - along), self.information @ (bias - along) ** 2
        return along - along.mean(), loading_sd(gradient - curvature * gradient.sum() / curvature.sum(), curvature)

    def _scale(self) -> np.ndarray:
        return np.sqrt(self.information.mean(axis=1, keepdims=True))


def _dense(entries: Entries, layout: Layout, *values: np.ndarray) -> np.ndarray:
    dense = np.zeros((len(values), len(entries), len(layout.order)), np.float32)
    for out, own in zip(dense, values, strict=True):
        _unpack(entries.bounds, entries.cell, layout.order.astype(np.uint32), own, out)
    return dense


@kernel
def _unpack(bounds: np.ndarray, cell: np.ndarray, order: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    for f in range(len(bounds)):
        for j in range(np.uint64(bounds[f, 0]), np.uint64(bounds[f, -1])):
            out[f, order[cell[j]]] = values[j]
