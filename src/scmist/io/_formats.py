"""The formats with one row per cytosine, as a table of what each column holds."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from .._core.text import listing

SKIP = "_"
INTEGERS = ("pos", "start", "end", "methylated", "unmethylated", "total")
DECIMALS = ("percent", "fraction", "call")
TEXTS = ("chrom", "strand", "base", "context", "trinucleotide", "code", "strand_calls", "genotype")
ROLES = (*INTEGERS, *DECIMALS, *TEXTS, SKIP)
SCALEBIO_BARCODE = re.compile(r"[ACGT]{6,}\+[ACGT]{6,}\+[ACGT]{6,}")


@dataclass(frozen=True)
class Format:
    """The role of each column. ``pos`` counts from 1, and ``start`` from 0."""

    name: str
    columns: tuple[str, ...]
    n_optional: int = 0
    """How many of the last columns a file may lack."""
    header: Mapping[str, str] = field(default_factory=dict)
    """The role of each column name, in a format whose header says where the columns are."""
    is_custom: bool = False

    @property
    def has_strands(self) -> bool:
        """Whether each row says which strand it lies on."""
        return bool({"strand", "base"} & set(self.columns))

    def fits(self, n_columns: int) -> bool:
        """Whether a file may have this many columns. A custom layout need not name the last ones."""
        return len(self.columns) - self.n_optional <= n_columns and (self.is_custom or n_columns <= len(self.columns))


def _positional(name: str, columns: str, n_optional: int = 0) -> Format:
    return Format(name, tuple(columns.split()), n_optional)


def _headed(name: str, header: str, columns: str) -> Format:
    return Format(name, tuple(columns.split()), header=dict(zip(header.split(), columns.split(), strict=True)))


FORMATS = {
    entry.name: entry
    for entry in (
        _positional("bismark", "chrom pos end percent methylated unmethylated"),
        # --ffs adds longer contexts.
        _positional(
            "bismark_report", "chrom pos strand methylated unmethylated context trinucleotide _ _ _", n_optional=3
        ),
        _positional("methyldackel", "chrom start end percent methylated unmethylated"),
        _positional("allc", "chrom pos strand context methylated total _"),
        _headed("scnmt", "chr pos met_reads nonmet_reads rate", "chrom pos methylated unmethylated call"),
        _positional("biscuit", "chrom start end fraction total strand_calls", n_optional=1),
        _positional("bedmethyl", "chrom start end code _ strand _ _ _ total _ methylated _ _ _ _ _ _"),
        _headed("methylkit", "chrBase chr base strand coverage freqC freqT", "_ chrom pos strand total percent _"),
        _positional("cgmap", "chrom base pos context _ fraction methylated total"),
        _headed("dss", "chr pos N X", "chrom pos total methylated"),
        _positional("encode", "chrom start end _ _ strand _ _ _ total percent genotype _ _", n_optional=3),
        # The score is a model's estimate, which the counts follow only roughly. Count mode has a tenth column.
        _positional("pb_cpg_tools", "chrom start end _ _ total methylated unmethylated _ _", n_optional=1),
        _positional("scalemethyl", "chrom start fraction methylated unmethylated"),
        _positional("scalemethyl_allc", "chrom start strand context methylated total _"),
    )
}

# Files that are easily taken for one of the formats, by their number of columns.
LOOK_ALIKES = {
    4: "A four-column bedGraph holds no counts: use the coverage file that was written beside it.",
    14: "It may be 'encode'. modbam2bed also writes 14 columns, which differ from modkit's. "
    "Read those with format='chrom,start,end,_,_,strand,_,_,_,_,_,unmethylated,methylated'.",
}


def find_format(format: str | Sequence[str]) -> Format:
    """Return a format by its name, or from the roles of its columns."""
    if isinstance(format, str) and "," not in format:
        if format.lower() not in FORMATS:
            raise ValueError(
                f"format must be one of {listing(FORMATS, 20)}, or a layout such as 'chrom,pos,methylated,total', "
                f"not {format!r}."
            )
        return FORMATS[format.lower()]
    if not isinstance(format, Sequence):
        raise TypeError(f"format must be a name, or a list of what each column holds, not {type(format).__name__}.")
    columns = tuple(str(role).strip() for role in (format.split(",") if isinstance(format, str) else format))
    if unknown := [role for role in columns if role not in ROLES]:
        raise ValueError(f"format names the column {listing(unknown)}. Each must be one of {listing(ROLES, 20)}.")
    if problem := missing_roles(columns):
        raise ValueError(f"format={format!r} {problem}.")
    return Format(",".join(columns), columns, is_custom=True)


def missing_roles(columns: Sequence[str]) -> str | None:
    """Say why columns do not give a position and counts, or return None if they do."""
    roles = set(columns)
    if repeated := [role for role in ROLES if role != SKIP and columns.count(role) > 1]:
        return f"has {listing(repeated)} more than once"
    if "chrom" not in roles or len(roles & {"pos", "start"}) != 1:
        return "needs 'chrom', and either 'pos' (1-based) or 'start' (0-based)"
    counts = roles & {"methylated", "unmethylated", "total"}
    if (
        len(counts) >= 2
        or (counts == {"total"} and roles & {"percent", "fraction"})
        or (not counts and "call" in roles)
    ):
        return None
    return "needs two of 'methylated', 'unmethylated' and 'total', or 'total' with 'percent' or 'fraction'"
