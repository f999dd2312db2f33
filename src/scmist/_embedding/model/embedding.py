"""Fit the components that stand above the noise, and fill up with faint ones.

Together, the components of noise vary as much as the error of one real score, which blurs no neighbours. With none at
all, the graph of a trajectory is so thin a chain that scanpy's DPT loses its first diffusion component.
"""

from dataclasses import dataclass

import numpy as np

from .factors import Factors, fit_factors
from .residuals import Nuisance, Residuals, Sweep
from .spectrum import spectrum


@dataclass(frozen=True)
class Embedding(Factors):
    """Components of which the first `n_signal` stand above the noise."""

    n_signal: int


def embed(
    sweep: Sweep, shape: tuple[int, int], nuisance: Nuisance, n_components: int, n_fitted: int, rng: np.random.Generator
) -> Embedding:
    """Embed cells by features beyond the `nuisance`. Fit `n_fitted` components at least."""
    vectors, n_signal = spectrum(sweep, shape, nuisance.design.shape[1] - 1, n_components, rng)
    n_factors = min(max(n_signal, n_fitted), n_components)
    factors = fit_factors(sweep, vectors[:, :n_factors], nuisance.design[:, -1])
    known = np.column_stack([np.ones(shape[0]), factors.scores, vectors[:, n_factors:]])
    noise = np.linalg.qr(known)[0][:, 1 + n_factors :]
    slopes = np.concatenate(list(sweep(_slopes, noise.astype(np.float32))))
    loadings, triangle = np.linalg.qr(np.hstack([factors.loadings, slopes]))
    loadings = loadings[:, n_factors:] * np.where(np.diag(triangle)[n_factors:] < 0, -1, 1)
    error = min(np.median(factors.error, axis=0).mean(), factors.scores[:, -1].var())
    scores = noise * np.sqrt(shape[0] * error / max(noise.shape[1], 1))
    return Embedding(
        np.hstack([factors.scores, scores]), np.hstack([factors.loadings, loadings]), factors.error, n_signal
    )


def _slopes(block: Residuals, vectors: np.ndarray) -> np.ndarray:
    return block.weighted @ vectors * (block.unit / (block.weights.mean(axis=1) + 1e-12))[:, None]
