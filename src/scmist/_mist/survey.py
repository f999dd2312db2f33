"""Look at the cells through a sample of all features, whatever `mask_var` says, before any feature is fitted."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.counts import Block, Source
from .._core.log import logger, silenced
from .._core.observations import OUTLIER, Observations, warn_of_clusters
from .._core.runner import Runner
from .._core.seeds import feature_lottery
from .._genome.whole import are_chosen, genome_logits
from .._stats.global_level import NOTABLE_DRIFT, drift, genome_shift, is_genome_wide, level_sums, rough_shift
from .._stats.residuals import design_effects
from .design import Design
from .model import global_level
from .model.basis import Spline
from .model.curves import Curves
from .model.entries import Observed
from .model.fit import usable
from .model.global_level import MIN_FEATURES, GlobalLevel, Shift, Trends, trend_design
from .model.layout import Cells
from .model.regression import Regression
from .model.settings import Settings
from .model.survey import Sample, block_width, plain_curves

BLOCK_ENTRIES = 2**20
N_FEATURES_FOR_LEVEL = 2000
"""How many observed features an average cell has among those that its genome-wide level comes from."""
N_FEATURES_FOR_RESIDUALS, MAX_RESIDUALS = 200, 2**24
"""The same for its residuals, as far as the memory for them goes."""
N_FEATURES_FOR_STRANGERS, N_ROUNDS_FOR_STRANGERS = 1000, 12
N_ROUNDS_FOR_NOISE = 3


@dataclass(frozen=True)
class Survey:
    """The design with the cells that stay, and what the fit allows for beside it."""

    design: Design
    shift: Shift | None
    """The genome-wide level with `adjust_global`, and otherwise any part of it that is due to depth."""
    weight: np.ndarray
    """The share of its weight that each cell keeps."""


def observed(block: Block) -> Observed:
    """Read counts, or levels."""
    return Observed(*block.counts(), True) if len(block.parts) == 2 else Observed.of_levels(block.levels())


def survey(
    source: Source,
    adata: AnnData,
    design_of: Callable[[Observations], Design],
    design: Design,
    settings: Settings,
    runner: Runner,
) -> Survey:
    """Find the cells that are noisy or of another type, clusters that the design lacks, and the genome-wide level."""
    lottery, n_cells = feature_lottery(adata.var_names), len(design.observations)
    pool = _blocks(source, lottery[:N_FEATURES_FOR_LEVEL])
    sums = np.sum(list(runner.map(_sums, pool, description="Surveying")), axis=0)
    per_observed = min(adata.n_vars, N_FEATURES_FOR_LEVEL) / max(sums[2].mean(), 1)
    is_default = settings.likelihood == Settings.likelihood
    seeks_strangers = is_default and design.cells.fates is not None
    n_wanted = (N_FEATURES_FOR_STRANGERS if seeks_strangers else N_FEATURES_FOR_RESIDUALS) * per_observed
    sample = lottery[: max(int(min(n_wanted, N_FEATURES_FOR_LEVEL, MAX_RESIDUALS / n_cells)), MIN_FEATURES)]
    residuals = _residuals(source, sample, design, runner)

    # Strangers pull their lineage's curve towards themselves, and so hide others until they are left out.
    for _ in range(N_ROUNDS_FOR_STRANGERS * seeks_strangers):
        if residuals is None or not (strangers := residuals.strangers(design.cells)).any():
            break
        with silenced():
            design = design_of(design.observations.without(strangers, OUTLIER, "a methylome of another type"))
        source = replace(source, rows=design.observations.rows)
        residuals, sums = _residuals(source, sample, design, runner), sums[:, ~strangers]
    if n_strangers := n_cells - len(design.observations):
        logger.warning(
            "Leaving out %d cells whose methylation is unlike that of their lineages at their time, as that of another "
            "cell type would be. Their status in obs is %r.",
            *(n_strangers, OUTLIER),
        )

    cells, shift, weight = design.cells, None, np.ones(len(design.observations))
    trends = trend_design(cells)
    if residuals is not None:
        left = residuals.standardised(beyond_level=settings.adjust_global)
        known = np.hstack([trends, cells.covariates])
        warn_of_clusters(adata, design.observations, lambda labelings: design_effects(left, known, labelings))
    if residuals is not None and is_default:
        design, weight = _with_own_rho(source, sample, design, residuals, runner)
        if not settings.adjust_global and (bias := residuals.depth_bias(cells)):
            shift = Shift.for_all(*bias)
            logger.log(
                logging.WARNING if np.ptp(bias[0]) > NOTABLE_DRIFT else logging.INFO,
                "Depth goes with pseudotime or the groups, and features have more calls in one state than in the "
                "other. That shifts the levels by up to %.2f logits, which the curves and tests allow for.",
                np.ptp(bias[0]),
            )

    genome, level = genome_logits(adata, design.observations.rows), None
    if genome is None or (residuals is not None and not are_chosen(adata)):
        level = rough_shift(sums) - (0 if shift is None else shift.mean)
        if settings.adjust_global:
            start = GlobalLevel.start(design.cells, settings.family, np.argsort(lottery) % 2, level)
            shift = _refined(start, _blocks(source, lottery[: int(N_FEATURES_FOR_LEVEL * per_observed)], 256), runner)
            level = shift.mean
    if genome is not None and (level is None or not is_genome_wide(level, genome, sums[2], trends)):
        if settings.adjust_global:
            logger.info("The features do not stand for the genome, so its level comes from obs['global_level'].")
            shift = Shift.for_all(genome_shift(sums, genome, trends), global_level.GENOME_LOADING_SD)
        else:
            _warn_of_drift(genome, sums[2], cells, trends, NOTABLE_DRIFT)
    elif level is not None and not settings.adjust_global and adata.n_vars >= MIN_FEATURES:
        # Among few features, some that change can move the mean.
        least = max(NOTABLE_DRIFT, 3 / np.sqrt(min(adata.n_vars, N_FEATURES_FOR_LEVEL)))
        _warn_of_drift(level, sums[1], cells, trends, least)
    return Survey(design, shift, weight)


def _with_own_rho(
    source: Source, sample: np.ndarray, design: Design, residuals: Sample | None, runner: Runner
) -> tuple[Design, np.ndarray]:
    """Give noisy cells a dispersion of their own, and return the share of its weight that each cell keeps.

    Many noisy cells raise their stage's ρ, and so hide some of their kind. Those stand out once the rest are known.
    """
    rho, weight = np.zeros(len(design.observations)), np.ones(len(design.observations))
    for step in range(N_ROUNDS_FOR_NOISE):
        residuals = _residuals(source, sample, design, runner) if step else residuals
        if residuals is None or not (more := residuals.own_rho())[0].any():
            break
        rho, weight = rho + (1 - rho) * more[0], weight * more[1]
        design = replace(design, cells=replace(design.cells, own_rho=rho))
    return design, weight


def check_values(source: Source, names: pd.Index, columns: np.ndarray, runner: Runner) -> None:
    """Refuse a bad value now, and not late in a long fit. The survey checks the features that it reads."""
    others = np.setdiff1d(columns, feature_lottery(names)[:N_FEATURES_FOR_LEVEL])
    list(runner.map(_check_block, _blocks(source, others), description="Checking"))


def _check_block(block: Block) -> None:
    observed(block)


def _blocks(source: Source, columns: np.ndarray, widest: int = BLOCK_ENTRIES) -> list[Block]:
    return source.blocks(np.sort(columns), int(np.clip(BLOCK_ENTRIES // len(source.rows), 1, widest)))


def _sums(block: Block) -> np.ndarray:
    return level_sums(*observed(block)[:2])


def _residuals(source: Source, columns: np.ndarray, design: Design, runner: Runner) -> Sample | None:
    if len(columns) < MIN_FEATURES:
        return None
    spline = Spline.of(design.cells.time)
    curves = plain_curves(design.cells, spline, design.boundaries)
    blocks = _blocks(source, columns, block_width(design.cells, spline))
    parts = list(filter(None, runner.map(_residual_block, blocks, curves, description="Cells")))
    return Sample.joined(parts) if sum(len(part.score) for part in parts) >= MIN_FEATURES else None


def _residual_block(block: Block, curves: Curves) -> Sample | None:
    entries = usable(observed(block), curves.regression.frame, global_level.MIN_CELLS)[0]
    return Sample.fitted(entries, curves) if len(entries) else None


def _warn_of_drift(shift: np.ndarray, weights: np.ndarray, cells: Cells, design: np.ndarray, least: float) -> None:
    size = max(drift(shift, weights * (cells.group == group), design) for group in np.unique(cells.group[weights > 0]))
    if size > least:
        logger.warning(
            "The genome-wide level moves by about %.1f logits along pseudotime, so nearly every feature changes "
            "with it. Pass adjust_global=True to find change beyond it.",
            size,
        )


def _refined(level: GlobalLevel, blocks: list[Block], runner: Runner) -> Shift:
    for _ in range(global_level.N_ROUNDS):
        trends, by_cell = [], np.zeros((2, 3, len(level.cells.time)))
        shared = [level.regression(0), level.regression(1)], level.shift.half, level.say
        for parts in runner.map(_global_block, blocks, *shared, description="Global level"):
            for half, part in enumerate(parts):
                if part is not None:
                    trends.append(part[0])
                    by_cell[half] += part[1]
        if (n_usable := sum(len(part.column) for part in trends)) < MIN_FEATURES:
            raise ValueError(
                f"adjust_global needs {MIN_FEATURES} features or more that can be fitted, or obs['global_level'], and "
                f"the data has {n_usable}. Pass the whole object, and choose features with mask_var."
            )
        level = level.refined(Trends.joined(trends), by_cell)
    return level.shift


def _global_block(
    block: Block, regressions: list[Regression], half: np.ndarray, say: np.ndarray
) -> list[tuple[Trends, np.ndarray] | None]:
    values = observed(block)
    return [
        global_level.gather(values.take(own), block.columns[own], regression, say) if len(own) else None
        for regression, own in zip(regressions, (np.flatnonzero(half[block.columns] == k) for k in (0, 1)), strict=True)
    ]
