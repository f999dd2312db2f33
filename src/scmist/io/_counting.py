"""From the calls of many cells or samples, one at a time, to an AnnData for each context."""

import logging
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from anndata import AnnData, settings

from .._core.checks import check_choice
from .._core.counts import new_counts
from .._core.files import StrPath, prepare_target
from .._core.log import logger
from .._core.runner import Runner
from .._core.stored_matrices import attach_layers
from .._core.stores import write_new
from .._core.text import listing
from .._genome.coordinates import chromosome_key
from ._calls import Calls
from ._contexts import CONTEXTS
from ._read_regions import read_regions
from ._site_store import new_store
from ._tallies import RegionTally, SiteTally, Tally

if TYPE_CHECKING:
    from mudata import MuData

Reader = Callable[[Any], list[Calls]]
"""Returns the calls of one source, such as a file, in each of the contexts. Workers call it at the same time."""


def as_contexts(context: str | Sequence[str]) -> tuple[str, ...]:
    """Return one or several contexts, checked and without repeats."""
    contexts = (context,) if isinstance(context, str) else tuple(dict.fromkeys(context))
    for name in contexts or [""]:
        check_choice("context", name, CONTEXTS)
    return contexts


def count_calls(
    sources: Sequence[Any],
    read: Reader,
    obs: pd.DataFrame,
    *,
    context: str | Sequence[str],
    modification: str = "5mC",
    regions: StrPath | pd.DataFrame | None,
    count: str,
    sparse: bool | None,
    store: StrPath | None = None,
    runner: Runner,
) -> "AnnData | MuData":
    """Count each source into a row, over regions or at every site. A list of contexts gives a MuData."""
    check_choice("count", count, ("reads", "sites"))
    if taken := obs.columns.intersection(["n_sites", "global_level"]).tolist():
        raise ValueError(f"The sample sheet has the column {listing(taken)}, which is computed here. Rename it.")
    contexts = as_contexts(context)
    features = None if regions is None else read_regions(regions)
    if store is not None:
        _check_store(store, context, sparse=sparse, by_site=features is None)
    tallied = partial(_tally, sources, read, obs, contexts, modification, features, count, runner)
    if store is not None and features is None:
        with new_store(store) as tally:
            (adata,) = tallied([tally]).values()
            tally.annotate(adata)
    else:
        modalities = tallied(
            [
                SiteTally(as_sparse=sparse) if features is None else RegionTally(features, len(obs), as_sparse=sparse)
                for _ in contexts
            ]
        )
        if store is None:
            return modalities[context] if isinstance(context, str) else _as_mudata(modalities, obs)
        (adata,) = modalities.values()
        write_new(adata, store)
    attach_layers(adata, store)
    return adata


def _check_store(store: StrPath, context: str | Sequence[str], *, sparse: bool | None, by_site: bool) -> None:
    if Path(store).suffix != ".zarr":
        raise ValueError(f"store must end in .zarr, not {Path(store).name!r}.")
    if not isinstance(context, str):
        raise ValueError("A store holds one context. Read each context into a store of its own.")
    if by_site and sparse is not None and not sparse:
        raise ValueError("A store of sites is sparse. Leave out sparse=False, or store.")
    prepare_target(store)


def _tally(
    sources: Sequence[Any],
    read: Reader,
    obs: pd.DataFrame,
    contexts: tuple[str, ...],
    modification: str,
    features: pd.DataFrame | None,
    count: str,
    runner: Runner,
    tallies: Sequence[Tally],
) -> dict[str, AnnData]:
    """Return the counts of each context, gathered by its tally."""
    summaries: list[list[_Summary]] = [[] for _ in contexts]
    chromosomes: dict[str, None] = {}
    for results in runner.map(_reduce, sources, read, count, tallies, description="Reading", unit="sample"):
        for tally, of_context, (row, names, summary) in zip(tallies, summaries, results, strict=True):
            tally.add(row)
            chromosomes |= dict.fromkeys(names)
            of_context.append(summary)
    for name, of_context in zip(contexts, summaries, strict=True):
        _report_sources(sources, of_context, name, modification)
    _report_chromosomes(list(chromosomes), features)

    modalities = {}
    for name, tally, of_context in zip(contexts, tallies, summaries, strict=True):
        modalities[name] = adata = _assemble(tally, obs, of_context, by_site=features is None)
        adata.uns.update(context=name, modification=modification)
    return modalities


