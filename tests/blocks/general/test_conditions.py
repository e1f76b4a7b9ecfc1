"""Enabled, triggered and resettable scenarios."""

import math
import shutil

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import twinloop as tl
from twinloop import hil
from twinloop.blocks import (
    Constant,
    DeadTime,
    Delay,
    DiscreteIntegrator,
    Enable,
    Function,
    Gain,
    Integrator,
    Lag,
    Noise,
    Playback,
    Pulse,
    RateLimit,
    Reset,
    Stack,
    StateMachine,
    Step,
    Time,
    Trigger,
)
from twinloop.solvers import RK4, Dopri5, Radau

ENGINE, LOAD, GRIP, STATIC = 1.0, 4.0, 10.0, 12.0


def turning(rate):
    part = tl.Scenario(rate=Function(function=rate), shaft=Integrator()).connect("rate", "shaft")
    return part.expose(torque="rate.torque", speed="shaft.y")


def clutch():
    """The engine's torque steps from 2 to 20 at t = 3 s, which is more than the plates can hold."""
    slipping = tl.Scenario(
        gate=Enable(handover=["engine.shaft.x", "load.shaft.x"]),
        engine=turning(lambda torque: (torque - GRIP) / ENGINE),
        load=turning(lambda torque: GRIP / LOAD + 0 * torque),
    )
    slipping.expose(on="gate.u", torque=["engine.torque", "load.torque"])
    slipping.expose(speed=["gate.engine_shaft_x", "gate.load_shaft_x"])
    locked = turning(lambda torque: torque / (ENGINE + LOAD)).add(gate=Enable(handover=["shaft.x"], outputs="held"))
    logic = StateMachine(
        states=("slip: entry slips = 1; exit slips = 0", "lock: entry locks = 1; exit locks = 0"),
        transitions=(
            f"slip -> lock: engine <= load and load > 0 and {LOAD / (ENGINE + LOAD)} * torque < {STATIC}",
            f"lock -> slip: {LOAD / (ENGINE + LOAD)} * torque > {STATIC}",
        ),
        variables=("slips = 0", "locks = 0"),
    )
    rig = tl.Scenario(drive=Step(time=3.0, before=2.0, after=20.0), slipping=slipping, locked=locked, logic=logic)
    rig.connect("drive", "slipping.torque", "locked.torque", "logic.torque")
    rig.connect("logic.slips", "slipping.on").connect("logic.locks", "locked.gate.u")
    rig.connect("slipping.engine.speed", "logic.engine").connect("locked.speed", "slipping.speed")
    return rig.connect("slipping.load.speed", "logic.load", "locked.gate.shaft_x")


def closed_form(speed=21.0, torque=2.0):
    """When it locks, and both speeds at 4 s."""
    common = (ENGINE * speed + 3 * torque) / (ENGINE + LOAD)
    return speed / (GRIP / LOAD + (GRIP - torque) / ENGINE), common + (20 - GRIP) / ENGINE, common + GRIP / LOAD


START = {"slipping.engine.shaft.x": 21.0}


def assert_clutch(run, prefix=""):
    locks, *speeds = closed_form()
    found = [run.final[f"{prefix}slipping.{name}.speed"] for name in ("engine", "load")]
    assert found == pytest.approx(speeds, rel=1e-12)
    events = [(each.time, each.text) for each in run.events if each.source == f"{prefix}locked.gate"]
    assert events == [(pytest.approx(locks, rel=1e-12), "enabled"), (3.0, "disabled")]


@pytest.mark.parametrize("options", [{}, {"solver": Radau()}, {"solver": RK4(0.07), "compiled": False}], ids=str)
def test_a_clutch_locks_and_slips_as_its_closed_form_does(options):
    assert_clutch(tl.simulate(clutch(), 4.0, initial=START, **options))


