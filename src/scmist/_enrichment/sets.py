"""The three kinds of set. Each says which candidates it holds, and what else makes that likely."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np
import pandas as pd
from scipy import sparse

from .._core.runner import Runner
from .._core.text import listing
from .._genome.annotation import gene_keys, overlap_matrix
from .._genome.motifs import Motif, Sequences, hits_in
from .._genome.sites import refuse_other_build
from .design import Candidates
from .genes import Genes

MAX_BASES = 2_000_000_000


class Sets(Protocol):
    """Sets of one kind. `admit` is called first, then `describe`, and then `members` for some of the same places."""

    n_controls: ClassVar[int]
    """The controls to aim at in each background, which is fewer where each costs more."""

    @property
    def names(self) -> list[str]:
        """The sets' names."""

    def admit(self, candidates: Candidates) -> np.ndarray:
        """Return which candidates a set could hold, and refuse sets that do not go with them."""

    def describe(self, places: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Return further (places, traits), and each place's order along the genome."""

    def members(self, rows: np.ndarray) -> sparse.csr_array:
        """Return (sets, rows): which of the described places each set holds."""


def genome_order(places: pd.DataFrame) -> np.ndarray:
    """Return numbers that sort places along the genome. Those without one are shuffled: their order means nothing."""
    codes = places["chrom"].cat.codes.to_numpy(np.int64)
    shuffled = np.random.default_rng(0).permutation(len(places))
    return codes << 32 | np.where(codes < 0, shuffled, (places["start"] + places["end"]) // 2)


def _located(candidates: Candidates) -> np.ndarray:
    if not (located := candidates.places["chrom"].notna().to_numpy()).any():
        raise ValueError("The features have no location. Give var the columns 'chrom', 'start' and 'end'.")
    return located


@dataclass
class RegionSets:
    """Regions with a categorical ``name``. A set holds the candidates that share a base with it."""

    n_controls: ClassVar[int] = 25_000
    regions: pd.DataFrame

    @property
    def names(self) -> list[str]:
        return list(self.regions["name"].cat.categories)

    def admit(self, candidates: Candidates) -> np.ndarray:
        located = _located(candidates)
        refuse_other_build(candidates.tested, self.regions, "the regions")
        return located

    def describe(self, places: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        self._places = places
        return np.empty((len(places), 0)), genome_order(places)

    def members(self, rows: np.ndarray) -> sparse.csr_array:
        owner = self.regions["name"].cat.codes.to_numpy()
        return overlap_matrix(self.regions, self._places.iloc[rows], owner, len(self.names))


@dataclass
class GeneSets:
    """Rows of a categorical ``source`` and a ``target``. A set holds the candidates of its genes."""

    n_controls: ClassVar[int] = 25_000
    table: pd.DataFrame
    genes: Genes

    def __post_init__(self) -> None:
        self._symbols = self.genes.names[0].astype(str)
        known = pd.concat([pd.Series(np.arange(len(own)), gene_keys(own)) for own in self.genes.names])
        codes, targets = pd.factorize(self.table["target"])
        wanted = pd.DataFrame({"set": self.table["source"].cat.codes.to_numpy(), "key": gene_keys(targets)[codes]})
        pairs = wanted.merge(known.rename("gene").rename_axis("key").reset_index())
        if pairs.empty:
            raise ValueError(
                f"The gene sets name none of the genes: they have {listing(targets, 3)}, and the data "
                f"{listing(self._symbols, 3)}. Pass annotation=, or gene_symbols= with a column of var, whose "
                "genes are named as the sets' are."
            )
        entries = np.ones(len(pairs), bool), (pairs["set"], pairs["gene"])
        self._holds = sparse.csc_array(entries, (len(self.names), len(self._symbols)))

    @property
    def names(self) -> list[str]:
        return list(self.table["source"].cat.categories)

    def admit(self, candidates: Candidates) -> np.ndarray:
        if self.genes.regions is not None:
            _located(candidates)
            refuse_other_build(candidates.tested, self.genes.regions, "the genes of the annotation")
        tested = self.genes.of(candidates.tested)
        self._size = np.bincount(tested[tested >= 0], minlength=len(self._symbols))
        return self.genes.of(candidates.places) >= 0

    def describe(self, places: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Add how much of each gene was tested. All candidates of a gene count as lying at one place."""
        self._gene = self.genes.of(places)
        size = self._size[self._gene]
        return np.log1p(size)[:, None], pd.Series(genome_order(places)).groupby(self._gene).transform("min").to_numpy()

    def members(self, rows: np.ndarray) -> sparse.csr_array:
        return self._holds[:, self._gene[rows]].tocsr()

    def genes_behind(self, sets: np.ndarray, rows: np.ndarray) -> list[str]:
        """Return, for some sets, their genes among those of some described places."""
        genes = np.unique(self._gene[rows])
        labels, held = self._symbols[genes], self._holds[:, genes].tocsr()[sets]
        return [", ".join(np.unique(labels[own])) for own in np.split(held.indices, held.indptr[1:])[:-1]]


@dataclass
class MotifSets:
    """A motif's set holds the candidates in which it has a hit."""

    n_controls: ClassVar[int] = 10_000
    motifs: list[Motif]
    sequences_of: Callable[[pd.DataFrame], Sequences]
    pvalue: float
    runner: Runner

    @property
    def names(self) -> list[str]:
        return [motif.name for motif in self.motifs]

    def admit(self, candidates: Candidates) -> np.ndarray:
        return _located(candidates)

    def describe(self, places: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Add the shares of known bases, of G and C, and of CpGs."""
        if (n_bases := (places["end"] - places["start"]).sum()) > MAX_BASES:
            raise ValueError(
                f"The calls and their background span {n_bases:,} bases, and the limit for motifs is {MAX_BASES:,}. "
                "Lower max_qvalue, or test narrower features: those as wide as genes hold every motif."
            )
        self._sequences = self.sequences_of(places)
        length, known, strong, cpgs = self._sequences.composition().T + np.array([[2], [2], [1], [0.5]])
        return np.column_stack([known / length, strong / known, np.log(cpgs / known)]), genome_order(places)

    def members(self, rows: np.ndarray) -> sparse.csr_array:
        return hits_in(self._sequences.take(rows), self.motifs, self.pvalue, self.runner)
