"""Choose the controls, look the candidates up in the sets, and test."""

from __future__ import annotations

from collections.abc import Iterable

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
from .sets import GeneSets, Sets

COLUMNS = ["contrast", "direction", "set", "n_called", "observed", "expected", "fold", "pvalue", "qvalue"]
MIN_CONTROLS, MAX_CONTROLS = 2, 100
"""For each call, in each background. With 2, the score varies half as much again as with any number."""
SPARE = 5
"""The first round keeps this many times as many, for the second to choose from by the sets' own traits."""
SETS_AT_ONCE = 1000
NOMINAL = 0.05

Samples = dict[tuple[str, str], Sample]


def run_enrichment(candidates: Candidates, sets: Sets, rng: np.random.Generator, runner: Runner) -> pd.DataFrame:
    """Return a row for each contrast, direction and set.

    A change moves the level towards the middle, where few controls lie in a set of unmethylated regions. Matching
    levels would make that set enriched, as not matching them would others. So there is a background of each kind, and
    the larger p-value counts: an intersection-union test (Berger 1982).
    """
    usable = sets.admit(candidates)
    samples = _with_controls({name: sample.only(usable[sample.rows]) for name, sample in candidates.samples.items()})
    if not samples:
        return empty_table()
    called, lottery = candidates.called, rng.random(len(usable))
    n_each = np.clip(sets.n_controls / called.sum(), MIN_CONTROLS, MAX_CONTROLS)

    traits = [candidates.traits, np.hstack([candidates.traits, candidates.levels])]
    bases = (trait_basis(own, called) for own in traits)
    rows, backgrounds = _thinned([samples, samples], bases, lottery, SPARE * n_each, runner)
    more, place = sets.describe(candidates.places.iloc[rows])
    traits = [np.hstack([own[rows], more]) for own in traits]
    final = [trait_basis(own, called[rows]) for own in traits]
    rows, backgrounds = _thinned(backgrounds, final, lottery[rows], n_each, runner)

    members, tests, parts = sets.members(rows).tocsc(), [], []
    for samples, own, basis in zip(map(_with_controls, backgrounds), traits, final, strict=True):
        shared = members, own[rows], basis[rows], place[rows]
        found = runner.map(_test, list(samples.values()), *shared, description="Testing", unit="contrast")
        tests.append(dict(zip(samples, found, strict=True)))
    for (contrast, direction), sample in samples.items():
        if (without := tests[0].get((contrast, direction))) is None:
            continue
        matched = tests[1][contrast, direction]
        part = matched.mask(without["pvalue"] > matched["pvalue"], without, axis=0)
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
    backgrounds: list[Samples], bases: Iterable[np.ndarray], lottery: np.ndarray, n_each: float, runner: Runner
) -> tuple[np.ndarray, list[Samples]]:
    """Return the candidates that some sample keeps, and the samples as among those."""
    kept = []
    for samples, basis in zip(backgrounds, bases, strict=True):
        shared = basis, lottery, n_each
        own = runner.map(Sample.thinned, list(samples.values()), *shared, description="Matching", unit="contrast")
        kept.append(dict(zip(samples, own, strict=True)))
    rows = np.unique(np.concatenate([sample.rows for samples in kept for sample in samples.values()]))
    return rows, [{name: sample.among(rows) for name, sample in samples.items()} for samples in kept]


def _test(
    sample: Sample, members: sparse.csc_array, traits: np.ndarray, basis: np.ndarray, place: np.ndarray
) -> pd.DataFrame:
    own, basis = members[:, sample.rows].tocsr(), np.hstack([basis[sample.rows], sample.leaves(traits[sample.rows])])
    shared = sample.called, sample.chances(basis), basis, place[sample.rows]
    blocks = (own[first : first + SETS_AT_ONCE].astype(float) for first in range(0, own.shape[0], SETS_AT_ONCE))
    return pd.concat([pd.DataFrame(score_sets(block, *shared)) for block in blocks], ignore_index=True)
