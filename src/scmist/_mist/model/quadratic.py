"""The quadratic approximation of a feature's log posterior: from cells to rows, to parameters, and without donors."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..._core.jit import inlined, kernel
from .algebra import Stack, inner, solve, times
from .entries import Entries
from .families import Terms
from .regression import Frame, Regression


@dataclass(frozen=True)
class RowSums(Stack):
    """The gradient and information of the log likelihood, in each row's linear predictor and in the extras."""

    value: np.ndarray
    score: np.ndarray
    weight: np.ndarray
    cross: np.ndarray
    """(features, rows, extras)."""
    gradient: np.ndarray
    information: np.ndarray

    @classmethod
    def of(cls, entries: Entries, frame: Frame, terms: Terms) -> RowSums:
        """Add up the entries. Log variances that the terms do not speak of are left at 0."""
        layout, n_features, n_effects = frame.layout, len(entries), frame.n_effects
        n_rows, n_extras = len(layout.stratum), n_effects + frame.n_variances
        cross, gradient = np.zeros((n_features, n_rows, n_extras)), np.zeros((n_features, n_extras))
        information = np.zeros((n_features, n_extras, n_extras))
        variance_cross = terms.variance[2] if terms.variance else np.empty(0)
        if n_effects:
            cells = entries.bounds, entries.cell, layout.covariates, layout.stratum
            _add_covariates(*cells, terms.score, terms.curvature, variance_cross, cross, gradient, information)
        if terms.variance:
            own = np.arange(n_effects, n_extras)
            gradient[:, own], information[:, own, own] = (entries.by_stratum(layout, x) for x in terms.variance[:2])
            cross[:, np.arange(n_rows), own[layout.stratum]] = entries.by_row(variance_cross)
        return cls(
            terms.value, entries.by_row(terms.score), entries.by_row(terms.curvature), cross, gradient, information
        )

    def lowered(self, rows: np.ndarray) -> RowSums:
        """Return the same quadratic around linear predictors that are lower by `rows`."""
        return replace(self, score=self.score + self.weight * rows, gradient=self.gradient + times(self.cross.mT, rows))


@dataclass(frozen=True)
class Quadratic(Stack):
    """Value, gradient and information in the parameters and, apart, in each donor's deviations."""

    value: np.ndarray
    gradient: np.ndarray
    information: np.ndarray
    donor_information: np.ndarray
    """(features, donors, slots × shapes, slots × shapes). There are no donors unless the layout has them."""
    cross: np.ndarray
    """(features, donors, slots × shapes, parameters + 1). The last column is the deviations' gradient."""

    @classmethod
    def of(
        cls, sums: RowSums, regression: Regression, position: np.ndarray, scale: np.ndarray | None = None
    ) -> Quadratic:
        """Carry the sums over to the parameters, and add their prior. `scale` multiplies each feature's design rows."""
        frame, design, (mean, precision) = regression.frame, regression.design, regression.prior
        (n_features, size), extras = position.shape, slice(design.shape[1], None)
        gradient, information = (mean - position) @ precision, np.tile(precision, (n_features, 1, 1))
        value = sums.value + inner(gradient, position - mean) / 2
        gradient[:, extras] += sums.gradient
        information[:, extras, extras] += sums.information
        rows = (
            sums.score,
            sums.weight,
            sums.cross,
            np.ones(sums.score.shape) if scale is None else np.ascontiguousarray(scale),
        )
        columns = design.indptr.astype(np.uint64), design.indices.astype(np.uint64), design.data
        _add_rows(*rows, *columns, gradient, information)

        n_donors, n_deviations = frame.layout.n_donors, frame.layout.n_slots * frame.donor_shapes.shape[1]
        own, cross = (np.zeros((n_features, n_donors, n_deviations, last)) for last in (n_deviations, size + 1))
        if frame.layout.rows.donor is not None:
            _add_donors(*rows, *columns, frame.donor_design, frame.layout.rows.donor.astype(np.uint64), own, cross)
        return cls(value, gradient, information, own, cross)

    def with_deviations(self, change: np.ndarray) -> Quadratic:
        """Return the same quadratic around deviations that differ by `change`. The value is not followed."""
        cross = self.cross.copy()
        cross[..., -1] -= times(self.donor_information, change)
        return replace(self, gradient=self.gradient - times(cross[..., :-1].mT, change).sum(axis=1), cross=cross)


@dataclass(frozen=True)
class Reduced(Stack):
    """A quadratic in the parameters alone, with the donors' deviations at their best for each."""

    gain: np.ndarray
    """What moving the deviations alone adds to the value."""
    gradient: np.ndarray
    information: np.ndarray
    response: np.ndarray
    """`Quadratic.cross` over each donor's information."""
    log_determinant: np.ndarray
    """Of the donors' information, their prior's included."""

    @classmethod
    def of(cls, quadratic: Quadratic, precision: np.ndarray, deviations: np.ndarray | None = None) -> Reduced:
        """Eliminate the deviations one donor at a time, under a prior of this precision for each feature."""
        cross, nothing = quadratic.cross, np.zeros(len(quadratic.value))
        if not cross.size:
            return cls(nothing, quadratic.gradient, quadratic.information, cross, nothing)
        if deviations is not None:
            cross = cross.copy()
            cross[..., -1] -= deviations @ precision
        response, log_determinant = solve(quadratic.donor_information + precision[:, None], cross)
        flat = (len(cross), -1, cross.shape[3])
        explained = cross.reshape(flat).mT @ response.reshape(flat)
        gradient = quadratic.gradient - explained[:, :-1, -1]
        information = quadratic.information - explained[:, :-1, :-1]
        return cls(explained[:, -1, -1] / 2, gradient, information, response, log_determinant.sum(axis=1))

    def deviation_step(self, step: np.ndarray) -> np.ndarray:
        """Return how far the best deviations lie from the present ones, after a step in the parameters."""
        return self.response[..., -1] - times(self.response[..., :-1], step[:, None])


