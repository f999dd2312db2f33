"""Group features by the shape of their curves."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits

from .._core.access import Data, modality_of
from .._core.checks import Seed, check_fraction, check_integer, storable_seed
from .._core.docs import shared_arguments
from .._core.results import Result, claim_slots, write_result
from .._core.text import listing
from .._mist.stored import SIGNIFICANT, TRENDS_TOOL, MistFit


@shared_arguments
def cluster_trends(
    adata: Data,
    n_clusters: int = 6,
    *,
    features: Iterable[str] | None = None,
    max_qvalue: float = SIGNIFICANT,
    key: str = "mist",
    key_added: str = "trends",
    modality: str | None = None,
    rng: Seed = 0,
    copy: bool = False,
) -> Data | None:
    """Cluster features by the shape of their curves, whatever their level and the size of their change.

    Each group's curve is centred, the groups are joined end to end and scaled to unit length, and k-means runs on that.

    Parameters
    ----------
    adata
        Data with a result of :func:`mist`.
    n_clusters
        The number of clusters.
    features
        The features to cluster, by name or gene symbol. By default, those with a q-value of at most `max_qvalue`.
    max_qvalue
        The threshold for the default features.
    key
        The fit's `key_added`.
    key_added
        The key of the clusters.
    rng
        The seed.

    Returns
    -------
    The copy if `copy=True`, and otherwise `None`. ``var["trends_cluster"]`` holds labels from ``"1"``, the largest
    cluster, and is missing for the other features.
    """
    fit = MistFit.of(adata, modality, key)
    names, seed = fit.adata.var_names, storable_seed(rng)
    n_clusters = check_integer("n_clusters", n_clusters, 1)
    if features is None:
        positions = np.flatnonzero(fit.var("qvalue") <= check_fraction("max_qvalue", max_qvalue))
    else:
        positions = np.unique(fit.positions(features))
    if len(unfitted := np.setdiff1d(positions, fit.positions(None))):
        raise ValueError(f"{listing(names[unfitted])} have no curve: see var['{key}_status'].")
    if len(positions) < n_clusters:
        raise ValueError(
            f"{len(positions)} features cannot make {n_clusters} clusters. Lower n_clusters or raise max_qvalue."
        )
    claim_slots(fit.adata, key_added, TRENDS_TOOL, var=["cluster"])

    positions = positions[names[positions].argsort()]  # k-means depends on the order of its points.
    shapes = np.nan_to_num(fit.centred_curves(positions, fit.grid(40))).reshape(len(positions), -1)
    shapes /= np.maximum(np.linalg.norm(shapes, axis=1, keepdims=True), 1e-12)
    with threadpool_limits(1):
        found = KMeans(n_clusters, n_init=10, random_state=seed % 2**32).fit_predict(shapes)
    codes = np.full(len(names), -1)
    codes[positions] = np.argsort(np.argsort(-np.bincount(found, minlength=n_clusters), kind="stable"))[found]

    clusters = pd.Categorical.from_codes(codes, [str(i + 1) for i in range(n_clusters)])
    result = Result(fit.identity | {"n_clusters": n_clusters, "seed": seed}, var={"cluster": clusters})
    adata = adata.copy() if copy else adata
    write_result(modality_of(adata, modality), key_added, TRENDS_TOOL, result)
    return adata if copy else None
