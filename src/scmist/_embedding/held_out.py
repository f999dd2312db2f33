"""Give each chromosome a time or labels that have not seen it.

Given a cell's state, its chromosomes are independent. So they are dealt into folds, and the cells are embedded afresh
without each. For a fold's features, each cell then takes the time or the label of its neighbours in that embedding.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._core.access import Data, column_of, modality_of
from .._core.counts import open_source
from .._core.coverage import measure_coverage
from .._core.files import StrPath
from .._core.folds import Folds
from .._core.log import logger, silenced
from .._core.observations import Observations
from .._core.runner import Runner
from .._core.seeds import feature_seeds
from .._core.text import listing
from .._genome.coordinates import chromosome_key
from .model.neighbours import neighbours_of, voted
from .origin import InferredFrom, Origin, are_stages
from .run import N_COMPONENTS, N_FEATURES, Settings, choose_features, covariates_of, run_embedding
from .stored import StoredEmbedding

N_FOLDS = 5
LOW_AGREEMENT = 0.3


def held_out(
    data: Data,
    modality: str | None,
    observations: Observations,
    selected: np.ndarray,
    inferred_from: InferredFrom,
    layers: dict[str, Any],
    runner: Runner,
    scratch: StrPath | None,
) -> Folds:
    """Return the folds for testing the features that the mask `selected` marks."""
    met, origin = modality_of(data, modality), Origin.of(data, modality, observations, inferred_from)
    if not origin.columns:
        return Folds.plain(observations, met.n_vars)
    embedded, names = modality_of(origin.data, origin.modality), listing(origin.columns.values())
    rows, every_cell = _rows_in(embedded, met, observations.rows), np.arange(embedded.n_obs)
    record = {} if origin.embedding is None else origin.embedding.record
    params = record.get("params", {})
    if origin.embedding is not None and origin.embedding.loadings in embedded.varm:
        layers = {name: params[name] for name in layers}
    elif embedded is not met:
        layers = {}

    with open_source(embedded, every_cell, runner, **layers, allow_levels=True, scratch=scratch) as source:
        candidates = _candidates(embedded, origin.embedding, names)
        found = measure_coverage(source, candidates, runner).features
        features, rho, dispersion = choose_features(found, params.get("n_features", N_FEATURES))
        columns = candidates[features.index]
        of_embedded, of_tested = _deal(embedded, columns, met, names)
        needed = np.unique(of_tested[selected])
        if needed[-1] < 0:
            return Folds.plain(observations, met.n_vars)
        if np.ptp(of_embedded) == 0:
            raise ValueError(
                f"{names} came from an embedding of which only one chromosome is here, and that chromosome is to be "
                "tested. A test needs a time or labels that have not seen it: pass an embedding of several chromosomes "
                "as inferred_from, or test only others, with mask_var. inferred_from=False tests the column as it is, "
                "with p-values that are too small."
            )
        with silenced():
            keys = params.get("covariates", []), params.get("categorical", [])
            covariates = covariates_of(origin.data, origin.modality, *keys)[0]
        # A fold has less to go on, so it fits as many components as the whole did, and does not count them again.
        n_fitted = record.get("n_signal", 0)
        n_comps = max(n_fitted, 1) if "n_signal" in record else N_COMPONENTS
        settings, folds = Settings(n_comps, params.get("adjust_global", True), rho, dispersion, 0, n_fitted), []
        for fold in needed[needed >= 0]:
            scores = run_embedding(source, columns[of_embedded != fold], covariates, settings, runner).scores
            folds.append(_from_neighbours(observations, origin.columns, neighbours_of(scores[rows])))
    _report(observations, folds, origin.columns)
    # Features that are not tested take any fold.
    of_feature = (
        np.searchsorted(needed, np.arange(-1, N_FOLDS)).clip(max=len(needed) - 1).astype(np.int8)[of_tested + 1]
    )
    return Folds([observations] * int(needed[0] < 0) + folds, of_feature, list(origin.columns.values()))


def _rows_in(embedded: AnnData, met: AnnData, rows: np.ndarray) -> np.ndarray:
    if embedded.obs_names.equals(met.obs_names):
        return rows
    if not embedded.obs_names.is_unique:
        raise ValueError("The cells of inferred_from cannot be aligned by name. Call obs_names_make_unique() first.")
    found = embedded.obs_names.get_indexer(met.obs_names[rows])
    if (found < 0).any():
        raise ValueError(
            f"inferred_from lacks the cells {listing(met.obs_names[rows[found < 0]])}. Leave them out with mask_obs."
        )
    return found


def _candidates(embedded: AnnData, embedding: StoredEmbedding | None, names: str) -> np.ndarray:
    """Return the features that the embedding used and that are still there or, if that is not known, all."""
    columns = np.arange(embedded.n_vars)
    if embedding is None:
        return columns
    if embedding.loadings in embedded.varm:
        columns = columns[np.asarray(embedded.varm[embedding.loadings]).any(axis=1)]
    n_used = embedding.record["params"]["n_features"]
    left = f"{names} came from an embedding of {n_used:,} features, and this object has {len(columns):,} for it."
    mend = "Pass the object that was embedded as inferred_from, or test it with mask_var."
    if len(columns) == 0:
        raise ValueError(f"{left} {mend} If these features lie on other chromosomes, pass inferred_from=False.")
    if len(columns) < n_used / 2:
        logger.warning("%s Only those can stand in for it, so the tests lose power. %s", left, mend)
    return columns


def _deal(embedded: AnnData, columns: np.ndarray, met: AnnData, names: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the fold of the embedded features at `columns`, and of each feature of `met`: -1 if it needs none."""
    if "chrom" not in embedded.var.columns or "chrom" not in met.var.columns:
        if embedded is not met and not met.var_names.isin(embedded.var_names).all():
            raise ValueError(f"To test {names} on other features than were embedded, both objects need var['chrom'].")
        logger.warning(
            "var has no 'chrom', so single features are held out, and not chromosomes. P-values are too small for "
            "features that overlap or lie close together."
        )
        used = embedded.var_names[columns]
        own, tested = ((feature_seeds(each, 0, 1)[:, 0] % N_FOLDS).astype(int) for each in (used, met.var_names))
        return own, np.where(met.var_names.isin(used), tested, -1)
    (own_codes, own_keys), (codes, keys) = _chromosomes(embedded), _chromosomes(met)
    sizes = pd.Series(own_keys[own_codes[columns]]).value_counts().sort_index()
    loads, fold_of = np.zeros(N_FOLDS), {}
    for key, size in sizes.sort_values(ascending=False, kind="stable").items():
        fold_of[key] = loads.argmin()
        loads[fold_of[key]] += size
    if embedded is not met and not set(own_keys[np.unique(own_codes)]) & set(keys[np.unique(codes)]):
        logger.warning("inferred_from shares no chromosome with the data, so %s is tested as it is.", names)
    own, tested = (np.array([fold_of.get(key, -1) for key in each], np.int8) for each in (own_keys, keys))
    return own[own_codes[columns]], tested[codes]


