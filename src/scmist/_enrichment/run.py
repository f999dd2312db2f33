"""Choose the controls, look the candidates up in the sets, and test."""

from __future__ import annotations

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
MIN_CONTROLS, MAX_CONTROLS = 3, 100
"""For each call. With 3, the score varies a third more than with any number."""
SPARE = 5
"""The first round keeps this many times as many, for the second to choose from by the sets' own traits."""
SETS_AT_ONCE = 1000
NOMINAL = 0.05


def run_enrichment(candidates: Candidates, sets: Sets, rng: np.random.Generator, runner: Runner) -> pd.DataFrame:
    """Return a row for each contrast, direction and set."""
    usable = sets.admit(candidates)
    samples = _with_controls({name: sample.only(usable[sample.rows]) for name, sample in candidates.samples.items()})
    if not samples:
        return empty_table()
    called, lottery = candidates.called, rng.random(len(usable))
    n_each = np.clip(sets.n_controls / called.sum(), MIN_CONTROLS, MAX_CONTROLS)

    rows, samples = _thinned(samples, trait_basis(candidates.traits, called), lottery, SPARE * n_each, runner)
    more, place = sets.describe(candidates.places.iloc[rows])
    basis = trait_basis(np.hstack([candidates.traits[rows], more]), called[rows])
    rows, samples = _thinned(samples, basis, lottery[rows], n_each, runner)

    samples, parts = _with_controls(samples), []
    shared = sets.members(rows).tocsc(), basis[rows], place[rows]
    tests = runner.map(_test, list(samples.values()), *shared, description="Testing", unit="contrast")
    for ((contrast, direction), sample), part in zip(samples.items(), tests, strict=True):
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


def _with_controls(samples: dict[tuple[str, str], Sample]) -> dict[tuple[str, str], Sample]:
    if lacking := [", ".join(name) for name, sample in samples.items() if sample.called.all() and sample.called.any()]:
        logger.warning(
            "Leaving out %s: all that is like the calls was called, so there is no background.", listing(lacking)
        )
    return {name: sample for name, sample in samples.items() if sample.called.any() and not sample.called.all()}


def _thinned(
    samples: dict[tuple[str, str], Sample], basis: np.ndarray, lottery: np.ndarray, n_each: float, runner: Runner
) -> tuple[np.ndarray, dict[tuple[str, str], Sample]]:
    """Return the candidates that some sample keeps, and the samples as among those."""
    shared = basis, lottery, n_each
    kept = list(runner.map(Sample.thinned, list(samples.values()), *shared, description="Matching", unit="contrast"))
    rows = np.unique(np.concatenate([sample.rows for sample in kept]))
    return rows, {name: sample.among(rows) for name, sample in zip(samples, kept, strict=True)}


def _test(sample: Sample, members: sparse.csc_array, basis: np.ndarray, place: np.ndarray) -> pd.DataFrame:
    own, basis = members[:, sample.rows].tocsr(), basis[sample.rows]
    shared = sample.called, sample.chances(basis), basis, place[sample.rows]
    blocks = (own[first : first + SETS_AT_ONCE].astype(float) for first in range(0, own.shape[0], SETS_AT_ONCE))
    return pd.concat([pd.DataFrame(score_sets(block, *shared)) for block in blocks], ignore_index=True)
