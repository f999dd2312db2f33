"""What is tested: the curves that a null hypothesis allows, and the directions in which to look beyond them."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from .basis import LEVEL_SD, Basis, Spline, orthonormaliser
from .coverage import balanced_steps, time_points
from .layout import N_BINS, Layout
from .lineages import branch_time, departures
from .regression import Frame, Regression

N_SHAPES = 4
"""The shapes in which donors deviate. With donors, tests look in no others, or one donor's quirk would be a finding."""
N_SHAPES_IN_CELLS = 8
N_SHARED = 24
"""Terms of the spline that groups or lineages share under the null hypothesis, whatever the basis of their curves."""
CELLS_AT_ONE_TIME = 30
"""Groups are compared within windows of time that hold about this many cells, which costs one cell in each."""
CELLS_FOR_A_SHAPE = 12
"""The cells that it takes to test a shape. An offset is tested beyond as many shapes as the smaller group affords."""
DIFFERENCE_SD = 0.25
"""How much of each shape, in logits, the fit that a test of differences starts from allows. A median's likelihood is
close to linear in methylation units only near its curve, so that fit must follow a constant gap in those units."""


class Question(NamedTuple):
    """Whether the data move along some combinations (columns) of the free shapes, given others."""

    name: str
    tested: np.ndarray
    given: np.ndarray
    nested: list[int]
    """How many of the leading combinations each of a series of tests takes."""
    n_pulses: int = 0
    """How many of the last combinations are tested singly."""


@dataclass(frozen=True)
class Hypothesis:
    """A design whose last columns are the free shapes, and the questions about those."""

    start: Regression
    """The fit at which the likelihood is approximated, on leading columns of `full`."""
    full: Regression
    n_shared: int
    questions: list[Question]


def shapes(basis: Basis, time: np.ndarray, over: np.ndarray, n_wanted: int) -> np.ndarray:
    """Return a constant and the basis's directions at `time`, orthonormal over the cells at the times `over`."""
    values = basis.directions(over, n_wanted)
    n_shapes = min(values.shape[1], len(np.unique(values[:, 1].round(9))))
    return basis.directions(time, n_wanted)[:, :n_shapes] @ orthonormaliser(values[:, :n_shapes])


def no_change(frame: Frame, basis: Basis) -> Hypothesis:
    """Suppose that the one curve is flat."""
    smooth, pulses = _changes(frame, basis)
    flat = Regression(frame, sparse.csr_array(smooth[:, :1]), np.full((1, 1), LEVEL_SD**-2))
    free = np.hstack([smooth[:, 1:], pulses])
    picks = np.eye(free.shape[1])
    question = Question("pvalue", picks, picks[:, :0], basis.nested(smooth.shape[1] - 1), pulses.shape[1])
    return Hypothesis(flat, _with_columns(flat, free, np.inf), 1, [question])


