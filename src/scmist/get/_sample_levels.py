"""The top CpGs or regions of a result, by the samples or cells that were compared."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from .._core.access import Data, feature_positions, obs_column
from .._core.checks import check_integer
from .._core.text import listing
from .._dmcfb.stored import DmcfbFit
from .._genome.sites import Sites, located
from .._scan.stored import StoredScan
from ._bins import MAX_BINS
from ._findings import Findings, places
from ._tidy import check_rows
from ._window import read_window

CELLS_PER_BIN = 5
"""Fewer cells would leave most tiles of sparse data empty."""


@dataclass(frozen=True)
class SampleLevels:
    """A matrix of observed levels, with what describes its rows and columns."""

    levels: pd.DataFrame
    """A column for each ``(group, sample)``, or for each group and bin of cells."""
    tests: pd.DataFrame
    """The rows' tests."""
    rows: np.ndarray
    """The positions of the samples or cells in `obs`."""
    bins: np.ndarray
    """The column of each."""


def sample_levels(
    data: Data,
    modality: str | None,
    findings: Findings,
    features: str | Iterable[str] | pd.DataFrame | None,
    *,
    contrast: str | None,
    n_features: int,
    n_bins: int,
    values: str | None,
    gene_symbols: str | None,
) -> SampleLevels:
    """Return the levels of some sites or regions, those with the same contrast and direction together."""
    if values not in (None, "observed"):
        raise ValueError(f"A heatmap of {findings.unit} shows observed levels, not {values!r}. Leave values out.")
    fit, n_bins = findings.fit, check_integer("n_bins", n_bins, 2, MAX_BINS)
    tests = _chosen(findings, features, contrast, check_integer("n_features", n_features, 1), gene_symbols)
    if tests.empty:
        raise ValueError(f"The result has no tested {findings.unit} to show.")
    tests = tests.sort_index() if findings.regions is None else tests
    tests = tests.iloc[np.lexsort([tests["difference"] < 0, tests["number"]])]
    check_rows(len(tests) * fit.adata.n_obs)
    if isinstance(fit, DmcfbFit):
        rows, columns = _samples(data, modality, fit, findings.numeric_term)
        levels, bins = _levels(findings, tests, rows), np.arange(len(rows))
    else:
        rows = fit.cells().index.to_numpy()
        levels = _levels(findings, tests, rows)
        if not fit.record["signed"] and (covered := ~np.isnan(levels).all(axis=0)).any():
            rows, levels = rows[covered], levels[:, covered]  # The others have nothing to be ordered by.
        bins, columns = _cell_bins(fit, rows, levels, n_bins)
    means = pd.DataFrame(levels.T).groupby(bins).mean().to_numpy().T
    return SampleLevels(
        pd.DataFrame(means, pd.Index(findings.names(tests), name="feature"), columns), tests, rows, bins
    )


def _chosen(
    findings: Findings,
    features: str | Iterable[str] | pd.DataFrame | None,
    contrast: str | None,
    n_features: int,
    gene_symbols: str | None,
) -> pd.DataFrame:
    """Return the named features or the top ones, each once, with the ``number`` of its strongest contrast."""
    wanted = None if features is None else _identities(findings, features, gene_symbols)
    # The contrasts of a cohort find one region with slightly different ends, and the overall test keeps the best.
    parts, searched = [], findings.overall if wanted is None else None
    for number, name in enumerate(findings.contrasts(contrast or searched)):
        tests = findings.tests(name)
        if wanted is None:
            tests = findings.best(tests, n_features)
        elif findings.regions is None:
            tests = tests.reindex(wanted)
        else:
            tests = tests[np.isin(findings.names(tests), wanted) | np.isin(places(tests), wanted)]
        parts.append(tests.assign(number=tests["strongest"].cat.codes if "strongest" in tests else number))
    tests = pd.concat(parts)
    is_shared = ~tests["specific"].to_numpy(bool) if "specific" in tests else np.zeros(len(tests), bool)
    tests = tests.iloc[np.lexsort([-tests["score"].abs(), tests["pvalue"], tests["qvalue"], is_shared])]
    tests = tests[~pd.Index(tests.index if findings.regions is None else findings.names(tests)).duplicated()]
    if wanted is None:
        return tests.head(n_features)
    if findings.regions is not None and (absent := sorted(set(wanted) - {*findings.names(tests), *places(tests)})):
        raise KeyError(f"The result has no tested region {listing(absent)}. Pass rows of get.dmr_table.")
    return tests


