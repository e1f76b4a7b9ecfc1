import math
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import twinloop as tl
from twinloop.blocks import Constant, Gain, Integrator, Lag, Sine, Step, Sum
from twinloop.solvers import RK4, Auto


class Tally(tl.Block):
    y: int = tl.Output()
    count: int = tl.Memory(0)

    def output(self, t):
        self.y = self.count

    def update(self, t):
        self.count += 1


class Root(tl.Block):
    u: float = tl.Input()
    y: float = tl.Output()

    def output(self, t):
        self.y = math.sqrt(self.u)


def mixed():
    scenario = tl.Scenario(
        sine=Sine(frequency=1.3),
        lag=Lag(time_constant=0.2),
        fast=Tally(period=0.1),
        slow=Tally(period=0.25, first_hit=0.05),
    )
    return scenario.connect("sine", "lag")


MIXED = mixed()


def test_sampled_signals_are_logged_at_their_own_hits_and_continuous_ones_at_all():
    run = tl.simulate(MIXED, 0.62)
    assert run["slow.y"].time.tolist() == [0.05, 0.3, 0.55]
    assert run["slow.y"].values.tolist() == [0, 1, 2]
    assert set(run["lag.y"].time.tolist()) > {0, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.55, 0.6, 0.62}


def test_a_run_ends_before_the_last_update():
    run = tl.simulate(MIXED, 0.3)
    assert (run.final["fast.y"], run.final["fast.count"], run.duration) == (3, 3, 0.3)


def test_log_period_thins_only_the_signals_that_are_faster():
    run = tl.simulate(MIXED, 0.6, log_period=0.2)
    assert run["fast.y"].values.tolist() == [0, 2, 4, 6]
    assert run["lag.y"].time.tolist() == [0, 0.2, 0.4, 0.6]
    assert run["slow.y"].time.tolist() == [0.05, 0.3, 0.55]


def test_log_times():
    run = tl.simulate(MIXED, 1, log_times=[0.013, 0.1 + 0.2, 0.77])
    assert run["fast.y"].values.tolist() == [0, 3, 7]
    assert run["sine.y"].values == pytest.approx(np.sin(2.6 * np.pi * np.array([0.013, 0.3, 0.77])))
    with pytest.raises(tl.ModelError, match=r"do not after 0\.5 s"):
        tl.simulate(MIXED, 1, log_times=[0, 0.5, 0.4])


@settings(max_examples=15)
@given(st.integers(1, 400), st.sampled_from([Auto(), RK4(0.03)]))
def test_logging_never_changes_the_run(milliseconds, solver):
    plain = tl.simulate(MIXED, 3, solver=solver, log=[]).final["lag.y"]
    assert tl.simulate(MIXED, 3, solver=solver, log_period=milliseconds / 1000).final["lag.y"] == plain


def test_long_logs_are_joined_from_chunks(monkeypatch):
    whole = tl.simulate(MIXED, 50)
    monkeypatch.setattr("twinloop.solvers.runtime.recorder._MOST_CHUNK_WORDS", 60)
    pieces = tl.simulate(MIXED, 50)
    for path in whole:
        assert np.array_equal(whole[path].values, pieces[path].values)
        assert np.array_equal(whole[path].time, pieces[path].time)


def test_streaming_gives_the_same_run_and_never_overwrites(tmp_path):
    whole, streamed = tl.simulate(MIXED, 20), tl.simulate(MIXED, 20, out=tmp_path / "new" / "run.h5")
    assert all(np.array_equal(whole[path].values, streamed[path].values) for path in whole)
    assert streamed.final["fast.count"] == 200
    with pytest.raises(tl.FileError, match="exists"):
        tl.simulate(MIXED, 1, out=tmp_path / "new" / "run.h5")


