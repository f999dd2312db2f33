"""Which gene a candidate counts for: the nearest of an annotation, or the one that `var` names."""

from __future__ import annotations

from typing import Protocol

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.access import NEAREST_GENE, SYMBOL, column_of, feature_labels
from .._genome.annotation import feature_names, nearest_rows
from .._genome.tables import locations_of


class Genes(Protocol):
    """Genes, and a rule that gives places theirs."""

    names: list[np.ndarray]
    """The symbol of each gene, and any other name that sets may know it by."""
    regions: pd.DataFrame | None

    def of(self, places: pd.DataFrame) -> np.ndarray:
        """Return the number of each place's gene, or -1."""


class NearestGenes:
    """The gene whose promoter a place touches, or else whose body is closest."""

    def __init__(self, genes: pd.DataFrame, promoters: pd.DataFrame) -> None:
        self.regions: pd.DataFrame | None = genes
        self.names, self._promoters = [feature_names(genes), genes.index.to_numpy(object)], promoters

    def of(self, places: pd.DataFrame) -> np.ndarray:
        return nearest_rows(locations_of(places), self.regions, self._promoters)[0]


class NamedGenes:
    """The gene in a column of `var`. A feature that is a gene, with a symbol of its own, goes by its name too."""

    regions: pd.DataFrame | None = None

    def __init__(self, adata: AnnData, gene_symbols: str | None) -> None:
        labels = feature_labels(adata, gene_symbols)
        ids = adata.var_names.to_numpy(object)
        if gene_symbols is not None or (NEAREST_GENE in adata.var.columns and SYMBOL not in adata.var.columns):
            own = column_of(adata.var, gene_symbols or NEAREST_GENE).to_numpy(dtype=object, na_value="")
            labels[own == ""] = None
            if gene_symbols is None and f"{NEAREST_GENE}_id" in adata.var.columns:
                ids = column_of(adata.var, f"{NEAREST_GENE}_id").to_numpy(dtype=object, na_value="")
        self._gene, symbols = pd.factorize(labels)
        numbers, first = np.unique(self._gene, return_index=True)
        self.names = [symbols, ids[first[numbers >= 0]]]

    def of(self, places: pd.DataFrame) -> np.ndarray:
        return self._gene[places.index]
