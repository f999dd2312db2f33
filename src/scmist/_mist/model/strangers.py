"""Cells of another type, which are given to a lineage although they are off the trajectory."""

from collections.abc import Iterable

import numpy as np
import scipy

from ..._stats.residuals import stand_out

N_COMPONENTS = 4
N_SUREST, SURE = 15, 0.75
"""So many cells, each with at least this probability, show what a lineage is."""


def of_another_type(
    residuals: np.ndarray, moves: Iterable[np.ndarray], fates: np.ndarray, time: np.ndarray
) -> np.ndarray:
    """Return the cells of another type, from the leading principal components of the (features, cells) residuals.

    `fates` is (lineages, cells), and `moves` yields the residuals that each lineage's curve would explain.
    """
    lengths = np.linalg.norm(residuals, axis=0) + 1e-30
    unit = residuals / lengths
    components = np.linalg.eigh(unit @ unit.T)[1][:, -N_COMPONENTS:].T
    scores = components @ unit
    from_curves = np.stack([scores - components @ move / lengths for move in moves], axis=1)
    far = np.logical_or(*np.hsplit(stand_out(np.vstack([scores, -scores]).T), 2)).T
    return np.any([_on_component(*each, fates, time) for each in zip(scores, from_curves, far, strict=True)], axis=0)


def _on_component(
    score: np.ndarray, from_curve: np.ndarray, far: np.ndarray, fates: np.ndarray, time: np.ndarray
) -> np.ndarray:
    """Return the `far` cells that no lineage explains, and those that have drawn a lineage's curve to themselves.

    A curve is drawn away if its lineage's surest cells lie nearer to another. Otherwise it explains a cell that it
    brings a quarter of the way back, since one that rests on unsure fates is shrunk. So does its end's median cell.
    """
    noise, foreign = scipy.stats.median_abs_deviation(score, scale="normal") ** 2, np.zeros(len(score), bool)
    for own, distance in zip(fates, from_curve, strict=True):
        least, gain, committed = np.sort(own)[-N_SUREST:][0], distance**2 - from_curve**2, own > own.max() / 2
        typical = np.median(gain[:, own >= least], axis=1)
        if least >= SURE and typical.max() > noise:
            foreign |= committed & (gain[typical.argmax()] < -noise)
        else:
            end = np.median(score[committed & (time >= np.median(time[committed]))])
            far = far & (np.minimum(distance * score, (score - end) * score) > 0.75 * score**2)
    return far | foreign
