"""Find and check what mist needs to know about the cells."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd

from .._core.checks import check_integer
from .._core.design import Covariates, encode_covariates, indicators
from .._core.fates import Key
from .._core.log import logger
from .._core.observations import Keys, Observations
from .._core.text import listing
from .model.algebra import row_products
from .model.basis import Basis, Polynomial, Spline
from .model.clock import Clock
from .model.coverage import MAX_TIME_POINTS, inside, intersection
from .model.hypotheses import N_SHAPES, shapes
from .model.layout import Cells
from .model.lineages import Paths, without_floor
from .model.plan import donor_freedom, groups_overlap
from .model.settings import MAX_DONORS, MAX_GROUPS, MAX_LINEAGES, MAX_STAGES

ONE_GROUP = "all"
MIN_CELLS_PER_DONOR = 3
MIN_DONOR_FREEDOM = 0.5
"""Two donors at the same times leave one difference, less a little that the curve takes by chance."""


@dataclass(frozen=True)
class Design:
    """The cells of a fit, and the labels behind the model's codes."""

    observations: Observations
    pseudotime: np.ndarray
    rank: bool
    clock: Clock
    cells: Cells
    basis: Basis
    boundaries: np.ndarray
    """The model's times at which the second and later stages begin."""
    groups: list[str]
    """The names of the groups, or of the lineages."""
    covariates: Covariates


def make_design(
    observations: Observations, *, degree: int | None, stages: int | Sequence[float], rank: bool, min_cells: int
) -> Design:
    """Lay out the cells for the model, or refuse a design that cannot be fitted."""
    keys, lineages, n_cells = observations.keys, observations.fates, len(observations)
    key, groupby = str(keys.pseudotime_key), keys.groupby
    assert observations.time is not None
    if lineages is not None and (groupby is not None or degree is not None):
        raise ValueError(
            "Lineages go with neither groupby nor degree: they are splines that leave one trunk. "
            "Fit one group at a time, with mask_obs."
        )
    groups = pd.Categorical([ONE_GROUP] * n_cells) if observations.groups is None else observations.groups
    names, group, fates = list(groups.categories), groups.codes.astype(np.int64), None
    _check_groups(names, group, groupby, min_cells)
    if lineages is not None:
        _check_lineages(lineages, observations.time, keys.lineage_key, min_cells)
        fates = without_floor(lineages.to_numpy())

    pseudotime = _without_rounding_errors(observations.time)
    n_times = _fewest_times(pseudotime, group, names, key)
    clock = Clock.of(pseudotime, rank=rank)
    cells = Cells(clock.to_model(pseudotime), group, observations.donor_codes, np.empty((n_cells, 0)), fates)
    _check_donor_count(cells, names, keys.sample_key)
    basis = Spline.of(cells.time) if degree is None else _polynomial(degree, n_times, key)
    curves = names if lineages is None else list(lineages.columns)
    _check_overlap(cells, clock, curves, key)
    _check_donors(cells, basis, keys)
    if fates is not None:
        _warn_of_lone_lineages(cells, curves, min_cells)

    beside = {groupby: indicators(group, len(names))} if groupby else {}
    if fates is not None:
        beside[str(keys.lineage_key)] = fates
    if keys.covariates:
        # A spline's own terms are many, and a covariate that one of them explains by chance is no fault.
        trends = np.column_stack([cells.time, shapes(basis, cells.time, cells.time, N_SHAPES)[:, 1:]])
        beside[key] = row_products(
            indicators(group, len(names)), basis(cells.time) if basis.n_terms >= n_times else trends
        )
    covariates = encode_covariates(observations.covariates, n_cells, beside=beside)
    cells, boundaries = replace(cells, covariates=covariates.matrix), _boundaries(stages, clock)
    return Design(observations, pseudotime, rank, clock, cells, basis, boundaries, curves, covariates)


