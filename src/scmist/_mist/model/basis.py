"""The bases of curves: an adaptive spline, and the paper's powers of time.

A basis also says what the horseshoe shrinks, and in which directions a test looks for change.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.polynomial.polynomial import polyvander
from scipy.interpolate import BSpline

from .coverage import balanced_steps, time_points

N_SPLINES = 20
"""The terms of a spline over evenly spread cells. It has more where cells crowd."""

# Weak priors, in logits, that keep a fit finite where the data alone would not.
LEVEL_SD = 5.0
TREND_SD = 2.5
STEP_SD = 1.0
"""Of the difference between a spline's neighbouring coefficients, while the likelihood is approximated."""
INTERCEPT_SD = 3.0
"""The paper's prior on the logit level at pseudotime 0."""


class Basis(ABC):
    """Functions of the model's time, which runs from 0 to 1."""

    tau_scale: ClassVar[float]
    """The horseshoe's global scale τ is half-Cauchy with this scale."""
    dtype: ClassVar[type] = np.float64
    """The least precision in which draws of curves can be evaluated."""
    keeps_weak_prior: ClassVar[bool] = False
    """Whether a curve could run off to infinity where reads all agree, were it left to the horseshoe alone."""

    @property
    @abstractmethod
    def n_terms(self) -> int:
        """The number of functions."""

    @abstractmethod
    def __call__(self, time: np.ndarray) -> np.ndarray:
        """Return the value of each function (columns) at each time (rows)."""

    @property
    @abstractmethod
    def parents(self) -> np.ndarray:
        """For each coefficient but the first, the one that the horseshoe draws it towards, or -1 for zero."""

    @property
    @abstractmethod
    def constant(self) -> np.ndarray:
        """The coefficients of the function 1."""

    @abstractmethod
    def priors(self, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return two Gaussian precisions for cells at these times: in place of the horseshoe, and beside it."""

    @abstractmethod
    def conditioner(self, time: np.ndarray) -> np.ndarray:
        """Return combinations of the functions (columns) that cells at these times can tell apart."""

    @abstractmethod
    def directions(self, time: np.ndarray, n_wanted: int) -> np.ndarray:
        """Return smooth shapes of change (columns), from the slowest, after a constant."""

    @abstractmethod
    def nested(self, n_directions: int) -> list[int]:
        """Return how many of the leading directions each of a series of tests takes."""

    @abstractmethod
    def pulses(self, time: np.ndarray) -> np.ndarray:
        """Return brief shapes of change (columns), which a test tries one at a time."""

    def pace(self, covered: float) -> tuple[np.ndarray, np.ndarray]:
        """Return some times, and each on the clock by which steepness is judged. Cells span `covered` of time."""
        return np.array([0.0, 1.0]), np.array([0.0, 1.0])

    @abstractmethod
    def as_record(self) -> dict[str, Any]:
        """Return what `basis_from` needs."""


@dataclass(frozen=True)
class Spline(Basis):
    """B-splines that stay level beyond their knots. The horseshoe shrinks each step from one coefficient to the next.

    So a curve is flat wherever the data allow, and free to switch where they demand it.
    """

    knots: np.ndarray
    degree: int
    strays: tuple[bool, bool] = (False, False)
    """Whether cells lie well before and after the knots. They get their own level, or would bend the curve's end."""
    tau_scale = 0.3
    dtype = np.float32

    @classmethod
    def of(cls, time: np.ndarray, n_terms: int = N_SPLINES) -> Spline:
        """Return cubic splines or, for a time course, straight lines between its time points."""
        if (points := time_points(time)) is not None:
            return cls(points, 1)
        knots = balanced_steps(time, n_terms - 3)
        before, after = _steps_beyond(knots, time).T
        return cls(knots, 3, (bool(before.max() > 0.5), bool(after.max() > 0.5)))

    @property
    def n_terms(self) -> int:
        return len(self.knots) + self.degree - 1 + sum(self.strays)

    def __call__(self, time: np.ndarray) -> np.ndarray:
        knots = np.pad(self.knots, self.degree, "reflect", reflect_type="odd")
        splines = BSpline(knots, np.eye(len(knots) - self.degree - 1), self.degree)
        beyond = np.clip(_steps_beyond(self.knots, time), 0, 1) * self.strays
        within = splines(np.clip(time, self.knots[0], self.knots[-1])) * (1 - beyond.sum(axis=1, keepdims=True))
        return np.hstack([beyond[:, :1][:, : self.strays[0]], within, beyond[:, 1:][:, : self.strays[1]]])

    @property
    def parents(self) -> np.ndarray:
        return np.arange(self.n_terms - 1)

    @property
    def constant(self) -> np.ndarray:
        return np.ones(self.n_terms)

    def priors(self, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        steps, level = np.diff(np.eye(self.n_terms), axis=0), np.eye(self.n_terms) / (self.n_terms * LEVEL_SD**2)
        return level + steps.T @ steps / STEP_SD**2 * min(self.n_terms / N_SPLINES, 1), level

    def conditioner(self, time: np.ndarray) -> np.ndarray:
        return np.eye(self.n_terms)

    def directions(self, time: np.ndarray, n_wanted: int) -> np.ndarray:
        """Return cosines of a time that counts knots, so that stray cells have no leverage."""
        n_knots = len(self.knots)
        phase = np.interp(time, self.knots, (np.arange(n_knots) + 0.5) / n_knots)
        return np.cos(np.pi * np.outer(phase, np.arange(n_wanted + 1)))

    def nested(self, n_directions: int) -> list[int]:
        """Return a rising series: few directions have the most power for a slow change, and more for a quick one."""
        return [n for n in (1, 2, 4) if n < n_directions] + [n_directions]

    def pulses(self, time: np.ndarray) -> np.ndarray:
        """Return B-splines on twice as many knots. For a time course, return one for each time point."""
        finer = np.interp(np.arange(2 * len(self.knots) - 1) / 2, np.arange(len(self.knots)), self.knots)
        return Spline(finer if self.degree > 1 else self.knots, self.degree)(time)

    def pace(self, covered: float) -> tuple[np.ndarray, np.ndarray]:
        """Stretch the steps between knots where cells crowd, or any wobble there would be a curve's steepest part."""
        times = np.r_[-1, self.knots, 2]
        return times, np.cumsum(np.r_[-1, np.maximum(np.diff(times), covered / (N_SPLINES - 1))])

    def as_record(self) -> dict[str, Any]:
        return {"name": "spline", "degree": self.degree, "knots": self.knots, "strays": np.array(self.strays)}


@dataclass(frozen=True)
class Polynomial(Basis):
    """1, t, t² and so on. The horseshoe shrinks each slope."""

    degree: int
    tau_scale = 1.0
    keeps_weak_prior = True

    @property
    def n_terms(self) -> int:
        return self.degree + 1

    def __call__(self, time: np.ndarray) -> np.ndarray:
        return polyvander(time, self.degree)

    @property
    def parents(self) -> np.ndarray:
        return np.full(self.degree, -1)

    @property
    def constant(self) -> np.ndarray:
        return np.eye(self.n_terms)[0]

    def priors(self, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Let the weak prior bear on the mean and the spread over the cells, however short their range."""
        powers = self(time)
        mean = powers.mean(axis=0)
        weak = np.outer(mean, mean) / LEVEL_SD**2 + np.cov(powers.T, bias=True) / TREND_SD**2
        return weak, np.diag(self.constant) / INTERCEPT_SD**2

    def conditioner(self, time: np.ndarray) -> np.ndarray:
        return orthonormaliser(self(time))

    def directions(self, time: np.ndarray, n_wanted: int) -> np.ndarray:
        """Return the polynomials of the degree that the user chose."""
        return np.polynomial.legendre.legvander(2 * time - 1, self.degree)

    def nested(self, n_directions: int) -> list[int]:
        return [n_directions]

    def pulses(self, time: np.ndarray) -> np.ndarray:
        return np.empty((len(time), 0))

    def as_record(self) -> dict[str, Any]:
        return {"name": "polynomial", "degree": self.degree}


def _steps_beyond(knots: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Return how far each time lies before the first knot and after the last, in the knots' mean steps."""
    return np.column_stack([knots[0] - time, time - knots[-1]]) / np.diff(knots).mean()


def basis_from(record: dict[str, Any]) -> Basis:
    """Undo `Basis.as_record`."""
    if record["name"] == "spline":
        before, after = map(bool, record["strays"])
        return Spline(np.array(record["knots"]), record["degree"], (before, after))
    return Polynomial(record["degree"])


def orthonormaliser(values: np.ndarray) -> np.ndarray:
    """Return the triangular matrix that makes columns uncorrelated, each with a mean square of 1."""
    triangle = np.linalg.qr(values / np.sqrt(len(values)), "r")
    return np.linalg.inv(triangle * np.sign(np.diag(triangle))[:, None])
