"""The report's paragraph of methods, with the settings, the versions and the papers."""

from __future__ import annotations

import platform
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from ._results import View

LIBRARIES = ("scmist", "anndata", "numpy", "scipy", "numba", "pandas", "matplotlib")
MIST = (
    "Duan D, Ma W, Tang W, Wu H, Zhang L, Feng H (2026). mist: a hierarchical Bayesian framework for detecting "
    "differential DNA methylation dynamics in single-cell data. Nature Communications. doi:10.1038/s41467-026-70523-y"
)
DMCFB = (
    "Shokoohi F, Stephens DA, Greenwood CMT (2024). Identifying Differential Methylation in Cancer Epigenetics via a "
    "Bayesian Functional Regression Model. Biomolecules 14, 639. doi:10.3390/biom14060639"
)
PAPERS = {"mist": MIST, "dmcfb": DMCFB, "dmrs": DMCFB}
SENTENCES = {
    "check_samples": "Samples were checked for outliers, duplicates and swapped labels",
    "mist": "Each feature's methylation was modelled along pseudotime and tested for change (mist; Duan et al. 2026)",
    "scan": "The genome was scanned for regions in which cells differ, and the false discovery rate was estimated by "
    "repeating the search under null designs",
    "markers": "Each group of cells was compared with the reference at every feature, by a score test",
    "dmcfb": "Differences at each CpG were tested by binomial functional regression (DMCFB; Shokoohi et al. 2024)",
    "dmrs": "Regions were tested by their CpGs' test statistics, against null tracks of the same statistics",
    "enrich": "Sets were tested for enrichment among the calls, against a background matched in CpGs, width, coverage "
    "and starting level",
    "link": "Regions were linked to nearby genes by their partial correlation across cells",
    "lead_lag": "Each change in methylation and in its partner was timed by the middle of a fitted switch",
    "cluster_trends": "Changing features were clustered by the shape of their curves",
    "dm_score": "The fitted curves were scored again",
}
CLAUSES = {
    "pseudotime_key": "along {}",
    "groupby": "between the groups of {}",
    "design": "under the design {}",
    "likelihood": "with the {} likelihood",
    "sample_key": "with {} as the replicates",
    "covariates": "allowing for {}",
    "adjust_global": "beyond the genome-wide level",
    "adjust_conversion": "allowing for failed conversion",
    "inferred": "with {} inferred anew without each tested chromosome",
    "window": "within {} bases",
}


@dataclass(frozen=True)
class Methods:
    """What a paper would say of the results."""

    text: str
    settings: dict[str, str]
    """Of each result."""
    versions: str
    papers: list[str]

    @classmethod
    def of(cls, views: list[View]) -> Methods:
        """Describe the results by what they recorded."""
        used = ", ".join(dict.fromkeys(view.result["version"] for view in views)) or version("scmist")
        sentences = [f"DNA methylation was analysed with scmist {used}.", *dict.fromkeys(map(_sentence, views))]
        if views:
            sentences.append(f"Tests with a q-value of at most {views[0].max_qvalue:g} were called.")
        settings = {
            f"{view.modality}: " * bool(view.modality) + f"{view.key} (tl.{view.result['tool']})": ", ".join(
                f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value!r}"
                for name, value in view.result["settings"].items()
            )
            for view in views
        }
        versions = ", ".join(
            [f"Python {platform.python_version()}", *(f"{name} {version(name)}" for name in LIBRARIES)]
        )
        papers = dict.fromkeys(PAPERS[tool] for view in views if (tool := view.result["tool"]) in PAPERS)
        return cls(" ".join(sentences), settings, versions, list(papers))


def _sentence(view: View) -> str:
    tool, settings = view.result["tool"], view.result["settings"]
    clauses = [text.format(_named(settings[name])) for name, text in CLAUSES.items() if settings.get(name)]
    return ", ".join([SENTENCES.get(tool, f"tl.{tool} was run"), *clauses]) + "."


def _named(value: Any) -> str:
    if isinstance(value, list):
        return " and ".join(map(_named, value))
    return f"“{value}”" if isinstance(value, str) else f"{value:,}"
