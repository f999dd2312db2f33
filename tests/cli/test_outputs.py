"""A command replaces its own earlier outputs, all together, and nothing else."""

from pathlib import Path

import anndata
import pandas as pd
import pytest
from click.testing import CliRunner

import scmist
from scmist.cli import main

DMCFB = "dmcfb in.h5ad --groupby group --resolution 10"
COMMANDS = {
    "demo": ["h5ad", "tsv", "png"],
    "mist in.h5ad --pseudotime pseudotime": ["h5ad", "tsv", "png"],
    "scan in.h5ad --top 1 --n-permutations 2": ["h5ad", "tsv", "bed"],
    DMCFB: ["h5ad", "dmcs.tsv", "dmrs.tsv", "any.tsv", "summary.tsv", "dmrs.bed"],
}


def run(command):
    return CliRunner().invoke(main, [*command.split(), "-o", "study", "--n-jobs", "1"])


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cohort(groups):
    return scmist.datasets.simulate_cohort(500, dict.fromkeys(groups, 3), effect=(0.4, 0.5))


@pytest.mark.parametrize(("command", "suffix"), [(command, each) for command in COMMANDS for each in COMMANDS[command]])
def test_a_users_file_under_the_name_of_an_output_is_refused_before_the_work(command, suffix):
    for name in ("in.h5ad", "study.h5ad")[: 1 + (suffix == "h5ad")]:
        anndata.AnnData(shape=(1, 1)).write_h5ad(name)
    if suffix != "h5ad":
        Path(f"study.{suffix}").write_text("chr1\t5\t9\tmine\t0\t.\n" if "bed" in suffix else "sample\tfile\n")
    before, result = contents(), run(command)
    assert f"study.{suffix} exists" in result.output
    assert (result.exit_code, contents()) == (1, before)


@pytest.mark.parametrize("command", list(COMMANDS)[1:3])
def test_a_command_runs_again_until_its_store_holds_the_users_own_work(command):
    if command.startswith("scan"):
        scmist.datasets.simulate_genome(24, 1000, coverage=0.8, effect=(1, 1)).write_h5ad("in.h5ad")
    else:
        scmist.datasets.simulate_trajectory(60, 1).write_h5ad("in.h5ad")
    assert [run(command).exit_code for _ in range(2)] == [0, 0]
    assert "study.h5ad exists" in run("demo").output
    saved = anndata.read_h5ad("study.h5ad")
    scmist.tl.mist(saved, "pseudotime", min_cells=5)
    scmist.io.write_results(saved, "study.h5ad")
    assert "study.h5ad exists" in run(command).output
    assert run(f"{command} --overwrite").exit_code == 0


def test_a_run_leaves_no_file_of_an_earlier_one_and_a_failed_run_changes_none(monkeypatch):
    cohort("abc").write_zarr("in.zarr")
    cohort("ab").write_h5ad("in.h5ad")
    Path("study.notes.tsv").write_text("mine")
    assert run(DMCFB.replace("h5ad", "zarr")).exit_code == 0
    before = contents()
    with monkeypatch.context() as patch:
        patch.setattr(scmist.io, "write_bed", lambda *_: Path("missing").read_text())
        assert (run(DMCFB).exit_code, contents()) == (1, before)
    assert run(DMCFB).exit_code == 0
    written = {path.name.removeprefix("study.") for path in Path().iterdir()} - {"in.zarr", "in.h5ad"}
    assert ("study.any.tsv" in before, written) == (True, {*COMMANDS[DMCFB], "notes.tsv"} - {"any.tsv"})


@pytest.mark.parametrize(("flag", "shift"), [("--one-based", 1), ("--zero-based", 0)])
def test_the_option_that_an_error_names_settles_how_regions_count(flag, shift, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cohort = scmist.datasets.simulate_cohort(300, 3)
    cohort.write_h5ad("cohort.h5ad")
    chrom, start = cohort.var[["chrom", "start"]].iloc[5]
    (tmp_path / "regions.txt").write_text(f"{chrom}:{start}-{start + 3000}\n")
    for command, option in (("scan", "--annotation"), ("dmcfb", "--regions")):
        arguments = [
            command,
            "cohort.h5ad",
            "--groupby",
            "group",
            option,
            "regions.txt",
            "-o",
            command,
            "--n-jobs",
            "1",
        ]
        assert flag in CliRunner().invoke(main, arguments).output
        assert flag not in CliRunner().invoke(main, [*arguments, flag]).output
    assert pd.read_csv("dmcfb.dmrs.tsv", sep="\t")["start"].tolist() == [start - shift]
