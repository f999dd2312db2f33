"""Decide which of a test's columns were inferred from methylation, and from which object's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from anndata import AnnData

from .._core.access import Data, modality_of, obs_column
from .._core.observations import Observations
from .._core.text import listing
from .stored import MAX_STAGES, StoredEmbedding, embeddings_of, origin_of

InferredFrom: TypeAlias = "bool | Data | dict[str, bool | Data] | None"


@dataclass(frozen=True)
class Origin:
    """The object that was embedded, and what came from it."""

    data: Data
    modality: str | None
    columns: dict[str, str]
    """The name of each inferred column, by its field of `Observations`."""
    embedding: StoredEmbedding | None
    """None if another tool embedded the cells."""

    @classmethod
    def of(cls, data: Data, modality: str | None, observations: Observations, inferred_from: InferredFrom) -> Origin:
        """Join what the user says with what scanpy's records show."""
        keys = observations.keys
        given = {"time": keys.pseudotime_key, "groups": keys.groupby, "fates": keys.lineage_key}
        names = {field: key if isinstance(key, str) else key[0] for field, key in given.items() if key is not None}
        told = _by_field(inferred_from, names)
        origin, where = _embedded(data, modality, list(told.values()))
        embedded = modality_of(origin, where)

        traced = {field: _traced(data, modality, names[field], embedded) for field in told if told[field] is not False}
        stated, is_course = {field for field in traced if told[field] is not None}, are_stages(observations.time)
        if {"time", "groups"} <= stated and not isinstance(inferred_from, dict):
            # One of the two is usually part of the experiment: a genotype beside a pseudotime, or days beside clusters.
            stated.remove("time" if is_course else "groups")
        fields = stated | {field for field, embedding in traced.items() if embedding}
        if "time" in fields and "fates" in traced and not is_course:
            fields.add("fates")
        embedding = next(filter(None, [*traced.values(), *embeddings_of(embedded)]), None)
        return cls(origin, where, {field: name for field, name in names.items() if field in fields}, embedding)


def are_stages(time: np.ndarray | None) -> bool:
    """Return whether a time has so few values that they are labels to a cell's neighbours."""
    return time is not None and len(np.unique(time)) <= MAX_STAGES


def _by_field(inferred_from: InferredFrom, names: dict[str, str]) -> dict[str, Any]:
    told = dict.fromkeys(names, inferred_from)
    if isinstance(inferred_from, dict):
        if unknown := [key for key in inferred_from if key not in names.values()]:
            raise ValueError(f"inferred_from names {listing(unknown)}, but the test is of {listing(names.values())}.")
        told = {field: inferred_from.get(name) for field, name in names.items()}
    for each in told.values():
        if not (each is None or isinstance(each, bool | AnnData) or hasattr(each, "mod")):
            raise TypeError(f"inferred_from takes True, False, or the object that was embedded, not {each!r}.")
    return told


def _embedded(data: Data, modality: str | None, told: list[Any]) -> tuple[Data, str | None]:
    """Return the object that the user names, or else the tested one, with the modality that was embedded."""
    others = {id(each): each for each in told if hasattr(each, "obs")}
    if len(others) > 1:
        raise ValueError("inferred_from names several objects. The columns of one test must come from one embedding.")
    if not others:
        return data, modality
    (origin,) = others.values()
    if not hasattr(origin, "mod"):
        return origin, None
    having = [name for name, each in origin.mod.items() if embeddings_of(each)]
    return origin, having[0] if len(having) == 1 else modality


def _traced(data: Data, modality: str | None, name: str, embedded: AnnData) -> StoredEmbedding | None:
    if not embeddings_of(embedded):
        return None
    try:
        values = obs_column(data, modality, name)
    except KeyError:  # An entry of obsm, of which scanpy has no record.
        return None
    if not values.index.equals(embedded.obs_names):
        values = values[~values.index.duplicated()].reindex(embedded.obs_names)
    return origin_of(embedded, values)
