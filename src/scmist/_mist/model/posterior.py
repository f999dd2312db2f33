"""Draws from the posterior under the horseshoe prior.

The sampler always sees a Gaussian likelihood. It is the true one for the paper's model, an approximation at the
pilot fit under ``method="fast"``, and the true one given latent data under ``method="exact"``.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from .algebra import invert, root, times
from .curves import Curves
from .families.logit_normal import variance_guard
from .gibbs import Gaussian, Horseshoe, State, sample
from .mode import expand, information_floor
from .pilot import Pilot
from .quadratic import Quadratic, Reduced, RowSums
from .settings import Settings

N_LANES = 64
"""Chains that run side by side: enough to fill the processor's vectors, and few enough to stay in its cache."""


@dataclass(frozen=True)
class Posterior:
    """Each feature's draws of β, the joint moments of β and the effects, and the moments of each stratum's σ²."""

    draws: np.ndarray
    """(features, coefficients, chains × draws)."""
    mean: np.ndarray
    covariance: np.ndarray
    sigma2: np.ndarray
    sigma2_sd: np.ndarray

    @classmethod
    def of_draws(cls, draws: np.ndarray, sigma2: np.ndarray, n_coefficients: int) -> Posterior:
        """Summarise the draws of the coefficients, followed by any effects, and of σ²."""
        mean = draws.mean(axis=2)
        covariance = (draws @ draws.mT - draws.shape[2] * mean[:, None] * mean[..., None]) / (draws.shape[2] - 1)
        return cls(draws[:, :n_coefficients], mean, covariance, sigma2.mean(axis=2), sigma2.std(axis=2))


@dataclass(frozen=True)
class _Summary:
    """A quadratic as exp(shift'x − x' precision x / 2), where x is β and then the extras, and the extras given β."""

    precision: np.ndarray
    shift: np.ndarray
    intercept: np.ndarray
    slope: np.ndarray
    residual: np.ndarray
    """The extras' covariance around ``intercept + slope β``."""

    @classmethod
    def of(cls, reduced: Reduced, position: np.ndarray, curves: Curves) -> _Summary:
        """Exchange the weak prior for the one beside the horseshoe."""
        own, extras = curves.regression.coefficients, slice(curves.regression.effects.start, None)
        precision, gradient = reduced.information.copy(), reduced.gradient.copy()
        precision[:, own, own] += curves.exchange
        gradient[:, own] -= times(curves.exchange, position[:, own])
        if curves.regression.frame.n_variances:
            precision = invert(invert(precision, information_floor(curves.regression)))
        shift = times(precision, position) + gradient
        if not np.array_equal(curves.undo, np.eye(own.stop)):
            precision[:, own], shift[:, own] = curves.undo.T @ precision[:, own], shift[:, own] @ curves.undo
            precision[..., own] = precision[..., own] @ curves.undo
        residual = invert(precision[:, extras, extras])
        return cls(precision, shift, times(residual, shift[:, extras]), -residual @ precision[:, extras, own], residual)

    def terms(self, *, with_extras: bool = False) -> list[np.ndarray]:
        """Return `Gaussian`'s terms, by feature. Unless the extras stay, they are integrated out."""
        precision, shift, (n_features, _, n) = self.precision, self.shift, self.slope.shape
        if not with_extras:
            ties = precision[:, :n, n:]
            precision, shift = precision[:, :n, :n] + ties @ self.slope, shift[:, :n] - times(ties, self.intercept)
        size = shift.shape[1]
        return [precision, shift, *(np.empty((n_features, 0, *shape)) for shape in ((size, size), (size,), (), ()))]


def draw(pilot: Pilot, curves: Curves, seeds: np.ndarray, settings: Settings) -> Posterior:
    """Sample each feature's curves. `seeds` is (features, chains)."""
    frame = curves.regression.frame
    if frame.family.is_gaussian and not (frame.n_effects or frame.layout.n_donors):
        return _from_sufficient_statistics(pilot, curves, seeds, settings)
    return (_from_latents if settings.method == "exact" else _from_summary)(pilot, curves, seeds, settings)


def _from_sufficient_statistics(pilot: Pilot, curves: Curves, seeds: np.ndarray, settings: Settings) -> Posterior:
    """Sample the paper's model itself, σ² included."""
    entries, regression, layout = pilot.entries, curves.regression, curves.regression.frame.layout
    design = regression.design @ curves.undo
    sizes, sums = np.diff(entries.bounds).astype(float), entries.by_row(entries.value)
    strata = [slice(*edges) for edges in zip(layout.stratum_edges[:-1], layout.stratum_edges[1:], strict=True)]
    gram = np.stack([design[rows].T * sizes[:, None, rows] @ design[rows] for rows in strata], axis=1)
    moment = np.stack([times(design[rows].T, sums[:, rows]) for rows in strata], axis=1)
    sigma2 = np.exp(pilot.mode.position[:, regression.log_variances])
    size, squares = variance_guard(entries.sizes(layout), sigma2)
    squares += entries.by_stratum(layout, entries.value**2 + entries.noise)
    fixed = np.tile(curves.beside, (len(seeds), 1, 1)), np.zeros((len(seeds), len(curves.beside)))
    draws = _run(curves.horseshoe, [*fixed, gram, moment, squares, size / 2], sigma2, seeds, settings)
    return Posterior.of_draws(*draws, len(curves.beside))


