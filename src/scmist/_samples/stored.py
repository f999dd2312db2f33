"""Write the result of `tl.check_samples`, and read it back."""

from __future__ import annotations

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.log import logger
from .._core.observations import Observations
from .._core.results import Result, Stored, write_result
from .._core.text import listing
from .._genome.conversion import NONE, Conversion
from .compare import Comparison, Suspects, warn_of_suspects
from .model.distances import principal_coordinates

TOOL = "check_samples"
OK, OUTLIER, OTHER_GROUP, DUPLICATE = STATUSES = ("ok", "outlier", "other group", "duplicate")
SEXES = ("male", "female")
N_COMPONENTS = 5
EVIDENCE = (
    *("status", "group", "outlier_score", "other_group", "position", "duplicate_of"),
    *("depth", "covered", "level", "nonconversion", "sex", "x_depth", "y_depth"),
)
COMPONENTS = tuple(f"pc{number + 1}" for number in range(N_COMPONENTS))


def write_checks(
    adata: AnnData,
    key: str,
    observations: Observations,
    comparison: Comparison,
    conversion: Conversion,
    found: Suspects,
) -> None:
    """Store what was found, with the evidence, and warn of it."""
    names, groups = observations.names[observations.rows], observations.groups
    codes, labels = (np.zeros(len(names), int), ["all"]) if groups is None else (groups.codes, list(groups.categories))
    twin, far, (other, position, is_misplaced) = found
    profile, sexes, distances = comparison.profile.autosomes(), comparison.sexes, comparison.distances
    is_unread = np.isnan(distances.excess).all(axis=1)
    flags = {DUPLICATE: twin >= 0, OTHER_GROUP: is_misplaced, OUTLIER: far.is_outlier | is_unread}
    status = np.select(list(flags.values()), [STATUSES.index(name) for name in flags], STATUSES.index(OK))
    components, shares = principal_coordinates(distances.excess, min(N_COMPONENTS, len(names) - 1))
    reads, twins = profile.total.sum(axis=0), pd.Categorical(np.where(twin >= 0, names[twin], None))
    numbers = {
        "outlier_score": far.score,
        "position": position,
        "depth": reads / profile.n_sites.sum(),
        "covered": (profile.total > 0).mean(axis=0),
        "level": profile.methylated.sum(axis=0) / np.where(reads > 0, reads, np.nan),
        "nonconversion": conversion.escaped * (np.nan if conversion.origin == NONE else 1),
        "x_depth": sexes.x_depth,
        "y_depth": sexes.y_depth,
    } | dict(zip(COMPONENTS, components.T, strict=False))
    columns = {name: observations.as_column(values) for name, values in numbers.items()} | {
        "status": observations.as_labels(status, STATUSES),
        "group": observations.as_labels(codes, labels),
        "other_group": observations.as_labels(other, labels),
        "duplicate_of": observations.as_labels(twins.codes, twins.categories.astype(str)),
        "sex": observations.as_labels(sexes.is_female(), SEXES),
    }
    levels = np.where(profile.total > 0, profile.level[:, None] + profile.residual, np.nan)
    record = observations.as_record() | {
        "groups": labels,
        "conversion": conversion.origin,
        "samples": list(map(str, names)),
        "correlation": _correlations(levels).astype(np.float32),
        "variance_ratio": shares,
    }
    write_result(
        adata, key, TOOL, Result(record, obs={x: columns[x] for x in (*EVIDENCE, *COMPONENTS) if x in columns})
    )

    warn_of_suspects(found, names, codes, labels, "")
    if flags[OUTLIER].any():
        logger.warning("Some samples are unlike all others, or have too few reads: %s.", listing(names[flags[OUTLIER]]))
    if far.is_extreme.any():
        logger.warning(
            "Some samples show far more of their group's difference than the rest, as the purest tumours do: %s. That "
            "is no fault of theirs, and their status is %r.",
            *(listing(names[far.is_extreme]), OK),
        )


def _correlations(levels: np.ndarray) -> np.ndarray:
    """Return Pearson's correlations over the windows that both samples cover, many times as fast as pandas does."""
    seen, values = 1.0 * ~np.isnan(levels), np.nan_to_num(levels)
    count, sums = seen.T @ seen, values.T @ seen
    spread = count * (np.square(values).T @ seen) - sums**2
    scale = np.sqrt(np.maximum(spread * spread.T, 0))
    return (count * (values.T @ values) - sums * sums.T) / np.where(scale > 0, scale, np.nan)


class StoredChecks(Stored):
    """A stored result of `tl.check_samples`."""

    TOOLS = (TOOL,)

    def table(self) -> pd.DataFrame:
        """Return the evidence and the components of the checked samples that are still there."""
        table = pd.DataFrame({name: self.obs(name) for name in (*EVIDENCE, *COMPONENTS) if self.has("obs", name)})
        return table[table["status"].notna()]

    def correlation(self) -> pd.DataFrame:
        """Return the correlations of all samples that were checked."""
        return pd.DataFrame(self.record["correlation"], self.record["samples"], self.record["samples"])
