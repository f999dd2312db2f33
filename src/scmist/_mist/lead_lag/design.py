"""Match another modality's features and cells to those of a fit."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._core.access import column_of, feature_labels
from ..._core.log import logger
from ..._core.partners import look_up, rows_in
from ..._core.text import listing
from ..design import Design
from ..model.layout import Cells
from ..model.plan import groups_overlap
from ..stored import MistFit

Pairs: TypeAlias = "str | Mapping[str, str] | pd.Series | pd.DataFrame | None"


def find_pairs(met: AnnData, other: AnnData, pairs: Pairs, gene_symbols: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions of paired features in methylation and in the other modality, sorted by the first."""
    if not (met.var_names.is_unique and other.var_names.is_unique):
        raise ValueError("Feature names repeat. Call var_names_make_unique() on each modality, and fit again.")
    if pairs is None:
        features, wanted, partners = np.arange(met.n_vars), met.var_names, namesakes(met, other, gene_symbols)
    else:
        (named, wanted), (symbols, other_symbols) = _as_names(met, pairs), _symbols(met, other, gene_symbols)
        features, partners = look_up(named, met.var_names, symbols), look_up(wanted, other.var_names, other_symbols)
        if (features < 0).all() and len(named):
            raise ValueError(f"pairs must name methylation features first, and {listing(named, 3)} are none of them.")
    found = (features >= 0) & (partners >= 0)
    if not found.any():
        raise ValueError(
            f"No feature has a partner: {listing(wanted, 3) or 'none'} were sought among names such as "
            f"{listing(other.var_names, 3)}. Pass pairs= with a column of var that names each feature's gene, or "
            "gene_symbols= with the column of symbols."
        )
    if pairs is not None and not found.all():
        logger.warning("Leaving out %s pairs with a name that is unknown or ambiguous.", f"{(~found).sum():,}")
    features, partners = np.unique([features[found], partners[found]], axis=1)
    return features, partners


def namesakes(met: AnnData, other: AnnData, gene_symbols: str | None) -> np.ndarray:
    """Return the position in the other modality of each feature's name or else symbol, or -1."""
    symbols, other_symbols = _symbols(met, other, gene_symbols)
    by_name, by_symbol = (look_up(own, other.var_names, other_symbols) for own in (met.var_names, symbols))
    return np.where(by_name < 0, by_symbol, by_name)


def _symbols(met: AnnData, other: AnnData, column: str | None) -> list[pd.Index]:
    if column is not None and column not in met.var.columns and column not in other.var.columns:
        raise KeyError(f"Neither modality's var has a column {column!r}.")
    return [pd.Index(feature_labels(each, column if column in each.var.columns else None)) for each in (met, other)]


def _as_names(met: AnnData, pairs: Any) -> tuple[pd.Index, pd.Index]:
    """Return the two sides of the pairs that a user gives."""
    if isinstance(pairs, str):
        if pairs not in met.var.columns:
            raise KeyError(f"var has no column {pairs!r} to take pairs from. It has {listing(met.var.columns, 10)}.")
        pairs = column_of(met.var, pairs)
    if isinstance(pairs, Mapping | pd.Series):
        pairs = pd.Series(pairs, dtype=object).explode().to_frame()
    if isinstance(pairs, pd.DataFrame) and {"feature", "gene"} <= set(pairs.columns):
        pairs = pairs[["feature", "gene"]]
    if not isinstance(pairs, pd.DataFrame) or pairs.shape[1] not in (1, 2):
        raise ValueError(
            "pairs must be the name of a column of var, a mapping from features to their partners, a result of "
            "get.link_table, or a table of two columns: the methylation features, and then their partners."
        )
    sides = (pairs.index, pairs.iloc[:, 0]) if pairs.shape[1] == 1 else (pairs.iloc[:, 0], pairs.iloc[:, 1])
    table = pd.DataFrame({side: np.asarray(names, dtype=object) for side, names in enumerate(sides)}).dropna()
    table = table[table[1] != ""].astype(str)
    # As tl.scan lists the genes that a region overlaps.
    table = table.assign(partner=table[1].str.split(", ")).explode("partner")
    return pd.Index(table[0]), pd.Index(table["partner"])


def shared_cells(fit: MistFit, design: Design, cells: Cells, other: AnnData, name: str) -> tuple[np.ndarray, Cells]:
    """Return the positions in the other modality of the fit's cells that it has, and those of the `cells`."""
    rows = rows_in(other, name, fit.adata.obs_names)[design.observations.rows]
    shared = rows >= 0
    sizes = dict(zip(design.groups, cells.membership[shared].sum(axis=0), strict=True))
    if small := [group for group in fit.groups if sizes.get(group, 0) < fit.record["min_cells"]]:
        raise ValueError(
            f"Modality {name!r} shares fewer than min_cells={fit.record['min_cells']} cells with the fit"
            + (f" in {listing(small)}. Fit again without that group." if len(fit.groups) > 1 else ".")
        )
    cells = cells[shared]
    if any(len(np.unique(covered)) < 2 for covered in cells.covered) or not groups_overlap(cells):
        raise ValueError(f"The cells that modality {name!r} shares with the fit cover too little of its pseudotime.")
    if not shared.all():
        logger.warning(
            "Modality %r lacks %s of the fit's cells, and is fitted to the rest.", name, f"{(~shared).sum():,}"
        )
    return rows[shared], cells
