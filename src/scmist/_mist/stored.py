"""Write a mist fit to an AnnData's slots, and read it back."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from .._core.access import Data, feature_positions
from .._core.observations import Keys, Observations
from .._core.results import FIT, Result, Stored, digest
from .._core.text import listing
from .._stats.multiplicity import qvalues
from .design import Design, make_design, stages_within
from .model.basis import Polynomial, basis_from
from .model.clock import Clock
from .model.coverage import inside
from .model.families import FAMILIES
from .model.fit import OK, STATUSES, Results, result_shapes
from .model.global_level import Shift
from .model.lineages import Paths
from .model.plan import Plan
from .model.scores import DIRECTIONS, Axis
from .model.settings import Settings
from .survey import Survey

TOOL = "mist"
SCORE_TOOL = "dm_score"
TRENDS_TOOL = "cluster_trends"
SIGNIFICANT = 0.05
GLOBAL_SHIFT, DEPTH_SHIFT = "global_shift", "depth_shift"
_DESCRIBED = ("change", "direction", "offset", "fastest_time", "fastest_time_lower", "fastest_time_upper")
MAX_DRAWS_BYTES = 8 * 2**30


def shapes_of(design: Design, settings: Settings) -> dict[str, tuple[int, ...]]:
    """Return the results of a run, with the shape that each has for one feature."""
    return result_shapes(design.cells, design.basis, len(design.boundaries) + 1, settings)


def planned_slots(design: Design, settings: Settings, n_vars: int) -> dict[str, list[str]]:
    """Return the entries that a run may store in each place, or refuse draws that would not fit."""
    shapes = shapes_of(design, settings)
    size = 8 * n_vars * sum(int(np.prod(shape)) for name, shape in shapes.items() if name.endswith("_draws"))
    if size > MAX_DRAWS_BYTES:
        raise ValueError(
            f"keep_draws=True would store {size / 2**30:,.0f} GiB for {n_vars:,} features, and the limit is "
            f"{MAX_DRAWS_BYTES // 2**30}. Fit a subset of the object, such as adata[:, features].copy()."
        )
    shapes = shapes | {name.replace("pvalue", "qvalue"): shape for name, shape in shapes.items()}
    return {
        "obs": [
            "time",
            "group",
            "status",
            "weight",
            "rho",
            *_fates(design),
            GLOBAL_SHIFT if settings.adjust_global else DEPTH_SHIFT,
        ],
        "var": [name for name, shape in shapes.items() if not shape] + ["status", "n_cells", FIT],
        "varm": [name for name, shape in shapes.items() if shape],
    }


def _fates(design: Design) -> dict[str, np.ndarray]:
    """Return each lineage's probabilities, under a number, since a name might not be fit for a column."""
    fates = design.cells.fates
    return {} if fates is None else {f"fate_{k + 1}": column for k, column in enumerate(fates.T)}


def contrast_label(groups: list[str], pair: tuple[int, ...]) -> str:
    """Name a contrast. ``"b vs a"`` is b's curve less a's."""
    return " vs ".join(groups[group] for group in reversed(pair))


def labelled(results: Results, clock: Clock, contrasts: list[str], *, relative: bool) -> dict[str, Any]:
    """Replace codes by their labels, and the model's time by the user's."""
    categories = {"status": STATUSES, "direction": direction_labels(relative), "contrast": contrasts}
    results = results | {name: clock.to_user(values) for name, values in results.items() if "fastest_time" in name}
    return results | {name: as_labels(results[name], labels) for name, labels in categories.items() if name in results}


def from_lineage(results: Results, lineage: np.ndarray, pairs: list[tuple[int, ...]]) -> Results:
    """Describe each feature's departing lineage: its curve less that of the lineage from which it differs most.

    The code of a contrast that is turned round lies ``len(pairs)`` after that of the pair.
    """
    is_first, is_second = (lineage[:, None] == np.array(pairs)[:, side] for side in (0, 1))
    rows, own = np.flatnonzero((is_first | is_second).any(axis=1)), is_first | is_second
    chosen = np.zeros(len(rows), int)
    if len(pairs) > 1:
        chosen = np.where(own, results["pair_score"], -np.inf)[rows].argmax(axis=1)
    described = {name: results[name].copy() for name in ("contrast", *_DESCRIBED)}
    for name in _DESCRIBED if len(pairs) > 1 else ():
        described[name][rows] = results[f"pair_{name}"][rows, chosen]
    described["contrast"][rows] = chosen + len(pairs) * is_first[rows, chosen]
    turned = rows[is_first[rows, chosen]]
    described["change"][turned] *= -1
    described["offset"][turned] *= -1
    described["direction"][turned] = described["direction"][turned].astype(int) ^ 1  # Opposites lie side by side.
    return results | described


def both_ways(groups: list[str], pairs: list[tuple[int, ...]]) -> list[str]:
    """Return the labels of the contrasts that `from_lineage` gives."""
    return [contrast_label(groups, pair[::step]) for step in (1, -1) for pair in pairs]


