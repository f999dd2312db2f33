"""What a cell's neighbours say of its time or its label, without the cell itself."""

import numpy as np
from scipy import sparse

N_NEIGHBOURS = 15


def neighbours_of(scores: np.ndarray, k: int = N_NEIGHBOURS) -> sparse.csr_array:
    """Return the matrix that averages over each cell's nearest others. Among few cells, they are a quarter of all."""
    from sklearn.neighbors import NearestNeighbors

    k = max(min(k, len(scores) // 4), 1)
    return sparse.csr_array(NearestNeighbors(n_neighbors=k).fit(scores).kneighbors_graph()) / k


def voted(neighbours: sparse.csr_array, labels: np.ndarray) -> np.ndarray:
    """Give each cell a label of its neighbours, the clearest votes first, until a label has as many cells as it had.

    A plain majority would wipe out a type that has fewer cells than half the neighbours.
    """
    votes = (neighbours @ sparse.csr_array((np.ones(len(labels)), (np.arange(len(labels)), labels)))).tocoo()
    room, chosen = np.bincount(labels).tolist(), [-1] * len(labels)
    # Ties go by chance, since the order of the cells may follow anything.
    order = np.lexsort([np.random.default_rng(0).random(votes.nnz), -votes.data.round(9)])
    for cell, label in zip(votes.row[order].tolist(), votes.col[order].tolist(), strict=True):
        if chosen[cell] < 0 and room[label]:
            chosen[cell], room[label] = label, room[label] - 1
    return np.where(np.array(chosen) < 0, votes.tocsr().argmax(axis=1), chosen)
