"""Tell the sexes of mammals apart, by reads on Y, by the inactive X, or by the depth of X."""

from typing import NamedTuple

import numpy as np

LEAST_WINDOWS = 5
INACTIVE_X = 1.25
"""One X of two is silenced, which pulls X's levels towards a half: p (1 − p) is this many times the autosomes'."""
READ_Y = 0.15
"""The depth of Y, over that of the autosomes, which stray reads alone do not reach."""


class Sexes(NamedTuple):
    """The evidence, relative to each sample's autosomes. It is NaN for a chromosome that the data lacks."""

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
            return np.array([reads.sum(axis=0) / n_sites[windows].sum(), halfness / np.where(count, count, np.nan)])

        autosomes = measure(~np.isin(chromosome, ["X", "Y", "MT"]))
        x, y = (measure(chromosome == name) / np.where(autosomes > 0, autosomes, np.nan) for name in "XY")
        return cls(x[0], y[0], x[1])

    def is_female(self) -> np.ndarray:
        """Return 1 for females, 0 for males and NaN for unknown, by the first evidence that splits the cohort."""
        for values, least_ratio in ((1 / (self.y_depth + 0.03), 3.0), (self.x_halfness, 1.15), (self.x_depth, 1.4)):
            if (split := _split(np.log(values + 1e-9), np.log(least_ratio))) is not None:
                return split
        # All are of one sex, then.
        known = ~np.isnan(self.x_depth) | ~np.isnan(self.y_depth)
        halfness, y_depth = (np.median(x[known]) if known.any() else np.nan for x in (self.x_halfness, self.y_depth))
        sex = 1.0 if y_depth < READ_Y or halfness > INACTIVE_X else 0.0 if y_depth > READ_Y else np.nan
        return np.where(known, sex, np.nan)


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
