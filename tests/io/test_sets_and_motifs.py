import gzip
import itertools
import struct

import bioframe
import numpy as np
import pandas as pd
import pytest
from Bio.motifs.matrix import PositionSpecificScoringMatrix
from hypothesis import given
from hypothesis import strategies as st
from simulators import biology

import scmist
from scmist._core.runner import Runner
from scmist._genome import motifs as scanning
from scmist._genome.annotation import overlap_matrix
from scmist._genome.sites import refuse_other_build
from scmist.io import _region_tables, find_motifs
from scmist.io._gene_sets import read_gene_sets
from scmist.io._motifs import read_motifs
from scmist.io._region_sets import read_region_sets

COUNTS = np.array([[9, 0, 1], [1, 0, 2], [0, 10, 3], [0, 0, 4]])
MEME = "MEME version 4\n\nMOTIF MA1 Sox2\nletter-probability matrix: w= 3\n .9 .1 0 0\n0 0 1 0\n0.1\t0.2\t0.3\t0.4"
INTERVALS = st.lists(st.tuples(st.sampled_from(["1", "chr1", "X"]), st.integers(0, 60), st.integers(1, 40)), min_size=1)


def bed(path, names, **options):
    start = 37 * np.arange(len(names))
    table = pd.DataFrame({"chrom": "chr1", "start": start, "end": start + 20, "name": names})
    table.assign(**options).to_csv(path, sep="\t", header=False, index=False)
    return path


@pytest.mark.parametrize(
    ("names", "groupby", "sizes"),
    [
        (["L2/3", "Enh", "L2/3"], None, {"L2/3": 2, "Enh": 1}),
        ([7, 12, 7], None, {"7": 2, "12": 1}),
        (["peak1", "peak2", "peak3"], None, {"ctcf": 3}),
        ([".", ".", "."], None, {"ctcf": 3}),
        ([0.5, 0.5, 0.25], None, {"ctcf": 3}),
        (["a", "b", "."], "name", {"a": 1, "b": 1}),
    ],
)
def test_sets_are_shared_names_or_else_the_file(tmp_path, names, groupby, sizes):
    path = bed(tmp_path / "ctcf.bed.gz", names)
    assert read_region_sets(path, groupby)["name"].value_counts().to_dict() == sizes


def test_several_files_and_regions_that_were_read_keep_their_sets(tmp_path):
    peaks, states = bed(tmp_path / "ctcf.bed", ["p1", "p2"]), bed(tmp_path / "esc.bed", ["Enh", "Tss", "Enh"])
    assert list(read_region_sets([peaks, states], None)["name"].unique()) == ["ctcf", "esc: Enh", "esc: Tss"]
    assert list(read_region_sets({"a": peaks, "b": states}, None)["name"]) == list("aabbb")
    assert list(read_region_sets(scmist.io.read_regions(states), None)["name"]) == ["Enh", "Tss", "Enh"]


@pytest.mark.parametrize("names", [["Enh", "Tss", "."], [3, 1, 2], ["a b", "0.5", " c"]])
def test_a_large_bed_file_reads_as_a_small_one(tmp_path, monkeypatch, names):
    path = bed(tmp_path / "states.bed", names * 4, score=0, strand=["+", "-"] * 6, thick=1)
    careful = scmist.io.read_regions(path)
    monkeypatch.setattr(_region_tables, "LARGE_BYTES", 0)
    assert (_region_tables._read_plain_bed(path) is None) == (" c" in names)
    pd.testing.assert_frame_equal(scmist.io.read_regions(path), careful)


@given(regions=INTERVALS, features=INTERVALS)
def test_overlaps_are_those_of_bioframe(regions, features):
    tables = [
        pd.DataFrame([(c, s, s + w) for c, s, w in rows], columns=["chrom", "start", "end"])
        for rows in (regions, features)
    ]
    owner = np.arange(len(regions)) % 3
    pairs = bioframe.overlap(*(t.replace("chr1", "1") for t in tables), how="inner", return_index=True)
    expected = {(owner[r], f) for r, f in zip(pairs["index"], pairs["index_"], strict=True)}
    assert sorted(zip(*overlap_matrix(*tables, owner, 3).nonzero(), strict=True)) == sorted(expected)


