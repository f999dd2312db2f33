"""Each sample's counts in short windows that are spread over the genome: enough to compare whole samples."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._core.counts import Block, Source
from .._core.runner import Runner
from .coordinates import chromosome_key
from .sites import Sites

WINDOW_SITES = 8
WIDEST_GAP = 500
"""Base pairs between two sites of one window."""
PIECE_SITES = 64
"""Consecutive sites that are read together."""
LEAST_PIECES, SEX_PIECES = 128, 32
MOST_ENTRIES = 2**25
"""Sites times samples, beyond which a large cohort reads fewer pieces."""
BLOCK_ENTRIES = 2**17


class Profile(NamedTuple):
    """Windows in the order of the genome. The first four are (windows, samples)."""

    methylated: np.ndarray
    total: np.ndarray
    residual: np.ndarray
    """The sample's level less the cohort's at the same sites, so that it matters little which of them it covers."""
    noise: np.ndarray
    """The variance of that residual which comes from the reads. Both are 0 without reads."""
    n_sites: np.ndarray
    chromosome: np.ndarray
    """As `chromosome_key` spells it."""

    @property
    def level(self) -> np.ndarray:
        """The cohort's level in each window, kept off 0 and 1."""
        return (self.methylated.sum(axis=1) + 0.5) / (self.total.sum(axis=1) + 1)

    def at(self, windows: np.ndarray) -> Profile:
        """Return some of the windows."""
        return Profile(*(values[windows] for values in self))

    def autosomes(self) -> Profile:
        """Return the windows that tell nothing of the sex, or all if there are no such."""
        chosen = ~np.isin(self.chromosome, ["X", "Y", "MT"])
        return self.at(chosen) if chosen.any() else self


def read_profile(source: Source, sites: Sites, runner: Runner, n_sites: int) -> Profile:
    """Read about `n_sites` of the sites, and some more on X and Y."""
    keys = np.array([chromosome_key(name) for name in sites.chromosomes])
    n_pieces = max(min(n_sites, MOST_ENTRIES // len(source.rows)) // PIECE_SITES, LEAST_PIECES)
    spans = [(0, len(sites.start), n_pieces)]
    spans += [(sites.edges[c], sites.edges[c + 1], SEX_PIECES) for c in np.flatnonzero(np.isin(keys, ["X", "Y"]))]
    pieces = np.unique(np.concatenate([np.linspace(a, b - 1, n).astype(int) // PIECE_SITES for a, b, n in spans]))
    chosen = (pieces[:, None] * PIECE_SITES + np.arange(PIECE_SITES)).ravel()
    chosen = chosen[chosen < len(sites.start)]
    chromosome = np.searchsorted(sites.edges, chosen, side="right") - 1
    opens = (chosen % WINDOW_SITES == 0) | (np.diff(chromosome, prepend=-1) > 0)
    opens[1:] |= np.diff(sites.start[chosen]) > WIDEST_GAP

    width = max(BLOCK_ENTRIES // (len(source.rows) * PIECE_SITES), 1) * PIECE_SITES
    blocks = source.blocks(sites.columns[chosen], width)
    items = [(block, np.flatnonzero(opens[b * width :][:width])) for b, block in enumerate(blocks)]
    sums = np.concatenate(list(runner.map(_in_windows, items, description="Comparing samples")), axis=1)
    return Profile._make([*sums, np.diff(np.flatnonzero(opens), append=len(opens)), keys[chromosome[opens]]])


def _in_windows(item: tuple[Block, np.ndarray]) -> np.ndarray:
    """Sum counts from each window's first site. The noise is a sandwich over sites or, for a single site, binomial."""
    block, firsts = item
    methylated, total = (counts.astype(float) for counts in block.counts())
    # Deep samples count like the others, so that the cohort's level is no one sample's.
    worth = 1 / (1 + total / 20)
    level = ((methylated * worth).sum(axis=1) / np.maximum((total * worth).sum(axis=1), 1e-9))[:, None]
    excess = methylated - total * level
    parts = methylated, total, excess, excess**2, excess * total, total**2, total * level * (1 - level)
    own, reads, summed, squares, products, weights, binomial = (np.add.reduceat(x, firsts) for x in parts)
    n = np.maximum(reads, 1)
    residual, freedom = summed / n, 1 - weights / n**2
    scatter = np.maximum(squares - 2 * residual * products + residual**2 * weights, 0) / np.maximum(freedom, 0.5)
    return np.array([own, reads, residual, np.where(freedom >= 0.5, scatter, binomial) / n**2])
