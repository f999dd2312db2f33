"""What the cells show of timed curves that a smooth fit hides: a second step, and a clock of their own."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy import sparse
from scipy.special import chdtrc, expit

from ...._core.jit import kernel
from ...._stats.global_level import SIGNIFICANT
from ...model.basis import Basis
from ...model.clock import Clock
from ...model.coverage import balanced_steps, time_points
from ...model.families import Family
from ...model.layout import N_BINS, Cells
from ...model.survey import Residuals
from .timing import SEVERAL, TIMED, Timing

TWO_STEPS = 4.0
"""Twice the log likelihood ratio by which two steps must beat one."""
GAPS, WIDTHS_IN_GAP = (0.14, 0.19, 0.25, 0.32, 0.4), (9, 14)
"""The two equal steps that are tried: how far apart, as a share of the range, and how many of their widths that is."""
SLOPE_STEP = 0.05
"""The share of the range over which ranks are taken to grow evenly."""


@dataclass(frozen=True)
class CellCheck:
    """The cells of one modality, in the bins of time that its curves are checked on."""

    cells: Cells
    family: Family
    bins: np.ndarray
    """Of each cell."""
    time: np.ndarray
    design: np.ndarray
    """The mean time of each bin, and the basis there."""

    @classmethod
    def of(cls, cells: Cells, basis: Basis, family: Family) -> CellCheck:
        """Bin the cells."""
        points = time_points(cells.time)
        starts = balanced_steps(cells.time, N_BINS)[:-1] if points is None else points
        bins = np.unique(np.searchsorted(starts, cells.time, side="right"), return_inverse=True)[1]
        time = np.bincount(bins, cells.time) / np.bincount(bins)
        return cls(cells, family, bins, time, basis(time))

    def checked(self, timing: Timing, beta: np.ndarray, residuals: Residuals) -> tuple[Timing, np.ndarray]:
        """Take the time from curves that the cells show to have two steps, and return `_clock_sums` of the others.

        `timing` is (features, curves), and `residuals` are from a fit with the (features, curves, terms) `beta`.
        """
        pace = np.zeros(residuals.score.shape, np.float32)
        for k, member in enumerate(self.cells.membership.T):
            rows = np.flatnonzero(timing.status[:, k] == TIMED)
            by_bin = sparse.csr_array((member, (np.arange(len(member)), self.bins)), dtype=np.float32)
            score, information = residuals.score[rows] @ by_bin, residuals.information[rows] @ by_bin**2
            level = self.family.level(beta[rows, k] @ self.design.T)
            slope, own = self.family.slope(level), timing[rows, k]
            done = expit((self.time - own.time[:, None]) / own.width[:, None])
            two = _has_two_steps(self.time, level + slope * score / (information + 1e-30), information / slope**2, done)
            timing[rows[two], k] = Timing.unknown(int(two.sum()), SEVERAL)
            by_time = ((own.end - own.start) / own.width * ~two)[:, None] * done * (1 - done) / slope
            pace[rows] += by_time.astype(np.float32)[:, self.bins] * member.astype(np.float32)
        return timing, _clock_sums(residuals.score, residuals.information, pace)


def _has_two_steps(time: np.ndarray, level: np.ndarray, weight: np.ndarray, switch: np.ndarray) -> np.ndarray:
    """Return whether two steps with a pause between fit the bins better than the feature's `switch`, or any other."""
    centres = np.linspace(0, 1, 41)
    since = ((time - time[0]) / np.ptp(time))[:, None] - centres
    one, two = [expit(since / width) for width in np.geomspace(0.01, 0.15, 8)], []
    for gap, n in product(GAPS, WIDTHS_IN_GAP):
        in_gaps = since[:, np.abs(centres - 0.5) < (1 - gap) / 2] / gap
        two.append(expit((in_gaps + 0.5) * n) + expit((in_gaps - 0.5) * n))
    total = weight.sum(axis=1, keepdims=True)
    centred = weight * (level - (weight * level).sum(axis=1, keepdims=True) / total)

    def explained(cross: np.ndarray, mean: np.ndarray, square: np.ndarray) -> np.ndarray:
        return (cross**2 / (square - mean**2 / total + 1e-9 * total)).max(axis=1)

    by_one, by_two = (explained(centred @ x, weight @ x, weight @ x**2) for x in map(np.hstack, (one, two)))
    by_own = explained(*(x.sum(axis=1, keepdims=True) for x in (centred * switch, weight * switch, weight * switch**2)))
    return by_two - np.maximum(by_one, by_own) > TWO_STEPS


