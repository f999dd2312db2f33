"""The pairs to test, and what the cells are adjusted for."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.access import column_of, feature_labels
from .._core.design import encode_covariates, indicators
from .._core.log import logger
from .._core.observations import Observations
from .._core.partners import look_up
from .._core.text import listing
from .._genome.annotation import feature_names, gene_keys, gene_starts, overlap_matrix
from .._genome.coordinates import chromosome_key
from .._genome.sites import refuse_other_build
from .._genome.tables import LOCATION, locations_of
from .._stats.ranks import midranks
from .model.residuals import Known

MAX_PAIRS = 50_000_000
MAX_COSINES, CELLS_PER_COSINE, MAX_TIME_COLUMNS = 16, 25, 64
FAR = 5_000_000
"""No enhancer is taken to act over this many bases, or over twice the window."""
_STRANDS = {"+": "+", "1": "+", "1.0": "+", "-": "-", "-1": "-", "-1.0": "-"}


def known_of(observations: Observations) -> Known:
    """Return a stratum for each donor in each group, cosines of time in each group or lineage, and the covariates."""
    n_cells = len(observations)
    labels = [np.zeros(n_cells, int), *(x.codes for x in (observations.groups, observations.donors) if x is not None)]
    strata = np.unique(labels, axis=1, return_inverse=True)[1].ravel().astype(np.int64)
    columns = [encode_covariates(observations.covariates, n_cells, beside={}).matrix]
    if observations.time is not None:
        if observations.fates is not None:
            shares = observations.fates.to_numpy(float)
        else:
            group = labels[0] if observations.groups is None else observations.groups.codes
            shares = indicators(group, group.max() + 1)
        for share in shares.T[shares.any(axis=0)]:
            # By ranks, so that time is resolved best where cells are many, on whatever scale it comes.
            rank = np.zeros(n_cells)
            rank[share > 0] = (midranks(observations.time[share > 0]) - 0.5) / np.count_nonzero(share)
            most = np.clip(MAX_TIME_COLUMNS // shares.shape[1], 2, MAX_COSINES)
            n_cosines = int(np.clip(share.sum() // CELLS_PER_COSINE, 2, most))
            columns.append(share[:, None] * np.cos(np.pi * np.outer(rank, np.arange(n_cosines + 1))))
    return Known(strata, np.empty((n_cells, 0))).with_columns(np.hstack(columns))


def places_of(adata: AnnData, name: str, mend: str = "") -> pd.DataFrame:
    """Return the location and the strand of the features that have a location, indexed by their positions in `var`."""
    if absent := [column for column in LOCATION if column not in adata.var.columns]:
        raise KeyError(f"The var of modality {name!r} has no column {listing(absent)}. Add its places{mend}.")
    found = locations_of(pd.DataFrame({column: column_of(adata.var, column) for column in LOCATION}))
    strand = column_of(adata.var, "strand").to_numpy(object) if "strand" in adata.var.columns else "."
    places = pd.DataFrame({"chrom": found.chrom, "start": found.start, "end": found.end, "strand": strand})
    if not found.known.any():
        raise ValueError(f"No feature of modality {name!r} has a location in var. Add its places{mend}.")
    return places.assign(strand=places["strand"].astype(str).map(_STRANDS).fillna("."))[found.known]


def annotated_places(rna: AnnData, name: str, genes: pd.DataFrame, gene_symbols: str | None) -> pd.DataFrame:
    """Return the same from an annotation, which knows genes by their names or else their symbols."""
    known = gene_keys(genes.index), gene_keys(feature_names(genes))
    by_name, by_symbol = (look_up(gene_keys(own), *known) for own in (rna.var_names, feature_labels(rna, gene_symbols)))
    rows = np.where(by_name < 0, by_symbol, by_name)
    if (rows < 0).all():
        raise ValueError(
            f"The annotation has none of the genes of modality {name!r}: it has {listing(genes.index, 3)}, and the "
            f"modality {listing(rna.var_names, 3)}. Pass gene_symbols= with the column of var that holds symbols."
        )
    if (rows < 0).any():
        logger.warning(
            "Leaving out genes with no single place in the annotation: %s.", listing(rna.var_names[rows < 0])
        )
    places = genes.iloc[rows[rows >= 0]].reindex(columns=[*LOCATION, "strand"], fill_value=".")
    return places.set_axis(np.flatnonzero(rows >= 0)).astype({"strand": str})


@dataclass(frozen=True)
class Pairs:
    """Features in the order of the genome, their partners, and the rows of both in each pair, sorted by the first."""

    features: pd.DataFrame
    partners: pd.DataFrame
    """With ``first`` and ``last``: a gene's first transcribed base or, without a strand, its ends."""
    feature: np.ndarray
    partner: np.ndarray
    window: int

    @classmethod
    def within(cls, features: pd.DataFrame, partners: pd.DataFrame, window: int, name: str) -> Pairs:
        """Pair all that lie within `window` bases of each other."""
        features, stranded = features.sort_values(["chrom", "start"], kind="stable"), partners["strand"] != "."
        partners = partners.assign(
            first=np.where(stranded, gene_starts(partners), partners["start"]),
            last=np.where(stranded, gene_starts(partners), np.maximum(partners["end"] - 1, partners["start"])),
        )
        anchors = partners.assign(start=partners["first"], end=partners["last"] + 1)
        reach = features.assign(start=features["start"] - window, end=features["end"] + window)
        refuse_other_build(reach, anchors, f"the features of {name!r}")
        some = reach.iloc[:: max(len(reach) // 1000, 1)]
        n_pairs = overlap_matrix(some, anchors, np.arange(len(some)), len(some)).nnz * len(reach) // len(some)
        if n_pairs > MAX_PAIRS:
            raise ValueError(
                f"window={window:,} gives about {n_pairs:,} pairs, and the limit is {MAX_PAIRS:,}. Narrow it, or "
                "choose features with mask_var."
            )
        found = overlap_matrix(reach, anchors, np.arange(len(reach)), len(reach)).tocoo()
        if found.nnz == 0:
            raise ValueError(
                f"No feature lies within {window:,} bases of one of {name!r}. Are both on the same genome build?"
            )
        return cls(features, partners, found.row.astype(np.int64), found.col.astype(np.int64), window)

    def distances(self, feature: np.ndarray, partner: np.ndarray) -> np.ndarray:
        """Return the bases from each partner to the nearest base of its feature, negative upstream."""
        start, end = (self.features[side].to_numpy()[feature] for side in ("start", "end"))
        first, last, strand = (self.partners[name].to_numpy() for name in ("first", "last", "strand"))
        along = np.maximum(start - last[partner], 0) - np.maximum(first[partner] - np.maximum(end - 1, start), 0)
        return np.where((strand == "-")[partner], -along, along)

    def are_far(self, feature: np.ndarray, partner: np.ndarray) -> np.ndarray:
        """Return whether pairs lie on different chromosomes, or too far apart for a link."""
        keys = [side["chrom"].map(chromosome_key).to_numpy(object) for side in (self.features, self.partners)]
        return (keys[0][feature] != keys[1][partner]) | (
            np.abs(self.distances(feature, partner)) > max(FAR, 2 * self.window)
        )
