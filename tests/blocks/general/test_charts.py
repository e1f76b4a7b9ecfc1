"""Nested charts, their expressions and their parser."""

import contextlib
import math
import random
import re
import shutil

import numpy as np
import pytest
import simpy
from hypothesis import given, settings
from hypothesis import strategies as st

import twinloop as tl
from twinloop import hil
from twinloop.blocks import Constant, Function, Lag, Playback, Ramp, Sine, StateMachine, Step, Sum

AMBIENT, LAG, UNTIL = 293.15, 2.0, 30.0
SWITCHED = [0.0, 0.5, 3.0, 3.4, 7.0, 7.2, 21.0, 22.0]
SUPERVISOR = StateMachine(
    states=(
        "off",
        "on: history; entry starts += 1; exit power = 0 W",
        "on.warming: entry power = 60 W",
        "on.holding: history",
        "on.holding.heat: entry power = 45 W",
        "on.holding.rest: entry power = 10 W; exit cycles += 1",
        "cooling",
    ),
    transitions=(
        "overdue: on -> cooling: elapsed >= 9 s",
        "on -> off: mode != 2",
        "off -> on: mode == 2",
        "ready: warming -> holding: abs(T - ref) < 2 K",
        "heat -> rest: abs(T - ref) > 1 K and T > ref",
        "rest -> heat: T < ref - 1 K",
        "cooling -> warming: T < 30 degC do cycles = 0",
    ),
    variables=("power = 0 W", "starts = 0", "cycles = 0"),
)


def heater(chart=SUPERVISOR):
    rig = tl.Scenario(
        chart=chart,
        switch=Playback(time=SWITCHED, values=[0, 2, 1, 2, 0, 2, 0, 2], interpolation="previous"),
        wanted=Constant(value=55.0, unit="degC"),
        balance=Function(function=lambda power: AMBIENT + power, input_unit="W", unit="K"),
        body=Lag(time_constant=LAG, initial=AMBIENT),
    )
    rig.connect("switch", "chart.mode").connect("wanted", "chart.ref").connect("chart.power", "balance")
    return rig.connect("balance", "body").connect("body", "chart.T")


def by_simpy(wanted=328.15):
    """The same rules as processes, with the temperature in closed form."""
    env, events = simpy.Environment(), []
    body, memory = {"at": 0.0, "T": AMBIENT, "power": 0.0}, {"inner": "warming", "held": "heat"}

    def temperature():
        final = AMBIENT + body["power"]
        return final + (body["T"] - final) * math.exp((body["at"] - env.now) / LAG)

    def drive(power, level, sign):
        body.update(T=temperature(), at=env.now, power=power)
        final = AMBIENT + power
        is_past = sign * (body["T"] - level) > 0
        return env.timeout(0 if is_past else LAG * math.log((body["T"] - final) / (level - final)))

    def regulate():
        with contextlib.suppress(simpy.Interrupt):
            if memory["inner"] == "warming":
                yield drive(60.0, wanted - 2, 1)
                memory["inner"] = "holding"
                events.append((env.now, "ready: warming -> holding"))
            while True:
                heating = memory["held"] == "heat"
                yield drive(45.0, wanted + 1, 1) if heating else drive(10.0, wanted - 1, -1)
                memory["held"] = "rest" if heating else "heat"
                events.append((env.now, "heat -> rest" if heating else "rest -> heat"))

    def supervise():
        for begin, end in zip(SWITCHED[1::2], [*SWITCHED[2::2], math.inf], strict=True):
            yield env.timeout(begin - env.now)
            events.append((env.now, "off -> on"))
            while True:
                regulator, overdue = env.process(regulate()), env.now + 9 < end
                yield env.timeout(9 if overdue else end - env.now)
                regulator.interrupt()
                cooled = drive(0.0, 303.15, -1)
                events.append((env.now, "overdue: on -> cooling" if overdue else "on -> off"))
                if not overdue:
                    break
                yield cooled
                memory["inner"] = "warming"
                events.append((env.now, "cooling -> warming"))

    env.process(supervise())
    env.run(UNTIL)
    return events


def assert_events(run, expected, source="chart"):
    found = [event for event in run.events if event.source == source]
    assert [event.text for event in found] == [text for _, text in expected]
    assert [event.time for event in found] == pytest.approx([time for time, _ in expected], abs=2e-5)


def test_a_heaters_supervisor_gives_the_events_of_a_simpy_process():
    expected, run = by_simpy(), tl.simulate(heater(), UNTIL)
    assert len(expected) > 40 and len({text for _, text in expected}) == len(SUPERVISOR.transitions)
    assert_events(run, expected)
    assert run.final["chart.starts"] == 5 and run["chart.power"].unit == "W"


