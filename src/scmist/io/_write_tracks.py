"""Levels and coverage as bigWig files."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from .._core.access import Data, Mask, mask_of, modality_of, obs_column
from .._core.checks import check_integer
from .._core.columns import tidy_labels
from .._core.counts import BLOCK_ENTRIES, METHYLATED, TOTAL, open_source
from .._core.docs import shared_arguments
from .._core.files import StrPath, atomic_set, is_zarr
from .._core.log import logger
from .._core.runner import Runner
from .._core.text import listing
from .._core.times import stage_times, times_of
from .._genome.bigwig import MAX_CHROMOSOMES, is_bigwig, write_bigwig
from .._genome.coordinates import MAX_POSITION
from .._genome.tracks import sum_tracks, track_intervals
from ._make_windows import make_windows
from ._track_sets import mark_set, replaced_by

if TYPE_CHECKING:
    from distributed import Client

MAX_TRACKS = 1000
KINDS = ("level", "coverage")
# File names may have 255 bytes, and a letter up to four.
_MAX_NAME = 56
# Windows takes these for devices, whatever follows a dot.
_DEVICE = re.compile(r"^(CON|PRN|AUX|NUL|(COM|LPT)[0-9¹²³])(?=\.|$)", re.IGNORECASE)


@shared_arguments
def write_tracks(
    adata: Data,
    folder: StrPath,
    *,
    groupby: str | Sequence[str] | None = None,
    pseudotime_key: str | None = None,
    bins: int | Sequence[float] = 5,
    chrom_sizes: StrPath | Mapping[str, int] | None = None,
    min_total: int = 1,
    mask_obs: Mask = None,
    mask_var: Mask = None,
    modality: str | None = None,
    methylated_layer: str = METHYLATED,
    total_layer: str = TOTAL,
    scratch: StrPath | None = None,
    n_jobs: int | None = None,
    client: Client | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Write bigWig files of level and coverage for each sample, group or stretch of pseudotime.

    ``NAME.coverage.bw`` holds the sum of all reads, and ``NAME.level.bw`` the methylated share of them, from 0 to 1.
    Features without reads have no value. See :doc:`/export`.

    Parameters
    ----------
    adata
        An AnnData or MuData with count layers, which may be sparse or lazy. Its features are sites or other intervals
        that do not overlap, with ``chrom``, ``start`` and ``end`` in `var`.
    folder
        Where to write. It is made if need be. bigWig files of the same names are replaced, and the tracks that were
        written together with those are removed. Other files stay.
    groupby
        One or more columns of `obs`, whose groups each give a track. Without this and `pseudotime_key`, each
        observation gives one. More than 1,000 tracks are refused.
    pseudotime_key
        A column of `obs`, whose stretches each give a track, within each group if there are groups. As in
        :func:`~scmist.tl.mist`, it may be an ordered categorical of stages.
    bins
        The number of stretches, which hold about equally many cells, or their edges. A stretch includes its lower
        edge, and the last one its upper edge too.
    chrom_sizes
        The genome's chromosome lengths, as for :func:`make_windows`. The files then spell chromosomes as it does. By
        default a chromosome ends with its last feature.
    min_total
        The fewest reads for which a level is written.
    mask_obs, mask_var
        The observations and features to use: a boolean column, or an array.

    Returns
    -------
    A row for each track, indexed by its NAME: its labels, the range of its cells' pseudotime as ``time_min`` and
    ``time_max``, ``n_obs``, and the paths ``level_file`` and ``coverage_file``. A file that would be empty is not
    written, and has no path.

    Examples
    --------
    >>> scmist.io.write_tracks(sites, "cell_types/", groupby="cell_type")  # doctest: +SKIP
    >>> scmist.io.write_tracks(sites, "stages/", pseudotime_key="dpt_pseudotime", bins=4)  # doctest: +SKIP
    """
    met, runner, folder = modality_of(adata, modality), Runner(n_jobs, client, progress), Path(folder).expanduser()
    min_total = check_integer("min_total", min_total, 1)
    if 0 in met.shape:
        raise ValueError(f"The data is empty: it has {met.n_obs} observations and {met.n_vars} features.")
    if folder.suffix.lower() in (".bw", ".bigwig") or folder.is_file() or is_zarr(folder):
        raise NotADirectoryError(f"write_tracks writes several files, so {folder} must name a folder of its own.")
    keys = [groupby] if isinstance(groupby, str) else list(groupby or ())
    selected = mask_of(adata, modality, mask_obs, "obs")
    track, tracks = _assign_tracks(adata, modality, selected, keys, pseudotime_key, bins)
    genome = None if chrom_sizes is None else make_windows(chrom_sizes, MAX_POSITION)
    intervals = track_intervals(met, mask_of(adata, modality, mask_var, "var"), genome)
    sizes = (intervals if genome is None else genome).groupby("chrom", observed=True)["end"].max().to_dict()
    if (n_chromosomes := intervals["chrom"].nunique()) > MAX_CHROMOSOMES:
        raise ValueError(
            f"The features lie on {n_chromosomes:,} chromosomes or contigs, and the limit for bigWig files is "
            f"{MAX_CHROMOSOMES:,}. Choose some with mask_var or chrom_sizes."
        )
    paths = [folder / f"{name}.{kind}.bw" for name in tracks.index for kind in KINDS]
    if foreign := [path for path in paths if path.exists() and not (path.is_file() and is_bigwig(path))]:
        raise FileExistsError(f"{foreign[0]} is not a bigWig file, so it is not replaced. Name another folder.")
    rank = np.full(met.n_vars, -1)
    rank[intervals.index] = np.arange(len(intervals))

    rows, files = track.index.to_numpy(), []
    with open_source(
        met, rows, runner, methylated_layer=methylated_layer, total_layer=total_layer, scratch=scratch, in_order=True
    ) as source:
        width = max(1, BLOCK_ENTRIES[source.is_sparse] // met.n_obs)
        blocks = source.blocks(np.flatnonzero(rank >= 0), width)
        with atomic_set(folder, "tracks", lambda: replaced_by(paths, folder)) as drafts:
            sums = sum_tracks(blocks, track.to_numpy(), min_total, runner, drafts.parent)
            for name, entries in zip(tracks.index, sums, strict=True):
                entries = entries[np.argsort(rank[entries["column"]], kind="stable")]
                places = intervals.iloc[rank[entries["column"]]]
                files.append(
                    [_write(drafts / f"{name}.{kind}.bw", sizes, places, entries[kind], folder) for kind in KINDS]
                )
            mark_set(sorted(drafts.iterdir()))
    tracks[[f"{kind}_file" for kind in KINDS]] = files
    if (empty := tracks["level_file"].isna()).any():
        logger.warning("%s have no feature with min_total=%d reads.", listing(tracks.index[empty]), min_total)
    return tracks


def _write(
    draft: Path, sizes: Mapping[str, int], intervals: pd.DataFrame, values: np.ndarray, folder: Path
) -> str | None:
    """Write a draft, unless it would be empty, and return the path that it will have in `folder`."""
    known = ~np.isnan(values)
    if not known.any():
        return None
    write_bigwig(draft, sizes, intervals[known], values[known])
    return str(folder / draft.name)


def _assign_tracks(
    data: Data,
    modality: str | None,
    selected: np.ndarray,
    keys: list[str],
    pseudotime_key: str | None,
    bins: int | Sequence[float],
) -> tuple[pd.Series, pd.DataFrame]:
    """Return the number of each observation's track, indexed by the observation's position, and what each track is."""
    labels = pd.DataFrame({key: tidy_labels(obs_column(data, modality, key)) for key in keys})
    if pseudotime_key is not None:
        time = _times(obs_column(data, modality, pseudotime_key)).where(selected)
        labels[f"{pseudotime_key}_bin"] = _stretches(time, bins)
    if labels.empty:
        labels["sample"] = modality_of(data, modality).obs_names
        track = pd.Series(np.arange(selected.sum()), np.flatnonzero(selected))
    else:
        complete = labels[selected].dropna()
        if complete.empty:
            raise ValueError(f"No observation has a value in all of {listing(labels.columns)}.")
        if n_lacking := selected.sum() - len(complete):
            logger.warning("Leaving out %d observations that fall in no track.", n_lacking)
        track = complete.groupby(list(complete.columns), observed=True).ngroup()
    if track.max() >= MAX_TRACKS:
        raise ValueError(
            f"That makes {track.max() + 1:,} tracks, and the limit is {MAX_TRACKS:,}. "
            "Pool cells with groupby or pseudotime_key, or choose some with mask_obs."
        )
    tracks = labels.loc[track.drop_duplicates().sort_values().index].reset_index(drop=True)
    words = tracks.astype(str)
    if pseudotime_key is not None:
        tracks[["time_min", "time_max"]] = time[track.index].groupby(track).agg(["min", "max"]).to_numpy()
        stages = {time: name for name, time in stage_times(obs_column(data, modality, pseudotime_key)).items()}
        is_by_stage = stages and tracks["time_min"].equals(tracks["time_max"])
        words.iloc[:, -1] = f"{pseudotime_key}_" + (
            tracks["time_min"].map(stages) if is_by_stage else words.iloc[:, -1]
        )
    names = _file_names(["_".join(row) for row in words.itertuples(index=False)])
    return track, tracks.assign(n_obs=np.bincount(track)).set_axis(pd.Index(names, name="track"))


def _times(values: pd.Series) -> pd.Series:
    times = times_of(values)
    if not np.isfinite(times).any():
        raise ValueError(f"obs[{values.name!r}] has no finite value to cut into stretches.")
    return pd.Series(np.where(np.isfinite(times), times, np.nan))


def _stretches(time: pd.Series, bins: int | Sequence[float]) -> pd.Series:
    """Return the number of each cell's stretch, from 1, or a missing value outside all of them."""
    if np.ndim(bins) == 0:
        n_bins, ordered = check_integer("bins", bins, 1, MAX_TRACKS), np.sort(time.dropna())
        lower = np.unique(ordered)
        if len(lower) > n_bins:
            lower = np.unique(ordered[np.arange(n_bins) * len(ordered) // n_bins])
        inside = time.notna()
    else:
        edges = np.asarray(bins, dtype=float)
        if edges.ndim != 1 or len(edges) < 2 or not (np.diff(edges) > 0).all():
            raise ValueError(f"bins must be a number, or two or more increasing edges, not {bins!r}.")
        lower, inside = edges[:-1], time.between(edges[0], edges[-1])
    return pd.Series(np.searchsorted(lower, time, side="right"), dtype="Int64").where(inside)


def _file_names(labels: list[str]) -> list[str]:
    """Return names that stay in their folder, need no quoting in a shell, and differ even where case is ignored."""
    names: dict[str, str] = {}
    for label in labels:
        stem = re.sub(r"[^\w.+-]+", "_", label).lstrip(".-_")[:_MAX_NAME] or "track"
        name = stem = _DEVICE.sub(r"\g<0>_", stem)
        n_copies = 1
        while name.casefold() in names:
            n_copies += 1
            name = f"{stem}-{n_copies}"
        names[name.casefold()] = name
    return list(names.values())
