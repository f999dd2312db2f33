"""Factors that many windows follow, such as the shares of cell types, also where they go with what is tested.

As in CATE (Wang, Zhao, Hastie and Owen 2017), loadings come from the principal components of what the design leaves.
Windows without an effect of their own then show how far each factor goes with the design: their apparent effects are
their loadings times that. A robust regression finds it, corrected for the loadings' noise (McKennan and Nicolae 2019).
"""

import numpy as np
from scipy import linalg
from scipy.special import chdtrc, hyp2f1

from ..._stats.dispersion import VariancePrior, unshared_variances

MOST_FACTORS = 10
N_FLIPS = 19
FLIPPED_TOGETHER = 16
"""Neighbouring windows repeat one another, so they keep their signs together."""
MARGIN = 1.05
"""The first factor must have this many times the variance that any flip gives, so that clean cohorts get none.

Further ones need only beat a typical flip, or go with the tested effects: one too many costs a little power, and one
too few gives false findings.
"""
SIGNIFICANT = 0.01
"""Strict, since a component that passes by chance has loadings like the true effects, and takes those with it."""
LEAST_TRUE = 0.15
"""The share of the loadings' variance that is never taken for noise, so that a needless factor gets no wild slope."""
BISQUARE = 3.0
"""Tukey's usual 4.685 fails where a fifth of the windows have effects of one sign, and the factor then absorbs them."""
N_STEPS = 30
PRIOR_DF = 4


