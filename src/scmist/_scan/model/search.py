"""Find the best windows of a stretch that don't overlap, in every design, from running sums along the sites."""

from typing import NamedTuple

import numpy as np

from ..._core.jit import inlined, kernel
from ..._core.vector_math import exp, log
from .residuals import Calls
from .settings import MAX_SITES, Settings

SIZES = np.unique(np.rint(MAX_SITES / np.sqrt(2) ** np.arange(19)).astype(np.int64))
"""The sites in the windows that are tried first. Their bounds are then moved site by site."""
STEPS_PER_WINDOW = 3
MIN_SCORE = 3.0
"""Twice the log Bayes factor, by running sums, that makes a window worth judging by its cells."""
HIGH_SCORE = 10.0
"""Null windows below this are so many that a few designs show their number. Those above it are sought in all."""
VARIABLE_SHARE = 0.01
"""The prior share of windows that vary between cells. Its inverse is the most that agreement adds to a Bayes factor."""
VARIANCE_PRIOR = 0.01
"""Added to the variance of a window's agreement, so that a few tiny residuals of one sign prove nothing."""


class Tracks(NamedTuple):
    """Running sums over the sites, each starting from 0."""

    projection: np.ndarray
    """(sites + 1, terms × designs): the weighted values of the calls, times their cells' columns."""
    weight: np.ndarray
    variance: np.ndarray
    """Of the projection on a column of unit variance."""
    excess: np.ndarray
    excess_variance: np.ndarray
    spread: np.ndarray
    """As in `Contrast`."""
    is_agreement: bool
    """Whether the values are themselves the excess agreement, of which only more than usual counts."""


def running(values: np.ndarray) -> np.ndarray:
    """Return the sums of the first 0, 1, 2, … values."""
    return np.append(0, np.cumsum(values, dtype=np.float64))


