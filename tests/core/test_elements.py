"""Elements and slices in paths and wires, wired states, and wiring by name."""

import math
import pickle
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import twinloop as tl
from twinloop.blocks import Constant, Function, Gain, Lag, Reduce, VectorFunction
from twinloop.elements import span_of, split_index
from twinloop.results import to_pandas
from twinloop.solvers import RK4


class Drops(tl.Block):
    """Two heights, and no output."""

    pull: tl.Array = tl.Input("m/s", shape=2)
    height: tl.Array = tl.State([1.0, 2.0], "m")

    def derivative(self, t, rate):
        for k in range(2):
            rate.height[k] = self.pull[k] - self.height[k]


def rig():
    made = tl.Scenario(
        source=Constant(value=[1000.0, 2000.0, 3000.0], unit="mm/s"),
        fast=Constant(value="5 m/s"),
        drops=Drops(),
        tail=Reduce(function="sum"),
        doubled=Gain(gain=2.0),
    )
    made.connect("source.y[-1]", "drops.pull[1]").connect("fast", "drops.pull[0]").connect("source[1:]", "tail")
    return made.connect("drops.height[1]", "doubled").expose(first="drops.height[0]")


def heights(t, start=(1, 2)):
    return np.array([5, 3]) + (np.array(start) - [5, 3]) * math.exp(-t)


@pytest.mark.parametrize("compiled", [True, False])
def test_elements_slices_and_states_are_wired_with_their_units(compiled):
    run = tl.simulate(tl.Scenario(inner=rig()), 1.0, compiled=compiled)
    assert run.final["inner.tail.y"] == 5000.0 and run["inner.doubled.y"].unit == "m"
    assert (run.final["inner.first"], run.final["inner.doubled.y"] / 2) == pytest.approx(heights(1))


def test_elements_are_named_in_runs_files_plots_and_simulations(tmp_path):
    run = tl.simulate(rig(), 1.0, initial={"drops.height[1]": "500 mm"})
    for each in (run, tl.load(run.save(tmp_path / "run.h5"))):
        assert each["drops.height[1]"].at(1.0) == each.final["drops.height[-1]"] == pytest.approx(heights(1, 0.5)[1])
        (line,) = each.plot("drops.height[1]").axes[0].lines
        assert line.get_ydata()[0] == 0.5
        assert to_pandas(each, "drops.height[1]")["drops.height[1]"].iloc[0] == 0.5
    assert list(tl.simulate(rig(), 1.0, log=["source.y[:2]"])["source.y[:2]"].values[0]) == [1000, 2000]
    simulation = tl.Simulation(rig())
    simulation["drops.height[0]"] = 5.0
    simulation.step(1.0)
    assert (simulation["drops.height[0]"], simulation["drops.height[1:]"][0]) == pytest.approx(heights(1, (5, 2)))


@pytest.mark.parametrize("solver", [None, RK4(0.01)], ids=["error control", "lock step"])
def test_elements_are_varied_scored_and_logged_in_a_sweep(solver):
    starts, path = np.linspace(0, 1, 5), "drops.height[1]"
    study = tl.sweep(rig(), 1.0, vary={path: starts}, scores=[path], log=[path, "source.y"], solver=solver, workers=1)
    assert study.final[path] == pytest.approx([heights(1, each)[1] for each in starts])
    assert study.traces[path][:, 0] == pytest.approx(starts) and (study.traces["source.y[2]"] == 3000).all()


def test_an_element_of_a_score_is_a_cost():
    slope = tl.gradient(rig(), 1.0, of=["fast.value"], cost="drops.height[0]")
    assert slope.derivatives["fast.value"] == pytest.approx(1 - math.exp(-1))
    with pytest.raises(tl.ModelError, match="list it in scores="):
        tl.sweep(rig(), 1.0, members=1, spec={"drops.height[0]": 1.0})


def test_a_blocks_name_means_its_output_among_final_values_too(tmp_path):
    model = tl.Scenario(one=Constant(value=1.0), lag=Lag()).connect("one", "lag")
    run = tl.simulate(model, 1.0)
    for each in (run, tl.load(run.save(tmp_path / "run.h5")), pickle.loads(pickle.dumps(run))):
        assert each.final["lag"] == pytest.approx(1 - math.exp(-1))
    assert tl.trim(model)["lag"] == pytest.approx(1.0)


class Squared(tl.Block):
    """Its state is called y, and its output is not."""

    y, square = tl.State(3.0), tl.Output()

    def output(self, t):
        self.square = self.y**2

    def derivative(self, t, rate):
        rate.y = 0.0


