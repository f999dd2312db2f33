"""What the user chooses, and what the survey makes of it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    """The arguments of `tl.dmcfb` that shape the fit. None leaves a value to the survey."""

    method: str = "fast"
    adjust_global: bool = False
    adjust_conversion: bool = False
    resolution: int | None = None
    sample_resolution: int | None = None
    block_size: int | None = None
    max_gap: int = 5000
    group_scale: float | None = None
    sample_scale: float | None = None
    site_scale: float | None = None
    overdispersion: float | None = None
    depth_effect: float | None = None
    n_draws: int = 1000
    n_warmup: int = 200
    impute: bool = False
    seed: int = 0


@dataclass(frozen=True)
class Parameters:
    """The values that all stretches of the genome share, whether chosen or estimated."""

    resolution: int
    sample_resolution: int
    block_size: int
    max_gap: int
    group_scale: float
    sample_scale: float
    subject_scale: float
    """0 for independent samples."""
    site_scale: float
    overdispersion: float
    duplication: float
    """Reads for each further molecule."""
    sharing: float
    """How many times noisier a window is than if each of its sites had reads of its own."""
    depth_effect: float
    replicated: bool
    """Whether the data show how replicates vary."""

    @property
    def block_width(self) -> int:
        """The basis functions of a block, without its margins."""
        return max(round(self.block_size / self.resolution), 1)
