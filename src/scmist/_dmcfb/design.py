"""Find and check the samples, variables, subjects and sites of a fit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.access import Data, Mask, column_of, mask_of, modality_of
from .._core.design import Term, Variable, as_keys, read_formula
from .._core.observations import Keys, Observations
from .._core.text import listing
from .._genome.sites import Sites
from .contrasts import REST, Weighted
from .formula import Formula, Hypothesis
from .model.cohort import Cohort

WIDEST_SITE = 4
"""Base pairs that a cytosine with its context may span. A wider feature is a tile or a region."""


@dataclass(frozen=True)
class Question:
    """The arguments of `tl.dmcfb` that say what to compare."""

    groupby: str | None
    covariates: list[str]
    design: str | None
    term: str | Sequence[str] | None
    reference: object
    sample_key: str | None
    contrasts: Weighted | None = None

    def terms(self) -> tuple[list[Term], list[Term]]:
        """Return all terms, and the tested ones."""
        if self.design is None:
            if self.groupby is None or self.term is not None:
                raise ValueError('Pass either groupby, or design and term, as in design="~ age + sex", term="age".')
            if self.groupby in self.covariates:
                raise ValueError(f"Covariate {self.groupby!r} is confounded with the groups. Leave it out.")
            return [(name,) for name in (self.groupby, *self.covariates)], [(self.groupby,)]
        if self.groupby is not None or self.covariates:
            raise ValueError("design takes the place of groupby and covariates. Name them in it, and pass term.")
        terms = read_formula(self.design, "design")
        if self.term is None and len(terms) == 1:
            return terms, terms
        by_name, by_set = {":".join(term): term for term in terms}, {frozenset(term): term for term in terms}
        wanted = [
            frozenset(term)
            for text in as_keys(self.term)
            for term in ([by_name[text]] if text in by_name else read_formula(text, "term"))
        ]
        if not wanted or not set(wanted) <= set(by_set):
            raise ValueError(
                f"term must name one term of the design ({listing(by_name, 10) or 'none'}), or several to test "
                f"jointly, not {self.term!r}."
            )
        return terms, [by_set[term] for term in dict.fromkeys(wanted)]


@dataclass(frozen=True)
class Design:
    """Everything that a fit needs besides the counts."""

    observations: Observations
    """The samples, in the order of `formula` and `cohort`."""
    formula: Formula
    spelled: str | None
    """The formula as the user wrote it, or None for `groupby`."""
    cohort: Cohort
    sites: Sites


def read_design(data: Data, modality: str | None, question: Question, mask_obs: Mask, mask_var: Mask) -> Design:
    """Return the design that the arguments of `tl.dmcfb` describe."""
    adata, (terms, tested) = modality_of(data, modality), question.terms()
    names = list(dict.fromkeys(name for term in terms for name in term))
    if question.sample_key in names:
        raise ValueError(f"{question.sample_key!r} names the subjects, so leave it out of the groups and covariates.")
    others = [name for name in names if name != question.groupby]
    keys = Keys(groupby=question.groupby, sample_key=question.sample_key, covariates=others)
    observations = Observations.of(data, modality, keys, mask_obs)
    hypothesis = Hypothesis(tested, weighted=question.contrasts)
    if question.reference is not None:
        if question.contrasts is not None:
            raise ValueError("Pass reference or contrasts, not both.")
        factors = {
            name: x for name in hypothesis.names if isinstance(x := observations.variables.get(name), pd.Categorical)
        }
        # A group may itself be called "rest".
        if question.reference == REST and not any(REST in x.categories for x in factors.values()):
            if list(factors) != list(hypothesis.names):
                raise ValueError(f"reference={REST!r} needs groups, but {listing(hypothesis.names)} holds numbers.")
            hypothesis = replace(hypothesis, against_rest=True)
        else:
            for name, values in _with_reference_first(hypothesis.names, factors, question.reference).items():
                observations = observations.with_variable(name, values)
    sites = Sites.of(adata, mask_of(data, modality, mask_var, "var"))
    sites.refuse_repeats(adata, unit_widths(adata, sites) == 0)
    return make_design(in_order(observations), terms, hypothesis, question.design, sites)


def in_order(observations: Observations) -> Observations:
    """Sort samples by name, so that their order changes no sum and no random draw, with each subject's together."""
    observations = observations[np.argsort(observations.names[observations.rows].to_numpy(dtype=str), kind="stable")]
    return observations[np.argsort(_subjects(observations), kind="stable")]


def make_design(
    observations: Observations, terms: list[Term], hypothesis: Hypothesis, spelled: str | None, sites: Sites
) -> Design:
    """Return the design of samples that are `in_order`."""

    def by_column(some: list[Term]) -> list[Term]:
        return [own for term in some for own in product(*(observations.matrices.get(name, [name]) for name in term))]

    if not (tested := by_column(hypothesis.terms)):
        raise ValueError(f"obsm[{listing(hypothesis.names)}] has no column that varies, so there is nothing to test.")
    formula = Formula.of(by_column(terms), replace(hypothesis, terms=tested), observations.variables)
    return Design(observations, formula, spelled, formula.cohort(_subjects(observations)), sites)


def _subjects(observations: Observations) -> np.ndarray:
    donor = observations.donor_codes
    return np.arange(len(observations)) if donor is None else pd.factorize(donor)[0]


def unit_widths(adata: AnnData, sites: Sites) -> np.ndarray:
    """Return the width of each feature that is a tile or a region, and 0 for each that is a site."""
    if "end" not in adata.var.columns:
        return np.zeros(len(sites.columns))
    end = pd.to_numeric(column_of(adata.var, "end"), errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    widths = end[sites.columns] - sites.start
    return np.where(widths > WIDEST_SITE, widths, 0)


def _with_reference_first(tested: Term, factors: dict[str, pd.Categorical], reference: object) -> dict[str, Variable]:
    holders = {name: x for name, x in factors.items() if str(reference) in x.categories}
    if not holders:
        groups = listing((group for x in factors.values() for group in x.categories), 10) or "only numbers"
        raise ValueError(f"reference={reference!r} is no group of obs[{listing(tested)}], which has {groups}.")
    return {
        name: x.reorder_categories(sorted(x.categories, key=lambda group: group != str(reference)))
        for name, x in holders.items()
    }
