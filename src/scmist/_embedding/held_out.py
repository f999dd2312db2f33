"""Give each chromosome a time or labels that have not seen it.

Given a cell's state, its chromosomes are independent. So they are dealt into folds, and the cells are embedded afresh
without each. For a fold's features, each cell then takes the time or the label of its neighbours in that embedding.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse
from scipy.stats import spearmanr
from sklearn.metrics import cohen_kappa_score

from .._core.access import Data, column_of, modality_of, obs_column
from .._core.counts import METHYLATED, TOTAL, open_source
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
from .run import N_COMPONENTS, N_FEATURES, Settings, choose_features, covariates_of, run_embedding
from .stored import StoredEmbedding, embeddings_of, origin_of

InferredFrom: TypeAlias = "bool | Data | Mapping[str, bool | Data] | None"

N_FOLDS = 5
MAX_STAGES = 20
"""A time with no more distinct values is a set of stages, which neighbours vote on as on labels."""
LOW_AGREEMENT = 0.3
_AS_IT_IS = "To test the column as it is, with p-values that are too small if it did come from these features, pass "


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
    met = modality_of(data, modality)
    origin, inferred, embedding = _inferred(data, modality, observations, inferred_from)
    if not inferred:
        return Folds.plain(observations, met.n_vars)
    where = modality if hasattr(origin, "mod") else None
    embedded, names = modality_of(origin, where), listing(inferred.values())
    rows = _rows_in(embedded, met, observations.rows)
    record = {} if embedding is None else embedding.record
    params, runner = record.get("params", {}), replace(runner, client=None)
    own_layers = layers if embedded is met else {"methylated_layer": METHYLATED, "total_layer": TOTAL}
    own_layers = {name: params.get(name, value) for name, value in own_layers.items()}

    with open_source(
        embedded, np.arange(embedded.n_obs), runner, **own_layers, allow_levels=True, scratch=scratch
    ) as source:
        candidates = _candidates(embedded, embedding, names)
        found = measure_coverage(source, candidates, runner).features
        features, rho, dispersion = choose_features(found, params.get("n_features", N_FEATURES))
        columns = candidates[features.index]
        of_embedded, of_tested = _deal(embedded, columns, met, names)
        needed = np.unique(of_tested[selected])
        if needed.tolist() == [-1]:
            return Folds.plain(observations, met.n_vars)
        if not of_embedded.any():
            raise ValueError(
                f"{names} came from an embedding of one chromosome, and features of that chromosome are to be tested. "
                "A test needs a time or labels that have not seen its chromosome: embed other chromosomes too, or "
                f"test only others, with mask_var. {_AS_IT_IS}inferred_from=False."
            )
        with silenced():
            covariates = covariates_of(origin, where, params.get("covariates", []), params.get("categorical", []))[0]
        # A fold has less to go on, so it fits as many components as the whole did, and does not count them again.
        n_signal = max(record.get("n_signal", 0), 1)
        settings = Settings(
            n_signal if "n_signal" in record else N_COMPONENTS,
            params.get("adjust_global", True),
            rho,
            dispersion,
            0,
            n_signal,
        )
        folds = [observations] * int(needed[0] < 0)
        for fold in needed[needed >= 0]:
            scores = run_embedding(source, columns[of_embedded != fold], covariates, settings, runner).scores
            folds.append(_from_neighbours(observations, inferred, neighbours_of(scores[rows])))
    _report(observations, folds[int(needed[0] < 0) :], inferred)
    return Folds(
        folds, np.searchsorted(needed, of_tested).clip(max=len(needed) - 1).astype(np.int8), list(inferred.values())
    )


def _inferred(
    data: Data, modality: str | None, observations: Observations, inferred_from: InferredFrom
) -> tuple[Data, dict[str, str], StoredEmbedding | None]:
    """Return the embedded object; the column's name for each field of `observations` that came from it; its embedding."""
    keys = observations.keys
    given = {"time": keys.pseudotime_key, "groups": keys.groupby, "fates": keys.lineage_key}
    names = {field: key if isinstance(key, str) else key[0] for field, key in given.items() if key is not None}
    if isinstance(inferred_from, Mapping) and not hasattr(inferred_from, "mod"):
        if unknown := [key for key in inferred_from if key not in names.values()]:
            raise ValueError(f"inferred_from names {listing(unknown)}, but the test is of {listing(names.values())}.")
        told = {field: inferred_from.get(name) for field, name in names.items()}
    else:
        told = dict.fromkeys(names, inferred_from)
    for each in told.values():
        if not (each is None or isinstance(each, bool | np.bool_ | AnnData) or hasattr(each, "mod")):
            raise TypeError(f"inferred_from takes True, False, or the object that was embedded, not {each!r}.")
    others = {id(each): each for each in told.values() if hasattr(each, "obs")}
    if len(others) > 1:
        raise ValueError("inferred_from names several objects. The columns of one test must come from one embedding.")
    origin = next(iter(others.values()), data)
    embedded, met = modality_of(origin, modality if hasattr(origin, "mod") else None), modality_of(data, modality)

    traced = {}
    for field, name in names.items():
        if told[field] is None or hasattr(told[field], "obs") or told[field]:
            traced[field] = _traced(data, modality, name, embedded, met)
    stated = [field for field in traced if told[field] is not None]
    if {"time", "groups"} <= set(stated) and not (
        isinstance(inferred_from, Mapping) and not hasattr(inferred_from, "mod")
    ):
        # One of the two is usually part of the experiment: a genotype beside a pseudotime, or days beside clusters.
        stated.remove("time" if _are_stages(observations.time) else "groups")
    fields = {*stated, *(field for field, embedding in traced.items() if embedding)}
    if "time" in fields and "fates" in traced and not _are_stages(observations.time):
        fields.add("fates")
    embedding = next(filter(None, [*traced.values(), *embeddings_of(embedded)]), None)
    return origin, {field: name for field, name in names.items() if field in fields}, embedding


