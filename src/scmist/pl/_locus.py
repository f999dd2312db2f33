"""Methylation along one window of the genome."""

from __future__ import annotations

from collections.abc import Iterable

import pandas as pd
from matplotlib.axes import Axes

from .._core.access import Data
from .._core.checks import check_fraction
from .._core.docs import shared_arguments
from .._core.files import StrPath
from .._core.results import choose_contrasts, signed_contrasts
from ..get._locus import locus as get_locus
from ..get._scan_locus import ScanLocus
from ..get._window import Place
from ._cohort_locus import draw_cohort
from ._measure import Measure
from ._scan_locus import draw_scan
from ._style import colors_of

MAX_TRACKS = 6
"""With more contrasts than this, not all are shown by default."""


@shared_arguments
def locus(
    adata: Data,
    region: Place,
    *,
    padding: int = 0,
    annotation: StrPath | pd.DataFrame | None = None,
    contrast: str | Iterable[str] | None = None,
    max_qvalue: float = 0.05,
    alpha: float = 0.05,
    max_bins: int | None = 200,
    key: str | None = None,
    modality: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw methylation along a window of the genome, above the calls and a track of genes.

    For DMCFB: raw levels sized by depth, and each group's fitted levels with a band, dotted where it has no reads. A
    call is a tick in the colour of the group that is higher. For a scan: the cells' raw levels as tiles of position by
    pseudotime or group, and the called regions as bars.

    Parameters
    ----------
    adata
        An object with a result of :func:`scmist.tl.dmcfb` or :func:`scmist.tl.scan`.
    region
        ``"chr8:11,345,000-11,360,000"``, the same as a tuple, a row of :func:`scmist.get.dmr_table`, or the name or
        gene symbol of a feature of `annotation`.
    padding
        Base pairs to add on each side.
    annotation
        The features of the gene track: anything that :func:`scmist.io.read_regions` takes or returns.
    contrast
        The contrasts whose calls are shown. By default all or, of more than six, DMCFB's with the reference and a
        scan's with a call here.
    max_qvalue
        The largest q-value of a call.
    alpha
        Bands hold 1 − `alpha` of the posterior.
    max_bins
        A window of more sites than this is drawn in at most this many bins, without bands. None draws every site.
    key
        The `key_added` of the result. By default ``"dmcfb"``, ``"scan"``, or else the only one.
    ax
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    The axes.
    """
    check_fraction("max_qvalue", max_qvalue)
    window = get_locus(
        adata,
        region,
        padding=padding,
        annotation=annotation,
        alpha=alpha,
        max_bins=max_bins,
        key=key,
        modality=modality,
    )
    labels, measure = list(window.contrasts), Measure.of(adata, modality).axis
    choose = contrast is None and len(labels) > MAX_TRACKS
    if isinstance(window, ScanLocus):
        if choose:
            contrast = list(window.regions["contrast"][window.regions["qvalue"] <= max_qvalue].unique()) or labels[:1]
        return draw_scan(ax, window, signed_contrasts(labels, contrast), max_qvalue, measure)
    groups = list(window.curves["group"].cat.categories)
    shown = choose_contrasts(labels, labels[: len(groups) - 1] if choose else contrast)
    return draw_cohort(ax, window, shown, colors_of(adata, modality, window.groupby, groups), max_qvalue, measure)
