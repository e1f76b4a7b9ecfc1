"""A start time other than zero, the history of a dead time, and beginning again."""

import numpy as np
import pytest

import twinloop as tl
from tests.catalogue import PERIOD, UNTIL, family, scenario_of
from twinloop import hil
from twinloop.blocks import PID, DeadTime, Gain, Integrator, Lag, Noise, Sine, Step, VariableDeadTime
from twinloop.blocks.general.sources import Source
from twinloop.solvers import RK4

LATER = 1000 * PERIOD


def delayed(block):
    """A source that plays as much later as the run starts."""
    names = [name for name in ("time", "begin", "end") if name in block.settings]
    return block.replace(**{name: getattr(block, name) + LATER for name in names})


@pytest.mark.parametrize("name", ["switching", "sampled"])
def test_a_block_that_starts_later_does_the_same_later(name):
    entries = {x: each for x, each in family(name).items() if not isinstance(each.block, Source)}
    entries = {x: each for x, each in entries.items() if not ({"time", "key", "interval"} & each.block.fields.keys())}
    early = scenario_of(entries)
    late = early.replace(**{path: delayed(block) for path, block in early.blocks.items()})
    for path, block in early.blocks.items():
        if isinstance(block, Sine):
            late = late.with_params({f"{path}.phase": block.phase - 2 * np.pi * (block.frequency * LATER % 1)})
    expected = tl.simulate(early, UNTIL, log=[]).final
    found = tl.simulate(late, LATER + UNTIL, start=LATER, log=[]).final
    timeless = ("Time", "Function", "VectorFunction", "PWM", "Noise", "WhiteNoise", "Jitter", "ReversalCurves")
    paths = [path for path in expected if path.endswith(".y") and path.split("_")[0] not in timeless]
    assert len(paths) > 30
    assert [path for path in paths if not np.allclose(found[path], expected[path], atol=1e-5)] == []


def loop():
    rig = tl.Scenario(
        wanted=Step(time=10.5),
        pid=PID(ki=2.0, period=0.1),
        plant=Lag(),
        late=DeadTime(delay=0.25),
        sensor=Noise(std=0.01, period=0.1),
    )
    rig.connect("wanted", "pid.setpoint").connect("pid", "plant").connect("plant", "late").connect("late", "sensor.u")
    return rig.connect("sensor", "pid.measurement")


def test_a_start_time_in_logs_files_processes_snapshots_real_time_and_sweeps(tmp_path):
    rig = loop()
    run = tl.load(tl.simulate(rig, 12.0, start=10.0).save(tmp_path / "run.h5"))
    assert (run.setup.start, run["plant.y"].time[0], run["pid.command"].time[0]) == (10.0, 10.0, 10.0)
    paced = tl.simulate(rig, 12.0, start=10.0, solver=RK4(0.05), clock=hil.Pacer(rate_factor=20.0))
    assert paced.final["plant.y"] == pytest.approx(run.final["plant.y"], abs=1e-4)
    study = tl.sweep(rig, 12.0, start=10.0, vary={"pid.ki": [2.0, 3.0]}, log=["plant.y"], noise=0, workers=1)
    assert study.traces["plant.y"][0] == pytest.approx(run["plant.y"].at(study.time), abs=1e-7) and study.time[0] == 10

    @rig.process
    def tuner(env):
        yield env.timeout(1.5)
        env["pid.ki"] = 0.0

    first, second = tl.Simulation(rig, start=10.0), tl.Simulation(rig)
    first.step(1.0)
    second.restore(first.snapshot())
    assert [event.time for event in second.finish(12.0).events] == [11.5]
    with pytest.raises(tl.ModelError, match=r"between two samples of \w+\. Start at a multiple"):
        tl.simulate(rig, 12.0, start=10.05)


@pytest.mark.parametrize("start", [0.0, 7.0])
@pytest.mark.parametrize("kind", [DeadTime, VariableDeadTime])
def test_a_delay_equation_starts_from_its_history(kind, start):
    """x' = −x(t − 1) from x = 1 + t gives 1 − t²/2, and then a cubic."""
    history = {"history": [0.0, 0.5, 1.0], "history_times": [-1.0, -0.5, 0.0]}
    late = DeadTime(**history) if kind is DeadTime else VariableDeadTime(longest=1.0, **history)
    rig = tl.Scenario(x=Integrator(initial=1.0), late=late, minus=Gain(gain=-1.0), one=Step())
    rig.connect("x", "late.u").connect("late", "minus").connect("minus", "x")
    if kind is VariableDeadTime:
        rig.connect("one", "late.delay")
    run = tl.simulate(rig, start + 2.0, start=start, log_times=[start + 0.7, start + 2.0])
    assert run["x.y"].values == pytest.approx([1 - 0.7**2 / 2, 0.5 - 1 + 1 / 6], abs=1e-7)


def episode(simulation):
    simulation.advance(11.0)
    simulation["pid.kp"] = simulation["pid.kp"] + 1.0
    simulation.step(1.0)
    run = simulation.result()
    final = {path: np.asarray(value).tolist() for path, value in run.final.items()}
    return run["plant.y"].values.tolist(), run.events, final


@pytest.mark.parametrize("compiled", [True, False])
def test_a_reset_simulation_is_a_new_one(compiled):
    rig, options = loop(), {"start": 10.0, "params": {"pid.ki": 3.0}, "initial": {"plant.x": 0.5}, "compiled": compiled}

    @rig.process
    def notes(env):
        yield env.above("plant.y", 0.55)
        env.note("there")

    simulation = tl.Simulation(rig, **options)
    first = episode(simulation)
    simulation.reset(seed=4, initial={"plant.x": 0.2})
    assert episode(simulation) == episode(tl.Simulation(rig, **options | {"seed": 4, "initial": {"plant.x": 0.2}}))
    ended = simulation.finish()
    simulation.reset()
    assert simulation.time == 10.0 and episode(simulation) == first
    assert ended.final["plant.y"] == ended["plant.y"].values[-1] != first[2]["plant.y"]


def test_a_reset_also_undoes_the_change_to_the_implicit_solver():
    simulation = tl.Simulation(tl.Scenario(u=Sine(), fast=Lag(time_constant=1e-7)).connect("u", "fast"), log=[])
    finals = []
    for _ in range(2):
        simulation.advance(0.3)
        finals.append(simulation["fast.y"])
        simulation.reset()
    assert finals[0] == finals[1] == pytest.approx(np.sin(0.6 * np.pi), abs=1e-6)
