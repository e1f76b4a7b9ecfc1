import numpy as np
import pytest

import twinloop as tl
from twinloop.blocks import BiasSpring, Constant, EndStops, Mass, Pulley


def sprung(body):
    rig = tl.Scenario(pull=Constant(value=3.0), body=body, spring=BiasSpring(stiffness=200.0), stops=EndStops())
    rig.connect("pull", "body.pull").connect("spring", "body.opposition").connect("stops", "body.contact")
    return rig.connect("body.position", "spring", "stops.position").connect("body.velocity", "stops.velocity")


@pytest.fixture(scope="module")
def slider():
    return sprung(Mass(mass=0.5, damping=2.0))


def test_a_mass_and_a_pulley_of_equal_inertia_are_damped_oscillators(slider):
    pulley = sprung(Pulley(radius=0.1, inertia=0.5 * 0.1**2, damping=2.0 * 0.1**2))
    for rig in (slider, pulley):
        run = tl.simulate(rig, 1.0, log_period=0.01)
        t, ringing = run["body.position"].time, np.sqrt(400 - 4)
        exact = 0.01 * (1 - np.exp(-2 * t) * (np.cos(ringing * t) + 2 / ringing * np.sin(ringing * t)))
        np.testing.assert_allclose(run["body.position"].values, exact, atol=1e-6)
    assert run.final["body.angle"] == pytest.approx(exact[-1] / 0.1, rel=1e-3)
    assert run.final["body.opposite_position"] == -run.final["body.position"]


@pytest.mark.parametrize(("pull", "side", "stop"), [(3.0, "upper", 0.004), (-1.0, "lower", -0.004)])
def test_a_stop_takes_the_load_and_never_pulls(slider, pull, side, stop):
    run = tl.simulate(slider, 8.0, params={"pull.value": pull, f"stops.{side}": stop})
    assert run.final["stops.force"] == pytest.approx(-(pull - 1.0 - 200 * stop), rel=5e-3)
    assert np.abs(run["body.position"].values).max() < 1.05 * abs(stop)
    assert np.all(run["stops.force"].values * stop <= 0)


def test_crossed_stops_are_refused():
    with pytest.raises(tl.ModelError, match="above upper"):
        EndStops(lower="2 mm", upper="1 mm")
