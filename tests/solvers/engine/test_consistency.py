"""Differential-algebraic equations, against closed forms and published values."""

import math

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.special import ellipj, ellipk

import twinloop as tl
from twinloop import blocks as b
from twinloop.fingerprint import fingerprint
from twinloop.solvers import RK4, Radau
from twinloop.solvers.engine.elimination import reduced_mass
from twinloop.solvers.engine.relaxation import Relaxation

G = 9.81


class Pendulum(tl.Block):
    """A unit mass on a rod, whose pivot may be shaken. It bounces off a wall at x = `wall`."""

    length = tl.Param(1.0)
    wall = tl.Param(-1e9)
    shake = tl.Param(0.0)
    push = tl.Input(default=0.0)
    x, y, u, v = tl.State(1.0), tl.State(0.0), tl.State(0.0), tl.State(0.0)
    tension = tl.Algebraic()

    def derivative(self, t, rate):
        x = self.x - self.shake * math.sin(3 * t)
        rate.x, rate.y = self.u, self.v
        rate.u = self.push - self.tension * x / self.length
        rate.v = -G - self.tension * self.y / self.length
        rate.tension = x**2 + self.y**2 - self.length**2

    def guard(self, t):
        return self.x - self.wall

    def reset(self, t):
        self.x, self.u = self.wall, -self.u


PENDULUM = tl.Scenario(p=Pendulum())
STATES = [f"p.{name}" for name in ("x", "y", "u", "v", "tension")]


def swing(until, **options):
    run = tl.simulate(PENDULUM, until, log=STATES, **options)
    return run[STATES[0]].time, *(run[path].values for path in STATES)


def exact_angle(time, length=1.0):
    """From the vertical, after release from the horizontal."""
    return 2 * np.arcsin(ellipj(ellipk(0.5) - time * math.sqrt(G / length), 0.5)[0] / math.sqrt(2))


def test_a_pendulum_keeps_its_length_over_a_thousand_swings():
    _, x, y, u, v, tension = swing(1000 * 4 * ellipk(0.5) / math.sqrt(G), log_period=0.37)
    assert abs(np.hypot(x, y) - 1).max() < 1e-12
    assert abs(x * u + y * v).max() < 1e-9
    assert abs(tension - (u**2 + v**2 - G * y)).max() < 1e-6
    assert abs((u**2 + v**2) / 2 + G * y).max() < 1e-4 * G


@pytest.mark.parametrize("length", [1e-5, 1.0, 1e3])
def test_a_pendulum_of_any_size_follows_its_closed_form(length):
    time, x, _, _, _, tension = swing(5 * math.sqrt(length), params={"p.length": length}, initial={"p.x": length})
    angle = exact_angle(time, length)
    assert abs(x / length - np.sin(angle)).max() < 1e-6
    assert abs(tension - 3 * G * np.cos(angle)).max() < 3e-5


def test_a_fixed_step_and_the_implicit_solver_agree_with_it():
    for solver in RK4(step=1e-3), Radau():
        time, x, y, *_ = swing(2.0, solver=solver)
        assert abs(x - np.sin(exact_angle(time))).max() < 1e-7
        assert abs(np.hypot(x, y) - 1).max() < 1e-12


def test_a_start_off_the_constraint_is_moved_on_to_it_as_by_an_impulse():
    _, x, y, u, v, tension = swing(0.1, initial={"p.x": 0.3, "p.y": -0.4, "p.u": 1.0})
    assert [x[0], y[0], u[0], v[0]] == pytest.approx([0.6, -0.8, 0.64, 0.48], abs=1e-9)
    assert tension[0] == pytest.approx(0.8**2 + 0.8 * G)


@pytest.mark.parametrize("wall", np.linspace(-0.2, -0.69, 12))
def test_a_reset_is_followed_by_a_consistent_restart(wall):
    """The wall turns u back, and the rod then takes the part of the velocity that lies along it."""
    final = tl.simulate(PENDULUM, 1.0, params={"p.wall": wall}).final
    depth, kept = math.sqrt(1 - wall**2), 1 - 2 * wall**2
    energy = (final["p.u"] ** 2 + final["p.v"] ** 2) / 2 + G * final["p.y"]
    assert energy == pytest.approx(depth * G * (kept**2 - 1), abs=7e-7)


