"""The equations of rest, one for each entry of `z`: rates are zero, memory repeats, and outputs and wires agree."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

from twinloop.errors import ModelError
from twinloop.fields import Array, Kind
from twinloop.graph import Port, whole_of
from twinloop.solvers.linear.differences import differentiate
from twinloop.solvers.linear.network import Network, is_dead_time, keeps_history
from twinloop.solvers.linear.probes import HYSTERESIS_ADVICE, Probe, probes_of

_MOST_STEPS, _MOST_ROUNDS = 40, 8
_TOLERANCE = 1e-9
_DAMPING = 1e-9
_ROUNDING = 4 * np.finfo(float).eps
_NEAR_ZERO = 1e-5
"""A value that should be zero is judged against this share of those that it is tied to."""


class Balance:
    """Solves for `network.z` in place. Dead times and circular buffers count as what they pass on at rest."""

    def __init__(
        self, network: Network, free: Collection[Port], drifting: Collection[Port], targets: Mapping[Port, Any]
    ) -> None:
        self.network, self.probes = network, probes_of(network)
        self._required = network.kinds(Kind.STATE, Kind.MEMORY, Kind.OUTPUT) | network.wired
        self._assigned = self._required & ~network.kinds(Kind.STATE)
        self.delays: list[Probe] = []
        self.buffers: list[Probe] = []
        self._others: list[Probe] = []
        self._sort_probes()
        for port in (each for each in drifting if whole_of(each) in network.indices):
            self._required[network.indices[port]] = False
        self._unknown = self._required.copy()
        for port in free:
            self._unknown[network.indices[port]] = True
        for port, value in targets.items():
            if not self._required[network.indices[port]].all():
                raise ModelError(f"Cannot aim for {port}, which drifts or depends on its block's history.")
            network.z[network.indices[port]], self._unknown[network.indices[port]] = value, False

    def solve(self) -> list[str]:
        """Solve within the blocks' modes, and again until that changes no mode. Returns what is furthest from rest."""
        z = self.network.z
        fixed = z[~self._unknown]
        for attempt in range(_MOST_ROUNDS):
            before = z.copy()
            for probe in self._others:
                probe.settle(z)
            z[~self._unknown] = fixed
            errors, sizes = self._newton(z)
            if not (errors <= _TOLERANCE).all():
                break
            errors = np.where(abs(z - before) <= _TOLERANCE * sizes, 0.0, 1.0)
            if attempt and not errors.any():
                break
        failing = np.flatnonzero(~(errors <= _TOLERANCE))
        stored = failing[self.network.kinds(Kind.STATE, Kind.MEMORY)[failing]]
        worst = sorted(stored if len(stored) else failing, key=lambda index: -errors[index])
        return [self.network.label(index) for index in worst[:3]]

    def _sort_probes(self) -> None:
        z, read_by_others = self.network.z, abs(self.network.wires).sum(axis=0) > 0
        for probe in self.probes:
            if is_dead_time(probe.node):
                self.delays.append(probe)
            elif keeps_history(probe.node) and read_by_others[probe.outputs].any():
                raise ModelError(f"Where {probe.node.name} rests depends on its history. {HYSTERESIS_ADVICE}")
            elif keeps_history(probe.node):  # A score, which watches the others.
                self._required[probe.writes] = False
            elif probe.is_random(z):
                raise ModelError(f"{probe.node.name} is random, so it never rests. Set its noise to 0 with params=.")
            elif probe.counts(z) and probe.taps(z) is not None:
                self.buffers.append(probe)
                self._required[probe.memory] = False
            else:
                self._others.append(probe)

    def _newton(self, z: Array) -> tuple[Array, Array]:
        """Returns what each equation still lacks, as a share of the size of its own terms, and each value's size."""
        start = abs(z)
        for _ in range(_MOST_STEPS):
            jacobian, constant = self._jacobian(z)
            rows, columns = self._required & ~constant, self._unknown & ~constant
            residuals = np.where(rows, self._residuals(z), 0.0)
            solved = jacobian[rows][:, columns].tocoo()
            terms = abs(jacobian) @ abs(z)
            weights, scales, groups = _balanced(solved)
            largest = np.zeros(len(groups))
            np.maximum.at(largest, groups[: len(weights)], weights * (abs(jacobian) @ np.maximum(abs(z), start))[rows])
            sizes = abs(z)
            sizes[columns] += _NEAR_ZERO * scales * largest[groups[len(weights) :]]
            errors: Array = abs(residuals) / (abs(jacobian) @ sizes + 1e-300)
            # Newton's method goes on for as long as it gains, since a value near zero may be small and still matter.
            noise = _ROUNDING * terms[rows]
            np.maximum.at(largest, groups[: len(weights)], weights * abs(residuals[rows]))
            merits = weights / np.where(largest > 0, largest, 1.0)[groups[: len(weights)]]
            before = np.linalg.norm(merits * np.maximum(abs(residuals[rows]) - noise, 0.0))
            if not before > 0:
                break
            step = _least_step(solved, np.where(abs(residuals[rows]) > noise, residuals[rows], 0.0), weights, scales)
            for share in 0.5 ** np.arange(20 if errors.max() > _TOLERANCE else 1):
                trial = z.copy()
                trial[columns] -= share * step
                trial[abs(trial) <= 1e-12 * abs(z)] = 0.0
                excess = abs(self._residuals(trial)[rows]) - _ROUNDING * (abs(jacobian) @ abs(trial))[rows]
                gain = 0.01 * share if errors.max() > _TOLERANCE else 0.9
                if np.linalg.norm(merits * np.maximum(excess, 0.0)) < (1 - gain) * before:
                    z[:] = trial
                    break
            else:
                break
        return errors, sizes

    def _residuals(self, z: Array) -> Array:
        results: Array = self.network.wires @ z + self.network.shifts
        for probe in self._others:
            results[probe.writes] = probe(z[probe.reads])
        for probe in self.buffers:
            results[probe.outputs] = probe.flushed(z[probe.inputs])
        for probe in self.delays:
            results[probe.outputs] = z[probe.inputs[0]]
        residuals: Array = results - self._assigned * z
        return residuals

    def _jacobian(self, z: Array) -> tuple[sparse.csr_array, NDArray[np.bool_]]:
        """Also the memory that follows from nothing in `z`, such as a hit's time, and so needs no solving."""
        parts = [(probe.writes, probe.reads, probe.jacobian(z).matrix) for probe in self._others]
        parts += [(probe.outputs, probe.inputs[:1], np.ones((1, 1))) for probe in self.delays]
        for probe in self.buffers:
            slopes = differentiate(probe.flushed, z[probe.inputs], np.ones(len(probe.inputs), bool)).matrix
            parts.append((probe.outputs, probe.inputs, slopes))
        rows = np.concatenate([np.repeat(writes, len(reads)) for writes, reads, _ in parts])
        columns = np.concatenate([np.tile(reads, len(writes)) for writes, reads, _ in parts])
        blocks = sparse.csr_array((np.concatenate([part[2].ravel() for part in parts]), (rows, columns)), (len(z),) * 2)
        constant = self.network.kinds(Kind.MEMORY) & (abs(blocks).sum(axis=1) == 0)
        return sparse.csr_array(blocks + self.network.wires - sparse.diags_array(1.0 * self._assigned)), constant


