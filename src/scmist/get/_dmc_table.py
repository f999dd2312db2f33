"""Each contrast at each CpG."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pandas as pd

from .._core.access import Data, Mask, mask_of
from .._core.checks import check_fraction
from .._core.docs import shared_arguments
from .._core.results import signed_contrasts
from .._dmcfb.stored import DmcfbFit
from ._contrasts import Contrast, check_alpha


@shared_arguments
def dmc_table(
    adata: Data,
    *,
    contrast: str | Iterable[str] | None = None,
    alpha: float = 0.05,
    max_qvalue: float | None = None,
    min_difference: float = 0.0,
    mask_var: Mask = None,
    key: str = "dmcfb",
    modality: str | None = None,
) -> pd.DataFrame:
    """Return the result of :func:`scmist.tl.dmcfb`, with one row for each site and contrast.

    Parameters
    ----------
    adata
        The fitted object. Its sites may have been subset or reordered.
    contrast
        One or more labels such as ``"case vs control"``, in either order. By default all.
    alpha
        Intervals hold 1 − `alpha` of the approximate posterior. It may be as small as the paper's 1e-8.
    max_qvalue
        Keep only rows with a q-value of at most this.
    min_difference
        Keep only rows whose difference is at least this large, in either direction.
    mask_var
        The sites to report: booleans, or the name of a column of them.
    key
        The `key_added` of the fit.

    Returns
    -------
    A table indexed by site, contrast after contrast and otherwise in the order of `var`.

    ``chrom``, ``start``, ``end``, ``contrast``
        The site, and the label: ``"<group> vs <reference>"``, or the name of a continuous term.
    ``level``, ``reference_level``, ``difference``, ``lower``, ``upper``
        Both groups' levels at average covariates, the first less the second, and its interval. For a continuous term
        the levels are at a high and a low value, and the difference is per unit of the column. A side of several
        groups has their weighted mean. For an interaction, ``level`` is that of its last combination, and
        ``reference_level`` what that would be without the interaction, kept within 0 to 1.
    ``effect``, ``reference_effect``
        For an interaction, the two changes or slopes that it compares. ``difference`` is the first less the second.
    ``direction``
        ``"hyper"`` where the group lies above the reference, and ``"hypo"`` where below.
    ``credible``
        The paper's call: the site was tested, and the interval excludes 0. It is not adjusted for multiple testing.
    ``z``, ``pvalue``, ``qvalue``
        The contrast's test. Q-values refer to all sites at which this contrast was tested.
    ``status``
        ``"ok"``, ``"not selected"``, or ``"imputed"`` where too few samples have reads and nothing was tested.
    ``raw_level``, ``n_reads``, ``n_samples``, and the same after ``reference_``
        Each side's evidence: the methylated share of a group's reads before any correction, the reads, and the samples
        with any. An interaction has ``raw_effect`` too. The sides of a continuous term are the samples nearer to its
        high and to its low value. Fits of scmist 0.2 and earlier lack these columns.
    """
    check_alpha(alpha)
    check_fraction("min_difference", min_difference)
    fit = DmcfbFit.of(adata, modality, key)
    selected = mask_of(adata, modality, mask_var, "var")
    tables = []
    for c, sign, label in signed_contrasts(fit.contrasts, contrast):
        wanted, everywhere = selected, Contrast(fit, c)
        if max_qvalue is not None:
            wanted = wanted & (everywhere.qvalue() <= check_fraction("max_qvalue", max_qvalue))
        if min_difference:
            wanted = wanted & (np.abs(everywhere.difference()) >= min_difference)
        tables.append(Contrast(fit, c, np.flatnonzero(wanted), sign, label).table(alpha))
    table = pd.concat(tables).astype({"contrast": "category"})
    table.attrs = fit.notes
    return table
