"""P-values beside those that chance would give."""

from __future__ import annotations

import numpy as np
import pandas as pd

from .._core.access import Data
from .._core.docs import shared_arguments
from ._tests import read_tests


@shared_arguments
def pvalues(
    adata: Data, *, contrast: str | None = None, key: str | None = None, modality: str | None = None
) -> pd.DataFrame:
    """Return a result's p-values from the least, each beside what its rank would have if nothing changed.

    Parameters
    ----------
    adata
        Data with the result of any test. Enrichment, links and lags are found only by their `key`.
    contrast
        A label such as ``"case vs control"``. By default the test of any difference or, in a scan, all contrasts.
    key
        The `key_added` of the result, such as ``"dmrs"``. See :doc:`/results` for the default.

    Returns
    -------
    ``pvalue``, ``expected`` and ``qvalue`` for each tested feature, site or candidate region. ``attrs["unit"]`` says
    which.
    """
    tests = read_tests(adata, modality, key, contrast)[["pvalue", "qvalue"]].sort_values("pvalue", kind="stable")
    tests.insert(1, "expected", np.arange(1, len(tests) + 1) / (len(tests) + 1))
    return tests