def test_regions_that_run_a_little_past_several_chromosomes_are_of_another_build():
    def spread(length, step):
        start = np.arange(0, length, step)
        return pd.DataFrame({"chrom": np.repeat(list("1234"), len(start)), "start": np.tile(start, 4)}).eval(
            "end = start + 1"
        )

    sites = spread(50_000_000, 20_000)
    for length in (50_100_000, 200_000_000):  # Ends without sites, and data of a part of the genome.
        refuse_other_build(sites, spread(length, 100_000), "the regions")
    with pytest.raises(ValueError, match=r"past the end of the data on 4 chromosomes.*another genome build"):
        refuse_other_build(sites, spread(51_500_000, 100_000), "the regions")


def test_every_form_of_gene_sets_gives_the_same_pairs(tmp_path):
    table = pd.DataFrame({"source": ["A, b", "A, b", "C"], "target": ["Sox2", "Pax6", "Sox2"], "weight": 1.0})
    (tmp_path / "sets.gmt").write_text("A, b\t\tSox2\tPax6\t\r\n\r\nC\tabout C\tSox2\t\t")
    table.to_csv(tmp_path / "net.csv")
    for source in (table, tmp_path / "sets.gmt", [tmp_path / "net.csv"], {"A, b": ("Sox2", "Pax6"), "C": "Sox2"}):
        assert read_gene_sets(source).to_numpy().tolist() == table[["source", "target"]].to_numpy().tolist()
    table.to_csv(tmp_path / "bare.tsv", sep="\t", header=False, index=False)
    with pytest.raises(ValueError, match="not a GMT file"):
        read_gene_sets(tmp_path / "bare.tsv")


@pytest.mark.parametrize(
    "text",
    [
        MEME,
        MEME.replace("\n", "\r\n") + "\r\nURL x\r\n",
        ">MA1\tSox2\nA [ 9 0 1 ]\nC [1.00 0 2]\nT [0 0 4]\nG [0 10 3]\n",
        ">MA1 Sox2\n9 0 1\n1 0 2\n0 10 3\n0 0 4\n\n",
    ],
)
def test_motif_files_give_their_shares(tmp_path, text):
    (tmp_path / "motifs").write_text(text)
    ((name, matrix),) = read_motifs(tmp_path / "motifs")
    assert name == "MA1 Sox2"
    np.testing.assert_allclose(matrix / matrix.sum(axis=0), COUNTS / 10)


@pytest.mark.parametrize(
    ("text", "message"),
    [(MEME[:-16], "line 3.*w rows"), (">a\n1 2\n1 2\n1 2\n1", "four rows"), ("chr1\t1\t2\n", "no motif")],
)
def test_broken_motif_files_are_refused(tmp_path, text, message):
    (tmp_path / "motifs").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_motifs(tmp_path / "motifs")


def test_motifs_of_jaspar_are_named_and_the_right_way_round():
    from pyjaspar import jaspardb

    ((name, matrix),) = read_motifs([jaspardb().fetch_motif_by_id("MA0004.1")])
    assert (name, "".join("ACGT"[i] for i in matrix.argmax(axis=0))) == ("MA0004.1 Arnt", "CACGTG")


def write_two_bit(name, text, path):
    """Write one chromosome with one run of N, as UCSC describes the format."""
    codes = np.array(["TCAG".find(base) % 4 for base in text.upper() + "T" * (-len(text) % 4)]).reshape(-1, 4)
    index = struct.pack("<4IB", 0x1A412743, 0, 1, 0, len(name)) + name.encode()
    record = struct.pack("<7I", len(index) + 4, len(text), 1, text.index("N"), text.count("N"), 0, 0)
    path.write_bytes(index + record + (codes @ [64, 16, 4, 1]).astype(np.uint8).tobytes())
    return path


