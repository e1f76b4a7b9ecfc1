"""The reference workloads, built from separate blocks."""

import itertools
from typing import Self

import twinloop as tl
from twinloop import blocks as b
from twinloop.blocks import Constant, Lag, Sine

STEP, STEPS, LAGS, TAU = 1e-3, 10_000, 200, 0.05


class Oscillator(tl.Block):
    """x'' = 100·u − 6·x' − k·x − 50·x³."""

    stiffness: tl.Param[float] = tl.Param(100.0)
    u: float = tl.Input()
    y: float = tl.Output()
    x: float = tl.State()
    v: float = tl.State()

    def output(self, t: float) -> None:
        self.y = self.x

    def derivative(self, t: float, rate: Self) -> None:
        rate.x = self.v
        rate.v = 100 * self.u - 6 * self.v - self.stiffness * self.x - 50 * self.x**3


class TextbookPid(tl.Block):
    """u = clip(2·e + 5·∫e + 0.05·de/dt, −3, 3), written as a user would."""

    reference: float = tl.Input()
    measured: float = tl.Input()
    u: float = tl.Output()
    area: float = tl.Memory()
    before: float = tl.Memory()

    def output(self, t: float) -> None:
        error = self.reference - self.measured
        area = self.area + self.period * error
        self.u = min(max(2 * error + 5 * area + (0.05 / self.period) * (error - self.before), -3.0), 3.0)

    def update(self, t: float) -> None:
        self.before = self.reference - self.measured
        self.area += self.period * self.before


class DividingLag(tl.Block):
    """A lag as a user would write it, dividing at every stage."""

    time_constant: tl.Param[float] = tl.Param(TAU)
    u: float = tl.Input()
    y: float = tl.Output()
    x: float = tl.State()

    def output(self, t: float) -> None:
        self.y = self.x

    def derivative(self, t: float, rate: Self) -> None:
        rate.x = (self.u - self.x) / self.time_constant


def pid_loop() -> tl.Scenario:
    """W1: a 1 kHz PID makes a Duffing oscillator follow a sine."""
    loop = tl.Scenario(sine=Sine(amplitude=1.0, frequency=0.5), pid=TextbookPid(period=STEP), plant=Oscillator())
    return loop.connect("sine", "pid.reference").connect("plant", "pid.measured").connect("pid", "plant")


def lag_chain(lag: type[tl.Block] = Lag, count: int = LAGS) -> tl.Scenario:
    """W2: a unit step through lags in series, of which the last is `last`."""
    names = ["step", *(f"lag{index}" for index in range(count - 1)), "last"]
    chain = tl.Scenario(step=Constant(value=1.0), **{name: lag(time_constant=TAU) for name in names[1:]})
    for source, target in itertools.pairwise(names):
        chain.connect(source, target)
    return chain


def servo_axis(index: int) -> tl.Scenario:
    """Fifteen blocks: a sampled servo loop with its sensor and score. Three designs of drive take turns."""
    drives = [
        {
            "limit": b.Saturation(lower=-2.0, upper=2.0),
            "gear": b.Backlash(width=0.01),
            "amplifier": Lag(time_constant=0.01),
        },
        {
            "limit": b.RateLimit(rising=50.0, falling=50.0),
            "gear": b.DeadZone(lower=-0.01, upper=0.01),
            "amplifier": b.SecondOrder(frequency=30.0),
        },
        {
            "limit": b.Lookup(points=[-3, 0, 3], values=[-2, 0, 2]),
            "gear": b.Gain(gain=0.9),
            "amplifier": b.TransferFunction(numerator=[1], denominator=[0.01, 1]),
        },
    ]
    period = (0.001, 0.002)[index % 2]
    blocks = {
        "wave": Sine(frequency=0.5 + index / 100),
        "step": b.Step(time=0.5, after=0.2),
        "target": b.Sum(),
        "pid": b.PID(kp=0.5, ki=3.0, lower=-3.0, upper=3.0, period=period),
        "latency": b.Delay(period=period),
        **drives[index % 3],
        "plant": Oscillator(stiffness=100.0 + index),
        "drift": b.Bias(offset=0.01, begin=0.7),
        "noise": b.Noise(std=0.001, period=period),
        "encoder": b.Quantiser(step=0.001, period=period),
        "filter": b.Filter(frequency=50.0, period=period),
        "score": b.RMS(),
    }
    axis = tl.Scenario(**blocks).connect("wave", "target.u1").connect("step", "target.u2")
    axis.connect("target", "pid.setpoint", "score.reference").connect("filter", "pid.measurement").connect(
        "plant", "score.u"
    )
    for source, target in itertools.pairwise(list(blocks)[3:-1]):
        axis.connect(source, f"{target}.u")
    return axis


