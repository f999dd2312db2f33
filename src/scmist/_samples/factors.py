"""Find a design's hidden factors, and refuse those that cannot be told from what it tests."""

from __future__ import annotations

import numpy as np

from .._core.design import indicators
from .._core.text import listing
from .._genome.profile import Profile
from .compare import shifts_of
from .model.distances import association
from .model.factors import hidden_factors

MOST_SHARED = 0.8
"""If the tested terms explain more of a factor, adjusting for it costs four fifths of the samples."""
APART = 8.0
"""A factor belongs to the groups if they lie so many of one group's standard deviations apart in it."""
LEAST_GROUP = 4
LEAST_COVERED = 0.5
LEAST_WINDOWS = 200


def find_factors(
    profile: Profile,
    escaped: np.ndarray,
    tested: np.ndarray,
    known: np.ndarray,
    subjects: np.ndarray,
    n_factors: int | None,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return (samples, factors) with a mean of 0 and a variance of 1.

    Each subject has a methylome of its own, which is no factor. So factors are sought within subjects if the tested
    columns vary there, and otherwise in the subjects' means.
    """
    profile = profile.at((profile.total > 0).mean(axis=1) >= LEAST_COVERED)
    if len(profile.total) < LEAST_WINDOWS:
        raise ValueError(
            f"Hidden factors need {LEAST_WINDOWS} windows of neighbouring sites that half of the samples cover, and "
            f"the data has {len(profile.total)}. Use the object with all of its sites."
        )
    shift, seen = shifts_of(profile, escaped).shift, profile.total > 0
    members = indicators(subjects, subjects.max() + 1)
    means, rows = members / members.sum(axis=0), np.arange(len(subjects))
    # Beside what is known of whole subjects, as their group is in a test of group × visit.
    inside = np.hstack([known, members])
    if np.abs(tested - inside @ np.linalg.lstsq(inside, tested, rcond=None)[0]).max() > 1e-6:
        known = inside
    elif members.shape[1] < len(members):
        count = seen @ members
        shift, seen, rows = shift @ members / np.maximum(count, 1), count > 0, subjects
        tested, known, subjects = means.T @ tested, means.T @ known, np.unique(subjects)
    df = len(known) - np.linalg.matrix_rank(np.hstack([known, tested]), tol=1e-8)
    if n_factors and n_factors >= df:
        raise ValueError(f"n_factors={n_factors} is too many: the design leaves room for {max(df - 1, 0)} at most.")
    if df < 2:
        return np.empty((len(rows), 0))
    factors = hidden_factors(shift, seen, tested, known, subjects, n_factors, rng)[rows]
    factors -= factors.mean(axis=0)
    return factors / factors.std(axis=0) * np.sign(factors[np.abs(factors).argmax(axis=0), np.arange(factors.shape[1])])


def refuse_inseparable(
    factors: np.ndarray, tested: np.ndarray, known: np.ndarray, groups: np.ndarray | None, names: list[str]
) -> float:
    """Refuse factors that the tested columns all but determine. Otherwise return the most that these explain of any."""
    if factors.shape[1] == 0:
        return 0.0
    own, asked = (x - known @ np.linalg.lstsq(known, x, rcond=None)[0] for x in (factors, tested))
    frame = np.linalg.qr(own)[0]
    # The first canonical variate.
    worst = frame @ np.linalg.svd(frame.T @ np.linalg.qr(asked)[0])[0][:, 0]
    share, is_apart = float(association(worst[:, None], tested, known)[0][0]), False
    if groups is not None:
        parts = [worst[groups == g] for g in np.unique(groups)]
        sds = [part.std(ddof=1) for part in parts if len(part) >= LEAST_GROUP]
        is_apart = bool(np.ptp([part.mean() for part in parts]) > APART * min(sds, default=np.inf))
    if share > MOST_SHARED or is_apart:
        raise ValueError(
            f"A hidden factor cannot be told from {listing(names)}, which explains {share:.0%} of it"
            f"{', and in one group it hardly varies' * is_apart}. It may be the effect itself, as the purity of "
            "tumours is, or a batch or a cell type that goes with it. Adjusting for it would remove the findings. Fit "
            "without hidden factors, or with measured covariates."
        )
    return share