@kernel
def _add_covariates(
    bounds: np.ndarray,
    cell: np.ndarray,
    covariates: np.ndarray,
    stratum: np.ndarray,
    score: np.ndarray,
    curvature: np.ndarray,
    variance_cross: np.ndarray,
    cross: np.ndarray,
    gradient: np.ndarray,
    information: np.ndarray,
) -> None:
    n_effects = covariates.shape[1]
    column, weighted = np.empty((n_effects, len(covariates))), np.empty(len(covariates))
    for f in range(len(bounds)):
        first, n = np.uint64(bounds[f, 0]), np.uint64(bounds[f, -1] - bounds[f, 0])
        for k in range(n_effects):
            total = 0.0
            for j in range(n):
                column[k, j] = covariates[cell[first + j], k]
            for j in range(n):
                total += score[first + j] * column[k, j]
                weighted[j] = curvature[first + j] * column[k, j]
            gradient[f, k] = total
            for m in range(k + 1):
                total = 0.0
                for j in range(n):
                    total += weighted[j] * column[m, j]
                information[f, k, m] = information[f, m, k] = total
            for row in range(len(stratum)):
                start, stop = np.uint64(bounds[f, row]) - first, np.uint64(bounds[f, row + 1]) - first
                total = 0.0
                for j in range(start, stop):
                    total += weighted[j]
                cross[f, row, k] = total
                if len(variance_cross):
                    total, m = 0.0, n_effects + stratum[row]
                    for j in range(start, stop):
                        total += variance_cross[first + j] * column[k, j]
                    information[f, k, m] = information[f, m, k] = information[f, k, m] + total


@kernel
def _add_rows(
    score: np.ndarray,
    weight: np.ndarray,
    cross: np.ndarray,
    scale: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    gradient: np.ndarray,
    information: np.ndarray,
) -> None:
    """Add X'score, X' diag(weight) X and X'cross, for a sparse design X with sorted columns.

    The design is the same for all features, so the products are summed with features innermost, where they vectorise.
    """
    (n_features, size), n_extras = gradient.shape, cross.shape[2]
    products, weighted = np.zeros((size, size, n_features)), np.empty(n_features)
    for row in range(score.shape[1]):
        for f in range(n_features):
            weighted[f] = weight[f, row] * scale[f, row] ** 2
        for a in range(starts[row], starts[row + 1]):
            for b in range(a, starts[row + 1]):
                i, j, product = columns[a], columns[b], values[a] * values[b]
                for f in range(n_features):
                    products[i, j, f] += product * weighted[f]
    for f in range(n_features):
        for row in range(score.shape[1]):
            for a in range(starts[row], starts[row + 1]):
                i, x = columns[a], values[a] * scale[f, row]
                gradient[f, i] += x * score[f, row]
                for extra in range(n_extras):
                    information[f, i, np.uint64(size - n_extras + extra)] += x * cross[f, row, extra]
        for i in range(size):
            for j in range(i + 1):
                information[f, i, j] = information[f, j, i] = information[f, j, i] + products[j, i, f]


@kernel
def _add_donors(
    score: np.ndarray,
    weight: np.ndarray,
    cross: np.ndarray,
    scale: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    shapes: np.ndarray,
    donor: np.ndarray,
    own: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add Z' diag(weight) Z to `own`, and Z' [diag(weight) X, cross, score] to `out`, for the donors' design Z."""
    (n_features, n_donors, n_shapes, size), n_extras = out.shape, cross.shape[2]
    # As in `_add_rows`, features are innermost. The columns are those of `out`, and then those of `own`.
    sums, terms = np.empty((n_shapes, size + n_shapes, n_features)), np.empty((3 + n_extras, n_features))
    for d in range(n_donors):
        sums[:] = 0
        for row in np.flatnonzero(donor == d):
            for f in range(n_features):
                terms[0, f], terms[1, f], terms[-1, f] = weight[f, row], weight[f, row] * scale[f, row], score[f, row]
                for extra in range(n_extras):
                    terms[2 + extra, f] = cross[f, row, extra]
            for i in range(n_shapes):
                z = shapes[row, i]
                if z == 0:
                    continue
                for j in range(n_shapes):
                    _add(sums, i, size + j, z * shapes[row, j], terms, 0)
                for a in range(starts[row], starts[row + 1]):
                    _add(sums, i, columns[a], z * values[a], terms, 1)
                for extra in range(n_extras + 1):
                    _add(sums, i, size - 1 - n_extras + extra, z, terms, 2 + extra)
        for f in range(n_features):
            for i in range(n_shapes):
                for j in range(size):
                    out[f, d, i, j] += sums[i, j, f]
                for j in range(n_shapes):
                    own[f, d, i, j] += sums[i, size + j, f]


@inlined
def _add(sums: np.ndarray, i: int, j: int, factor: float, terms: np.ndarray, k: int) -> None:
    for f in range(terms.shape[1]):
        sums[i, j, f] += factor * terms[k, f]