def test_a_constraint_may_move_with_time():
    def in_angle(t, state):
        return state[1], -G * math.sin(state[0]) + 0.9 * math.sin(3 * t) * math.cos(state[0])

    time, x, *_ = swing(3.0, params={"p.shake": 0.1}, initial={"p.x": 0.0, "p.y": -1.0, "p.u": 0.3})
    angle = solve_ivp(in_angle, (0, 3), [0, 0], "DOP853", time, rtol=1e-12, atol=1e-14).y[0]
    assert abs(x - 0.1 * np.sin(3 * time) - np.sin(angle)).max() < 1e-7


def test_logging_does_not_change_a_run():
    finals = [tl.simulate(PENDULUM, 3.0, **options).final for options in ({}, {"log": STATES}, {"log_period": 0.01})]
    assert len({tuple(final[path] for path in STATES) for final in finals}) == 1


def test_a_pendulum_trims_and_has_two_states_in_its_linear_model():
    point = tl.trim(PENDULUM, inputs={"p.push": 0.75 * G}, start=tl.simulate(PENDULUM, 0.4))
    assert [point.values[path] for path in STATES] == pytest.approx([0.6, -0.8, 0, 0, 1.25 * G], abs=1e-8)
    system = tl.linearise(PENDULUM, "p.push", ["p.x", "p.tension"], at=point)
    assert np.sort_complex(system.poles()) == pytest.approx(np.array([-1j, 1j]) * math.sqrt(1.25 * G), abs=1e-6)
    assert system.dcgain().ravel() == pytest.approx([0.8**3 / G, 0.6])


def test_export_to_c_is_refused(tmp_path):
    with pytest.raises(tl.ModelError, match=r"Cannot export p\.tension to C"):
        tl.export_c(PENDULUM, tmp_path / "c", step=0.01)


class DoublePendulum(tl.Block):
    """Two unit masses on unit rods, with their accelerations as unknowns of index 1 beside the tensions of index 3."""

    q, v = tl.State([1.0, 0.0, 2.0, 0.0]), tl.State(0.0, shape=4)
    a, pull = tl.Algebraic(shape=4), tl.Algebraic(shape=2)

    def derivative(self, t, rate):
        q, a, first, second = self.q, self.a, self.pull[0], self.pull[1]
        x, y = q[2] - q[0], q[3] - q[1]
        rate.q, rate.v = self.v, a
        rate.a[0], rate.a[1] = a[0] + first * q[0] - second * x, a[1] + first * q[1] - second * y + G
        rate.a[2], rate.a[3] = a[2] + second * x, a[3] + second * y + G
        rate.pull = (q[0] ** 2 + q[1] ** 2 - 1, x**2 + y**2 - 1)


def test_unknowns_of_different_index_work_together():
    final = tl.simulate(tl.Scenario(p=DoublePendulum()), 10.0).final
    assert final["p.v"].any()
    assert (final["p.v"] ** 2).sum() / 2 + G * final["p.q"][1::2].sum() == pytest.approx(0.0, abs=1e-5)


def capacitances():
    matrix = np.diag([0, 0, -2e-6, 0, 0, -4e-6, 0, 0])
    for first, farads in (0, 1e-6), (3, 3e-6), (6, 5e-6):
        matrix[first : first + 2, first : first + 2] = [[-farads, farads], [farads, -farads]]
    return matrix


