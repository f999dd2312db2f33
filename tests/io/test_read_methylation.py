import gzip
import resource
import struct
import zlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import scmist
from scmist.io import read_methylation

# A row for the cytosine at 1-based p, with m of n reads methylated, as each tool writes it.
ROWS = {
    "bismark": "{c} {p} {p} {percent} {m} {u}",
    "bismark_report": "{c} {p} {strand} {m} {u} CG CGA",
    "methyldackel": "{c} {s} {p} {percent:.0f} {m} {u}",
    "allc": "{c} {p} {strand} CGA {m} {n} 1",
    "scnmt": "{c} {p} {m} {u} {call}",
    "biscuit": "{c} {s} {p} {fraction:.3f} {n}",
    "bedmethyl": "{c} {s} {p} m {n} {strand} {s} {p} 255,0,0 {n} {percent:.2f} {m} {u} 0 0 0 0 0",
    "methylkit": "{c}.{p} {c} {p} {side} {n} {percent:.2f} 1.00",
    "cgmap": "{c} {base} {p} CG CG {fraction:.2f} {m} {n}",
    "dss": "{c} {p} {n} {m}",
    "encode": "{c} {s} {p} . {n} {strand} {s} {p} 0,255,0 {n} {percent:.0f}",
    "pb_cpg_tools": "{c} {s} {p} 41.7 Total {n} {m} {u} {percent:.1f}",
    "scalemethyl": "{c} {s} {fraction:.2f} {m} {u}",
    "scalemethyl_allc": "{c} {s} {strand} CG {m} {n} 1",
    "total,_,chrom,start,unmethylated": "{n} x {c} {s} {u}",
}
HEADERS = {
    "scnmt": "chr pos met_reads nonmet_reads rate",
    "methylkit": "chrBase chr base strand coverage freqC freqT",
    "dss": "chr pos N X",
}


def write(path, format, *sites):
    lines = [HEADERS[format]] if format in HEADERS else []
    for c, p, m, n, *minus in sites:
        strands = dict(zip(("strand", "side", "base"), "-RG" if minus else "+FC", strict=True))
        numbers = {"s": p - 1, "u": n - m, "percent": 100 * m / n, "fraction": m / n, "call": int(2 * m > n)}
        lines.append(ROWS[format].format(c=c, p=p, m=m, n=n, **numbers, **strands))
    path.write_text("".join(line.replace(" ", "\t") + "\n" for line in lines))
    return path


def regions(*rows):
    return pd.DataFrame(rows, columns=["chrom", "start", "end"])


def counts(adata):
    layers = (adata.layers[name] for name in ("methylated", "total"))
    return [(layer.toarray() if sparse.issparse(layer) else layer).tolist() for layer in layers]


def bgzip(data):
    deflated = zlib.compress(data, wbits=-15)
    header = b"\x1f\x8b\x08\x04\0\0\0\0\0\xff\x06\0BC\x02\0" + struct.pack("<H", len(deflated) + 25)
    return header + deflated + struct.pack("<II", zlib.crc32(data), len(data))


@pytest.mark.parametrize("format", ROWS)
def test_every_format_gives_the_same_site_and_the_same_edges(format, tmp_path):
    one = read_methylation(write(tmp_path / "one", format, ("chr1", 100, 3, 10)), format=format)
    assert counts(one) == [[[3]], [[10]]]
    assert one.var.to_numpy().tolist() == [["chr1", 99, 100]]
    assert one.obs[["n_sites", "global_level"]].to_numpy().tolist() == [[1, 0.3]]

    file = write(tmp_path / "edges", format, *(("chr1", p, 1, 2**i) for i, p in enumerate([100, 201, 300, 401])))
    both = regions(("chr1", 100, 200), ("chr1", 200, 300), ("chr1", 300, 400))
    assert counts(read_methylation(file, format=format, regions=both)) == [[[0, 2, 0]], [[0, 2 + 4, 0]]]


chromosomes = st.sampled_from(["chr1", "chr2", "chr10", "chrX"])


