"""Choose the controls, look the candidates up in the sets, and test."""

from __future__ import annotations

from collections import defaultdict

import numpy as np
import pandas as pd
from scipy import sparse

from .._core.log import logger
from .._core.runner import Runner
from .._core.text import listing
from .._stats.multiplicity import qvalues
from .design import DIRECTIONS, Candidates
from .model.background import Sample, trait_basis
from .model.score_test import score_sets
from .sets import GeneSets, MotifSets, Sets

COLUMNS = ["contrast", "direction", "set", "n_called", "observed", "expected", "fold", "pvalue", "qvalue"]
MIN_CONTROLS, MAX_CONTROLS = 2, 100
"""For each call, in each background. With 2, the score varies half as much again as with any number."""
SPARE = 5
"""Sequence is read for this many times as many, among which its own traits then choose."""
SETS_AT_ONCE = 1000
NOMINAL = 0.05
HOPELESS = 0.25
"""A set with a larger p-value meets no further background, which could only raise it."""

Samples = dict[tuple[str, str], Sample]


def run_enrichment(candidates: Candidates, sets: Sets, rng: np.random.Generator, runner: Runner) -> pd.DataFrame:
    """Return a row for each contrast, direction and set.

    Where a change starts decides which way it can go, so a background matches in the level before it. A contrast that
    may have started from several levels has a background for each, and the largest p-value counts: an
    intersection-union test (Berger 1982).
    """
    usable = sets.admit(candidates)
    samples = _with_controls({name: sample.only(usable[sample.rows]) for name, sample in candidates.samples.items()})
    if not samples:
        return empty_table()
    called, lottery = candidates.called, rng.random(len(usable))
    n_each = np.clip(sets.n_controls / called.sum(), MIN_CONTROLS, MAX_CONTROLS)

    backgrounds = [
        {name: sample for name, sample in samples.items() if k in candidates.origins[name[0]]}
        for k in range(len(candidates.levels))
    ]
    traits, levels = candidates.traits, candidates.levels
    rows = np.flatnonzero(usable)
    if isinstance(sets, MotifSets):
        rows, backgrounds = _thinned(backgrounds, traits, levels, called, lottery, SPARE * n_each, runner)
    else:
        backgrounds = _among(backgrounds, rows)
    more, place = sets.describe(candidates.places.iloc[rows])
    traits, levels, called = np.hstack([traits[rows], more]), levels[:, rows], called[rows]
    rows, backgrounds = _thinned(backgrounds, traits, levels, called, lottery[rows], n_each, runner)

    members, parts = sets.members(rows).tocsc(), []
    tests: dict[tuple[str, str], list[tuple[Sample, pd.DataFrame]]] = defaultdict(list)
    for background, level in zip(map(_with_controls, backgrounds), levels, strict=True):
        if not background:
            continue
        own = np.column_stack([traits, level])
        shared = members, own[rows], trait_basis(own[rows], called[rows]), place[rows]
        asked = [(sample, _still_open(tests[name], len(sets.names))) for name, sample in background.items()]
        found = runner.map(_test, asked, *shared, description="Testing", unit="contrast")
        for (name, sample), part in zip(background.items(), found, strict=True):
            tests[name].append((sample, part))
    for contrast, direction in samples:
        if len(tests[contrast, direction]) < len(candidates.origins[contrast]):
            continue
        sample = tests[contrast, direction][0][0]
        part = pd.concat([part for _, part in tests[contrast, direction] if len(part)])
        part = part.sort_values("pvalue", kind="stable")
        part = part[~part.index.duplicated(keep="last")].sort_index()
        if isinstance(sets, GeneSets):
            best = np.flatnonzero(part["pvalue"] < NOMINAL)
            genes = pd.Series(sets.genes_behind(best, rows[sample.rows[sample.called]]), best, dtype=object)
            part["genes"] = genes.reindex(part.index, fill_value="")
        parts.append(part.assign(contrast=contrast, direction=direction, set=sets.names, n_called=sample.called.sum()))
    if not parts:
        return empty_table()
    table = pd.concat(parts, ignore_index=True)
    table = table.assign(qvalue=qvalues(table["pvalue"].to_numpy()))
    return _labelled(table[[*COLUMNS, *table.columns.difference(COLUMNS)]])


def empty_table() -> pd.DataFrame:
    """Return the table of a result that called nothing."""
    return _labelled(pd.DataFrame(columns=COLUMNS, dtype=float))


def _labelled(table: pd.DataFrame) -> pd.DataFrame:
    labels = {
        name: table[name].astype(str).unique() for name in table.columns.intersection(["contrast", "set", "genes"])
    }
    types = {name: pd.CategoricalDtype(own) for name, own in (labels | {"direction": DIRECTIONS}).items()}
    return table.astype(types).rename(index=str)


def _with_controls(samples: Samples) -> Samples:
    if lacking := [", ".join(name) for name, sample in samples.items() if sample.called.all() and sample.called.any()]:
        logger.warning(
            "Leaving out %s: all that is like the calls was called, so there is no background.", listing(lacking)
        )
    return {name: sample for name, sample in samples.items() if sample.called.any() and not sample.called.all()}


def _thinned(
    backgrounds: list[Samples],
    traits: np.ndarray,
    levels: np.ndarray,
    called: np.ndarray,
    lottery: np.ndarray,
    n_each: float,
    runner: Runner,
) -> tuple[np.ndarray, list[Samples]]:
    """Return the candidates that some sample keeps, and the samples as among those."""
    kept = []
    for samples, level in zip(backgrounds, levels, strict=True):
        shared = trait_basis(np.column_stack([traits, level]), called) if samples else None, lottery, n_each
        own = runner.map(Sample.thinned, list(samples.values()), *shared, description="Matching", unit="contrast")
        kept.append(dict(zip(samples, own, strict=True)))
    rows = np.unique(np.concatenate([sample.rows for samples in kept for sample in samples.values()]))
    return rows, _among(kept, rows)


def _among(backgrounds: list[Samples], rows: np.ndarray) -> list[Samples]:
    return [{name: sample.among(rows) for name, sample in samples.items()} for samples in backgrounds]


def _still_open(tests: list[tuple[Sample, pd.DataFrame]], n_sets: int) -> np.ndarray:
    """Return the numbers of the sets that a further background has to test."""
    return np.setdiff1d(np.arange(n_sets), [k for _, part in tests for k in part.index[part["pvalue"] > HOPELESS]])


def _test(
    asked: tuple[Sample, np.ndarray],
    members: sparse.csc_array,
    traits: np.ndarray,
    basis: np.ndarray,
    place: np.ndarray,
) -> pd.DataFrame:
    sample, sets = asked
    if len(sets) == 0:
        return pd.DataFrame({"pvalue": []})
    own, basis = members[:, sample.rows].tocsr(), np.hstack([basis[sample.rows], sample.leaves(traits[sample.rows])])
    shared = sample.called, sample.chances(basis), basis, place[sample.rows]
    blocks = np.split(sets, range(SETS_AT_ONCE, len(sets), SETS_AT_ONCE))
    return pd.concat([pd.DataFrame(score_sets(own[block].astype(float), *shared), block) for block in blocks])
