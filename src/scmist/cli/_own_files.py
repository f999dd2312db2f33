"""Tell the files that a command wrote from all others."""

from pathlib import Path

from .._core.files import is_vacant
from .._core.stores import is_output_of

_LOCATION = ("chrom", "start", "end")
_REGIONS = (*_LOCATION, "contrast", "n_sites", "difference", "score", "pvalue", "qvalue")
_FEATURES = ("feature", "score", "score_lower", "fastest_time", "pvalue", "qvalue", "status")
# The columns by which each command's tables are known.
_TABLES: dict[str, dict[str, tuple[str, ...]]] = {
    "demo": {".tsv": _FEATURES},
    "mist": {".tsv": _FEATURES},
    "scan": {".tsv": (*_REGIONS, "n_cells", "mean_level")},
    "dmcfb": {
        ".dmcs.tsv": (*_LOCATION, "contrast", "reference_level", "credible", "qvalue"),
        ".dmrs.tsv": (*_REGIONS, "reference_level"),
        ".any.tsv": (*_REGIONS, "strongest"),
        ".summary.tsv": ("set", "contrast", "n_tested", "n_dmcs"),
    },
}
_HEAD = 2**16


def software(command: str) -> str:
    """Return the text by which a command signs a figure."""
    return f"scmist {command}"


def is_replaceable(path: Path, command: str) -> bool:
    """Whether there is nothing at `path`, or else what `command` writes there."""
    if is_vacant(path):
        return True
    if path.is_dir() or path.suffix not in (".tsv", ".bed", ".png"):
        return is_output_of(path, command)
    with path.open("rb") as file:
        head = file.read(_HEAD).decode("latin-1")
    if path.suffix == ".png":
        return f"Software\0{software(command)}" in head
    if path.suffix == ".bed":
        return _lists_regions_of(path, path.with_suffix(".tsv"), command)
    header = set(head.splitlines()[0].split("\t"))
    return any(path.name.endswith(end) and header >= set(names) for end, names in _TABLES[command].items())


def _lists_regions_of(bed: Path, table: Path, command: str) -> bool:
    """Whether a BED file, which has no header to be known by, holds only regions of the command's table beside it."""
    if not (table.is_file() and is_replaceable(table, command)):
        return False
    with table.open(encoding="latin-1") as rows, bed.open(encoding="latin-1") as lines:
        regions = {tuple(row.split("\t")[1:3]) for row in rows}
        return all(len(fields := line.split("\t")) == 6 and tuple(fields[1:3]) in regions for line in lines)
