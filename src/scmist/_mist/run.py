"""A run of mist: estimate what the features share, then fit them block by block."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd

from .._core.access import Data
from .._core.counts import Block, Source, open_source
from .._core.files import StrPath
from .._core.log import logger
from .._core.runner import Runner
from .._core.seeds import feature_lottery, feature_seeds
from .._stats.multiplicity import qvalues
from .design import Design
from .model import global_level
from .model.donors import estimate_prior
from .model.entries import Observed
from .model.fit import NOT_SELECTED, STATUSES, Results, evidence_on_donors, fit_block
from .model.global_level import GlobalLevel, Trends, with_shift
from .model.plan import Plan
from .model.quadratic import Quadratic
from .model.regression import Regression
from .model.settings import Settings
from .stored import GLOBAL_SHIFT, MistFit

CHECK_ENTRIES = 2**20
"""The size of a block that is only checked and summed."""
N_FEATURES_FOR_DRIFT = 2000
N_FEATURES_FOR_DONORS = 256
DONOR_EVIDENCE_BYTES = 2**28
N_OBSERVED_FOR_SHIFT = 2000
"""How many observed features a cell has, on average, among those that its genome-wide level comes from."""


def make_plan(
    source: Source, design: Design, settings: Settings, names: pd.Index, columns: np.ndarray, runner: Runner
) -> tuple[Plan, GlobalLevel | None]:
    """Check every value, and estimate the global level and the donors' prior, which both ignore `mask_var`."""
    cells, lottery, level = design.cells, feature_lottery(names), None
    width = max(1, CHECK_ENTRIES // len(cells.time))
    pool = np.sort(lottery[:N_FEATURES_FOR_DRIFT])
    blocks = [(block, True) for block in source.blocks(pool, width)]
    blocks += [(block, False) for block in source.blocks(np.setdiff1d(columns, pool), width)]
    terms = sum(runner.map(_check_block, blocks, description="Checking"), np.zeros((3, len(cells.time))))
    if settings.adjust_global:
        sample = np.sort(lottery[: int(N_OBSERVED_FOR_SHIFT * len(pool) / max(terms[2].mean(), 1))])
        shifts = np.tile(global_level.rough_shift(terms), (2, 1))
        level = GlobalLevel(cells, settings.family, np.argsort(lottery) % 2, shifts, np.ones(len(names)))
        level = _refined(level, source.blocks(sample, int(np.clip(width, 1, 256))), runner)
        cells = with_shift(cells, level.shifts.mean(axis=0))
    elif len(pool) >= global_level.MIN_FEATURES:
        size = global_level.drift(terms, cells)
        if size > global_level.notable_drift(len(pool)):
            logger.warning(
                "The genome-wide level moves by about %.1f logits along pseudotime, so nearly every feature changes "
                "with it. Pass adjust_global=True to find change beyond it.",
                size,
            )
    plan = Plan.of(cells, design.basis, design.boundaries, settings, level.loading_sd if level else None)
    return with_donor_prior(plan, source, lottery, runner), level


def _observed(block: Block) -> Observed:
    return Observed(*block.counts(), True) if len(block.parts) == 2 else Observed.of_levels(block.levels())


def _check_block(item: tuple[Block, bool]) -> np.ndarray:
    block, pooled = item
    observed = _observed(block)
    return global_level.rough_terms(observed.part, observed.total) if pooled else np.zeros(1)


def _refined(level: GlobalLevel, blocks: list[Block], runner: Runner) -> GlobalLevel:
    for _ in range(global_level.N_ROUNDS):
        trends, by_cell = [], np.zeros((2, 3, len(level.cells.time)))
        regressions = [level.regression(0), level.regression(1)]
        for parts in runner.map(_global_block, blocks, regressions, level.half, level.say, description="Global level"):
            for half, part in enumerate(parts):
                if part is not None:
                    trends.append(part[0])
                    by_cell[half] += part[1]
        if (n_usable := sum(len(part.column) for part in trends)) < global_level.MIN_FEATURES:
            raise ValueError(
                f"adjust_global needs {global_level.MIN_FEATURES} features or more that can be fitted, to estimate a "
                f"genome-wide level, and the data has {n_usable}. Pass them all, and choose features with mask_var."
            )
        level = level.refined(Trends.joined(trends), by_cell)
    return level


def _global_block(
    block: Block, regressions: list[Regression], half: np.ndarray, say: np.ndarray
) -> list[tuple[Trends, np.ndarray] | None]:
    observed = _observed(block)
    return [
        global_level.gather(observed.take(own), block.columns[own], regression, say) if len(own) else None
        for regression, own in zip(regressions, (np.flatnonzero(half[block.columns] == k) for k in (0, 1)), strict=True)
    ]


def with_donor_prior(plan: Plan, source: Source, lottery: np.ndarray, runner: Runner) -> Plan:
    """Estimate the donors' prior on the first features of the lottery that can be fitted."""
    layout, regression = plan.layout, plan.curves.regression
    if not layout.n_donors:
        return plan
    n_deviations, n_means = regression.frame.donor_design.shape[1], regression.effects.stop
    size = 8 * (layout.n_donors * n_deviations * (n_means + n_deviations) + n_means**2)
    wanted = int(np.clip(DONOR_EVIDENCE_BYTES // size, 30, N_FEATURES_FOR_DONORS))
    parts: list[Quadratic] = []
    start, n_found = 0, 0
    while n_found < wanted and start < len(lottery):
        stop = start + max(wanted - n_found, start // 2)
        blocks = source.blocks(np.sort(lottery[start:stop]), plan.block_width)
        parts += filter(None, runner.map(_donor_block, blocks, plan, description="Donors"))
        start, n_found = stop, sum(len(part.value) for part in parts)
    if not parts:
        return plan
    return plan.again(
        plan.cells, estimate_prior(Quadratic.joined(parts)[:wanted], layout.donor_groups, plan.donor_prior)
    )


def _donor_block(block: Block, plan: Plan) -> Quadratic | None:
    return evidence_on_donors(_observed(block), plan)


def fit(
    source: Source,
    plan: Plan,
    shapes: dict[str, tuple[int, ...]],
    names: pd.Index,
    columns: np.ndarray,
    runner: Runner,
    level: GlobalLevel | None = None,
) -> Results:
    """Return the results that `shapes` lists for the features at `columns`, with NaN for those without a fit."""
    results = {name: np.full((len(names), *shape), np.nan) for name, shape in shapes.items()}
    results |= {"status": np.full(len(names), NOT_SELECTED), "n_cells": np.zeros(len(names), int)}
    seeds = feature_seeds(names, plan.settings.seed, plan.settings.n_chains)
    sampled = "beta" in shapes or plan.settings.min_effect > 0
    plans, choice = [plan], np.zeros(len(names), int)
    if level is not None:
        plans = [plan.again(with_shift(level.cells, shift), plan.donor_prior) for shift in level.shifts]
        choice = level.half
    blocks = source.blocks(columns, len(plans) * plan.block_width)
    items = [(block, choice[block.columns], seeds[block.columns] if sampled else None) for block in blocks]
    for parts in runner.map(_fit_block, items, plans, list(shapes), description="Fitting"):
        for rows, part in parts:
            for name, values in part.items():
                results[name][rows] = values
    return results


def _fit_block(
    item: tuple[Block, np.ndarray, np.ndarray | None], plans: list[Plan], wanted: list[str]
) -> list[tuple[np.ndarray, Results]]:
    """Fit each feature under the plan chosen for it. Return parts of the results, each with its columns."""
    (block, choice, seeds), observed, parts = item, _observed(item[0]), []
    for chosen in np.unique(choice):
        own = slice(None) if len(plans) == 1 else choice == chosen
        everywhere, positions, fitted = fit_block(
            observed.take(own), None if seeds is None else seeds[own], plans[chosen]
        )
        columns = block.columns[own]
        parts += [(columns, everywhere), (columns[positions], {name: fitted[name] for name in wanted if fitted})]
    return parts


class MistAgain:
    """A stored fit, to be tested again under other designs."""

    def __init__(self, data: Data, modality: str | None, key: str) -> None:
        self.fit = MistFit.of(data, modality, key)
        self.observations, self.design = self.fit.observations(data, modality), self.fit.design_for
        self.tested = list(filter(None, [self.observations.keys.groupby]))

    def tests(self, designs: list[Design], runner: Runner, scratch: StrPath | None) -> Iterator[tuple[np.ndarray, ...]]:
        """Yield the p-values and q-values under each design."""
        stored, rows, names = self.fit, self.observations.rows, self.fit.adata.var_names
        columns, lottery = np.flatnonzero(stored.var("status") != STATUSES[NOT_SELECTED]), feature_lottery(names)
        with open_source(stored.adata, rows, runner, **stored.layers, allow_levels=True, scratch=scratch) as source:
            for design in designs:
                cells, settings = design.cells, stored.settings
                if settings.adjust_global:
                    cells = with_shift(cells, stored.obs(GLOBAL_SHIFT).to_numpy()[rows])
                plan = Plan.of(cells, design.basis, design.boundaries, settings, stored.record.get("loading_sd"))
                plan = with_donor_prior(plan, source, lottery, runner)
                pvalues = fit(source, plan, {"pvalue": ()}, names, columns, runner)["pvalue"]
                yield pvalues, qvalues(pvalues)
