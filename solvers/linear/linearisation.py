"""`linearise`: how small changes pass between two sets of ports, as a system of python-control."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from twinloop.elements import split_index
from twinloop.errors import ModelError, listing
from twinloop.fields import Kind
from twinloop.graph import Port, whole_of
from twinloop.results.run import Run
from twinloop.scenario import Scenario
from twinloop.solvers.linear.dead_times import add_dead_times
from twinloop.solvers.linear.descriptor import add_mass, solve_unknowns
from twinloop.solvers.linear.equations import Equations, Role, Variable, between
from twinloop.solvers.linear.network import Network, is_dead_time, keeps_history
from twinloop.solvers.linear.points import OperatingPoint, Situation, as_paths, situation_of
from twinloop.solvers.linear.probes import HYSTERESIS_ADVICE, MOST_STATES, Probe, probes_of
from twinloop.solvers.linear.trimming import trim
from twinloop.solvers.schedule.plan import Plan

if TYPE_CHECKING:
    import control

__all__ = ["OperatingPoint", "linearise", "trim"]

_HIGHEST_PADE = 10
_ROLES = {Kind.STATE: Role.STATE, Kind.MEMORY: Role.MEMORY}


def linearise(
    scenario: Scenario,
    inputs: str | Sequence[str],
    outputs: str | Sequence[str],
    *,
    at: OperatingPoint | Run | None = None,
    opened: str | Collection[str] = (),
    pade: int | None = None,
    params: Mapping[str, Any] | None = None,
) -> "control.StateSpace":
    """The linear model at a trimmed point, at the end of a run, or else at the start.

    Each input is added to a port or parameter. The wires at the `opened` ports pass no change. The model is discrete
    if a sampled block takes part. Dead time that cannot be exact gets a Padé approximation, of order `pade` or 6.
    """
    import control

    inputs, outputs = as_paths(inputs), as_paths(outputs)
    if not inputs or not outputs or len(set(inputs)) < len(inputs) or len(set(outputs)) < len(outputs):
        raise ModelError("Name at least one input and one output to linearise between, and none twice.")
    if pade is not None and pade not in range(1, _HIGHEST_PADE + 1):
        raise ModelError(f"pade is {pade!r}, but must be a whole number from 1 to {_HIGHEST_PADE}.")
    situation = situation_of(scenario, at, params, inputs, {})
    entries = {
        path: _fields(situation, path, (Kind.INPUT, Kind.OUTPUT, Kind.PARAM), "add a change to") for path in inputs
    }
    network = Network(
        situation.graph, situation.values, situation.time, [port for ports in entries.values() for port in ports]
    )
    exits = situation.ports(outputs, (Kind.OUTPUT, Kind.STATE, Kind.INPUT), "observe")
    breaks = [port for path in as_paths(opened) for port in _fields(situation, path, (Kind.INPUT, Kind.OUTPUT), "open")]
    model = _SmallChanges(network, entries, dict(zip(outputs, exits, strict=True)), breaks, pade)
    equations = model.equations
    matrices = equations.reduce(model.checked_path(), model.inputs, model.outputs)

    def names(labels: Sequence[str]) -> list[str]:
        """python-control keeps the dot for its own use."""
        plain = [label.replace(".", "_") for label in labels]
        return plain if len(set(plain)) == len(plain) else [label.replace(".", "__") for label in labels]

    return control.ss(
        *matrices[:4],
        matrices.period,
        inputs=names([equations.variables[index].label for index in model.inputs]),
        outputs=names([equations.variables[index].label for index in model.outputs]),
        states=names(matrices.states),
    )


def _fields(situation: Situation, path: str, kinds: Collection[Kind], purpose: str) -> list[Port]:
    """An exposed input may stand for several."""
    whole = split_index(path)[0]
    return situation.ports(
        [x + path[len(whole) :] for x in situation.graph.aliases.get(whole, (whole,))], kinds, purpose
    )


class _SmallChanges:
    """The linear equations of the blocks that lie between the inputs and the outputs."""

    def __init__(
        self,
        network: Network,
        entries: Mapping[str, Sequence[Port]],
        exits: Mapping[str, Port],
        breaks: Collection[Port],
        pade: int | None,
    ) -> None:
        self._network = network
        self.equations = Equations([_variable(network, index) for index in range(len(network.z))])
        self._corners: list[tuple[int, int]] = []
        self._blocking: list[str] = []
        self._cut = [index for port in breaks for index in self._indices(port)]
        self._add_wires()
        self.inputs = [index for path, ports in entries.items() for index in self._add_input(path, ports)]
        self.outputs = [index for path, port in exits.items() for index in self._add_output(path, port)]
        probes, links = probes_of(network), Equations(self.equations.variables)
        for probe in probes:  # Each block as a hub that joins all it reads to all it writes.
            hub = links.new("", Role.SIGNAL)
            links.add(hub, probe.reads, 1.0)
            links.add(probe.writes, hub, 1.0)
        wires = self.equations.matrix()
        wires.resize((len(links.variables),) * 2)
        self._possible = between(wires + links.matrix(), self.inputs, self.outputs)
        hubs = self._possible[len(self.equations.variables) :]
        probes = [probe for probe, on_path in zip(probes, hubs, strict=True) if on_path]
        for probe in probes:
            if not is_dead_time(probe.node):
                self._add_block(probe)
        delays = [probe for probe in probes if is_dead_time(probe.node)]
        add_dead_times(self.equations, delays, self.inputs, self.outputs, pade)

    def checked_path(self) -> NDArray[np.bool_]:
        """The variables through which a change can pass, once it is sure that they have a linear model."""
        links, variables = abs(self.equations.matrix()), self.equations.variables
        unknowns = [index for index, each in enumerate(variables) if each.role is Role.UNKNOWN]
        # Any residual may be the one that decides an unknown.
        if more := [*self._corners, *zip(unknowns, np.roll(unknowns, 1).tolist(), strict=True)]:
            links = links + sparse.csr_array((np.ones(len(more)), tuple(np.transpose(more))), links.shape)
        kept = between(links, self.inputs, self.outputs)
        for row, column in self._corners:
            if kept[row] and kept[column]:
                raise ModelError(
                    f"{variables[row].label} has a corner or jump at {variables[column].label} = "
                    f"{self._network.z[column]:g}, as at a limit or with hysteresis, so it has no one slope. "
                    "Choose another point with at=, or measure it with frequency_response."
                )
        if unknowns:
            solve_unknowns(self.equations)
            kept = between(abs(self.equations.matrix()), self.inputs, self.outputs)
        blocking = (
            f"No small change passes {listing(dict.fromkeys(self._blocking))} here, as when a block is saturated."
        )
        if not kept.any():
            raise ModelError(
                f"No input reaches an output. {blocking if self._blocking else 'Check the wires and opened=.'}"
            )
        if self._blocking:
            warnings.warn(blocking, stacklevel=3)
        if (count := sum(variables[index].role is not Role.SIGNAL for index in np.flatnonzero(kept))) > MOST_STATES:
            raise ModelError(f"The linear model would have {count:,} states and inputs; the limit is {MOST_STATES:,}.")
        return kept

    def _indices(self, port: Port) -> NDArray[np.intp]:
        if whole_of(port) not in self._network.indices:
            raise ModelError(f"{port} has no wire, so it carries no signal. Name another port.")
        return self._network.indices[port].ravel()

    def _add_wires(self) -> None:
        wires, cut = self._network.wires.tocoo(), self._cut
        self.equations.add(wires.row, wires.col, wires.data * ~(np.isin(wires.row, cut) | np.isin(wires.col, cut)))

    def _add_input(self, path: str, ports: Sequence[Port]) -> list[int]:
        added = self._new_vector(path, ports[0], Role.INPUT)
        for port in ports:
            if (
                port.field.dtype.kind != "f"
                or port.name in ("period", "first_hit")
                or (is_dead_time(port.node) and port.field.kind is Kind.PARAM)
            ):
                raise ModelError(f"{port} cannot take a small change. Name another input.")
            if port.field.kind is Kind.OUTPUT:  # Its readers see the change, but the block's own output does not.
                readers = self._network.wires[:, self._indices(port)].tocoo()
                self.equations.add(readers.row, np.array(added)[readers.col], readers.data)
            else:
                self.equations.add(self._indices(port), added, 1.0)
        return added

    def _add_output(self, path: str, port: Port) -> list[int]:
        added, indices = self._new_vector(path, port, Role.SIGNAL), self._indices(port)
        # An opened input is observed before the break, as an opened output is, so that either gives the loop gain.
        opened = np.isin(indices, self._cut) & self._network.wired[indices]
        arriving = self._network.wires[indices].tocoo()
        self.equations.add(added, indices, ~opened)
        self.equations.add(np.array(added)[arriving.row], arriving.col, arriving.data * opened[arriving.row])
        return added

    def _new_vector(self, path: str, port: Port, role: Role) -> list[int]:
        size = len(self._indices(port))
        return [self.equations.new(f"{path}[{k}]" if size > 1 else path, role) for k in range(size)]

    def _add_block(self, probe: Probe) -> None:
        node, z = probe.node, self._network.z
        if keeps_history(node):
            raise ModelError(
                f"{node.name} depends on its history, which no state-space model holds. {HYSTERESIS_ADVICE}"
            )
        probe.settle(z)
        counts = probe.counts(z)
        if counts and node.block.timing and (taps := probe.taps(z)) is not None:
            for column, index in enumerate(probe.inputs.tolist()):
                past = self.equations.past(index, len(taps) - 1, self._network.label(index), node.block.timing)
                self.equations.add(probe.outputs[:, None], past, taps[:, :, column].T)
            return
        jacobian = probe.jacobian(z)
        if counts and not probe.is_invariant(z, jacobian):
            raise ModelError(
                f"{node.name} acts differently from hit to hit, so it has no linear model. {HYSTERESIS_ADVICE}"
            )
        self.equations.add(probe.writes[:, None], probe.reads, jacobian.matrix)
        for states, mass in probe.masses():
            add_mass(self.equations, states, mass)
        self._corners += [(probe.writes[row], probe.reads[column]) for row, column in np.argwhere(jacobian.corners)]
        changing = self._possible[probe.reads] & np.isin(probe.reads, probe.inputs)
        passing = (jacobian.matrix != 0) | jacobian.corners
        wanted = self._possible[probe.writes] & (np.isin(probe.writes, probe.outputs) | (not len(probe.outputs)))
        if not passing[:, changing].any() or not (passing[wanted].any() or len(probe.states)):
            self._blocking.append(node.name)


def _variable(network: Network, index: int) -> Variable:
    port = network.owners[index]
    kind = port.field.kind
    sampled = kind is Kind.MEMORY or (kind is Kind.OUTPUT and Plan.is_held(port.node))
    return Variable(network.label(index), _ROLES.get(kind, Role.SIGNAL), port.node.block.timing if sampled else None)
