"""Volcanoes and heatmaps of a cohort's CpGs and of regions."""

import io
from pathlib import Path

import anndata
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from scipy.spatial import KDTree
from scipy.stats import norm

import scmist
from scmist import get, pl, tl

QUIET = {"n_jobs": 1, "progress": False}
GROUPS = {"_a": 3, "$b^^$": 4, "L2/3 IT glutamatergic neurons of the cortex": 2}
CONTRAST = "$b^^$ vs _a"
LAYERS = ("methylated", "total")


@pytest.fixture(scope="module")
def cohort():
    adata = scmist.datasets.simulate_cohort(800, GROUPS, n_regions=6, region_sites=(10, 30), effect=(0.4, 0.5))
    adata = adata[np.random.default_rng(0).permutation(adata.n_obs)].copy()
    tl.dmcfb(adata, "group", **QUIET)
    tl.dmrs(adata)
    return adata


@pytest.fixture(scope="module")
def sites():
    adata = scmist.datasets.simulate_genome(100, 3000, coverage=0.3, effect=(0.6, 0.8), changing=1)
    adata.obs["half"] = np.where(adata.obs["pseudotime"] > 0.4, "late", "early")
    tl.scan(adata, "pseudotime", **QUIET)
    tl.scan(adata, groupby="half", key_added="halves", **QUIET)
    tl.scan(adata, key_added="variable", **QUIET)
    return adata


def points_of(ax):
    points = np.vstack([each.get_offsets() for each in ax.collections])
    return points[np.lexsort(points.T)]


def expected_points(table):
    table = table.dropna(subset="pvalue")
    points = np.column_stack([table["difference"], -np.log10(table["pvalue"].clip(lower=1e-300))])
    return points[np.lexsort(points.T)]


def pooled_level(adata, place):
    chrom, span = place.split(":")
    start, end = map(int, span.split("-"))
    part = adata[:, (adata.var["chrom"] == chrom) & adata.var["start"].between(start, end - 1)]
    methylated, total = (pd.Series(np.ravel(part.layers[name].sum(axis=1)), part.obs_names) for name in LAYERS)
    return methylated / total


@pytest.mark.parametrize("contrast", [CONTRAST, "_a vs $b^^$"])
@pytest.mark.parametrize(("key", "table_of"), [(None, get.dmc_table), ("dmrs", get.dmr_table)])
def test_volcano_draws_the_table_and_counts_its_calls(cohort, key, table_of, contrast):
    table, ax = table_of(cohort, contrast=contrast), pl.volcano(cohort, key=key, contrast=contrast)
    np.testing.assert_allclose(points_of(ax), expected_points(table))
    called = table.loc[table["qvalue"] <= 0.05, "direction"].value_counts()
    assert called.sum() > 0
    assert [text.get_text() for text in ax.get_legend().get_texts()][:2] == [
        f"{side} ({called[side]})" for side in ("hyper", "hypo")
    ]


def test_volcano_has_a_panel_for_each_contrast(cohort):
    assert len(pl.volcano(cohort)) == 3
    with pytest.raises(ValueError, match="ax must hold 3 axes"):
        pl.volcano(cohort, ax=plt.subplots()[1])


def test_a_crowded_volcano_leaves_out_only_points_that_others_hide(cohort):
    rng, n_sites = np.random.default_rng(0), 300_000
    many = anndata.AnnData(shape=(0, n_sites), uns={"dmcfb": cohort.uns["dmcfb"]})
    many.varm = {"dmcfb_z": rng.normal(size=(n_sites, 3)), "dmcfb_log10_qvalue": np.zeros((n_sites, 3))}
    many.varm["dmcfb_logit"] = np.outer(many.varm["dmcfb_z"][:, 0], [0, 0.1, 0]) + rng.normal(0, 0.02, (n_sites, 3))
    many.var = many.var.assign(chrom="1", start=np.arange(n_sites))
    ax = pl.volcano(many, contrast=CONTRAST)
    drawn = points_of(ax)
    assert len(drawn) < n_sites / 5
    assert ax.get_legend().get_texts()[2].get_text() == "q > 0.05 (300,000)"
    levels = 1 / (1 + np.exp(-many.varm["dmcfb_logit"]))
    all_points = np.column_stack([levels[:, 1] - levels[:, 0], -np.log10(2 * norm.sf(abs(many.varm["dmcfb_z"][:, 0])))])
    span = np.ptp(all_points, axis=0)
    assert KDTree(drawn / span).query(all_points / span)[0].max() < 0.004
    ax.figure.savefig(file := io.BytesIO(), format="pdf")
    assert file.tell() < 200_000


def test_heatmap_of_sites_has_the_raw_levels_of_the_top_ones_by_group(cohort):
    matrix = get.heatmap(cohort, contrast=CONTRAST, n_features=20)
    assert set(matrix.index) == set(get.dmc_table(cohort, contrast=CONTRAST).nsmallest(20, "pvalue").index)
    groups, samples = (matrix.columns.get_level_values(name) for name in ("group", "sample"))
    assert list(groups) == [name for name, n in GROUPS.items() for _ in range(n)] == list(cohort.obs["group"][samples])
    part = cohort[samples, matrix.index]
    np.testing.assert_allclose(matrix.T, np.where(part.layers["total"] > 0, part.X, np.nan), rtol=1e-6)

    ax = pl.heatmap(cohort, contrast=CONTRAST, n_features=20)
    np.testing.assert_allclose(np.hstack([image.get_array().filled(np.nan) for image in ax.images]), matrix)
    assert [text.get_text() for text in ax.get_xticklabels()] == list(samples)
    (missing,) = ax.get_legend().get_patches()
    assert to_hex(missing.get_facecolor()) == to_hex(ax.images[0].get_cmap().get_bad())


