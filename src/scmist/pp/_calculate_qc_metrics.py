"""Coverage and level of each cell and feature."""

from dataclasses import replace

import numpy as np
import pandas as pd

from .._core.access import Data, Mask, in_memory, mask_of, modality_of
from .._core.counts import METHYLATED, TOTAL
from .._core.coverage import measure_coverage, open_all_cells
from .._core.docs import shared_arguments
from .._core.runner import Runner

QC_COLUMNS = ("n_features", "n_cells", "missing_fraction", "total_counts", "mean_level", "std_level")


@shared_arguments
def calculate_qc_metrics(
    adata: Data,
    *,
    modality: str | None = None,
    mask_obs: Mask = None,
    mask_var: Mask = None,
    methylated_layer: str = METHYLATED,
    total_layer: str = TOTAL,
    key_added: str | None = None,
    n_jobs: int | None = None,
    progress: bool = True,
    copy: bool = False,
) -> "Data | None":
    """Measure the coverage and the level of each cell and feature.

    Parameters
    ----------
    adata
        An AnnData or MuData with count layers, or else with levels in `X` and NaN for not observed.
    mask_obs, mask_var
        The cells and features to measure over: a boolean column, or an array. The others get NaN.
    key_added
        A prefix for the columns: ``"chrX"`` gives ``chrX_mean_level`` and so on.

    Returns
    -------
    The copy if `copy` is True, and otherwise None. These columns are written:

    ``obs["n_features"]``, ``var["n_cells"]``
        The number of observed entries.
    ``obs["missing_fraction"]``, ``var["missing_fraction"]``
        The share of entries that are not observed.
    ``obs["total_counts"]``, ``var["total_counts"]``
        The sum of the total counts, where there are counts.
    ``obs["mean_level"]``, ``var["mean_level"]``, ``var["std_level"]``
        The mean and the standard deviation of the observed levels.
    """
    runner = Runner(n_jobs, progress=progress)
    masks = {"obs": mask_of(adata, modality, mask_obs, "obs"), "var": mask_of(adata, modality, mask_var, "var")}
    rows, columns = map(np.flatnonzero, masks.values())
    with open_all_cells(modality_of(adata, modality), runner, methylated_layer, total_layer, in_order=True) as source:
        found = measure_coverage(replace(source, rows=rows), columns, runner)
    metrics = {
        "obs": _metrics(found.cells, "n_features", len(columns)),
        "var": _metrics(found.features, "n_cells", len(rows)).assign(std_level=np.sqrt(found.features["variance"])),
    }

    adata = adata.copy() if copy else adata
    met = modality_of(adata, modality)
    for axis, table in metrics.items():
        table = table if source.has_counts else table.drop(columns="total_counts")
        table = table.set_axis(np.flatnonzero(masks[axis])).reindex(range(len(masks[axis])))
        values = {f"{key_added}_{name}" if key_added else name: column.to_numpy() for name, column in table.items()}
        setattr(met, axis, in_memory(getattr(met, axis)).assign(**values))
    return adata if copy else None


def _metrics(table: pd.DataFrame, count_name: str, n_entries: int) -> pd.DataFrame:
    return pd.DataFrame(
        {
            count_name: table["n_observed"],
            "missing_fraction": 1 - table["n_observed"] / n_entries,
            "total_counts": table["total"],
            "mean_level": table["mean"],
        }
    )
