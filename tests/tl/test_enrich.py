import anndata
import bioframe
import numpy as np
import pandas as pd
import pytest
from mudata import MuData
from scipy import stats
from simulators import biology

import scmist
from scmist._core.counts import open_source
from scmist._core.results import Result, write_result
from scmist._core.runner import Runner
from scmist._enrichment import design

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning:mudata")


@pytest.fixture(autouse=True)
def _fewer_stretches(monkeypatch):
    monkeypatch.setattr(design, "MIN_WINDOWS", 20_000)


@pytest.fixture(scope="module")
def fitted():
    return scmist.tl.mist(biology.features(0, 1600, 60, clustering=1), "time", copy=True)


@pytest.fixture(scope="module")
def scanned():
    return scmist.tl.scan(biology.unevenly_covered(0, 250, 100_000), "pseudotime", n_permutations=5, copy=True)


def enriched(adata, **options):
    return scmist.get.enrichment_table(scmist.tl.enrich(adata, copy=True, **options))


def assert_only_planted(table, direction):
    assert table.loc[table["set"] != "planted", "pvalue"].lt(0.05).mean() < 0.08
    assert table.query("set == 'planted' and direction == @direction")["qvalue"].item() < 0.01


def test_a_scan_is_compared_with_what_it_could_have_found(scanned):
    sets = biology.region_sets(1, scanned, 100, n_regions=600, width=2000)
    table, called = enriched(scanned, regions=sets), scmist.get.dmr_table(scanned, max_qvalue=0.05)
    assert_only_planted(table, "any")
    for name in ("planted", "set0"):
        hit = bioframe.count_overlaps(
            called[["chrom", "start", "end"]].astype({"chrom": str}), sets[sets["name"] == name]
        )
        observed = table[table["set"] == name].set_index("direction")["observed"]
        assert observed["loss"] == (hit["count"].gt(0) & called["difference"].lt(0)).sum()
        assert observed["any"] == hit["count"].gt(0).sum() == observed["gain"] + observed["loss"]


def test_long_genes_that_are_called_more_often_make_no_set_enriched(fitted):
    sets = biology.gene_sets(1, fitted)
    table = enriched(fitted, gene_sets={name: [gene.upper() for gene in genes] for name, genes in sets.items()})
    assert_only_planted(table, "loss")
    called = fitted.var["mist_qvalue"].le(0.05).groupby(fitted.var["gene_symbol"]).any()
    plain = [
        stats.hypergeom.sf(called[genes].sum() - 1, len(called), called.sum(), len(genes)) for genes in sets.values()
    ]
    assert np.mean(np.less(plain, 0.05)) > 0.25
    named = table.query("set == 'planted' and direction == 'any'")["genes"].item().split(", ")
    assert named == sorted(set(sets["planted"]) & set(called.index[called]))


def test_an_annotation_gives_regions_their_nearest_gene(scanned):
    start = np.arange(0, scanned.var["end"].max(), 20_000)
    genes = pd.DataFrame({"chrom": "1", "start": start, "end": start + 3000, "strand": "-"}).rename(
        index="ENSG{}.2".format
    )
    nearest = scmist.get.annotate(scmist.get.dmr_table(scanned, max_qvalue=0.05), genes)["nearest_gene"]
    chosen = nearest.unique()[:15]
    table = enriched(scanned, gene_sets={"chosen": [name[:-2] for name in chosen]}, annotation=genes)
    assert table.loc[0, ["direction", "observed"]].tolist() == ["any", nearest.isin(chosen).sum()]


def test_motifs_are_compared_at_like_gc_content(fitted, tmp_path):
    adata, genome = fitted.copy(), biology.write_fasta(biology.genome(0, fitted), tmp_path / "genome.fa")
    adata.var["mist_qvalue"] = np.where(
        adata.var["target"] | (adata.var["gc"] > np.random.default_rng(0).normal(0.58, 0.05, 1600)), 0, 1
    )
    assert_only_planted(enriched(adata, motifs=biology.motifs(0, 60), genome=genome), "loss")


def test_chance_hits_do_not_hide_a_motif_in_wide_features(fitted, tmp_path):
    adata, chance = fitted.copy(), np.random.default_rng(1).random(1600)
    adata.var = adata.var.assign(end=adata.var["start"] + 8000, mist_qvalue=1.0 * (chance > 0.2), target=chance < 0.04)
    genome = biology.write_fasta(biology.genome(0, adata), tmp_path / "genome.fa")
    assert enriched(adata, motifs=biology.motifs(0, 0), genome=genome)["pvalue"].min() < 1e-5


