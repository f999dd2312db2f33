"""Find and test regions in a track of z-scores, against tracks that hold no group effect.

Arrays cover the fitted sites in the order of the genome. `z` is NaN at untested sites, and `null` is
(sites, tracks), in units of `NULL_UNIT`.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from .._stats.multiplicity import against_null, two_sided

NULL_UNIT = 1 / 16
"""Null z-scores are kept as 8-bit multiples of this."""
ENTRIES_AT_ONCE = 2**22


class Regions(NamedTuple):
    """Runs of sites from `first` up to but without `stop`."""

    first: np.ndarray
    stop: np.ndarray
    score: np.ndarray
    """For a search, the summed excess of z over the threshold, per root of the sites. Otherwise the mean of z."""
    pvalue: np.ndarray


class _Beyond(NamedTuple):
    """The places at which some tracks pass the threshold, track after track."""

    track: np.ndarray
    site: np.ndarray
    value: np.ndarray


class Search:
    """Finds runs of z beyond ±`threshold`.

    A run may pass over `max_untested` sites in a row, but its tested sites lie at most `max_gap` apart.
    The same search in the null tracks tells how many runs of each score a genome without differences would hold.
    """

    def __init__(
        self, null: np.ndarray, gaps: np.ndarray, *, threshold: float, min_sites: int, max_gap: int, max_untested: int
    ) -> None:
        self.threshold, self.min_sites, self.max_gap, self.max_untested = threshold, min_sites, max_gap, max_untested
        self.position, self.n_tracks = np.cumsum(np.minimum(gaps, max_gap + 1)), null.shape[1]
        at_once = max(ENTRIES_AT_ONCE // len(gaps), 1)
        self.null = [self._beyond(null[:, k : k + at_once].T, NULL_UNIT) for k in range(0, self.n_tracks, at_once)]

    def find(self, z: np.ndarray) -> tuple[Regions, np.ndarray, np.ndarray]:
        """Return the runs, their q-values, and the absolute scores of all runs in the null tracks."""
        tested = ~np.isnan(z)
        rank = np.cumsum(tested)
        first, stop, score = self._runs(self._beyond(z[None], 1.0), tested, rank)
        null_scores = np.abs(np.concatenate([self._runs(part, tested, rank)[2] for part in self.null]))
        pvalue, qvalue = against_null(np.abs(score), null_scores, self.n_tracks)
        return Regions(first, stop, score, pvalue), qvalue, null_scores

    def without_lone_sites(self, z: np.ndarray, alone: np.ndarray) -> np.ndarray:
        """Return z such that sites with a test of their own neither make a region by themselves nor break one.

        Each counts only as far as a run of `min_sites` sites around it bears it out, and otherwise as untested.
        """
        tested, z = ~np.isnan(z), z.copy()
        values, lone = z[tested], alone[tested]
        if lone.any():
            options = {"size": self.min_sites, "mode": "constant"}
            high, low = (ndimage.grey_opening(sign * values, **options)[lone] for sign in (1, -1))
            values[lone] = np.select([high > self.threshold, low > self.threshold], [high, -low], np.nan)
            z[tested] = values
        return z

    def _beyond(self, tracks: np.ndarray, unit: float) -> _Beyond:
        track, site = np.divmod(np.flatnonzero(np.abs(tracks) > self.threshold / unit), tracks.shape[1])
        return _Beyond(track.astype(np.int16), site, tracks[track, site] * np.float32(unit))

    def _runs(self, beyond: _Beyond, tested: np.ndarray, rank: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        kept = tested[beyond.site]
        track, sites, high = beyond.track[kept], beyond.site[kept], beyond.value[kept].astype(float)
        joined = (np.diff(rank[sites]) == 1) & (np.diff(sites) <= self.max_untested + 1) & (np.diff(track) == 0)
        joined &= (np.diff(self.position[sites]) <= self.max_gap) & (np.diff(np.sign(high)) == 0)
        starts = np.flatnonzero(np.append(True, ~joined)[: len(sites)])
        lengths = np.diff(starts, append=len(sites))
        # Neighbouring z-scores repeat one another, so a plain sum would favour long, weak runs over short, clear ones.
        scores = np.add.reduceat(high - np.copysign(self.threshold, high), starts) / np.sqrt(lengths)
        long = lengths >= self.min_sites
        return sites[starts][long], sites[starts + lengths - 1][long] + 1, scores[long]


def best_without_overlap(first: np.ndarray, stop: np.ndarray, score: np.ndarray) -> np.ndarray:
    """Return, in the order of the genome, the regions that overlap no better one that is kept."""
    taken, kept = bytearray(int(stop.max(initial=0))), []
    for r in np.argsort(-score, kind="stable").tolist():
        if taken.find(1, first[r], stop[r]) < 0:
            taken[first[r] : stop[r]] = b"\1" * int(stop[r] - first[r])
            kept.append(r)
    return np.array(sorted(kept, key=first.__getitem__), dtype=np.int64)


def evaluate(z: np.ndarray, null: np.ndarray, first: np.ndarray, stop: np.ndarray) -> Regions:
    """Test the mean z-score of each given region. Those without a tested site get NaN.

    Its null variance is that of the null tracks in the region itself or, if larger, in any run of as many sites.
    """
    tested = ~np.isnan(z)
    rank = np.append(0, np.cumsum(tested))
    low, high = rank[first], rank[stop]
    sizes = np.maximum(high - low, 1)
    size_class = np.log2(sizes).astype(int)
    own, typical = np.zeros(len(first)), np.zeros(size_class.max() + 1)
    for track in null.T:
        sums = np.append(0, np.cumsum(track[tested], dtype=np.int64)) * NULL_UNIT
        own += ((sums[high] - sums[low]) / sizes) ** 2 / null.shape[1]
        for c in np.unique(size_class) if tested.any() else ():
            typical[c] += np.mean((np.diff(sums[:: 2**c]) / 2**c) ** 2) / null.shape[1]
    score = region_means(z, tested, first, stop)
    return Regions(first, stop, score, two_sided(score / np.sqrt(np.maximum(own, typical[size_class]) + 1e-12)))


def region_means(values: np.ndarray, tested: np.ndarray, first: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """Return the mean of `values` over each region's tested sites, or NaN if it has none."""
    sums = np.append(0, np.cumsum(np.where(tested, values, 0), dtype=np.float64))
    counts = region_counts(tested, first, stop)
    return np.divide(sums[stop] - sums[first], counts, out=np.full(len(first), np.nan), where=counts > 0)


def region_counts(flags: np.ndarray, first: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """Return the number of flagged sites in each region."""
    counts = np.append(0, np.cumsum(flags))
    return counts[stop] - counts[first]
