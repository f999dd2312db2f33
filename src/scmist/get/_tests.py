"""The tests of any method in one shape, for the figures that serve them all.

To add a method, write a function like those below, and list it in `READERS`.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pandas as pd

from .._core.access import Data, column_of, modality_of
from .._core.results import find_result, read_table
from .._dmcfb.contrasts import ANY
from .._dmcfb.stored import DmcfbFit
from .._genome.stored import StoredRegions
from ._dm_table import dm_table
from ._enrichment_table import enrichment_table
from ._findings import Findings
from ._marker_table import marker_table

PLACE = ["chrom", "start", "end"]
COLUMNS = [*PLACE, "difference", "pvalue", "qvalue"]


def _of_mist(data: Data, modality: str | None, key: str, contrast: str | None) -> pd.DataFrame:
    return dm_table(data, contrast=contrast, key=key, modality=modality).rename(columns={"change": "difference"})


def _of_dmcfb(data: Data, modality: str | None, key: str, contrast: str | None) -> pd.DataFrame:
    fit = DmcfbFit.of(data, modality, key)
    if len(fit.contrasts) > 1 and contrast in (None, ANY):
        tests = pd.DataFrame({name: fit.var(name).to_numpy() for name in ("pvalue", "qvalue")})
    else:
        tests = Findings(fit, None).tests(contrast or fit.contrasts[0])
    rows, var = tests.index.to_numpy(), fit.adata.var
    places = {name: column_of(var, name).array[rows] for name in PLACE if name in var.columns}
    tests = tests.assign(**places).set_axis(fit.adata.var_names[rows].rename("site"))
    tests.attrs = fit.notes
    return tests


def _of_regions(data: Data, modality: str | None, key: str, contrast: str | None) -> pd.DataFrame:
    regions = StoredRegions.of(data, modality, key)
    table = regions.ranked(contrast or regions.record.get("overall"))
    return table if "direction" in table and "strongest" not in table else table.drop(columns="difference")


def _of_markers(data: Data, modality: str | None, key: str, contrast: str | None) -> pd.DataFrame:
    return marker_table(data, contrast, key=key, modality=modality)


def _of_sets(data: Data, modality: str | None, key: str, contrast: str | None) -> pd.DataFrame:
    return enrichment_table(data, contrast=contrast, key=key, modality=modality)


def _of_pairs(data: Data, modality: str | None, key: str, contrast: str | None) -> pd.DataFrame:
    if contrast is not None:
        raise ValueError(f"The result under {key!r} has no contrasts. Leave contrast out.")
    return read_table(modality_of(data, modality), key)


READERS: dict[str, tuple[str, Callable[[Data, str | None, str, str | None], pd.DataFrame]]] = {
    "mist": ("features", _of_mist),
    "dmcfb": ("sites", _of_dmcfb),
    "scan": ("regions", _of_regions),
    "dmrs": ("regions", _of_regions),
    "markers": ("features", _of_markers),
    "enrich": ("sets", _of_sets),
    "link": ("pairs", _of_pairs),
    "lead_lag": ("pairs", _of_pairs),
}
"""For each tool, what it tests and how to read that."""
FITS = ("mist", "dmcfb", "scan", "dmrs", "markers")
"""Without a key, the first of these that has a result is taken."""


def read_tests(data: Data, modality: str | None, key: str | None, contrast: str | None) -> pd.DataFrame:
    """Return those of `COLUMNS` that a result has, for all that it tested. ``attrs["unit"]`` says what that is."""
    if not (contrast is None or isinstance(contrast, str)):
        raise TypeError(f"contrast must be one label, such as 'case vs control', not {contrast!r}.")
    key, tool = find_result(modality_of(data, modality), key, *(FITS if key is None else READERS))
    unit, read = READERS[tool]
    table = read(data, modality, key, contrast)
    if "pvalue" not in table or not np.any(tested := table["pvalue"].notna()):
        raise ValueError(f"The result under {key!r} has no tested {unit}.")
    tests = table.filter(COLUMNS)[tested]
    tests.attrs = table.attrs | {"unit": unit}
    return tests
