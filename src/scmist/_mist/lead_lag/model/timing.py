"""When a curve is half-way through its change, if it has one such time.

A logistic switch, start + change × expit((t − centre) / width), is fitted to the curve by least squares. That is done
on the natural scale, since the middle of a tenfold rise comes earlier in logs, and with the same weights for every
family, so that two curves of one shape get one time even where the shape is not logistic. The posterior of the
curve's coefficients is carried over to the switch's by the delta method.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from ...model.algebra import Stack, inner, solve, times
from ...model.basis import Spline
from ...model.coverage import WINDOW, inside
from ...model.families import Family
from ...model.layout import Cells
from ...model.scores import Axis, Grid

TIMED, NO_FIT, FLAT, UNCLEAR, SEVERAL, GRADUAL, CUT_OFF, IN_GAP = range(8)
STATUSES = (
    "ok",
    "no fit",
    "no clear change",
    "no clear switch",
    "several changes",
    "gradual change",
    "change cut off",
    "change in a gap",
)
START, CHANGE, CENTRE, LOG_WIDTH = range(4)

MIN_Z = 2.0
"""A curve changes if it lies this many standard deviations from its own mean somewhere. The prior flattens noise, so
a steady feature seldom does."""
MIN_CHANGE_Z = 5.0
"""The delta method holds for the time of a change only where its size is this well known."""
MAX_MISFIT = 0.04
"""How far a curve may lie from its switch beyond noise, as a root mean square and a share of the change. A spline
overshoots an abrupt switch, which is allowed twice this."""
ABRUPT, RESOLVED = 0.2, 0.8
"""The narrowest switch that a spline can make, and one that it follows closely, as shares of a step between knots."""
KNOT_ERROR = 0.1
"""An abrupt switch is drawn towards the knots by about this share of a step, however many cells there are."""
PRIOR_PULL = 1.0
"""The horseshoe favours a change within one step. So a switch that comes out abrupt has often been drawn into one, and
its posterior lacks about this much of its variance again."""
MAX_WIDTH = 0.12
"""As a share of the range. The middle 80% of such a switch takes over half of the range."""
MAX_UNSEEN = 0.15
"""How much of a change may lie before the first cells, or after the last."""
MAX_IN_GAP = 0.75
"""How much of a change may lie in one stretch without cells."""
WIDTHS = (0.002, 0.5)
N_STEPS = 12
RIDGE = 1e-12


@dataclass(frozen=True)
class Timing(Stack):
    """Each curve's status and, in the model's time, the middle of its change. That is NaN unless it is timed."""

    status: np.ndarray
    time: np.ndarray
    variance: np.ndarray
    width: np.ndarray
    start: np.ndarray
    end: np.ndarray
    """The levels before and after."""

    @classmethod
    def unknown(cls, size: int, status: int) -> Timing:
        """Return curves without a time."""
        return cls(np.full(size, status), *np.full((5, size), np.nan))


@dataclass(frozen=True)
class TimedRange:
    """The times over which one group's curves are timed, in both modalities."""

    grid: Grid
    gaps: np.ndarray
    """Which steps of the grid hold no cells. In a time course, none does."""
    knots: np.ndarray

    @classmethod
    def of(cls, axis: Axis, group: int, cells: Cells) -> TimedRange | None:
        """Weigh the covered time evenly, but less where cells are scarcer than on average. None if there is none."""
        assert isinstance(axis.basis, Spline)
        if len(np.unique(axis.covered[group])) < 2:
            return None
        grid, membership = axis.contrasts([group])[0].fine, cells.membership[:, group]
        near = np.abs(grid.time[:, None] - cells.time) <= WINDOW * np.ptp(grid.time)
        density = np.array([membership[own].sum() for own in near]) + 1
        weights = grid.weights * np.minimum(density, density @ grid.weights)
        gaps = ~inside((grid.time[1:] + grid.time[:-1]) / 2, axis.covered[group], 0) | (axis.points is not None)
        return cls(replace(grid, weights=weights / weights.sum()), gaps, axis.basis.knots)


