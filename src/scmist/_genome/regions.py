"""Find and test regions in a track of z-scores, against tracks that hold no group effect.

Arrays cover the fitted sites in the order of the genome. `z` is NaN at untested sites, and `null` is
(sites, tracks), in units of `NULL_UNIT`.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from .._core.jit import inlined, kernel
from .._stats.multiplicity import qvalues, two_sided

NULL_UNIT = 1 / 16
"""Null z-scores are kept as 8-bit multiples of this."""
N_NULL_RUNS = 20_000
"""Runs to draw from the null, or one for every 20 sites if that is more."""
LEAST_BY_CHANCE = 1e-3
"""Added to every number of regions that chance would give, since the null is a model and no more exact than that."""


class Regions(NamedTuple):
    """Runs of sites from `first` up to but without `stop`."""

    first: np.ndarray
    stop: np.ndarray
    score: np.ndarray
    """For a search, the summed excess of z over the threshold, per root of the sites. Otherwise the mean of z."""
    pvalue: np.ndarray


class Search:
    """Finds runs of z beyond ±`threshold`, and tells how many of each score a genome without differences would hold.

    A run may pass over `max_untested` sites in a row, but its tested sites lie at most `max_gap` apart. The null is a
    standard normal process over the `tested` sites, with the correlations that the tracks show.
    """

    def __init__(
        self,
        null: np.ndarray,
        tested: np.ndarray,
        gaps: np.ndarray,
        rng: np.random.Generator,
        *,
        threshold: float,
        min_sites: int,
        max_gap: int,
        max_untested: int,
    ) -> None:
        self.threshold, self.min_sites, self.max_gap, self.max_untested = threshold, min_sites, max_gap, max_untested
        self.position = np.cumsum(np.minimum(gaps, max_gap + 1))
        self.null_score, self.null_site, self.null_weight = self._draw_runs(null, np.flatnonzero(tested), rng)

    def find(self, z: np.ndarray) -> tuple[Regions, np.ndarray]:
        """Return the runs, and their q-values."""
        tested = ~np.isnan(z)
        sites = np.flatnonzero(np.abs(z) > self.threshold)
        high = z[sites].astype(float)
        joined = self._are_near(sites) & (np.diff(np.cumsum(tested)[sites]) == 1) & (np.diff(np.sign(high)) == 0)
        starts = np.flatnonzero(np.append(True, ~joined)[: len(sites)])
        lengths = np.diff(starts, append=len(sites))
        # Neighbouring z-scores repeat one another, so a plain sum would favour long, weak runs over short, clear ones.
        score = np.add.reduceat(high - np.copysign(self.threshold, high), starts) / np.sqrt(lengths)
        long = lengths >= self.min_sites
        pvalue, qvalue = self.judge(np.abs(score[long]), tested)
        return Regions(sites[starts][long], sites[starts + lengths - 1][long] + 1, score[long], pvalue), qvalue

    def judge(self, score: np.ndarray, n_tests: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the p-values and q-values of absolute scores, from a search of `n_tests` contrasts at each site."""
        expected = np.cumsum(np.append(LEAST_BY_CHANCE, self.null_weight * n_tests[self.null_site]))
        by_chance = expected[np.searchsorted(-self.null_score, -score, side="right")]
        pvalue = by_chance / max(expected[-1], 1)
        return pvalue, qvalues(by_chance / max(len(score), 1)).clip(pvalue, 1)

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

    def _are_near(self, sites: np.ndarray) -> np.ndarray:
        return (np.diff(sites) <= self.max_untested + 1) & (np.diff(self.position[sites]) <= self.max_gap)

    def _draw_runs(self, null: np.ndarray, sites: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Return null runs by falling score: that score, a site of each, and how many runs of a genome it stands for.

        This is importance sampling (Naiman and Priebe 2001). Each draw sets one site beyond the threshold, often far
        beyond, and grows the run around it. So high scores are known about as precisely as low ones.
        """
        n_runs = max(N_NULL_RUNS, len(sites) // 20) * (len(sites) > 0)
        origins, excess = np.arange(n_runs) * len(sites) // max(n_runs, 1), rng.standard_exponential(n_runs)
        z, noise = self.threshold + excess, rng.standard_normal((1009, null.shape[1]), dtype=np.float32)
        sums, lengths = excess.copy(), np.ones(n_runs)
        joined = np.concatenate([[False], self._are_near(sites), [False]])
        _grow_runs(null, sites, joined, origins, z, noise, self.threshold, noise[0].copy(), sums, lengths)
        # A run has either sign, and is drawn from any of its sites.
        weight = 2 * np.exp(excess - z**2 / 2) / np.sqrt(2 * np.pi) * len(sites) / (n_runs * lengths)
        score = sums / np.sqrt(lengths)
        kept = np.flatnonzero(lengths >= self.min_sites)
        kept = kept[np.argsort(-score[kept])]
        return score[kept], sites[origins[kept]], weight[kept]


@kernel
def _grow_runs(
    null: np.ndarray,
    sites: np.ndarray,
    joined: np.ndarray,
    origins: np.ndarray,
    z: np.ndarray,
    noise: np.ndarray,
    threshold: float,
    mixture: np.ndarray,
    sums: np.ndarray,
    lengths: np.ndarray,
) -> None:
    """Mix the tracks at random, but such that each origin has its z. Add the excess of the run's other sites."""
    for r in range(len(origins)):
        row, weights = null[sites[origins[r]]], noise[r % len(noise)]
        value, norm = _mixed(row, weights)
        for k in range(len(row)):
            mixture[k] = weights[k] + (z[r] - value) / norm * row[k]
        for way in (-1, 1):
            t = origins[r]
            while joined[t + (way > 0)]:
                t += way
                value, _ = _mixed(null[sites[t]], mixture)
                if value <= threshold:
                    break
                sums[r] += value - threshold
                lengths[r] += 1


@inlined
def _mixed(row: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Return the weighted sum of a site's tracks over their norm, and that norm."""
    total, square = np.float32(0), np.float32(1e-9)
    for k in range(len(row)):
        total += np.float32(row[k]) * weights[k]
        square += np.float32(row[k]) * np.float32(row[k])
    return total / np.sqrt(square), np.sqrt(square)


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
