"""Fit a block of another modality's features, and compare the times of two changes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from ...._stats.multiplicity import two_sided
from ...model.algebra import Stack
from ...model.clock import Clock
from ...model.curves import Curves
from ...model.entries import Observed
from ...model.families import Family
from ...model.fit import ALL_METHYLATED, ALL_UNMETHYLATED, CONSTANT, OK, screen, usable
from ...model.pilot import Pilot
from ...model.plan import Plan
from ...model.posterior import draw
from ...model.scores import TAIL
from ...model.settings import Settings
from ...model.survey import Residuals, roughly_fitted
from .in_cells import CellCheck
from .poisson import QuasiPoisson
from .timing import FLAT, TimedRange, Timing, time_changes

NEVER_VARIES = (ALL_UNMETHYLATED, ALL_METHYLATED, CONSTANT)
MIN_FOLD = 1.25
"""A smaller change of expression could be one of the size factors, and is not timed."""


@dataclass(frozen=True)
class ExpressionSettings(Settings):
    """The settings of a fit, for RNA counts."""

    @property
    def family(self) -> Family:
        return QuasiPoisson()


@dataclass(frozen=True)
class Fitted(Stack):
    """Each feature's status in mist's terms, and what is known of its curves. That is NaN without a fit."""

    status: np.ndarray
    beta: np.ndarray
    covariance: np.ndarray
    spans: np.ndarray

    def timed(self, ranges: list[TimedRange | None], family: Family, min_effect: float = 0.0) -> Timing:
        """Return (features, curves) timings. A change smaller than `min_effect` is none."""
        each = [
            time_changes(own, family, self.beta[:, g], self.covariance[:, g], self.spans[:, g])
            for g, own in enumerate(ranges)
        ]
        timing = Timing.joined(each)[np.arange(len(each) * len(self.status)).reshape(len(each), -1).T]
        low, high = np.minimum(timing.start, timing.end), np.maximum(timing.start, timing.end)
        small = high < MIN_FOLD * low if isinstance(family, QuasiPoisson) else high - low < min_effect
        flat = small | np.isin(self.status, NEVER_VARIES)[:, None]
        timing[flat] = Timing.unknown(int(flat.sum()), FLAT)
        return timing


def fit_and_time(
    observed: Observed, seeds: np.ndarray, plan: Plan, ranges: list[TimedRange | None], check: CellCheck
) -> tuple[Fitted, Timing, np.ndarray]:
    """Sample the curves of a block, without scores or tests. Return them, their timing and the cells' clock sums."""
    entries, status, _ = screen(observed, plan)
    curves, to_curves, own = plan.curves, plan.curves.to_curves, plan.curves.regression.coefficients
    n_curves, n_terms = to_curves.shape[:2]
    shapes = (n_terms,), (n_terms, n_terms), (2,)
    fitted = Fitted(status, *(np.full((len(status), n_curves, *shape), np.nan) for shape in shapes))
    if not len(entries):
        return fitted, fitted.timed(ranges, plan.settings.family), np.zeros((3, 3, 1))
    rows, pilot = np.flatnonzero(status == OK), Pilot.of(entries, curves.regression, plan.donor_prior)
    posterior = draw(pilot, curves, seeds[rows], plan.settings)
    fitted.beta[rows] = (to_curves @ posterior.mean[:, None, own, None])[..., 0]
    fitted.covariance[rows] = to_curves @ posterior.covariance[:, None, own, own] @ to_curves.mT
    fitted.spans[rows] = entries.spans(plan.layout)
    fitted.beta[rows[~pilot.mode.converged]] = np.nan
    timing, residuals = (
        fitted.timed(ranges, plan.settings.family),
        Residuals.of(pilot.dispersion.entries, curves.regression, pilot.mode),
    )
    timing[rows], sums = check.checked(timing[rows], curves.at(pilot.mode.position), residuals)
    return fitted, timing, sums


def check_timing(observed: Observed, timing: Timing, curves: Curves, check: CellCheck) -> tuple[Timing, np.ndarray]:
    """Hold the timing of stored curves against their cells. Return it, and the cells' clock sums."""
    entries, status, _ = usable(observed, curves.regression.frame, 1)
    if not len(entries):
        return timing, np.zeros((3, 3, 1))
    rows, (weighed, mode) = np.flatnonzero(status == OK), roughly_fitted(entries, curves.regression)
    residuals = Residuals.of(weighed, curves.regression, mode)
    timing[rows], sums = check.checked(timing[rows], curves.at(mode.position), residuals)
    return timing, sums


def lags(first: Timing, second: Timing, clock: Clock) -> dict[str, np.ndarray]:
    """Return how much later the second change is, on the user's scale, with a 95% interval and a test of no lag.

    Both are made in the model's time. Each limit moves the two times apart or together, each by its share of the
    variance, so the interval leaves out 0 exactly when p < 0.05, however the clock is warped.
    """
    sd = np.sqrt(first.variance + second.variance)

    def lag(z: float) -> np.ndarray:
        later, earlier = second.time + z * second.variance / sd, first.time - z * first.variance / sd
        return clock.to_user(later) - clock.to_user(earlier)

    return {
        "lag": clock.to_user(second.time) - clock.to_user(first.time),
        "lower": lag(ndtri(TAIL)),
        "upper": lag(-ndtri(TAIL)),
        "pvalue": two_sided((second.time - first.time) / sd),
    }
