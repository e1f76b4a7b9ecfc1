"""Joins blocks by their wires, and checks methods, inputs, shapes and units."""

import math
from collections.abc import Collection, Mapping

import numpy as np

from twinloop import units
from twinloop.block import Block
from twinloop.elements import Gather
from twinloop.errors import ModelError, listing, suggest
from twinloop.fields import REQUIRED, Input, Kind, Output, Param
from twinloop.governors import assign_governors
from twinloop.graph import Node, Port
from twinloop.shapes import infer_shapes
from twinloop.unit_inference import infer_units


class Convert(Block):
    """y = scale·u + shift: what a wire between two units or dtypes, or from a state that is reset, becomes."""

    elementwise = True
    scale: Param[float] = Param(1.0)
    shift: Param[float] = Param(0.0)
    u: float = Input()
    y: float = Output(finite=False)

    def output(self, t: float) -> None:
        self.y = self.scale * self.u + self.shift


def checked_nodes(blocks: Mapping[str, Block], wires: Mapping[str, str], driven: Collection[str]) -> dict[str, Node]:
    """A node for each block, and for each conversion on a wire. Every port is given by its full path."""
    nodes = {name: Node(name, blocks[name]) for name in sorted(blocks)}
    for node in nodes.values():
        _check_methods(node)
        for name in node.names(Kind.INPUT):
            path = f"{node.name}.{name}"
            if path in wires:
                if path in driven:
                    raise ModelError(f"{path} cannot be set from outside: it is wired to {wires[path]}.")
                owner, _, port = wires[path].rpartition(".")
                node.sources[name] = Port(nodes[owner], port)
            elif path in driven:
                node.driven.add(name)
    for node in nodes.values():
        _check_inputs(node)
    infer_shapes(nodes.values())
    for node in nodes.values():
        _check_references(node)
        _check_elements(node)
    infer_units(nodes.values())
    _place_blocks(nodes.values())
    assign_governors(nodes)
    for node in list(nodes.values()):
        for name, source in node.sources.items():
            if converter := _converter(source, Port(node, name)):
                nodes[converter.name] = converter
                node.sources[name] = Port(converter, "y")
    return nodes


def _place_blocks(nodes: Collection[Node]) -> None:
    """Let the blocks whose tables follow from their wires work them out."""
    before = [node.block for node in nodes]
    for node in nodes:
        node.block = node.block._placed(node.name, node.units, node.shapes)
    if any(node.block is not block for node, block in zip(nodes, before, strict=True)):
        infer_shapes(nodes)


def _check_methods(node: Node) -> None:
    for found, method in (
        (node.names(Kind.OUTPUT), "output"),
        (node.names(Kind.STATE), "derivative"),
        (node.names(Kind.RING), "crowded"),
        (["guard"] if node.has("guard") else [], "reset"),
        (["reset"] if node.has("reset") else [], "guard"),
    ):
        if found and not node.has(method):
            raise ModelError(
                f"{node.name} ({type(node.block).__name__}) has {found[0]!r} but no {method}() method. Write one."
            )


def _check_references(node: Node) -> None:
    """The fields that others name as their mass matrix or first guess."""
    for name, field in node.fields.items():
        if not (other := field.mass or field.guess):
            continue
        what, shape = "mass matrix" if field.mass else "first guess", node.shapes[name]
        known = [each for each in node.names(Kind.PARAM, Kind.DERIVED) if node.fields[each].dtype == float]
        if other not in known:
            raise ModelError(
                f"The {what} of {node.name}.{name} is {other!r}, which is no Param or Derived of floats. "
                f"{suggest(other, known)}"
            )
        fitting = dict.fromkeys([(math.prod(shape),) * 2 if field.mass else (), shape])
        if node.shapes[other] not in fitting:
            raise ModelError(
                f"{node.name}.{other} has shape {node.shapes[other]}, but as the {what} of {name} "
                f"it needs {' or '.join(map(str, fitting))}."
            )


def _check_elements(node: Node) -> None:
    """One wired element would otherwise be repeated over all those of an elementwise block."""
    for name, source in node.sources.items():
        if isinstance(source.node.block, Gather) and source.size < Port(node, name).size:
            raise ModelError(f"{node.name}.{name}[{source.size}] is not wired. Connect an output to it.")


def _check_inputs(node: Node) -> None:
    fed = {*node.sources, *node.driven}
    groups: dict[str, list[str]] = {}
    for name in node.names(Kind.INPUT):
        field = node.fields[name]
        if field.group:
            groups.setdefault(field.group, []).append(name)
        elif name not in fed and field.default is REQUIRED:
            use = f" It is {field.doc}." if field.doc.startswith("read in") else ""
            raise ModelError(f"{node.name}.{name} is not wired.{use} Connect an output to it, such as a Constant's.")
    for names in groups.values():
        if (count := len(fed.intersection(names))) != 1:
            ports = listing(f"{node.name}.{name}" for name in names)
            raise ModelError(f"Wire exactly one of {ports}; {count or 'none'} are wired.")


def _converter(source: Port, target: Port) -> Node | None:
    given, wanted = source.field.dtype, target.field.dtype
    if not np.can_cast(given, wanted):
        raise ModelError(
            f"Cannot connect {source} [{given}] to {target} [{wanted}]: values would be cut. "
            "Place a block between them that rounds or compares."
        )
    try:
        scale, shift = units.conversion(source.unit, target.unit)
    except ModelError as error:
        raise ModelError(
            f"Cannot connect {source} [{source.unit}] to {target} [{target.unit}]: {str(error).rstrip('.')}. "
            f"Check the wiring, or place a block between them, such as a Gain in ({target.unit})/({source.unit})."
        ) from None
    # Resets at one instant must all read the values from before any of them, so such a state is copied.
    is_reset = source.field.kind is Kind.STATE and source.node.has("reset")
    if given == wanted and (scale, shift) == (1.0, 0.0) and not is_reset:
        return None
    if wanted.kind != "f" and (scale, shift) != (1.0, 0.0):
        raise ModelError(f"Cannot convert {source} [{source.unit}] to {target} [{target.unit}], which holds {wanted}.")
    node = Node(f"{target}~", Convert(scale=scale, shift=shift), {"u": source}, width=source.shape, hidden=True)
    node.fields = node.fields | {"u": Input(dtype=given), "y": Output(dtype=wanted, finite=False)}
    node.shapes, node.units = dict.fromkeys(node.fields, ()), {"u": source.unit, "y": target.unit}
    return node
