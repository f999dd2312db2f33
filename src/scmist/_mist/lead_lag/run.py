"""Fit another modality under the design of a stored fit, and time the changes of both."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from ..._core.counts import Block, Source
from ..._core.runner import Runner
from ..._core.seeds import feature_lottery, feature_seeds
from ..model.coverage import intersection
from ..model.curves import Curves
from ..model.entries import Observed
from ..model.fit import STATUSES
from ..model.layout import Cells
from ..model.plan import Plan
from ..model.settings import Settings
from ..model.survey import block_width, plain_curves
from ..run import with_donor_prior
from ..stored import MistFit
from ..survey import observed
from .model.in_cells import CellCheck
from .model.lags import Fitted, check_timing, fit_and_time
from .model.timing import TIMED, TimedRange, Timing

Ranges = list[TimedRange | None]
BLOCK_FEATURES = 128


def plan_other(
    fit: MistFit, source: Source, cells: Cells, settings: Settings, names: pd.Index, columns: np.ndarray, runner: Runner
) -> Plan:
    """Plan on the fit's basis and stages. The donors' prior is the other modality's own, from its paired features."""
    plan = Plan.of(cells, fit.axis.basis, fit.boundaries, settings)
    return with_donor_prior(plan, source, columns[feature_lottery(names[columns])], runner)


def common_ranges(fit: MistFit, plan: Plan, cells: Cells) -> Ranges:
    """Return, for each group or lineage, the time that the cells of both modalities cover."""
    covered = [intersection(*both) for both in zip(fit.axis.covered, plan.axis.covered, strict=True)]
    return [TimedRange.of(replace(plan.axis, covered=covered), group, cells) for group in range(len(covered))]


def time_other(
    source: Source, plan: Plan, ranges: Ranges, names: pd.Index, columns: np.ndarray, runner: Runner
) -> tuple[Fitted, Timing, np.ndarray]:
    """Fit and time the features at `columns`. Return their curves, their timing and the cells' clock sums."""
    seeds = feature_seeds(names, plan.settings.seed, plan.settings.n_chains)
    check = CellCheck.of(plan.cells, plan.axis.basis, plan.settings.family)
    items = [(block, seeds[block.columns]) for block in source.blocks(columns, plan.curve_width)]
    fitted, timings, sums = [], [], np.zeros((3, 3, len(source.rows)))
    for curves, timing, part in runner.map(_other_block, items, plan, ranges, check, description="Fitting"):
        fitted.append(curves)
        timings.append(timing)
        sums += part
    return Fitted.joined(fitted), Timing.joined(timings), sums


def _other_block(
    item: tuple[Block, np.ndarray], plan: Plan, ranges: Ranges, check: CellCheck
) -> tuple[Fitted, Timing, np.ndarray]:
    return fit_and_time(Observed(*item[0].counts(), True), item[1], plan, ranges, check)


def time_methylation(
    fit: MistFit, source: Source, cells: Cells, ranges: Ranges, features: np.ndarray, runner: Runner
) -> tuple[Timing, np.ndarray]:
    """Time the stored curves. With `adjust_global` these are the real ones, and not the change beyond the genome's."""
    entry, axis = "observed_beta" if fit.relative else "beta", fit.axis
    status = pd.Index(STATUSES).get_indexer(fit.var("status").astype(object))[features]
    fitted = Fitted(status, *(fit.varm(name, features) for name in (entry, f"{entry}_cov", "span")))
    parts = [fitted[start : start + BLOCK_FEATURES] for start in range(0, len(features), BLOCK_FEATURES)]
    shared = ranges, axis.family, fit.record["min_effect"]
    timing = Timing.joined(list(runner.map(Fitted.timed, parts, *shared, description="Timing")))

    timed, width = np.flatnonzero((timing.status == TIMED).any(axis=1)), block_width(cells, axis.basis)
    rows = [timed[start : start + width] for start in range(0, len(timed), width)]
    items, sums = [(source.block(features[own]), timing[own]) for own in rows], np.zeros((3, 3, len(source.rows)))
    checks = plain_curves(cells, axis.basis, fit.boundaries), CellCheck.of(cells, axis.basis, axis.family)
    for own, (checked, part) in zip(
        rows, runner.map(_check_block, items, *checks, description="Checking"), strict=True
    ):
        timing[own] = checked
        sums += part
    return timing, sums


def _check_block(item: tuple[Block, Timing], curves: Curves, check: CellCheck) -> tuple[Timing, np.ndarray]:
    return check_timing(observed(item[0]), item[1], curves, check)
