"""Write the results of `tl.dmcfb` and `tl.dmrs`, and read them back."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.special import expit

from .._core.access import Data, column_of
from .._core.design import read_formula
from .._core.log import logger
from .._core.observations import LOW_WEIGHT, Keys, Observations
from .._core.results import FIT, Result, Stored, claim_slots, digest, write_result
from .._core.text import listing
from .._genome.conversion import ESTIMATED, MEASURED, Conversion
from .._genome.sites import Sites
from .._genome.whole import selection_caveat
from .contrasts import ANY, REST
from .design import Design, in_order, make_design, unit_widths
from .formula import Hypothesis
from .model.cohort import pair_signs
from .model.intervals import critical_value, difference_interval
from .model.settings import Parameters, Settings
from .sides import Sides

OK, SOME_GROUPS, ONE_GROUP, NO_READS, NOT_SELECTED, TOO_FEW, NOT_CONVERGED = STATUSES = (
    "ok",
    "no reads in some groups",
    "reads in one group only",
    "no reads",
    "not selected",
    "too few samples with reads",
    "not converged",
)
NO_REPLICATES = (
    "No group has replicates, so the variation between samples of a group is assumed and not measured. "
    "The p-values and intervals compare these samples, and leave out how other samples of each group would differ."
)
WEIGHED_DOWN = (
    "Some samples vary far more than the others of their group, and were weighed down: %s. See obs[%r]. Levels and "
    "differences describe the others. Among tumours, such a sample may be the purest."
)
CORRECTED = (
    "Corrected for cytosines that escaped conversion, %s: %.1f%% to %.1f%%, and most in %s. See obs[%r]. "
    "adjust_conversion=False leaves the counts as they are."
)
ORIGINS = {
    MEASURED: "as measured in obs['nonconversion']",
    ESTIMATED: "beyond the best sample's, as estimated at the least methylated sites",
}
NOTABLE_CONVERSION = 0.01
"""A correction that differs by less between samples is logged, and not warned of."""
COUNTS = ("methylated", "total", "n_samples")
ARRAYS = ("logit", "logit_sd", "contrast_sd", "z", "log10_qvalue", "null", *COUNTS)


@dataclass(frozen=True)
class Fit:
    """A finished run, with one row for each feature of the AnnData."""

    parameters: Parameters
    weights: np.ndarray
    conversion: Conversion
    arrays: dict[str, np.ndarray]
    """One for each name in `ARRAYS`."""
    pvalue: np.ndarray
    qvalue: np.ndarray
    alone: np.ndarray
    converged: np.ndarray
    n_groups_covered: np.ndarray
    """-1 for sites that were masked."""
    levels: np.ndarray | None
    """(all observations, features)."""

    def status(self, n_groups: int) -> pd.Categorical:
        """Say of each feature whether all went well, or the first thing that did not."""
        covered, untested = self.n_groups_covered, np.isnan(self.arrays["z"]).any(axis=1)
        reasons = {
            NOT_SELECTED: covered < 0,
            NO_READS: covered == 0,
            ONE_GROUP: covered == 1,
            NOT_CONVERGED: ~self.converged,
            SOME_GROUPS: untested & (covered < n_groups),
            TOO_FEW: untested,
        }
        codes = np.select(list(reasons.values()), [STATUSES.index(name) for name in reasons], STATUSES.index(OK))
        return pd.Categorical.from_codes(codes, STATUSES)


def claim(adata: AnnData, key: str, settings: Settings) -> None:
    """Refuse a fit that would overwrite something else."""
    var, layers = ["pvalue", "qvalue", "status", "alone", FIT], ["level"] if settings.impute else []
    claim_slots(
        adata, key, "dmcfb", obs=["group", "status", "weight", "nonconversion"], var=var, varm=ARRAYS, layers=layers
    )


def write_fit(adata: AnnData, key: str, design: Design, settings: Settings, fit: Fit, layers: tuple[str, str]) -> None:
    """Store a fit of the counts in `layers`."""
    formula, groups = design.formula, design.formula.groups()
    observations, hypothesis, escaped = design.observations, formula.hypothesis, fit.conversion.escaped
    status = fit.status(len(groups.labels))
    # A group that varies more weighs less as a whole, which is the fault of none of its samples.
    usual = pd.Series(fit.weights).groupby(design.cohort.groups).transform("max")
    weights = fit.weights / usual.to_numpy()
    record = observations.as_record() | {
        "groupby": ":".join(formula.tested),
        "groups": groups.labels,
        "contrasts": groups.contrasts,
        "contrast_weights": groups.weights,
        "effect_weights": groups.effects if groups.effects.any() else None,
        "comparison": REST if hypothesis.against_rest else None if hypothesis.weighted is None else "weighted",
        "covariates": [
            name
            for name in observations.keys.covariates
            if name not in formula.tested and (name in formula.variables or name in observations.matrices)
        ],
        "design": design.spelled,
        "tested": list(formula.tested),
        "tested_terms": np.array([[name in term for name in formula.tested] for term in hypothesis.terms]),
        "matrix_columns": [name for own in observations.matrices.values() for name in own] or None,
        "conversion": fit.conversion.origin,
        "methylated_layer": layers[0],
        "total_layer": layers[1],
        "settings": {name: value for name, value in asdict(settings).items() if value is not None},
        "parameters": asdict(fit.parameters),
        "n_tested": int(np.count_nonzero(~np.isnan(fit.pvalue))),
        "sites_digest": design.sites.fingerprint(),
        "fit_digest": digest(fit.arrays["z"], fit.arrays["logit"]),
        "caveat": selection_caveat(adata) if fit.parameters.replicated else NO_REPLICATES,
    }
    result = Result(
        record,
        obs={"group": observations.as_labels(design.cohort.groups, groups.labels)}
        | observations.as_slots(weights)
        | {"nonconversion": observations.as_column(escaped)},
        var={"pvalue": fit.pvalue, "qvalue": fit.qvalue, "status": status, "alone": fit.alone},
        varm=fit.arrays,
        layers={} if fit.levels is None else {"level": fit.levels},
    )
    write_result(adata, key, "dmcfb", result)
    if record["n_tested"] == 0:
        logger.warning("No site has reads in two groups of obs[%r], so nothing was tested.", record["groupby"])
    elif not fit.parameters.replicated:
        logger.warning(NO_REPLICATES)
    if escaped.any():
        worst = listing([observations.names[observations.rows[escaped.argmax()]]])
        say = logger.warning if np.ptp(escaped) > NOTABLE_CONVERSION else logger.info
        say(
            CORRECTED,
            ORIGINS[fit.conversion.origin],
            100 * escaped.min(),
            100 * escaped.max(),
            worst,
            f"{key}_nonconversion",
        )
    if len(noisy := observations.names[observations.rows[weights < LOW_WEIGHT]]):
        logger.warning(WEIGHED_DOWN, listing(noisy), f"{key}_weight")
    if n_unsettled := np.count_nonzero(status == NOT_CONVERGED):
        logger.warning("The levels of %d sites have not converged; see var[%r].", n_unsettled, f"{key}_status")


class DmcfbFit(Stored):
    """A stored result of `tl.dmcfb`."""

    TOOLS = ("dmcfb",)

    @cached_property
    def weights(self) -> np.ndarray:
        """(contrasts, groups): a contrast's difference is this weighted sum of the groups' levels."""
        stored = self.record.get("contrast_weights")  # Format 1 knew only pairs of groups.
        return pair_signs(len(self.groups)) if stored is None else np.array(stored)

    @property
    def tested_numbers(self) -> list[str]:
        """The tested columns of `obs` that hold numbers. Format 1 knew only groups."""
        others = [*self.record.get("categorical", ()), *self.record.get("matrix_columns", ())]
        return [name for name in self.record.get("tested", ()) if name not in others]

    def sides(self, contrast: int) -> Sides:
        """Return what a contrast sets against what."""
        weights, effects = self.weights[contrast], self.record.get("effect_weights")
        if effects is not None:
            return Sides.of(weights, np.array(effects[contrast]))
        groups, effect = np.flatnonzero(weights), np.zeros(len(weights))
        if "tested_terms" not in self.record and len(groups) > 2:  # Format 2 had no other contrasts than interactions.
            effect[groups[len(groups) // 2 :]] = weights[groups[len(groups) // 2 :]]
        return Sides.of(weights, effect)

    def counts(self, positions: np.ndarray | slice) -> list[np.ndarray] | None:
        """Return each group's `COUNTS` at some features, which formats 1 and 2 lack."""
        return [self.varm(name, positions) for name in COUNTS] if self.has("varm", COUNTS[0]) else None

    def conversion(self, rows: np.ndarray) -> Conversion:
        """Return what the fit corrected for in some samples, which is nothing in formats 1 and 2."""
        if not self.has("obs", "nonconversion"):
            return Conversion(np.zeros(len(rows)))
        return Conversion(self.obs("nonconversion").to_numpy(dtype=float)[rows], self.record["conversion"])

    def difference(self, contrast: int, positions: np.ndarray | slice) -> np.ndarray:
        """Return a contrast's effect at some features, in methylation units."""
        groups = np.flatnonzero(self.weights[contrast])
        return expit(self.varm("logit", positions)[:, groups].astype(float)) @ self.weights[contrast, groups]

    def is_pair(self, contrast: int) -> bool:
        """Whether a contrast is of two groups, and so has its standard deviation in logits."""
        return bool(np.count_nonzero(self.weights[contrast]) == 2)

    def interval(self, contrast: int, positions: np.ndarray | slice, alpha: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the bounds that hold 1 − `alpha` of the posterior of that effect."""
        weights, sd = self.weights[contrast], self.varm("contrast_sd", positions, contrast).astype(float)
        if not self.is_pair(contrast):
            difference, half = self.difference(contrast, positions), critical_value(alpha) * sd * weights.max()
            return difference - half, difference + half
        pair = [weights.argmax(), weights.argmin()]
        logits, sds = (self.varm(name, positions)[:, pair].T.astype(float) for name in ("logit", "logit_sd"))
        lower, upper = difference_interval((logits[0], logits[1]), (sds[0], sds[1]), sd, alpha)
        return lower * weights.max(), upper * weights.max()

    def alone(self, positions: np.ndarray) -> np.ndarray:
        """Return whether some features were tested on their own reads, as none were in format 1."""
        return self.var("alone").to_numpy(dtype=bool)[positions] if self.has("var", "alone") else positions < 0

    def gaps(self, sites: Sites) -> np.ndarray:
        """Return each site's distance to the one before or, from format 2 on, to the end of the tile before."""
        if self.record["format_version"] == 1:
            return sites.gaps()
        return np.maximum(sites.gaps() - np.roll(unit_widths(self.adata, sites), 1), 0)

    def locations(self, positions: np.ndarray | slice) -> pd.DataFrame:
        """Return ``chrom``, ``start`` and ``end`` of some features. Sites without an end are one base wide."""
        var = self.adata.var
        table = pd.DataFrame({name: column_of(var, name).array[positions] for name in ("chrom", "start")})
        table["start"] = pd.to_numeric(table["start"], errors="coerce")
        table["end"] = column_of(var, "end").array[positions] if "end" in var.columns else table["start"] + 1
        return table.set_axis(self.adata.var_names[positions].rename("site"))

    def samples(self) -> tuple[np.ndarray, pd.Categorical]:
        """Return the positions of the fitted samples that are still there, and their groups."""
        labels = pd.Categorical(self.obs("group").to_numpy(dtype=object), categories=self.groups)
        rows = np.flatnonzero(labels.codes >= 0)
        return rows, labels[rows]

    def sites(self) -> Sites:
        """Return the fitted sites that are still there."""
        return Sites.of(self.adata, (self.var("status") != NOT_SELECTED).to_numpy(dtype=bool))

    def unchanged_sites(self) -> Sites:
        """Return the fitted sites, and refuse if they are not the ones that were fitted."""
        sites = self.sites()
        if sites.fingerprint() != self.record["sites_digest"]:
            raise ValueError(
                f"Sites were removed, added or moved since the fit under {self.key!r}, so regions and their error rate "
                "would be wrong. Use the object as it was fitted, or run tl.dmcfb again."
            )
        return sites

    def design(self, data: Data, modality: str | None) -> Design:
        """Return the fit's design, for the samples and sites that are still there."""
        record, (rows, labels) = self.record, self.samples()
        spelled, covariates = record.get("design"), record["covariates"]
        tested = tuple(record["tested"]) if spelled else (f"{self.key}_group",)
        terms = read_formula(spelled, "design") if spelled else [tested, *((name,) for name in covariates)]
        hypothesis = Hypothesis([tuple(compress(tested, row)) for row in record.get("tested_terms", [tested])])
        if record.get("comparison") == REST:
            hypothesis = replace(hypothesis, against_rest=True)
        elif "comparison" in record:
            weights = pd.DataFrame(self.weights, self.contrasts, self.groups)
            hypothesis = replace(hypothesis, weighted=weights.loc[:, weights.any()].to_dict("index"))
        names = list(dict.fromkeys(name for term in terms for name in term)) if spelled else covariates
        keys = Keys(sample_key=record.get("sample_key"), covariates=names)
        fitted = np.isin(np.arange(self.adata.n_obs), rows)
        observations = Observations.of(data, modality, keys, fitted, record.get("categorical", ()))
        if not spelled:
            observations = observations.with_variable(tested[0], labels.remove_unused_categories())
        return make_design(in_order(observations), terms, hypothesis, spelled, self.sites())


def write_regions(adata: AnnData, key: str, fit: DmcfbFit, table: pd.DataFrame, settings: dict[str, Any]) -> None:
    """Store a table of regions, with the fit that it comes from."""
    record = {"settings": settings, "contrasts": fit.contrasts} | fit.identity | fit.notes
    if len(fit.contrasts) > 1:
        record["overall"] = ANY
    write_result(adata, key, "dmrs", Result(record, table=table))
