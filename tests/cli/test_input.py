"""What all fitting commands share: columns, the place of the outputs, and refusals before the work."""

import io
import shutil
import sys
import time
from pathlib import Path

import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import scmist
from scmist._core.runner import Runner
from scmist.cli import main
from scmist.cli._input import open_input
from scmist.cli._outputs import output_prefix
from scmist.cli._shell import Columns


def mist(*arguments):
    return CliRunner().invoke(main, ["mist", *map(str, arguments), "--n-jobs", "1"])


@pytest.fixture
def adata(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    adata = scmist.datasets.simulate_trajectory(120, 2)
    adata.obs["plate"], adata.obs["dose"] = np.arange(120) % 3 + 1, np.arange(120) % 4
    return adata


def test_columns_of_a_mudata_are_fitted_as_declared_and_saved_as_they_were(adata, assert_same_results):
    rna = anndata.AnnData(np.ones((120, 1)), obs=adata.obs[::-1][["plate"]])
    mudata.MuData({"met": adata.copy(), "rna": rna}).write("in.h5mu")
    model = "--modality met --pseudotime pseudotime --covariate rna:plate --covariate dose"
    result = mist("in.h5mu", *model.split(), "--categorical", "rna:plate", "--continuous", "dose", "-o", "res/")
    assert result.exit_code == 0, result.output
    assert sorted(path.name for path in Path("res").iterdir()) == ["in_mist.h5mu", "in_mist.png", "in_mist.tsv"]
    saved = mudata.read_h5mu("res/in_mist.h5mu")
    assert saved["rna"].obs["plate"].dtype == saved["met"].obs["dose"].dtype == np.int64
    adata.obs = adata.obs.astype({"plate": "category", "dose": float})
    assert_same_results(scmist.tl.mist(adata, "pseudotime", covariates=["plate", "dose"], copy=True), saved["met"])


def test_fates_are_found_in_the_mudatas_own_obsm(tmp_path, monkeypatch, assert_same_results):
    monkeypatch.chdir(tmp_path)
    met = scmist.datasets.simulate_trajectory(200, 2, n_lineages=2)
    mdata = mudata.MuData({"rna": anndata.AnnData(np.ones((200, 1)), obs=met.obs[::-1][[]]), "met": met})
    mdata.obsm["f"] = met.obsm.pop("fates").loc[mdata.obs_names].to_numpy()
    mdata.write("in.h5mu")
    result = mist("in.h5mu", "--modality", "met", "--pseudotime", "pseudotime", "--lineage-key", "f")
    assert result.exit_code == 0, result.output
    scmist.tl.mist(mdata, "pseudotime", lineage_key="f", modality="met")
    assert_same_results(met, mudata.read_h5mu("in_mist.h5mu")["met"])


def test_columns_of_a_sample_sheet_are_saved_as_they_were(adata):
    adata.obs["donor"] = [np.nan, *[101.0] * 119]
    columns = Columns(None, categorical=("plate", "donor"), continuous=("dose",))
    with open_input(Path("sheet.csv"), Path("out.h5ad"), None, columns, adata.copy) as given:
        assert given.data.obs["donor"].cat.categories.astype(str).tolist() == ["101"]
        assert given.data.obs["dose"].dtype == float
        given.save(Path("out.h5ad"), "dmcfb")
    pd.testing.assert_frame_equal(anndata.read_h5ad("out.h5ad").obs, adata.obs, check_index_type=False)


def test_a_table_gives_the_pseudotime_by_cell_name(adata, assert_same_results):
    table = pd.DataFrame({"dpt": adata.obs["pseudotime"], "type": "L2/3 IT", "plate": 0, "a/b": 1})[:9:-1]
    table.to_csv("rna.tsv", sep="\t")
    adata.write_zarr("in.zarr")
    result = mist("in.zarr", "--obs", "rna.tsv", "--pseudotime", "dpt", "-o", ".")
    assert result.exit_code == 0, result.output
    assert "rna.tsv has no row for" in result.output
    saved = anndata.read_zarr("in_mist.zarr")
    np.testing.assert_allclose(saved.obs["dpt"], table["dpt"].reindex(adata.obs_names))
    assert saved.obs["type"].value_counts().to_dict() == {"L2/3 IT": 110}
    assert saved.obs["plate"].tolist() == adata.obs["plate"].tolist()
    adata.obs["dpt"] = saved.obs["dpt"]
    assert_same_results(scmist.tl.mist(adata, "dpt", copy=True), saved)


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "'twin' repeat"),
        ("--categorical plates", "Did you mean 'plate'"),
        ("--continuous label", "needs numbers, and the column has 'x'"),
        ("--continuous dose --categorical dose", "cannot be both"),
        ("--obs other.tsv", "shares no name"),
        ("--obs other.tsv -o other", "would change the input"),
        ("-o full/", "MB of free space"),
    ],
)
def test_refusals_come_before_the_fit(adata, options, message, monkeypatch):
    adata.var_names, adata.obs["label"] = ["twin", "twin"], "x"
    adata.write_h5ad("in.h5ad")
    Path("other.tsv").write_text("cell\tdpt\nnobody\t0.5\n")
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=0) if "full" in path.parts else usage)
    monkeypatch.setattr(scmist.tl, "mist", None)
    result = mist("in.h5ad", "--pseudotime", "pseudotime", *options.split())
    assert result.exit_code != 0
    assert message in result.output


@pytest.mark.parametrize(
    ("output", "prefix"),
    [
        (None, "name"),
        (".", "name"),
        ("..", "../name"),
        ("new/", "new/name"),
        ("new/.", "new/name"),
        ("there", "there/name"),
        ("new", "new"),
        ("new/run.1.h5ad", "new/run.1"),
        ("run.zarr/", "run"),
    ],
)
def test_an_output_is_a_prefix_or_a_folder(output, prefix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("there").mkdir()
    assert output_prefix(output, "name") == Path(prefix)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_bars_stay_out_of_redirected_logs(is_terminal, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    list(Runner(1).map(time.sleep, [0.6], description="Fitting"))
    assert ("Fitting" in stream.getvalue()) == is_terminal
