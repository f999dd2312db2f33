"""Find whether methylation changes before or after another modality."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import TYPE_CHECKING

import numpy as np

from .._core.access import Data, modality_of, obs_column
from .._core.checks import Seed, storable_seed
from .._core.counts import METHYLATED, TOTAL, has_counts, open_source
from .._core.docs import shared_arguments
from .._core.expression import given_sizes
from .._core.files import StrPath
from .._core.log import keeping_warnings, logger
from .._core.partners import other_modality
from .._core.results import claim_slots, write_result
from .._core.runner import Runner
from .._mist.lead_lag import run
from .._mist.lead_lag.design import Pairs, find_pairs, shared_cells
from .._mist.lead_lag.expression import open_genes
from .._mist.lead_lag.model.in_cells import on_one_clock
from .._mist.lead_lag.model.lags import ExpressionSettings
from .._mist.lead_lag.stored import TOOL, VAR, VARM, as_result, lag_table
from .._mist.model.basis import Spline
from .._mist.stored import MistFit

if TYPE_CHECKING:
    from distributed import Client


@keeping_warnings()
@shared_arguments
def lead_lag(
    adata: Data,
    *,
    modality: str = "met",
    other: str = "rna",
    pairs: Pairs = None,
    gene_symbols: str | None = None,
    layer: str | None = None,
    size_factor_key: str | None = None,
    methylated_layer: str = METHYLATED,
    total_layer: str = TOTAL,
    key: str = "mist",
    key_added: str = "lead_lag",
    n_jobs: int | None = None,
    client: Client | None = None,
    scratch: StrPath | None = None,
    progress: bool = True,
    rng: Seed = 0,
    copy: bool = False,
) -> Data | None:
    """Find whether each feature's methylation changes before or after its gene's expression, or its accessibility.

    The other modality is fitted as methylation was, with the same pseudotime, groups or lineages, donors and
    covariates. A lag is the time from the middle of one change to the middle of the other. See :doc:`/lead_lag`.

    Parameters
    ----------
    adata
        A MuData with a result of :func:`mist` under its default model. Cells are matched by name.
    modality
        The modality that holds methylation.
    other
        The modality to compare it with, in memory or lazy: accessibility if it has the two count layers, and otherwise
        raw RNA counts.
    pairs
        Each feature's partner in `other`, by name or gene symbol: a column of the methylation's `var`, a mapping, a
        table of two columns with the features first, or :func:`scmist.get.link_table`, of which every row is a pair.
        A feature or a partner may be in several pairs. By default, features are paired by name, or else by symbol.
    gene_symbols
        The column of `var` with gene symbols, in either modality, if it is not ``"gene_symbol"``.
    layer
        The layer with raw RNA counts. By default, `X`.
    size_factor_key
        The column of the RNA's `obs` with size factors, such as total counts. By default they are estimated from the
        genes that are steady along pseudotime.
    methylated_layer, total_layer
        The layers with the counts of accessibility.
    key
        The fit's `key_added`.
    key_added
        The key in `uns`, and the prefix of the other slots.
    n_jobs, client, scratch, progress, rng
        As in :func:`mist`.

    Returns
    -------
    The copy if `copy=True`, and otherwise `None`. :func:`scmist.get.lead_lag_table` has every pair in every group or
    lineage. In the methylation's `var`, a feature with several is described by the most significant:

    ``var["lead_lag_time"]``, ``var["lead_lag_lower"]``, ``var["lead_lag_upper"]``
        The lag on the scale of the pseudotime, positive where methylation moves first, and its 95% interval.
    ``var["lead_lag_pvalue"]``, ``var["lead_lag_qvalue"]``
        The test of a lag of 0, corrected for the feature's number of lags.
    ``var["lead_lag_relation"]``
        Whether the two move ``"together"`` or ``"against"`` each other.
    ``var["lead_lag_partner"]``, ``var["lead_lag_group"]``
        The pair, and the group or lineage.
    ``var["lead_lag_status"]``
        ``"ok"``, or why there is no lag.

    Examples
    --------
    >>> mdata = scmist.datasets.simulate_trajectory(shape="gentle switch", effect=(2, 3), lag=(0.05, 0.15))
    >>> scmist.tl.mist(mdata, "pseudotime", modality="met")
    >>> scmist.tl.lead_lag(mdata, modality="met", other="rna")
    >>> table = scmist.get.lead_lag_table(mdata, modality="met")
    """
    second = other_modality(adata, modality, other, TOOL)
    fit, runner = MistFit.of(adata, modality, key), Runner(n_jobs, client, progress)
    if not isinstance(fit.axis.basis, Spline) or fit.axis.family.statistic != "mean":
        raise ValueError(
            f"The fit under {key!r} is a polynomial or follows the median cell, and either misplaces a switch. "
            "Run tl.mist with the default degree and likelihood."
        )
    claim_slots(fit.adata, key_added, TOOL, var=VAR, varm=VARM)
    features, partners = find_pairs(fit.adata, second, pairs, gene_symbols)
    (genes, of_pair), (paired, of_feature) = (np.unique(side, return_inverse=True) for side in (partners, features))
    design = fit.design_for(fit.observations(adata, modality))
    settings = replace(fit.settings, method="fast", adjust_global=False, keep_draws=False, seed=storable_seed(rng))
    met_rows, met_cells = design.observations.rows, replace(design.cells, time=fit.clock.to_model(design.pseudotime))
    rows, cells = shared_cells(fit, design, met_cells, second, other)

    if layer is None and size_factor_key is None and has_counts(second, methylated_layer, total_layer):
        opened = open_source(
            second, rows, runner, methylated_layer=methylated_layer, total_layer=total_layer, scratch=scratch
        )
    else:
        settings = ExpressionSettings(**asdict(settings))
        sizes = None if size_factor_key is None else given_sizes(obs_column(adata, other, size_factor_key).iloc[rows])
        opened = open_genes(second, other, layer, rows, cells, sizes, runner, scratch)
    with opened as source:
        plan = run.plan_other(fit, source, cells, settings, second.var_names, genes, runner)
        ranges = run.common_ranges(fit, plan, cells)
        curves, timing, sums = run.time_other(source, plan, ranges, second.var_names, genes, runner)
    met_cells = replace(met_cells, own_rho=fit.surveyed(met_rows)[1])
    with open_source(fit.adata, met_rows, runner, **fit.layers, allow_levels=True, scratch=scratch) as source:
        met_timing, met_sums = run.time_methylation(fit, source, met_cells, ranges, paired, runner)
    seen = [met_timing[of_feature], timing[of_pair]]
    if corrected := on_one_clock(seen, [met_sums, sums], [met_cells, cells], fit.clock):
        logger.warning(
            "Pseudotime fits one modality more closely than the other, as it does the one that it came from. Lags are "
            "corrected for that, and their intervals and p-values hold with and without the correction."
        )

    table = lag_table(fit, features, second.var_names[partners], corrected or seen, seen, other)
    record = {
        "clock_corrected": corrected is not None,
        "other": other,
        "likelihood": settings.family.name,
        "layer": layer,
        "size_factor_key": size_factor_key,
        "seed": settings.seed,
        "covered": np.array([[group, *row] for group, own in enumerate(plan.axis.covered) for row in own]),
    }
    result = as_result(fit, table, features, curves, of_pair, record)
    adata = adata.copy() if copy else adata
    write_result(modality_of(adata, modality), key_added, TOOL, result)
    return adata if copy else None
