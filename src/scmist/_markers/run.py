"""Survey the cells in a sample of all features, then compare the groups block by block."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from anndata import AnnData
from scipy.special import logit

from .._core.counts import Block, Source
from .._core.coverage import blocks_of, measure_coverage, read_levels
from .._core.design import indicators
from .._core.folds import Folds
from .._core.log import logger
from .._core.runner import Runner
from .._core.seeds import feature_lottery
from .._genome.whole import are_chosen, genome_logits
from .._stats.cell_levels import Levels, cell_shifts, usual_noise
from .._stats.dispersion import array_weights
from .._stats.global_level import genome_shift, is_genome_wide, most_common
from .design import MIN_CELLS
from .model.compare import Question, against_reference, compare
from .model.donors import GRID, estimate_prior
from .model.groups import Cells, Groups, Layout

BLOCK_ENTRIES = 2**19
N_FEATURES_FOR_LEVEL = 2000
"""How many observed features an average cell has among those that its genome-wide level comes from."""
N_FEATURES_FOR_NOISE, MAX_RESIDUALS = 500, 2**23
"""The same for its weight and the groups' common trend, as far as the memory for its residuals goes."""
N_FEATURES_FOR_DONORS = 500
MIN_FEATURES = 20
"""Fewer say nothing of a cell's level or noise."""
RESULTS = ("level", "n_cells", "difference", "score", "pvalue", "specific_pvalue")


@dataclass(frozen=True)
class Survey:
    """What all features share."""

    cells: Cells
    rho: float
    sample: np.ndarray
    """Features that vary, in a random order."""
    adjusted: bool = False
    """Whether the cells have a genome-wide level."""
    residuals: np.ndarray | None = None
    """(features, cells), of some of them."""


def survey_noise(source: Source, lottery: np.ndarray, cells: Cells, runner: Runner) -> tuple[Survey, float]:
    """Return the usual noise, from the first features of a `lottery`, and the features it takes to see a cell once."""
    found = measure_coverage(source, np.sort(lottery[:N_FEATURES_FOR_LEVEL]), runner).features
    per_observed = found["n_observed"].size * len(source.rows) / max(found["n_observed"].sum(), len(source.rows))
    found = found[(found["n_observed"] > 1) & (found["variance"] > 0)]
    rho, dispersion = usual_noise(*found[["n_observed", "mean", "variance", "inverse_depth"]].to_numpy(float).T)
    return Survey(cells._replace(dispersion=dispersion), rho, lottery), per_observed


def survey(source: Source, adata: AnnData, cells: Cells, runner: Runner, *, adjust_global: bool) -> Survey:
    """Find the usual noise, each cell's weight and, if asked for, its genome-wide level."""
    lottery, n_cells = feature_lottery(adata.var_names), len(source.rows)
    found, per_observed = survey_noise(source, lottery, cells, runner)
    cells, rho, has_many = found.cells, found.rho, adata.n_vars >= MIN_FEATURES
    genome = genome_logits(adata, source.rows) if adjust_global else None
    if not has_many and genome is None:
        if adjust_global:
            logger.warning("So few features cannot show a cell's genome-wide level. Differences are absolute.")
        return found
    if adjust_global:
        blocks = blocks_of(source, np.sort(lottery[: int(N_FEATURES_FOR_LEVEL * per_observed)]))

        def sweep(function: Callable[..., Any], shift: np.ndarray) -> Iterator[Any]:
            return runner.map(_with_levels, blocks, function, rho, shift, description="Global level")

        shift, information = cell_shifts(sweep, n_cells)
        cells = cells._replace(shift=shift)

    layout, n_sampled = Layout(cells), int(min(N_FEATURES_FOR_NOISE * per_observed, MAX_RESIDUALS / n_cells))
    blocks = _blocks(source, np.sort(lottery[: max(n_sampled, MIN_FEATURES)]), layout)
    parts = zip(*runner.map(_with_levels, blocks, _sampled, rho, layout, description="Cells"), strict=True)
    residuals, trends, precision = map(np.concatenate, parts)
    if adjust_global:
        design = indicators(cells.group, cells.n_groups)
        common = shift + _common_trend(trends, precision)[cells.group]
        stands = has_many and not are_chosen(adata)
        if genome is not None and not (stands and is_genome_wide(common, genome, information + 1e-9, design)):
            logger.info("The features do not stand for the genome, so its level comes from obs['global_level'].")
            common = genome_shift(np.array([shift * information, information]), genome, design)
        cells = cells._replace(shift=common - common.mean())
    if not has_many:
        return Survey(cells, rho, lottery, adjust_global)
    weight = array_weights(residuals**2, (residuals != 0).astype(np.float32), np.ones(n_cells), np.zeros(n_cells))
    residuals /= residuals.std(axis=1, keepdims=True) + 1e-12
    return Survey(cells._replace(weight=weight), rho, lottery, adjust_global, residuals)


