import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

from scmist._scan.model import background, evidence
from scmist._scan.model.contrasts import Cells, compare, group_basis
from scmist._scan.model.residuals import Calls, residuals_of
from scmist._scan.model.windows import Regressors, sum_by_cell

N_CELLS = 40
NO_TERMS = np.empty((N_CELLS, 0))


def draw_calls(shift, n_sites):
    rng = np.random.default_rng(0)
    covered = rng.random((n_sites, len(shift))) < 0.4
    site, cell = np.nonzero(covered)
    level = rng.random(len(site)) < expit(rng.normal(1, 1, n_sites)[site] + shift[cell])
    pointers = np.append(0, covered.sum(axis=1).cumsum())
    return Calls(2**32 + 50 * np.arange(n_sites), pointers, cell.astype(np.uint32), level.astype(np.float32))


def test_the_cells_levels_are_recovered_without_shrinking():
    shift = np.linspace(-1.5, 1.5, N_CELLS)
    fit = background.fit_background([draw_calls(shift, 4000)], NO_TERMS, adjust_global=True)
    line = stats.linregress(shift, fit.shift)
    assert fit.converged
    assert line.slope == pytest.approx(1, abs=0.06)
    assert line.rvalue > 0.99


def test_a_rare_group_gets_no_wave_from_the_skew_of_its_few_calls():
    calls, member = draw_calls(np.full(N_CELLS, 1.5), 20_000), np.arange(N_CELLS)[:, None] < 1
    fit = background.fit_background([calls], member.astype(float), adjust_global=True)
    assert abs(fit.shift[0]) < 0.1


def test_levels_that_have_not_converged_say_so(monkeypatch):
    monkeypatch.setattr("scmist._stats.global_level.MAX_STEPS", 1)
    calls = draw_calls(np.linspace(-2, 2, N_CELLS), 500)
    assert not background.fit_background([calls], NO_TERMS, adjust_global=True).converged


@pytest.mark.parametrize("n_donors", [1, 5])
def test_the_bayes_factor_is_a_ratio_of_normal_densities(n_donors, monkeypatch):
    monkeypatch.setattr(evidence, "_dispersion", lambda *_: np.array([1.3]))
    rng = np.random.default_rng(1)
    shift, donor = rng.normal(0, 0.5, N_CELLS), rng.integers(n_donors, size=N_CELLS)
    calls, terms = draw_calls(shift, 30), rng.normal(0, 0.2, (1, N_CELLS, 3)).astype(np.float32)
    windows = sum_by_cell(calls, residuals_of(calls, shift), np.array([[5, 11]]), rng.uniform(0.5, 1, N_CELLS))
    nuisance = evidence.nuisance_columns(shift, rng.normal(size=(N_CELLS, 2)))
    score, _ = evidence.bayes_factors(windows, Regressors(nuisance, terms, np.zeros(1, np.int64)), donor)

    cell = windows.cell
    known, tested = nuisance[cell] * [1, evidence.SLOPE_SD * windows.variance[0], 1, 1], terms[0, cell].astype(float)
    null = np.diag(1.3 / windows.precision) + known @ known.T
    same_donor = (donor[cell] == donor[cell, None]) * (n_donors > 1)

    def log_density(covariance):
        return logsumexp(
            [
                stats.multivariate_normal.logpdf(windows.residual, cov=covariance + sd**2 * same_donor) + np.log(chance)
                for sd, chance in evidence.DONOR_LEVELS.items()
            ]
        )

    assert score[0] == pytest.approx(2 * (log_density(null + tested @ tested.T) - log_density(null)), abs=1e-3)


def test_three_donors_against_three_have_nine_other_splits_and_keep_their_cells_together():
    donor = np.arange(60) // 10
    cells = Cells(np.empty((60, 0)), donor)
    columns = compare(*group_basis(donor < 3), cells, np.ones(60), 63, np.random.default_rng(0)).columns[:, 0]
    assert np.ptp(columns.reshape(6, 10, -1), axis=1).max() < 1e-6
    assert len({tuple(split == split[0]) for split in columns[::10].T > 0}) == columns.shape[1] == 10


def null_scores(level, member):
    """Score a group in windows of 8 sites, each of which every cell covers. `level` is (windows, 8, cells)."""
    n_sites, n_cells = len(level) * 8, len(member)
    cell, shift = np.tile(np.arange(n_cells, dtype=np.uint32), n_sites), np.zeros(n_cells)
    calls = Calls(50 * np.arange(n_sites), n_cells * np.arange(n_sites + 1), cell, level.ravel().astype(np.float32))
    spans = 8 * np.add.outer(np.arange(len(level)), [0, 1])
    windows = sum_by_cell(calls, residuals_of(calls, shift), spans, np.ones(n_cells))
    nuisance, terms = evidence.nuisance_columns(shift, np.empty((n_cells, 0))), 0.3 * member[None, :, None]
    regressors = Regressors(nuisance, terms.astype(np.float32), np.zeros(len(level), np.int64))
    return evidence.bayes_factors(windows, regressors, np.zeros(n_cells, np.int64))[0]


@pytest.mark.parametrize(("trap", "size", "rate"), [("skew", 2, 0.0005), ("spread", 15, 0.03)])
def test_a_small_groups_bayes_factor_is_rarely_large_by_chance(trap, size, rate):
    """Either a few cells of any group are in the other state, or the group alone is all-or-none."""
    rng, member = np.random.default_rng(0), np.arange(100) < size
    state = rng.random((4000, 1, 100))
    chance = np.where(state < 0.05, 0.05, 0.95) if trap == "skew" else np.where(member, state < 0.5, 0.5)
    scores = null_scores(rng.random((4000, 8, 100)) < chance, member)
    assert np.mean(scores > 2 * np.log(30)) <= rate
