"""What may be shuffled, and how many distinct shuffles there are.

Observations of one donor are not exchangeable with another's. So a variable's part between donors moves with whole
donors, and the rest moves within each. `donor` numbers the donors from 0, and is None for independent observations.
"""

from collections import Counter
from collections.abc import Iterable
from math import lgamma

import numpy as np
from scipy.linalg import hadamard

N_TIME_WINDOWS = 40
MAX_OVERLAP = 0.7
"""A null design that shares more of its variance with the real one, or with an earlier null, is no further null."""
MAX_MISSES = 200
"""So many such draws in a row show that no further null is left."""


def within(strata: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a random permutation under which every observation stays in its stratum."""
    permutation = np.empty(len(strata), dtype=np.int64)
    permutation[np.argsort(strata, kind="stable")] = np.lexsort([rng.random(len(strata)), strata])
    return permutation


def at_one_time(time: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a permutation among cells at about one time, which keeps a trunk and its branches where they are."""
    return within((np.searchsorted(np.sort(time), time) + 1) * N_TIME_WINDOWS // (len(time) + 1), rng)


def shuffled_values(values: np.ndarray, donor: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    """Shuffle labels, or a variable of samples.

    A donor's observations that share a value stay together as a *unit*. Donors with as many units swap their values,
    and deal them out to their units at random.
    """
    owner, value, unit = _units(values, donor)
    sizes = np.bincount(owner)
    first = np.cumsum(sizes) - sizes
    return value[first[within(sizes, rng)][owner] + within(owner, rng) - first[owner]][unit]


def count_shuffles(values: np.ndarray, donor: np.ndarray | None, *, are_labels: bool) -> float:
    """Return how many results of `shuffled_values` differ from the truth and each other. Renamed labels do not."""
    owner, value, _ = _units(values, donor)
    held = [tuple(own.tolist()) for own in np.split(value, np.cumsum(np.bincount(owner))[:-1])]
    log_count = _log_factorials(Counter(map(len, held)).values()) - _log_factorials(Counter(held).values())
    log_count += _log_factorials(map(len, held))
    if are_labels:
        # Labels that are held equally often, by donors of each size, can trade names.
        sizes = np.bincount(owner)[owner]
        log_count -= _log_factorials(Counter(np.sort(sizes[value == v]).tobytes() for v in np.unique(value)).values())
    with np.errstate(over="ignore"):
        return float(np.rint(np.exp(log_count)) - 1)


def partition(labels: np.ndarray) -> bytes:
    """Return what labels have in common with any renaming of them."""
    _, first, which = np.unique(labels, return_index=True, return_inverse=True)
    return first[which].tobytes()


def shuffled_times(time: np.ndarray, donor: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    """Shuffle cells' times. Each donor takes another's spread of times, which breaks a trend between them too."""
    if donor is None:
        return rng.permutation(time)
    members, shuffled = [np.flatnonzero(donor == each) for each in range(donor.max() + 1)], np.empty_like(time)
    for own, other in zip(members, rng.permutation(len(members)), strict=True):
        quantiles = (rng.permutation(len(own)) + 0.5) / len(own)
        shuffled[own] = np.quantile(time[members[other]], quantiles, method="inverted_cdf")
    return shuffled


def shuffled_columns(columns: np.ndarray, donor: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Shuffle the columns of a design: the donors' means among the donors, and the rest within each."""
    means = donor_means(columns, donor)
    return (columns - means[donor])[within(donor, rng)] + rng.permutation(means)[donor]


def reversal_signs(share: np.ndarray, n: int) -> np.ndarray:
    """Return (n, donors) signs, each row far from all of one sign. Donors hold a `share` of a design's variance.

    Each donor gets a column of a Hadamard matrix of n + 1 rows, as in balanced repeated replication (McCarthy 1969).
    With the real design the rows form a group, so all are exchangeable, and none is drawn by chance.
    """
    columns, signs = hadamard(n + 1)[1:], np.zeros((n, len(share)))
    for donor in np.argsort(-share, kind="stable"):
        overlap = (signs @ share)[:, None] + share[donor] * columns
        signs[:, donor] = columns[:, (overlap**8).sum(axis=0).argmin()]
    return signs


def distinct_designs(real: np.ndarray, draws: Iterable[np.ndarray], weight: np.ndarray, n: int) -> list[np.ndarray]:
    """Return up to `n` draws whose first columns are unlike that of `real` and of each other, under the `weight`s.

    All designs are centred. One that has no variance left is passed over.
    """
    variance, firsts = weight @ real[:, 0] ** 2, np.empty((n + 1, len(real)), np.float32)
    firsts[0], misses = real[:, 0], 0
    designs: list[np.ndarray] = []
    for null in draws:
        own = weight @ null[:, 0] ** 2
        shared = np.square(firsts[: len(designs) + 1] @ (weight * null[:, 0]).astype(np.float32)).max()
        misses += 1
        if own > variance / 2 and shared < MAX_OVERLAP * own * variance:
            designs.append(null)
            firsts[len(designs)], misses = null[:, 0], 0
        if len(designs) == n or misses == MAX_MISSES:
            break
    return designs


def donor_means(columns: np.ndarray, donor: np.ndarray) -> np.ndarray:
    """Return (donors, columns)."""
    return np.column_stack([np.bincount(donor, column) for column in columns.T]) / np.bincount(donor)[:, None]


def _units(values: np.ndarray, donor: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each unit's donor, ascending, and its value; and each observation's unit."""
    donor = np.arange(len(values)) if donor is None else donor
    pairs = np.column_stack([donor, np.unique(values, return_inverse=True)[1]])
    _, first, unit = np.unique(pairs, axis=0, return_index=True, return_inverse=True)
    return donor[first], values[first], unit.ravel()


def _log_factorials(counts: Iterable[int]) -> float:
    return sum(lgamma(count + 1) for count in counts)