def test_the_clutch_nested_in_real_time_from_a_snapshot_and_in_a_sweep(tmp_path):
    rig, pacer = clutch(), hil.Pacer(rate_factor=50.0)
    nested, start = tl.Scenario(car=rig, clock=Time(period=0.5)), {"car.slipping.engine.shaft.x": 21.0}
    assert_clutch(tl.simulate(nested, 4.0, initial=start, clock=pacer, solver=Dopri5()), "car.")
    first, second = tl.Simulation(rig, initial=START), tl.Simulation(rig)
    first.advance(2.5)
    second.restore(first.snapshot().save(tmp_path / "state.h5"))
    np.testing.assert_equal(dict(second.finish(4.0).final), dict(first.finish(4.0).final))
    speeds = np.linspace(5.0, 25.0, 20)
    study = tl.sweep(rig, 4.0, vary={"slipping.engine.shaft.x": speeds}, workers=1)
    assert study.final["slipping.load.speed"] == pytest.approx([closed_form(each)[2] for each in speeds], rel=1e-12)


def governed(governor, control, **blocks):
    """A chain of blocks that a constant 1 feeds."""
    inner = tl.Scenario(gate=governor, one=Constant(), **blocks)
    for source, target in zip(["one", *blocks], blocks, strict=False):
        inner.connect(source, target)
    return tl.Scenario(control=control, part=inner).connect("control", "part.gate.u")


ON_OFF_ON = Pulse(time=1.0, width=1.0, interval=2.0)
TIMES = [0.5, 1.5, 2.5, 3.5]


def values(rig, path, times=TIMES):
    return tl.simulate(rig, times[-1], compiled=False, log_times=times)[path].values.tolist()


@pytest.mark.parametrize(
    ("governor", "expected"),
    [
        (Enable(), [0, 5.5, 0, 6.5]),
        (Enable(states="reset"), [0, 5.5, 0, 5.5]),
        (Enable(outputs="held"), [5, 5.5, 6, 6.5]),
        (Enable(idle={"sum": -1}), [-1, 5.5, -1, 6.5]),
        (Enable(outputs="held", idle={"sum.y": -1}), [-1, 5.5, 6, 6.5]),
        (Reset(), [5.5, 5.5, 6.5, 5.5]),
        (Reset(edge="falling"), [5.5, 6.5, 5.5, 6.5]),
        (Reset(edge="either"), [5.5, 5.5, 5.5, 5.5]),
    ],
    ids=repr,
)
def test_states_and_outputs_are_held_or_reset(governor, expected):
    assert values(governed(governor, ON_OFF_ON, sum=Integrator(initial=5.0)), "part.sum.y") == pytest.approx(expected)


def test_a_sampled_block_takes_the_sample_at_which_it_is_enabled_and_not_the_one_at_which_it_is_disabled():
    rig = governed(Enable(outputs="held"), ON_OFF_ON, sum=DiscreteIntegrator(period=0.25))
    run = tl.simulate(rig, 3.6)
    assert run["part.sum.y"].at([0.9, 1.0, 1.3, 1.9, 2.0, 2.9, 3.0, 3.6]).tolist() == [
        0,
        0,
        0.25,
        0.75,
        0.75,
        0.75,
        1,
        1.5,
    ]


def test_timers_stand_still_and_dead_times_start_afresh():
    assert values(governed(Enable(), ON_OFF_ON, slow=RateLimit(rising=0.2)), "part.slow.y") == pytest.approx(
        [0, 0.1, 0, 0.3]
    )
    late = governed(Enable(states="reset"), ON_OFF_ON, late=DeadTime(delay=0.4, initial=7.0))
    assert values(late, "part.late.y", [1.3, 1.5, 3.3, 3.5]) == [7, 1, 7, 1]


def test_a_trigger_gives_one_sample_at_each_edge_whatever_the_periods():
    inner = tl.Scenario(gate=Trigger(edge="either", idle={"now": -1.0}), now=Time(), before=Delay(period=1e-3))
    edges = Playback(time=[0.0, 1.0, 2.0], values=[1.0, -2.0, 5.0])
    rig = tl.Scenario(edges=edges, part=inner.connect("now", "before")).connect("edges", "part.gate")
    for compiled in (True, False):
        run = tl.simulate(rig, 2.0, compiled=compiled)
        assert run["part.now.y"].at([0.2, 1.0, 2.0]) == pytest.approx([-1, 1 / 3, 9 / 7])
        assert run["part.before.y"].at([0.2, 1.0, 2.0]) == pytest.approx([0, 0, 1 / 3])
        assert [each.text for each in run.events] == ["triggered"] * 2


