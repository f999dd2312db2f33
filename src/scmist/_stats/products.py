"""Weighted cross-products of one design for many features at once."""

import numpy as np
from scipy import sparse


class Products:
    """The products of each observation's columns. Those of indicators are mostly 0, and cost nothing."""

    def __init__(self, design: np.ndarray) -> None:
        self.width, columns = design.shape[1], sparse.csr_array(design)
        parts = [columns.multiply(design[:, [k]]) for k in range(self.width)]
        self.pairs = sparse.hstack(parts or [columns], format="csr")
        self.pairs.eliminate_zeros()
        if self.pairs.nnz > np.prod(self.pairs.shape) / 20:
            self.pairs = self.pairs.toarray()

    def __call__(self, weights: np.ndarray) -> np.ndarray:
        """Return X'WX for each row of (features, observations) weights."""
        return np.asarray(weights @ self.pairs, np.float64).reshape(len(weights), self.width, self.width)


def uncentred(covariates: np.ndarray) -> np.ndarray:
    """Return centred indicators as 0 and 1 again. Other columns stay as they are."""
    low, high = covariates.min(axis=0), covariates.max(axis=0)
    return covariates - low * ((covariates == low) | (covariates == high)).all(axis=0)
