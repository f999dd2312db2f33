"""The results that an object holds."""

from __future__ import annotations

import re

import pandas as pd

from .._core.access import Data, modality_of
from .._core.docs import shared_arguments
from .._core.results import CREATED, plain, records_of

_COLUMNS = ["tool", "fit_key", "version", CREATED, "settings", "warnings"]
_BOOKKEEPING = r"tool|.*_version|has_table|fit|fit_key|.*_digest|.*created|slots|n_edits"


@shared_arguments
def results(adata: Data, *, modality: str | None = None) -> pd.DataFrame:
    """List the stored results, the oldest first, with the settings and the warnings of each run.

    Parameters
    ----------
    adata
        Any AnnData or MuData.

    Returns
    -------
    A row for each `key_added`.

    ``tool``, ``fit_key``
        The function that made it and, for a result that follows from a fit, the key of that.
    ``version``, ``created``
        The version of scmist that made it, and when. Results from before 0.3.0 have no time, and no warnings.
    ``settings``
        A dictionary of the single values and the short lists of names that the run recorded.
    ``warnings``
        A list of what it warned of.
    """
    rows = {}
    for key, stored in records_of(modality_of(adata, modality).uns).items():
        record = plain(stored)
        warnings = list(dict.fromkeys(filter(None, [*record.pop("warnings", ()), record.pop("caveat", None)])))
        own = [
            record["tool"],
            record.get("fit_key", record.get("fit")),
            record["scmist_version"],
            record.pop(CREATED, ""),
        ]
        entries = {name: value for name, value in record.items() if not re.fullmatch(_BOOKKEEPING, name)} | record.get(
            "settings", {}
        )
        rows[key] = [*own, {name: value for name, value in sorted(entries.items()) if _is_setting(value)}, warnings]
    table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="key", dtype=object), _COLUMNS, dtype=object)
    return table.sort_values(CREATED, kind="stable")


def _is_setting(value: object) -> bool:
    if isinstance(value, list):
        return 0 < len(value) <= 10 and all(isinstance(each, str) for each in value)
    return isinstance(value, str | int | float) and value != ""
