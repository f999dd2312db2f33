"""The sequence contexts and modifications of a cytosine, as files spell them."""

import re
from collections.abc import Iterable
from itertools import filterfalse
from pathlib import Path

# IUPAC's codes for bases that cannot be G, and for those that can only be A or T. dnmtools writes CHG as CXG.
_H, _W = "[ACTHMWYX]", "[ATW]"
# What must stand before the cytosine, and what from it onwards.
CONTEXTS = {
    "CG": ("", "CP?G"),
    "CH": ("", f"C{_H}"),
    "CHG": ("", f"C{_H}G"),
    "CHH": ("", f"C{_H}{_H}"),
    "HCG": (_H, "CG"),
    "WCG": (_W, "CG"),
    "GCH": ("G", f"C{_H}"),
}
# Animals hardly methylate CCC, but NOMe-seq's enzyme does after a G.
_UNMETHYLATED = {"CCC": ("", "CCC"), "HCCC": (_H, "CCC")}
# modkit's codes. "C" is what it writes when told to combine all modifications.
MODIFICATIONS = {"5mC": "m|C|5mC", "5hmC": "h|5hmC"}

_LONGEST_FLANK = 9
_IN_TRACK_LINE = re.compile(r"^track .*\b(CpG|CHG|CHH) (methylation|meth)")
_IN_FILE_NAME = re.compile(r"_(CpG|CHG|CHH)\.(?:bedGraph|methylKit)|\.(CG|CH)\.cov")


def context_pattern(contexts: Iterable[str], n_upstream: int) -> str:
    """Match any of the contexts, in a column that gives `n_upstream` bases before the cytosine."""
    flanks = [(CONTEXTS | _UNMETHYLATED)[context] for context in contexts]
    either = "|".join(f"[A-Z]{{{n_upstream - bool(before)}}}{before}{after}" for before, after in flanks)
    return f"(?i-u)^({either})"


def others_pattern(contexts: Iterable[str], n_upstream: int) -> str:
    """Match the usual spellings of a cytosine that is in none of the contexts, to discard most rows in one test."""
    wanted = re.compile(context_pattern(contexts, min(n_upstream, 1)).replace("(?i-u)", ""))
    spellings = [f"C{second}{third}" for second in "ACGT" for third in "ACGT"] + ["CHG", "CHH", "CG$"]
    others = [before + each for before in ("ACGT" if n_upstream else [""]) for each in spellings]
    either = "|".join(filterfalse(wanted.match, others)) or "none"
    return f"(?-u)^[A-Z]{{{max(0, n_upstream - 1)}}}({either})"


def code_pattern(modification: str, context: str) -> str:
    """Match modkit's code of a modification, alone or with a motif in the context, as in ``m,GCH,1``."""
    before, after = CONTEXTS[context]
    places = range(bool(before), _LONGEST_FLANK + 1)
    motifs = "|".join(f"[A-Z]{{{place - bool(before)}}}{before}{after}[A-Z]*,{place}" for place in places)
    return f"^({MODIFICATIONS[modification]})(,({motifs}))?$"


def refuse_other_context(path: Path, first_line: str, context: str) -> None:
    """Refuse a file that holds another context, by MethylDackel's track line or by the name its caller gave it."""
    match = _IN_TRACK_LINE.search(first_line) or _IN_FILE_NAME.search(path.name)
    if match is None:
        return
    stated = (match[1] or match[2]).replace("CpG", "CG")
    # A file of CHH may stand for CH, but one of all CH not for CHH.
    fitting = {"CG": ("CG", "HCG", "WCG")}.get(stated, (stated, "CH", "GCH"))
    if context not in fitting:
        where = "track line" if match.re is _IN_TRACK_LINE else "name"
        raise ValueError(
            f"By its {where}, {path} holds {stated} sites, and not {context}. "
            f"Pass context={stated!r}, or read the {context} files."
        )