@kernel
def _clock_sums(score: np.ndarray, information: np.ndarray, pace: np.ndarray) -> np.ndarray:
    """Return (3, 3, cells): sums over features of score, information and score², times the powers of `pace`."""
    sums = np.zeros((3, 3, pace.shape[1]))
    for f in range(len(pace)):
        for k, values in enumerate((score[f], information[f], score[f] * score[f])):
            for i in range(len(values)):
                sums[k, 0, i] += values[i]
                sums[k, 1, i] += values[i] * pace[f, i]
                sums[k, 2, i] += values[i] * pace[f, i] * pace[f, i]
    return sums


def clock_noise(sums: np.ndarray, member: np.ndarray) -> tuple[float, float]:
    """Return the variance of one group's own times about their pseudotime, and the variance of that estimate.

    A cell that is ahead is so in all features that are switching, and one that is high genome-wide is so in all. So
    the square of its score for either shift exceeds the sum of the terms' squares. That gives both variances.
    """
    score, information, squares = sums
    excess = (score[:2] ** 2 - squares[::2]) * member
    response = np.square([information[:2], information[1:]]) * member
    inverse = np.linalg.pinv(response.sum(axis=2))
    variances = inverse @ excess.sum(axis=1)
    return variances[1], np.square(inverse[1] @ (excess - np.tensordot(variances, response, 1))).sum()


def on_one_clock(
    timings: list[Timing], sums: list[np.ndarray], cells: list[Cells], clock: Clock
) -> list[Timing] | None:
    """Return both (pairs, curves) timings, corrected in each group for a clock that is further from pseudotime.

    Where cells thin out along pseudotime, more of them have strayed there from the crowded side than from the other.
    So a noisy clock's switch is seen too far towards the thin side. Tweedie's formula gives the shift: the noise's
    variance times the slope of the cells' log density. Ranks would hide that slope, so both are taken without.
    """
    if time_points(cells[0].time) is not None:
        return None  # The times of a time course come from neither modality.
    ends = clock.knots[[0, -1]]
    plain, step = Clock(ends, np.array([0.0, 1.0])), SLOPE_STEP * np.ptp(ends)
    pseudotimes, noise = [clock.to_user(own.time) for own in cells], []
    for own, pseudotime, side in zip(sums, pseudotimes, cells, strict=True):
        before, after = (pseudotime + np.array([[-step], [step]])).clip(*ends)
        slope = (clock.to_model(after) - clock.to_model(before)) / (plain.to_model(after) - plain.to_model(before))
        noise.append([clock_noise(own * slope ** np.arange(3)[:, None], member) for member in side.membership.T])
    variance, error = np.array(noise).transpose(2, 0, 1)
    chi_square = np.square(variance[0] - variance[1]) / (error.sum(axis=0) + 1e-300)
    if chdtrc(len(chi_square), chi_square.sum()) > SIGNIFICANT:
        return None
    excess, grid, corrected = variance.clip(0) - variance[::-1].clip(0), np.linspace(0, 1, 101), []
    for timing, pseudotime, side, variances in zip(timings, pseudotimes, cells, excess, strict=True):
        time, switches = plain.to_model(pseudotime), plain.to_model(clock.to_user(timing.time))
        for g in np.flatnonzero(variances > 0):
            # The density is smoothed by half of that variance, which makes the shift twice that of the local mean.
            near = np.exp(-((time - grid[:, None]) ** 2) / variances[g]) * side.membership[:, g] + 1e-300
            switches[:, g] += 2 * np.interp(switches[:, g], grid, near @ time / near.sum(axis=1) - grid)
        corrected.append(replace(timing, time=clock.to_model(plain.to_user(switches))))
    return corrected