def _traced(data: Data, modality: str | None, name: str, embedded: AnnData, met: AnnData) -> StoredEmbedding | None:
    if not embeddings_of(embedded):
        return None
    try:
        values = obs_column(data, modality, name)
    except KeyError:  # An entry of obsm, of which scanpy has no record.
        return None
    if embedded is not met:
        values = values[~values.index.duplicated()].reindex(embedded.obs_names)
    return origin_of(embedded, values)


def _are_stages(time: np.ndarray | None) -> bool:
    return time is not None and len(np.unique(time)) <= MAX_STAGES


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
    if embedding is None or embedding.loadings not in embedded.varm:
        return np.arange(embedded.n_vars)
    columns = np.flatnonzero(np.asarray(embedded.varm[embedding.loadings]).any(axis=1))
    n_used = embedding.record["params"]["n_features"]
    left = f"{names} came from an embedding of {n_used:,} features, of which the object still holds {len(columns):,}."
    mend = "Pass the whole object as inferred_from, or test it with mask_var."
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
        time = stages[voted(neighbours, stage)] if _are_stages(time) else neighbours @ time
    if "groups" in inferred and groups is not None:
        groups = pd.Categorical.from_codes(voted(neighbours, groups.codes), dtype=groups.dtype)
    if "fates" in inferred and fates is not None:
        fates = pd.DataFrame(neighbours @ fates.to_numpy(), fates.index, fates.columns)
    return replace(observations, time=time, groups=groups, fates=fates)


def _report(own: Observations, folds: list[Observations], inferred: dict[str, str]) -> None:
    logger.info("Each chromosome is tested against %s as the others give it.", listing(inferred.values()))
    for field in inferred.keys() - {"fates"}:
        given, held = getattr(own, field), [getattr(fold, field) for fold in folds]
        if field == "time":
            agreement = np.mean([spearmanr(given, each)[0] if np.ptp(each) else 0 for each in held])
        else:
            agreement = np.mean([cohen_kappa_score(given.codes, each.codes) for each in held])
        if agreement < LOW_AGREEMENT:
            logger.warning(
                "With a chromosome left out, the others hardly reproduce %r (agreement %.2f, of at most 1). It may "
                "follow noise, and the tests will find little.",
                *(inferred[field], agreement),
            )
