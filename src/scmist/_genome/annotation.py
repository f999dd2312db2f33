"""Find the features, such as genes, that lie at regions."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy import sparse

from .._core.access import SYMBOL
from .._core.jit import kernel
from .coordinates import chromosome_key
from .sites import shared_chromosomes
from .tables import Locations

_FAR = 2**62


def overlapping(regions: pd.DataFrame, features: pd.DataFrame) -> list[np.ndarray]:
    """Return, for each region, the rows of the features that share a base with it, in order of their start."""
    found = overlap_matrix(regions, features, np.arange(len(regions)), len(regions))
    return np.split(found.indices, found.indptr[1:])[:-1]


def overlap_matrix(regions: pd.DataFrame, features: pd.DataFrame, owner: np.ndarray, n_owners: int) -> sparse.csr_array:
    """Return (owners, features): whether a feature shares a base with any of the regions that have one `owner`."""
    numbers: dict[str, int] = {}
    (first, stop), (start, end) = _on_one_axis(regions, numbers, -1), _on_one_axis(features, numbers, -2)
    order, by_owner = np.argsort(start, kind="stable"), np.argsort(owner, kind="stable")
    edges = np.append(0, np.bincount(owner, minlength=n_owners).cumsum())
    start, end = start[order], end[order]
    found, pointers = _overlaps(first[by_owner], stop[by_owner], edges, start, end, np.maximum.accumulate(end))
    return sparse.csr_array((np.ones(len(found), bool), order[found], pointers), (n_owners, len(features)))


def _on_one_axis(table: pd.DataFrame, numbers: dict[str, int], missing: int) -> list[np.ndarray]:
    """Return starts and ends with the chromosomes laid end to end, numbering those that are new."""
    chrom = pd.Categorical(table["chrom"])
    own = [numbers.setdefault(chromosome_key(name), len(numbers)) for name in chrom.categories]
    offset = np.array([*own, missing], dtype=np.int64)[chrom.codes] << 34
    return [offset + table[side].to_numpy(np.int64) for side in ("start", "end")]


@kernel
def _overlaps(
    first: np.ndarray, stop: np.ndarray, edges: np.ndarray, start: np.ndarray, end: np.ndarray, reach: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """List each owner's features once. Features are sorted by `start`, and `reach` is the furthest end so far."""
    found, pointers, last_owner = np.empty(len(start), np.int32), np.zeros_like(edges), np.full(len(start), -1)
    n_found = 0
    for owner in range(len(edges) - 1):
        if n_found + len(start) > len(found):
            found = np.concatenate((found, found))
        for i in range(edges[owner], edges[owner + 1]):
            j = np.searchsorted(reach, first[i], side="right")
            while j < len(start) and start[j] < stop[i]:
                if end[j] > first[i] and last_owner[j] != owner:
                    found[n_found], last_owner[j] = j, owner
                    n_found += 1
                j += 1
        pointers[owner + 1] = n_found
    return found[:n_found], pointers


def gene_keys(names: Iterable[object]) -> pd.Index:
    """Return what the spellings of a gene share: neither case nor the version of an Ensembl id counts."""
    text = pd.Index([str(name).strip().casefold() for name in names], dtype=object)
    return text.str.replace(r"^(ens[a-z]*\d+)\.\d+$", r"\1", regex=True)


def feature_names(features: pd.DataFrame) -> np.ndarray:
    """Return each feature's gene symbol, or its name where it has none."""
    names = features.index.to_numpy(dtype=object)
    symbols = features[SYMBOL].to_numpy(dtype=object, na_value="") if SYMBOL in features else names
    return np.where(symbols == "", names, symbols).astype(str)


def overlapping_names(regions: pd.DataFrame, features: pd.DataFrame) -> list[str]:
    """Return, for each region, the names of the features that overlap it, joined by commas."""
    names = feature_names(features)
    return [", ".join(dict.fromkeys(names[rows])) for rows in overlapping(regions, features)]


