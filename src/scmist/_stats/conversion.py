"""Cytosines that escaped bisulfite conversion, and so read as methylated.

If a share e of the unmethylated cytosines escapes, a true level p is seen as e + (1 − e) p. Counts are
(windows or sites, samples).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy
from scipy.special import chdtrc

FLOOR_SHARE = 0.015
"""The share of the windows, the least methylated ones, in which a sample's floor is measured."""
LEAST_WINDOWS = 24
"""No floor rests on fewer, so that a true gain at a few loci is not taken for one."""
USUAL_FLOOR = 0.01
LOW_FLOOR, HIGH_FLOOR = 0.05, 0.1
"""A cohort has unmethylated windows if some sample's floor is below the first, and two thirds are below the second."""
FAILED = 0.5
"""A library in which more escapes conversion cannot be corrected."""
SIGNIFICANT = 1e-3
METHYLATED, METHYLATED_SHARE = 0.4, 0.005
"""Unless this share of the windows is above that level, as in CHH or 5hmC, the floor may be all that there is."""
CHANGE = 3.5
"""A window that lies so many standard deviations from a sample's floor has truly gained or lost methylation."""
N_ROUNDS = 50


class Floors(NamedTuple):
    """Each sample's level where the cohort is unmethylated, and its variance. NaN where it has too few reads there."""

    level: np.ndarray
    variance: np.ndarray


def floors(methylated: np.ndarray, total: np.ndarray) -> Floors:
    """Measure each sample in the windows where the other samples are lowest, which its own noise did not choose.

    One group's true losses would come first. So the samples are then halved by their floors, and both must be low.
    Where the others' levels climb among so few windows, these are no floor. Failed libraries make their half noisy, so
    then it is enough that the lower half has one.
    """
    parts = [np.arange(total.shape[1])]
    first = _floors(methylated, total, parts, has_floor=lambda _: True).level
    if len(known := np.argsort(first, kind="stable")[: np.isfinite(first).sum()]) >= 4:
        parts = np.array_split(known, 2)
    any_failed = bool((first > HIGH_FLOOR).any())

    def has_floor(bounds: np.ndarray) -> bool:
        return _is_flat(bounds.max(axis=0)) or (any_failed and _is_flat(bounds[0]))

    return _floors(methylated, total, parts, has_floor)


def _floors(
    methylated: np.ndarray, total: np.ndarray, parts: list[np.ndarray], has_floor: Callable[[np.ndarray], bool]
) -> Floors:
    """Rank the windows by the highest of some parts of the samples. `has_floor` judges (parts, windows) levels."""
    level, variance = np.full((2, total.shape[1]), np.nan)
    counts = np.stack([methylated.T, total.T, _squares(methylated, total).T], axis=1)
    sums = [sum((counts[i] for i in part), np.zeros(counts.shape[1:])) for part in parts]
    for i, (own, reads, _) in enumerate(counts):
        others = [pooled - counts[i] if i in part else pooled for part, pooled in zip(parts, sums, strict=True)]
        bounds = np.array([_upper_level(*each) for each in others])
        bound = bounds.max(axis=0)
        seen = np.flatnonzero((reads > 0) & np.isfinite(bound))
        if len(seen) < 4 * LEAST_WINDOWS or not has_floor(bounds[:, seen]):
            continue
        bound = bound[seen]
        size = max(int(FLOOR_SHARE * len(seen)), LEAST_WINDOWS)
        lowest = np.flatnonzero(bound <= np.partition(bound, size)[size])
        chosen = seen[lowest[np.argsort(bound[lowest], kind="stable")[:size]]]
        level[i], variance[i] = _floor(own[chosen], reads[chosen], bounds[:, chosen].min(axis=0))
    return Floors(level, variance)


