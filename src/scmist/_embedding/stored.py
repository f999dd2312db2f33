"""What `pp.pca` records, and which columns of `obs` scanpy's records trace back to it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy
from anndata import AnnData
from scipy import sparse

from .._core.access import column_of, in_memory
from .._core.log import logger
from .._core.results import plain

DPT, DIFFMAP = "dpt_pseudotime", "X_diffmap"
MAX_STAGES = 20
"""A time with no more distinct values is a set of stages."""
MIN_ASSORTATIVITY = 0.2
"""Labels that agree less along a graph's edges, beyond chance, are no clusters of it."""
ROUNDING = 1e-4
"""The relative error within which single precision keeps a pseudotime."""
STATIONARY = 0.9994
"""scanpy's DPT gives a weight of 1 to a diffusion component with such an eigenvalue."""
MIN_CORRELATION = 0.8
"""A representation that repeats most components so closely, those of noise among them, was made from them."""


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
    # Wider scores have been put in their place. Narrower ones may be the first few.
    return [
        each
        for each in found
        if each.scores not in adata.obsm or adata.obsm[each.scores].shape[1] <= len(each.record["variance"])
    ]


def records_behind(adata: AnnData) -> list[str]:
    """Return the keys of `uns` that `origin_of` goes by, for an object that is to know where its columns came from."""
    if not embeddings_of(adata):
        return []
    keys = [key for name in ("overdispersion", "n_neighbors", "resolution") for key in _with_param(adata, name)]
    return keys + [key for key in ("iroot", "diffmap_evals") if key in adata.uns]


def origin_of(adata: AnnData, values: pd.Series) -> StoredEmbedding | None:
    """Return the embedding behind a column, if scanpy's DPT, Leiden or Louvain made that from one of the object's own.

    It goes by the values, and so knows a copy, named or merged clusters, and a rescaled or binned pseudotime.
    """
    if not (embeddings := embeddings_of(adata)):
        return None
    is_time = _is_time(values)
    for embedding in embeddings if is_time else ():
        if any(_follows_order(values, each) for each in np.asarray(adata.obsm.get(embedding.scores, [])).T):
            return embedding
    if DIFFMAP in adata.obsm:
        diffmap = np.asarray(adata.obsm[DIFFMAP], dtype=float)
        times = [values, *_as_named(adata, DPT, _is_time)]
        orders = [time.to_numpy(float, na_value=np.nan) for time in times if _is_dpt(time, diffmap)]
        origin = _behind_graph(adata, embeddings, diffmap[:, 1:3])[0]
        orders += [*_dpts(adata, values, diffmap), *(diffmap.T if is_time else ())]
        if any(_follows_order(values, order) for order in orders):
            return origin
        if values.name == DPT and origin is not None:
            logger.warning(
                "obs[%r] does not come from this object's diffusion map, and is tested as it is. If it came from an "
                "earlier embedding of this methylation, pass inferred_from=True.",
                DPT,
            )
    for key in _with_param(adata, "resolution"):
        # Clusters that were named in place, under another key, can only be these values.
        for clusters in _as_named(adata, key, _are_numbered) or [values]:
            if _is_coarser(values, clusters):
                origin, assortativity = _behind_graph(adata, embeddings, pd.get_dummies(clusters).to_numpy())
                if origin is not None and assortativity > MIN_ASSORTATIVITY:
                    return origin
    return None


def _as_named(adata: AnnData, key: str, may_be: Callable[[pd.Series], bool]) -> list[pd.Series]:
    """Return the column that scanpy wrote or, if it has been renamed, all that it may be."""
    if key in adata.obs.columns:
        return [column_of(adata.obs, key)]
    return [column for _, column in in_memory(adata.obs).items() if may_be(column)]


