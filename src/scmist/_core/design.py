"""Turn columns of `obs` into design matrices."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd

from .log import logger
from .text import listing

MAX_COLUMNS = 200

Variable: TypeAlias = "np.ndarray | pd.Categorical"
Term: TypeAlias = tuple[str, ...]
"""The names of the columns that a term multiplies: one for a main effect, and more for an interaction."""


@dataclass(frozen=True)
class Covariates:
    """Centred covariates, so that a row of zeros stands for the average observation."""

    matrix: np.ndarray
    """(observations, columns). Continuous columns have unit variance; categorical ones are centred indicators."""
    names: list[str]
    """A label for each column."""
    keys: list[str]
    """The column of `obs` that each column comes from."""
    scales: np.ndarray
    """What each column was divided by: a coefficient over its scale is the effect per unit of the user's."""


def as_keys(keys: str | Sequence[str] | None) -> list[str]:
    """Return one, several or no column names as a list without repeats."""
    return [] if keys is None else [keys] if isinstance(keys, str) else list(dict.fromkeys(keys))


def encode_covariates(variables: Mapping[str, Variable], n_obs: int, *, beside: dict[str, np.ndarray]) -> Covariates:
    """Encode covariates.

    `beside` holds the model's other terms, each by its column's name and as a matrix with one row per observation.
    A covariate that cannot be told from them, or from an earlier covariate, is refused.
    """
    terms = dict(beside)
    columns, sources, scales = [np.empty((n_obs, 0))], [], []
    names: list[str] = []
    for key, variable in varying(variables).items():
        block, labels, scale = _encode(key, variable, MAX_COLUMNS - len(names))
        refuse_confounding(key, block, terms)
        terms[key] = block
        columns.append(block)
        names += labels
        sources += [key] * len(labels)
        scales += [scale] * len(labels)
    return Covariates(np.hstack(columns), names, sources, np.array(scales))


def varying(variables: Mapping[str, Variable]) -> dict[str, Variable]:
    """Leave out the covariates that are the same everywhere, and labels that nothing has."""
    kept = {}
    for key, x in variables.items():
        if len(pd.unique(x)) < 2:
            logger.warning("Covariate %r is the same everywhere, so it has no effect.", key)
        else:
            kept[key] = x if isinstance(x, np.ndarray) else x.remove_unused_categories()
    return kept


def _encode(key: str, variable: Variable, room: int) -> tuple[np.ndarray, list[str], float]:
    names = [key] if isinstance(variable, np.ndarray) else [f"{key}[{label}]" for label in variable.categories[1:]]
    if len(names) > room:
        raise ValueError(
            f"obs[{key!r}] has {len(pd.unique(variable)):,} distinct values, which takes the covariates past the limit "
            f"of {MAX_COLUMNS} columns. Merge categories, or give it a float type if it is continuous."
        )
    (block,) = term_matrices([("x",)], {"x": variable})
    scale = float(block.std()) if isinstance(variable, np.ndarray) else 1.0
    return (block - block.mean(axis=0)) / scale, names, scale


def read_formula(formula: str, argument: str) -> list[Term]:
    """Return the terms of a formula such as ``"~ group * visit + age"``, less the intercept. Nothing is evaluated."""
    from formulaic import Formula, SimpleFormula
    from formulaic.errors import FormulaicError

    advice = "Join columns of obs with +, : or *, as in '~ group * visit + age', and put odd names in `backticks`."
    try:
        parsed = Formula(formula) if isinstance(formula, str) else None
    except (FormulaicError, SyntaxError):
        parsed = None
    if not isinstance(parsed, SimpleFormula):
        raise ValueError(f"{argument}={formula!r} cannot be read. {advice} Subjects go in sample_key.")
    terms = [term for term in parsed if str(term) != "1"]
    for factor in (factor for term in terms for factor in term.factors):
        if factor.eval_method is not factor.EvalMethod.LOOKUP:
            raise ValueError(
                f"{argument} holds {factor.expr!r}, but only names of columns are read. Compute it as a column of obs "
                f"first, with a categorical type for labels and a float type for amounts. {advice}"
            )
    return [tuple(factor.expr for factor in term.factors) for term in terms]


def term_matrices(terms: Sequence[Term], variables: Mapping[str, Variable]) -> list[np.ndarray]:
    """Return each term's columns in a design with an intercept."""
    from formulaic import model_matrix

    # formulaic evaluates what stands in a formula, so the user's names and labels stay out of it.
    aliases = {name: f"x{number}" for number, name in enumerate(variables)}
    frame = pd.DataFrame(
        {
            aliases[name]: x if isinstance(x, np.ndarray) else x.rename_categories(range(len(x.categories)))
            for name, x in variables.items()
        }
    )
    spelled = [":".join(aliases[name] for name in term) for term in terms]
    matrix = model_matrix(" + ".join(spelled), frame, context={}, na_action="raise")
    columns = {str(term): list(found) for term, found in matrix.model_spec.term_indices.items()}
    return [matrix.to_numpy(dtype=float)[:, columns[term]] for term in spelled]


def indicators(codes: np.ndarray, n_levels: int) -> np.ndarray:
    """Return one 0/1 column for each level."""
    return (codes[:, None] == np.arange(n_levels)).astype(float)


def refuse_confounding(key: str, block: np.ndarray, terms: dict[str, np.ndarray]) -> None:
    """Refuse columns that cannot be told from a constant and the given `terms`."""

    def confounded(others: list[np.ndarray]) -> bool:
        known = np.hstack([np.ones((len(block), 1)), *others])
        rest = block - known @ np.linalg.lstsq(known, block, rcond=1e-10)[0]
        return bool(np.linalg.eigvalsh(rest.T @ rest)[0] < 1e-9 * len(block))

    if confounded(list(terms.values())):
        culprits = [name for name, term in terms.items() if confounded([term])][:1] or list(terms)
        raise ValueError(
            f"Covariate {key!r} is confounded with {listing(culprits)}: their effects cannot be told apart. "
            f"Leave {key!r} out."
        )
