"""Who is compared: the cells or samples of a fit, with their times, groups, fates, donors and covariates."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .access import Data, Mask, column_of, mask_of, modality_of, obs_column
from .columns import groups_of, subjects_of, variable_of
from .design import Variable
from .fates import Key, as_probabilities, by_lineage, read_fates, time_along_fates
from .log import logger
from .obsm import matrix_columns
from .results import result_names
from .text import listing
from .times import stage_times, times_of

OK, WEIGHED_DOWN, OUTLIER, NOT_SELECTED, NO_LINEAGE, NO_TIME, NO_GROUP = STATUSES = (
    "ok",
    "weighed down",
    "outlier",
    "not selected",
    "no lineage",
    "no pseudotime",
    "no group",
)
LOW_WEIGHT = 0.5
"""An observation that counts for less than this share of a typical one is named as weighed down."""
MIN_CLUSTER = 5
"""A column may name batches if its labels have this many cells on average."""


@dataclass(frozen=True)
class Keys:
    """The arguments that name columns of `obs`."""

    pseudotime_key: Key | None = None
    groupby: str | None = None
    lineage_key: Key | None = None
    sample_key: str | None = None
    covariates: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Observations:
    """The observations at `rows` of `obs`. What the keys do not ask for is None."""

    keys: Keys
    names: pd.Index
    status: np.ndarray
    """The name and the place in `STATUSES` of every row of `obs`, also of those that are left out."""
    rows: np.ndarray
    time: np.ndarray | None = None
    time_labels: dict[str, float] = field(default_factory=dict)
    """The time of each named stage."""
    groups: pd.Categorical | None = None
    fates: pd.DataFrame | None = None
    donors: pd.Categorical | None = None
    covariates: dict[str, Variable] = field(default_factory=dict)
    matrices: dict[str, list[str]] = field(default_factory=dict)
    """For each covariate that is a key of `obsm`, the names of its columns among `covariates`."""

    @classmethod
    def of(
        cls, data: Data, modality: str | None, keys: Keys, mask_obs: Mask, categorical: Collection[str] | None = None
    ) -> Observations:
        """Select those that have a lineage, a time and a group. Donors and covariates may not be missing.

        A stored fit says which covariates were `categorical`. Otherwise their types do.
        """
        selected = mask_of(data, modality, mask_obs, "obs")
        status = np.where(selected, STATUSES.index(OK), STATUSES.index(NOT_SELECTED))
        found = cls(keys, modality_of(data, modality).obs_names, status, np.flatnonzero(selected))
        if keys.pseudotime_key is not None:
            found = found._with_time(data, modality, keys.pseudotime_key)

        def column(key: str) -> pd.Series:
            return obs_column(data, modality, key).iloc[found.rows]

        if keys.groupby is not None:
            groups = groups_of(column(keys.groupby))
            found = replace(found, groups=groups).without(groups.isna(), NO_GROUP, f"no label in obs[{keys.groupby!r}]")
        donors = None if keys.sample_key is None else subjects_of(column(keys.sample_key))
        covariates: dict[str, Variable] = {}
        matrices = {}
        for key in keys.covariates:
            if (matrix := matrix_columns(data, modality, key, found.rows)) is None:
                covariates[key] = _variable(column(key), categorical)
            else:
                covariates, matrices[key] = covariates | matrix, list(matrix)
        return replace(found, donors=donors, covariates=covariates, matrices=matrices)

    def _with_time(self, data: Data, modality: str | None, key: Key) -> Observations:
        """Add any fates, and the time. Without weights, a cell is in the lineages in which it has a time."""
        found, times, lineage_key = self, by_lineage(data, modality, key), self.keys.lineage_key
        if times is not None and lineage_key in (None, key):
            found = replace(found, keys=replace(self.keys, lineage_key=key))
            found = replace(found, fates=as_probabilities(times.iloc[self.rows].notna().astype(float), key))
        elif lineage_key is not None:
            found = replace(found, fates=read_fates(data, modality, lineage_key, self.rows))
        if found.fates is not None:
            lacking = found.fates.isna().any(axis=1).to_numpy()
            found = found.without(lacking, NO_LINEAGE, f"no weight in any lineage of {found.keys.lineage_key!r}")
        if times is None or found.fates is None:
            values = obs_column(data, modality, str(key))
            time, labels = times_of(values)[found.rows], stage_times(values)
        else:
            time, labels = time_along_fates(times.iloc[found.rows], found.fates), {}
        found = replace(found, time=time, time_labels=labels)
        return found.without(~np.isfinite(time), NO_TIME, f"no finite pseudotime in obs[{key!r}]")

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: np.ndarray) -> Observations:
        """Return some of the observations, or all in another order."""
        return replace(
            self,
            rows=self.rows[chosen],
            time=None if self.time is None else self.time[chosen],
            groups=None if self.groups is None else self.groups[chosen],
            fates=None if self.fates is None else self.fates.iloc[chosen],
            donors=None if self.donors is None else self.donors[chosen].remove_unused_categories(),
            covariates={key: values[chosen] for key, values in self.covariates.items()},
        )

    def without(self, lacking: np.ndarray, status: str, reason: str) -> Observations:
        """Leave some out, and say why."""
        if lacking.all():
            raise ValueError(f"All {len(self):,} observations have {reason}.")
        if not lacking.any():
            return self
        lost, statuses = self.rows[lacking], self.status.copy()
        logger.warning("Leaving out %s observations with %s: %s.", f"{len(lost):,}", reason, listing(self.names[lost]))
        statuses[lost] = STATUSES.index(status)
        return replace(self[~lacking], status=statuses)

    @property
    def donor_codes(self) -> np.ndarray | None:
        """Each observation's donor, as a number from 0."""
        return None if self.donors is None else self.donors.codes.astype(np.int64)

    @property
    def variables(self) -> dict[str, Variable]:
        """The groups and the covariates, by their columns' names."""
        return ({} if self.groups is None else {str(self.keys.groupby): self.groups}) | self.covariates

    def with_variable(self, key: str, values: Variable) -> Observations:
        """Return the observations with other values for one of their `variables`."""
        if key == self.keys.groupby:
            return replace(self, groups=values)
        return replace(self, covariates=self.covariates | {key: values})

    def as_column(self, values: np.ndarray) -> np.ndarray:
        """Return a column for `obs`, with NaN for those that are left out."""
        column = np.full(len(self.status), np.nan)
        column[self.rows] = values
        return column

    def as_labels(self, codes: np.ndarray, labels: Collection[str]) -> pd.Categorical:
        """Return a categorical column for `obs`, in which those that are left out have no label."""
        return pd.Categorical.from_codes(np.nan_to_num(self.as_column(codes), nan=-1).astype(int), list(labels))

    def as_slots(self, weight: np.ndarray | None = None) -> dict[str, Any]:
        """Return the entries of a result that name who was left out or, given their weights, weighed down."""
        status = self.status.copy()
        if weight is not None:
            status[self.rows[weight < LOW_WEIGHT]] = STATUSES.index(WEIGHED_DOWN)
        slots = {"status": pd.Categorical.from_codes(status, STATUSES)}
        return slots if weight is None else slots | {"weight": self.as_column(weight)}

    def as_record(self) -> dict[str, Any]:
        """Return what every fit records of its columns."""
        categorical = [key for key, values in self.variables.items() if isinstance(values, pd.Categorical)]
        return asdict(self.keys) | {"categorical": categorical}


