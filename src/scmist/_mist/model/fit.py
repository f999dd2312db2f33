"""Fit, score and test one block of features."""

from __future__ import annotations

from collections import Counter

import numpy as np

from ..._core.runner import stop_if_cancelled
from ..._stats.multiplicity import simes
from .algebra import invert
from .basis import Basis
from .convergence import rhat_and_ess
from .coverage import WINDOW
from .entries import Entries, Observed
from .layout import Cells, Layout
from .pilot import Pilot, Variation, donor_evidence
from .plan import Plan
from .posterior import Posterior, draw
from .quadratic import Quadratic
from .regression import Frame
from .scores import score_all, score_shapes
from .settings import Settings
from .tests import pvalues

Results = dict[str, np.ndarray]

OK, NOT_COVERED, TOO_FEW, ALL_UNMETHYLATED, ALL_METHYLATED, CONSTANT, TOO_NARROW, NOT_SELECTED, NOT_CONVERGED = range(9)
STATUSES = (
    "ok",
    "not covered",
    "too few cells",
    "all unmethylated",
    "all methylated",
    "constant level",
    "too little pseudotime covered",
    "not selected",
    "not converged",
)
MIN_CELLS_FOR_VARIANCE = 2


def result_shapes(cells: Cells, basis: Basis, n_stages: int, settings: Settings) -> dict[str, tuple[int, ...]]:
    """Return the results that apply to a run, with the shape that each has for one feature."""
    n_curves, n_effects = len(cells.covered), cells.covariates.shape[1] + settings.adjust_global
    curves, chains = (n_curves, basis.n_terms), (settings.n_chains, settings.n_draws)
    tests = ["pvalue"] + ["offset_pvalue"] * (cells.n_groups > 1)
    numbers = (
        [*tests, "rhat", "ess"] + ["sample_sd"] * (cells.donor is not None) + ["lineage"] * (cells.fates is not None)
    )
    shapes = score_shapes(n_curves) | dict.fromkeys(numbers, ())
    shapes |= {"beta": curves, "beta_cov": (*curves, basis.n_terms), "span": (n_curves, 2)}
    shapes |= dict.fromkeys(settings.family.dispersions, (n_curves, n_stages))
    if n_curves > 2:
        shapes |= {f"pair_{name}": shapes["pair_score"] for name in tests}
    if n_effects:
        shapes |= dict.fromkeys(("effects", "effects_sd"), (n_effects,))
    if settings.adjust_global:
        shapes |= {"observed_beta": curves, "observed_beta_cov": shapes["beta_cov"], "genome_beta": curves}
    if settings.keep_draws:
        shapes |= {"beta_draws": (n_curves, *chains, basis.n_terms), "score_draws": chains}
    return shapes


def fit_block(
    observed: Observed, seeds: np.ndarray | None, plan: Plan, tested: Plan | None
) -> tuple[Results, np.ndarray, Results]:
    """Return each feature's status and number of cells, the positions of those with a fit, and their results.

    Without `seeds`, the features are only tested. The tests go by the times and labels of `tested`, which may be the
    `plan` itself, or None if no test can be made.
    """
    entries, status, n_cells = screen(observed, plan)
    fitted = np.flatnonzero(status == OK)
    results: Results = {}
    if len(fitted):
        variation, results = _fit_curves(entries, None if seeds is None else seeds[fitted], plan)
        if tested is plan:
            tests, converged = _test(observed.take(fitted), entries, variation, plan)
        else:
            tests, converged = _test_apart(observed.take(fitted), plan, tested), np.ones(len(fitted), dtype=bool)
        results |= _combined(tests, results, plan.settings.min_effect)
        status[fitted] = np.select(
            [~(converged & variation.converged), np.isnan(results["pvalue"])], [NOT_CONVERGED, TOO_FEW]
        )
    kept = status[fitted] == OK
    return {"status": status, "n_cells": n_cells}, fitted[kept], {name: x[kept] for name, x in results.items()}


