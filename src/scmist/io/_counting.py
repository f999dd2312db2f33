"""From the calls of many cells or samples, one at a time, to an AnnData for each context."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from anndata import AnnData, settings

from .._core.checks import check_choice
from .._core.counts import new_counts
from .._core.files import StrPath
from .._core.log import logger
from .._core.runner import Runner
from .._core.stored_matrices import attach_layers
from .._core.stores import write_new
from .._core.text import listing
from ._calls import Calls, sum_calls
from ._contexts import CONTEXTS
from ._controls import Controls
from ._read_regions import read_regions
from ._replacing import check_store
from ._reports import Summary, report_chromosomes, report_copies, report_samples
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
    samples: Sequence[Sequence[Any]],
    read: Reader,
    obs: pd.DataFrame,
    *,
    context: str | Sequence[str],
    modification: str = "5mC",
    regions: StrPath | pd.DataFrame | None,
    count: str,
    controls: Controls,
    sparse: bool | None,
    store: StrPath | None,
    overwrite: bool,
    recorded: Mapping[str, Mapping[str, str]] | None = None,
    runner: Runner,
) -> "AnnData | MuData":
    """Count the sources of each sample into a row, over regions or at every site.

    A list of contexts gives a MuData. `recorded` has further entries for the `uns` of each context.
    """
    check_choice("count", count, ("reads", "sites"))
    if taken := obs.columns.intersection(["n_sites", "global_level"]).tolist():
        raise ValueError(f"The sample sheet has the column {listing(taken)}, which is computed here. Rename it.")
    contexts = as_contexts(context)
    features = None if regions is None else controls.off_features(read_regions(regions))
    if store is not None:
        store = Path(store).expanduser()
        if not isinstance(context, str):
            raise ValueError("A store holds one context. Read each context into a store of its own.")
        if features is None and sparse is not None and not sparse:
            raise ValueError("A store of sites is sparse. Leave out sparse=False, or store.")
        check_store(store, obs.columns, [] if features is None else features.columns, overwrite=overwrite)

    def tallied(tallies: Sequence[Tally]) -> dict[str, AnnData]:
        summaries = _tally(samples, _Job(read, count, controls, tallies), runner)
        for name, of_context in zip(contexts, summaries, strict=True):
            report_samples(samples, of_context, name, modification)
        report_copies(samples, summaries)
        report_chromosomes(summaries, features)
        modalities = {}
        for name, tally, of_context in zip(contexts, tallies, summaries, strict=True):
            modalities[name] = adata = _assemble(tally, obs, of_context, controls, by_site=features is None)
            adata.uns.update(context=name, modification=modification, count=count)
            adata.uns.update((recorded or {}).get(name, {}))
        return modalities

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
            return modalities[context] if isinstance(context, str) else as_mudata(modalities, obs)
        (adata,) = modalities.values()
        write_new(adata, store)
    attach_layers(adata, store)
    return adata


@dataclass(frozen=True)
class _Job:
    read: Reader
    count: str
    controls: Controls
    tallies: Sequence[Tally]
    """One for each context."""


def _tally(samples: Sequence[Sequence[Any]], job: _Job, runner: Runner) -> list[list[Summary]]:
    """Add each sample to the tallies, and return the summaries of each context."""
    summaries: list[list[Summary]] = [[] for _ in job.tallies]
    for results in runner.map(_reduce, samples, job, description="Reading", unit="sample"):
        for tally, of_context, (row, summary) in zip(job.tallies, summaries, results, strict=True):
            tally.add(row)
            of_context.append(summary)
    return summaries


def _reduce(sources: Sequence[Any], job: _Job) -> list[tuple[Any, Summary]]:
    results = []
    for tally, *read in zip(job.tallies, *map(job.read, sources), strict=True):
        files = [calls.without(job.controls) for calls in read]
        covered = sum_calls(files, sources[0])
        calls = covered.by_majority() if job.count == "sites" else covered
        results.append((tally.reduce(calls, sources[0]), Summary.of(files, covered, calls)))
    return results


def _assemble(
    tally: Tally, obs: pd.DataFrame, summaries: list[Summary], controls: Controls, *, by_site: bool
) -> AnnData:
    methylated, total, var = tally.finish()
    if not by_site and total.max() == 0:
        logger.warning("No site lies in any region. Are the files and the regions on the same genome assembly?")
    obs = obs.assign(
        n_sites=[summary.n_sites for summary in summaries], global_level=[summary.level for summary in summaries]
    )
    obs = controls.annotate(obs, [summary.evidence for summary in summaries])
    # The names are known to be distinct, and hashing millions of them would take longer than reading the files.
    with settings.override(check_uniqueness=False):
        return new_counts(methylated, total, obs, var if by_site else var.copy())


def as_mudata(modalities: dict[str, AnnData], obs: pd.DataFrame) -> "MuData":
    """Return a MuData of several contexts, with `obs` as its own."""
    import mudata

    with warnings.catch_warnings():
        # The contexts share their regions' names on purpose. The rest is about columns that are not pulled here.
        warnings.filterwarnings("ignore", module="mudata")
        warnings.filterwarnings("ignore", message=".*(var_names|pull obs/var).*")
        joined = mudata.MuData(modalities)
    for name in obs.columns:
        joined.obs[name] = obs[name]
    return joined
