"""Bioconductor's BSseq objects."""

from pathlib import Path

import numpy as np
from anndata import AnnData

from .._core.checks import check_choice
from .._core.files import StrPath
from .._core.text import listing
from .._genome.coordinates import interval_names
from ._contexts import CONTEXTS
from ._controls import ControlNames, Controls
from ._matrices import from_matrices
from ._r_objects import as_table, assay_of, entries_of, features_of, is_experiment, load
from ._text import existing_file


def read_bsseq(
    path: StrPath, name: str | None = None, *, context: str = "CG", controls: ControlNames = None
) -> AnnData:
    """Read a BSseq object, as the R packages bsseq, DSS and dmrseq use it. R is not needed.

    Parameters
    ----------
    path
        An ``.rds`` or ``.rda`` file. The counts must be in it, and not in an HDF5 file beside it.
    name
        The object to read from an ``.rda`` file. It may be left out if there is only one BSseq object.
    context
        The context of the sites, which the object does not record.
    controls
        As in :func:`read_methylation`.

    Returns
    -------
    Samples by sites, with the assays ``M`` and ``Cov`` in ``layers["methylated"]`` and ``layers["total"]``, and levels
    in `X`. ``colData`` becomes `obs`. `var` has ``chrom``, ``start`` and ``end`` (0-based, half-open) and ``strand``.
    """
    check_choice("context", context, CONTEXTS)
    if (Path(path) / "se.rds").is_file():  # As saveHDF5SummarizedExperiment() writes it.
        path = Path(path) / "se.rds"
    file = existing_file(path)
    loaded = load(file)
    objects = loaded if isinstance(loaded, dict) else {name: loaded}
    found = {key: value for key, value in objects.items() if is_experiment(value) and hasattr(value, "trans")}
    if not found:
        raise ValueError(f"{file} holds no BSseq object of today's form. Write one with saveRDS(updateObject(x)).")
    if name is None and len(found) == 1:
        (name,) = found
    if name not in found:
        raise ValueError(f"name must be one of {listing(found, 20)} for {file}, not {name!r}.")
    experiment = found[name]
    assays = entries_of(experiment.assays.data)
    var = features_of(experiment)
    var.index = interval_names(var["chrom"].array, np.asarray(var["start"]), np.asarray(var["end"]))
    methylated, total = (assay_of(assays, assay, file) for assay in ("M", "Cov"))
    adata = from_matrices(methylated, total, as_table(experiment.colData), var, file)
    adata.uns.update(context=context, modification="5mC", count="reads")
    return Controls.of(controls).off_matrix(adata)
