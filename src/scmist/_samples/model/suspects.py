"""Find duplicates, outliers and samples that resemble another group, from the distances between samples.

`groups` and `subjects` number the samples from 0. A subject's samples are expected to be alike, and not compared.
"""

from typing import NamedTuple

import numpy as np

from .distances import Distances, Shifts

TWIN_SHARE = 0.25
"""Duplicates have at most this share of the distance from either to the next sample of its group."""
TWIN_DISTANCE = 0.02
"""In squared logits. Samples that differ by more are not of one DNA, however unlike all others are."""
LEAST_DISTANCE = 0.01
"""Replicates that are closer than this cannot be told from duplicates, and make no sample an outlier."""
COPIED = 0.7
SURE = 4.0
"""Standard errors by which a distance must differ from the usual one."""
OUTLYING = 3.0
"""An outlier's nearest neighbour lies this many times as far as is usual, in squared distance."""
SEPARATION = 6.0
"""Standard deviations by which two groups must lie apart, for a sample to be in the wrong one."""
VARIABLE_SHARES = (0.1, 0.01)
"""Groups are told apart in the windows that vary most: in this share of them or, if they differ in few, in that."""
LEAST_VARIABLE = 40


def duplicates(distances: Distances, groups: np.ndarray, subjects: np.ndarray) -> np.ndarray:
    """Return each sample's twin, or -1. Twins share their reads, or differ by little more than the reads' noise."""
    strangers = np.where((subjects[:, None] == subjects) | np.isnan(distances.excess), np.inf, distances.excess)
    twin, everyone = strangers.argmin(axis=1), np.arange(len(groups))
    peers = np.where((groups[:, None] == groups) & (everyone != twin[:, None]), strangers, np.inf)
    usual = np.minimum(peers.min(axis=1), peers.min(axis=1)[twin])
    distance, error = strangers[everyone, twin], distances.error[everyone, twin]
    is_near = (twin[twin] == everyone) & np.isfinite(usual) & (distance < np.minimum(TWIN_SHARE * usual, TWIN_DISTANCE))
    is_near &= usual > np.maximum(distance + SURE * error, LEAST_DISTANCE)
    # Copies lack the noise that their reads would have made.
    copied = np.nan_to_num(distances.excess / (distances.noise + 1e-300))
    return np.where(copied.min(axis=1) < -COPIED, copied.argmin(axis=1), np.where(is_near, twin, -1))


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
    for i in np.flatnonzero(has_peers).tolist():
        others = has_peers & (subjects != subjects[i])
        own = others & (groups == groups[i])
        # The one other sample of its group is as far from it as it is from that one.
        sets = [others, *([own] if len(set(subjects[own])) > 1 else [])]
        usual = max(*(np.median(nearest[x]) for x in sets), LEAST_DISTANCE)
        score[i], error = max(nearest[i], 0) / usual, distances.error[i, np.nanargmin(excess[i])]
        if score[i] > OUTLYING and nearest[i] - usual > SURE / 2 * error:
            beyond[i] = _along_group_axis(excess, i, own, groups, _typical(distances.error, own[:, None] & own)) / usual
    is_far = ~np.isnan(beyond)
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


def _typical(errors: np.ndarray, pairs: np.ndarray) -> float:
    known = errors[pairs & ~np.isnan(errors)]
    return float(np.median(known)) if len(known) else np.inf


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
    if not groups.any():
        return Resemblance(groups - 1, groups * np.nan, groups > 0)
    views = [(shifts, trusted)]
    table = np.zeros((subjects.max() + 1, groups.max() + 1))
    np.add.at(table, (subjects, groups), 1)
    if (is_paired := (np.ptp(table, axis=1) == 0)[subjects]).any():
        # A subject with samples in every group is compared with itself too.
        same = (subjects[:, None] == subjects) * 1.0
        shift, noise, weight = shifts
        centred = shift - (shift @ same) / same.sum(axis=0)
        views.append((Shifts(centred, noise, weight * ((weight == 0) @ same == 0)), trusted & is_paired))
    found = []
    for view, taking_part in views:
        order = np.argsort(-view.variances(), kind="stable")
        for size in dict.fromkeys(max(int(share * len(order)), LEAST_VARIABLE) for share in VARIABLE_SHARES):
            found.append(_resemblance(Distances.of(view.at(np.sort(order[:size]))), groups, subjects, taking_part))
    # Each sample is described by the first view that finds it misplaced, or else by the first.
    view, everyone = np.argmax([each.is_misplaced for each in found], axis=0), np.arange(len(groups))
    return Resemblance(*(np.array(values)[view, everyone] for values in zip(*found, strict=True)))


def _resemblance(distances: Distances, groups: np.ndarray, subjects: np.ndarray, trusted: np.ndarray) -> Resemblance:
    n, error = len(groups), _typical(distances.error, groups[:, None] == groups)
    excess = np.where((subjects[:, None] != subjects) & trusted[:, None] & trusted, distances.excess, np.nan)
    to_centres = np.column_stack([_to_centre(excess, groups == g) for g in range(groups.max() + 1)])
    to_centres[np.arange(n), groups] = np.nan
    other = np.where(np.isnan(to_centres).all(axis=1), -1, np.nan_to_num(to_centres, nan=np.inf).argmin(axis=1))
    found = Resemblance(other, np.full(n, np.nan), np.zeros(n, dtype=bool))
    for pair in {tuple(sorted(pair)) for pair in zip(groups[other >= 0], other[other >= 0], strict=True)}:
        rows = np.flatnonzero(np.isin(groups, pair) & (other >= 0))
        position, misplaced = _between(excess[np.ix_(rows, rows)], groups[rows] == pair[1], error)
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
        may_move = (
            ~moved & (np.bincount(labelled[moved], minlength=2) < np.maximum(sizes // 4, sizes > 2))[1 * labelled]
        )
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
