"""Turn the terms of a design into the groups that a fit reports and the contrasts that it tests.

Every tested term becomes groups: a factor's levels, a low and a high value of a continuous variable, or the
combinations of an interaction. A contrast is then a weighted sum of the groups' methylation levels.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from itertools import product
from math import prod

import numpy as np
import pandas as pd

from .._core.design import Term, Variable, refuse_confounding, term_matrices, varying
from .._core.text import listing
from .model.cohort import Cohort, contrast_pairs, pair_signs

MAX_TERMS = 50
"""The work grows with the cube of the number of curves."""


@dataclass(frozen=True)
class Groups:
    """The groups of one variable, or of a term."""

    labels: list[str]
    contrasts: list[str]
    weights: np.ndarray
    """(contrasts, groups)."""
    codes: np.ndarray
    """Each sample's group."""


@dataclass(frozen=True)
class Formula:
    """A design's terms, and the values of its variables for the fitted samples."""

    terms: list[Term]
    tested: Term
    variables: dict[str, Variable]

    @classmethod
    def of(cls, terms: list[Term], tested: Term, variables: dict[str, Variable]) -> Formula:
        """Leave out the covariates that never vary, and refuse a design that is too large."""
        for name in tested:
            if len(found := pd.unique(variables[name])) < 2:
                raise ValueError(
                    f"obs[{name!r}] needs at least two groups or values to compare, but has {listing(found) or 'none'}."
                )
        variables = varying(variables)
        terms = [term for term in terms if set(term) <= set(variables)]
        formula = cls(terms, tested, {name: x for name, x in variables.items() if any(name in term for term in terms)})
        formula._refuse_size(max(prod(formula._n_groups(name) for name in term) for term in terms))
        return formula

    def groups(self) -> Groups:
        """Return the groups of the tested term."""
        parts = [_groups_of(name, self.variables[name]) for name in self.tested]
        if len(parts) == 1:
            return parts[0]
        return Groups(
            [", ".join(labels) for labels in product(*(part.labels for part in parts))],
            [":".join(f"({name})" for name in names) for names in product(*(part.contrasts for part in parts))],
            reduce(np.kron, [part.weights for part in parts]),
            np.ravel_multi_index([part.codes for part in parts], [len(part.labels) for part in parts]),
        )

    def cohort(self, subjects: np.ndarray) -> Cohort:
        """Return the design matrix, and each group's row: the mean of all samples' rows, were they in that group."""
        groups, n_samples = self.groups(), len(subjects)
        places = np.unravel_index(np.arange(len(groups.labels)), [self._n_groups(name) for name in self.tested])
        stacked: dict[str, Variable] = {}
        for name, variable in self.variables.items():
            own = variable if isinstance(variable, np.ndarray) else variable.codes
            if name in self.tested:
                values = np.append(own, _group_values(variable)[places[self.tested.index(name)]].repeat(n_samples))
            else:
                values = np.tile(own, len(groups.labels) + 1)
            is_number = isinstance(variable, np.ndarray)
            stacked[name] = values / own.std() if is_number else pd.Categorical.from_codes(values, dtype=variable.dtype)
        blocks = dict(zip(self.terms, term_matrices(self.terms, stacked), strict=True))
        rows = np.hstack(list(blocks.values())).reshape(len(groups.labels) + 1, n_samples, -1)
        self._refuse_size(rows.shape[2] + 1)
        self._refuse_confounding({term: block[:n_samples] for term, block in blocks.items()})
        return Cohort.of(rows[0], rows[1:].mean(axis=1), np.sign(groups.weights), groups.codes, subjects)

    def _n_groups(self, name: str) -> int:
        return len(_group_values(self.variables[name]))

    def _refuse_size(self, n_terms: int) -> None:
        if n_terms > MAX_TERMS:
            raise ValueError(
                f"The design of {listing(self.variables)} needs {n_terms:,} curves or more, and the limit is "
                f"{MAX_TERMS}. Pass patients or donors as sample_key, merge categories, or compare some groups at a "
                "time with mask_obs."
            )

    def _refuse_confounding(self, blocks: dict[Term, np.ndarray]) -> None:
        known: dict[str, np.ndarray] = {}
        for term in sorted(blocks, key=lambda term: (len(term), not set(term) <= set(self.tested))):
            if len(term) > 1:
                self._refuse_empty_combinations(term)
            refuse_confounding(":".join(term), blocks[term], known)
            known[":".join(term)] = blocks[term]

    def _refuse_empty_combinations(self, term: Term) -> None:
        factors = [x for name in term if isinstance(x := self.variables[name], pd.Categorical)]
        if empty := sorted(set(product(*(x.categories for x in factors))) - set(zip(*factors, strict=True)) - {()}):
            raise ValueError(
                f"The interaction {':'.join(term)!r} needs samples in every combination, but none is in "
                f"{listing(', '.join(labels) for labels in empty)}. Merge categories, or leave some out with mask_obs."
            )


def _group_values(variable: Variable) -> np.ndarray:
    """Return a factor's codes, or the values one standard deviation below and above a continuous variable's mean."""
    if not isinstance(variable, np.ndarray):
        return np.arange(len(variable.categories))
    distinct = np.unique(variable)
    if len(distinct) == 2:
        return distinct
    return np.clip(variable.mean() + np.array([-1, 1]) * variable.std(), distinct[0], distinct[-1])


def _groups_of(name: str, variable: Variable) -> Groups:
    if isinstance(variable, np.ndarray):
        low, high = _group_values(variable)
        digits = 3 + max(int(np.log10(max(abs(low), abs(high)) / (high - low))), 0)
        labels = [f"{name} = {value:.{digits}g}" for value in (low, high)]
        return Groups(labels, [name], pair_signs(2) / (high - low), (variable > (low + high) / 2).astype(np.int64))
    labels = list(variable.categories)
    contrasts = [f"{labels[a]} vs {labels[b]}" for a, b in contrast_pairs(len(labels))]
    return Groups(labels, contrasts, pair_signs(len(labels)), variable.codes.astype(np.int64))