def test_a_genome_without_cytosines_at_the_sites_is_of_another_build(scanned, tmp_path):
    start = scanned.var["start"].to_numpy()
    text = np.frombuffer(b"ACGT", "S1")[np.random.default_rng(0).integers(4, size=start[-1] + 9)]
    text[start] = b"C"
    genome = biology.write_fasta({"1": "TT" + text.tobytes().decode()}, tmp_path / "genome.fa")
    with pytest.raises(ValueError, match=r"of the sites are a C or a G.*different genome builds"):
        scmist.tl.enrich(scanned, motifs=biology.motifs(0, 1), genome=genome)


def test_sets_that_are_cut_at_the_same_edges_as_the_calls_are_not_enriched(fitted):
    adata, rng = fitted.copy(), np.random.default_rng(1)  # The data has the seed 0.
    total = np.asarray(adata.layers["total"], float)
    level = np.nanmean(adata.layers["methylated"] / np.where(total > 0, total, np.nan), axis=0)
    inside = (abs(stats.rankdata(level) / 1600 - 0.5) < 0.15) & (total.sum(axis=0) > np.median(total.sum(axis=0)))
    adata.var["mist_qvalue"] = 1.0 * (rng.random(1600) > 0.04 + 0.5 * inside)
    places = adata.var[["chrom", "start", "end"]]
    table = enriched(adata, regions={f"set{k}": places[rng.random(1600) < 0.03 + 0.6 * inside] for k in range(60)})
    assert table["pvalue"].lt(0.05).mean() < 0.08


def test_a_change_that_moves_the_level_makes_no_set_of_unmethylated_regions_enriched():
    rng, start = np.random.default_rng(0), 10_000 * np.arange(3000)
    before, changes = rng.beta(0.5, 0.5, 3000), rng.random(3000) < 0.1
    after = np.where(changes, before + np.where(before < 0.5, 0.5, -0.5), before)
    total = rng.poisson(5, (20, 3000))
    layers = {"methylated": rng.binomial(total, np.repeat([before, after], 10, axis=0)), "total": total}
    places = pd.DataFrame({"chrom": "1", "start": start, "end": start + 500}, start.astype(str))
    adata = anndata.AnnData(var=places, layers=layers)
    varm = {"qvalue": 1.0 - changes[:, None], "difference": (after - before)[:, None]}
    record = {"groups": ["after"], "methylated_layer": "methylated", "total_layer": "total"}
    write_result(adata, "markers", "markers", Result(record, varm=varm))
    sets = {f"set{k}": places[rng.random(3000) < 0.03 + 0.4 * (before < 0.15)] for k in range(50)}
    table = enriched(adata, regions=sets | {"planted": places[rng.random(3000) < 0.05 + 0.3 * changes]}, key="markers")
    assert_only_planted(table[table["direction"] == "any"], "any")


def test_trend_clusters_are_each_tested(fitted):
    adata = scmist.tl.cluster_trends(fitted, 2, copy=True)
    table = enriched(adata, regions=biology.region_sets(0, adata, 3), key="trends")
    losing = adata.var.groupby("trends_cluster", observed=True)["mist_change"].mean().idxmin()
    assert table.loc[0, ["contrast", "direction", "set"]].tolist() == [losing, "any", "planted"]
    assert (
        dict(zip(table["contrast"], table["n_called"], strict=True))
        == adata.var["trends_cluster"].value_counts().to_dict()
    )


def test_markers_are_tested_for_each_group(fitted):
    adata, target = fitted.copy(), fitted.var["target"].to_numpy()
    varm = {"qvalue": 1.0 - np.c_[target, np.arange(1600) % 20 == 0], "difference": np.tile([-0.3, 0.3], (1600, 1))}
    record = {"groups": ["L2/3", "L4"], "methylated_layer": "methylated", "total_layer": "total"}
    write_result(adata, "markers", "markers", Result(record, varm=varm))
    table = enriched(adata, regions=biology.region_sets(0, adata, 3), key="markers")
    found = table.query("qvalue < 0.01")[["contrast", "direction", "set", "observed"]].to_numpy().tolist()
    assert found == [["L2/3", direction, "planted", target.sum()] for direction in ("loss", "any")]


