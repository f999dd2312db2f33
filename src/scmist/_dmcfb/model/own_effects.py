"""Find the sites that have an effect of their own, which no smooth curve can follow.

A site's own effect has a prior with heavy tails: it is nearly always 0, and otherwise free. This takes the likelier of
the two at each site. A variant changes one site, or both strands of one, and a footprint a few in a row.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from ..._stats.score_test import normal_score
from .basis import REACH, Basis

OWN_EFFECT_RATE = 5e-4
"""How often chance alone may part a site from its neighbours: a departure of 3.5 standard errors, for one contrast."""
FURTHEST_COMPANION = 4
COMPANION_COST = 1.0
"""The log likelihood ratio by which the next sites must favour a site's effect over none, to be taken to share it.
A site that speaks as much against it ends the run."""


class OwnEffects(NamedTuple):
    """Sites that are tested apart from their windows."""

    sites: np.ndarray
    runs: sparse.csr_array
    """(those sites, all sites): 1 for the sites that share each one's effect, itself included."""


def own_effects(estimate: np.ndarray, variance: np.ndarray, df: np.ndarray, basis: Basis) -> OwnEffects:
    """Return the sites at which some contrast lies far from the neighbours' mean, and those that go with them."""
    departure = _departures(estimate, variance, df, basis)
    seeds = np.flatnonzero(np.abs(departure).max(axis=1) > -special.ndtri(OWN_EFFECT_RATE / 2 / df.shape[1]))
    contrast = np.abs(departure[seeds]).argmax(axis=1)
    # A site that stands out by having less of an effect than its neighbours has nothing to share with them.
    has_more = departure[seeds, contrast] * estimate[seeds, contrast] > 0
    first, last = (
        seeds + way * has_more * _n_companions(seeds, contrast, way, estimate, variance, basis) for way in (-1, 1)
    )

    members = seeds[:, None] + np.arange(-FURTHEST_COMPANION, FURTHEST_COMPANION + 1)
    inside = (members >= first[:, None]) & (members <= last[:, None])
    run, member = np.nonzero(inside)[0], members[inside]
    runs = sparse.csr_array((np.ones(len(run)), (run, member)), shape=(len(seeds), len(estimate)))
    # A site in several runs takes that of the nearest seed, and so each seed its own.
    nearest_first = np.argsort(np.abs(member - seeds[run]), kind="stable")
    sites, chosen = np.unique(member[nearest_first], return_index=True)
    return OwnEffects(sites, runs[run[nearest_first][chosen]])


def _departures(estimate: np.ndarray, variance: np.ndarray, df: np.ndarray, basis: Basis) -> np.ndarray:
    """Return the z-score of each site's estimate against the mean of its window's other sites, or 0 without any."""
    weight = 1 / variance
    own = np.hstack([weight, weight * estimate])
    total, weighted = np.hsplit(basis.window_sums(own) - own, 2)
    has_neighbours = total > 1e-6 * weight + 1e-100
    total[~has_neighbours] = 1
    uncertainty = variance + np.maximum(basis.window_sums(weight, power=2) - weight, 0) / total**2
    return normal_score((estimate - weighted / total) / np.sqrt(uncertainty), df) * has_neighbours


def _n_companions(
    seeds: np.ndarray, contrast: np.ndarray, way: int, estimate: np.ndarray, variance: np.ndarray, basis: Basis
) -> np.ndarray:
    """Return the likeliest number of next sites, in one direction, that have each seed's effect."""
    wanted = seeds[:, None] + way * np.arange(1, FURTHEST_COMPANION + 1)
    sites, effect = np.clip(wanted, 0, len(estimate) - 1), estimate[seeds, contrast][:, None]
    near = (sites == wanted) & (np.abs(basis.coordinate[sites] - basis.coordinate[seeds, None]) < REACH)
    log_ratio = (estimate[sites, contrast[:, None]] - effect / 2) * effect / variance[sites, contrast[:, None]]
    gain = np.cumsum(np.where(near & (log_ratio > -COMPANION_COST), log_ratio, -np.inf), axis=1) - COMPANION_COST
    return np.column_stack([np.zeros(len(seeds)), gain]).argmax(axis=1)
