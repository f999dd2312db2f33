"""The parts of the page, and the page itself."""

from __future__ import annotations

import base64
import io
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

GENERATOR = "scmist report"
DPI, CSS_DPI = 130, 90
MAX_DRAWN = 500_000
"""Of more sites than this, an even sample is drawn."""
MAX_LETTERS = 120
"""Of a cell of a table."""


@dataclass(frozen=True)
class Figure:
    """An image or, if there is no `source`, the reason in its `caption`."""

    name: str
    caption: str
    source: str = ""
    width: int = 0

    @classmethod
    def of(cls, name: str, caption: str, draw: Callable[[], Any]) -> Figure:
        """Draw with a function of `pl`. What it refuses to draw, as when the counts were dropped, stops no report."""
        from matplotlib import pyplot

        before = set(pyplot.get_fignums())
        try:
            with pyplot.ioff():
                figure, image = np.ravel(draw())[0].figure, io.BytesIO()
            figure.savefig(image, format="webp", dpi=DPI, facecolor="white", pil_kwargs={"quality": 80})
        except (ValueError, KeyError) as error:
            return cls(name, str(error.args[0]))
        finally:
            for number in set(pyplot.get_fignums()) - before:
                pyplot.close(number)
        source = "data:image/webp;base64," + base64.b64encode(image.getvalue()).decode()
        return cls(name, caption, source, round(figure.get_figwidth() * CSS_DPI))


@dataclass(frozen=True)
class Table:
    """The first of `n_rows` rows as text, and the call that gives them all."""

    columns: list[tuple[str, bool]]
    """The name of each, and whether it holds numbers."""
    rows: list[tuple[str, ...]]
    n_rows: int
    source: str

    @classmethod
    def of(cls, table: pd.DataFrame, source: str, max_rows: int, n_rows: int | None = None) -> Table:
        """Cut a table. An index with a name becomes a column, and columns without any value go."""
        shown = table.head(max_rows).reset_index(drop=table.index.name is None).dropna(axis=1, how="all")
        columns = [(str(name), values.dtype.kind in "iuf") for name, values in shown.items()]
        texts = [
            values.astype(object).map(_as_text, na_action="ignore").mask(values.isna(), "")
            for _, values in shown.items()
        ]
        return cls(columns, list(zip(*texts, strict=True)), len(table) if n_rows is None else n_rows, source)


def _as_text(value: object) -> str:
    if isinstance(value, float | np.floating):
        return f"{value:.0f}" if abs(float(value)) >= 1000 else f"{value:.3g}"
    return text if len(text := str(value)) <= MAX_LETTERS else f"{text[:MAX_LETTERS]}…"


@dataclass
class Section:
    """What the page says of the data, or of one result."""

    title: str
    summary: str
    facts: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    table: Table | None = None


def render(title: str, sections: list[Section], methods: Any) -> str:
    """Return the page. All that is filled in is escaped."""
    import jinja2

    options: dict[str, Any] = {"autoescape": True, "trim_blocks": True, "lstrip_blocks": True}
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), **options)
    return templates.get_template("page.html").render(
        title=title, sections=sections, methods=methods, generator=GENERATOR, date=date.today().isoformat()
    )


def is_report(path: Path) -> bool:
    """Whether a file is a page that `render` made."""
    with path.open("rb") as file:
        return f'<meta name="generator" content="{GENERATOR}">'.encode() in file.read(500)