class Amplifier(tl.Block):
    """The transistor amplifier of the Test Set for IVP Solvers (Mazzia and Magherini), M·dy/dt = f with M of rank 5."""

    mass = tl.Param(capacitances())
    y = tl.State([0, 3, 3, 6, 3, 3, 6, 0], mass="mass")

    def derivative(self, t, rate):
        y = self.y
        first, second = 1e-6 * math.expm1((y[1] - y[2]) / 0.026), 1e-6 * math.expm1((y[4] - y[5]) / 0.026)
        rate.y[0] = (y[0] - 0.1 * math.sin(200 * math.pi * t)) / 1000
        for k, current in ((1, first), (4, second)):
            rate.y[k] = (2 * y[k] - 6) / 9000 + 0.01 * current
            rate.y[k + 1] = y[k + 1] / 9000 - current
            rate.y[k + 2] = (y[k + 2] - 6) / 9000 + 0.99 * current
        rate.y[7] = y[7] / 9000


def test_the_transistor_amplifier_meets_its_published_solution():
    published = [-5.562145012e-3, 3.006522472, 2.849958789, 2.926422536, 2.704617865, 2.761837778, 4.770927632]
    final = tl.simulate(tl.Scenario(a=Amplifier()), 0.2).final["a.y"]
    assert final == pytest.approx([*published, 1.236995868], rel=1e-6)


class Coupling(tl.Block):
    """source – 1 Ω – node 0 – capacitor – node 1 – 2 Ω – ground."""

    farads = tl.Param(0.5)
    source = tl.Input()
    mass = tl.Derived(shape=(2, 2))
    nodes = tl.State([0.0, 0.0], mass="mass")

    def prepare(self):
        self.mass = ((self.farads, -self.farads), (-self.farads, self.farads))

    def derivative(self, t, rate):
        rate.nodes = (self.source - self.nodes[0], -self.nodes[1] / 2)


def test_a_jump_keeps_the_charge_whatever_the_mass_matrix_of_a_member():
    circuit = tl.Scenario(step=b.Step(time=1.0, after=3.0), c=Coupling()).connect("step", "c")
    farads = np.array([0.5, 2.0, 0.0])
    study = tl.sweep(circuit, 2.0, vary={"c.farads": farads}, log=["c.nodes"], log_period=0.25, workers=1)
    with np.errstate(all="ignore"):
        expected = np.nan_to_num((study.time >= 1) * 2 * np.exp((1 - study.time) / (3 * farads[:, None])))
    assert study.traces["c.nodes"][..., 1] == pytest.approx(expected, abs=1e-7)
    system = tl.linearise(tl.Scenario(c=Coupling()), "c.source", "c.nodes")
    assert system.nstates == 1
    assert system(2j)[1, 0] == pytest.approx(2 / (3 + 1 / (2j * 0.5)))


def test_elimination_finds_the_rank_in_any_units():
    random = np.random.default_rng(0)
    for _ in range(60):
        size = random.integers(1, 7)
        rank = random.integers(0, size + 1)
        plain = random.integers(-3, 4, (size, rank)) @ random.integers(-3, 4, (rank, size))
        rows, columns = 2.0 ** random.integers(-40, 40, (size, 1)), 2.0 ** random.integers(-8, 8, size)
        echelon, transform, is_free = reduced_mass(plain * rows * columns)
        assert size - is_free.sum() == np.linalg.matrix_rank(plain)
        assert (abs(transform @ (plain * rows * columns) - echelon) <= 1e-9 * (1 + abs(echelon).max())).all()


class Clutch(tl.Block):
    """Two unit inertias. While they slip, friction passes 1 N·m. Once their speeds meet, they are locked."""

    fast, slow, torque, locked = tl.State(2.0), tl.State(0.0), tl.Algebraic(), tl.Memory(0.0)

    def derivative(self, t, rate):
        rate.fast, rate.slow = 0.4 - self.torque, self.torque
        rate.torque = self.fast - self.slow if self.locked else self.torque - 1.0

    def guard(self, t):
        return 1.0 if self.locked else self.fast - self.slow

    def reset(self, t):
        self.locked = 1.0


