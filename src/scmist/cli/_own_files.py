"""Write a command's files so that it can tell them from all others."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .. import io
from .._core.files import is_vacant, write_table
from .._core.stores import is_output_of, write_new
from ..report._page import is_report

_HEAD = 2**16
Tables = Mapping[str, Collection[str]]


def write_signed(content: Any, path: Path, command: str) -> None:
    """Write what a command made, by the kind of its `path`. A store and a figure get the command's name."""
    if callable(content):
        content(path)
    elif path.suffix == ".tsv":
        write_table(content, path, index=content.index.name is not None)
    elif path.suffix == ".bed":
        io.write_bed(content, path)
    elif path.suffix == ".png":
        from matplotlib import pyplot

        figure = np.ravel(content)[0].figure
        figure.savefig(path, dpi=120, metadata={"Software": f"scmist {command}"})
        pyplot.close(figure)
    else:
        write_new(content, path, command=command)


def is_replaceable(path: Path, command: str, tables: Tables) -> bool:
    """Whether there is nothing at `path`, or else what `command` writes there. It knows its `tables` by columns."""
    if is_vacant(path):
        return True
    if path.is_dir() or path.suffix not in (".tsv", ".bed", ".png", ".html"):
        return is_output_of(path, command)
    if path.suffix == ".html":
        return is_report(path)
    if path.suffix == ".bed":
        return _lists_regions_of(path, path.with_suffix(".tsv"), command, tables)
    with path.open("rb") as file:
        head = file.read(_HEAD).decode("latin-1")
    if path.suffix == ".png":
        return f"Software\0scmist {command}" in head
    header = set(head.splitlines()[0].split("\t"))
    return any(path.name.endswith(end) and header >= set(names) for end, names in tables.items())


def _lists_regions_of(bed: Path, table: Path, command: str, tables: Tables) -> bool:
    """Whether a BED file, which has no header to be known by, holds only regions of the command's table beside it."""
    if not (table.is_file() and is_replaceable(table, command, tables)):
        return False
    with table.open(encoding="latin-1") as rows, bed.open(encoding="latin-1") as lines:
        regions = {tuple(row.split("\t")[1:3]) for row in rows}
        return all(len(fields := line.split("\t")) == 6 and tuple(fields[1:3]) in regions for line in lines)
