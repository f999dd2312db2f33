"""The covered sites of one cell or sample, in order."""

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import filterfalse
from typing import Any

import numpy as np

from .._core.counts import MAX_COUNT
from .._genome.coordinates import chromosome_key, chromosome_rank
from ._controls import Controls, Evidence, summed_evidence

STRANDS = ("+", "-", ".")
"""Calls hold these as 1, 2 and 3, so that a bitwise or of strands that disagree gives "."."""
_SAMPLED_SITES = 2**12


@dataclass(frozen=True)
class Calls:
    """Counts at distinct sites, sorted by chromosome and position."""

    chromosomes: list[str]
    """The file's own spelling of each chromosome, in natural order."""
    sites: np.ndarray
    """The chromosome's place in `chromosomes` and the 0-based position, packed by `pack`."""
    methylated: np.ndarray
    total: np.ndarray
    strand: np.ndarray | None = None
    """Where the source records strands, and they are kept apart."""
    evidence: Evidence = field(default_factory=dict)
    left_out: Counter[str] = field(default_factory=Counter)
    """The number of sites that could not be used, by the reason."""
    has_upstream_base: bool = False
    is_context_assumed: bool = False
    """Whether the source records no context, so that all its sites were taken."""
    source: object = None
    """What to call it in an error."""

    @classmethod
    def none(cls) -> "Calls":
        """Return the calls of a source that covers no site."""
        return cls([], np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0, np.int32))

    def by_majority(self) -> "Calls":
        """Count each site once, as most of its reads are, and leave out ties."""
        lead = self.methylated - (self.total - self.methylated)
        decided = self.take(lead != 0)
        methylated = (lead[lead != 0] > 0).astype(np.int32)
        return replace(decided, methylated=methylated, total=np.ones_like(methylated))

    def take(self, kept: np.ndarray) -> "Calls":
        """Return some of the sites."""
        strand = None if self.strand is None else self.strand[kept]
        return replace(
            self, sites=self.sites[kept], methylated=self.methylated[kept], total=self.total[kept], strand=strand
        )

    def edges(self) -> np.ndarray:
        """Return the first site of each chromosome, and then the number of sites."""
        return self.sites.searchsorted(pack(np.arange(len(self.chromosomes) + 1), 0))

    def without(self, controls: Controls) -> "Calls":
        """Move the calls on controls from the sites to the evidence, unless that holds them already."""
        if not (names := controls.among(self.chromosomes)):
            return self
        edges, is_kept = self.edges(), ~np.isin(self.chromosomes, names)
        evidence = {
            self.chromosomes[c]: np.array(
                [counts[edges[c] : edges[c + 1]].sum() for counts in (self.methylated, self.total)]
            )
            for c in np.flatnonzero(~is_kept)
        }
        lengths = np.diff(edges)
        kept = self.take(np.repeat(is_kept, lengths))
        sites = kept.sites - np.repeat(pack((~is_kept).cumsum()[is_kept], 0), lengths[is_kept])
        chromosomes = [name for name in self.chromosomes if name not in names]
        return replace(kept, chromosomes=chromosomes, sites=sites, evidence=evidence | self.evidence)

    def fingerprint(self) -> str:
        """Return what copies of a file share, however they are packed or sorted, and other files do not."""
        arrays, step = (self.sites, self.methylated, self.total), len(self.sites) // _SAMPLED_SITES + 1
        sample = zlib.crc32(b"".join(values[::step].tobytes() for values in arrays))
        names = zlib.crc32("\t".join(map(chromosome_key, self.chromosomes)).encode(errors="replace"))
        return repr([names, sample, *(int(values.sum()) for values in arrays)])


