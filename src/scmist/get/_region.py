"""One region's level in each sample."""

from __future__ import annotations

import numpy as np
import pandas as pd

from .._core.access import Data, modality_of, obs_column
from .._core.columns import tidy_labels
from .._core.docs import shared_arguments
from .._core.files import StrPath
from .._core.results import find_result
from .._dmcfb.stored import DmcfbFit
from ..io import read_regions
from ._window import Place, Window, read_window


@shared_arguments
def region(
    adata: Data,
    region: Place,
    *,
    by: str | None = None,
    annotation: StrPath | pd.DataFrame | None = None,
    key: str | None = None,
    modality: str | None = None,
) -> pd.DataFrame:
    """Return each sample's reads and raw level in one region, as :func:`scmist.pl.region` draws them.

    Parameters
    ----------
    adata
        An object with a result of :func:`scmist.tl.dmcfb`.
    region
        ``"chr8:11,345,000-11,360,000"``, the same as a tuple, a row of :func:`dmr_table` or :func:`dmc_table`, or the
        name or gene symbol of a feature of `annotation`.
    by
        A column of `obs` to describe the samples by, in place of what the fit tested.
    annotation
        Features such as genes: anything that :func:`scmist.io.read_regions` takes or returns.
    key
        The `key_added` of the fit, or of its regions. By default ``"dmcfb"``, or else the only fit.

    Returns
    -------
    A row for each fitted sample, with ``methylated``, ``total`` and ``level``, which is NaN without reads. Labels that
    were tested are in ``group``, a number in ``trait``, and those of `sample_key` in ``subject``. ``attrs`` names the
    ``region``, and the columns of `obs` behind ``group`` and ``trait``.
    """
    met = modality_of(adata, modality)
    key, tool = find_result(met, key, "dmcfb", *["dmrs"] * (key is not None))
    fit = DmcfbFit.of(adata, modality, key, tool)
    fit = fit if tool == "dmcfb" else DmcfbFit.of(adata, modality, fit.record["fit_key"])
    window = Window.at(region, 0, None if annotation is None else read_regions(annotation))
    (rows, groups), record = fit.samples(), fit.record
    methylated, total = (
        counts.sum(axis=0, dtype=np.int64)
        for counts in read_window(met, rows, window.sites_of(fit.sites())[0], fit.layers)
    )
    level = np.divide(methylated, total, out=np.full(len(rows), np.nan), where=total > 0)
    table = pd.DataFrame(
        {"methylated": methylated, "total": total, "level": level}, met.obs_names[rows].rename("sample")
    )
    attrs = {"region": f"{window.chrom}:{window.start:,}-{window.end:,}"}

    def column(name: str) -> pd.Series:
        return obs_column(adata, modality, name).iloc[rows]

    if by is None:
        labels = [name for name in record.get("tested", ()) if name in record.get("categorical", ())]
        numbers = fit.tested_numbers
    else:
        is_number = pd.api.types.is_numeric_dtype(column(by)) and not pd.api.types.is_bool_dtype(column(by))
        labels, numbers = ([], [by]) if is_number else ([by], [])
    if by is None and not numbers:
        table["group"], attrs["group"] = groups, record["groupby"]
    elif labels:
        table["group"], attrs["group"] = tidy_labels(column(labels[0])), labels[0]
    if numbers:
        table["trait"], attrs["trait"] = column(numbers[0]).to_numpy(dtype=float, na_value=np.nan), numbers[0]
    if "sample_key" in record:
        table["subject"] = tidy_labels(column(record["sample_key"]))
    table.attrs = attrs | fit.notes
    return table
