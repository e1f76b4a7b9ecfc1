import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from twinloop.solvers.engine.monitors import NODES, may_dip, root_near

SHARES = np.linspace(0.0, 1.0, NODES)


@given(st.lists(st.floats(1e-3, 1.0), min_size=NODES, max_size=NODES), st.sampled_from([1.0, -1.0]))
def test_a_quartic_that_crosses_zero_between_its_nodes_is_suspected(margins, sign):
    between = np.polyval(np.polyfit(SHARES, margins, NODES - 1), np.linspace(0.0, 1.0, 401))
    assert between.min() > 0.0 or may_dip(sign * np.array(margins))


def test_a_margin_that_is_straight_or_bends_away_from_zero_is_not():
    assert not may_dip(0.01 + SHARES)
    assert not may_dip(0.01 + SHARES * (1.0 - SHARES))


@given(st.floats(0.05, 0.95), st.floats(-0.3, 0.3), st.floats(-0.2, 0.2))
def test_the_root_of_a_quartic_is_found_from_nearby(root, square, cube):
    margins = (SHARES - root) * (1.0 + square * SHARES + cube * SHARES**3)
    assert abs(root_near(margins, root + 0.04) - root) < 1e-12