def _balanced(jacobian: sparse.coo_array) -> tuple[Array, Array, NDArray[np.intp]]:
    """Weights of rows and scales of columns that bring the entries near 1, whatever the units of either.

    Also, for the rows and then the columns, which group of coupled equations each belongs to.
    """
    jacobian.eliminate_zeros()
    (height, width), rows, columns = jacobian.shape, jacobian.row, jacobian.col
    # Curtis and Reid's scaling, by least squares on the logarithms, and then Ruiz's, which bounds the largest.
    ends = np.column_stack([rows, height + columns]).ravel()
    incidence = sparse.csc_array((np.ones(len(ends)), (np.arange(len(ends)) // 2, ends)), (len(rows), height + width))
    normal = (incidence.T @ incidence + 1e-10 * sparse.eye_array(height + width)).tocsc()
    logarithms = splu(normal).solve(incidence.T @ -np.log(abs(jacobian.data))) if height + width else np.zeros(0)
    weights, scales = np.split(np.exp(np.clip(logarithms, -300, 300)), [height])
    for _ in range(8):
        sizes = abs(jacobian.data) * weights[rows] * scales[columns]
        for factors, places in ((weights, rows), (scales, columns)):
            largest = np.zeros(len(factors))
            np.maximum.at(largest, places, sizes)
            factors /= np.sqrt(np.where(largest > 0, largest, 1.0))
    return weights, scales, connected_components(normal, directed=False)[1]


def _least_step(jacobian: sparse.coo_array, residuals: Array, weights: Array, scales: Array) -> Array:
    """The shortest step that removes most of the residuals, once rows and columns are scaled."""
    (height, width), rows, columns = jacobian.shape, jacobian.row, jacobian.col
    # The augmented form of damped least squares stays sparse, and does not square the condition number.
    size = height + width
    upper = sparse.csc_array((jacobian.data * weights[rows] * scales[columns], (rows, height + columns)), (size, size))
    system = upper + upper.T + sparse.diags_array(np.repeat([_DAMPING, -_DAMPING], [height, width]))
    step: Array = splu(system.tocsc()).solve(np.concatenate([weights * residuals, np.zeros(width)]))[height:]
    return scales * step
