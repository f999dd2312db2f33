"""The numbers behind `pl.locus`."""

from __future__ import annotations

import pandas as pd

from .._core.access import Data, modality_of
from .._core.checks import check_integer
from .._core.docs import shared_arguments
from .._core.files import StrPath
from .._core.results import find_result
from .._dmcfb.stored import DmcfbFit
from .._scan.stored import StoredScan
from ..io import read_regions
from ._cohort_locus import CohortLocus, cohort_locus
from ._contrasts import check_alpha
from ._scan_locus import ScanLocus, scan_locus
from ._window import Place, Window


@shared_arguments
def locus(
    adata: Data,
    region: Place,
    *,
    padding: int = 0,
    annotation: StrPath | pd.DataFrame | None = None,
    alpha: float = 0.05,
    max_bins: int | None = None,
    key: str | None = None,
    modality: str | None = None,
) -> CohortLocus | ScanLocus:
    """Return the levels, calls and features in one window, as :func:`scmist.pl.locus` draws them.

    Parameters
    ----------
    adata
        An object with a result of :func:`scmist.tl.dmcfb` or :func:`scmist.tl.scan`.
    region
        ``"chr8:11,345,000-11,360,000"``, the same as a tuple, a row of :func:`dmr_table`, or the name or gene symbol
        of a feature of `annotation`. It may hold up to 250,000 sites.
    padding
        Base pairs to add on each side.
    annotation
        Features such as genes: anything that :func:`scmist.io.read_regions` takes or returns.
    alpha
        DMCFB's bands and intervals hold 1 − `alpha` of the posterior.
    max_bins
        Pool a window of more sites than this into at most this many bins.
    key
        The `key_added` of the result. By default ``"dmcfb"``, ``"scan"``, or else the only one.

    Returns
    -------
    An object with the window's ``chrom``, ``start``, ``end`` and ``features``. For DMCFB it also has the tables
    ``points``, ``curves`` and ``calls``. For a scan it has the table ``regions``, and tiles of similar cells by
    neighbouring sites: their ``level`` and ``n_calls``, the table of their ``rows``, and their columns' ``edges``.
    """
    check_alpha(alpha)
    padding = check_integer("padding", padding, 0)
    max_bins = None if max_bins is None else check_integer("max_bins", max_bins, 1)
    met = modality_of(adata, modality)
    key, tool = find_result(met, key, "dmcfb", "scan")
    window = Window.at(region, padding, None if annotation is None else read_regions(annotation))
    if tool == "scan":
        return scan_locus(StoredScan.of(adata, modality, key), window, max_bins)
    return cohort_locus(DmcfbFit.of(adata, modality, key), window, alpha, max_bins)
