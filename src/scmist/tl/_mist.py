"""Fit methylation along pseudotime."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from .._core.access import Data, Mask, mask_of, modality_of
from .._core.checks import Seed, check_choice, check_fraction, check_integer, storable_seed
from .._core.counts import METHYLATED, TOTAL, has_counts, open_source
from .._core.design import as_keys
from .._core.docs import shared_arguments
from .._core.files import StrPath
from .._core.log import keeping_warnings
from .._core.observations import Keys, Observations
from .._core.results import claim_slots, write_result
from .._core.runner import Runner
from .._embedding.held_out import held_out
from .._embedding.origin import InferredFrom
from .._genome.whole import selection_caveat
from .._mist.design import make_design
from .._mist.model.families import FAMILIES
from .._mist.model.settings import MAX_DEGREE, MAX_DRAWS, Settings
from .._mist.run import HeldOut, fit, make_plan
from .._mist.stored import TOOL, as_result, planned_slots, shapes_of
from .._mist.survey import check_values, survey

if TYPE_CHECKING:
    from distributed import Client


@keeping_warnings()
@shared_arguments
def mist(
    adata: Data,
    pseudotime_key: str | Sequence[str],
    *,
    groupby: str | None = None,
    lineage_key: str | Sequence[str] | None = None,
    likelihood: Literal["quasi-binomial", "binomial", "logit-normal"] = "quasi-binomial",
    method: Literal["fast", "exact"] = "fast",
    covariates: str | Sequence[str] | None = None,
    sample_key: str | None = None,
    adjust_global: bool = False,
    inferred_from: InferredFrom = None,
    degree: int | None = None,
    stages: int | Sequence[float] = 4,
    rank: bool = False,
    min_cells: int = Settings.min_cells,
    min_effect: float = Settings.min_effect,
    n_chains: int = Settings.n_chains,
    n_draws: int = Settings.n_draws,
    n_warmup: int = Settings.n_warmup,
    keep_draws: bool = False,
    modality: str | None = None,
    methylated_layer: str = METHYLATED,
    total_layer: str = TOTAL,
    mask_obs: Mask = None,
    mask_var: Mask = None,
    key_added: str = "mist",
    n_jobs: int | None = None,
    client: Client | None = None,
    scratch: StrPath | None = None,
    progress: bool = True,
    rng: Seed = 0,
    copy: bool = False,
) -> Data | None:
    """Find features whose methylation changes along pseudotime, or differently between groups or lineages.

    Each feature's mean level is a spline under a horseshoe prior, flat where the data allow and free to switch where
    they demand it, with a dispersion for each stage. ``degree=4, likelihood="logit-normal"`` is the model of Duan et
    al. (2026). See :doc:`/mist` for the models and the tests.

    Parameters
    ----------
    adata
        Cells by features, in memory or lazy, with two count layers or else dense levels in `X`; or a MuData.
    pseudotime_key
        The column of `obs` with pseudotime, on any scale. In a MuData, ``"rna:dpt_pseudotime"`` names another
        modality's column. Cells without a finite value are left out. The stages of a time course may be an ordered
        categorical, such as ``E5.5``.
    groupby
        The column with the groups to compare, at most 30. Cells without a label are left out.
    lineage_key
        The lineages to compare, at most 10, which share their trunk: an entry of `obsm` with fate probabilities, as
        CellRank and Palantir leave them; or a column of labels, in which the trunk's cells have none. For Slingshot,
        name its weights here and its pseudotimes in `pseudotime_key`, each as an entry of `obsm` or a list of columns.
        Several pseudotimes that are NaN off their lineage need no weights. See :doc:`/lineages`.
    likelihood
        ``"quasi-binomial"`` models the mean level over cells, from counts or levels. The others model the median
        cell: ``"logit-normal"`` from levels, as the paper does, and ``"binomial"`` from counts.
    method
        ``"fast"`` samples the curves from a Gaussian summary of the likelihood. ``"exact"`` samples from the
        likelihood itself, and is a hundred times slower or more. P-values do not depend on it.
    covariates
        Columns of `obs`, or keys of `obsm`, to adjust for. Floats are continuous, and text is categorical. Whole
        numbers that repeat could be either, and are refused.
    sample_key
        The column with donors or embryos. They become the replicates, each with a curve of its own.
    adjust_global
        Find change beyond each cell's genome-wide level, which is estimated whatever `mask_var` says.
    inferred_from
        Where the pseudotime or fates came from, if from this methylation: True for this object, or the object that
        :func:`scmist.pp.pca` embedded. Each chromosome is then tested against what the others say of the cells. By
        default, that is done if scanpy's records trace the column to this object's own embedding. False never does it.
        A dict says it for each column, as in ``{"t": True, "cluster": True}``. See :doc:`/inferred`.
    degree
        Fit a polynomial of this degree, at most 8, in place of the spline.
    stages
        The number of stages, of equal length, or the boundaries between them on the scale of the pseudotime.
    rank
        Fit against the rank of the pseudotime, which spreads the cells evenly.
    min_cells
        The fewest observed cells that a feature needs in each group.
    min_effect
        The smallest change of interest, in methylation units. A feature with a smaller one gets a p-value of 1.
    n_chains, n_draws, n_warmup
        The number of chains, and of the draws that each keeps and discards.
    keep_draws
        Store the draws, up to 8 GiB.
    mask_obs, mask_var
        The cells and the features to fit, as booleans or the name of a boolean column.
    key_added
        The key in `uns`, and the prefix of the other slots.
    rng
        The seed. The numbers do not depend on `n_jobs`, `client` or how the counts are stored.

    Returns
    -------
    The copy if `copy=True`, and otherwise `None`. :doc:`/results` lists all slots. The main ones are:

    ``var["mist_score"]``, ``var["mist_score_lower"]``, ``var["mist_score_upper"]``
        The minimised area and its 95% credible interval.
    ``var["mist_pvalue"]``, ``var["mist_qvalue"]``
        The test of change along pseudotime or, with groups, of a difference in shape.
    ``var["mist_change"]``, ``var["mist_direction"]``, ``var["mist_fastest_time"]``
        The size of the change in methylation units, its direction, and when it is steepest, with ``_lower`` and
        ``_upper``.
    ``var["mist_offset"]``, ``var["mist_offset_pvalue"]``, ``var["mist_offset_qvalue"]``
        With groups, their constant difference and its test.
    ``var["mist_lineage"]``
        With lineages, the one that departs from the others.
    ``var["mist_status"]``
        ``"ok"``, or why the feature has no result.
    ``varm["mist_beta"]``, ``varm["mist_beta_cov"]``, ``varm["mist_sigma2"]``
        The posterior of each group's coefficients and variances.
    ``obs["mist_time"]``, ``obs["mist_group"]``, ``uns["mist"]``
        The pseudotime, groups and settings that were used.

    Examples
    --------
    >>> adata = scmist.datasets.simulate_trajectory(n_groups=2, n_donors=5)
    >>> scmist.tl.mist(adata, "pseudotime", groupby="group", sample_key="donor")
    >>> table = scmist.get.dm_table(adata)
    """
    met = modality_of(adata, modality)
    check_choice("method", method, ("fast", "exact"))
    settings = Settings(
        likelihood=_likelihood(likelihood, has_counts(met, methylated_layer, total_layer)),
        method=method,
        n_chains=check_integer("n_chains", n_chains, 1, 100),
        n_draws=check_integer("n_draws", n_draws, 10, MAX_DRAWS // n_chains),
        n_warmup=check_integer("n_warmup", n_warmup, 0, MAX_DRAWS // n_chains),
        min_cells=check_integer("min_cells", min_cells, 3),
        min_effect=check_fraction("min_effect", min_effect),
        adjust_global=bool(adjust_global),
        keep_draws=bool(keep_draws),
        seed=storable_seed(rng),
    )
    runner = Runner(n_jobs, client, progress)
    mask = mask_of(adata, modality, mask_var, "var")
    selected = np.flatnonzero(mask)
    keys = Keys(
        _as_key(pseudotime_key),
        groupby,
        None if lineage_key is None else _as_key(lineage_key),
        sample_key,
        as_keys(covariates),
    )
    design_of = partial(
        make_design,
        degree=None if degree is None else check_integer("degree", degree, 1, MAX_DEGREE),
        stages=stages,
        rank=bool(rank),
        min_cells=settings.min_cells,
    )
    design = design_of(Observations.of(adata, modality, keys, mask_obs))
    if met.n_vars == 0:
        raise ValueError("The data has no features.")
    claim_slots(met, key_added, TOOL, **planned_slots(design, settings, met.n_vars))

    layers: dict[str, Any] = {"methylated_layer": methylated_layer, "total_layer": total_layer}
    folds = held_out(adata, modality, design.observations, mask, inferred_from, layers, runner, scratch)
    with open_source(met, design.observations.rows, runner, **layers, allow_levels=True, scratch=scratch) as source:
        check_values(source, met.var_names, selected, runner)
        surveyed = survey(source, met, design_of, design, settings, runner)
        design, source = surveyed.design, replace(source, rows=surveyed.design.observations.rows)
        plan = make_plan(source, design, surveyed.shift, settings, met.var_names, runner)
        tests = HeldOut.of(folds, design, surveyed.shift, plan) if folds.inferred else None
        results = fit(source, plan, shapes_of(design, settings), met.var_names, selected, runner, surveyed.shift, tests)

    result = as_result(results, plan, surveyed, layers | folds.as_record() | {"caveat": selection_caveat(met)})
    adata = adata.copy() if copy else adata
    write_result(modality_of(adata, modality), key_added, TOOL, result)
    return adata if copy else None


def _as_key(key: str | Sequence[str]) -> str | list[str]:
    if isinstance(key, str):
        return key
    if not isinstance(key, list | tuple) or not key:
        raise TypeError(f"Expected the name of a column of obs, or a list of names, not {type(key).__name__}.")
    return key[0] if len(key) == 1 else list(key)


def _likelihood(asked: str, counts: bool) -> str:
    check_choice("likelihood", asked, FAMILIES)
    if FAMILIES[asked].needs_counts and not counts:
        raise ValueError(f"likelihood={asked!r} needs counts. Name their layers with methylated_layer and total_layer.")
    return asked
