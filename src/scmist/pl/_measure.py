"""What the counts of a modality measure, for the labels of axes."""

from typing import NamedTuple, Self

from .._core.access import Data, modality_of
from .._core.results import plain


class Measure(NamedTuple):
    """The words for what was counted."""

    name: str
    """As it stands within a sentence, such as "methylation"."""
    axis: str
    """As it begins the label of an axis of levels."""

    @classmethod
    def of(cls, data: Data, modality: str | None) -> Self:
        """Go by the context and the modification that the readers record. Without them, it is methylation."""
        uns = modality_of(data, modality).uns
        context = str(plain(uns.get("context", "CG"))).upper()
        if context.startswith("GC"):  # NOMe-seq's enzyme marks these wherever it can reach.
            return cls("GpC accessibility", "GpC accessibility")
        name = "hydroxymethylation" if str(plain(uns.get("modification"))) == "5hmC" else "methylation"
        if "CH" in context or context in ("CA", "CAC", "CAG", "CC", "CT"):
            return cls(f"{context} {name}", f"{context} {name} level")
        return cls(name, f"{name.capitalize()} level")

    @property
    def short(self) -> str:
        """The name, or just "level" where that can only mean methylation of CpGs."""
        return "level" if self.name == "methylation" else self.name
