import gzip
import re

import numpy as np
import pandas as pd
import pytest

from scmist._core.columns import groups_of, variable_of
from scmist.io import _tables, read_methylation
from scmist.io._sample_sheet import list_samples


def read_annotations(path):
    table = _tables.read_annotations(path)
    return table.of(table.rows.index)


@pytest.fixture
def folder(tmp_path):
    for total, name in enumerate("abcdef", 2):
        (tmp_path / f"{name}.cov").write_text(f"1\t5\t5\t0\t0\t{total}\n")
    return tmp_path


def read_sheet(folder, text):
    (folder / "sheet.csv").write_bytes(text.encode())
    return read_methylation(folder / "sheet.csv", format="bismark")


def read_column(folder, values, separator="\t"):
    rows = [("file", "x"), *((f"{name}.cov", value) for name, value in zip("abcdef", values, strict=False))]
    return read_sheet(folder, "".join(separator.join(row) + "\n" for row in rows)).obs["x"]


@pytest.mark.parametrize(
    "text",
    [
        "sample,file,age,plate\n007,a.cov,1.5,01\nNA,b.cov,20,1\n",
        "\ufeffSample,FILE,age,plate\r\n007,a.cov,1.5,01\r\n,,,\r\n\r\nNA,b.cov,20,1\r\n",
        "sample;file;age;plate\n007;a.cov;1,5;01\nNA;b.cov;20;1",
        'Our file list\n\n"sample"\t"file"\t"age"\t"plate"\n007\t a.cov \t1.5\t01\nNA\tb.cov\t20\t1\n',
        "sample,file,age,plate\r007,a.cov,1.5,01\r#S2,c.cov,old,3\r# failed, twice, or, more, often\rNA,b.cov,20,1\r",
        '"file" "age" "plate"\n"007" "a.cov" 1.5 "01"\n"NA" "b.cov" 20 "1"\n',
        '"","file","age","plate"\n"007","a.cov",1.5,"01"\n"NA","b.cov",20,"1"\n',
        '"sample"\t"file"\t"age"\t"plate"\n"1"\t"007"\t"a.cov"\t1.5\t"01"\n"2"\t"NA"\t"b.cov"\t20\t"1"\n',
    ],
)
def test_sample_sheets_work_as_people_save_them(text, folder):
    adata = read_sheet(folder, text)
    assert adata.obs[["age", "plate"]].T.to_dict("list") == {"007": [1.5, "01"], "NA": [20, "1"]}
    assert adata.layers["total"].tolist() == [[2], [3]]


@pytest.mark.parametrize("form", ["xlsx", "cp1252", "utf-16", "utf-8", "utf-8-sig"])
@pytest.mark.parametrize("label", ["contrôle", "5 µM", "Müller – 37°", "é", "ΔTet2 −/−"])
def test_sheets_from_excel(form, label, folder):
    label = label.encode(form, "ignore").decode(form) if form == "cp1252" else label
    table = pd.DataFrame({"file": ["a.cov", "b.cov"], "group": [label, "x"], "age": [0.125, 45], "donor": [101, 102]})
    path = folder / f"sheet.{form}"
    table.to_excel(path, index=False) if form == "xlsx" else table.to_csv(path, sep="\t", index=False, encoding=form)
    obs = read_methylation(path, format="bismark").obs
    assert obs[["group", "age", "donor"]].to_numpy().tolist() == [[label, 0.125, 101], ["x", 45, 102]]
    assert obs["donor"].dtype == np.int64


@pytest.mark.parametrize(
    ("values", "separator", "numbers"),
    [
        (["45", "45.0", ".5", "1e5", "2E-1", "+3."], ",", [45, 45, 0.5, 1e5, 0.2, 3]),
        (["45", "45.0", "50", "61"], ",", [45, 45, 50, 61]),
        (["1.5", "1.50", "\u22122"], ",", [1.5, 1.5, -2]),
        (['"1,200"', "950", '"15,000"'], ",", [1200, 950, 15000]),
        (["1,200", "950", "1,500,000"], "\t", [1200, 950, 1.5e6]),
        (["1,200", "0,5", "1.200,25"], ";", [1.2, 0.5, 1200.25]),
        (["1\u00a0200", "950", "15 000,5"], ";", [1200, 950, 15000.5]),
        (["1", "NA", "2.5", "-", "7", ""], "\t", [1, np.nan, 2.5, np.nan, 7, np.nan]),
    ],
)
def test_numbers_are_read_however_they_are_written(values, separator, numbers, folder):
    column = read_column(folder, values, separator)
    assert pd.api.types.is_numeric_dtype(column)
    np.testing.assert_array_equal(column, numbers)


