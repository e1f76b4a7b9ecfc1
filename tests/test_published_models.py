"""Published models of five kinds, run with default settings, against references that share no code with twinloop."""

import heapq
import math

import control
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import twinloop as tl
from twinloop.blocks import ISE, PID, DeadTime, Function, Gain, Integrator, Ramp, Step, Sum, TransferFunction

TIGHT = {"method": "DOP853", "rtol": 1e-12, "atol": 1e-13, "dense_output": True}


def lugre(speed, bristle, static):
    """The bristles' rate and the friction force, with Table I of Canudas de Wit et al. (1995)."""
    rate = speed - 1e5 * abs(speed) * bristle / (1 + (static - 1) * math.exp(-((speed / 1e-3) ** 2)))
    return rate, 1e5 * bristle + 1e5**0.5 * rate + 0.4 * speed


class LuGre(tl.Block):
    static = tl.Param(1.5, "N")
    speed, force, bristle = tl.Input("m/s"), tl.Output("N"), tl.State(0.0, "m")

    def output(self, t):
        self.force = lugre(self.speed, self.bristle, self.static)[1]

    def derivative(self, t, rate):
        rate.bristle = lugre(self.speed, self.bristle, self.static)[0]


def test_lugre_stick_slip():
    def rates(t, y):
        bristle, friction = lugre(y[1], y[2], 1.5)
        return y[1], 2 * (0.1 * t - y[0]) - friction, bristle

    rig = tl.Scenario(pull=Ramp(slope="0.1 m/s"), stretch=Sum(signs="+-"), spring=Gain(gain="2 N/m"), friction=LuGre())
    rig.add(net=Sum(signs="+-"), mass=Gain(gain="1 1/kg"), v=Integrator(), x=Integrator())
    rig.connect("pull", "stretch.u1").connect("x", "stretch.u2").connect("stretch", "spring")
    rig.connect("spring", "net.u1").connect("friction", "net.u2").connect("net", "mass")
    run = tl.simulate(rig.connect("mass", "v").connect("v", "x", "friction"), 25.0)
    exact = solve_ivp(rates, (0, 25), [0, 0, 0], "LSODA", run["x"].time, rtol=1e-12, atol=[1e-14, 1e-14, 1e-18])
    np.testing.assert_allclose(run["x"].values, exact.y[0], atol=1e-7)
    assert run.final["friction"] == pytest.approx(lugre(*exact.y[1:, -1], 1.5)[1], abs=1e-5)


def mackey_glass(x, old):
    return 0.2 * old / (1 + old**10) - 0.1 * x


def by_the_method_of_steps(delay, until):
    past, x = lambda t: [1.2], [1.2]
    for begin in np.arange(0, until, delay):
        span = begin, min(begin + delay, until)
        piece = solve_ivp(lambda t, x, past: mackey_glass(x, past(t - delay)[0]), span, x, args=(past,), **TIGHT)
        past, x = piece.sol, piece.y[:, -1]
    return x[0]


def test_mackey_glass_from_rest_to_chaos():
    blood = tl.Scenario(old=DeadTime(initial=1.2), rate=Function(function=mackey_glass), x=Integrator(initial=1.2))
    blood.connect("x", "old", "rate.x").connect("old", "rate.old").connect("rate", "x")
    delays = [2.0, 9.3, 17.0, 30.0, 400.0]
    study = tl.sweep(blood, 300.0, vary={"old.delay": delays})
    np.testing.assert_allclose(study.final["x"], [by_the_method_of_steps(each, 300) for each in delays], atol=2e-6)
    assert study.rerun(2).final["x"] == pytest.approx(study.final["x"][2], abs=2e-6)
    assert tl.trim(blood)["x"] == pytest.approx(1.0)


class Izhikevich(tl.Block):
    """Izhikevich (2003), with a current of 10 and its milliseconds as seconds."""

    a, b, c, d = tl.Param(0.02), tl.Param(0.2), tl.Param(-65.0), tl.Param(8.0)
    v, u, last_spike = tl.State(-65.0), tl.State(-13.0), tl.Memory(0.0)

    def derivative(self, t, rate):
        rate.v = 0.04 * self.v**2 + 5 * self.v + 150 - self.u
        rate.u = self.a * (self.b * self.v - self.u)

    def guard(self, t):
        return 30 - self.v

    def reset(self, t):
        self.v, self.u, self.last_spike = self.c, self.u + self.d, t


def spikes(a, b, c, d):
    def rates(t, y):
        return 0.04 * y[0] ** 2 + 5 * y[0] + 150 - y[1], a * (b * y[0] - y[1])

    def peak(t, y):
        return y[0] - 30

    peak.terminal, times, y = True, [0.0], [-65, -13]
    while (piece := solve_ivp(rates, (times[-1], 150), y, events=peak, **TIGHT)).status:
        times, y = [*times, piece.t[-1]], [c, piece.y[1, -1] + d]
    return times[1:]


def test_izhikevich_neurons_spike_burst_and_chatter():
    cell = tl.Scenario(n=Izhikevich())
    kinds = np.array([[0.02, 0.2, -65, 8], [0.02, 0.2, -55, 4], [0.02, 0.2, -50, 2], [0.1, 0.2, -65, 2]])
    study = tl.sweep(cell, 150.0, vary={("n.a", "n.b", "n.c", "n.d"): kinds})
    for member, kind in enumerate(kinds):
        exact = spikes(*kind)
        np.testing.assert_allclose([event.time for event in study.rerun(member).events], exact, atol=1e-5)
        assert study.final["n.last_spike"][member] == pytest.approx(exact[-1], abs=1e-5)
    slope = (spikes(0.02, 0.2, -65, 8.001)[-1] - spikes(0.02, 0.2, -65, 7.999)[-1]) / 0.002
    assert tl.gradient(cell, 150.0, of=["n.d"], cost="n.last_spike").derivatives["n.d"] == pytest.approx(slope, 1e-4)