def _with_levels(block: Block, function: Callable[..., Any], rho: float, *shared: Any) -> Any:
    return function(Levels.of(*read_levels(block), rho), *shared)


def _blocks(source: Source, columns: np.ndarray, layout: Layout) -> list[Block]:
    n_columns, n_groups = len(layout.prior), layout.cells.n_groups
    by_group = max(n_columns, layout.n_donors, len(GRID) * bool(layout.n_donors))
    return source.blocks(columns, max(BLOCK_ENTRIES // max(len(source.rows), n_groups * by_group, n_columns**2), 1))


def _sampled(block: Levels, layout: Layout) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the residuals, and how far each group lies from its feature's mean in logits, and how precisely."""
    groups = Groups.of(block, layout)
    weight, levels = groups.sums.weight, groups.sums.levels
    mean = (levels.sum(axis=1, keepdims=True) / (weight.sum(axis=1, keepdims=True) + 1e-9)).clip(1e-6, 1 - 1e-6)
    trend = logit(((levels + mean / 2) / (weight + 1 / 2)).clip(1e-6, 1 - 1e-6)) - logit(mean)
    return groups.residuals.astype(np.float32), trend, weight * mean * (1 - mean) / groups.dispersion


def _common_trend(trends: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """Return what most features do in each group. A mean over features would take up the group's own markers."""
    shows = precision > 1  # Otherwise a logit is too skewed, or too far shrunk.
    return np.array(
        [
            most_common(trends[own, g, None], precision[own, g])[0][0] if own.sum() >= MIN_FEATURES else 0
            for g, own in enumerate(shows.T)
        ]
    )


def run_markers(
    source: Source, columns: np.ndarray, surveyed: Survey, question: Question, folds: Folds, runner: Runner
) -> dict[str, np.ndarray]:
    """Return the (features, groups) `RESULTS`, which are NaN but for the features at `columns`."""
    cells, rho, fold = surveyed.cells, surveyed.rho, folds.of_feature
    layouts = [
        Layout(cells._replace(group=each.groups.codes)) for each in folds.observations if each.groups is not None
    ]

    def items(columns: np.ndarray) -> list[tuple[Block, int]]:
        return [
            (block, k) for k, own in enumerate(layouts) for block in _blocks(source, columns[fold[columns] == k], own)
        ]

    if cells.donor is not None:
        sample = items(np.sort(surveyed.sample[:N_FEATURES_FOR_DONORS]))
        evidence = runner.map(_run_block, sample, _donor_evidence, rho, layouts, question, description="Donors")
        question = question._replace(donor_prior=estimate_prior(np.concatenate(list(evidence))))
    results, blocks = {name: np.full((len(fold), cells.n_groups), np.nan) for name in RESULTS}, items(columns)
    parts = runner.map(_run_block, blocks, compare, rho, layouts, question, description="Comparing")
    for (block, _), part in zip(blocks, parts, strict=True):
        for name, values in part.items():
            results[name][block.columns] = values
    return results


def specific_pvalues(
    source: Source, cells: Cells, group: np.ndarray, sign: np.ndarray, folds: Folds, runner: Runner
) -> np.ndarray:
    """Test whether each feature's `group` differs from each other group, by its `sign`. NaN if it cannot."""
    columns = np.arange(len(group))
    surveyed = survey_noise(source, np.random.default_rng(0).permutation(columns), cells, runner)[0]
    results = run_markers(source, columns, surveyed, Question(None, MIN_CELLS), folds, runner)
    agrees = results["difference"][columns, group] * sign > 0
    return np.where(agrees, results["specific_pvalue"][columns, group], np.nan)


def _run_block(
    item: tuple[Block, int],
    function: Callable[[Groups, Question], Any],
    rho: float,
    layouts: list[Layout],
    question: Question,
) -> Any:
    return function(_with_levels(item[0], Groups.of, rho, layouts[item[1]]), question)


def _donor_evidence(groups: Groups, question: Question) -> np.ndarray:
    """Return log likelihoods on the grid. Those of the reference against itself, and of too few cells, are flat."""
    comparison = against_reference(groups, question)
    counts = comparison.is_tested & (np.arange(comparison.is_tested.shape[1]) != question.reference)
    return np.where(counts[..., None], comparison.with_donors()[2], 0)
