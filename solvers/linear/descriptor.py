"""Turns linear differential-algebraic equations into ordinary ones, with no state that a constraint already fixes."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg import qr

from twinloop.errors import ModelError
from twinloop.fields import Array
from twinloop.solvers.engine.elimination import eliminate, reduced_mass
from twinloop.solvers.engine.unknowns import HIGHEST_LEVEL
from twinloop.solvers.linear.equations import Equations, Role, loop_factors, reached

_LEAST_PIVOT = 1e-9


def add_mass(equations: Equations, states: NDArray[np.intp], mass: Array) -> None:
    """Take the equations of some states to give M·dx/dt. A zero M makes them all algebraic."""
    echelon, transform, is_free = reduced_mass(mass)
    sides = equations.take(states)
    rows = states.copy()
    for k, state in enumerate(states.tolist()):
        variable, ties = equations.variables[state], echelon[k, is_free]
        if is_free[k]:
            equations.variables[state] = variable._replace(role=Role.UNKNOWN)
        elif ties.any():  # What is integrated is then a sum of states, such as a capacitor's voltage.
            equations.variables[state] = variable._replace(role=Role.SIGNAL)
            rows[k] = equations.new(variable.label, Role.STATE)
            equations.add(state, [rows[k], *states[is_free]], [1.0, *-ties])
    mixed = sparse.coo_array(sparse.csr_array(transform) @ sides)
    equations.add(rows[mixed.row], mixed.col, mixed.data)


def solve_unknowns(equations: Equations) -> None:
    """Make a signal of each algebraic unknown, and of one state for each constraint on positions or speeds."""
    variables = equations.variables
    unknowns, states = (
        np.flatnonzero([each.role is role for each in variables]) for role in (Role.UNKNOWN, Role.STATE)
    )
    matrix = equations.matrix()
    is_signal = np.array([each.role is Role.SIGNAL and not each.timing for each in variables])
    links = sparse.csr_array(matrix * is_signal[:, None])
    factors = loop_factors(links.T)

    def without_signals(row: Array) -> Array:
        expanded: Array = factors.solve(row) * (reached(links.T, np.flatnonzero(row).tolist()) & ~is_signal)
        return expanded

    residuals, constraints = [], []
    for unknown in unknowns.tolist():
        row = without_signals(matrix[[unknown]].toarray()[0])
        for _ in range(HIGHEST_LEVEL):
            if row[unknowns].any():
                break
            if others := sorted({*np.flatnonzero(row).tolist()} - {*states.tolist()}):
                raise ModelError(
                    f"The constraint of {variables[unknown].label} follows the rate of {variables[others[0]].label}, "
                    "which no state-space model has. Put a SecondOrder in between, or name a force as the input."
                )
            constraints.append(row[states] / max(abs(row).max(), 1e-300))
            row = without_signals(row[states] @ matrix[states])
        residuals.append(row)
    _make_signals(equations, unknowns, np.array(residuals))
    if constraints:
        rows = np.zeros((len(constraints), len(variables)))
        rows[:, states] = constraints
        _make_signals(equations, states[qr(rows[:, states], mode="r", pivoting=True)[1][: len(rows)]], rows)


def _make_signals(equations: Equations, solved: NDArray[np.intp], rows: Array) -> None:
    """Give some variables the values at which `rows` @ variables = 0."""
    size = len(solved)
    inverse, is_free = np.empty((size, size)), np.empty(size, np.int64)
    if eliminate(rows[:, solved].copy(), inverse, is_free, np.empty(size), size, _LEAST_PIVOT) < size:
        label = equations.variables[solved[is_free.argmax()]].label
        raise ModelError(f"The algebraic equations do not determine {label} here. Choose another point with at=.")
    rows[:, solved] = 0.0
    equations.take(solved)
    equations.add(solved[:, None], np.arange(rows.shape[1]), -inverse @ rows)
    for index in solved.tolist():
        equations.variables[index] = equations.variables[index]._replace(role=Role.SIGNAL)
