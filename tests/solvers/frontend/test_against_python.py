"""Both compilers give what Python gives, on seeded random functions and on the corners of NumPy's rules."""

import itertools

import numpy as np
import pytest

import twinloop as tl
from tests.solvers.frontend import random_functions

VALUES = np.array(list(itertools.product([-2.5, -1.0, 0.0, 0.5, 1.5], repeat=3)))
WITH_NAN = np.array(list(itertools.product([np.nan, -1.5, 0.5], repeat=3)))


def applying(function, rows, numba=False):
    """A block that keeps function(k % 2, rows[k]) for each k, and what Python makes of those."""
    expected = np.array([function(k % 2 * 1.0, row.copy()) for k, row in enumerate(rows)], float)

    class Applies(tl.Block):
        period = 1.0
        x: tl.Array = tl.Param(rows, finite=False)
        y: tl.Array = tl.Memory(0.0, shape=expected.shape)

        def update(self, t):
            k = int(t)
            self.y[k] = function(k % 2 * 1.0, self.x[k])
            if numba:
                self.y[k] += np.spacing(0.0) * 0

    return Applies(), expected


def check(cases, rows):
    final = tl.simulate(tl.Scenario(**{name: block for name, (block, _) in cases.items()}), len(rows) - 0.5).final
    for name, (_, expected) in cases.items():
        np.testing.assert_allclose(final[f"{name}.y"], expected, rtol=1e-14, err_msg=name)


def test_random_functions_that_share_and_change_arrays(reasons):
    rows, cases = np.random.default_rng(0).integers(-8, 9, (12, 3)) / 2, {}
    for seed in range(24):
        names = {"__name__": "generated"}
        exec(random_functions.HELPERS + random_functions.source(seed), names)
        block, expected = applying(names[f"function{seed}"], rows)
        if not reasons(tl.Scenario(b=block)):
            cases[f"seed{seed}"] = block, expected
    assert len(cases) >= 18
    check(cases, rows)


def integers(t, x):
    i, j = int(2 * x[0]), int(2 * x[1]) * 2 + 1
    large = np.fmod(i * 2**55 + 1, j * 3)
    return np.array([i // j, i % j, i / j, i**3, i >> 1, np.fmod(i, j), large, x[0] // -1.5, x[0] % -1.5])


def bools(t, x):
    a, b, c = x[0] > 0, x[1] > 0, x[2] > 0
    either = a
    either += b
    return np.array([either, a * b + c, sum(x > 0), x[0] < x[1] <= x[2], np.take(x, x > 0).sum()])


def stacked(t, x):
    matrix = np.outer(x[:2], x)
    return np.r_[matrix, -matrix][2] + np.r_[x[0], 1, x[2:]]


def listed(t, x):
    matrix = np.outer(x[:2], x)
    rows = matrix.tolist()
    rows[0][0] = 9.0
    return matrix[0, 0] + sum(rows[0] + rows[1]) * len(rows[0] + rows[1])


def masks(t, x):
    both = np.outer(x > 0, x > 1)
    return (both + both)[0] * 1.0 + (np.abs(x > 0) + (x > 1)) + 2 * (np.dot(x[0] > 0, x[1] > 0) + (x[2] > 0))


def with_nan(t, x):
    norms = np.linalg.norm(x, np.inf), np.linalg.norm(np.outer(x, x[1:]), np.inf, axis=1)[0]
    return np.array([min(x[0], x[1]), max(x), x.max(), np.clip(x[0], x[1], x[2]), np.median(x), norms[0], norms[1]])


@pytest.mark.parametrize("numba", [False, True])
def test_corners(reasons, numba):
    functions = (integers, bools, stacked) if numba else (integers, stacked, listed, masks)
    for chosen, rows in ((functions, VALUES), ([with_nan], WITH_NAN)):
        cases = {each.__name__: applying(each, rows, numba) for each in chosen}
        assert all(bool(reasons(tl.Scenario(b=block))) == numba for block, _ in cases.values())
        check(cases, rows)


def through_a_view(t, x):
    matrix = np.outer(x, x)
    np.einsum("ii->i", matrix)[:] = 0.0
    return matrix.sum()


@pytest.mark.parametrize(
    "function",
    [
        through_a_view,
        lambda t, x: len(([1.0, 2.0] + np.sqrt(4.0)) * 2),  # noqa: RUF005
        lambda t, x: np.ravel(np.outer(x, x[:2]).T * 2, order="K")[1],
    ],
)
def test_what_would_differ_from_python_is_refused(function, block_of):
    with pytest.raises(tl.CompileError):
        tl.simulate(tl.Scenario(b=block_of(function)), 1.0)