@given(
    st.lists(st.tuples(chromosomes, st.integers(1, 60), st.integers(0, 4), st.integers(4, 9)), min_size=1, max_size=40),
    st.lists(st.tuples(chromosomes, st.integers(0, 60), st.integers(1, 40)), max_size=10),
    st.booleans(),
)
def test_any_order_and_overlap_equals_a_brute_force_count(tmp_path_factory, sites, spans, as_sparse):
    spans = [(chrom, start, start + width) for chrom, start, width in [*spans, (sites[0][0], 0, 30)]]
    file = write(tmp_path_factory.mktemp("cell") / "a.cov", "bismark", *sites)
    adata = read_methylation(file, format="bismark", regions=regions(*spans), sparse=as_sparse)
    expected = [[[sum(s[i] for s in sites if s[0] == c and a < s[1] <= b) for c, a, b in spans]] for i in (2, 3)]
    assert counts(adata) == expected


def test_chromosomes_match_across_spellings_or_are_refused(tmp_path, caplog):
    caplog.set_level("INFO", "scmist")
    file = write(tmp_path / "a", "bismark", ("1", 5, 1, 1), ("X", 5, 1, 2), ("MT", 5, 1, 3))
    adata = read_methylation(file, format="bismark", regions=regions(("chrM", 0, 9), ("chr1", 0, 9), ("chrX", 0, 9)))
    assert counts(adata)[1] == [[3, 1, 2]]
    assert "MT = chrM" in caplog.text
    with pytest.raises(ValueError, match="share no chromosome"):
        read_methylation(file, format="bismark", regions=regions(("NC_000001", 0, 9)))
    read_methylation(file, format="bismark", regions=regions(("chr1", 50, 90)))
    assert "No site lies in any region" in caplog.text


def test_packing_and_line_ends_change_nothing_and_truncation_fails_by_name(tmp_path):
    text = write(tmp_path / "plain", "bismark", *(("1", p, p % 5, 7) for p in range(1, 3000))).read_bytes()
    blocks = bgzip(text[: text.index(b"\n", 9000) + 1]), bgzip(text[text.index(b"\n", 9000) + 1 :]), bgzip(b"")
    copies = {"gzip": gzip.compress(text), "bgzip": b"".join(blocks), "crlf": text.replace(b"\n", b"\r\n")}
    copies["cr"] = text.replace(b"\n", b"\r")
    for name, data in copies.items():
        (tmp_path / name).write_bytes(data)
    methylated = counts(read_methylation(tmp_path / "*", format="bismark"))[0]
    assert methylated == [[p % 5 for p in range(1, 3000)]] * 5
    for cut in (copies["gzip"][:-900], copies["gzip"][:-4], blocks[0], text[:-3]):
        (tmp_path / "cut").write_bytes(cut)
        with pytest.raises(ValueError, match=r"cut (is truncated|does not fit)"):
            read_methylation(tmp_path / "*", format="bismark")


def test_an_empty_file_is_a_named_cell_without_coverage(tmp_path, caplog):
    files = [write(tmp_path / "full", "bismark", ("1", 5, 1, 2)), write(tmp_path / "hollow", "bismark")]
    adata = read_methylation(files, format="bismark")
    assert counts(adata)[1] == [[2], [0]]
    assert np.isnan(adata.X[1, 0])
    assert "hollow" in caplog.text


@pytest.mark.parametrize("format", ["bismark_report", "allc", "bedmethyl", "methylkit", "cgmap", "encode"])
def test_the_strands_of_a_cpg_are_one_site(format, tmp_path):
    files = [write(tmp_path / "a", format, ("1", 100, 1, 2)), write(tmp_path / "b", format, ("1", 101, 3, 4, "minus"))]
    merged = read_methylation(files, format=format)
    assert (counts(merged), merged.var["start"].tolist()) == ([[[1], [3]], [[2], [4]]], [99])
    assert read_methylation(files, format=format, merge_strands=False).n_vars == 2


