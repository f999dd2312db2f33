"""The typical curve of each cluster of features."""

from __future__ import annotations

import numpy as np
import pandas as pd

from .._core.access import Data
from .._core.docs import shared_arguments
from .._mist.stored import TRENDS_TOOL, MistFit
from ._tidy import tidy


@shared_arguments
def trends(adata: Data, *, key: str = "trends", modality: str | None = None) -> pd.DataFrame:
    """Summarise the curves in each cluster of :func:`scmist.tl.cluster_trends`, each less its own mean level.

    Parameters
    ----------
    adata
        Data with a result of :func:`scmist.tl.cluster_trends`.
    key
        The clusters' `key_added`.

    Returns
    -------
    Rows of ``cluster``, ``group``, ``pseudotime``, the ``mean`` over features in methylation units, the ``lower`` and
    ``upper`` deciles, and ``n_features``. They are NaN where a group has too few cells.
    """
    stored = MistFit.of(adata, modality, key, TRENDS_TOOL)
    fit, clusters = MistFit.of(adata, modality, stored.record["fit_key"]), stored.var("cluster")
    labels = list(clusters.cat.remove_unused_categories().cat.categories)
    if not labels:
        raise ValueError(f"None of the features clustered under {key!r} is left in the data.")
    grid = fit.grid(60)
    members = [fit.centred_curves(np.flatnonzero(clusters == label), grid) for label in labels]
    lower, upper = np.stack([np.quantile(curves, [0.1, 0.9], axis=0) for curves in members], axis=1)
    return tidy(
        {"cluster": labels, "group": fit.groups, "pseudotime": grid},
        mean=np.array([curves.mean(axis=0) for curves in members]),
        lower=lower,
        upper=upper,
        n_features=np.array([len(curves) for curves in members])[:, None, None],
    )