@kernel
def project(calls: Calls, values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the running sums over the sites of each call's value times its cell's row of `columns`."""
    width = columns.shape[1]
    sums = np.zeros((len(calls.position) + 1, width), np.float32)
    current = sums[0].copy()
    for site in range(len(calls.position)):
        first, stop = calls.pointers[site], calls.pointers[site + 1]
        # Four calls at a time save most of the stores.
        for i in range(first, stop - 3, 4):
            a, b, c, d = calls.cell[i], calls.cell[i + 1], calls.cell[i + 2], calls.cell[i + 3]
            u, v, w, x = values[i], values[i + 1], values[i + 2], values[i + 3]
            for j in range(width):
                current[j] += u * columns[a, j] + v * columns[b, j] + w * columns[c, j] + x * columns[d, j]
        for i in range(stop - (stop - first) % 4, stop):
            a, u = calls.cell[i], values[i]
            for j in range(width):
                current[j] += u * columns[a, j]
        for j in range(width):
            sums[site + 1, j] = current[j]
    return sums


def reach_of(position: np.ndarray, settings: Settings) -> np.ndarray:
    """Return, for each site, the furthest stop of a window that starts there."""
    sites = np.arange(len(position))
    breaks = np.append(np.flatnonzero(np.diff(position) > settings.max_gap) + 1, len(position))
    by_width = np.searchsorted(position, position + settings.max_width)
    return np.minimum(np.minimum(breaks[np.searchsorted(breaks, sites, side="right")], by_width), sites + MAX_SITES)


def best_windows(
    tracks: Tracks, reach: np.ndarray, min_sites: int, stands_for: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the spans and the designs of the windows that stand out, and how many windows each stands for.

    One below `HIGH_SCORE` stands for those of as many designs as its own design `stands_for`, which may be none.
    """
    floors = np.where(stands_for, MIN_SCORE, HIGH_SCORE).astype(np.float32)
    passed = _score_all(tracks, np.union1d(SIZES[min_sites < SIZES], min_sites), reach, floors)
    passed = passed[np.argsort(-passed[:, 3])]
    spans, designs = passed[:, :2].astype(np.int64), passed[:, 2].astype(np.int64)
    kept = _claim(tracks, spans, designs, reach, min_sites)
    return spans[kept], designs[kept], np.where(passed[kept, 3] > HIGH_SCORE, 1, stands_for[designs[kept]])


@inlined
def _variability_factor(tracks: Tracks, first: int, stop: int) -> float:
    """Return the factor by which a window's agreement raises the odds that it follows the design.

    A region that follows time or groups must vary between cells. No shuffle changes that, so the nulls gain alike.
    """
    excess = max(tracks.excess[stop] - tracks.excess[first], 0.0)
    variance = tracks.excess_variance[stop] - tracks.excess_variance[first] + VARIANCE_PRIOR
    varies = 0.7 + 0.3 * exp(0.4 * excess * excess / variance)
    return varies / (1 + VARIABLE_SHARE * (varies - 1))


@kernel
def variability_bonus(tracks: Tracks, spans: np.ndarray) -> np.ndarray:
    """Return what each window's agreement adds to twice its log Bayes factor."""
    bonus = np.empty(len(spans))
    for window in range(len(spans)):
        bonus[window] = 2 * log(_variability_factor(tracks, spans[window, 0], spans[window, 1]))
    return bonus


@inlined
def _weigh(tracks: Tracks, first: int, stop: int, gains: np.ndarray) -> float:
    """Fill in what each term's squared projection adds to a window's score, and return the score's constant part."""
    variance = tracks.variance[stop] - tracks.variance[first] + VARIANCE_PRIOR
    if tracks.is_agreement:
        gains[0] = 1 / variance
        return 0.0
    precision = (tracks.weight[stop] - tracks.weight[first]) / variance
    information, volume = precision * (tracks.weight[stop] - tracks.weight[first]), 1.0
    for k in range(len(gains)):
        gains[k] = precision * precision / (1 + information * tracks.spread[k])
        volume *= 1 + information * tracks.spread[k]
    return log(_variability_factor(tracks, first, stop) ** 2 / volume)


@inlined
def _square(tracks: Tracks, first: int, stop: int, lane: np.uint64) -> float:
    projection = tracks.projection[np.uint64(stop), lane] - tracks.projection[np.uint64(first), lane]
    return projection * (max(projection, np.float32(0)) if tracks.is_agreement else projection)


@kernel
def _score_all(tracks: Tracks, sizes: np.ndarray, reach: np.ndarray, floors: np.ndarray) -> np.ndarray:
    """Return the first site, the stop, the design and the score of each window that passes its design's floor.

    Windows are cut short where they would reach too far.
    """
    n_designs, steps = len(floors), np.maximum(sizes // STEPS_PER_WINDOW, 1)
    scores, gains = np.empty(n_designs, np.float32), np.empty(len(tracks.spread), np.float32)
    due = np.zeros(len(sizes), np.int64)
    passed: list[float] = []
    for first in range(len(reach)):
        for s in range(len(sizes)):
            if first < due[s]:
                continue
            due[s], stop = first + steps[s], min(first + sizes[s], reach[first])
            is_new = stop - first > (sizes[s - 1] if s else sizes[0] - 1)
            if is_new and _passes(tracks, first, stop, floors, gains, scores):
                for design in range(n_designs):
                    if scores[design] > floors[design]:
                        passed.extend((float(first), float(stop), float(design), np.float64(scores[design])))
    return np.array(passed).reshape(-1, 4)


@inlined
def _passes(tracks: Tracks, first: int, stop: int, floors: np.ndarray, gains: np.ndarray, scores: np.ndarray) -> bool:
    """Fill in a window's score in every design, and return whether any passes its floor."""
    constant, n_designs, n_passed = _weigh(tracks, first, stop, gains), len(floors), 0
    for design in range(n_designs):
        scores[design] = constant
    for k in range(len(gains)):
        gain = gains[k]
        for design in range(n_designs):
            scores[design] += gain * _square(tracks, first, stop, np.uint64(k * n_designs + design))
    for design in range(n_designs):
        n_passed += scores[design] > floors[design]
    return n_passed > 0


@inlined
def _score(tracks: Tracks, first: int, stop: int, design: int, gains: np.ndarray) -> float:
    score, n_designs = _weigh(tracks, first, stop, gains), tracks.projection.shape[1] // len(gains)
    for k in range(len(gains)):
        score += gains[k] * _square(tracks, first, stop, np.uint64(k * n_designs + design))
    return score


@kernel
def _claim(tracks: Tracks, spans: np.ndarray, designs: np.ndarray, reach: np.ndarray, min_sites: int) -> np.ndarray:
    """Go through windows, best first. Move the bounds of each that is still free to their best, and keep it."""
    gains = np.empty(len(tracks.spread), np.float32)
    taken = np.zeros((tracks.projection.shape[1] // len(gains), len(reach) + 1), np.bool_)
    kept = np.zeros(len(spans), np.bool_)
    for window in range(len(spans)):
        first, stop, design = spans[window, 0], spans[window, 1], designs[window]
        site = first
        while site < stop and not taken[design, site]:
            site += 1
        if site < stop:
            continue
        room = 1 + (stop - first) // 2
        low, high = first, stop
        while low > max(first - room, 0) and not taken[design, low - 1]:
            low -= 1
        while high < min(stop + room, len(reach)) and not taken[design, high]:
            high += 1
        best = -np.inf
        for moves_first in (True, False):
            bound = first if moves_first else stop
            for site in range(max(bound - room, low), min(bound + room, high) + 1):
                new_first, new_stop = (site, stop) if moves_first else (first, site)
                if new_stop - new_first >= min_sites and new_stop <= reach[new_first]:
                    score = _score(tracks, new_first, new_stop, design, gains)
                    if score > best:
                        best, first, stop = score, new_first, new_stop
        for site in range(first, stop):
            taken[design, site] = True
        spans[window, 0], spans[window, 1], kept[window] = first, stop, True
    return kept