def _is_time(values: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(values) and values.nunique() > MAX_STAGES


def _are_numbered(values: pd.Series) -> bool:
    return isinstance(values.dtype, pd.CategoricalDtype) and all(str(x).isdigit() for x in values.cat.categories)


def _with_param(adata: AnnData, name: str) -> list[str]:
    entries = {key: entry.get("params") for key, entry in adata.uns.items() if isinstance(entry, Mapping)}
    return [key for key, params in entries.items() if isinstance(params, Mapping) and name in params]


def _is_dpt(time: pd.Series, diffmap: np.ndarray) -> bool:
    """Return whether a time is a distance from some root along weighted diffusion components.

    Its square is then linear in the components and their squares, in any subset of the cells.
    """
    if not pd.api.types.is_numeric_dtype(time):
        return False
    values = time.to_numpy(float, na_value=np.nan)
    known = np.isfinite(values)
    design, squares = np.column_stack([np.ones(len(values)), diffmap, diffmap**2])[known], values[known] ** 2
    if len(np.unique(squares)) <= design.shape[1]:
        return time.name == DPT
    design /= np.linalg.norm(design, axis=0) + 1e-300
    return bool(np.std(squares - design @ np.linalg.lstsq(design, squares)[0]) < ROUNDING * squares.std())


def _dpts(adata: AnnData, values: pd.Series, diffmap: np.ndarray) -> list[np.ndarray]:
    """Return each DPT that may have been overwritten by the values: from each likely root, with each `n_dcs`."""
    eigenvalues = np.asarray(adata.uns.get("diffmap_evals", []), dtype=float)
    if len(eigenvalues) != diffmap.shape[1] or values.isna().all():
        return []
    roots = {int(plain(adata.uns.get("iroot", 0))) % len(values)}
    if _is_time(values):
        roots |= {values.argmin(), values.argmax()}
    weights = np.divide(eigenvalues, 1 - eigenvalues, out=np.ones(len(eigenvalues)), where=eigenvalues < STATIONARY)
    squares = [np.cumsum((weights * (diffmap - diffmap[root])) ** 2, axis=1)[:, 1:] for root in roots]
    return list(np.sqrt(np.hstack(squares)).T)


def _follows_order(values: pd.Series, order: np.ndarray) -> bool:
    """Return whether numbers only rise or only fall along an order, or labels are stretches of it."""
    known = values.notna().to_numpy() & np.isfinite(order)
    codes, labels = values[known].factorize(sort=pd.api.types.is_numeric_dtype(values))
    if len(labels) < 2:
        return False
    ranges = pd.Series(order[known], dtype=float).groupby(codes).agg(["min", "max"])
    if not (pd.api.types.is_float_dtype(values) or _is_time(values)):
        ranges = ranges.sort_values(["min", "max"])
    (low, high), slack = ranges.to_numpy().T, ROUNDING * order[known].std()
    return any((np.maximum.accumulate(high[::way])[:-1] < low[::way][1:] + slack).all() for way in (1, -1))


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
    own = own or [each for each in embeddings if _repeats(adata, used, each.scores)]
    return max(own, key=lambda each: len(each.scores), default=None), max(fits)


def _repeats(adata: AnnData, key: str, scores: str) -> bool:
    """Return whether an entry of `obsm` holds the scores, even if corrected, scaled, cut or joined to others."""
    if key not in adata.obsm or scores not in adata.obsm or sparse.issparse(adata.obsm[key]):
        return False
    other, own = (scipy.stats.zscore(np.asarray(adata.obsm[each], dtype=float)) for each in (key, scores))
    correlations = np.nan_to_num(own[:, : other.shape[1]].T @ other / len(own))
    return bool(np.median(np.abs(correlations).max(axis=1)) > MIN_CORRELATION)


def _assortativity(graph: Any, columns: np.ndarray) -> float:
    """Return Moran's I, pooled over the columns. A graph that was deleted is taken on trust."""
    if graph is None:
        return 1.0
    graph = sparse.csr_array(graph.compute() if hasattr(graph, "compute") else graph)
    degree = graph.sum(axis=1)
    centred = columns - degree @ columns / (degree.sum() + 1e-300)
    return float(np.vdot(centred, graph @ centred) / ((degree @ centred**2).sum() + 1e-300))
