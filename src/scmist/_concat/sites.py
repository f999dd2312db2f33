"""Join plates of sites, through the file that reading them uses."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from .._core.access import column_of
from .._core.counts import Block, open_source
from .._core.files import StrPath
from .._core.runner import Runner
from .._genome.sites import Sites
from ..io._calls import STRANDS
from ..io._site_store import drain
from ..io._spill import Spill, Window, as_records
from ..io._tallies import are_sites_dense
from .plates import Plate, own_columns
from .tables import agreeing_columns

BLOCK_ENTRIES = 2**22
"""Cells × sites that are read at a time."""


def have_same_sites(plates: Sequence[Plate]) -> bool:
    """Whether no plate has a site that another lacks."""
    return len({plate.site_digest for plate in plates}) == 1


def spill_plates(plates: Sequence[Plate], spill: Spill, runner: Runner, scratch: StrPath | None) -> pd.DataFrame | None:
    """Add the calls of each plate to `spill`. If all have the same sites, return what their `var` agree on."""
    with_strands = all("strand" in plate.var_columns for plate in plates)
    are_alike, var = have_same_sites(plates), None
    for plate in plates:
        # The joined sites keep the first plate's names, or else are named anew.
        with plate.open(feature_names=are_alike and var is None) as adata:
            sites = Sites.of(adata, np.ones(adata.n_vars, bool))
            strand = _strand_codes(column_of(adata.var, "strand"))[sites.columns] if with_strands else None
            if are_alike:
                own = own_columns(adata, "var").iloc[sites.columns]
                var = own if var is None else agreeing_columns(var, own)
            with open_source(adata, np.arange(adata.n_obs), runner, scratch=scratch, in_order=True) as source:
                spill.add_plate(adata.n_obs, _pieces(source, sites, strand, runner))
    return var


def _strand_codes(strand: pd.Series) -> np.ndarray:
    codes = pd.Index(STRANDS).get_indexer(strand) + 1
    return np.where(codes > 0, codes, len(STRANDS)).astype(np.int8)


def _pieces(source: Any, sites: Sites, strand: np.ndarray | None, runner: Runner) -> Iterator[tuple[str, np.ndarray]]:
    """Yield a plate's records along the genome, with their chromosome. One block may span thousands of scaffolds."""
    width = max(1, BLOCK_ENTRIES // len(source.rows))
    parts = [slice(first, first + width) for first in range(0, len(sites.start), width)]
    blocks = [
        (source.block(sites.columns[part]), sites.start[part], None if strand is None else strand[part])
        for part in parts
    ]
    for part, (records, bounds) in zip(parts, runner.map(_records, blocks, description="Joining"), strict=True):
        edges = bounds[(sites.edges - part.start).clip(0, len(bounds) - 1)]
        for c in np.flatnonzero(np.diff(edges)):
            yield sites.chromosomes[c], records[edges[c] : edges[c + 1]]


def _records(part: tuple[Block, np.ndarray, np.ndarray | None]) -> tuple[np.ndarray, np.ndarray]:
    """Return the records of some sites, and the first record of each site followed by the end of the last."""
    block, start, strand = part
    methylated, total = block.sparse_counts()
    fields = {"methylated": methylated.data, "total": total.data, "cell": total.indices.astype(np.int32, copy=False)}
    n_calls = np.diff(total.indptr)
    if not n_calls.all():
        fields = {name: np.insert(values, total.indptr[:-1][n_calls == 0], 0) for name, values in fields.items()}
    n_calls = n_calls.clip(1)
    strand = None if strand is None else strand.repeat(n_calls)
    records = as_records(start.repeat(n_calls), np.dtype(np.int32), strand=strand, **fields)
    return records, np.append(0, n_calls.cumsum())


def sites_in_memory(spill: Spill, as_sparse: bool | None) -> tuple[Any, Any, pd.DataFrame]:
    """Return the methylated counts, the total counts and the sites, laid out as reading into memory does."""
    buffers = {name: bytearray() for name in ("cell", "methylated", "total")}
    pointers = [np.zeros(1, np.int64)]

    def take(window: Window) -> None:
        pointers.append(pointers[-1][-1] + window.ends)
        for name, buffer in buffers.items():
            buffer += getattr(window, name).data

    var = drain(spill, take)
    cell, shape = np.frombuffer(buffers.pop("cell"), np.int32), (spill.n_cells, len(var))

    def layer(name: str) -> Any:
        values = sparse.csc_matrix((np.frombuffer(buffers.pop(name), np.int32), cell, np.concatenate(pointers)), shape)
        return values.toarray(order="C") if are_sites_dense(len(cell), shape, as_sparse) else values.tocsr()

    return layer("methylated"), layer("total"), var
