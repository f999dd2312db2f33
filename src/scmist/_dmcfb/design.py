"""Find and check the samples, variables, subjects and sites of a fit."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.access import Data, Mask, column_of, mask_of, modality_of
from .._core.design import Term, Variable, read_formula
from .._core.observations import Keys, Observations
from .._core.text import listing
from .._genome.sites import Sites
from .formula import Formula
from .model.cohort import Cohort

WIDEST_SITE = 4
"""Base pairs that a cytosine with its context may span. A wider feature is a tile or a region."""


@dataclass(frozen=True)
class Question:
    """The arguments of `tl.dmcfb` that say what to compare."""

    groupby: str | None
    covariates: list[str]
    design: str | None
    term: str | None
    reference: object
    sample_key: str | None

    def terms(self) -> tuple[list[Term], Term]:
        """Return all terms, and the tested one."""
        if self.design is None:
            if self.groupby is None or self.term is not None:
                raise ValueError('Pass either groupby, or design and term, as in design="~ age + sex", term="age".')
            if self.groupby in self.covariates:
                raise ValueError(f"Covariate {self.groupby!r} is confounded with the groups. Leave it out.")
            return [(name,) for name in (self.groupby, *self.covariates)], (self.groupby,)
        if self.groupby is not None or self.covariates:
            raise ValueError("design takes the place of groupby and covariates. Name them in it, and pass term.")
        terms = read_formula(self.design, "design")
        names = [":".join(term) for term in terms]
        if self.term in names or (self.term is None and len(terms) == 1):
            return terms, terms[names.index(self.term or names[0])]
        wanted = [set(term) for term in read_formula(self.term, "term")] if self.term else []
        for term in terms:
            if [set(term)] == wanted:
                return terms, term
        raise ValueError(f"term must name one term of the design ({listing(names, 10) or 'none'}), not {self.term!r}.")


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
    if question.reference is not None:
        factors = _with_reference_first({name: observations.variables[name] for name in tested}, question.reference)
        for name, values in factors.items():
            observations = observations.with_variable(name, values)
    sites = Sites.of(adata, mask_of(data, modality, mask_var, "var"))
    sites.refuse_repeats(adata, unit_widths(adata, sites) == 0)
    return make_design(in_order(observations), terms, tested, question.design, sites)


def in_order(observations: Observations) -> Observations:
    """Sort samples by name, so that their order changes no sum and no random draw, with each subject's together."""
    observations = observations[np.argsort(observations.names[observations.rows].to_numpy(dtype=str), kind="stable")]
    return observations[np.argsort(_subjects(observations), kind="stable")]


def make_design(
    observations: Observations, terms: list[Term], tested: Term, spelled: str | None, sites: Sites
) -> Design:
    """Return the design of samples that are `in_order`."""
    formula = Formula.of(terms, tested, observations.variables)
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


def _with_reference_first(tested: dict[str, Variable], reference: object) -> dict[str, Variable]:
    factors = {name: x for name, x in tested.items() if isinstance(x, pd.Categorical)}
    holders = {name: x for name, x in factors.items() if str(reference) in x.categories}
    if not holders:
        groups = listing((group for x in factors.values() for group in x.categories), 10) or "only numbers"
        raise ValueError(f"reference={reference!r} is no group of obs[{listing(tested)}], which has {groups}.")
    return {
        name: x.reorder_categories(sorted(x.categories, key=lambda group: group != str(reference)))
        for name, x in holders.items()
    }