def parallel(frame: Frame, basis: Basis) -> list[Hypothesis]:
    """Suppose that two groups' curves differ by a constant in methylation units; and then, that it is 0."""
    (smooth, pulses), group = _changes(frame, basis), frame.layout.rows.group
    n_shapes, members = smooth.shape[1] - 1, frame.layout.by_cell(group)
    n_given = min(n_shapes, np.bincount(members).min() // CELLS_FOR_A_SHAPE)
    second = _within_time(frame.layout, group, 1 - group)[:, None]
    free = np.column_stack([group - members.mean(), second * smooth[:, 1:], second * pulses])
    picks = np.eye(free.shape[1])
    shape = Question("pair_pvalue", picks[:, 1:], picks[:, :1], basis.nested(n_shapes), pulses.shape[1])
    offset = Question("pair_offset_pvalue", picks[:, :1], picks[:, 1 : 1 + n_given], [1])
    by_median = frame.family.statistic == "median"
    shared, sd = _shared(frame), np.array([LEVEL_SD] + [DIFFERENCE_SD] * n_shapes * by_median)
    if by_median:
        return [_against(shared, free, sd, [shape, offset])]
    # The variance of a few cells or donors must be taken at the level that the null gives them, and not at their own.
    own = offset._replace(tested=offset.tested[: 1 + n_given], given=offset.given[: 1 + n_given])
    return [_against(shared, free, sd, [shape]), _against(shared, free[:, : 1 + n_given], sd[:0], [own])]


def _changes(frame: Frame, basis: Basis) -> tuple[np.ndarray, np.ndarray]:
    """Return a constant with the smooth shapes of change, and the brief ones."""
    layout, time = frame.layout, frame.layout.rows.time
    if layout.n_donors:
        return shapes(basis, time, layout.cell_time, N_SHAPES), np.empty((len(time), 0))
    pulses = basis.pulses(time)
    return shapes(basis, time, layout.cell_time, N_SHAPES_IN_CELLS), pulses[:, pulses.any(axis=0)]


def one_trunk(frame: Frame) -> Hypothesis:
    """Suppose that lineages follow one curve. Each is set against the rest, and then each pair against one another."""
    layout, fates = frame.layout, frame.layout.rows.membership
    n_lineages, ends = fates.shape[1], [covered.max() for covered in layout.covered]

    def parting(one: np.ndarray, other: np.ndarray, end: float) -> np.ndarray:
        start = branch_time(layout.cell_time, layout.by_cell(one), layout.by_cell(other))
        return _within_time(layout, one, other)[:, None] * departures(layout.rows.time, start, end, N_SHAPES)

    pairs = list(combinations(range(n_lineages), 2))
    columns = [parting(fates[:, k], 1 - fates[:, k], min(ends[k], sorted(ends)[-2])) for k in range(n_lineages)]
    columns += [parting(fates[:, b], fates[:, a], min(ends[a], ends[b])) for a, b in pairs]
    picks, nested = np.hsplit(np.eye(len(columns) * N_SHAPES), len(columns)), [1, 2, N_SHAPES]
    questions = [Question("pvalue", own, own[:, :0], nested) for own in picks[:n_lineages]]
    for pair, own in zip(pairs, picks[n_lineages:], strict=True):
        others = [picks[k] for k in range(n_lineages) if k not in pair]
        questions.append(Question("pair_pvalue", own, np.hstack([own[:, :0], *others]), nested))
    return _against(_shared(frame), np.hstack(columns), np.empty(0), questions)


def _within_time(layout: Layout, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return each row's share in one group or lineage, less the average over both at about its time.

    Shapes times this are blind to any function of time alone, and so to what the shared curve fails to follow. Where
    only one group has cells, they are 0.
    """
    time, sizes = layout.rows.time, np.diff(layout.edges)
    edges = time_points(layout.cell_time)
    if edges is None:
        steps = balanced_steps(layout.cell_time, int(np.clip(sizes.sum() / CELLS_AT_ONE_TIME, 2, N_BINS)))
        covered = np.vstack(layout.covered)
        edges = np.unique(np.r_[steps, covered[:, 0], covered[:, 1] + 1e-9])
    window = np.unique(np.searchsorted(edges, time + 1e-10), return_inverse=True)[1]
    share = np.bincount(window, sizes * one) / (np.bincount(window, sizes * (one + other)) + 1e-300)
    return one - (one + other) * share[window]


def _shared(frame: Frame) -> Regression:
    """Return the one curve that all groups or lineages follow under the null hypothesis."""
    time = frame.layout.cell_time
    spline = Spline.of(time, N_SHARED)
    return Regression(frame, sparse.csr_array(spline(frame.layout.rows.time)), spline.priors(time)[0])


def _against(shared: Regression, free: np.ndarray, sd: np.ndarray, questions: list[Question]) -> Hypothesis:
    """Test free shapes beside a shared curve. The first fit has as many of them as `sd` has priors for."""
    start = _with_columns(shared, free[:, : len(sd)], sd)
    return Hypothesis(start, _with_columns(shared, free, np.inf), shared.design.shape[1], questions)


def _with_columns(regression: Regression, columns: np.ndarray, sd: np.ndarray | float) -> Regression:
    precision = block_diag(regression.precision, np.eye(columns.shape[1]) / np.square(sd))
    return Regression(regression.frame, sparse.csr_array(np.hstack([regression.design.toarray(), columns])), precision)