def design_like(design: Design, observations: Observations, min_cells: int) -> Design:
    """Lay out the same cells under other times or labels, with the same kind of curves, stages and weights."""
    time, degree = np.asarray(observations.time), design.basis.degree if isinstance(design.basis, Polynomial) else None
    stages = stages_within(design.clock.to_user(design.boundaries), time)
    other = make_design(observations, degree=degree, stages=stages, rank=design.rank, min_cells=min_cells)
    return replace(other, cells=replace(other.cells, own_rho=design.cells.own_rho))


def stages_within(boundaries: np.ndarray, time: np.ndarray) -> list[float]:
    """Return the boundaries that part some cells."""
    return [edge for edge in np.unique(boundaries) if time.min() < edge < time.max()]


def _check_lineages(fates: pd.DataFrame, time: np.ndarray, key: Key | None, min_cells: int) -> None:
    if fates.shape[1] > MAX_LINEAGES:
        raise ValueError(f"{key!r} has {fates.shape[1]:,} lineages, and the limit is {MAX_LINEAGES}. Sum or drop some.")
    if len(small := fates.columns[fates.sum() < min_cells]):
        raise ValueError(f"In {key!r}, {listing(small)} is worth fewer than min_cells={min_cells} cells. Leave it out.")
    if len(alike := fates.columns[fates.std() < 1e-6]):
        raise ValueError(
            f"In {key!r}, all cells are equally likely to join {listing(alike)}, so it has no curve of its own. "
            "lineage_key takes fate probabilities, Slingshot's weights or labels."
        )
    first, last = np.array([[time[own].min(), time[own].max()] for own in (fates > 0).to_numpy().T]).T
    n_beside = ((first[:, None] <= last) & (first <= last[:, None])).sum(axis=1) - 1
    if len(alone := fates.columns[n_beside == 0]):
        raise ValueError(
            f"In {key!r}, no cell of another lineage lies at the times of {listing(alone)}. If these cells are the "
            "trunk, give them no label (NaN), so that all lineages share them."
        )


def _warn_of_lone_lineages(cells: Cells, names: list[str], min_cells: int) -> None:
    members = Paths.of(cells.time, cells.membership).members(cells.time, cells.membership)
    for k, name in enumerate(names):
        others = np.vstack(cells.covered[:k] + cells.covered[k + 1 :])
        own = cells.time[members[:, k] & ~members.all(axis=1)]
        if inside(own, others, 0).sum() < min_cells <= len(own):
            logger.warning(
                "Lineages are compared at equal pseudotime, and once %r has left the trunk, no other has cells at its "
                "times. Its curve is fitted, but the tests will miss how it differs. Bring the lineages to one scale.",
                name,
            )


def _check_groups(names: list[str], group: np.ndarray, groupby: str | None, min_cells: int) -> None:
    if len(names) > MAX_GROUPS:
        raise ValueError(
            f"obs[{groupby!r}] has {len(names):,} groups, and the limit is {MAX_GROUPS}. Merge or mask some."
        )
    small = [
        name for name, size in zip(names, np.bincount(group, minlength=len(names)), strict=True) if size < min_cells
    ]
    if small and groupby is None:
        raise ValueError(f"There are {len(group)} cells, and a curve needs min_cells={min_cells}.")
    if small:
        raise ValueError(
            f"In obs[{groupby!r}], {listing(small)} has fewer than min_cells={min_cells} cells. "
            "Leave it out with mask_obs."
        )
    if groupby is not None and len(names) == 1:
        logger.warning("obs[%r] has one group, so the test is of change along pseudotime.", groupby)


def _without_rounding_errors(pseudotime: np.ndarray) -> np.ndarray:
    """Make one time point of those that differ only as 0.3 and 0.1 + 0.2 do."""
    rounded = np.round((pseudotime - pseudotime.min()) / (np.ptp(pseudotime) or 1), 6)
    _, first, which = np.unique(rounded, return_index=True, return_inverse=True)
    return pseudotime[first][which] if len(first) <= MAX_TIME_POINTS else pseudotime


