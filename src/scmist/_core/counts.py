"""Find the counts or levels of an AnnData, and hand them out in checked blocks of features."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .files import StrPath
from .matrices import ColumnMatrix, Matrix, MemoryMatrix, ScratchMatrix, is_by_columns, is_lazy, is_sparse
from .runner import Runner
from .temporary import temporary_folder
from .text import listing

METHYLATED = "methylated"
TOTAL = "total"
PROVENANCE = ("context", "modification", "count", "strands")
"""The entries of `uns` that say what was counted."""
FILTERS = "scmist_filters"
"""The entry of `uns` with a line on what each filter removed."""
MAX_COUNT = 2**31 - 1
BLOCK_ENTRIES = {False: 2**21, True: 2**25}
"""Observations × features to sum at once, by whether counts are sparse. Single cells cover a few percent of sites."""
# The rows and columns that are enough to tell what a layer holds.
_SAMPLE = (500, 2000)


def new_counts(methylated: Any, total: Any, obs: pd.DataFrame, var: pd.DataFrame) -> AnnData:
    """Lay counts out as scmist expects them: two layers and, where they are dense, levels in `X`."""
    levels = None
    if isinstance(total, np.ndarray):
        levels = np.divide(methylated, total, out=np.full(total.shape, np.nan, np.float32), where=total > 0)
    return AnnData(levels, obs=obs, var=var, layers={METHYLATED: methylated, TOTAL: total})


def has_counts(adata: AnnData, methylated_layer: str = METHYLATED, total_layer: str = TOTAL) -> bool:
    """Whether both count layers exist. Layers that were named but are absent, or one alone, are an error."""
    absent = [name for name in (methylated_layer, total_layer) if name not in adata.layers]
    if absent and absent != [METHYLATED, TOTAL]:
        raise _no_layer(adata, absent)
    return not absent


def _no_layer(adata: AnnData, absent: list[str]) -> KeyError:
    present = listing(name for name in adata.layers if name is not None) or "none"
    return KeyError(
        f"There is no layer {listing(absent)}; the layers are: {present}. "
        "Name the counts with methylated_layer and total_layer."
    )


class _BadEntryError(ValueError):
    """An entry by position, for `open_source` to name: workers do not know the names."""


@dataclass(frozen=True)
class Source:
    """The two count layers, or the levels, of some observations."""

    matrices: tuple[Matrix, ...]
    names: tuple[str, ...]
    rows: np.ndarray
    is_sparse: bool = False

    @property
    def has_counts(self) -> bool:
        """Whether the source holds counts rather than levels."""
        return len(self.matrices) == 2

    def block(self, columns: np.ndarray) -> Block:
        """Return a handle on some features. Nothing is read until a worker asks."""
        return Block(tuple((matrix, columns) for matrix in self.matrices), self.names, self.rows, columns)

    def blocks(self, columns: np.ndarray, width: int) -> list[Block]:
        """Cut features into blocks of equal width."""
        return [self.block(columns[start : start + width]) for start in range(0, len(columns), width)]


@dataclass(frozen=True)
class Block:
    """Some features of a source. Arrays come with one row per feature, and observations in the order of `rows`."""

    parts: tuple[tuple[Matrix, np.ndarray], ...]
    names: tuple[str, ...]
    rows: np.ndarray
    columns: np.ndarray

    def __reduce__(self) -> tuple[Any, ...]:
        parts = tuple(matrix.portable(columns) for matrix, columns in self.parts)
        return type(self), (parts, self.names, self.rows, self.columns)

    def counts(self) -> tuple[np.ndarray, np.ndarray]:
        """Return methylated and total counts as int32. NaN is taken for 0 where nothing was observed."""
        return self._checked(self._read(0), self._read(1))

    def sparse_counts(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        """Return the same as sparse arrays. Both store exactly the observed entries, in the same order."""
        methylated, total = (self._read_sparse(i) for i in range(2))
        if np.array_equal(methylated.indptr, total.indptr) and np.array_equal(methylated.indices, total.indices):
            entries, values = total, (methylated.data, total.data)
        else:
            entries = (_ones(methylated) + _ones(total)).tocsr()
            values = tuple(layer[entries.tocoo().coords].ravel() for layer in (methylated, total))
        counts = self._checked(*values, entries)
        indices, pointers = entries.indices, entries.indptr
        if not counts[1].all():
            observed = np.flatnonzero(counts[1])
            counts = counts[0][observed], counts[1][observed]
            indices, pointers = indices[observed], np.searchsorted(observed, pointers)
        methylated, total = (sparse.csr_array((layer, indices, pointers), shape=entries.shape) for layer in counts)
        return methylated, total

    def _checked(
        self, methylated: np.ndarray, total: np.ndarray, entries: sparse.csr_array | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Check dense counts, or the values at the stored `entries` of a sparse array."""
        refuse = partial(self._refuse, entries=entries)
        if total.dtype.kind == "f":
            total[np.isnan(total)] = 0
        if methylated.dtype.kind == "f":
            methylated[np.isnan(methylated) & (total == 0)] = 0
        for name, values in zip(self.names, (methylated, total), strict=True):
            if values.dtype.kind == "f":
                refuse(values != np.floor(values), name, values, "counts must be whole numbers")
            if values.min(initial=0) < 0 or values.max(initial=0) > MAX_COUNT:
                refuse((values < 0) | (values > MAX_COUNT), name, values, f"counts run from 0 to {MAX_COUNT:,}")
        refuse(methylated > total, self.names[0], methylated, f"that is more than {self.names[1]} has there")
        return methylated.astype(np.int32, copy=False), total.astype(np.int32, copy=False)

    def levels(self) -> np.ndarray:
        """Return levels as float64, with NaN for not observed."""
        if len(self.parts) == 2:
            methylated, total = self.counts()
            return np.divide(methylated, total, out=np.full(total.shape, np.nan), where=total > 0)
        levels = self._read(0).astype(np.float64, copy=False)
        mend = "levels run from 0 to 1, with NaN for not observed. Divide percentages by 100, and do not normalise"
        self._refuse((levels < 0) | (levels > 1), self.names[0], levels, mend)
        return levels

    def _read(self, i: int) -> np.ndarray:
        matrix, columns = self.parts[i]
        values = matrix.read(columns)
        return values if np.array_equal(self.rows, np.arange(values.shape[1])) else values.take(self.rows, axis=1)

    def _read_sparse(self, i: int) -> sparse.csr_array:
        matrix, columns = self.parts[i]
        values = matrix.read_sparse(columns)
        values = values if np.array_equal(self.rows, np.arange(values.shape[1])) else values[:, self.rows]
        values.sum_duplicates()
        return values

    def _refuse(
        self, bad: np.ndarray, name: str, values: np.ndarray, problem: str, entries: sparse.csr_array | None = None
    ) -> None:
        if bad.any():
            at = bad.argmax()
            i, j = np.unravel_index(at, bad.shape) if entries is None else (axis[at] for axis in entries.tocoo().coords)
            raise _BadEntryError(name, int(self.rows[j]), int(self.columns[i]), f"{values.flat[at]:g}", problem)


