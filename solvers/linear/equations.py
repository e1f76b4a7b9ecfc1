"""Linear equations in continuous states, memory and signals, and the state-space matrices that they reduce to."""

import enum
import functools
import math
from collections.abc import Collection, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.linalg import expm
from scipy.linalg.lapack import dgebal
from scipy.sparse.csgraph import dijkstra
from scipy.sparse.linalg import SuperLU, splu

from twinloop.block import Timing
from twinloop.errors import ModelError
from twinloop.fields import Array

_MOST_HITS = 5_000


class Role(enum.Enum):
    """What a variable's equation gives."""

    SIGNAL = "its value; with a timing, its value from one hit to the next"
    STATE = "its rate"
    UNKNOWN = "a residual, which is zero"
    MEMORY = "its value at the next hit"
    INPUT = "nothing: it comes from outside"


class Variable(NamedTuple):
    """One unknown."""

    label: str
    role: Role
    timing: Timing | None = None


class Matrices(NamedTuple):
    """A state-space model; `period` is 0 if it is continuous."""

    a: Array
    b: Array
    c: Array
    d: Array
    states: list[str]
    period: float


def reached(links: sparse.csr_array, starts: Collection[int]) -> NDArray[np.bool_]:
    """What the starts affect, where `links[i, j]` is not zero if j affects i."""
    pattern = sparse.csr_matrix(links.T != 0, dtype=float)
    if not len(starts):
        return np.zeros(links.shape[0], bool)
    found: NDArray[np.bool_] = np.isfinite(dijkstra(pattern, indices=list(starts), unweighted=True, min_only=True))
    return found


def between(links: sparse.csr_array, starts: Collection[int], ends: Collection[int]) -> NDArray[np.bool_]:
    """What lies on a path from a start to an end."""
    return reached(links, starts) & reached(links.T, ends)


def loop_factors(links: sparse.sparray) -> SuperLU:
    """The LU factors of I − links, which solve for signals that feed each other."""
    try:
        return splu((sparse.eye_array(links.shape[0]) - links).tocsc())
    except RuntimeError:
        raise ModelError("An algebraic loop has a gain of exactly 1 here, so it has no linear model.") from None


