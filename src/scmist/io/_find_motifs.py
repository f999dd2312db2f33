"""The hits of motifs, as regions."""

from __future__ import annotations

import numpy as np
import pandas as pd

from .._core.checks import check_integer
from .._core.docs import shared_arguments
from .._core.files import StrPath
from .._core.runner import Runner
from .._genome.coordinates import chromosome_key, merged
from .._genome.motifs import PVALUE, Scanner, Sequences, check_pvalue
from ._motifs import Motifs, read_motifs
from ._read_regions import unnamed_regions
from ._region_tables import CHECKED
from ._sequences import bases, chromosomes_of, refuse_overhang, report_lacking, rows_by_chromosome

MAX_HITS = 100_000_000
MAX_FLANK = 100_000


@shared_arguments
def find_motifs(
    motifs: Motifs,
    genome: StrPath,
    regions: StrPath | pd.DataFrame | None = None,
    *,
    flank: int = 0,
    pvalue: float = PVALUE,
    n_jobs: int | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Find where motifs occur, as sets of regions for :func:`scmist.pp.count_regions`. It needs ``scmist[motifs]``.

    Parameters
    ----------
    motifs, genome
        As in :func:`scmist.tl.enrich`.
    regions
        Where to look, such as enhancers or accessible peaks: anything that :func:`read_regions` takes or returns. By
        default the whole genome, where most hits are never bound.
    flank
        The bases to add on each side of a hit. Most motifs hold no CpG, so counting needs about 50 to 100.
    pvalue
        A hit scores as well as this share of random words do. A short motif's best word is always a hit.

    Returns
    -------
    A row for each hit on either strand, with ``chrom``, ``start``, ``end``, the motif's ``name``, and ``strand``.
    There may be up to 100 million.

    Examples
    --------
    >>> hits = scmist.io.find_motifs("JASPAR", "mm10.2bit", "enhancers.bed", flank=50)  # doctest: +SKIP
    >>> factors = scmist.pp.count_regions(sites, hits, groupby="name")  # doctest: +SKIP
    """
    flank, known = check_integer("flank", flank, 0, MAX_FLANK), read_motifs(motifs)
    scanner, runner = Scanner(known, check_pvalue("pvalue", pvalue)), Runner(n_jobs, progress=progress)
    places = None if regions is None else unnamed_regions(regions)
    rows = {} if places is None else rows_by_chromosome(places)
    names: list[str] = []
    columns, expected = [np.empty((5, 0), np.int32)], 0.0
    for name, sequence in chromosomes_of(genome):
        names.append(name)
        if places is None:
            starts, ends = np.array([[0], [len(sequence)]])
        else:
            own = places.iloc[rows.pop(chromosome_key(name), [])]
            starts, ends = merged(own["start"].to_numpy(), own["end"].to_numpy())
            refuse_overhang(starts, name, len(sequence), genome)
        expected += scanner.hits_per_base * (ends - starts).sum()
        if expected > MAX_HITS:
            raise ValueError(f"These motifs would have over {MAX_HITS:,} hits. Pass fewer, or regions to look in.")
        sequences = Sequences([bases(sequence, start, end) for start, end in zip(starts, ends, strict=True)])
        for hits in scanner.scan(sequences, runner):
            start = starts[hits.sequence] + hits.start
            span = np.clip([start - flank, start + scanner.widths[hits.motif] + flank], 0, len(sequence))
            part = np.array([np.full(len(start), len(names) - 1), *span, hits.motif, hits.reverse], dtype=np.int32)
            columns.append(part[:, np.argsort(start, kind="stable")])
    if places is not None:
        report_lacking(places, rows, names, genome)
    chrom, start, end, motif, reverse = np.hstack(columns)
    table = pd.DataFrame(
        {
            "chrom": pd.Categorical.from_codes(chrom, names).remove_unused_categories(),
            "start": start.astype(np.int64),
            "end": end.astype(np.int64),
            "name": pd.Categorical.from_codes(motif, [each.name for each in known]),
            "strand": pd.Categorical.from_codes(reverse, ["+", "-"]),
        }
    )
    table.attrs[CHECKED] = True
    return table
