import math

import numpy as np
import pytest
from scipy.linalg import solve_continuous_are

import twinloop as tl
from twinloop.blocks import DeadTime, Lag, Step


class Decay(tl.Block):
    """x = exp(−(rate + tanh(10⁶·offset))·t)."""

    rate = tl.Param(2.0, bounds=(0.0, 3.0))
    offset = tl.Param(0.0)
    order: tl.Param[int] = tl.Param(1, dtype=int)
    x = tl.State(1.0)

    def derivative(self, t, rate):
        rate.x = -(self.rate + math.tanh(1e6 * self.offset)) * self.x


A, B = np.array([[0.0, 1, 0], [0, 0, 1], [-1, -2, -1.5]]), np.array([[0.0, 0], [1, 0], [0, 1]])


class Regulated(tl.Block):
    """The quadratic cost of state feedback, summed over unit starts."""

    gain = tl.Param(np.zeros((2, 3)), shape=(2, 3))
    x = tl.State(np.eye(3), shape=(3, 3))
    cost = tl.State(0.0)

    def derivative(self, t, rate):
        u = -self.gain @ self.x
        rate.x = A @ self.x + B @ u
        rate.cost = np.sum(self.x**2) + np.sum(u**2)


@pytest.fixture(scope="module")
def decay():
    return tl.Scenario(plant=Decay())


@pytest.mark.parametrize("rate", [0.0, 0.7, 2.0, 3.0])
def test_derivatives_match_the_closed_form_at_any_scale_and_at_bounds(decay, rate):
    found = tl.gradient(decay, 2.0, of=["plant.rate", "plant.offset"], cost="plant.x", params={"plant.rate": rate})
    assert found.cost == pytest.approx(math.exp(-2 * rate), rel=1e-7)
    assert found.derivatives["plant.rate"] == pytest.approx(-2 * found.cost, rel=5e-7 if 0 < rate < 3 else 5e-6)
    assert found.derivatives["plant.offset"] == pytest.approx(-2e6 * found.cost, rel=2e-6)


def test_shared_steps_keep_the_solvers_error_out_of_the_difference(decay):
    from twinloop.solvers import Auto

    for rate in np.linspace(1.0, 2.9, 20):
        options = {"cost": "plant.x", "params": {"plant.rate": rate}, "solver": Auto(rtol=1e-4, max_step=10.0)}
        found = tl.gradient(decay, 3.0, of="plant.rate", **options)
        assert found.derivatives["plant.rate"] == pytest.approx(-3 * math.exp(-3 * rate), rel=5e-3)


@pytest.mark.parametrize(("over", "reduce"), [("mean", np.mean), ("worst", np.max)])
def test_over_an_ensemble(decay, over, reduce):
    starts = [1.0, 2.0, 6.0]
    found = tl.gradient(decay, 1.0, of="plant.rate", cost="plant.x", vary={"plant.x": starts}, over=over)
    assert found.derivatives["plant.rate"] == pytest.approx(-reduce(starts) * math.exp(-2), rel=1e-6)


def test_what_has_no_derivative_is_refused(decay):
    for of, message in ((["plant.order"], "whole number"), (["plant.x"], "not a parameter"), ([], "takes the paths")):
        with pytest.raises(tl.ModelError, match=message):
            tl.gradient(decay, 1.0, of=of, cost="plant.x")
    with pytest.raises(tl.SimulationError, match="no gradient"):
        tl.gradient(decay, 1.0, of="plant.rate", cost=lambda final: np.log(-final["plant.x"]))


def test_a_whole_array_is_tuned_to_the_riccati_solution_and_searched_for_its_worst():
    rig, solution = tl.Scenario(plant=Regulated()), solve_continuous_are(A, B, np.eye(3), np.eye(2))
    tuning = tl.tune(rig, 30.0, gains={"plant.gain": (-2, 2)}, cost="plant.cost")
    assert tuning.converged and not tuning.warnings
    assert tuning.cost == pytest.approx(np.trace(solution), rel=1e-6)
    np.testing.assert_allclose(tuning.params["plant.gain"], B.T @ solution, atol=2e-3)

    low, high = B.T @ solution - 0.1, B.T @ solution + 0.1
    worst = tl.worst_case(rig, 30.0, vary={"plant.gain": (low, high)}, cost="plant.cost")
    corners = np.where(np.array(list(np.ndindex((2,) * 6))).reshape(-1, 2, 3), high, low)
    costs = tl.sweep(rig, 30.0, vary={"plant.gain": corners}).final["plant.cost"]
    assert worst.converged and worst.cost == pytest.approx(costs.max(), rel=1e-6)
    with pytest.raises(tl.ModelError, match=r"array of shape \(2, 3\)"):
        tl.tune(rig, 30.0, gains={"plant.gain": ([0, 0], 1)}, cost="plant.cost")


def test_a_parameter_at_zero_finds_its_scale_where_the_cost_is_odd_or_a_bound_is_near():
    class Saturates(tl.Block):
        weights = tl.Param([1e5, 0.0])
        gap = tl.Param(0.0)
        leak = tl.Param(0.0, bounds=(0.0, 1.0))
        y = tl.State(0.0)

        def derivative(self, t, rate):
            odd = math.sin(1e3 * self.weights[1]) + math.tanh(1e7 * self.gap)
            rate.y = math.log(self.weights[0]) + odd + math.exp(-1e8 * self.leak)

    found = tl.gradient(tl.Scenario(b=Saturates()), 1.0, of=["b.weights", "b.gap", "b.leak"], cost="b.y").derivatives
    assert [*found["b.weights"], found["b.gap"]] == pytest.approx([1e-5, 1e3, 1e7], rel=1e-5)
    assert found["b.leak"] == pytest.approx(-1e8, rel=1e-3)


def test_the_slope_by_a_dead_time_of_zero():
    rig = tl.Scenario(step=Step(), wait=DeadTime(delay=0.0), lag=Lag()).connect("step", "wait").connect("wait", "lag")
    slope = tl.gradient(rig, 3.0, of=["wait.delay"], cost="lag").derivatives["wait.delay"]
    assert slope == pytest.approx(-math.exp(-3), rel=1e-4)