class Equations:
    """Each variable's equation is a weighted sum of variables."""

    def __init__(self, variables: Sequence[Variable]) -> None:
        self.variables = list(variables)
        self._terms: list[tuple[NDArray[np.intp], NDArray[np.intp], Array]] = []

    def new(self, label: str, role: Role, timing: Timing | None = None) -> int:
        """Add a variable."""
        self.variables.append(Variable(label, role, timing))
        return len(self.variables) - 1

    def add(self, rows: ArrayLike, columns: ArrayLike, weights: ArrayLike) -> None:
        """Add terms; the three broadcast together."""
        rows, columns, weights = np.broadcast_arrays(rows, columns, weights)
        used = weights != 0
        self._terms.append((rows[used], columns[used], weights[used].astype(float)))

    def take(self, rows: NDArray[np.intp]) -> sparse.csr_array:
        """Remove some equations, and return their weights."""
        taken = self.matrix()[rows]
        for k, (its_rows, columns, weights) in enumerate(self._terms):
            kept = ~np.isin(its_rows, rows)
            self._terms[k] = its_rows[kept], columns[kept], weights[kept]
        return taken

    def past(self, variable: int, hits: int, name: str, timing: Timing) -> list[int]:
        """A variable, and new ones that hold its values at each of the last hits."""
        chain = [variable, *(self.new(f"{name}_past[{k}]", Role.MEMORY, timing) for k in range(hits))]
        self.add(np.array(chain[1:], np.intp), np.array(chain[:-1], np.intp), 1.0)
        return chain

    def matrix(self) -> sparse.csr_array:
        """All the weights, by equation and variable."""
        rows, columns, weights = map(np.concatenate, zip(*self._terms, strict=True))
        return sparse.csr_array((weights, (rows, columns)), (len(self.variables),) * 2)

    def reduce(self, kept: NDArray[np.bool_], inputs: Sequence[int], outputs: Sequence[int]) -> Matrices:
        """The model of the `kept` variables: discrete if any is sampled, with the inputs held over its period."""
        variables, matrix = self.variables, self.matrix()

        def having(role: Role) -> list[int]:
            return [index for index in np.flatnonzero(kept).tolist() if variables[index].role is role]

        signals = sorted({*having(Role.SIGNAL), *outputs})
        held = [index for index in signals if variables[index].timing]
        stored = [*having(Role.STATE), *having(Role.MEMORY), *held]
        order = [*stored, *inputs]
        place = {index: position for position, index in enumerate(order)}
        signal_place = {index: position for position, index in enumerate(signals)}
        direct = matrix[:, order] * np.array([variables[index].role is not Role.SIGNAL for index in order])
        direct, coupling = sparse.csr_array(direct), matrix[:, signals]

        @functools.cache
        def solved(hit: frozenset[Timing]) -> Array:
            """The signals from the stored values and inputs, while the clocks in `hit` strike."""
            live = np.array([variables[index].timing in (None, *hit) for index in signals])[:, None]
            known = direct[signals].toarray() * live
            for index in held:
                known[signal_place[index], place[index]] = variables[index].timing not in hit
            solution: Array = loop_factors(coupling[signals] * live).solve(known)
            return solution

        def right_sides(indices: list[int], hit: frozenset[Timing]) -> Array:
            sides: Array = direct[indices].toarray() + coupling[indices] @ solved(hit)
            return sides

        states = having(Role.STATE)
        change = np.zeros((len(order), len(order)))
        change[: len(states)] = right_sides(states, frozenset())
        period, hits = _schedule({timing for index in stored if (timing := variables[index].timing)})
        if period:
            flow, change = functools.cache(functools.partial(_flow, change)), np.eye(len(order))
            for hit, wait in hits:
                jumping = [index for index in stored if variables[index].timing in hit]
                change[[place[index] for index in jumping]] = right_sides(jumping, hit) @ change
                change = flow(wait) @ change if states else change
        seen = solved(hits[0][0])[[signal_place[index] for index in outputs]]
        count = len(stored)
        # Memory or a held signal that is always refreshed before it is read is no state.
        is_read = np.any(np.vstack([change[:count], seen]), axis=0)
        used = [position for position, index in enumerate(stored) if is_read[position] or not variables[index].timing]
        labels = [variables[stored[position]].label for position in used]
        return Matrices(
            change[used][:, used], change[used, count:], seen[:, used], seen[:, count:], labels, float(period)
        )


def _flow(rates: Array, duration: Fraction) -> Array:
    balanced, _, _, scales, _ = dgebal(rates * float(duration), scale=True)
    flow: Array = expm(balanced) * scales[:, None] / scales
    return flow


def common_period(timings: Collection[Timing]) -> Fraction:
    """The time after which all clocks repeat, or 0 if there are none."""
    if not timings:
        return Fraction(0)
    periods = [timing.period for timing in timings]
    return Fraction(math.lcm(*(each.numerator for each in periods)), math.gcd(*(each.denominator for each in periods)))


def _schedule(timings: Collection[Timing]) -> tuple[Fraction, list[tuple[frozenset[Timing], Fraction]]]:
    """The period after which all clocks repeat; then in order those that strike together, and the wait after."""
    if not timings:
        return Fraction(0), [(frozenset(), Fraction(0))]
    period = common_period(timings)
    if sum(period / timing.period for timing in timings) > _MOST_HITS:
        raise ModelError(
            f"The sampled blocks repeat only every {float(period):g} s, after more than {_MOST_HITS:,} hits. "
            "Give them periods that divide each other."
        )
    strikes: dict[Fraction, set[Timing]] = {Fraction(0): set()}
    for timing in timings:
        for k in range(period // timing.period):
            strikes.setdefault(timing.first_hit % timing.period + k * timing.period, set()).add(timing)
    times = sorted(strikes)
    return period, [
        (frozenset(strikes[now]), later - now) for now, later in zip(times, [*times[1:], period], strict=True)
    ]