def _fewest_times(pseudotime: np.ndarray, group: np.ndarray, names: list[str], key: str) -> int:
    n_times, name = min((len(np.unique(pseudotime[group == g])), name) for g, name in enumerate(names))
    if n_times == 1:
        where = f"obs[{key!r}]" + (f" in group {name!r}" if len(names) > 1 else "")
        raise ValueError(
            f"{where} has one distinct value, and a curve needs at least 2. To compare groups, see tl.dmcfb."
        )
    return n_times


def _polynomial(degree: int, n_times: int, key: str) -> Polynomial:
    if n_times <= degree:
        logger.warning(
            "A curve rests on %d distinct values of obs[%r], so the degree is %d and not %d.",
            n_times,
            key,
            n_times - 1,
            degree,
        )
    return Polynomial(min(degree, n_times - 1))


def _boundaries(stages: int | Sequence[float], clock: Clock) -> np.ndarray:
    if np.ndim(stages) == 0:
        n_stages = check_integer("stages", stages, 1, MAX_STAGES)
        return np.round(np.arange(1, n_stages) / n_stages, 12)
    given = np.asarray(stages, dtype=float)
    if given.ndim != 1 or not np.isfinite(given).all() or (np.diff(given) <= 0).any() or len(given) >= MAX_STAGES:
        raise ValueError(f"stages must be a number, or fewer than {MAX_STAGES} increasing boundaries, not {stages!r}.")
    scaled = clock.to_model(given)
    interior = (scaled > 0) & (scaled < 1)
    # The first and the last may be the ends of the range, as in [0, 0.5, 1].
    if not interior[1:-1].all() or (len(given) > 0 and not interior.any()):
        raise ValueError(
            f"The stage boundaries {given.tolist()} do not lie within the pseudotime, which runs from "
            f"{clock.knots[0]:g} to {clock.knots[-1]:g}. Give them on that scale."
        )
    return scaled[interior]


def _check_donor_count(cells: Cells, names: list[str], key: str | None) -> None:
    if (donor := cells.donor) is None:
        return
    n_donors = donor.max() + 1
    if n_donors > min(MAX_DONORS, len(donor) / MIN_CELLS_PER_DONOR):
        raise ValueError(
            f"obs[{key!r}] has {n_donors:,} values for {len(donor):,} cells. sample_key names donors or embryos: "
            f"at most {MAX_DONORS:,}, with {MIN_CELLS_PER_DONOR} cells or more on average."
        )
    if len(np.unique(donor * len(names) + cells.group)) == len(names):
        who = "only one donor" if len(names) == 1 else f"one donor in each of {listing(names)}"
        raise ValueError(
            f"obs[{key!r}] has {who}, so variation between donors cannot be estimated and no donor-level test is "
            "possible. Without sample_key the cells are the replicates, and the result describes these donors alone."
        )


def _check_donors(cells: Cells, basis: Basis, keys: Keys) -> None:
    if cells.donor is not None and donor_freedom(cells, basis) < MIN_DONOR_FREEDOM:
        raise ValueError(
            f"The donors of obs[{keys.sample_key!r}] cannot be told from obs[{keys.pseudotime_key!r}]: each has "
            "its times to itself, so any difference between them would pass for change. This needs two donors or more "
            "at some time. With many donors, degree=1 tests a straight trend. Without sample_key the cells are the "
            "replicates, and the result describes these donors alone."
        )


def _check_overlap(cells: Cells, clock: Clock, names: list[str], key: str) -> None:
    if any(len(np.unique(covered)) < 2 for covered in cells.covered):
        raise ValueError(f"Apart from a few strays, the cells of some curve all lie at one value of obs[{key!r}].")
    apart = (len(np.unique(intersection(*pair))) < 2 for pair in combinations(cells.covered, 2))
    if any(apart) or not groups_overlap(cells):
        ranges = "; ".join(
            f"{name!r} covers " + ", ".join(f"{a:.3g} to {b:.3g}" for a, b in clock.to_user(covered))
            for name, covered in zip(names, cells.covered, strict=True)
        )
        what, mend = ("groups", "as lineages") if cells.fates is None else ("lineages", "with their trunk's cells")
        raise ValueError(f"The {what} do not overlap in obs[{key!r}]: {ranges}. Fit them one at a time, or {mend}.")
