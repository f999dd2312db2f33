"""Turn the terms of a design into its matrix."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import product
from math import prod

import numpy as np
import pandas as pd

from .._core.design import Term, Variable, indicators, refuse_confounding, term_matrices, varying
from .._core.text import listing
from .contrasts import REST, Groups, Weighted, group_values, groups_of, nesting
from .model.cohort import Cohort

MAX_TERMS = 50
"""The work grows with the cube of the number of curves."""


@dataclass(frozen=True)
class Hypothesis:
    """The terms that are tested, and how their groups are compared."""

    terms: list[Term]
    against_rest: bool = False
    weighted: Weighted | None = None

    @property
    def names(self) -> Term:
        """The variables of the terms."""
        return tuple(dict.fromkeys(name for term in self.terms for name in term))


@dataclass(frozen=True)
class Formula:
    """A design's terms, and the values of its variables for the fitted samples."""

    terms: list[Term]
    hypothesis: Hypothesis
    variables: dict[str, Variable]

    @classmethod
    def of(cls, terms: list[Term], hypothesis: Hypothesis, variables: dict[str, Variable]) -> Formula:
        """Leave out the covariates that never vary, and refuse a design that is too large."""
        for name in hypothesis.names:
            if len(found := pd.unique(variables[name])) < 2:
                raise ValueError(
                    f"obs[{name!r}] needs at least two groups or values to compare, but has {listing(found) or 'none'}."
                )
        variables = varying(variables)
        terms = [term for term in terms if set(term) <= set(variables)]
        variables = {name: x for name, x in variables.items() if any(name in term for term in terms)}
        formula = cls(terms, hypothesis, variables)
        formula._refuse_size(max(prod(formula._n_groups(name) for name in term) for term in [*terms, formula.tested]))
        return formula

    @property
    def tested(self) -> Term:
        """The variables whose combinations are the groups."""
        return self.hypothesis.names

    @property
    def has_labels(self) -> bool:
        """Whether the groups are made of labels alone, and of no number that has over two values."""
        variables = (self.variables[name] for name in self.tested)
        return all(not isinstance(x, np.ndarray) or len(np.unique(x)) == 2 for x in variables)

    @property
    def compared(self) -> list[Term]:
        """Each tested term, without the factors that it is nested in."""
        nested = [nesting(term, self.terms, self.variables) for term in self.hypothesis.terms]
        pairs = zip(self.hypothesis.terms, nested, strict=True)
        return [tuple(name for name in term if name not in own) or term for term, own in pairs]

    def groups(self) -> Groups:
        """Return the groups and contrasts of the hypothesis."""
        hypothesis = self.hypothesis
        groups = groups_of(hypothesis.terms, self.terms, self.variables)
        if not hypothesis.against_rest and hypothesis.weighted is None:
            return groups
        if len(hypothesis.terms) > 1:
            raise ValueError(f"contrasts and reference={REST!r} compare the groups of one term. Test one at a time.")
        return groups.against_rest() if hypothesis.weighted is None else groups.weighted(hypothesis.weighted)

    def covariates(self) -> np.ndarray:
        """Return (samples, columns) for the variables that are not tested, each by itself."""
        columns = [np.empty((len(self.variables[self.tested[0]]), 0))]
        for name, x in self.variables.items():
            if name not in self.tested:
                columns.append(
                    x[:, None] / x.std() if isinstance(x, np.ndarray) else indicators(x.codes, len(x.categories))
                )
        return np.hstack(columns)

    def cohort(self, subjects: np.ndarray) -> Cohort:
        """Return the design matrix, and each group's row: the mean of all samples' rows, were they in that group."""
        groups, n_samples = self.groups(), len(subjects)
        places = np.unravel_index(np.arange(len(groups.labels)), [self._n_groups(name) for name in self.tested])
        stacked: dict[str, Variable] = {}
        for name, variable in self.variables.items():
            own = variable if isinstance(variable, np.ndarray) else variable.codes
            if name in self.tested:
                values = np.append(own, group_values(variable)[places[self.tested.index(name)]].repeat(n_samples))
            else:
                values = np.tile(own, len(groups.labels) + 1)
            is_number = isinstance(variable, np.ndarray)
            stacked[name] = values / own.std() if is_number else pd.Categorical.from_codes(values, dtype=variable.dtype)
        blocks = dict(zip(self.terms, term_matrices(self.terms, stacked), strict=True))
        rows = np.hstack(list(blocks.values())).reshape(len(groups.labels) + 1, n_samples, -1)
        self._refuse_size(rows.shape[2] + 1)
        self._refuse_confounding({term: block[:n_samples] for term, block in blocks.items()})
        signs = groups.weights / groups.weights.max(axis=1, keepdims=True)
        cohort = Cohort.of(rows[0], rows[1:].mean(axis=1), signs, groups.codes, subjects)
        return replace(cohort, against_rest=self.hypothesis.against_rest)

    def _n_groups(self, name: str) -> int:
        return len(group_values(self.variables[name]))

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
