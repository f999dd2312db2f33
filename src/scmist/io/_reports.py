"""What reading tells the user about the files: gaps, copies, and chromosomes that don't match."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from sys import intern
from typing import Any

import numpy as np
import pandas as pd

from .._core.log import logger
from .._core.text import listing
from .._genome.coordinates import chromosome_key
from ._calls import Calls
from ._contexts import CONTEXTS
from ._controls import Evidence


@dataclass(frozen=True)
class Summary:
    """What is kept of one cell or sample in one context, beside its counts."""

    n_sites: int
    level: float
    chromosomes: list[str]
    evidence: Evidence
    left_out: Counter[str]
    fingerprints: list[str | None]
    """Of each file, or None for one that is empty."""
    has_upstream_base: bool
    is_context_assumed: bool

    @classmethod
    def of(cls, files: Sequence[Calls], covered: Calls, counted: Calls) -> "Summary":
        """Describe the calls of some files, their sum, and that sum in the unit that is counted."""
        n_calls = counted.total.sum(dtype=np.int64)
        return cls(
            len(covered.sites),
            counted.methylated.sum(dtype=np.int64) / n_calls if n_calls else np.nan,
            list(map(intern, covered.chromosomes)),
            covered.evidence,
            covered.left_out,
            [calls.fingerprint() if len(calls.sites) else None for calls in files],
            covered.has_upstream_base,
            covered.is_context_assumed,
        )


def report_samples(samples: Sequence[Sequence[Any]], summaries: list[Summary], context: str, modification: str) -> None:
    """Warn of empty samples, of sites that were left out and of doubtful contexts. Refuse if all are empty."""
    n_sites = sum(summary.n_sites for summary in summaries)
    for reason, n in sum((summary.left_out for summary in summaries), Counter()).most_common(5):
        # Most files have a few cytosines beside an N.
        logger.log(logging.WARNING if n > n_sites / 1000 else logging.INFO, "%d sites are left out: %s.", n, reason)
    empty = [sources[0] for sources, summary in zip(samples, summaries, strict=True) if summary.n_sites == 0]
    if len(empty) == len(samples):
        calls = "" if modification == "5mC" else f" with calls of {modification}"
        has_controls = any(name for summary in summaries for name in summary.evidence)
        mend = "To count the controls, pass controls=False" if has_controls else "Check files and context"
        raise ValueError(f"No file has a covered {context} site{calls}: {listing(empty)}. {mend}.")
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


def report_copies(samples: Sequence[Sequence[Any]], contexts: list[list[Summary]]) -> None:
    """Warn of files that hold the same calls in every context."""
    alike: dict[tuple[object, ...], list[Any]] = {}
    for sources, *summaries in zip(samples, *contexts, strict=True):
        for source, *fingerprints in zip(sources, *(summary.fingerprints for summary in summaries), strict=True):
            if any(fingerprints):
                alike.setdefault(tuple(fingerprints), []).append(source)
    if copies := [listing(sources) for sources in alike.values() if len(sources) > 1]:
        more = f"; and {len(copies) - 5:,} more sets" if len(copies) > 5 else ""
        logger.warning(
            "These hold identical calls, and each is counted: %s%s. Is one a copy?", "; ".join(copies[:5]), more
        )


def report_chromosomes(contexts: list[list[Summary]], regions: pd.DataFrame | None) -> None:
    """Log how the names of chromosomes were matched, and refuse regions that share none with the files."""
    in_files = list(dict.fromkeys(chain.from_iterable(each.chromosomes for each in chain(*contexts))))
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
