"""Where sites lie, and which of them a region holds."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.access import column_of
from .._core.columns import labels_of
from .._core.text import listing
from .coordinates import MAX_POSITION, chromosome_key, chromosome_rank

MIN_OVERRUN, MIN_LONGER_CHROMOSOMES, MAX_BUILD_CHANGE = 500_000, 3, 0.1
"""Between hg19 and hg38, several chromosomes change either way by 0.5 to 3 million bases. The unknown
ends of chromosomes, where there are no sites, are shorter."""


@dataclass(frozen=True)
class Sites:
    """Some features of an AnnData, in the order of the genome."""

    columns: np.ndarray
    """Their positions in `var`."""
    chromosomes: list[str]
    edges: np.ndarray
    """The first site of each chromosome, and then the number of sites."""
    start: np.ndarray

    @classmethod
    def of(cls, adata: AnnData, mask: np.ndarray) -> Sites:
        """Check and sort the features that `mask` selects."""
        chrom, start, valid = _places(adata)
        if (lost := mask & ~valid).any():
            raise ValueError(
                f"var['chrom'] or var['start'] holds no valid location for {listing(adata.var_names[lost])}. "
                "Give each a chromosome and a whole, non-negative start, or leave them out with mask_var."
            )
        columns = np.flatnonzero(mask)
        codes, start = (chrom.codes, start) if mask.all() else (chrom.codes[columns], start[columns])
        # Only the distinct chromosomes are handled as labels: there may be tens of millions of sites.
        used = pd.unique(codes)
        labels = list(labels_of(pd.Series(chrom.categories[used], name="chrom")))
        names = sorted(labels, key=lambda name: (chromosome_rank(name), name))
        numbers = np.zeros(len(chrom.categories), codes.dtype)
        numbers[used] = pd.Index(names).get_indexer(labels)
        codes, start = numbers[codes], start.astype(np.int64, copy=False)
        # A genome's sites mostly come sorted, and sorting them would take several times their memory.
        if ((codes[1:] < codes[:-1]) | ((codes[1:] == codes[:-1]) & (start[1:] < start[:-1]))).any():
            order = np.argsort(codes.astype(np.int64) << 32 | start, kind="stable")
            columns, codes, start = columns[order], codes[order], start[order]
        firsts = codes.searchsorted(np.arange(len(names), dtype=codes.dtype))
        return cls(columns, names, np.append(firsts, len(codes)), start)

    def only(self, kept: np.ndarray) -> Sites:
        """Return some of the sites."""
        edges = np.append(0, np.cumsum(kept))[self.edges]
        return Sites(self.columns[kept], self.chromosomes, edges, self.start[kept])

    def end_of(self, adata: AnnData, sites: np.ndarray) -> np.ndarray:
        """Return where each site ends. One without an end in ``var["end"]`` is one base wide."""
        if "end" not in adata.var.columns:
            return self.start[sites] + 1
        end = pd.to_numeric(pd.Series(column_of(adata.var, "end").array[self.columns[sites]]), errors="coerce")
        return np.fmax(end.to_numpy(dtype=float, na_value=np.nan), self.start[sites] + 1).astype(np.int64)

    def refuse_repeats(self, adata: AnnData, among: np.ndarray | bool = True) -> None:
        """Refuse a site that occurs twice, whose reads would count twice. Two strands may share a start."""
        keys = pd.Index([chromosome_key(name) for name in self.chromosomes])
        if keys.has_duplicates:
            spellings = np.array(self.chromosomes)[keys.duplicated(keep=False)]
            raise ValueError(f"var['chrom'] spells one chromosome in two ways: {listing(spellings)}. Rename one.")
        same = self.start[1:] == self.start[:-1]
        same[self.edges[1:-1] - 1] = False
        sites = np.flatnonzero((np.append(same, False) | np.append(False, same)) & among)
        places = pd.DataFrame({"chrom": self.chromosome_of(sites), "start": self.start[sites]})
        if len(sites) and "strand" in adata.var.columns:
            places["strand"] = column_of(adata.var, "strand").array[self.columns[sites]]
        if len(repeats := places[places.duplicated()]):
            raise ValueError(
                f"var has the site at {listing(repeats['chrom'] + ':' + repeats['start'].astype(str), 3)} more than "
                "once, so its reads would count twice. Keep one of each, and join plates with scmist.concat."
            )

    def gaps(self) -> np.ndarray:
        """Return each site's distance to the one before, which is infinite at the start of a chromosome."""
        gaps = np.diff(self.start, prepend=0).astype(float)
        gaps[self.edges[:-1]] = np.inf
        return gaps

    def chromosome_of(self, sites: np.ndarray) -> np.ndarray:
        """Return the name of each site's chromosome."""
        return np.array(self.chromosomes, dtype=object)[np.searchsorted(self.edges, sites, side="right") - 1]

    def fingerprint(self) -> str:
        """Return a digest that changes if a site is added, removed or moved."""
        digest = hashlib.sha256("\t".join(map(chromosome_key, self.chromosomes)).encode())
        for numbers in (self.edges, self.start):
            digest.update(numbers.astype("<i8").data)
        return digest.hexdigest()

    def within(self, regions: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Return the first site of each region, and the one after its last."""
        first, stop = np.zeros((2, len(regions)), dtype=np.int64)
        for c, rows in shared_chromosomes(self.chromosomes, regions):
            own = self.start[self.edges[c] : self.edges[c + 1]]
            rows = rows[np.argsort(regions["start"].to_numpy()[rows])]  # Sorted ones are found several times faster.
            first[rows] = self.edges[c] + np.searchsorted(own, regions["start"].to_numpy()[rows])
            stop[rows] = self.edges[c] + np.searchsorted(own, regions["end"].to_numpy()[rows])
        return first, stop


def located(adata: AnnData) -> np.ndarray:
    """Return which features have a valid location."""
    return _places(adata)[2]


def _places(adata: AnnData) -> tuple[pd.Categorical, np.ndarray, np.ndarray]:
    """Return each feature's chromosome and start, and whether both are valid."""
    if absent := [name for name in ("chrom", "start") if name not in adata.var.columns]:
        raise KeyError(f"var has no column {listing(absent)}. Each site needs a 'chrom' and a 0-based 'start'.")
    # Without their millions of names, which pandas would copy and hash.
    places = {name: pd.Series(column_of(adata.var, name).array, name=name, copy=False) for name in ("chrom", "start")}
    chrom, start = pd.Categorical(places["chrom"]), places["start"].to_numpy()
    if start.dtype.kind not in "iu":
        start = pd.to_numeric(places["start"], errors="coerce").to_numpy(dtype=float, na_value=np.nan)
        start = np.where(start == np.floor(start), start, np.nan)
    return chrom, start, (chrom.codes >= 0) & (start >= 0) & (start <= MAX_POSITION)


def shared_chromosomes(names: list[str], regions: pd.DataFrame) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the position of each name that has regions, however they spell it, and the rows of those regions."""
    keys = regions["chrom"].astype("category").map(chromosome_key)
    rows = keys.groupby(keys, observed=True).indices
    return ((c, rows[key]) for c, key in enumerate(map(chromosome_key, names)) if key in rows)


def refuse_other_genome(sites: Sites, regions: pd.DataFrame, what: str) -> None:
    """Refuse regions that share no chromosome with the sites."""
    if not any(shared_chromosomes(sites.chromosomes, regions)):
        raise ValueError(
            f"The sites and {what} share no chromosome: the sites have {listing(sites.chromosomes, 3)}, "
            f"and {what} {listing(regions['chrom'].unique(), 3)}. Rename the chromosomes of one."
        )


def refuse_other_build(tested: pd.DataFrame, regions: pd.DataFrame, what: str) -> None:
    """Refuse regions that seem to lie on other chromosomes, or on another build, than all that was `tested`.

    Nothing says how long a chromosome is. But where the tested places span a genome, those of another build run a
    little past them on several chromosomes: further than any gap between them, and by a few percent at most.
    """
    by_chromosome = tested.groupby("chrom", observed=True)
    spans, shared = by_chromosome.agg(first=("start", "min"), last=("end", "max")), []
    own = regions.groupby("chrom", observed=True).agg(first=("start", "min"), last=("start", "max"), end=("end", "max"))
    for c, rows in shared_chromosomes(list(spans.index), own.reset_index()):
        theirs = own.iloc[rows]
        shared.append((*spans.iloc[c], theirs["first"].min(), theirs["last"].max(), theirs["end"].max()))
    if not shared:
        raise ValueError(
            f"The data and {what} share no chromosome: the data has {listing(spans.index, 3)}, "
            f"and {what} {listing(own.index, 3)}. Rename the chromosomes of one."
        )
    first, last, own_first, own_last, own_end = np.transpose(shared)
    gaps = tested.sort_values("start").groupby("chrom", observed=True)["start"].diff().dropna()
    margin = max(MIN_OVERRUN, gaps.quantile(0.9999) if len(gaps) else np.inf)
    overrun = (own_last - last)[own_last - last > margin] / last[own_last - last > margin]
    if ((own_first > last + margin) | (own_end < first - margin)).all():
        problem = "lie wholly outside what was tested"
    elif len(overrun) >= MIN_LONGER_CHROMOSOMES and np.median(overrun) < MAX_BUILD_CHANGE:
        problem = (
            f"run past the end of the data on {len(overrun)} chromosomes, by up to {(own_last - last).max():,} bases"
        )
    else:
        return
    raise ValueError(
        f"{what[0].upper()}{what[1:]} {problem}, as on another genome build. Lift them over to the data's build. "
        "If they are on it, leave out those that lie beyond the data."
    )
