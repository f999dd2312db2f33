"""Join the plates' `obs`, and find what their `var` have in common."""

from collections.abc import Sequence
from functools import reduce
from pathlib import Path

import pandas as pd
from pandas.api.types import is_bool_dtype, is_integer_dtype, is_numeric_dtype

from .._core.log import logger
from .._core.text import listing
from ..io._sample_sheet import name_of, names_of


def joined_obs(tables: Sequence[pd.DataFrame], keys: Sequence[str] | None, label: str | None) -> pd.DataFrame:
    """Return the rows of all tables under distinct names. A column that a plate lacks is missing there."""
    plate = pd.RangeIndex(len(tables)).repeat([len(table) for table in tables])
    columns = dict.fromkeys(name for table in tables for name in table.columns)
    obs = pd.DataFrame({name: _joined_column(tables, name) for name in columns}, index=range(len(plate)))
    if label is not None:
        if label in obs:
            raise ValueError(f"obs has a column {label!r} already. Pass another label.")
        obs[label] = pd.Categorical.from_codes(plate, keys or [str(i) for i in range(len(tables))])
    names = tables[0].index.append([table.index for table in tables[1:]])
    if names.has_duplicates and keys is not None:
        names = pd.Index([f"{keys[i]}_{name}" for i, name in zip(plate, names, strict=True)])
    return obs.set_axis(names if names.is_unique else _named_by_folder(names, obs))


def _named_by_folder(names: pd.Index, obs: pd.DataFrame) -> pd.Index:
    """Tell apart cells that are named for their files, as reading those together does. Refuse other repeats."""
    repeats = listing(names[names.duplicated()].unique())
    if "file" in obs:
        paths = [Path(str(file)) for file in obs["file"]]
        if pd.MultiIndex.from_arrays([names, obs["file"]]).has_duplicates:
            raise ValueError(f"The plates hold {repeats} more than once, from the same files. Join each cell once.")
        if all(name.rpartition("/")[2] == name_of(path) for name, path in zip(names, paths, strict=True)):
            logger.warning("%s name cells of several plates, so cells are named with their folders.", repeats)
            return names_of(paths)
    raise ValueError(
        f"The names {repeats} occur in several plates. If those are different cells, name the plates, as in "
        "concat({'plate1': a, 'plate2': b}), and each cell gets its plate's name before its own. To sum the files of "
        "one cell, read them under one name in a sample sheet."
    )


def _joined_column(tables: Sequence[pd.DataFrame], name: str) -> pd.Series:
    given = {i: table[name] for i, table in enumerate(tables) if name in table}
    # A column that one plate's sheet left empty says nothing of its type.
    given = {i: values for i, values in given.items() if values.notna().any()} or given
    dtypes, is_whole = [values.dtype for values in given.values()], len(given) == len(tables)
    dtype: object
    if all(map(is_bool_dtype, dtypes)) and not any(isinstance(dtype, pd.CategoricalDtype) for dtype in dtypes):
        dtype = None if is_whole else "boolean"
    elif all(is_numeric_dtype(dtype) and not is_bool_dtype(dtype) for dtype in dtypes):
        dtype = float if not all(map(is_integer_dtype, dtypes)) else None if is_whole else "Int64"
        dtype = None if is_whole and len(set(dtypes)) == 1 else dtype
    elif is_whole and all(dtype == dtypes[0] and not isinstance(dtype, pd.CategoricalDtype) for dtype in dtypes):
        dtype = None
    else:
        given, dtype = _as_categories(given)
    parts = [
        (given[i] if dtype is None else given[i].astype(dtype))
        if i in given
        else pd.Series(index=range(len(table)), dtype=dtype)
        for i, table in enumerate(tables)
    ]
    return pd.concat(parts, ignore_index=True)


def _as_categories(given: dict[int, pd.Series]) -> tuple[dict[int, pd.Series], pd.CategoricalDtype]:
    """Return labels and all their categories: sorted, unless a plate has put its own in another order."""
    labels = {i: values.astype("category") for i, values in given.items()}
    if len({values.cat.categories.dtype.kind for values in labels.values()}) > 1:
        labels = {i: values.cat.rename_categories(str) for i, values in labels.items()}
    own = sorted((values.cat.categories for values in labels.values()), key=len, reverse=True)
    categories = reduce(lambda one, other: one.union(other, sort=False), own)
    is_ordered = all(values.cat.ordered for values in labels.values()) and len(categories) == len(own[0])
    if not is_ordered and all(each.is_monotonic_increasing for each in own):
        categories = categories.sort_values()
    # astype() would keep the order of categories that differ in nothing else.
    labels = {i: values.cat.set_categories(categories, ordered=is_ordered) for i, values in labels.items()}
    return labels, pd.CategoricalDtype(categories, is_ordered)


def agreeing_columns(var: pd.DataFrame, other: pd.DataFrame) -> pd.DataFrame:
    """Return the columns of `var` that another table of the same features has too, with the same values."""

    def agrees(name: str) -> bool:
        one, two = (table[name].reset_index(drop=True) for table in (var, other))
        return one.equals(two) or one.astype(object).equals(two.astype(object))

    return var[[name for name in var.columns if name in ("chrom", "end") or (name in other and agrees(name))]]
