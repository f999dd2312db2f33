"""Turn an AnnData and the arguments of `tl.scan` into arrays."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations
from math import comb
from typing import cast

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.design import encode_covariates, indicators
from .._core.observations import Observations
from .._core.reference import REST, reference_code
from .._core.text import listing
from .._genome.sites import Sites, located
from .model.contrasts import Cells, Contrast, compare, group_basis, time_basis, variability

MIN_CELLS = 3
MAX_GROUPS = 200
MAX_SITE_WIDTH = 200
"""Small tiles may stand in for sites."""
VARIABLE = "variable"


@dataclass(frozen=True)
class Design:
    """The cells and sites of a scan, and what the cells are compared by."""

    observations: Observations
    cells: Cells
    sites: Sites
    genome: Sites
    """All sites, also those that are not scanned, for the cells' genome-wide levels."""
    reference: str | None = REST
    """What each group is set against: the rest, a group, or None for every other group."""

    @property
    def key(self) -> str | None:
        """The column that holds the time or the groups."""
        return self.observations.keys.groupby or cast("str | None", self.observations.keys.pseudotime_key)

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """The reference and the group of each contrast, unless groups are set against the rest."""
        if self.observations.groups is None or self.reference == REST:
            return []
        codes = range(len(self.observations.groups.categories))
        if (code := None if self.reference is None else reference_code(self.observations, self.reference)) is None:
            return list(combinations(codes, 2))
        return [(code, other) for other in codes if other != code]

    @property
    def labels(self) -> list[str]:
        """The name of each contrast. Two groups make only one."""
        if self.observations.groups is None:
            return [self.key or VARIABLE]
        names = list(self.observations.groups.categories)
        pairs = self.pairs or [(0, 1)] * (len(names) == 2)
        return [f"{names[b]} vs {names[a]}" for a, b in pairs] or [f"{name} vs rest" for name in names]

    @property
    def basis(self) -> np.ndarray:
        """(cells, terms): all that the cells are compared by."""
        if self.observations.time is not None:
            return time_basis(self.observations.time)[0]
        if self.observations.groups is not None:
            return indicators(self.observations.groups.codes, len(self.observations.groups.categories))
        return np.empty((len(self.observations), 0))

    def compared(self, number: int) -> np.ndarray:
        """Return the cells of a contrast: those of its pair, or all."""
        if self.observations.groups is None or not (pairs := self.pairs):
            return np.arange(len(self.observations))
        return np.flatnonzero(np.isin(self.observations.groups.codes, pairs[number]))

    def contrast(self, number: int, depth: np.ndarray, n_null: int, rng: np.random.Generator) -> Contrast:
        """Return the columns of a contrast over the cells that it has `compared`. All cells have `depth` calls."""
        time, groups, labels, own = self.observations.time, self.observations.groups, self.labels, self.compared(number)
        if time is not None:
            basis = time_basis(time)
        elif groups is not None:
            tested = self.pairs[number][1] if self.pairs else len(groups.categories) - len(labels) + number
            basis = group_basis(groups.codes[own] == tested)
        else:
            return variability(len(self.observations), n_null, rng)
        contrast = compare(*basis, self.cells.among(own), depth[own], n_null, rng) if depth[own].any() else None
        if contrast is None or len(contrast.spread) == 0:
            raise ValueError(
                f"Among the cells that have calls, nothing is left of {labels[number]!r} to test. "
                "Leave out groups without calls with mask_obs, and covariates that repeat it."
            )
        if contrast.n_shuffles == 0:
            raise ValueError(
                f"{labels[number]!r} cannot be told from a difference between donors or single cells: there are too "
                "few of them. Add more, or leave out sample_key to compare just these donors."
            )
        return contrast


def make_design(
    adata: AnnData, observations: Observations, selected: np.ndarray, reference: str | None = REST
) -> Design:
    """Return the design for the `selected` sites, or refuse one that cannot be scanned."""
    cells = cells_of(observations)
    _check_reference(observations, reference)
    if adata.n_vars == 0:
        raise ValueError("The data has no sites.")
    sites = Sites.of(adata, selected)
    _refuse_regions(adata, sites)
    sites.refuse_repeats(adata)
    return Design(observations, cells, sites, sites if selected.all() else Sites.of(adata, located(adata)), reference)


def cells_of(observations: Observations) -> Cells:
    """Check what the cells are compared by, and return their covariates and donors."""
    keys, time, groups, n_cells = observations.keys, observations.time, observations.groups, len(observations)
    beside = {}
    if time is not None and groups is not None:
        raise ValueError(
            "Pass pseudotime_key or groupby, not both. To allow for the other, name it in covariates. "
            "To scan one group along pseudotime, select it with mask_obs."
        )
    if observations.fates is not None:
        raise ValueError(f"{keys.pseudotime_key!r} has a time for each lineage. Scan one lineage's column at a time.")
    if time is not None:
        if np.ptp(time) == 0:
            raise ValueError(
                f"obs[{keys.pseudotime_key!r}] has one distinct value, and a change along it needs at least 2."
            )
        beside[str(keys.pseudotime_key)] = time[:, None]
    if groups is not None:
        _check_groups(groups, keys.groupby)
        beside[str(keys.groupby)] = indicators(groups.codes, len(groups.categories))
    if n_cells < 2 * MIN_CELLS:
        raise ValueError(f"There are {n_cells} cells, and a scan needs {2 * MIN_CELLS}. For samples, see tl.dmcfb.")
    covariates, donor = encode_covariates(observations.covariates, n_cells, beside=beside), observations.donor_codes
    return Cells(covariates.matrix, np.zeros(n_cells, np.int64) if donor is None else donor)


def _refuse_regions(adata: AnnData, sites: Sites) -> None:
    some = np.arange(0, len(sites.start), len(sites.start) // 1000 + 1)
    if (width := np.median(sites.end_of(adata, some) - sites.start[some])) > MAX_SITE_WIDTH:
        raise ValueError(
            f"The features are about {width:,.0f} bases wide, so they are regions, and a scan needs sites. "
            "Read the files without regions, or test these regions with tl.mist."
        )


def _check_reference(observations: Observations, reference: str | None) -> None:
    n_groups = 0 if observations.groups is None else len(observations.groups.categories)
    if reference is not None:
        reference_code(observations, reference)
    elif comb(n_groups, 2) > MAX_GROUPS:
        raise ValueError(
            f"{n_groups} groups make {comb(n_groups, 2):,} pairs, and a scan takes {MAX_GROUPS} contrasts. "
            "Name one group as the reference, or choose some with mask_obs."
        )


def _check_groups(groups: pd.Categorical, key: str | None) -> None:
    if not 2 <= len(groups.categories) <= MAX_GROUPS:
        raise ValueError(f"A scan takes 2 to {MAX_GROUPS} groups, and obs[{key!r}] has {len(groups.categories):,}.")
    if len(small := groups.categories[np.bincount(groups.codes) < MIN_CELLS]):
        raise ValueError(
            f"In obs[{key!r}], {listing(small)} has fewer than {MIN_CELLS} cells. Leave it out with mask_obs."
        )
