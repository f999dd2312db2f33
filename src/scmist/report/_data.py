"""What the report says of the data itself."""

from __future__ import annotations

import numpy as np
from anndata import AnnData

from .. import pl, pp
from .._core.access import Data, column_of, modality_of
from .._core.counts import FILTERS, METHYLATED, PROVENANCE, TOTAL
from .._core.results import plain
from .._embedding.stored import embeddings_of
from ._page import MAX_DRAWN, Figure, Section

_DRAWN = ("n_sites", "global_level"), ("n_features", "mean_level")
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
    if "predicted_doublet" in adata.obs.columns:
        facts["Likely doublets"] = f"{column_of(adata.obs, 'predicted_doublet').eq(True).sum():,} of these cells"
    embeddings = [each.record for each in embeddings_of(adata) if "n_signal" in each.record]
    if embeddings:
        facts["Embedding"] = f"{embeddings[0]['n_signal']} components stand above the noise."
    caption = "Each point is a cell or sample. Those that lie apart from the rest may be damaged, empty or doubled."
    if not any({*pair} <= set(adata.obs.columns) for pair in _DRAWN) and (step := adata.n_vars // MAX_DRAWN + 1) > 1:
        caption += f" It is measured at one site in {step}."
    return Section(
        "The data",
        f"{adata.n_obs:,} cells or samples, and {adata.n_vars:,} sites or regions.",
        {name: text for name, text in facts.items() if text},
        [warning for record in embeddings for warning in record.get("warnings", ())],
        figures=[Figure.of("Quality", caption, lambda: pl.qc(_with_metrics(adata)))],
    )


def _with_metrics(adata: AnnData) -> AnnData:
    """Return an object that `pl.qc` can draw, and leave the user's as it is."""
    if any({*pair} <= set(adata.obs.columns) for pair in _DRAWN):
        return adata
    sample = np.s_[:, :: adata.n_vars // MAX_DRAWN + 1]
    layers = {name: adata.layers[name][sample] for name in (METHYLATED, TOTAL) if name in adata.layers}
    if not layers and adata.X is None:
        raise ValueError("The data holds neither counts nor levels.")
    bare = AnnData(layers=layers, shape=next(iter(layers.values())).shape) if layers else AnnData(adata.X[sample])
    pp.calculate_qc_metrics(bare, progress=False)
    return bare
