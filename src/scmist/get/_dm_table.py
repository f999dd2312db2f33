"""The ranked table of features."""

from __future__ import annotations

from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd

from .._core.access import NEAREST_GENE, SYMBOL, Data, column_of
from .._core.docs import shared_arguments
from .._core.results import signed_contrasts
from .._mist.stored import (
    SCORE_TOOL,
    SIGNIFICANT,
    TOOL,
    MistFit,
    as_labels,
    both_ways,
    contrast_label,
    direction_labels,
    from_lineage,
)
from .._stats.multiplicity import signed_z

COLUMNS = (
    *("score", "score_lower", "score_upper", "z", "pvalue", "qvalue", "lineage", "contrast", "change", "direction"),
    *("fastest_time", "fastest_time_lower", "fastest_time_upper", "offset", "offset_pvalue", "offset_qvalue"),
    *("sample_sd", "n_cells", "status"),
)
OF_VAR = (SYMBOL, NEAREST_GENE, "nearest_gene_id", "tss_distance", "annotation", "chrom", "start", "end")
OF_THE_FEATURE = ("sample_sd", "n_cells", "status")
"""The columns that hold for every contrast."""


@shared_arguments
def dm_table(
    adata: Data, *, contrast: str | None = None, key: str = "mist", modality: str | None = None
) -> pd.DataFrame:
    """Rank features: first those with a q-value below 0.05, by score; then the others, by p-value.

    Parameters
    ----------
    adata
        Data with a result of :func:`scmist.tl.mist`.
    contrast
        One pair of groups, such as ``"Mes vs Ect"``, for its own score and test. By default, the test is of any
        difference, and the pair with the highest score is described or, among lineages, the ``lineage`` that departs.
    key
        The `key_added` of the fit, or of :func:`scmist.tl.dm_score`, whose table has no tests and is ranked by score.

    Returns
    -------
    A row for each feature, with ``score``, ``pvalue``, ``qvalue``, ``status`` and the other columns of
    :doc:`/results`, after the gene symbol, the columns of :func:`annotate` and the location, where `var` has them.
    With more than two groups, ``score[b vs a]`` is each pair's score. ``z`` is the p-value as a z-score with the sign
    of ``change``, and 0 without a test; :doc:`/enrichment` shows how to hand it to decoupler. Features without a
    result come last.
    """
    fit = MistFit.of(adata, modality, key, TOOL, SCORE_TOOL)
    var = fit.adata.var
    columns = {name: column_of(var, name).array for name in OF_VAR if name in var.columns}
    results = {name: fit.var(name).array for name in COLUMNS if fit.has("var", name)}
    if contrast is not None:
        results = _of_one_pair(fit, results, contrast)
    elif "lineage" in results and fit.record["format_version"] < 3:
        results |= _of_named_lineage(fit, results)
    if "pvalue" in results:
        results["z"] = signed_z(np.asarray(results["pvalue"]), np.asarray(results["change"]))
    columns |= {name: results[name] for name in COLUMNS if name in results}
    if contrast is None and fit.has("varm", "pair_score"):
        columns |= zip((f"score[{name}]" for name in fit.contrasts), fit.varm("pair_score").T, strict=True)
    table = pd.DataFrame(columns, index=fit.adata.var_names.rename("feature"))
    ranks = [table.index.argsort().argsort(), -table["score"]]
    if "pvalue" in table:
        ranks.append(table["pvalue"].mask(table["qvalue"] < SIGNIFICANT, -1))
    table = table.iloc[np.lexsort(ranks)]
    table.attrs = fit.notes
    return table


def _of_named_lineage(fit: MistFit, results: dict[str, Any]) -> dict[str, Any]:
    """Describe the lineage that is named. Format 2 stored the pair with the highest score, whichever way round."""
    by_label = {contrast_label(fit.groups, pair): pair for pair in permutations(range(len(fit.groups)), 2)}
    pairs: list[tuple[int, ...]] = [by_label[label] for label in fit.contrasts]
    labels = {"contrast": both_ways(fit.groups, pairs), "direction": direction_labels(fit.relative)}
    arrays = {name: np.asarray(values) for name, values in results.items()}
    arrays |= {name: pd.Index(labels[name]).get_indexer(arrays[name]) for name in labels}
    arrays |= {name: fit.varm(name) for name in (f"pair_{column}" for column in COLUMNS) if fit.has("varm", name)}
    turned = from_lineage(arrays, pd.Index(fit.groups).get_indexer(arrays["lineage"]), pairs)
    changed = {name: values for name, values in turned.items() if values is not arrays[name]}
    return changed | {name: as_labels(turned[name], labels[name]) for name in labels}


def _of_one_pair(fit: MistFit, results: dict[str, Any], contrast: str) -> dict[str, Any]:
    """Replace the overall results by one pair's, turned round if it was named the other way."""
    if len(fit.groups) == 1:
        raise ValueError(f"The result under {fit.key!r} is of one curve, so it has no contrast. Leave contrast out.")
    ((number, sign, label),) = signed_contrasts(fit.contrasts, [contrast])
    directions = results["direction"].categories
    if len(fit.contrasts) > 1:
        own = {name: fit.varm(f"pair_{name}")[:, number] for name in COLUMNS if fit.has("varm", f"pair_{name}")}
        own |= {name: results[name] for name in OF_THE_FEATURE if name in results}
        signs = np.full(fit.adata.n_vars, sign)
    else:
        own = {name: results[name] for name in results if name != "lineage"} | {"direction": results["direction"].codes}
        # Of two lineages, each feature has the one that departs first.
        signs = np.where(results["contrast"] == fit.contrasts[0], sign, -sign)
    fitted = ~np.isnan(own["score"])
    own |= {name: signs * own[name] for name in ("change", "offset") if name in own}
    if "direction" in own:  # Each direction's code lies beside its opposite's.
        codes = np.nan_to_num(own["direction"]).astype(int) ^ (signs < 0)
        own["direction"] = as_labels(np.where(fitted, codes, -1), directions)
    return own | {"contrast": as_labels(fitted - 1, [label])}
