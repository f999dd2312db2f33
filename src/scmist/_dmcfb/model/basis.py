"""Cubic B-splines along the genome, and sums over a site's neighbours on the same axis."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from ..._core.jit import inlined, kernel

ORDER = 4
"""The number of basis functions that are not zero at a site."""
LONGEST_STEP = 250
"""Base pairs between two sites beyond which they count as further apart than neighbours."""
REACH = 2.0
"""Knot intervals to each side that a site's window spans."""


@dataclass(frozen=True)
class Basis:
    """Splines with evenly spaced knots, on an axis that counts sites where they are dense and distance elsewhere.

    A segment is a run of sites without a chromosome end or a large gap. No function or window reaches into two
    segments, and a segment of one site has a single function.
    """

    coordinate: np.ndarray
    """Each site's place, in knot intervals."""
    first: np.ndarray
    """The first function that is not zero at each site."""
    values: np.ndarray
    """(sites, ORDER): the value of that function and the next ones."""
    segment: np.ndarray
    """Each site's segment."""

    @classmethod
    def along(cls, gaps: np.ndarray, resolution: int, max_gap: float) -> "Basis":
        """Build the basis from each site's distance to the one before, with `resolution` sites per knot interval."""
        opens = gaps > max_gap
        opens[0] = True
        edges, segment = np.append(np.flatnonzero(opens), len(gaps)), np.cumsum(opens) - 1
        # Whole base pairs add up without rounding, so a segment's basis does not depend on what comes before it.
        travelled = np.cumsum(np.where(opens, 0, np.maximum(gaps, LONGEST_STEP)))
        within = (travelled - travelled[edges[:-1]][segment]) / (LONGEST_STEP * resolution)
        single = np.diff(edges) == 1
        sizes = np.where(single, 1, within[edges[1:] - 1].astype(np.int64) + ORDER)
        origin = (np.cumsum(sizes) - sizes)[segment]
        x = within % 1
        values = np.column_stack([(1 - x) ** 3, 4 + x * x * (3 * x - 6), 1 + 3 * x * (1 + x - x * x), x**3]) / 6
        values[single[segment]] = 1, 0, 0, 0
        return cls(origin + within + REACH * segment, origin + within.astype(np.int64), values, segment)

    def followed_by_single_sites(self, n_sites: int) -> "Basis":
        """Return the basis with further sites at its end, each a segment of its own."""
        steps = np.arange(n_sites)
        return Basis(
            np.append(self.coordinate, self.coordinate[-1] + ORDER * (steps + 1)),
            np.append(self.first, self.n_functions + steps),
            np.vstack([self.values, np.tile([1.0, 0, 0, 0], (n_sites, 1))]),
            np.append(self.segment, self.segment[-1] + 1 + steps),
        )

    @property
    def n_functions(self) -> int:
        """The number of basis functions."""
        return int(self.first[-1]) + ORDER

    @cached_property
    def matrix(self) -> sparse.csr_array:
        """The basis as a matrix of sites by functions."""
        columns = (self.first[:, None] + np.arange(ORDER)).ravel()
        return sparse.csr_array((self.values.ravel(), columns, np.arange(0, len(columns) + 1, ORDER)))

    def function_means(self, values: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """Return the weighted mean of the sites' values under each function, or 0 where there is no weight."""
        transposed = self.matrix.T
        return transposed @ (weight * values) / (transposed @ weight + 1e-300)

    def autoregression(self, correlation: float) -> np.ndarray:
        """Return the precision of coefficients with unit variance that form an AR(1) sequence in each segment.

        Row k holds entries (k, k) and (k, k − 1).
        """
        link = np.full(self.n_functions + 1, correlation)
        link[self.first[np.diff(self.segment, prepend=-1) > 0]] = link[-1] = 0
        innovation = 1 - link**2
        return np.column_stack([1 / innovation[:-1] + link[1:] ** 2 / innovation[1:], -(link / innovation)[:-1]])

    def spans(self, reach: float, sites: np.ndarray | slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """Return the first site less than `reach` knot intervals from each site in its segment, and the last plus 1."""
        place = self.coordinate + reach * self.segment
        return np.searchsorted(place, place[sites] - reach, side="right"), np.searchsorted(place, place[sites] + reach)

    @cached_property
    def middles(self) -> tuple[np.ndarray, np.ndarray]:
        """The middle site of each knot interval, and the interval's number of sites."""
        first = np.flatnonzero(np.diff(self.first, prepend=-1))
        sizes = np.diff(first, append=len(self.first))
        return first + sizes // 2, sizes

    def window_sums(self, values: np.ndarray, power: int = 1) -> np.ndarray:
        """Sum each column over each site's window, weighted by `closeness` or, with `power` 2, by its square."""
        start, stop, weights = self._windows
        sums = np.zeros(values.shape)
        _add_neighbours(start, stop, weights[power - 1], np.ascontiguousarray(values, dtype=float), sums)
        return sums

    @cached_property
    def _windows(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each window's first site, its last plus 1, and its weights and their squares, end to end."""
        start, stop = (ends.view(np.uint64) for ends in self.spans(REACH))
        weights = np.empty((2, int((stop - start).sum())))
        _weigh_windows(self.coordinate, start, stop, weights)
        return start, stop, weights


@inlined
def closeness(distance: float) -> float:
    """Return the weight in a window of a site so many knot intervals from its middle."""
    rest = 1 - abs(distance) / REACH
    return rest * rest


@kernel
def _weigh_windows(coordinate: np.ndarray, start: np.ndarray, stop: np.ndarray, weights: np.ndarray) -> None:
    n = np.uint64(0)
    for t in range(len(start)):
        for s in range(stop[t] - start[t]):
            near = closeness(coordinate[start[t] + s] - coordinate[t])
            weights[0, n + s], weights[1, n + s] = near, near * near
        n += stop[t] - start[t]


@kernel
def _add_neighbours(
    start: np.ndarray, stop: np.ndarray, weights: np.ndarray, values: np.ndarray, sums: np.ndarray
) -> None:
    """Sum few columns one by one, and many by four neighbours at a time, which spares most loads and stores."""
    n = 0
    for t in range(len(start)):
        near = values[start[t] : stop[t]]
        own, n = weights[n : n + len(near)], n + len(near)
        if values.shape[1] < 4:
            for i in range(values.shape[1]):
                total = 0.0
                for s in range(len(near)):
                    total += own[s] * near[s, i]
                sums[t, i] = total
            continue
        for s in range(0, len(near) - 3, 4):
            a, b, c, d = own[s], own[s + 1], own[s + 2], own[s + 3]
            for i in range(values.shape[1]):
                sums[t, i] += a * near[s, i] + b * near[s + 1, i] + c * near[s + 2, i] + d * near[s + 3, i]
        for s in range(len(near) - len(near) % 4, len(near)):
            for i in range(values.shape[1]):
                sums[t, i] += own[s] * near[s, i]