@pytest.mark.parametrize(("values", "separator"), [(["1,200", "950", "15,000"], "\t"), (["1.200", "950"], ";")])
def test_numbers_that_can_be_read_in_two_ways_are_refused(values, separator, folder):
    with pytest.raises(ValueError, match=r"'x' holds '1.200' in line 2, which may be"):
        read_column(folder, values, separator)


@pytest.mark.parametrize("values", [["001", "002"], ["1E5", "2E5"], ["1.1", "1.2", "1.10"], ["none", "1", "5", "25"]])
def test_labels_that_look_like_numbers_stay_labels(values, folder):
    assert read_column(folder, values).tolist() == values


@pytest.mark.parametrize(
    "plates",
    ["1 1 2 2 3 3", "1.0 1.0 2.0 2.0 3.0 3.0", "1 1.0 2 2 3 NA", "1.0 1.0 1.0 2.0 3.0", "1.0 1.0 2.0 2.0 3.0 NA"],
)
def test_numbered_plates_never_become_a_slope(plates, folder):
    with pytest.raises(ValueError, match="--categorical x"):
        variable_of(read_column(folder, plates.split()).dropna())


def test_ages_written_as_floats_are_continuous(folder):
    assert variable_of(read_column(folder, ["45.0", "45.0", "52.0", "61.0"])).tolist() == [45, 45, 52, 61]


def test_na_is_missing_and_spacing_makes_no_group(folder):
    column = read_column(folder, ["wild type", "wild  type", "wild\u00a0type", "NA", "N/A", "ko"])
    assert list(column.cat.categories) == ["ko", "wild type"]
    assert column.isna().tolist() == [False, False, False, True, True, False]


def test_slips_are_named_on_reading_and_refused_in_a_fit(folder, caplog):
    obs = read_sheet(folder, "file,age,group\na.cov,40,case\nb.cov,52,Case\nc.cov,about 60,control\n").obs
    assert "'age' is read as labels, because 'about 60' is no number" in caplog.text
    assert "keeps 'Case', 'case' apart" in caplog.text
    with pytest.raises(ValueError, match="both 'Case' and 'case'"):
        groups_of(obs["group"])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("x,a.cov\nx,a.cov", "more than once"),
        ("x,a.cov\ny,a.cov", "more than once"),
        ("x,z.cov", "z.cov"),
        ("x,a.cov,1\ny,b.cov,2", "line 2 has more fields than the header"),
    ],
)
def test_faulty_sample_sheets_are_refused(rows, message, folder):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        read_sheet(folder, f"sample,file\n{rows}\n")


@pytest.mark.parametrize(
    "text",
    [
        "cell\tt\ttype\n01\t0.5\tT cell\n02\tNA\tB cell\n",
        ",t,type\n01,0.5,T cell\n02,,B cell\n",
        '"t" "type"\n"01" 0.5 "T cell"\n"02" NA "B cell"\n',
        '"","cell","t","type"\n"1","01",0.5,"T cell"\n"2","02",NA,"B cell"\n',
        "# made by hand; twice; ok\nOur cells;;\ncell;t;type\n01;0,5;T cell\n02;;B cell\n",
    ],
)
def test_a_table_of_annotations_is_indexed_by_its_names(text, tmp_path):
    (tmp_path / "obs.txt").write_text(text)
    table = read_annotations(tmp_path / "obs.txt")
    assert table.fillna({"t": -1}).T.to_dict("list") == {"01": [0.5, "T cell"], "02": [-1, "B cell"]}


@pytest.mark.parametrize(
    "text",
    [
        "cell\tt\n\t(h)\na\t1\nb\t2\nTotal\t3\n",
        "cell,t,u\nunit,days,\na,1,x\nb,2,y\nMean:,1.5,\n",
        "cell;t\n;h\na;1\nb;2\n",
    ],
)
def test_totals_and_units_are_no_cells(text, tmp_path):
    (tmp_path / "obs.txt").write_text(text)
    assert read_annotations(tmp_path / "obs.txt")["t"].to_dict() == {"a": 1, "b": 2}


