"""Derive a contrast's differences, intervals and calls from a stored fit."""

from __future__ import annotations

from dataclasses import dataclass, field
from numbers import Real

import numpy as np
import pandas as pd
from scipy.special import expit

from .._dmcfb.model.intervals import critical_value, difference_interval
from .._dmcfb.stored import NOT_SELECTED, OK, DmcfbFit
from .._genome.stored import directions
from .._stats.multiplicity import two_sided


def check_alpha(alpha: float) -> None:
    """Refuse anything but the tail probability of an interval."""
    if not (isinstance(alpha, Real) and 0 < alpha < 1):
        raise ValueError(f"alpha must lie between 0 and 1, as in 0.05 for a 95% interval, not {alpha!r}.")


@dataclass(frozen=True)
class Contrast:
    """One contrast at some features."""

    fit: DmcfbFit
    number: int
    positions: np.ndarray | slice = field(default_factory=lambda: slice(None))
    sign: int = 1
    """-1 turns the contrast round."""
    label: str | None = None
    """The name of a turned contrast."""

    def _own(self, name: str) -> np.ndarray:
        return self.fit.varm(name, self.positions)[:, self.number].astype(float)

    def _both(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        values, (group, reference) = self.fit.varm(name, self.positions), self.fit.pairs[self.number][:: self.sign]
        return values[:, group].astype(float), values[:, reference].astype(float)

    @property
    def _is_interaction(self) -> bool:
        return bool(np.count_nonzero(self.fit.weights[self.number]) > 2)

    @property
    def _per_unit(self) -> float:
        return float(self.fit.weights[self.number].max())

    def tested(self) -> np.ndarray:
        """Whether each site was tested."""
        return ~np.isnan(self._own("z"))

    def difference(self) -> np.ndarray:
        """Return the effect in methylation units."""
        return self.sign * self.fit.difference(self.number, self.positions)

    def qvalue(self) -> np.ndarray:
        """Return the q-values."""
        return 10 ** self._own("log10_qvalue")

    def credible(self, alpha: float) -> np.ndarray:
        """Whether the site was tested, and its 1 − `alpha` interval excludes 0."""
        effect = self.difference() / self._per_unit if self._is_interaction else np.subtract(*self._both("logit"))
        return self.tested() & (np.abs(effect) > critical_value(alpha) * self._own("contrast_sd"))

    def interval(self, alpha: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the difference's interval."""
        if self._is_interaction:
            difference, half = self.difference(), critical_value(alpha) * self._own("contrast_sd") * self._per_unit
            return difference - half, difference + half
        lower, upper = difference_interval(self._both("logit"), self._both("logit_sd"), self._own("contrast_sd"), alpha)
        return lower * self._per_unit, upper * self._per_unit

    def table(self, alpha: float) -> pd.DataFrame:
        """Return the rows that `get.dmc_table` describes."""
        logits, z, difference = self._both("logit"), self.sign * self._own("z"), self.difference()
        lower, upper = self.interval(alpha)
        status = np.select([~np.isnan(z), ~np.isnan(difference)], [0, 1], 2)
        labels = list(dict.fromkeys([*self.fit.contrasts, self.label or self.fit.contrasts[self.number]]))
        return self.fit.locations(self.positions).assign(
            contrast=pd.Categorical.from_codes(
                np.full(len(z), self.number if self.sign > 0 else len(labels) - 1), labels
            ),
            level=expit(logits[0]),
            reference_level=expit(logits[1]),
            difference=difference,
            lower=lower,
            upper=upper,
            direction=directions(difference),
            credible=self.credible(alpha),
            z=z,
            pvalue=two_sided(z),
            qvalue=self.qvalue(),
            status=pd.Categorical.from_codes(status, [OK, "imputed", NOT_SELECTED]),
        )
