"""Find motifs in sequences, with lightmotif."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed
from scipy import sparse

from .._core.runner import Runner

BASES = "ACGT"
PVALUE, MAX_PVALUE = 1e-5, 1e-3
"""By default one random 5 kb in ten has a hit of a long motif. More chance hits hide more than weaker matches show."""
PSEUDOCOUNT = 0.002
"""Added to each base's share at each position, so that one mismatch does not rule a hit out."""
BLOCK_BASES = 2**20
WORK_PER_PROCESS = 2**30
"""Bases times motifs. They take about two seconds, which repays starting a process."""


class Motif(NamedTuple):
    """A name, and the (4, positions) counts or shares of `BASES`."""

    name: str
    matrix: np.ndarray


class Hits(NamedTuple):
    """Each hit's motif and sequence, by their numbers, its start in that sequence, and its strand."""

    motif: np.ndarray
    sequence: np.ndarray
    start: np.ndarray
    reverse: np.ndarray


@dataclass(frozen=True)
class Sequences:
    """Texts of `BASES` and N."""

    texts: list[str]

    def take(self, rows: np.ndarray) -> Sequences:
        """Return some of the sequences."""
        return Sequences([self.texts[row] for row in rows])

    def composition(self) -> np.ndarray:
        """Return (sequences, 4): the numbers of bases, of known ones, of C and G, and of CpGs."""
        counts = [(len(x), len(x) - x.count("N"), x.count("C") + x.count("G"), x.count("CG")) for x in self.texts]
        return np.array(counts, dtype=float).reshape(-1, 4)


def check_pvalue(name: str, value: object) -> float:
    """Return the p-value of a hit, if it leaves most of a sequence without hits."""
    if not (isinstance(value, Real) and 0 < float(value) <= MAX_PVALUE):
        raise ValueError(f"{name} must be above 0 and at most {MAX_PVALUE}, not {value!r}.")
    return float(value)


def log_odds(motif: Motif) -> np.ndarray:
    """Return each base's score at each position, in bits, against equal shares."""
    shares = motif.matrix / motif.matrix.sum(axis=0) + PSEUDOCOUNT
    return np.log2(len(BASES) * shares / shares.sum(axis=0))


class Scanner:
    """Finds where motifs score as well as `pvalue` of random words do, or as well as they can."""

    def __init__(self, motifs: list[Motif], pvalue: float) -> None:
        self._strands: list[tuple[np.ndarray, float]] = []
        self.widths = np.array([motif.matrix.shape[1] for motif in motifs])
        self.hits_per_base = 0.0
        """By chance, over all motifs and both strands. Short motifs have more than `pvalue` allows."""
        for scores in map(log_odds, motifs):
            matrix = _matrix(scores)
            # No word of eight bases is as rare as the usual p-value. The library sums in single precision.
            threshold = min(matrix.score(pvalue), scores.max(axis=0).sum() - 1e-3)
            self.hits_per_base += 2 * max(matrix.pvalue(threshold), len(BASES) ** -scores.shape[1])
            self._strands += [(scores, threshold), (scores[::-1, ::-1], threshold)]

    def scan(self, sequences: Sequences, runner: Runner) -> Iterator[Hits]:
        """Yield the hits on both strands that hold no N, a block of sequence at a time."""
        edges = np.cumsum([0, *(len(text) + 1 for text in sequences.texts)])
        starts, text = range(0, edges[-1], BLOCK_BASES), "N".join(sequences.texts)
        blocks = (text[first : first + BLOCK_BASES + self.widths.max()] for first in starts)
        # The library holds the interpreter's lock, so it takes processes to use several cores.
        n_jobs = min(runner.n_workers, 1 + len(text) * len(self.widths) // WORK_PER_PROCESS)
        found = Parallel(n_jobs, return_as="generator")(map(delayed(self._scan_block), blocks))

        def placed(first: int) -> Hits:
            motif, start, reverse = next(found)
            sequence = edges.searchsorted(first + start, side="right") - 1
            return Hits(motif, sequence, first + start - edges[sequence], reverse)

        yield from Runner(1, progress=runner.progress).map(placed, starts, description="Scanning", unit="Mb")
        next(found, None)

    def _scan_block(self, text: str) -> tuple[np.ndarray, ...]:
        """Return each hit's motif, its start, and whether it is on the reverse strand."""
        import lightmotif

        widest = int(self.widths.max())
        text += "N" * widest
        striped = lightmotif.stripe(text)
        found = [
            np.array([hit.position for hit in lightmotif.scan(_matrix(scores), striped, threshold=least)], np.int64)
            for scores, least in self._strands
        ]
        motif, reverse = np.divmod(np.repeat(np.arange(len(found)), list(map(len, found))), 2)
        start, unknown = np.concatenate(found), np.append(0, np.cumsum(np.frombuffer(text.encode(), "S1") == b"N"))
        whole = unknown.take(start + self.widths[motif], mode="clip") == unknown.take(start, mode="clip")
        kept = whole & (start < min(BLOCK_BASES, len(text) - widest))
        return motif[kept], start[kept], reverse[kept] == 1


def _matrix(scores: np.ndarray) -> Any:
    import lightmotif

    return lightmotif.ScoringMatrix(dict(zip(BASES, scores.tolist(), strict=True)))


def hits_in(sequences: Sequences, motifs: list[Motif], pvalue: float, runner: Runner) -> sparse.csr_array:
    """Return (motifs, sequences): whether there is a hit."""
    parts = [np.unique(hits.motif << 32 | hits.sequence) for hits in Scanner(motifs, pvalue).scan(sequences, runner)]
    pairs = np.divmod(np.concatenate(parts), 2**32)
    return sparse.csr_array((np.ones(len(pairs[0]), bool), pairs), (len(motifs), len(sequences.texts)))
