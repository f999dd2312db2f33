"""Repeat a stored comparison on shuffled labels, for `tl.null_check`."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from .._core.access import Data
from .._core.counts import open_source
from .._core.files import StrPath
from .._core.folds import Folds
from .._core.log import silenced
from .._core.observations import Keys, Observations
from .._core.reference import reference_code
from .._core.runner import Runner
from .._stats.multiplicity import qvalues
from .design import make_design
from .model.compare import Question
from .run import run_markers, survey
from .stored import StoredMarkers

Design = tuple[Observations, Question]


class MarkersAgain:
    """Stored markers, to be tested again under other labels."""

    def __init__(self, data: Data, modality: str | None, key: str) -> None:
        self.stored, self.tested = StoredMarkers.of(data, modality, key), [f"{key}_group"]
        record, used = self.stored.record, self.stored.obs("group").notna().to_numpy()
        keys = Keys(
            groupby=self.tested[0], sample_key=record.get("sample_key"), covariates=record.get("covariates", [])
        )
        self.observations = Observations.of(data, modality, keys, used, record.get("categorical"))
        self.settings = record["settings"]
        self.reference = reference_code(self.observations, self.settings["reference"])

    def design(self, observations: Observations) -> Design:
        """Return the design for a shuffle of the cells."""
        return observations, make_design(observations, self.reference, self.settings["min_cells"])[1]

    def tests(self, designs: list[Design], runner: Runner, scratch: StrPath | None) -> Iterator[tuple[np.ndarray, ...]]:
        """Yield the p-values and q-values of all groups under each design. A cell keeps its level and its weight."""
        adata, rows = self.stored.adata, self.observations.rows
        columns = np.flatnonzero(self.stored.varm("n_cells").any(axis=1))
        with open_source(adata, rows, runner, **self.stored.layers, allow_levels=True, scratch=scratch) as source:
            with silenced():
                true = make_design(self.observations, self.reference, self.settings["min_cells"])[0]
                surveyed = survey(source, adata, true, runner, adjust_global=self.settings["adjust_global"])
            for observations, question in designs:
                folds = Folds.plain(observations, adata.n_vars)
                pvalues = run_markers(source, columns, surveyed, question, folds, runner)["pvalue"].ravel()
                yield pvalues, qvalues(pvalues)
