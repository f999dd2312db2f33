"""Whole studies from the shell give what the functions give."""

import shlex
from pathlib import Path

import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.stats import spearmanr
from simulators import biology, cohorts, methylomes

import scmist
from scmist.cli import main
from scmist.cli._options import NOT_OPTIONS


def attempt(command):
    return CliRunner().invoke(main, shlex.split(command), catch_exceptions=False)


def run(*commands):
    for command in commands:
        result = attempt(command)
        assert result.exit_code == 0, result.output
    return result.output


def table(path):
    return pd.read_csv(path, sep="\t")


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", main.commands)
def test_every_option_has_help_and_none_shows_markup(name):
    assert all(option.help for option in main.commands[name].params if option.param_type_name == "option")
    assert not {"`", "~scmist", ":func:"} & set(run(f"{name} --help").split())
    assert name in Path(scmist.__file__).parents[2].joinpath("docs/command_line.md").read_text()


@pytest.mark.parametrize(("name", "function"), [("dmcfb", "tl.dmcfb"), ("tracks", "io.write_tracks")])
def test_a_command_has_the_arguments_of_its_function(name, function):
    namespace, _, attribute = function.partition(".")
    code = getattr(getattr(scmist, namespace), attribute)
    code = getattr(code, "__wrapped__", code).__code__
    arguments = set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]) - {*NOT_OPTIONS, "folder"}
    assert "mask_obs" in arguments <= {option.name for option in main.commands[name].params}


def test_cells_with_methylation_alone():
    cells = methylomes.trajectory(0, 240, 500, changing=0.4, size=(2, 3))
    cells.obs["stage"], cells.obs["bad"] = np.where(cells.obs["true_time"] < 0.1, "E4/5", "later"), np.arange(240) < 5
    cells[:120].copy().write_h5ad("first.h5ad")
    cells[120:].copy().write_h5ad("second.h5ad")
    run(
        "concat first.h5ad second.h5ad --label batch -o joined.h5ad",
        "qc joined.h5ad --color batch -o qc",
        "doublets qc.h5ad -o scored",
        "filter scored.h5ad --keep bad=false --min-cells 10 -o good.h5ad",
        "embed good.h5ad --covariate batch --root stage=E4/5 -o cells",
        "markers cells.h5ad --groupby leiden -o markers",
        "mist good.h5ad --obs cells.h5ad --pseudotime dpt_pseudotime --n-draws 20 -o mist",
    )
    embedded = anndata.read_h5ad("cells.h5ad")
    assert list(embedded.obs["batch"].value_counts()[["first", "second"]]) == [115, 120]
    assert len(table("qc.tsv")) == 240
    assert {"n_features", "doublet_score"} <= set(embedded.obs)
    assert spearmanr(embedded.obs["dpt_pseudotime"], embedded.obs["true_time"])[0] > 0.9
    scmist.tl.markers(embedded, "leiden")
    np.testing.assert_allclose(table("markers.tsv")["pvalue"], scmist.get.marker_table(embedded)["pvalue"], rtol=1e-5)
    assert list(anndata.read_h5ad("mist.h5ad").uns["mist"]["inferred"]) == ["dpt_pseudotime"]


def test_a_cohort():
    cohort = cohorts.with_fault(0, "outlier", n_sites=4000)
    cohort.obs["kept"] = np.arange(cohort.n_obs) != 1
    cohort.write_h5ad("cohort.h5ad")
    chrom, start = cohort.var["chrom"].iloc[0], cohort.var["start"].iloc[::200]
    Path("genes.bed").write_text("".join(f"{chrom}\t{at}\t{at + 900}\tgene{at}\t0\t+\n" for at in start))
    run(
        "check-samples cohort.h5ad --groupby group -o checked",
        "filter checked.h5ad --keep check_status=ok -o good.h5ad",
        "hidden-factors good.h5ad --groupby group -o factors",
        "dmcfb factors.h5ad --groupby group --covariate hidden_factors --mask-obs kept -o fit",
        "annotate fit.dmrs.tsv --annotation genes.bed -o genes",
        "count-regions fit.h5ad --regions genes.bed -o counted",
        "annotate counted.h5ad --annotation genes.bed",
        "pseudobulk counted.h5ad --groupby group -o pooled",
        "tracks cohort.h5ad --groupby group -o tracks",
    )
    good = anndata.read_h5ad("factors.h5ad")
    assert good.n_obs == 11 == (table("checked.tsv")["status"] == "ok").sum()
    scmist.tl.dmcfb(good, "group", covariates="hidden_factors", mask_obs="kept")
    scmist.tl.dmrs(good)
    expected = scmist.get.annotate(scmist.get.dmr_table(good), "genes.bed")
    for name in ("start", "nearest_gene", "tss_distance"):
        assert table("genes.tsv")[name].tolist() == expected[name].tolist()
    counted = anndata.read_h5ad("counted_annotate.h5ad")
    assert counted.var["nearest_gene"].tolist() == list(counted.var_names)
    assert anndata.read_h5ad("pooled.h5ad").layers["total"].sum() == counted.layers["total"].sum()
    assert len(list(Path("tracks").glob("*.bw"))) == 4


