import bioframe
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scmist._genome.coordinates import chromosome_key
from scmist.io import make_windows, read_regions
from scmist.io._gtf import read_genes_and_exons

GTF = """#!genome-build test
1\tx\tgene\t101\t500\t.\t+\t.\tgene_id "G1.2"; gene_name "Alpha"; gene_biotype "protein_coding";
1\tx\texon\t101\t200\t.\t+\t.\tgene_id "G1.2"; gene_name "Alpha";
MT\tx\texon\t1001\t1100\t.\t-\t.\tgene_id "G2";
MT\tx\texon\t1901\t2000\t.\t-\t.\tgene_id "G2";
"""


def read_text(text, tmp_path, **options):
    (tmp_path / "regions.txt").write_bytes(text.encode())
    return read_regions(tmp_path / "regions.txt", **options)


def test_gtf_gives_gene_bodies_and_strand_aware_promoters(tmp_path):
    genes = read_text(GTF, tmp_path)
    assert genes[["chrom", "start", "end"]].T.to_dict("list") == {"G1.2": ["1", 100, 500], "G2": ["MT", 1000, 2000]}
    assert genes.loc["G1.2", ["gene_symbol", "gene_type"]].tolist() == ["Alpha", "protein_coding"]
    promoters = read_text(GTF, tmp_path, feature="promoter", upstream=150, downstream=10)
    assert promoters[["start", "end"]].to_numpy().tolist() == [[0, 110], [1990, 2150]]


