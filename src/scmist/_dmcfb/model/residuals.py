"""How far each sample lies from its site's pooled level. This is all that a test sees, and it knows no labels."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from .reads import pooled_level

N_CENTRING_STEPS = 3


class Residuals(NamedTuple):
    """Quasi-binomial scores for a shift in each sample's logit. Their ratio is that shift, to first order."""

    score: np.ndarray
    """(sites, samples): n (y − p), for a level y from reads that are worth n independent ones."""
    information: np.ndarray
    """(sites, samples): n p (1 − p), which is also the variance of the score."""
    level: np.ndarray
    """(sites,): the pooled level, p. Where it is 0 or 1, the site carries no information."""

    def only(self, sites: np.ndarray | np.bool_) -> "Residuals":
        """Return the residuals with all other sites' set to nothing."""
        if sites.all():
            return self
        score, information = self.score.copy(), self.information.copy()
        score[~sites] = information[~sites] = 0
        return Residuals(score, information, self.level)


def residuals(methylated: np.ndarray, total: np.ndarray, shift: np.ndarray | None = None) -> Residuals:
    """Compare effective counts with the pooled level, which `shift` moves for each sample by so many logits."""
    level = pooled_level(methylated, total)
    expected = level[:, None]
    if shift is not None:
        centre = logit(expected)
        for _ in range(N_CENTRING_STEPS):
            expected = expit(centre + shift)
            slope = (total * expected * (1 - expected)).sum(axis=1, keepdims=True) + 1e-300
            centre += np.clip((methylated - total * expected).sum(axis=1, keepdims=True) / slope, -1, 1)
        expected = expit(centre + shift)
    return Residuals(methylated - total * expected, total * (expected * (1 - expected)), level)
