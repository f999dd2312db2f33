"""Which way a level moves along time."""

import numpy as np


def direction_of(first: np.ndarray, last: np.ndarray, high: np.ndarray, low: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return whether each curve falls, and whether it comes over halfway back. A dip falls, and a peak rises."""
    transient = np.abs(last - first) < (high - low) / 2
    return np.where(transient, first + last > high + low, last < first), transient
