"""What the fitting commands read: a store or a sample sheet, with its columns as the options describe them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from anndata import AnnData

from .._core.access import Data, align, find_column, modality_of
from .._core.files import prepare_target
from .._core.log import logger
from .._core.stores import open_lazily, sign, write_new
from .._core.text import listing
from ..io._add_results import copy_with_results, require_room_for_copy
from ..io._tables import read_annotations
from ._shell import Columns


@dataclass(frozen=True)
class Input:
    """The data to fit, and how to write it with its results."""

    data: Data
    save: Callable[[Path, str], None]
    """Takes the draft of the store, and the command that signs it."""


@contextmanager
def open_input(
    source: Path, target: Path, modality: str | None, columns: Columns, read: Callable[[], AnnData] | None = None
) -> Iterator[Input]:
    """Open the store `source`, or else `read` it. What is saved to `target` has the user's columns as they were.

    An output that cannot be written is refused first, before any work.
    """
    if read is None:
        require_room_for_copy(source, target)
    else:
        prepare_target(target)
    table = None if columns.table is None else read_annotations(columns.table)
    with ExitStack() as stack:
        data = stack.enter_context(open_lazily(source)) if read is None else read()
        adata = modality_of(data, modality)
        original = adata.obs.copy()
        joined = [] if table is None else _join(adata, table.of(adata.obs_names), str(columns.table))
        _declare(data, modality, columns)

        def save(draft: Path, command: str) -> None:
            if read is None:
                new = [name for name in joined if name not in original]
                copy_with_results(data, modality, source, draft, new)
                sign(draft, command)
                return
            fitted = adata.obs
            adata.obs = fitted.assign(**original)
            write_new(adata, draft, command=command)
            adata.obs = fitted

        yield Input(data, save)


def _join(adata: AnnData, table: pd.DataFrame, origin: str) -> list[str]:
    """Add the columns of a table to `obs`, by name, and return their names."""
    if shadowed := [name for name in table if name in adata.obs]:
        logger.info("The fit takes %s from %s, and not from the data.", listing(shadowed), origin)
    for name, values in table.items():
        is_text = not pd.api.types.is_numeric_dtype(values)
        adata.obs[name] = align(values.astype("category") if is_text else values, adata.obs_names, origin)
    if (absent := ~adata.obs_names.isin(table.index)).any():
        logger.warning("%s has no row for %s, whose values are missing.", origin, listing(adata.obs_names[absent]))
    return list(table.columns)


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
