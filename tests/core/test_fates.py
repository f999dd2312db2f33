import anndata as ad
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from mudata import MuData

from scmist._core.fates import by_lineage, read_fates, time_along_fates

NAMES = ["Mesoderm", "Ectoderm", "Endoderm"]
FATES = np.array([[0.5, 0.3, 0.2], [1, 0, 0], [0, 1, 0], [0, 0, 1]])
CELLS = ["a", "b", "c", "d"]
EXPECTED = pd.DataFrame(FATES, CELLS, NAMES)


class NamedArray(np.ndarray):
    """An array that knows its columns' names, as CellRank's does until it is saved."""

    names = np.array(NAMES)


def cells(obs=None, **slots):
    return ad.AnnData(obs=pd.DataFrame(obs, index=CELLS), **slots)


def read(data, key, modality=None):
    return read_fates(data, modality, key, np.arange(4))


STATES = pd.Categorical([None, *NAMES], NAMES)
LAYOUTS = {
    "CellRank": ("lineages_fwd", FATES, {"obs": {"term_states_fwd": STATES}}),
    "CellRank, backward": ("lineages_bwd", FATES, {"obs": {"term_states_bwd": STATES}}),
    "Palantir": ("palantir_fate_probabilities", EXPECTED, {}),
    "Palantir, as an array": ("fates", FATES, {"uns": {"fates_columns": np.array(NAMES, dtype=object)}}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_lineages_keep_their_names_in_memory_on_disk_and_lazily(layout, tmp_path):
    key, values, slots = LAYOUTS[layout]
    adata = cells(obsm={key: values}, **slots)
    adata.write_h5ad(tmp_path / "cells.h5ad")
    for data in (adata, ad.read_h5ad(tmp_path / "cells.h5ad"), ad.experimental.read_lazy(tmp_path / "cells.h5ad")):
        table = read(data, key)
        assert list(table.columns) == NAMES
        np.testing.assert_allclose(table, FATES)


@given(st.permutations(range(3)))
def test_cellranks_columns_are_named_by_where_their_terminal_cells_end(order):
    adata = cells({"term_states_fwd": STATES}, obsm={"lineages_fwd": FATES[:, order]})
    np.testing.assert_allclose(read(adata, "lineages_fwd")[NAMES], FATES)
    np.testing.assert_allclose(read_fates(adata[[0, 1, 3]], None, "lineages_fwd", [0]).max(axis=0)["Mesoderm"], 0.5)


@pytest.mark.parametrize(("ectoderm", "first"), [([0.9, 0.1], "Endoderm"), ([1, 0], "Ectoderm, Endoderm")])
def test_cellrank_may_have_left_a_state_out_or_joined_two(ectoderm, first):
    fates = np.array([[0.5, 0.5], [0, 1], ectoderm, [1, 0]])
    table = read(cells({"term_states_fwd": STATES}, obsm={"lineages_fwd": fates}), "lineages_fwd")
    assert list(table.columns) == [first, "Mesoderm"]


def test_an_array_gives_its_own_names_or_else_is_numbered():
    adata = cells(obsm={"lineages_fwd": FATES})
    assert list(read(adata, "lineages_fwd").columns) == ["lineage 1", "lineage 2", "lineage 3"]
    adata.obsm["lineages_fwd"] = FATES.view(NamedArray)
    assert list(read(adata, "lineages_fwd").columns) == NAMES


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_another_modality_is_aligned_by_cell_and_offered_when_its_prefix_is_forgotten():
    mdata = MuData({"met": cells(), "rna": cells(obsm={"fates": EXPECTED})[["d", "a", "b"]].copy()})
    np.testing.assert_allclose(read(mdata, "rna:fates", "met"), EXPECTED.drop("c").reindex(CELLS))
    with pytest.raises(KeyError, match="rna:fates"):
        read(mdata, "fates", "met")


def test_cells_without_a_label_have_the_shares_of_those_with_one():
    table = read(cells({"fate": [None, "x", "x", "y"]}), "fate")
    np.testing.assert_allclose(table[["x", "y"]], [[2 / 3, 1 / 3], [1, 0], [1, 0], [0, 1]])


def test_slingshot_times_count_by_weight_and_not_where_they_are_missing():
    weights = {"w1": [1, 1, 0, 1], "w2": [1, np.nan, 1, 0.5]}
    adata = cells(weights | {"t1": [1, 5, 99, 2], "t2": [3, np.nan, 7, np.nan]})
    times = time_along_fates(by_lineage(adata, None, ["t1", "t2"]), read(adata, ["w1", "w2"]))
    np.testing.assert_allclose(times, [2, 5, 7, 2])


def test_times_with_the_names_of_the_lineages_are_matched_by_name():
    times = pd.DataFrame([[1.0, 2, 3]] * 4, CELLS, NAMES)
    np.testing.assert_allclose(time_along_fates(times[NAMES[::-1]], EXPECTED), FATES @ [1, 2, 3])


@given(arrays(float, 4, elements=st.floats(1e-3, 1e3)))
def test_the_scale_of_a_cells_weights_does_not_matter(scales):
    np.testing.assert_allclose(read(cells(obsm={"fates": FATES * scales[:, None]}), "fates"), FATES)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (FATES - 0.5, "negative"),
        (FATES[:, :1], "two lineages or more"),
        (EXPECTED.assign(Endoderm="text"), "a number for each cell"),
    ],
)
def test_what_is_not_a_table_of_weights_is_refused(values, message):
    with pytest.raises(ValueError, match=message):
        read(cells(obsm={"fates": values}), "fates")
