"""What the commands read: a store or a sample sheet, with its columns as the options describe them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from anndata import AnnData

from .._core.access import Data, align, find_column, modality_of
from .._core.log import logger
from .._core.results import result_names
from .._core.stores import SUFFIXES, open_lazily, sign, write_new
from .._core.text import listing
from ..io._add_results import copy_with_results, require_room_for_copy
from ..io._tables import read_annotations
from ._shell import Columns


@dataclass(frozen=True)
class Input:
    """The data of a command, and how to write it with its results."""

    data: Data
    modality: str | None
    store: Path | None
    """Where it lies, unless it was read from files."""
    joined: list[str]
    """The columns that ``--obs`` added."""
    original: dict[str, pd.Series]
    """The columns that the options changed, as they were."""
    annotated: Data | None
    """The store that ``--obs`` names, if it is one."""
    stack: ExitStack

    @property
    def adata(self) -> AnnData:
        """The methylation."""
        return modality_of(self.data, self.modality)

    def inferred_from(self, options: dict[str, Any]) -> Any:
        """Return that argument of a test. By default it is the store of ``--obs``, for what its embedding gave."""
        if options["inferred_from"] is not None:
            return self.stack.enter_context(open_lazily(options["inferred_from"]))
        if options["inferred"] is not None or self.annotated is None:
            return options["inferred"]
        from .._embedding.stored import origin_of

        other = _methylation(self.annotated, self.modality)
        names = [name for name in (options.get("pseudotime_key"), options["groupby"]) if isinstance(name, str)]
        return {name: other for name in names if name in other.obs and origin_of(other, other.obs[name])} or None

    def save(self, draft: Path, command: str, *, whole: bool = False) -> None:
        """Write the store, with the user's columns as they were. Unless written `whole`, it gains only results."""
        if self.store is not None and not whole and _is_like(draft, self.store):
            copy_with_results(self.data, self.modality, self.store, draft, self.joined)
            sign(draft, command)
            return
        for key, values in self.original.items():
            table, name = find_column(self.data, self.modality, key)
            table[name] = values
        write_new(self.data, draft, command=command)


@contextmanager
def open_input(
    source: Path,
    target: Path | None,
    modality: str | None,
    columns: Columns,
    read: Callable[[], Data] | None = None,
    *,
    feature_names: bool = True,
) -> Iterator[Input]:
    """Open the store `source`, or else `read` it. What cannot be saved to `target` is refused before any work."""
    if read is None and target is not None:
        require_room_for_copy(source, target)
    with ExitStack() as stack:
        annotated = annotations = None
        if columns.table is not None and columns.table.suffix in SUFFIXES:
            annotated = stack.enter_context(open_lazily(columns.table))
        elif columns.table is not None:
            annotations = read_annotations(columns.table)
        data = stack.enter_context(open_lazily(source, feature_names=feature_names)) if read is None else read()
        adata = modality_of(data, modality)
        if target is not None and target.suffix == (".h5mu" if data is adata else ".h5ad"):
            raise ValueError(
                f"{source} holds {'an AnnData' if data is adata else 'a MuData'}, which is no {target.suffix}."
            )
        table = pd.DataFrame() if annotations is None else annotations.of(adata.obs_names)
        if annotated is not None:
            table = _further_columns(_methylation(annotated, modality), adata, str(columns.table))
        joined = [name for name in table if name not in adata.obs]
        changed = [key for key in (*table, *columns.categorical, *columns.continuous) if key not in joined]
        places = {key: find_column(data, modality, key) for key in changed}
        original = {key: holder[name].copy() for key, (holder, name) in places.items()}
        if columns.table is not None:
            _join(adata, table, str(columns.table))
        _declare(data, modality, columns)
        yield Input(data, modality, source if read is None else None, joined, original, annotated, stack)


def _is_like(path: Path, store: Path) -> bool:
    return (path.suffix == ".zarr") == store.is_dir()


def _methylation(other: Data, modality: str | None) -> AnnData:
    return modality_of(other, modality if hasattr(other, "mod") else None)


def _further_columns(other: AnnData, adata: AnnData, origin: str) -> pd.DataFrame:
    """Return the `obs` of another store, without its results and what it only repeats."""
    table = other.obs.drop(columns=result_names(other, "obs"), errors="ignore")
    own = {name: align(adata.obs[name], table.index, origin) for name in table if name in adata.obs}
    return table.drop(columns=[name for name in own if own[name].astype(object).equals(table[name].astype(object))])


def _join(adata: AnnData, table: pd.DataFrame, origin: str) -> None:
    """Add the columns of a table to `obs`, by name."""
    if shadowed := [name for name in table if name in adata.obs]:
        logger.info("The command takes %s from %s, and not from the data.", listing(shadowed), origin)
    for name, values in table.items():
        is_text = not pd.api.types.is_numeric_dtype(values)
        adata.obs[name] = align(values.astype("category") if is_text else values, adata.obs_names, origin)
    if (absent := ~adata.obs_names.isin(table.index)).any():
        logger.warning("%s has no row for %s, whose values are missing.", origin, listing(adata.obs_names[absent]))


def _declare(data: Data, modality: str | None, columns: Columns) -> None:
    for keys, convert in ((columns.categorical, _as_labels), (columns.continuous, _as_numbers)):
        for key in keys:
            table, name = find_column(data, modality, key)
            table[name] = convert(table[name])


def _as_labels(values: pd.Series) -> pd.Series:
    # Donor 101 is stored as 101.0 if its column has a gap.
    return (values.convert_dtypes() if values.dtype.kind == "f" else values).astype("category")


def _as_numbers(values: pd.Series) -> pd.Series:
    numbers = pd.to_numeric(values.astype(object), errors="coerce").astype(float)
    if (text := numbers.isna() & values.notna()).any():
        raise ValueError(
            f"--continuous {values.name} needs numbers, and the column has {listing(values[text].unique())}."
        )
    return numbers
