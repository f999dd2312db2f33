"""Files that other tools wrote, against a recount in plain Python and against those tools' own matrices."""

import gzip
from collections import defaultdict

import bioframe
import numpy as np
import pandas as pd
import pytest

from scmist import io

# For each folder: its format, and a row's chromosome, 0-based start, methylated and total, or None outside CpGs.
RECOUNTS = {
    "allc": ("allc", lambda f: f[3][:2] == "CG" and (f[0], int(f[1]) - 1, f[4], f[5])),
    "biscuit": ("biscuit", lambda f: f[3] != "." and (f[0], f[1], round(float(f[3]) * int(f[4])), f[4])),
    "bismark_cov": ("bismark", lambda f: (f[0], int(f[1]) - 1, f[4], int(f[4]) + int(f[5]))),
    "bismark_report": ("bismark_report", lambda f: f[5] == "CG" and (f[0], int(f[1]) - 1, f[3], int(f[3]) + int(f[4]))),
    "cgmap": ("cgmap", lambda f: f[3] == "CG" and (f[0], int(f[2]) - 1, f[6], f[7])),
    "dss": ("dss", lambda f: (f[0], int(f[1]) - 1, f[3], f[2])),
    "methyldackel": ("methyldackel", lambda f: (f[0], f[1], f[4], int(f[4]) + int(f[5]))),
    "methylkit": ("methylkit", lambda f: (f[1], int(f[2]) - 1, round(float(f[5]) * int(f[4]) / 100), f[4])),
    "modkit": ("bedmethyl", lambda f: f[3] in "mC" and (f[0], f[1], f[11], f[9])),
    "scnmt": ("scnmt", lambda f: (f[0], int(f[1]) - 1, f[2], int(f[2]) + int(f[3]))),
}
LOOK_ALIKES = {
    "modbam2bed_ctr1.chr10.chr11.bed.gz": "modbam2bed",
    "DERIVED_feature_level_prom_2000_2000.tsv.gz": "header",
}


@pytest.fixture
def formats(real_data):
    return real_data / "formats"