def time_changes(
    stretch: TimedRange | None, family: Family, beta: np.ndarray, covariance: np.ndarray, spans: np.ndarray
) -> Timing:
    """Time one group's curves, from the moments of their coefficients and the first and last time observed."""
    timing = Timing.unknown(len(beta), NO_FIT)
    if stretch is None:
        return timing
    grid, knots = stretch.grid, stretch.knots
    weights = grid.weights_within(spans[:, None])
    rows = np.flatnonzero(np.isfinite(weights[:, 0] + beta[:, 0]))
    timing.status[rows] = FLAT
    rows = rows[_changes(beta[rows], covariance[rows], grid.design, weights[rows])]
    if len(rows) == 0:
        return timing

    level = family.level(beta[rows] @ grid.design.T)
    scale = np.ptp(level, axis=1, keepdims=True)
    switch = _Switch.of(grid, level / scale, family.slope(level) / scale, covariance[rows], weights[rows])
    start, change, centre, log_width = switch.parameters.T
    knot_step = np.interp(centre, (knots[1:] + knots[:-1]) / 2, np.diff(knots))
    abruptness = np.interp(np.exp(log_width) / knot_step, [ABRUPT, RESOLVED], [1, 0])
    variance = switch.variance[:, CENTRE] * (1 + PRIOR_PULL * abruptness) + (KNOT_ERROR * abruptness * knot_step) ** 2
    status = _status(switch, stretch, weights[rows] > 0, abruptness)
    values = centre, variance, np.exp(log_width), start * scale[:, 0], (start + change) * scale[:, 0]
    timing[rows] = Timing(status, *np.where(status == TIMED, values, np.nan))
    return timing


@dataclass(frozen=True)
class _Switch:
    """The switch that is nearest to each curve, and how the curve departs from it."""

    parameters: np.ndarray
    variance: np.ndarray
    """(curves, 4), as the parameters are."""
    misfit: np.ndarray
    """The mean square of the departure, less what the curve's uncertainty explains."""

    @classmethod
    def of(
        cls, grid: Grid, curve: np.ndarray, slope: np.ndarray, covariance: np.ndarray, weights: np.ndarray
    ) -> _Switch:
        """Fit (curves, times) levels, whose derivative in η is `slope`."""
        parameters = _fit_switch(grid.time, curve, weights)
        fitted, jacobian = _switch(grid.time, parameters)
        weighted, residual = jacobian * weights[:, None], curve - fitted
        # The derivatives of the parameters, and of the residuals, in the curve's coefficients.
        response = solve(weighted @ jacobian.mT + RIDGE * np.eye(4), (weighted * slope[:, None]) @ grid.design)[0]
        apart = slope[..., None] * grid.design - jacobian.mT @ response
        response[:, CHANGE] = _at_fixed_mean(response[:, CHANGE], (weights * slope) @ grid.design)
        noise = inner((apart.mT * weights[:, None]) @ apart, covariance)
        return cls(parameters, _variances(response, covariance), misfit=inner(weights, residual**2) - noise)


def _at_fixed_mean(response: np.ndarray, of_mean: np.ndarray) -> np.ndarray:
    """Return (curves, terms) derivatives where η shifts to keep the mean level, whose derivatives are `of_mean`.

    A few donors leave a gene's overall level in doubt. That scales its change, but has no bearing on the time.
    """
    return response - of_mean * (response.sum(axis=1) / of_mean.sum(axis=1))[:, None]


