"""Test each contrast at each site: over the site's window or, if the site stands out from that, on its own reads."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from .basis import Basis
from .cohort import Cohort
from .comparison import Comparison, Responses, compare
from .edges import on_even_scale, within_edges
from .own_effects import own_effects
from .residuals import Residuals
from .settings import Parameters
from .spread import SpreadPrior

SECOND_LOOK = 8.0
"""The factor on the p-value of a site that is tested alone, which pays for giving each site two chances."""
LEAST_NULL_DF = 2.0
"""Residuals with less freedom cannot show how z-scores run along the genome, and random curves make up the rest."""


class Tests(NamedTuple):
    """The first three are (sites, contrasts)."""

    z: np.ndarray
    """NaN where nothing was tested."""
    estimate: np.ndarray
    """In logits, to first order."""
    spread: np.ndarray
    """The variance between replicates, as a multiple of the model's."""
    own_effect: np.ndarray
    """(sites,): whether the site's contrasts depart from its neighbours'."""
    constant: np.ndarray
    """(sites,): whether all of its reads agree, so that it shows no difference whatever its neighbours do."""
    windows: Comparison


def site_tests(
    residuals: Residuals,
    testable: np.ndarray,
    constant: np.ndarray,
    basis: Basis,
    cohort: Cohort,
    parameters: Parameters,
    priors: tuple[SpreadPrior, SpreadPrior],
) -> Tests:
    """Test the contrasts that are `testable` at each site, under the priors for single sites and for windows."""
    regress = partial(
        compare, cohort=cohort, sample_scale=parameters.sample_scale, subject_scale=parameters.subject_scale
    )
    at_sites = regress(Responses.at_sites(residuals))
    sites = priors[0].moderate(at_sites, priors[0].chance_variable(at_sites))
    apart, runs = own_effects(sites.estimate, sites.variance, sites.df, basis)
    own = np.isin(np.arange(len(testable)), apart)

    shared = residuals.only(~own)
    responses = Responses.in_windows(shared, basis)
    variable = priors[1].chance_in_domain(regress(responses.in_domains(basis))).repeat(basis.middles[1])
    in_windows = regress(responses.by_nearness(shared, basis))
    windows = priors[1].moderate(in_windows, variable)
    even = on_even_scale(sites.estimate, at_sites.variability), on_even_scale(sites.variance, at_sites.variability, 2)
    z = within_edges(windows.z(), on_even_scale(windows.estimate, in_windows.variability), *even, basis)
    estimate, spread, determined = windows.estimate, windows.spread, np.isfinite(windows.variance)

    in_runs = regress(Responses.in_runs(residuals, runs))
    alone = priors[0].moderate(in_runs, priors[0].chance_variant(in_runs))
    z[apart], estimate[apart], spread[apart] = second_look(alone.z()), alone.estimate, alone.spread
    determined[apart] = np.isfinite(alone.variance)
    z[constant], determined[constant] = 0, True
    return Tests(np.where(testable & determined, z, np.nan), estimate, spread, own, constant, in_windows)


def second_look(z: np.ndarray) -> np.ndarray:
    """Return the z-scores whose p-values are `SECOND_LOOK` times as large."""
    log_tail = np.minimum(special.log_ndtr(-np.abs(z)) + np.log(SECOND_LOOK), np.log(0.5))
    return np.copysign(special.ndtri_exp(log_tail), z)


def null_tracks(
    windows: Comparison, residuals: Residuals, basis: Basis, n_tracks: int, rng: np.random.Generator
) -> np.ndarray:
    """Return (sites, tracks) of scores that hold no effect, and are correlated from site to site as the real ones are.

    The tracks are the subjects' residuals after a random rotation, and their mean square at a site is 1.
    """
    length = np.sqrt(np.einsum("ts,ts->t", windows.influence, windows.influence))
    lacking = np.where(length > 1e-6, np.clip(1 - windows.df.max(axis=1) / LEAST_NULL_DF, 0, 1), 1)
    unit = (windows.influence * (np.sqrt(1 - lacking) / (length + 1e-300))[:, None]).astype(np.float32)
    few, many = sorted((unit.shape[1], n_tracks))
    rotation = np.linalg.qr(rng.standard_normal((many, few), dtype=np.float32))[0] * np.float32(many**0.5)
    tracks = unit @ (rotation.T if few < n_tracks else rotation)
    if (lacking[residuals.information.any(axis=1)] > 0).any():
        tracks += np.sqrt(lacking, dtype=np.float32)[:, None] * _random_curves(basis, n_tracks, rng)
    return tracks


def _random_curves(basis: Basis, n_curves: int, rng: np.random.Generator) -> np.ndarray:
    """Draw splines with unit variance, in which each coefficient shares half of its variance with the next."""
    noise = rng.standard_normal((basis.n_functions + 1, n_curves), dtype=np.float32)
    values = basis.values
    sd = np.sqrt(2 * (values**2).sum(axis=1) + 2 * (values[:, 1:] * values[:, :-1]).sum(axis=1), dtype=np.float32)
    return basis.matrix.astype(np.float32) @ (noise[1:] + noise[:-1]) / sd[:, None]
