"""Shares of differentially methylated cytosines."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pandas as pd

from .._core.access import Data, mask_of
from .._core.checks import check_fraction
from .._core.docs import shared_arguments
from .._core.files import StrPath
from .._dmcfb.contrasts import ANY
from .._dmcfb.stored import DmcfbFit
from .._genome.sites import refuse_other_genome
from ..io import read_regions
from ._contrasts import Contrast, check_alpha

ALL = "all"


@shared_arguments
def dmc_summary(
    adata: Data,
    regions: Mapping[str, StrPath | pd.DataFrame | np.ndarray | pd.Series] | None = None,
    *,
    max_qvalue: float = 0.05,
    alpha: float | None = None,
    key: str = "dmcfb",
    modality: str | None = None,
) -> pd.DataFrame:
    """Count hyper- and hypomethylated CpGs for each contrast, as in Tables 1 and 2 of the DMCFB paper.

    Parameters
    ----------
    adata
        The fitted object.
    regions
        Named sets of sites to count in too, such as ``{"islands": "cpgi.bed", "shores": shores}``. Each is anything
        that :func:`scmist.io.read_regions` takes, or one boolean for each site. Sets may overlap.
    max_qvalue
        A CpG counts as differentially methylated if its q-value is at most this.
    alpha
        If given, the paper's rule counts instead: the 1 − `alpha` credible interval excludes 0.
    key
        The `key_added` of the fit.

    Returns
    -------
    One row for each ``set``, the first being ``"all"``, and ``contrast``. With more than two groups, the contrast
    ``"any"`` counts sites that pass the overall test or, with `alpha`, are called in some contrast.

    ``n_tested``, ``n_dmcs``, ``dmc_share``
        The tested sites, the called ones, and their share.
    ``n_hyper``, ``n_hypo``, ``hyper_share``, ``hypo_share``
        The calls in which the group lies above and below the reference, and their shares of all calls.
    """
    check_fraction("max_qvalue", max_qvalue)
    if alpha is not None:
        check_alpha(alpha)
    fit = DmcfbFit.of(adata, modality, key)
    sets = {ALL: np.ones(fit.adata.n_vars, dtype=bool)} | _members(fit, {} if regions is None else regions)
    rows: list[tuple] = []
    called_in_any = np.zeros(fit.adata.n_vars, dtype=bool)
    for c, label in enumerate(fit.contrasts):
        contrast = Contrast(fit, c)
        called = contrast.qvalue() <= max_qvalue if alpha is None else contrast.credible(alpha)
        called_in_any |= called
        flags = contrast.tested(), called, called & (contrast.difference() >= 0)
        rows += [(name, label, *(np.count_nonzero(flag & inside) for flag in flags)) for name, inside in sets.items()]
    if len(fit.contrasts) > 1:
        qvalue = fit.var("qvalue").to_numpy()
        overall = ~np.isnan(qvalue), qvalue <= max_qvalue if alpha is None else called_in_any
        rows += [(name, ANY, *(np.count_nonzero(f & inside) for f in overall), None) for name, inside in sets.items()]
    rows.sort(key=lambda row: list(sets).index(row[0]))

    table = pd.DataFrame(rows, columns=["set", "contrast", "n_tested", "n_dmcs", "n_hyper"])
    table.insert(4, "dmc_share", table["n_dmcs"] / table["n_tested"])
    table["n_hyper"] = table["n_hyper"].astype("Int64")
    table["n_hypo"] = table["n_dmcs"] - table["n_hyper"]
    for direction in ("hyper", "hypo"):
        table[f"{direction}_share"] = table[f"n_{direction}"].astype(float) / table["n_dmcs"]
    table.attrs = fit.notes
    return table


def _members(fit: DmcfbFit, sets: Mapping[str, object]) -> dict[str, np.ndarray]:
    """Return, for each set, whether each feature lies in it."""
    if not isinstance(sets, Mapping) or ALL in sets:
        raise ValueError(f"regions must give each set a name other than {ALL!r}, as in {{'islands': 'cpgi.bed'}}.")
    members = {}
    for name, source in sets.items():
        if isinstance(source, np.ndarray | pd.Series):
            members[name] = mask_of(fit.adata, None, source, "var")
            continue
        regions, sites = read_regions(source), fit.sites()
        refuse_other_genome(sites, regions, f"the set {name!r}")
        opened, closed = (np.bincount(edge, minlength=len(sites.columns) + 1) for edge in sites.within(regions))
        members[name] = np.zeros(fit.adata.n_vars, dtype=bool)
        members[name][sites.columns] = np.cumsum(opened - closed)[:-1] > 0
    return members
