"""Find wells that hold two cells."""

from collections.abc import Sequence

import numpy as np

from .._core.access import Data, Mask, in_memory, mask_of, modality_of
from .._core.checks import Seed, check_fraction, storable_seed
from .._core.counts import METHYLATED, TOTAL
from .._core.coverage import measure_coverage, open_all_cells
from .._core.design import as_keys
from .._core.docs import shared_arguments
from .._core.log import logger
from .._core.runner import Runner
from .._embedding.model.doublets import doublet_scores
from .._embedding.run import N_COMPONENTS, N_FEATURES, Settings, choose_features, covariates_of, run_embedding


@shared_arguments
def doublets(
    adata: Data,
    *,
    expected_rate: float = 0.05,
    threshold: float = 0.2,
    covariates: str | Sequence[str] | None = None,
    modality: str | None = None,
    mask_var: Mask = None,
    methylated_layer: str = METHYLATED,
    total_layer: str = TOTAL,
    n_jobs: int | None = None,
    progress: bool = True,
    rng: Seed = 0,
    copy: bool = False,
) -> "Data | None":
    """Find cells whose methylation is a mixture of two types.

    The cells are embedded as by :func:`pca`, and scored by how many simulated doublets lie around each. Two cells of
    one type cannot be told from one, and a real intermediate state may be taken for a doublet.

    Parameters
    ----------
    adata
        An AnnData or MuData of cells by regions, with count layers or else levels in `X`.
    expected_rate
        The share of wells that you expect to hold two cells.
    threshold
        The score above which a cell is flagged.
    covariates, mask_var
        As in :func:`pca`.
    rng
        Seeds the simulated doublets.

    Returns
    -------
    The copy if `copy` is True, and otherwise None. No cell is removed.

    ``obs["doublet_score"]``
        The estimated share of doublets around the cell in the embedding.
    ``obs["predicted_doublet"]``
        Whether that is above `threshold`.

    Examples
    --------
    >>> scmist.pp.doublets(adata, covariates="plate")  # doctest: +SKIP
    >>> adata = adata[~adata.obs["predicted_doublet"]].copy()  # doctest: +SKIP
    """
    expected_rate, threshold = check_fraction("expected_rate", expected_rate), check_fraction("threshold", threshold)
    seed, runner, met = storable_seed(rng), Runner(n_jobs, progress=progress), modality_of(adata, modality)
    candidates = np.flatnonzero(mask_of(adata, modality, mask_var, "var"))

    with open_all_cells(met, runner, methylated_layer, total_layer) as source:
        known, found = (
            covariates_of(adata, modality, as_keys(covariates))[0],
            measure_coverage(source, candidates, runner),
        )
        features, rho, dispersion = choose_features(found.features, N_FEATURES)
        settings = Settings(N_COMPONENTS, True, rho, dispersion, seed)
        embedding = run_embedding(source, candidates[features.index], known, settings, runner)
    if embedding.n_signal == 0:
        logger.warning("The cells show no types or order, so doublets cannot be told from single cells.")
    scores = doublet_scores(embedding, found.cells["total"].to_numpy(), expected_rate, np.random.default_rng(seed))

    adata = adata.copy() if copy else adata
    met = modality_of(adata, modality)
    met.obs = in_memory(met.obs).assign(doublet_score=scores, predicted_doublet=scores > threshold)
    return adata if copy else None
