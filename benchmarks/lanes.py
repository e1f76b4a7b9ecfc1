"""What lanes gain on ordinary loops with the default solver: a sweep against its members one at a time, on one core."""

import math
import sys
import time

from harness import pin_to_one_core, report

pin_to_one_core()

import numpy as np

import twinloop as tl
from twinloop import blocks as b
from twinloop.scenarios.delta_tracking import TEST_PATH, tracking_loop

MEMBERS = 128


class Pendulum(tl.Block):
    torque: float = tl.Input()
    y: float = tl.Output()
    angle: float = tl.State()
    speed: float = tl.State()

    def output(self, t):
        self.y = self.angle

    def derivative(self, t, rate):
        rate.angle, rate.speed = self.speed, 20 * self.torque - 4 * self.speed - 9.81 * math.sin(self.angle)


def loop(*, limit=3.0, **chain):
    """A sampled PI controller around a chain of blocks, with a score."""
    pid = b.PID(kp=0.5, ki=1.0, lower=-limit, upper=limit, period=0.01)
    rig = tl.Scenario(reference=b.Sine(amplitude=0.5, frequency=0.2), pid=pid, error=b.RMS(), **chain)
    for source, target in zip(["pid", *chain], [*chain, "pid.measurement"], strict=True):
        rig.connect(source, target)
    return rig.connect("reference", "pid.setpoint", "error.reference").connect([*chain][-1], "error.u")


def plant():
    return b.TransferFunction(numerator=[100.0], denominator=[1.0, 12.0, 100.0])


def with_filter():
    model = {"A": [[0.995, 0.0094], [-0.94, 0.882]], "B": [[0.0048], [0.94]], "C": [[1.0, 0.0]]}
    rig = loop(plant=plant()).insert("pid.measurement", sensor=b.Noise(std=0.01, period=0.01))
    rig.add(filter=b.KalmanFilter(**model, process_noise=1e-3, measurement_noise=1e-2, period=0.01))
    return rig.connect("sensor", "filter.measurement").connect("pid", "filter.command")


def preisach():
    levels = np.linspace(0, 1, 21)
    table = np.tril(np.subtract.outer(levels, levels)) ** 1.5
    return loop(limit=1.0, hysteresis=b.Preisach(table=2 * table, lower=-1.0, upper=1.0, period=0.01), plant=plant())


GAINS = {"pid.kp": np.linspace(0.3, 0.8, MEMBERS)}
WORKLOADS = {
    "pendulum": lambda: (loop(plant=Pendulum()), 20.0, GAINS),
    "Delta": lambda: (
        tracking_loop(TEST_PATH),
        1.0,
        {"robot.payload": np.linspace(0, 0.5, MEMBERS)},
    ),
    "Preisach": lambda: (preisach(), 20.0, GAINS),
    "Kalman filter": lambda: (with_filter(), 20.0, GAINS),
    "dead time": lambda: (
        loop(delay=b.DeadTime(), plant=plant()),
        20.0,
        {"delay.delay": np.linspace(0.05, 0.3, MEMBERS)},
    ),
}


def compare(name):
    rig, until, vary = WORKLOADS[name]()

    def alone():
        for member in range(0, MEMBERS, 8):
            tl.simulate(rig, until, params={path: each[member] for path, each in vary.items()}, log=[])

    def seconds(call):
        began = time.process_time()
        call()
        return time.process_time() - began

    calls = alone, lambda: tl.sweep(rig, until, vary=vary, workers=1)
    _, cold = map(seconds, calls)
    single, together = (min(seconds(call) for _ in range(3)) for call in calls)
    lanes = calls[1]().ensemble.lanes
    each = f"{together / MEMBERS * 1e3:.3g} ms a member in {lanes} lanes, {8 * single / together:.1f}× single runs"
    report(f"{name} loop", f"{each}; the first call takes {cold:.1f} s")


if __name__ == "__main__":
    for name in sys.argv[1:] or WORKLOADS:
        compare(name)
