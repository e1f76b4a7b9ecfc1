"""Slopes, points of rest and linear models are the same in any units."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import expm

import twinloop as tl
from twinloop import blocks as b
from twinloop.solvers.linear.differences import differentiate

CORNER = None
SLOPES = {
    "bend": (np.tanh, 0.0, 1.0),
    "bend off centre": (np.tanh, 0.5, 1 / math.cosh(0.5) ** 2),
    "bend on a line": (lambda u: u + np.tanh(u), 0.0, 2.0),
    "bend on an offset": (lambda u: 300 + np.tanh(u), 0.0, 1.0),
    "ripple on a line": (lambda u: u + 0.5 * np.sin(u), 0.0, 1.5),
    "faint ripple on a line": (lambda u: u + 0.1 * np.sin(u), 0.0, 1.1),
    "bump on a line": (lambda u: u + u * np.exp(-u * u), 0.0, 2.0),
    "line on an offset": (lambda u: 1 + u, 0.0, 1.0),
    "offset that cancels": (lambda u: 3 * ((u + 0.3) - 0.3) - u, 0.0, 2.0),
    "offset that cancels, nearly at zero": (lambda u: 3 * ((u + 0.3) - 0.3) - u, 1e-17, 2.0),
    "within limits": (lambda u: np.clip(u, -1, 1), 0.3, 1.0),
    "saturated": (lambda u: np.clip(u, -1, 1), 2.0, 0.0),
    "dead zone": (lambda u: u - np.clip(u, -1, 1), 0.0, 0.0),
    "dead zone on a line": (lambda u: 2 * u - np.clip(u, -1, 1), 0.0, 1.0),
    "near a corner": (abs, 1e-3, 1.0),
    "square": (lambda u: u * u, 0.0, 0.0),
    "cube": (lambda u: u**3, 0.0, 0.0),
    "drag": (lambda u: u * abs(u), 0.0, 0.0),
    "cube on a line": (lambda u: u + u**3, 0.0, 1.0),
    "root": (np.sqrt, 4.0, 0.25),
    "corner": (abs, 0.0, CORNER),
    "corner on an offset": (lambda u: 5 + max(u, 0), 0.0, CORNER),
    "at a limit": (lambda u: np.clip(u, -1, 1), 1.0, CORNER),
    "jump": (np.sign, 0.0, CORNER),
    "jump on a line": (lambda u: u + np.sign(u), 0.0, CORNER),
    "root at zero": (np.sqrt, 0.0, CORNER),
}


@pytest.mark.parametrize("name", SLOPES)
def test_a_slope_is_found_at_any_scale(name):
    function, at, slope = SLOPES[name]
    for across, up in itertools.product(10.0 ** np.arange(-15, 16), (1e-15, 1.0, 1e15)):
        found = differentiate(
            lambda x, across=across, up=up: np.array([up * function(x[0] / across)]),
            np.array([at * across]),
            np.ones(1, bool),
        )
        assert found.corners[0, 0] == (slope is CORNER), (across, up)
        if slope is not CORNER:
            assert found.matrix[0, 0] * across / up == pytest.approx(slope, rel=1e-5, abs=1e-9), (across, up)


@pytest.mark.parametrize("at", [0.3, 0.5, 7.9])
def test_a_staircase_is_flat_between_its_steps(at):
    found = differentiate(lambda x: np.append(np.floor(x), x + np.floor(x)), np.array([at]), np.ones(1, bool))
    assert found.matrix[:, 0] == pytest.approx([0, 1])


class Graph(tl.Block):
    """y' = links·tanh(y) − y + drive·u, with each y held as x = sizes·y."""

    links = tl.Param(np.zeros((4, 4)))
    drive = tl.Param(np.zeros(4))
    sizes = tl.Param(np.ones(4))
    u = tl.Input()
    x = tl.State(np.zeros(4))

    def derivative(self, t, rate):
        y = self.x / self.sizes
        rate.x[:] = self.sizes * (self.links @ np.tanh(y) - y + self.drive * self.u)


@settings(max_examples=15)
@given(st.integers(0, 2**32), st.integers(-15, 15), st.booleans())
def test_random_graphs_trim_and_linearise_alike_in_any_units(seed, exponent, sampled):
    rng = np.random.default_rng(seed)
    links = rng.uniform(-0.3, 0.3, (4, 4)) * (rng.random((4, 4)) < 0.6)
    sizes, drive = rng.choice([1e-15, 1e-12, 1.0, 1e12, 1e15], 4), rng.normal(size=4)
    rig = tl.Scenario(
        u=b.Constant(value=1.0),
        hold=b.Hold(period=0.1) if sampled else b.Gain(gain=1.0),
        graph=Graph(links=links, drive=drive, sizes=sizes),
        load=b.Constant(value=10.0**exponent),
        other=b.Lag(),
    )
    point = tl.trim(rig.connect("u", "hold").connect("hold", "graph").connect("load", "other"))
    y = point["graph.x"] / sizes
    assert links @ np.tanh(y) + drive == pytest.approx(y, abs=1e-9)
    assert point["other.y"] == pytest.approx(10.0**exponent, rel=1e-9, abs=0)
    right = links / np.cosh(y) ** 2 - np.eye(4)
    found = tl.linearise(rig, "u.y", "graph.x", at=point).A[:4, :4] * sizes / sizes[:, None]
    assert found == pytest.approx(expm(0.1 * right) if sampled else right, abs=1e-6)


@pytest.mark.parametrize("size", [1e-15, 1.0, 1e15])
def test_a_target_is_met_or_refused_at_any_scale(size):
    rig = tl.Scenario(gain=b.Gain(gain=size), limit=b.Saturation(lower=-size, upper=size), plant=b.Lag())
    rig.connect("gain", "limit").connect("limit", "plant")
    assert tl.trim(rig, free="gain.u", targets={"plant.y": 0.3 * size})["gain.u"] == pytest.approx(0.3, rel=1e-9)
    with pytest.raises(tl.ModelError, match="no point of rest"):
        tl.trim(rig, free="gain.u", targets={"plant.y": 1.5 * size})


def test_a_tiny_steady_rate_is_no_rest():
    rig = tl.Scenario(leak=b.Constant(value=1e-15), level=b.Integrator()).connect("leak", "level")
    with pytest.raises(tl.ModelError, match="no point of rest"):
        tl.trim(rig)
