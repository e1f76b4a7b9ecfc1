"""Calling one block as plain Python, at any values, to learn its slopes and its impulse response."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twinloop.errors import ModelError
from twinloop.fields import Array, Kind
from twinloop.graph import Node, Port
from twinloop.solvers.linear.differences import Jacobian, differentiate
from twinloop.solvers.linear.network import Network

MOST_STATES = 2_000
_MOST_MEMORY = 200
_MOST_RESETS = 20
HYSTERESIS_ADVICE = "Measure it with frequency_response, or swap in a smooth block with scenario.replace."
_METHODS = ("prepare", "sense", "output", "derivative", "guard", "reset", "record", "update")


def probes_of(network: Network) -> "list[Probe]":
    """A probe for each block, or for each element of an elementwise one."""
    calls = defaultdict(list)
    for call, owner in network.machine.model.program.calls:
        calls[owner, call.interface.method].append(call)
    return [
        Probe(network, node, element, {name: found[number] for name in _METHODS if (found := calls[cut, name])})
        for node, cut in network.cut.items()
        for number, element in enumerate(np.ndindex(node.width))
    ]


class Probe:
    """One block as a function from `z[reads]` to `z[writes]`: its states' rates, its next memory and its outputs.

    Flags and counters are the block's mode, which stays as it is while the block is probed.
    """

    def __init__(self, network: Network, node: Node, element: tuple[int, ...], calls: Mapping[str, Any]) -> None:
        self.node, self.time, self._network, self._calls = node, network.time, network, calls
        self._element = element

        def own(port: Port, array: NDArray[Any]) -> NDArray[Any]:
            shared = array.ndim < len(port.shape)
            return (array if shared else array[tuple(slice(k, k + 1) for k in element) or ...]).reshape(-1)

        def fields(*kinds: Kind) -> tuple[list[NDArray[Any]], NDArray[np.intp]]:
            ports = [port for name in node.names(*kinds) if (port := Port(node, name)) in network.indices]
            indices = [own(port, network.indices[port]) for port in ports]
            return [own(port, network.array(port)) for port in ports], np.concatenate([np.empty(0, np.intp), *indices])

        self._states, self.states = fields(Kind.STATE)
        self._memory, self.memory = fields(Kind.MEMORY)
        self._inputs, self.inputs = fields(Kind.INPUT, Kind.PARAM)
        self._outputs, self.outputs = fields(Kind.OUTPUT)
        self.reads = np.concatenate([self.states, self.memory, self.inputs])
        self.writes = np.concatenate([self.states, self.memory, self.outputs])
        self._all = [own(port := Port(node, name), network.array(port)) for name in node.names(Kind.STATE, Kind.MEMORY)]
        self._smooth = np.array([network.owners[index].field.dtype.kind == "f" for index in self.reads], bool)
        self._takes_params = any(network.owners[index].field.kind is Kind.PARAM for index in self.inputs)

    def __call__(self, values: Array) -> Array:
        with self._trial():
            self._load(values)
            return self._hit()

    @property
    def label(self) -> str:
        """The block's name, with this element's index if it has several."""
        return f"{self.node.name}{list(self._element) or ''}"

    def setting(self, name: str) -> Any:
        """This element's value of a scalar parameter."""
        return np.broadcast_to(getattr(self.node.block, name), self.node.width)[self._element]

    def masses(self) -> Iterator[tuple[NDArray[np.intp], Array]]:
        """The indices in `z` of each state that has a mass matrix or is algebraic, and that matrix."""
        for port in (Port(self.node, name) for name in self.node.names(Kind.STATE)):
            states = self._network.indices[port][self._element].reshape(-1)
            if port.field.algebraic:
                yield states, np.zeros((len(states),) * 2)
            elif port.field.mass:
                own, mass = self.node.shapes[port.field.mass], self._network.array(Port(self.node, port.field.mass))
                mass = np.broadcast_to(mass, self.node.width + own)[self._element].reshape(-1)
                yield states, np.diag(mass) if mass.size == len(states) else mass.reshape(len(states), -1)

    def jacobian(self, z: Array) -> Jacobian:
        """The slopes of `z[writes]` by `z[reads]`."""
        if len(self.memory) > _MOST_MEMORY:
            raise ModelError(
                f"{self.node.name} remembers {len(self.memory):,} numbers, and a linear model takes at most "
                f"{_MOST_MEMORY} from one block. {HYSTERESIS_ADVICE}"
            )
        if len(self.states) > MOST_STATES:
            raise ModelError(f"{self.node.name} has {len(self.states):,} states; the limit is {MOST_STATES:,}.")
        return differentiate(self, z[self.reads], self._smooth)

    def settle(self, z: Array) -> None:
        """Put the block in the mode that `z` calls for, as a run would, and note in `z` what that resets."""
        self.time = self._network.time
        self._load(z[self.reads])
        if self.node.governor and not self._network.is_running(self.node):
            return
        for _ in range(_MOST_RESETS if "guard" in self._calls else 0):
            self._call("output")
            if not self._call("guard") < 0:
                break
            self._call("reset")
        z[self.states], z[self.memory] = _joined(self._states), _joined(self._memory)
        if not (self.node.block.sampled and self._calls.keys() & {"sense", "record", "update"}):
            return
        flags = self._mode("b")
        shaken = self(z[self.reads] + self._smooth * 1e-3 * (1 + abs(z[self.reads])) * np.cos(self.reads + 1.0))
        self._hit()
        # After a first hit, which flags mark, all memory moves on. Otherwise only such as the hit's time does.
        moved, others = _joined(self._memory), shaken[len(self.states) : len(self.states) + len(self.memory)]
        z[self.memory] = np.where((moved == others) | (flags != self._mode("b")), moved, z[self.memory])
        self.time += self.node.block.period

    def counts(self, z: Array) -> bool:
        """Whether a counter moves at every hit, as the index of a circular buffer does."""
        with self._trial():
            before = self._mode("iu")
            self._load(z[self.reads])
            self._hit()
            return before != self._mode("iu")

    def flush(self, inputs: Array) -> Array:
        """Hold the inputs until a circular buffer is full of them, and return the outputs."""
        return self._hits([inputs] * (len(self.memory) + 2))[-1, :]

    def flushed(self, inputs: Array) -> Array:
        """What `flush` would return."""
        with self._trial():
            return self.flush(inputs)

    def taps(self, z: Array) -> Array | None:
        """The impulse response by hit, output and input, if it ends and is the same whenever it starts."""
        inputs, length = z[self.inputs], len(self.memory) + 2
        is_line = all(len(self.node.shapes[name]) <= 1 for name in self.node.names(Kind.MEMORY))
        if len(self.states) or length > (MOST_STATES if is_line else _MOST_MEMORY):
            return None

        def response(first: Array) -> Array:
            with self._trial():
                return self._hits([first, *[inputs] * (2 * length - 1)]).ravel()

        found: list[Jacobian] = []
        with self._trial():
            for _ in range(2):
                self.flush(inputs)
                self._hits([inputs] * len(found))
                found.append(differentiate(response, inputs, self._smooth[len(self.memory) :]))
        taps = found[0].matrix.reshape(2 * length, len(self.outputs), len(inputs))
        negligible = abs(taps) <= 1e-9 * abs(taps).max(0)
        if found[0].corners.any() or not negligible[length:].all() or not _close(found[0].matrix, found[1].matrix):
            return None
        return np.where(negligible, 0.0, taps)[:length]

    def is_invariant(self, z: Array, jacobian: Jacobian) -> bool:
        """Whether the slopes are the same after the counters have moved."""
        with self._trial():
            self._load(z[self.reads])
            self._hits([z[self.inputs]])
            return _close(self.jacobian(z).matrix, jacobian.matrix)

    def is_random(self, z: Array) -> bool:
        """Whether other random streams would give other results."""
        keys = [self._network.array(Port(self.node, name)) for name in self.node.names(Kind.RANDOM)]
        results = []
        for _ in range(8 if keys else 0):
            for key in keys:
                key += np.uint64(1)
            results.append(self(z[self.reads]).tobytes())
        return len(set(results)) > 1

    def store(self, z: Array) -> None:
        """Leave the values of `z` in the machine."""
        self._load(z[self.reads])

    def recall(self, z: Array) -> None:
        """Take the machine's memory into `z`."""
        z[self.memory] = _joined(self._memory)

    @contextmanager
    def _trial(self) -> Iterator[None]:
        saved, time = [cell.copy() for cell in self._all], self.time
        try:
            yield
        finally:
            self.time = time
            for cell, values in zip(self._all, saved, strict=True):
                cell[:] = values

    def _mode(self, kinds: str) -> list[bytes]:
        return [cell.tobytes() for cell in self._all if cell.dtype.kind in kinds]

    def _load(self, values: Array, cells: list[NDArray[Any]] | None = None) -> None:
        start = 0
        for cell in (*self._states, *self._memory, *self._inputs) if cells is None else cells:
            part = values[start : start + cell.size]
            cell[:], start = part if cell.dtype.kind == "f" else np.rint(part), start + cell.size
        if self._takes_params:
            self._call("prepare")
            self._network.machine.apply_parameters(self._network.cut[self.node])

    def _hit(self) -> Array:
        if self.node.governor and not self._network.is_running(self.node):
            ports = [Port(self.node, name) for name in self.node.names(Kind.OUTPUT)]
            idle = [np.broadcast_to(self._network.idle_output(port), port.shape)[self._element] for port in ports]
            return np.concatenate([np.zeros(len(self.states)), _joined(self._memory), *map(np.ravel, idle)])
        try:
            self._call("sense")
            self._call("output")
            outputs, rates = _joined(self._outputs), self._rates()
            if self.node.block.sampled:
                self._call("record", 0)
                self._call("update")
        except (
            ArithmeticError,
            ValueError,
            IndexError,
        ):  # Such as a root of a negative number, which compiled code makes NaN.
            return np.full(len(self.writes), math.nan)
        return np.concatenate([rates, _joined(self._memory), outputs])

    def _hits(self, inputs: list[Array]) -> Array:
        outputs = np.empty((len(inputs), len(self.outputs)))
        for row, values in zip(outputs, inputs, strict=True):
            self._load(values, self._inputs)
            row[:] = self._hit()[len(self.writes) - len(row) :]
            self.time += self.node.block.period
        return outputs

    def _rates(self) -> Array:
        if not len(self.states):
            return np.empty(0)
        call, buffer = self._calls["derivative"], self._network.machine.bytes
        rates = [
            np.ndarray(math.prod(shape), float, buffer, at.offset)
            for at, shape in zip(call.rates, call.rate_shapes, strict=True)
        ]
        for rate in rates:
            rate[:] = 0.0
        self._call("derivative")
        return _joined(rates)

    def _call(self, name: str, *more: int) -> Any:
        if name not in self._calls:
            return None
        method: Callable[..., Any] = self._network.machine.interpreter.method(self._calls[name].number)
        with np.errstate(all="ignore"):
            return method() if name == "prepare" else method(self.time, *more)


def _joined(cells: list[NDArray[Any]]) -> Array:
    return np.concatenate([np.empty(0), *cells])


def _close(first: Array, second: Array) -> bool:
    sizes = np.minimum(abs(first).max(0, initial=0.0), abs(first).max(1, initial=0.0)[:, None])
    return bool(np.allclose(first, second, rtol=1e-6, atol=1e-9 * sizes))
