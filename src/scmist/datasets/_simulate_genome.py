"""Simulate the sparse calls of single cells at every CpG."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse
from scipy.special import expit

from .._core.checks import Seed, check_fraction, check_integer
from .._core.counts import new_counts
from .._genome.coordinates import interval_names
from ._limits import MAX_FEATURES, MAX_OBSERVATIONS, refuse_too_large

READ_LENGTH = 150
PATCH_LENGTH = 1000
"""The base pairs over which a cell's own departure from the usual level holds."""
ISLAND_RUN, ISLAND_SHARE = 30, 0.1
"""Sites come in runs of this many, of which this share are dense and unmethylated."""
SITES_PER_REGION = 500
REGION_SITES = (5, 60)
SWITCHED_LOGIT = 2.5


def simulate_genome(
    n_cells: int = 500,
    n_sites: int = 50_000,
    *,
    coverage: float = 0.05,
    changing: float = 0.5,
    effect: tuple[float, float] = (0.15, 0.6),
    along: str = "pseudotime",
    groups: Sequence[float] = (0.5, 0.5),
    drift: float = 0.0,
    depth_ratio: float = 1.0,
    n_donors: int = 1,
    rng: Seed = 0,
) -> AnnData:
    """Simulate single cells at every CpG of a chromosome, with regions for :func:`scmist.tl.scan` to find.

    Reads of 150 bp fall at random. One region in 500 sites, of 5 to 60 CpGs, is in the opposite state in a share of the
    cells. In some regions that share follows pseudotime or group, and in the others it does not.

    Parameters
    ----------
    n_cells, n_sites
        The size of the data.
    coverage
        The reads over an average site in an average cell.
    changing
        The share of the regions that follow pseudotime or group.
    effect
        The range of the largest share of cells that a region has in the opposite state.
    along
        What those regions follow: ``"pseudotime"``, as switches and some pulses, or ``"group"``, as marks of one group.
    groups
        The share of the cells in each group. Groups are consecutive stretches of pseudotime.
    drift
        The genome-wide rise from the first cell to the last, in logits.
    depth_ratio
        How many times deeper the last cell is than the first.
    n_donors
        The donors, which are consecutive stretches of pseudotime too. With several, the regions that don't change
        have a share of their own in each donor.
    rng
        The random seed.

    Returns
    -------
    Cells by sites with sparse count layers, and ``pseudotime``, ``group`` and ``donor`` in `obs`. ``uns["truth"]``
    lists the regions: ``chrom``, ``start``, ``end``, whether each ``changes``, its signed ``effect`` as a share of
    cells, and, along groups, the ``group`` that it marks.
    """
    n_cells = check_integer("n_cells", n_cells, 2, MAX_OBSERVATIONS)
    n_sites = check_integer("n_sites", n_sites, SITES_PER_REGION, MAX_FEATURES)
    n_donors = check_integer("n_donors", n_donors, 1, max(n_cells, 1000))
    if not 0 < depth_ratio < np.inf:
        raise ValueError(f"depth_ratio must be a number above 0, not {depth_ratio!r}.")
    mean_depth = check_fraction("coverage", coverage) * np.mean(depth_ratio ** np.linspace(-0.5, 0.5))
    refuse_too_large("calls", n_cells * n_sites * mean_depth)
    refuse_too_large("cells × regions", max(n_cells, n_donors) * (n_sites // SITES_PER_REGION))
    if along not in ("pseudotime", "group"):
        raise ValueError(f"along must be 'pseudotime' or 'group', not {along!r}.")
    random = np.random.default_rng(rng)
    time = random.random(n_cells)
    group = np.searchsorted(np.cumsum(groups) / np.sum(groups), time)
    donor = (time * n_donors).astype(int)
    start, logit = _chromosome(n_sites, random)

    n_regions = n_sites // SITES_PER_REGION
    length = np.geomspace(*REGION_SITES, 1000)[random.integers(1000, size=n_regions)].astype(int)
    first = SITES_PER_REGION * np.arange(n_regions) + random.integers(SITES_PER_REGION - length)
    region, direction = np.full(n_sites, -1), np.empty(n_regions)
    for r, sites in enumerate(map(slice, first, first + length)):
        region[sites], direction[r] = r, -np.sign(logit[sites].mean())
    changes = random.permutation(n_regions) < check_fraction("changing", changing) * n_regions
    size, marked = random.uniform(*effect, n_regions), random.integers(len(groups), size=n_regions)
    course = _time_courses(time, n_regions, random) if along == "pseudotime" else group[:, None] == marked
    steady = random.beta(0.5, 0.5, (n_donors, n_regions))[donor] if n_donors > 1 else 0.5
    switched = random.random((n_cells, n_regions)) < size * np.where(changes, course, steady)

    shift = drift * (time - 0.5) + random.normal(0, 0.3, n_cells)
    depth = coverage * depth_ratio ** (time - 0.5) * random.lognormal(-0.125, 0.5, n_cells)
    covered, calls = [], []
    for cell in range(n_cells):
        site = _covered_sites(start, depth[cell], random)
        own = region[site]
        state = np.where((own >= 0) & switched[cell, own], SWITCHED_LOGIT * direction[own], logit[site])
        patches, patch = np.unique((start[site] + random.integers(PATCH_LENGTH)) // PATCH_LENGTH, return_inverse=True)
        covered.append(site)
        calls.append(random.random(len(site)) < expit(state + shift[cell] + random.normal(size=len(patches))[patch]))

    names = np.array([f"group{g}" for g in range(len(groups))])
    obs = pd.DataFrame({"pseudotime": time, "group": pd.Categorical(names[group]), "donor": pd.Categorical(donor)})
    obs["donor"] = obs["donor"].cat.rename_categories("donor{}".format)
    methylated, total = _layers(covered, calls, n_sites)
    adata = new_counts(methylated, total, obs.rename(index="cell{}".format), _places(start, start + 1))
    truth = _places(start[first], start[first + length - 1] + 1).assign(changes=changes, effect=size * direction)
    adata.uns["truth"] = truth.assign(group=pd.Categorical(names[marked])) if along == "group" else truth
    return adata


def _chromosome(n_sites: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the position of each site, and the logit of its usual level."""
    island = (random.random(n_sites // ISLAND_RUN + 1) < ISLAND_SHARE).repeat(ISLAND_RUN)[:n_sites]
    gaps = 2 + random.exponential(np.where(island, 12, 110)).astype(np.int64)
    return 10_000 + np.cumsum(gaps), random.normal(np.where(island, -2.5, 1.5), 0.6)


def _time_courses(time: np.ndarray, n_regions: int, random: np.random.Generator) -> np.ndarray:
    """Return (cells, regions) between 0 and 1: switches of any steepness, and a pulse in one region of five."""
    since = time[:, None] - random.uniform(0.15, 0.85, n_regions)
    switch, pulse = expit(since / random.uniform(0.02, 0.1, n_regions)), np.exp(-0.5 * (since / 0.12) ** 2)
    return np.where(random.random(n_regions) < 0.2, pulse, switch)


def _covered_sites(start: np.ndarray, depth: float, random: np.random.Generator) -> np.ndarray:
    reads = np.sort(random.integers(start[-1], size=random.poisson(depth * start[-1] / READ_LENGTH)))
    stop = np.searchsorted(start, reads + READ_LENGTH)
    lengths = stop - np.maximum(np.searchsorted(start, reads), np.append(0, stop)[:-1])
    return np.repeat(stop - np.cumsum(lengths), lengths) + np.arange(lengths.sum())


def _layers(covered: list[np.ndarray], calls: list[np.ndarray], n_sites: int) -> list[sparse.csr_matrix]:
    sites, methylated = np.concatenate(covered), np.concatenate(calls).astype(np.int32)
    pointers, shape = np.cumsum([0, *map(len, covered)]), (len(covered), n_sites)
    return [sparse.csr_matrix((values, sites, pointers), shape) for values in (methylated, np.ones_like(methylated))]


def _places(start: np.ndarray, end: np.ndarray) -> pd.DataFrame:
    chrom = pd.Categorical.from_codes(np.zeros(len(start), np.int8), ["chr1"])
    return pd.DataFrame({"chrom": chrom, "start": start, "end": end}, interval_names(chrom, start, end))
