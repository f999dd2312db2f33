"""Shuffle what a fit tested, for `tl.null_check`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

import numpy as np
import pandas as pd

from .._core.log import silenced
from .._core.observations import Observations
from .._stats import exchange

Design = TypeVar("Design")
MAX_ATTEMPTS = 300
"""After so many draws in a row that bring nothing new, all shuffles are taken to have been seen."""


class Shuffles:
    """The ways in which some observations can be rearranged so that nothing is to be found."""

    def __init__(self, observations: Observations, tested: Sequence[str], what: str | None) -> None:
        """Choose what to shuffle. `tested` names the variables whose effect the fit tests, if any."""
        self.observations, self.donor = observations, observations.donor_codes
        has_labels = bool(tested) or observations.fates is not None
        self.what = what or ("labels" if has_labels else "pseudotime")
        if self.what == "labels" and not has_labels:
            raise ValueError("The fit has one group, so there are no labels to shuffle.")
        if self.what == "pseudotime" and observations.time is None:
            raise ValueError("The fit has no pseudotime to shuffle.")
        if self.what == "pseudotime" and observations.fates is not None:
            raise ValueError("The fit has lineages, whose fates go with time. Shuffle the labels.")
        # Of an interaction, the variable that varies least within donors.
        self.key = min(tested, key=self._n_units) if tested and self.what == "labels" else None

    def draw(
        self, n: int, design_of: Callable[[Observations], Design], rng: np.random.Generator
    ) -> tuple[list[Design], float]:
        """Return up to `n` distinct shuffles that `design_of` does not refuse, and the number that exist."""
        designs: list[Design] = []
        seen, n_failed = {self._identity(self.observations)}, 0
        while len(designs) < n and n_failed < MAX_ATTEMPTS:
            shuffled, n_failed = self._shuffled(rng), n_failed + 1
            if (identity := self._identity(shuffled)) not in seen:
                seen.add(identity)
                with suppress(ValueError), silenced():
                    designs.append(design_of(shuffled))
                    n_failed = 0
        if not designs:
            raise ValueError(
                f"Shuffling the {self.what} needs more replicates: every shuffle only renames the true groups, is "
                "confounded with covariates, or leaves groups that cannot be compared."
            )
        return designs, len(designs) if len(designs) < n else max(self._count(), n)

    def _shuffled(self, rng: np.random.Generator) -> Observations:
        found = self.observations
        if self.key is not None:
            variable, values = found.variables[self.key], self._values(found, self.key)
            values = exchange.shuffled_values(values, self.donor, rng)
            is_number = isinstance(variable, np.ndarray)
            return found.with_variable(
                self.key, values if is_number else pd.Categorical.from_codes(values, dtype=variable.dtype)
            )
        assert found.time is not None
        if found.fates is not None:
            return replace(found, fates=found.fates.iloc[exchange.at_one_time(found.time, rng)])
        return replace(found, time=exchange.shuffled_times(found.time, self.donor, rng))

    def _identity(self, found: Observations) -> bytes:
        if self.key is None:
            return np.asarray(found.time if found.fates is None else found.fates).tobytes()
        values = self._values(found, self.key)
        return exchange.partition(values) if self._are_labels(self.key) else values.tobytes()

    def _count(self) -> float:
        found = self.observations
        if self.key is not None:
            values = self._values(found, self.key)
            return exchange.count_shuffles(values, self.donor, are_labels=self._are_labels(self.key))
        assert found.time is not None
        return np.inf if found.fates is not None else exchange.count_shuffles(found.time, self.donor, are_labels=False)

    def _are_labels(self, key: str) -> bool:
        variable = self.observations.variables[key]
        return isinstance(variable, pd.Categorical) or len(np.unique(variable)) == 2

    def _n_units(self, key: str) -> int:
        values = self._values(self.observations, key)
        return len(values) if self.donor is None else len(set(zip(self.donor, values, strict=True)))

    @staticmethod
    def _values(found: Observations, key: str) -> np.ndarray:
        variable = found.variables[key]
        return variable if isinstance(variable, np.ndarray) else variable.codes
