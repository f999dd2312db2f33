"""Other modalities, each drawn over a trajectory on an axis of its own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from .. import get
from .._core.access import Data, feature_labels, modality_of
from .._core.counts import TOTAL
from .._core.log import logger
from ..get._info import Info
from ._cells import means_along_time
from ._curves import HALO, TRUNK, draw_curves
from ._measure import Measure
from ._style import GREY, literal

N_BINS = 12
STYLES = ("--", "-.", (0, (3, 1, 1, 1, 1, 1)))
AXIS_WIDTH = 60
"""In points."""


@dataclass(frozen=True)
class Overlay:
    """What one modality has for some features: fitted curves of their partners, or else values in cells."""

    modality: str
    number: int
    partners: pd.DataFrame
    cells: pd.DataFrame | None
    source: str
    """The layer or the modality that the values in cells come from."""
    measure: str

    @property
    def style(self) -> Any:
        """The style of its lines."""
        return STYLES[self.number]

    def draw(self, ax: Axes, feature: str, colors: dict[str, str], fit: Info, parting: float | None) -> None:
        """Draw one feature's partner."""
        curves = self.partners[self.partners["feature"] == feature]
        if self.cells is None or len(curves):
            self._draw_curves(ax, curves, colors, parting)
        else:
            self._draw_means(ax, self.cells[self.cells["feature"] == feature], colors, fit)

    def _draw_curves(self, ax: Axes, curves: pd.DataFrame, colors: dict[str, str], parting: float | None) -> None:
        unit = curves.attrs["unit"]
        twin = self._twin(ax, f"{curves['partner'].iloc[0]} in {self.modality}\n({unit})")
        draw_curves(twin, curves, colors, parting, self.style)
        # A band is wide where cells are few, and would squeeze the curves flat.
        highest = curves.loc[curves["covered"], ["level", "upper"]].max()
        top = min(highest["upper"], 1.5 * highest["level"], 1 if unit == "fraction" else np.inf)
        twin.set_ylim(-0.03 * top, 1.03 * top)

    def _draw_means(self, ax: Axes, cells: pd.DataFrame, colors: dict[str, str], fit: Info) -> None:
        if cells["expression"].isna().all():
            place: dict[str, Any] = {"xycoords": "axes fraction", "textcoords": "offset points", "va": "center"}
            text = f"not in {literal(self.source)}"
            ax.annotate(text, (1.02, 0.5), (AXIS_WIDTH * self.number, 0), rotation=90, color=GREY, **place)
            return
        twin = self._twin(ax, f"Mean {self.measure} ({self.source})")
        style: dict[str, Any] = {"linestyle": self.style, "marker": "s^v"[self.number], "path_effects": HALO}
        for group, own in cells.groupby("group", sort=False, dropna=False):
            means = means_along_time(own, "expression", fit.time_points is not None, N_BINS)
            twin.plot(means["pseudotime"], means["expression"], color=colors.get(group, TRUNK), markersize=3, **style)

    def _twin(self, ax: Axes, label: str) -> Axes:
        twin = ax.twinx()
        twin.set_ylabel(literal(label))
        twin.spines["top"].set_visible(False)
        twin.spines["right"].set_position(("outward", AXIS_WIDTH * self.number))
        return twin


def overlays_of(
    data: Data, modalities: str | Sequence[str] | None, layer: str | None, names: pd.Index, where: dict[str, Any]
) -> list[Overlay]:
    """Return an overlay for each modality. `where` has the arguments of `get` that name the fit and the features."""
    modalities = (
        [modalities] if isinstance(modalities, str) else list(dict.fromkeys([] if modalities is None else modalities))
    )
    if len(modalities) > len(STYLES):
        raise ValueError(f"expression names {len(modalities)} modalities, and a panel has room for {len(STYLES)}.")
    if modalities and not hasattr(data, "mod"):
        raise ValueError("expression= names a modality, so the data must be a MuData.")
    # If none has the layer, reading it will say so.
    layered = [
        name for name in modalities if layer is not None and layer in modality_of(data, name).layers
    ] or modalities
    return [
        _overlay(data, name, i, layer if name in layered else None, names, where) for i, name in enumerate(modalities)
    ]


def _overlay(
    data: Data, modality: str, number: int, layer: str | None, names: pd.Index, where: dict[str, Any]
) -> Overlay:
    partners = get.other_curves(data, other=modality, **where) if layer is None else pd.DataFrame(columns=["feature"])
    cells = None
    if not names.isin(partners["feature"]).all():
        cells = get.cells(data, expression=modality, expression_layer=layer, **where)
        shown = [*cells.dropna(subset="expression")["feature"].unique(), *partners["feature"].unique()]
        _check_genes(data, modality, names, ~names.isin(shown), where)
    is_level = layer is None and TOTAL in modality_of(data, modality).layers
    measure = Measure.of(data, modality).short if is_level else "expression"
    return Overlay(modality, number, partners, cells, layer or modality, measure)


def _check_genes(data: Data, modality: str, names: pd.Index, lacking: np.ndarray, where: dict[str, Any]) -> None:
    """Say which features have nothing to show from the other modality, and refuse if none has."""
    if lacking.any():
        met = modality_of(data, where["modality"])
        genes = feature_labels(met, where["gene_symbols"])[met.var_names.get_indexer(names[lacking])]
        sought = (" or ".join(map(repr, dict.fromkeys(own))) for own in zip(names[lacking], genes, strict=True))
        message = f"Modality {modality!r} has no gene named {', nor '.join(sought)}."
        if lacking.all():
            raise KeyError(message)
        logger.warning(message)