@pytest.mark.parametrize("solver", [None, Radau()])
def test_a_reset_may_change_the_index(solver):
    run = tl.simulate(tl.Scenario(c=Clutch()), 3.0, solver=solver)
    assert [event.time for event in run.events] == pytest.approx([1.25])
    assert [run.final[f"c.{name}"] for name in ("fast", "slow", "torque")] == pytest.approx([1.6, 1.6, 0.2])


class Equations(tl.Block):
    """A choice of residuals for two unknowns, beside a chain of integrators."""

    case = tl.Param(0)
    size = tl.Param(1.0)
    chain = tl.State([1.0, 0.0, 0.0])
    z = tl.Algebraic([0.0, 0.0])

    def derivative(self, t, rate):
        a, c = self.z[0], self.z[1]
        rate.chain = (self.chain[1], self.chain[2], c)
        rate.z = (a - 2.0, c)
        if self.case == 1:
            rate.z[1] = c**2 + 1
        elif self.case == 2:
            rate.z = (0.3 * (a + c) - 0.3, 0.7 * (a + c) - 0.7)
        elif self.case == 3:
            rate.z[1] = 0.0
        elif self.case == 4:
            rate.z[1] = self.chain[0] - 1
        elif self.case == 5:
            rate.z[1] = c**2 + t - 0.5
        elif self.case == 6:
            rate.z[1] = self.chain[1] ** 2 + 1
        elif self.case == 7:
            rate.z = (a * c - self.size**2 * (1 + t) ** 2, a - c)
        elif self.case == 8:
            rate.z[1] = math.sinh(c / self.size) - t
        elif self.case == 9:
            rate.z = (a + math.sin(t) ** 2 + math.cos(t) ** 2 - 1, c + c**3 - (2.0 if t > 0.3 else 0.0))


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (1, r"No consistent value of e.z\[1\] was found at t = 0 s"),
        (2, r"singular at t = 0 s: they do not determine e.z\["),
        (3, r"no unknown acts on the residual of e.z\[1\]"),
        (4, r"e.z\[1\] has an index above 3"),
        (5, r"e.z\[1\].* at t = 0.(5|49999)|at t = 0.(5|49999).*e.z\[1\]"),
        (6, r"e.z\[1\]"),
    ],
)
@pytest.mark.parametrize("solver", [None, Radau()])
def test_what_has_no_solution_is_refused_by_name(case, message, solver):
    with pytest.raises(tl.SimulationError, match=message):
        tl.simulate(tl.Scenario(e=Equations()), 1.0, params={"e.case": case}, solver=solver)


@pytest.mark.parametrize("solver", [None, Radau()])
def test_an_unknown_may_jump_unannounced_beside_one_that_is_only_rounding(solver):
    run = tl.simulate(tl.Scenario(e=Equations()), 1.0, params={"e.case": 9}, solver=solver)
    assert run.final["e.chain"][2] == pytest.approx(0.7, rel=1e-7)
    assert run.final["e.z"] == pytest.approx([0.0, 1.0], abs=1e-10)


@pytest.mark.parametrize("size", [1e-9, 1.0, 1e9])
def test_unknowns_of_any_size_are_found_from_a_guess_of_zero(size):
    for case, expected in (7, 2.0), (8, math.asinh(1.0)):
        run = tl.simulate(tl.Scenario(e=Equations()), 1.0, params={"e.case": case, "e.size": size})
        assert abs(run.final["e.z"][1]) / size == pytest.approx(expected, rel=1e-8)


def test_a_mass_matrix_must_be_a_field_that_fits():
    class Misnamed(Coupling):
        nodes = tl.State([0.0, 0.0], mass="masss")

    class Misshapen(Coupling):
        nodes = tl.State([0.0, 0.0, 0.0], mass="mass")

    for block, message in (Misnamed(), "mass matrix of c.nodes is 'masss'"), (Misshapen(), r"needs \(3, 3\) or \(3,\)"):
        with pytest.raises(tl.ModelError, match=message):
            tl.Simulation(tl.Scenario(c=block), inputs=["c.source"])