def test_found_and_given_dmrs_are_tested_in_each_contrast():
    cohort = scmist.datasets.simulate_cohort(n_sites=15_000, rng=0)
    scmist.tl.dmcfb(cohort, "group")
    scmist.tl.dmrs(cohort)
    scmist.tl.dmrs(cohort, scmist.io.make_windows({"chr1": cohort.var["end"].max()}, 1000), key_added="tiles")
    for key in ("dmrs", "tiles"):
        called = scmist.get.dmr_table(cohort, key=key, max_qvalue=0.05, min_difference=0.1)
        scmist.tl.enrich(cohort, regions={"gained": called[called["difference"] > 0]}, key=key, min_difference=0.1)
        table = scmist.get.enrichment_table(cohort).set_index("direction")
        assert table["observed"].to_dict() == {"gain": (n := called["difference"].gt(0).sum()), "any": n, "loss": 0}
        assert table.loc["gain", "qvalue"] < 0.01
    turned = scmist.get.enrichment_table(cohort, contrast=" vs ".join(called["contrast"][0].split(" vs ")[::-1]))
    assert turned.loc[0, "direction"] == "loss"
    scmist.tl.dmrs(cohort, threshold=3, key_added="tiles")
    with pytest.raises(ValueError, match=r"newer than uns\['enrichment'\]"):
        scmist.get.enrichment_table(cohort)


def test_pairs_of_a_scan_and_weighted_contrasts_keep_their_signs():
    rng, start, group = np.random.default_rng(0), 100 * np.arange(6000), np.arange(12) % 3
    gains = np.arange(6000) % 400 < 20
    total = rng.poisson(6, (12, 6000))
    layers = {"methylated": rng.binomial(total, 0.3 + 0.4 * np.outer(group == 1, gains)), "total": total}
    var = pd.DataFrame({"chrom": "1", "start": start, "end": start + 1}, start.astype(str))
    adata = anndata.AnnData(obs={"group": np.array(list("abc"))[group]}, var=var, layers=layers)
    scmist.tl.dmcfb(adata, "group", contrasts={"b": {"b": 1, "a": -0.5, "c": -0.5}, "c": {"c": 1, "b": -1}})
    scmist.tl.dmrs(adata)
    cells = adata[np.arange(60) % 12].copy()
    cells.obs_names_make_unique()
    scmist.tl.scan(cells, groupby="group", reference=None, n_permutations=10)
    expected = {"dmrs": {("b", "gain"), ("c", "loss")}, "scan": {("b vs a", "gain"), ("c vs b", "loss")}}
    for key, data in {"dmrs": adata, "scan": cells}.items():
        table = enriched(data, regions={"planted": var[gains]}, key=key, min_difference=0.25)
        found = table.query("direction != 'any' and observed >= 12 and fold > 3")
        assert set(zip(found["contrast"], found["direction"], strict=True)) == expected[key]


def test_storage_threads_and_a_mudata_change_nothing(fitted, tmp_path):
    sets = biology.gene_sets(0, fitted, 5)
    adata = scmist.tl.enrich(fitted, gene_sets=sets, n_jobs=1, copy=True)
    expected = scmist.get.enrichment_table(adata)
    assert "enrichment" not in fitted.uns
    adata.write_h5ad(tmp_path / "data.h5ad")
    lazy = anndata.experimental.read_lazy(tmp_path / "data.h5ad")
    pd.testing.assert_frame_equal(scmist.get.enrichment_table(lazy), expected)
    scmist.tl.enrich(lazy, gene_sets=sets, n_jobs=2, key_added="again")
    pd.testing.assert_frame_equal(scmist.get.enrichment_table(lazy, key="again"), expected)
    pd.testing.assert_frame_equal(enriched(MuData({"met": fitted.copy()}), gene_sets=sets, modality="met"), expected)


def test_no_calls_or_no_background_give_an_empty_table(fitted, caplog):
    sets = biology.region_sets(0, fitted, 2)
    assert enriched(fitted, regions=sets, min_difference=1).empty
    assert "no calls" in caplog.text
    assert set(enriched(fitted, regions=sets, max_qvalue=1)["direction"]) == {"gain", "loss"}
    assert "no background" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Pass one of"),
        ({"motifs": "JASPAR"}, "Pass genome="),
        ({"gene_sets": {"a": ["Sox2"]}, "genome": "g.fa"}, "genome goes with motifs"),
        ({"gene_sets": {"a": ["Sox2"]}}, "name none of the genes"),
        ({"regions": pd.DataFrame({"chrom": ["2L"], "start": 0, "end": 9})}, "share no chromosome"),
        ({"regions": pd.DataFrame({"chrom": ["1"], "start": 10**8, "end": 10**8 + 9})}, "another genome build"),
    ],
)
def test_bad_input_is_refused(fitted, options, message):
    with pytest.raises(ValueError, match=message):
        scmist.tl.enrich(fitted, **options)
    assert "enrichment" not in fitted.uns


