from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pybigtools
import pytest
from anndata import AnnData
from anndata.experimental import read_lazy
from scipy import sparse

from scmist.io import _write_tracks, write_tracks

LABELS = ["L2/3 IT", "l2_3_it", "../../up", "", "-rf *", "x" * 300]


@pytest.fixture
def adata():
    rng = np.random.default_rng(0)
    total = rng.poisson(0.3, (24, 90)).astype(np.uint8) * 50
    start = rng.permutation(90) * 2
    var = pd.DataFrame({"chrom": rng.choice(["2", "10", "X"], 90), "start": start, "end": start + 2})
    obs = pd.DataFrame({"type": np.resize(LABELS, 24), "t": np.arange(24.0)})
    layers = {"methylated": rng.binomial(total, rng.integers(3, size=total.shape) / 2).astype(np.uint8), "total": total}
    return AnnData(obs=obs.rename(index="c{}".format), var=var.rename(index=str), layers=layers)


def read_back(path):
    file = pybigtools.open(path)
    return {(chrom, start, end): value for chrom in file.chroms() for start, end, value in file.records(chrom)}


def assert_counts(track, cells, min_total=1):
    level, coverage = {}, {}
    for j, place in enumerate(cells.var.itertuples(index=False, name=None)):
        methylated, total = (sum(map(int, cells.layers[name][:, j])) for name in ("methylated", "total"))
        if total:
            coverage[place] = total
        if total >= min_total:
            level[place] = methylated / total
    assert track["n_obs"] == cells.n_obs
    assert read_back(track["coverage_file"]) == coverage
    assert read_back(track["level_file"]) == pytest.approx(level, rel=1e-6)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
@pytest.mark.parametrize("lazy", [False, True])
def test_groups_read_back_as_a_brute_force_count(adata, layout, lazy, tmp_path, monkeypatch):
    monkeypatch.setattr(_write_tracks, "BLOCK_ENTRIES", {False: 24 * 40, True: 24 * 40})
    given = adata.copy()
    given.layers = {name: layout(values) for name, values in adata.layers.items()}
    if lazy:
        given.write_h5ad(tmp_path / "sites.h5ad")
        given = read_lazy(tmp_path / "sites.h5ad")
    tracks = write_tracks(given, tmp_path / "out", groupby="type", min_total=100)
    assert sorted(tracks["type"]) == sorted(filter(None, LABELS))
    for _, track in tracks.iterrows():
        assert_counts(track, adata[adata.obs["type"] == track["type"]], min_total=100)
    assert sorted(tracks.index) == ["L2_3_IT", "l2_3_it-2", "rf_", "up", "x" * 56]
    assert set((tmp_path / "out").iterdir()) == set(map(Path, [*tracks["level_file"], *tracks["coverage_file"]]))


def test_each_sample_is_a_track_and_one_without_reads_has_no_file(adata, tmp_path):
    for layer in adata.layers.values():
        layer[2] = 0
    wanted = (adata.var["chrom"] != "X").to_numpy()
    tracks = write_tracks(adata, tmp_path, mask_obs=np.isin(np.arange(24), [2, 5]), mask_var=wanted)
    assert_counts(tracks.loc["c5"], adata[5, wanted])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["c5.coverage.bw", "c5.level.bw"]


@pytest.mark.parametrize(
    ("time", "bins", "ranges"),
    [
        (np.arange(24.0) ** 2, 3, [(0, 49), (64, 225), (256, 529)]),
        (np.arange(24.0), [2, 10, 20], [(2, 9), (10, 20)]),
        ([np.nan, np.inf, *[4.5] * 20, 5.5, 6.5], 5, [(4.5, 4.5), (5.5, 5.5), (6.5, 6.5)]),
    ],
)
def test_stretches_of_pseudotime(adata, time, bins, ranges, tmp_path):
    adata.obs["t"] = time
    tracks = write_tracks(adata, tmp_path, pseudotime_key="t", bins=bins)
    assert list(zip(tracks["time_min"], tracks["time_max"], strict=True)) == ranges
    for i, limits in enumerate(ranges):
        assert_counts(tracks.loc[f"t_{i + 1}"], adata[adata.obs["t"].between(*limits)])


@pytest.mark.parametrize(("bins", "names"), [(5, ["t_E9.5", "t_E10.5", "t_E12"]), (2, ["t_1", "t_2"])])
def test_ordered_stages_are_times(adata, bins, names, tmp_path):
    stages = ["E9.5", "E10.5", "E12"]
    adata.obs["t"] = pd.Categorical(stages * 8, stages, ordered=True)
    tracks = write_tracks(adata, tmp_path, pseudotime_key="t", bins=bins)
    assert list(tracks.index) == names
    assert (tracks["time_min"].iloc[0], tracks["time_max"].iloc[-1]) == (9.5, 12)
    assert_counts(tracks.iloc[0], adata[adata.obs["t"] == "E9.5"])


