"""Joining plates, against reading all their files at once."""

from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import scmist
from scmist._concat import sites as joining
from scmist._core.stores import write_new
from scmist.io import _spill

pytestmark = pytest.mark.filterwarnings("ignore:Writing zarr v2")
REGIONS = pd.DataFrame(
    {"chrom": ["chr1", "chr2", "chr10"], "start": 0, "end": 2**22, "kind": pd.Categorical(list("aab"))}
)


def read(files, **options):
    return scmist.io.read_methylation(files, **{"format": "allc", "n_jobs": 1, "progress": False} | options)


def write_sheet(folder, sizes, seed=0):
    """Write cells that cover a few of the same cytosines. Later cells spell chromosomes another way."""
    rng, rows = np.random.default_rng(seed), []
    places = [(c, p + m, m) for c in ("1", "10", "2") for p in (10, 50, 2**20, 2**21 + 9) for m in (0, 1)]
    for i, size in enumerate(sizes):
        lines = [f"lambda 9 + CGA 1 {50 + i} 1"] * (i > 1)
        for c, p, minus in (places[j] for j in rng.permutation(len(places))[:size]):
            total = rng.choice([1, 3, 70_000])
            row = f"{'chr' * (i < 2)}{c} {{}} {'+-'[minus]} {{}} {rng.integers(total + 1)} {total} 1"
            lines += [row.format(p, "CGA"), row.format(p + 5, "CAT")]
        (folder / f"c{i}.tsv").write_text("".join(line.replace(" ", "\t") + "\n" for line in lines))
        rows.append(f"c{i}.tsv,{'zy'[i % 2] if i < 2 else 'ay'[i % 2]},{i + 0.5}\n")
    for name, part in {"all": rows, "one": rows[:2], "two": rows[2:]}.items():
        (folder / f"{name}.csv").write_text("file,group,age\n" + "".join(part))
    return folder / "all.csv", [folder / "one.csv", folder / "two.csv"]


def dense(layer):
    layer = layer.compute() if hasattr(layer, "compute") else layer
    return layer.toarray() if sparse.issparse(layer) else layer


def assert_same(found, expected):
    for name in ("methylated", "total"):
        np.testing.assert_array_equal(dense(found.layers[name]), dense(expected.layers[name]), strict=True)
    pd.testing.assert_frame_equal(found.obs, expected.obs, check_index_type=False, check_dtype=False)
    pd.testing.assert_frame_equal(found.var, expected.var, check_index_type=False)
    assert dict(found.uns) == dict(expected.uns)


@settings(max_examples=8)
@given(st.lists(st.integers(1, 24), min_size=3, max_size=5), st.sampled_from([True, False]))
def test_plates_in_memory_equal_reading_at_once(tmp_path_factory, sizes, merge):
    everything, sheets = write_sheet(tmp_path_factory.mktemp("plates"), sizes)
    expected = read(everything, merge_strands=merge)
    joined = scmist.concat([read(sheet, merge_strands=merge) for sheet in sheets])
    assert_same(joined, expected)
    assert type(joined.layers["total"]) is type(expected.layers["total"])
    np.testing.assert_array_equal(joined.X, expected.X)


@pytest.mark.parametrize(
    "options", [{"merge_strands": False}, {"regions": REGIONS}, {"regions": REGIONS, "sparse": True}]
)
def test_stores_and_lazy_objects_stream_into_a_store(options, tmp_path, monkeypatch):
    monkeypatch.setattr(_spill, "WINDOW_CALLS", 5)
    monkeypatch.setattr(_spill, "MOST_RUNS", 1)
    monkeypatch.setattr(joining, "BLOCK_ENTRIES", 6)
    everything, (one, two) = write_sheet(tmp_path, [9, 0, 20, 3])
    expected, lazy = read(everything, **options), read(one, store=tmp_path / "one.zarr", **options)
    write_new(read(two, **options), tmp_path / "two.h5ad")
    assert_same(scmist.concat([lazy, tmp_path / "two.h5ad"]), expected)
    assert_same(scmist.concat([tmp_path / "one.zarr", tmp_path / "two.h5ad"], store=tmp_path / "both.zarr"), expected)
    stored = anndata.read_zarr(tmp_path / "both.zarr")
    assert_same(stored, expected)
    if "regions" in options:
        np.testing.assert_array_equal(stored.X, expected.X)
    with pytest.raises(FileExistsError, match="one of the plates"):
        scmist.concat([tmp_path / "one.zarr", tmp_path / "two.h5ad"], store=tmp_path / "one.zarr")


