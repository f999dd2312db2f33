"""Simulate bisulfite counts for groups of samples."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.ndimage import gaussian_filter1d
from scipy.special import expit, logit

from .._core.checks import Seed, check_choice, check_fraction, check_integer
from .._core.counts import new_counts
from ._limits import MAX_FEATURES, MAX_OBSERVATIONS, refuse_too_large

SUBJECT_SD = 0.6
SHARE_SD = 0.6
CELL_TYPE_SHIFT = 3.0


def simulate_cohort(
    n_sites: int = 50_000,
    n_samples: int | Mapping[str, int] = 6,
    *,
    n_regions: int | None = None,
    region_sites: tuple[int, int] = (10, 120),
    effect: tuple[float, float] = (0.1, 0.35),
    term: Literal["group", "age", "group:visit"] = "group",
    paired: bool = False,
    n_visits: int = 1,
    sample_sd: float | Mapping[str, float] = 0.3,
    depth: float | Mapping[str, float] = 12.0,
    duplication: float = 1.0,
    missing: float = 0.25,
    depth_effect: float = 0.0,
    age_effect: float = 0.0,
    nonconversion: float | Mapping[str, float] = 0.0,
    cell_share: float | Mapping[str, float] = 0.0,
    rng: Seed = 0,
) -> AnnData:
    """Simulate a bulk cohort with islands, variable replicates and known differentially methylated regions.

    A fifth of the CpGs lie in islands, where they are close together and mostly unmethylated. Each CpG has a level of
    its own, and each sample departs from its group both smoothly and from site to site.

    Parameters
    ----------
    n_sites
        CpGs, all on one chromosome.
    n_samples
        Samples in each of the groups ``control`` and ``case``, or a number for each group by name. With
        `n_visits`, these are subjects.
    n_regions
        Regions in which one group, never the first, is changed. By default one per 500 CpGs.
    region_sites
        The range of a region's number of CpGs. ``(1, 1)`` changes single CpGs.
    effect
        The range of a region's change in methylation level, which points towards 0.5.
    term
        What the regions change with: the group; age, from the youngest to the oldest; or the last visit in one group.
    paired
        Whether each subject gives a sample to every group.
    n_visits
        Samples from each subject in each group. Subjects with several samples differ by 0.6 logits.
    sample_sd
        How far a sample departs smoothly from its group, in logits, for all samples or for each group by name.
    depth
        Mean molecules at a CpG, for all samples or for each group by name.
    duplication
        Mean reads of each molecule.
    missing
        The share of entries that lose their reads.
    depth_effect
        The change in logit methylation per unit of log(reads + 1), from site to site within a sample.
    age_effect
        The change in logit methylation per decade of age, at every CpG. Each group is ten years older than the one
        before, on average, so this confounds the groups unless ``age`` is a covariate.
    nonconversion
        The share of unmethylated cytosines that read as methylated, for all samples or for each group by name.
    cell_share
        The typical share of a second cell type, which differs in a tenth of the genome, for all samples or for each
        group by name. It varies from sample to sample, and confounds the groups if theirs differ.
    rng
        Seed or generator.

    Returns
    -------
    Samples by CpGs, with ``layers["methylated"]`` and ``layers["total"]``, raw levels in ``X``, and:

    ``obs["group"]``, ``obs["age"]``
        Each sample's group, and its age in years.
    ``obs["subject"]``, ``obs["visit"]``
        With `paired` or `n_visits`, whose sample it is, and which.
    ``obs["true_cell_share"]``
        With `cell_share`, each sample's own.
    ``var["chrom"]``, ``var["start"]``, ``var["end"]``, ``var["island"]``
        Where each CpG lies.
    ``var["true_region"]``, ``var["true_group"]``, ``var["true_difference"]``
        The number of the CpG's region or -1, the group that is changed there, and by how much: for age, per year.
    """
    n_sites = check_integer("n_sites", n_sites, 1, MAX_FEATURES)
    sizes = dict(n_samples) if isinstance(n_samples, Mapping) else {"control": n_samples, "case": n_samples}
    by_group = [
        dict(x) if isinstance(x, Mapping) else dict.fromkeys(sizes, x)
        for x in (depth, sample_sd, nonconversion, cell_share)
    ]
    if len(sizes) < 2 or any(values.keys() != sizes.keys() for values in by_group):
        raise ValueError(
            "n_samples must name at least two groups, and depth, sample_sd, nonconversion and cell_share the same ones."
        )
    depths, sds = by_group[:2]
    escaped = [check_fraction("nonconversion", by_group[2][name]) for name in sizes]
    shares = np.array([check_fraction("cell_share", by_group[3][name]) for name in sizes])
    check_choice("term", term, ("group", "age", "group:visit"))
    n_visits = check_integer("n_visits", n_visits, 2 if term == "group:visit" else 1)
    sizes = {name: check_integer("n_samples", size, 1) for name, size in sizes.items()}
    refuse_too_large("samples", sum(sizes.values()) * n_visits, MAX_OBSERVATIONS)
    refuse_too_large("samples × sites", sum(sizes.values()) * n_visits * n_sites)
    if not 1 <= duplication <= 1000:
        raise ValueError(f"duplication must be from 1 to 1,000, not {duplication!r}.")
    if not all(0 < value <= 1e6 for value in depths.values()):
        raise ValueError(f"depth must be above 0 and at most a million, not {depth!r}.")
    longest = check_integer("region_sites", region_sites[1], check_integer("region_sites", region_sites[0], 1))
    n_regions = n_sites // 500 if n_regions is None else n_regions
    check_integer("n_regions", n_regions, 0, n_sites // (longest + 1))
    if not 0 <= effect[0] <= effect[1] <= 0.5:
        raise ValueError(f"effect must be a range within 0 to 0.5, not {effect}.")
    check_fraction("missing", missing)
    generator = np.random.default_rng(rng)
    codes = np.repeat(np.arange(len(sizes)), list(sizes.values()))
    subject = np.arange(len(codes)) - paired * np.searchsorted(codes, codes)
    visit = np.tile(np.arange(n_visits), len(codes))
    names, codes, subject = list(sizes), codes.repeat(n_visits), subject.repeat(n_visits)
    has_repeats = paired or n_visits > 1

    field = _smooth_field(n_sites, 15, generator)
    island = field > 0.8
    start = 10_000 + np.cumsum(generator.geometric(np.where(island, 1 / 14, 1 / 112)))
    baseline = expit(1.6 - 4 * expit(4 * (field - 0.8)) + generator.normal(0, 0.6, n_sites))
    region, changed, difference = _regions(baseline, n_regions, region_sites, len(sizes), effect, generator)
    age = (45 + 10 * codes + generator.normal(0, 10, len(codes))).round()
    years = max(np.ptp(age), 1)
    site_depth = generator.gamma(3, 1 / 3, n_sites)
    own = [SUBJECT_SD * _smooth_field(n_sites, 10, generator) if has_repeats else 0 for _ in range(subject.max() + 1)]

    shares, marks = shares[codes], np.zeros(n_sites)
    if shares.any():
        shares = expit(logit(shares) + generator.normal(0, SHARE_SD, len(codes)))
        marks = np.where(baseline < 0.5, CELL_TYPE_SHIFT, -CELL_TYPE_SHIFT) * (
            _smooth_field(n_sites, 10, generator) > 1.28
        )

    methylated, total = np.empty((2, len(codes), n_sites), dtype=np.int32)
    for i, g in enumerate(codes):
        reads = generator.poisson(depths[names[g]] * site_depth * generator.gamma(4, 1 / 4, n_sites))
        total[i] = reads * (generator.random(n_sites) >= missing)
        is_exposed = (changed == g) & (term == "group" or visit[i] == n_visits - 1)
        exposure = (age[i] - age.min()) / years if term == "age" else is_exposed
        logits = logit(np.clip(baseline + difference * exposure, 0.01, 0.99)) + own[subject[i]]
        logits += sds[names[g]] * _smooth_field(n_sites, 10, generator) + generator.normal(0, 0.35, n_sites)
        logits += depth_effect * (np.log1p(total[i]) - np.log1p(depths[names[g]]))
        logits += age_effect * (age[i] - age.mean()) / 10
        level = (1 - shares[i]) * expit(logits) + shares[i] * expit(logits + marks)
        methylated[i] = generator.binomial(total[i], level + (1 - level) * escaped[g])
        if duplication > 1:
            molecules = np.array([methylated[i], total[i] - methylated[i]])
            copies = molecules + generator.poisson(generator.gamma(molecules, duplication - 1))
            methylated[i], total[i] = copies[0], copies.sum(axis=0)

    obs = pd.DataFrame(
        {"group": pd.Categorical.from_codes(codes, names), "age": age},
        index=[f"sample{i + 1:02}" for i in range(len(codes))],
    )
    if has_repeats:
        obs["subject"] = pd.Categorical([f"subject{number + 1:02}" for number in subject])
        obs["visit"] = pd.Categorical.from_codes(visit, [f"visit{number + 1}" for number in range(n_visits)])
    if shares.any():
        obs["true_cell_share"] = shares
    var = pd.DataFrame(
        {
            "chrom": pd.Categorical.from_codes(np.zeros(n_sites, dtype=int), ["chr1"]),
            "start": start,
            "end": start + 1,
            "island": island,
            "true_region": region,
            "true_group": pd.Categorical.from_codes(changed, names),
            "true_difference": difference / years if term == "age" else difference,
        },
        index=[f"chr1:{position}-{position + 1}" for position in start.tolist()],
    )
    return new_counts(methylated, total, obs, var)


def _smooth_field(n_sites: int, width: float, generator: np.random.Generator) -> np.ndarray:
    """Return white noise under a Gaussian kernel, with unit variance."""
    return gaussian_filter1d(generator.normal(size=n_sites), width, mode="wrap") * np.sqrt(2 * np.sqrt(np.pi) * width)


def _regions(
    baseline: np.ndarray,
    n_regions: int,
    region_sites: tuple[int, int],
    n_groups: int,
    effect: tuple[float, float],
    generator: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Place regions at random, without overlap. Return each site's region, changed group and change."""
    n_sites = len(baseline)
    lengths = np.exp(generator.uniform(np.log(region_sites[0]), np.log(region_sites[1]), n_regions))
    lengths = lengths.round().astype(int)
    free = np.sort(generator.choice(n_sites - lengths.sum(), n_regions, replace=False))
    region, changed, difference = np.full(n_sites, -1), np.full(n_sites, -1), np.zeros(n_sites)
    for r, (first, length) in enumerate(zip(free + np.cumsum(lengths) - lengths, lengths, strict=True)):
        sites = slice(first, first + length)
        region[sites], changed[sites] = r, generator.integers(1, n_groups)
        difference[sites] = generator.uniform(*effect) * (1 if baseline[sites].mean() < 0.5 else -1)
    return region, changed, difference
