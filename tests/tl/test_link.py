import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
from mudata import MuData
from scipy.special import expit
from simulators import biology

import scmist

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning:mudata")


def linked(mdata, **options):
    return scmist.get.link_table(scmist.tl.link(mdata, copy=True, **options), modality="met")


@pytest.fixture(scope="module")
def small():
    return scmist.tl.link(biology.paired(0, 600, 16), pseudotime_key="time", copy=True)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        ({"noise": 0.15}, {"pseudotime_key": "time"}),
        ({"bunched": True, "n_donors": 12}, {"pseudotime_key": "time", "sample_key": "donor"}),
        ({"n_types": 6, "n_donors": 3}, {"groupby": "type", "covariates": "donor"}),
    ],
)
def test_true_links_are_found_among_genes_that_all_change(data, options):
    mdata = biology.paired(1, 900, 120, **data)
    table, gene = linked(mdata, **options), mdata["met"].var["gene"]
    true, called = table["gene"] == gene[table["feature"]].to_numpy(), table["qvalue"] < 0.05
    assert len(table) == 600
    assert 0.02 < table["pvalue"][~true].lt(0.05).mean() < 0.075
    assert (called & ~true).sum() < 0.12 * called.sum()
    assert called[true].mean() > 0.7
    assert table["correlation"][true & called].max() < 0


def test_what_the_design_misses_is_found_as_factors_or_else_shows_in_far_pairs():
    mdata = biology.paired(2, 900, 60, n_types=4)
    scmist.tl.link(mdata)
    scmist.tl.link(mdata, hidden_factors=False, key_added="plain")
    found, plain = mdata["met"].uns["link_record"], mdata["met"].uns["plain_record"]
    assert (found["n_factors"], plain["n_factors"]) == (3, 0)
    assert found["inflation"] < 1.15 < 2 < plain["inflation"]


@pytest.mark.parametrize("window", [0, 40_000, 1_200_000])
def test_pairs_and_distances_are_those_of_a_brute_force_search(small, window):
    mdata = small.copy()
    mdata["rna"].var.loc["g0", ["start", "end", "strand"]] = [990_000, 1_000_001, "-"]
    expected = {}
    for feature, start, end in mdata["met"].var[["start", "end"]].itertuples():
        for gene, first, stop, strand in mdata["rna"].var[["start", "end", "strand"]].itertuples():
            tss, sign = (first, 1) if strand == "+" else (stop - 1, -1)
            if abs(distance := min(max(tss, start), end - 1) - tss) <= window:
                expected[feature, gene] = sign * distance
    assert linked(mdata, window=window).set_index(["feature", "gene"])["distance"].to_dict() == expected


def test_cells_are_matched_by_name_and_genes_by_an_annotation(small):
    met, rna = small["met"], small["rna"]
    shuffled = rna[np.random.default_rng(0).permutation(500)].copy()
    shuffled.var = pd.DataFrame({"gene_symbol": rna.var_names}, "id_" + rna.var_names)
    table = linked(MuData({"met": met[50:].copy(), "rna": shuffled}), pseudotime_key="time", annotation=rna.var[::-1])
    expected = linked(small, pseudotime_key="time", mask_obs=np.isin(np.arange(600), range(50, 500)))
    pd.testing.assert_frame_equal(table.drop(columns="gene").rename(columns={"gene_symbol": "gene"}), expected)


def test_storage_and_threads_change_nothing(small, tmp_path):
    expected = scmist.get.link_table(small, modality="met")
    small.copy().write(tmp_path / "data.h5mu")
    pd.testing.assert_frame_equal(scmist.get.link_table(mudata.read(tmp_path / "data.h5mu"), modality="met"), expected)
    lazy = small.copy()
    for name in lazy.mod:
        lazy[name].write_h5ad(tmp_path / f"{name}.h5ad")
        lazy.mod[name] = anndata.experimental.read_lazy(tmp_path / f"{name}.h5ad")
    pd.testing.assert_frame_equal(scmist.get.link_table(lazy, modality="met"), expected)
    scmist.tl.link(lazy, pseudotime_key="time", n_jobs=2, key_added="again")
    pd.testing.assert_frame_equal(scmist.get.link_table(lazy, modality="met", key="again"), expected)