def direction_labels(relative: bool) -> list[str]:
    """Return the label of each direction. Change beyond the genome's may be a loss in a feature that gains."""
    return [f"relative {direction}" if relative else direction for direction in DIRECTIONS]


def as_labels(codes: np.ndarray, labels: Sequence[str]) -> pd.Categorical:
    """Return labels for codes, which are NaN where there is no result."""
    return pd.Categorical.from_codes(np.nan_to_num(codes, nan=-1).astype(int), list(labels))


def by_place(results: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Sort results into columns of `var` and arrays of `varm`."""
    return {place: {k: x for k, x in results.items() if (x.ndim > 1) == (place == "varm")} for place in ("var", "varm")}


def as_result(results: Results, plan: Plan, surveyed: Survey, record: dict[str, Any]) -> Result:
    """Label a run's arrays, put them on the user's scales, and add the q-values and the record."""
    design = surveyed.design
    clock, cells, layout, settings = design.clock, design.cells, plan.layout, plan.settings
    observations, by_cell = design.observations, design.observations.as_column
    contrasts = [contrast_label(design.groups, contrast.groups) for contrast in plan.contrasts]
    for name in [name for name in results if name.endswith("pvalue")]:
        results[name.replace("pvalue", "qvalue")] = np.apply_along_axis(qvalues, 0, results[name])

    paths = None if cells.fates is None else Paths.of(cells.time, cells.fates)
    on_way = cells.membership > 0 if paths is None else paths.members(cells.time, cells.membership)
    decided = np.where(on_way.sum(axis=1) == 1, on_way.argmax(axis=1), -1)
    obs = {"time": by_cell(design.pseudotime), "group": observations.as_labels(decided, design.groups)}
    obs |= {name: by_cell(values) for name, values in _fates(design).items()}
    obs |= observations.as_slots(surveyed.weight) | ({} if cells.own_rho is None else {"rho": by_cell(cells.own_rho)})
    if surveyed.shift is not None:
        obs[GLOBAL_SHIFT if settings.adjust_global else DEPTH_SHIFT] = by_cell(surveyed.shift.mean)
    described = contrasts
    if "lineage" in results:
        pairs = [contrast.groups for contrast in plan.contrasts]
        results, described = from_lineage(results, results["lineage"], pairs), both_ways(design.groups, pairs)
        results["lineage"] = as_labels(results["lineage"], design.groups)
    effects, scales = design.covariates.names, design.covariates.scales
    if settings.adjust_global:
        effects, scales = [*effects, GLOBAL_SHIFT], np.append(scales, 1.0)
    results |= {name: results[name] / scales for name in ("effects", "effects_sd") if name in results}

    times = [design.pseudotime[own] for own in on_way.T]
    record = asdict(settings) | observations.as_record() | record
    record |= {
        "rank": design.rank,
        "basis": design.basis.as_record(),
        "degree": design.basis.degree if isinstance(design.basis, Polynomial) else None,
        "groups": design.groups,
        "contrasts": contrasts,
        "effects": effects or None,
        "clock": np.column_stack([clock.knots, clock.values]),
        "time_points": plan.axis.points,
        "time_labels": {"labels": list(observations.time_labels), "times": list(observations.time_labels.values())}
        if observations.time_labels
        else None,
        "stage_boundaries": clock.to_user(np.r_[0, design.boundaries, 1]),
        "time_range": np.array([[time.min(), time.max()] for time in times]),
        "covered": np.array([[group, *row] for group, rows in enumerate(cells.covered) for row in rows]),
        "paths": None if paths is None else np.array(paths),
        "fit_digest": digest(results["beta"], results["pvalue"]),
        "n_tested": int(np.count_nonzero(results["status"] == OK)),
        "donor_prior": asdict(plan.donor_prior) if layout.n_donors else None,
        "loading_sd": plan.curves.regression.frame.loading_sd,
    }
    return Result(record, obs=obs, **by_place(labelled(results, clock, described, relative=settings.adjust_global)))


class MistFit(Stored):
    """A stored result of `tl.mist`, or of a tool that follows from it."""

    TOOLS = (TOOL,)

    @property
    def clock(self) -> Clock:
        """The map from the user's pseudotime to the model's."""
        return Clock(*np.array(self.record["clock"]).T)

    @property
    def axis(self) -> Axis:
        """The basis, the family and the covered times. Format 1 knew no basis but the polynomial."""
        record, rows = self.record, np.array(self.record["covered"])
        return Axis(
            basis=basis_from(record["basis"]) if "basis" in record else Polynomial(record["degree"]),
            family=FAMILIES[record["likelihood"]],
            covered=[rows[rows[:, 0] == group, 1:] for group in range(len(self.groups))],
            points=np.array(record["time_points"]) if "time_points" in record else None,
            branched=self.branched,
        )

    @property
    def branched(self) -> bool:
        """Whether the groups are lineages."""
        return "lineage_key" in self.record

    @property
    def relative(self) -> bool:
        """Whether ``beta`` is change beyond the genome's, with the curves that run through the data beside it."""
        return self.has("varm", "observed_beta")

    @property
    def boundaries(self) -> np.ndarray:
        """The model's times at which the second and later stages begin."""
        return self.clock.to_model(np.array(self.record["stage_boundaries"][1:-1]))

    @property
    def settings(self) -> Settings:
        """What the fit was asked for."""
        return Settings(**{field.name: self.record[field.name] for field in fields(Settings)})

    def observations(self, data: Data, modality: str | None) -> Observations:
        """Return the fitted cells that are left, with the times, groups and fates that were used."""
        record, key, n_curves = self.record, self.key, len(self.groups)
        keys = Keys(
            f"{key}_time",
            f"{key}_group" if n_curves > 1 and not self.branched else None,
            [f"{key}_fate_{k + 1}" for k in range(n_curves)] if self.branched else None,
            record.get("sample_key"),
            record.get("covariates", []),
        )
        found = Observations.of(data, modality, keys, self.obs("time").notna().to_numpy(), record.get("categorical"))
        return found if found.fates is None else replace(found, fates=found.fates.set_axis(self.groups, axis=1))

    def surveyed(self, rows: np.ndarray) -> tuple[Shift | None, np.ndarray | None]:
        """Return the shift and the own ρ that the fit gave some cells, if it gave any."""
        columns = {
            name: self.obs(name).to_numpy()[rows]
            for name in (GLOBAL_SHIFT, DEPTH_SHIFT, "rho")
            if self.has("obs", name)
        }
        shift = columns.get(GLOBAL_SHIFT, columns.get(DEPTH_SHIFT))
        return None if shift is None else Shift.for_all(shift, self.record.get("loading_sd")), columns.get("rho")

    def design_for(self, observations: Observations) -> Design:
        """Return the fit's design for some of its cells, or for a shuffle of them."""
        record, time = self.record, np.asarray(observations.time)
        stages = stages_within(record["stage_boundaries"], time)
        return make_design(
            observations, degree=record.get("degree"), stages=stages, rank=record["rank"], min_cells=record["min_cells"]
        )

    def members(self, rows: np.ndarray) -> np.ndarray:
        """Return (cells, groups): whether a fitted cell is in each group, or may still join each lineage."""
        if self.branched:
            fates = np.column_stack([self.obs(f"fate_{k + 1}").iloc[rows] for k in range(len(self.groups))])
            time = self.clock.to_model(self.obs("time").to_numpy()[rows])
            return Paths(*np.array(self.record["paths"])).members(time, fates)
        return self.obs("group").to_numpy(dtype=object, na_value=None)[rows, None] == np.array(
            self.groups, dtype=object
        )

    def grid(self, n_points: int) -> np.ndarray:
        """Return even steps on the model's clock, from the first time covered to the last, on the user's scale."""
        covered = np.vstack(self.axis.covered)
        return self.clock.to_user(np.linspace(covered.min(), covered.max(), n_points))

    def covers(self, pseudotime: np.ndarray) -> np.ndarray:
        """Return (groups, times): whether a group has enough cells around each pseudotime."""
        return np.array([inside(self.clock.to_model(pseudotime), rows) for rows in self.axis.covered])

    def design(self, pseudotime: np.ndarray) -> np.ndarray:
        """Return the (terms, times) basis. Every curve is some coefficients times this."""
        return self.axis.basis(self.clock.to_model(pseudotime)).T

    def covered_curves(self, positions: np.ndarray, pseudotime: np.ndarray, entry: str = "beta") -> np.ndarray:
        """Return (features, groups, times) levels, with NaN where a group has too few cells."""
        levels = self.axis.family.level(self.varm(entry, positions) @ self.design(pseudotime))
        return np.where(self.covers(pseudotime), levels, np.nan)

    def centred_curves(self, positions: np.ndarray, pseudotime: np.ndarray) -> np.ndarray:
        """Return `covered_curves`, each less its own mean. Lineages lose one mean, which keeps their trunk as one."""
        curves, covers = self.covered_curves(positions, pseudotime), self.covers(pseudotime)
        axes = (1, 2) if self.branched else (2,)
        n_covered = np.maximum(covers[None].sum(axis=axes, keepdims=True), 1)
        return curves - np.where(covers, curves, 0).sum(axis=axes, keepdims=True) / n_covered

    def group_index(self, label: object) -> int:
        """Return a group's position on the group axis."""
        if str(label) not in self.groups:
            raise KeyError(f"The fit has no group {label!r}. Its groups are {listing(self.groups, 30)}.")
        return self.groups.index(str(label))

    def positions(self, features: str | Iterable[str] | None, gene_symbols: str | None = None) -> np.ndarray:
        """Return the positions of the named features, or of all fitted ones."""
        if features is None:
            return np.flatnonzero(self.var("status") == STATUSES[OK])
        return feature_positions(self.adata, features, gene_symbols)
