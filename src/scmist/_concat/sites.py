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
from ..io._calls import STRANDS, pack
from ..io._site_store import drain
from ..io._spill import Spill, Window, as_records, write_run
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
    for number, plate in enumerate(plates):
        # The joined sites keep the first plate's names, or else are named anew.
        with plate.open(feature_names=are_alike and var is None) as adata:
            sites = Sites.of(adata, np.ones(adata.n_vars, bool))
            strand = _strand_codes(column_of(adata.var, "strand"))[sites.columns] if with_strands else None
            if are_alike:
                own = own_columns(adata, "var").iloc[sites.columns]
                var = own if var is None else agreeing_columns(var, own)
            with open_source(adata, np.arange(adata.n_obs), runner, scratch=scratch, in_order=True) as source:
                stem, pieces = spill.folder / f"plate{number}", _pieces(source, sites, strand, runner)
                spill.add(write_run(stem, adata.n_obs, sites.chromosomes, pieces))
    return var


def _strand_codes(strand: pd.Series) -> np.ndarray:
    codes = pd.Index(STRANDS).get_indexer(strand) + 1
    return np.where(codes > 0, codes, len(STRANDS)).astype(np.int8)


def _pieces(
    source: Any, sites: Sites, strand: np.ndarray | None, runner: Runner
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield a plate's packed sites and records along the genome."""
    width = max(1, BLOCK_ENTRIES // len(source.rows))
    packed = pack(np.arange(len(sites.chromosomes)), 0).repeat(np.diff(sites.edges)) | sites.start
    parts = [slice(first, first + width) for first in range(0, len(packed), width)]
    blocks = [
        (source.block(sites.columns[part]), packed[part], None if strand is None else strand[part]) for part in parts
    ]
    return runner.map(_records, blocks, description="Joining")


def _records(part: tuple[Block, np.ndarray, np.ndarray | None]) -> tuple[np.ndarray, np.ndarray]:
    block, sites, strand = part
    methylated, total = block.sparse_counts()
    fields = {"cell": total.indices, "methylated": methylated.data, "total": total.data}
    fields = {name: values.astype(np.int32, copy=False) for name, values in fields.items()}
    n_calls = np.diff(total.indptr)
    if not n_calls.all():
        fields = {name: np.insert(values, total.indptr[:-1][n_calls == 0], 0) for name, values in fields.items()}
    n_calls = n_calls.clip(1)
    strand = None if strand is None else strand.repeat(n_calls)
    return sites.repeat(n_calls), as_records(**fields, strand=strand)


def sites_in_memory(spill: Spill, as_sparse: bool | None, runner: Runner) -> tuple[Any, Any, pd.DataFrame]:
    """Return the methylated counts, the total counts and the sites, laid out as reading into memory does."""
    buffers = {name: bytearray() for name in ("cell", "methylated", "total")}
    pointers = [np.zeros(1, np.int64)]

    def take(window: Window) -> None:
        pointers.append(pointers[-1][-1] + window.ends)
        for name, buffer in buffers.items():
            buffer += getattr(window, name).data

    var = drain(spill, take, runner)
    cell, shape = np.frombuffer(buffers.pop("cell"), np.int32), (spill.n_cells, len(var))

    def layer(name: str) -> Any:
        values = sparse.csc_matrix((np.frombuffer(buffers.pop(name), np.int32), cell, np.concatenate(pointers)), shape)
        return values.toarray(order="C") if are_sites_dense(len(cell), shape, as_sparse) else values.tocsr()

    return layer("methylated"), layer("total"), var
