"""Measure the false-positive rate on the user's own data."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from .._core.access import Data, modality_of
from .._core.checks import Seed, check_choice, check_fraction, check_integer
from .._core.docs import shared_arguments
from .._core.files import StrPath
from .._core.log import logger
from .._core.results import find_result, read_record
from .._core.runner import Runner
from .._dmcfb.run import DmcfbAgain, DmrsAgain
from .._markers.again import MarkersAgain
from .._mist.run import MistAgain
from .._scan.run import ScanAgain
from ._shuffles import Shuffles

if TYPE_CHECKING:
    from distributed import Client

MAX_SHUFFLES = 1000
FEW_SHUFFLES = 20
"""With fewer, even an exact test by shuffles could not reach a p-value of 0.05."""
_AGAIN: dict[str, Any] = {
    "mist": MistAgain,
    "dmcfb": DmcfbAgain,
    "scan": ScanAgain,
    "dmrs": DmrsAgain,
    "markers": MarkersAgain,
}


@shared_arguments
def null_check(
    adata: Data,
    *,
    key: str | None = None,
    shuffle: Literal["pseudotime", "labels"] | None = None,
    n_shuffles: int = 10,
    alpha: float = 0.05,
    modality: str | None = None,
    n_jobs: int | None = None,
    client: Client | None = None,
    scratch: StrPath | None = None,
    progress: bool = True,
    rng: Seed = 0,
) -> pd.DataFrame:
    """Repeat the tests of a stored result on shuffled data, in which every finding is false.

    The settings, cells, features and covariates are those of the fit, and the data is not changed. Where the fit has
    donors or subjects, they are shuffled whole: those in one group swap labels, one in several groups swaps its own,
    and each takes another's range of pseudotime. No shuffle repeats another, or only renames the true groups.

    Parameters
    ----------
    adata
        Data with a result of :func:`mist`, :func:`scan`, :func:`markers`, :func:`dmcfb` or :func:`dmrs`.
    key
        The result's `key_added`. See :doc:`/results` for the default.
    shuffle
        What to shuffle. By default the group labels, lineages or DMCFB's tested term, or else the pseudotime.
    n_shuffles
        The number of shuffles, at most 1,000. Each takes a little less time than the fit.
    alpha
        The threshold for p-values and q-values.
    n_jobs, client, scratch, progress
        Where the tests run, as in :func:`mist`.
    rng
        The seed of the shuffles.

    Returns
    -------
    A row for each shuffle, with ``n_tested``; ``false_positive_rate``, the share of p-values below `alpha`, which
    should average about `alpha`; and ``n_calls``, the number of q-values below it, which should mostly be 0. For a
    search, the tests are its candidate regions, and for markers each group's at each feature.

    ``attrs["n_distinct"]`` is the number of distinct shuffles that exist. If that is below `n_shuffles`, each is run
    once. Two samples against two have only 2, which say little.
    """
    met, runner = modality_of(adata, modality), Runner(n_jobs, client, progress)
    key, tool = find_result(met, key, *_AGAIN, "lead_lag")
    if tool == "lead_lag":
        fit_key = read_record(met, key, tool)["fit_key"]
        raise ValueError(f"Shuffled cells have no switch to time, and so no lag. Check the fit, with key={fit_key!r}.")
    if shuffle is not None:
        check_choice("shuffle", shuffle, ("pseudotime", "labels"))
    alpha, n_shuffles = check_fraction("alpha", alpha), check_integer("n_shuffles", n_shuffles, 1, MAX_SHUFFLES)
    again = _AGAIN[tool](adata, modality, key)
    shuffles = Shuffles(again.observations, again.tested, shuffle)
    designs, n_distinct = shuffles.draw(n_shuffles, again.design, np.random.default_rng(rng))

    tests = again.tests(designs, runner, scratch)
    counts = [[np.sum(~np.isnan(p)), np.sum(p < alpha), np.sum(q < alpha)] for p, q in tests]
    table = pd.DataFrame(counts, columns=["n_tested", "false_positive_rate", "n_calls"]).rename_axis("shuffle")
    table["false_positive_rate"] /= table["n_tested"]
    table.attrs["n_distinct"] = n_distinct
    logger.info(
        "In %d of %.4g distinct shuffles, %.1f%% of p-values are below %g.",
        *(len(table), n_distinct, 100 * table["false_positive_rate"].mean(), alpha),
    )
    if n_distinct < FEW_SHUFFLES:
        logger.warning(
            "Only %d distinct shuffles exist for this design, too few to show whether its p-values hold. They cannot "
            "reveal a chance difference between the true groups.",
            n_distinct,
        )
    return table
