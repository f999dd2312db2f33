"""Store a result in an AnnData, together with the list of slots that it owns, and read it back."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from importlib.metadata import version
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from anndata import AnnData

from .access import Data, column_of, in_memory, modality_of
from .log import keep_warnings_in, logger
from .text import listing

FORMAT_VERSION = 3
PLACES = ("obs", "var", "varm", "layers")
RECORD = "_record"
CREATED, EDITS = "created", "n_edits"
"""The entries of a record that say when the result was made, and how often changes by hand were saved since."""
FIT = "fit"
"""The entry of `var` that says which fit a feature's results come from, should objects be concatenated."""


@dataclass
class Result:
    """What one run stores. Entry ``x`` goes to slot ``<key>_x``, and `record` to ``uns[key]``.

    A result that is a `table` puts that in ``uns[key]``, and its record in ``uns[f"{key}_record"]``.
    """

    record: dict[str, Any]
    obs: dict[str, Any] = field(default_factory=dict)
    var: dict[str, Any] = field(default_factory=dict)
    varm: dict[str, np.ndarray] = field(default_factory=dict)
    layers: dict[str, Any] = field(default_factory=dict)
    table: pd.DataFrame | None = None


def records_of(uns: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """Return the records of all stored results, by key."""
    records = {key: entry for key, entry in uns.items() if isinstance(entry, dict) and "scmist_version" in entry}
    return {key.removesuffix(RECORD) if "has_table" in entry else key: entry for key, entry in records.items()}


def uns_entries(key: str, record: Mapping[str, Any], table: pd.DataFrame | None) -> dict[str, Any]:
    """Return what a result puts in `uns`."""
    return {key: record} if table is None else {key: table, key + RECORD: {**record, "has_table": True}}


def read_table(adata: AnnData, key: str) -> pd.DataFrame:
    """Return the table of a result in memory, also from a lazy object."""
    if key not in adata.uns:
        raise KeyError(f"uns[{key!r}] is gone. Run the tool again to restore it.")
    return in_memory(adata.uns[key])


def slots_of(record: Mapping[str, Any]) -> dict[str, list[str]]:
    """Return the slots that a record lists, by place."""
    return {place: list(plain(record["slots"].get(place, ()))) for place in PLACES}


def result_names(adata: AnnData, place: str) -> list[str]:
    """Return the names that all results together hold in one place."""
    return [name for record in records_of(adata.uns).values() for name in slots_of(record)[place]]


def is_storable(name: object) -> bool:
    """Whether HDF5 and zarr take this as the name of an element."""
    return isinstance(name, str) and name not in ("", ".", "..") and not (set(name) & set("/\\") or name[:2] == "__")


def refuse_replacing_result(adata: AnnData, **names: str) -> None:
    """Refuse to write something that is not a result to a name, given by place, that a result owns."""
    for key, record in records_of(adata.uns).items():
        owned = slots_of(record) | {"uns": [key, key + RECORD]}
        for place, name in names.items():
            if name in owned[place]:
                raise ValueError(
                    f"{place}[{name!r}] belongs to a result of tl.{record['tool']}. Pass another key_added."
                )


def claim_slots(adata: AnnData, key: str, tool: str, **wanted: Iterable[str]) -> None:
    """Refuse a run that would overwrite anything but an earlier run of the same tool under the same key.

    Call this before the work, with the entries that the result will have in each place.
    """
    if not is_storable(key):
        raise ValueError(f"key_added={key!r} cannot be written to a file. Use a name without slashes.")
    earlier = records_of(adata.uns).get(key)
    for name in (key, key + RECORD):
        if name in adata.uns and (earlier is None or earlier["tool"] != tool):
            raise ValueError(f"uns[{name!r}] holds something other than a result of tl.{tool}. Pass another key_added.")
    for place, entries in wanted.items():
        own = slots_of(earlier)[place] if earlier else []
        present = getattr(adata, place).columns if place in ("obs", "var") else getattr(adata, place)
        taken = [name for entry in entries if (name := f"{key}_{entry}") in present and name not in own]
        if taken:
            raise ValueError(
                f"{place} already has {listing(taken)}, which uns[{key!r}] does not list as results. "
                "Rename or delete them, or pass another key_added."
            )


def write_result(adata: AnnData, key: str, tool: str, result: Result) -> None:
    """Replace the result under `key`, removing exactly the slots that the earlier one listed."""
    if "fit_digest" in result.record and "fit_key" not in result.record:
        tag = pd.Categorical.from_codes(np.zeros(adata.n_vars, np.int8), [_tag(result.record)])
        result = replace(result, var=result.var | {FIT: tag})
    claim_slots(adata, key, tool, **{place: getattr(result, place) for place in PLACES})
    earlier = records_of(adata.uns).get(key, {"slots": {}})
    stale = slots_of(earlier)
    fresh = {place: {f"{key}_{entry}": value for entry, value in getattr(result, place).items()} for place in PLACES}
    slots = {place: list(entries) for place, entries in fresh.items() if entries}
    record = {name: value for name, value in result.record.items() if value is not None} | {
        "tool": tool,
        "scmist_version": version("scmist"),
        CREATED: _now(after=earlier.get(CREATED)),
        "format_version": FORMAT_VERSION,
        "slots": slots,
    }
    tables = {place: _updated(in_memory(getattr(adata, place)), stale[place], fresh[place]) for place in ("obs", "var")}
    # Assigning all of uns detaches a view from its parent; assigning into it would not.
    adata.uns = {**adata.uns, **uns_entries(key, record, result.table)}
    keep_warnings_in(adata.uns[key if result.table is None else key + RECORD])
    for place, table in tables.items():
        if table is not getattr(adata, place):  # AnnData goes through every name of a table that is assigned.
            setattr(adata, place, table)
    for place in ("varm", "layers"):
        arrays = getattr(adata, place)
        for name in stale[place]:
            if name in arrays:
                del arrays[name]
        arrays.update(fresh[place])
    logger.info("Stored the result of tl.%s under %r, in %s.", tool, key, ", ".join(["uns", *slots]))


def _now(*, after: str | None) -> str:
    """Return the time as text that sorts. A refit is newer than what it replaces, even if clocks differ."""
    now = datetime.now(UTC)
    if after:
        now = max(now, datetime.fromisoformat(after) + timedelta(microseconds=1))
    return now.isoformat(timespec="microseconds")


def recency(record: Mapping[str, Any]) -> tuple[str, int]:
    """Return what orders results under one key from old to new. Formats 1 and 2 have no time, and come first."""
    return str(record.get(CREATED, "")), int(record.get(EDITS, 0))


def _updated(table: pd.DataFrame, stale: list[str], fresh: dict[str, Any]) -> pd.DataFrame:
    table = table.copy(deep=False) if stale or fresh else table
    for name in table.columns.intersection(stale):
        del table[name]
    for name, values in fresh.items():
        table[name] = values
    return table


def read_record(adata: AnnData, key: str, *tools: str) -> dict[str, Any]:
    """Return the record under `key`, with the same plain Python types before and after a trip through a file."""
    records = {name: record for name, record in records_of(adata.uns).items() if record["tool"] in tools}
    if key not in records:
        mend = f"Pass key= with one of {listing(records)}." if records else f"Run tl.{tools[0]} first."
        raise KeyError(f"There is no result of tl.{tools[0]} under {key!r}. {mend}")
    record = plain(records[key])
    if record["format_version"] > FORMAT_VERSION:
        raise ValueError(f"uns[{key!r}] was written by scmist {record['scmist_version']}. Upgrade scmist to read it.")
    if "fit" in record:  # Format 1's name, in results derived from mist.
        record["fit_key"] = record.pop("fit")
    fit = records_of(adata.uns).get(record.get("fit_key", ""))
    if fit is not None and fit.get("fit_digest") != record.get("fit_digest"):
        raise ValueError(
            f"The fit under {record['fit_key']!r} is newer than uns[{key!r}]. Run tl.{record['tool']} again."
        )
    _refuse_joined_fits(adata, record.get("fit_key", key), fit or record)
    return record


def _tag(record: Mapping[str, Any]) -> str:
    return f"fit-{record['fit_digest'][:8]}"


def _refuse_joined_fits(adata: AnnData, key: str, record: Mapping[str, Any]) -> None:
    name = f"{key}_{FIT}"
    if name in slots_of(record)["var"] and name in adata.var.columns:
        tags = pd.Categorical(column_of(adata.var, name).array)
        if list(tags.categories) != [_tag(record)] and set(tags.unique().dropna()) - {_tag(record)}:
            raise ValueError(
                f"var[{name!r}] shows features from a fit that uns[{key!r}] does not describe, so their groups, signs "
                "and times would be mislabelled. Fit after joining objects, or take each part's table before."
            )


def find_result(adata: AnnData, key: str | None, *tools: str) -> tuple[str, str]:
    """Return the key and the tool of a result of one of the tools.

    Without a key, it is the one under the first tool's name that has one, and otherwise the only one.
    """
    if key is None:
        found = {name: record["tool"] for name, record in records_of(adata.uns).items() if record["tool"] in tools}
        keys = [tool for tool in tools if found.get(tool) == tool][:1] or list(found)
        if not keys:
            raise KeyError(f"The data holds no fit. Run tl.{' or tl.'.join(tools)} first.")
        if len(keys) > 1:
            raise ValueError(f"The data holds several fits. Pass key= with one of {listing(keys)}.")
        (key,) = keys
    return key, read_record(adata, key, *tools)["tool"]


def plain(value: Any) -> Any:
    """Return part of a record with lists for arrays, which may be lazy, and Python scalars for numpy's."""
    if isinstance(value, Mapping):
        return {name: plain(entry) for name, entry in value.items()}
    if hasattr(value, "compute"):
        value = value.compute()
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def signed_contrasts(labels: list[str], wanted: str | Iterable[str] | None) -> list[tuple[int, int, str]]:
    """Return the position, sign and name of each contrast that a user names, or of all.

    ``"a vs b"`` finds a stored ``"b vs a"``, with the sign -1.
    """
    known = {label: (i, 1) for i, label in enumerate(labels)}
    for i, label in enumerate(labels):
        parts = label.split(" vs ")  # The name of a group may hold " vs " too.
        for cut in range(1, len(parts)):
            known.setdefault(" vs ".join(parts[cut:] + parts[:cut]), (i, -1))
    names = labels if wanted is None else [wanted] if isinstance(wanted, str) else list(wanted)
    if wanted is not None and not (names and set(names) <= set(known)):
        raise KeyError(f"contrast must name some of {listing(labels, 15)}, not {wanted!r}.")
    return [(*known[name], name) for name in dict.fromkeys(names)]


def choose_contrasts(labels: list[str], wanted: str | Iterable[str] | None) -> list[int]:
    """Return the positions of the contrasts that a user names, for results that have no sign."""
    return list(dict.fromkeys(position for position, _, _ in signed_contrasts(labels, wanted)))


def digest(*arrays: np.ndarray) -> str:
    """Return a ``fit_digest``, by which derived results know their fit."""
    state = hashlib.sha256()
    for array in arrays:
        state.update(np.ascontiguousarray(array).data)
    return state.hexdigest()


@dataclass(frozen=True)
class Stored:
    """A result as it stands in an AnnData, which may since have been written, read, subset or reordered."""

    TOOLS: ClassVar[tuple[str, ...]]

    adata: AnnData
    key: str
    record: dict[str, Any]

    @classmethod
    def of(cls, data: Data, modality: str | None, key: str, *tools: str) -> Self:
        """Find the result under `key`, of one of the `tools` or else of the class's own."""
        adata = modality_of(data, modality)
        return cls(adata, key, read_record(adata, key, *tools or cls.TOOLS))

    @property
    def groups(self) -> list[str]:
        """The labels of the group axis."""
        return self.record["groups"]

    @property
    def contrasts(self) -> list[str]:
        """The labels of the contrast axis."""
        return self.record["contrasts"]

    @property
    def layers(self) -> dict[str, Any]:
        """The arguments of `open_source` that name the fitted counts."""
        return {name: self.record[name] for name in ("methylated_layer", "total_layer")}

    @property
    def identity(self) -> dict[str, Any]:
        """What the record of a derived result holds, so that it is refused once this fit is replaced."""
        return {"fit_key": self.key, "fit_digest": self.record.get("fit_digest")}

    @property
    def notes(self) -> dict[str, str]:
        """What must travel with anything made from the result, such as a table's ``attrs``."""
        return {"caveat": self.record["caveat"]} if "caveat" in self.record else {}

    def has(self, place: str, entry: str) -> bool:
        """Return whether the result has this entry."""
        return f"{self.key}_{entry}" in slots_of(self.record)[place]

    def obs(self, entry: str) -> pd.Series:
        """Return what the run used for each observation."""
        return column_of(self.adata.obs, self._slot("obs", entry))

    def var(self, entry: str) -> pd.Series:
        """Return a result for each feature."""
        return column_of(self.adata.var, self._slot("var", entry))

    def varm(self, entry: str, positions: np.ndarray | slice = slice(None), column: int | None = None) -> np.ndarray:
        """Return some features' rows of an array, or of one of its columns, in memory."""
        values = self._varm[self._slot("varm", entry)]
        return np.asarray((values if column is None else values[:, column])[positions])

    @cached_property
    def _varm(self) -> Mapping[str, Any]:
        return self.adata.varm  # AnnData checks every array each time that it is asked.

    def _slot(self, place: str, entry: str) -> str:
        name, holder = f"{self.key}_{entry}", self._varm if place == "varm" else getattr(self.adata, place)
        if name not in getattr(holder, "columns", holder):
            raise KeyError(f"{place}[{name!r}] is gone. Run tl.{self.record['tool']} again to restore it.")
        return name