@pytest.fixture(scope="module")
def chromosome():
    text = "".join(np.random.default_rng(0).choice(list("ACGT"), 60_000))
    return text[:20_000] + "N" * 50 + text[20_000:40_000].lower() + text[40_000:] + biology.PLANTED_WORD


def test_hits_are_those_of_biopython_in_fasta_and_2bit(tmp_path, chromosome, monkeypatch):
    monkeypatch.setattr(scanning, "BLOCK_BASES", 997)
    motifs, plain = biology.motifs(0, 12), biology.write_fasta({"chr1 a remark": chromosome}, tmp_path / "g.fa")
    (tmp_path / "g.fa.gz").write_bytes(gzip.compress(plain.read_bytes()))
    hits = find_motifs(motifs, tmp_path / "g.fa.gz", pvalue=5e-4)
    pd.testing.assert_frame_equal(
        find_motifs(motifs, write_two_bit("chr1", chromosome, tmp_path / "g"), pvalue=5e-4), hits
    )
    assert hits.query("name == 'planted'")["end"].max() == len(chromosome)
    for name, counts in motifs.items():
        scores = np.log2(4 * (counts / counts.sum(axis=0) + 0.002) / 1.008)
        matrix = PositionSpecificScoringMatrix("ACGT", dict(zip("ACGT", scores.tolist(), strict=True)))
        theirs = np.nan_to_num([own.calculate(chromosome) for own in (matrix, matrix.reverse_complement())], nan=-999)
        own, is_hit = hits[hits["name"] == name], np.zeros(theirs.shape, bool)
        is_hit[own["strand"].cat.codes, own["start"]] = True
        assert theirs[is_hit].min() > theirs[~is_hit].max() - 1e-4
        if scores.shape[1] == 8:
            words = np.sum(list(itertools.product(*scores.T)), axis=1)
            assert np.mean(words >= theirs[is_hit].min() - 1e-4) == pytest.approx(5e-4, rel=0.3)


def test_several_processes_find_the_same_hits(monkeypatch):
    monkeypatch.setattr(scanning, "WORK_PER_PROCESS", 1)
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(list("ACGT"), 5000)) for _ in range(2)] * 120
    motifs = [scanning.Motif(str(k), rng.dirichlet([0.3] * 4, 8).T) for k in range(3)]
    one, two = (scanning.hits_in(scanning.Sequences(texts), motifs, 1e-4, Runner(n)).toarray() for n in (1, 2))
    assert 0 < one.mean() < 1
    np.testing.assert_array_equal(one, two)
    np.testing.assert_array_equal(two, np.tile(two[:, :2], 120))


def test_chance_hits_of_short_motifs_are_foreseen(chromosome):
    motifs = [scanning.Motif(str(k), np.random.default_rng(k).dirichlet([0.3] * 4, k).T) for k in range(4, 12)]
    scanner = scanning.Scanner(motifs, scanning.PVALUE)
    found = sum(len(hits.start) for hits in scanner.scan(scanning.Sequences([chromosome.upper()]), Runner(1)))
    assert found == pytest.approx(scanner.hits_per_base * len(chromosome), rel=0.15)


def test_hits_lie_in_the_given_regions_once_and_a_short_motif_has_some(tmp_path, chromosome):
    genome, motif = biology.write_fasta({"1": chromosome}, tmp_path / "g.fa"), {"GATA": np.eye(4)[:, [2, 0, 3, 0]]}
    regions = pd.DataFrame({"chrom": "chr1", "start": [1000, 2000], "end": [3000, 5000]})
    hits = find_motifs(motif, genome, regions, flank=10).query("strand == '+'")
    assert (hits["start"] + 10).tolist() == [i for i in range(1000, 4997) if chromosome[i : i + 4] == "GATA"]
    assert set(hits["end"] - hits["start"]) == {24}
    with pytest.raises(ValueError, match="different genome builds"):
        find_motifs(motif, genome, regions.assign(start=900_000, end=900_100))
    with pytest.raises(ValueError, match="has no chromosome 'scaffold'"):
        find_motifs(motif, genome, regions.assign(chrom="scaffold"))
