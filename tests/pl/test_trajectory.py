import mudata
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from matplotlib.colors import to_hex
from scipy.special import expit

from scmist import datasets, get, io, pl, pp, tl

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:.*var_names")
STAGES = ["E4.5", "E5.5", "E6.5", "E7.5"]


@pytest.fixture(scope="module")
def course(counts_along):
    stage = np.repeat(np.arange(4), [30, 90, 200, 80])
    adata = counts_along(stage, np.outer(0.2 + 0.2 * stage, [1, 1]), embryo=(np.arange(400) % 2).astype(str))
    adata.obs["stage"] = pd.Categorical.from_codes(stage, STAGES, ordered=True)
    adata.obs["depth"] = np.arange(400.0)
    tl.mist(adata, "stage")
    rna = AnnData(np.array([1.0, 2, 4, 8])[stage, None], obs=adata.obs[[]], var=adata.var.iloc[:1, :0])
    return mudata.MuData({"met": adata, "rna": rna})


def test_stages_are_named_and_jittered_and_have_one_mean_each(course):
    ax = pl.trajectory(course, "f0", modality="met", expression="rna")
    assert (ax.get_xlabel(), [label.get_text() for label in ax.get_xticklabels()]) == ("stage", STAGES)
    assert ax.figure.axes[1].lines[0].get_ydata().tolist() == [1, 2, 4, 8]
    time = ax.collections[0].get_offsets()[:, 0]
    assert len(np.unique(time)) == len(time)
    assert np.abs(time[:, None] - ax.get_xticks()).min(axis=1).max() < 0.25


def test_a_gene_that_the_rna_lacks_leaves_the_other_panels(course, caplog):
    axes = pl.trajectory(course, ["f1", "f0"], modality="met", expression="rna")
    assert "no gene named 'f1'" in caplog.text
    assert [len(ax.lines) for ax in axes[0].figure.axes] == [1, 1, 1]


def test_cells_take_the_colours_of_a_column(course):
    adata = course["met"].copy()
    adata.uns["stage_colors"] = ["#110000", "#220000", "#330000", "#440000"]
    points = pl.trajectory(adata, "f0", color="stage").collections[0]
    stage = np.rint(points.get_offsets()[:, 0] - adata.obs["mist_time"].min()).astype(int)
    assert list(map(to_hex, points.get_facecolors())) == [adata.uns["stage_colors"][i] for i in stage]
    np.testing.assert_array_equal(
        np.sort(pl.trajectory(adata, "f0", color="depth").collections[0].get_array()), range(400)
    )


def test_each_donor_is_drawn_through_its_means(course):
    adata = course["met"]
    level = pd.Series(adata.layers["methylated"][:, 0] / adata.layers["total"][:, 0], adata.obs_names)
    means = level.groupby([adata.obs["embryo"], adata.obs["stage"]], observed=True).mean()
    lines = pl.trajectory(adata, "f0", sample_key="embryo").lines[1:]
    np.testing.assert_allclose(np.concatenate([line.get_ydata() for line in lines]), means)


def test_the_trunk_is_drawn_once_and_the_branches_start_at_its_end(counts_along):
    time, fate = np.linspace(0, 1, 900), np.array(["a", "b"], dtype=object)[np.arange(900) % 2]
    level = 0.3 + 0.5 * (fate == "b") * expit((time - 0.7) / 0.03)
    adata = counts_along(time, level, fate=np.where(time < 0.4, None, fate))
    tl.mist(adata, "pseudotime", lineage_key="fate")
    trunk, *branches = pl.trajectory(adata, "f0").lines[:3]
    assert trunk.get_xdata()[[0, -1]] == pytest.approx([0, 0.4], abs=0.06)
    for line, (_, curve) in zip(branches, get.curves(adata, "f0").groupby("group"), strict=True):
        assert line.get_xdata()[0] == trunk.get_xdata()[-1]
        np.testing.assert_allclose(line.get_ydata(), curve["level"][-len(line.get_ydata()) :])


def test_two_modalities_get_an_axis_each_that_names_what_was_counted(course):
    acc = AnnData(course["rna"].X / 10, obs=course["rna"].obs, var=course["rna"].var, uns={"context": "GCH"})
    acc.layers["total"] = np.ones(acc.shape)
    ax = pl.trajectory(mudata.MuData({**course.mod, "acc": acc}), "f0", modality="met", expression=["acc", "rna"])
    drawn = {twin.get_ylabel(): twin.lines[0].get_ydata()[-1] for twin in ax.figure.axes[1:]}
    assert drawn == pytest.approx({"Mean GpC accessibility (acc)": 0.8, "Mean expression (rna)": 8})


@pytest.mark.parametrize(
    ("uns", "words"),
    [({"context": "GCH"}, "GpC accessibility"), ({"context": "CH"}, "CH meth"), ({"modification": "5hmC"}, "ydroxy")],
)
def test_the_axis_names_what_was_counted(course, uns, words):
    adata = course["met"].copy()
    adata.uns.update(uns)
    pp.calculate_qc_metrics(adata)
    for ax in (
        pl.trajectory(adata, "f0"),
        pl.heatmap(adata),
        pl.heatmap(adata, center=True),
        pl.volcano(adata),
        pl.qc(adata),
    ):
        assert any(words in each.get_xlabel() + each.get_ylabel() for each in (ax, *ax.child_axes))


def test_the_nearest_gene_stays_with_a_region_into_tables_and_plots(tmp_path):
    sites = datasets.simulate_genome(60, 1000, coverage=0.8)
    genes = pd.DataFrame({"chrom": "chr1", "start": [0, 10**6], "end": [9, 10**6 + 9], "strand": "+"}, ["Sox2", "Far"])
    pp.count_regions(sites, get.annotate(sites.uns["truth"][:1], genes)).write_h5ad(tmp_path / "regions.h5ad")
    adata = io.read_store(tmp_path / "regions.h5ad")
    tl.mist(adata, "pseudotime", min_cells=5)
    assert get.dm_table(adata)[["nearest_gene", "annotation"]].to_numpy().tolist() == [["Sox2", "intergenic"]]
    assert pl.trajectory(adata, "Sox2").get_title().startswith(f"Sox2 ({adata.var_names[0]})")
    assert pl.heatmap(adata).get_yticklabels()[0].get_text().startswith("Sox2")
