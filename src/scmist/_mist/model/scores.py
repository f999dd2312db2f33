"""The paper's minimised areas, and the size, direction and timing of a change."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from ..._core.jit import kernel
from ..._stats.direction import direction_of
from .basis import Basis
from .coverage import WINDOW, even_grid, inside, intersection, trapezoid_weights
from .families import Family

METRICS = ("squared", "absolute")
DIRECTIONS = ("gain", "loss", "peak", "dip")
FINE, COARSE = 192, 48
"""The number of times at which the mean curve, and each draw, is evaluated."""
SPAN_MARGIN = 0.05
"""How far beyond a feature's own first and last cells its curve is trusted, as a share of the range scored."""
TAIL = 0.025

_SCORED = ["score", "score_lower", "score_upper", "change", "direction"]
_SCORED += ["fastest_time", "fastest_time_lower", "fastest_time_upper"]


@dataclass(frozen=True)
class Grid:
    """Times that hold cells, the basis there, and the weights that average a curve over them."""

    time: np.ndarray
    design: np.ndarray
    weights: np.ndarray
    steps: np.ndarray
    """The length of each step, for a curve's slope. It is more than the time between its ends where cells crowd."""

    def weights_within(self, spans: np.ndarray) -> np.ndarray:
        """Return each feature's weights: 0 beyond its (groups, 2) spans, and NaN if that leaves nothing."""
        first, last, margin = spans[..., :1].max(axis=1), spans[..., 1:].min(axis=1), SPAN_MARGIN * np.ptp(self.time)
        weights = self.weights * ((self.time >= first - margin) & (self.time <= last + margin) & (first < last))
        with np.errstate(invalid="ignore"):
            return weights / weights.sum(axis=1, keepdims=True)

    def per_time(self, weights: np.ndarray) -> np.ndarray:
        """Return what turns each step of a curve into a slope, or 0 where either end has no weight."""
        return (weights[:, 1:] > 0) * (weights[:, :-1] > 0) / self.steps


@dataclass(frozen=True)
class Axis:
    """What turns a fit's coefficients into curves, and where those count."""

    basis: Basis
    family: Family
    covered: list[np.ndarray]
    """The stretches that each group or lineage covers."""
    points: np.ndarray | None
    """The times of a time course."""
    branched: bool = False
    """Whether the curves are lineages, between which a lasting gap is a difference."""

    def contrasts(self, groups: Sequence[int]) -> list[Contrast]:
        """Return the one group's contrast, or that of every pair."""
        pairs = combinations(groups, min(2, len(groups)))
        return [Contrast(self, pair, self._grid(pair, FINE), self._grid(pair, COARSE)) for pair in pairs]

    def common(self, groups: Sequence[int]) -> np.ndarray:
        """Return the stretches that all of some groups cover."""
        return intersection(*(self.covered[group] for group in groups))

    def _grid(self, groups: Sequence[int], n_nodes: int) -> Grid:
        common = self.common(groups)
        if self.points is not None:
            time = self.points[inside(self.points, common, 0)]
            return Grid(time, self.basis(time), trapezoid_weights(time), np.diff(time))
        ends = np.sort(np.vstack(self.covered), axis=0)
        times, paces = self.basis.pace(np.ptp(ends) - np.maximum(ends[1:, 0] - ends[:-1, 1], 0).sum())
        paced = np.interp(common, times, paces)
        stretch = np.diff(paced).sum() / (np.diff(common).sum() or 1)
        pace = even_grid(paced, round(n_nodes * max(stretch, 1)))[0]
        # Areas still go by time: each node takes the weight of the even grid around it.
        time, (even, share) = np.interp(pace, paces, times), even_grid(common, 20 * len(pace))
        place = np.interp(even, time, np.arange(len(time)))
        nodes, beyond = np.r_[np.floor(place), np.ceil(place)].astype(int), place % 1
        weights = np.bincount(nodes, np.r_[share * (1 - beyond), share * beyond], len(time))
        return Grid(time, self.basis(time), weights, np.diff(pace))