def test_an_outer_scenario_governs_the_inner_ones():
    inner = governed(Enable(outputs="held"), Step(time=1.25), sum=Integrator())
    for states, last in (("held", 1.25), ("reset", 0.5)):
        rig = tl.Scenario(control=ON_OFF_ON, outer=inner.copy().add(gate=Enable(states=states)))
        assert values(rig.connect("control", "outer.gate"), "outer.part.sum.y") == pytest.approx([0, 0.25, 0, last])


def test_a_disabled_block_is_never_called():
    class Fails(tl.Block):
        u: float = tl.Input()
        y: float = tl.Output()
        x: float = tl.State(3.0)

        def output(self, t):
            if self.u > 0:
                raise ValueError("called")
            self.y = self.u

        def derivative(self, t, rate):
            rate.x = 1.0

    rig = governed(Enable(), Step(time=2.0), fails=Fails())
    assert tl.simulate(rig, 1.9).final["part.fails.x"] == 3.0
    with pytest.raises(tl.SimulationError, match="t = 2 s: called"):
        tl.simulate(rig, 2.1)


def test_trim_and_linearise_leave_out_what_is_disabled():
    def branch(gain):
        part = tl.Scenario(gate=Enable(), gain=Gain(gain=gain), lag=Lag(initial=9.0)).connect("gain", "lag")
        return part.expose(u="gain.u", y="lag.y")

    rig = tl.Scenario(a=branch(2.0), b=branch(5.0), total=Function(function=lambda a, b: a + b))
    rig.connect("a.y", "total.a").connect("b.y", "total.b").expose(u=["a.u", "b.u"], one="a.gate.u", two="b.gate.u")
    for one, two, gain in ((1, 0, 2), (0, 1, 5), (1, 1, 7)):
        point = tl.trim(rig, inputs={"u": 3.0, "one": one, "two": two})
        assert (point["total.y"], point["a.lag.x"]) == pytest.approx((3 * gain, 6 if one else 9))
        with pytest.warns(UserWarning, match="No small change") if gain < 7 else np.errstate():
            model = tl.linearise(rig, "u", "total", at=point)
        assert (model.dcgain(), model.nstates) == pytest.approx((gain, one + two))


@pytest.mark.parametrize(
    ("rig", "message"),
    [
        (governed(Trigger(), Step(), sum=Integrator()), r"part.sum \(Integrator\) cannot be governed by part.gate"),
        (governed(Trigger(), Step(), hiss=Noise(period=1.0)), "part.hiss .* triggers would share draws"),
        (governed(Enable(idle={"summ": 1}), Step(), sum=Integrator()), "part.gate give an idle value to 'part.summ'"),
        (governed(Enable(), Step(), second=Enable()), "one job in one scenario"),
        (tl.Scenario(gate=Enable(), on=Step()).connect("on", "gate"), "gate is driven by on.y"),
        (tl.Scenario(part=tl.Scenario(gate=Reset()), on=Step()).connect("on", "part.gate"), "no blocks to govern"),
    ],
)
def test_refusals(rig, message):
    with pytest.raises(tl.ModelError, match=message):
        tl.simulate(rig, 1.0)


