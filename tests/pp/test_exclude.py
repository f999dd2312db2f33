import gzip

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from hypothesis import given
from hypothesis import strategies as st

from scmist import io, pp

HEADER = "##fileformat=VCFv4.2\n#CHROM POS ID REF ALT QUAL FILTER INFO\n"
CPGS = list(range(100, 1000, 100))


def write_vcf(path, *rows, header=HEADER):
    text = (header + "".join(f"{row}\n" for row in rows)).replace(" ", "\t")
    path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())
    return path


@pytest.mark.parametrize("name", ["variants.vcf", "variants.vcf.gz", "variants.txt"])
@pytest.mark.parametrize(
    "options",
    [{"format": "allc"}, {"format": "allc", "merge_strands": False}, {"format": "chrom,pos,_,_,methylated,total"}],
)
def test_a_variant_on_either_base_removes_the_cpg(name, options, tmp_path):
    rows = [f"chr1\t{p + i}\t{'+-'[i]}\tCGA\t1\t2\t1\n" for p in CPGS for i in (0, 1)]
    (tmp_path / "a").write_text("".join(rows))
    adata = io.read_methylation(tmp_path / "a", **options)
    variants = [
        "1 100 . C T . PASS .",
        "1 201 rs1 G A,T . PASS .",
        "1 299 . C T . PASS .",
        "1 302 . G T . PASS .",
        "1 397 . ATTC A . PASS .",
        "1 500 . C CAA . PASS .",
        "1 590 . A <DEL> . PASS CIEND=0,1;END=610",
        "1 700 . C <NON_REF> . . END=790",
        "1 800 . C . . . .",
        "2 900 . C T . PASS .",
    ]
    pp.filter_features(adata, exclude=write_vcf(tmp_path / name, *variants))
    offsets = [0] if options == {"format": "allc"} else [0, 1]
    assert (adata.var["start"] + 1).tolist() == [p + i for p in (300, 700, 800, 900) for i in offsets]


def features(start, width=1, **uns):
    var = pd.DataFrame({"chrom": "chr1", "start": start, "end": np.add(start, width)}).rename(index=str)
    return AnnData(np.zeros((1, len(var))), var=var, uns=uns)


@given(
    st.lists(st.integers(0, 40), min_size=1, unique=True),
    st.lists(st.tuples(st.integers(0, 130), st.integers(1, 20)), min_size=1, max_size=5),
    st.sampled_from([("CG", 1, 2), ("CH", 1, 1), ("CG", 7, 7)]),
)
def test_a_blacklist_equals_a_brute_force_overlap(places, spans, kind):
    context, width, reach = kind
    adata = features([3 * place for place in [*places, 99]], width, context=context)
    covered = {base for start, length in spans for base in range(start, start + length)}
    expected = [start for start in adata.var["start"] if not covered & set(range(start, start + reach))]
    pp.filter_features(
        adata, exclude=pd.DataFrame([("1", a, a + n) for a, n in spans], columns=["chrom", "start", "end"])
    )
    assert adata.var["start"].tolist() == expected


def test_a_lone_cytosine_among_separate_strands_may_be_either_base(tmp_path):
    adata = features([10, 11, 50, 70, 90])
    (tmp_path / "a.bed").write_text("chr1\t49\t50\n")
    pp.filter_features(adata, exclude=[tmp_path / "a.bed", write_vcf(tmp_path / "a.vcf", "chr1 72 . G A")], min_cells=1)
    assert adata.var["start"].tolist() == [10, 11, 90]


@pytest.mark.parametrize(
    ("row", "width", "message"),
    [
        ("chr9 5 . C T", 1, "share no chromosome"),
        ("chr1 x . C T", 1, "line 3, POS"),
        ("chr1 5 . C T", 50, "holds regions"),
    ],
)
def test_what_cannot_be_excluded_is_refused(row, width, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        pp.filter_features(features([4, 100], width), exclude=write_vcf(tmp_path / "a.vcf", row))


def test_a_vcf_without_variants_removes_nothing(tmp_path):
    assert pp.filter_features(features([4, 100]), exclude=write_vcf(tmp_path / "a.vcf"), copy=True).n_vars == 2