class Driven(tl.Block):
    """A unit mass with a damper, which a force holds at the position wanted."""

    wanted = tl.Input()
    x, v = tl.State(0.0), tl.State(0.0)
    force = tl.Algebraic()

    def derivative(self, t, rate):
        rate.x, rate.v, rate.force = self.v, self.force - 2 * self.v, self.x - self.wanted


def driven(source):
    return tl.Scenario(source=source, m=Driven()).connect("source", "m")


@pytest.mark.parametrize("frequency", [1.0, 50.0, 1e3, 1e5])
def test_a_drive_of_any_round_frequency_gets_its_force_from_the_first_instant(frequency):
    force = tl.simulate(driven(b.Sine(frequency=frequency)), 3 / frequency, log=["m.force"])["m.force"]
    w = math.tau * frequency
    assert abs(force.values + w * w * np.sin(w * force.time) - 2 * w * np.cos(w * force.time)).max() < 1e-8 * w * w


def test_the_force_is_right_however_near_to_a_kink_in_the_drive():
    rig = driven(b.Playback(time=[0, 0.5, 1, 1.03, 2], values=[0, 0, 1, 0.97, 0.97]))
    gaps = 10.0 ** -np.arange(2, 9)
    logged = tl.simulate(rig, 1.02, log=["m.force"], log_times=np.sort([*(0.5 + gaps), *(1 - gaps), *(1 + gaps)]))
    forces = [logged["m.force"]]
    for gap in *gaps, *-gaps:
        with tl.Simulation(rig, log=["m.force"]) as simulation:
            simulation.advance(until=1 + gap)
            simulation["m.x"] = simulation["m.x"]
            forces.append(simulation.finish(until=1.02)["m.force"].between(0.6, 1.02))
    for force in forces:
        errors = force.values - np.where(force.time < 1, 4, -2)
        assert abs(errors[abs(force.time - 1) > 1e-12]).max() < 1e-5


class LateDrive(Driven):
    """Rests until 5 ms, and then follows a wave and a ramp, which it does not announce."""

    wanted = tl.Param(0.0, doc="the ramp's slope")

    def derivative(self, t, rate):
        since = max(t - 0.005, 0.0)
        rate.x, rate.v, rate.force = self.v, self.force, self.x - 1 + math.cos(6e3 * since) - self.wanted * since


@pytest.mark.parametrize("slope", [0.0, 1e3])
def test_a_drive_may_set_off_from_rest_unannounced(slope):
    force = tl.simulate(tl.Scenario(m=LateDrive(wanted=slope)), 0.007, log=["m.force"])["m.force"]
    since = force.time - 0.005
    assert abs(force.values / 36e6 - np.cos(6e3 * since) * (since > 0))[abs(since) > 1e-8].max() < 1e-6


def test_a_drive_may_arrive_through_a_dead_time():
    rig = driven(b.Sine()).insert("source", late=b.DeadTime(delay=0.05))
    force = tl.simulate(rig, 0.5, log=["m.force"])["m.force"].between(0.051, 0.5)
    angle = math.tau * (force.time - 0.05)
    assert abs(force.values + math.tau**2 * np.sin(angle) - 2 * math.tau * np.cos(angle)).max() < 1e-5


class Bead(Pendulum):
    """The constraint is no polynomial, so its derivatives depend on the spacing."""

    def derivative(self, t, rate):
        Pendulum.derivative(self, t, rate)
        rate.tension = math.hypot(self.x, self.y) - self.length


@pytest.mark.parametrize("length", [1e-6, 1e-3])
def test_a_small_mechanism_is_differentiated_on_its_own_scale(length):
    run = tl.simulate(tl.Scenario(p=Bead(length=length)), 5 * math.sqrt(length), initial={"p.x": length}, log=STATES)
    tension = run["p.tension"]
    assert abs(tension.values - 3 * G * np.cos(exact_angle(tension.time, length))).max() < 3e-5


def test_a_method_that_calls_its_base_class_can_be_cached():
    assert fingerprint(Relaxation.make_consistent, Relaxation).cacheable
