"""The kernels as plain Python, against SciPy and closed forms."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import erfcx

from twinloop.blocks.sma import cells, lattice, rates


@pytest.mark.parametrize("step", [0.013, -0.013])
def test_rates_follow_erfcx(step):
    first = -7.0 if step > 0 else 19.0
    z, forming, surviving = first + step * np.arange(2001), np.empty(2001), np.empty(2001)
    rates.fill_forming(forming, first, step, 2.0)
    rates.fill_surviving(surviving, first, step, 2.0)
    error = np.abs(forming * erfcx(z) / 2 - 1)
    assert error[z > -3].max() < 5e-4
    assert error[z > -4.5].max() < 1e-2
    assert forming[z < -5.5].max() < 1e-30
    np.testing.assert_allclose(surviving, 1 / (1 + forming), rtol=1e-12)


@given(st.floats(allow_nan=True), st.floats(1e-3, 50), st.booleans(), st.integers(1, 40))
def test_every_entry_of_a_line_is_written_whatever_the_stress(first, step, falling, count):
    line = np.full(count, -1.0)
    with np.errstate(all="ignore"):
        rates.fill_forming(line, first, -step if falling else step, 1.0)
    assert not np.any(line < 0)


@given(st.integers(0, 1000))
def test_a_step_solves_each_cell_s_implicit_equations(seed):
    rng = np.random.default_rng(seed)
    before = np.moveaxis(rng.dirichlet([1, 1, 1], (3, 4)), -1, 0)[:2]
    forming, reverting = 10 ** rng.uniform(-4, 4, (2, 4)), 10 ** rng.uniform(-4, 4, (2, 8))
    weights, after = rng.uniform(size=(3, 4)), np.empty((2, 3, 4))
    means = cells.step_cells(after, before, forming, 1 / (1 + reverting), weights, 2)
    for r, i in np.ndindex(3, 4):
        matrix = np.diag([1 + reverting[0, i + 2 * r], 1 + reverting[1, i + 2 * (2 - r)]]) + forming[:, [i, i]]
        np.testing.assert_allclose(after[:, r, i], np.linalg.solve(matrix, before[:, r, i] + forming[:, i]), atol=1e-9)
    np.testing.assert_allclose(means, (after * weights).sum(axis=(1, 2)))
    assert after.min() >= 0
    assert after.sum(axis=0).max() <= 1 + 1e-12


def sampled(columns, rows, stride, interaction, loop):
    interaction, loop = np.array(interaction), np.array(loop)
    spacing, first, centre = lattice.lay_out(columns, rows, stride, *interaction, *loop)
    across, down = np.empty(columns), np.empty(rows)
    lattice.fill_interaction_weights(across, spacing, *interaction)
    lattice.fill_loop_weights(down, first, spacing * stride, centre, *loop)
    return spacing * (np.arange(columns) - (columns - 1) / 2), across, first + spacing * stride * np.arange(rows), down


@pytest.mark.parametrize(("size", "tolerance"), [((48, 9, 6), 0.03), ((192, 33, 6), 0.005)])
def test_the_lattice_keeps_the_moments_of_a_mixture(size, tolerance):
    weights, medians, shapes = np.array([0.2, 0.5, 0.3]), np.array([120e6, 200e6, 280e6]), np.array([0.3, 0.2, 0.25])
    sigma_i, across, sigma_r, down = sampled(*size, [(0.3, 0.9), (30e6, 60e6)], [weights, medians, shapes])
    assert across.sum() == pytest.approx(1)
    assert across @ sigma_i**2 == pytest.approx(0.25 * 30e6**2 + 0.75 * 60e6**2, rel=tolerance)
    assert down @ sigma_r == pytest.approx(weights @ (medians * np.exp(shapes**2 / 2)), rel=tolerance)


@given(st.floats(1e5, 3e8), st.floats(1e6, 6e8), st.floats(1e-4, 0.02))
def test_a_narrow_kernel_keeps_its_loop_width(deviation, median, shape):
    _, _, sigma_r, down = sampled(48, 9, 6, [(1.0,), (deviation,)], [(1.0,), (median,), (shape,)])
    assert down @ sigma_r == pytest.approx(median, rel=3e-3)
