"""Tables of regions from a stored fit: found by a search, or given."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit

from .._genome.coordinates import merged, ranges
from .._genome.regions import NULL_UNIT, Regions, Search, best_without_overlap, evaluate
from .._genome.sites import Sites
from .._stats.multiplicity import qvalues, simes
from .contrasts import ANY
from .design import unit_widths
from .stored import DmcfbFit

ALPHA = 0.05
"""Intervals of regions hold 95%."""


def found_regions(fit: DmcfbFit, sites: Sites, threshold: float, min_sites: int, max_gap: int) -> pd.DataFrame:
    """Search each contrast. The overall test keeps the best of overlapping regions, against all contrasts' chances."""
    parameters = fit.record["parameters"]
    gaps, max_gap = fit.gaps(sites), min(max_gap, parameters["max_gap"])
    limits = {"min_sites": min_sites, "max_gap": max_gap, "max_untested": 2 * parameters["resolution"]}
    scores, alone = fit.varm("z")[sites.columns], fit.alone(sites.columns)
    n_tests, rng = (~np.isnan(scores)).sum(axis=1) * ~alone, np.random.default_rng(fit.record["settings"]["seed"])
    search = Search(fit.varm("null")[sites.columns], n_tests > 0, gaps, rng, threshold=threshold, **limits)
    tables, runs, edges = [], [], _segment_edges(fit, sites)
    for c, z in enumerate(scores.T):
        found, qvalue = search.find(search.without_lone_sites(z, alone))
        places = {
            "chrom": sites.chromosome_of(found.first),
            "start": sites.start[found.first],
            "end": fit.locations(sites.columns[found.stop - 1])["end"].to_numpy(dtype=np.int64),
        }
        tables.append(pd.DataFrame(places | _describe(fit, sites, edges, c, z, found, qvalue)))
        runs.append(found)
    table = pd.concat(tables, ignore_index=True)
    if len(tables) == 1:
        return table
    first, stop, score, _ = map(np.concatenate, zip(*runs, strict=True))
    best = best_without_overlap(first, stop, np.abs(score))
    return _with_overall(table, best, *search.judge(np.abs(score[best]), n_tests))


def given_regions(fit: DmcfbFit, sites: Sites, regions: pd.DataFrame) -> pd.DataFrame:
    """Test each region in each contrast. The overall test joins the contrasts by Simes's rule."""
    places = {name: regions[name].to_numpy() for name in ("chrom", "start", "end")} | {"name": regions.index.to_numpy()}
    null, spans, tables = np.asfortranarray(fit.varm("null")[sites.columns]), sites.within(regions), []
    edges = _segment_edges(fit, sites)
    for c, z in enumerate(fit.varm("z")[sites.columns].T):
        tested = evaluate(z, null, *spans)
        tables.append(pd.DataFrame(places | _describe(fit, sites, edges, c, z, tested, qvalues(tested.pvalue))))
    table = pd.concat(tables, ignore_index=True)
    if len(tables) == 1:
        return table
    pvalues = np.column_stack([part["pvalue"] for part in tables])
    best = np.nan_to_num(pvalues, nan=1).argmin(axis=1) * len(regions) + np.arange(len(regions))
    return _with_overall(table, best, simes(pvalues), qvalues(simes(pvalues)))


def _with_overall(table: pd.DataFrame, best: np.ndarray, pvalue: np.ndarray, qvalue: np.ndarray) -> pd.DataFrame:
    """Add the rows of the overall test, each a copy of its strongest contrast's."""
    table = table.assign(strongest=table["contrast"], contrast=table["contrast"].cat.add_categories(ANY))
    overall = table.iloc[best].assign(contrast=ANY, pvalue=pvalue, qvalue=qvalue)
    return pd.concat([table, overall.astype({"contrast": table["contrast"].dtype})], ignore_index=True)


def _describe(
    fit: DmcfbFit,
    sites: Sites,
    segments: np.ndarray,
    contrast: int,
    z: np.ndarray,
    regions: Regions,
    qvalue: np.ndarray,
) -> dict[str, object]:
    """Describe regions by their tested sites. Only those and their neighbours are read of the fit."""
    tested, n_regions = np.flatnonzero(~np.isnan(z)), len(regions.first)
    first, stop = np.searchsorted(tested, regions.first), np.searchsorted(tested, regions.stop)
    n_sites = stop - first
    edges = np.append(0, np.cumsum(n_sites))
    places = tested[np.arange(edges[-1]) + (first - edges[:-1]).repeat(n_sites)]
    columns, once, member = np.unique(sites.columns[places], return_index=True, return_inverse=True)
    inside = sparse.csr_array((np.ones(len(member)), member, edges), shape=(n_regions, len(columns)))
    size, sides = np.where(n_sites > 0, n_sites, np.nan), fit.sides(contrast)

    levels = expit(fit.varm("logit", columns).astype(float))
    difference = inside @ (levels @ fit.weights[contrast]) / size
    lower, upper = fit.interval(contrast, columns, ALPHA)
    # The sites' errors go together as their null z-scores do.
    tracks = np.column_stack([inside @ track for track in fit.varm("null", columns).T]) * NULL_UNIT / size[:, None]
    shared = np.sqrt(np.clip(np.square(tracks).mean(axis=1), 1 / size, 1))
    half = shared * (inside @ (upper - lower)) / (2 * size)
    bias = inside @ _smoothing_bias(fit, sites, segments, contrast, places[once]) / size
    described = {
        "contrast": pd.Categorical.from_codes(np.full(n_regions, contrast), fit.contrasts),
        "n_sites": n_sites,
        **sides.columns(inside @ levels / size[:, None]),
        "difference": difference,
        "lower": difference - half - bias.clip(min=0),
        "upper": difference + half - bias.clip(max=0),
        "score": regions.score,
        "pvalue": regions.pvalue,
        "qvalue": qvalue,
    }
    if (counts := fit.counts(columns)) is None:
        return described
    n_samples = np.zeros((n_regions, len(fit.groups)), dtype=np.int64)
    n_samples[n_sites > 0] = np.maximum.reduceat(counts[2][member], edges[:-1][n_sites > 0])
    return described | sides.evidence(inside @ counts[0], inside @ counts[1], n_samples)


def _segment_edges(fit: DmcfbFit, sites: Sites) -> np.ndarray:
    """Return the first site of each run that the fit smoothed as one, and then the number of sites."""
    is_unit = unit_widths(fit.adata, sites) > 0
    opens = (sites.gaps() > fit.record["parameters"]["max_gap"]) | is_unit | np.roll(is_unit, 1)
    return np.flatnonzero(np.r_[True, opens[1:], True])


def _smoothing_bias(fit: DmcfbFit, sites: Sites, ends: np.ndarray, contrast: int, places: np.ndarray) -> np.ndarray:
    """Return by how much smoothing the differences once more moves them at some sites, as in Tukey's twicing.

    The fit has moved them likewise: it flattens a short region, and lends it what happens beside it.
    """
    reach, segment = fit.record["parameters"]["resolution"], np.searchsorted(ends, places, side="right")
    first, stop = np.maximum(places - reach, ends[segment - 1]), np.minimum(places + reach + 1, ends[segment])
    near = ranges(*merged(first, stop))
    own = fit.difference(contrast, sites.columns[near])
    sums, counts = (np.append(0, np.cumsum(x)) for x in (np.nan_to_num(own), ~np.isnan(own)))
    first, at, stop = np.searchsorted(near, [first, places, stop])
    return (sums[stop] - sums[first]) / (counts[stop] - counts[first]) - own[at]
