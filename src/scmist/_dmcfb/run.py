"""A run of DMCFB: survey the genome, test and fit it stretch by stretch, and finish with q-values."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.access import Data, column_of, in_memory
from .._core.counts import Block, Source, open_source
from .._core.files import StrPath
from .._core.log import logger, silenced
from .._core.observations import Observations
from .._core.runner import Runner
from .._genome.conversion import Conversion
from .._genome.sites import Sites
from .._genome.stored import StoredRegions
from .._genome.whole import are_chosen, genome_logits
from .._stats.multiplicity import qvalues, simes, two_sided
from .contrasts import ANY
from .design import Design, make_design, unit_widths
from .model.closed_form import MARGIN
from .model.cohort import Cohort
from .model.global_level import SHIFT_KNOTS, genome_wide_shifts
from .model.reads import Counts
from .model.settings import Parameters, Settings
from .model.stretch import SiteResults, Stretch
from .model.survey import Survey, survey
from .regions import found_regions, given_regions
from .stored import COUNTS, DmcfbFit, Fit, write_fit

STRETCH_SITES = {"fast": 16384, "exact": 1024}
STRETCH_ENTRIES = 2**19
"""Many samples or terms make stretches shorter, so that their arrays stay small and Ctrl-C is prompt."""
STRETCH_MARGIN = 5
"""Knot intervals that a stretch borrows from each neighbour."""
SURVEY_ENTRIES = 2**19
WINDOW_SITES = 256
LEAST_WINDOWS, MOST_WINDOWS = 16, 128
MAX_UNKNOWNS = 6000
"""Coefficients of the shared curves in a block, which form one dense system."""
LEAST_SITES_FOR_SHIFTS = 200
JOINT = "(tested variables)"


@dataclass(frozen=True)
class _Task:
    """Sites to fit together. Those outside `kept` only inform their neighbours."""

    block: Block
    gaps: np.ndarray
    kept: slice
    stream: int

    def counts(self) -> Counts:
        return Counts(*self.block.counts(), self.gaps)


def run(
    source: Source, adata: AnnData, design: Design, settings: Settings, runner: Runner, conversion: Conversion
) -> Fit:
    """Fit and test all sites of the design."""
    gaps, n_vars = _gaps(adata, design.sites), adata.n_vars
    sample, escaped = _sample(source, design.sites, gaps, runner), conversion.escaped
    surveyed = survey(sample, design.cohort, settings, _shifts(source, adata, settings, runner, escaped), escaped)
    _refuse_large_blocks(surveyed.parameters, design.cohort)
    tasks = _tasks(source, design, gaps, settings, surveyed.parameters)
    # As many tracks as subjects keep the z-scores' correlations exactly, but a whole genome has room for few.
    n_tracks = int(np.clip(min(design.cohort.n_subjects, 2_000_000 // len(gaps)), 20, 100))

    blanks = dict.fromkeys(("logit", "logit_sd", "contrast_sd", "z"), np.nan)
    blanks |= dict.fromkeys(("null", *COUNTS), 0) | {"alone": False, "converged": True, "n_groups_covered": -1}
    arrays: dict[str, np.ndarray] = {}
    pvalue = np.full(n_vars, np.nan)
    levels = np.full(adata.shape, np.nan, dtype=np.float32) if settings.impute else None
    fitted = runner.map(_fit, tasks, surveyed, settings, n_tracks, description="Fitting")
    for task, (results, overall) in zip(tasks, fitted, strict=True):
        columns = task.block.columns[task.kept]
        for name, blank in blanks.items():
            part = getattr(results, name)
            if name not in arrays:
                arrays[name] = np.full((n_vars, *part.shape[1:]), blank, dtype=part.dtype)
            arrays[name][columns] = part
        pvalue[columns] = overall
        if levels is not None:
            levels[np.ix_(design.observations.rows, columns)] = results.levels.T
    arrays["log10_qvalue"] = np.empty_like(arrays["z"])
    here = replace(runner, client=None)
    for c, values in enumerate(here.map(_log10_qvalues, list(arrays["z"].T), description="Adjusting", unit="contrast")):
        arrays["log10_qvalue"][:, c] = values
    flags = {name: arrays.pop(name) for name in ("alone", "converged", "n_groups_covered")}
    return Fit(
        surveyed.parameters,
        surveyed.cohort.weights,
        conversion,
        arrays,
        pvalue,
        qvalues(pvalue),
        levels=levels,
        **flags,
    )


class DmcfbAgain:
    """A stored fit, to be tested again under other designs."""

    def __init__(self, data: Data, modality: str | None, key: str) -> None:
        self.fit = DmcfbFit.of(data, modality, key)
        self.true, self.settings = self.fit.design(data, modality), Settings(**self.fit.record["settings"])
        self.observations, self.compared = self.true.observations, self.true.formula.compared
        self.tested, self.conversion = self.compared[0], self.fit.conversion(self.observations.rows)
        if len(self.compared) > 1:
            # The variables of a joint test move together, as one number for each combination of their values.
            table = pd.DataFrame({name: self.observations.variables[name] for term in self.compared for name in term})
            self.combination = table.groupby(list(table), observed=True).ngroup().to_numpy(dtype=float)
            self.observations, self.tested = self.observations.with_variable(JOINT, self.combination), (JOINT,)

    def design(self, observations: Observations) -> Design:
        """Return the design for a shuffle of the samples, unless it asks the true question in other words."""
        true = self.true
        if len(self.compared) > 1:
            givers = np.unique(self.combination, return_index=True)[1][observations.covariates[JOINT].astype(int)]
            observations = true.observations
            for name in {name for term in self.compared for name in term}:
                observations = observations.with_variable(name, observations.variables[name][givers])
        design = make_design(observations, true.formula.terms, true.formula.hypothesis, true.spelled, true.sites)
        both = np.hstack([true.cohort.design, design.cohort.design])
        if np.linalg.matrix_rank(both, tol=1e-6) == true.cohort.design.shape[1]:
            raise ValueError("The shuffle is the true design.")
        return design

    def tests(self, designs: list[Design], runner: Runner, scratch: StrPath | None) -> Iterator[tuple[np.ndarray, ...]]:
        """Yield the p-values and q-values under each design."""
        with open_source(self.fit.adata, self.observations.rows, runner, scratch=scratch, **self.fit.layers) as source:
            yield from self._tests(source, designs, runner)

    def _tests(self, source: Source, designs: list[Design], runner: Runner) -> Iterator[tuple[np.ndarray, ...]]:
        adata, sites, settings = self.fit.adata, self.true.sites, self.settings
        gaps, escaped = _gaps(adata, sites), self.conversion.escaped
        sample, shifts = _sample(source, sites, gaps, runner), _shifts(source, adata, settings, runner, escaped)
        for design in designs:
            surveyed = survey(sample, design.cohort, settings, shifts, escaped)
            tasks = _tasks(source, design, gaps, settings, surveyed.parameters)
            pvalues = np.concatenate(list(runner.map(_test, tasks, surveyed, description="Testing")))
            yield pvalues, qvalues(pvalues)


class DmrsAgain(DmcfbAgain):
    """Stored regions, to be sought or tested again in fits under other designs."""

    def __init__(self, data: Data, modality: str | None, key: str) -> None:
        self.regions = StoredRegions.of(data, modality, key)
        super().__init__(data, modality, self.regions.record["fit_key"])
        self.fit.unchanged_sites()

    def _tests(self, source: Source, designs: list[Design], runner: Runner) -> Iterator[tuple[np.ndarray, ...]]:
        adata, asked = self.fit.adata, dict(self.regions.record["settings"])
        settings, is_search = replace(self.settings, method="fast", impute=False), asked.pop("search")
        places = in_memory(adata.var).filter(["chrom", "start", "end"])
        for design in designs:
            blank = AnnData(obs=pd.DataFrame(index=adata.obs_names), var=places)
            with silenced():
                fitted = run(source, adata, design, settings, runner, self.conversion)
                write_fit(blank, "null", design, settings, fitted, ("", ""))
            fit = DmcfbFit.of(blank, None, "null")
            if is_search:
                table = found_regions(fit, design.sites, **asked)
            else:
                table = given_regions(fit, design.sites, self.regions.ranked(self.regions.contrasts[0]))
            table = table[table["contrast"] == ANY] if len(fit.contrasts) > 1 else table
            yield table["pvalue"].to_numpy(), table["qvalue"].to_numpy()


def _gaps(adata: AnnData, sites: Sites) -> np.ndarray:
    """Return each site's distance to the one before. Tiles and regions are infinitely far from everything."""
    is_unit = unit_widths(adata, sites) > 0
    return np.where(is_unit | np.roll(is_unit, 1), np.inf, sites.gaps())


