"""The data and the priors of the curves, as both ways of fitting them see them."""

from typing import Any, NamedTuple

import numpy as np

from ..._core.jit import helper
from .basis import Basis
from .cohort import Cohort
from .settings import Parameters

BASELINE_SCALE = 2.5
BASELINE_CORRELATION = 0.8
EFFECT_CORRELATION = 0.5
COVARIATE_SCALE = 0.5
WIDENING = 4.0
"""The tested term's prior variance grows by this multiple of its local squared effect, so that one is hardly shrunk."""


class Reads(NamedTuple):
    """Counts as (sites, samples), scaled down to the number of independent reads that they are worth."""

    methylated: np.ndarray
    total: np.ndarray
    offset: np.ndarray
    """Known parts of the logit: the read-depth term, and each sample's genome-wide shift."""
    escaped: np.ndarray
    """(samples,): the share of unmethylated cytosines that read as methylated."""


@helper
def linearised(methylated: Any, total: Any, level: Any, escaped: Any) -> tuple[Any, Any]:
    """Return the Fisher information and the score of a true level's logit, if it is seen as e + (1 − e) level."""
    truly = (level + 1e-300) / (escaped + (1 - escaped) * level + 1e-300)
    return total * level * (1 - level) * truly * (1 - escaped), methylated * truly - total * level


class Priors(NamedTuple):
    """Gaussian priors with mean 0. Those of curves are tridiagonal precisions, as `Basis.autoregression` gives them."""

    shared: np.ndarray
    """(functions, 2, terms)."""
    sample: np.ndarray
    """(functions, 2, 1), for a sample of weight 1. Each sample's precision is this times its weight."""
    subject: np.ndarray | None
    """The same, or None for independent samples."""
    site_scale: float

    @classmethod
    def of(cls, basis: Basis, cohort: Cohort, parameters: Parameters, squared_effect: np.ndarray) -> "Priors":
        """Return the priors, given the mean square of the tested coefficients that the test saw at each function."""
        scales = np.full((basis.n_functions, cohort.design.shape[1]), COVARIATE_SCALE)
        scales[:, 0] = BASELINE_SCALE
        # No effect is less sure beforehand than the baseline, so a step from 0 to 1 keeps a finite interval.
        widened = np.minimum(WIDENING * squared_effect, BASELINE_SCALE**2)
        scales[:, 1 : 1 + cohort.n_tested] = np.sqrt(parameters.group_scale**2 + widened)[:, None]
        shared = np.repeat(basis.autoregression(EFFECT_CORRELATION)[:, :, None], scales.shape[1], axis=2)
        shared[:, :, 0] = basis.autoregression(BASELINE_CORRELATION)
        shared /= np.stack([scales**2, scales * np.roll(scales, 1, axis=0)], axis=1)
        own = basis.autoregression(1 - parameters.resolution / parameters.sample_resolution)[:, :, None]
        subject = own / parameters.subject_scale**2 if cohort.has_repeats else None
        return cls(shared, own / parameters.sample_scale**2, subject, parameters.site_scale)


class Posterior(NamedTuple):
    """What either way of fitting reports at each site, in logits and without the offset."""

    groups: np.ndarray
    """(sites, groups), at average covariates."""
    covariance: np.ndarray
    """(sites, groups, groups)."""
    samples: np.ndarray
    """(sites, samples)."""
    converged: np.ndarray
    """(sites,)."""
