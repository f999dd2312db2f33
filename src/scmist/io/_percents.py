"""Recover counts from percents, which some callers round and others cut off."""

import numpy as np


def reads_from_percents(percent: np.ndarray, total: np.ndarray, *, usually_cut: bool) -> np.ndarray:
    """Return the methylated reads, by the rule under which more of a file's rows have a whole count.

    Above 100 reads several counts give one whole percent, and the middle one is taken.
    """
    nearest = np.rint(percent * total / 100)
    if (percent != np.floor(percent)).any():
        return nearest.astype(np.int32)
    n = total.astype(float)
    lowest = np.ceil(percent * n / 100)
    misfits_if_rounded = np.count_nonzero(np.abs(100 * nearest - percent * n) > n / 2)
    # Equality fits, since 100 * 0.58 is a little under 58 in floating point.
    misfits_if_cut = np.count_nonzero(100 * lowest > (percent + 1) * n)
    if misfits_if_cut >= misfits_if_rounded + usually_cut:
        return nearest.astype(np.int32)
    highest = np.clip(np.ceil((percent + 1) * n / 100) - 1, lowest, n)
    return np.rint((lowest + highest) / 2).astype(np.int32)
