"""The fit under the weak prior, around which the sampler and the tests approximate the likelihood."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from .algebra import Stack, inner, invert, times
from .donors import LOG_SCALES, DonorPrior
from .entries import Entries
from .families import Dispersion
from .mode import ROUGH, Mode, expand, find_mode
from .quadratic import Quadratic, Reduced
from .regression import Regression

PRIOR_LEFT = 1e-4


@dataclass(frozen=True)
class Variation(Stack):
    """What the tests need to know of each feature's pilot fit. Donors deviate on a scale s."""

    dispersion: np.ndarray
    """`Dispersion.for_tests`."""
    log_scale: np.ndarray
    """The log s at which the mode was found."""
    scale_posterior: np.ndarray
    """Without columns if there are no donors."""
    converged: np.ndarray


@dataclass(frozen=True)
class Pilot:
    """The mode of each feature, and how the cells and the donors vary around it."""

    entries: Entries
    """Weighed, and as few as give the likelihood."""
    mode: Mode
    dispersion: Dispersion
    variation: Variation

    @classmethod
    def of(cls, entries: Entries, regression: Regression, prior: DonorPrior) -> Pilot:
        """Fit roughly, estimate the dispersion and the donors' scale, and fit again under those."""
        log_scale, posterior = np.zeros(len(entries)), np.empty((len(entries), 0))
        entries, mode, dispersion = rough_fit(entries, regression, prior)
        if n_slots := regression.frame.layout.n_slots:
            posterior = prior.posterior(_without_deviations(entries, regression, mode), n_slots)
            log_scale = np.log((posterior * np.exp(LOG_SCALES)).sum(axis=1))
            mode = replace(mode, donor_precision=prior.precision(n_slots, log_scale))
        mode = find_mode(entries, regression, mode)
        return cls(entries, mode, dispersion, Variation(dispersion.for_tests, log_scale, posterior, mode.converged))


def donor_evidence(entries: Entries, regression: Regression, prior: DonorPrior) -> Quadratic:
    """Return what features say about the donors' prior."""
    entries, mode, _ = rough_fit(entries, regression, prior)
    return _without_deviations(entries, regression, mode)


def condensed(entries: Entries, regression: Regression) -> Entries:
    """Return as few entries as give the regression's likelihood."""
    return entries if regression.frame.n_effects else regression.frame.family.condensed(entries)


def rough_fit(entries: Entries, regression: Regression, prior: DonorPrior) -> tuple[Entries, Mode, Dispersion]:
    """Return the entries with their weights, a fit that is good enough to weigh them by, and the dispersion."""
    family, layout = regression.frame.family, regression.frame.layout
    entries = family.weighed(entries, layout)
    few = condensed(entries, regression)
    start = Mode.flat(entries, regression, prior.precision(layout.n_slots, np.zeros(len(entries))))
    mode = find_mode(few, regression, start, ROUGH)
    eta = regression.predict(entries, mode.position, mode.deviations)
    dispersion = family.dispersion(entries, layout, eta, _n_fitted(expand(few, regression, mode), regression, mode))
    return condensed(dispersion.entries, regression), mode, dispersion


def _n_fitted(quadratic: Quadratic, regression: Regression, mode: Mode) -> np.ndarray:
    """Count coefficients and deviations as far as the data, and not the prior, determine them."""
    information, precision = Reduced.of(quadratic, mode.donor_precision).information, mode.donor_precision[:, None]
    by_prior = inner(invert(information), regression.prior[1])
    by_prior += inner(invert(quadratic.donor_information + precision), precision)
    return mode.position.shape[1] + mode.deviations[0].size - by_prior


def _without_deviations(entries: Entries, regression: Regression, mode: Mode) -> Quadratic:
    """Return the quadratic in the means and the deviations, around deviations of 0.

    Hardly any of the curves' prior is left in it. Where a time has one donor, that prior would pass for a replicate.
    """
    whole, means = expand(entries, regression, mode).with_deviations(-mode.deviations), slice(regression.effects.stop)
    cross = np.delete(whole.cross, regression.log_variances, axis=3)
    gradient, information = whole.gradient[:, means].copy(), whole.information[:, means, means].copy()
    own, removed = regression.coefficients, (1 - PRIOR_LEFT) * regression.precision
    gradient[:, own] += times(removed, mode.position[:, own])
    information[:, own, own] -= removed
    return replace(whole, gradient=gradient, information=information, cross=cross)