def test_a_blocks_name_in_a_study_is_never_a_state_beside_its_output(tmp_path):
    study = tl.sweep(tl.Scenario(block=Squared()), 1.0, vary={"block.y": [2.0, 3.0]}, spec={"block": 5.0})
    for each in (study, tl.load(study.save(tmp_path / "study.h5"))):
        assert each.final["block"].tolist() == [4.0, 9.0] and each.passed().tolist() == [True, False]


def test_elements_in_trim_and_linearise():
    plant = tl.Scenario(drops=Drops()).expose(pull="drops.pull")
    point = tl.trim(plant, inputs={"pull": [1.0, 1.0]}, targets={"drops.height[1]": 4.0}, free="drops.pull[1]")
    assert point["drops.pull"] == pytest.approx([1, 4]) and point["drops.height[0]"] == pytest.approx(1)
    model = tl.linearise(plant, "pull[1]", "drops.height[1]", at=point)
    assert (model.nstates, model.dcgain()) == pytest.approx((1, 1))
    assert tl.linearise(rig(), "source.y[2]", "doubled").dcgain() == pytest.approx(2e-3)


@pytest.mark.skipif(not (shutil.which("dot") and shutil.which("cc")), reason="needs Graphviz and a C compiler")
def test_they_are_drawn_and_exported(tmp_path):
    assert "height" in tl.diagram(rig())
    assert tl.export_c(rig(), tmp_path, step=0.01, precision="double").verify(until=1.0).agrees


@pytest.mark.parametrize(
    ("wires", "message"),
    [
        ([("three[3]", "one")], r"no three\[3\]: three has shape \(3,\)"),
        ([("three[1:4]", "one")], r"no three\[1:4\]"),
        ([("three[::2]", "one")], "Cannot read the index"),
        ([("three[0]", "one.u[1]")], r"one.u\[0\] is not wired"),
        ([("three[:2]", "one.u[:2]"), ("three[0]", "one.u[1]")], r"one.u\[1\] has two wires"),
        ([("three[0]", "one.u[0]"), ("three[1]", "one.u[0]")], "already wired"),
    ],
)
def test_a_bad_index_is_refused(wires, message):
    scenario = tl.Scenario(three=Constant(value=[1.0, 2.0, 3.0]), one=Gain())
    with pytest.raises(tl.ModelError, match=message):
        for wire in wires:
            scenario.connect(*wire)
        tl.simulate(scenario, 1.0, compiled=False)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.text("0123-:, ", max_size=6), st.lists(st.integers(1, 3), max_size=3).map(tuple))
def test_an_index_picks_what_numpy_picks_or_is_refused(text, shape):
    array, path = np.arange(math.prod(shape)).reshape(shape), f"a.b[{text}]"
    try:
        first, picked = span_of(path, index := split_index(path)[1], shape)
    except tl.ModelError:
        return
    assert np.array_equal(array.ravel()[first:][: math.prod(picked)].reshape(picked), array[index])


def test_like_named_ports_connect_in_one_call():
    scenario = tl.Scenario(
        both=Function(function=lambda t: (t, 2 * t), outputs=("x", "z")),
        lag=tl.Scenario(own=Lag()).expose(z="own.u", slow="own.y"),
        sum=Function(function=lambda x, z, slow: x + z + slow),
    )
    wires = {"lag.own.u": "both.z", "sum.x": "both.x", "sum.z": "both.z", "sum.slow": "lag.own.y"}
    assert scenario.copy().connect_by_name().wires == wires
    scenario.add(rival=scenario["both"])
    with pytest.raises(tl.ModelError, match=r"could come from both\.x.* rival\.x"):
        scenario.connect_by_name("both", "rival", "sum")
    assert not scenario.wires


def test_a_function_may_have_an_argument_named_y():
    scenario = tl.Scenario(
        v=Constant(value=[3.0, 4.0]),
        length=Function(function=lambda x, y: math.hypot(x, y)),
        swapped=VectorFunction(function=lambda y: (y[1], y[0]), size=2),
    )
    scenario.connect("v[0]", "length.x").connect("v[1]", "length.y").connect("v", "swapped")
    final = tl.simulate(scenario, 1.0).final
    assert final["length.result"] == 5.0 and list(final["swapped.result"]) == [4, 3]


def test_one_wired_element_does_not_stand_for_the_others():
    made = tl.Scenario(one=Constant(), each=Gain(gain=[1.0, 2.0, 3.0])).connect("one", "each.u[0]")
    with pytest.raises(tl.ModelError, match=r"each\.u\[1\] is not wired"):
        made.nodes()
