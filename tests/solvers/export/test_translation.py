"""Users' Python becomes C that does the same, or is refused at its line."""

import dataclasses
import functools
import math
import subprocess
from importlib import resources
from typing import NamedTuple

import numpy as np
import pytest

import twinloop as tl
from tests.hil.needs import need_programs
from twinloop import blocks as b

U = np.random.default_rng(0).normal(size=(12, 3))
MATRIX = np.array([[2.0, 1.0, 0.0], [0.5, -3.0, 1.0], [0.0, 1.0, 4.0]])


@dataclasses.dataclass
class Body:
    mass: float = 2.0
    drag: tuple = (0.1, 0.5, 0)

    def momentum(self, speed):
        return self.mass * speed


class Pair(NamedTuple):
    size: float
    direction: np.ndarray


BODY, GRAVITY = Body(), {"earth": [0, 0, -9.81]}


def polar(u):
    size = np.linalg.norm(u)
    return Pair(size, u / size)


def scaled(u, by=2.0):
    return u * by


TRIPLED = functools.partial(scaled, by=3)


def newton(u):
    x = np.ones(3)
    for _ in range(20):
        previous = x
        x = x - (x**3 + x - u) / (3 * x**2 + 1)
        if np.max(np.abs(x - previous)) < 1e-14:
            break
    return x


def rows_as_views(u):
    matrix = MATRIX * u
    if u[0] > 0:
        matrix = matrix + 1
    matrix[0], matrix[1] = matrix[1], matrix[0]
    return matrix[0] - 2 * matrix[1]


def inner_functions(u):
    offset = u[0]

    def shifted(x):
        if x > 0:
            return x + offset
        return -x

    return np.array([shifted(each) for each in u])


def unrolled_with_a_break(u):
    found = np.zeros(3)
    for k, part in enumerate((u[:1], u[:2], u)):
        if part[-1] < -0.5:
            continue
        found[k] = part.sum()
        if part[-1] > 1:
            break
    return found


def views(u):
    grid = np.outer(u, u)
    row, column = grid[0], grid[:, 2]
    row *= 2
    column[1:] = column[:-1]
    grid[:] = grid.T + grid
    return grid.sum(axis=0) - grid.max(axis=1) + np.diag(grid)


def masked(u):
    x, grid = u.copy(), np.outer(u, u)
    x[x < 0] = x[0]
    x[x[::-1] > 0.5] *= 2
    grid[grid > 0.3] = 0
    return x + grid.sum(axis=0)


