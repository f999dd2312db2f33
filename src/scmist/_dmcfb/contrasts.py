"""The groups that a fit reports, and the contrasts that it tests.

What is tested becomes groups: a factor's levels, a low and a high value of a continuous variable, or the combinations
of several variables. A contrast is then a weighted sum of the groups' methylation levels.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from numbers import Real
from typing import TypeAlias

import numpy as np

from .._core.design import Term, Variable
from .._core.text import listing
from .model.cohort import contrast_pairs, pair_signs

REST, ANY = "rest", "any"
"""The reference that stands for all other groups, and the label of the overall test of several contrasts."""
Weighted: TypeAlias = Mapping[str, Mapping[str, float]]


@dataclass(frozen=True)
class Groups:
    """The groups of one variable, or of several together."""

    labels: list[str]
    codes: np.ndarray
    """Each sample's group."""
    contrasts: list[str]
    weights: np.ndarray
    """(contrasts, groups)."""
    effects: np.ndarray
    """The same. For an interaction, the first of the two effects that it compares, and otherwise 0."""

    def against_rest(self) -> Groups:
        """Set each group against the mean of the others."""
        n = len(self.labels)
        return self._asking([f"{label} vs {REST}" for label in self.labels], (n * np.eye(n) - 1) / (n - 1))

    def weighted(self, contrasts: Weighted) -> Groups:
        """Test the user's own contrasts."""
        example = "{'gut vs brain': {'colon': 0.5, 'ileum': 0.5, 'brain': -1}}"
        if not (
            isinstance(contrasts, Mapping) and contrasts and all(isinstance(x, Mapping) for x in contrasts.values())
        ):
            raise ValueError(f"contrasts must give each contrast's name the weights of its groups, as in {example}.")
        weights = np.zeros((len(contrasts), len(self.labels)))
        for row, (name, given) in zip(weights, contrasts.items(), strict=True):
            if name == ANY:
                raise ValueError(f"{ANY!r} is the label of the overall test. Give the contrast another name.")
            if unknown := [group for group in given if str(group) not in self.labels]:
                raise ValueError(
                    f"Contrast {name!r} names {listing(unknown)}; the groups are {listing(self.labels, 10)}."
                )
            row[[self.labels.index(str(group)) for group in given]] = [
                weight if isinstance(weight, Real) else np.nan for weight in given.values()
            ]
            # A third may be typed as 0.33.
            if not (np.isfinite(row).all() and abs(row.sum()) < 0.011 * row.clip(0).sum()):
                raise ValueError(f"The weights of contrast {name!r} must be numbers that sum to 0, as in {example}.")
            row[row < 0] *= row.clip(0).sum() / -row.clip(max=0).sum()
        return self._asking([str(name) for name in contrasts], weights)

    def _asking(self, contrasts: list[str], weights: np.ndarray) -> Groups:
        return replace(self, contrasts=contrasts, weights=weights, effects=np.zeros(weights.shape))


def group_values(variable: Variable) -> np.ndarray:
    """Return a factor's codes, or the values one standard deviation below and above a continuous variable's mean."""
    if not isinstance(variable, np.ndarray):
        return np.arange(len(variable.categories))
    distinct = np.unique(variable)
    if len(distinct) == 2:
        return distinct
    return np.clip(variable.mean() + np.array([-1, 1]) * variable.std(), distinct[0], distinct[-1])


def nesting(term: Term, terms: list[Term], variables: Mapping[str, Variable]) -> list[str]:
    """Return the factors of a term within each of whose levels it has an effect of its own.

    As in R, that is a factor without which the term is not in the design: ``~ tissue + age:tissue`` has no ``age``.
    """
    present = [set(), *map(set, terms)]
    return [name for name in term if not isinstance(variables[name], np.ndarray) and set(term) - {name} not in present]


