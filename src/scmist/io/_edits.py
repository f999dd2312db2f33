"""Work out which elements of a store a write of results removes and adds, and apply that to a draft."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import anndata
import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.io import read_elem, write_elem
from scipy import sparse

from .._core.access import column_of
from .._core.log import logger
from .._core.results import EDITS, RECORD, plain, read_table, recency, records_of, slots_of, uns_entries
from .._core.text import listing
from ._comparing import follows_store, is_equal, is_stored, refuse_other_counts, refuse_other_names

TABLES = ("obs", "var")
# The bytes that HDF5 spends on a string, beside its letters.
_TEXT_OVERHEAD = 40
# A place and a name in it, such as ("varm", "mist_beta").
Element = tuple[str, str]


@dataclass
class Edit:
    """Changes to the AnnData at `prefix` in a store. The user's own columns and arrays are never replaced.

    A record is removed after its slots and added before them, so that whatever stops halfway has an owner.
    """

    prefix: str
    removed: list[Element] = field(default_factory=list)
    added: dict[Element, Any] = field(default_factory=dict)
    edited: list[tuple[Any, int]] = field(default_factory=list)
    """The object's own record of each result that was changed by hand, and its new number of edits."""

    def mark_saved(self) -> None:
        """Let the object know that the store has its changes, so that it may go on to save more."""
        for record, n_edits in self.edited:
            record[EDITS] = n_edits

    @property
    def size(self) -> int:
        """About the most bytes that the added elements take."""
        return sum(map(_size, self.added.values()))

    def group_in(self, root: Any) -> Any:
        """Return the group of a store that holds the AnnData."""
        return root[self.prefix.rstrip("/")] if self.prefix else root

    def remove(self, root: Any) -> None:
        """Take the earlier results out of a draft."""
        for place, name in self.removed:
            holder = root[self.prefix + place]
            if place in TABLES:
                holder.attrs["column-order"] = [column for column in _columns(holder) if column != name]
            if name in holder:
                del holder[name]

    def add(self, root: Any) -> None:
        """Put the new results into a draft."""
        with anndata.settings.override(allow_write_nullable_strings=True):
            for (place, name), value in self.added.items():
                if self.prefix + place not in root:
                    write_elem(self.group_in(root), place, {})
                holder = root[self.prefix + place]
                write_elem(holder, name, value)
                # anndata lists a new column itself from version 0.13.
                if place in TABLES and name not in _columns(holder):
                    holder.attrs["column-order"] = [*_columns(holder), name]


def plan_edit(adata: AnnData, root: Any, prefix: str, path: Path, columns: Iterable[str], *, overwrite: bool) -> Edit:
    """Return the edit that saves the new results of `adata`, and some new `columns` of its `obs`, in `root`."""
    records = records_of(adata.uns)
    if not records:
        raise ValueError("The data holds no result of scmist to write.")
    edit = Edit(prefix, added={("obs", name): _value(adata, "obs", name) for name in columns})
    group = edit.group_in(root)
    refuse_other_names(adata, group, path)
    stored = {key: plain(stored_record(group, key)) for key in records}
    outdated = [] if overwrite else _outdated(records, stored)
    if outdated:
        logger.warning(
            "%s has newer results than this object's %s, and keeps them. To replace them, pass overwrite=True.",
            path,
            listing(outdated),
        )
    for key, record in records.items():
        saved, earlier = plain(record), stored[key]
        if key in outdated:
            continue
        if earlier and is_equal(saved, earlier):
            if not _was_edited(adata, key, saved, group, earlier):
                continue
            saved[EDITS] = earlier.get(EDITS, 0) + 1
            edit.edited.append((record, saved[EDITS]))
        stale = elements_of(key, earlier) if earlier else []
        fresh = _contents(adata, key, saved)
        for place, name in fresh:
            if (place, name) not in stale and holds(group, place, name):
                raise ValueError(
                    f"{place} of {path} already has {name!r}, and not from this result. Fit with another key_added."
                )
        edit.removed += [(place, name) for place, name in reversed(stale) if name in group.get(place, ())]
        edit.added |= fresh | _lacking_matrices(adata, key, saved, group, path)
    refuse_other_counts(adata, records.values(), group, path)
    return edit


