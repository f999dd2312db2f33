"""Find the features that mark groups of cells."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core.access import Data, Mask, mask_of, modality_of
from .._core.checks import check_integer
from .._core.counts import METHYLATED, TOTAL, open_source
from .._core.design import as_keys, indicators
from .._core.docs import shared_arguments
from .._core.files import StrPath
from .._core.log import keeping_warnings
from .._core.observations import Keys, Observations, warn_of_clusters
from .._core.reference import REST, reference_code
from .._core.results import write_result
from .._core.runner import Runner
from .._embedding.held_out import held_out
from .._embedding.origin import InferredFrom
from .._genome.whole import selection_caveat
from .._markers.design import MIN_CELLS, make_design
from .._markers.run import run_markers, survey
from .._markers.stored import TOOL, as_result, claim
from .._stats.residuals import design_effects

if TYPE_CHECKING:
    from distributed import Client


@keeping_warnings()
@shared_arguments
def markers(
    adata: Data,
    groupby: str,
    *,
    reference: str = REST,
    covariates: str | Sequence[str] | None = None,
    sample_key: str | None = None,
    adjust_global: bool = True,
    inferred_from: InferredFrom = None,
    min_cells: int = MIN_CELLS,
    modality: str | None = None,
    methylated_layer: str = METHYLATED,
    total_layer: str = TOTAL,
    mask_obs: Mask = None,
    mask_var: Mask = None,
    key_added: str = "markers",
    n_jobs: int | None = None,
    client: Client | None = None,
    scratch: StrPath | None = None,
    progress: bool = True,
    copy: bool = False,
) -> Data | None:
    """Find the genes, enhancers or other features whose methylation marks each cell type or cluster.

    Each group is tested against the rest or a reference, in the cells that cover the feature, each weighed by its
    depth. See :doc:`/markers` for the test.

    Parameters
    ----------
    adata
        Cells by features, in memory or lazy, with two count layers or else dense levels in `X`; or a MuData.
    groupby
        The column of `obs` with the groups, at most 200. Cells without a label are left out.
    reference
        The group that the others are compared with, or ``"rest"`` for all other cells.
    covariates
        Columns of `obs`, or keys of `obsm`, to allow for, such as the plate.
    sample_key
        The column with donors or embryos, which become the replicates. A donor may hold one group or several.
    adjust_global
        Find differences beyond each cell's genome-wide level, which is estimated whatever `mask_var` says. Without,
        every feature marks a type whose whole genome is low.
    inferred_from
        Where the groups came from, if from this methylation: True for this object, or the object that
        :func:`scmist.pp.pca` embedded. Each chromosome is then tested against what the others say of the cells. By
        default, that is done if scanpy's records trace the column to this object's own embedding. False never does it.
        See :doc:`/inferred`.
    min_cells
        The fewest cells that must cover a feature on each side of a test.
    mask_obs, mask_var
        The cells and the features to test, as booleans or the name of a boolean column.
    key_added
        The key in `uns`, and the prefix of the other slots.

    Returns
    -------
    The copy if `copy=True`, and otherwise `None`. Read the result with :func:`scmist.get.marker_table`.

    ``varm["markers_difference"]``, ``varm["markers_qvalue"]``, and so on
        The columns of that table, as arrays of features by groups.
    ``obs["markers_group"]``, ``obs["markers_shift"]``, ``obs["markers_weight"]``, ``obs["markers_status"]``
        Each cell's group, its genome-wide level in logits, what it counts for, and why any was left out.
    ``uns["markers"]``
        The settings, and the order of the ``groups``.

    Examples
    --------
    >>> scmist.tl.markers(adata, "leiden", sample_key="donor")  # doctest: +SKIP
    >>> scmist.get.marker_table(adata, max_qvalue=0.05).query("specific")  # doctest: +SKIP
    """
    met, runner = modality_of(adata, modality), Runner(n_jobs, client, progress)
    min_cells, mask = check_integer("min_cells", min_cells, 2), mask_of(adata, modality, mask_var, "var")
    if not isinstance(groupby, str):
        raise TypeError(f"groupby must name a column of obs, not {type(groupby).__name__}.")
    keys = Keys(groupby=groupby, sample_key=sample_key, covariates=as_keys(covariates))
    observations = Observations.of(adata, modality, keys, mask_obs)
    assert observations.groups is not None
    cells, question = make_design(observations, reference_code(observations, reference), min_cells)
    if met.n_vars == 0:
        raise ValueError("The data has no features.")
    claim(met, key_added)

    layers: dict[str, Any] = {"methylated_layer": methylated_layer, "total_layer": total_layer}
    folds = held_out(adata, modality, observations, mask, inferred_from, layers, runner, scratch)
    with open_source(met, observations.rows, runner, **layers, allow_levels=True, scratch=scratch) as source:
        surveyed = survey(source, met, cells, runner, adjust_global=bool(adjust_global))
        results = run_markers(source, np.flatnonzero(mask), surveyed, question, folds, runner)
    if (residuals := surveyed.residuals) is not None:
        known = np.hstack([indicators(cells.group, cells.n_groups), cells.covariates])
        warn_of_clusters(met, observations, lambda labelings: design_effects(residuals, known, labelings))

    names = list(observations.groups.categories)
    record = (
        layers
        | folds.as_record()
        | {
            "contrasts": [f"{name} vs {reference}" for code, name in enumerate(names) if code != question.reference],
            "settings": {"reference": str(reference), "adjust_global": surveyed.adjusted, "min_cells": min_cells},
            "caveat": selection_caveat(met),
        }
    )
    adata = adata.copy() if copy else adata
    write_result(modality_of(adata, modality), key_added, TOOL, as_result(results, observations, surveyed, record))
    return adata if copy else None
