"""Differentially methylated regions."""

from __future__ import annotations

from numbers import Real

import pandas as pd

from .._core.access import Data, modality_of
from .._core.checks import check_integer
from .._core.docs import shared_arguments
from .._core.files import StrPath
from .._core.log import keeping_warnings
from .._core.results import claim_slots
from .._dmcfb.regions import found_regions, given_regions
from .._dmcfb.stored import DmcfbFit, write_regions
from .._genome.annotation import overlapping_names
from .._genome.sites import Sites, refuse_other_genome
from ..io import read_regions


@keeping_warnings()
@shared_arguments
def dmrs(
    adata: Data,
    regions: StrPath | pd.DataFrame | None = None,
    *,
    annotation: StrPath | pd.DataFrame | None = None,
    threshold: float = 2.25,
    min_sites: int = 3,
    max_gap: int = 1000,
    key: str = "dmcfb",
    modality: str | None = None,
    key_added: str = "dmrs",
    copy: bool = False,
) -> Data | None:
    """Find regions in which the tested term has an effect, or test given ones, from a fit of :func:`dmcfb`.

    A region is a run of CpGs whose z-scores pass `threshold` in the same direction. Its q-value comes from the runs
    that z-scores without any effect would make, so it is a false discovery rate of regions that allows for the search.
    With several contrasts there is an overall test too, which ``get.dmr_table(contrast="any")`` returns.

    Parameters
    ----------
    adata
        The fitted object, with all the sites that were fitted.
    regions
        Regions to test in place of a search: anything that :func:`scmist.io.read_regions` takes or returns. Each is
        judged by its mean z-score against the same null tracks. Choose them without looking at the group differences.
    annotation
        Features, such as genes or islands, to name beside the regions that they overlap.
    threshold
        The absolute z-score that the CpGs of a found region pass.
    min_sites
        The fewest tested CpGs, or tiles, that make a found region.
    max_gap
        The most base pairs between neighbouring tested CpGs of a found region.
    key
        The `key_added` of the fit.
    key_added
        The entry of `uns` to write.

    Returns
    -------
    The copy if `copy` is set, and otherwise None.

    ``uns["dmrs"]``
        A table of all candidates, by coordinate. :func:`scmist.get.dmr_table` ranks and filters it.
    ``uns["dmrs_record"]``
        The settings, and the fit that the regions come from.

    Examples
    --------
    >>> scmist.tl.dmrs(cohort, annotation="genes.gtf.gz")  # doctest: +SKIP
    >>> scmist.tl.dmrs(cohort, promoters, key_added="promoters")  # doctest: +SKIP
    """
    if not (isinstance(threshold, Real) and 1 <= threshold <= 4):
        raise ValueError(f"threshold must be a z-score from 1 to 4, not {threshold!r}.")
    min_sites, max_gap = check_integer("min_sites", min_sites, 1), check_integer("max_gap", max_gap, 1)
    fit = DmcfbFit.of(adata, modality, key)
    claim_slots(fit.adata, key_added, "dmrs")
    sites = fit.unchanged_sites()
    features = None if annotation is None else _read_on_genome(annotation, sites, "the annotation")
    if regions is None:
        table = found_regions(fit, sites, float(threshold), min_sites, max_gap)
        settings = {"search": True, "threshold": float(threshold), "min_sites": min_sites, "max_gap": max_gap}
    else:
        table, settings = given_regions(fit, sites, _read_on_genome(regions, sites, "the regions")), {"search": False}
    if features is not None:
        table["features"] = overlapping_names(table, features)
    text = table.columns.intersection(["chrom", "name", "features"])
    table = table.astype(dict.fromkeys(text, "category")).set_axis(table.index.astype(str))
    target = adata.copy() if copy else adata
    write_regions(modality_of(target, modality), key_added, fit, table, settings)
    return target if copy else None


def _read_on_genome(source: StrPath | pd.DataFrame, sites: Sites, what: str) -> pd.DataFrame:
    regions = read_regions(source)
    refuse_other_genome(sites, regions, what)
    return regions
