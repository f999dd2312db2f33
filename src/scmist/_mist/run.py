"""A run of mist: estimate what the features share, then fit them block by block."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from .._core.access import Data
from .._core.counts import Block, Source, open_source
from .._core.files import StrPath
from .._core.folds import Folds
from .._core.log import logger, silenced
from .._core.runner import Runner
from .._core.seeds import feature_lottery, feature_seeds
from .._stats.multiplicity import qvalues
from .design import Design, design_like
from .model.donors import estimate_prior
from .model.fit import NOT_SELECTED, STATUSES, Results, evidence_on_donors, fit_block
from .model.global_level import Shift, with_shift
from .model.plan import Plan
from .model.quadratic import Quadratic
from .model.settings import Settings
from .stored import MistFit
from .survey import observed

N_FEATURES_FOR_DONORS = 256
DONOR_EVIDENCE_BYTES = 2**28


def make_plan(
    source: Source, design: Design, shift: Shift | None, settings: Settings, names: pd.Index, runner: Runner
) -> Plan:
    """Plan the fit, with the donors' prior from a sample of all features."""
    return with_donor_prior(_vague_plan(design, shift, settings), source, feature_lottery(names), runner)


def _vague_plan(design: Design, shift: Shift | None, settings: Settings) -> Plan:
    cells = design.cells if shift is None else with_shift(design.cells, shift.mean)
    return Plan.of(cells, design.basis, design.boundaries, settings, None if shift is None else shift.loading_sd)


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
        blocks = source.blocks(np.sort(lottery[start:stop]), plan.curve_width)
        parts += filter(None, runner.map(_donor_block, blocks, plan, description="Donors"))
        start, n_found = stop, sum(len(part.value) for part in parts)
    if not parts:
        return plan
    return plan.again(
        plan.cells, estimate_prior(Quadratic.joined(parts)[:wanted], layout.donor_groups, plan.donor_prior)
    )


def _donor_block(block: Block, plan: Plan) -> Quadratic | None:
    return evidence_on_donors(observed(block), plan)


@dataclass(frozen=True)
class HeldOut:
    """The plans under which features are tested, if the curves' own times or labels were inferred from them."""

    plans: list[Plan | None]
    """None for a fold whose cells cannot be compared."""
    of_feature: np.ndarray

    @classmethod
    def of(cls, folds: Folds, design: Design, shift: Shift | None, plan: Plan) -> HeldOut:
        """Plan the tests of each fold like those of the user's own `design`, and with the same prior on donors."""
        plans: list[Plan | None] = []
        for observations in folds.among(design.observations.rows).observations:
            try:
                with silenced():
                    own = _vague_plan(design_like(design, observations, plan.settings.min_cells), shift, plan.settings)
            except ValueError as error:
                logger.warning("Some chromosomes get a p-value of 1, since the others give them this design: %s", error)
                plans.append(None)
            else:
                takes_prior = plan.layout.n_donors and own.donor_prior.own.shape == plan.donor_prior.own.shape
                plans.append(own.again(own.cells, plan.donor_prior) if takes_prior else own)
        return cls(plans, folds.of_feature)


def fit(
    source: Source,
    plan: Plan,
    shapes: dict[str, tuple[int, ...]],
    names: pd.Index,
    columns: np.ndarray,
    runner: Runner,
    shift: Shift | None = None,
    held_out: HeldOut | None = None,
) -> Results:
    """Return the results that `shapes` lists for the features at `columns`, with NaN for those without a fit."""
    results = {name: np.full((len(names), *shape), np.nan) for name, shape in shapes.items()}
    results |= {"status": np.full(len(names), NOT_SELECTED), "n_cells": np.zeros(len(names), int)}
    seeds = feature_seeds(names, plan.settings.seed, plan.settings.n_chains)
    sampled = "beta" in shapes or plan.settings.min_effect > 0
    plans, half = (
        _by_half(plan, shift),
        np.zeros(len(names), int) if shift is None or shift.half is None else shift.half,
    )
    folds = [plans] if held_out is None else [_by_half(each, shift) if each else None for each in held_out.plans]
    fold = np.zeros(len(names), int) if held_out is None else held_out.of_feature
    items = [
        (block, k, half[block.columns], seeds[block.columns] if sampled else None)
        for k in range(len(folds))
        for block in source.blocks(columns[fold[columns] == k], len(plans) * plan.block_width)
    ]
    for parts in runner.map(_fit_block, items, plans, folds, list(shapes), description="Fitting"):
        for rows, part in parts:
            for name, values in part.items():
                results[name][rows] = values
    return results


def _by_half(plan: Plan, shift: Shift | None) -> list[Plan]:
    """Return the plan for each half of the features, if these take the genome-wide level from each other."""
    if shift is None or shift.half is None:
        return [plan]
    cells = replace(plan.cells, covariates=plan.cells.covariates[:, :-1])
    return [plan.again(with_shift(cells, values), plan.donor_prior) for values in shift.values]


def _fit_block(
    item: tuple[Block, int, np.ndarray, np.ndarray | None],
    plans: list[Plan],
    folds: list[list[Plan] | None],
    wanted: list[str],
) -> list[tuple[np.ndarray, Results]]:
    """Fit each feature under the plan of its half. Return parts of the results, each with its columns."""
    (block, fold, half, seeds), values, parts = item, observed(item[0]), []
    tested = folds[fold]
    for chosen in np.unique(half):
        own = slice(None) if len(plans) == 1 else half == chosen
        everywhere, positions, fitted = fit_block(
            values.take(own), None if seeds is None else seeds[own], plans[chosen], tested[chosen] if tested else None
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
        columns, (shift, own_rho) = (
            np.flatnonzero(stored.var("status") != STATUSES[NOT_SELECTED]),
            stored.surveyed(rows),
        )
        with open_source(stored.adata, rows, runner, **stored.layers, allow_levels=True, scratch=scratch) as source:
            for design in designs:
                weighed = replace(design, cells=replace(design.cells, own_rho=own_rho))
                plan = make_plan(source, weighed, shift, stored.settings, names, runner)
                pvalues = fit(source, plan, {"pvalue": ()}, names, columns, runner)["pvalue"]
                yield pvalues, qvalues(pvalues)
