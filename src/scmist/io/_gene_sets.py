"""Gene sets, from GMT files, tables of sources and targets, or a mapping."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from .._core.columns import tidy_labels
from .._core.files import StrPath
from .._core.text import listing
from ._tables import find_table, is_remark, normal_name, read_columns, split_line
from ._text import existing_file, saved_lines

GeneSets: TypeAlias = "StrPath | pd.DataFrame | Iterable[StrPath] | Mapping[str, Iterable[str]]"
COLUMNS = ["source", "target"]


def read_gene_sets(sources: GeneSets) -> pd.DataFrame:
    """Return a row for each gene of each set: a categorical ``source``, and a ``target``."""
    if isinstance(sources, Mapping):
        members = {name: [genes] if isinstance(genes, str) else genes for name, genes in sources.items()}
        table = pd.DataFrame([(name, gene) for name, genes in members.items() for gene in genes], columns=COLUMNS)
    elif isinstance(sources, pd.DataFrame):
        table = _sources_and_targets(sources)
    else:
        paths = [sources] if isinstance(sources, str | PathLike) else list(sources)
        table = pd.concat([_read_file(existing_file(path)) for path in paths] or [pd.DataFrame(columns=COLUMNS)])
    table = pd.DataFrame({name: tidy_labels(table[name]) for name in COLUMNS}).dropna()
    if table.empty:
        raise ValueError("gene_sets holds no set with a gene.")
    return table.assign(source=table["source"].cat.remove_unused_categories())


def _sources_and_targets(table: pd.DataFrame) -> pd.DataFrame:
    table = table.rename(columns=normal_name)
    if not set(COLUMNS) <= set(table.columns):
        raise ValueError(
            "A table of gene sets needs the columns 'source', for the set, and 'target', for the gene, as decoupler's "
            f"have. It has {listing(table.columns, 10)}."
        )
    return table[COLUMNS]


def _read_file(path: Path) -> pd.DataFrame:
    lines = saved_lines(path)
    if start := find_table(lines, lambda row: set(COLUMNS) <= set(map(normal_name, row))):
        return _sources_and_targets(read_columns(path, lines, start))
    rows = [split_line(line, "\t") for line in lines if not is_remark(line)]
    # Any table has three fields or more. Only in a GMT file does each line name another set.
    names = pd.Index([row[0] for row in rows if any(row[2:])])
    if names.empty or names.has_duplicates:
        problem = (
            f"{listing(names[names.duplicated()].unique(), 2)} start several lines" if len(names) else "no line has"
        )
        raise ValueError(
            f"{path} is not a GMT file, with a line for each set: its name, a description and its genes, separated by "
            f"tabs ({problem}{' genes' * names.empty}). A table needs the headings 'source' and 'target'."
        )
    return pd.DataFrame([(row[0], gene) for row in rows for gene in row[2:]], columns=COLUMNS)
