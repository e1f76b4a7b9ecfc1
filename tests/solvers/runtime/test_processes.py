import gc
import math

import numpy as np
import pytest
import simpy

import twinloop as tl
from twinloop.blocks import Constant, Lag, Sine
from twinloop.solvers import RK4, Auto


def rig(*processes, source=None):
    scenario = tl.Scenario(source=source or Constant(value=1.0), lag=Lag(time_constant=1.0)).connect("source", "lag")
    for process in processes:
        scenario.process(process)
    return scenario


def notes(run):
    return [(event.time, event.text) for event in run.events if event.kind == "note"]


@pytest.mark.parametrize("solver", [Auto(), RK4(0.01)])
def test_a_thermostat_switches_at_the_crossings(solver):
    def thermostat(env):
        while True:
            yield env.crossing("lag.y", 0.6, "rising")
            env["source.value"] = 0.0
            yield env.below("lag.y", 0.3)
            env["source.value"] = 1.0

    times = [event.time for event in tl.simulate(rig(thermostat), 2.9, solver=solver).events]
    assert times == pytest.approx(np.cumsum(np.log([1 / 0.4, 2, 0.7 / 0.4, 2])), abs=2e-8)


@pytest.mark.parametrize("solver", [Auto(), RK4(0.07)])
def test_watching_and_waking_never_change_the_run(solver):
    def idle(env):
        yield env.event()

    def watcher(env):
        while True:
            yield env.crossing("lag.y", 0.01) | env.timeout(0.137)
            env.note(env["lag.y"])

    plain, watched = (tl.simulate(rig(each, source=Sine()), 5, solver=solver) for each in (idle, watcher))
    assert len(watched.events) > 36
    assert np.array_equal(plain["lag.y"].values, watched["lag.y"].values)


def test_timeouts_add_up_exactly_and_a_change_is_logged_at_its_own_hit():
    def operator(env):
        for _ in range(3):
            yield env.timeout(0.1)
        env["source.value"] = 5.0
        env.note(env["source.y"])

    run = tl.simulate(rig(operator, source=Constant(value=1.0, period=0.1)), 0.3)
    assert run["source.y"].values.tolist() == [1, 1, 1, 5]
    assert notes(run) == [(0.3, "5.0")]
    assert run.events[0] == (0.3, "operator", "set", "source.value = 5.0")


def test_processes_wait_for_resources_and_each_other():
    def worker(env, bench, name):
        with bench.request() as turn:
            yield turn
            yield env.timeout(0.5)
            env.note(name)

    def foreman(env):
        bench = simpy.Resource(env)
        yield env.all_of([env.process(worker(env, bench, name)) for name in "ab"])
        env.note("done")

    scenario = rig(foreman)
    for _ in range(2):
        assert notes(tl.simulate(scenario, 2)) == [(0.5, "a"), (1, "b"), (1, "done")]


def test_a_level_is_met_at_once_but_a_crossing_needs_the_near_side():
    def process(env):
        yield env.above("source.y", -0.5)
        env.note("above")
        yield env.crossing("source.y", -0.5, "rising")
        env.note("rose")

    assert notes(tl.simulate(rig(process, source=Sine()), 1)) == [
        (0, "above"),
        (pytest.approx(11 / 12, abs=2e-9), "rose"),
    ]


def test_a_nested_process_uses_its_own_scenarios_paths():
    def switch(env):
        yield env.timeout(1)
        env["source.value"] = 0.0

    run = tl.simulate(tl.Scenario(a=rig(switch), b=rig()), 2)
    assert run.final["a.lag.y"] == pytest.approx((1 - 1 / math.e) / math.e)
    assert run.final["b.lag.y"] == pytest.approx(1 - math.e**-2)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda env: 1 / 0, r"raised ZeroDivisionError \(.*test_processes\.py, line \d+\) at t = 0\.5 s"),
        (lambda env: env["lag.yy"], "Did you mean 'lag.y'"),
        (lambda env: env.__setitem__("lag.time_constant", -1.0), "must be above 0"),
        (lambda env: env.__setitem__("lag.u", 1.0), "wired to source.y"),
        (lambda env: env.__setitem__("lag.period", 1.0), "structure or timing"),
        (lambda env: env.timeout(-1), "Negative delay"),
        (lambda env: env.crossing("lag.y", 1, "up"), "rising"),
        (lambda env: 3, "Invalid yield value"),
    ],
)
def test_a_process_that_goes_wrong_is_named_and_the_log_is_kept(mistake, message):
    def clumsy(env):
        yield env.timeout(0.5)
        yield mistake(env)

    with pytest.raises(tl.SimulationError, match=f"(?s)The process clumsy .*{message}") as caught:
        tl.simulate(rig(clumsy), 1)
    assert caught.value.run["lag.y"].time[-1] > 0.49


def test_a_process_that_never_lets_time_pass_is_stopped(monkeypatch):
    def spinner(env):
        while True:
            yield env.above("source.y", 0)

    monkeypatch.setattr("twinloop.solvers.runtime.processes._MOST_EVENTS_AT_ONCE", 100)
    with pytest.raises(tl.SimulationError, match="looping without a delay"):
        tl.simulate(rig(spinner), 1)


def test_peek_is_in_seconds_and_a_process_cannot_run_its_environment():
    rig, seen = tl.Scenario(one=tl.blocks.Constant()), []

    @rig.process
    def watcher(env):
        alarm = env.timeout(0.75)
        seen.append(env.peek())
        yield alarm
        seen.append(env.peek())
        env.run(until=0.9)

    with pytest.raises(tl.SimulationError, match="cannot run its environment"):
        tl.simulate(rig, 1.0)
    assert seen == [0.75, float("inf")]


@pytest.mark.parametrize(
    "wait", [lambda env: env.above("lag.y", 0.5), lambda env: env.above("lag.y", 0.5) | env.event()]
)
def test_a_process_that_waits_only_for_a_level_outlives_a_garbage_collection(wait):
    def waiting(env):
        yield wait(env)
        env.note("there")

    def collecting(env):
        yield env.timeout(0.1)
        gc.collect()

    assert notes(tl.simulate(rig(waiting, collecting), 2.0)) == [(pytest.approx(math.log(2), abs=1e-4), "there")]