def exportable(governor, **blocks):
    part = tl.Scenario(gate=governor, sum=DiscreteIntegrator(initial=[5.0, 6.0], period=0.1), late=Delay(period=0.2))
    part.add(chart=StateMachine(states=("a", "b"), transitions=("a -> b: elapsed > 0.55",), period=0.1), **blocks)
    part.add(pair=Stack(), one=Constant()).connect("one", "pair.u2").connect("pair", "sum")
    return part.connect("sum", "late").expose(on="gate.u", u=["pair.u1", *(f"{name}.u" for name in blocks)])


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_exported_c_follows_the_simulation(tmp_path):
    parts = {
        "held": exportable(Enable(outputs="held", idle={"late": -1.0}), gain=Gain()),
        "zeroed": exportable(Enable(states="reset", idle={"sum": [1.0, 2.0]}), lag=Lag(), slow=RateLimit(rising=0.1)),
        "triggered": exportable(Trigger(edge="either")),
        "restarted": exportable(Reset(handover=["lag.x"]), lag=Lag()).expose(first="gate.lag_x"),
    }
    inner = exportable(Enable(outputs="held"))
    parts["outer"] = tl.Scenario(gate=Enable(states="reset"), inner=inner).expose(
        on="gate.u", u=["inner.u", "inner.on"]
    )
    rig = tl.Scenario(**parts).expose(on=[f"{name}.on" for name in parts], u=[f"{name}.u" for name in parts])
    random = np.random.default_rng(1)
    inputs = {"on": random.integers(0, 2, 40).repeat(3), "u": random.normal(0.5, 1, 120), "first": random.random(120)}
    exported = tl.export_c(rig.expose(first="restarted.first"), tmp_path, precision="double")
    found = exported.verify(inputs)
    assert found.agrees and len(exported.outputs) > 20, found
    with pytest.raises(tl.ModelError, match=r"part\.sum to C: its outputs change between steps"):
        tl.export_c(governed(Enable(outputs="held"), Step(), sum=Integrator()), tmp_path / "other", step=0.1)


def test_an_exported_fmu_follows_the_closed_form(tmp_path):
    fmpy, _ = pytest.importorskip("fmpy"), pytest.importorskip("ziglang")
    tl.export_fmu(clutch().expose(speed="slipping.load.speed"), tmp_path / "clutch.fmu", initial=START)
    found = fmpy.simulate_fmu(str(tmp_path / "clutch.fmu"), stop_time=4.0, output_interval=0.5)
    assert found["speed"][-1] == pytest.approx(closed_form()[2], rel=1e-12)


def switched_by_scipy(rates, events, x, mode, until):
    """`events(mode)` lists each function that falls through zero, with the mode that follows."""
    t, switches = 0.0, []
    while t < until:
        functions, following = zip(*events(mode, t), strict=True)
        for function in functions:
            function.terminal, function.direction = True, -1
        found = solve_ivp(rates, (t, until), x, "DOP853", args=(mode,), events=functions, rtol=1e-12, atol=1e-13)
        t, x = found.t[-1], found.y[:, -1]
        if found.status == 1:
            mode = following[[len(each) for each in found.t_events].index(1)]
            switches.append((t, mode))
    return x, switches


def assert_switches(run, source, expected):
    found = [(each.time, each.text.split()[-1]) for each in run.events if each.source == source]
    assert [mode for _, mode in found] == [mode for _, mode in expected]
    assert [time for time, _ in found] == pytest.approx([time for time, _ in expected], rel=1e-6)


def test_a_buck_converter_in_discontinuous_conduction():
    supply, inductance, capacity, resistance, cycle, duty = 12.0, 1e-5, 2e-5, 20.0, 1e-5, 0.25
    coil = tl.Scenario(
        gate=Enable(states="reset"),
        rate=Function(function=lambda node, volts: (node - volts) / inductance),
        flow=Integrator(),
    )
    rig = tl.Scenario(
        pwm=Pulse(width=duty * cycle, interval=cycle),
        switches=StateMachine(
            states=("on", "diode", "open: entry conducts = 0; exit conducts = 1"),
            transitions=("* -> on: pwm", "on -> diode: not pwm", "diode -> open: current < 0"),
            values=[supply, 0.0, 0.0],
            variables=("conducts = 1",),
        ),
        coil=coil.connect("rate", "flow").expose(current="flow.y"),
        rate=Function(function=lambda current, volts: (current - volts / resistance) / capacity),
        volts=Integrator(),
    )
    rig.connect("pwm", "switches.pwm").connect("switches.conducts", "coil.gate").connect("switches", "coil.rate.node")
    rig.connect("coil.current", "switches.current", "rate.current").connect("rate", "volts")
    run = tl.simulate(rig.connect("volts", "rate.volts", "coil.rate.volts"), until := 59.9 * cycle)

    def rates(t, x, mode):
        return [(mode != "open") * (supply * (mode == "on") - x[1]) / inductance, (x[0] - x[1] / resistance) / capacity]

    def events(mode, now):
        edge = cycle * (math.floor(now / cycle + 1e-6) + (duty if mode == "on" else 1))
        timed = (lambda t, x, mode: edge - t, "diode" if mode == "on" else "on")
        return [timed, (lambda t, x, mode: x[0], "open")] if mode == "diode" else [timed]

    x, switches = switched_by_scipy(rates, events, [0.0, 0.0], "on", until)
    assert sum(mode == "open" for _, mode in switches) > 50
    assert_switches(run, "switches", switches)
    assert (run.final["volts.y"], run.final["coil.current"]) == (pytest.approx(x[1], rel=1e-7), 0.0)