def hidden_factors(
    residual: np.ndarray,
    seen: np.ndarray,
    tested: np.ndarray,
    known: np.ndarray,
    subjects: np.ndarray,
    n_factors: int | None,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return (samples, factors), given the tested columns of a design and all others, which span a constant."""
    design = np.hstack([known, tested])
    values, scale = _completed(residual, seen, design), _sample_scales(residual, seen)
    values, frame = values / scale, linalg.orth(design / scale[:, None], 1e-8)
    rest = values - values @ frame @ frame.T
    df, squares = len(frame) - frame.shape[1], np.square(rest).sum(axis=1)
    varies = squares > 1e-12
    if not varies.any():
        return np.empty((len(frame), 0))
    values, rest, seen = values[varies], rest[varies], seen[varies]
    others = linalg.orth(known / scale[:, None], 1e-8)
    direct = linalg.orth(frame - others @ (others.T @ frame), 1e-6)
    # Windows that vary more count more, since few may follow a factor, but none counts without bound.
    length = np.sqrt(squares[varies, None] + 2 * np.median(squares[varies]))
    unit = rest / length
    if n_factors is None:
        n_factors = _count(unit, values @ direct / length, frame, subjects, min(MOST_FACTORS, df // 2), rng)
    if n_factors == 0:
        return np.empty((len(frame), 0))

    scores = _components(unit, n_factors)
    for _ in range(3):
        loadings = rest @ scores
        own = np.square(rest - loadings @ scores.T).sum(axis=1) / (df - n_factors)
        # Missing entries follow the factors too.
        values = np.where(seen, values, values - rest + loadings @ scores.T)
        rest = values - values @ frame @ frame.T
        prior = VariancePrior(np.quantile(own, 0.25), PRIOR_DF)
        sd = np.sqrt(prior.moderate(own, np.array(df - n_factors))[0])[:, None]
        scores = _components(rest / sd, n_factors)
    along = _robust_slopes(values @ direct / sd, rest @ scores / sd, _noise(own, df - n_factors, prior))
    return (scores + direct @ along.T) * scale[:, None]


def _noise(variance: np.ndarray, df: int, prior: VariancePrior) -> np.ndarray:
    """Estimate each true variance over its moderated estimate without bias, by Stein's identity for the chi-square.

    The plain ratio is too small, since a variance that is low by chance also gets more weight.
    """
    ratio = variance / (prior.df * prior.scale + 1e-300)
    return (prior.df + df) * ratio * hyp2f1(1, df / 2, df / 2 + 1, -df * ratio)


def _completed(residual: np.ndarray, seen: np.ndarray, design: np.ndarray) -> np.ndarray:
    """Fill in missing entries with the design's fit, by expectation-maximisation."""
    frame, values = linalg.orth(design, 1e-8), residual.copy()
    lacking = ~seen.all(axis=1)
    for _ in range(10):
        values[lacking] = np.where(seen[lacking], residual[lacking], values[lacking] @ frame @ frame.T)
    return values


def _sample_scales(residual: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Return how much noisier each sample is than a typical one, so that no noisy sample passes for a factor."""
    return np.sqrt(unshared_variances(residual, seen.astype(float), np.arange(seen.shape[1])))


def _components(values: np.ndarray, n: int) -> np.ndarray:
    return np.linalg.eigh(values.T @ values)[1][:, ::-1][:, :n]


def _count(
    rest: np.ndarray, effects: np.ndarray, frame: np.ndarray, subjects: np.ndarray, most: int, rng: np.random.Generator
) -> int:
    """Count the components that stand out from those of residuals with random signs (Hong, Sheng and Dobriban 2020).

    A subject's samples flip together, and every variance is kept. Each component is taken out before the next.
    """
    blocks, rest = np.arange(len(rest)) // FLIPPED_TOGETHER, rest.astype(np.float32)
    for n in range(most):
        variances, vectors = np.linalg.eigh(rest.T @ rest)
        beside = linalg.null_space(frame.T)
        shares = np.empty(N_FLIPS)
        for flip in range(N_FLIPS):
            signs = rng.choice(np.array([-1, 1], np.float32), (blocks[-1] + 1, subjects.max() + 1))
            flipped = rest * signs[:, subjects][blocks]
            null = np.linalg.eigvalsh(beside.T @ (flipped.T @ flipped) @ beside)
            shares[flip] = null[-1] / null.sum()
        loadings = rest @ vectors[:, -1]
        stands_out = variances[-1] / variances.sum() >= (np.median(shares) if n else MARGIN * shares.max())
        if not (stands_out or (n and _goes_with(loadings, effects))):
            return n
        rest, frame = rest - np.outer(loadings, vectors[:, -1]), np.column_stack([frame, vectors[:, -1]])
    return most


def _goes_with(loadings: np.ndarray, effects: np.ndarray) -> bool:
    """Test whether loadings predict the tested effects. A factor may go with those and hardly vary besides."""
    bound = BISQUARE * 1.48 * np.median(np.abs(effects), axis=0)
    products = loadings[:, None] * effects.clip(-bound, bound)
    sums = np.add.reduceat(products, np.arange(0, len(products), FLIPPED_TOGETHER))
    score = sums.sum(axis=0)
    return bool(chdtrc(len(score), score @ np.linalg.pinv(sums.T @ sums) @ score) < SIGNIFICANT)


def _robust_slopes(effects: np.ndarray, loadings: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Regress (windows, tested) effects on loadings, by Tukey's weights. Both have variance `noise`.

    The scale is that of this noise. One from the misfits would grow with a wide effect, and let the slopes absorb it.
    Least squares gives the start: from slopes of 0, the very windows that mark a strong factor would get no weight.
    """
    slopes = np.linalg.lstsq(loadings, effects)[0]
    for _ in range(N_STEPS):
        misfit = np.square(effects - loadings @ slopes) / (noise.mean() * (1 + np.square(slopes).sum(axis=0)))
        square = np.minimum(misfit.mean(axis=1) / BISQUARE**2, 1)
        weighted = loadings.T * (1 - square) ** 2
        slope_of_score = (1 - square) * (1 - square - 4 * square / effects.shape[1])
        # The loadings' noise would draw the slopes towards 0.
        variances, axes = np.linalg.eigh(weighted @ loadings)
        true = np.maximum(variances - noise @ slope_of_score, LEAST_TRUE * variances)
        slopes = (axes / true) @ axes.T @ weighted @ effects
    return slopes
