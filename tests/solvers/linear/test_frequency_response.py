import math

import numpy as np
import pytest

import twinloop as tl
from twinloop.blocks import Backlash, Constant, DeadTime, Hold, Integrator, Lag, Sum
from twinloop.solvers.linear.frequency_response import frequency_response


def test_a_loop_with_dead_time_and_a_large_offset_gives_its_transfer_function():
    loop = tl.Scenario(reference=Constant(value=300.0), error=Sum(signs="+-"), wait=DeadTime(delay=0.2), lag=Lag())
    loop.connect("reference", "error.u1").connect("error", "wait").connect("wait", "lag").connect("lag", "error.u2")
    measured = frequency_response(loop, "reference", ["lag", "wait.u"], [0.1, 1.0, 20.0], amplitude=0.5, tolerance=1e-3)
    s = 1j * measured.omega
    gain = np.exp(-0.2 * s) / (s + 1)
    np.testing.assert_allclose(measured.omega, [0.2 * math.pi, 2 * math.pi, 40 * math.pi])
    np.testing.assert_allclose(measured.frdata[:, 0], [gain / (1 + gain), 1 / (1 + gain)], rtol=1e-3)
    assert measured.input_labels + measured.output_labels == ["reference", "lag", "wait_u"]


def test_backlash_and_a_hold_give_their_describing_functions():
    rig = tl.Scenario(play=Backlash(width=1.0), hold=Hold(period=0.1)).expose(u=["play.u", "hold.u"])
    for amplitude in (1.0, 4.0):
        play, hold = frequency_response(rig, "u", ["play", "hold"], 1.3, amplitude=amplitude).frdata[:, 0, 0]
        x, s = 1 - 1 / amplitude, 2j * math.pi * 1.3
        expected = 0.5 + (math.asin(x) + x * math.sqrt(1 - x * x)) / math.pi - 1j * (1 - x * x) / math.pi
        assert play == pytest.approx(expected, rel=1e-3)
        assert hold == pytest.approx((1 - np.exp(-0.1 * s)) / (0.1 * s), rel=1e-3)


def test_an_output_that_drifts_is_refused_unless_the_cycles_are_given():
    rig = tl.Scenario(tank=Integrator())
    assert frequency_response(rig, "tank.u", "tank", 1.0, amplitude=1.0).frdata.item() == pytest.approx(-1j / math.tau)
    with pytest.raises(tl.SimulationError, match="1 Hz had not settled"):
        frequency_response(rig, "tank.u", "tank", 1.0, amplitude=1.0, offset=0.1)
    anyway = frequency_response(rig, "tank.u", "tank", 1.0, amplitude=1.0, offset=0.1, cycles=20)
    assert anyway.frdata.item() == pytest.approx(-1j / math.tau, rel=1e-3)


@pytest.mark.parametrize(
    ("port", "frequencies", "amplitude", "message"),
    [
        ("lag.u", [0.0, 1.0], 1.0, "frequencies above 0"),
        ("lag.u", [math.nan], 1.0, "frequencies above 0"),
        ("lag.u", [1.0], 0.0, "amplitude is 0"),
        ("lagg.u", [1.0], 1.0, "Did you mean 'lag'"),
    ],
)
def test_bad_requests_are_refused(port, frequencies, amplitude, message):
    with pytest.raises(tl.ModelError, match=message):
        frequency_response(tl.Scenario(lag=Lag()), port, "lag", frequencies, amplitude=amplitude)


class InMillimetres(tl.Block):
    u: float = tl.Input("mm")
    y: float = tl.Output("mm")

    def output(self, t):
        self.y = min(self.u, 1002.0)


@pytest.mark.parametrize(
    ("port", "output", "amplitude", "gain"),
    [("b.u", "b.y", 1.0, 1.0), ("b.u", "b.y", "0.001 m", 1.0), ("a.y", "b.u", 0.001, 1000.0), ("b.u", "b.u", 1.0, 1.0)],
)
def test_amplitudes_and_gains_are_in_the_units_of_the_ports_named(port, output, amplitude, gain):
    rig = tl.Scenario(a=Constant(value="1 m"), b=InMillimetres()).connect("a", "b")
    assert frequency_response(rig, port, output, 1.0, amplitude=amplitude).frdata.item() == pytest.approx(gain)


def test_an_amplitude_is_converted_for_a_port_with_no_wire():
    measured = frequency_response(tl.Scenario(b=InMillimetres()), "b.u", "b.y", 1.0, amplitude="0.1 m")
    assert measured.frdata.item() == pytest.approx(1.0)


def test_a_nested_scenario_stands_for_its_one_output():
    inner = tl.Scenario(b=InMillimetres()).expose(u="b.u", y="b.y")
    measured = frequency_response(tl.Scenario(plant=inner), "plant.u", "plant", 1.0, amplitude=1.0)
    assert measured.frdata.item() == pytest.approx(1.0)
