"""Write the tested pairs as a table."""

from __future__ import annotations

import numpy as np
import pandas as pd

from .._stats.multiplicity import qvalues, two_sided
from .design import Pairs

TOOL = "link"
OF_THE_GENE = ["gene_start", "gene_end", "gene_strand"]
"""Columns for `get.link`, since the places of genes may have come from a file."""


def pair_table(
    pairs: Pairs, tests: pd.DataFrame, features: pd.Index, genes: pd.Index, symbols: np.ndarray
) -> pd.DataFrame:
    """Return a row for each pair that could be tested. `features`, `genes` and `symbols` go by position in `var`."""
    kept = tests["z"].notna().to_numpy()
    feature, partner, tests = pairs.feature[kept], pairs.partner[kept], tests[kept]
    pvalue = two_sided(tests["z"].to_numpy())

    def labels(names: np.ndarray, rows: np.ndarray) -> pd.Categorical:
        return pd.Categorical(np.asarray(names, dtype=object))[rows].remove_unused_categories()

    columns = {
        "feature": labels(features[pairs.features.index], feature),
        "gene": labels(genes[pairs.partners.index], partner),
        **({"gene_symbol": labels(symbols[pairs.partners.index], partner)} if (symbols != genes).any() else {}),
        "distance": pairs.distances(feature, partner),
        "n_cells": tests["n_cells"].to_numpy(np.int32),
        "correlation": tests["correlation"].to_numpy(),
        "pvalue": pvalue,
        "qvalue": qvalues(pvalue),
        **{f"gene_{side}": pairs.partners[side].to_numpy(np.int32)[partner] for side in ("start", "end")},
        "gene_strand": labels(pairs.partners["strand"], partner),
    }
    return pd.DataFrame(columns)
