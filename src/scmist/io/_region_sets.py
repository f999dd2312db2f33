"""Named sets of regions, from one file, several, or a table."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from .._core.columns import tidy_labels
from .._core.files import StrPath
from .._core.log import logger
from .._core.text import listing
from .._genome.tables import LOCATION
from ._read_regions import are_ids, unnamed_regions

MAX_STATE = 100
Regions: TypeAlias = "StrPath | pd.DataFrame"
RegionSets: TypeAlias = "Regions | Iterable[StrPath] | Mapping[str, Regions]"


def read_region_sets(sources: RegionSets, groupby: str | None) -> pd.DataFrame:
    """Return `LOCATION` and the categorical ``name`` of each region's set.

    A set is a value of the column `groupby`, and by default a name that regions share, or else a whole file.
    """
    parts, labelled = [], _labelled(sources)
    for label, source in labelled.items():
        regions = unnamed_regions(source)
        names = _set_names(regions, groupby, label)
        is_whole = groupby is None and isinstance(sources, Mapping)
        if names is None or is_whole or (len(labelled) > 1 and len(names.categories) == 1):
            names = pd.Categorical.from_codes(np.zeros(len(regions), np.int8), pd.Index([label], dtype=object))
        elif len(labelled) > 1:
            names = names.rename_categories(pd.Index([f"{label}: {name}" for name in names.categories], dtype=object))
        if n_unnamed := names.isna().sum():
            logger.warning("Leaving out %s regions of %r that name no set.", f"{n_unnamed:,}", label)
        parts.append(regions[LOCATION].assign(name=names)[~names.isna()])
    labels = {name: union_categoricals([part[name] for part in parts]) for name in ("chrom", "name")}
    sides = {side: np.concatenate([part[side] for part in parts]) for side in ("start", "end")}
    return pd.DataFrame(labels | sides, copy=False)[[*LOCATION, "name"]]


def _labelled(sources: RegionSets) -> dict[str, Regions]:
    """Name files as they are called, or by their paths where those names repeat."""
    if isinstance(sources, pd.DataFrame):
        return {"regions": sources}
    if isinstance(sources, Mapping):
        labelled = {str(label): source for label, source in sources.items()}
    else:
        given = [sources] if isinstance(sources, str | PathLike) else list(sources)
        if any(isinstance(source, pd.DataFrame) for source in given):
            raise TypeError("Several tables of regions need names. Pass them as {'name': table, ...}.")
        paths = [Path(source) for source in given]
        stems = [Path(path.name.removesuffix(".gz")).stem for path in paths]
        labelled = dict(zip(stems if len(set(stems)) == len(stems) else map(str, paths), paths, strict=True))
    if not labelled:
        raise ValueError("No file of regions was given.")
    return labelled


def _set_names(regions: pd.DataFrame, groupby: str | None, label: str) -> pd.Categorical | None:
    column = groupby or "name"
    # ChromHMM numbers its states in the fourth column of a BED file, where a bedGraph has its scores.
    is_numbered = column == "name" and list(regions.columns) == [*LOCATION, "score"]
    if is_numbered and (groupby is not None or regions["score"].isin(range(MAX_STATE + 1)).all()):
        regions = regions.assign(name=regions["score"].convert_dtypes())
    if column not in regions:
        if groupby is None:
            return None
        raise KeyError(f"{label!r} has no column {groupby!r} to group by. It has {listing(regions.columns, 10)}.")
    codes, distinct = pd.factorize(regions[column])
    if groupby is None and are_ids(len(distinct), len(regions)):
        return None
    tidy = tidy_labels(pd.Series([None if name == "." else str(name) for name in distinct], name=column, dtype=object))
    if groupby is not None and tidy.categories.empty:
        raise ValueError(f"The column {groupby!r} of {label!r} is empty, so it names no set.")
    order = pd.Index(tidy.dropna().unique(), dtype=object)
    return pd.Categorical.from_codes(np.append(order.get_indexer(tidy), -1)[codes], order) if len(order) else None