@dataclass(frozen=True)
class Contrast:
    """One group's curve, or one less a reference's, over the pseudotime that their cells cover."""

    axis: Axis
    groups: tuple[int, ...]
    """The group, or the reference and then the group."""
    fine: Grid
    coarse: Grid

    @property
    def from_zero(self) -> bool:
        """Whether the curve is measured from 0, and not from the constant that is nearest to it."""
        return self.axis.branched and len(self.groups) > 1

    def curve(self, beta: np.ndarray, grid: Grid, dtype: type = np.float64) -> np.ndarray:
        """Turn (features, groups, terms, draws) into (features, draws, times), in methylation units."""
        design = grid.design.astype(beta.dtype)
        levels = [self.axis.family.level((design @ beta[:, g]).astype(dtype, copy=False)) for g in self.groups]
        return (levels[0] if len(levels) == 1 else levels[1] - levels[0]).mT

    def can_score(self, spans: np.ndarray) -> np.ndarray:
        """Return whether each feature's cells span two times or more of the grid."""
        return self.coarse.per_time(self.coarse.weights_within(spans[:, self.groups])).sum(axis=1) > 0

    def describe(self, beta: np.ndarray, draws: np.ndarray, spans: np.ndarray, metric: str) -> dict[str, np.ndarray]:
        """Score and time the curve of the (features, groups, terms) posterior means, with intervals from the draws."""
        weights, rows = self.fine.weights_within(spans[:, self.groups]), np.arange(len(beta))
        curve, counted = self.curve(beta[..., None], self.fine)[:, 0], weights > 0
        high, low = np.where(counted, curve, -np.inf).max(axis=1), np.where(counted, curve, np.inf).min(axis=1)
        first, last = curve[rows, counted.argmax(axis=1)], curve[rows, -1 - counted[:, ::-1].argmax(axis=1)]
        if self.from_zero:
            high, low, first = np.maximum(high, 0), np.minimum(low, 0), np.zeros(len(beta))
        falls, transient = direction_of(first, last, high, low)
        sign, slope = np.where(falls, -1, 1), np.diff(curve) * self.fine.per_time(weights)
        # A gain is timed by its rise, even if the curve turns down more steeply at an end.
        steepest = np.where(transient[:, None], np.abs(slope), sign[:, None] * slope).argmax(axis=1)
        score = self._area(curve[:, None].copy(), weights, metric)[:, 0]
        even_slope = (high - low) / ((self.fine.per_time(weights) > 0) @ self.fine.steps + 1e-300)
        score_draws, steps = self._from_draws(
            draws, spans, np.where(slope[rows, steepest] < 0, -1, 1), even_slope, metric
        )
        return (
            _with_interval(score, score_draws)
            | self._timing(steps)
            | {
                "change": sign * (high - low),
                "direction": 2 * transient + falls,
                "offset": (weights * curve).sum(axis=1),
            }
        )

    def _timing(self, steps: np.ndarray) -> dict[str, np.ndarray]:
        """Return the median and a 95% interval of the draws' steepest steps. One without cells is timed by its end.

        The interval is the central one, or the shortest where a few far draws on one side make that much shorter.
        """
        time, ordered, n_ends = self.coarse.time, np.sort(steps), 2 * int(TAIL * steps.shape[1]) + 1
        early, late, middle = ordered[:, :n_ends], ordered[:, -n_ends:], ordered[:, steps.shape[1] // 2]
        widths = time[late + 1] - time[early]
        widths[:, n_ends // 2] -= WINDOW
        shortest = np.arange(len(steps)), widths.round(9).argmin(axis=1)
        before, within = (np.mean(compare(steps, middle[:, None]), axis=1) for compare in (np.less, np.equal))
        fastest = time[middle] + (0.5 - before) / within * np.diff(time)[middle]
        has_cells = inside(fastest, self.axis.common(self.groups), 0) & (self.axis.points is None)
        # A curve's steepest point leans towards a knot, so between knots the interval reaches half a step further.
        reach = np.minimum(np.diff(time), np.median(np.diff(time))) / 2 * (self.axis.points is None)
        return {
            "fastest_time": np.where(has_cells, fastest, time[middle + 1]),
            "fastest_time_lower": (time[:-1] - reach).clip(time[0])[early[shortest]],
            "fastest_time_upper": (time[1:] + reach).clip(max=time[-1])[late[shortest]],
        }

    def _from_draws(
        self, draws: np.ndarray, spans: np.ndarray, sign: np.ndarray, even_slope: np.ndarray, metric: str
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each draw's score and steepest step, a few features at a time to stay in the processor's cache."""
        weights = self.coarse.weights_within(spans[:, self.groups])
        steepness = (sign[:, None] * self.coarse.per_time(weights)).astype(np.float32)
        weights, scores, steps = weights.astype(np.float32), [], []
        for part in (slice(start, start + 4) for start in range(0, len(draws), 4)):
            curve = self.curve(draws[part], self.coarse, np.float32)
            steps.append(_steepest(curve.mT, steepness[part], even_slope[part].astype(np.float32))[:, ::2])
            scores.append(self._area(curve, weights[part], metric))
        return np.concatenate(scores), np.concatenate(steps)

    def _area(self, curve: np.ndarray, weights: np.ndarray, metric: str) -> np.ndarray:
        """Return min over C of ∫ (curve − C)², or of ∫ |curve − C|. The best C is the mean, or the median."""
        if not self.from_zero:
            if metric == "absolute":
                return _least_absolute_area(np.ascontiguousarray(curve), weights)
            curve -= curve @ weights[..., None]
        return ((np.square if metric == "squared" else np.abs)(curve, out=curve) @ weights[..., None])[..., 0]


@kernel
def _steepest(curve: np.ndarray, steepness: np.ndarray, even_slope: np.ndarray) -> np.ndarray:
    """Return the steepest step in the main change of each draw of (features, times, draws) curves.

    `steepness` turns a step into a slope, and is 0 where there is none. The main change is the run of steps that gains
    most on a steady change of `even_slope`, by Kadane's algorithm. So a brief wobble far from a switch does not count.
    """
    n_draws = curve.shape[2]
    steps, in_run = np.zeros((len(curve), n_draws), np.int32), np.zeros(n_draws, np.int32)
    best, gain, steepest = np.empty(n_draws, np.float32), np.empty(n_draws, np.float32), np.empty(n_draws, np.float32)
    for f in range(len(curve)):
        best[:], gain[:] = -np.inf, 0
        for t in range(steepness.shape[1]):
            scale = steepness[f, t]
            if scale != 0:
                length, even = 1 / abs(scale), even_slope[f]
                for d in range(n_draws):
                    slope = (curve[f, t + 1, d] - curve[f, t, d]) * scale
                    if gain[d] <= 0 or slope > steepest[d]:
                        steepest[d], in_run[d] = slope, t
                    gain[d] = max(gain[d], np.float32(0)) + (slope - even) * length
                    if gain[d] > best[d]:
                        best[d], steps[f, d] = gain[d], in_run[d]
    return steps


@kernel
def _least_absolute_area(curve: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Try each value of the (features, draws, times) curves as C. For so few times that is quicker than sorting."""
    n_features, n_draws, n_times = curve.shape
    least = np.empty((n_features, n_draws), curve.dtype)
    areas = np.empty(n_times, curve.dtype)
    for f in range(n_features):
        for d in range(n_draws):
            areas[:] = 0
            for t in range(n_times):
                weight, value = weights[f, t], curve[f, d, t]
                for c in range(n_times):
                    areas[c] += weight * abs(value - curve[f, d, c])
            least[f, d] = areas.min()
    return least


def score_shapes(n_curves: int) -> dict[str, tuple[int, ...]]:
    """Return the results of `score_all` that are worth storing, with the shape that each has for one feature."""
    shapes: dict[str, tuple[int, ...]] = dict.fromkeys(_SCORED + ["offset", "contrast"] * (n_curves > 1), ())
    return shapes | {f"pair_{name}": (n_curves * (n_curves - 1) // 2,) for name in [*_SCORED, "offset"] if n_curves > 2}


def score_all(
    contrasts: list[Contrast], beta: np.ndarray, draws: np.ndarray, spans: np.ndarray, metric: str = "squared"
) -> dict[str, np.ndarray]:
    """Score and describe each contrast, under ``pair_…``. The overall score is their mean; the largest is described."""
    described = [contrast.describe(beta, draws, spans, metric) for contrast in contrasts]
    pairs = {name: np.stack([each[name] for each in described], axis=1) for name in described[0]}
    largest = pairs["score"].argmax(axis=1)
    results = {f"pair_{name}": values for name, values in pairs.items()}
    results |= {name: values[np.arange(len(beta)), largest] for name, values in pairs.items()}
    return (
        results | {"contrast": largest} | _with_interval(pairs["score"].mean(axis=1), pairs["score_draws"].mean(axis=1))
    )


def _central(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    ordered, tail = np.sort(draws, axis=-1), int(TAIL * draws.shape[-1])
    return ordered[..., tail], ordered[..., -1 - tail]


def _with_interval(score: np.ndarray, draws: np.ndarray) -> dict[str, np.ndarray]:
    """Return a score with the central 95% of its draws (the last axis).

    Noise adds area to every draw, so a nearly flat mean curve can score below them. The interval then reaches to it.
    """
    lower, upper = _central(draws)
    return {
        "score": score,
        "score_draws": draws,
        "score_lower": np.minimum(lower, score),
        "score_upper": np.maximum(upper, score),
    }
