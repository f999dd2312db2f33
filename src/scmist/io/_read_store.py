"""Open a store without loading its counts."""

from .._core import stores
from .._core.access import Data
from .._core.files import StrPath


def read_store(path: StrPath) -> Data:
    """Open a ``.zarr``, ``.h5ad`` or ``.h5mu`` store, and leave its counts on disk.

    The object, its views and its copies keep their own counts even if the store is later replaced or deleted. They can
    be saved over their own zarr store. HDF5 refuses that for a file that is open, so save under another name, or add
    the results with :func:`write_results`. See :doc:`/scaling`.

    Parameters
    ----------
    path
        The store.

    Returns
    -------
    An AnnData or a MuData. `X`, `layers` and the arrays in `varm` are Dask arrays, and all else is in memory.

    Examples
    --------
    >>> adata = scmist.io.read_store("atlas.zarr")  # doctest: +SKIP
    >>> scmist.tl.mist(adata, "pseudotime")  # doctest: +SKIP
    >>> scmist.io.write_results(adata, "atlas.zarr")  # doctest: +SKIP
    """
    return stores.read_store(path)
