"""Tell the sexes of mammals apart, by reads on Y, by the inactive X, or by the depth of X."""

from typing import NamedTuple

import numpy as np

LEAST_WINDOWS = 5
INACTIVE_X = 1.25
"""One X of two is silenced, which pulls X's levels towards a half: p (1 − p) is this many times the autosomes'."""
READ_Y = 0.15
"""The depth of Y, over that of the autosomes, which stray reads alone do not reach."""
ONE_X = 0.75
"""The depth of X, over that of the autosomes, halfway between one copy and two."""
LEAST_READS = 50
"""A sample says nothing of a chromosome that would have fewer reads at the depth of its autosomes."""


class Sexes(NamedTuple):
    """The evidence, relative to each sample's autosomes. It is NaN where a chromosome has too little data."""

    x_depth: np.ndarray
    y_depth: np.ndarray
    x_halfness: np.ndarray
    """The mean of p (1 − p)."""

    @classmethod
    def of(cls, methylated: np.ndarray, total: np.ndarray, n_sites: np.ndarray, chromosome: np.ndarray) -> "Sexes":
        """Measure windows of the sex chromosomes against the others."""

        def measure(windows: np.ndarray) -> np.ndarray:
            if windows.sum() < LEAST_WINDOWS:
                return np.full((2, total.shape[1]), np.nan)
            own, reads = methylated[windows], total[windows]
            halfness = (own * (reads - own) / np.maximum(reads * (reads - 1), 1)).sum(axis=0)
            count = (reads > 1).sum(axis=0)
            both = [reads.sum(axis=0) / n_sites[windows].sum(), halfness / np.where(count, count, np.nan)]
            return np.where(depth * n_sites[windows].sum() >= LEAST_READS, both, np.nan)

        is_autosome = ~np.isin(chromosome, ["X", "Y", "MT"])
        depth = total[is_autosome].sum(axis=0) / max(n_sites[is_autosome].sum(), 1)
        autosomes = measure(is_autosome)
        x, y = (measure(chromosome == name) / np.where(autosomes > 0, autosomes, np.nan) for name in "XY")
        return cls(x[0], y[0], x[1])

    def is_female(self) -> np.ndarray:
        """Return 1 for females, 0 for males and NaN for unknown, by the first split that other evidence allows."""
        y_depth, lacks_y = self.y_depth + 0.03, np.isnan(self.y_depth).all()
        # Reads on Y vary by batch, so X must bear them out. Without X, those who have more must have enough.
        split = _split(-np.log(y_depth), np.log(3.0))
        if split is not None:
            male, female = (np.median((self.x_depth * self.x_halfness)[split == sex]) for sex in (0, 1))
            if female > INACTIVE_X * male or (np.isnan(male + female) and self.y_depth[split == 0].min() > READ_Y):
                return split
        # A tumour may gain or lose an X, and its Y stays as it was.
        split = _split(np.log(self.x_depth + 1e-9), np.log(1.4))
        if split is not None:
            male, female = (y_depth[(split == sex) & ~np.isnan(y_depth)] for sex in (0, 1))
            if lacks_y or (len(male) and len(female) and np.median(male) > 1.4 * np.median(female)):
                return split
        # A disease may move the levels of X, so they come last.
        split = _split(np.log(self.x_halfness + 1e-9), np.log(1.15))
        if split is not None and lacks_y and np.median(self.x_depth[split == 1]) > ONE_X:
            return split
        # Otherwise each sample is called only if its own X and Y agree.
        is_male = (self.y_depth > READ_Y) & ~(self.x_depth > ONE_X)
        no_y = np.where(self.x_halfness > INACTIVE_X, ~(self.y_depth > READ_Y), self.y_depth < READ_Y / 3)
        return np.select([is_male, no_y & ~(self.x_depth < ONE_X)], [0.0, 1.0], np.nan)


def _split(values: np.ndarray, least_gap: float) -> np.ndarray | None:
    """Return whether each value lies above the widest gap, if that is wide beside the scatter on either side."""
    ordered = np.sort(values[~np.isnan(values)])
    if len(ordered) < 2:
        return None
    cut = np.diff(ordered).argmax() + 1
    low, high = ordered[:cut], ordered[cut:]
    scatter = np.sqrt((low.var() * len(low) + high.var() * len(high)) / max(len(ordered) - 2, 1))
    if high[0] - low[-1] < least_gap or high.mean() - low.mean() < 5 * scatter:
        return None
    return np.where(np.isnan(values), np.nan, values >= high[0])
