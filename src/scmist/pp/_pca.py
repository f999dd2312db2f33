"""An embedding for scanpy."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from .._core.access import Data, Mask, mask_of, modality_of
from .._core.checks import Seed, check_integer, storable_seed
from .._core.counts import METHYLATED, TOTAL, Block
from .._core.docs import shared_arguments
from .._core.log import logger
from .._core.results import refuse_replacing_result
from .._core.runner import Runner
from .._core.text import listing
from .._embedding.model import Residuals, Sweep, embed, overdispersion
from .._stats.dispersion import level_variance
from ._coverage import blocks_of, measure_coverage, open_all_cells, read_levels

MAX_COMPONENTS = 100
MIN_CELLS = 3
# Up to 2 GB of weighted residuals stay in memory. More are computed again in each pass.
MAX_KEPT_ENTRIES = 2**28


@shared_arguments
def pca(
    adata: Data,
    n_comps: int = 30,
    *,
    modality: str | None = None,
    mask_var: Mask = None,
    n_top_features: int | None = 50_000,
    methylated_layer: str = METHYLATED,
    total_layer: str = TOTAL,
    key_added: str | None = None,
    n_jobs: int | None = None,
    progress: bool = True,
    rng: Seed = 0,
    copy: bool = False,
) -> "Data | None":
    """Compute principal components of methylation levels, allowing for missing values and for depth.

    Nothing is imputed: each observed level is weighted by how precisely its counts give it. A cell with few calls
    lands near cells of its own kind, and not among other shallow cells. See :doc:`/preprocessing` for the model.

    Parameters
    ----------
    adata
        An AnnData or MuData with count layers, or else with levels in `X` and NaN for not observed.
    n_comps
        The number of components, at most 100. Fewer are returned if there are too few cells or features.
    mask_var
        The features to use: a boolean column of `var`, or an array.
    n_top_features
        Use at most this many features, those with the most variation over their observed cells. Features that are
        constant, or observed in fewer than three cells, are never used.
    key_added
        The one key to use in `obsm`, `varm` and `uns`, in place of scanpy's three.
    rng
        Seeds the starting point.

    Returns
    -------
    The copy if `copy` is True, and otherwise None. These slots are written:

    ``obsm["X_pca"]``
        The scores, which :func:`scanpy.pp.neighbors` uses by default.
    ``varm["PCs"]``
        The loadings, which are 0 for features that were not used.
    ``uns["pca"]``
        Each component's ``variance`` and ``variance_ratio``, and the settings under ``params``.

    Examples
    --------
    >>> scmist.pp.pca(adata)  # doctest: +SKIP
    >>> sc.pp.neighbors(adata)  # doctest: +SKIP
    >>> sc.tl.umap(adata)  # doctest: +SKIP
    """
    n_comps = check_integer("n_comps", n_comps, 1, MAX_COMPONENTS)
    if n_top_features is not None:
        check_integer("n_top_features", n_top_features, 1)
    seed, runner = storable_seed(rng), Runner(n_jobs, progress=progress)
    met = modality_of(adata, modality)
    refuse_replacing_result(met, uns=key_added or "pca", varm=key_added or "PCs")
    candidates = np.flatnonzero(mask_of(adata, modality, mask_var, "var"))

    with open_all_cells(met, runner, methylated_layer, total_layer) as source:
        found = measure_coverage(source, candidates, runner)
        features, rho, noise = _choose_features(found.features, n_top_features)
        columns = candidates[features.index]
        n_comps = min(n_comps, met.n_obs - 1, len(columns))
        sweep = _sweep(blocks_of(source, columns, min_width=256), rho, runner)
        # BLAS threads would ignore n_jobs, and are slow on these thin matrices when cores are shared.
        with threadpool_limits(1):
            embedding = embed(sweep, (met.n_obs, len(columns)), n_comps, noise, np.random.default_rng(seed))
    if (unseen := found.cells["n_observed"].to_numpy() == 0).any():
        logger.warning(
            "%s cover no feature, and lie at the centre. Remove them with pp.filter_cells.",
            listing(met.obs_names[unseen]),
        )

    loadings = np.zeros((met.n_vars, n_comps), dtype=np.float32)
    loadings[columns] = embedding.loadings
    variance = embedding.scores.var(axis=0, ddof=1, dtype=np.float64)
    record = {
        "variance": variance,
        "variance_ratio": variance / features["variance"].sum(),
        "params": {"zero_center": True, "n_features": len(columns), "overdispersion": rho, "seed": seed},
    }
    adata = adata.copy() if copy else adata
    met = modality_of(adata, modality)
    # Assigning all of uns detaches a view from its parent; assigning into it would not.
    met.uns = {**met.uns, key_added or "pca": record}
    met.obsm[key_added or "X_pca"], met.varm[key_added or "PCs"] = embedding.scores, loadings
    return adata if copy else None


def _choose_features(features: pd.DataFrame, n_top: int | None) -> tuple[pd.DataFrame, float, float]:
    """Return the features to use, the overdispersion, and the variance of an entry of weight 1."""
    features = features[(features["n_observed"] >= MIN_CELLS) & (features["variance"] > 0)]
    if features.empty:
        raise ValueError(
            f"No feature varies and is observed in {MIN_CELLS} cells or more, so there is nothing to embed. "
            "Count over larger regions."
        )
    rho = overdispersion(*features[["n_observed", "mean", "variance", "inverse_depth"]].to_numpy(float).T)
    degrees = features["n_observed"] - 1
    squares = degrees * features["variance"] / level_variance(features["inverse_depth"], rho)
    top = squares.nlargest(n_top or len(squares)).index.sort_values()
    return features.loc[top], rho, float(squares[top].sum() / degrees[top].sum())


def _sweep(blocks: list[Block], rho: float, runner: Runner) -> Sweep:
    edges = np.cumsum([0, *(len(block.columns) for block in blocks)])
    items: list[Any] = list(zip(map(slice, edges[:-1], edges[1:]), blocks, strict=True))
    if len(blocks[0].rows) * edges[-1] <= MAX_KEPT_ENTRIES:
        items = list(runner.map(_residuals, items, rho, description="Weighting"))

    def sweep(function: Callable[..., Any], *shared: Any) -> Iterator[Any]:
        return runner.map(lambda item: function(_residuals(item, rho), *shared), items, description="PCA")

    return sweep


def _residuals(item: tuple[slice, Block] | Residuals, rho: float) -> Residuals:
    return item if isinstance(item, Residuals) else Residuals.of(item[0], *read_levels(item[1]), rho)