def _identities(findings: Findings, features: str | Iterable[str] | pd.DataFrame, gene_symbols: str | None) -> list:
    """Return the positions of the sites, or the names or places of the regions, that a user gives."""
    if isinstance(features, pd.DataFrame):
        if findings.regions is None and "n_sites" in features:
            raise ValueError("features holds regions. Pass their key too, such as key='dmrs'.")
        features = features.index if findings.regions is None else places(features)
    if findings.regions is None:
        return list(pd.unique(feature_positions(findings.fit.adata, features, gene_symbols)))
    return [features] if isinstance(features, str) else list(features)


def _levels(findings: Findings, tests: pd.DataFrame, rows: np.ndarray) -> np.ndarray:
    """Return (features, samples): the methylated share of the reads, or NaN without any."""
    fit = findings.fit
    if findings.regions is None:
        members = list(tests.index.to_numpy()[:, None])
    else:
        sites = fit.sites() if isinstance(fit, DmcfbFit) else Sites.of(fit.adata, located(fit.adata))
        members = [sites.columns[first:stop] for first, stop in zip(*sites.within(tests), strict=True)]
    columns, member = np.unique(np.concatenate(members), return_inverse=True)
    if len(columns) == 0:
        raise ValueError("The object no longer holds any site of these regions. Use it as it was fitted.")
    owner = np.repeat(np.arange(len(members)), [len(own) for own in members])
    membership = sparse.csr_array((np.ones(len(member)), (owner, member)), (len(members), len(columns)))
    methylated, total = (
        (membership @ counts).toarray() for counts in read_window(fit.adata, rows, columns, fit.layers)
    )
    return np.divide(methylated, total, out=np.full(total.shape, np.nan), where=total > 0)


def _samples(data: Data, modality: str | None, fit: DmcfbFit, number: str | None) -> tuple[np.ndarray, pd.MultiIndex]:
    """Order the samples by group, and within it by the tested `number` if there is one."""
    rows, groups = fit.samples()
    if number is None:
        order, within = np.argsort(groups.codes, kind="stable"), fit.adata.obs_names[rows].rename("sample")
    else:
        # The fit's own groups are a low and a high value of the number, which no sample need have.
        names = [name for name in fit.record["tested"] if name in (number, *fit.record["categorical"])]
        tested = pd.concat([obs_column(data, modality, name).iloc[rows] for name in names], axis=1)
        labels = [
            ", ".join(map(str, own)) or "all" for own in tested.filter(fit.record["categorical"]).to_numpy(object)
        ]
        groups = pd.Categorical(labels, pd.unique(np.array(labels)[np.argsort(groups.codes)]))
        within = pd.Index(tested[number], dtype=float)
        order = np.lexsort([within, groups.codes])
    return rows[order], pd.MultiIndex.from_arrays([np.asarray(groups), within], names=["group", within.name])[order]


def _cell_bins(scan: StoredScan, rows: np.ndarray, levels: np.ndarray, n_bins: int) -> tuple[np.ndarray, pd.MultiIndex]:
    """Pool equally many cells: neighbours in pseudotime, members of a group, or else cells with like levels."""
    cells = scan.cells().loc[rows].reset_index(drop=True)
    if "pseudotime" in cells:
        values, name = cells["pseudotime"], scan.record["pseudotime_key"]
    else:
        # By name, since an order within groups that came from the levels would show a pattern in noise.
        order = scan.adata.obs_names[rows].argsort().argsort() if "group" in cells else _main_axis(levels)
        values, name = pd.Series(order), "bin"
    groups = scan.record.get("groups", ["all"])
    group = pd.Series(
        pd.Index(groups).get_indexer(cells["group"].astype(object)) if "group" in cells else 0, cells.index
    )
    size = group.map(group.value_counts())
    n_own = (size // CELLS_PER_BIN).clip(1, max(n_bins // len(groups), 1))
    own = (values.groupby(group).rank(method="min").astype(int) - 1) * n_own // size
    bins = np.unique(group * n_bins + own, return_inverse=True)[1]
    marks = own.groupby(bins).first() if name == "bin" else values.groupby(bins).median()
    labels = np.array(groups, dtype=object)[group.groupby(bins).first()]
    return bins, pd.MultiIndex.from_arrays([labels, marks], names=["group", name])


def _main_axis(levels: np.ndarray) -> np.ndarray:
    """Return each cell's first principal component, with a missing level taken for its region's mean."""
    table = pd.DataFrame(levels.T)
    return np.linalg.svd((table - table.mean()).fillna(0), full_matrices=False)[0][:, 0]