def nearest_genes(
    regions: Locations, genes: pd.DataFrame, promoters: pd.DataFrame, exons: pd.DataFrame
) -> pd.DataFrame:
    """Return each region's gene, its distance from that gene's start, and the kind of sequence that it touches.

    `promoters` has a row for each of the `genes`. A region on a chromosome without genes gets missing values.
    """
    forward, tss = (genes["strand"] == "+").to_numpy(), gene_starts(genes)
    gene, in_promoter, in_body = nearest_rows(regions, genes, promoters)
    _, in_exon = _closest(regions, exons, exons["start"].to_numpy(np.int64))
    nearest_base = np.clip(tss[gene], regions.start, _last_bases(regions))
    distance = (nearest_base - tss[gene]) * np.where(forward[gene], 1, -1)
    body = "intron" if len(exons) else "gene body"
    kinds = {"promoter": in_promoter, "exon": in_exon & in_body, body: in_body, "intergenic": gene >= 0}
    return pd.DataFrame(
        {
            "nearest_gene": _labels(feature_names(genes), gene),
            "nearest_gene_id": _labels(genes.index.to_numpy(object), gene),
            "tss_distance": pd.arrays.IntegerArray(distance, gene < 0),
            "annotation": pd.Categorical.from_codes(
                np.select(list(kinds.values()), range(len(kinds)), -1), list(kinds)
            ),
        }
    )


def gene_starts(genes: pd.DataFrame) -> np.ndarray:
    """Return the first transcribed base of each gene."""
    return np.where(genes["strand"] == "+", genes["start"], genes["end"] - 1)


def nearest_rows(regions: Locations, genes: pd.DataFrame, promoters: pd.DataFrame) -> tuple[np.ndarray, ...]:
    """Return the row of each region's gene, or -1, and whether the region touches a promoter, and a gene's body."""
    by_promoter, in_promoter = _closest(regions, promoters, gene_starts(genes))
    by_body, in_body = _closest(regions, genes, gene_starts(genes))
    return np.where(in_promoter, by_promoter, by_body), in_promoter, in_body


def _labels(names: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.append(names.astype(object), np.array([None]))[rows]


def _last_bases(regions: Locations) -> np.ndarray:
    """Return the last base of each region. One without width counts as the base after it."""
    return np.maximum(regions.end - 1, regions.start)


def _closest(regions: Locations, features: pd.DataFrame, anchor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the row of the feature closest to each region, or -1, and whether the two share a base."""
    found, gap = np.full(len(regions.start), -1), np.full(len(regions.start), _FAR)
    members = pd.Series(regions.start).groupby(np.where(regions.known, regions.chrom.codes, -1)).indices
    start, end, last = features["start"].to_numpy(np.int64), features["end"].to_numpy(np.int64), _last_bases(regions)
    for c, rows in shared_chromosomes(list(regions.chrom.categories), features):
        if c in members:
            own, rows = members[c], rows[np.argsort(start[rows], kind="stable")]
            own = own[np.argsort(last[own])]  # Searches in order stay in the processor's cache.
            reach = np.maximum.accumulate(end[rows])
            after = np.searchsorted(start[rows], last[own], side="right")
            best, gap[own] = _search(regions.start[own], last[own], after, start[rows], end[rows], reach, anchor[rows])
            found[own] = rows[best]
    return found, gap == 0


@kernel
def _search(
    first: np.ndarray,
    last: np.ndarray,
    after: np.ndarray,
    start: np.ndarray,
    end: np.ndarray,
    reach: np.ndarray,
    anchor: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the closest feature to each region and the gap to it. Of equally close ones, the nearest anchor wins.

    Features are sorted by `start`, and `reach` is the furthest end so far. `after` is the first that starts past a
    region. The search goes left from there, until no feature can reach as close as the best.
    """
    found, gaps = np.empty_like(first), np.empty_like(first)
    for i in range(len(first)):
        j = min(after[i], len(start) - 1)
        while j + 1 < len(start) and start[j + 1] == start[j]:
            j += 1
        best_gap = best_distance = _FAR
        while j >= 0 and first[i] - (reach[j] - 1) <= best_gap:
            gap = max(0, start[j] - last[i], first[i] - (end[j] - 1))
            distance = max(0, anchor[j] - last[i], first[i] - anchor[j])
            if gap < best_gap or (gap == best_gap and distance <= best_distance):
                found[i], best_gap, best_distance = j, gap, distance
            j -= 1
        gaps[i] = best_gap
    return found, gaps
