import anndata
import h5py
import mudata
import numpy as np
import pytest
from click.testing import CliRunner

from scmist._core.stores import write_new
from scmist.cli import main


@pytest.fixture
def count(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.cov").write_text("1\t950\t950\t30\t3\t7\n1\t1500\t1500\t100\t2\t0\n")
    (tmp_path / "b.cov").write_text("1\t1500\t1500\t0\t0\t4\n")
    (tmp_path / "genes.bed").write_text("chr1\t1000\t2000\tGene\t0\t+\n")
    (tmp_path / "sizes.txt").write_text("chr1\t2000\n")
    return lambda options: CliRunner().invoke(main, ["count", "*.cov", "--format", "bismark", *options.split()])


@pytest.mark.parametrize(
    ("options", "total"),
    [
        ("", [[10, 2], [0, 4]]),
        ("--regions genes.bed", [[2], [4]]),
        ("--regions genes.bed --feature promoter --upstream 100 --downstream 100", [[10], [0]]),
        ("--windows 1000 --chrom-sizes sizes.txt --count sites", [[1, 1], [0, 1]]),
    ],
)
@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_files_become_a_store(count, options, total, suffix):
    result = count(f"-o out.{suffix} {options}")
    assert result.exit_code == 0, result.output
    adata = getattr(anndata, f"read_{suffix}")(f"out.{suffix}")
    assert adata.obs_names.tolist() == ["a", "b"]
    assert adata.layers["total"].tolist() == total


@pytest.mark.parametrize(
    ("options", "message"),
    [("-o a.cov", "must end in"), ("-o out.h5ad --windows 5", "both"), ("-o out.h5ad --format allc", "a.cov has 6")],
)
def test_refusals_write_nothing(count, options, message, tmp_path):
    result = count(options)
    assert result.exit_code > 0
    assert message in result.output
    assert len(list(tmp_path.iterdir())) == 4


def test_two_contexts_of_an_amethyst_file_become_a_mudata_in_a_folder(tmp_path):
    fields = [("chr", "S4"), ("pos", int), ("c", int), ("t", int)]
    with h5py.File(tmp_path / "cells.h5", "w") as file:
        file["CG/AAAC"], file["CH/AAAC"] = np.array([("chr1", 5, 3, 1)], fields), np.array([("chr1", 9, 0, 7)], fields)
    options = ["--format", "amethyst", "--context", "CG", "--context", "CH", "-o", f"{tmp_path}/res/"]
    result = CliRunner().invoke(main, ["count", str(tmp_path / "cells.h5"), *options])
    assert result.exit_code == 0, result.output
    mdata = mudata.read_h5mu(tmp_path / "res/counts.h5mu")
    assert {name: adata.layers["total"].sum() for name, adata in mdata.mod.items()} == {"CG": 4, "CH": 7}


def test_sites_are_streamed_into_a_store(count):
    assert "needs one context" in count("-o out.h5ad --stream").output
    assert count("-o out.zarr --stream").exit_code == 0
    assert anndata.read_zarr("out.zarr").layers["total"].toarray().tolist() == [[10, 2], [0, 4]]


@pytest.mark.parametrize("output", ["out.h5ad", "out.zarr --stream"])
def test_an_output_with_annotations_needs_overwrite(count, output):
    assert [count(f"-o {output}").exit_code for _ in range(2)] == [0, 0]
    path = output.split()[0]
    adata = getattr(anndata, f"read_{path[4:]}")(path)
    adata.obs["cluster"] = [1, 2]
    write_new(adata, path)
    assert "--overwrite" in count(f"-o {output}").output
    assert count(f"-o {output} --overwrite").exit_code == 0


def test_controls_and_the_regions_origin_are_options(count, tmp_path):
    (tmp_path / "b.cov").write_text("1\t1500\t1500\t0\t0\t4\nspike\t5\t5\t10\t1\t9\n")
    (tmp_path / "typed.txt").write_text("chr1:1500-1510\n")
    assert "--one-based" in count("-o out.h5ad --regions typed.txt").output
    assert count("-o out.h5ad --regions typed.txt --one-based --controls spike").exit_code == 0
    adata = anndata.read_h5ad("out.h5ad")
    assert (adata.obs.loc["b", "nonconversion"], adata.layers["total"].tolist()) == (0.1, [[2], [4]])
