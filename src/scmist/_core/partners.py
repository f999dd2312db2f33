"""Find another modality, and its cells and features."""

import numpy as np
import pandas as pd
from anndata import AnnData

from .access import Data, align
from .text import listing


def other_modality(data: Data, modality: str, other: str, tool: str) -> AnnData:
    """Return the modality that a `tool` compares methylation with."""
    if not hasattr(data, "mod"):
        raise TypeError(f"{tool} compares two modalities. Pass mudata.MuData({{'met': adata, 'rna': rna}}).")
    if other not in (others := [name for name in data.mod if name != modality]):
        raise ValueError(f"other must name another modality ({listing(others) or 'there is none'}), not {other!r}.")
    return data.mod[other]


def rows_in(other: AnnData, name: str, cells: pd.Index) -> np.ndarray:
    """Return the position of each of the `cells` in the modality of this `name`, or -1."""
    positions = pd.Series(np.arange(other.n_obs, dtype=float), other.obs_names)
    return align(positions, cells, f"Modality {name!r}").fillna(-1).to_numpy(np.int64)


def look_up(wanted: pd.Index, names: pd.Index, symbols: pd.Index) -> np.ndarray:
    """Return the position of each name or else symbol, or -1. One that several features have names none of them."""
    by_name, by_symbol = (
        pd.Series(np.arange(len(own)), own)[~own.duplicated(keep=False)].reindex(wanted, fill_value=-1).to_numpy()
        for own in (names, symbols)
    )
    return np.where(by_name < 0, by_symbol, by_name)