def test_each_context_of_a_mudata_is_joined(tmp_path):
    everything, sheets = write_sheet(tmp_path, [9, 4, 20])
    expected, *plates = (read(sheet, context=["CG", "CH"]) for sheet in (everything, *sheets))
    joined = scmist.concat(plates)
    for context in ("CG", "CH"):
        assert_same(joined[context], expected[context])
    assert joined.obs["age"].equals(expected.obs["age"])
    with pytest.raises(ValueError, match=r"has the modalities 'CG', 'CH', and .* none"):
        scmist.concat([plates[0], plates[1]["CG"]])


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ({"merge_strands": False}, {"context": "CH"}, "their context"),
        ({}, {"count": "sites"}, "the unit"),
        ({}, {"merge_strands": False}, "how strands were merged"),
        ({}, {"format": "chrom,pos,_,context,methylated,total"}, "how strands were merged"),
        ({}, {"regions": REGIONS}, "holds sites"),
        ({"regions": REGIONS}, {"regions": REGIONS[:2]}, "different regions"),
        (
            {"regions": REGIONS.assign(name=list("xyz"))},
            {"regions": REGIONS.assign(name=list("xyz"), start=5)},
            "different regions",
        ),
    ],
)
def test_plates_that_were_counted_differently_are_refused(first, second, message, tmp_path):
    one, two = write_sheet(tmp_path, [24] * 3)[1]
    with pytest.raises(ValueError, match=message):
        scmist.concat([read(one, **first), read(two, **second)])


def test_regions_are_matched_by_place_in_any_order_and_spelling(tmp_path):
    everything, (one, two) = write_sheet(tmp_path, [9, 4, 20])
    other = REGIONS.assign(chrom=["1", "2", "10"])[::-1]
    assert_same(
        scmist.concat([read(one, regions=REGIONS), read(two, regions=other)]), read(everything, regions=REGIONS)
    )


def test_names_that_repeat_are_told_apart_or_refused(tmp_path):
    for seed, plate in enumerate(["p1", "p2"]):
        (tmp_path / plate).mkdir()
        write_sheet(tmp_path / plate, [5, 5], seed)
    one, two = (read(tmp_path / plate / "*.tsv") for plate in ("p1", "p2"))
    assert_same(scmist.concat([one, two]), read(tmp_path / "*/*.tsv"))
    with pytest.raises(ValueError, match="from the same files"):
        scmist.concat([one, one])
    one.obs_names = two.obs_names = ["A1", "A2"]
    with pytest.raises(ValueError, match="name the plates"):
        scmist.concat([one, two])
    joined = scmist.concat({"x": one, "y": two}, label="plate")
    assert joined.obs["plate"].to_dict() == {"x_A1": "x", "x_A2": "x", "y_A1": "y", "y_A2": "y"}


def counts(names, **obs):
    layers = dict.fromkeys(["methylated", "total"], np.array([[1, 0]] * len(names)))
    var = pd.DataFrame({"chrom": "1", "start": [9, 5], "gene": ["B", "A"]}, index=["b", "a"])
    return AnnData(obs=pd.DataFrame(obs, index=list(names)), var=var, layers=layers)


def test_columns_that_differ_in_type_or_are_absent_can_be_saved(tmp_path):
    stage = pd.CategoricalDtype(["late", "early"], ordered=True)
    one = counts(
        "ab", plate=[1, 2], passed=[True, False], donor=[7, 8], stage=pd.Categorical(["early"] * 2, dtype=stage)
    )
    two = counts("c", plate=pd.Categorical(["2"]), note=["x"], stage=pd.Categorical(["late"], dtype=stage))
    scmist.concat([one, two], store=tmp_path / "both.zarr")
    both = anndata.read_zarr(tmp_path / "both.zarr")
    assert both.obs.astype(object).where(both.obs.notna(), None).to_dict("list") == {
        "plate": ["1", "2", "2"],
        "passed": [True, False, None],
        "donor": [7, 8, None],
        "stage": ["early", "early", "late"],
        "note": [None, None, "x"],
    }
    assert both.obs["stage"].dtype == stage
    assert (both.var["gene"].to_dict(), dense(both.layers["total"]).tolist()) == ({"a": "A", "b": "B"}, [[0, 1]] * 3)


def test_results_of_one_plate_are_left_out(caplog):
    fit = anndata.read_h5ad(Path(__file__).parent / "stored/mist_format_2.h5ad")
    other = fit.copy()
    other.obs_names += "-2"
    joined = scmist.concat([fit, other])
    assert not [name for name in (*joined.obs, *joined.var, *joined.varm, *joined.uns) if name.startswith("mist")]
    assert joined.layers["total"].sum() == 2 * fit.layers["total"].sum()
    assert "the result 'mist'" in caplog.text
