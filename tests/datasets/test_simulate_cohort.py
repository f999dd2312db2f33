import numpy as np
import pytest

from scmist.datasets import simulate_cohort


def pooled(adata):
    return adata.layers["methylated"].sum() / adata.layers["total"].sum()


def test_cohort_has_the_documented_shape():
    adata = simulate_cohort()
    island, total, spacing = adata.var["island"], adata.layers["total"], adata.var["start"].diff()
    assert adata.shape == (12, 50_000)
    assert island.mean() == pytest.approx(0.2, abs=0.04)
    assert (spacing[island].mean(), spacing[~island].mean()) == pytest.approx((14, 112), rel=0.05)
    assert pooled(adata[:, island]) < 0.35 < 0.65 < pooled(adata[:, ~island])
    assert total.mean() == pytest.approx(12 * 0.75, rel=0.02)
    sizes = adata.var["true_region"].value_counts().drop(-1)
    assert len(sizes) == 100
    assert sizes.between(10, 120).all()


def test_true_difference_is_what_the_counts_show():
    adata = simulate_cohort(20_000, {"a": 10, "b": 10, "c": 10}, effect=(0.3, 0.3))
    sites = adata[:, (adata.var["true_group"] == "c") & (adata.var["true_difference"] < 0)]
    levels = [pooled(sites[sites.obs["group"] == group]) for group in "abc"]
    assert np.diff(levels) == pytest.approx([0, -0.3], abs=0.03)


def test_seed_repeats_the_cohort():
    counts = [simulate_cohort(300, rng=seed).layers["methylated"] for seed in (1, 1, 2)]
    assert np.array_equal(counts[0], counts[1])
    assert not np.array_equal(counts[0], counts[2])


@pytest.mark.parametrize("options", [{"n_regions": 50}, {"effect": (0.2, 0.9)}, {"depth": {"x": 3}}, {"depth": -1}])
def test_impossible_settings_are_refused_by_name(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        simulate_cohort(1000, **options)


def test_failed_conversion_and_a_second_cell_type_move_levels_as_stated():
    def level(adata):
        return adata.layers["methylated"].sum(axis=1) / adata.layers["total"].sum(axis=1)

    options = {"n_sites": 3000, "n_regions": 0, "sample_sd": 0.0, "depth": 50}
    levels = level(simulate_cohort(**options, nonconversion={"control": 0.0, "case": 0.2}))
    assert levels[6:].mean() == pytest.approx(0.2 + 0.8 * levels[:6].mean(), abs=0.005)
    mixed = simulate_cohort(**options, cell_share=0.4, missing=0)
    levels = np.nan_to_num(mixed.X - np.nanmean(mixed.X, axis=0))
    assert (
        abs(np.corrcoef(np.linalg.svd(levels, full_matrices=False)[0][:, 0], mixed.obs["true_cell_share"])[0, 1]) > 0.8
    )