def _ones(values: sparse.csr_array) -> sparse.csr_array:
    return sparse.csr_array((np.ones(values.nnz, bool), values.indices, values.indptr), shape=values.shape)


def open_source(
    adata: AnnData,
    rows: np.ndarray,
    runner: Runner,
    *,
    methylated_layer: str = METHYLATED,
    total_layer: str = TOTAL,
    allow_levels: bool = False,
    scratch: StrPath | None = None,
    in_order: bool = False,
) -> AbstractContextManager[Source]:
    """Open the counts of the observations at `rows` or, if allowed and there are none, the levels in `X`.

    Lazy layers are transposed into a folder under `scratch`, which is removed on leaving the context. For a caller that
    reads neighbouring features `in_order`, those that are stored by columns need no such copy.
    """
    inputs = find_inputs(adata, methylated_layer, total_layer, allow_levels=allow_levels)
    return open_inputs(adata, inputs, rows, runner, scratch=scratch, in_order=in_order)


@contextmanager
def open_inputs(
    adata: AnnData,
    inputs: dict[str, Any],
    rows: np.ndarray,
    runner: Runner,
    *,
    scratch: StrPath | None = None,
    in_order: bool = False,
) -> Iterator[Source]:
    """Open any matrices of `adata`, given by the names that messages use for them, as `open_source` does."""
    with ExitStack() as stack:
        matrices: list[Matrix] = []
        for name, values in inputs.items():
            if in_order and is_lazy(values) and is_by_columns(values):
                matrices.append(ColumnMatrix(values))
            elif is_lazy(values):
                matrices.append(ScratchMatrix.transpose(values, stack.enter_context(_scratch(scratch)), runner, name))
            else:
                matrices.append(MemoryMatrix(values))
        try:
            yield Source(tuple(matrices), tuple(inputs), rows, all(map(is_sparse, inputs.values())))
        except _BadEntryError as error:
            name, row, column, value, problem = error.args
            place = f"{adata.obs_names[row]!r} and feature {adata.var_names[column]!r}"
            raise ValueError(f"{name} holds {value} for {place}: {problem}.") from None


