"""Spike-in controls, and the share of unmethylated cytosines that escaped conversion."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.checks import check_choice
from .._core.counts import METHYLATED, TOTAL
from .._core.log import logger
from .._core.text import listing
from .._genome.conversion import CCC_LEVEL
from .._genome.coordinates import chromosome_key

ControlNames: TypeAlias = str | Iterable[str] | Mapping[str, str | None] | Literal[False] | None
Evidence: TypeAlias = dict[str, np.ndarray]
"""The methylated and total reads of one cell on each control, and under `CCC` those of the genome in that context."""

NONCONVERSION = "nonconversion"
CCC = ""

# By name, by accession, and as Amethyst cuts them. ALLCools calls lambda chrL.
_LAMBDA = r".*lambda.*|.*(J02459|NC_001416).*|chrL|phage_lamb"
# In EM-seq, pUC19 is methylated at CpGs, and the phages T4 and Xp12 throughout. PhiX is added after conversion.
_OTHERS = (
    r".*(pUC[-_]?19|L09137|M77789).*|plasmid_pu"
    r"|.*(phage[-_]?T4|T4[-_]?phage|NC_000866|AF158101).*|(.*[-_]|chr|phage)?Xp12|.*MT664984.*"
    r"|.*(phi[-_]?X|NC_001422|J02482).*"
)


@dataclass(frozen=True)
class Controls:
    """The chromosomes that are no part of the genome."""

    given: tuple[tuple[str, str | None], ...]
    """The user's names, each with its state if that was given."""
    is_off: bool = False

    @classmethod
    def of(cls, controls: ControlNames) -> "Controls":
        """Check a reader's argument."""
        if controls is None or controls is False:
            return cls((), is_off=controls is False)
        if isinstance(controls, Mapping):
            for name, state in controls.items():
                if state is not None:
                    check_choice(f"controls[{name!r}]", state, ("methylated", "unmethylated"))
            return cls(tuple((str(name), state) for name, state in controls.items()))
        if not isinstance(controls, Iterable):
            raise TypeError(f"controls must be names of chromosomes, or False, not {controls!r}.")
        return cls(tuple((str(name), None) for name in ([controls] if isinstance(controls, str) else controls)))

    @cached_property
    def pattern(self) -> str:
        """Match the name of any control, in Python and in polars."""
        given = "".join(f"|(chr)?{re.escape(chromosome_key(name))}|{re.escape(name)}" for name, _ in self.given)
        given = given.replace("(chr)?MT|", "(chr)?MT?|")
        return "^$" if self.is_off else f"(?i)^({_LAMBDA}|{_OTHERS}{given})$"

    def among(self, chromosomes: Iterable[str]) -> list[str]:
        """Return those chromosomes that are controls."""
        return list(filter(_matcher(self.pattern), map(str, chromosomes)))

    def nonconversion(self, cells: Sequence[Evidence]) -> dict[str, np.ndarray]:
        """Return each cell's level on the unmethylated controls or else in the context CCC, and the latter alone."""
        pooled = summed_evidence(cells)
        found = [name for name in pooled if name != CCC]
        if found:
            logger.info("The controls %s are left out.", listing(found))
        if absent := [name for name, _ in self.given if _key(name) not in map(_key, found)]:
            logger.warning("No call lies on the control %s. Is it spelled as in the files?", listing(absent))
        by_key = summed_evidence({_key(name): pooled[name]} for name in found)
        unmethylated = [name for name in found if self._is_unmethylated(name, *by_key[_key(name)])]
        shares, in_ccc = np.full((2, len(cells)), np.nan)
        for i, cell in enumerate(cells):
            methylated, total = np.sum([np.zeros(2), *(cell[name] for name in unmethylated if name in cell)], axis=0)
            if total:
                shares[i] = methylated / total
            elif CCC in cell and cell[CCC][1]:
                shares[i] = in_ccc[i] = cell[CCC][0] / cell[CCC][1]
        return {name: x for name, x in ((NONCONVERSION, shares), (CCC_LEVEL, in_ccc)) if not np.isnan(x).all()}

    def _is_unmethylated(self, name: str, methylated: int, total: int) -> bool:
        if state := {_key(given): state for given, state in self.given}.get(_key(name)):
            return state == "unmethylated"
        if re.fullmatch(_OTHERS, name, re.I):
            return False
        # Over all cells, so that one whose conversion failed does not pass for a methylated control.
        return bool(re.fullmatch(_LAMBDA, name, re.I)) or 2 * methylated < total

    def annotate(self, obs: pd.DataFrame, cells: Sequence[Evidence]) -> pd.DataFrame:
        """Return `obs` with the column ``nonconversion``, if there is evidence and it has none of its own."""
        columns = self.nonconversion(cells)
        return obs if NONCONVERSION in obs else obs.assign(**columns)

    def off_features(self, features: pd.DataFrame) -> pd.DataFrame:
        """Return the features that lie on the genome."""
        if not (names := self.among(features["chrom"].cat.categories)):
            return features
        kept = features[~features["chrom"].isin(names)]
        if kept.empty:
            raise ValueError(f"All features lie on the controls {listing(names)}. To count them, pass controls=False.")
        return kept.assign(chrom=kept["chrom"].cat.remove_unused_categories())

    def off_matrix(self, adata: AnnData) -> AnnData:
        """Return another tool's counts without the features on controls, and with what those say of conversion."""
        if "chrom" not in adata.var:
            return adata
        chrom, sums = adata.var["chrom"], {}
        for name in self.among(chrom.cat.categories):
            columns = np.flatnonzero(chrom == name)
            layers = (adata.layers[layer][:, columns] for layer in (METHYLATED, TOTAL))
            sums[name] = np.column_stack([np.ravel(layer.sum(axis=1, dtype=np.int64)) for layer in layers])
        obs = self.annotate(adata.obs, [{name: sums[name][i] for name in sums} for i in range(adata.n_obs)])
        if sums:
            var = self.off_features(adata.var)
            adata = adata[:, ~chrom.isin(list(sums)).to_numpy()].copy()
            adata.obs, adata.var = obs, var
        return adata


@lru_cache(8)
def _matcher(pattern: str) -> Callable[[str], object]:
    """Remember the answers: every cell asks about the same thousands of scaffolds."""
    return lru_cache(2**16)(re.compile(pattern).match)


def _key(name: str) -> str:
    return chromosome_key(name).lower()


def summed_evidence(parts: Iterable[Evidence]) -> Evidence:
    """Add up the evidence of several files."""
    sums: Evidence = {}
    for part in parts:
        for name, counts in part.items():
            sums[name] = sums.get(name, 0) + counts
    return sums
