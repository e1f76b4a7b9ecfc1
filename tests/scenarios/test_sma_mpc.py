import json

import numpy as np
import pytest

import twinloop as tl
from twinloop.blocks import Constant, Preview, Step
from twinloop.scenarios import sma_bending, sma_mpc
from twinloop.scenarios.job import Job


def rms(values):
    return np.sqrt(np.mean(values**2))


@pytest.fixture(scope="module")
def contest(tmp_path_factory):
    """The figures, the logs, and what each contender was tuned with."""
    out, calls = tmp_path_factory.mktemp("contest"), []

    def watched(loop, until, **options):
        calls.append({"loop": loop, "until": until, **options})
        return tl.tune(loop, until, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sma_mpc, "tune", watched)
        figures = sma_mpc.run(Job(out, quick=True, params={"arm.cooling_rate": 2.6, "pid.kd": 0.5}))
    return json.loads(json.dumps(figures)), {name: tl.load(out / f"{name}.h5") for name in sma_mpc.CONTENDERS}, calls


@pytest.mark.parametrize("name", sma_mpc.CONTENDERS)
def test_the_figures_come_from_the_log(contest, name):
    figures, run = contest[0], contest[1][name]
    time, error = run["arm.angle"].time, np.degrees(run["arm.angle"].values - run["reference.y"].values)
    power, hottest = run[f"{name[:3]}.command"].values, run["arm.temperature"].values.max()
    assert len(power) == 63 * 20 + 1
    assert figures[f"rms_{name}_deg"] == pytest.approx(rms(error[:-1]))
    assert figures[f"sine_rms_{name}_deg"] == pytest.approx(rms(error[time >= 33]))
    assert figures[f"chatter_{name}_W"] == pytest.approx(rms(np.diff(power[:-1])))
    assert figures[f"peak_temperature_{name}_K"] == pytest.approx(hottest)
    assert figures[f"cost_{name}"] == pytest.approx(
        rms(error[:-1]) + rms(np.diff(power[:-1])) + max(hottest - figures["temperature_limit_K"], 0)
    )
    assert rms(np.diff(power)) < 0.1 * sma_mpc.MAX_POWER and hottest < figures["temperature_limit_K"]


def test_all_are_tuned_alike_on_the_same_arm_and_another_reference(contest):
    _, runs, calls = contest
    assert len(calls) == 4
    assert len({(call["until"], call["cost"], call["candidates"], call["seed"]) for call in calls}) == 1
    for call in calls:
        assert call["loop"]["arm"].cooling_rate == 2.6 and "pid.kd" not in call["gains"]
        holds = np.degrees(call["loop"]["reference"].values[[1, 401, 801]])
        assert holds == pytest.approx([33, 51, 40]) and not set(holds.round()) & set(sma_bending.HOLDS_DEG)
    noises = [run["sensor.y"].values - run["arm.angle"].values for run in runs.values()]
    assert np.ptp(noises, axis=0).max() < 1e-12


def test_both_kinds_start_early_with_preview_and_neither_without(contest):
    early = {name: run["arm.angle"].to("deg").at(sma_mpc.REST) > 1 for name, run in contest[1].items()}
    assert early == {"pid": True, "mpc": True, "pid_no_preview": False, "mpc_no_preview": False}
    assert contest[1]["mpc"]["mpc.status"].values.max() <= 1


@pytest.mark.parametrize(("name", "aim"), [("mpc", "mpc.output_upper"), ("pid", "ceiling.aim")])
def test_a_limit_that_puts_the_reference_out_of_reach_holds_within_the_margin(name, aim):
    run = tl.simulate(sma_mpc.build(name), 25.0, seed=1, params={aim: "340 K"})
    assert 339.0 < run["arm.temperature"].values.max() < 340.0 + sma_mpc.MARGIN


def test_a_step_comes_early_by_its_size_over_the_speed_and_a_ramp_does_not():
    table = {"time": [0, 2, 2, 4, 8], "values": [0, 0, 0.52, 0.52, 0.92], "unit": "rad"}
    rig = tl.Scenario(coming=Preview(**table, ahead=30, period=0.05), early=sma_mpc.EarlySteps(speed=1.0, period=0.05))
    early = tl.simulate(rig.connect("coming", "early"), 6.0)["early.y"]
    assert early.at([1.45, 1.5, 6.0]) == pytest.approx([0.0, 0.52, 0.72])


def test_the_pid_does_not_wind_up_under_its_ceiling():
    rig = tl.Scenario(
        error=Constant(value=1.0),
        zero=Constant(value=0.0),
        ceiling=Step(time=5.0, before=2.0, after=9.0),
        pid=sma_mpc.CappedPID(kp=1.0, ki=1.0, period=0.01),
    )
    rig.connect("error", "pid.setpoint").connect("zero", "pid.measurement").connect("ceiling", "pid.ceiling")
    assert tl.simulate(rig, 6.0)["pid.command"].at([0.5, 4.0, 6.0]) == pytest.approx([1.5, 2.0, 3.0], abs=0.02)


def test_wrong_names_are_refused_before_any_tuning(tmp_path):
    with pytest.raises(tl.ModelError, match="Did you mean 'pid'"):
        sma_mpc.run(Job(tmp_path, params={"pdi.kp": 1.0}))
    with pytest.raises(tl.ModelError, match="no contender 'lqr'"):
        sma_mpc.build("lqr")
