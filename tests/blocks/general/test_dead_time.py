import math

import numpy as np
import pytest

import twinloop as tl
from twinloop import blocks as b
from twinloop.solvers import RK4


@pytest.fixture(scope="module")
def fixed(wired):
    return wired(
        sine=b.Sine(),
        pulse=b.Pulse(time=0.3, width=1e-3, high=1e3, interval=1.0),
        late=(b.DeadTime(delay=0.237, initial=-2.0), "sine"),
        first=(b.DeadTime(delay=0.4), "pulse"),
        second=(b.DeadTime(delay=0.0123), "first"),
        area=(b.Integrator(), "second"),
    )


def delayed_sine(t, delay, initial=0.0):
    return np.where(t - delay < -1e-12, initial, np.sin(math.tau * (t - delay)))


@pytest.mark.parametrize("solver", [None, RK4(step=1e-3)])
@pytest.mark.parametrize("delay", [0.237, 2.5, 1e-3, 0.0])
def test_any_delay_is_exact(fixed, delay, solver):
    run = tl.simulate(fixed, until=3.0, solver=solver, params={"late.delay": delay}, log_period=0.01)
    np.testing.assert_allclose(run["late"].values, delayed_sine(run["late"].time, delay, -2.0), rtol=0, atol=1e-7)
    assert run.final["area.y"] == pytest.approx(3.0, abs=1e-9)


def test_a_raised_delay_needs_its_history(fixed):
    def raised(**params):
        with tl.Simulation(fixed, params=params) as sim:
            sim.advance(until=2.0)
            sim["late.delay"] = 1.0
            sim.advance(until=2.25)
            return sim["late.y"]

    assert raised(**{"late.longest": 1.0}) == pytest.approx(1.0, abs=1e-7)
    with pytest.raises(tl.SimulationError, match=r"(?s)late.*longest"):
        raised()


def test_jumps_circle_a_loop_without_states(wired):
    rig = wired(
        one=b.Constant(),
        total=(b.Sum(), {"u1": "one", "u2": "echo"}),
        half=(b.Gain(gain=0.5), "total"),
        echo=(b.DeadTime(delay=0.1), "half"),
    )
    total = tl.simulate(rig, until=2.0, log_period=0.05)["total"].values
    assert total == pytest.approx(2 - 0.5 ** (np.arange(41) // 2), abs=1e-13)


def test_a_long_run_keeps_a_short_history_and_an_even_pace(wired):
    rig = wired(
        pulse=b.Pulse(width=1 / 7, interval=1 / 3),
        error=(b.Sum(signs="+-"), {"u1": "pulse", "u2": "late"}),
        plant=(b.Lag(time_constant=0.3), "error"),
        late=(b.DeadTime(delay=0.1 * math.pi), "plant"),
    )
    short, long = (tl.simulate(rig, until, log=[]).final for until in (100.0, 1000.0))
    assert long["late.count"] < 10.5 * short["late.count"]
    assert long["late.count"] - long["late.oldest"] < 64


def test_sampled_dead_time_interpolates_between_hits(wired):
    delays = [0.0, 0.03, 0.2, 0.25]
    late = tl.simulate(wired(t=b.Time(), late=(b.DeadTime(delay=delays, period=0.1), "t")), until=10.0)["late"]
    np.testing.assert_allclose(late.values, np.maximum(late.time[:, None] - delays, 0), atol=1e-13)


@pytest.fixture(scope="module")
def variable(wired):
    return wired(
        sine=b.Sine(),
        step=b.Step(time=1.0),
        delay=b.Sine(amplitude=0.4, frequency=0.8, offset=0.5),
        late=(b.VariableDeadTime(longest=1.0), {"u": "sine", "delay": "delay"}),
        edge=(b.VariableDeadTime(longest=1.0), {"u": "step", "delay": "delay"}),
        area=(b.Integrator(), "edge"),
    )


@pytest.mark.parametrize(("offset", "amplitude"), [(0.5, 0.4), (0.4, 0.4), (0.0, 0.0), (0.237, 0.0)])
def test_variable_delay_follows_even_when_it_outruns_time(variable, offset, amplitude):
    params = {"delay.offset": offset, "delay.amplitude": amplitude}
    run = tl.simulate(variable, until=3.0, params=params, log_period=0.01)
    t = run["late"].time
    np.testing.assert_allclose(run["late"].values, delayed_sine(t, run["delay"].values), rtol=0, atol=1e-5)
    fine = (np.arange(3_000_000) + 0.5) * 1e-6
    arrived = fine - offset - amplitude * np.sin(math.tau * 0.8 * fine) >= 1
    assert run.final["area.y"] == pytest.approx(arrived.sum() * 1e-6, abs=3e-6)


@pytest.mark.parametrize("offset", [0.2, 0.8])
def test_a_delay_out_of_range_names_the_block(variable, offset):
    with pytest.raises(tl.SimulationError, match=r"(?s)(late|edge).*negative or above") as caught:
        tl.simulate(variable, until=3.0, params={"delay.offset": offset})
    assert len(caught.value.run["late"]) > 1


@pytest.mark.parametrize("period", [None, 0.01])
def test_a_held_input_takes_one_row_of_history_for_each_level(wired, period):
    late = b.DeadTime(delay=2.5, period=period)
    rig = wired(clock=b.Sine(period=0.01), step=b.Step(time=1.0, before=2.0, after=5.0), late=(late, "step"))
    with tl.Simulation(rig, log_period=0.25) as sim:
        sim.advance(until=6.0)
        assert sim["late.count"] <= 3
        delayed = sim.result()["late"]
    np.testing.assert_array_equal(delayed.values, np.select([delayed.time < 2.5, delayed.time < 3.5], [0, 2], 5))
