"""Choose features, and run the model over blocks of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from .._core.access import Data
from .._core.counts import Block, Source
from .._core.coverage import blocks_of, read_levels
from .._core.design import encode_covariates
from .._core.observations import Keys, Observations
from .._core.runner import Runner
from .._stats.cell_levels import Levels, cell_shifts, usual_noise
from .._stats.dispersion import level_variance
from .model.embedding import Embedding, embed
from .model.residuals import Nuisance, Residuals, Sweep

MAX_COMPONENTS = 100
N_COMPONENTS, N_FEATURES = 30, 50_000
"""The defaults."""
MIN_CELLS = 3
# Up to 2 GB of weighted residuals stay in memory. More are computed again in each pass.
MAX_KEPT_ENTRIES = 2**28


@dataclass(frozen=True)
class Settings:
    """All that an embedding needs besides its features and covariates."""

    n_comps: int
    adjust_global: bool
    overdispersion: float
    dispersion: float
    """The variance of an entry of weight 1, over m (1 − m)."""
    seed: int
    n_fitted: int = 0
    """The components that are known to be real, and are fitted even if they lie within the noise here."""


def covariates_of(
    data: Data, modality: str | None, keys: list[str], categorical: list[str] | None = None
) -> tuple[np.ndarray, dict[str, Any]]:
    """Return the covariates of all cells, and what a record says of them."""
    observations = Observations.of(data, modality, Keys(covariates=keys), None, categorical)
    return encode_covariates(observations.covariates, len(observations), beside={}).matrix, observations.as_record()


def choose_features(features: pd.DataFrame, n_top: int | None) -> tuple[pd.DataFrame, float, float]:
    """Return the features to use, and the overdispersion and dispersion of `Settings`."""
    features = features[(features["n_observed"] >= MIN_CELLS) & (features["variance"] > 0)]
    if features.empty:
        raise ValueError(
            f"No feature varies and is observed in {MIN_CELLS} cells or more, so there is nothing to embed. "
            "Count over larger regions."
        )
    rho, dispersion = usual_noise(*features[["n_observed", "mean", "variance", "inverse_depth"]].to_numpy(float).T)
    degrees = features["n_observed"] - 1
    squares = degrees * features["variance"] / level_variance(features["inverse_depth"], rho)
    top = squares.nlargest(n_top or len(squares)).index.sort_values()
    return features.loc[top], rho, dispersion


def run_embedding(
    source: Source, columns: np.ndarray, covariates: np.ndarray, settings: Settings, runner: Runner
) -> Embedding:
    """Embed the source's cells by the features at `columns`."""
    blocks, shape = blocks_of(source, columns, min_width=256), (len(source.rows), len(columns))
    edges, is_kept = np.cumsum([0, *(len(block.columns) for block in blocks)]), np.prod(shape) <= MAX_KEPT_ENTRIES

    def levels(item: Block | Levels) -> Levels:
        return item if isinstance(item, Levels) else Levels.of(*read_levels(item), settings.overdispersion)

    def residuals(item: tuple[slice, Block | Levels] | Residuals) -> Residuals:
        return item if isinstance(item, Residuals) else Residuals.of(item[0], levels(item[1]), nuisance)

    def mapped(function: Callable[[Any], Any], items: list[Any]) -> Iterator[Any]:
        """Start no threads for one block: that takes longer than a pass over it, and there are dozens of passes."""
        return map(function, items) if len(items) == 1 else runner.map(function, items, description="PCA")

    def sweep_of(prepare: Callable[[Any], Any], items: list[Any]) -> Sweep:
        """Return passes over the prepared items. If those are kept, they take the others' place one by one."""
        for i, prepared in enumerate(mapped(prepare, items) if is_kept else ()):
            items[i] = prepared

        def sweep(function: Callable[..., Any], *shared: Any) -> Iterator[Any]:
            return mapped(lambda item: function(prepare(item), *shared), items)

        return sweep

    # BLAS threads would ignore n_jobs, and are slow on these thin matrices when cores are shared.
    with threadpool_limits(1):
        over_levels = sweep_of(levels, blocks)
        shift = cell_shifts(over_levels, shape[0])[0] if settings.adjust_global else np.zeros(shape[0])
        nuisance = Nuisance.of(over_levels, shift, covariates, settings.dispersion)
        items = list(zip(map(slice, edges[:-1], edges[1:]), blocks, strict=True))
        blocks.clear()
        n_comps, rng = min(settings.n_comps, shape[0] - 1, shape[1]), np.random.default_rng(settings.seed)
        return embed(sweep_of(residuals, items), shape, nuisance, n_comps, settings.n_fitted, rng)
