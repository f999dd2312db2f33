"""Motifs, from JASPAR, or from a file in its format or in MEME's."""

import re
from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from anndata.utils import make_index_unique

from .._core.files import StrPath
from .._genome.motifs import BASES, Motif
from ._text import existing_file, saved_lines
from ._values import is_number

Motifs: TypeAlias = "StrPath | Mapping[str, np.ndarray] | Iterable[Any]"
JASPAR = "JASPAR"
MAX_WIDTH = 100
_HEADING = re.compile(r"\s*(?:>|MOTIF\s)\s*(.*\S)")


def require_extra() -> None:
    """Refuse to go on without the libraries for motifs and genomes."""
    if not all(map(find_spec, ("lightmotif", "Bio", "pyjaspar"))):
        raise ImportError("Motifs and genomes need further libraries: pip install 'scmist[motifs]'.")


def read_motifs(source: Motifs) -> list[Motif]:
    """Return motifs with distinct names."""
    require_extra()
    if isinstance(source, str) and source == JASPAR:
        from pyjaspar import jaspardb

        source = jaspardb().fetch_motifs(collection="CORE", tax_group=["vertebrates"])
    if isinstance(source, str | PathLike):
        motifs = _read_file(existing_file(source))
    elif isinstance(source, Mapping):
        motifs = [Motif(str(name), np.asarray(matrix, dtype=float)) for name, matrix in source.items()]
    else:
        motifs = list(map(_from_biopython, source))
    if not motifs:
        raise ValueError("motifs holds no motif. In a file, each starts with a line 'MOTIF name' or '>name'.")
    for name, matrix in motifs:
        fits = matrix.ndim == 2 and len(matrix) == len(BASES) and 0 < matrix.shape[1] <= MAX_WIDTH
        if not (fits and np.isfinite(matrix).all() and (matrix >= 0).all() and matrix.any(axis=0).all()):
            raise ValueError(
                f"Motif {name!r} must have counts or shares of A, C, G and T, as 4 rows of 1 to {MAX_WIDTH} positions. "
                f"It has the shape {matrix.shape}{', with an empty position or a number below 0' * fits}."
            )
    names = make_index_unique(pd.Index([motif.name for motif in motifs]))
    return [Motif(name, motif.matrix) for name, motif in zip(names, motifs, strict=True)]


def _from_biopython(motif: Any) -> Motif:
    if not hasattr(motif, "counts"):
        raise TypeError(f"A list of motifs must hold Biopython's, as pyjaspar gives them, not {type(motif).__name__}.")
    name = " ".join(dict.fromkeys(filter(None, (getattr(motif, "matrix_id", None), motif.name))))
    return Motif(name, np.array([motif.counts[base] for base in BASES], dtype=float))


def _read_file(path: Path) -> list[Motif]:
    """Read either format. Biopython rounds MEME's shares to counts, and lightmotif takes no fractions in JASPAR's."""
    lines = saved_lines(path)
    headings = {i: found[1] for i, line in enumerate(lines) if (found := _HEADING.match(line))}
    motifs = []
    for (first, heading), stop in zip(headings.items(), [*list(headings)[1:], len(lines)], strict=False):
        name, body = " ".join(dict.fromkeys(heading.split()[:2])), lines[first + 1 : stop]
        is_jaspar = lines[first].lstrip().startswith(">")
        try:
            motifs.append(Motif(name, _jaspar_matrix(body) if is_jaspar else _meme_matrix(body)))
        except ValueError as error:
            raise ValueError(f"{path}, line {first + 1}: motif {name!r} cannot be read, since {error}.") from None
    return motifs


def _jaspar_matrix(lines: list[str]) -> np.ndarray:
    """Read a row for each base, with or without its letter and brackets."""
    rows = [row for line in lines if (row := re.findall(r"[^\s\[\]|:]+", line.partition("#")[0].upper()))]
    if sorted(row[0] for row in rows) == list(BASES):
        rows = [row[1:] for row in sorted(rows)]
    if len(rows) != len(BASES) or len(set(map(len, rows))) > 1:
        raise ValueError("it does not have four rows of one length, for A, C, G and T")
    return np.array(rows, dtype=float)


def _meme_matrix(lines: list[str]) -> np.ndarray:
    """Read a row for each position."""
    start = next((i for i, line in enumerate(lines) if line.lstrip().startswith("letter-probability")), None)
    if start is None:
        raise ValueError("it has no letter-probability matrix")
    rows = []
    for row in filter(None, map(str.split, lines[start + 1 :])):
        if not is_number(row[0]):
            break
        rows.append(row)
    width = re.search(r"\bw= *([0-9]+)", lines[start])
    if set(map(len, rows)) != {len(BASES)} or (width and int(width[1]) != len(rows)):
        raise ValueError("it does not have w rows of four shares, for A, C, G and T")
    return np.array(rows, dtype=float).T