def collatz(u):
    n, steps = int(abs(u[0]) * 1e10) + 1, 0
    while n != 1 and steps < 40:
        n, steps = (3 * n + 1 if n % 2 else n // 2), steps + 1
    return n % 1000, steps, -n // 7 % 10


IDIOMS = [
    lambda u: GRAVITY["earth"] - np.polyval(BODY.drag, u) / BODY.momentum(2.0),
    lambda u: polar(u).direction * polar(u[::-1]).size,
    lambda u: TRIPLED(u) + scaled(u),
    lambda u: np.linalg.solve(MATRIX + np.diag(u), u) * np.linalg.det(MATRIX * u),
    lambda u: np.linalg.inv(MATRIX + np.eye(3) * u[0]) @ [0, 1, u[2]],
    rows_as_views,
    lambda u: np.r_[MATRIX * u, MATRIX][4] + np.r_[np.diff(u > 0), 1] + ((u[0] > 0) * (u[1] > 0) + 1),
    lambda u: np.cross([0, 0, 1], u) + np.r_[u[1:], 0.5] + np.hstack([1.0, np.diff(u)]),
    lambda u: np.vstack([u, u**2]).mean(axis=0) / np.std(u) + np.median(u),
    lambda u: np.interp(u, [-1, 0, 1], [2.0, 0.0, 3.0]) + np.searchsorted([-1.0, 0.5], u),
    lambda u: [math.floor(u[0]), round(u[1], 1), divmod(u[2], -0.4)[1]],
    lambda u: np.sign(u) * np.clip(u, None, 0.5) + np.linspace(0, u[0], 3) + (~(u > 0)).astype(float),
    lambda u: np.array([[np.cos(u[0]), -1], [1, 0], [0, u[1]]]) @ np.deg2rad(u[:2]),
    lambda u: (max(u), min(x * x for x in u), math.dist(u, (1, 2, 3))),
    lambda u: np.cross(MATRIX * u, u)[0] + np.cross(MATRIX + u, MATRIX)[2],
    lambda u: np.block([MATRIX * u, MATRIX]).sum(axis=1) + np.block([[u[0], 1], [2, u[1]], [3, 4]])[:, 0],
    lambda u: np.convolve(u, u[:2])[1:] + np.convolve(u, u[::-1], "same") + np.convolve(u[1:], u, "valid")[1],
    lambda u: np.linalg.cholesky(np.outer(u, u) + np.eye(3)) @ np.linalg.matrix_power(MATRIX + u / 9, -2)[1],
    lambda u: np.tile(u, 2)[2:5] * np.repeat(u, 2)[1:4] + np.cumprod(u) + np.isclose(u, u[1]),
    lambda u: np.roll(MATRIX * u, 1, axis=0)[0] + np.flip(MATRIX + u, 1)[0] + np.diff(MATRIX * u, axis=0)[1],
    lambda u: np.linalg.norm(u, 1) + np.linalg.norm(MATRIX * u, np.inf, axis=1) + np.std(MATRIX * u, axis=1),
    masked,
    newton,
    inner_functions,
    unrolled_with_a_break,
    views,
    collatz,
]


class Base(tl.Block):
    period = 0.1
    u = tl.Input(shape=3)
    y = tl.Output(shape=3)

    @property
    def ends(self):
        return self.u[::2]

    def output(self, t):
        self.y = self.u + self.ends.sum()


class Derived(Base):
    def output(self, t):
        super().output(t)
        self.y[1:] *= self.ends


def controller_of(*blocks):
    return tl.Scenario(**{f"b{k}": each for k, each in enumerate(blocks)}).expose(
        u=[f"b{k}.u" for k in range(len(blocks))]
    )


class Calling(Base):
    function = tl.Option()

    def output(self, t):
        self.y = self.function(self.u)


@pytest.mark.parametrize(("precision", "compiler", "flags"), [("double", "gcc", ["-O2"]), ("single", "clang", ["-O0"])])
def test_array_expressions_and_idioms_agree(verified, precision, compiler, flags):
    idioms = IDIOMS if precision == "double" else IDIOMS[:-1]
    controller = controller_of(Derived(), *(Calling(function=each) for each in idioms))
    found = verified(controller, {"u": U}, precision=precision, compiler=compiler, flags=flags)
    assert found.agrees, found


@pytest.mark.parametrize(
    "function",
    [
        lambda u: u[int(u[0])],
        lambda u: 6 // (3 - int(u[0])),
        lambda u: int(1 / (3 - u[0])),
        lambda u: u[: 3 - int(u[0]) // 3] + u,
        lambda u: (int(u[0]) // 3 * 2**40 + 1) ** 2 % 5,
        lambda u: (int(u[0]) // 3 * 2**62 + 2**62) % 5,
    ],
)
def test_what_python_would_stop_at_gives_a_status(verified, function):
    found = verified(controller_of(Calling(function=function)), {"u": np.arange(5.0)[:, None] * np.ones(3)})
    assert "in b0 at t = 0.3 s with CONTROLLER_BLOCK_ERROR" in found.failure


def growing(u):
    found = []
    found.append(u[0])


def recursive(u):
    return u if u[0] < 1 else recursive(u / 2)


def guarded(u):
    try:
        return u
    except ValueError:
        return -u


def aliased(u):
    first, second = u.copy(), -u
    chosen = first
    if u[0] > 0:
        chosen = second
    chosen[0] = 1.0
    return first + second


def aliased_by_choice(u):
    first, second = u.copy(), -u
    chosen = first if u[0] > 0 else second
    first[0] = 1.0
    return chosen


def aliased_by_result(u):
    first = u.copy()
    same = whole(first)
    first[0] = 1.0
    return same


def aliased_across_passes(u):
    latest, total = u.copy(), 0.0
    previous = np.zeros(3)
    for _ in range(3):
        latest[0] += 1.0
        total += previous[0]
        previous = latest
    return total


def whole(values):
    return values


def aliased_by_a_loop(u):
    x = u.copy()
    if u[0] > 0:
        x = -u
    for each in x:
        x[2] += each
    return x


def otherwise(u):
    for _ in range(0):
        break
    else:
        return -u
    return u


def changing(u):
    x = u
    if u[0] > 0:
        x = u[:2]
    return x.sum()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (growing, r"Use an array of fixed size"),
        (recursive, "calls itself"),
        (aliased_by_a_loop, r"\.copy\(\)"),
        (otherwise, "a loop's `else`"),
        (guarded, "no `try` statement"),
        (aliased, r"\.copy\(\)"),
        (aliased_by_choice, r"\.copy\(\)"),
        (aliased_by_result, r"\.copy\(\)"),
        (aliased_across_passes, r"\.copy\(\)"),
        (changing, r"x is an array of shape \(3,\) on one path"),
        (lambda u: np.fft.fft(u).real, r"fft\(\) has no form in C"),
        (lambda u: u[u > 0].sum(), "Use np.where"),
        (lambda u: (u[0] > 0) + (u[1] > 0), r"sum of bools.*int\(\)"),
        (lambda u: np.linalg.norm(MATRIX * u, 2), "order"),
        (lambda u: np.sort(MATRIX * u)[0], ""),
        (eval("lambda u: u"), "source of <lambda> cannot be found"),
    ],
)
def test_what_c_cannot_do_is_refused_at_its_line(tmp_path, function, message):
    with pytest.raises(
        tl.CompileError, match=rf"(?s)Cannot export b0 \(Calling.output\).*{message}.*test_translation.py, line"
    ):
        tl.export_c(controller_of(Calling(function=function)), tmp_path)


def test_a_file_edited_since_it_was_imported_is_refused(tmp_path):
    path, names = tmp_path / "law.py", {"__name__": "law"}
    path.write_text("def law(u):\n    return u - 1\n")
    exec(compile("def law(u):\n    return u + 1\n", path, "exec"), names)
    with pytest.raises(tl.CompileError, match="has been edited since"):
        tl.export_c(tl.Scenario(f=b.Function(function=names["law"], period=1)).expose(u="f.u"), tmp_path)


def test_double_precision_in_software_gives_the_same_bits_as_the_processor(tmp_path):
    need_programs("gcc")
    rng, special = np.random.default_rng(0), [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, math.inf, -math.inf, math.nan, 2.0**53]
    a = np.append(rng.normal(size=20_000) * 10.0 ** rng.integers(-17, 17, 20_000), np.repeat(special, len(special)))
    near = a[:10_000] * (1 + rng.integers(-9, 9, 10_000) * 2.0 ** rng.integers(-52, 0, 10_000))
    c = np.concatenate([near, rng.permutation(a[:10_000]), np.tile(special, len(special))])
    calls = [f"f64_{name}(x[0], x[1])" for name in ("add", "subtract", "multiply", "divide")]
    calls += [f"f64_{name}(x[0])" for name in ("floor", "ceil", "rint")]
    calls += [f"f64_from_integer(f64_{name}(x[0], x[1]))" for name in ("below", "at_most", "equal")]
    calls += ["f64_from_float(f64_to_float(x[0]))", "f64_from_integer(f64_to_integer(x[0]))"]
    library = (resources.files("twinloop.solvers.backends.c") / "soft_double.c").read_text()
    loop = f"while (fread(x, 8, 2, stdin)) {{ uint64_t y[] = {{{', '.join(calls)}}}; fwrite(y, sizeof y, 1, stdout); }}"
    headers = "".join(f"#include <std{each}.h>\n" for each in ("bool", "int", "io"))
    (tmp_path / "soft.c").write_text(f"{headers}{library}int main(void) {{ uint64_t x[2]; {loop} }}")
    subprocess.run(["gcc", "soft.c", "-o", "soft"], cwd=tmp_path, check=True)
    found = np.frombuffer(subprocess.check_output([tmp_path / "soft"], input=np.column_stack([a, c]).tobytes()))
    with np.errstate(all="ignore"):
        whole_part = np.where(np.isfinite(a), np.trunc(a), 0)
        expected = a + c, a - c, a * c, a / c, np.floor(a), np.ceil(a), np.rint(a), a < c, a <= c, a == c
    assert np.array_equal(found.reshape(len(a), -1).T, [*expected, a.astype(np.float32), whole_part], equal_nan=True)
