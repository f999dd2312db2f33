import html
import re
from pathlib import Path

import anndata
import matplotlib.pyplot as plt
import numpy as np
import pytest
from click.testing import CliRunner

import scmist
from scmist.cli import main
from scmist.report import _results, _write


def words(path):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", path.read_text(encoding="utf-8"))).split())


@pytest.fixture
def undrawn(monkeypatch):
    monkeypatch.setattr(_results.Figure, "of", lambda name, caption, _: _results.Figure(name, caption))


def test_every_tool_has_its_figures_and_the_page_loads_nothing(study, page):
    tools = {tool for name in study.mod for tool in scmist.get.results(study, modality=name)["tool"]}
    assert tools == set(_results.SECTIONS) - {"dm_score"} == set(scmist.tl.__all__) - {"dm_score", "null_check"}
    source = page.read_text(encoding="utf-8")
    assert not re.findall(r'class="undrawn".*|cannot be read', source)
    assert all(target.startswith(("data:", "#")) for target in re.findall(r'\b(?:src|href)="(.{1,5})', source))
    assert not plt.get_fignums()


def test_it_has_the_calls_the_warnings_and_what_was_left_out(study, page):
    text, met = words(page), study["met"]
    assert f"{(met.var['mist_qvalue'] <= 0.05).sum()} of {met.n_vars} tested features" in text
    assert "Warning. Leaving out 1 observations with no finite pseudotime" in text
    assert "Left out (no pseudotime) 1: 'cell0'" in text
    assert "were weighed down: 's00'" in text
    assert "Kept 60 of 60 features: min_cells=20" in text
    assert all(part in text for part in ("n_draws=30", scmist.__version__, "10.1038/s41467", "10.3390/biom"))
    assert "cut to the first 800 of 4,000 rows" in text


def test_labels_stay_text(page):
    assert "<img src=x" not in page.read_text(encoding="utf-8")
    assert words(page).count("$x^$ {{ 7 * 7 }}") > 10


@pytest.mark.usefixtures("undrawn")
def test_a_cut_table_of_sites_holds_the_strongest(study, tmp_path, monkeypatch):
    monkeypatch.setattr(_write, "MAX_ROWS", 5)
    scmist.report.write(study["cohort"], tmp_path / "r.html", keys="dmcfb")
    best = scmist.get.dmc_table(study["cohort"]).nsmallest(6, "pvalue")["start"]
    assert [f"<td>{start}</td>" in (tmp_path / "r.html").read_text(encoding="utf-8") for start in best].count(True) == 5


@pytest.mark.usefixtures("undrawn")
@pytest.mark.parametrize("file", sorted(Path(__file__).parents[1].glob("stored/*.h5ad")), ids=lambda file: file.stem)
def test_results_of_earlier_versions_are_reported(file, tmp_path):
    assert CliRunner().invoke(main, ["report", str(file), "-o", str(tmp_path)]).exit_code == 0
    text = words(tmp_path / f"{file.stem}.html")
    assert "have q ≤ 0.05" in text
    assert "cannot be read" not in text


def test_of_many_sites_a_sample_is_drawn_and_all_are_counted(study, tmp_path, monkeypatch):
    monkeypatch.setattr(_results, "MAX_DRAWN", 1000)
    scmist.report.write(study["cohort"], tmp_path / "r.html", keys="dmcfb")
    text = words(tmp_path / "r.html")
    assert f"{(study['cohort'].var['dmcfb_qvalue'] <= 0.05).sum()} of 4,000 tests" in text
    assert "One site in 5" in text
    assert "is not drawn" not in text


def test_data_without_results_gets_its_quality_and_is_not_changed(tmp_path):
    adata = anndata.AnnData(np.random.default_rng(0).random((5, 4)))
    scmist.report.write(adata, tmp_path / "r.html")
    assert "<img" in (tmp_path / "r.html").read_text(encoding="utf-8")
    assert adata.obs.columns.empty


@pytest.mark.usefixtures("undrawn")
def test_an_embedding_of_noise_is_warned_of(tmp_path):
    scmist.pp.pca(adata := scmist.datasets.simulate_trajectory(100, 100, changing=0))
    scmist.report.write(adata, tmp_path / "r.html")
    assert "Warning. No component stands above the noise" in words(tmp_path / "r.html")


def test_a_result_whose_fit_was_replaced_says_so(study, tmp_path):
    met = study["met"].copy()
    scmist.tl.mist(met, "time", n_draws=10, rng=1)
    scmist.report.write(met, tmp_path / "r.html", keys="trends")
    assert "Run tl.cluster_trends again" in words(tmp_path / "r.html")


def test_only_a_report_is_replaced(study, page, tmp_path):
    (mine := tmp_path / "mine.html").write_text("<p>mine</p>")
    with pytest.raises(FileExistsError, match="is not a report"):
        scmist.report.write(study, mine)
    with pytest.raises(ValueError, match=r"must end in \.html"):
        scmist.report.write(study, tmp_path / "results.h5ad")
    with pytest.raises(KeyError, match="no result under 'nothing'"):
        scmist.report.write(study, page, keys="nothing")
    assert mine.read_text() == "<p>mine</p>"


def test_warnings_are_recorded_whatever_is_logged(caplog):
    adata = scmist.datasets.simulate_trajectory(60, 2)
    adata.obs.loc[adata.obs_names[0], "pseudotime"] = np.nan
    with caplog.at_level("ERROR", "scmist"):
        scmist.tl.mist(adata, "pseudotime", n_draws=10)
    assert not caplog.text
    (warning,) = scmist.get.results(adata).loc["mist", "warnings"]
    assert "no finite pseudotime" in warning
    scmist.tl.mist(adata, "pseudotime", n_draws=10, mask_obs=np.arange(60) > 0)
    assert scmist.get.results(adata).loc["mist", "warnings"] == []
