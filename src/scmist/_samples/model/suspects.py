"""Find duplicates, outliers and samples that resemble another group, from the distances between samples.

`groups` and `subjects` number the samples from 0. A subject's own samples are expected to be alike, and are not compared.
"""

from typing import NamedTuple

import numpy as np

from .distances import Distances, Shifts

TWIN_SHARE = 0.25
"""Duplicates have at most this share of the distance from either to the next sample of its group."""
TWIN_DISTANCE = 0.02
"""In squared logits. Samples that differ by more are not of one DNA, however unlike all others are."""
OUTLYING = 3.0
"""An outlier's nearest neighbour lies this many times as far as is usual, in squared distance."""
SEPARATION = 6.0
"""Standard deviations by which two groups must lie apart, for a sample to be in the wrong one."""
VARIABLE_SHARE = 0.1
"""Groups are told apart in this share of the windows, those that vary most."""
LEAST_VARIABLE = 100


def duplicates(distances: Distances, groups: np.ndarray, subjects: np.ndarray) -> np.ndarray:
    """Return each sample's twin, or -1. Twins share their reads, or differ by little more than the reads' noise."""
    excess, n = np.nan_to_num(distances.excess, nan=np.inf), len(groups)
    strangers = np.where(subjects[:, None] == subjects, np.inf, excess)
    twin, everyone = strangers.argmin(axis=1), np.arange(n)
    distance = strangers[everyone, twin]
    # The next nearest, among samples that are not the same DNA either.
    others = np.where((groups[:, None] == groups) & (strangers > 2 * distance[:, None] + distances.error), strangers, np.inf)
    n_alike = (strangers <= 2 * distance[:, None] + distances.error).sum(axis=1)
    usual = np.minimum(others.min(axis=1), others.min(axis=1)[twin])
    is_near = (distance < np.minimum(TWIN_SHARE * usual, TWIN_DISTANCE)) & (usual - distance > 6 * distances.error)
    is_near &= np.isfinite(usual) & (n_alike == 1) & (twin[twin] == everyone)
    copied = np.nan_to_num(distances.excess / (distances.noise + 1e-300))
    return np.where(copied.min(axis=1) < -0.7, copied.argmin(axis=1), np.where(is_near, twin, -1))


class Outliers(NamedTuple):
    """Each sample's distance to its nearest neighbour, as a multiple of the usual one."""

    score: np.ndarray
    is_outlier: np.ndarray
    is_extreme: np.ndarray
    """Far from the others only by showing more of what sets its group apart, as the purest tumour does."""


def outliers(distances: Distances, groups: np.ndarray, subjects: np.ndarray) -> Outliers:
    """Compare each sample with what is usual in its group or, if that is more, in the cohort."""
    excess = np.where(subjects[:, None] == subjects, np.nan, distances.excess)
    nearest = np.fmin.reduce(excess, axis=1)
    has_peers = ((groups[:, None] == groups) & ~np.isnan(excess)).any(axis=1)
    score, beyond = np.full((2, len(groups)), np.nan)
    for i in np.flatnonzero(has_peers):
        others = has_peers & (subjects != subjects[i])
        own = others & (groups == groups[i])
        # The one other sample of its group is as far from it as it is from that one.
        sets = [others, *([own] if len(set(subjects[own])) > 1 else [])]
        usual = max(*(np.median(nearest[x]) for x in sets), np.nanmedian(distances.noise[i]) / 4, 5 * distances.error)
        score[i] = max(nearest[i], 0) / usual
        if score[i] > OUTLYING:
            beyond[i] = _along_group_axis(excess, i, own, groups, distances.error) / usual
    is_far = score > OUTLYING
    return Outliers(score, is_far & ~(beyond < OUTLYING), is_far & (beyond < OUTLYING))


def _along_group_axis(excess: np.ndarray, i: int, own: np.ndarray, groups: np.ndarray, error: float) -> float:
    """Return a sample's least distance from a line that runs from another group through its own, and on beyond it."""
    left = np.inf
    for other in np.setdiff1d(groups, groups[i]):
        theirs = groups == other
        near, far = _to_centre(excess, own)[i], _to_centre(excess, theirs)[i]
        gap = _mean(excess[np.ix_(own, theirs)]) - _spread(excess, own) - _spread(excess, theirs)
        if gap > 2 * error and far - near > gap:
            left = min(left, near - (far - near - gap) ** 2 / (4 * gap))
    return left