def test_a_log_too_large_for_memory_is_refused_at_once():
    with pytest.raises(tl.ModelError, match="Stream it with out="):
        tl.simulate(MIXED, 1e9, log_period=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"until": -1}, "until is -1 s"),
        ({"until": math.inf}, "until is inf s"),
        ({"log": ["lag.yy"]}, "Did you mean 'lag.y'"),
        ({"params": {"lag.time_konstant": 1}}, "Did you mean 'time_constant'"),
        ({"params": {"lagg.time_constant": 1}}, "Did you mean 'lag'"),
        ({"params": {"lag.time_constant": -1}}, "lag.time_constant is -1 s"),
        ({"initial": {"lag.y": 1}}, "of kind output"),
        ({"initial": {"lag.x": [1, 2]}}, "shape"),
        ({"solver": RK4}, "not a solver"),
        ({"seed": 0.5}, "whole numbers"),
        ({"log_period": 0}, "log_period"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(tl.ModelError, match=message):
        tl.simulate(MIXED, **({"until": 1} | options))


def test_overrides_reach_periods_and_leave_the_scenario_alone():
    run = tl.simulate(MIXED, 1, params={"fast.period": 0.5, "lag.time_constant": "100 ms"}, initial={"fast.count": 10})
    assert (run.final["fast.y"], run.params["lag.time_constant"]) == (12, pytest.approx(0.1))
    assert tl.simulate(MIXED, 1).final["fast.y"] == 10


@pytest.mark.parametrize("compiled", [True, False])
def test_nan_names_its_first_block_and_keeps_the_rows(compiled):
    scenario = tl.Scenario(step=Step(time=0.3, before=1, after=-1), root=Root(period=0.1), after=Gain())
    with pytest.raises(tl.SimulationError, match=r"root(\.y is NaN| raised ValueError).* at t = 0\.3 s") as caught:
        tl.simulate(scenario.connect("step", "root").connect("root", "after"), 1, compiled=compiled)
    assert caught.value.run["root.y"].values.tolist() == [1, 1, 1]
    assert caught.value.run.status.startswith("failed")


def test_rows_follow_the_steps_and_keep_an_edge_upright():
    step = tl.simulate(tl.Scenario(step=Step(time=0.3)), 1)["step.y"]
    assert step.at([0.299999, 0.3]).tolist() == [0, 1]
    assert np.diff(step.time).min() > 0


def test_large_graphs_share_code_whatever_their_wiring():
    """Alternating classes and scrambled wires need the table-driven loop; the chain of lags needs the strided one."""
    count, random = 300, np.random.default_rng(0)
    scenario, expected = tl.Scenario(s0=Constant(value=1.0)), [1.0]
    for index in range(1, count):
        gain, other = random.uniform(-0.5, 0.5), random.integers(index)
        scenario.add(
            **{f"g{index}": Gain(gain=gain), f"s{index}": Sum(signs="++"), f"lag{index}": Lag(time_constant=1.0)}
        )
        scenario.connect(f"s{index - 1}", f"g{index}").connect(f"g{index}", f"s{index}.u1")
        scenario.connect(f"s{other}", f"s{index}.u2").connect(f"s{index}", f"lag{index}")
        expected.append(gain * expected[-1] + expected[other])
    final = tl.simulate(scenario, 1, solver=RK4(0.01), log=[]).final
    assert [final[f"lag{index}.y"] for index in range(1, count)] == pytest.approx(
        np.array(expected[1:]) * (1 - math.exp(-1))
    )


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
@pytest.mark.parametrize("python", [False, True])
def test_ctrl_c_keeps_the_rows_so_far(tmp_path, python):
    script = f"""
import twinloop as tl
class Tally(tl.Block):
    python = {python}
    count: int = tl.Memory(0)
    def update(self, t):
        self.count += 1
try:
    options = dict(log=["a.count"], log_period=1e-3, out="run.h5", progress=lambda t: t > 2e-3 and print(flush=True))
    tl.simulate(tl.Scenario(a=Tally(period=1e-6)), 1e9, **options)
except tl.Interrupted as stop:
    raise SystemExit(0 if stop.run.duration > 0 else 1)
"""
    with subprocess.Popen(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
    ) as child:
        child.stdout.readline()
        time.sleep(0.02)
        child.send_signal(signal.SIGINT)
        assert child.wait(30) == 0
    run = tl.load(tmp_path / "run.h5")
    assert run.status == "interrupted"
    assert np.array_equal(run["a.count"].values, 1000 * np.arange(len(run["a.count"])))
    assert run.duration - run["a.count"].time[-1] <= 1.001e-3


class Ramps(tl.Block):
    y: tl.Array = tl.Output(shape=3)

    def output(self, t):
        self.y = (t - 1, t - 2, t - 3)


@pytest.mark.parametrize("by_length", [True, False])
def test_a_count_of_what_a_mask_picks_follows_its_input_at_once(by_length):
    class Counts(tl.Block):
        u: tl.Array = tl.Input(shape=3)
        y: float = tl.Output()

        def output(self, t):
            self.y = len(self.u[self.u > 0]) if by_length else np.flatnonzero(self.u > 0).size

    rig = tl.Scenario(count=Counts(), ramps=Ramps(), area=Integrator())
    run = tl.simulate(rig.connect("ramps", "count").connect("count", "area"), 4.0)
    assert run.final["area.y"] == pytest.approx(3 + 2 + 1, rel=1e-7)


@pytest.mark.parametrize("solver", [Auto(), RK4(0.5)])
def test_a_wire_from_the_state_of_a_sampled_block_moves_between_its_samples(solver):
    class Sampled(tl.Block):
        period = 1.0
        x: float = tl.State(0.0)
        y: float = tl.Output()

        def output(self, t):
            self.y = self.x

        def derivative(self, t, rate):
            rate.x = 1.0

    rig = tl.Scenario(plant=Sampled(), twice=Gain(gain=2.0), area=Integrator(), stairs=Integrator())
    rig.connect("plant.x", "twice").connect("twice", "area").connect("plant.y", "stairs")
    final = tl.simulate(rig, 4.0, solver=solver).final
    assert (final["area.y"], final["stairs.y"]) == pytest.approx((4.0**2, 0 + 1 + 2 + 3), rel=1e-9)


def test_resets_at_one_instant_read_each_others_states_as_they_were():
    class Swaps(tl.Block):
        other: float = tl.Input()
        x: float = tl.State(0.0)
        done: bool = tl.Memory(False)

        def derivative(self, t, rate):
            rate.x = 0.0

        def guard(self, t):
            return 1.0 if self.done else 1.0 - t

        def reset(self, t):
            self.x, self.done = self.other, True

    rig = tl.Scenario(a=Swaps(), b=Swaps()).connect("a.x", "b.other").connect("b.x", "a.other")
    final = tl.simulate(rig, 2.0, initial={"a.x": 1.0, "b.x": 2.0}).final
    assert (final["a.x"], final["b.x"]) == (2.0, 1.0)
