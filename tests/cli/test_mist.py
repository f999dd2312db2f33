import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib.image import imread

import scmist
from scmist.cli import main


def invoke(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture
def adata():
    adata = scmist.datasets.simulate_trajectory(200, 10, n_groups=2)
    adata.var["gene_symbol"] = ["=SUM(A1)", "$x^$", *"cdefghij"]
    return adata


def test_demo_finds_the_changing_features_and_writes_three_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = invoke("demo")
    assert result.exit_code == 0, result.output
    top = pd.read_csv("scmist_demo.tsv", sep="\t")["feature"][:10]
    assert anndata.read_h5ad("scmist_demo.h5ad").var.loc[top, "true_change"].all()
    assert top[0] in result.output
    assert imread("scmist_demo.png").std() > 0.05


@pytest.mark.parametrize("suffix", ["h5ad", "zarr", "h5mu"])
def test_a_store_gives_the_result_of_the_function_and_is_not_changed(adata, suffix, assert_same_results, tmp_path):
    source, options = tmp_path / f"in.{suffix}", ["--pseudotime", "pseudotime"]
    adata.obsm["X_umap"] = np.ones((200, 2))
    if suffix == "h5mu":
        rna = anndata.AnnData(np.ones((200, 1)), obs=adata.obs[::-1][["pseudotime"]].set_axis(["dpt"], axis=1))
        mudata.MuData({"met": adata.copy(), "rna": rna}).write(source)
        options = ["--pseudotime", "rna:dpt", "--modality", "met"]
    else:
        getattr(adata, f"write_{suffix}")(source)
    before = contents(tmp_path)
    result = invoke("mist", source, *options, "--groupby", "group", "--stages", "0.4,", "-o", tmp_path / "out/run.1")
    assert result.exit_code == 0, result.output
    assert before.items() <= contents(tmp_path).items()

    output = tmp_path / f"out/run.1.{suffix}"
    written = mudata.read_h5mu(output)["met"] if suffix == "h5mu" else getattr(anndata, f"read_{suffix}")(output)
    assert_same_results(scmist.tl.mist(adata, "pseudotime", groupby="group", stages=[0.4], copy=True), written)
    assert "X_umap" in written.obsm
    assert pd.read_csv(tmp_path / "out/run.1.tsv", sep="\t", index_col=0).loc["feature_0", "gene_symbol"] == "'=SUM(A1)"


@pytest.mark.parametrize(
    ("output", "column", "message"), [("in", "pseudotime", "would change the input"), ("out", "time", "no column")]
)
def test_refusals_are_one_line_and_write_nothing(adata, output, column, message, tmp_path):
    adata.write_h5ad(tmp_path / "in.h5ad")
    before = contents(tmp_path)
    result = invoke("mist", tmp_path / "in.h5ad", "--pseudotime", column, "-o", tmp_path / output)
    assert (result.exit_code, len(result.output.splitlines())) == (1, 1)
    assert message in result.output
    assert contents(tmp_path) == before


def test_a_failed_write_keeps_the_earlier_output(adata, tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    adata.write_h5ad(tmp_path / "in.h5ad")
    (tmp_path / "out.h5ad").write_text("earlier")
    before = contents(tmp_path)
    monkeypatch.setattr("scmist.io._edits.write_elem", full_disk)
    result = invoke("mist", tmp_path / "in.h5ad", "--pseudotime", "pseudotime", "--overwrite", "-o", tmp_path / "out")
    assert "No space left" in result.output
    assert contents(tmp_path) == before