@pytest.mark.parametrize(
    ("context", "starts"),
    [("HCG", [9, 19]), ("WCG", [9]), ("GCH", [39]), ("CG", [9, 19, 29]), ("CH", [39, 49, 50]), ("CHG", [49])],
)
def test_contexts_are_selected_and_only_cpgs_are_merged(context, starts, tmp_path):
    rows = ["10 + ACGT", "11 - TCGA", "20 + CCGT", "30 + GCGT", "40 + GCAT", "50 + ACAG", "51 - TCTT"]
    (tmp_path / "a").write_text("".join(f"1 {row} 1 1 1\n" for row in rows).replace(" ", "\t"))
    assert read_methylation(tmp_path / "a", format="allc", context=context).var["start"].tolist() == starts


def test_uncovered_rows_and_other_modifications_are_dropped(tmp_path):
    (tmp_path / "report").write_text("1\t5\t+\t0\t0\tCG\tCGA\n1\t9\t+\t1\t1\tCG\tCGA\n1\t12\t+\t4\t4\tCHH\tCAA\n")
    assert counts(read_methylation(tmp_path / "report", format="bismark_report")) == [[[1]], [[2]]]
    row = "1\t4\t5\t{}\t9\t+\t4\t5\t0,0,0\t9 0.0 {} 2 0 0 0 0 0\n"
    (tmp_path / "modkit").write_text(row.format("h", 1) + row.format("m", 6))
    assert counts(read_methylation(tmp_path / "modkit", format="bedmethyl")) == [[[6]], [[9]]]


def test_sites_can_be_counted_once_each(tmp_path):
    file = write(tmp_path / "a", "bismark", ("1", 1, 9, 10), ("1", 3, 1, 10), ("1", 5, 1, 2), ("1", 7, 2, 2))
    assert counts(read_methylation(file, format="bismark", regions=regions(("1", 0, 9)), count="sites")) == [
        [[2]],
        [[3]],
    ]


def test_many_files_need_few_handles_and_give_sparse_sites(tmp_path):
    files = [write(tmp_path / f"{i}.cov", "bismark", ("1", i + 1, 1, 2)) for i in range(400)]
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        adata = read_methylation(files, format="bismark")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert adata.X is None
    np.testing.assert_array_equal(adata.layers["total"].toarray(), 2 * np.eye(400))


@pytest.mark.parametrize(
    ("format", "text", "message"),
    [
        ("bismark", "1 5 5 50 1 1\n1 9 9 50 x 1\n", "line 2, methylated is not a whole number"),
        ("bismark", "1 5 5 50 1 1\n1 9 9 50 1\n", "line 2, the number of columns"),
        ("bismark", "1 5 5 90 1 9\n", "the level disagrees with the counts"),
        ("bismark", "1 4 5 50\n", "bedGraph holds no counts"),
        ("bismark", "1 100 900 50 1 1\n", "regions, and not sites"),
        ("methyldackel", "1 5 5 50 1 1\n", "seems to count from 1"),
        ("allc", "1 5 + CGA 3 2 1\n", "more reads are methylated"),
        ("allc", "1 5 + 3 2 CG CGA\n", "the context is not|not a whole number"),
        ("dss", "1 5 9 3\n", "lacks the header"),
    ],
)
def test_a_malformed_file_fails_with_its_name_and_the_cause(format, text, message, tmp_path):
    (tmp_path / "bad.txt").write_text(text.replace(" ", "\t"))
    with pytest.raises(ValueError, match=rf"bad\.txt.*({message})"):
        read_methylation(tmp_path / "bad.txt", format=format)


def tabbed(path, *rows):
    path.write_text("".join(row.replace(" ", "\t") + "\n" for row in rows))
    return path


def modkit(path, *sites):
    rows = (
        f"1 {s} {s + 1} {code} {n} {strand} {s} {s + 1} 0,0,0 {n} 0 {m} 0 0 0 0 0 0" for s, strand, code, m, n in sites
    )
    return tabbed(path, *rows)


