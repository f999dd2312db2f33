"""Each sample's counts in short windows that are spread over the genome: enough to compare whole samples."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._core.counts import Block, Source
from .._core.jit import kernel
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
    """What the sample's reads add to the variance of a difference of two residuals. Both are 0 without reads."""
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
    """Sum counts from each window's first site."""
    block, firsts = item
    methylated, total = (np.ascontiguousarray(counts, dtype=float) for counts in block.counts())
    sums = np.zeros((9, len(firsts), total.shape[1]))
    _sum_windows(methylated, total, np.append(firsts, len(total)), sums)
    return sums[:4]


@kernel
def _sum_windows(methylated: np.ndarray, total: np.ndarray, edges: np.ndarray, sums: np.ndarray) -> None:
    """Fill in the first four of `Profile`. The noise is a sandwich over sites or, for a single site, binomial."""
    own, reads, residual, noise = sums[0], sums[1], sums[2], sums[3]
    squares, products, weights, binomial, shared = sums[4], sums[5], sums[6], sums[7], sums[8]
    for w in range(len(edges) - 1):
        in_window = 0.0
        for t in range(edges[w], edges[w + 1]):
            level, pooled, at_site = 0.0, 0.0, 0.0
            for i in range(total.shape[1]):
                # Deep samples count like the others, so that the cohort's level is no one sample's.
                worth = 1 / (1 + total[t, i] / 20)
                level += methylated[t, i] * worth
                pooled += total[t, i] * worth
                at_site += total[t, i]
            level /= max(pooled, 1e-9)
            in_window += at_site
            for i in range(total.shape[1]):
                n, excess = total[t, i], methylated[t, i] - total[t, i] * level
                own[w, i] += methylated[t, i]
                reads[w, i] += n
                residual[w, i] += excess
                squares[w, i] += excess * excess
                products[w, i] += excess * n
                weights[w, i] += n * n
                binomial[w, i] += n * level * (1 - level)
                shared[w, i] += n * level * (1 - level) * (1 - n / max(at_site, 1.0))
        for i in range(total.shape[1]):
            n = max(reads[w, i], 1.0)
            mean, freedom = residual[w, i] / n, 1 - weights[w, i] / (n * n)
            scatter = max(squares[w, i] - 2 * mean * products[w, i] + mean * mean * weights[w, i], 0.0)
            # The cohort's level takes up some of each sample's noise, which comes back in the difference of two.
            taken = n * shared[w, i] / max(in_window - n, 1.0)
            residual[w, i] = mean
            noise[w, i] = (scatter / freedom + taken if freedom >= 0.5 else binomial[w, i]) / (n * n)
