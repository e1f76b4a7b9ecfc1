"""A PWM motor drive against hand-written numba, and a loop over a lossy network against plain SimPy, on one core."""

import random
import time

from harness import best_times, pin_to_one_core, report

pin_to_one_core()

import numba
import numpy as np
import simpy

import twinloop as tl
from twinloop import blocks as b

CYCLE, CYCLES, SUPPLY, SPEED = 5e-5, 20_000, 24.0, 200.0
KP, KI = 0.002, 0.1
PERIOD, PACKETS, LOSS, LATENCY = 0.01, 5000, 0.1, (0.001, 0.004)


@numba.njit(inline="always")
def motor_rates(current, speed, voltage):
    return (voltage - 1.0 * current - 0.05 * speed) / 2e-3, (0.05 * current - 1e-5 * speed) / 5e-5


@numba.njit(inline="always")
def motor_step(i, w, voltage, h):
    a1, b1 = motor_rates(i, w, voltage)
    a2, b2 = motor_rates(i + h / 2 * a1, w + h / 2 * b1, voltage)
    a3, b3 = motor_rates(i + h / 2 * a2, w + h / 2 * b2, voltage)
    a4, b4 = motor_rates(i + h * a3, w + h * b3, voltage)
    return i + h / 6 * (a1 + 2 * a2 + 2 * a3 + a4), w + h / 6 * (b1 + 2 * b2 + 2 * b3 + b4)


@numba.njit
def numba_drive():
    """One RK4 step for each pulse, and one for each gap."""
    current = speed = area = 0.0
    for _ in range(CYCLES):
        duty = min(max(KP * (SPEED - speed) + KI * area, 0.0), 1.0)
        area += CYCLE * (SPEED - speed)
        current, speed = motor_step(current, speed, SUPPLY, duty * CYCLE)
        current, speed = motor_step(current, speed, 0.0, (1 - duty) * CYCLE)
    return speed


class Motor(tl.Block):
    voltage: float = tl.Input()
    y: float = tl.Output()
    current: float = tl.State()
    speed: float = tl.State()

    def output(self, t):
        self.y = self.speed

    def derivative(self, t, rate):
        rate.current = (self.voltage - 1.0 * self.current - 0.05 * self.speed) / 2e-3
        rate.speed = (0.05 * self.current - 1e-5 * self.speed) / 5e-5


class SpeedControl(tl.Block):
    speed: float = tl.Input()
    duty: float = tl.Output()
    area: float = tl.Memory()

    def output(self, t):
        self.duty = min(max(KP * (SPEED - self.speed) + KI * self.area, 0.0), 1.0)

    def update(self, t):
        self.area += self.period * (SPEED - self.speed)


DRIVE = tl.Scenario(control=SpeedControl(period=CYCLE), bridge=b.PWM(frequency=1 / CYCLE, high=SUPPLY), motor=Motor())
DRIVE.connect("control", "bridge").connect("bridge", "motor").connect("motor", "control")


def networked_control(env, measure, act):
    """A PI controller whose commands arrive late, or never."""

    def deliver(command, latency):
        yield env.timeout(latency)
        act(command)

    chance, area = random.Random(0), 0.0
    while True:
        error = 1.0 - measure()
        area += PERIOD * error
        if chance.random() > LOSS:
            env.process(deliver(0.5 * error + 2.0 * area, chance.uniform(*LATENCY)))
        yield env.timeout(PERIOD)


def plain_simpy():
    """The plant, x'' = 100·(u − x) − 12·x', catches up by one RK4 step whenever it is touched."""
    env, x, v, u, since = simpy.Environment(), 0.0, 0.0, 0.0, 0.0

    def measure():
        nonlocal x, v, since
        h, since = env.now - since, env.now
        a1 = 100 * (u - x) - 12 * v
        a2 = 100 * (u - x - h / 2 * v) - 12 * (v2 := v + h / 2 * a1)
        a3 = 100 * (u - x - h / 2 * v2) - 12 * (v3 := v + h / 2 * a2)
        a4 = 100 * (u - x - h * v3) - 12 * (v4 := v + h * a3)
        x, v = x + h / 6 * (v + 2 * v2 + 2 * v3 + v4), v + h / 6 * (a1 + 2 * a2 + 2 * a3 + a4)
        return x

    def act(command):
        nonlocal u
        measure()
        u = command

    env.process(networked_control(env, measure, act))
    env.run(PERIOD * PACKETS)
    return measure()


NETWORK = tl.Scenario(
    command=b.Constant(value=0.0), plant=b.TransferFunction(numerator=[100.0], denominator=[1.0, 12.0, 100.0])
).connect("command", "plant")


@NETWORK.process
def controller(env):
    yield from networked_control(env, lambda: env["plant.y"], lambda u: env.__setitem__("command.value", u))


CASES = {
    "PWM motor drive": ("numba", numba_drive, DRIVE, CYCLE * CYCLES, "motor.y"),
    "Loop over a lossy network": ("plain SimPy", plain_simpy, NETWORK, PERIOD * PACKETS, "plant.y"),
}

if __name__ == "__main__":
    for title, (peer, theirs, scenario, until, path) in CASES.items():
        calls = {"ours": lambda s=scenario, t=until, p=path: tl.simulate(s, t, log=[]).final[p], "theirs": theirs}
        np.testing.assert_allclose(calls["ours"](), theirs(), rtol=1e-6)
        best = best_times(calls, rounds=100, budget=2, clock=time.process_time)
        ratio = f"{best['ours'] / best['theirs']:.2f} times as long as {peer} ({best['theirs'] * 1e3:.3g} ms)"
        report(title, f"{best['ours'] * 1e3:.3g} ms, {ratio}", "1.2")