@pytest.mark.parametrize("strands", ["++", "--", ".."])
def test_modkit_without_a_motif_is_refused_if_it_holds_more_than_cpgs(strands, tmp_path):
    file = modkit(tmp_path / "a", (10, strands[0], "m", 0, 10), (11, strands[1], "m", 9, 10))
    with pytest.raises(ValueError, match="--cpg"):
        read_methylation(file, format="bedmethyl")
    cgcg = modkit(tmp_path / "b", *((10 + i, "+-"[i % 2], "m", 1, 2) for i in range(4)))
    assert counts(read_methylation(cgcg, format="bedmethyl")) == [[[2, 2]], [[4, 4]]]


@pytest.mark.parametrize(
    ("context", "starts"), [("CG", [40]), ("CH", [10, 20, 30]), ("CHH", [10, 20]), ("GCH", [30]), ("HCG", [40])]
)
def test_a_cytosine_counts_once_in_every_context_that_one_of_its_motifs_implies(context, starts, tmp_path):
    motifs = [(10, "CH,0"), (10, "CHH,0"), (20, "CAC,0"), (30, "GCWG,1"), (40, "CG,0"), (40, "CCGG,1"), (50, "CN,0")]
    file = modkit(tmp_path / "a", *((start, "+", f"m,{motif}", 2, 10) for start, motif in motifs))
    adata = read_methylation(file, format="bedmethyl", context=context)
    assert adata.var["start"].tolist() == starts
    assert counts(adata) == [[[2] * len(starts)], [[10] * len(starts)]]


def test_5hmc_is_read_from_modkit_alone(tmp_path):
    file = modkit(
        tmp_path / "a", (10, "+", "h", 1, 9), (10, "+", "m", 6, 9), (11, "-", "h", 2, 5), (11, "-", "m", 3, 5)
    )
    adata = read_methylation(file, format="bedmethyl", modification="5hmC")
    assert (counts(adata), adata.uns) == (
        [[[3]], [[14]]],
        {"context": "CG", "modification": "5hmC", "count": "reads", "strands": "merged"},
    )
    with pytest.raises(ValueError, match="does not tell 5hmC"):
        read_methylation(file, format="bismark", modification="5hmC")


@pytest.mark.parametrize(
    ("name", "first_line", "held", "asked"),
    [
        ("a", 'track type="bedGraph" description="a CHH methylation levels"', "CHH", "CG"),
        ("a", 'track type="bedGraph" description="a merged CHG methylation levels"', "CHG", "CHH"),
        ("a", 'track type="bedGraph" description="CHH_mutant CpG methylation levels"', "CG", "CH"),
        ("a_CHG.bedGraph", "", "CHG", "CG"),
    ],
)
def test_a_file_that_names_another_context_is_refused(name, first_line, held, asked, tmp_path):
    (tmp_path / name).write_text(f"{first_line}\n1\t4\t5\t50\t1\t1\n")
    with pytest.raises(ValueError, match=f"Pass context='{held}'"):
        read_methylation(tmp_path / name, format="methyldackel", context=asked)
    assert read_methylation(tmp_path / name, format="methyldackel", context=held).uns["context"] == held


@pytest.mark.parametrize(
    ("name", "rows", "format", "right"),
    [
        ("x.bismark.zero.cov", ["1 99 100 50 1 1"], "bismark", "methyldackel"),
        ("renamed.cov", ["1 99 100 50 1 1", "1 100 101 50 1 1"], "bismark", "methyldackel"),
        ("ACGTACGT+TTGGCCAA+GATCGATC.allc.tsv", ["1 99 + CG 1 2 1"], "allc", "scalemethyl_allc"),
    ],
)
def test_files_that_count_from_zero_are_not_taken_to_count_from_one(name, rows, format, right, tmp_path):
    with pytest.raises(ValueError, match=f"Pass format='{right}'"):
        read_methylation(tabbed(tmp_path / name, *rows), format=format)
    assert read_methylation(tmp_path / name, format=right).var["start"].iloc[0] == 99


def test_strands_that_are_not_recorded_cannot_be_merged(tmp_path):
    file = write(tmp_path / "a", "bismark", ("1", 100, 3, 5), ("1", 101, 2, 3))
    with pytest.raises(ValueError, match="--merge_CpG"):
        read_methylation(file, format="bismark", merge_strands=True)


