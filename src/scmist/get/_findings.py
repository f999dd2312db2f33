"""The tested CpGs or regions of a result, in one shape whichever tool tested them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd

from .._core.access import Data, feature_labels, modality_of
from .._core.results import find_result, records_of, signed_contrasts
from .._dmcfb.stored import DmcfbFit
from .._genome.stored import StoredRegions
from .._scan.stored import StoredScan
from .._stats.multiplicity import two_sided
from ._contrasts import Contrast


def find_tests(data: Data, modality: str | None, key: str | None) -> tuple[str, str]:
    """Return the key and the tool of a result. Without a key, it is ``"mist"``, ``"dmcfb"`` or else the only one."""
    adata = modality_of(data, modality)
    if key is None:
        key = next((name for name in ("mist", "dmcfb") if name in records_of(adata.uns)), None)
    return find_result(adata, key, "mist", "dmcfb", "scan", *["dmrs"] * (key is not None))


@dataclass(frozen=True)
class Findings:
    """A result of `tl.dmcfb`, `tl.dmrs` or `tl.scan`."""

    fit: DmcfbFit | StoredScan
    """The run that read the counts."""
    regions: StoredRegions | None

    @classmethod
    def of(cls, data: Data, modality: str | None, key: str, tool: str) -> Findings:
        """Open the result that `find_tests` found."""
        if tool == "dmcfb":
            return cls(DmcfbFit.of(data, modality, key), None)
        if tool == "scan":
            scan = StoredScan.of(data, modality, key)
            return cls(scan, scan)
        regions = StoredRegions.of(data, modality, key)
        return cls(DmcfbFit.of(data, modality, regions.record["fit_key"]), regions)

    @property
    def unit(self) -> str:
        """What was tested."""
        return "sites" if self.regions is None else "regions"

    @property
    def numeric_term(self) -> str | None:
        """The tested column of `obs` that is a number, if there is one."""
        return next(iter(self.fit.tested_numbers), None) if isinstance(self.fit, DmcfbFit) else None

    @property
    def relative(self) -> bool:
        """Whether differences are those beyond the genome's."""
        return self.fit.record["settings"].get("adjust_global", False) and self.fit.record.get("signed", True)

    @property
    def overall(self) -> str | None:
        """The label of the regions' test of any difference, if they have one."""
        return None if self.regions is None else self.regions.record.get("overall")

    def contrasts(self, wanted: str | Iterable[str] | None) -> list[str]:
        """Return the names of the contrasts that a user asks for."""
        if self.regions is not None:
            return list(self.regions.ranked(wanted)["contrast"].cat.categories)
        return [name for _, _, name in signed_contrasts(self.fit.contrasts, wanted)]

    def tests(self, contrast: str) -> pd.DataFrame:
        """Return ``difference``, ``score``, ``pvalue`` and ``qvalue``. Sites go by their positions in `var`."""
        if self.regions is not None:
            return self.regions.ranked(contrast).dropna(subset="pvalue")
        assert isinstance(self.fit, DmcfbFit)
        ((number, sign, _),) = signed_contrasts(self.fit.contrasts, contrast)
        own, z = Contrast(self.fit, number, sign=sign), sign * self.fit.varm("z")[:, number]
        table = {"difference": own.difference(), "score": z, "pvalue": two_sided(z), "qvalue": own.qvalue()}
        return pd.DataFrame(table, copy=False)[own.tested()]

    def best(self, tests: pd.DataFrame, n: int) -> pd.DataFrame:
        """Return the most significant rows of `tests`, without sorting millions of sites."""
        return tests.head(n) if self.regions is not None else tests.loc[tests["score"].abs().nlargest(n).index]

    def names(self, tests: pd.DataFrame) -> list[str]:
        """Return what identifies some rows of `tests`: a site's name, or a region's name or place."""
        if self.regions is None:
            return list(self.fit.adata.var_names[tests.index])
        return list(tests["name"].astype(str)) if "name" in tests else places(tests)

    def labels(self, tests: pd.DataFrame, gene_symbols: str | None) -> tuple[list[str], list[str]]:
        """Return what to write beside some rows of `tests`: their names or places, and their genes or else the same."""
        names = self.names(tests)
        if self.regions is not None:
            genes = list(tests["features"].astype(object).fillna("")) if "features" in tests else names
        else:
            assert isinstance(self.fit, DmcfbFit)
            symbols = feature_labels(self.fit.adata, gene_symbols)[tests.index]
            genes = ["" if symbol == name else symbol for symbol, name in zip(symbols, names, strict=True)]
            # A row's number, which is what a table without names leaves, tells a reader nothing.
            own = places(self.fit.locations(tests.index.to_numpy()))
            names = [place if name.isdigit() else name for name, place in zip(names, own, strict=True)]
        return names, [gene or name for gene, name in zip(genes, names, strict=True)]


def places(table: pd.DataFrame) -> list[str]:
    """Name the rows of a table ``chrom:start-end``."""
    return [f"{chrom}:{start:.0f}-{end:.0f}" for chrom, start, end in table[["chrom", "start", "end"]].to_numpy(object)]
