"""Save results into the store that the data came from."""

from pathlib import Path

from .._core.access import Data
from .._core.files import StrPath
from ._add_results import add_results


def write_results(adata: Data, path: StrPath, *, modality: str | None = None, overwrite: bool = False) -> None:
    """Add scmist's results to an existing ``.h5ad``, ``.h5mu`` or ``.zarr`` store.

    The counts are not written again, and only the slots that results list are touched. A result replaces the store's
    under the same key if it is newer, or is the same one with changes by hand. So jobs that share a store do not undo
    each other's work. A covariate in `obsm`, such as hidden factors, is saved with its fit if the store lacks it.

    However a write ends, even by a kill or a full disk, the store opens with all of your data and holds the old result,
    the new one or none. For that an ``.h5ad`` or ``.h5mu`` file is replaced by an edited copy, and needs room for one
    in its folder. A ``.zarr`` store needs room for the results only.

    Parameters
    ----------
    adata
        Data with results, and with the same cells, features and counts as the store, in the same order.
    path
        The store. Nothing but `adata` may have it open for writing.
    modality
        The modality, if the store holds a MuData. `adata` may be the MuData or that modality's AnnData.
    overwrite
        Whether to replace the store's results with older ones too.
    """
    add_results(adata, modality, Path(path).expanduser(), overwrite=overwrite)
