"""Simulate single-cell methylation along pseudotime."""

from __future__ import annotations

from typing import Literal

import numpy as np
import pandas as pd
from numpy.polynomial.legendre import legvander
from numpy.typing import ArrayLike
from scipy.special import expit, logit, softmax

from .._core.access import Data
from .._core.checks import Seed, check_choice, check_fraction, check_integer
from .._core.counts import new_counts
from .._mist.model.families.moments import median_level
from .._mist.model.settings import MAX_LINEAGES
from ._limits import MAX_ENTRIES, MAX_FEATURES, MAX_OBSERVATIONS, refuse_too_large
from ._simulate_expression import MIN_STEADY_GENES, with_expression

STAGE_VARIANCES = np.array([1.6, 1.1, 0.7, 0.5])
# The width of each shape in pseudotime, and the range of its centre.
SHAPES = {
    "gentle switch": (0.08, (0.2, 0.8)),
    "sharp switch": (0.02, (0.2, 0.8)),
    "late switch": (0.02, (0.88, 0.94)),
    "pulse": (0.06, (0.2, 0.8)),
    "narrow pulse": (0.02, (0.2, 0.8)),
}
BETA_RHO = 0.1
BRANCH_TIME = 0.3
PARTING_SPEED = 5.0
"""How fast lineages move apart along pseudotime, in units of the spread of their cells."""


