"""Results in the order of the genome."""

from __future__ import annotations

import numpy as np
import pandas as pd

from .._core.access import Data
from .._core.columns import labels_of
from .._core.docs import shared_arguments
from .._genome.coordinates import chromosome_rank
from ._tests import read_tests

SPACING = 0.005
"""The share of the axis between two chromosomes, unless there are many."""


@shared_arguments
def genome(
    adata: Data, *, contrast: str | None = None, key: str | None = None, modality: str | None = None
) -> pd.DataFrame:
    """Return a result's tests along the genome, with the chromosomes laid end to end.

    Parameters
    ----------
    adata
        Data with a result of :func:`scmist.tl.mist`, :func:`scmist.tl.scan`, :func:`scmist.tl.markers`,
        :func:`scmist.tl.dmcfb` or :func:`scmist.tl.dmrs`.
    contrast
        A label such as ``"case vs control"``. By default the test of any difference or, in a scan, all contrasts.
    key
        The `key_added` of the result, such as ``"dmrs"``. See :doc:`/results` for the default.

    Returns
    -------
    ``chrom``, ``start``, ``end``, ``pvalue`` and ``qvalue`` for each tested feature, site or candidate region that has
    a location, and ``difference`` if the test has a direction. ``position`` is its middle on one axis, on which each
    chromosome runs from its first test to its last. With one chromosome, it is the coordinate itself.
    """
    tests = read_tests(adata, modality, key, contrast)
    if not {"chrom", "start"} <= set(tests.columns) or tests[["chrom", "start"]].isna().any(axis=1).all():
        raise KeyError("The tested features have no location. Add var['chrom'] and var['start'].")
    tests = tests.assign(start=pd.to_numeric(tests["start"], errors="coerce")).dropna(subset=["chrom", "start"])
    start = tests["start"].to_numpy(dtype=float)
    end = pd.to_numeric(tests.get("end", tests["start"] + 1), errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    chrom, middle = labels_of(tests["chrom"]), (start + np.fmax(end, start + 1)) / 2
    chrom = chrom.reorder_categories(sorted(chrom.categories, key=chromosome_rank))
    first, last = pd.Series(middle).groupby(chrom.codes).agg(["min", "max"]).to_numpy().T
    widths = last - first + max((last - first).sum(), 1) * min(SPACING, 0.15 / len(first))
    position = middle + (np.cumsum(widths) - widths - first + first[0])[chrom.codes]
    return tests.assign(chrom=chrom, position=position).iloc[np.argsort(position, kind="stable")]
