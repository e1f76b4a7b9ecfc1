"""These need the `gpu` extra. Run them twice: with NUMBA_ENABLE_CUDASIM=1 or a GPU, and without the simulator."""

import math

import numpy as np
import pytest

import twinloop as tl
from twinloop.blocks import PID, RMS, DeadTime, Noise, Playback, Sine, SmaBendingActuator, TransferFunction
from twinloop.solvers import RK4


class Ball(tl.Block):
    """Bounces, and reports functions for which a GPU has no instruction."""

    gravity: tl.Param[float] = tl.Param(9.81)
    losses: tl.Param[tl.Array] = tl.Param([0.1, 0.2], shape=2)
    counts: tl.Param[bool] = tl.Param(True, dtype=bool)
    height: float = tl.State(1.0)
    speed: float = tl.State(0.0)
    bounces: int = tl.Memory(0)
    y: float = tl.Output()

    def output(self, t):
        h = abs(self.height)
        self.y = math.atan2(h, 2.0) + math.tanh(h) + math.erf(h) + h**1.5 + math.log1p(h) + h % 0.3 + math.hypot(h, t)
        self.y += math.gamma(1.0 + h) + math.sqrt(self.gravity)

    def derivative(self, t, rate):
        rate.height, rate.speed = self.speed, -self.gravity

    def guard(self, t):
        return self.height

    def reset(self, t):
        self.height = 0.0
        self.speed *= self.losses[0] + self.losses[1] - 1.0
        self.bounces += self.counts


class Top(tl.Block):
    """Written with array expressions."""

    inertia: tl.Array = tl.Param([[2.0, 0.1, 0.0], [0.1, 3.0, 0.0], [0.0, 0.0, 1.5]])
    drag: float = tl.Param(0.1)
    spin: tl.Array = tl.State([0.3, 0.2, 9.0])

    def derivative(self, t, rate):
        w = self.spin
        torque = np.array([0.0, np.sin(t), 0.0]) - self.drag * np.linalg.norm(w) * w
        rate.spin = np.linalg.solve(self.inertia, torque - np.cross(w, self.inertia @ w))


class Spring(tl.Block):
    """With a negative `hardening` it runs away."""

    hardening: tl.Param[float] = tl.Param(1.0)
    damped: tl.Param[bool] = tl.Param(True, dtype=bool)
    force: float = tl.Input()
    x: float = tl.State(0.5)
    v: float = tl.State(0.0)

    def derivative(self, t, rate):
        rate.x, rate.v = self.v, self.force - (self.v if self.damped else 0.0) - self.hardening * self.x**3


def delayed_loop():
    loop = tl.Scenario(
        reference=Playback(time=[0.0, 0.3, 1.0], values=[0.0, 1.0, 0.5]),
        pid=PID(kp=1.0, ki=2.0, period=0.01),
        delay=DeadTime(delay=0.05),
        plant=TransferFunction(numerator=[100.0], denominator=[1.0, 12.0, 100.0]),
        sensor=Noise(std=0.01, period=0.01),
        rms=RMS(),
    )
    loop.connect("reference", "pid.setpoint", "rms.reference").connect("pid", "delay").connect("delay", "plant")
    return loop.connect("plant", "sensor.u", "rms.u").connect("sensor", "pid.measurement")


def sma_arm():
    return tl.Scenario(drive=Sine(amplitude=4.0), arm=SmaBendingActuator(period=0.01)).connect("drive", "arm.voltage")


CASES = {
    "guards, arrays and initial states": lambda: {
        "scenario": tl.Scenario(ball=Ball()),
        "vary": {
            "ball.gravity": [9.81, 5.0, -1.0, 20.0],
            "ball.losses": np.linspace(0.0, 0.1, 8).reshape(4, 2),
            "ball.counts": [True, False, True, True],
            "ball.height": [1.0, 0.5, 1.0, 2.0],
        },
        "initial": {"ball.speed": 0.5},
    },
    "noise, tables, rings and traces": lambda: {
        "scenario": delayed_loop(),
        "solver": RK4(0.002),
        "vary": {"delay.delay": [0.02, 0.05, 0.7], "pid.kp": [0.5, 1.0, 0.1]},
        "params": {"pid.ki": 1.0},
        "log": ["plant.y", "pid.command"],
        "log_period": 0.033,
    },
    "a fixed step at which two members fail": lambda: {
        "scenario": tl.Scenario(push=Noise(std=1.0, period=0.01), spring=Spring()).connect("push", "spring"),
        "solver": RK4(0.01),
        "vary": {
            "spring.hardening": [1.0, 2.0, -1e3, 4.0, 5.0, 6.0, 7.0, 8.0, 1e6, 10.0, 11.0],
            "spring.damped": np.arange(11) % 3 == 0,
            "spring.v": np.linspace(-1.0, 1.0, 11),
        },
    },
    "array expressions": lambda: {
        "scenario": tl.Scenario(top=Top()),
        "vary": {"top.drag": [0.0, 0.1, 0.3], "top.spin": [[0.3, 0.2, 9.0], [1.0, 2.0, 3.0], [-4.0, 0.5, 0.0]]},
    },
    "the SMA actuator": lambda: {"scenario": sma_arm(), "vary": {"arm.prestrain": [0.02, 0.025]}},
}


@pytest.fixture(params=CASES)
def case(request):
    """The arguments of a sweep."""
    return {"until": 1.0} | CASES[request.param]()
