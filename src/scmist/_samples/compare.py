"""A cohort's samples in windows across the genome, and what they show of one another."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._core.log import logger
from .._core.text import listing
from .._genome.profile import Profile
from .._stats.global_level import NOTABLE_DRIFT, SIGNIFICANT
from .model.distances import Distances, Shifts, association
from .model.sex import Sexes
from .model.suspects import Outliers, Resemblance, duplicates, outliers, resemblance

MAX_SAMPLES = 2000
"""All pairs are compared."""
LEAST_WINDOWS = 100
"""A few loci cannot tell a wrong sample from a true difference."""
SEX_SHARE = 0.2
"""The share of the sexes' variance that the design may explain without a warning: 1 female in 4 against 3 has 0.25."""


class Suspects(NamedTuple):
    """What each check found."""

    twin: np.ndarray
    outliers: Outliers
    resemblance: Resemblance


@dataclass(frozen=True)
class Comparison:
    """Samples, and how much of each one's level is failed conversion."""

    profile: Profile
    escaped: np.ndarray

    @property
    def is_possible(self) -> bool:
        """Whether enough windows have reads in several samples."""
        return bool(np.count_nonzero(np.count_nonzero(self.shifts.weight, axis=1) > 1) >= LEAST_WINDOWS)

    @cached_property
    def shifts(self) -> Shifts:
        """On the autosomes, with conversion evened out."""
        return shifts_of(self.profile.autosomes(), self.escaped)

    @cached_property
    def distances(self) -> Distances:
        """Between all samples."""
        return Distances.of(self.shifts)

    @cached_property
    def sexes(self) -> Sexes:
        """The evidence of each sample's sex."""
        profile = self.profile
        return Sexes.of(profile.methylated, profile.total, profile.n_sites, profile.chromosome)

    def suspects(self, groups: np.ndarray, subjects: np.ndarray, covariates: np.ndarray) -> Suspects:
        """Run the checks in turn. Twins count as one subject, and outliers say nothing of their groups."""
        twin = duplicates(self.distances, groups, subjects)
        subjects = subjects.copy()
        for one, other in zip(np.flatnonzero(twin >= 0), twin[twin >= 0], strict=True):
            subjects[subjects == subjects[one]] = subjects[other]
        far = outliers(self.distances, groups, subjects)
        trusted = ~(far.is_outlier | far.is_extreme)
        return Suspects(twin, far, resemblance(self.shifts.without(covariates, groups), groups, subjects, trusted))


def shifts_of(profile: Profile, escaped: np.ndarray) -> Shifts:
    """Return the samples' shifts, as if all had converted alike."""
    level = profile.level
    lifted = np.outer(1 - level, escaped - escaped.mean()) * (profile.total > 0)
    return Shifts.of(profile.residual - lifted, profile.noise, profile.total, level)


def warn_of_suspects(suspects: Suspects, names: pd.Index, groups: np.ndarray, labels: list[str], advice: str) -> None:
    """Name the duplicates, and the samples that resemble another group."""
    twin, (other, _, is_misplaced) = suspects.twin, suspects.resemblance
    if pairs := sorted({tuple(sorted(names[[i, twin[i]]])) for i in np.flatnonzero(twin >= 0)}):
        logger.warning(
            "Some samples look like duplicates: %s. Counted as replicates, they give false findings. Keep one of each, "
            "sum their reads, or name their common origin in sample_key.%s",
            *("; ".join(f"{one!r} and {second!r}" for one, second in pairs[:5]) + "; …" * (len(pairs) > 5), advice),
        )
    if len(rows := np.flatnonzero(is_misplaced)):
        cases = [f"{names[i]!r} is labelled {labels[groups[i]]!r} but resembles {labels[other[i]]!r}" for i in rows]
        logger.warning(
            "Some samples may be swapped: %s. A wrong label hides true findings.%s",
            *("; ".join(cases[:5]) + "; …" * (len(cases) > 5), advice),
        )


def warn_of_sexes(comparison: Comparison, tested: np.ndarray, known: np.ndarray, names: list[str]) -> None:
    """Say so if the sexes go with the tested columns of a design, beyond the `known` ones."""
    female = comparison.sexes.is_female()
    rows = ~np.isnan(female)
    if 0 < np.nansum(female) < rows.sum():
        (share,), (pvalue,) = association(female[rows, None], tested[rows], known[rows])
        if share > SEX_SHARE or pvalue < 0.05:
            logger.warning(
                "The sexes go with %s, to judge by X and Y, so findings there may be differences between the sexes. "
                "Add the sex as a covariate (tl.check_samples finds it), or leave X and Y out with mask_var.",
                listing(names),
            )


def warn_of_shift(comparison: Comparison, tested: np.ndarray, known: np.ndarray, names: list[str]) -> None:
    """Say so if the samples' genome-wide levels go with the tested columns of a design, beyond the `known` ones."""
    shift = comparison.shifts.genome_wide()
    (share,), (pvalue,) = association(shift[:, None], tested, known)
    left = shift - known @ np.linalg.lstsq(known, shift, rcond=None)[0]
    if pvalue < SIGNIFICANT and (size := 2 * left.std() * np.sqrt(share)) > NOTABLE_DRIFT:
        logger.warning(
            "Methylation differs with %s across the whole genome, by about %.2f logits, so many findings will be part "
            "of that. Pass adjust_global=True to find what changes beyond it.",
            *(listing(names), size),
        )
