"""Turn an AnnData and the arguments of `tl.scan` into arrays."""

from __future__ import annotations

from dataclasses import dataclass
from typing import cast

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.design import encode_covariates, indicators
from .._core.observations import Observations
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

    @property
    def key(self) -> str | None:
        """The column that holds the time or the groups."""
        return self.observations.keys.groupby or cast("str | None", self.observations.keys.pseudotime_key)

    @property
    def labels(self) -> list[str]:
        """The name of each contrast. Two groups make only one."""
        if self.observations.groups is None:
            return [self.key or VARIABLE]
        names = list(self.observations.groups.categories)
        return [f"{names[1]} vs {names[0]}"] if len(names) == 2 else [f"{name} vs rest" for name in names]

    @property
    def basis(self) -> np.ndarray:
        """(cells, terms): all that the cells are compared by."""
        if self.observations.time is not None:
            return time_basis(self.observations.time)[0]
        if self.observations.groups is not None:
            return indicators(self.observations.groups.codes, len(self.observations.groups.categories))
        return np.empty((len(self.observations), 0))

    def contrasts(self, depth: np.ndarray, n_null: int, rng: np.random.Generator) -> list[Contrast]:
        """Return the columns of each contrast, for cells with `depth` calls."""
        if self.observations.time is not None:
            bases = [time_basis(self.observations.time)]
        elif self.observations.groups is not None:
            tested = range(len(self.observations.groups.categories))[-len(self.labels) :]
            bases = [group_basis(self.observations.groups.codes == g) for g in tested]
        else:
            return [variability(len(self.observations), n_null, rng)]
        contrasts = [compare(*basis, self.cells, depth, n_null, rng) for basis in bases]
        for label, contrast in zip(self.labels, contrasts, strict=True):
            if len(contrast.spread) == 0:
                raise ValueError(
                    f"Among the cells that have calls, nothing is left of {label!r} to test. "
                    "Leave out groups without calls with mask_obs, and covariates that repeat it."
                )
            if contrast.n_shuffles == 0:
                raise ValueError(
                    f"{label!r} cannot be told from a difference between donors or single cells: there are too few of "
                    "them. Add more, or leave out sample_key to compare just these donors."
                )
        return contrasts


def make_design(adata: AnnData, observations: Observations, selected: np.ndarray) -> Design:
    """Return the design for the `selected` sites, or refuse one that cannot be scanned."""
    cells = cells_of(observations)
    if adata.n_vars == 0:
        raise ValueError("The data has no sites.")
    sites = Sites.of(adata, selected)
    _refuse_regions(adata, sites)
    sites.refuse_repeats(adata)
    return Design(observations, cells, sites, sites if selected.all() else Sites.of(adata, located(adata)))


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


def _check_groups(groups: pd.Categorical, key: str | None) -> None:
    if not 2 <= len(groups.categories) <= MAX_GROUPS:
        raise ValueError(f"A scan takes 2 to {MAX_GROUPS} groups, and obs[{key!r}] has {len(groups.categories):,}.")
    if len(small := groups.categories[np.bincount(groups.codes) < MIN_CELLS]):
        raise ValueError(
            f"In obs[{key!r}], {listing(small)} has fewer than {MIN_CELLS} cells. Leave it out with mask_obs."
        )