def _is_flat(levels: np.ndarray) -> bool:
    """Return whether the lowest windows have about one level."""
    ranks = [LEAST_WINDOWS // 4, LEAST_WINDOWS - 1]
    low, high = np.partition(levels, ranks)[ranks]
    return high < 2 * low + USUAL_FLOOR


def _upper_level(methylated: np.ndarray, total: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Bound the root mean square of some samples' levels from above, so that windows with few reads come late."""
    count = np.maximum(methylated, np.sqrt(total * np.maximum(squares, 0)))
    return np.divide(count + np.sqrt(count) + 1, total, out=np.full(len(total), np.inf), where=total > 0)


def _squares(methylated: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Return the reads times the square of their level, without the bias of binomial noise."""
    return methylated * (methylated - 1.0) / np.maximum(total - 1.0, 1)


def _floor(methylated: np.ndarray, total: np.ndarray, others: np.ndarray) -> tuple[float, float]:
    """Return the level without the windows that gained or lost, and its variance. Failed conversion lifts all alike.

    A window at the level of the `others` has not gained, even if the sample has lost all methylation in some more.
    """

    def above(level: float) -> np.ndarray:  # On Anscombe's scale, where a count has a variance of 1.
        return 2 * (np.sqrt(methylated + 3 / 8) - np.sqrt(total * level + 3 / 8))

    levels = methylated / total
    kept = levels <= np.maximum(np.sort(levels)[(len(levels) - 1) // 4], others)
    for _ in range(N_ROUNDS):
        excess = above(methylated[kept].sum() / total[kept].sum())
        kept, before = excess < CHANGE * np.sqrt(max(np.square(excess[kept].clip(max=0)).mean() * 2, 1)), kept
        if np.array_equal(kept, before):
            break
    kept &= above(min(np.median(levels[kept]), np.median(others))) > -CHANGE
    level = methylated[kept].sum() / total[kept].sum()
    return level, (np.square(methylated - total * level)[kept].sum() + 1) / total[kept].sum() ** 2


def _may_be_conversion(methylated: np.ndarray, total: np.ndarray, level: np.ndarray) -> np.ndarray:
    """Return whether failed conversion can explain each sample's floor.

    It lifts all windows and keeps their order, so a failed library is lowest where some sound one is unmethylated. True
    losses may lie lower still, and then it is enough that it is low where the sound ones are lowest.
    """
    possible, sound = level < FAILED, level <= HIGH_FLOOR
    if not sound.any():
        return sound
    pooled = _upper_level(methylated.sum(axis=1, where=sound), total.sum(axis=1, where=sound), np.zeros(1))
    for i in np.flatnonzero(possible & ~sound):
        lowest = np.argsort(_upper_level(methylated[:, i], total[:, i], np.zeros(1)))[:LEAST_WINDOWS]
        votes = np.sign(HIGH_FLOOR * total[lowest] - methylated[lowest]).sum(axis=0)
        if (votes[sound] > 0).any():
            continue
        rows = (seen := np.flatnonzero(total[:, i]))[np.argsort(pooled[seen])]
        there, elsewhere = np.split(methylated[rows, i] / total[rows, i], [LEAST_WINDOWS])
        possible[i] = scipy.stats.mannwhitneyu(there, elsewhere, alternative="less").pvalue < SIGNIFICANT
    return possible


def estimate_nonconversion(methylated: np.ndarray, total: np.ndarray, floor: Floors) -> np.ndarray:
    """Return how much more escapes conversion in each sample than in the best one, or NaN where that is unknown.

    A floor is e + b t, where t is the true methylation left in those windows and b is the sample's odds ratio over the
    genome. No count reveals t, so it takes the value that leaves the least to conversion. A genome-wide gain or loss
    is then kept, and so is any difference in a genome that has nothing but a floor.
    """
    known, escaped = _may_be_conversion(methylated, total, floor.level), np.full(total.shape[1], np.nan)
    is_methylated = methylated.sum(axis=1) > METHYLATED * (total.sum(axis=1) + 10)
    has_floor = (floor.level + 2 * np.sqrt(floor.variance) < LOW_FLOOR).any()
    n_high = (floor.level > HIGH_FLOOR).sum()
    has_floor &= 3 * n_high <= len(known) - (n_high == 1)  # One of three may just be a tumour.
    if known.sum() < 2 or not has_floor or is_methylated.mean() < METHYLATED_SHARE:
        return escaped
    methylated, total, level, variance = methylated[:, known], total[:, known], *(x[known] for x in floor)
    # Sums for Mantel and Haenszel's odds ratio against the cohort, in which all covered windows weigh alike.
    seen = total > 0
    own = methylated / np.maximum(total, 1)
    shares = np.zeros(len(level))
    for _ in range(N_ROUNDS):
        true = (own - shares * seen) / (1 - shares)
        cohort = (true.sum(axis=1) / np.maximum(seen.sum(axis=1), 1)).clip(0, 1)
        odds = np.maximum((1 - cohort) @ true, 1e-9) / np.maximum(cohort @ (seen - true), 1e-9)
        slope = (odds - odds.mean()) @ level / (np.square(odds - odds.mean()).sum() + 1e-12)
        left = odds * np.clip(slope, 0, np.min((level + np.sqrt(variance)) / odds))
        shares, before = ((level - left) / (1 - np.minimum(left, 0.5))).clip(0), shares
        if np.abs(shares - before).max() < 1e-5:
            break
    # Empirical Bayes: differences that the floors' own noise explains are dropped.
    differ = (
        chdtrc(len(level) - 1, np.sum((shares - np.average(shares, weights=1 / variance)) ** 2 / variance))
        < SIGNIFICANT
    )
    between = max(shares.var(ddof=1) - np.median(variance), 0) * differ
    shares = shares.mean() + (shares - shares.mean()) * between / (between + variance)
    escaped[known] = shares - shares.min()
    return escaped


def evened(methylated: np.ndarray, total: np.ndarray, escaped: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the methylated and the total counts as if all samples had the mean conversion.

    The map is linear, so that differences between samples are unbiased at any depth, and a count may be negative.
    A worse library is noisier than its mapped level says, by its odds over the mean's, so its reads count less.
    """
    if np.ptp(escaped) == 0:
        return methylated, total
    mean = escaped.mean()
    counts = total - (total - methylated) * (stretch := (1 - mean) / (1 - escaped))
    # Lifting a whole site changes no difference, and gives it the variance that the escaped cytosines have.
    pooled = (counts.sum(axis=1) / np.maximum(total.sum(axis=1), 1e-300))[:, None]
    lifted = np.maximum(pooled, mean - escaped.min())
    noise = np.maximum(1 + (stretch - 1) / lifted, 1)
    return (counts + total * (lifted - pooled)) / noise, total / noise
