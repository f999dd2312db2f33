"""Write a table of enrichment, and read it back."""

from __future__ import annotations

from typing import Any

import pandas as pd

from .._core.results import CREATED, Result, Stored, read_table, records_of

TOOL = "enrich"


def as_result(table: pd.DataFrame, source: Stored, record: dict[str, Any]) -> Result:
    """Record which result made the calls, and the fit behind that."""
    record = record | {"source_key": source.key, "source_created": source.record.get(CREATED, "")} | source.notes
    if "fit_digest" in source.record:
        record |= source.identity | {"fit_key": source.record.get("fit_key", source.key)}
    return Result(record, table=table)


class StoredEnrichment(Stored):
    """A stored result of `tl.enrich`."""

    TOOLS = (TOOL,)

    def table(self) -> pd.DataFrame:
        """Return all rows, unless the calls have been replaced."""
        key = self.record["source_key"]
        source = records_of(self.adata.uns).get(key)
        if source is not None and source.get(CREATED, "") != self.record["source_created"]:
            raise ValueError(f"The result under {key!r} is newer than uns[{self.key!r}]. Run tl.enrich again.")
        return read_table(self.adata, self.key)
