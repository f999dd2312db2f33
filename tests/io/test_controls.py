from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from scmist import io, pp


def tabbed(path, *rows):
    path.write_text("".join(row.replace(" ", "\t") + "\n" for row in rows))
    return path


def read(file, **options):
    return io.read_methylation(file, **{"format": "chrom,pos,methylated,total"} | options)


@pytest.mark.parametrize(
    ("unmethylated", "methylated"),
    [
        ("lambda", "pUC19"),
        ("phage_lambda", "plasmid_puc19c"),
        ("chrL", "chrpUC19"),
        ("J02459.1", "L09137.2"),
        ("gi|9626243|ref|NC_001416.1|", "M77789.2"),
        ("Lambda_NEB", "phage_Xp12"),
    ],
)
@pytest.mark.parametrize("regions", [False, True])
def test_controls_stay_out_and_give_nonconversion(unmethylated, methylated, regions, tmp_path):
    file = tabbed(tmp_path / "a", f"{methylated} 5 49 50", "chr1 5 3 4", f"{unmethylated} 5 2 100", "scaffold9 5 3 4")
    windows = io.make_windows(dict.fromkeys(["chr1", unmethylated, "scaffold9"], 50)) if regions else None
    adata = read(file, regions=windows)
    assert adata.obs[["n_sites", "global_level", "nonconversion"]].to_numpy().tolist() == [[2, 0.75, 0.02]]
    assert (list(adata.var["chrom"].cat.categories), adata.X.tolist()) == (["chr1", "scaffold9"], [[0.75, 0.75]])
    assert read(file, count="sites").obs["nonconversion"].item() == 0.02
    assert read(file, controls=False).n_vars == 4


def test_a_named_control_is_judged_over_all_cells_unless_its_state_is_given(tmp_path, caplog):
    files = [
        tabbed(tmp_path / "good", "1 5 3 4", "spike 5 1 100", "full 5 9 10"),
        tabbed(tmp_path / "failed", "1 5 1 4", "chrspike 5 6 10"),
        tabbed(tmp_path / "unknown", "1 5 2 4"),
    ]
    adata = read(files, controls=["spike", "full", "typo"])
    np.testing.assert_array_equal(adata.obs["nonconversion"], [0.01, 0.6, np.nan])
    assert adata.n_vars == 1
    assert "No call lies on the control 'typo'" in caplog.text
    assert pp.filter_cells(adata, max_nonconversion=0.01, copy=True).obs_names.tolist() == ["good", "unknown"]
    assert read(files[0], controls={"spike": "methylated", "full": "unmethylated"}).obs["nonconversion"].item() == 0.9
    assert read(tabbed(tmp_path / "m", "1 5 3 4", "chrM 5 1 50"), controls="MT").obs["nonconversion"].item() == 0.02
    with pytest.raises(KeyError, match="controls="):
        pp.filter_cells(read(files[2]), max_nonconversion=0.1)


@pytest.mark.parametrize(
    ("format", "rows", "share"),
    [
        ("allc", ["1 5 + CGA 3 4 1", "1 9 + CCC 1 50 1", "1 20 + CAC 5 9 1", "pUC19 9 + CCC 9 9 1"], 0.02),
        ("allc", ["1 5 + CGA 3 4 1", "1 9 + CCC 1 50 1", "chrL 3 + CAT 1 60 1", "chrL 9 - CGT 0 40 1"], 0.01),
        ("allc", ["1 5 + ACGA 3 4 1", "1 9 + ACCC 1 50 1", "1 20 + GCCC 9 9 1"], 0.02),
        ("bismark_report", ["1 5 + 3 1 CG CGA", "1 9 + 1 49 CHH CCC", "1 20 + 5 4 CHH CAC"], 0.02),
    ],
)
def test_ccc_stands_in_for_a_control(format, rows, share, tmp_path):
    adata = read(tabbed(tmp_path / "a", *rows), format=format)
    assert (adata.obs["nonconversion"].item(), adata.X.tolist()) == (share, [[0.75]])
    assert list(adata.obs.get("ccc_level", [])) == [share] * ("chrL" not in rows[-1])


def test_the_other_readers_know_controls(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        rows = [("chr1", 5, 3, 1), ("phage_lambda", 5, 1, 9), ("my_long_spike", 5, 0, 10), ("plasmid_puc19c", 5, 9, 0)]
        file["CG/a"] = np.array(rows, [("chr", "S10"), ("pos", int), ("c", int), ("t", int)])
    amethyst = io.read_amethyst(tmp_path / "a.h5", controls="my_long_spike")
    assert (amethyst.n_vars, amethyst.obs["nonconversion"].item()) == (1, 0.05)

    (tmp_path / "column_header.txt").write_text("a\n")
    for chrom, calls in {"1": [0, 1], "lambda": [0, 1, -1, -1, -1]}.items():
        sparse.save_npz(tmp_path / chrom, sparse.csr_matrix(np.array(calls, np.int8)[:, None]))
    methscan = io.read_methscan(tmp_path)
    assert (methscan.n_vars, methscan.obs["nonconversion"].item()) == (1, 0.25)

    bsseq = io.read_bsseq(Path(__file__).parent / "r_objects/spiked.rds")
    assert (bsseq.var["chrom"].tolist(), bsseq.obs["nonconversion"].tolist()) == (["1", "1"], [0.02, 0.05])


def test_a_pseudobulk_weighs_its_cells_nonconversion_by_their_sites(tmp_path):
    files = [
        tabbed(tmp_path / "a", "1 5 1 1", "1 7 1 1", "1 9 1 1", "lambda 5 0 10"),
        tabbed(tmp_path / "b", "1 5 1 1", "lambda 5 4 10"),
        tabbed(tmp_path / "c", "1 5 0 1"),
        tabbed(tmp_path / "d", "1 7 0 1"),
    ]
    bulk = pp.pseudobulk(read(pd.DataFrame({"file": files, "donor": list("xxxy")})), "donor")
    np.testing.assert_allclose(bulk.obs["nonconversion"], [0.1, np.nan])
    np.testing.assert_allclose(bulk.obs["global_level"], [4 / 5, 0])
