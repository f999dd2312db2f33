"""Write the report."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from .. import get
from .._core.access import Data, modality_of
from .._core.checks import check_fraction
from .._core.design import as_keys
from .._core.docs import shared_arguments
from .._core.files import StrPath, atomic, is_vacant
from .._core.log import silenced
from .._core.text import listing
from ._data import data_section
from ._methods import Methods
from ._page import is_report, render
from ._results import View, result_section

MAX_RESULTS = 16
MAX_ROWS, MAX_ROWS_IN_ALL = 1000, 8000


@shared_arguments
def write(
    adata: Data,
    path: StrPath,
    *,
    title: str = "Methylation report",
    keys: str | Sequence[str] | None = None,
    max_qvalue: float = 0.05,
    modality: str | None = None,
    overwrite: bool = False,
) -> None:
    """Write one page for a collaborator, from whatever results an object holds. It needs no network.

    It says what was analysed and left out, and repeats the warnings of the fits. Each result gets its calibration, an
    overview, figures of its top findings and a table. A paragraph of methods ends it. See :doc:`/report`.

    Parameters
    ----------
    adata
        An AnnData or MuData, in memory or lazy. It is not changed.
    path
        The ``.html`` file to write. An earlier report is replaced.
    title
        The heading of the page.
    keys
        The results to show, by their `key_added`. By default all, of which there may be 16.
    max_qvalue
        The largest q-value of a call.
    modality
        The one modality of a MuData to show. By default each that has results, or else each that has counts.
    overwrite
        Whether to replace a file that is not a report.

    Examples
    --------
    >>> scmist.report.write(adata, "report.html", title="Knockout against wild type")  # doctest: +SKIP
    """
    path, max_qvalue = Path(path).expanduser(), check_fraction("max_qvalue", max_qvalue)
    if path.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"The report is a web page, so its name must end in .html, not {path.name!r}.")
    if not (overwrite or is_vacant(path) or (path.is_file() and is_report(path))):
        raise FileExistsError(f"{path} exists, and is not a report of scmist. Choose another name, or overwrite it.")
    results = {name: get.results(adata, modality=name) for name in _modalities(adata, modality)}
    known = [key for table in results.values() for key in table.index]
    if unknown := [key for key in as_keys(keys) if key not in known]:
        raise KeyError(f"There is no result under {listing(unknown)}. The data has {listing(known, 20) or 'none'}.")
    results = {name: table[table.index.isin(as_keys(keys) or known)] for name, table in results.items()}
    if (n_results := sum(map(len, results.values()))) > MAX_RESULTS:
        raise ValueError(f"The data has {n_results} results, and a report takes {MAX_RESULTS}. Choose some with keys.")

    sections, views, n_rows = [], [], min(MAX_ROWS, MAX_ROWS_IN_ALL // max(n_results, 1))
    with silenced():
        for name, table in results.items():
            own = [View(adata, name, str(key), row, max_qvalue, n_rows) for key, row in table.iterrows()]
            parts = [data_section(adata, name), *map(result_section, own)]
            for part in parts if len(results) > 1 else ():
                part.title = f"{name}: {part.title}"
            sections += parts
            views += own
    page = render(str(title), sections, Methods.of(views))
    with atomic(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")


def _modalities(data: Data, modality: str | None) -> list[str | None]:
    if modality is not None or not hasattr(data, "mod"):
        modality_of(data, modality)
        return [modality]
    with_results = [name for name in data.mod if len(get.results(data, modality=name))]
    return with_results or [name for name, adata in data.mod.items() if "total" in adata.layers] or list(data.mod)[:1]
