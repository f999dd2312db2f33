"""Score cells by how much they resemble simulated doublets, in the manner of Scrublet (Wolock et al. 2019).

A doublet's levels are its two cells', weighted by their calls, and the embedding is linear in the levels. So doublets
are simulated in the embedding itself. The mean of two cells is less noisy than one, and that noise is added back.
"""

import numpy as np
from sklearn.neighbors import NearestNeighbors

from .embedding import Embedding

PAIRS_PER_CELL = 4


def doublet_scores(embedding: Embedding, calls: np.ndarray, rate: float, rng: np.random.Generator) -> np.ndarray:
    """Return each cell's share of doublets among its neighbours, if they are the share `rate` of all."""
    n_cells, k = len(calls), embedding.n_signal
    if k == 0:
        return np.full(n_cells, rate)
    # Undo the prior's pull, which draws shallow cells towards the centre, where doublets lie.
    scores, error = embedding.scores[:, :k], embedding.error[:, :k]
    reliability = (1 - error / (scores.var(axis=0) + error.mean(axis=0))).clip(0.05)
    scores, error = scores / reliability, error / reliability
    one, other = rng.integers(n_cells, size=(2, PAIRS_PER_CELL * n_cells))
    share = ((calls[one] + 1) / (calls[one] + calls[other] + 2))[:, None]
    lost = share * (1 - share) * (error[one] + error[other])
    pairs = share * scores[one] + (1 - share) * scores[other] + rng.normal(0, np.sqrt(lost))

    n_neighbours = round(np.sqrt(n_cells) / 2 * (1 + PAIRS_PER_CELL))
    # Weak components are mostly noise, and many of them would blur the neighbours.
    both = np.vstack([scores, pairs]) * embedding.scores[:, :k].std(axis=0)
    nearest = NearestNeighbors(n_neighbors=n_neighbours + 1).fit(both).kneighbors(both[:n_cells], return_distance=False)
    n_pairs = (nearest >= n_cells).sum(axis=1)
    # Observed cells are a mixture that holds the doublets, so this ratio of densities is their share.
    return np.minimum(rate * (n_pairs + 1) / (n_neighbours - n_pairs + 1) / PAIRS_PER_CELL, 1)