def _sample(source: Source, sites: Sites, gaps: np.ndarray, runner: Runner) -> Counts:
    """Read windows that are spread evenly over the sites."""
    n_windows = np.clip(SURVEY_ENTRIES // (WINDOW_SITES * len(source.rows)), LEAST_WINDOWS, MOST_WINDOWS)
    windows = np.unique(np.linspace(0, (len(gaps) - 1) // WINDOW_SITES, n_windows).round().astype(int))
    chosen = (windows[:, None] * WINDOW_SITES + np.arange(WINDOW_SITES)).ravel()
    chosen = chosen[chosen < len(gaps)]
    parts = runner.map(Block.counts, source.blocks(sites.columns[chosen], 8 * WINDOW_SITES), description="Surveying")
    methylated, total = map(np.vstack, zip(*parts, strict=True))
    return Counts(methylated, total, np.where(np.diff(chosen, prepend=-2) == 1, gaps[chosen], np.inf))


def _shifts(
    source: Source, adata: AnnData, settings: Settings, runner: Runner, escaped: np.ndarray
) -> np.ndarray | None:
    """Return each sample's genome-wide shift, if it is asked for, from all features that have a location."""
    if not settings.adjust_global:
        return None
    genome = genome_logits(adata, source.rows) if are_chosen(adata) else None
    located = column_of(adata.var, "chrom").notna() & column_of(adata.var, "start").notna()
    if located.sum() >= LEAST_SITES_FOR_SHIFTS:
        sites = Sites.of(adata, located.to_numpy())
        shifts = genome_wide_shifts(_sample(source, sites, _gaps(adata, sites), runner), settings, escaped)
        own = shifts.mean(axis=0)
        # The shifts of chosen regions stand only if the genome goes at least half as far.
        if genome is None or 2 * own @ (genome - genome.mean()) > own @ own:
            return shifts
    if genome is None:
        raise ValueError(
            f"adjust_global needs {LEAST_SITES_FOR_SHIFTS} features or more to estimate a genome-wide level, and the "
            f"data has {located.sum()}. Keep all features, and choose those to test with mask_var."
        )
    logger.info("The features do not stand for the genome, so its level comes from obs['global_level'].")
    return np.tile(genome - genome.mean(), (len(SHIFT_KNOTS), 1))


def _refuse_large_blocks(parameters: Parameters, cohort: Cohort) -> None:
    largest = (MAX_UNKNOWNS // cohort.design.shape[1] - 2 * MARGIN) * parameters.resolution
    if parameters.block_size > largest:
        raise ValueError(
            f"block_size={parameters.block_size:,} is too large: with these groups and covariates, at a resolution of "
            f"{parameters.resolution}, the limit is {largest:,}. Blocks overlap, so smaller ones lose nothing."
        )


def _tasks(source: Source, design: Design, gaps: np.ndarray, settings: Settings, parameters: Parameters) -> list[_Task]:
    sites, (n_samples, n_terms) = design.sites, design.cohort.design.shape
    margin = STRETCH_MARGIN * parameters.resolution
    width = min(STRETCH_SITES[settings.method], max(STRETCH_ENTRIES // (n_samples + n_terms**2 // 4), 16 * margin))
    starts = np.arange(0, len(gaps), width)
    tasks = []
    for start, chromosome in zip(starts.tolist(), sites.chromosome_of(starts), strict=True):
        span = slice(max(start - margin, 0), start + width + margin)
        kept = slice(start - span.start, start - span.start + width)
        stream = zlib.crc32(f"{chromosome}:{sites.start[start]}".encode())
        tasks.append(_Task(source.block(sites.columns[span]), gaps[span], kept, stream))
    return tasks


def _test(task: _Task, surveyed: Survey) -> np.ndarray:
    return simes(two_sided(Stretch(task.counts(), surveyed).tests.z[task.kept]))


def _fit(task: _Task, surveyed: Survey, settings: Settings, n_tracks: int) -> tuple[SiteResults, np.ndarray]:
    rng = np.random.default_rng([settings.seed, task.stream])
    results = Stretch(task.counts(), surveyed).results(settings, n_tracks, rng)
    results = SiteResults(*(array[task.kept] for array in results))
    return results, simes(two_sided(results.z))


def _log10_qvalues(z: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log10(qvalues(two_sided(z))).astype(z.dtype)
