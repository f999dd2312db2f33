"""From the calls of many cells or samples, one at a time, to an AnnData for each context."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from anndata import AnnData, settings

from .._core.checks import check_choice
from .._core.counts import new_counts
from .._core.files import StrPath
from .._core.log import logger
from .._core.results import digest
from .._core.runner import Runner, stop_if_cancelled
from .._core.stored_matrices import attach_layers
from .._core.stores import write_new
from .._core.text import listing
from ._batches import Samples, batch_name, batches, remembered, unfinished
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

Reader = Callable[[Sequence[Any]], Iterable[list[Calls]]]
"""Yields the calls of each of some sources, such as files, in each context. Workers call it at the same time."""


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
    recipe: str | None = None,
    feature_names: bool = True,
    runner: Runner,
) -> "AnnData | MuData":
    """Count the sources of each sample into a row, over regions or at every site.

    A list of contexts gives a MuData. `recorded` has further entries for the `uns` of each context.
    If the sources are files, and `recipe` says all about how they are read, a killed read into a store can go on.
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

    if recipe is not None and store is not None:
        places = [] if features is None else pd.util.hash_pandas_object(features[["chrom", "start", "end"]]).to_numpy()
        recipe = repr([version("scmist"), recipe, count, digest(np.asarray(places))])

    def tallied(tallies: Sequence[Tally], folder: Path | None) -> dict[str, AnnData]:
        job = _Job(read, count, controls, [tally.reduce for tally in tallies], folder, recipe)
        summaries = _tally(samples, job, tallies, runner)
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

    def new_tally() -> Tally:
        return SiteTally(as_sparse=sparse) if features is None else RegionTally(features, len(obs), as_sparse=sparse)

    if store is None:
        modalities = tallied([new_tally() for _ in contexts], None)
        return modalities[context] if isinstance(context, str) else as_mudata(modalities, obs)
    with unfinished(store) as folder:
        if features is None:
            with new_store(store, runner, folder, named=feature_names) as tally:
                (adata,) = tallied([tally], folder).values()
                tally.annotate(adata)
        else:
            (adata,) = tallied([new_tally()], folder).values()
            write_new(adata, store)
    attach_layers(adata, store)
    return adata


@dataclass(frozen=True)
class _Job:
    read: Reader
    count: str
    controls: Controls
    reducers: Sequence[Callable[[Iterable[Calls], Path], Any]]
    """One for each context."""
    folder: Path | None
    recipe: str | None
    """With both, finished batches of the one context are kept."""


def _tally(samples: Samples, job: _Job, tallies: Sequence[Tally], runner: Runner) -> list[list[Summary]]:
    """Add each sample to the tallies, and return the summaries of each context."""
    summaries: list[list[Summary]] = [[] for _ in tallies]
    if job.folder is not None and (n_finished := len(list(job.folder.glob("*[0-9a-f].npz")))):
        logger.info(
            "Going on from a read that finished %d batches of files. Those that have changed are read again.",
            n_finished,
        )
    for results in runner.map(_read_batch, list(enumerate(batches(samples))), job, description="Reading", unit="batch"):
        for tally, of_context, (rows, own) in zip(tallies, summaries, results, strict=True):
            tally.add(rows)
            of_context.extend(own)
    return summaries


def _read_batch(item: tuple[int, Samples], job: _Job) -> list[tuple[Any, list[Summary]]]:
    number, batch = item
    if job.folder is not None and not job.folder.is_dir():
        raise FileNotFoundError(f"A worker cannot see {job.folder.parent}. Put the store where all workers can.")
    if job.folder is None or job.recipe is None:
        return _reduce(batch, job, Path(job.folder or "", f"batch{number}"))
    stem = job.folder / f"{number}-{batch_name(batch, job.recipe)}"
    return [remembered(stem, lambda: _reduce(batch, job, stem)[0])]


def _reduce(batch: Samples, job: _Job, stem: Path) -> list[tuple[Any, list[Summary]]]:
    sources, counted = iter(job.read(list(chain(*batch)))), []
    for own in batch:
        stop_if_cancelled()
        by_context = zip(*islice(sources, len(own)), strict=True)
        counted.append([_counted(read, own[0], job) for read in by_context])
    by_sample = (zip(*of_context, strict=True) for of_context in zip(*counted, strict=True))
    return [(reduce(calls, stem), list(own)) for reduce, (calls, own) in zip(job.reducers, by_sample, strict=True)]


def _counted(read: Sequence[Calls], source: Any, job: _Job) -> tuple[Calls, Summary]:
    files = [calls.without(job.controls) for calls in read]
    covered = sum_calls(files, source)
    calls = covered.by_majority() if job.count == "sites" else covered
    return replace(calls, source=source), Summary.of(files, covered, calls)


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
