"""All that the fits of a run's features share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from .basis import Basis
from .coverage import inside, intersection, time_points
from .curves import Curves
from .donors import DonorPrior
from .hypotheses import N_SHAPES, Hypothesis, no_change, one_trunk, parallel, shapes
from .layout import Cells, Layout
from .regression import Frame
from .scores import Axis, Contrast
from .settings import Settings

TEST_MARGIN = 0.15
"""A test reaches further than a score, since it knows how little a few cells say."""
STRAY_SHARE = 0.01
"""Two groups cover the same range unless more than this share of one's cells lies outside the other's."""


@dataclass(frozen=True)
class Plan:
    """The settings, the curves to fit, and what is to be scored and tested."""

    cells: Cells
    boundaries: np.ndarray
    settings: Settings
    curves: Curves
    axis: Axis
    contrasts: list[Contrast]
    hypotheses: list[tuple[tuple[int, ...], Hypothesis]]
    """Each with the groups whose cells it takes."""
    donor_prior: DonorPrior
    genome: np.ndarray | None
    """The genome-wide level along time as coefficients β, if curves are adjusted for it."""

    @classmethod
    def of(
        cls,
        cells: Cells,
        basis: Basis,
        boundaries: np.ndarray,
        settings: Settings,
        loading_sd: float | None = None,
        prior: DonorPrior | None = None,
    ) -> Plan:
        """Plan a run on cells whose groups overlap. The donors' prior is vague until it is estimated."""

        def frame_of(layout: Layout, groups: Sequence[int]) -> Frame:
            spread = 1.0 if prior is None else prior.spread[list(groups)][layout.rows.group, None]
            donor_shapes = spread * shapes(basis, layout.rows.time, cells.time, N_SHAPES)
            return Frame(layout, settings.family, donor_shapes, loading_sd)

        frame = frame_of(Layout.of(cells, boundaries), range(cells.n_groups))
        hypotheses: list[tuple[tuple[int, ...], Hypothesis]] = []
        for pair in combinations(range(cells.n_groups), 2):
            chosen = comparable(cells, pair)
            two = replace(cells[chosen], group=(cells.group[chosen] == pair[1]).astype(np.int64))
            own = frame if chosen.all() else frame_of(Layout.of(two, boundaries, np.flatnonzero(chosen)), pair)
            hypotheses += [(pair, hypothesis) for hypothesis in parallel(own, basis)]
        if not hypotheses:
            hypotheses = [((0,), no_change(frame, basis) if cells.fates is None else one_trunk(frame))]
        curves = Curves.of(frame, basis)
        axis = Axis(basis, settings.family, cells.covered, time_points(cells.time), cells.fates is not None)
        prior = prior or DonorPrior.vague(frame.donor_shapes.shape[1], frame.layout.n_slots, cells.n_groups)
        genome = curves.least_squares(frame.layout.covariates[:, -1]) if settings.adjust_global else None
        contrasts = axis.contrasts(range(len(cells.covered)))
        return cls(cells, boundaries, settings, curves, axis, contrasts, hypotheses, prior, genome)

    def again(self, cells: Cells, prior: DonorPrior) -> Plan:
        """Plan the same run with other covariates, or another prior."""
        loading_sd = self.curves.regression.frame.loading_sd
        return Plan.of(cells, self.axis.basis, self.boundaries, self.settings, loading_sd, prior)

    @property
    def layout(self) -> Layout:
        """All cells, as the kernels take them."""
        return self.curves.regression.frame.layout

    @property
    def block_width(self) -> int:
        """How many features to read and test at once: enough to amortise Python, within about 150 MB."""
        widest = np.clip(1e6 / len(self.layout.order), 1, 128)
        return int(min(self.curve_width * max(self.layout.n_groups // 2, 1), widest))

    @property
    def curve_width(self) -> int:
        """How many of those to fit at once, within about 250 MB and a second or two. A test takes just two groups."""
        layout, settings, frame = self.layout, self.settings, self.curves.regression.frame
        n_cells, n_parameters = len(layout.order), self.curves.regression.log_variances.stop
        n_sweeps = settings.n_chains * (settings.n_warmup + settings.n_draws)
        numbers = (
            3 * len(layout.stratum) * (frame.n_effects + frame.n_variances + 2)
            + (8 + frame.n_variances) * n_parameters**2
            + 8 * n_parameters * layout.n_donors * frame.donor_design.shape[1]
            + n_sweeps * (3 * n_parameters + len(self.contrasts))
        )
        work = n_cells * (frame.n_effects + 5) ** 2 + 20 * n_sweeps * n_cells * (settings.method == "exact")
        return int(np.clip(min(3e7 / numbers, 4e8 / work, 1e6 / n_cells), 1, 128))


def comparable(cells: Cells, pair: tuple[int, ...]) -> np.ndarray:
    """Return which cells of two groups lie at times that both cover. That is all of them, if it is nearly all."""
    members = np.array([cells.group == group for group in pair])
    if time_points(cells.time) is None:
        common = inside(cells.time, intersection(*(cells.covered[group] for group in pair)), TEST_MARGIN)
    else:
        common = np.isin(cells.time, np.intersect1d(*(cells.time[own] for own in members)))
    strays = (members & ~common).sum(axis=1) / members.sum(axis=1)
    return members.any(axis=0) & (common | (strays.max() <= STRAY_SHARE))


def groups_overlap(cells: Cells) -> bool:
    """Return whether every two groups have a stretch in common in which each has cells at two times or more."""
    for pair in combinations(range(cells.n_groups), 2):
        chosen, common = comparable(cells, pair), intersection(*(cells.covered[group] for group in pair))
        if len(np.unique(common)) < 2 or any(len(np.unique(cells.time[chosen & (cells.group == g)])) < 2 for g in pair):
            return False
    return True


def donor_freedom(cells: Cells, basis: Basis) -> float:
    """Return how many differences between donors are left once each group has a curve of its own."""
    assert cells.donor is not None
    freedom = 0.0
    for own in (cells.group == group for group in range(cells.n_groups)):
        vectors, lengths, _ = np.linalg.svd(
            basis(cells.time[own]) @ basis.conditioner(cells.time[own]), full_matrices=False
        )
        donor = np.unique(cells.donor[own], return_inverse=True)[1]
        sums = np.array([np.bincount(donor, vector) for vector in vectors.T[lengths > 1e-8 * lengths[0]]])
        freedom += (1 - (sums**2).sum(axis=0) / np.bincount(donor)).sum()
    return freedom