def _chromosomes(adata: AnnData) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's code, and each code's chromosome however it is spelled. Features without one share one."""
    chrom = pd.Categorical(column_of(adata.var, "chrom").array)
    return chrom.codes, np.array([*(chromosome_key(str(name)) for name in chrom.categories), ""], dtype=object)


def _from_neighbours(
    observations: Observations, inferred: dict[str, str], neighbours: sparse.csr_array
) -> Observations:
    time, groups, fates = observations.time, observations.groups, observations.fates
    if "time" in inferred and time is not None:
        stages, stage = np.unique(time, return_inverse=True)
        time = stages[voted(neighbours, stage)] if are_stages(time) else neighbours @ time
    if "groups" in inferred and groups is not None:
        groups = pd.Categorical.from_codes(voted(neighbours, groups.codes), dtype=groups.dtype)
    if "fates" in inferred and fates is not None:
        fates = pd.DataFrame(neighbours @ fates.to_numpy(), fates.index, fates.columns)
    return replace(observations, time=time, groups=groups, fates=fates)


def _report(own: Observations, folds: list[Observations], inferred: dict[str, str]) -> None:

    logger.info("Each chromosome is tested against %s as the others give it.", listing(inferred.values()))
    for field in inferred:
        given, held = getattr(own, field), [getattr(fold, field) for fold in folds]
        agreement = np.mean([_agreement(given, each) for each in held])
        if agreement < LOW_AGREEMENT:
            logger.warning(
                "With a chromosome left out, the others hardly reproduce %r (agreement %.2f, of at most 1). It may "
                "follow noise, and the tests will find little. If it did not come from this methylation, pass "
                "inferred_from={%r: False}.",
                *(inferred[field], agreement, inferred[field]),
            )


def _agreement(given: Any, held: Any) -> float:
    """Return Cohen's κ of labels, or the rank correlation of times or, on average, of each lineage's fates."""
    from sklearn.metrics import cohen_kappa_score

    if isinstance(given, pd.Categorical):
        return cohen_kappa_score(given.codes, held.codes)
    return pd.DataFrame(given).rank().corrwith(pd.DataFrame(held).rank()).fillna(0).mean()
