import pytest

from scmist.datasets import simulate_cohort, simulate_genome, simulate_trajectory

HUGE = 10**10


@pytest.mark.parametrize(
    ("simulate", "options"),
    [
        *((simulate_cohort, {name: HUGE}) for name in ("n_sites", "n_samples", "n_visits")),
        (simulate_cohort, {"n_sites": 10**7, "n_samples": {"a": 5, "b": 1000}}),
        *((simulate_genome, {name: HUGE}) for name in ("n_cells", "n_sites", "n_donors")),
        (simulate_genome, {"n_cells": 10**5, "n_sites": 10**6}),
        (simulate_genome, {"n_cells": 10**6, "n_sites": 10**7, "coverage": 1e-9}),
        (simulate_genome, {"depth_ratio": 1e30}),
        *((simulate_trajectory, {name: HUGE}) for name in ("n_cells", "n_features", "n_groups", "n_donors")),
        (simulate_trajectory, {"n_cells": 10**7, "n_features": 1, "lag": (0, 1)}),
    ],
)
def test_a_simulation_that_would_fill_the_memory_is_refused(simulate, options):
    with pytest.raises(ValueError, match=r"the limit for a simulation|from \d+ to"):
        simulate(**options)
