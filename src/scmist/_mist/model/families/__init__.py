"""The likelihoods. Each is defined in one file, and the rest of the model sees it only as a `Family`."""

from .base import Dispersion, Family, Terms
from .binomial import Binomial
from .logit_normal import LogitNormal
from .quasi import QuasiBinomial

FAMILIES: dict[str, Family] = {family.name: family for family in (QuasiBinomial(), Binomial(), LogitNormal())}

__all__ = ["FAMILIES", "Dispersion", "Family", "QuasiBinomial", "Terms"]
