"""How large a simulation may be."""

MAX_ENTRIES = 200_000_000
MAX_OBSERVATIONS = 10_000_000
MAX_FEATURES = 30_000_000
"""Of features or sites: about as many as a genome has CpGs."""


def refuse_too_large(what: str, size: float, limit: int = MAX_ENTRIES) -> None:
    """Refuse a simulation before it fills the memory. `what` says what `size` counts."""
    if not size <= limit:
        raise ValueError(
            f"That makes {round(size):,} {what}, and the limit for a simulation is {limit:,}. Ask for fewer."
        )