def _from_summary(pilot: Pilot, curves: Curves, seeds: np.ndarray, settings: Settings) -> Posterior:
    """Sample the horseshoe on the Gaussian summary of the curves.

    Integrating an effect out ties all coefficients together. So a few effects are drawn too, which keeps the band.
    """
    regression, mode, n_effects = curves.regression, pilot.mode, curves.regression.frame.n_effects
    reduced = Reduced.of(expand(pilot.entries, regression, mode), mode.donor_precision, mode.deviations)
    summary = _Summary.of(reduced, mode.position, curves)
    is_banded = not regression.frame.n_variances and 3 * n_effects < len(curves.beside)
    prior = curves.horseshoe.with_free(n_effects * is_banded)
    draws = _run(prior, summary.terms(with_extras=is_banded), np.empty((len(seeds), 0)), seeds, settings)
    draws = draws[0][:, : len(curves.beside)], draws[1]
    own = Posterior.of_draws(*draws, len(curves.beside))
    cross = summary.slope @ own.covariance
    extras = summary.residual + cross @ summary.slope.mT
    effects = (summary.intercept + times(summary.slope, own.mean))[:, :n_effects]
    covariance = np.block(
        [[own.covariance, cross[:, :n_effects].mT], [cross[:, :n_effects], extras[:, :n_effects, :n_effects]]]
    )
    sigma2 = np.exp(mode.position[:, regression.log_variances])
    sigma2_sd = sigma2 * np.sqrt(np.diagonal(extras, axis1=1, axis2=2)[:, n_effects:])
    return Posterior(own.draws, np.hstack([own.mean, effects]), covariance, sigma2, sigma2_sd)


def _from_latents(pilot: Pilot, curves: Curves, seeds: np.ndarray, settings: Settings) -> Posterior:
    """In each sweep, draw the family's latent data and σ², the curves, the effects, and the donors' deviations."""
    regression, frame, n_effects = curves.regression, curves.regression.frame, curves.regression.frame.n_effects
    chains = np.repeat(np.arange(len(seeds)), seeds.shape[1])
    entries, here, streams = pilot.entries[chains], pilot.mode[chains], list(map(np.random.default_rng, seeds.ravel()))
    augment = frame.family.augmentation(
        entries, frame.layout, np.exp(here.position[:, regression.log_variances]), streams
    )
    state = State.start(seeds.ravel(), curves.horseshoe, np.empty((0, len(chains))))
    undo, kept = curves.undo, []

    def noise(covariance: np.ndarray) -> np.ndarray:
        return times(root(covariance), np.array([rng.standard_normal(covariance.shape[1:-1]) for rng in streams]))

    for _ in range(settings.n_warmup + settings.n_draws):
        terms, sigma2 = augment(regression.predict(entries, here.position, here.deviations))
        quadratic = Quadratic.of(RowSums.of(entries, frame, terms), regression, here.position)
        reduced = Reduced.of(quadratic, here.donor_precision, here.deviations)
        summary = _Summary.of(reduced, here.position, curves)
        gaussian = _in_lanes(curves.horseshoe, summary.terms(), 1)
        sample(curves.horseshoe, gaussian, state, 1, *np.empty((2, 0, 0, 0, 0)))
        beta = state.beta.T
        effects = (summary.intercept + times(summary.slope, beta))[:, :n_effects] + noise(
            summary.residual[:, :n_effects, :n_effects]
        )
        position = np.hstack([times(undo, beta), effects, here.position[:, regression.log_variances]])
        deviations = here.deviations + reduced.deviation_step(position - here.position)
        deviations += noise(invert(quadratic.donor_information + here.donor_precision[:, None]))
        here = replace(here, position=position, deviations=deviations)
        kept.append((np.hstack([beta, effects]), sigma2))
    by_lane = (np.stack(part, axis=2) for part in zip(*kept[settings.n_warmup :], strict=True))
    draws = (_joined(x.reshape(*seeds.shape, *x.shape[1:]).swapaxes(1, 2)) for x in by_lane)
    return Posterior.of_draws(next(draws), next(draws), len(undo))


def _run(
    prior: Horseshoe, terms: list[np.ndarray], sigma2: np.ndarray, seeds: np.ndarray, settings: Settings
) -> tuple[np.ndarray, np.ndarray]:
    """Return (features, coefficients or strata, chains × draws) of β and σ². `terms` are `Gaussian`'s, by feature."""
    n_features, n_chains, n_draws = len(seeds), settings.n_chains, settings.n_draws
    betas, sigma2s = (np.empty((n_features, x.shape[1], n_chains, n_draws)) for x in (prior.constant, sigma2))
    width = -(-N_LANES // n_chains)
    for some in (slice(start, start + width) for start in range(0, n_features, width)):
        state = State.start(seeds[some].ravel(), prior, np.repeat(sigma2[some].T, n_chains, axis=1))
        gaussian = _in_lanes(prior, [term[some] for term in terms], n_chains)
        sample(prior, gaussian, state, settings.n_warmup, betas[some], sigma2s[some])
    return _joined(betas), _joined(sigma2s)


def _in_lanes(prior: Horseshoe, terms: list[np.ndarray], n_chains: int) -> Gaussian:
    """Turn matrices into bands, and the first axis into lanes."""
    precision, shift, gram, *rest = terms
    linked = np.eye(shift.shape[1], dtype=bool) | precision.any(axis=0) | gram.any(axis=(0, 1))
    linked[prior.child, np.where(prior.parent < 0, prior.child, prior.parent)] = True
    rows = np.arange(len(linked))
    reach = rows - linked.argmax(axis=1)
    band = ..., rows[:, None], np.maximum(rows[:, None] - np.arange(reach.max() + 1), 0)
    arrays = precision[band], shift, gram[band], *rest
    return Gaussian(reach, *(np.ascontiguousarray(np.repeat(np.moveaxis(x, 0, -1), n_chains, axis=-1)) for x in arrays))


def _joined(draws: np.ndarray) -> np.ndarray:
    """Join the last two axes, of chains and draws."""
    return draws.reshape(*draws.shape[:2], draws.shape[2] * draws.shape[3])