@dataclass(frozen=True)
class _Summary:
    n_sites: int
    level: float
    has_upstream_base: bool
    is_context_assumed: bool


def _reduce(source: Any, read: Reader, count: str, tallies: Sequence[Tally]) -> list[tuple[Any, list[str], _Summary]]:
    results = []
    for tally, covered in zip(tallies, read(source), strict=True):
        calls = covered.by_majority() if count == "sites" else covered
        level = calls.methylated.sum(dtype=np.int64) / calls.total.sum(dtype=np.int64) if len(calls.total) else np.nan
        summary = _Summary(len(covered.sites), level, calls.has_upstream_base, calls.is_context_assumed)
        results.append((tally.reduce(calls, source), calls.chromosomes, summary))
    return results


def _assemble(tally: Tally, obs: pd.DataFrame, summaries: list[_Summary], *, by_site: bool) -> AnnData:
    methylated, total, var = tally.finish()
    if not by_site and total.max() == 0:
        logger.warning("No site lies in any region. Are the files and the regions on the same genome assembly?")
    obs = obs.assign(
        n_sites=[summary.n_sites for summary in summaries], global_level=[summary.level for summary in summaries]
    )
    # The names are known to be distinct, and hashing millions of them would take longer than reading the files.
    with settings.override(check_uniqueness=False):
        return new_counts(methylated, total, obs, var if by_site else var.copy())


def _as_mudata(modalities: dict[str, AnnData], obs: pd.DataFrame) -> "MuData":
    import mudata

    with warnings.catch_warnings():
        # The contexts share their regions' names on purpose. The rest is about columns that are not pulled here.
        warnings.filterwarnings("ignore", module="mudata")
        warnings.filterwarnings("ignore", message=".*(var_names|pull obs/var).*")
        joined = mudata.MuData(modalities)
    for name in obs.columns:
        joined.obs[name] = obs[name]
    return joined


def _report_sources(sources: Sequence[Any], summaries: list[_Summary], context: str, modification: str) -> None:
    empty = [source for source, summary in zip(sources, summaries, strict=True) if summary.n_sites == 0]
    if len(empty) == len(sources):
        calls = "" if modification == "5mC" else f" with calls of {modification}"
        raise ValueError(f"No file has a covered {context} site{calls}: {listing(empty)}. Check files and context.")
    if empty:
        logger.warning("No %s site is covered in %s. They are kept, empty.", context, listing(empty, 100))
    if context != "CG" and any(summary.is_context_assumed for summary in summaries):
        logger.warning("The files record no context, so all their sites are taken to be %s.", context)
    if not CONTEXTS[context][0] and any(summary.has_upstream_base for summary in summaries):
        logger.warning(
            "The files give the base before each cytosine, as those of NOMe-seq do, and context=%r includes "
            "cytosines after a G. For NOMe-seq, pass context='HCG' or 'GCH'.",
            context,
        )


def _report_chromosomes(in_files: list[str], regions: pd.DataFrame | None) -> None:
    """Log how the names of chromosomes were matched, and refuse regions that share none with the files."""
    in_regions = [] if regions is None else list(regions["chrom"].cat.categories)
    spellings: dict[str, list[str]] = {}
    for name in dict.fromkeys([*in_files, *in_regions]):
        spellings.setdefault(chromosome_key(name), []).append(name)
    if matched := [" = ".join(names) for names in spellings.values() if len(names) > 1]:
        logger.info("Matched chromosomes that are spelled differently: %s.", listing(matched))
    if regions is None:
        return
    covered = set(map(chromosome_key, in_files))
    absent = [name for name in in_regions if chromosome_key(name) not in covered]
    if len(absent) == len(in_regions):
        raise ValueError(
            f"The files and the regions share no chromosome: the files have {listing(in_files, 3)}, "
            f"and the regions {listing(in_regions, 3)}. Rename the regions' chromosomes."
        )
    if absent:
        share = regions["chrom"].isin(absent).mean()
        # Annotations always list a few scaffolds that nothing covers.
        level = logging.WARNING if share > 0.01 else logging.INFO
        logger.log(level, "No file covers %s, where %.1f%% of the regions lie.", listing(absent), 100 * share)
