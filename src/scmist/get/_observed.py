"""The data behind a stored fit: some features' levels, and a gene's expression, in the cells that it used."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy import sparse

from .._core.access import Data, align, modality_of
from .._core.counts import open_source
from .._core.expression import expression_input
from .._core.matrices import is_lazy
from .._core.runner import Runner
from .._mist.lead_lag.design import namesakes
from .._mist.stored import MistFit


def fitted_cells(fit: MistFit) -> tuple[np.ndarray, pd.DataFrame]:
    """Return the positions of the cells that the fit used, and their ``group`` and ``pseudotime``."""
    time = fit.obs("time")
    rows = np.flatnonzero(time.notna())
    group = pd.Categorical(fit.obs("group").iloc[rows].astype(object), fit.groups)
    return rows, pd.DataFrame({"group": group, "pseudotime": time.to_numpy()[rows]}, index=time.index[rows])


def observed_levels(fit: MistFit, rows: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (features, cells) levels and total counts, with NaN for what is not observed or not counted."""
    distinct, back = np.unique(positions, return_inverse=True)
    with open_source(
        fit.adata[:, distinct], rows, Runner(1, progress=False), **fit.layers, allow_levels=True
    ) as source:
        block = source.block(back)
        levels = block.levels()
        return levels, block.counts()[1] if source.has_counts else np.full(levels.shape, np.nan)


def expression_of(
    data: Data, modality: str, layer: str | None, fit: MistFit, positions: np.ndarray, gene_symbols: str | None
) -> np.ndarray:
    """Return the (features, cells) expression of the genes that have some features' names or symbols, or else NaN."""
    if not hasattr(data, "mod"):
        raise ValueError("expression= names a modality, so the data must be a MuData.")
    rna = modality_of(data, modality)
    genes, expression = (
        namesakes(fit.adata, rna, gene_symbols)[positions],
        np.full((len(positions), fit.adata.n_obs), np.nan),
    )
    (matrix,) = expression_input(rna, layer, modality).values()
    for row in np.flatnonzero(genes >= 0):
        values = matrix[:, [genes[row]]]
        values = values.compute() if is_lazy(values) else values
        by_cell = pd.Series(
            np.ravel(values.toarray() if sparse.issparse(values) else values), rna.obs_names, dtype=float
        )
        expression[row] = align(by_cell, fit.adata.obs_names, f"Modality {modality!r}")
    return expression