def _variable(values: pd.Series, categorical: Collection[str] | None) -> Variable:
    if categorical is None:
        return variable_of(values)
    if values.name in categorical:
        return subjects_of(values)
    return variable_of(values.astype(float) if pd.api.types.is_integer_dtype(values) else values)


def warn_of_clusters(
    adata: AnnData, observations: Observations, design_effects: Callable[[list[np.ndarray]], np.ndarray]
) -> None:
    """Name the columns of labels that a fit was not told of, and by which its residuals cluster."""
    keys, donor, labelings = observations.keys, observations.donor_codes, {}
    results = result_names(adata, "obs")
    told = [keys.pseudotime_key, keys.groupby, keys.lineage_key, keys.sample_key, *keys.covariates, *results]
    for name in (name for name in adata.obs.columns.drop_duplicates(keep=False) if name not in told):
        values = column_of(adata.obs, name)
        labels = values.map(repr, na_action="ignore") if values.dtype == object else values.astype(object)
        codes = labels.iloc[observations.rows].factorize()[0]
        n_labels = codes.max() + 1
        if not 2 <= n_labels <= len(codes) / MIN_CLUSTER:
            continue
        # Donors are the replicates, so what lies within them is allowed for.
        is_nested = donor is not None and len(np.unique(donor * (n_labels + 1) + codes)) <= n_labels + (codes < 0).any()
        if not is_nested:
            labelings[name] = codes
    effects = pd.Series(design_effects(list(labelings.values())) if labelings else [], list(labelings), dtype=float)
    if len(found := effects[effects > 1].sort_values(ascending=False, kind="stable")):
        name = max(found.index, key=lambda name: (found[name] - 1) * labelings[name].max())
        logger.warning(
            "Cells cluster by these columns of obs, up to %.1f times as much as chance would make them: %s. That is "
            "expected of cell types and stages. With plates, batches or donors, p-values are too small: pass the "
            "column as in sample_key=%r, or as a covariate if each of its groups spans all that is compared.",
            *(found.iloc[0], listing(found.index), name),
        )
