"""Mark the tracks that one call wrote, so that a later call replaces all of them or none."""

import hashlib
import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path

_ID_BYTES = 8
# A bigWig file ends as it begins, with four bytes that name its format.
_ENDING_BYTES = 4


def mark_set(tracks: Sequence[Path]) -> None:
    """Add a mark after the data of each file. Readers go by the offsets in the header, and never come to it."""
    set_id = hashlib.sha256(b"/".join(map(_label, tracks))).digest()[:_ID_BYTES]
    for path in tracks:
        with path.open("r+b") as file:
            ending = file.read(_ENDING_BYTES)
            file.seek(0, os.SEEK_END)
            file.write(_label(path) + set_id + ending)


def replaced_by(tracks: Sequence[Path], folder: Path) -> list[Path]:
    """Return these paths, and all tracks in `folder` that were written together with one of them."""
    sets = {path: set_id for path in folder.glob("*.bw") if (set_id := _set_of(path))}
    touched = set(map(_set_of, tracks))
    return [*tracks, *(path for path, set_id in sets.items() if set_id in touched)]


def _set_of(path: Path) -> bytes | None:
    """Return the set that a track belongs to, unless it is another program's or has been renamed."""
    if not path.is_file():
        return None
    label = _label(path)
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - len(label) - _ID_BYTES - _ENDING_BYTES))
        return file.read(_ID_BYTES) if file.read(len(label)) == label else None


def _label(path: Path) -> bytes:
    return b"scmist " + unicodedata.normalize("NFC", path.name).encode(errors="replace")
