"""Checks of a cohort's samples, before they are compared."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from .._core.access import Data, Mask, mask_of, modality_of
from .._core.counts import METHYLATED, TOTAL, open_source
from .._core.design import as_keys, encode_covariates, indicators
from .._core.docs import shared_arguments
from .._core.files import StrPath
from .._core.log import keeping_warnings
from .._core.observations import Keys, Observations
from .._core.results import claim_slots
from .._core.runner import Runner
from .._core.text import listing
from .._dmcfb.design import in_order
from .._genome.conversion import Conversion
from .._genome.profile import read_profile
from .._genome.sites import Sites
from .._samples.compare import LEAST_WINDOWS, MAX_SAMPLES, Comparison
from .._samples.stored import COMPONENTS, EVIDENCE, TOOL, write_checks

N_SITES = 2**18


@keeping_warnings()
@shared_arguments
def check_samples(
    adata: Data,
    groupby: str | None = None,
    *,
    sample_key: str | None = None,
    covariates: str | Sequence[str] | None = None,
    modality: str | None = None,
    methylated_layer: str = METHYLATED,
    total_layer: str = TOTAL,
    mask_obs: Mask = None,
    mask_var: Mask = None,
    key_added: str = "check",
    n_jobs: int | None = None,
    scratch: StrPath | None = None,
    progress: bool = True,
    copy: bool = False,
) -> Data | None:
    """Find outliers, duplicates and samples that resemble another group, and tell each sample's sex.

    Samples are compared in short windows across the autosomes. Nothing is removed. :func:`scmist.pl.samples` draws the
    result. See :doc:`/cohorts`.

    Parameters
    ----------
    adata
        From 3 to 2,000 samples or pseudobulks, by sites or tiles from across the genome.
    groupby
        The column of `obs` that holds the groups. Without it, no label is checked.
    sample_key
        The column of `obs` that names each sample's subject. A subject's samples are expected to be alike.
    covariates
        Columns of `obs` or keys of `obsm`, such as a batch, by which a sample may resemble another group.
    mask_obs, mask_var
        The samples and sites to use: booleans, or the name of a column of them.
    key_added
        The prefix of the slots written.

    Returns
    -------
    The copy if `copy` is set, and otherwise None. These columns of `obs` are written:

    ``check_status``
        ``"ok"``, ``"outlier"``, ``"other group"`` or ``"duplicate"``. Both samples of a duplicate are marked.
    ``check_outlier_score``
        The squared distance to the most similar sample, as a multiple of the usual one. Outliers are above 3.
    ``check_group``, ``check_other_group``, ``check_position``
        The sample's group, the nearest other one, and where it lies between their centres, from 0 to 1.
    ``check_duplicate_of``
        The other sample of a duplicate.
    ``check_depth``, ``check_covered``, ``check_level``, ``check_nonconversion``
        Mean reads at a site, the share of windows with any, their level, and the share that escaped conversion.
    ``check_sex``, ``check_x_depth``, ``check_y_depth``
        ``"female"`` or ``"male"`` if X and Y show it, and their depths over the autosomes'.
    ``check_pc1`` to ``check_pc5``
        The principal components.

    Examples
    --------
    >>> cohort = scmist.datasets.simulate_cohort(5000)
    >>> scmist.tl.check_samples(cohort, "group")
    >>> scmist.tl.dmcfb(cohort, "group", mask_obs=cohort.obs["check_status"] == "ok")
    """
    counts, runner = modality_of(adata, modality), Runner(n_jobs, progress=progress)
    claim_slots(counts, key_added, TOOL, obs=[*EVIDENCE, *COMPONENTS])
    keys = Keys(groupby=groupby, sample_key=sample_key, covariates=as_keys(covariates))
    observations = in_order(Observations.of(adata, modality, keys, mask_obs))
    rows, n, donor = observations.rows, len(observations), observations.donor_codes
    if not 3 <= n <= MAX_SAMPLES:
        raise ValueError(
            f"The checks compare from 3 to {MAX_SAMPLES:,} samples, not {n:,}. Sum cells with pp.pseudobulk."
        )
    if (names := counts.obs_names[rows]).has_duplicates:
        raise ValueError(
            f"The samples {listing(names[names.duplicated()])} repeat. Call obs_names_make_unique() first."
        )
    groups = np.zeros(n, int) if observations.groups is None else observations.groups.codes.astype(int)
    beside = {} if groupby is None else {groupby: indicators(groups, groups.max() + 1)}
    known = encode_covariates(observations.covariates, n, beside=beside).matrix

    sites = Sites.of(counts, mask_of(adata, modality, mask_var, "var"))
    with open_source(
        counts, rows, runner, methylated_layer=methylated_layer, total_layer=total_layer, scratch=scratch
    ) as source:
        profile = read_profile(source, sites, runner, N_SITES)
    conversion = Conversion.of(counts, rows, profile)
    comparison = Comparison(profile, conversion.escaped)
    if not comparison.is_possible or np.isnan(comparison.distances.excess).all():
        raise ValueError(
            f"The checks need {LEAST_WINDOWS} windows of neighbouring sites with reads in several samples, since a few "
            "loci cannot tell a wrong sample from a true difference. Use the object with all of its sites."
        )
    with threadpool_limits(1):
        found = comparison.suspects(groups, np.arange(n) if donor is None else donor, known)
        target = adata.copy() if copy else adata
        write_checks(modality_of(target, modality), key_added, observations, comparison, conversion, found)
    return target if copy else None
