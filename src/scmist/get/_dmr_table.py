"""Differentially methylated regions."""

from __future__ import annotations

from collections.abc import Iterable

import pandas as pd

from .._core.access import Data
from .._core.docs import shared_arguments
from .._genome.stored import StoredRegions


@shared_arguments
def dmr_table(
    adata: Data,
    *,
    contrast: str | Iterable[str] | None = None,
    max_qvalue: float | None = None,
    min_difference: float = 0.0,
    key: str | None = None,
    modality: str | None = None,
) -> pd.DataFrame:
    """Return the regions of :func:`scmist.tl.dmrs` or :func:`scmist.tl.scan`, the most significant first.

    Parameters
    ----------
    adata
        The object that holds the regions.
    contrast
        One or more labels such as ``"case vs control"``, or ``"control vs case"`` for the same with the sign
        turned. By default all. Among more than two groups, DMCFB's ``"any"`` is the test of any difference.
    max_qvalue
        Keep only regions with a q-value of at most this. By default all candidates are listed, significant or not.
    min_difference
        Keep only regions whose difference is at least this large, in either direction.
    key
        The `key_added` of the regions. By default ``"dmrs"``, or else the only one.

    Returns
    -------
    One row for each region and contrast.

    ``chrom``, ``start``, ``end``, ``contrast``, ``n_sites``
        The region, the label ``"<group> vs <reference>"`` or the name of what it follows, and its tested CpGs.
    ``difference``, ``direction``
        The group's level less the reference's, and ``"hyper"`` or ``"hypo"``. For a continuous term it is per unit,
        and for an interaction a difference of differences. Along pseudotime it is the gap between the highest and the
        lowest fifth of the cells, negative for a loss or a dip. For a variable region it is the standard deviation of
        the cells, which has no direction.
    ``level``, ``reference_level``, ``lower``, ``upper``
        From DMCFB, both sides' mean levels over the region, and a 95% interval for the difference. It allows for
        smoothing, and not for the search. An interaction has ``effect`` and ``reference_effect`` too, as in
        :func:`dmc_table`.
    ``raw_level``, ``n_reads``, ``n_samples``, and the same after ``reference_``
        From DMCFB, each side's evidence as in :func:`dmc_table`, over the tested sites. A group's samples are counted
        at the site that most of them cover.
    ``n_cells``, ``mean_level``
        From a scan, the cells that cover the region and the mean of their calls.
    ``score``, ``pvalue``, ``qvalue``
        The signed strength of the region, and its test. DMCFB's score is the summed excess of z-scores over the
        threshold, divided by the root of ``n_sites``, or the mean z-score of a given region.
        A scan's is the root of twice its log Bayes factor. A search's p-value counts the null regions that are as
        strong, so all regions above the best of those share the least p-value, and are ranked by their scores.
    ``z``
        The p-value as a z-score with the sign of ``difference``, with ties broken by the score. It is never missing or
        infinite. decoupler needs one for each gene: see :doc:`/enrichment`.
    ``specific``
        From a scan of groups against the rest, whether the q-value is at most 0.05 and the group also differs, one
        way, from each other group.
    ``strongest``
        For ``"any"``, the contrast that the row describes.
    ``name``
        For given regions, their names.
    ``features``
        With an annotation, the features that overlap the region.
    """
    return StoredRegions.find(adata, modality, key).ranked(contrast, max_qvalue, min_difference)