def find_inputs(adata: AnnData, methylated_layer: str, total_layer: str, *, allow_levels: bool) -> dict[str, Any]:
    """Return the matrices that a model reads, by the names that messages use for them."""
    if methylated_layer == total_layer:
        raise ValueError(f"methylated_layer and total_layer both name {total_layer!r}.")
    if has_counts(adata, methylated_layer, total_layer):
        return {f"layers[{name!r}]": adata.layers[name] for name in (methylated_layer, total_layer)}
    if not allow_levels or adata.X is None:
        raise _no_layer(adata, [methylated_layer, total_layer])
    if counts := _counts_behind_filled_levels(adata):
        raise ValueError(
            f"X has values where the layers {listing(counts)} have no reads, so it would give wrong results. Name the "
            "layers of methylated and of all reads with methylated_layer and total_layer (--methylated-layer and "
            "--total-layer), or set X to NaN where nothing was observed."
        )
    if is_sparse(adata.X) or hasattr(adata.X, "to_memory"):
        raise ValueError(
            "X is sparse and there are no count layers, so a level of 0 cannot be told from a missing value. "
            "Add count layers, or make X dense with NaN for not observed."
        )
    return {"X": adata.X}


def _counts_behind_filled_levels(adata: AnnData) -> list[str]:
    """Return the layers that look like counts, whatever their names, if `X` is filled in where they are all 0."""

    def sample(values: Any) -> np.ndarray:
        part = values[: _SAMPLE[0], :: max(1, adata.n_vars // _SAMPLE[1])]
        part = part.compute() if is_lazy(part) else part
        return np.asarray(part.toarray() if sparse.issparse(part) else part, dtype=float)

    layers = {name: np.nan_to_num(sample(values)) for name, values in adata.layers.items() if name is not None}
    counts = {name: part for name, part in layers.items() if part.any() and (part == np.abs(np.floor(part))).all()}
    if not counts:
        return []
    levels, unobserved = sample(adata.X), sum(counts.values()) == 0
    # One layer alone may count methylated reads only. Then a level of 0 beside it is real, if X has a way to say NaN.
    is_filled = ~np.isnan(levels[unobserved]) if len(counts) > 1 else unobserved & ~np.isnan(levels).any()
    return list(counts) if is_filled.any() else []


@contextmanager
def _scratch(parent: StrPath | None) -> Iterator[Path]:
    parent = parent or os.environ.get("SCMIST_SCRATCH") or tempfile.gettempdir()
    Path(parent).mkdir(parents=True, exist_ok=True)
    with temporary_folder(Path(parent), "scmist-") as folder:
        yield folder / "tiles"