def test_accessibility_is_linked_where_the_same_cells_see_both():
    rng, met = np.random.default_rng(0), biology.paired(0, 500, 60)["met"]
    is_open = rng.random(met.shape) < 0.5
    met.layers["methylated"] = rng.binomial(met.layers["total"], expit(1 - 2 * is_open))
    acc = met.copy()
    acc.layers["total"] = 3 * met.layers["total"]
    acc.layers["methylated"] = rng.binomial(acc.layers["total"], expit(2 * is_open - 2))
    table = linked(MuData({"met": met, "acc": acc}), other="acc", pseudotime_key="time", window=3_000_000)
    same = table["distance"] == 0
    assert table["qvalue"][same].max() < 0.01
    assert table["pvalue"][~same].lt(0.05).mean() < 0.075
    assert (table["n_cells"][same] == (met[:, table["feature"][same]].layers["total"] > 0).sum(axis=0)).all()


def test_lead_lag_takes_the_table_as_it_is(small):
    mdata = scmist.tl.mist(small, "time", modality="met", copy=True)
    links = scmist.get.link_table(mdata, modality="met", max_qvalue=0.05)
    scmist.tl.lead_lag(mdata, pairs=links)
    lags = scmist.get.lead_lag_table(mdata, modality="met")
    assert len(links) > 3
    assert sorted(zip(lags["feature"], lags["partner"], strict=True)) == sorted(
        zip(links["feature"], links["gene"], strict=True)
    )


def test_the_plot_shows_a_genes_regions(small):
    mdata = scmist.tl.link(small, pseudotime_key="time", window=2_500_000, copy=True)
    table = scmist.get.link_table(mdata, modality="met")
    own, ax = table[table["gene"] == table["gene"][0]], scmist.pl.link(mdata, table["gene"][0], modality="met")
    drawn = np.vstack([dots.get_offsets() for dots in ax.collections if hasattr(dots, "get_sizes")])
    expected = zip(mdata["met"].var["start"][own["feature"]] + 400, own["correlation"], strict=True)
    assert sorted(map(tuple, drawn)) == sorted(expected)
    with pytest.raises(KeyError, match="No region was tested with 'Sox2'"):
        scmist.pl.link(mdata, "Sox2", modality="met")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rna: setattr(rna, "X", rna.X.log1p()), "must be raw counts"),
        (lambda rna: setattr(rna, "var", rna.var[[]]), "pass annotation="),
        (lambda rna: setattr(rna, "var", rna.var.assign(chrom="2L")), "share no chromosome"),
        (lambda rna: setattr(rna, "obs_names", "x" + rna.obs_names), "shares no name"),
    ],
)
def test_bad_input_is_refused(small, change, message):
    mdata = small.copy()
    change(mdata["rna"])
    with pytest.raises((KeyError, ValueError), match=message):
        scmist.tl.link(mdata, key_added="new")
    assert "new" not in mdata["met"].uns


def test_in_neural_stem_cells_the_start_of_efnb2_is_linked_to_its_own_accessibility(dataset_cache):
    sites, start = scmist.datasets.neural_stem_cells(cache_dir=dataset_cache), np.arange(8_620_000, 8_690_000, 5000)
    windows = pd.DataFrame({"chrom": "chr8", "start": start, "end": start + 5000})
    mdata = MuData({name: scmist.pp.count_regions(sites, windows, modality=name) for name in sites.mod})
    table = linked(mdata, other="acc", pseudotime_key="ptime")
    assert table.loc[0, "feature"] == table.loc[0, "gene"] == "chr8:8660000-8665000"
    assert table.loc[0, "correlation"] < 0
