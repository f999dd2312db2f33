"""Plan the passes over the genome: one for each fold of chromosomes and each set of cells that is compared."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from .._core.folds import Folds
from .._core.log import logger
from .design import Design
from .model.contrasts import Contrast
from .model.stretch import Plan


@dataclass(frozen=True)
class Search:
    """Some contrasts among the cells at `rows` of `obs`, on the chromosomes of one fold."""

    fold: int
    rows: np.ndarray
    numbers: np.ndarray
    """The place of each of the plan's contrasts among the design's."""
    plan: Plan


def plan_searches(design: Design, folds: Folds, shared: Plan, n_null: int) -> tuple[list[Contrast], list[Search]]:
    """Return the design's contrasts, and the searches. `shared` is a plan for all cells, without any contrast."""
    depth, numbers = shared.background.depth, range(len(design.labels))
    rng = np.random.default_rng(shared.settings.seed)
    contrasts = [design.contrast(c, depth, n_null, rng) for c in numbers]
    designs, by_fold = [design], [dict(enumerate(contrasts))]
    if folds.inferred:
        designs, by_fold = [replace(design, observations=each) for each in folds.observations], []
        for each in designs:
            rng = np.random.default_rng(shared.settings.seed)
            by_fold.append({})
            for c in numbers:
                with suppress(ValueError):
                    by_fold[-1][c] = each.contrast(c, depth, n_null, rng)
        contrasts = [_with_equal_nulls(contrasts[c], c, by_fold, design.labels[c]) for c in numbers]

    searches = []
    for fold, (each, own) in enumerate(zip(designs, by_fold, strict=True)):
        for together in filter(None, [[c] for c in own] if design.pairs else [list(own)]):
            cells = each.compared(together[0])
            plan = replace(
                shared,
                cells=shared.cells.among(cells),
                background=shared.background._replace(shift=shared.background.shift[cells], depth=depth[cells]),
                cell_weight=shared.cell_weight[cells],
                contrasts=[own[c] for c in together],
            )
            searches.append(Search(fold, design.observations.rows[cells], np.array(together), plan))
    return contrasts, searches


def _with_equal_nulls(contrast: Contrast, number: int, by_fold: list[dict[int, Contrast]], label: str) -> Contrast:
    """Give a contrast as many null designs in every fold, so that each makes a whole genome. Return one fold's."""
    having = [own for own in by_fold if number in own]
    if len(having) < len(by_fold):
        logger.warning("Some chromosomes are not scanned for %r, since the others leave nothing of it.", label)
    for own in having:
        fewest = np.min([(each[number].n_shuffles, each[number].n_reversals) for each in having], axis=0)
        contrast = own[number] = own[number].with_nulls(*map(int, fewest))
    return contrast
