"""Each candidate's chance of being called, from traits such as its width and coverage: its propensity score.

At the fit of a logistic regression, the controls weighted by their chances match the called candidates in every column
of the basis (Li, Morgan and Zaslavsky 2018).
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.interpolate import BSpline
from scipy.special import expit, logit
from sklearn.tree import DecisionTreeClassifier

N_INTERVALS = 5
"""Of each trait's cubic spline."""
INTERCEPT_SD, LINEAR_SD, SPLINE_SD, PRODUCT_SD = 30.0, 3.0, 3.0, 0.5
"""The priors of the coefficients, in logits. Narrower ones leave sets looking enriched that share a range of
levels with the calls. Wider ones explain a handful of calls away."""
MAX_STEPS = 50
EXACT, ROUGH = 1e-4, 10.0
"""The tolerances of the fit that is tested against, and of a pilot."""
PILOT_CONTROLS = 20_000
"""Enough for a fit that only decides which controls to keep, or where to cut."""
MAX_LEAVES, CALLS_PER_LEAF, MIN_LEAF_SIZE = 32, 5, 20


def trait_basis(traits: np.ndarray, called: np.ndarray) -> np.ndarray:
    """Return (candidates, columns): a constant, the traits, their products and a spline of each.

    Called candidates are often extreme, so they have half of the say in where knots lie. Each column is multiplied by
    the standard deviation of its prior.
    """
    weights = np.where(called, 1 / max(called.sum(), 1), 1 / max((~called).sum(), 1))
    knots = np.r_[0, 0, 0, np.linspace(0, 1, N_INTERVALS + 1), 1, 1, 1]
    scaled, splines = [], []
    for trait in traits.T[np.ptp(traits, axis=0) > 1e-9]:
        centred = trait - np.average(trait, weights=weights)
        scaled.append(centred / np.sqrt(np.average(centred**2, weights=weights)))
        tie = np.unique(trait, return_inverse=True)[1]
        mass = np.bincount(tie, weights) / weights.sum()
        rank = (mass.cumsum() - mass / 2).clip(0, 1)
        splines.append(
            BSpline(knots, SPLINE_SD * np.eye(N_INTERVALS + 3), 3)(rank).astype(np.float32).take(tie, axis=0)
        )
    products = [PRODUCT_SD * one * other for i, one in enumerate(scaled) for other in scaled[:i]]
    plain = np.array([np.full(len(traits), INTERCEPT_SD), *(LINEAR_SD * x for x in scaled), *products], np.float32)
    return np.hstack([np.ascontiguousarray(plain.T), *splines])


@dataclass(frozen=True)
class Sample:
    """The called candidates of one question, and their controls."""

    rows: np.ndarray
    called: np.ndarray
    offset: np.ndarray
    """Minus the log of the chance with which a control like each was kept."""

    def chances(self, basis: np.ndarray) -> np.ndarray:
        """Return the fitted chances of being called, given the sample's rows of the `basis`."""
        return expit(self.offset + basis @ self._coefficients(basis, EXACT))

    def leaves(self, traits: np.ndarray) -> np.ndarray:
        """Return more columns of the basis: the leaves of a tree that tells calls from controls by their `traits`.

        Splines blur an edge that several traits make together, as those of islands do, and a set with the same edge
        would look enriched. Leaves as terms of a regression are the rules of Friedman and Popescu (2008).
        """
        some, pilot = self._pilot()
        n_leaves = int(np.clip(self.called.sum() // CALLS_PER_LEAF, 2, MAX_LEAVES))
        tree = DecisionTreeClassifier(
            criterion="entropy", max_leaf_nodes=n_leaves, min_samples_leaf=MIN_LEAF_SIZE, random_state=0
        )
        tree.fit(traits[some], pilot.called, np.where(pilot.called, 1, np.exp(pilot.offset)))
        leaf = tree.apply(traits)
        return SPLINE_SD * (leaf[:, None] == np.unique(leaf))

    def _pilot(self) -> tuple[np.ndarray, Sample]:
        """Choose the calls and an even share of the controls, and return them as a sample too."""
        step = max(np.count_nonzero(~self.called) // max(PILOT_CONTROLS, 2 * self.called.sum()), 1)
        some = self.called | (np.cumsum(~self.called) % step == 0)
        return some, replace(self, offset=self.offset + np.log(step)).only(some)

    def _coefficients(self, basis: np.ndarray, tolerance: float) -> np.ndarray:
        """Find the posterior mode by Newton's method, until a step would gain half the `tolerance` in log density."""
        beta = np.zeros(basis.shape[1])
        beta[0] = (logit(self.called.mean()) - self.offset.mean()) / INTERCEPT_SD

        def loss(beta: np.ndarray) -> float:
            logits = self.offset + basis @ beta
            return np.logaddexp(0, logits).sum() - logits[self.called].sum() + beta @ beta / 2

        least = loss(beta)
        for _ in range(MAX_STEPS):
            chance = expit(self.offset + basis @ beta)
            gradient = (self.called - chance) @ basis - beta
            step = np.linalg.solve(information(basis, chance), gradient)
            if gradient @ step < tolerance:
                break
            while (tried := loss(beta + step)) > least:
                step /= 2
            beta, least = beta + step, tried
        return beta

    def thinned(self, basis: np.ndarray, lottery: np.ndarray, n_each: float) -> Sample:
        """Keep about `n_each` like controls for each call: local case-control sampling (Fithian and Hastie 2014).

        `lottery` has a uniform number for every candidate, so that several questions keep the same controls.
        """
        if np.count_nonzero(~self.called) <= n_each * self.called.sum():
            return self
        _, pilot = self._pilot()
        beta = pilot._coefficients(basis[pilot.rows].astype(float), ROUGH)
        logits = self.offset + (basis @ beta.astype(basis.dtype))[self.rows]
        log_share = np.minimum(np.log(n_each) + logits, 0)
        kept = self.called | (lottery[self.rows] < np.exp(log_share - self.offset))
        return replace(self, offset=self.offset - log_share).only(kept)

    def only(self, kept: np.ndarray) -> Sample:
        """Return a part of the sample."""
        return Sample(self.rows[kept], self.called[kept], self.offset[kept])

    def among(self, rows: np.ndarray) -> Sample:
        """Return the sample with its rows numbered as among some sorted `rows`."""
        return replace(self, rows=rows.searchsorted(self.rows))


def information(basis: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """Return the posterior precision of the regression's coefficients."""
    weighted = basis * np.sqrt(chance * (1 - chance))[:, None]
    return weighted.T @ weighted + np.eye(basis.shape[1])
