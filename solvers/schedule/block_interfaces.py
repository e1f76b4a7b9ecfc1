"""Which fields each method of a block may read and write."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from twinloop.fields import Kind, Shape
from twinloop.fingerprint import Fingerprint, fingerprint, is_stock
from twinloop.graph import Node
from twinloop.protocol import METHODS
from twinloop.solvers.ir.interface import LARGEST_FIXED, Interface, Signature, Slot, Storage, View

_ARGUMENTS = {"t": float, "node": int}
_PORTS = (Kind.INPUT, Kind.OUTPUT, Kind.INPUTS, Kind.OUTPUTS)
_UNREADABLE = {
    "prepare": (*_PORTS, Kind.STATE, Kind.MEMORY, Kind.RING),
    "start": _PORTS,
    "sense": _PORTS,
    "open": _PORTS,
}
_CONSTANTS = (Kind.OPTION, Kind.WIRED)
_STORED = (Kind.TABLE, Kind.RING)
_GROUPS = (Kind.INPUTS, Kind.OUTPUTS)


def options_of(node: Node) -> dict[str, Any]:
    """What is compiled into a node's methods: its options, what is wired, and whether it is sampled."""
    fed = {*node.sources, *node.driven}
    options = {name: getattr(node.block, name) for name in node.names(Kind.OPTION)}
    return (
        options
        | {name: node.fields[name].default in fed for name in node.names(Kind.WIRED)}
        | {"sampled": node.block.sampled}
    )


def mentioned(node: Node, method: str) -> set[str]:
    """The fields that a method may touch, with each group's ports."""
    found = fingerprint(getattr(type(node.block), method), type(node.block))
    if node.block.python and (found.globals & {"getattr", "setattr", "vars"} or not found.cacheable):
        return {*node.fields, "sampled"}
    names = set(found.names)
    for group, ports in node.block.member_ports.items():
        names.update(ports if group in names else ())
    return names


class Interfaces:
    """Makes the interfaces of a graph's methods, one for all nodes whose code is the same."""

    def __init__(self, *, compiled: bool) -> None:
        self._compiled = compiled
        self._signatures: dict[object, int] = {}
        self._of_node: dict[Node, int] = {}
        self._mentioned: dict[tuple[int, str], set[str]] = {}
        self._is_users: dict[tuple[int, str], bool] = {}
        self.made: dict[object, Interface] = {}

    def block_signature(self, node: Node) -> int:
        """A number shared by nodes that have the same class, options, and kinds of field."""
        if node not in self._of_node:
            constants = tuple(_identity(value) for value in options_of(node).values())
            fields = tuple((name, node.fields[name].dtype, len(shape)) for name, shape in node.shapes.items())
            self._of_node[node] = self._signatures.setdefault(
                (type(node.block), constants, fields), len(self._signatures)
            )
        return self._of_node[node]

    def mentioned(self, node: Node, method: str) -> set[str]:
        """The fields that a method may touch."""
        key = self.block_signature(node), method
        if key not in self._mentioned:
            self._mentioned[key] = mentioned(node, method)
        return self._mentioned[key]

    def _fixed_shapes(self, node: Node, method: str) -> dict[str, Shape]:
        """Users' array expressions need their shapes. Stock code is written as loops, and is compiled once for all."""
        if node.block.python or not self._compiled or not any(node.shapes.values()):
            return {}
        key = self.block_signature(node), method
        if key not in self._is_users:
            own, names = fingerprint(getattr(type(node.block), method), type(node.block)), self.mentioned(node, method)
            options = Fingerprint(tuple(each for name, each in options_of(node).items() if name in names), beside=own)
            self._is_users[key] = not all(map(is_stock, (*own.functions, *options.functions)))
        if not self._is_users[key]:
            return {}
        return {
            name: shape
            for name, shape in node.shapes.items()
            if shape and math.prod(shape) <= LARGEST_FIXED and node.fields[name].kind not in _STORED
        }

    def of(self, node: Node, method: str) -> Interface:
        """The interface of one of a node's methods."""
        fixed = self._fixed_shapes(node, method)
        key = self.block_signature(node), method, tuple(fixed.items())
        if key not in self.made:
            python = node.block.python or not self._compiled or method in ("open", "close")
            # Compiled code gets only the fields it names, so that other options do not recompile it.
            view = _view(node, method, {*node.fields, "sampled"} if python else self.mentioned(node, method), fixed)
            arguments = tuple(_ARGUMENTS[each] for each in METHODS[method].arguments if each in _ARGUMENTS)
            rate = _rate_view(node, fixed) if method == "derivative" else None
            self.made[key] = Interface(view, method, Signature(arguments, METHODS[method].returns), rate, python=python)
        return self.made[key]


def _identity(value: Any) -> object:
    if isinstance(value, tuple):
        return tuple(map(_identity, value))
    return repr(value) if isinstance(value, int | float | str | None) else id(value)


def _view(node: Node, method: str, names: set[str], fixed: Mapping[str, Shape]) -> View:
    writes = (*METHODS[method].writes, Kind.WORKSPACE)
    allowed = " or ".join(kind.value for kind in METHODS[method].writes) or (
        "rate" if method == "derivative" else "workspace"
    )
    members = node.block.member_ports
    slots, groups, refused = [], {}, {}
    for name, field in node.fields.items():
        if name not in names or field.kind in _CONSTANTS:
            continue
        if field.kind in _UNREADABLE.get(method, ()):
            refused[name] = f"{method}() cannot use the {field.kind.value} {name!r}, which has no value yet"
        elif field.kind in _GROUPS:
            groups[name] = (tuple(members[name]), field.flat)
        else:
            why = (
                ""
                if field.kind in writes
                else f"{method}() cannot write the {field.kind.value} {name!r}; it may write only {allowed} fields"
            )
            storage = Storage.STORE if field.kind in _STORED else Storage.BUFFER
            slots.append(
                Slot(
                    name, field.dtype, len(node.shapes[name]) + (field.kind is Kind.RING), storage, why, fixed.get(name)
                )
            )
    constants = {name: value for name, value in options_of(node).items() if name in names}
    return View(type(node.block), tuple(slots), constants, groups, refused=refused)


def _rate_view(node: Node, fixed: Mapping[str, Shape]) -> View:
    states = node.names(Kind.STATE)
    refused = {name: f"rate has only the states, and {name!r} is not one" for name in node.fields if name not in states}
    slots = tuple(Slot(name, np.dtype(float), len(node.shapes[name]), shape=fixed.get(name)) for name in states)
    return View(object, slots, refused=refused)
