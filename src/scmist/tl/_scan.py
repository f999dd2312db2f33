"""Scan the genome of single cells."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.access import Data, Mask, mask_of, modality_of
from .._core.checks import Seed, check_integer, storable_seed
from .._core.counts import METHYLATED, TOTAL, Source, open_source
from .._core.design import as_keys
from .._core.docs import shared_arguments
from .._core.files import StrPath
from .._core.folds import Folds
from .._core.log import keeping_warnings, logger
from .._core.observations import Keys, Observations, warn_of_clusters
from .._core.reference import REST
from .._core.results import records_of
from .._core.runner import Runner
from .._embedding.held_out import held_out
from .._embedding.origin import InferredFrom
from .._genome.annotation import overlapping_names
from .._genome.coordinates import MAX_POSITION
from .._genome.sites import refuse_other_genome
from .._markers.model.compare import SIGNIFICANT, are_specific
from .._markers.model.groups import Cells
from .._markers.run import specific_pvalues
from .._scan.design import Design, make_design
from .._scan.model.settings import MAX_PERMUTATIONS, MAX_SITES, Settings
from .._scan.run import region_counts, run_scan
from .._scan.stored import Scan, claim, region_table, write_scan
from .._stats.residuals import design_effects
from ..io import read_regions

if TYPE_CHECKING:
    from distributed import Client

SCANPYS = ("dpt_pseudotime", "leiden", "louvain")


@keeping_warnings()
@shared_arguments
def scan(
    adata: Data,
    pseudotime_key: str | None = None,
    *,
    groupby: str | None = None,
    reference: str | None = REST,
    covariates: str | Sequence[str] | None = None,
    sample_key: str | None = None,
    adjust_global: bool = Settings.adjust_global,
    inferred_from: InferredFrom = None,
    annotation: StrPath | pd.DataFrame | None = None,
    min_sites: int = Settings.min_sites,
    max_gap: int = Settings.max_gap,
    max_width: int = Settings.max_width,
    n_permutations: int | None = None,
    modality: str | None = None,
    methylated_layer: str = METHYLATED,
    total_layer: str = TOTAL,
    mask_obs: Mask = None,
    mask_var: Mask = None,
    key_added: str = "scan",
    n_jobs: int | None = None,
    client: Client | None = None,
    scratch: StrPath | None = None,
    progress: bool = True,
    rng: Seed = 0,
    copy: bool = False,
) -> Data | None:
    """Find the regions in which single cells differ, with no annotation.

    With `pseudotime_key`, regions change along it. With `groupby`, they differ between groups of cells.
    With neither, they vary between cells, and make features for :func:`scmist.pp.pca`. The q-values come from the same
    search in shuffled cells, so they allow for the search. See :doc:`/scan` for the method.

    Parameters
    ----------
    adata
        Cells by sites, as :func:`scmist.io.read_methylation` gives them without regions. It may be lazy.
    pseudotime_key
        The column of `obs` that holds pseudotime, or ordered stages. Only its order matters. Cells without one are
        left out.
    groupby
        The column of `obs` that holds cell types or conditions. Cells without a label are left out.
    reference
        What each group is compared with: ``"rest"``, which also says whether each region is ``specific``; a group;
        or None for every pair of groups, of which there may be 20.
    covariates
        Columns of `obs`, or keys of `obsm`, to allow for, such as the plate.
    sample_key
        The column of `obs` that names each cell's donor or embryo. A region that differs only between them, or
        in which their trends disagree, is then not called.
    adjust_global
        Whether to measure change beyond each cell's genome-wide level. Without, a genome-wide wave is found everywhere.
        Data of one locus cannot show a wave, so change there is absolute.
    inferred_from
        Where the pseudotime or the groups came from, if from this methylation: the object that :func:`scmist.pp.pca`
        embedded, such as these cells over variable regions, or True for this one. Each chromosome is then tested
        against what the others say of the cells. By default, that is done only if scanpy's records trace the column to
        this object's own embedding. False never does it. See :doc:`/inferred`.
    annotation
        Features, such as genes, to name beside the regions that they overlap: anything that
        :func:`scmist.io.read_regions` takes or returns.
    min_sites
        The fewest covered sites in a region. The most is 512.
    max_gap
        The most base pairs between neighbouring sites of a region.
    max_width
        The most base pairs in a region. A longer one is found in pieces.
    n_permutations
        The shuffles behind the q-values. By default 31, and up to 1,000 for small data. No q-value is below 1 over this
        number times the regions that pass.
    modality
        The modality of a MuData to scan. Columns may come from another, as in ``"rna:dpt_pseudotime"``.
    mask_obs, mask_var
        The cells and sites to scan: a boolean column, or an array. Genome-wide levels still come from all sites.
    key_added
        The entry of `uns` to write, and the prefix of the columns.
    rng
        Seeds the shuffles.

    Returns
    -------
    The copy if `copy` is set, and otherwise None.

    ``uns["scan"]``
        All candidate regions, best first. :func:`scmist.get.dmr_table` filters them, and explains the columns.
    ``uns["scan_record"]``
        The settings.
    ``obs["scan_shift"]``
        Each scanned cell's genome-wide level, in logits from the average.
    ``obs["scan_weight"]``, ``obs["scan_status"]``
        What each cell counts for, which is less than 1 if it is noisier than most, and why any was left out.
    ``obs["scan_pseudotime"]`` or ``obs["scan_group"]``
        What the cells were compared by.

    Examples
    --------
    >>> sites = scmist.datasets.simulate_genome()  # doctest: +SKIP
    >>> scmist.tl.scan(sites, "pseudotime")  # doctest: +SKIP
    >>> regions = scmist.get.dmr_table(sites, key="scan", max_qvalue=0.05)  # doctest: +SKIP
    """
    if n_permutations is not None:
        n_permutations = check_integer("n_permutations", n_permutations, 1, MAX_PERMUTATIONS)
    settings = Settings(
        min_sites=check_integer("min_sites", min_sites, 1, MAX_SITES),
        max_gap=check_integer("max_gap", max_gap, 1, MAX_POSITION),
        max_width=check_integer("max_width", max_width, 1, MAX_POSITION),
        adjust_global=bool(adjust_global),
        n_permutations=n_permutations,
        seed=storable_seed(rng),
    )
    met, runner = modality_of(adata, modality), Runner(n_jobs, client, progress)
    keys = Keys(pseudotime_key, groupby, sample_key=sample_key, covariates=as_keys(covariates))
    observations = Observations.of(adata, modality, keys, mask_obs)
    selected = mask_of(adata, modality, mask_var, "var")
    design = make_design(met, observations, selected, reference)
    claim(met, key_added, design)
    features = None if annotation is None else read_regions(annotation)
    if features is not None:
        refuse_other_genome(design.sites, features, "the annotation")

    layers: dict[str, Any] = {"methylated_layer": methylated_layer, "total_layer": total_layer}
    folds = held_out(adata, modality, observations, selected, inferred_from, layers, runner, scratch)
    if inferred_from is None and not folds.inferred:
        _warn_of_copied_column(met, design.key)
    with open_source(met, observations.rows, runner, **layers, scratch=scratch, in_order=True) as source:
        result = run_scan(source, design, settings, runner, folds)
        specific = _specific(source, design, result, folds, runner)
    if (residuals := result.residuals) is not None:
        known = np.column_stack([np.ones(len(observations)), design.basis, design.cells.covariates])
        warn_of_clusters(met, observations, lambda labelings: design_effects(residuals, known, labelings))
    table = region_table(met, design, result, specific)
    if features is not None:
        table["features"] = pd.Categorical(overlapping_names(table, features))

    adata = adata.copy() if copy else adata
    write_scan(modality_of(adata, modality), key_added, design, result, table, layers | folds.as_record())
    return adata if copy else None


def _warn_of_copied_column(sites: AnnData, key: str | None) -> None:
    """Warn of one of scanpy's columns in sites whose variable regions have been sought, as for an embedding."""
    if key in SCANPYS and any(not record.get("signed", True) for record in records_of(sites.uns).values()):
        logger.warning(
            "If obs[%r] came from an embedding of these cells' variable regions, pass that object as inferred_from, "
            "or the q-values will be too small. If not, pass inferred_from=False.",
            key,
        )


def _specific(source: Source, design: Design, scan: Scan, folds: Folds, runner: Runner) -> np.ndarray | None:
    """Return whether each region's group differs one way from each other group, by the test of `tl.markers`."""
    if design.observations.groups is None or design.pairs:
        return None
    is_called = scan.qvalue <= SIGNIFICANT
    if len(design.labels) == 1 or not is_called.any():
        return is_called
    called, plan, pvalue = scan.regions[is_called], scan.plan, np.ones(len(is_called))
    cells = Cells(
        group=design.observations.groups.codes,
        n_groups=len(design.labels),
        donor=design.observations.donor_codes,
        covariates=design.cells.covariates,
        shift=plan.background.shift,
        weight=plan.cell_weight,
    )
    folds = replace(folds, of_feature=folds.of_feature[design.sites.columns[called["first"]]])
    counts = region_counts(source, design.sites, called, runner)
    pvalue[is_called] = specific_pvalues(counts, cells, called["contrast"], called["difference"], folds, runner)
    return are_specific(scan.qvalue, pvalue)
