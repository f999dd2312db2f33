"""Find the genes that regions act on."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .._core.access import Data, Mask, feature_labels, mask_of, modality_of, obs_column
from .._core.checks import check_integer
from .._core.counts import METHYLATED, TOTAL, open_inputs, open_source
from .._core.design import as_keys
from .._core.docs import shared_arguments
from .._core.expression import Genes, expression_input, given_sizes
from .._core.fates import Key
from .._core.files import StrPath
from .._core.log import keeping_warnings, logger
from .._core.observations import Keys, Observations
from .._core.partners import other_modality, rows_in
from .._core.results import Result, claim_slots, write_result
from .._core.runner import Runner
from .._genome.coordinates import MAX_POSITION
from .._genome.whole import genome_logits
from .._links.design import Pairs, annotated_places, known_of, places_of
from .._links.model.tests import MIN_CELLS
from .._links.run import Side, level_columns, run_links, size_columns, total_counts
from .._links.stored import TOOL, pair_table
from ..io import read_regions

if TYPE_CHECKING:
    from distributed import Client


@keeping_warnings()
@shared_arguments
def link(
    adata: Data,
    *,
    modality: str = "met",
    other: str = "rna",
    pseudotime_key: Key | None = None,
    groupby: str | None = None,
    lineage_key: Key | None = None,
    sample_key: str | None = None,
    covariates: str | Sequence[str] | None = None,
    hidden_factors: bool = True,
    window: int = 250_000,
    annotation: StrPath | pd.DataFrame | None = None,
    gene_symbols: str | None = None,
    layer: str | None = None,
    size_factor_key: str | None = None,
    methylated_layer: str = METHYLATED,
    total_layer: str = TOTAL,
    mask_obs: Mask = None,
    mask_var: Mask = None,
    key_added: str = "link",
    n_jobs: int | None = None,
    client: Client | None = None,
    scratch: StrPath | None = None,
    progress: bool = True,
    copy: bool = False,
) -> Data | None:
    """Test whether each region's methylation goes with the expression of the genes near it, among cells that are alike.

    Whatever changes along pseudotime or between cell types is correlated. So both sides are first freed of what those,
    depth, donors and covariates explain, and a link is what the same cells then still share. See :doc:`/links`.

    Parameters
    ----------
    adata
        A MuData. Cells are matched by name, and those that both modalities have are used.
    modality
        The modality that holds methylation, with ``chrom``, ``start`` and ``end`` in `var`.
    other
        The modality to link it to, in memory or lazy: accessibility if it has the two count layers, and otherwise raw
        counts of genes or peaks.
    pseudotime_key, groupby, lineage_key
        The pseudotime, the cell types or conditions, and the lineages, as in :func:`mist`. Each may be left out.
    sample_key, covariates
        The column of `obs` that names each cell's donor, and others to allow for, such as the plate.
    hidden_factors
        Whether to allow also for what many genes share beyond those, such as the error of the pseudotime.
    window
        The most bases between a region and a gene's start, or its nearer end if it has no strand.
    annotation
        The places of the genes, if their `var` has no ``chrom``, ``start``, ``end`` and ``strand``: a GTF file, or
        anything else that :func:`scmist.io.read_regions` takes. Genes are matched by id, or else by symbol.
    gene_symbols
        The column of the genes' `var` with their symbols, if it is not ``"gene_symbol"``.
    layer
        The layer with raw RNA counts. By default, `X`.
    size_factor_key
        The column of the RNA's `obs` with size factors. By default they are the total counts.
    methylated_layer, total_layer
        The layers with the counts of methylation, and of accessibility.
    mask_obs, mask_var
        The cells and the regions to use: a boolean column, or an array.
    key_added
        The entry of the methylation's `uns` to write.

    Returns
    -------
    The copy if `copy` is set, and otherwise None. :func:`scmist.get.link_table` returns ``uns["link"]``.

    Examples
    --------
    >>> scmist.tl.link(mdata, modality="met", pseudotime_key="rna:dpt_pseudotime", layer="counts")  # doctest: +SKIP
    >>> links = scmist.get.link_table(mdata, modality="met", max_qvalue=0.05)  # doctest: +SKIP
    """
    second, met = other_modality(adata, modality, other, TOOL), modality_of(adata, modality)
    runner, window = Runner(n_jobs, client, progress), check_integer("window", window, 0, MAX_POSITION)
    claim_slots(met, key_added, TOOL)
    if not (met.var_names.is_unique and second.var_names.is_unique):
        raise ValueError("Feature names repeat. Call var_names_make_unique() on each modality.")
    places, symbols = places_of(met, modality), feature_labels(second, gene_symbols)
    if annotation is None:
        other_places = places_of(second, other, ", or pass annotation= with a GTF file")
    else:
        other_places = annotated_places(second, other, read_regions(annotation), gene_symbols)
    pairs = Pairs.within(places[mask_of(adata, modality, mask_var, "var")[places.index]], other_places, window, other)

    rows, selected = rows_in(second, other, met.obs_names), mask_of(adata, modality, mask_obs, "obs")
    if (n_shared := np.count_nonzero(selected & (rows >= 0))) < MIN_CELLS:
        raise ValueError(f"The modalities share {n_shared} of the selected cells, and a link needs {MIN_CELLS}.")
    if n_lacking := selected.sum() - n_shared:
        logger.warning("Leaving out %s cells that modality %r lacks.", f"{n_lacking:,}", other)
    keys = Keys(pseudotime_key, groupby, lineage_key, sample_key, as_keys(covariates))
    observations = Observations.of(adata, modality, keys, selected & (rows >= 0))
    known, rows = known_of(observations), rows[observations.rows]

    layers: dict[str, Any] = {"methylated_layer": methylated_layer, "total_layer": total_layer}
    with ExitStack() as stack:
        source = open_source(met, observations.rows, runner, **layers, allow_levels=True, scratch=scratch)
        own = Side(stack.enter_context(source), met.var_names, places)
        if layer is None and size_factor_key is None and all(name in second.layers for name in layers.values()):
            source = open_source(second, rows, runner, **layers, scratch=scratch)
            theirs = Side(stack.enter_context(source), second.var_names, other_places)
            columns = [level_columns(theirs, runner), genome_logits(second, rows)]
        else:
            source = open_inputs(second, expression_input(second, layer, other), rows, runner, scratch=scratch)
            genes = Genes(**vars(stack.enter_context(source)))
            theirs = Side(genes, second.var_names, other_places)
            if size_factor_key is None:
                sizes = total_counts(theirs, runner)
            else:
                sizes = given_sizes(obs_column(adata, other, size_factor_key).iloc[rows])
            theirs, columns = replace(theirs, source=genes.sized(sizes, second.shape)), [size_columns(sizes)]
        columns += [level_columns(own, runner), genome_logits(met, observations.rows)]
        known = known.with_columns(np.column_stack([each for each in columns if each is not None]))
        links = run_links(own, theirs, pairs, known, runner, with_factors=bool(hidden_factors))

    table = pair_table(pairs, links.tests, met.var_names, second.var_names, symbols)
    if table.empty:
        raise ValueError(f"No pair could be tested: each needs {MIN_CELLS} cells that observe both sides, and vary.")
    record = observations.as_record() | layers | {"other": other, "layer": layer, "size_factor_key": size_factor_key}
    record |= {"window": window, "n_cells": len(rows), "n_factors": links.n_factors, "inflation": links.inflation}
    adata = adata.copy() if copy else adata
    write_result(modality_of(adata, modality), key_added, TOOL, Result(record, table=table))
    return adata if copy else None
