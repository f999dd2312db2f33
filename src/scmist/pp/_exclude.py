"""Find the features that lie under variants or a blacklist."""

from collections.abc import Sequence
from os import PathLike
from typing import TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.access import column_of
from .._core.files import StrPath
from .._genome.sites import Sites, refuse_other_genome, shared_chromosomes
from ..io import read_regions
from ..io._text import existing_file
from ..io._vcf import is_vcf, read_variants

Excluded: TypeAlias = StrPath | pd.DataFrame | Sequence[StrPath | pd.DataFrame]

# Merged CpGs lie side by side only where a caller has followed the reads across a variant.
_MAX_ADJACENT_IF_MERGED = 0.005


def has_separate_strands(sites: Sites) -> bool:
    """Whether positions show that the two cytosines of a CpG are two sites."""
    return int(np.count_nonzero(np.diff(sites.start) == 1)) > _MAX_ADJACENT_IF_MERGED * len(sites.start)


def is_excluded(adata: AnnData, exclude: Excluded) -> np.ndarray:
    """Return which features share a base with a variant or a region. A CpG has two bases."""
    sites = Sites.of(adata, np.ones(adata.n_vars, bool))
    start, end = sites.start, sites.end_of(adata, np.arange(adata.n_vars))
    holds_sites = (end - start <= 2).all()
    if holds_sites and str(adata.uns.get("context", "CG")).endswith("CG"):
        may_be_c, may_be_g = _bases(adata, sites)
        start, end = start - (may_be_g & (end - start == 1)), np.maximum(end, start + 1 + may_be_c)
    is_hit = np.zeros(adata.n_vars, bool)
    for source in [exclude] if isinstance(exclude, str | PathLike | pd.DataFrame) else exclude:
        if isinstance(source, pd.DataFrame) or not is_vcf(path := existing_file(source)):
            spans = read_regions(source)
        elif holds_sites:
            spans = read_variants(path)
        else:
            raise ValueError(
                f"{path} lists variants, and the data holds regions, most of which have one. "
                "Filter the sites, and then sum them with pp.count_regions."
            )
        spans = spans[spans["end"] > spans["start"]]
        if len(spans):
            refuse_other_genome(sites, spans, "the excluded regions")
        for c, rows in shared_chromosomes(sites.chromosomes, spans):
            own = slice(*sites.edges[c : c + 2])
            first, last = (np.sort(spans[side].to_numpy()[rows]) for side in ("start", "end"))
            # More spans start before the feature's end than end before its start.
            is_hit[sites.columns[own]] |= first.searchsorted(end[own]) > last.searchsorted(start[own], side="right")
    return is_hit


def _bases(adata: AnnData, sites: Sites) -> tuple[np.ndarray, np.ndarray]:
    """Return which sites may be the C of their CpG, and which the G: by their strand, or else by their neighbours."""
    is_c, is_g = np.zeros((2, adata.n_vars), bool)
    if "strand" in adata.var.columns:
        is_c, is_g = (column_of(adata.var, "strand").isin([sign]).to_numpy()[sites.columns] for sign in "+-")
    strands = adata.uns.get("strands") or ("separate" if has_separate_strands(sites) else "merged")
    if str(strands) == "merged":
        return ~is_g, is_g
    # Sites side by side run C, G, C, G. With an odd number of them, either end may lack its partner.
    firsts = np.flatnonzero(sites.gaps() != 1)
    lengths = np.diff(firsts, append=adata.n_vars)
    is_paired = np.repeat(lengths % 2 == 0, lengths) & ~(is_c | is_g)
    is_second = (np.arange(adata.n_vars) - np.repeat(firsts, lengths)) % 2 == 1
    return ~(is_g | (is_paired & is_second)), ~(is_c | (is_paired & ~is_second))