def _fit_curves(entries: Entries, seeds: np.ndarray | None, plan: Plan) -> tuple[Variation, Results]:
    """Fit the features, as many at a time as their matrices allow, and with `seeds` sample and describe them."""
    variations, parts = [], []
    for some in np.array_split(np.arange(len(entries)), -(-len(entries) // plan.curve_width)):
        stop_if_cancelled()
        pilot = Pilot.of(own := entries[some], plan.curves.regression, plan.donor_prior)
        variations.append(pilot.variation)
        if seeds is not None:
            parts.append(_summarise(own, pilot, draw(pilot, plan.curves, seeds[some], plan.settings), plan))
    names = parts[0] if parts else ()
    return Variation.joined(variations), {name: np.concatenate([part[name] for part in parts]) for name in names}


def evidence_on_donors(observed: Observed, plan: Plan) -> Quadratic | None:
    """Return what the block's features say about the donors' prior."""
    entries = screen(observed, plan)[0]
    return donor_evidence(entries, plan.curves.regression, plan.donor_prior) if len(entries) else None


def screen(observed: Observed, plan: Plan) -> tuple[Entries, np.ndarray, np.ndarray]:
    """Return the entries of the features that can be fitted, and each feature's status and number of cells."""
    entries, status, n_cells = usable(observed, plan.curves.regression.frame, plan.settings.min_cells)
    spans = _spans(entries, plan)
    wide = np.all([contrast.can_score(spans) for contrast in plan.contrasts], axis=0)
    status[status == OK] = np.where(wide, OK, TOO_NARROW)
    return entries[np.flatnonzero(wide)], status, n_cells


def usable(observed: Observed, frame: Frame, min_cells: int) -> tuple[Entries, np.ndarray, np.ndarray]:
    """Return the entries of features that vary and have enough cells, and each feature's status and number of cells."""
    packed = Entries.of(observed, frame.layout)
    sizes = packed.sizes(frame.layout).sum(axis=2)
    status = np.select([packed.counts == 0, sizes.min(axis=1) < min_cells], [NOT_COVERED, TOO_FEW])
    levels = packed[np.flatnonzero(status == OK)]
    entries = frame.family.prepare(levels)
    varies = entries.by_feature(np.minimum, entries.value) < entries.by_feature(np.maximum, entries.value)
    first = levels.value[levels.bounds[:, 0]]
    status[status == OK] = np.select([varies, first == 0, first == 1], [OK, ALL_UNMETHYLATED, ALL_METHYLATED], CONSTANT)
    return entries[np.flatnonzero(varies)], status, packed.counts


def _spans(entries: Entries, plan: Plan) -> np.ndarray:
    """Return (features, curves, 2). Lineages all have the span of their one group."""
    return np.broadcast_to(entries.spans(plan.layout), (len(entries), len(plan.axis.covered), 2))


def _test(observed: Observed, entries: Entries, variation: Variation, plan: Plan) -> tuple[Results, np.ndarray]:
    """Return the (features, questions) p-values of each name, and whether all fits converged."""
    columns: dict[str, list[np.ndarray]] = {}
    converged = np.ones(len(entries), dtype=bool)
    for groups, hypothesis in plan.hypotheses:
        stop_if_cancelled()
        frame, own, rows = hypothesis.full.frame, entries, np.arange(len(entries))
        if frame.layout is not plan.layout:
            own, status, _ = usable(observed, frame, plan.settings.min_cells)
            rows = np.flatnonzero(status == OK)
        values = np.full((len(entries), len(hypothesis.questions)), np.nan)
        if len(rows):
            own = frame.family.weighed(own, frame.layout, variation.dispersion[rows][:, groups])
            values[rows], done = pvalues(own, hypothesis, variation[rows], plan.donor_prior)
            converged[rows] &= done
        for question, column in zip(hypothesis.questions, values.T, strict=True):
            columns.setdefault(question.name, []).append(column)
    return {name: np.column_stack(parts) for name, parts in columns.items()}, converged


def _test_apart(observed: Observed, plan: Plan, tested: Plan | None) -> Results:
    """Return the p-values under another plan than the curves'. A feature that cannot be tested there gets 1."""
    questions = Counter(question.name for _, hypothesis in plan.hypotheses for question in hypothesis.questions)
    tests = {name: np.ones((len(observed.total), n)) for name, n in questions.items()}
    if tested is not None:
        entries, status, _ = screen(observed, tested)
        if len(rows := np.flatnonzero(status == OK)):
            found, converged = _test(observed.take(rows), entries, _fit_curves(entries, None, tested)[0], tested)
            for name, values in found.items():
                tests[name][rows[converged]] = np.nan_to_num(values[converged], nan=1)
    return tests


def _combined(tests: Results, scores: Results, min_effect: float) -> Results:
    """Give changes below `min_effect` a p-value of 1, and join several tests into one by Simes's rule."""
    results = {}
    for name, size in (("pvalue", "pair_change"), ("offset_pvalue", "pair_offset")):
        pairs, overall = tests.get(f"pair_{name}"), tests.get(name)
        small = np.abs(scores[size]) < min_effect if min_effect else np.zeros((1, 1), dtype=bool)
        if pairs is not None:
            results[f"pair_{name}"] = np.where(small & ~np.isnan(pairs), 1, pairs)
            results[name] = simes(results[f"pair_{name}"])
        if overall is not None:
            results[name] = np.where(small.all(axis=1), 1, simes(overall))
    return results


def _summarise(entries: Entries, pilot: Pilot, posterior: Posterior, plan: Plan) -> Results:
    curves, settings, layout = plan.curves, plan.settings, plan.layout
    own, effects = curves.regression.coefficients, curves.regression.effects
    draws, sizes = curves.of_draws(posterior.draws.astype(plan.axis.basis.dtype, copy=False)), entries.sizes(layout)
    results = _moments(curves.to_curves, posterior.mean[:, own], posterior.covariance[:, own, own], "beta")
    results["span"] = _spans(entries, plan)
    results |= score_all(plan.contrasts, results["beta"], draws, results["span"])
    for name in ("fastest_time", "pair_fastest_time"):
        results[name] = _beside_cells(results[name], entries, layout)
    results["score_draws"] = results["score_draws"].reshape(len(entries), settings.n_chains, -1)
    results["rhat"], results["ess"] = rhat_and_ess(results["score_draws"])
    del results["pair_score_draws"]
    if settings.keep_draws:
        results["beta_draws"] = np.moveaxis(draws.reshape(*draws.shape[:3], settings.n_chains, -1), 2, -1)
    dispersions = {"sigma2": posterior.sigma2, "sigma2_sd": posterior.sigma2_sd} | settings.family.describe(
        pilot.dispersion
    )
    for name, values in dispersions.items():
        results[name] = np.where(sizes >= MIN_CELLS_FOR_VARIANCE, values.reshape(sizes.shape), np.nan)
    # A shift that is due to depth is no effect that was asked for.
    is_for_depth = curves.regression.frame.loading_sd is not None and not settings.adjust_global
    effects = slice(effects.start, effects.stop - is_for_depth)
    results["effects"] = posterior.mean[:, effects]
    results["effects_sd"] = np.sqrt(np.diagonal(posterior.covariance, axis1=1, axis2=2)[:, effects])
    if layout.n_donors:
        n_shapes = len(plan.donor_prior.own)
        results["sample_sd"] = np.sqrt(
            np.trace(invert(pilot.mode.donor_precision)[:, :n_shapes, :n_shapes], axis1=1, axis2=2)
        )
    if curves.to_trunk is not None:
        results["lineage"] = _departing(results["beta"], posterior.mean[:, own] @ curves.to_trunk.T, plan)
    if plan.genome is not None:
        results |= _with_genome(posterior, results["beta"], plan)
    return results


def _beside_cells(time: np.ndarray, entries: Entries, layout: Layout) -> np.ndarray:
    """Move times that lie deep in a gap between a feature's own cells to the end of that gap."""
    columns = time.reshape(len(entries), -1)
    ahead = np.where(np.diff(entries.bounds)[:, None] > 0, layout.rows.time - columns[..., None], np.inf)
    to_next = np.where(ahead > 0, ahead, np.inf).min(axis=2)
    deep = (np.abs(ahead).min(axis=2) > WINDOW) & np.isfinite(to_next)
    return (columns + np.where(deep, to_next, 0)).reshape(time.shape)


def _moments(to_curves: np.ndarray, mean: np.ndarray, covariance: np.ndarray, name: str) -> Results:
    return {
        name: (to_curves @ mean[:, None, :, None])[..., 0],
        f"{name}_cov": to_curves @ covariance[:, None] @ to_curves.mT,
    }


def _departing(beta: np.ndarray, trunk: np.ndarray, plan: Plan) -> np.ndarray:
    """Return the lineage whose own steps take it furthest from the curve that all share."""
    level, areas = plan.settings.family.level, []
    for lineage in range(beta.shape[1]):
        grid = plan.axis.contrasts([lineage])[0].coarse
        areas.append((level(beta[:, lineage] @ grid.design.T) - level(trunk @ grid.design.T)) ** 2 @ grid.weights)
    return np.argmax(areas, axis=0)


def _with_genome(posterior: Posterior, beta: np.ndarray, plan: Plan) -> Results:
    """Return the curves with the genome's course put back in, and the curves that its course alone would give."""
    assert plan.genome is not None
    to_curves, layout = plan.curves.to_curves, plan.layout
    with_genome = np.zeros((*to_curves.shape[:2], posterior.mean.shape[1]))
    with_genome[..., : to_curves.shape[2]], with_genome[..., -1] = to_curves, to_curves @ plan.genome
    design = layout.by_cell(layout.rows.membership).T @ plan.axis.basis(layout.cell_time) / len(layout.order)
    baseline = np.einsum("fct,ct->f", beta, design)[:, None, None] * plan.axis.basis.constant
    predicted = baseline + posterior.mean[:, -1, None, None] * with_genome[..., -1]
    return _moments(with_genome, posterior.mean, posterior.covariance, "observed_beta") | {"genome_beta": predicted}
