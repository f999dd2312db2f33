"""Read a stored table of regions back, whichever tool found them."""

from collections.abc import Iterable
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from .._core.access import Data, modality_of
from .._core.checks import check_fraction
from .._core.results import Stored, find_result, read_table, signed_contrasts
from .._stats.multiplicity import signed_z, without_ties


def directions(difference: np.ndarray) -> pd.Categorical:
    """Label differences by their sign."""
    return pd.Categorical.from_codes(np.where(np.isnan(difference), -1, difference < 0), ["hyper", "hypo"])


def best_first(table: pd.DataFrame) -> pd.DataFrame:
    """Sort regions by their tests, and number them anew."""
    return table.iloc[np.lexsort([-table["score"].abs(), table["pvalue"], table["qvalue"]])].reset_index(drop=True)


class StoredRegions(Stored):
    """Regions with their scores and tests."""

    TOOLS: ClassVar[tuple[str, ...]] = ("dmrs", "scan")

    @classmethod
    def find(cls, data: Data, modality: str | None, key: str | None) -> Self:
        """Find the regions under `key`. Without one, they are those under ``"dmrs"``, or else the only ones."""
        return cls.of(data, modality, find_result(modality_of(data, modality), key, *cls.TOOLS)[0])

    def ranked(
        self, contrast: str | Iterable[str] | None = None, max_qvalue: float | None = None, min_difference: float = 0.0
    ) -> pd.DataFrame:
        """Return the rows that `get.dmr_table` describes."""
        table = self._rows(contrast)
        if max_qvalue is not None:
            table = table[table["qvalue"] <= check_fraction("max_qvalue", max_qvalue)]
        if check_fraction("min_difference", min_difference):
            table = table[table["difference"].abs() >= min_difference]
        table = best_first(table)
        table.attrs = self.notes
        return table

    def _rows(self, contrast: str | Iterable[str] | None) -> pd.DataFrame:
        """Return the rows of some contrasts, each turned as it is named. The overall test comes only if named."""
        table, overall = read_table(self.adata, self.key), self.record.get("overall")
        labels = self.contrasts if contrast is None or overall is None else [*self.contrasts, overall]
        chosen = signed_contrasts(labels, contrast)
        parts = [_turned(table[table["contrast"] == labels[c]], sign) for c, sign, _ in chosen]
        if self.record.get("signed", True):
            parts = [_with_direction(part) for part in parts]
        names = [name for _, _, name in chosen]
        codes = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        rows = pd.concat(parts).assign(contrast=pd.Categorical.from_codes(codes, names))
        return rows if overall in names else rows.drop(columns="strongest", errors="ignore")


def _with_direction(table: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of one contrast with their `direction` and `z`."""
    table = table.copy()
    difference, pvalue, score = (table[name].to_numpy(dtype=float) for name in ("difference", "pvalue", "score"))
    table.insert(table.columns.get_loc("difference") + 1, "direction", directions(difference))
    table.insert(table.columns.get_loc("pvalue"), "z", signed_z(without_ties(pvalue, score), difference))
    return table


def _turned(table: pd.DataFrame, sign: int) -> pd.DataFrame:
    if sign > 0:
        return table
    pairs = {name: name.removeprefix("reference_") for name in table.columns if name.startswith("reference_")}
    pairs |= {"lower": "upper"}
    swapped = table.rename(columns=pairs | {second: first for first, second in pairs.items()})[table.columns]
    return swapped.assign(**-swapped.filter(["difference", "lower", "upper", "score"]))