@pytest.mark.parametrize(
    ("format", "rows"),
    [
        (
            "bismark_report",
            ["1 1 + 0 1 CHH CAA CAAT CAATT ", "1 5 + 3 7 CG CGA CGAT CGATT TTCGAT", "1 9 + 0 0 CG CGA   "],
        ),
        ("encode", ["track name=x", '1 4 5 "s" 7 + 4 5 0,0,0 10 30 CG CG 99']),
        ("pb_cpg_tools", ["##pileup-mode=count", "#chrom begin end", "1 4 5 30.0 Total 10 3 7 0.9 0.1"]),
        ("dss", ['"chr" "pos" "N" "X"', '"1" "1" 5 10 3']),
        ("dss", ['"" "chr" "pos" "N" "X"', '"1" "1" 5 10 3']),
    ],
)
def test_further_columns_change_nothing(format, rows, tmp_path):
    adata = read_methylation(tabbed(tmp_path / "a", *rows), format=format)
    assert (counts(adata), adata.var_names.tolist()) == ([[[3]], [[10]]], ["1:4-5"])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("features", [None, regions(("1", 0, 20), ("1", 20, 99))])
def test_several_contexts_give_a_mudata_equal_to_one_read_each(features, tmp_path):
    files = [
        tabbed(tmp_path / "a", "1 10 + CGA 1 2 1", "1 11 - CGT 2 3 1", "1 30 + CAA 0 4 1", "1 31 - CTG 1 4 1"),
        tabbed(tmp_path / "b", "1 12 + CCA 1 5 1", "1 50 - CGT 2 2 1"),
    ]
    sheet = pd.DataFrame({"file": files, "age": [1.5, 2.5]})
    mdata = read_methylation(sheet, format="allc", regions=features, context=["CG", "CH"])
    assert mdata.obs["age"].tolist() == [1.5, 2.5]
    for context, total in (("CG", 7), ("CH", 13)):
        alone = read_methylation(sheet, format="allc", regions=features, context=context)
        assert (counts(mdata[context]), mdata[context].layers["total"].sum()) == (counts(alone), total)
        assert mdata[context].obs.equals(alone.obs)
        assert mdata[context].uns["context"] == context
    with pytest.raises(ValueError, match="records no context"):
        read_methylation(write(tmp_path / "c", "bismark", ("1", 5, 1, 2)), format="bismark", context=["CG", "CH"])


def test_dnmtools_contexts_are_counted_and_others_reported(tmp_path, caplog):
    rows = [f"1 {10 * i} + {context} 0.5 2" for i, context in enumerate(["CpG", "CXG", "CCG", "CHH", "CpGx", "CZZ"])]
    file, layout = tabbed(tmp_path / "a", *rows), "chrom,start,strand,context,fraction,total"
    for context, starts in {"CG": [0, 40], "CHG": [10, 20], "CH": [10, 20, 30]}.items():
        assert read_methylation(file, format=layout, context=context).var["start"].tolist() == starts
    assert "'CZZ', is not understood" in caplog.text


@pytest.mark.parametrize("format", ["bismark_report", "allc", "bedmethyl", "methylkit", "cgmap", "encode"])
def test_sites_that_are_not_merged_keep_their_strand(format, tmp_path):
    files = [
        write(tmp_path / "a", format, ("2", 7, 1, 1), ("1", 101, 3, 4, "minus")),
        write(tmp_path / "b", format, ("1", 100, 1, 2)),
    ]
    assert read_methylation(files, format=format, merge_strands=False).var["strand"].tolist() == ["+", "-", "+"]
    assert "strand" not in read_methylation(files, format=format).var


@pytest.mark.parametrize("last_columns", ["", " CG CG 99"])
@pytest.mark.parametrize("rule", [lambda m, n: int(100 * (m / n)), lambda m, n: round(100 * m / n)])
def test_encodes_percents_give_whole_counts_whether_cut_or_rounded(rule, last_columns, tmp_path):
    pairs = [(m, n) for n in (3, 50, 53, 99, 300) for m in range(n + 1)]
    rows = (f"1 {9 * i} {9 * i + 1} . 0 + 0 0 0,0,0 {n} {rule(m, n)}{last_columns}" for i, (m, n) in enumerate(pairs))
    truth, total = np.array(pairs).T
    error = read_methylation(tabbed(tmp_path / "a", *rows), format="encode").layers["methylated"][0] - truth
    assert not error[total < 100].any()
    assert abs(error[total > 100].mean()) < 0.05