def test_the_supervisor_nested_as_python_in_real_time_from_a_snapshot_and_in_a_sweep(tmp_path):
    expected, rig = by_simpy(), heater(tl.load(SUPERVISOR.save(tmp_path / "chart.h5")))
    assert_events(tl.simulate(tl.Scenario(inner=rig), UNTIL), expected, "inner.chart")
    assert_events(tl.simulate(rig, 8.0, compiled=False), [each for each in expected if each[0] < 8])
    clocked, pacer = rig.copy().add(clock=Constant(period=0.5)), hil.Pacer(rate_factor=100.0)
    assert_events(tl.simulate(clocked, UNTIL, solver=tl.solvers.Dopri5(), clock=pacer), expected)
    first, second = tl.Simulation(rig), tl.Simulation(rig)
    first.advance(7.1)
    second.restore(first.snapshot().save(tmp_path / "state.h5"))
    assert_events(second.finish(UNTIL), [each for each in expected if each[0] > 7.1])
    study = tl.sweep(rig, UNTIL, vary={"wanted.value": [55.0, 54.0]}, workers=1)
    for wanted, cycles in zip((328.15, 327.15), study.final["chart.cycles"], strict=True):
        assert cycles == tl.simulate(rig, UNTIL, params={"wanted.value": wanted - 273.15}).final["chart.cycles"] > 0


@pytest.mark.filterwarnings("ignore:No small change passes chart")
def test_trim_and_linearise_see_the_state_that_the_chart_is_in():
    chart = StateMachine(
        states=("low: entry gain = 2", "high: entry gain = 5"),
        transitions=("low -> high: u > 1",),
        variables=("gain = 0",),
    )
    rig = tl.Scenario(chart=chart, product=Function(function=lambda u, gain: u * gain), lag=Lag())
    rig.connect("chart.gain", "product.gain").connect("product", "lag").expose(u=["chart.u", "product.u"])
    for u, gain in ((0.5, 2), (3.0, 5)):
        point = tl.trim(rig, inputs={"u": u})
        assert point["lag.y"] == pytest.approx(u * gain)
        assert tl.linearise(rig, "u", "lag.y", at=point).dcgain() == pytest.approx(gain)


def traced(states, transitions, until=9.5, **options):
    """Each action appends a digit to `log`."""
    states = [text.replace("#", "log = 10 * log + ") for text in states]
    transitions = [text.replace("#", "log = 10 * log + ") for text in transitions]
    chart = StateMachine(states=states, transitions=transitions, variables=["log = 0"])
    run = tl.simulate(tl.Scenario(chart=chart), until, compiled=False, **options)
    return run.final["chart.log"], chart.state_names[run.final["chart.state"]]


NESTED = ("a: entry #1; exit #2", "a.x: entry #3; exit #4", "a.y: entry #5; exit #6", "b: entry #7; exit #8")


@pytest.mark.parametrize(
    ("transition", "expected"),
    [
        ("x -> y: log == 13 do #9", (13495, "a.y")),
        ("x -> b: log == 13 do #9", (134297, "b")),
        ("a -> a: log == 13 do #9", (1342913, "a.x")),
        ("x -> a: log == 13", (134213, "a.x")),
        ("x -> x: log == 13", (1343, "a.x")),
        ("a -> y", (1345, "a.y")),
        ("* -> y", (1345, "a.y")),
        ("* -> a", (13, "a.x")),
        ("* -> b: active(a) and not active(y) and time() > 2", (13427, "b")),
    ],
)
def test_exits_run_outwards_then_the_action_then_entries_inwards(transition, expected):
    assert traced(NESTED, [transition]) == expected


def test_a_chart_that_starts_elsewhere_enters_there():
    assert traced(NESTED, ["b -> a: false"], initial={"chart.present": 1}) == (15, "a.y")


@pytest.mark.parametrize(("history", "state"), [("", "a.p"), ("history", "a.q.x"), ("deep history", "a.q.y")])
def test_history(history, state):
    transitions = ["p -> y: time() < 1", "a -> b: 1 < time() < 2", "b -> a: time() > 3"]
    assert traced([f"a: {history}", "a.p", "a.q.x", "a.q.y", "b"], transitions)[1] == state


def test_transitions_at_one_instant_each_have_an_event():
    chart = StateMachine(states=("a", "b", "c", "d"), transitions=("a -> b: go", "b -> c: go", "last: c -> d: go"))
    run = tl.simulate(tl.Scenario(go=Step(time=0.5), chart=chart).connect("go", "chart"), 1.0)
    assert_events(run, [(0.5, "a -> b"), (0.5, "b -> c"), (0.5, "last: c -> d")])