def grip(slip):
    """Burckhardt's curve for dry asphalt."""
    return 1.28 * (1 - math.exp(-23.99 * slip)) - 0.52 * slip


class QuarterCar(tl.Block):
    demand: float = tl.Input("N*m")
    slip: float = tl.Output("1")
    speed: float = tl.State(30.0, "m/s")
    spin: float = tl.State(100.0, "rad/s")
    torque: float = tl.State(0.0, "N*m")

    def output(self, t):
        self.slip = 1 - 0.3 * self.spin / self.speed

    def derivative(self, t, rate):
        force = 400 * 9.81 * grip(self.slip)
        rate.speed, rate.spin = -force / 400, (0.3 * force - self.torque) / 1.5
        rate.torque = (self.demand - self.torque) / 0.02


def test_an_anti_lock_brake():
    valve = StateMachine(
        states=("anti_lock.apply", "anti_lock.release", "plain"),
        transitions=(
            "anti_lock -> plain: speed < 8 m/s",
            "apply -> release: slip > 0.2",
            "release -> apply: slip < 0.1",
        ),
        values=[2000.0, 500.0, 1000.0],
    )
    rig = tl.Scenario(valve=valve, car=QuarterCar()).connect("valve", "car").connect("car.slip", "valve.slip")
    run = tl.simulate(rig.connect("car.speed", "valve.speed"), 2.5)

    def rates(t, x, mode):
        force = 400 * 9.81 * grip(1 - 0.3 * x[1] / x[0])
        demand = {"apply": 2000, "release": 500, "plain": 1000}[mode]
        return [-force / 400, (0.3 * force - x[2]) / 1.5, (demand - x[2]) / 0.02]

    def events(mode, now):
        slow = (lambda t, x, mode: x[0] - 8, "plain")
        if mode == "apply":
            return [slow, (lambda t, x, mode: 0.3 * x[1] / x[0] - 0.8, "release")]
        if mode == "release":
            return [slow, (lambda t, x, mode: 0.9 - 0.3 * x[1] / x[0], "apply")]
        return [(lambda t, x, mode: x[0], "stopped")]

    x, switches = switched_by_scipy(rates, events, [30.0, 100.0, 0.0], "apply", 2.5)
    assert len(switches) > 20 and switches[-1][1] == "plain"
    assert_switches(run, "valve", switches)
    assert [run.final[f"car.{name}"] for name in ("speed", "spin", "torque")] == pytest.approx(x, rel=1e-6)


def test_an_element_of_an_output_has_that_outputs_idle_value():
    inner = tl.Scenario(gate=Enable(idle={"pair": [5.0, 6.0]}), pair=Constant(value=[1.0, 2.0]))
    rig = tl.Scenario(inner=inner.expose(second="pair.y[1]"), switch=Step(time=1.0), seen=Gain())
    run = tl.simulate(rig.connect("switch", "inner.gate").connect("inner.second", "seen"), 2.0, compiled=False)
    assert list(run["seen.y"].at([0.5, 1.5])) == [6.0, 2.0]
    with pytest.raises(tl.ModelError, match="runs only when gate lets it"):
        tl.simulate(inner.connect("pair.y[0]", "gate"), 1.0)


def test_an_index_between_triggered_blocks_adds_no_delay():
    inner = tl.Scenario(gate=Trigger(), now=Time(), pair=Gain(gain=[1.0, 2.0]), seen=Gain())
    rig = tl.Scenario(inner=inner.connect("now", "pair").connect("pair.y[1]", "seen"), switch=Step(time=0.75))
    run = tl.simulate(rig.connect("switch", "inner.gate"), 2.0, compiled=False)
    assert run.final["inner.seen.y"] == pytest.approx(1.5)