class AkzoNobel(tl.Block):
    """A stiff reaction with one equilibrium, from the Test Set for IVP Solvers."""

    y, bound = tl.State([0.444, 0.00123, 0.0, 0.007, 0.0]), tl.Algebraic(0.0)

    def derivative(self, t, rate):
        y = self.y
        r1, r2, r3 = 18.7 * y[0] ** 4 * math.sqrt(y[1]), 0.58 * y[2] * y[3], 0.58 / 34.4 * y[0] * y[4]
        r4, r5 = 0.09 * y[0] * y[3] ** 2, 0.42 * self.bound**2 * math.sqrt(y[1])
        inflow = 3.3 * (0.9 / 737 - y[1])
        rate.y = -2 * r1 + r2 - r3 - r4, inflow - r1 / 2 - r4 - r5 / 2, r1 - r2 + r3, r3 - r2 - 2 * r4, r2 - r3 + r5
        rate.bound = 115.83 * y[0] * y[3] - self.bound


def test_chemical_akzo_nobel_ends_at_the_published_values():
    final = tl.simulate(tl.Scenario(tank=AkzoNobel()), 180.0).final
    published = [0.115079492066, 1.20383147157e-3, 0.161156288741, 3.65615642125e-4, 0.0170801088526, 4.87353131031e-3]
    np.testing.assert_allclose([*final["tank.y"], final["tank.bound"]], published, rtol=1e-8)


# Wood and Berry's column (1973), with its minutes as seconds, under Luyben's PI gains.
GAINS, LAGS = np.array([[12.8, -18.9], [6.6, -19.4]]), np.array([[16.7, 21.0], [10.9, 14.4]])
DELAYS, PERIOD = np.array([[1.0, 3.0], [7.0, 3.0]]), 0.5
KP, KI = np.array([0.375, -0.075]), np.array([0.375 / 8.29, -0.075 / 23.6])


def column():
    loop = tl.Scenario(r0=Step(), r1=Step(after=0.5))
    for i in range(2):
        loop.add(**{f"pi{i}": PID(kp=KP[i], ki=KI[i], period=PERIOD), f"y{i}": Sum(signs="++"), f"e{i}": ISE()})
        loop.connect(f"r{i}", f"pi{i}.setpoint", f"e{i}.reference").connect(f"y{i}", f"pi{i}.measurement", f"e{i}.u")
    for i, j in np.ndindex(2, 2):
        lag = TransferFunction(numerator=[GAINS[i, j]], denominator=[LAGS[i, j], 1])
        loop.add(**{f"d{i}{j}": DeadTime(delay=DELAYS[i, j]), f"g{i}{j}": lag})
        loop.connect(f"pi{j}", f"d{i}{j}").connect(f"d{i}{j}", f"g{i}{j}").connect(f"g{i}{j}", f"y{i}.u{j + 1}")
    return loop


def squared_error(delays, until=50):
    """In closed form from each sample or arrival of a command to the next."""
    wanted, (x, goal), integral, now, total = np.array([1.0, 0.5]), np.zeros((2, 2, 2)), np.zeros(2), 0.0, 0.0
    due = [(k * PERIOD, (), 0.0) for k in range(round(until / PERIOD) + 1)]
    poles = np.c_[np.full(2, 1e-30), 1 / LAGS]
    pairs = poles[:, :, None] + poles[:, None, :]
    while now < until:
        time, path, command = heapq.heappop(due)
        sizes = np.c_[goal.sum(axis=1) - wanted, x - goal]
        total -= np.einsum("ij,ik,ijk", sizes, sizes, np.expm1(pairs * (now - time)) / pairs)
        x, now = goal + (x - goal) * np.exp((now - time) / LAGS), time
        if path:
            goal[path] = GAINS[path] * command
            continue
        commands = KP * (wanted - x.sum(axis=1)) + integral
        integral += KI * PERIOD * (wanted - x.sum(axis=1))
        for path in np.ndindex(2, 2):
            heapq.heappush(due, (now + delays[path], path, commands[path[1]]))
    return total


def test_wood_berry_column_with_dead_times_on_and_off_the_samples():
    loop, delays = column(), [(1.0, 7.0), (0.0, 33.3), (0.03, 0.25), (1.37, 120.0)]
    for first, second in delays:
        final = tl.simulate(loop, 50.0, params={"d00.delay": first, "d10.delay": second}).final
        exact = squared_error(np.array([[first, 3.0], [second, 3.0]]))
        assert final["e0"] + final["e1"] == pytest.approx(exact, rel=1e-8)


@pytest.mark.parametrize("port", ["pi0.command", "pi0.measurement"])
def test_wood_berry_columns_loop_gain(port):
    omega = np.linspace(0.01, 3.0, 300)
    z, poles = np.exp(1j * omega * PERIOD), np.exp(-PERIOD / LAGS)[..., None]
    g = GAINS[..., None] * (1 - poles) / (z - poles) * z ** (-DELAYS[..., None] / PERIOD)
    c = KP[:, None] + KI[:, None] * PERIOD / (z - 1)
    exact = c[0] * (g[0, 0] - g[0, 1] * g[1, 0] * c[1] / (1 + g[1, 1] * c[1]))
    gain = control.frd(-tl.linearise(column(), port, port, opened=port), omega)
    np.testing.assert_allclose(gain.frdata[0, 0], exact, rtol=1e-6)