def test_heatmap_of_regions_pools_each_samples_reads_also_from_a_lazy_store(cohort, tmp_path):
    matrix = get.heatmap(cohort[::-1, ::-1], key="dmrs", n_features=5)
    top = get.dmr_table(cohort, contrast="any").head(5)
    assert set(matrix.index) == {f"{row.chrom}:{row.start}-{row.end}" for row in top.itertuples()}
    for place, row in matrix.droplevel("group", axis=1).iterrows():
        np.testing.assert_allclose(row, pooled_level(cohort, place)[row.index])
    cohort.write_zarr(tmp_path / "fit.zarr")
    lazy = get.heatmap(anndata.experimental.read_lazy(tmp_path / "fit.zarr"), top, key="dmrs")
    np.testing.assert_allclose(lazy.loc[matrix.index, matrix.columns], matrix)


def test_given_regions_are_chosen_and_labelled_by_name_even_if_they_coincide(cohort):
    regions = get.dmr_table(cohort).loc[[0, 0], ["chrom", "start", "end"]].set_axis(["one", "twin"])
    named = tl.dmrs(cohort, regions, copy=True)
    for features in (["one", "twin"], regions):
        assert {text.get_text() for text in pl.heatmap(named, features, key="dmrs").get_yticklabels()} == {
            "one",
            "twin",
        }


def test_rows_that_are_not_significant_are_counted_and_grey(cohort):
    table = get.dmc_table(cohort, contrast=CONTRAST).sort_values("pvalue").dropna().iloc[[0, 1, -1]]
    ax = pl.heatmap(cohort, table, contrast=CONTRAST)
    assert ax.get_ylabel() == "Sites: 2 of 3 with q ≤ 0.05"
    assert [text.get_text() for text in ax.get_yticklabels() if text.get_color() != "black"] == [table.index[-1]]


def test_a_continuous_term_orders_the_samples(cohort):
    aged = tl.dmcfb(cohort, design="~ age", key_added="aged", copy=True, **QUIET)
    matrix, oldest_last = get.heatmap(aged, key="aged", n_features=3), cohort.obs["age"].sort_values(kind="stable")
    np.testing.assert_allclose(matrix.columns.get_level_values("age"), oldest_last)
    np.testing.assert_allclose(matrix.T, cohort[oldest_last.index, matrix.index].X, rtol=1e-6)
    assert "per unit of age" in pl.volcano(aged, key="aged").get_xlabel()


def test_a_scans_cells_are_pooled_along_pseudotime(sites):
    matrix = get.heatmap(sites, key="scan", n_features=3, n_bins=4)
    quarters = pd.qcut(sites.obs["pseudotime"], 4)
    for place, row in matrix.iterrows():
        np.testing.assert_allclose(row, pooled_level(sites, place).groupby(quarters, observed=True).mean())
    ax = pl.volcano(sites, key="scan")
    np.testing.assert_allclose(points_of(ax), expected_points(get.dmr_table(sites, key="scan")))
    assert "along pseudotime, relative to the genome" in ax.get_xlabel()


@pytest.mark.parametrize(
    ("data", "key", "annotations"),
    [("cohort", "dmrs", ["group", "age"]), ("sites", "halves", "pseudotime"), ("sites", "variable", "half")],
)
def test_plots_take_any_text_and_fit_their_figure(request, data, key, annotations):
    adata = request.getfixturevalue(data)
    for axes in (pl.volcano(adata, key=key), pl.heatmap(adata, key=key, annotations=annotations, center=True)):
        figure = np.ravel(axes)[0].figure
        figure.draw_without_rendering()
        drawn, page = figure.get_tightbbox(), figure.bbox_inches.padded(0.05)
        assert page.contains(drawn.x0, drawn.y0)
        assert page.contains(drawn.x1, drawn.y1)


def test_long_names_leave_a_locus_its_width(cohort):
    ax = pl.locus(cohort, get.dmr_table(cohort).iloc[0], padding=50_000)
    ax.figure.draw_without_rendering()
    assert ax.bbox.width / ax.figure.dpi > 6


def test_a_result_of_format_1_is_drawn():
    adata = anndata.read_h5ad(Path(__file__).parents[1] / "stored" / "dmcfb_format_1.h5ad")
    np.testing.assert_allclose(points_of(pl.volcano(adata)), expected_points(get.dmc_table(adata)))
    assert get.heatmap(adata, key="dmrs").shape == (len(get.dmr_table(adata)), adata.n_obs)


def test_what_cannot_be_drawn_is_refused_with_the_mend(cohort, sites):
    renamed = sites.copy()
    renamed.uns["first"], renamed.uns["first_record"] = renamed.uns.pop("scan"), renamed.uns.pop("scan_record")
    with pytest.raises(ValueError, match="several fits"):
        pl.volcano(renamed)
    with pytest.raises(KeyError, match="Pass key= with one of 'dmcfb', 'dmrs'"):
        pl.heatmap(cohort, key="regions")
    with pytest.raises(KeyError, match="no tested region 'chr1:1-2'"):
        pl.heatmap(cohort, "chr1:1-2", key="dmrs")
    with pytest.raises(ValueError, match="holds regions"):
        pl.heatmap(cohort, get.dmr_table(cohort))
    with pytest.raises(ValueError, match="shows observed levels"):
        pl.heatmap(cohort, values="fitted")


def test_a_search_that_found_nothing_gives_an_empty_volcano_and_no_heatmap(cohort):
    empty = tl.dmrs(cohort, min_sites=700, copy=True)
    assert len(points_of(pl.volcano(empty, key="dmrs", contrast=CONTRAST))) == 0
    with pytest.raises(ValueError, match="no tested regions"):
        pl.heatmap(empty, key="dmrs")