def test_other_blocks_never_see_a_variable_before_its_first_entry_action():
    chart = StateMachine(states=("a: entry level = 3",), transitions=("a -> a: false",), variables=("level = 0",))
    watcher = StateMachine(states=("fine", "tripped"), transitions=("fine -> tripped: u < 1",))
    rig = tl.Scenario(chart=chart, watcher=watcher).connect("chart.level", "watcher")
    assert not tl.simulate(rig, 1.0, compiled=False).events


def crossing(condition, **sources):
    rig = tl.Scenario(chart=StateMachine(states=("a", "b"), transitions=(f"a -> b: {condition}",)), **sources)
    for name in sources:
        rig.connect(name, f"chart.{name}")
    return tl.simulate(rig, 10.0, compiled=False).events[0].time


WARMING, ROOM = Ramp(before=20.0, slope=1.0, unit="degC"), Constant(value=294.15, unit="K")


@pytest.mark.parametrize(
    ("condition", "sources", "expected"),
    [
        ("T - ref > 2 K", {"T": WARMING, "ref": ROOM}, 3.0),
        ("T > ref + 2 K and T > 21 degC", {"T": WARMING, "ref": ROOM}, 3.0),
        ("(T + ref) / 2 > 23 °C", {"T": WARMING, "ref": ROOM}, 5.0),
        ("T > 25 degC - band", {"T": WARMING, "band": Constant(value=2.0, unit="K")}, 3.0),
        ("T > 77 degF", {"T": WARMING}, 5.0),
        ("f * v > 3 mW", {"f": Constant(value="2 N"), "v": Ramp(unit="mm/s")}, 1.5),
        ("sqrt(x^2 + (4 mm)**2) >= 0.5 cm", {"x": Ramp(unit="mm")}, 3.0),
        ("abs(x) > 2 mm and abs(x) < 1 m", {"x": Ramp(unit="mm")}, 2.0),
        ("x / elapsed < 1 m/min or sin(a) > 0.5", {"x": Constant(value="1 m"), "a": Ramp(slope=10, unit="deg")}, 3.0),
        ("2 W/s * elapsed > max(1 W, 3000 mW, -5 W)", {}, 1.5),
        ("not (elapsed < 1/60 s or mod(time(), 2 s) < 1 s)", {}, 1.0),
        ("elapsed > 1/4s and x / 4/2 > 1/10 and true", {"x": Ramp()}, 0.8),
        ("abs(x - 0.5) < 1e-6", {"x": Sine()}, math.asin(0.5 - 1e-6) / math.tau),
    ],
)
def test_conditions_are_located_in_any_units(condition, sources, expected):
    assert crossing(condition, **sources) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("condition", "sources", "message"),
    [
        ("abs(T - ref) > 2 degC", {"T": WARMING, "ref": ROOM}, "temperature difference"),
        ("T > ref + 2 degC", {"T": WARMING, "ref": WARMING}, "adds two temperatures"),
        ("T > ref + band", {"T": WARMING, "ref": WARMING, "band": WARMING}, "adds two temperatures"),
        ("T + 1 K > 30", {"T": WARMING}, "Give it a unit"),
        ("T + 1 > 30", {"T": WARMING}, "a temperature or a difference"),
        ("abs(T - x) > 2 K", {"T": WARMING, "x": Ramp(unit="mm")}, "measure different things"),
        ("f * v > 3 mW", {"f": Ramp(), "v": Ramp()}, "No unit reaches f"),
        ("elapsed == 2 s", {}, "Use >= or <="),
        ("tan(x) > 1", {}, "no function 'tan'"),
        ("elapsed > 2 parsecz", {}, "not a unit"),
        ("active(c)", {}, "no state 'c'"),
        ("true do n = 1", {}, "'n', which is not a variable"),
        ("tempreature > 1", {}, "tempreature is not wired"),
        ("__import__('os')", {}, "cannot read"),
        ("(" * 200, {}, "operations"),
    ],
)
def test_a_bad_transition_is_named(condition, sources, message):
    with pytest.raises(tl.ModelError, match=message) as refusal:
        crossing(condition, **sources)
    assert f"a -> b: {condition}" in str(refusal.value)


def test_an_endless_cycle_is_named():
    transitions = ("a -> b: elapsed > 1", "there: b -> c: u > 0", "back: c -> b: u > 0")
    rig = tl.Scenario(u=Step(), chart=StateMachine(states=("a", "b", "c"), transitions=transitions))
    with pytest.raises(
        tl.SimulationError, match=r"cycle .* t = 1 s: 'there: b -> c' of chart.*'back: c -> b'"
    ) as error:
        tl.simulate(rig.connect("u", "chart"), 2.0)
    assert "a -> b" not in str(error.value)


WORDS = [
    *"abxy12.()+-*/^<>=!:;, ",
    "->",
    " and ",
    " or ",
    " not ",
    " do ",
    " K",
    " mm",
    "°C",
    "abs(",
    "min(",
    "active(",
]
WORDS += ["elapsed", "entry ", "exit ", "history", "time()", "1e999", "n", "n = ", "\n", "²", "٣", "{", "%"]
SENTENCES = st.lists(st.sampled_from(WORDS), max_size=12).map("".join) | st.text(max_size=12)


