"""What the report says of the data itself."""

from __future__ import annotations

import numpy as np
from anndata import AnnData

from .. import pl, pp
from .._core.access import Data, column_of, modality_of
from .._core.counts import FILTERS, METHYLATED, PROVENANCE, TOTAL
from .._core.results import plain
from ._page import Figure, Section

_MEDIANS = {
    "n_sites": ("Covered sites", "{:,.0f}"),
    "n_features": ("Observed features", "{:,.0f}"),
    "global_level": ("Genome-wide level", "{:.1%}"),
    "nonconversion": ("Failed conversion", "{:.2%}"),
}


def data_section(data: Data, modality: str | None) -> Section:
    """Describe what was counted, what the filters removed, and the quality of what is left."""
    adata = modality_of(data, modality)
    facts = {"Counted": ", ".join(f"{name}: {plain(adata.uns[name])}" for name in PROVENANCE if name in adata.uns)}
    facts |= {f"Filter {i + 1}": line for i, line in enumerate(plain(adata.uns.get(FILTERS, [])))}
    for name, (label, form) in _MEDIANS.items():
        if (
            name in adata.obs.columns
            and (values := column_of(adata.obs, name).dropna()).dtype.kind in "iuf"
            and len(values)
        ):
            low, median, high = map(form.format, np.quantile(values.to_numpy(float), [0, 0.5, 1]))
            facts[label] = f"{median} at the median, from {low} to {high}"
    caption = "Each point is a cell or sample. Those that lie apart from the rest may be damaged, empty or doubled."
    return Section(
        "The data",
        f"{adata.n_obs:,} cells or samples, and {adata.n_vars:,} sites or regions.",
        {name: text for name, text in facts.items() if text},
        figures=[Figure.of("Quality", caption, lambda: pl.qc(_with_metrics(adata)))],
    )


def _with_metrics(adata: AnnData) -> AnnData:
    """Return an object that `pl.qc` can draw, and leave the user's as it is."""
    if any({*pair} <= set(adata.obs.columns) for pair in (("n_sites", "global_level"), ("n_features", "mean_level"))):
        return adata
    layers = {name: adata.layers[name] for name in (METHYLATED, TOTAL) if name in adata.layers}
    bare = AnnData(None if layers else adata.X, layers=layers, shape=adata.shape if layers else None)
    pp.calculate_qc_metrics(bare, progress=False)
    return bare