@pytest.mark.parametrize(
    "text",
    [
        "chr1\t10\t20\ta\t0\t+\nchr2\t5\t9\tb\t0\t-\n",
        "\ufefftrack name=x\r\nchr1\t10\t20\ta\t0\t+\r\n\r\nchr2\t5\t9\tb\t0\t-\r\n",
        "chr1 10 20 + a promoter\nchr2 5 9 - b promoter\n",
        "Name;Chrom;START;End;Strand\na;chr1;10;20;+\n;;;;\nb;chr2;5;9;-",
        "#chrom,chromStart,chromEnd,name,strand\nchr1,10,20,a,1\nchr2,5,9,b,-1\n",
        '"chr" "start" "end" "strand"\n"a" "chr1" 10 20 "+"\n"b" "chr2" 5 9 "-"\n',
        "chr\tstart\tend\tname\tstrand\n1\tchr1\t1e+01\t20\ta\t+\n2\tchr2\t5\t9\tb\t-\n",
        ",chrom,start,end,name,strand\r0,chr1,10,20,a,+\r1,chr2,5,9,b,-\r",
        "chrom,start,end,name,strand\nchr1,10,20,a,+\nchr2,5,9,b,-\nTotal,15,29,,\n",
        "name,chrom,start,end,strand\n,,(bp),(bp),\na,chr1,10,20,+\nb,chr2,5,9,-\nGrand total,,15,29,\n",
        "#bin\tname\tchrom\tstrand\ttxStart\ttxEnd\n585\ta\tchr1\t+\t10\t20\n585\tb\tchr2\t-\t5\t9\n",
    ],
)
def test_region_files_work_as_people_save_them(text, tmp_path):
    regions = read_text(text, tmp_path)[["chrom", "start", "end", "strand"]]
    assert regions.T.to_dict("list") == {"a": ["chr1", 10, 20, "+"], "b": ["chr2", 5, 9, "-"]}


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("chr1\t1\t5\nchr1\t9\t2\n", {}, "line 2: end is '2', which lies before the start"),
        ("chr1\t1\t5\nchr1\tx\t2\n", {}, "line 2: start is 'x'"),
        ("chr1\t1\t5\n", {"feature": "promoter"}, "has no strand"),
        (GTF + "1\tx\tgene\t5\n", {}, "line 6 is not a GTF row"),
        ("some words\n", {}, "holds no regions"),
        ("chr1\t\t5\nchr1\t1\t2\n", {}, "line 1: start is ''"),
        ("chr1;12.000;13.000\n", {}, "line 1: start is '12.000'"),
        (GTF + '1\tx\tgene\t5\t9\t.\t+\t.\tgene_name "Beta";\n', {}, "line 6 is a gene without a gene_id"),
        ("chr1\t1.23E+08\t1.24E+08\n", {}, "line 1: start is '1.23E"),
        ('"1" 7 3003000 3030000\n"2" 7 4003000 4030000\n', {}, "row numbers"),
    ],
)
def test_faulty_regions_are_refused_by_line(text, options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read_text(text, tmp_path, **options)


def test_rs_row_numbers_are_no_chromosome(tmp_path):
    assert read_text('"chr" "start" "end"\n"1" 7 3003000 3030000\n', tmp_path).index.tolist() == ["7:3003000-3030000"]


@pytest.mark.parametrize(
    "text",
    [
        '"","seqnames","start","end","width","strand"\n"G","chr1",1001,2000,1000,"+"\n',
        "seqnames\tstart\tend\twidth\tstrand\nG\tchr1\t1001\t2000\t1000\t+\n",
        "name,chrom,start,end,width,strand\nG,chr1,1000,2000,1000,+\n",
        "Gene stable ID,Chromosome/scaffold name,Gene start (bp),Gene end (bp),Strand\nG,1,1001,2000,1\n",
        "GeneID\tChr\tStart\tEnd\tStrand\nG\tchr1\t1001\t2000\t+\n",
        "ensembl_gene_id chromosome_name start_position end_position strand\nG 1 1001 2000 1\n",
    ],
)
def test_a_table_that_shows_it_counts_from_one_is_shifted_once(text, tmp_path):
    regions = read_text(text, tmp_path)
    assert regions[["start", "end", "strand"]].T.to_dict("list") == {"G": [1000, 2000, "+"]}
    pd.testing.assert_frame_equal(read_regions(regions), regions)


@pytest.mark.parametrize("form", ["xlsx", "cp1252", "utf-16", "utf-8"])
def test_regions_from_excel(form, tmp_path):
    table = pd.DataFrame({"chrom": [1, "X"], "start": 123_456_789, "end": 123_457_000, "name": ["Région 5’", "µ"]})
    path = tmp_path / f"regions.{form}"
    table.to_excel(path, index=False, startrow=2) if form == "xlsx" else table.to_csv(path, sep="\t", encoding=form)
    expected = {"Région 5’": ["1", 123_456_789, 123_457_000], "µ": ["X", 123_456_789, 123_457_000]}
    assert read_regions(path).T.to_dict("list") == expected


@pytest.mark.parametrize(
    ("fourth", "names"),
    [("0.081 0.081", None), ("12 870", None), ("0,08 0,5", None), ("1e-05 NA", None), ("7157 672", ["7157", "672"])],
)
def test_a_score_is_no_name(fourth, names, tmp_path):
    regions = read_text("1 0 5 {}\n1 7 9 {}\n".format(*fourth.split()), tmp_path)
    assert regions.index.tolist() == (names or ["1:0-5", "1:7-9"])


@pytest.mark.parametrize(
    ("second", "transcript", "ends"),
    [(150_000_000, "T", [1100, 150_000_100]), (900_000, "T", [900_100]), (900_000, "T_dup1", [1100, 900_100])],
)
def test_copies_of_a_gene_that_share_an_id_stay_apart(second, transcript, ends, tmp_path):
    row = '1\tx\texon\t{}\t{}\t.\t+\t.\tgene_id "G"; transcript_id "{}";\n'
    text = row.format(1000, 1100, "T") + row.format(second, second + 100, transcript)
    assert read_text(text, tmp_path)["end"].tolist() == ends


@pytest.mark.parametrize(
    "attributes", ["ID=gene-AAA;Dbxref=GeneID:1;Name=A%2C1", "ID=AAA;Name=A%2C1", "ID=gene:AAA;Name=A%2C1;gene_id=AAA"]
)
def test_gff3_gives_genes_and_exons(attributes, tmp_path):
    rows = [
        "region 1 9000 . + . ID=1:1..9000;Name=1",
        f"gene 101 500 . - . {attributes}",
        "mRNA 101 500 . - . ID=rna-1;Parent=gene-AAA;Name=NM_1",
        *["exon 101 200 . - . Parent=rna-1"] * 2,
        "pseudogene 701 800 . + . ID=BBB",
    ]
    text = "".join(f"1 x {row}\n" for row in rows).replace(" ", "\t")
    genes = read_text(f"##gff-version 3\n{text}##FASTA\n>1\nACGT\n", tmp_path)
    assert genes[["start", "end", "strand"]].T.to_dict("list") == {"AAA": [100, 500, "-"], "BBB": [700, 800, "+"]}
    assert genes.loc["AAA", "gene_symbol"] == "A,1"
    exons = read_genes_and_exons(tmp_path / "regions.txt")[1]
    assert exons.drop_duplicates().to_numpy().tolist() == [["1", 101, 200, "-"]]


def test_row_names_that_are_ids_are_kept(tmp_path):
    assert read_text(",chr,start,end\n7157,1,0,5\n672,1,7,9\n", tmp_path).index.tolist() == ["7157", "672"]


def test_a_gtf_may_end_its_lines_with_cr(tmp_path):
    pd.testing.assert_frame_equal(read_text(GTF.replace("\n", "\r"), tmp_path), read_text(GTF, tmp_path))


def test_refseqs_accessions_match_chromosomes():
    accessions = ["NC_000001.11", "NC_000023.10", "NC_000085.7", "NC_000087.8", "NC_012920.1"]
    assert list(map(chromosome_key, accessions)) == ["1", "X", "19", "Y", "MT"]


def test_coordinates_may_be_grouped_as_in_a_genome_browser(tmp_path):
    assert read_text("chr1\t1,200,000\t1,200,500\n", tmp_path).index.tolist() == ["chr1:1200000-1200500"]


@pytest.mark.parametrize("length", ["250.000", "n/a", ""])
def test_a_faulty_first_length_is_no_header(length, tmp_path):
    (tmp_path / "sizes").write_text(f"name\tlength\nchr1\t{length}\nchr2\t90\n")
    with pytest.raises(ValueError, match="the length of 'chr1'"):
        make_windows(tmp_path / "sizes")


def test_a_frame_is_not_changed_and_gets_unique_names():
    frame = pd.DataFrame({"chrom": [1, 1], "start": 5, "end": 9})
    assert read_regions(frame, one_based=True).index.tolist() == ["1:4-9", "1:4-9-1"]
    assert frame["start"].tolist() == [5, 5]


@given(st.lists(st.integers(1, 500), min_size=1, max_size=4), st.integers(1, 200))
def test_windows_equal_bioframes(lengths, size):
    sizes = pd.Series(lengths).rename("chr{}".format)
    np.testing.assert_array_equal(make_windows(sizes, size), bioframe.binnify(sizes, size))


def test_windows_slide_come_from_a_file_and_have_a_limit(tmp_path):
    (tmp_path / "genome.fai").write_text("chr1\t25\t6\t60\t61\n")
    assert make_windows(tmp_path / "genome.fai", 20, step=10)["end"].tolist() == [20, 25, 25]
    with pytest.raises(ValueError, match="past the limit"):
        make_windows({"1": 10**9}, 1)


@pytest.mark.parametrize(
    "text",
    [
        'Chr,Start (bp),End (bp)\nchr1,"1,107",1200\nchr2,7,9\n',
        "chr1:1107-1200\nchr2:7-9\n",
        "My regions\n\nchr1:1,107–1,200\n# second\nchr2:7..9\n",
        "score,Region\n0.5,chr1:1107-1200\n0.7,chr2:7-9\n",
    ],
)
def test_regions_that_people_write_both_ways_need_one_based(text, tmp_path):
    with pytest.raises(ValueError, match="does not show how it counts"):
        read_text(text, tmp_path)
    assert read_text(text, tmp_path, one_based=True).index.tolist() == ["chr1:1106-1200", "chr2:6-9"]
    assert read_text(text, tmp_path, one_based=False)["start"].tolist() == [1107, 7]


@pytest.mark.parametrize(
    "text",
    [
        "chr,start,end,strand\nchr1,1,1000,*\nchr1,1001,2000,*\n",
        "chr1,1,1000\nchr1,1001,2000\n",
        "chr1:1-1000\nchr1:1001-2000\n",
        "chr1:0-1000\nchr1:1000-2000\n",
        "Chr\tStart (1-based)\tEnd (1-based)\nchr1\t1\t1000\nchr1\t1001\t2000\n",
    ],
)
def test_tiles_show_how_they_count(text, tmp_path):
    assert read_text(text, tmp_path).index.tolist() == ["chr1:0-1000", "chr1:1000-2000"]


def test_tiles_are_not_shifted_against_the_users_word_or_in_bed(tmp_path):
    (tmp_path / "a.bed").write_text("chr1\t1\t1000\nchr1\t1001\t2000\n")
    assert read_regions(read_regions(tmp_path / "a.bed"))["start"].tolist() == [1, 1001]