def _mean(values: np.ndarray, axis: int | None = None) -> np.ndarray:
    count = (~np.isnan(values)).sum(axis=axis)
    return np.nansum(values, axis=axis) / np.where(count > 0, count, np.nan)


def _spread(excess: np.ndarray, members: np.ndarray) -> float:
    """Return the mean squared distance of a group's samples from its true centre."""
    return float(_mean(excess[np.ix_(members, members)])) / 2


def _to_centre(excess: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Return each sample's squared distance from a group's true centre, unbiased whatever the group's size."""
    inside = excess[:, members]
    sums, counts = np.nansum(inside, axis=1), (~np.isnan(inside)).sum(axis=1)
    # The group's spread, without the sample itself.
    within, n_pairs = sums[members].sum() - 2 * sums * members, counts[members].sum() - 2 * counts * members
    spread = np.where(n_pairs > 0, within / np.maximum(n_pairs, 1) / 2, _spread(excess, members))
    return _mean(inside, axis=1) - spread


class Resemblance(NamedTuple):
    """The other group that each sample lies nearest to, or -1."""

    group: np.ndarray
    position: np.ndarray
    """On the line from the centre of its own group, at 0, to that of the other, at 1. NaN if the two do not differ."""
    is_misplaced: np.ndarray


def resemblance(shifts: Shifts, groups: np.ndarray, subjects: np.ndarray, trusted: np.ndarray) -> Resemblance:
    """Find the few samples without whose labels two groups would lie clearly apart. Only `trusted` ones take part."""
    variance, n = shifts.variances(), len(groups)
    most = np.argsort(-variance, kind="stable")[: max(int(VARIABLE_SHARE * len(variance)), LEAST_VARIABLE)]
    distances = Distances.of(shifts.at(np.sort(most)))
    excess = np.where((subjects[:, None] != subjects) & trusted[:, None] & trusted, distances.excess, np.nan)
    to_centres = np.column_stack([_to_centre(excess, groups == g) for g in range(groups.max() + 1)])
    to_centres[np.arange(n), groups] = np.nan
    other = np.where(np.isnan(to_centres).all(axis=1), -1, np.nan_to_num(to_centres, nan=np.inf).argmin(axis=1))
    found = Resemblance(other, np.full(n, np.nan), np.zeros(n, dtype=bool))
    for pair in {tuple(sorted(pair)) for pair in zip(groups[other >= 0], other[other >= 0], strict=True)}:
        rows = np.flatnonzero(np.isin(groups, pair) & (other >= 0))
        position, misplaced = _between(excess[np.ix_(rows, rows)], groups[rows] == pair[1], distances.error)
        facing = np.isin(other[rows], pair)
        found.position[rows[facing]], found.is_misplaced[rows[facing]] = position[facing], misplaced[facing]
    return found


def _between(excess: np.ndarray, labelled: np.ndarray, error: float) -> tuple[np.ndarray, np.ndarray]:
    """Move samples to the nearer of two groups, the worst first, while each group keeps most of its own."""
    second, sizes = labelled.copy(), np.bincount(labelled, minlength=2)
    own_side, nobody = np.where(labelled, 1, -1), np.zeros(len(labelled), dtype=bool)
    first_look = score = _to_centre(excess, ~second) - _to_centre(excess, second)
    if np.isnan(score).any() or sizes.min() < 2:
        return score * np.nan, nobody
    while True:
        moved = second != labelled
        may_move = ~moved & (np.bincount(labelled[moved], minlength=2) < np.maximum(sizes // 4, sizes > 2))[1 * labelled]
        worst = np.where(may_move, score * own_side, np.inf).argmin()
        if not (may_move[worst] and score[worst] * own_side[worst] < 0):
            break
        second[worst] = ~second[worst]
        score = _to_centre(excess, ~second) - _to_centre(excess, second)
    centres = np.array([score[~second].mean(), score[second].mean()])
    sd = np.sqrt(np.square(score - centres[1 * second]).sum() / (len(score) - 2))
    gap, noise = centres[1] - centres[0], error * np.sqrt(4 / sizes.min())
    is_clear = gap > SEPARATION * max(sd, noise)
    if not is_clear:
        score, centres = first_look, np.array([first_look[~labelled].mean(), first_look[labelled].mean()])
        gap = centres[1] - centres[0]
    position = (centres[1 * labelled] - score) * own_side / (gap if gap > 2 * noise else np.nan)
    return position, moved & is_clear & (position > 0.5)