def _variances(combinations: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Return the variance of each of (curves, combinations, terms)."""
    return np.maximum(((combinations @ covariance) * combinations).sum(axis=2), 0)


def _changes(beta: np.ndarray, covariance: np.ndarray, design: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return whether each curve is clearly away from its own mean at some time."""
    centred = design - (weights @ design)[:, None]
    variance = _variances(centred, covariance)
    return ((times(centred, beta) ** 2 > MIN_Z**2 * variance) & (weights > 0)).any(axis=1)


def _status(switch: _Switch, stretch: TimedRange, seen: np.ndarray, abruptness: np.ndarray) -> np.ndarray:
    """Say why a switch does not describe its curve, or does not fix a time."""
    time, (_, change, centre, log_width) = stretch.grid.time, switch.parameters.T
    width, (_, change_sd, centre_sd, _) = np.exp(log_width), np.sqrt(switch.variance).T
    done = expit((time - centre[:, None]) / width[:, None])
    first, last = np.where(seen, time, np.inf).min(axis=1), np.where(seen, time, -np.inf).max(axis=1)
    seen_change = np.abs(change) * (expit((last - centre) / width) - expit((first - centre) / width))
    room = np.minimum(centre - first, last - centre)
    # The prior levels off a curve's ends, where a change that goes on can pass for an abrupt one that is over.
    widest = np.maximum(width, RESOLVED * np.median(np.diff(stretch.knots)))
    reasons = [
        (SEVERAL, switch.misfit > (MAX_MISFIT * (1 + abruptness) * seen_change) ** 2),
        (IN_GAP, (np.diff(done) * stretch.gaps).max(axis=1) > MAX_IN_GAP),
        (GRADUAL, width > MAX_WIDTH * np.ptp(time)),
        (CUT_OFF, expit((centre_sd - room) / widest) > MAX_UNSEEN),
        (UNCLEAR, np.abs(change) < MIN_CHANGE_Z * change_sd),
    ]
    return np.select([holds for _, holds in reasons], [status for status, _ in reasons], TIMED)


def _switch(time: np.ndarray, switch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (curves, times) values of switches, and their (curves, 4, times) derivatives in the parameters."""
    start, change, centre, log_width = switch.T[..., None]
    since = (time - centre) * np.exp(-log_width)
    done = 0.5 + 0.5 * np.tanh(since / 2)
    pace = -change * done * (1 - done)
    jacobian = np.stack([np.ones(done.shape), done, pace * np.exp(-log_width), pace * since], axis=1)
    return start + change * done, jacobian


def _fit_switch(time: np.ndarray, curve: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Improve the best of a grid of switches by the damped steps of Levenberg and Marquardt."""
    span, switch = np.ptp(time), _rough_switch(time, curve, weights)
    lowest = [-np.inf, -np.inf, time[0], np.log(WIDTHS[0] * span)]
    highest = [np.inf, np.inf, time[-1], np.log(WIDTHS[1] * span)]
    damping, active = np.full(len(curve), 1e-3), np.arange(len(curve))
    for _ in range(N_STEPS):
        own, target = weights[active], curve[active]
        fitted, jacobian = _switch(time, switch[active])
        weighted = jacobian * own[:, None]
        information = weighted @ jacobian.mT * (1 + damping[active, None, None] * np.eye(4)) + RIDGE * np.eye(4)
        step = solve(information, weighted @ (target - fitted)[..., None])[0][..., 0]
        trial = np.clip(switch[active] + step, lowest, highest)
        better = (own * ((target - _switch(time, trial)[0]) ** 2 - (target - fitted) ** 2)).sum(axis=1) < 0
        switch[active[better]] = trial[better]
        damping[active] *= np.where(better, 0.3, 10)
        active = active[np.abs(step).max(axis=1) > 1e-2]
    return switch


def _rough_switch(time: np.ndarray, curve: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the centre and width, of a grid of them, that explain most of each curve, with their best levels."""
    centres, widths = np.meshgrid(np.linspace(time[0], time[-1], 41), np.ptp(time) * np.array([0.01, 0.03, 0.08, 0.2]))
    done = expit((time[:, None] - centres.ravel()) / widths.ravel())
    level, mean = (weights * curve).sum(axis=1), weights @ done
    cross, spread = (weights * (curve - level[:, None])) @ done, weights @ done**2 - mean**2 + 1e-9
    best = (cross**2 / spread).argmax(axis=1)
    at = np.arange(len(curve)), best
    change = cross[at] / spread[at]
    return np.column_stack([level - change * mean[at], change, centres.ravel()[best], np.log(widths.ravel()[best])])