def test_chromosomes_are_those_of_the_given_genome(adata, tmp_path):
    sizes = {"chr10": 5000, "chr2": 7000, "chr3": 10}
    path = write_tracks(adata[:1], tmp_path, chrom_sizes=sizes)["coverage_file"].item()
    assert pybigtools.open(path).chroms() == {"chr10": 5000, "chr2": 7000}
    assert sum(read_back(path).values()) == adata[0, adata.var["chrom"] != "X"].layers["total"].sum()


@pytest.mark.parametrize(
    ("width", "options", "message"),
    [
        (50, {}, "overlap"),
        (0, {}, "does not lie after"),
        (1, {"chrom_sizes": {"2": 20}}, "another assembly"),
        (1, {"chrom_sizes": {"I": 900}}, "share no chromosome"),
        (1, {"pseudotime_key": "type"}, "must hold numbers"),
        (1, {"pseudotime_key": "t", "bins": [3, 1]}, "increasing edges"),
        (1, {}, "24 tracks, and the limit is 20"),
    ],
)
def test_refusals_write_nothing(adata, width, options, message, tmp_path, monkeypatch):
    monkeypatch.setattr(_write_tracks, "MAX_TRACKS", 20 if "limit" in message else 30)
    adata.var["end"] = adata.var["start"] + width
    with pytest.raises(ValueError, match=message):
        write_tracks(adata, tmp_path / "out", **options)
    assert not any(tmp_path.iterdir())


def test_a_file_that_the_library_leaves_unfinished_is_an_error(adata, tmp_path, monkeypatch):
    path = Path(write_tracks(adata[:1], tmp_path)["level_file"].item())
    whole = path.read_bytes()
    monkeypatch.setattr(
        pybigtools, "open", lambda name, _: SimpleNamespace(write=lambda *_: Path(name).write_bytes(whole[:-9]))
    )
    with pytest.raises(OSError, match="could not be written in full"):
        write_tracks(adata[:1], tmp_path)
    assert path.read_bytes() == whole


def test_a_call_replaces_an_earlier_one_whole_and_leaves_other_files(adata, tmp_path, monkeypatch):
    def contents():
        return {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    write_tracks(adata, tmp_path)
    by_sample = set(contents())
    write_tracks(adata, tmp_path, pseudotime_key="t", bins=5)
    (tmp_path / "t_5.level.bw").rename(tmp_path / "kept.level.bw")
    pybigtools.open(str(tmp_path / "atac.coverage.bw"), "w").write({"1": 9}, [("1", 0, 5, 1.0)])
    before, plain = contents(), _write_tracks.write_bigwig

    def fail_late(path, *arguments):
        if path.name.startswith("t_2"):
            raise KeyboardInterrupt
        plain(path, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(_write_tracks, "write_bigwig", fail_late)
        with pytest.raises(KeyboardInterrupt):
            write_tracks(adata, tmp_path, pseudotime_key="t", bins=2)
    assert contents() == before
    write_tracks(adata, tmp_path, pseudotime_key="t", bins=2)
    own = {f"t_{i}.{kind}.bw" for i in (1, 2) for kind in ("level", "coverage")}
    assert set(contents()) == own | by_sample | {"kept.level.bw", "atac.coverage.bw"}


def test_more_contigs_than_a_bigwig_file_can_list_are_refused_unless_they_are_empty(tmp_path):
    var = pd.DataFrame({"chrom": [f"c{i}" for i in range(2**16)], "start": 0, "end": 1}).rename(index=str)
    adata = AnnData(var=var, layers=dict.fromkeys(["methylated", "total"], np.ones((1, 2**16), int)), shape=(1, 2**16))
    with pytest.raises(ValueError, match="65,536 chromosomes or contigs"):
        write_tracks(adata, tmp_path)
    tracks = write_tracks(adata[:, -3:], tmp_path, chrom_sizes=dict.fromkeys(var["chrom"], 10))
    assert {chrom for chrom, *_ in read_back(tracks["level_file"].iloc[0])} == set(var["chrom"][-3:])


def test_names_that_windows_reserves_are_avoided():
    labels = ["CON", "nul", "Com1.x", "CON_", "CONTROL"]
    assert _write_tracks._file_names(labels) == ["CON_", "nul_", "Com1_.x", "CON_-2", "CONTROL"]