class Chromosomes:
    """Numbers the chromosomes of many files as they come, however those spell them."""

    def __init__(self) -> None:
        self._of_name: dict[str, int] = {}
        self._of_key: dict[str, int] = {}
        self._names: list[str] = []

    def add(self, names: Sequence[str]) -> np.ndarray:
        """Return the number of each name."""
        for name in filterfalse(self._of_name.__contains__, names):
            self._of_name[name] = self._of_key.setdefault(chromosome_key(name), len(self._names))
            if len(self._of_key) > len(self._names):
                self._names.append(name)
        return np.fromiter(map(self._of_name.__getitem__, names), np.int64, len(names))

    def in_order(self) -> tuple[list[str], np.ndarray]:
        """Return the first spelling of each in natural order, and the place of each number in that."""
        order = sorted(range(len(self._names)), key=list(map(chromosome_rank, self._names)).__getitem__)
        return list(map(self._names.__getitem__, order)), np.argsort(order)


def pack(chromosome: np.ndarray, position: np.ndarray | int) -> np.ndarray:
    """Join chromosome numbers and positions into integers that sort as the genome does."""
    return (chromosome.astype(np.int64, copy=False) << 32) | position


def unpack(sites: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split packed sites into chromosome numbers and positions."""
    return sites >> 32, sites & (2**32 - 1)


def renumbered(sites: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Give sorted packed sites the `numbers` of their chromosomes."""
    starts = pack(np.arange(len(numbers) + 1), 0)
    return sites + (pack(numbers, 0) - starts[:-1]).repeat(np.diff(sites.searchsorted(starts)))


def sort_calls(
    chrom: Any,
    lengths: np.ndarray,
    start: np.ndarray,
    methylated: np.ndarray,
    total: np.ndarray,
    source: object,
    strand: np.ndarray | None = None,
) -> Calls:
    """Put covered rows in order, given their chromosomes as runs: a name, and the number of rows that have it.

    Rows at the same position, such as the merged strands of a CpG, are added up.
    """
    numbers = (known := Chromosomes()).add(chrom)
    chromosomes, rank = known.in_order()
    sites = pack(rank[numbers], 0).repeat(lengths)
    sites |= start
    if (sites[1:] < sites[:-1]).any():
        # A stable sort merges sorted runs, so chromosomes in another order cost little.
        order = sites.argsort(kind="stable")
        sites, methylated, total = sites[order], methylated[order], total[order]
        strand = None if strand is None else strand[order]
    if not (is_last := np.append(sites[1:] != sites[:-1], True)).all():
        last = np.flatnonzero(is_last)
        sites = sites[last]
        methylated, total = (np.diff(counts.cumsum(dtype=np.int64)[last], prepend=0) for counts in (methylated, total))
        strand = None if strand is None else shared_strands(strand, last)
    total = narrow_counts(total, source)
    return Calls(chromosomes, sites, methylated.astype(np.int32, copy=False), total, strand)


def shared_strands(strand: np.ndarray, last: np.ndarray) -> np.ndarray:
    """Return the strand of each site, given those of its calls and the place of its last call."""
    return np.bitwise_or.reduceat(strand, np.append(0, last[:-1] + 1))


def sum_calls(files: Sequence[Calls], source: object) -> Calls:
    """Add up the files of one cell or sample."""
    if len(files) == 1:
        return files[0]
    covered = [calls for calls in files if len(calls.sites)] or [files[0]]

    def joined(name: str) -> np.ndarray:
        return np.concatenate([getattr(calls, name) for calls in covered])

    summed = sort_calls(
        np.array([name for calls in covered for name in calls.chromosomes], dtype=object),
        np.concatenate([np.diff(calls.edges()) for calls in covered]),
        unpack(joined("sites"))[1],
        joined("methylated"),
        joined("total"),
        source,
        None if any(calls.strand is None for calls in covered) else joined("strand"),
    )
    return replace(
        summed,
        evidence=summed_evidence(calls.evidence for calls in files),
        left_out=sum((calls.left_out for calls in files), Counter()),
        has_upstream_base=any(calls.has_upstream_base for calls in files),
        is_context_assumed=any(calls.is_context_assumed for calls in files),
    )


def narrow_counts(total: np.ndarray, source: object) -> np.ndarray:
    """Return sums as int32, refusing those that would overflow."""
    if total.dtype != np.int32 and total.max(initial=0) > MAX_COUNT:
        raise ValueError(f"{source} has more than {MAX_COUNT:,} reads in one feature. Use smaller regions.")
    return total.astype(np.int32, copy=False)
