"""Find the sets of regions, genes or motif hits in which a result's calls are enriched."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.access import Data, modality_of
from .._core.checks import Seed, check_fraction, storable_seed
from .._core.counts import open_source
from .._core.docs import shared_arguments
from .._core.files import StrPath
from .._core.log import keeping_warnings, logger
from .._core.results import claim_slots, write_result
from .._core.runner import Runner
from .._enrichment import sets
from .._enrichment.design import Candidates, of_features, of_regions
from .._enrichment.genes import NamedGenes, NearestGenes
from .._enrichment.run import empty_table, run_enrichment
from .._enrichment.stored import TOOL, as_result
from .._genome.motifs import PVALUE, check_pvalue
from .._genome.sites import Sites
from .._genome.whole import are_chosen
from ..io._gene_sets import GeneSets, read_gene_sets
from ..io._genes import read_annotation
from ..io._motifs import Motifs, read_motifs
from ..io._region_sets import RegionSets, read_region_sets
from ..io._sequences import sequences_at
from ._calls import Called, find_calls

N_CHECKED_SITES = 1000
CHOSEN = (
    "These features come from a search for change, and are compared only with each other. To compare them with the "
    "genome, run tl.enrich on the sites that were searched."
)


@keeping_warnings()
@shared_arguments
def enrich(
    adata: Data,
    *,
    regions: RegionSets | None = None,
    groupby: str | None = None,
    gene_sets: GeneSets | None = None,
    annotation: StrPath | pd.DataFrame | None = None,
    gene_symbols: str | None = None,
    motifs: Motifs | None = None,
    genome: StrPath | None = None,
    motif_pvalue: float = PVALUE,
    max_qvalue: float = 0.05,
    min_difference: float = 0.0,
    key: str | None = None,
    key_added: str = "enrichment",
    modality: str | None = None,
    n_jobs: int | None = None,
    scratch: StrPath | None = None,
    progress: bool = True,
    rng: Seed = 0,
    copy: bool = False,
) -> Data | None:
    """Test which sets of regions, genes or motif hits hold more of a result's calls than chance would give them.

    The gains, the losses and all calls of each contrast are compared with what could have been called: other features,
    or stretches of the genome, with like CpGs, width, coverage and starting level. Pass one of `regions`, `gene_sets`
    and `motifs`. See :doc:`/enrichment`.

    Parameters
    ----------
    adata
        Data with a result of :func:`mist`, :func:`cluster_trends`, :func:`markers`, :func:`scan` or :func:`dmrs`, and
        with all the features or sites that were tested. It may be lazy.
    regions
        Sets such as chromatin states or ChIP peaks: a BED file or a table, a list of files, or a mapping from names to
        either. Regions that share a name are a set, and a file without such names is one set.
    groupby
        The column of `regions` that names the sets, if it is not ``"name"``, or if most sets have one region.
    gene_sets
        One or more GMT files, a table of ``source`` and ``target`` as decoupler has them, or a mapping from sets to
        their genes. Genes go by symbol, in any case, or by id.
    annotation
        Genes, as :func:`scmist.get.annotate` takes them. Each region then counts for its nearest. Without them,
        features count for their ``gene_symbol`` or ``nearest_gene`` in `var`, or else for the gene of their name.
    gene_symbols
        Another column of `var` that names each feature's gene.
    motifs
        ``"JASPAR"`` for its core motifs of vertebrates, a file in MEME's or JASPAR's format, a list of pyjaspar's
        motifs, or a mapping from names to (4, positions) counts of A, C, G and T. They need ``scmist[motifs]``.
    genome
        For motifs, the 2bit or FASTA file that the reads were aligned to.
    motif_pvalue
        A hit scores as well as this share of random words do. A short motif's best word is always a hit.
    max_qvalue, min_difference
        What counts as a call: its largest q-value, and its least change in level. Trend clusters count whole.
    key
        The `key_added` of the result. By default that of mist, markers, dmrs or a scan, in this order.
    key_added
        The entry of `uns` to write. Give each kind of set its own, to keep them all.
    rng
        Seeds the choice of the background.

    Returns
    -------
    The copy if `copy` is set, and otherwise None. :func:`scmist.get.enrichment_table` returns ``uns["enrichment"]``.

    Examples
    --------
    >>> scmist.tl.enrich(sites, regions="states.bed")  # doctest: +SKIP
    >>> scmist.tl.enrich(sites, gene_sets="go.gmt", annotation="genes.gtf.gz", key_added="genes")  # doctest: +SKIP
    >>> scmist.tl.enrich(sites, motifs="JASPAR", genome="mm10.2bit", key_added="motifs")  # doctest: +SKIP
    """
    kind = _kind(
        regions=(regions, {"groupby": groupby}),
        gene_sets=(gene_sets, {"annotation": annotation, "gene_symbols": gene_symbols}),
        motifs=(motifs, {"genome": genome}),
    )
    met, runner, seed = modality_of(adata, modality), Runner(n_jobs, progress=progress), storable_seed(rng)
    limits = check_fraction("max_qvalue", max_qvalue), check_fraction("min_difference", min_difference)
    called, generator = find_calls(met, key, *limits), np.random.default_rng(seed)
    claim_slots(met, key_added, TOOL)

    known: sets.Sets
    if regions is not None:
        known = sets.RegionSets(read_region_sets(regions, groupby))
    elif gene_sets is not None:
        if annotation is None and called.regions is not None:
            raise ValueError("Regions need genes to count for. Pass annotation= with a GTF file or a table of genes.")
        if annotation is not None and gene_symbols is not None:
            raise ValueError("annotation and gene_symbols both say which gene a feature counts for. Pass one.")
        genes = NamedGenes(met, gene_symbols) if annotation is None else NearestGenes(*read_annotation(annotation)[:2])
        known = sets.GeneSets(read_gene_sets(gene_sets), genes)
    elif motifs is not None and genome is not None:
        sequences = partial(sequences_at, genome, sites=_some_cytosines(met, called.sites))
        known = sets.MotifSets(read_motifs(motifs), sequences, check_pvalue("motif_pvalue", motif_pvalue), runner)
    else:
        raise ValueError("Motifs need a sequence. Pass genome= with a 2bit or FASTA file.")

    if any(each.called.any() for each in called.calls):
        table = run_enrichment(_candidates(called, generator, runner, scratch), known, generator, runner)
    else:
        logger.warning("The result under %r has no calls to test. Raise max_qvalue for more.", called.result.key)
        table = empty_table()
    record = {"kind": kind, "contrasts": [each.contrast for each in called.calls], "seed": seed}
    record |= {"max_qvalue": limits[0], "min_difference": limits[1]}
    result = as_result(table, called.result, record | ({"motif_pvalue": float(motif_pvalue)} if genome else {}))
    if called.regions is None and are_chosen(met):
        logger.warning(CHOSEN)
        result.record["caveat"] = CHOSEN
    adata = adata.copy() if copy else adata
    write_result(modality_of(adata, modality), key_added, TOOL, result)
    return adata if copy else None


def _kind(**kinds: tuple[object, dict[str, object]]) -> str:
    """Return the one kind of set that was given, and refuse the options of the others."""
    given = [name for name, (value, _) in kinds.items() if value is not None]
    if len(given) != 1:
        raise ValueError("Pass one of regions, gene_sets and motifs. For several, run again with another key_added.")
    for name, (_, options) in kinds.items():
        if name not in given and (stray := [option for option, value in options.items() if value is not None]):
            raise ValueError(f"{stray[0]} goes with {name}, and has no use with {given[0]}. Leave it out.")
    return given[0]


def _candidates(called: Called, rng: np.random.Generator, runner: Runner, scratch: StrPath | None) -> Candidates:
    met, sites = called.fit.adata, called.sites
    options: dict[str, Any] = {"allow_levels": True, "scratch": scratch, "in_order": True} | called.fit.layers
    with open_source(met, called.rows, runner, **options) as source:
        if called.regions is None or sites is None:
            return of_features(met, called.calls, source, runner)
        return of_regions(called.regions, called.calls, sites, source, runner, rng if called.is_search else None)


def _some_cytosines(met: AnnData, sites: Sites | None) -> pd.DataFrame | None:
    """Return a sample of the sites, unless they are tiles, by which to know a genome of another build."""
    if sites is None:
        return None
    some = np.arange(0, len(sites.start), max(len(sites.start) // N_CHECKED_SITES, 1))
    some = some[sites.end_of(met, some) - sites.start[some] <= 2]
    return pd.DataFrame({"chrom": sites.chromosome_of(some), "start": sites.start[some]})
