import pytest

import twinloop as tl
from twinloop.blocks import Constant


@pytest.mark.parametrize(
    ("unit", "best", "ends", "printed"),
    [
        ("m", 0.003, ("1 mm", "5 mm"), (3, "mm")),
        ("K", 313.15, ("20 degC", "90 degC"), (40, "degC")),
        ("m", 0.003, (0.001, 0.005), (0.003, "m")),
    ],
)
def test_a_tuning_prints_each_value_in_the_unit_of_its_range(unit, best, ends, printed):
    level = tl.Scenario(level=Constant(value=1.05 * best, unit=unit))
    tuning = tl.tune(level, 0.1, gains={"level.value": ends}, cost=lambda final: (final["level.y"] / best - 1) ** 2)
    _, value, shown = next(line for line in str(tuning).splitlines() if line.startswith("level.value")).split()
    assert (float(value), shown) == (pytest.approx(printed[0], rel=1e-3), printed[1])