def test_a_name_may_hold_a_space(tmp_path):
    (tmp_path / "a").write_text('chr1\t4\t5\t"ENCBS 1"\t53\t+\t4\t5\t0,0,0\t53\t16\tCG\tCG\t9\n' + "\n# end\n")
    assert counts(read_methylation(tmp_path / "a", format="encode")) == [[[9]], [[53]]]


@pytest.mark.parametrize(("name", "row"), [("a_CpG.head.bedGraph", "1 99 100 50 1 1"), ("a.txt", "1 99 100 66 2 1")])
def test_methyldackel_without_a_track_line_is_not_bismark(name, row, tmp_path):
    with pytest.raises(ValueError, match="Pass format='methyldackel'"):
        read_methylation(tabbed(tmp_path / name, row), format="bismark")
    assert read_methylation(tabbed(tmp_path / "merged.cov", "1 99 100 66.67 2 1"), format="bismark").n_vars == 1


@pytest.mark.parametrize(
    "rows",
    [
        ["chr pos N X", "1 5 10 3", "Total 5 10 3"],
        ["chr pos N X", "1 5 10 3", "TOTAL:  10 3"],
        ["chr pos N X  ", "1 5 10 3  "],
        ["chr pos N X ", "1 5 10 3"],
    ],
)
def test_a_total_row_and_trailing_tabs_change_nothing(rows, tmp_path):
    assert counts(read_methylation(tabbed(tmp_path / "a", *rows), format="dss")) == [[[3]], [[10]]]


def test_sites_in_a_workbook_are_refused_as_such(tmp_path):
    pd.DataFrame({"chr": ["1"], "pos": 5, "N": 10, "X": 3}).to_excel(tmp_path / "a.xlsx", index=False)
    with pytest.raises(ValueError, match="is an Excel workbook"):
        read_methylation(tmp_path / "a.xlsx", format="dss")


@pytest.mark.parametrize("gap", ["NA", "#N/A", "#DIV/0!"])
def test_chromosomes_that_a_spreadsheet_took_for_numbers_are_restored_and_gaps_refused(gap, tmp_path):
    rows = ["Run 3 of May", "by hand", "chr pos N X", "7.0 5 2 1", "1.1E+01 5 2 1"]
    assert read_methylation(tabbed(tmp_path / "a", *rows), format="dss").var["chrom"].tolist() == ["7", "11"]
    with pytest.raises(ValueError, match=f"whose chromosome is '{gap}'"):
        read_methylation(tabbed(tmp_path / "a", *rows, f"{gap} 9 2 1"), format="dss")


def test_a_total_is_no_chromosome_in_any_column(tmp_path):
    (tmp_path / "a.csv").write_text("X,N,pos,chr\n3,4,10,1\n1,4,20,1\n4,8,30,Total\n")
    assert list(scmist.io.read_methylation([tmp_path / "a.csv"], format="dss").var_names) == ["1:9-10", "1:19-20"]


def test_outputs_may_start_at_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    (tmp_path / "a.cov").write_text("1\t5\t5\t50\t1\t1\n")
    windows = scmist.io.make_windows({"1": 10}, 10)
    scmist.io.read_methylation(["a.cov"], format="bismark", regions=windows, store="~/a.zarr")
    joined = scmist.concat([scmist.io.read_store("~/a.zarr")], store="~/b.zarr")
    assert np.asarray(joined.X).tolist() == [[0.5]]
    scmist.io.write_tracks(joined, "~/tracks")
    scmist.io.write_bed(windows, "~/a.bed")
    assert {path.name for path in (tmp_path / "home").glob("[!.]*")} == {"a.zarr", "b.zarr", "tracks", "a.bed"}
