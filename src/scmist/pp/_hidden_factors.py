"""Unmeasured differences between samples, as covariates."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from .._core.access import Data, Mask, modality_of
from .._core.checks import Seed, check_integer
from .._core.counts import METHYLATED, TOTAL, open_source
from .._core.design import as_keys
from .._core.docs import shared_arguments
from .._core.files import StrPath
from .._core.log import logger
from .._core.results import is_storable
from .._core.runner import Runner
from .._core.text import listing
from .._dmcfb.design import Question, read_design
from .._genome.conversion import Conversion
from .._genome.profile import read_profile
from .._samples.factors import find_factors, refuse_inseparable

N_SITES = 2**17


@shared_arguments
def hidden_factors(
    adata: Data,
    groupby: str | None = None,
    *,
    design: str | None = None,
    term: str | Sequence[str] | None = None,
    sample_key: str | None = None,
    covariates: str | Sequence[str] | None = None,
    n_factors: int | None = None,
    modality: str | None = None,
    methylated_layer: str = METHYLATED,
    total_layer: str = TOTAL,
    mask_obs: Mask = None,
    mask_var: Mask = None,
    key_added: str = "hidden_factors",
    n_jobs: int | None = None,
    scratch: StrPath | None = None,
    progress: bool = True,
    rng: Seed = 0,
    copy: bool = False,
) -> Data | None:
    """Estimate what differs between samples at many sites at once, such as cell composition or an unrecorded batch.

    Unlike principal components, the factors leave the tested effect in place, even where they go with it. Pass them to
    :func:`~scmist.tl.dmcfb` to find the changes that they do not explain. See :doc:`/cohorts`.

    Parameters
    ----------
    adata
        Samples by sites or tiles, from across the genome.
    groupby, design, term, sample_key, covariates
        The study, as :func:`~scmist.tl.dmcfb` will be told it.
    n_factors
        How many to find. By default those that stand out from the noise: from none to ten.
    mask_obs, mask_var
        The samples and sites to use: booleans, or the name of a column of them.
    key_added
        The key of `obsm` to write.
    rng
        Seed or generator, for the noise that the factors are compared with.

    Returns
    -------
    The copy if `copy` is set, and otherwise None.

    ``obsm["hidden_factors"]``
        Samples by factors, each with a variance of 1, and NaN for samples that were left out. It may have no columns.

    Raises
    ------
    ValueError
        If a factor cannot be told from what is tested.

    Examples
    --------
    >>> scmist.pp.hidden_factors(cohort, "group", covariates="age")  # doctest: +SKIP
    >>> scmist.tl.dmcfb(cohort, "group", covariates=["age", "hidden_factors"])  # doctest: +SKIP
    """
    n_factors = None if n_factors is None else check_integer("n_factors", n_factors, 0)
    if not is_storable(key_added):
        raise ValueError(f"key_added={key_added!r} cannot be written to a file. Use a name without slashes.")
    counts, runner = modality_of(adata, modality), Runner(n_jobs, progress=progress)
    question = Question(groupby, as_keys(covariates), design, term, None, sample_key)
    study = read_design(adata, modality, question, mask_obs, mask_var)
    if key_added in study.observations.matrices:
        raise ValueError(f"The design holds {key_added!r}, which would be replaced. Leave it out, or pass key_added.")
    cohort, rows, names = study.cohort, study.observations.rows, list(study.formula.tested)
    with open_source(
        counts, rows, runner, methylated_layer=methylated_layer, total_layer=total_layer, scratch=scratch
    ) as source:
        profile = read_profile(source, study.sites, runner, N_SITES)
    escaped, generator = Conversion.of(counts, rows, profile).escaped, np.random.default_rng(rng)
    with threadpool_limits(1):
        factors = find_factors(profile, escaped, *cohort.columns, cohort.subjects, n_factors, generator)
    share = refuse_inseparable(factors, *cohort.columns, cohort.groups if study.formula.has_labels else None, names)
    logger.info(
        "Found %d hidden factors. %s explains up to %.0f%% of them.", factors.shape[1], listing(names), 100 * share
    )

    stored = np.full((counts.n_obs, factors.shape[1]), np.nan)
    stored[rows] = factors
    target = adata.copy() if copy else adata
    modality_of(target, modality).obsm[key_added] = stored
    return target if copy else None
