"""What `pp.pca` records, and which columns of `obs` scanpy's records trace back to it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._core.access import column_of
from .._core.log import logger
from .._core.results import plain

DPT, DIFFMAP = "dpt_pseudotime", "X_diffmap"
MIN_ASSORTATIVITY = 0.2
"""Labels that agree less along a graph's edges, beyond chance, are no clusters of it."""
ROUNDING = 1e-4
"""The relative error within which single precision keeps a pseudotime."""


@dataclass(frozen=True)
class StoredEmbedding:
    """A result of `pp.pca`, in an object that may since have been written, read or subset."""

    scores: str
    loadings: str
    """The keys in `obsm` and `varm`."""
    record: dict[str, Any]


def embeddings_of(adata: AnnData) -> list[StoredEmbedding]:
    """Return the results of `pp.pca`, with one under scanpy's keys first."""
    found = [
        StoredEmbedding(*(("X_pca", "PCs") if key == "pca" else (key, key)), plain(adata.uns[key]))
        for key in sorted(_with_param(adata, "overdispersion"), key=lambda key: key != "pca")
    ]
    # Scores of another width have been put in their place.
    return [
        each
        for each in found
        if each.scores not in adata.obsm or adata.obsm[each.scores].shape[1] == len(each.record["variance"])
    ]


def origin_of(adata: AnnData, values: pd.Series) -> StoredEmbedding | None:
    """Return the embedding behind a column, if scanpy's DPT, Leiden or Louvain made that from one of the object's own.

    It goes by the values, and so knows a copy, named or merged clusters, and a rescaled or binned pseudotime.
    """
    if not (embeddings := embeddings_of(adata)):
        return None
    is_number = pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values)
    for embedding in embeddings:
        if is_number and embedding.scores in adata.obsm:
            scores = np.asarray(adata.obsm[embedding.scores])
            if any(_follows_order(values, component) for component in scores.T):
                return embedding
    if DIFFMAP in adata.obsm:
        diffmap = np.asarray(adata.obsm[DIFFMAP], dtype=float)
        times = [values] * is_number + ([column_of(adata.obs, DPT)] if DPT in adata.obs.columns else [])
        orders = [time.to_numpy(float, na_value=np.nan) for time in times if _is_dpt(time, diffmap)]
        if any(_follows_order(values, order) for order in [*orders, *(diffmap.T if is_number else ())]):
            return _behind_graph(adata, embeddings, diffmap[:, 1:3])[0]
        if values.name == DPT and _behind_graph(adata, embeddings, diffmap[:, 1:3])[0]:
            logger.warning(
                "obs[%r] does not come from this object's diffusion map, and is tested as it is. If it came from an "
                "earlier embedding of this methylation, pass inferred_from=True.",
                DPT,
            )
    for key in _with_param(adata, "resolution"):
        # A column that is gone has been renamed.
        clusters = column_of(adata.obs, key) if key in adata.obs.columns else values
        if _is_coarser(values, clusters):
            origin, assortativity = _behind_graph(adata, embeddings, pd.get_dummies(clusters, sparse=False).to_numpy())
            if origin is not None and assortativity > MIN_ASSORTATIVITY:
                return origin
    return None


def _with_param(adata: AnnData, name: str) -> list[str]:
    entries = {key: entry.get("params") for key, entry in adata.uns.items() if isinstance(entry, Mapping)}
    return [key for key, params in entries.items() if isinstance(params, Mapping) and name in params]


def _is_dpt(time: pd.Series, diffmap: np.ndarray) -> bool:
    """Return whether a time is a distance from some root along weighted diffusion components.

    Its square is then linear in the components and their squares, in any subset of the cells.
    """
    values = time.to_numpy(float, na_value=np.nan)
    known = np.isfinite(values)
    design, squares = np.column_stack([np.ones(len(values)), diffmap, diffmap**2])[known], values[known] ** 2
    if len(np.unique(squares)) <= design.shape[1]:
        return time.name == DPT
    design /= np.linalg.norm(design, axis=0) + 1e-300
    return bool(np.std(squares - design @ np.linalg.lstsq(design, squares)[0]) < ROUNDING * squares.std())


def _follows_order(values: pd.Series, order: np.ndarray) -> bool:
    """Return whether numbers only rise or only fall along an order, or labels are stretches of it."""
    known = values.notna().to_numpy() & np.isfinite(order)
    along = values[known].iloc[np.argsort(order[known], kind="stable")]
    if along.nunique() < 2:
        return False
    if pd.api.types.is_float_dtype(along):
        return along.is_monotonic_increasing or along.is_monotonic_decreasing
    return pd.Series(along.factorize()[0]).is_monotonic_increasing


def _is_coarser(values: pd.Series, clusters: pd.Series) -> bool:
    """Return whether each cluster has one value."""
    pairs = pd.DataFrame({"value": values.array, "cluster": clusters.array}).dropna().drop_duplicates()
    return 1 < len(pairs) < len(values) / 2 and pairs["cluster"].is_unique


def _behind_graph(
    adata: AnnData, embeddings: list[StoredEmbedding], columns: np.ndarray
) -> tuple[StoredEmbedding | None, float]:
    """Return the embedding, if any, behind the graph that some columns follow best, and their assortativity on it.

    scanpy does not record which of several graphs a tool has used.
    """
    graphs = [plain(adata.uns[key]) for key in _with_param(adata, "n_neighbors")]
    if not graphs:
        return None, 0.0
    fits = [_assortativity(adata.obsp.get(graph.get("connectivities_key", "")), columns) for graph in graphs]
    used = graphs[int(np.argmax(fits))]["params"].get("use_rep", "X_pca")
    # As in "X_pca_harmony", and in a graph that is built again on the diffusion map.
    own = [each for each in embeddings if ("X_pca" if used == DIFFMAP else used).startswith(each.scores)]
    return max(own, key=lambda each: len(each.scores), default=None), max(fits)


def _assortativity(graph: Any, columns: np.ndarray) -> float:
    """Return Moran's I, pooled over the columns. A graph that was deleted is taken on trust."""
    if graph is None:
        return 1.0
    graph = sparse.csr_array(graph.compute() if hasattr(graph, "compute") else graph)
    degree = graph.sum(axis=1)
    centred = columns - degree @ columns / (degree.sum() + 1e-300)
    return float(np.vdot(centred, graph @ centred) / ((degree @ centred**2).sum() + 1e-300))