def groups_of(tested: list[Term], terms: list[Term], variables: Mapping[str, Variable]) -> Groups:
    """Return the combinations of the tested variables, each tested term's contrasts, and those that they share."""
    parts = {name: _of_variable(name, variables[name]) for term in tested for name in term}
    labels = [", ".join(labels) for labels in product(*(part.labels for part in parts.values()))]
    codes = np.ravel_multi_index([part.codes for part in parts.values()], [len(x.labels) for x in parts.values()])
    asked = [_of_term(term, nesting(term, terms, variables), parts, variables) for term in tested]
    crossed = {name for term in terms if len(term) > 1 for name in term}
    plain = {
        name: own[1][0]
        for (name, *_), own in zip(tested, asked, strict=True)
        if name not in crossed and len(own[0]) == 1
    }
    if len(plain) > 1:
        asked.append(_together(plain, variables))
    names, weights, effects = zip(*asked, strict=True)
    return Groups(
        labels, np.asarray(codes), [name for own in names for name in own], np.vstack(weights), np.vstack(effects)
    )


def _together(
    slopes: dict[str, np.ndarray], variables: Mapping[str, Variable]
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Return the slopes along all principal components of some variables but the last, given each one's own slope.

    An age and its square hide each other's effect, and these show it. Each is per standard deviation of its component.
    """
    names = sorted(slopes)
    values = np.array([x if isinstance(x := variables[name], np.ndarray) else x.codes for name in names], dtype=float)
    variances, axes = np.linalg.eigh(np.corrcoef(values))
    steps = (axes * np.copysign(np.sqrt(variances.clip(0)), axes[0])).T[:0:-1] * values.std(axis=1)
    weights = steps @ np.array([slopes[name] for name in names])
    weights[np.abs(weights) < 1e-9 * np.abs(weights).max()] = 0
    return [f"component {n + 1}" for n in range(len(weights))], weights, np.zeros(weights.shape)


def _of_variable(name: str, variable: Variable) -> Groups:
    if isinstance(variable, np.ndarray):
        low, high = group_values(variable)
        digits = 3 + max(int(np.log10(max(abs(low), abs(high)) / (high - low))), 0)
        labels = [f"{name} = {value:z.{digits}g}" for value in (low, high)]
        codes, contrasts, weights = variable > (low + high) / 2, [name], pair_signs(2) / (high - low)
    else:
        labels, codes = list(variable.categories), variable.codes
        contrasts, weights = _pair_names(labels), pair_signs(len(labels))
    return Groups(labels, codes.astype(np.int64), contrasts, weights, np.zeros(weights.shape))


def _pair_names(labels: list[str]) -> list[str]:
    return [f"{labels[a]} vs {labels[b]}" for a, b in contrast_pairs(len(labels))]


def _of_term(
    term: Term, nested: list[str], parts: dict[str, Groups], variables: Mapping[str, Variable]
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Return the names, weights and effects of a term's contrasts. They average over the variables that it lacks."""
    compared = [name for name in parts if name in term and name not in nested]
    factors: list[np.ndarray] = []
    names = []
    for name, part in parts.items():
        if name in term:
            factors.append(part.weights if name in compared else np.eye(len(part.labels)))
            names.append([(name, label) for label in (part.contrasts if name in compared else part.labels)])
        elif isinstance(variable := variables[name], np.ndarray):
            low, high = group_values(variable)
            factors.append(np.array([[high - variable.mean(), variable.mean() - low]]) / (high - low))
        else:
            factors.append(np.bincount(part.codes)[None] / len(part.codes))
    weights, rows = _kronecker(factors), [dict(row) for row in product(*names)]
    if not compared:  # As in ``~ group:visit``, where each combination has a level of its own.
        weights = pair_signs(len(rows)) @ weights
        return _pair_names([", ".join(row.values()) for row in rows]), weights, np.zeros(weights.shape)
    effects = np.zeros(weights.shape)
    if len(compared) > 1:
        # The sides are the groups of the first factor, and the effect that of the other variables.
        side = list(parts).index(min(compared, key=lambda name: isinstance(variables[name], np.ndarray)))
        factors[side] = factors[side].clip(0)
        effects = _kronecker(factors)
    return [_name(row, compared, nested) for row in rows], weights, effects


def _kronecker(factors: list[np.ndarray]) -> np.ndarray:
    return reduce(np.kron, factors)


def _name(row: dict[str, str], compared: list[str], nested: list[str]) -> str:
    name = row[compared[0]] if len(compared) == 1 else ":".join(f"({row[key]})" for key in compared)
    return f"{name} in {', '.join(row[key] for key in nested)}" if nested else name
