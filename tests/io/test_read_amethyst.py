import h5py
import numpy as np
import pandas as pd
import pytest

from scmist.io import read_amethyst, read_methylation

REGIONS = pd.DataFrame({"chrom": ["1", "1", "10"], "start": [0, 20, 5], "end": [30, 60, 50]})
FIELDS = {
    1: [("chr", "S10"), ("pos", "i8"), ("pct", "f8"), ("t", "i8"), ("c", "i8")],
    2: [("chr", "S10"), ("pos", "u4"), ("c", "u1"), ("t", "u1")],
}


def draw_sites(seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {"chr": rng.choice(["chr10", "chr1", "chr2"], 40), "pos": rng.integers(1, 60, 40)}
        | {name: rng.choice([0, 1, 200], 40) for name in "ct"}
    )


def write(path, tables, version=2):
    with h5py.File(path, "w") as file:
        for name, sites in tables.items():
            rows = np.zeros(len(sites), FIELDS[version])
            for field in sites:
                rows[field] = sites[field]
            file[f"{name}/1" if version == 2 else name] = rows
        if version == 2:
            file["metadata/version"] = "amethyst2.0.0"
    return path


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("options", [{"sparse": False}, {"regions": REGIONS}, {"regions": REGIONS, "count": "sites"}])
def test_cells_equal_the_same_calls_in_text_files(version, options, tmp_path):
    tables = {name: draw_sites(seed) for seed, name in enumerate(["CG/a", "CG/b", "CH/a", "CH/b"])}
    mdata = read_amethyst(write(tmp_path / "cells.h5", tables, version), context=["CG", "CH"], **options)
    for name, sites in tables.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        sites.to_csv(tmp_path / name, sep="\t", header=False, index=False)
    for context in ("CG", "CH"):
        text = read_methylation(tmp_path / context / "*", format="chrom,pos,methylated,unmethylated", **options)
        for layer in ("methylated", "total"):
            pd.testing.assert_frame_equal(mdata[context].to_df(layer), text.to_df(layer))
        assert mdata[context].uns["context"] == context


def test_a_store_holds_the_cells_that_reading_into_memory_gives(tmp_path):
    file = write(tmp_path / "cells.h5", {f"CG/{name}": draw_sites(seed) for seed, name in enumerate("abc")})
    expected, lazy = (read_amethyst(file, cells=["a", "c"], store=store) for store in (None, tmp_path / "sites.zarr"))
    assert (list(lazy.obs_names), list(lazy.var_names)) == (["a", "c"], list(expected.var_names))
    for layer in ("methylated", "total"):
        np.testing.assert_array_equal(lazy.layers[layer].compute().toarray(), expected.to_df(layer))
    with pytest.raises(ValueError, match="one context"):
        read_amethyst(
            write(file, {"CG/a": draw_sites(0), "CH/a": draw_sites(1)}), context=["CG", "CH"], store=tmp_path / "b.zarr"
        )


def test_cells_are_chosen_and_told_apart_across_files(tmp_path):
    write(tmp_path / "one.h5", {"CG/a": draw_sites(0), "CG/b": draw_sites(1)})
    write(tmp_path / "two.h5", {"CG/a": draw_sites(2), "CG/c": draw_sites(3)[:0]})
    adata = read_amethyst(tmp_path / "*.h5", cells=["a", "two_c"])
    assert adata.obs_names.tolist() == ["one_a", "two_a", "two_c"]
    totals = [draw_sites(seed)[["c", "t"]].to_numpy().sum() for seed in (0, 2)]
    assert np.ravel(adata.layers["total"].sum(axis=1)).tolist() == [*totals, 0]
    with pytest.raises(ValueError, match="not 'z'"):
        read_amethyst(tmp_path / "*.h5", cells=["z"])


@pytest.mark.parametrize(
    ("barcode", "one_based", "start"),
    [("ACGTACGT", None, 99), ("ACGTACGT", False, 100), ("ACGTACGT+TTGGCCAA+GATCGATC", None, 100)],
)
def test_scalebio_counts_from_zero(barcode, one_based, start, tmp_path):
    file = write(tmp_path / "a.h5", {f"CG/{barcode}": pd.DataFrame({"chr": ["1"], "pos": 100, "c": 3, "t": 1})})
    adata = read_amethyst(file, one_based=one_based)
    assert (adata.var["start"].item(), adata.X.item()) == (start, 0.75)


def test_faulty_files_are_refused_by_name(tmp_path):
    file = write(tmp_path / "a.h5", {"CG/x": draw_sites(0).assign(c=-1)}, version=1)
    with pytest.raises(ValueError, match=r"cell x of .*a\.h5, 'c' is not always a whole number"):
        read_amethyst(file)
    with pytest.raises(ValueError, match="no calls in the context 'CH'"):
        read_amethyst(file, context="CH")
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(ValueError, match=r"a\.h5 is truncated"):
        read_amethyst(file)


def sites_on(*chromosomes, c=3, t=1):
    return pd.DataFrame({"chr": chromosomes, "pos": np.arange(len(chromosomes)) + 10, "c": c, "t": t})


def test_names_that_were_cut_are_matched_left_out_or_refused(tmp_path, caplog):
    with pytest.raises(ValueError, match="'GRCh38_chr' fills the 10 bytes"):
        read_amethyst(write(tmp_path / "a.h5", {"CG/a": sites_on("GRCh38_chr1", "GRCh38_chr2")}))
    file = write(tmp_path / "a.h5", {"CG/a": sites_on("NC_000001.11", "chrUn_KI270302v1", "NC_007112.7")})
    regions = pd.DataFrame({"chrom": ["chr1", "NC_007112.7"], "start": 0, "end": 50})
    adata = read_amethyst(file, regions=regions)
    assert (adata.layers["total"].tolist(), adata.obs["n_sites"].item()) == ([[4, 4]], 2)
    assert "scaffolds were cut" in caplog.text


def test_swapped_contexts_are_refused(tmp_path):
    file = write(tmp_path / "a.h5", {"CG/a": sites_on("1", c=1, t=99), "CH/a": sites_on("1", c=75, t=25)})
    with pytest.raises(ValueError, match="seem to be swapped, as ScaleMethyl"):
        read_amethyst(file)


def test_a_barcode_is_summed_over_the_files_of_its_sample(tmp_path):
    files = [
        write(tmp_path / "a.h5", {"CG/x": sites_on("1")}),
        write(tmp_path / "b.h5", {"CG/x": sites_on("1", c=0), "CG/y": sites_on("1", c=1)}),
    ]
    assert read_amethyst(pd.DataFrame({"file": files, "sample": "s"})).to_df("total").iloc[:, 0].to_dict() == {
        "x": 5,
        "y": 2,
    }
