"""The group that the others are compared with."""

from .observations import Observations
from .text import listing

REST = "rest"


def reference_code(observations: Observations, reference: object) -> int | None:
    """Return the code of the group that a user names, or None for the rest."""
    names = [] if observations.groups is None else list(observations.groups.categories)
    if reference == REST:
        return None
    if str(reference) not in names:
        known = f"a group of obs[{observations.keys.groupby!r}] ({listing(names, 10)})" if names else "go with groupby"
        raise ValueError(f"reference must be {REST!r} or {known}, not {reference!r}.")
    return names.index(str(reference))
