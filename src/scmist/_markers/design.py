"""Find and check what a comparison of groups needs to know about the cells."""

from __future__ import annotations

import numpy as np

from .._core.design import encode_covariates, indicators
from .._core.log import logger
from .._core.observations import Observations
from .._core.text import listing
from .._stats.exchange import donor_means
from .model.compare import Question
from .model.groups import Cells

MAX_GROUPS = 200
MAX_DONORS = 1000
MIN_CELLS = 3


def make_design(observations: Observations, reference: int | None, min_cells: int) -> tuple[Cells, Question]:
    """Return the cells, as yet without levels or weights of their own, and the question. Or refuse the design."""
    groups, keys, n_cells = observations.groups, observations.keys, len(observations)
    assert groups is not None
    names, group = groups.categories, groups.codes.astype(np.int64)
    if not 2 <= len(names) <= MAX_GROUPS:
        raise ValueError(f"Markers take 2 to {MAX_GROUPS} groups, and obs[{keys.groupby!r}] has {len(names):,}.")
    is_small = np.bincount(group, minlength=len(names)) < min_cells
    if is_small.any():
        problem = f"In obs[{keys.groupby!r}], {listing(names[is_small])} has fewer than min_cells={min_cells} cells"
        if (~is_small).sum() < 2 or (reference is not None and is_small[reference]):
            raise ValueError(f"{problem}, which leaves nothing to compare.")
        logger.warning("%s, and gets no markers.", problem)
    beside = {str(keys.groupby): indicators(group, len(names))}
    covariates = encode_covariates(observations.covariates, n_cells, beside=beside).matrix
    cells = Cells(group, len(names), observations.donor_codes, covariates, np.zeros(n_cells), np.ones(n_cells))
    return cells, Question(reference, min_cells, donor_freedom=_donor_freedom(cells, keys.sample_key))


def _donor_freedom(cells: Cells, key: str | None) -> float:
    """Return the share of the donors' replication that is left once their own covariates, such as age, are fitted."""
    if (donor := cells.donor) is None:
        return 1.0
    n_donors = donor.max() + 1
    if n_donors > min(MAX_DONORS, len(donor) / MIN_CELLS):
        raise ValueError(
            f"obs[{key!r}] has {n_donors:,} values for {len(donor):,} cells. sample_key names donors or embryos: "
            f"at most {MAX_DONORS:,}, with {MIN_CELLS} cells or more on average."
        )
    n_replicates = len(np.unique(donor * cells.n_groups + cells.group)) - len(np.unique(cells.group))
    means = donor_means(np.column_stack([cells.covariates, cells.group]), donor)[donor]
    of_donors = np.isclose(means[:, :-1], cells.covariates).all(axis=0).sum()
    if n_replicates <= of_donors:
        raise ValueError(
            f"The donors of obs[{key!r}] give no group a replicate{' beside their covariates' * bool(of_donors)}, so "
            "variation between donors cannot be estimated. Without sample_key the cells are the replicates, and the "
            "result describes these donors alone."
        )
    return 1 - of_donors / n_replicates