def test_the_plot_shows_the_table(fitted):
    sets = {name.replace("planted", "$a_$"): genes for name, genes in biology.gene_sets(0, fitted, 9).items()}
    adata = scmist.tl.enrich(fitted, gene_sets=sets, copy=True)
    ax, best = scmist.pl.enrichment(adata, n_sets=4), scmist.get.enrichment_table(adata).iloc[0]
    ax.figure.canvas.draw()
    dots = ax.collections[0]
    column, row = dots.get_offsets()[dots.get_sizes().argmax()].astype(int)
    assert (len(dots.get_offsets()), ax.get_yticklabels()[row].get_text()) == (12, r"\$a_\$")
    assert ax.get_xticklabels()[column].get_text() == f"{best['direction']} ({best['n_called']})"
    assert dots.get_array()[dots.get_sizes().argmax()] == pytest.approx(min(np.log2(best["fold"]), 4))


def test_genes_without_places_are_no_cluster_for_standing_together_in_var(fitted):
    adata = fitted[:, np.argsort(fitted.var["mist_qvalue"].to_numpy())].copy()
    adata.var = adata.var.drop(columns=["chrom", "start", "end", "gene_symbol"])
    assert enriched(adata, gene_sets={"first": adata.var_names[:40]})["qvalue"].min() < 1e-10


@pytest.mark.parametrize("along", ["time", "fast", "before", "after"])
def test_gains_that_start_low_make_no_set_of_unmethylated_regions_enriched(along):
    rng, start = np.random.default_rng(0), 10_000 * np.arange(2000)
    before = rng.beta(0.5, 0.5, 2000)
    gains, late = rng.random(2000) < 0.2 * (before < 0.25), np.arange(20) >= 10
    total, course = rng.poisson(30, (20, 2000)), 1 - np.exp(-np.arange(20) / 5) if along == "fast" else late
    layers = {"methylated": rng.binomial(total, before + 0.5 * np.outer(course, gains)), "total": total}
    places = pd.DataFrame({"chrom": "1", "start": start, "end": start + 500}, start.astype(str))
    adata = anndata.AnnData(var=places, layers=layers)
    group = pd.Categorical(np.where(late, "after", "before"))
    obs = {"group": group} if along in group else {"time": np.arange(20.0)}
    groups = ["before", "after"] if along == "before" else ["after", "before"]
    varm = {"qvalue": 1.0 - np.c_[gains, np.zeros(2000)], "difference": np.full((2000, 2), np.nan)}
    record = {"groups": groups, "methylated_layer": "methylated", "total_layer": "total"}
    write_result(adata, "markers", "markers", Result(record, obs=obs, varm=varm))
    sets = {f"set{k}": places[rng.random(2000) < 0.03 + 0.4 * (before < 0.2)] for k in range(200)}
    planted = places[rng.random(2000) < 0.03 + 0.4 * (before < 0.2) + 0.4 * gains]
    assert_only_planted(enriched(adata, regions=sets | {"planted": planted}, key="markers"), "any")


@pytest.mark.parametrize("counts", [True, False])
def test_levels_are_summed_across_blocks(counts, monkeypatch):
    monkeypatch.setattr(design, "BLOCK_ENTRIES", 70)
    rng, runner, early = np.random.default_rng(0), Runner(1), np.arange(10) < 4
    total = rng.poisson(2, (10, 50)) if counts else rng.integers(2, size=(10, 50))
    methylated = rng.binomial(total, 0.4)
    layers = {"methylated": methylated, "total": total} if counts else {}
    adata = anndata.AnnData(methylated / np.where(total > 0, total, np.nan), layers=layers)
    calls, first, stop = (
        [design.Calls("a", early, early, None, [design.Origin.of(early)])],
        np.array([0, 6, 7, 49]),
        np.r_[50, 8, 14, 50],
    )
    with open_source(adata, np.arange(10), runner, allow_levels=True, in_order=True) as source:
        coverage, levels, _ = design._measured(calls, source, np.arange(50), first, stop, runner)
    for k, own in enumerate(map(slice, first, stop)):
        m, n = methylated[:, own], total[:, own]
        assert coverage[k].tolist() == [np.count_nonzero(n), n.sum()]
        m, n = (layer[early][n[early] > 0] for layer in (m, n))
        assert np.sin(levels[0, k]) ** 2 == pytest.approx([np.mean(m / n), m.sum() / n.sum()])
