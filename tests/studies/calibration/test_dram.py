import numpy as np
import pytest
from scipy import stats

from twinloop.studies.calibration.dram import SCREENED, Chains, advance
from twinloop.studies.calibration.surrogates import Target, Training


def sampled(log_density, size, steps, chains=16, **options):
    def density(points):
        return log_density(points)[:, None]

    state = Chains.begin(density, np.zeros((chains, size)), 0.01 * np.eye(size), seed=1, **options).resized(steps)
    advance(state, density)
    return state.points[steps // 4 :].reshape(-1, size), state


def test_a_correlated_gaussian_of_very_different_scales():
    deviations = np.array([1e-3, 1.0, 30.0])
    correlation = np.array([[1, 0.99, -0.5], [0.99, 1, -0.5], [-0.5, -0.5, 1]])
    precision = np.linalg.inv(correlation * np.outer(deviations, deviations))
    samples, _ = sampled(lambda x: -0.5 * np.einsum("ki,ij,kj->k", x, precision, x), 3, 4000)
    assert samples.mean(axis=0) / deviations == pytest.approx(0, abs=0.06)
    assert samples.std(axis=0) == pytest.approx(deviations, rel=0.04)
    assert np.corrcoef(samples.T) == pytest.approx(correlation, abs=0.03)


def test_a_banana():
    def unbent(x):
        return np.column_stack([x[:, 0], x[:, 1] + x[:, 0] ** 2 - 1])

    samples, _ = sampled(lambda x: -0.5 * np.square(unbent(x) / [1, 0.5]).sum(axis=1), 2, 8000, chains=32)
    by_chain = np.column_stack([samples, samples**2]).reshape(-1, 32, 4).mean(axis=0)
    errors = by_chain.std(axis=0) / np.sqrt(32)
    assert np.all(np.abs(by_chain.mean(axis=0) - [0, 0, 1, 2.25]) < 3.5 * errors)
    assert np.all(errors < [0.03, 0.05, 0.05, 0.3])
    inside = np.square(unbent(samples) / [1, 0.5]).sum(axis=1) < 5.991
    assert inside.mean() == pytest.approx(0.95, abs=0.01)


def test_the_second_try_keeps_the_target_exact():
    """Most moves here are second tries, so a wrong sign in their acceptance would bend the moments."""
    samples, state = sampled(lambda x: np.where(x[:, 0] >= 0, -x[:, 0], -np.inf), 1, 8000, chains=64, jumps=False)
    assert state.stages.min() == 0 and state.stages.max() == 2
    assert np.mean(state.stages == 2) > np.mean(state.stages == 1)
    assert (samples.mean(), samples.var(), np.mean(samples < np.log(2))) == pytest.approx((1, 1, 0.5), rel=0.03)


def bent(x):
    """A thin banana, and two plain dimensions. Twice the negative is chi-squared with four degrees of freedom."""
    return -0.5 * (np.square(x[:, [0, 2, 3]]).sum(axis=1) + np.square((x[:, 1] + x[:, 0] ** 2 - 1) / 0.1))


def unbent(x):
    return np.column_stack([x[:, [0, 2, 3]], (x[:, 1] + x[:, 0] ** 2 - 1) / 0.1])


def screened(log_density, target, steps, chains):
    def density(points):
        inside = ((points >= target.low) & (points <= target.high)).all(axis=1)
        return np.where(inside, log_density(points), -np.inf)[:, None]

    size = len(target.low)
    state = Chains.begin(density, np.zeros((chains, size)), 0.01 * np.eye(size), seed=1).resized(steps)
    advance(state, density, target=target)
    assert np.mean(state.stages[steps // 2 :] == SCREENED) > 0.5
    return state.points[steps // 2 :].reshape(-1, size)


def test_screening_is_exact_even_if_the_surrogate_learns_the_wrong_density():
    wrong = np.array([0, 0, 0.4, -0.4])
    target = Target(lambda x: (bent(x + wrong), unbent(x + wrong)), 4, np.full(4, -np.inf), np.full(4, np.inf))
    samples = unbent(screened(bent, target, 120, 128))
    assert samples.mean(axis=0) == pytest.approx(0, abs=0.06)
    assert samples.std(axis=0) == pytest.approx(1, abs=0.05)
    assert np.quantile(samples[:, 0], [0.025, 0.975]) == pytest.approx([-1.96, 1.96], abs=0.2)


def test_screening_is_exact_against_bounds_and_in_their_corners():
    low, high = np.array([-0.5, -np.inf, 0, -0.1]), np.array([2.0, np.inf, np.inf, 0.3])
    samples = unbent(screened(bent, Target(lambda x: (bent(x), unbent(x)), 4, low, high), 120, 128))
    for column, k in zip(samples.T, (0, 2, 3, 1), strict=True):
        assert stats.kstest(column, stats.truncnorm(low[k], high[k]).cdf).statistic < 0.03


def test_a_ridge_too_thin_to_fly_is_glided_exactly():
    """Its thickness changes tenfold along it, so a wrong determinant would shift the weight to its ends or middle."""

    def residuals(x):
        return np.column_stack([x[:, 0], (x[:, 1] + 2 * x[:, 0] ** 2) / 0.003])

    def log_density(x):
        return -0.5 * np.square(residuals(x)).sum(axis=1)

    target = Target(lambda x: (log_density(x), residuals(x)), 2, np.array([-1, -np.inf]), np.full(2, np.inf))
    along, across = residuals(screened(log_density, target, 120, 128)).T
    assert stats.kstest(along, stats.truncnorm(-1, np.inf).cdf).statistic < 0.04
    assert stats.kstest(across, stats.norm.cdf).statistic < 0.03


def test_a_surrogates_gradient_is_that_of_its_density():
    """A wrong one would leave the chains exact, and only slow."""
    random = np.random.default_rng(0)
    training = Training(Target(lambda x: (bent(np.sin(x)), unbent(np.sin(x))), 4, np.full(4, -9), np.full(4, 9)))
    training.add(points := random.normal(0, 0.5, (400, 4)))
    for _ in range(2):  # The second has learned in which directions it bends.
        surrogate = training.fitted(points.mean(axis=0), np.cov(points.T), random)
    z = random.standard_normal((20, 4))
    differences = [(surrogate(z + step)[0] - surrogate(z - step)[0]) / 2e-4 for step in 1e-4 * np.eye(4)]
    assert surrogate(z)[1] == pytest.approx(np.transpose(differences), rel=1e-3, abs=1e-3)
    columns = [surrogate.linearised(z + step)[0] - surrogate.linearised(z - step)[0] for step in 1e-4 * np.eye(4)]
    assert surrogate.linearised(z)[1] == pytest.approx(np.stack(columns, axis=1) / 2e-4, rel=1e-3, abs=1e-3)