def rows_of(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
        return [line.split() for line in file if line.split()[0] not in ("chr", "chrBase", "track")]


def assert_same_counts(one, other):
    for layer in ("methylated", "total"):
        np.testing.assert_array_equal(one.layers[layer], other.layers[layer])


@pytest.mark.parametrize("folder", RECOUNTS)
def test_every_sample_equals_a_recount(formats, folder):
    format, recount = RECOUNTS[folder]
    files = [file for file in (formats / folder).iterdir() if file.suffix not in (".tbi", ".sizes")]
    assert files
    for file in files:
        if file.name in LOOK_ALIKES:
            with pytest.raises(ValueError, match=LOOK_ALIKES[file.name]):
                io.read_methylation(file, format=format)
            continue
        expected = defaultdict(lambda: np.zeros(2, int))
        for chrom, start, methylated, total in filter(None, map(recount, rows_of(file))):
            expected[chrom, int(start)] += int(methylated), int(total)
        adata = io.read_methylation(file, format=format, merge_strands=False, controls=False)
        found = zip(
            adata.var["chrom"], adata.var["start"], *adata.layers["methylated"], *adata.layers["total"], strict=True
        )
        assert set(found) == {(*site, *counts) for site, counts in expected.items() if counts[1]}, file.name


@pytest.mark.parametrize("store", ["eight_cells.mcds", "eight_cells.older_xarray.mcds"])
@pytest.mark.parametrize(("context", "sums"), [("CG", [394, 510]), ("CH", [115, 14_146])])
def test_allc_files_equal_allcools_own_matrix(formats, store, context, sums):
    theirs, genes = io.read_mcds(formats / "mcds" / store, "gene", context=context), formats / "mcds/input_genes.bed"
    ours = io.read_methylation(formats / "allc/*.gz*", format="allc", regions=genes, context=context)
    ours = ours[[f"{name[:6]}" for name in theirs.obs_names], theirs.var_names]
    assert_same_counts(ours, theirs)
    assert [ours.layers[name].sum() for name in ("methylated", "total")] == sums
    assert theirs.var[["start", "end"]].equals(ours.var[["start", "end"]])


def test_the_netcdf_form_of_mcds_is_refused(formats):
    with pytest.raises(ValueError, match="old netCDF form"):
        io.read_mcds(formats / "mcds/eight_cells.netcdf.mcds")


def test_counting_sites_equals_methscan_once_mixed_sites_are_dropped(formats, tmp_path):
    dense, sparse = (io.read_methscan(formats / "methscan" / form) for form in ("dense", "sparse"))
    for file in formats.glob("bismark_cov/AS-*"):
        (tmp_path / file.stem).write_text("".join("\t".join(f) + "\n" for f in rows_of(file) if "0" in f[4:]))
    ours = io.read_methylation(tmp_path / "*", format="bismark", regions=dense.var, count="sites")
    assert dense.layers["total"].sum() > 10_000
    assert_same_counts(ours[dense.obs_names], dense)
    assert_same_counts(dense[sparse.obs_names, sparse.var_names], sparse)


def test_methscans_data_folder_equals_its_own_statistics(formats):
    adata = io.read_methscan(formats / "methscan/data_dir")
    theirs = pd.read_csv(formats / "methscan/data_dir/cell_stats.csv", index_col=0).loc[adata.obs_names]
    assert adata.layers["methylated"].sum(axis=1).tolist() == theirs["n_meth"].tolist()
    assert adata.layers["total"].sum(axis=1).tolist() == theirs["n_obs"].tolist()


def test_bsseqs_example_object(formats):
    adata = io.read_bsseq(formats / "bsseq/BS.chr22.rda")
    assert (adata.shape, adata.var["start"].iloc[0]) == ((2, 494_728), 14_430_631)
    assert [adata["r1"].layers[name].sum() for name in ("methylated", "total")] == [4_208_110, 5_471_281]


def test_scnmt_table_equals_its_rows(formats):
    (file,) = formats.glob("scnmt/DERIVED_*")
    adata, rows = io.read_scnmt(file), rows_of(file)
    places = adata.obs_names.get_indexer([f[0] for f in rows]), adata.var_names.get_indexer([f[1] for f in rows])
    assert adata.layers["methylated"][places].tolist() == [int(f[3]) for f in rows]
    assert adata.layers["total"].sum() == sum(int(f[4]) for f in rows)


def test_r_mists_example_object_holds_the_gastrulation_levels(real_data):
    adata = io.read_sce(real_data / "gastrulation/group1_sampleData_sce.rds")
    levels = pd.read_csv(real_data / "gastrulation/levels.csv.gz", index_col=0)
    genes = adata.var_names.intersection(levels.columns)
    assert len(genes) > 0
    np.testing.assert_allclose(adata[:, genes].X, levels.loc[adata.obs_names, genes], atol=1e-5)
    assert adata.obs["pseudotime"].nunique() > 100


@pytest.mark.parametrize("name", ["ensembl_grch37.head.gtf", "gencode.real.head.gtf", "TAR10_demo.head.gtf"])
def test_gtf_genes_span_their_rows(formats, name):
    rows = pd.read_csv(formats / "annotation" / name, sep="\t", comment="#", header=None)
    rows["id"] = rows[8].str.extract(r'gene_id "([^"]+)"')
    expected = rows.groupby("id").agg({3: "min", 4: "max"}) - [1, 0]
    genes = io.read_regions(formats / "annotation" / name)
    np.testing.assert_array_equal(genes.sort_index()[["start", "end"]], expected)
    assert genes["gene_symbol"].notna().any()


@pytest.mark.parametrize("name", ["cpgi.hg18.bed", "refseq.hg18.chr21.bed12", "prom_2000_2000.chr19.bed"])
def test_bed_files_equal_bioframes_reading(formats, name):
    expected = bioframe.read_table(formats / "annotation" / name, schema="bed3", usecols=[0, 1, 2])
    regions = io.read_regions(formats / "annotation" / name)
    np.testing.assert_array_equal(regions[["start", "end"]], expected[["start", "end"]])
    assert regions.index.is_unique
