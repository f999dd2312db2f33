import numpy as np
import pandas as pd
import pytest
from simulators.cohorts import with_fault

import scmist

QUIET = {"n_jobs": 1, "progress": False}


@pytest.fixture(scope="module")
def pairs():
    adata = scmist.datasets.simulate_cohort(1500, 5, paired=True, effect=(0.4, 0.5))
    adata.var["chrom"] = np.repeat(["chr10", "chr2", "chrX"], 500)
    scmist.tl.dmcfb(adata, "group", sample_key="subject", **QUIET)
    scmist.tl.dmrs(adata)
    return adata


def points(ax):
    return np.vstack([each.get_offsets() for each in ax.collections if type(each).__name__ == "PathCollection"])


def test_the_page_of_samples_names_the_suspect_and_the_column_behind_a_component():
    adata = with_fault(0, "other group", n_sites=4000)
    adata.obs_names = [r"$\bad{$", *adata.obs_names[1:]]
    scmist.tl.check_samples(adata, "group", **QUIET)
    adata.obs["truth"], adata.obs["file"] = np.repeat(["case", "control", "case"], [1, 5, 6]), list("abcdefghijkl")
    found = scmist.get.samples(adata)
    assert found.explained.index[0] == "truth"
    assert found.explained.loc["truth", "pc1"] > 0.95
    assert "file" not in found.explained.index
    depth, _, _, pca, _ = scmist.pl.samples(adata)
    pca.figure.canvas.draw()
    np.testing.assert_allclose([bar.get_height() for bar in depth.patches], adata.layers["total"].mean(axis=1))
    assert [text.get_text() for text in pca.texts if text.get_fontweight() == "bold"] == [r"\$\bad{\$"]


def test_a_region_is_drawn_by_pair_or_by_trait(pairs):
    best = scmist.get.dmr_table(pairs).iloc[0]
    inside = pairs[:, pairs.var["start"].between(best["start"], best["end"] - 1)]
    levels = inside.layers["methylated"].sum(axis=1) / inside.layers["total"].sum(axis=1)
    ax = scmist.pl.region(pairs, best, key="dmrs")
    np.testing.assert_allclose(points(ax)[:, 1], levels)
    np.testing.assert_allclose([line.get_ydata() for line in ax.lines[:5]], levels.reshape(2, 5).T)
    np.testing.assert_allclose(points(scmist.pl.region(pairs, best, by="age")), np.c_[pairs.obs["age"], levels])


def test_pvalues_stand_against_uniform_quantiles(pairs):
    pvalues = np.sort(pairs.var["dmcfb_pvalue"].dropna())
    expected = np.arange(1, len(pvalues) + 1) / (len(pvalues) + 1)
    np.testing.assert_allclose(points(scmist.pl.pvalues(pairs)), -np.log10(np.c_[expected, pvalues]), atol=1e-5)
    assert sum(bar.get_height() for bar in scmist.pl.pvalues(pairs, kind="histogram").patches) == len(pvalues)


def test_chromosomes_lie_end_to_end_in_their_natural_order(pairs):
    table = scmist.get.genome(pairs, contrast="control vs case")
    assert list(table["chrom"].unique()) == ["chr2", "chr10", "chrX"]
    assert table["chrom"].cat.codes.is_monotonic_increasing
    assert (table["position"] - table["start"]).groupby(table["chrom"], observed=True).std().max() < 1e-6
    pd.testing.assert_series_equal(table["difference"], -scmist.get.dmc_table(pairs)["difference"][table.index])
    ax = scmist.pl.genome(pairs, y="difference")
    assert [text.get_text() for text in ax.get_xticklabels()] == ["2", "10", "X"]
    assert len(points(ax)) == len(table)
    assert len(points(scmist.pl.genome(pairs, key="dmrs"))) == len(scmist.get.dmr_table(pairs))


def test_both_figures_serve_mist_and_the_scan():
    cells, sites = scmist.datasets.simulate_trajectory(60, 12), scmist.datasets.simulate_genome(60, 1000)
    cells.var = cells.var.filter(["none"])
    scmist.tl.mist(cells, "pseudotime", **QUIET)
    scmist.tl.scan(sites, "pseudotime", **QUIET)
    with pytest.raises(KeyError, match="no location"):
        scmist.pl.genome(cells)
    cells.var["chrom"], cells.var["start"] = "1", np.arange(12)
    for adata, table in ((cells, scmist.get.dm_table(cells)), (sites, scmist.get.dmr_table(sites))):
        for draw in (scmist.pl.pvalues, scmist.pl.genome):
            np.testing.assert_allclose(np.sort(points(draw(adata))[:, 1]), np.sort(-np.log10(table["pvalue"].dropna())))
