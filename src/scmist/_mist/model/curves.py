"""The curves of a fit as one regression: one curve for each group, or a trunk from which lineages depart."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from .algebra import row_products
from .basis import Basis
from .gibbs import Horseshoe
from .lineages import branch_time
from .regression import Frame, Regression

PENALTIES = np.geomspace(0.01, 100, 9)
"""Multiples of the weak prior, from which generalised cross-validation chooses."""


@dataclass(frozen=True)
class Curves:
    """The coefficients β that the sampler draws, their prior, and the curves that they make."""

    regression: Regression
    """Under the weak prior. Its coefficients, times `conditioner`, are β."""
    conditioner: np.ndarray
    beside: np.ndarray
    """The precision of β's Gaussian prior, which stands beside the horseshoe."""
    horseshoe: Horseshoe
    to_curves: np.ndarray
    """(curves, terms, coefficients): turns β into each group's or lineage's coefficients in the basis."""
    to_trunk: np.ndarray | None = None
    """(terms, coefficients): likewise for what all lineages share."""

    @classmethod
    def of(cls, frame: Frame, basis: Basis) -> Curves:
        """Return the curves of the frame's groups or lineages."""
        return _of_groups(frame, basis) if frame.layout.rows.fates is None else _of_lineages(frame, basis)

    @cached_property
    def undo(self) -> np.ndarray:
        """Turns β into the regression's coefficients."""
        return np.linalg.inv(self.conditioner)

    @cached_property
    def exchange(self) -> np.ndarray:
        """What turns the precision of the weak prior into that of the one beside the horseshoe."""
        return self.conditioner.T @ self.beside @ self.conditioner - self.regression.precision

    def least_squares(self, values: np.ndarray) -> np.ndarray:
        """Return the β whose curves run through a value for each sorted cell, as smooth as cross-validation likes."""
        design, edges = self.regression.design.toarray(), self.regression.frame.layout.edges
        gram, moment = design.T * np.diff(edges) @ design, np.add.reduceat(values, edges[:-1]) @ design
        fits, errors = [], []
        for penalty in PENALTIES:
            inverse = np.linalg.inv(gram + penalty * self.regression.precision)
            fits.append(inverse @ moment)
            residuals = values - np.repeat(design @ fits[-1], np.diff(edges))
            errors.append(residuals @ residuals / (len(values) - np.sum(inverse * gram)) ** 2)
        return self.conditioner @ fits[int(np.argmin(errors))]

    def at(self, position: np.ndarray) -> np.ndarray:
        """Turn the regression's (features, parameters) into (features, curves, terms)."""
        return np.einsum("ctk,fk->fct", self.to_curves @ self.conditioner, position[:, self.regression.coefficients])

    def of_draws(self, draws: np.ndarray) -> np.ndarray:
        """Turn (features, coefficients, draws) into (features, curves, terms, draws)."""
        if self.to_trunk is None:
            return draws.reshape(len(draws), *self.to_curves.shape[:2], -1)
        return self.to_curves.astype(draws.dtype) @ draws[:, None]


def _of_groups(frame: Frame, basis: Basis) -> Curves:
    layout, n_groups, n_terms = frame.layout, frame.layout.n_groups, basis.n_terms
    times = [layout.cell_time[layout.by_cell(layout.rows.group) == group] for group in range(n_groups)]
    weak, beside = (block_diag(*priors) for priors in zip(*map(basis.priors, times), strict=True))
    if basis.keeps_weak_prior and not frame.family.is_gaussian:
        beside += weak
    conditioner = block_diag(*map(basis.conditioner, times))
    design = sparse.csr_array(row_products(layout.rows.membership, basis(layout.rows.time)) @ conditioner)
    first = n_terms * np.arange(n_groups)[:, None]
    horseshoe = Horseshoe(
        child=(first + np.arange(1, n_terms)).ravel(),
        parent=np.where(basis.parents < 0, -1, first + basis.parents).ravel(),
        edges=(n_terms - 1) * np.arange(n_groups + 1),
        constant=np.kron(np.eye(n_groups), basis.constant),
        moves=np.kron(np.eye(n_groups), np.ones(n_terms)) > 0,
        scale=basis.tau_scale,
    )
    regression = Regression(frame, design, conditioner.T @ weak @ conditioner)
    return Curves(regression, conditioner, beside, horseshoe, np.eye(len(weak)).reshape(n_groups, n_terms, -1))


def _of_lineages(frame: Frame, basis: Basis) -> Curves:
    """Each lineage adds a spline of its own to the trunk's, which is 0 until it branches off.

    Coefficients are ordered by time, which keeps their precision banded.
    """
    layout, rows, n_terms = frame.layout, frame.layout.rows, basis.n_terms
    fates, values = rows.membership, basis(rows.time)
    cell_fates, peaks = layout.by_cell(fates), rows.time[values.argmax(axis=0)]
    starts = [branch_time(layout.cell_time, own, 1 - own) for own in cell_fates.T]
    present = np.column_stack([np.ones(n_terms, dtype=bool), peaks[:, None] >= np.minimum(starts, peaks[-1])])
    index = np.where(present, np.cumsum(present).reshape(present.shape) - 1, -1).T
    picks = (index[..., None] == np.arange(present.sum())).astype(float)
    to_trunk, to_curves = picks[0], picks[0] + picks[1:]
    weak, beside = ((picks.mT @ prior @ picks).sum(axis=0) for prior in basis.priors(layout.cell_time))

    is_step = index >= 0
    is_step[0, 0] = False
    moves = picks.sum(axis=1)
    horseshoe = Horseshoe(
        child=index[is_step],
        parent=np.pad(index, [(0, 0), (1, 0)], constant_values=-1)[:, :-1][is_step],
        edges=np.append(0, np.cumsum(is_step.sum(axis=1))),
        constant=moves * (np.arange(len(moves)) == 0)[:, None],
        moves=moves > 0,
        scale=basis.tau_scale,
    )
    design = sparse.csr_array(row_products(fates, values) @ np.vstack(to_curves))
    return Curves(Regression(frame, design, weak), np.eye(len(weak)), beside, horseshoe, to_curves, to_trunk)
