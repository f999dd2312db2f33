"""Choose features, and run the model over blocks of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from .._core.access import Data
from .._core.counts import Block, Source
from .._core.coverage import read_levels
from .._core.design import encode_covariates
from .._core.observations import Keys, Observations
from .._core.runner import Runner
from .._stats.cell_levels import Levels, cell_shifts, usual_noise
from .._stats.dispersion import level_variance
from .model.embedding import Embedding, embed
from .model.residuals import Nuisance, Placed, Residuals, split_slopes
from .passes import Passes

MAX_COMPONENTS = 100
N_COMPONENTS, N_FEATURES = 30, 50_000
"""The defaults."""
MIN_CELLS = 3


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
    shape = len(source.rows), len(columns)
    passes = Passes(source, columns, runner)
    # BLAS threads would ignore n_jobs, and are slow on these thin matrices when cores are shared.
    with threadpool_limits(1):
        passes.prepare(_levels, settings.overdispersion)
        shift, start, kept = np.zeros(shape[0]), np.zeros(shape[1]), np.zeros(shape[1])
        if settings.adjust_global:
            shift = cell_shifts(partial(passes, _on_levels), shape[0])[0]
        nuisance = Nuisance.of(shift, covariates, settings.dispersion)
        if shift.any():
            start, kept = split_slopes(passes, nuisance)
        passes.prepare(Residuals.of, nuisance, start, kept)
        n_comps, rng = min(settings.n_comps, shape[0] - 1, shape[1]), np.random.default_rng(settings.seed)
        return embed(passes, shape, nuisance, n_comps, settings.n_fitted, rng)


def _levels(item: tuple[slice, Block], rho: float) -> Placed:
    return Placed(item[0], Levels.of(*read_levels(item[1]), rho))


def _on_levels(block: Placed, function: Callable[..., Any], *shared: Any) -> Any:
    return function(block.levels, *shared)
