"""An embedding for scanpy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from .._core.access import Data, Mask, mask_of, modality_of
from .._core.checks import Seed, check_integer, storable_seed
from .._core.counts import METHYLATED, TOTAL
from .._core.coverage import measure_coverage, open_all_cells
from .._core.design import as_keys
from .._core.docs import shared_arguments
from .._core.files import StrPath
from .._core.log import keep_warnings_in, keeping_warnings, logger
from .._core.results import refuse_replacing_result
from .._core.runner import Runner
from .._core.text import listing
from .._embedding.run import (
    MAX_COMPONENTS,
    N_COMPONENTS,
    N_FEATURES,
    Settings,
    choose_features,
    covariates_of,
    run_embedding,
)

if TYPE_CHECKING:
    from distributed import Client


@keeping_warnings()
@shared_arguments
def pca(
    adata: Data,
    n_comps: int = N_COMPONENTS,
    *,
    covariates: str | Sequence[str] | None = None,
    adjust_global: bool = True,
    modality: str | None = None,
    mask_var: Mask = None,
    n_top_features: int | None = N_FEATURES,
    methylated_layer: str = METHYLATED,
    total_layer: str = TOTAL,
    key_added: str | None = None,
    n_jobs: int | None = None,
    client: Client | None = None,
    scratch: StrPath | None = None,
    progress: bool = True,
    rng: Seed = 0,
    copy: bool = False,
) -> Data | None:
    """Compute principal components of methylation beyond each cell's level, allowing for missing values and depth.

    Nothing is imputed: each observed level is weighted by how precisely its counts give it. A cell with few calls
    lands near cells of its own kind, and not among other shallow cells. See :doc:`/preprocessing` for the model.

    Parameters
    ----------
    adata
        An AnnData or MuData with count layers, or else with levels in `X` and NaN for not observed.
    n_comps
        The number of components, at most 100. Fewer are returned if there are too few cells or features.
        Those that hold only noise are shrunk so far that they blur no neighbours, so too many do no harm.
    covariates
        Columns of `obs`, or keys of `obsm`, whose effects on each feature are taken out, such as the plate. A type that
        has a plate to itself goes with it.
    adjust_global
        Take out each cell's genome-wide level, which is otherwise the first component of most data.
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
        Each component's ``variance`` and ``variance_ratio``; ``n_signal``, the number of components that stand above
        the noise; and the settings under ``params``.

    Examples
    --------
    >>> scmist.pp.pca(adata)  # doctest: +SKIP
    >>> sc.pp.neighbors(adata)  # doctest: +SKIP
    >>> sc.tl.umap(adata)  # doctest: +SKIP
    """
    n_comps = check_integer("n_comps", n_comps, 1, MAX_COMPONENTS)
    if n_top_features is not None:
        check_integer("n_top_features", n_top_features, 1)
    seed, runner = storable_seed(rng), Runner(n_jobs, client, progress)
    met = modality_of(adata, modality)
    refuse_replacing_result(met, uns=key_added or "pca", varm=key_added or "PCs")
    candidates = np.flatnonzero(mask_of(adata, modality, mask_var, "var"))

    with open_all_cells(met, runner, methylated_layer, total_layer, scratch=scratch) as source:
        known, named = covariates_of(adata, modality, as_keys(covariates))
        found = measure_coverage(source, candidates, runner)
        features, rho, dispersion = choose_features(found.features, n_top_features)
        columns, settings = candidates[features.index], Settings(n_comps, bool(adjust_global), rho, dispersion, seed)
        embedding = run_embedding(source, columns, known, settings, runner)
    if (unseen := found.cells["n_observed"].to_numpy() == 0).any():
        logger.warning(
            "%s cover no feature, and lie at the centre. Remove them with pp.filter_cells.",
            listing(met.obs_names[unseen]),
        )
    _report(embedding.n_signal, n_comps, settings.adjust_global)

    loadings = np.zeros((met.n_vars, embedding.scores.shape[1]), dtype=np.float32)
    loadings[columns] = embedding.loadings
    variance = embedding.scores.var(axis=0, ddof=1)
    params = {"zero_center": True, "n_features": len(columns), "methylated_layer": methylated_layer}
    params |= {"total_layer": total_layer} | {
        name: named[name] for name in ("covariates", "categorical") if named[name]
    }
    record = {
        "variance": variance,
        "variance_ratio": variance / features["variance"].sum(),
        "n_signal": embedding.n_signal,
        "params": params | {"adjust_global": settings.adjust_global, "overdispersion": rho, "seed": seed},
    }
    adata = adata.copy() if copy else adata
    met = modality_of(adata, modality)
    # Assigning all of uns detaches a view from its parent; assigning into it would not.
    met.uns = {**met.uns, key_added or "pca": record}
    keep_warnings_in(met.uns[key_added or "pca"])
    met.obsm[key_added or "X_pca"], met.varm[key_added or "PCs"] = embedding.scores.astype(np.float32), loadings
    return adata if copy else None


def _report(n_signal: int, n_comps: int, adjust_global: bool) -> None:
    if n_signal == 0:
        logger.warning(
            "No component stands above the noise, so any clusters or order of these cells may be chance.%s",
            " If types or stages differ mainly in their genome-wide level, pass adjust_global=False." * adjust_global,
        )
    else:
        more = " Raise n_comps to look for more." * (n_signal == n_comps < MAX_COMPONENTS)
        logger.info("Components that stand above the noise: %d of %d.%s", n_signal, n_comps, more)
