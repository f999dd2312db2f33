"""Test and fit one stretch of the genome: the unit of work of a run."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ..._genome.regions import NULL_UNIT
from ..._stats.conversion import evened
from .basis import Basis
from .closed_form import closed_form
from .gibbs import gibbs
from .global_level import shift_at
from .reads import Counts, effective_counts, relative_depth
from .residuals import Residuals, residuals
from .settings import Settings
from .survey import Survey
from .terms import Posterior, Priors, Reads
from .tests import Tests, null_tracks, site_tests


class SiteResults(NamedTuple):
    """What is kept of a fit, with one row for each site."""

    logit: np.ndarray
    """(sites, groups): the level at average covariates."""
    logit_sd: np.ndarray
    contrast_sd: np.ndarray
    """(sites, contrasts): the posterior standard deviation in logits or, of over two groups, in methylation units."""
    z: np.ndarray
    """(sites, contrasts). NaN where nothing was tested."""
    null: np.ndarray
    """(sites, tracks): z-scores that hold no effect, in units of `NULL_UNIT`."""
    methylated: np.ndarray
    """(sites, groups): the sums of the samples' counts, as `total` is."""
    total: np.ndarray
    n_samples: np.ndarray
    """(sites, groups): the samples with a read."""
    alone: np.ndarray
    """Whether the site was tested on its own reads, without its neighbours'."""
    n_groups_covered: np.ndarray
    converged: np.ndarray
    levels: np.ndarray
    """(sites, samples) if they were asked for, and otherwise without columns."""


class Stretch:
    """Consecutive sites, and their tests."""

    def __init__(self, counts: Counts, survey: Survey) -> None:
        parameters, cohort = survey.parameters, survey.cohort
        self.counts, self.cohort, self.parameters = counts, cohort, parameters
        self.basis = Basis.along(counts.gaps, parameters.resolution, parameters.max_gap)
        self.methylated, self.total = effective_counts(
            *counts[:2], parameters.overdispersion, parameters.duplication, parameters.sharing
        )
        self.escaped, even = survey.escaped, evened(self.methylated, self.total, survey.escaped)
        self.shift = shift_at(*even, survey.shifts)
        wanted = cohort.testable(self.total)
        # Where only one group has reads, the pooled level is that group's own, and its residuals would hide a change.
        self.residuals: Residuals = residuals(*even, self.shift).only(wanted.any(axis=1))
        constant = ~counts.methylated.any(axis=1) | (counts.methylated == counts.total).all(axis=1)
        self.tests: Tests = site_tests(
            self.residuals, wanted, constant, self.basis, cohort, parameters, survey.spread_priors
        )

    def results(self, settings: Settings, n_tracks: int, rng: np.random.Generator) -> SiteResults:
        """Draw the null tracks, and fit the curves."""
        tests = self.tests
        null = null_tracks(tests.windows, self.residuals, self.basis, n_tracks, rng)
        posterior = self._posterior(settings, rng)
        # The posterior knows one variance between replicates. Where they differ by more, it is too sure.
        widening = np.maximum(tests.spread, 1)
        variance = np.diagonal(posterior.covariance, axis1=1, axis2=2) * widening.mean(axis=1, keepdims=True)
        samples = posterior.samples if self.shift is None else posterior.samples + self.shift
        members = np.eye(len(self.cohort.points))[self.cohort.groups]
        methylated, total = (np.minimum(x @ members, 2**32 - 1).astype(np.uint32) for x in self.counts[:2])
        return SiteResults(
            logit=posterior.groups.astype(np.float32),
            logit_sd=np.sqrt(variance, dtype=np.float32),
            contrast_sd=np.sqrt(_contrast_variance(posterior, self.cohort.signs) * widening, dtype=np.float32),
            z=tests.z.astype(np.float32),
            null=np.clip(np.rint(null / NULL_UNIT), -127, 127).astype(np.int8),
            methylated=methylated,
            total=total,
            n_samples=np.minimum((self.counts.total > 0) @ members, 2**16 - 1).astype(np.uint16),
            alone=tests.own_effect | tests.constant,
            n_groups_covered=(total > 0).sum(axis=1, dtype=np.int8),
            converged=posterior.converged,
            levels=expit(samples if settings.impute else samples[:, :0], dtype=np.float32),
        )

    def _posterior(self, settings: Settings, rng: np.random.Generator) -> Posterior:
        """Fit the curves. A site with an effect of its own leaves them, and is fitted as a segment by itself."""
        parameters, n_sites = self.parameters, len(self.total)
        own = np.flatnonzero(self.tests.own_effect)
        rows, basis = np.append(np.arange(n_sites), own), self.basis.followed_by_single_sites(len(own))
        offset = parameters.depth_effect * relative_depth(self.counts.total, self.residuals.information, self.basis)
        offset[own] = 0
        if self.shift is not None:
            offset += self.shift
        weights = self.cohort.weights
        reads = Reads(self.methylated[rows] * weights, self.total[rows] * weights, offset[rows], self.escaped)
        reads.methylated[own] = reads.total[own] = 0

        squares = (self.tests.estimate**2 / np.square(self.cohort.signs).sum(axis=1)).mean(axis=1)
        weight = self.residuals.information.sum(axis=1)[rows] * reads.total.any(axis=1)
        priors = Priors.of(basis, self.cohort, parameters, basis.function_means(squares[rows], weight))
        if settings.method == "exact":
            posterior = gibbs(reads, basis, self.cohort, priors, settings.n_draws, settings.n_warmup, rng)
        else:
            posterior = closed_form(reads, basis, self.cohort, priors, parameters.block_width)
        for values in posterior:
            values[own] = values[n_sites:]
        return Posterior(*(values[:n_sites] for values in posterior))


def _contrast_variance(posterior: Posterior, signs: np.ndarray) -> np.ndarray:
    """Return the variance of each pair's difference in logits and, by the delta method, of the others in levels."""
    covariance, products = posterior.covariance, (signs[:, :, None] * signs[:, None, :]).reshape(len(signs), -1)
    variance = covariance.reshape(len(covariance), -1) @ products.T
    if (wide := np.count_nonzero(signs, axis=1) > 2).any():
        slope = expit(posterior.groups) * expit(-posterior.groups)
        in_levels = covariance * slope[:, :, None] * slope[:, None, :]
        variance[:, wide] = in_levels.reshape(len(covariance), -1) @ products[wide].T
    return variance
