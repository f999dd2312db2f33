"""The score test of adding "is in the set" to the regression of being called, for many sets at once."""

from __future__ import annotations

import numpy as np
from scipy import fft, sparse
from scipy.special import betainc

from .background import information

MIN_BINS, MAX_BINS = 100, 2000
"""The genome is cut into one bin for each call, within these bounds."""


def score_sets(
    members: sparse.csr_array, called: np.ndarray, chance: np.ndarray, basis: np.ndarray, place: np.ndarray
) -> dict[str, np.ndarray]:
    """Return each set's observed and expected calls, their ratio, and the p-value of so many or more.

    `members` is (sets, candidates). Candidates are ordered along the genome by `place`.
    """
    residual, weight = called - chance, chance * (1 - chance)
    shared = members @ (basis * weight[:, None])
    # The part of each set that the traits predict, which the regression has already used.
    predicted = np.linalg.solve(information(basis, chance), shared.T).T
    in_set = members @ weight
    variance = np.maximum(in_set - (predicted * shared).sum(axis=1), 1e-12)
    effect = _design_effect(members, residual, basis, predicted, _bins(place, weight, called.sum()))
    mean_chance = members @ (weight * chance) / np.maximum(in_set, 1e-300)
    skew = (1 - 2 * mean_chance) * (1 - 2 * in_set / weight.sum())
    pvalue = _binomial_tail(members @ residual / effect, variance / effect, skew)

    # Mantel and Haenszel's ratio, with each candidate as a stratum.
    observed, calls, controls = (members @ x for x in (1.0 * called, called * (1 - chance), ~called * chance))
    scale = np.divide(observed, calls, out=np.full(len(calls), 1 / (1 - chance[called]).mean()), where=calls > 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        fold = calls / controls
    return {
        "observed": observed.round().astype(np.int64),
        "expected": scale * controls,
        "fold": fold,
        "pvalue": np.where(observed > 0, pvalue, 1),
    }


def _bins(place: np.ndarray, weight: np.ndarray, n_calls: int) -> np.ndarray:
    """Cut the candidates into consecutive bins that expect as many calls. Those at one place stay together."""
    tie = np.unique(place, return_inverse=True)[1]
    mass = np.bincount(tie, weight) / weight.sum()
    return ((mass.cumsum() - mass / 2) * np.clip(n_calls, MIN_BINS, MAX_BINS)).astype(np.int64)[tie]


def _design_effect(
    members: sparse.csr_array, residual: np.ndarray, basis: np.ndarray, predicted: np.ndarray, bins: np.ndarray
) -> np.ndarray:
    """Return how many times as much each score varies as it would if neighbours were independent, and at least 1.

    Calls that lie together hit a wide region or a long gene together, and are then one piece of evidence. That reaches
    no further than the calls cluster: beyond, a set that is enriched in one part of the genome would pay for it.
    """
    by_bin = sparse.csr_array((residual, (np.arange(len(bins)), bins)), (len(bins), max(bins.max() + 1, MIN_BINS)))
    series = (members @ by_bin).toarray() - predicted @ (by_bin.T @ basis).T
    weighted = basis * residual[:, None] ** 2
    squares = members @ residual**2 + (predicted * (predicted @ (basis.T @ weighted) - 2 * (members @ weighted))).sum(1)
    reach = np.count_nonzero(initial_sequence(by_bin.sum(axis=0)[None])[0, 1:])
    return np.maximum(initial_sequence(series)[:, : reach + 1].sum(axis=1) / np.maximum(squares, 1e-12), 1)


def initial_sequence(series: np.ndarray) -> np.ndarray:
    """Return terms that add up to the variance of each row's sum, by Geyer's (1992) initial positive sequence.

    Each is twice the autocovariances at two neighbouring lags, and 0 from the first that is not positive.
    """
    length = series.shape[1]
    padded = fft.next_fast_len(2 * length, real=True)
    power = np.abs(fft.rfft(series - series.mean(axis=1, keepdims=True), padded)) ** 2
    products = fft.irfft(power, padded)[:, : length - length % 2]
    pairs = products[:, ::2] + products[:, 1::2]
    terms = 2 * pairs * np.logical_and.accumulate(pairs > 0, axis=1)
    terms[:, 0] -= products[:, 0]
    return terms


def _binomial_tail(excess: np.ndarray, variance: np.ndarray, skew: np.ndarray) -> np.ndarray:
    """Return the chance of lying `excess` or more above the mean, for a binomial count with a given `variance`.

    `skew` is its third cumulant over its variance. With equal chances this is close to Fisher's exact test.
    """
    # The count must be able to reach what was seen.
    share = np.minimum((1 - skew) / 2, variance / np.maximum(excess, 1e-300)).clip(1e-9, 0.5)
    n = variance / (share * (1 - share))
    count = (n * share + excess).clip(1e-12, n)
    return betainc(count, n - count + 1, share)
