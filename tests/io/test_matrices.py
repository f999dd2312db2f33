"""The readers of other tools' matrices, on small files in those tools' layouts."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse

from scmist import io

R_OBJECTS = Path(__file__).parent / "r_objects"
METHYLATED, TOTAL = [[1, 0], [0, 3]], [[4, 0], [2, 3]]


def assert_expected(adata):
    assert adata.obs_names.tolist() == ["a", "b"]
    assert [adata.layers[name].tolist() for name in ("methylated", "total")] == [METHYLATED, TOTAL]
    np.testing.assert_array_equal(adata.X, [[0.25, np.nan], [0, 1]])


@pytest.mark.parametrize(("stem", "cells"), [("gene", "cell"), ("gene_bin", "sample")])
def test_mcds_selects_by_label(stem, cells, tmp_path):
    group = zarr.create_group(tmp_path / "x.mcds/gene")
    labels = {cells: "a b", "gene": "g h", "mc_type": "CHN CGN", "count_type": "cov mc", "gene_chrom": "1 2"}
    for name, text in labels.items():
        group.create_array(name, shape=2, dtype=str)[:] = text.split()
    group[f"{stem}_start"], group[f"{stem}_end"] = np.array([0, 5]), np.array([9, 8])
    values = np.stack([np.full((2, 2, 2), 7), np.stack([TOTAL, METHYLATED], axis=-1)], axis=2)
    group.create_array("gene_da", data=values, dimension_names=list(labels)[:4])
    adata = io.read_mcds(tmp_path / "x.mcds")
    assert_expected(adata)
    assert adata.var.loc["h"].tolist() == ["2", 5, 8]
    with pytest.raises(ValueError, match="one of 'CHN', 'CGN'"):
        io.read_mcds(tmp_path / "x.mcds", context="GCH")


@pytest.mark.parametrize(
    "files",
    [
        {"methylated_sites.csv": ",1:1-10,2:5-9\na,1,0\nb,0,3\n", "total_sites.csv": ",1:1-10,2:5-9\na,4,0\nb,2,3\n"},
        {
            "barcodes.tsv": "a\nb\n",
            "features.tsv": "1:1-11\n2:5-10\n",
            "matrix.mtx": "1 1 0.1 0.25 4\n2 1  0 2\n2 2 0 1 3\n",
        },
    ],
)
def test_both_forms_of_methscan(files, tmp_path):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    adata = io.read_methscan(tmp_path)
    assert_expected(adata)
    assert adata.var.T.to_dict("list") == {"1:1-10": ["1", 0, 10], "2:5-9": ["2", 4, 9]}


def test_scnmt_table_needs_one_annotation_and_distinct_pairs(tmp_path):
    rows = "a g prom 1 4 25\nb g prom 0 2 0\nb h prom 3 3 100\na g body 5 5 100\n"
    (file := tmp_path / "table.tsv").write_text(rows.replace(" ", "\t"))
    assert_expected(io.read_scnmt(file, annotation="prom"))
    with pytest.raises(ValueError, match="one of 'prom', 'body'"):
        io.read_scnmt(file)
    file.write_text(2 * file.read_text())
    with pytest.raises(ValueError, match="'a' and feature 'g' more than once"):
        io.read_scnmt(file, annotation="prom")


@pytest.mark.parametrize(
    "first", ['"a","g",prom,1,4,25', "a , g,prom,1,4,25", "a,g,prom,1.0,4,25", "a,g,prom,1,4,25\n#a,h,prom,1,1,100"]
)
def test_untidy_scnmt_table_reads_as_a_tidy_one(tmp_path, first):
    (file := tmp_path / "table.csv").write_text(f"b,g,body,1,1,100\n{first}\nb,g,prom,0,2,0\nb,h,prom,3,3,100\n")
    assert_expected(io.read_scnmt(file, annotation="prom"))
    file.write_text(file.read_text() + "a,h,prom,5,4,100\n")
    with pytest.raises(ValueError, match="Nmet is not a count from 0 to N"):
        io.read_scnmt(file, annotation="prom")


def test_sce_gives_counts_or_checked_levels(tmp_path):
    (file := tmp_path / "x.rds").write_text("not R")
    with pytest.raises(ValueError, match=r"x\.rds cannot be read"):
        io.read_sce(file)

    file = R_OBJECTS / "experiment.rds"
    adata = io.read_sce(file)
    assert_expected(adata)
    assert (adata.obs["time"].tolist(), adata.var_names.tolist()) == ([0.5, 2], ["g", "h"])
    with pytest.raises(ValueError, match="holds 4, but levels run from 0 to 1"):
        io.read_sce(file, "total")


@pytest.mark.parametrize("name", [None, "ranges", "positions", "runs", "delayed"])
def test_bsseq_with_each_kind_of_ranges(name):
    adata = io.read_bsseq(R_OBJECTS / ("bsseq.rda" if name else "bsseq.rds"), name)
    assert_expected(adata)
    assert (adata.obs["time"].tolist(), adata.var_names.tolist()) == ([0.5, 2], ["1:99-100", "1:100-101"])


def test_bsseq_must_be_there_and_be_the_only_one():
    with pytest.raises(ValueError, match="name must be one of 'ranges', 'positions'"):
        io.read_bsseq(R_OBJECTS / "bsseq.rda")
    with pytest.raises(ValueError, match="holds no BSseq object"):
        io.read_bsseq(R_OBJECTS / "experiment.rds")


def test_methscans_data_folder_gives_sites_or_regions(tmp_path):
    (tmp_path / "column_header.txt").write_text("a\nb\nempty\n")
    for chrom, calls in {"10": [[0, 0, 0], [1, -1, 0]], "2": [[0, 0, 0], [0, 0, 0], [-1, 1, 0], [0, 1, 0]]}.items():
        sparse.save_npz(tmp_path / chrom, sparse.csr_matrix(np.array(calls, np.int8)))
    sites = io.read_methscan(tmp_path)
    assert sites.var_names.tolist() == ["2:1-2", "2:2-3", "10:0-1"]
    np.testing.assert_array_equal(sites.X, [[0, np.nan, 1], [1, 1, 0], [np.nan] * 3])
    stored = io.read_methscan(tmp_path, store=tmp_path / "sites.zarr")
    np.testing.assert_array_equal(stored.layers["total"].compute().toarray(), sites.layers["total"])
    regions = pd.DataFrame({"chrom": ["chr2"], "start": 0, "end": 3})
    assert io.read_methscan(tmp_path, regions=regions).layers["total"].tolist() == [[1], [2], [0]]
    assert io.read_methscan(tmp_path, regions=regions, one_based=False).layers["total"].tolist() == [[1], [1], [0]]


def test_scalemethyls_cells_count_from_zero_and_hidden_files_are_ignored(tmp_path):
    (tmp_path / "column_header.txt").write_text("ACGTACGT+TTGGCCAA+GATCGATC.CG\n")
    sparse.save_npz(tmp_path / "chr1", sparse.csr_matrix(np.array([[0], [0], [1]], np.int8)))
    (tmp_path / "._chr1.npz").write_bytes(b"\0\5\26\7")
    assert io.read_methscan(tmp_path).var_names.tolist() == ["chr1:2-3"]
    assert io.read_methscan(tmp_path, one_based=True).var_names.tolist() == ["chr1:1-2"]


def test_a_smoothed_bsseq_object_is_read_and_one_on_disk_is_explained():
    adata = io.read_bsseq(R_OBJECTS / "smoothed.rds")
    assert adata.layers["methylated"].tolist() == [[4 - i % 3 for i in range(1, 101)]]
    with pytest.raises(ValueError, match=r"lies in an HDF5 file.*as\.matrix"):
        io.read_bsseq(R_OBJECTS / "on_disk.rds")
