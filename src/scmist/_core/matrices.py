"""Read some columns of a matrix, wherever it lives."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from .runner import Runner

TILE_ENTRIES = 2**24
KEPT_CHUNKS = 3


class Matrix(Protocol):
    """A matrix of observations by features that hands out features."""

    def read(self, columns: np.ndarray) -> np.ndarray:
        """Return the features at `columns`, densely, one per row."""

    def read_sparse(self, columns: np.ndarray) -> sparse.csr_array:
        """Return the same without the zeros, at a cost that follows the stored entries."""

    def portable(self, columns: np.ndarray) -> tuple[Matrix, np.ndarray]:
        """Return the least that another process needs to read `columns`, and their positions in it."""


def _as_index(columns: np.ndarray) -> slice | np.ndarray:
    """Use a slice for consecutive positions, since it is several times faster."""
    consecutive = len(columns) > 0 and (np.diff(columns) == 1).all()
    return slice(int(columns[0]), int(columns[-1]) + 1) if consecutive else columns


def _transposed(values: np.ndarray) -> np.ndarray:
    """Copy a band of rows at a time, which stays in the processor's cache and is several times faster."""
    out = np.empty(values.shape[::-1], dtype=values.dtype)
    height = max(128, 2**14 // max(1, values.shape[1]))
    for start in range(0, len(values), height):
        out[:, start : start + height] = values[start : start + height].T
    return out


def _as_csc(values: Any) -> sparse.csc_array:
    if values.format != "csr" or values.nnz < TILE_ENTRIES or not values.has_sorted_indices:
        return sparse.csc_array(values)
    from .transposition import by_columns  # Small matrices don't repay loading numba.

    return by_columns(values)


class MemoryMatrix:
    """A dense or sparse matrix in memory."""

    def __init__(self, values: Any) -> None:
        self.values: Any = _as_csc(values) if sparse.issparse(values) else np.asarray(values)

    def read(self, columns: np.ndarray) -> np.ndarray:
        part = self.values[:, _as_index(columns)]
        return part.T.toarray() if sparse.issparse(part) else _transposed(part)

    def read_sparse(self, columns: np.ndarray) -> sparse.csr_array:
        index, values = _as_index(columns), self.values
        if not (sparse.issparse(values) and isinstance(index, slice)):
            return sparse.csr_array(values[:, index].T)
        # Several times faster than scipy's slicing, which tests the row of every entry.
        pointers = values.indptr[index.start : index.stop + 1]
        entries = slice(pointers[0], pointers[-1])
        parts = values.data[entries], values.indices[entries], pointers - pointers[0]
        return sparse.csr_array(parts, shape=(len(columns), values.shape[0]), copy=True)

    def portable(self, columns: np.ndarray) -> tuple[Matrix, np.ndarray]:
        return MemoryMatrix(self.values[:, columns]), np.arange(len(columns))


class ColumnMatrix:
    """A lazy sparse matrix that is stored by columns, so that neighbouring features can be read where they lie."""

    def __init__(self, values: Any) -> None:
        self.values = values
        self._edges = np.cumsum([0, *values.chunks[1]])
        # Several blocks lie in one chunk, and threads come to them at about the same time.
        self._chunk = lru_cache(KEPT_CHUNKS)(partial(_load_chunk, values))
        self._locks = [threading.Lock() for _ in range(KEPT_CHUNKS)]

    def __reduce__(self) -> tuple[Any, ...]:
        return ColumnMatrix, (self.values,)

    def read(self, columns: np.ndarray) -> np.ndarray:
        return self.read_sparse(columns).toarray()

    def read_sparse(self, columns: np.ndarray) -> sparse.csr_array:
        def read_chunk(j: int, within: np.ndarray) -> sparse.csr_array:
            with self._locks[j % KEPT_CHUNKS]:
                chunk = self._chunk(j)
            return chunk.read_sparse(within)

        return _gathered(read_chunk, self._edges, columns)

    def portable(self, columns: np.ndarray) -> tuple[Matrix, np.ndarray]:
        return self, columns


def _load_chunk(values: Any, j: int) -> MemoryMatrix:
    import dask.local

    return MemoryMatrix(values.blocks[:, j].compute(scheduler=dask.local.get_sync))


def _gathered(
    read_chunk: Callable[[int, np.ndarray], sparse.csr_array], edges: np.ndarray, columns: np.ndarray
) -> sparse.csr_array:
    """Read features from the chunks that hold them, and put them in the order of `columns`."""
    chunk_of = np.searchsorted(edges, columns, side="right") - 1
    parts = [read_chunk(int(j), columns[chunk_of == j] - edges[j]) for j in np.unique(chunk_of)]
    features = sparse.vstack(parts, format="csr")
    return features if (np.diff(chunk_of) >= 0).all() else features[np.argsort(np.argsort(chunk_of, kind="stable"))]


@dataclass(frozen=True)
class ScratchMatrix:
    """A copy of a lazy matrix in a scratch folder, as tiles in which each feature's values lie together."""

    folder: Path
    row_edges: np.ndarray
    column_edges: np.ndarray
    dtype: np.dtype
    is_sparse: bool

    @classmethod
    def transpose(cls, values: Any, folder: Path, runner: Runner, name: str) -> ScratchMatrix:
        """Copy a Dask array in one pass, reading each of its chunks once."""
        folder.mkdir()
        values = _merge_small_chunks(values)
        chunks = values.to_delayed()
        parts = [(chunks[i, j], folder / f"{i}_{j}") for i, j in np.ndindex(chunks.shape)]
        dtypes = list(runner.map(_write_tile, parts, description=f"Transposing {name}"))
        row_edges, column_edges = (np.cumsum([0, *sizes]) for sizes in values.chunks)
        return cls(folder, row_edges, column_edges, np.result_type(*dtypes), is_sparse(values))

    def read(self, columns: np.ndarray) -> np.ndarray:
        _check_shared(self.folder)
        out = np.empty((len(columns), self.row_edges[-1]), dtype=self.dtype)
        tile_of = np.searchsorted(self.column_edges, columns, side="right") - 1
        for j in np.unique(tile_of):
            wanted = np.flatnonzero(tile_of == j)
            within, target = columns[wanted] - self.column_edges[j], _as_index(wanted)
            for i, (start, stop) in enumerate(zip(self.row_edges[:-1], self.row_edges[1:], strict=True)):
                out[target, start:stop] = self._read_tile(self.folder / f"{i}_{j}", within, stop - start)
        return out

    def read_sparse(self, columns: np.ndarray) -> sparse.csr_array:
        if not self.is_sparse:
            return sparse.csr_array(self.read(columns))
        _check_shared(self.folder)

        def read_band(j: int, within: np.ndarray) -> sparse.csr_array:
            heights = enumerate(np.diff(self.row_edges))
            tiles = [_read_sparse_tile(self.folder / f"{i}_{j}", within, n_rows) for i, n_rows in heights]
            return sparse.hstack(tiles, format="csr", dtype=self.dtype)

        return _gathered(read_band, self.column_edges, columns)

    def _read_tile(self, stem: Path, columns: np.ndarray, n_rows: int) -> np.ndarray:
        if self.is_sparse:
            return _read_sparse_tile(stem, columns, n_rows).toarray()
        return np.load(f"{stem}.values.npy", mmap_mode="r")[_as_index(columns)]

    def portable(self, columns: np.ndarray) -> tuple[Matrix, np.ndarray]:
        return self, columns


def _read_sparse_tile(stem: Path, columns: np.ndarray, n_rows: int) -> sparse.csr_array:
    values, rows, pointers = (np.load(f"{stem}.{part}.npy", mmap_mode="r") for part in ("values", "rows", "pointers"))
    lengths = pointers[columns + 1] - pointers[columns]
    starts = np.append(0, np.cumsum(lengths))
    entries = np.arange(starts[-1]) + np.repeat(pointers[columns] - starts[:-1], lengths)
    return sparse.csr_array((values[entries], rows[entries], starts), shape=(len(columns), n_rows))


def is_lazy(values: Any) -> bool:
    """Whether a matrix is a Dask array."""
    return hasattr(values, "to_delayed")


def is_sparse(values: Any) -> bool:
    """Whether a matrix, or each chunk of a lazy one, is sparse."""
    return bool(sparse.issparse(values._meta if is_lazy(values) else values))


def is_by_columns(values: Any) -> bool:
    """Whether a lazy matrix is sparse, with chunks that hold whole columns."""
    return is_sparse(values) and values.numblocks[0] == 1 and values._meta.format == "csc"


def checksum(values: Any) -> int:
    """Return a number that tells matrices apart by their values, whatever their type and layout. NaN counts as 0."""
    rng = np.random.default_rng(0)
    row_weights, column_weights = (rng.integers(2**64, size=size, dtype=np.uint64) | 1 for size in values.shape)
    # Integers wrap around exactly, so the order of the tiles does not matter.
    parts = (int(row_weights[rows] @ (_bits(tile) @ column_weights[columns])) for rows, columns, tile in _tiles(values))
    return sum(parts) % 2**64


def _bits(tile: Any) -> Any:
    if sparse.issparse(tile):
        return type(tile)((_bits(tile.data), tile.indices, tile.indptr), shape=tile.shape)
    return np.nan_to_num(np.asarray(tile, dtype=np.float32)).view(np.uint32).astype(np.uint64)


def _tiles(values: Any) -> Iterator[tuple[slice, slice, Any]]:
    """Yield the rows, columns and values of each part of a matrix, cut the way that it is cheapest to read."""
    if is_lazy(values):
        values = _merge_small_chunks(values)
        row_edges, column_edges = (np.cumsum([0, *sizes]) for sizes in values.chunks)
        for (i, j), chunk in np.ndenumerate(values.to_delayed()):
            yield slice(*row_edges[i : i + 2]), slice(*column_edges[j : j + 2]), chunk.compute(scheduler="sync")
        return
    by_column = getattr(values, "format", None) == "csc"
    length = values.shape[by_column]
    n_entries = values.nnz if sparse.issparse(values) else values.shape[0] * values.shape[1]
    step = max(1, TILE_ENTRIES * length // max(1, n_entries))
    for start in range(0, length, step):
        band = slice(start, start + step)
        rows, columns = (slice(None), band) if by_column else (band, slice(None))
        yield rows, columns, values[rows, columns]


def _merge_small_chunks(values: Any) -> Any:
    """Join neighbouring chunks, first down the rows, so that a block of features opens few files."""
    heights = _merged(values.chunks[0], TILE_ENTRIES // max(values.chunks[1]))
    return values.rechunk((heights, _merged(values.chunks[1], TILE_ENTRIES // max(heights))), method="tasks")


def _merged(sizes: tuple[int, ...], limit: int) -> tuple[int, ...]:
    merged = [0]
    for size in sizes:
        if merged[-1] and size and merged[-1] + size > limit:
            merged.append(0)
        merged[-1] += size
    return tuple(merged)


def _write_tile(tile: tuple[Any, Path]) -> np.dtype:
    import dask.local

    chunk, stem = tile
    _check_shared(stem.parent)
    values = chunk.compute(scheduler=dask.local.get_sync)
    if sparse.issparse(values):
        values = sparse.csc_array(values)
        values.sum_duplicates()
        np.save(f"{stem}.pointers.npy", values.indptr)
        np.save(f"{stem}.rows.npy", _narrowed(values.indices))
        values = _narrowed(values.data)
    else:
        values = _transposed(_narrowed(np.asarray(values)))
    np.save(f"{stem}.values.npy", values)
    return values.dtype


def _narrowed(values: np.ndarray) -> np.ndarray:
    """Return counts in the smallest type that holds them, and anything else as it is."""
    if values.size == 0 or not 0 <= values.min() <= values.max() < 2**32:
        return values
    narrow = values.astype(np.min_scalar_type(int(values.max())))
    return narrow if values.dtype.kind != "f" or np.array_equal(narrow, values) else values


def _check_shared(folder: Path) -> None:
    if not folder.is_dir():
        raise FileNotFoundError(
            f"A worker cannot see the scratch folder {folder}. Pass scratch= with a folder that all workers share."
        )
