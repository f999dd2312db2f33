"""Differentially methylated cytosines between groups of samples."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Literal

import numpy as np
from anndata import AnnData
from threadpoolctl import threadpool_limits

from .._core.access import Data, Mask, modality_of
from .._core.checks import Seed, check_choice, check_integer, storable_seed
from .._core.counts import METHYLATED, TOTAL, open_source
from .._core.design import as_keys
from .._core.docs import shared_arguments
from .._core.files import StrPath
from .._core.log import keeping_warnings
from .._core.runner import Runner
from .._dmcfb.design import Design, Question, read_design
from .._dmcfb.model.settings import Settings
from .._dmcfb.run import run
from .._dmcfb.stored import claim, write_fit
from .._genome.conversion import Conversion
from .._genome.coordinates import chromosome_key
from .._genome.profile import read_profile
from .._genome.sites import Sites, located
from .._genome.whole import are_chosen
from .._samples.compare import MAX_SAMPLES, Comparison, warn_of_sexes, warn_of_shift, warn_of_suspects

if TYPE_CHECKING:
    from distributed import Client

COARSEST_RESOLUTION = 500
MAX_DRAWS = 100_000
PROFILE_SITES = 2**15


@keeping_warnings()
@shared_arguments
def dmcfb(
    adata: Data,
    groupby: str | None = None,
    *,
    design: str | None = None,
    term: str | Sequence[str] | None = None,
    sample_key: str | None = None,
    reference: str | int | None = None,
    contrasts: Mapping[str, Mapping[str, float]] | None = None,
    method: Literal["fast", "exact"] = "fast",
    covariates: str | Sequence[str] | None = None,
    adjust_global: bool = False,
    adjust_conversion: bool = True,
    resolution: int | None = None,
    sample_resolution: int | None = None,
    block_size: int | None = None,
    max_gap: int = 5000,
    group_scale: float | None = None,
    sample_scale: float | None = None,
    site_scale: float | None = None,
    overdispersion: float | None = None,
    depth_effect: float | None = None,
    n_draws: int = 1000,
    n_warmup: int = 200,
    impute: bool = False,
    modality: str | None = None,
    methylated_layer: str = METHYLATED,
    total_layer: str = TOTAL,
    mask_obs: Mask = None,
    mask_var: Mask = None,
    key_added: str = "dmcfb",
    n_jobs: int | None = None,
    client: Client | None = None,
    scratch: StrPath | None = None,
    progress: bool = True,
    rng: Seed = 0,
    copy: bool = False,
) -> Data | None:
    """Test each CpG for differences between samples, by binomial functional regression.

    This is DMCFB (Shokoohi, Stephens and Greenwood, 2024). The logit of methylation is a sum of smooth curves along
    the genome, for the baseline, each term of the design, each subject and each sample.
    See :doc:`/dmcfb`.

    Parameters
    ----------
    adata
        Samples or pseudobulks by sites, with counts in two layers and ``var["chrom"]`` and ``var["start"]``. Sites may
        come in any order, and the counts may be sparse or lazy. Features that ``var["end"]`` shows to be tiles or
        regions are each tested as a unit, without smoothing.
    groupby
        The column of `obs` that holds the groups. Samples without a group are left out.
    design
        In place of `groupby` and `covariates`, a formula such as ``"~ age + sex"`` or ``"~ group * visit"``. It may
        hold names of columns of `obs`, in backticks if they are odd, and the operators ``+``, ``:`` and ``*``.
    term
        The term of `design` to test, such as ``"age"`` or ``"group:visit"``. Needed if there are several. A list
        of terms is tested jointly. As in R, ``"age:tissue"`` is each tissue's slope if the design has no ``age``.
    sample_key
        The column of `obs` that names the subject, such as the patient, of each sample. Give it for pairs and for
        repeated measures: subjects are then the replicates.
    reference
        The group that the others are compared with, by default the first. All other pairs are compared too.
        ``"rest"`` compares each group with the mean of the others instead, unless a group has that name.
    contrasts
        In place of all pairs, named contrasts with weights that sum to 0, such as
        ``{"gut vs brain": {"colon": 0.5, "ileum": 0.5, "brain": -1}}``.
    method
        ``"fast"`` gives levels and intervals in closed form, and ``"exact"`` from the paper's block Gibbs sampler,
        which takes about a thousand times as long. Both use the same test.
    covariates
        Continuous or categorical columns of `obs`, or keys of `obsm` such as ``"hidden_factors"``, to adjust for. Their
        effects may change along the genome.
    adjust_global
        Whether to find change beyond each sample's genome-wide shift, which is estimated whatever `mask_var` says.
    adjust_conversion
        Whether to correct for cytosines that escaped conversion: by ``obs["nonconversion"]`` where that is known, and
        otherwise by each sample's level at the cohort's unmethylated sites, whatever `mask_var` says.
    resolution
        Sites per basis function of the groups' curves. By default as many as give a sample reads at six.
    sample_resolution
        Sites over which a sample's own curve keeps its course. At least `resolution`, and by default three times that.
    block_size
        Sites that are solved together, before the overlap with neighbouring blocks. By default 16 times `resolution`.
    max_gap
        Nothing is shared across a gap of more base pairs than this.
    group_scale, sample_scale, site_scale
        Prior standard deviations, in logits, of the groups' curves, the samples' curves and each site's own level.
        By default they are estimated. The groups' prior widens by itself wherever the data show a difference.
    overdispersion
        The correlation between reads of one sample at one site, as in a beta-binomial. By default it is estimated.
    depth_effect
        The change in logit methylation per unit of log(reads + 1), from site to site within a sample. By default it is
        estimated; 0 leaves the term out.
    n_draws, n_warmup
        Sweeps of the Gibbs sampler to keep, and to discard before them: at most 100,000 each.
    impute
        Whether to store a smoothed level for every sample at every site, with or without reads.
    mask_obs, mask_var
        The samples and sites to use: booleans, or the name of a column of them.
    key_added
        The prefix of the slots written.
    rng
        Seed or generator, for the null tracks that :func:`dmrs` uses and for the Gibbs sampler.

    Returns
    -------
    The copy if `copy` is set, and otherwise None. :func:`scmist.get.dmc_table` gives each contrast's differences,
    intervals and calls, from these slots:

    ``var["dmcfb_pvalue"]``, ``var["dmcfb_qvalue"]``
        The test of any difference between the groups that have reads at the site.
    ``var["dmcfb_status"]``
        ``"ok"``, or why some or all contrasts were not tested, or ``"not converged"`` for unreliable levels.
    ``var["dmcfb_alone"]``
        Whether the site stands out from its neighbours, and was tested on its own reads.
    ``varm["dmcfb_logit"]``, ``varm["dmcfb_logit_sd"]``
        Each group's logit level, at average covariates, and its standard deviation. The groups of a continuous term
        are a low and a high value, and those of an interaction its combinations.
    ``varm["dmcfb_contrast_sd"]``, ``varm["dmcfb_z"]``, ``varm["dmcfb_log10_qvalue"]``
        Each contrast's standard deviation, its test statistic and its q-value.
    ``varm["dmcfb_methylated"]``, ``varm["dmcfb_total"]``, ``varm["dmcfb_n_samples"]``
        Each group's reads, and its samples with any.
    ``varm["dmcfb_null"]``
        Tracks of test statistics without any group effect, for :func:`dmrs`.
    ``obs["dmcfb_group"]``
        The group of each sample that was used.
    ``obs["dmcfb_weight"]``, ``obs["dmcfb_status"]``
        What each sample counts for, beside a typical one of its group, and whether it was weighed down or left out.
    ``obs["dmcfb_nonconversion"]``
        The share of unmethylated cytosines that was taken to read as methylated.
    ``layers["dmcfb_level"]``
        With `impute`, each sample's smoothed level.
    ``uns["dmcfb"]``
        The labels of groups and contrasts, the settings, the estimated ``parameters`` and, where no group has
        replicates, a ``caveat``.

    Examples
    --------
    >>> cohort = scmist.datasets.simulate_cohort(5000)
    >>> scmist.tl.dmcfb(cohort, "group", reference="control", covariates="age")
    >>> calls = scmist.get.dmc_table(cohort, max_qvalue=0.05)
    >>> scmist.tl.dmcfb(cohort, design="~ age + group", term="age", key_added="age")
    """
    check_choice("method", method, ("fast", "exact"))
    resolution = _optional_integer("resolution", resolution, 2, COARSEST_RESOLUTION)
    settings = Settings(
        method=method,
        adjust_global=bool(adjust_global),
        adjust_conversion=bool(adjust_conversion),
        resolution=resolution,
        sample_resolution=_optional_integer("sample_resolution", sample_resolution, resolution or 2, 100_000),
        block_size=_optional_integer("block_size", block_size, 20),
        max_gap=check_integer("max_gap", max_gap, 1, 100_000),
        group_scale=_optional_number("group_scale", group_scale, 0.01, 10),
        sample_scale=_optional_number("sample_scale", sample_scale, 0.01, 10),
        site_scale=_optional_number("site_scale", site_scale, 0.01, 10),
        overdispersion=_optional_number("overdispersion", overdispersion, 0, 0.99),
        depth_effect=_optional_number("depth_effect", depth_effect, -5, 5),
        n_draws=check_integer("n_draws", n_draws, 20, MAX_DRAWS),
        n_warmup=check_integer("n_warmup", n_warmup, 0, MAX_DRAWS),
        impute=bool(impute),
        seed=storable_seed(rng),
    )
    runner = Runner(n_jobs, client, progress)
    counts = modality_of(adata, modality)
    claim(counts, key_added, settings)
    question = Question(groupby, as_keys(covariates), design, term, reference, sample_key, contrasts)
    resolved = read_design(adata, modality, question, mask_obs, mask_var)
    genome = resolved.sites if mask_var is None else Sites.of(counts, located(counts))
    with open_source(
        counts,
        resolved.observations.rows,
        runner,
        methylated_layer=methylated_layer,
        total_layer=total_layer,
        scratch=scratch,
    ) as source:
        rows, profile = source.rows, read_profile(source, genome, runner, PROFILE_SITES)
        conversion = Conversion.of(counts, rows, profile) if adjust_conversion else Conversion(np.zeros(len(rows)))
        fit = run(source, counts, resolved, settings, runner, conversion)
    target = adata.copy() if copy else adata
    write_fit(modality_of(target, modality), key_added, resolved, settings, fit, (methylated_layer, total_layer))
    _warn_of_samples(counts, resolved, Comparison(profile, conversion.escaped), settings)
    return target if copy else None


def _warn_of_samples(adata: AnnData, design: Design, comparison: Comparison, settings: Settings) -> None:
    """Mention what `check_samples` would find that misleads this fit."""
    if not comparison.is_possible:
        return
    cohort, formula, rows = design.cohort, design.formula, design.observations.rows
    (tested, known), names = cohort.columns, list(formula.tested)
    if len(rows) <= MAX_SAMPLES:
        groups = cohort.groups if formula.has_labels else np.zeros(len(rows), int)
        with threadpool_limits(1):
            suspects = comparison.suspects(groups, cohort.subjects, formula.covariates())
        warn_of_suspects(suspects, adata.obs_names[rows], groups, formula.groups().labels, " See tl.check_samples.")
    if {"X", "Y"} & set(map(chromosome_key, design.sites.chromosomes)):
        warn_of_sexes(comparison, tested, known, names)
    if not (settings.adjust_global or are_chosen(adata)):
        warn_of_shift(comparison, tested, known, names)


def _optional_integer(name: str, value: int | None, minimum: int, maximum: int | None = None) -> int | None:
    return None if value is None else check_integer(name, value, minimum, maximum)


def _optional_number(name: str, value: float | None, minimum: float, maximum: float) -> float | None:
    if value is not None and not (isinstance(value, Real) and minimum <= value <= maximum):
        raise ValueError(f"{name} must be a number from {minimum} to {maximum}, or None to estimate it, not {value!r}.")
    return None if value is None else float(value)