def mixed(count: int) -> tl.Scenario:
    """`count` blocks of some twenty classes, as servo axes side by side."""
    return tl.Scenario(**{f"axis{index}": servo_axis(index) for index in range(count // 15)})


def seven_blocks() -> tl.Scenario:
    """A sampled loop of stock blocks, with a limit, a noisy sensor and a score."""
    loop = tl.Scenario(
        step=b.Step(),
        pid=b.PID(kp=1.0, ki=2.0, period=0.01),
        limit=b.Saturation(lower=-2.0, upper=2.0),
        lag=Lag(time_constant=0.05),
        plant=b.TransferFunction(numerator=[100.0], denominator=[1.0, 12.0, 100.0]),
        sensor=b.Noise(std=0.01, period=0.01),
        rms=b.RMS(),
    )
    loop.connect("step", "pid.setpoint", "rms.reference").connect("pid", "limit").connect("limit", "lag")
    return loop.connect("lag", "plant").connect("plant", "sensor.u", "rms.u").connect("sensor", "pid.measurement")


def predictive_loop() -> tl.Scenario:
    """A nonlinear MPC that holds a copy of its plant."""

    def drive() -> tl.Scenario:
        blocks = tl.Scenario(amplifier=Lag(time_constant=0.05), plant=b.SecondOrder(frequency=2.0))
        return blocks.connect("amplifier", "plant")

    settings = {"period": 0.02, "horizon": 20, "move_weight": 0.01, "lower": -3.0, "upper": 3.0}
    model = drive().expose(u="amplifier.u", y="plant.y")
    mpc = b.NonlinearMpc(plant=model, measured="plant.y", measurement_noise=1e-6, **settings)
    loop = drive().add(wanted=Sine(frequency=0.3), mpc=mpc).connect("wanted", "mpc.setpoint")
    return loop.connect("plant", "mpc.measurement").connect("mpc.command", "amplifier")


def thermostat() -> tl.Scenario:
    """A nested chart that switches a heater."""
    chart = b.StateMachine(
        states=["on.heat: entry power = 60", "on.rest: entry power = 10; exit cycles += 1", "fault"],
        transitions=["* -> fault: T > 400", "heat -> rest: T - wanted > 1", "rest -> heat: wanted - T > 1"],
        variables=["power = 0", "cycles = 0"],
    )
    rig = tl.Scenario(chart=chart, wanted=Constant(value=330.0), body=Lag(initial=293.0))
    rig.add(balance=b.Function(function=lambda power: 293.0 + power)).connect_by_name()
    return rig.connect("wanted", "chart.wanted").connect("balance", "body").connect("body", "chart.T")


class Pendulum(tl.Block):
    """A unit mass on a rod of unit length, in Cartesian coordinates."""

    x, y, u, v = tl.State(1.0), tl.State(0.0), tl.State(0.0), tl.State(0.0)
    tension = tl.Algebraic(0.0)

    def derivative(self, t: float, rate: Self) -> None:
        rate.x, rate.y = self.u, self.v
        rate.u, rate.v = -self.tension * self.x, -self.tension * self.y - 9.81
        rate.tension = self.x**2 + self.y**2 - 1.0
