"""Look-ups of any dimension, against SciPy and against polynomials."""

import numpy as np
import pytest
from scipy.interpolate import RegularGridInterpolator

import twinloop as tl
from twinloop.blocks import Constant, LookupND
from twinloop.units import registry

RANDOM = np.random.default_rng(3)


def looked_up(where, **settings):
    rig = tl.Scenario(table=LookupND(**settings))
    for axis, values in enumerate(where.T, 1):
        rig.add(**{f"u{axis}": Constant(value=values)}).connect(f"u{axis}", f"table.u{axis}")
    return tl.simulate(rig, 1.0, log=[]).final["table.y"]


def grids(*counts):
    return [np.r_[0, np.sort(RANDOM.uniform(0.1, 0.9, count - 2)), 1] for count in counts]


@pytest.mark.parametrize("extrapolate", [False, True])
def test_straight_lines_are_scipys(extrapolate):
    points, values, where = grids(2, 5, 3), RANDOM.normal(size=(2, 5, 3)), RANDOM.uniform(-0.3, 1.3, (50, 3))
    expected = RegularGridInterpolator(points, values, bounds_error=False, fill_value=None)
    found = looked_up(where, points=points, values=values, extrapolate=extrapolate)
    assert found == pytest.approx(expected(where if extrapolate else where.clip(0, 1)), abs=1e-12)


def test_splines_are_exact_for_cubics_and_continue_their_end_slopes():
    def formula(x, y, z):
        return (x**3 - x) * (1 + y * y) * (z - 2 * z**3)

    points, where = grids(7, 3, 4), RANDOM.uniform(0, 1, (50, 3))
    settings = {"points": points, "values": formula(*np.ix_(*points)), "interpolation": "cubic", "extrapolate": True}
    assert looked_up(where, **settings) == pytest.approx(formula(*where.T), abs=1e-12)
    x, y, z = (where + np.array([1, 0, 0])).T
    assert looked_up(np.c_[x, y, z], **settings) == pytest.approx(2 * (x - 1) * (1 + y * y) * (z - 2 * z**3), abs=1e-11)


@pytest.mark.parametrize(
    ("points", "message"),
    [([[0, 1]], "1 lists, and values 2 axes"), ([[0, 1], [0, 2, 1]], r"points\[1\] goes backwards"), (3, "a list")],
)
def test_bad_points_are_refused(points, message):
    with pytest.raises(tl.ModelError, match=message):
        LookupND(points=points, values=np.zeros((2, 3)))


def test_a_lookup_refuses_points_whose_unit_it_would_drop():
    with pytest.raises(tl.ModelError, match="Give input_unit apart"):
        LookupND(points=[registry().Quantity(np.array([0.0, 10.0]), "mm")], values=[0.0, 1.0])
