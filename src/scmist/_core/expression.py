"""Raw RNA counts with their size factors, handed out in blocks as methylated and total counts are."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .counts import Block, Source
from .matrices import MemoryMatrix, is_lazy
from .text import listing

BLOCK_ENTRIES = 2**22
"""The size of a block that is only summed."""
NOT_RAW = (
    "expression must be raw counts, which are whole numbers from 0. Name the layer that has them with layer=, "
    "such as layer='counts', and do not normalise, log or scale it. For accessibility, name its two layers of counts "
    "with methylated_layer and total_layer"
)


@dataclass(frozen=True)
class Genes(Source):
    """A matrix of RNA counts and, once `sized`, a second that holds each cell's size factor."""

    def block(self, columns: np.ndarray) -> GeneBlock:
        return GeneBlock(**vars(super().block(columns)))

    def sized(self, sizes: np.ndarray, shape: tuple[int, int]) -> Genes:
        """Add the size factors of the cells at `rows`. They repeat for every gene, without a copy."""
        by_cell = np.zeros((shape[0], 1))
        by_cell[self.rows, 0] = sizes / sizes[sizes > 0].mean()
        return replace(self, matrices=(*self.matrices, MemoryMatrix(np.broadcast_to(by_cell, shape))))


@dataclass(frozen=True)
class GeneBlock(Block):
    """Some genes."""

    def molecules(self) -> sparse.csr_array:
        """Return the checked counts."""
        values = self._read_sparse(0)
        is_count = np.isfinite(values.data) & (values.data >= 0) & (values.data == np.floor(values.data))
        self._refuse(~is_count, self.names[0], values.data, NOT_RAW, values)
        return values.astype(np.float64)

    def counts(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the counts and the size factors. A cell whose factor is 0 is not observed."""
        return self.molecules().toarray(), self._read(1)


def expression_input(rna: AnnData, layer: str | None, name: str) -> dict[str, Any]:
    """Return the matrix of counts, by the name that messages use for it."""
    layers = [each for each in rna.layers if each is not None]
    if (rna.X is None) if layer is None else (layer not in layers):
        raise KeyError(
            f"Modality {name!r} has no {'X' if layer is None else f'layer {layer!r}'}. Name one of its layers, "
            f"which are: {listing(layers) or 'none'}."
        )
    values = rna.X if layer is None else rna.layers[layer]
    is_backed = hasattr(values, "to_memory") and not is_lazy(values)
    return {f"{name}.X" if layer is None else f"{name}.layers[{layer!r}]": values.to_memory() if is_backed else values}


def given_sizes(values: pd.Series) -> np.ndarray:
    """Return the size factors in a user's column."""
    sizes = pd.to_numeric(values, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    if (bad := ~(np.isfinite(sizes) & (sizes >= 0))).any() or not sizes.any():
        raise ValueError(
            f"obs[{values.name!r}] must hold positive size factors, such as total counts, and not their logs. It has "
            f"{values.iloc[bad.argmax()]} for {values.index[bad.argmax()]!r}."
        )
    return sizes