def test_contrasts_of_means():
    scmist.datasets.simulate_cohort(400, dict.fromkeys("abc", 3)).write_h5ad("in.h5ad")
    run("dmcfb in.h5ad --groupby group --contrast 'a,b vs c' -o fit")
    expected = anndata.read_h5ad("in.h5ad")
    scmist.tl.dmcfb(expected, "group", contrasts={"a,b vs c": {"a": 0.5, "b": 0.5, "c": -1}})
    np.testing.assert_array_equal(anndata.read_h5ad("fit.h5ad").varm["dmcfb_z"], expected.varm["dmcfb_z"])


def test_links_lead_to_lags():
    (study := biology.paired(0, 300, 40)).write("study.h5mu")
    run(
        "mist study.h5mu --modality met --pseudotime time --n-draws 20 -o mist",
        "link mist.h5mu --pseudotime time -o links",
        "lead-lag links.h5mu --links link -o lags",
    )
    scmist.tl.link(study, pseudotime_key="time")
    links = scmist.get.link_table(study, modality="met")
    np.testing.assert_allclose(table("links.tsv")["correlation"], links["correlation"], rtol=1e-4)
    assert set(table("lags.tsv")["feature"]) == set(links.query("qvalue <= 0.05")["feature"])
    assert list(scmist.get.results(mudata.read_h5mu("lags.h5mu"), modality="met").index) == ["mist", "link", "lead_lag"]


def test_a_scan_keeps_its_result_for_enrichment():
    sites = scmist.datasets.simulate_genome(200, 12_000, changing=1, effect=(0.8, 1), coverage=0.1)
    sites.write_h5ad("sites.h5ad")
    sites.uns["truth"][["chrom", "start", "end"]].to_csv("planted.bed", sep="\t", header=False, index=False)
    run(
        "scan sites.h5ad --pseudotime pseudotime --store scanned.h5ad", "enrich scanned.h5ad --regions planted.bed -o e"
    )
    assert table("e.tsv").iloc[0][["set", "direction"]].tolist() == ["planted", "any"]
    assert table("e.tsv")["qvalue"][0] < 1e-3


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("filter in.h5ad", "at least one bound"),
        ("filter in.h5ad --keep group", "COLUMN=VALUE"),
        ("filter in.h5ad --keep group=nobody", "never 'nobody'"),
        ("filter in.h5ad --min-cells 3 -o in.h5ad", "would change the input"),
        ("filter in.h5ad --min-cells 3 -o out.h5mu", "holds an AnnData"),
        ("count-regions in.h5ad", "Give --regions"),
        ("embed in.h5ad --root nobody", "names no cell"),
        ("concat in.h5ad in.h5ad -o in.h5ad", "would change the input"),
        ("qc in.h5ad -o mine", "mine.tsv exists"),
        ("report in.h5ad -o mine.html", "is not a report"),
        ("dmcfb in.h5ad --groupby group --contrast a -o out", "either side"),
    ],
)
def test_refusals_name_the_cause_and_write_nothing(command, message):
    scmist.datasets.simulate_trajectory(40, 5, n_groups=2).write_h5ad("in.h5ad")
    for name in ("mine.tsv", "mine.html"):
        Path(name).write_text("name\tnote\n")
    before, result = {path: path.read_bytes() for path in Path().iterdir()}, attempt(command)
    assert result.exit_code != 0
    assert message in result.output
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
