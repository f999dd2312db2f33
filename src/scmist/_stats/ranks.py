"""Ranks, without the half second that it takes to import scipy.stats."""

import numpy as np


def midranks(values: np.ndarray) -> np.ndarray:
    """Return ranks from 1. Ties share the mean of theirs."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[which]