def stored_record(group: Any, key: str) -> Mapping[str, Any] | None:
    """Return the record of the result under `key` in a store, if there is one."""
    for name in (key + RECORD, key):
        if f"uns/{name}/scmist_version" in group:
            return records_of({name: read_elem(group[f"uns/{name}"])}).get(key)
    return None


def elements_of(key: str, record: Mapping[str, Any]) -> list[Element]:
    """Return all that a result consists of, its record first."""
    in_uns = [key + RECORD, key] if "has_table" in record else [key]
    return [(place, name) for place, names in ({"uns": in_uns} | slots_of(record)).items() for name in names]


def holds(group: Any, place: str, name: str) -> bool:
    """Whether the AnnData in a store has an element."""
    if place in TABLES:
        return name in (*_columns(group[place]), group[place].attrs["_index"])
    return name in group.get(place, ())


def _columns(table: Any) -> list[str]:
    return list(table.attrs["column-order"])


def _contents(adata: AnnData, key: str, record: dict[str, Any]) -> dict[Element, Any]:
    """Return the elements of a result, without the slots that the user has deleted."""
    in_uns = uns_entries(key, record, read_table(adata, key) if "has_table" in record else None)
    return {
        (place, name): in_uns[name] if place == "uns" else _value(adata, place, name)
        for place, name in elements_of(key, record)
        if name in (getattr(adata, place).columns if place in TABLES else getattr(adata, place))
    }


def _lacking_matrices(adata: AnnData, key: str, record: dict[str, Any], group: Any, path: Path) -> dict[Element, Any]:
    """Return the covariates in `obsm`, such as hidden factors, without which a saved fit could not be checked."""
    lacking: dict[Element, Any] = {}
    owners = [column.rpartition("[")[0] for column in record.get("matrix_columns", ())]
    for name in dict.fromkeys([*record.get("covariates", ()), *owners]):
        if name in adata.obs.columns or name not in adata.obsm or follows_store(matrix := adata.obsm[name]):
            continue
        if not holds(group, "obsm", name):
            lacking["obsm", name] = matrix
        elif not is_stored(matrix, group["obsm"][name]):
            raise ValueError(
                f"obsm[{name!r}] of {path} is not the one that {key!r} was fitted with. Fit with it under another "
                "name, such as a key_added of pp.hidden_factors."
            )
    return lacking


def _value(adata: AnnData, place: str, name: str) -> Any:
    if place not in TABLES:
        return getattr(adata, place)[name]
    column = column_of(getattr(adata, place), name)
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _outdated(records: Mapping[str, Mapping[str, Any]], stored: Mapping[str, Any]) -> list[str]:
    """Return the keys under which the store has a newer result, and those of what was derived from an outdated fit."""
    older = [
        key
        for key, record in records.items()
        if stored[key] and recency(record) <= recency(stored[key]) and not is_equal(plain(record), stored[key])
    ]
    derived = [
        key
        for key, record in records.items()
        if record.get("fit_key") in older and record.get("fit_digest") != stored[record["fit_key"]].get("fit_digest")
    ]
    return list(dict.fromkeys(older + derived))


def _was_edited(adata: AnnData, key: str, record: dict[str, Any], group: Any, earlier: dict[str, Any]) -> bool:
    """Whether the result in `adata` differs from the store's, which comes from the same run."""
    arrays = [getattr(adata, place).get(name) for place, name in elements_of(key, record) if place not in TABLES]
    # What anndata read lazily cannot be compared or written: the store may have changed under it.
    if any(map(follows_store, arrays)):
        return False
    own = _contents(adata, key, record)
    held = {element for element in elements_of(key, earlier) if holds(group, *element)}
    return set(own) != held or not all(is_stored(own[each], group["/".join(each)]) for each in own)


def _size(value: Any) -> int:
    if isinstance(value, pd.DataFrame):
        return sum(_size(column.to_numpy()) for _, column in value.reset_index(allow_duplicates=True).items())
    if isinstance(value, pd.Categorical):
        return int(value.codes.nbytes) + _size(value.categories.to_numpy())
    if isinstance(value, np.ndarray) and value.dtype == object:
        return sum(len(str(text)) + _TEXT_OVERHEAD for text in value.flat)
    if sparse.issparse(value):
        return int(value.nnz * (value.dtype.itemsize + np.dtype(np.int64).itemsize))
    return int(getattr(value, "nbytes", 0))
