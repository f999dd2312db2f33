"""Cohorts with the faults of real ones. ``var["changes"]`` marks the sites that truly differ."""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.ndimage import gaussian_filter1d
from scipy.special import expit

RUN = 30
"""Sites in each island, changed region or mark of a cell type."""


class Genome:
    """Runs of CpGs, of which a seventh are unmethylated islands and a twentieth can change."""

    def __init__(self, seed, n_sites=20_000):
        self.rng, self.run = np.random.default_rng([seed, 21]), np.arange(n_sites) // RUN
        self.island = self.runs(1 / 7)
        self.start = np.cumsum(self.rng.integers(2, np.where(self.island, 30, 200)))
        self.logit = np.where(self.island, -5, 1.3) + self.rng.normal(0, 0.5, n_sites) + 0.5 * self.curves(1)[0]

    def runs(self, share):
        return (self.rng.random(self.run[-1] + 1) < share)[self.run]

    def curves(self, n):
        values = gaussian_filter1d(self.rng.standard_normal((n, len(self.run))), 5)
        return values / values.std()

    def effect(self, size=1.5, share=0.05):
        return -size * (self.runs(share) & ~self.island)

    def samples(self, shifts, sd=0.25):
        """Return the levels of samples whose logits are shifted so."""
        return expit(self.logit + shifts + np.reshape(sd, (-1, 1)) * self.curves(len(shifts)))

    def read(self, levels, changes=False, depth=20, escaped=0.0, **obs):
        total = self.rng.poisson(depth, levels.shape)
        seen = levels + (1 - levels) * np.reshape(escaped, (-1, 1))
        var = pd.DataFrame({"chrom": "chr1", "start": self.start, "changes": changes, "island": self.island})
        return AnnData(
            obs=pd.DataFrame(obs, [f"s{i:02}" for i in range(len(levels))]),
            var=var.rename(index=str),
            layers={"methylated": self.rng.binomial(total, seen), "total": total},
        )


def two_groups(sizes):
    case = np.repeat([0, 1], sizes)
    return case, pd.Categorical.from_codes(case, ["control", "case"])


def unconverted(seed, escaped=(0.005, 0.03), *, gained=0.0, shift=0.0, sizes=6, depth=30, n_sites=20_000):
    """Groups differ in conversion. In the cases, a share of the islands has `gained`, and all logits `shift`."""
    genome, (case, group) = Genome(seed, n_sites), two_groups(sizes)
    effect = genome.effect(share=0.03) + 3 * (genome.island & genome.runs(gained))
    shares = np.take(escaped, case) * genome.rng.uniform(0.8, 1.2, len(case))
    levels = genome.samples(np.outer(case, effect + shift))
    return genome.read(levels, effect != 0, depth, shares, group=group, true_nonconversion=shares)


def hardly_methylated(seed, kind, n_sites=20_000):
    """The cases truly have twice the methylation: of an ``"insect"``'s few genes, or of all sites in ``"CHH"``."""
    genome, (case, group) = Genome(seed, n_sites), two_groups(5)
    changes = genome.runs(0.04) if kind == "insect" else np.ones(n_sites, dtype=bool)
    levels = (0.4 if kind == "insect" else 0.02) * changes * genome.samples(np.zeros((10, 1)) + 6 * genome.island)
    return genome.read(levels * (1 + case[:, None]), changes, 30, 0.004, group=group)


def mixed(seed, confounding=0.6, *, n=40, design="groups", n_sites=20_000):
    """Samples mix three cell types, and the first goes with what is tested: ``"groups"``, ``"pairs"`` or ``"age"``."""
    genome, (case, group) = Genome(seed, n_sites), two_groups(n // 2)
    rng, effect, subject = genome.rng, genome.effect(1.0), np.arange(n) % (n // 2)
    age = rng.uniform(20, 80, n)
    exposure = (age - 20) / 40 if design == "age" else case
    amounts = rng.standard_normal((n, 3))
    amounts[:, 0] = (
        np.sqrt(1 - confounding**2) * amounts[:, 0] + confounding * (exposure - exposure.mean()) / exposure.std()
    )
    shares = np.exp(amounts / 2) / np.exp(amounts / 2).sum(axis=1, keepdims=True)
    own = np.outer(exposure, effect) + 0.25 * genome.curves(n) + (design == "pairs") * 0.6 * genome.curves(n)[subject]
    types = [expit(genome.logit + own + np.where(genome.island, 4, -3) * genome.runs(0.1)) for _ in range(3)]
    levels = sum(share[:, None] * level for share, level in zip(shares.T, types, strict=True))
    adata = genome.read(levels, effect != 0, group=group, age=age, subject=subject.astype(str))
    adata.obsm["true_shares"] = shares
    return adata


def diluted(seed, purities, n_sites=20_000):
    """Tumours of these purities, against as many normal samples."""
    genome, (case, group) = Genome(seed, n_sites), two_groups(len(purities))
    effect, purity = genome.effect(4, 0.2), np.append(np.zeros(len(purities)), purities)[:, None]
    own = genome.logit + 0.25 * genome.curves(len(case))
    return genome.read((1 - purity) * expit(own) + purity * expit(own + effect), effect != 0, group=group)


def with_fault(seed, fault=None, *, sizes=6, effect=1.2, depth=20, n_sites=20_000):
    """The first sample is an ``"outlier"``, is of the ``"other group"``, or is a ``"duplicate"`` of the second."""
    genome, (case, group) = Genome(seed, n_sites), two_groups(sizes)
    shift, sd = genome.effect(effect), np.full(len(case), 0.25)
    case[0], sd[0] = fault == "other group", 1.0 if fault == "outlier" else 0.25
    levels = genome.samples(np.outer(case, shift), sd)
    levels[0] = levels[int(fault == "duplicate")]
    return genome.read(levels, shift != 0, depth, group=group)


def with_sexes(seed, female, *, has_y=True, n_sites=10_000):
    """Two groups that differ only in who is `female`. A tenth of the sites lie on X, and a fiftieth on Y."""
    genome, female = Genome(seed, n_sites), np.array(female, dtype=bool)
    chrom = np.select([np.arange(n_sites) < n_sites * x for x in (0.88, 0.98)], ["chr1", "chrX"], "chrY")
    levels = genome.samples(np.zeros((len(female), 1)))
    levels = np.where(np.outer(female, chrom == "chrX"), (levels + 0.6) / 2, levels)
    depth = 20 * np.where(female[:, None], np.where(chrom == "chrY", 0.01, 1), np.where(chrom == "chr1", 1, 0.5))
    adata = genome.read(levels, depth=depth, group=two_groups(len(female) // 2)[1])
    adata.var["chrom"] = chrom
    return adata if has_y else adata[:, chrom != "chrY"].copy()


def judged(adata):
    """Return the share of changed sites that are called, and of calls that are false."""
    called, changes = adata.var["dmcfb_qvalue"] < 0.05, adata.var["changes"]
    return {"found": called[changes].mean(), "false": (called & ~changes).sum() / max(called.sum(), 1)}
