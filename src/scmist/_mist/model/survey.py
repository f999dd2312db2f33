"""What a sample of features shows of the cells, through their residuals from a rough fit of the curves."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import fdtrc

from ..._stats.exchange import donor_means
from ..._stats.global_level import SIGNIFICANT, drift, smoothed
from ..._stats.residuals import stand_out
from .algebra import Stack
from .basis import Basis, Spline
from .curves import Curves
from .donors import DonorPrior
from .entries import Entries
from .families import QuasiBinomial
from .global_level import loading_sd, trend_design
from .layout import Cells, Layout
from .mode import Mode
from .pilot import rough_fit
from .regression import Frame, Regression


def plain_curves(cells: Cells, spline: Basis, boundaries: np.ndarray) -> Curves:
    """Return the curves of the default model, in which each donor has a level of its own, but no shape."""
    layout = Layout.of(cells, boundaries)
    return Curves.of(Frame(layout, QuasiBinomial(), np.ones((len(layout.stratum), 1))), spline)


def block_width(cells: Cells, spline: Basis) -> int:
    """Return how many features to fit roughly at once, within about 100 MB."""
    n_parameters = cells.membership.shape[1] * spline.n_terms + cells.covariates.shape[1]
    n_deviations = 0 if cells.donor is None else (cells.donor.max() + 1) * cells.membership.shape[1]
    return int(np.clip(2**20 / (len(cells.time) + n_parameters * (n_parameters + n_deviations)), 1, 128))


@dataclass(frozen=True)
class Residuals(Stack):
    """(features, cells), and 0 for not observed. A level y has the weight w and the fitted mean m."""

    score: np.ndarray
    """w (y − m)."""
    information: np.ndarray
    """w m (1 − m), the variance of the score."""
    weight: np.ndarray

    @classmethod
    def of(cls, entries: Entries, regression: Regression, mode: Mode) -> Residuals:
        """Take entries with their weights, and a fit to them."""
        order, terms = regression.frame.layout.order, regression.terms(entries, mode.position, mode.deviations)
        dense = np.zeros((3, len(entries), len(order)), np.float32)
        at = np.repeat(np.arange(len(entries)) * len(order), entries.counts) + order[entries.cell]
        for row, values in zip(dense, (terms.score, terms.curvature, entries.weight), strict=True):
            row.ravel()[at] = values
        return cls(*dense)

    def standardised(self, *, beyond_level: bool = False) -> np.ndarray:
        """Return the scores with features on one scale, and perhaps without each cell's genome-wide shift."""
        score = self.score - self.information * self._shift() if beyond_level else self.score
        return score / np.sqrt(self.information.mean(axis=1, keepdims=True))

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

    def depth_bias(self, cells: Cells, depth: np.ndarray) -> tuple[np.ndarray, float] | None:
        """Return the shift that depth gives each cell, and how far features' loadings on it lie from 1.

        Where molecules are lost by their state, a shallow cell is seen mostly where it is methylated. Only cells at
        one time, in one group and donor, can show that. None if they don't, or if depth does not go with the design.
        """
        weights, shift = self.information.sum(axis=0, dtype=float), self._shift()
        x = np.log1p(depth.clip(*np.quantile(depth, [0.01, 0.99])))
        powers = np.column_stack([x - x.mean(), (x - x.mean()) ** 2])
        known = np.hstack([powers, Spline.of(cells.time)(cells.time), trend_design(cells), cells.covariates])
        if cells.donor is not None:
            known -= donor_means(known, cells.donor)[cells.donor]
        left = known[:, :2] - smoothed(known[:, 2:], known[:, :2], weights)
        slopes = np.linalg.lstsq(left.T * weights @ left, left.T * weights @ shift, rcond=1e-10)[0]
        seen, df = left @ slopes, np.count_nonzero(weights) - known.shape[1]
        if df < 1 or fdtrc(2, df, weights @ seen**2 / 2 * df / (weights @ (shift - seen) ** 2 + 1e-300)) > SIGNIFICANT:
            return None
        bias = powers @ slopes
        if not drift(bias, weights, trend_design(cells)):
            return None
        information = self.information @ seen**2
        return bias - bias.mean(), loading_sd(self.score @ seen - information, information)

    def _shift(self) -> np.ndarray:
        return self.score.sum(axis=0) / (self.information.sum(axis=0) + 1e-30)


def roughly_fitted(entries: Entries, regression: Regression) -> tuple[Mode, Residuals]:
    """Fit some features, with a vague prior on any donors."""
    frame = regression.frame
    prior = DonorPrior.vague(frame.donor_shapes.shape[1], frame.layout.n_slots, frame.layout.n_groups)
    _, mode, dispersion = rough_fit(entries, regression, prior)
    return mode, Residuals.of(dispersion.entries, regression, mode)
