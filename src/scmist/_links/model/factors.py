"""States of the cells that the design misses, such as the error of a pseudotime, from many genes at once."""

import numpy as np
from scipy.linalg import eigh

MAX_FACTORS = 20
MIN_SHARING = 20
"""A factor is spread over at least this many genes, in effect. A narrower one may be the work of one enhancer."""
MARGIN = 1.1
"""Over the largest eigenvalue of noise, which sparse counts lift a little above the theory's."""


def hidden_factors(residuals: np.ndarray) -> np.ndarray:
    """Return (cells, factors): the principal components of (genes, cells) `residuals` that stand above noise.

    Genes and cells are scaled to equal variance, so that noise follows Marchenko and Pastur's law (Landa et al. 2022).
    """
    scaled = residuals[residuals.any(axis=1)]
    n_genes, n_cells = scaled.shape
    if min(n_genes, n_cells) <= MIN_SHARING:
        return np.empty((n_cells, 0))
    scaled /= np.sqrt(np.square(scaled).mean(axis=1, keepdims=True))
    by_cell = np.sqrt(np.square(scaled).mean(axis=0)) + 1e-6
    scaled /= by_cell
    by_gene = np.sqrt(np.square(scaled).mean(axis=1, keepdims=True))
    scaled /= by_gene
    values, loadings = eigh(scaled @ scaled.T / n_cells, subset_by_index=[n_genes - MAX_FACTORS, n_genes - 1])
    is_signal = values > MARGIN * (1 + np.sqrt(n_genes / n_cells)) ** 2
    is_shared = 1 / (loadings**4).sum(axis=0) >= MIN_SHARING
    return (loadings[:, is_signal & is_shared].T @ scaled * by_cell).T.astype(np.float64)
