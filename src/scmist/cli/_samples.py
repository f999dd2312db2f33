"""The commands that look at the samples of a cohort before its test."""

from .. import get, pl, pp, tl
from ._step import Step, step_command


@step_command("tl.check_samples", files={".tsv": ["status", "outlier_score"], ".png": ()})
def check_samples(step: Step) -> None:
    """Find outliers, duplicates and swapped labels among the samples of STORE, and each sample's sex.

    The outputs are a copy of it with the results, a .tsv and a .png. Nothing is removed:
    scmist filter --keep check_status=ok does that.
    """
    step.run(tl.check_samples)
    step.write({".tsv": step.read(get.samples).table.rename_axis("sample"), ".png": step.read(pl.samples)})


@step_command("pp.hidden_factors")
def hidden_factors(step: Step) -> None:
    """Estimate cell composition and unrecorded batches among the samples of STORE.

    Give the design of scmist dmcfb, and then pass that the new store with --covariate hidden_factors.
    """
    step.run(pp.hidden_factors)
    step.write(whole=True)
