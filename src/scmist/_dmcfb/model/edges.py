"""Keep the evidence for a change on its own side of the change's edge.

A window that reaches over an edge lends a strong difference to the unchanged sites beyond it. So between each site and
the highest peak in its window, the edge's place has a posterior, from the sites' own estimates. Unless the site is
likely to lie inside, only the half of its window that faces away from the peak speaks for it.
"""

import numpy as np

from ..._core.jit import inlined, kernel
from .basis import REACH, Basis, closeness

LEAST_Z = 1.0
"""Weaker scores are far from any call, and are left as they are to save time."""
LEAST_INSIDE = 2 / 3
"""The probability that makes a site part of the change. At a half, the outermost calls would be coin tosses."""
VARIABILITY_FLOOR = 0.01
"""Added to p (1 − p), since a change does shrink with the level where all sites of a region are near 0 or 1."""


def on_even_scale(estimate: np.ndarray, variability: np.ndarray, power: int = 1) -> np.ndarray:
    """Take (sites, contrasts) logits, or with `power` 2 their variances, to the arcsine scale, to first order.

    In logits, a site near 0 or 1 fits any change, so one would seem to run on from a gene into unmethylated sites.
    """
    return estimate * (variability[:, None] + VARIABILITY_FLOOR) ** (power / 2)


def within_edges(
    z: np.ndarray, estimate: np.ndarray, site_estimate: np.ndarray, site_variance: np.ndarray, basis: Basis
) -> np.ndarray:
    """Return the z-scores of windows with the given estimates, less what they owe to a change beyond an edge.

    No score grows, so every p-value stays valid. All arrays are (sites, contrasts).
    """
    scores, means, own, precision = (x.T.copy() for x in (z, estimate, site_estimate, 1 / site_variance))
    kept = np.ones(scores.shape)
    _kept_shares(scores, means, own, precision, basis.coordinate, *basis.spans(REACH), kept)
    return z * kept.T


@kernel
def _kept_shares(
    z: np.ndarray,
    estimate: np.ndarray,
    site_estimate: np.ndarray,
    precision: np.ndarray,
    coordinate: np.ndarray,
    start: np.ndarray,
    stop: np.ndarray,
    kept: np.ndarray,
) -> None:
    for c in range(len(z)):
        for t in range(len(coordinate)):
            if abs(z[c, t]) < LEAST_Z:
                continue
            peak = t
            for s in range(start[t], stop[t]):
                if z[c, s] * z[c, t] > z[c, peak] * z[c, t]:
                    peak = s
            if peak != t:
                outward, end = (1, stop[t]) if t > peak else (-1, start[t] - 1)
                inside = _chance_inside(site_estimate[c], precision[c], estimate[c, peak], peak, t, end, outward)
                if inside < LEAST_INSIDE:
                    outer = _mean_from(site_estimate[c], precision[c], coordinate, t, end, outward)
                    kept[c, t] = min(max(outer / estimate[c, t], 0.0), 1.0)


@inlined
def _chance_inside(
    estimate: np.ndarray, precision: np.ndarray, effect: float, peak: int, site: int, end: int, outward: int
) -> float:
    """Return the probability that the peak's effect reaches the site, if it ends at one place and is 0 from there.

    All places from the peak to the window's end are alike beforehand, and so are half a window's more past the end.
    """
    log_ratio, ratio, inside, outside = 0.0, 1.0, 0.0, 1.0
    for s in range(peak + outward, end, outward):
        log_ratio += (estimate[s] - effect / 2) * effect * precision[s]
        # Ratios are relative to the likeliest place so far, since those of a strong change would overflow.
        scale = np.exp(-abs(log_ratio))
        if log_ratio > 0:
            log_ratio, ratio, inside, outside = 0.0, 1.0, inside * scale, outside * scale
        else:
            ratio = scale
        if (s - site) * outward >= 0:
            inside += ratio
        else:
            outside += ratio
    inside += ratio * abs(end - site)
    return inside / (inside + outside)


@inlined
def _mean_from(
    estimate: np.ndarray, precision: np.ndarray, coordinate: np.ndarray, site: int, end: int, outward: int
) -> float:
    """Return the mean estimate over one half of a site's window."""
    total, weights = 0.0, 1e-300
    for s in range(site, end, outward):
        weight = closeness(coordinate[s] - coordinate[site]) * precision[s]
        total += weight * estimate[s]
        weights += weight
    return total / weights
