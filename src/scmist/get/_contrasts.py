"""Derive a contrast's differences, intervals and calls from a stored fit."""

from __future__ import annotations

from dataclasses import dataclass, field
from numbers import Real

import numpy as np
import pandas as pd
from scipy.special import expit

from .._dmcfb.model.intervals import critical_value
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
        weights = self.fit.weights[self.number]
        if self.fit.is_pair(self.number):
            logits = self.fit.varm("logit", self.positions)
            effect = logits[:, weights.argmax()].astype(float) - logits[:, weights.argmin()]
        else:
            effect = self.difference() / weights.max()
        return self.tested() & (np.abs(effect) > critical_value(alpha) * self._own("contrast_sd"))

    def table(self, alpha: float) -> pd.DataFrame:
        """Return the rows that `get.dmc_table` describes."""
        z, difference = self.sign * self._own("z"), self.difference()
        sides, counts = self.fit.sides(self.number).turned(self.sign), self.fit.counts(self.positions)
        lower, upper = (self.sign * x for x in self.fit.interval(self.number, self.positions, alpha)[:: self.sign])
        status = np.select([~np.isnan(z), ~np.isnan(difference)], [0, 1], 2)
        labels = list(dict.fromkeys([*self.fit.contrasts, self.label or self.fit.contrasts[self.number]]))
        return self.fit.locations(self.positions).assign(
            contrast=pd.Categorical.from_codes(
                np.full(len(z), self.number if self.sign > 0 else len(labels) - 1), labels
            ),
            **sides.columns(expit(self.fit.varm("logit", self.positions).astype(float))),
            difference=difference,
            lower=lower,
            upper=upper,
            direction=directions(difference),
            credible=self.credible(alpha),
            z=z,
            pvalue=two_sided(z),
            qvalue=self.qvalue(),
            status=pd.Categorical.from_codes(status, [OK, "imputed", NOT_SELECTED]),
            **({} if counts is None else sides.evidence(*counts)),
        )
