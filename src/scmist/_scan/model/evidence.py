"""Judge windows by their cells.

A cell's mean residual in a window is normal, about an intercept, covariates, a slope on the cell's genome-wide level,
its donor's level, and the terms of the contrast. All of these have normal priors, so they integrate out.
"""

import numpy as np
from scipy.special import logsumexp

from ..._stats.score_test import without_skew
from .windows import Regressors, Windows, by_window, misfits, moments, window_of

SLOPE_SD = 0.2
"""How far a region's response to its cells' genome-wide level may lie from the usual one, as a share of that."""
DONOR_LEVELS = {0.0: 0.55, 0.04: 0.25, 0.12: 0.14, 0.3: 0.06}
"""The prior of the spread of donors' levels in a region: mostly none, but all against nothing at genetic variants."""
PRIOR_CELLS = 8
"""The weight of a dispersion of 1 in a window's own, which few cells give poorly."""
AGREEMENT_PRIOR = 0.5
"""Added to the variance of a window's excess agreement, so that among few cells the large excesses rank first."""


def nuisance_columns(shift: np.ndarray, covariates: np.ndarray) -> np.ndarray:
    """Return the intercept, the cells' genome-wide levels and the covariates."""
    return np.column_stack([np.ones(len(shift)), shift, covariates]).astype(np.float32, order="C")


def bayes_factors(windows: Windows, columns: Regressors, donor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return twice the log Bayes factor of each window's terms, and (2, windows, terms) coefficients.

    The second are under a prior three times as wide. The first would flatten an early pulse into a slope the other way.
    """
    products, by_donor = moments(windows, columns, donor)
    prior, terms = _prior_precision(windows, products.shape[1]), slice(columns.nuisance.shape[1], -1)
    dispersion = _dispersion(windows, columns, products, _solve(products + prior))[:, None, None]
    products, by_donor = products / dispersion + prior, by_donor / dispersion

    without, within, coefficients, wider = [], [], [], np.zeros(products.shape[1])
    wider[terms] = 1 - 1 / 3**2
    for sd, chance in DONOR_LEVELS.items() if donor.any() else [(0, 1)]:
        shared, donor_volume = _integrated(by_donor, sd)
        reduced = products - shared
        factor = np.linalg.cholesky(reduced)
        diagonal = np.einsum("wii->wi", factor)
        volumes = np.log(diagonal)
        within.append(np.log(chance) - donor_volume - volumes[:, :-1].sum(axis=1) - diagonal[:, -1] ** 2 / 2)
        without.append(within[-1] + (volumes[:, terms] - factor[:, -1, terms] ** 2 / 2).sum(axis=1))
        coefficients.append([_solve(each)[:, terms.start :] for each in (reduced, reduced - np.diag(wider))])
    evidence = logsumexp(within, axis=0)
    averaged = np.einsum("sw,spwk->pwk", np.exp(within - evidence), coefficients)
    return 2 * (evidence - logsumexp(without, axis=0)), averaged


def explained(windows: Windows, columns: Regressors, donor: np.ndarray) -> np.ndarray:
    """Return the part of each entry's residual that the nuisance columns and the donors account for."""
    products, by_donor = moments(windows, columns, donor)
    sd = max(DONOR_LEVELS)
    shared, _ = _integrated(by_donor, sd)
    coefficients = _solve(products + _prior_precision(windows, products.shape[1]) - shared)
    fitted = windows.residual - misfits(windows, columns, coefficients, coefficients)[0]
    if donor.any():
        left = by_donor[..., -1] - np.einsum("wda,wa->wd", by_donor[..., :-1], coefficients)
        fitted += (left / (by_donor[..., 0] + 1 / sd**2))[window_of(windows), donor[windows.cell]]
    return fitted


def agreement_scores(windows: Windows, excess: np.ndarray) -> np.ndarray:
    """Return the signed square of each window's summed excess, over the cells' own sum of squares.

    Excesses are skewed to the right, so this is high less often by chance than it is under random signs.
    """
    total = by_window(windows, excess)
    return total * np.abs(total) / (by_window(windows, excess**2) + AGREEMENT_PRIOR)


def _prior_precision(windows: Windows, width: int) -> np.ndarray:
    """Return 1 for each column but the slope. That of the residuals keeps a perfect fit from being singular."""
    prior = np.tile(np.eye(width), (len(windows.level), 1, 1))
    prior[:, 1, 1] = 1 / (SLOPE_SD * windows.variance) ** 2
    return prior


def _solve(products: np.ndarray) -> np.ndarray:
    return np.linalg.solve(products[:, :-1, :-1], products[:, :-1, -1:])[..., 0]


def _integrated(sums: np.ndarray, sd: float) -> tuple[np.ndarray, np.ndarray]:
    """Integrate out the donors' levels. Return what that takes from the products, and half the log determinant."""
    inflation = 1 + sd**2 * sums[..., 0]
    return (sums * (sd**2 / inflation)[..., None]).transpose(0, 2, 1) @ sums, np.log(inflation).sum(axis=1) / 2


def _dispersion(windows: Windows, columns: Regressors, products: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Return the dispersion of all cells or, if it is larger, of those that bear on the terms, widened for skew.

    The first alone would trust a small group of cells that vary there, and the second one that happens to be alike.
    Where few cells bear on the terms, their mean is as skewed as the calls, and a large one is less of a surprise.
    """
    root = np.sqrt(windows.precision)
    misfit, effect = (root * x for x in misfits(windows, columns, coefficients, products[:, 0] / products[:, 0, :1]))
    squares, leverage, n_cells = misfit * misfit, effect * effect, np.diff(windows.pointers)
    residual, fitted = by_window(windows, squares) + 1e-12, by_window(windows, leverage) + 1e-12
    pooled = (residual + PRIOR_CELLS) / (np.maximum(n_cells - columns.nuisance.shape[1], 0) + PRIOR_CELLS)
    dispersion = np.maximum(pooled, by_window(windows, leverage * squares) / fitted)
    skewness = by_window(windows, squares * misfit) * by_window(windows, leverage * effect) * np.sqrt(n_cells)
    t = np.sqrt(fitted / dispersion)
    return fitted / without_skew(t, skewness / (residual * fitted) ** 1.5) ** 2