@pytest.mark.parametrize(
    "text",
    [
        "File:,run 3\nfile,age\ncells\\A01.cov,4\n",
        "File,run 3\n\nage,file\n4,.\\cells\\A01.cov\n",
        "sample,file,age\n,,[weeks]\nA01,cells/A01.cov,4\nTotal,,4\n",
    ],
)
def test_titles_totals_and_windows_paths_in_a_sheet(text, folder):
    (folder / "cells").mkdir()
    (folder / "a.cov").rename(folder / "cells/A01.cov")
    assert read_sheet(folder, text).obs["age"].to_dict() == {"A01": 4}


def test_a_workbook_may_start_with_notes(folder):
    with pd.ExcelWriter(folder / "study.xlsx") as book:
        pd.DataFrame({"Run": list("123"), "by": "hand"}).to_excel(book, sheet_name="notes", index=False)
        pd.DataFrame({"age": [4], "cell": "a", "file": "a.cov"}).to_excel(book, sheet_name="samples", index=False)
    assert read_methylation(folder / "study.xlsx", format="bismark").obs["age"].to_dict() == {"a": 4}
    assert read_annotations(folder / "study.xlsx")["age"].to_dict() == {"a": 4}


def test_the_files_of_a_sample_are_summed_before_sites_are_called(folder):
    (folder / "a.cov").write_text("1\t5\t5\t100\t4\t0\n2\t5\t5\t0\t0\t1\nlambda\t5\t5\t10\t1\t9\n")
    (folder / "c.cov").write_text("chr1\t5\t5\t0\t0\t1\nlambda\t5\t5\t0\t0\t10\n")
    (folder / "d.cov").write_text("")
    adata = read_sheet(folder, "sample,file,group,Lane\nx,a.cov,wt,1\ny,b.cov,ko,1\nx,c.cov,,2\nx,d.cov,wt,2\n")
    assert [adata.layers[name].tolist() for name in ("methylated", "total")] == [[[4, 0], [0, 0]], [[5, 1], [3, 0]]]
    assert adata.obs.loc["x", ["group", "Lane", "n_sites", "nonconversion"]].tolist() == ["wt", "1;2", 2, 0.05]
    assert adata.obs.loc["x", "file"].count(".cov") == 3
    assert read_methylation(folder / "sheet.csv", format="bismark", count="sites").X[0].tolist() == [1, 0]
    with pytest.raises(ValueError, match="name 'x', but they differ in 'group'"):
        read_sheet(folder, "sample,file,group\nx,a.cov,wt\nx,b.cov,ko\n")


def test_identical_files_are_reported(folder, caplog):
    read_methylation(folder / "*.cov", format="bismark")
    assert "identical" not in caplog.text
    (folder / "copy.cov.gz").write_bytes(gzip.compress((folder / "b.cov").read_bytes()))
    read_methylation(folder / "*.cov*", format="bismark")
    assert re.search(r"identical calls.*b\.cov', '[^']*copy\.cov\.gz'\.", caplog.text)


def test_rows_that_name_no_cell_do_not_turn_numbers_into_labels(tmp_path):
    (tmp_path / "obs.csv").write_text("cell,t\nID,hours\na,1\nb,2.5\nchecked by,me\n")
    table = _tables.read_annotations(tmp_path / "obs.csv").of(pd.Index(["b", "a"]))
    assert table["t"].to_dict() == {"a": 1, "b": 2.5}


def test_notes_on_the_column_of_files_are_not_the_sheet(tmp_path):
    (tmp_path / "a.cov").write_text("1\t5\t5\t50\t1\t1\n")
    with pd.ExcelWriter(tmp_path / "study.xlsx") as book:
        pd.DataFrame({"file": ["the path"], "cell": ["its name"]}).to_excel(book, sheet_name="notes", index=False)
        pd.DataFrame({"file": ["a.cov"], "cell": ["x"]}).to_excel(book, sheet_name="cells", index=False)
    assert list(list_samples(tmp_path / "study.xlsx")[1].index) == ["x"]


def test_the_hidden_twins_that_macos_writes_are_no_cells(tmp_path):
    for name in ("a.cov", "._a.cov"):
        (tmp_path / name).touch()
    assert list(list_samples(tmp_path.glob("*.cov"))[1].index) == ["a"]
