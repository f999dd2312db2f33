"""Read samples a batch at a time, and keep the finished batches until their store is written."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from .._core.files import flush
from .._core.temporary import HIDDEN, workspace
from ._reports import Summary
from ._spill import Arrays

BATCH_BYTES, BATCH_SAMPLES = 2**24, 64
MIN_BATCHES = 16
Samples = Sequence[Sequence[Any]]


def batches(samples: Samples) -> list[Samples]:
    """Cut samples into batches of modest size. Workers have no say, so a second try makes the same cuts."""
    most = min(BATCH_SAMPLES, len(samples) // MIN_BATCHES + 1)
    found: list[list[Sequence[Any]]] = []
    room = 0
    for sources in samples:
        size = sum(source.stat().st_size if isinstance(source, Path) else BATCH_BYTES // 8 for source in sources)
        if not found or size > room or len(found[-1]) == most:
            found.append([])
            room = BATCH_BYTES
        found[-1].append(sources)
        room -= size
    return list(found)


def batch_name(batch: Samples, recipe: str) -> str:
    """Return a name that changes with the files of a batch, and with the `recipe` by which they are read."""
    stamps = [[(str(file.resolve()), (s := file.stat()).st_size, s.st_mtime_ns) for file in own] for own in batch]
    return hashlib.sha256(repr((recipe, stamps)).encode()).hexdigest()[:32]


@contextmanager
def unfinished(store: Path) -> Iterator[Path]:
    """Yield a hidden folder for the work towards a store. It stays only if the job is killed or interrupted."""
    folder = store.resolve().with_name(f"{HIDDEN}unfinished-{zlib.crc32(os.fsencode(store.resolve().name)):08x}")
    with workspace(folder):  # Jobs that write one store take turns.
        folder.mkdir(exist_ok=True)
        try:
            yield folder
        except Exception:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        shutil.rmtree(folder, ignore_errors=True)


def remembered(stem: Path, read: Callable[[], tuple[Arrays, list[Summary]]]) -> tuple[Arrays, list[Summary]]:
    """Return the result of `read`, which is kept under a name: if it is there already, without reading."""
    if (file := stem.with_suffix(".npz")).exists():
        with np.load(file) as saved:
            rows: dict[str, Any] = dict(saved)
        return rows, [_summary(*fields) for fields in json.loads(str(rows.pop("summaries")))]
    rows, summaries = read()
    text = json.dumps([list(vars(summary).values()) for summary in summaries], default=lambda x: x.tolist())
    arrays: dict[str, Any] = {"summaries": text, **rows}
    np.savez(draft := stem.with_suffix(".draft.npz"), **arrays)
    flush(draft)
    draft.replace(file)
    return rows, summaries


def _summary(n_sites: int, level: float, chromosomes: list[str], evidence: Any, left_out: Any, *rest: Any) -> Summary:
    sums = {name: np.array(counts) for name, counts in evidence.items()}
    return Summary(n_sites, level, chromosomes, sums, Counter(left_out), *rest)
