"""Take sequences from a genome in FASTA or 2bit format, with Biopython."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .._core.files import StrPath
from .._core.log import logger
from .._core.text import listing
from .._genome.coordinates import chromosome_key
from .._genome.motifs import BASES, Sequences
from ._motifs import require_extra
from ._text import damaged, existing_file, open_text

MAX_OVERHANG = 10_000
"""A promoter or a window may reach past the end of its chromosome, but starts no further beyond it than this."""
MIN_CYTOSINES = 0.8
"""The share of sites that must be C or G. On another build, under half are."""
_TWO_BIT = (bytes.fromhex("1a412743"), bytes.fromhex("4327411a"))
_PLAIN = bytes(ord(base) if (base := chr(i).upper()) in list(BASES) else ord("N") for i in range(256))
_OTHER_BUILD = "They are on different genome builds: use the genome that the reads were aligned to."


def chromosomes_of(genome: StrPath) -> Iterator[tuple[str, Any]]:
    """Yield each chromosome's name and sequence. FASTA is streamed, so it needs no index and may be gzipped."""
    require_extra()
    from Bio import SeqIO

    path = existing_file(genome)
    with path.open("rb") as file:
        if file.peek(4)[:4] in _TWO_BIT:
            try:
                yield from ((record.id, record.seq) for record in SeqIO.parse(file, "twobit"))
            except ValueError as error:
                raise damaged(path, error) from None
            return
    with open_text(path) as text:
        if text.buffer.peek(1)[:1] != b">":  # type: ignore[attr-defined]
            raise ValueError(f"{path} is neither 2bit nor FASTA, which starts with '>' and a chromosome's name.")
        yield from ((record.id, record.seq) for record in SeqIO.parse(text, "fasta"))


def bases(sequence: Any, start: int, end: int) -> str:
    """Return a part of a chromosome in capitals, with N for anything unknown."""
    return bytes(sequence[start:end]).translate(_PLAIN).decode()


def sequences_at(genome: StrPath, places: pd.DataFrame, sites: pd.DataFrame | None = None) -> Sequences:
    """Return the sequence of each place, which is empty on a chromosome that the genome lacks.

    A genome that is too short for the places, or has no cytosines at the `sites`, is refused.
    """
    texts, at_sites, names = [""] * len(places), [], []
    rows, site_rows = rows_by_chromosome(places), {} if sites is None else rows_by_chromosome(sites)
    start, end = places["start"].to_numpy(), places["end"].to_numpy()
    for name, sequence in chromosomes_of(genome):
        names.append(name)
        own = rows.pop(chromosome_key(name), np.empty(0, int))
        refuse_overhang(start[own], name, len(sequence), genome)
        for row, first, stop in zip(own.tolist(), start[own].tolist(), end[own].tolist(), strict=True):
            texts[row] = bases(sequence, first, stop)
        if sites is not None:
            at_sites += [
                bases(sequence, at, at + 1) for at in sites["start"].iloc[site_rows.get(chromosome_key(name), [])]
            ]
        if not rows:
            break
    report_lacking(places, rows, names, genome)
    if (known := "".join(at_sites).replace("N", "")) and (share := np.mean([b in "CG" for b in known])) < MIN_CYTOSINES:
        raise ValueError(f"Only {share:.0%} of the sites are a C or a G in {Path(genome).name}. {_OTHER_BUILD}")
    return Sequences(texts)


def rows_by_chromosome(places: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return the rows on each chromosome, by its `chromosome_key`."""
    keys = places["chrom"].astype("category").map(chromosome_key, na_action="ignore")
    return dict(keys.groupby(keys, observed=True).indices)


def refuse_overhang(starts: np.ndarray, name: str, length: int, genome: StrPath) -> None:
    """Refuse regions that start well beyond the end of their chromosome."""
    if starts.max(initial=0) > length + MAX_OVERHANG:
        raise ValueError(
            f"A region starts at {name}:{starts.max():,}, but in {Path(genome).name} that chromosome has {length:,} "
            f"bases. {_OTHER_BUILD}"
        )


def report_lacking(places: pd.DataFrame, lacking: dict[str, np.ndarray], names: list[str], genome: StrPath) -> None:
    """Warn of the places on chromosomes that a genome lacks, and refuse if they are most."""
    if not lacking:
        return
    rows = np.concatenate(list(lacking.values()))
    problem = f"{Path(genome).name} has no chromosome {listing(places['chrom'].iloc[rows].unique(), 3)}"
    if 2 * len(rows) > len(places):
        raise ValueError(
            f"{problem}: it has {listing(names, 3)}. Rename the chromosomes of one, or use another genome."
        )
    logger.warning("%s, so regions there hold no motif.", problem)
