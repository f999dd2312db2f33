"""Write lags to an AnnData's slots, and find them again."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..._core.results import Result, Stored, records_of
from ..._stats.multiplicity import qvalues
from ..stored import MistFit, as_labels
from .model.lags import Fitted, lags
from .model.timing import STATUSES, TIMED, Timing

TOOL = "lead_lag"
NO_PARTNER = "no partner"
RELATIONS = ("together", "against")
VAR = ("time", "lower", "upper", "pvalue", "qvalue", "status", "relation", "partner", "group")
VARM = ("beta", "beta_cov")


def lag_table(
    fit: MistFit, features: np.ndarray, partners: pd.Index, timings: list[Timing], seen: list[Timing], name: str
) -> pd.DataFrame:
    """Return a row for each pair and group, from both sides' (pairs, groups) timings. `name` is the other modality's.

    The data cannot say whether the correction of the timings `seen` was due, and it falls short where the density bends
    sharply. So a lag must hold from none of it to half as much again.
    """
    pair, group = np.indices(seen[0].status.shape).reshape(2, -1)
    (met, other), clock, reasons = (side[pair, group] for side in timings), fit.clock, STATUSES[1:]
    results, plain = lags(met, other, clock), [side[pair, group] for side in seen]
    more = [replace(side, time=1.5 * own.time - side.time / 2) for side, own in zip(plain, (met, other), strict=True)]
    low, high = lags(plain[0], plain[1], clock), lags(more[0], more[1], clock)
    results |= {
        "lower": np.minimum(low["lower"], high["lower"]),
        "upper": np.maximum(low["upper"], high["upper"]),
        "pvalue": np.where(low["lag"] * high["lag"] < 0, 1, np.maximum(low["pvalue"], high["pvalue"])),
    }
    sides = "methylation", "other" if name == "methylation" else name
    labels = ["ok", *(f"{side}: {reason}" for side in sides for reason in reasons), NO_PARTNER]
    status = np.select([met.status != TIMED, other.status != TIMED], [met.status, other.status + len(reasons)])
    change, other_change = met.end - met.start, other.end - other.start
    columns = {
        "feature": pd.Categorical(fit.adata.var_names[features].to_numpy(object)[pair]),
        "partner": pd.Categorical(partners.to_numpy(object)[pair]),
        "group": as_labels(group, fit.groups),
        **results,
        "qvalue": qvalues(results["pvalue"]),
        "relation": as_labels(np.where(status == TIMED, change * other_change < 0, -1), RELATIONS),
        "methylation_time": clock.to_user(met.time),
        "other_time": clock.to_user(other.time),
        "methylation_change": change,
        "other_change": other_change,
        "status": as_labels(status, labels),
    }
    return pd.DataFrame(columns).rename(index=str)


def as_result(
    fit: MistFit, table: pd.DataFrame, features: np.ndarray, curves: Fitted, of_pair: np.ndarray, record: dict[str, Any]
) -> Result:
    """Describe each feature by its row with the smallest p-value, which is multiplied by its number of tests.

    Pair i is of the feature at ``features[i]``, and its partner's curves are ``curves[of_pair[i]]``.
    """
    n_vars, n_groups = fit.adata.n_vars, len(fit.groups)
    rows = table.reset_index(drop=True).assign(position=np.repeat(features, n_groups))
    rows["pvalue"] = (rows["pvalue"] * rows.groupby("position")["pvalue"].transform("count")).clip(upper=1)
    best = rows.sort_values("pvalue", kind="stable").drop_duplicates("position")
    var = best.set_index("position").reindex(range(n_vars)).rename(columns={"lag": "time"})
    var = var.assign(status=var["status"].fillna(NO_PARTNER), qvalue=qvalues(var["pvalue"].to_numpy()))
    varm = {}
    for name, values in zip(VARM, (curves.beta, curves.covariance), strict=True):
        varm[name] = np.full((n_vars, *values.shape[1:]), np.nan)
        varm[name][best["position"]] = values[of_pair[best.index // n_groups]]
    return Result(fit.identity | record, var={name: var[name].values for name in VAR}, varm=varm, table=table)


def lags_of(fit: MistFit, other: str) -> Stored | None:
    """Return a result that compares this fit with a modality, if there is one: the one under the default key first."""
    wanted = fit.identity | {"tool": TOOL, "other": other}
    keys = [key for key, record in records_of(fit.adata.uns).items() if all(record.get(k) == wanted[k] for k in wanted)]
    return Stored.of(fit.adata, None, TOOL if TOOL in keys else min(keys), TOOL) if keys else None