def simulate_trajectory(
    n_cells: int = 1000,
    n_features: int = 500,
    *,
    n_groups: int = 1,
    n_lineages: int = 1,
    depth: float = 15.0,
    missing: float = 0.0,
    changing: float = 0.1,
    effect: tuple[float, float] = (0.1, 0.5),
    level: float | None = None,
    offset: float = 0.0,
    n_donors: int = 0,
    drift: float = 0.0,
    shape: str = "polynomial",
    shared: float = 0.4,
    cells: Literal["logit-normal", "beta", "alleles"] = "logit-normal",
    statistic: Literal["mean", "median"] = "mean",
    pseudotime: ArrayLike | None = None,
    lag: tuple[float, float] | None = None,
    rng: Seed = 0,
) -> Data:
    """Simulate single cells' counts along pseudotime, and store the truth beside them.

    Depth varies by feature, cell and entry.

    Parameters
    ----------
    n_cells, n_features
        The size of the data, at most 200 million entries.
    n_groups
        The number of groups, of equal size. Cell i is in group i modulo `n_groups`.
    n_lineages
        The number of lineages, in place of groups. They part at pseudotime 0.3, and lineage k has a share of the cells
        in proportion to 1 / k. A changing feature departs in one of them, with its shape fitted into the time left.
    depth
        The mean number of reads for a cell and feature.
    missing
        The share of entries to blank, beyond those that draw no read.
    changing
        The share of features that change along pseudotime or, with groups, change differently in the last group.
    effect
        The range from which the size of a change is drawn, in logits.
    level
        The baseline level of all features. By default their logits are N(0.5, 1.2²).
    offset
        A constant by which later groups differ from the first, in methylation units, toward the middle.
    n_donors
        The number of donors in each group, each with a quadratic deviation of about 0.2 logits a term.
    drift
        How far the genome-wide level rises along pseudotime, in logits. Cells then also vary in it, by 0.3.
    shape
        ``"polynomial"`` is a random quartic, and its size is its root mean square. ``"gentle switch"``,
        ``"sharp switch"``, ``"late switch"``, ``"pulse"`` and ``"narrow pulse"`` go up or down, and their size is
        their height.
    shared
        The size of a change that several groups or lineages have in common, in every feature.
    cells
        How cells vary around the curve. ``"logit-normal"`` logits have a variance that falls from 1.6 to 0.5 over four
        stages. ``"beta"`` levels have ρ = 0.1. ``"alleles"`` are two for each cell, each methylated or not as a whole.
    statistic
        What the curve is, for logit-normal cells: their mean, as in the default model of :func:`scmist.tl.mist`, or
        their median, as in the other likelihoods. Since the variance falls, the two cannot both be flat.
    pseudotime
        Times from 0 to 1, repeated until every cell has one. By default they are drawn from Beta(0.8, 0.8).
    lag
        Also simulate RNA counts, and return a MuData of ``"met"`` and ``"rna"``. Each feature's gene, named in
        ``var["gene_symbol"]``, falls where it rises. Every second gene does so earlier or later, by a time in `lag`.
    rng
        The seed.

    Returns
    -------
    Counts in ``layers["methylated"]`` and ``layers["total"]``, and levels in `X`; ``obs["pseudotime"]``, and
    ``obs["group"]`` and ``obs["donor"]`` if there are any. With lineages, ``obsm["fates"]`` holds each cell's
    probabilities, which are calibrated. The truth is in:

    ``layers["true_level"]``
        The curve of each cell's group or lineage at its pseudotime, without donors and drift.
    ``var["true_change"]``, ``var["true_effect"]``
        Whether the feature changes, and by how many logits.
    ``var["true_time"]``
        The centre of a switch or a pulse.
    ``obs["true_lineage"]``, ``var["true_lineage"]``
        The lineage that a cell will join, and the one in which a feature departs.
    ``var["true_lag"]``
        How much later the gene changes.
    ``varm["true_sigma2"]``
        The variance of logit-normal cells in each stage.
    """
    n_groups, n_donors = check_integer("n_groups", n_groups, 1), check_integer("n_donors", n_donors, 0)
    n_lineages = check_integer("n_lineages", n_lineages, 1, MAX_LINEAGES)
    if n_groups > 1 and n_lineages > 1:
        raise ValueError("Pass n_groups or n_lineages, and not both: tl.mist compares one or the other.")
    n_cells = check_integer("n_cells", n_cells, 1, MAX_OBSERVATIONS)
    n_features = check_integer("n_features", n_features, 1, min(MAX_FEATURES, MAX_ENTRIES // n_cells))
    refuse_too_large("groups × donors", n_groups * max(n_donors, 1), MAX_OBSERVATIONS)
    refuse_too_large("donors × features", n_groups * n_donors * n_features)
    if lag is not None:  # There are as many steady genes again, and each gene is drawn by itself.
        refuse_too_large("features with a gene", n_features, MAX_OBSERVATIONS)
        refuse_too_large("cells × genes", n_cells * (n_features + max(n_features, MIN_STEADY_GENES)))
    for name, share in (("missing", missing), ("changing", changing), ("offset", offset), ("level", level or 0)):
        check_fraction(name, share)
    if not 0 < depth <= 1e6:
        raise ValueError(f"depth must be above 0 and at most a million, not {depth!r}.")
    check_choice("shape", shape, ("polynomial", *SHAPES))
    check_choice("cells", cells, ("logit-normal", "beta", "alleles"))
    check_choice("statistic", statistic, ("mean", "median"))
    random = np.random.default_rng(rng)

    time = random.beta(0.8, 0.8, n_cells) if pseudotime is None else np.resize(np.asarray(pseudotime, float), n_cells)
    if not ((time >= 0) & (time <= 1)).all():
        raise ValueError("pseudotime must hold numbers from 0 to 1.")
    group = np.arange(n_cells) % n_groups
    donor = group * n_donors + np.arange(n_cells) // n_groups % max(n_donors, 1)
    cell_depth = depth * _factor(random, 0.5, n_cells)
    cell_shift = drift * (time - 0.5) + random.normal(0, 0.3, n_cells) * (drift != 0)

    sizes = random.uniform(*effect, n_features) * (random.permutation(n_features) < round(changing * n_features))
    baselines = random.normal(0.5, 1.2, n_features) if level is None else np.full(n_features, logit(level))
    sigma2 = np.outer(random.lognormal(0, 0.5, n_features), STAGE_VARIANCES)
    stage = np.minimum(time * len(STAGE_VARIANCES), len(STAGE_VARIANCES) - 1).astype(int)

    # The curve that each cell follows, and the one in which each feature has its own change.
    curve, changed, own_shapes = group, np.full(n_features, n_groups - 1), _shapes
    if n_lineages > 1:
        curve, fates = _fates(random, time, n_lineages)
        changed, own_shapes = random.integers(n_lineages, size=n_features), _departures

    methylated, total = np.empty((2, n_cells, n_features), dtype=np.int32)
    truth, centres = np.empty(total.shape, dtype=np.float32), np.empty(n_features)
    step = max(1, 2**20 // n_cells)
    for part in (slice(start, start + step) for start in range(0, n_features, step)):
        n = len(sizes[part])
        mean = baselines[part] + shared * (n_groups * n_lineages > 1) * _shapes(random, shape, time, n)[0]
        moved = expit(mean) - np.copysign(offset, baselines[part])
        mean = np.where((group > 0)[:, None] & (offset > 0), logit(np.clip(moved, 1e-3, 1 - 1e-3)), mean)
        own, centres[part] = own_shapes(random, shape, time, n)
        mean += (curve[:, None] == changed[part]) * sizes[part] * own
        truth[:, part] = expit(mean)
        if n_donors:
            deviations = random.normal(0, 0.2, (n_groups * n_donors, 3, n)) * random.lognormal(0, 0.4, n)
            mean += np.einsum("jk,jkf->jf", _legendre(time)[:, :3], deviations[donor])
        mean += np.outer(cell_shift, random.normal(1, 0.3, n))
        reads = random.poisson(np.outer(cell_depth, _factor(random, 0.8, n)) * random.gamma(2, 1 / 2, mean.shape))
        total[:, part] = reads * (random.random(mean.shape) >= missing)
        levels = _cell_levels(random, cells, statistic, mean, sigma2[part, stage].T)
        methylated[:, part] = random.binomial(total[:, part], levels)

    obs = pd.DataFrame({"pseudotime": time}, index=[f"cell_{i}" for i in range(n_cells)])
    if n_groups > 1:
        obs["group"] = pd.Categorical.from_codes(group, [f"group_{i + 1}" for i in range(n_groups)])
    if n_donors:
        obs["donor"] = pd.Categorical.from_codes(donor, [f"donor_{i + 1}" for i in range(n_groups * n_donors)])
    var = pd.DataFrame({"true_change": sizes != 0, "true_effect": sizes}, [f"feature_{i}" for i in range(n_features)])
    adata = new_counts(methylated, total, obs, var)
    adata.layers["true_level"] = truth
    if cells == "logit-normal":
        adata.varm["true_sigma2"] = sigma2
    if shape in SHAPES:
        adata.var["true_time"] = centres
    if n_lineages > 1:
        names = [f"lineage_{k + 1}" for k in range(n_lineages)]
        adata.obsm["fates"] = pd.DataFrame(fates, adata.obs_names, names)
        adata.obs["true_lineage"] = pd.Categorical.from_codes(curve, names)
        adata.var["true_lineage"] = pd.Categorical.from_codes(np.where(sizes != 0, changed, -1), names)
    return adata if lag is None else with_expression(adata, curve, lag, random)


def _fates(random: np.random.Generator, time: np.ndarray, n_lineages: int) -> tuple[np.ndarray, np.ndarray]:
    """Draw each cell's lineage, and return it with its posterior given a noisy position, as RNA would show it."""
    shares = softmax(-np.log(np.arange(1, n_lineages + 1)))
    lineage = random.choice(n_lineages, len(time), p=shares)
    distance = PARTING_SPEED * np.maximum(time - BRANCH_TIME, 0)[:, None]
    position = random.normal(distance * np.eye(n_lineages)[lineage])
    return lineage, softmax(distance * position + np.log(shares), axis=1)


def _factor(random: np.random.Generator, spread: float, size: int) -> np.ndarray:
    """Draw log-normal factors with a mean of 1."""
    return random.lognormal(-(spread**2) / 2, spread, size)


def _legendre(time: np.ndarray) -> np.ndarray:
    return legvander(2 * time - 1, 4) * np.sqrt(2 * np.arange(5) + 1)


def _shapes(random: np.random.Generator, shape: str, time: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return (cells, size) changes of size 1, and the centre of each."""
    if shape == "polynomial":
        weights = random.normal(0, 1 / np.arange(1, 5), (size, 4))
        weights /= np.linalg.norm(weights, axis=1, keepdims=True)
        return _legendre(time)[:, 1:] @ weights.T, np.full(size, np.nan)
    width, bounds = SHAPES[shape]
    centres = random.uniform(*bounds, size)
    since = (time[:, None] - centres) / width
    rise = np.exp(-(since**2) / 2) if "pulse" in shape else expit(since)
    return random.choice([-1, 1], size) * (rise - 0.5), centres


def _departures(random: np.random.Generator, shape: str, time: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `_shapes` over the time since the branching, which start from 0."""
    since = np.maximum(time - BRANCH_TIME, 0) / (1 - BRANCH_TIME)
    changes, centres = _shapes(random, shape, np.append(0, since), size)
    return changes[1:] - changes[0], BRANCH_TIME + (1 - BRANCH_TIME) * centres


def _cell_levels(
    random: np.random.Generator, cells: str, statistic: str, logits: np.ndarray, sigma2: np.ndarray
) -> np.ndarray:
    """Draw each cell's own level around the curve."""
    if cells == "beta":
        return random.beta(*(expit(sign * logits) * (1 / BETA_RHO - 1) for sign in (1, -1)))
    if cells == "alleles":
        return random.binomial(2, expit(logits)) / 2
    median = logit(median_level(logits, sigma2)) if statistic == "mean" else logits
    return expit(random.normal(median, np.sqrt(sigma2)))
