"""With the default solver, each member in a lane takes its own steps and meets its own events."""

import math

import numpy as np
import pytest

import twinloop as tl
from twinloop.blocks import (
    IAE,
    PID,
    Constant,
    DeadTime,
    Lag,
    Lookup,
    Noise,
    Saturation,
    Sine,
    SmaBendingActuator,
    Step,
    TransferFunction,
)


class Ball(tl.Block):
    restitution = tl.Param(0.8)
    height = tl.State(1.0)
    speed = tl.State(0.0)
    bounces: int = tl.Memory(0)

    def derivative(self, t, rate):
        if self.restitution > 1.0:
            raise ValueError("it gains energy")
        rate.height, rate.speed = self.speed, -9.81

    def guard(self, t):
        return self.height

    def reset(self, t):
        self.height, self.speed = 0.0, -self.restitution * self.speed
        self.bounces += 1


def ball_at(t, height, restitution):
    flight, bounces = math.sqrt(2 * height / 9.81), 0
    t, speed = t + flight, 9.81 * flight
    while t > 2 * speed / 9.81:
        t, speed, bounces = t - 2 * speed / 9.81, restitution * speed, bounces + 1
    return speed * t - 9.81 * t**2 / 2, bounces


def delayed_loop():
    loop = tl.Scenario(
        reference=Step(time=0.1),
        pid=PID(kp=1.0, ki=2.0, period=0.02),
        delay=DeadTime(delay=0.05),
        plant=TransferFunction(numerator=[100.0], denominator=[1.0, 12.0, 100.0]),
        limit=Saturation(lower=-1.0, upper=0.9),
        table=Lookup(points=[0.0, 0.5, 1.0], values=[0.0, 0.4, 1.2]),
        lag=Lag(time_constant=0.03),
        sensor=Noise(std=0.01, period=0.02),
        error=IAE(),
    )
    loop.connect("reference", "pid.setpoint", "error.reference").connect("pid", "delay").connect("delay", "plant")
    loop.connect("plant", "limit").connect("limit", "table").connect("table", "lag", "error.u")
    return loop.connect("lag", "sensor.u").connect("sensor", "pid.measurement")


def test_bouncing_balls_follow_their_closed_form_and_one_that_raises_harms_no_other():
    heights, restitutions = np.linspace(0.5, 2.0, 40), np.linspace(0.95, 0.75, 40)
    restitutions[7] = 1.1
    study = tl.sweep(tl.Scenario(ball=Ball()), 2.0, vary={"ball.height": heights, "ball.restitution": restitutions})
    assert study.ensemble.lanes > 1 and list(study.failures) == [7] and "gains energy" in study.failures[7]
    expected = np.array([ball_at(2.0, *each) for each in zip(heights, restitutions, strict=True)])
    found = np.column_stack([study.final["ball.height"], study.final["ball.bounces"]])
    np.testing.assert_allclose(found[~study.failed], expected[~study.failed], atol=1e-10)


def test_a_member_depends_on_neither_its_lane_mates_nor_the_chunk_and_agrees_with_a_run_alone():
    generator = np.random.default_rng(0)
    vary = {"delay.delay": generator.uniform(0.01, 0.8, 37), "pid.kp": generator.uniform(0.2, 2.0, 37)}
    options = {"log": "lag.y", "log_period": 0.033}
    study = tl.sweep(loop := delayed_loop(), 2.0, vary=vary, **options)
    assert study.ensemble.lanes > 1 and not study.failures
    for chosen, chunk in ((generator.permutation(37), 5), (np.array([11]), None)):
        mine = {path: values[chosen] for path, values in vary.items()}
        other = tl.sweep(loop, 2.0, vary=mine, noise=chosen, chunk=chunk, workers=1, **options)
        assert (other.final["error"] == study.final["error"][chosen]).all()
        assert (other.traces["lag.y"] == study.traces["lag.y"][chosen]).all()
    for member in (0, 20, 36):
        alone = study.rerun(member, log_times=study.time)
        assert study.final["error"][member] == pytest.approx(alone.final["error.y"], rel=1e-7)
        np.testing.assert_allclose(study.traces["lag.y"][member], alone["lag.y"].values, atol=1e-7)


def test_a_stiff_member_leaves_the_lanes():
    rig = tl.Scenario(wave=Sine(frequency=1.0), lag=Lag(time_constant=1.0)).connect("wave", "lag")
    lags = np.array([0.1, 1e-9, 0.5, 1.0])
    study, turn = tl.sweep(rig, 1.0, vary={"lag.time_constant": lags}), 2 * np.pi * lags
    np.testing.assert_allclose(study.final["lag.y"], turn * (np.exp(-1 / lags) - 1) / (1 + turn**2), atol=1e-8)
    assert study.ensemble.lanes > 1 and not study.warnings


def test_a_lattice_fills_the_vectors_itself_so_a_few_members_pay_for_no_idle_lanes():
    rig = tl.Scenario(supply=Constant(value="4 V"), arm=SmaBendingActuator()).connect("supply", "arm.voltage")
    study = tl.sweep(rig, 2.0, vary={"arm.cooling_rate": [2.0, 2.5]})
    alone = tl.simulate(rig, 2.0, params={"arm.cooling_rate": 2.5}).final["arm.angle"]
    assert study.ensemble.lanes == 1 and study.final["arm.angle"][1] == pytest.approx(alone, rel=1e-12)