@settings(max_examples=400, deadline=None, derandomize=True)
@given(SENTENCES, st.sampled_from(["a -> b: {}", "a -> b: x > {}", "a -> b do n = {}", "{}", "a: {}", "n = {}"]))
def test_any_text_is_a_chart_or_a_clear_refusal(text, form):
    sentences = {"states": ["a", "b"], "transitions": ["a -> b"], "variables": ["n = 0"]}
    sentences[{"a: ": "states", "n =": "variables"}.get(form[:3], "transitions")][0] = form.replace("{}", text)
    with contextlib.suppress(tl.ModelError):
        assert StateMachine(**sentences).instructions.shape[1] == 4


FORMS = {
    "N": ["N + N", "N - N", "N * N", "(N)", "-N", "abs(N) ** 2 / 4", "min(N, N)", "n", "m", "2", "0.5"],
    "C": ["C and C", "C or C", "not C", "(C)", *(f"N {sign} N" for sign in ("<", "<=", ">", ">=", "==", "!="))],
}


def generated(kind, chooser, depth=3):
    """A number or a condition."""
    form = chooser.choice(FORMS[kind] if depth > 0 else FORMS[kind][-4:])
    return re.sub("[NC]", lambda found: generated(found[0], chooser, depth - 1), form)


def test_expressions_mean_what_they_do_in_python():
    chooser = random.Random(0)
    texts = [generated(kind, chooser) for kind in "NC" * 100]
    chart = StateMachine(
        states=["a: entry " + "; ".join(f"v{k} = {text}" for k, text in enumerate(texts))],
        transitions=["a -> a: false"],
        variables=["n = 2", "m = -1.5", *(f"v{k} = 0" for k in range(len(texts)))],
    )
    final = tl.simulate(tl.Scenario(chart=chart), 1.0, log=[], compiled=False).final
    expected = [float(eval(text, {"n": 2.0, "m": -1.5})) for text in texts]
    assert [final[f"chart.v{k}"] for k in range(len(texts))] == expected


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_a_chart_is_drawn_with_its_text_as_text():
    picture = tl.diagram(SUPERVISOR)
    assert all(text in picture for text in ("holding (H)", "overdue", "&lt; 2 K", "cycles += 1"))


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_exported_c_follows_the_simulation(tmp_path):
    ports = {name: f"chart.{name}" for name in ("mode", "T", "ref", "power", "state", "cycles")}
    controller = tl.Scenario(chart=SUPERVISOR.replace(period=0.01)).expose(**ports)
    rig = heater().replace(chart=controller)
    run = tl.simulate(rig, UNTIL)
    assert len(np.unique(run["chart.state"].values)) == 5
    assert tl.export_c(controller, tmp_path, precision="double").verify(run, "chart").agrees


def test_inputs_and_variables_may_have_everyday_names():
    names = ("run", "start", "reset", "read", "code", "since", "rows", "t", "min", "time")
    chart = StateMachine(
        states=("a", "b"), transitions=(f"a -> b: {' and '.join(names)} do last = 2",), variables=("last = 0",)
    )
    rig = tl.Scenario(on=Step(time=0.5), chart=chart).connect("on", *(f"chart.{name}" for name in names))
    assert tl.simulate(rig, 1.0).final["chart.last"] == 2


def test_a_chart_tells_a_temperature_difference_from_the_temperature_that_it_was_last_wired_to():
    chart = StateMachine(states=("cold", "hot"), transitions=("cold -> hot: x + 1 K > 30 degC",))
    rig = tl.Scenario(chart=chart, room=Constant(value="300 K"), rise=Sum(signs="+-"))
    rig.connect("room", "rise.u1", "rise.u2")
    rig.copy().connect("room", "chart.x").nodes()
    with pytest.raises(tl.ModelError, match="temperature difference"):
        rig.connect("rise", "chart.x").nodes()


@pytest.mark.parametrize("ratio", ["x / gap", "x / 2 mm", "x * (1 / gap)", "x / gap * 1 kHz * 1 ms"])
def test_units_that_cancel_in_a_condition_leave_a_plain_number(ratio):
    chart = StateMachine(states=("near", "far"), transitions=(f"near -> far: {ratio} > 5 and gap > 0",))
    rig = tl.Scenario(chart=chart, x=Ramp(slope=0.01, unit="m"), gap=Constant(value="2 mm"))
    run = tl.simulate(rig.connect("x", "chart.x").connect("gap", "chart.gap"), 2.0, compiled=False)
    assert [event.time for event in run.events] == pytest.approx([1.0])
