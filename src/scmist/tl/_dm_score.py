"""Score a stored fit again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from .._core.access import Data, modality_of
from .._core.checks import Seed, check_choice, storable_seed
from .._core.docs import shared_arguments
from .._core.results import Result, claim_slots, write_result
from .._core.runner import Runner
from .._mist.model.algebra import root
from .._mist.model.scores import METRICS, score_all, score_shapes
from .._mist.stored import SCORE_TOOL, MistFit, by_place, contrast_label, labelled

N_DRAWS = 600
BLOCK_WIDTH = 128


@shared_arguments
def dm_score(
    adata: Data,
    groups: object | Sequence[object] | None = None,
    *,
    metric: Literal["squared", "absolute"] = "squared",
    key: str = "mist",
    key_added: str = "dm_score",
    modality: str | None = None,
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> Data | None:
    """Score the curves of :func:`mist` for other groups or by another metric, without fitting again.

    Parameters
    ----------
    adata
        Data with a result of :func:`mist`.
    groups
        One group, to score its change along pseudotime; a reference and another group, to score their difference;
        or more, for each pair and overall. By default, all groups of the fit.
    metric
        ``"squared"`` is the paper's area, min ∫ (curve − C)² over constants C. ``"absolute"`` is min ∫ abs(curve − C).
    key
        The fit's `key_added`.
    key_added
        The key of the scores. It differs from the fit's, so that they never stand beside another contrast's p-value.
    rng
        The seed for the intervals. They use the fit's draws if it kept them, and otherwise Gaussian draws for each
        group apart, which makes them too wide where donors are in several groups.

    Returns
    -------
    The copy if `copy=True`, and otherwise `None`. ``var["dm_score_score"]``, its interval, the change's size,
    direction and time, and ``var["dm_score_status"]`` are as in :func:`mist`. Pass ``key="dm_score"`` to
    :func:`scmist.get.dm_table` to see them.
    """
    fit, runner = MistFit.of(adata, modality, key), Runner(n_jobs, progress=False)
    check_choice("metric", metric, METRICS)
    labels = fit.groups if groups is None else np.atleast_1d(np.array(groups, dtype=object))
    chosen = [fit.group_index(label) for label in labels]
    if not chosen or len(set(chosen)) < len(chosen):
        raise ValueError(f"groups must name different groups, not {groups!r}.")
    axis, seed = fit.axis, storable_seed(rng)
    contrasts = axis.contrasts(chosen)
    results = {name: np.full((fit.adata.n_vars, *shape), np.nan) for name, shape in score_shapes(len(chosen)).items()}
    claim_slots(fit.adata, key_added, SCORE_TOOL, **by_place(results | {"status": fit.var("status")}))

    noise = np.random.default_rng(seed).standard_normal((len(fit.groups), axis.basis.n_terms, N_DRAWS))

    def score(rows: np.ndarray) -> dict[str, np.ndarray]:
        beta = fit.varm("beta", rows)
        if fit.has("varm", "beta_draws"):
            draws = fit.varm("beta_draws", rows).reshape(*beta.shape[:2], -1, beta.shape[2]).mT
        else:
            draws = beta[..., None] + root(fit.varm("beta_cov", rows)) @ noise
        return score_all(contrasts, beta, draws, fit.varm("span", rows), metric)

    fitted = fit.positions(None)
    blocks = [fitted[start : start + BLOCK_WIDTH] for start in range(0, len(fitted), BLOCK_WIDTH)]
    for rows, scores in zip(blocks, runner.map(score, blocks, description="Scoring"), strict=True):
        for name, values in results.items():
            values[rows] = scores[name]

    names = [contrast_label(fit.groups, contrast.groups) for contrast in contrasts]
    record = {"metric": metric, "groups": [fit.groups[g] for g in chosen], "contrasts": names, "seed": seed}
    results = labelled(results, fit.clock, names, relative=fit.relative) | {"status": fit.var("status").array.copy()}
    result = Result(record | fit.identity, **by_place(results))
    adata = adata.copy() if copy else adata
    write_result(modality_of(adata, modality), key_added, SCORE_TOOL, result)
    return adata if copy else None
