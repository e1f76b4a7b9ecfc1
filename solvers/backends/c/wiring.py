"""Calls of the blocks' functions on one controller's structs, with the copies along the wires."""

import math
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

from twinloop.errors import ModelError
from twinloop.fields import Kind
from twinloop.graph import Node, Port
from twinloop.solvers.backends.c import names
from twinloop.solvers.backends.c.functions import Context, Translator
from twinloop.solvers.backends.c.records import Fixed
from twinloop.solvers.backends.c.sources import source_of
from twinloop.solvers.backends.c.structs import Setup, Struct, identity_of
from twinloop.solvers.backends.c.unit import Unit
from twinloop.solvers.backends.c.values import Array, Number, Size, Type, strides_of
from twinloop.solvers.schedule.plan import Plan

OWN_MEMBERS = ("status", "failed_block", "tick", "wait", "floors", "scopes", "has_stepped")
_ALWAYS = ("start", "sense", "output", "update", "derivative", "guard", "reset", "record", "crowded")


class Terminal(NamedTuple):
    """A member of the struct of inputs or of outputs."""

    name: str
    """The exposed name, or the port's path."""
    member: str
    ports: tuple[Port, ...]
    type: Type

    @property
    def shape(self) -> tuple[int, ...]:
        """() for a scalar. C holds any other as a flat array."""
        return self.ports[0].shape

    @property
    def unit(self) -> str:
        """Its unit, or "" if none is stated."""
        return self.ports[0].unit


class Wiring:
    """A block that reads the time computes in double precision, whatever the rest do, so that no tick is ever lost."""

    def __init__(
        self,
        unit: Unit,
        plan: Plan,
        setups: Mapping[Node, Setup],
        inputs: Mapping[str, Sequence[Port]],
        outputs: Mapping[str, Sequence[Port]],
        reals: Mapping[Node | None, Type],
    ) -> None:
        """`reals` has each node's precision, and under None that of the ports."""
        self.unit, self.plan, self.real = unit, plan, reals[None]
        self.time_type = Type.SOFT if unit.avr else Type.DOUBLE
        self.inputs, self.outputs = self._terminals(inputs), self._terminals(outputs)
        self.driven = {port: each for each in self.inputs for port in each.ports}
        chosen = names.distinct([node.name for node in plan.nodes], OWN_MEMBERS)
        self.members = {node: chosen[node.name] for node in plan.nodes}
        evolves = plan.has_states or plan.looks_inside or plan.latches
        self.flowing = [node for node in plan.nodes if plan.is_continuous(node)] if evolves else []
        """The nodes that may cut a step short."""
        self.structs: dict[Node, Struct] = {}
        shared: dict[Hashable, Struct] = {}
        for node in plan.nodes:
            key = identity_of(node, setups[node]), reals[node], node in self.flowing
            if key not in shared:
                shared[key] = self._struct(node, setups[node], reals[node])
            self.structs[node] = shared[key]
        self.setups = setups
        self.code = self.new_body(self.real)

    def _terminals(self, ports: Mapping[str, Sequence[Port]]) -> list[Terminal]:
        members, found = names.distinct(ports), []
        for name, each in ports.items():
            if "." not in name and not names.is_identifier(name):
                raise ModelError(f"The port {name!r} has no name in C. Expose it as {names.identifier(name)!r}.")
            if len({x.unit for x in each} - {""}) > 1 or len({(x.size, x.field.dtype) for x in each}) > 1:
                raise ModelError(f"The input {name} feeds ports of different units or sizes. Expose each apart.")
            kind = each[0].field.dtype.kind
            found.append(
                Terminal(name, members[name], tuple(each), {"f": self.real, "b": Type.BOOL}.get(kind, Type.LONG))
            )
        return found

    def _struct(self, node: Node, setup: Setup, real: Type, counts: Collection[str] = ()) -> Struct:
        """A first translation shows whether the block reads the time, what it counts, and which memory is constant."""
        first = self._translated(node, setup, real, (), counts)
        reads_time = any("t" in each.parameters for each in first.functions.values())
        if (reads_time and real is not self.time_type) or first.counts_seen != set(counts):
            return self._struct(node, setup, self.time_type if reads_time else real, first.counts_seen)
        return self._translated(node, setup, real, first.unchanging, counts) if first.unchanging else first

    def _translated(self, node: Node, setup: Setup, real: Type, *found: Collection[str]) -> Struct:
        struct = Struct(self.unit, node, setup, real, self.members[node], *found)
        derives = any(name not in struct.constants for name in node.names(Kind.DERIVED))
        steers = ("next_jump", "max_step") if node in self.flowing else ()
        for method in filter(node.has, (*["prepare"] * derives, *_ALWAYS, *steers)):
            struct.function(method)
        return struct

    def new_body(self, real: Type) -> Translator:
        """An empty function."""
        return Translator(self.unit, Context("", real, False, ()), source_of(Wiring.new_body))

    @contextmanager
    def in_precision(self, real: Type) -> Iterator[Translator]:
        """The present function, with floats of another type."""
        code, before = self.code, (self.code.real, self.code.context)
        code.real, code.context = real, code.context._replace(real=real)
        yield code
        code.real, code.context = before

    def acts(self, node: Node, method: str) -> bool:
        """Whether a method does anything."""
        function = self.structs[node].functions.get(method)
        if function is None or not isinstance(function.result, Fixed):
            return function is not None
        result = function.result.value
        idle = result >= 0 if method == "guard" else not result if method == "crowded" else result in (None, math.inf)
        return bool(function.writes or "fault" in function.parameters or not idle)

    def acting(self, method: str) -> list[Node]:
        """The nodes whose method does anything."""
        return [node for node in self.plan.nodes if self.acts(node, method)]

    def reads_time(self, method: str) -> bool:
        """Whether any block's method needs t."""
        return any("t" in self.structs[node].functions[method].parameters for node in self.acting(method))

    @contextmanager
    def elements(self, node: Node) -> Iterator[Size]:
        """A loop over the elements of a block that repeats."""
        with self.code.counting([math.prod(node.width)]) as (element,):
            yield element

    def scope(self, governor: Node) -> str:
        """The struct that says whether a governor's blocks run."""
        return f"c->scopes[{self.plan.scopes[governor]}]"

    def while_on(self, node: Node) -> AbstractContextManager[Any]:
        """A statement that is skipped while a node's scenario is disabled, or between its triggers."""
        return self.code.braces(f"if ({self.scope(node.governor)}.is_on)") if node.governor else nullcontext()

    def instance(self, node: Node, element: Size) -> str:
        """The struct of one element of a node."""
        index = f"[{self.code.code(element)}]" if math.prod(node.width) != 1 else ""
        return f"c->{self.members[node]}{index}"

    def field(self, node: Node, name: str, element: Size) -> Array:
        """A field of one element of a node."""
        return self.structs[node].field(name, f"{self.instance(node, element)}.")

    def reader(self, port: Port) -> Callable[[Size], Any]:
        """A function that gives each entry of an output, counted along its rows."""
        size, code = math.prod(port.node.shapes[port.name]), self.code

        def entry(index: Size) -> Any:
            element, rest = (index, 0) if size == 1 else (0, index)
            if size > 1 and size != port.size:
                element, rest = code.apply("//", index, size), code.apply("%", index, size)
            return code.at(code.reshape(self.field(port.node, port.name, element), -1), [rest])

        return entry if port.size > 1 else lambda index: entry(0)

    def terminal(self, terminal: Terminal, owner: str) -> Array:
        """A member of the inputs or the outputs, as a vector."""
        code, shape = f"{owner}->{terminal.member}", (math.prod(terminal.shape),)
        return Array(shape, terminal.type, frozenset(), code if terminal.shape else f"&{code}", 0, strides_of(shape))

    def entry(self, vector: Array, index: Size) -> Any:
        """One element of a vector."""
        return self.code.at(vector, [index])

    def copy(self, target: Array, entry: Callable[[Size], Any], first: Size = 0) -> None:
        """Fill an array with entries from `first` on."""
        code, flat = self.code, self.code.reshape(target, -1)
        with code.counting(flat.shape) as (k,):
            code.assign_code(code.at(flat, [k]).code, code.code(entry(code.apply("+", first, k)), flat.type))

    def feed(self, node: Node, method: str, element: Size) -> None:
        """Copy in those wired inputs that a method reads."""
        struct = self.structs[node]
        used = self.unit.members_used([struct.functions[method].symbol])
        for name, source in node.sources.items():
            fed_already = method in ("update", "record", "guard", "reset") and name in self._fresh_after_output(node)
            if struct.members[name] in used and not fed_already:
                size = math.prod(node.shapes[name])
                first = self.code.apply("*", element, size) if source.size > size else 0
                self.copy(self.field(node, name, element), self.reader(source), first)

    def _fresh_after_output(self, node: Node) -> set[str]:
        if node not in self.plan.sequence or self.plan.sequence.count(node) > 1 or not self.acts(node, "output"):
            return set()
        struct, depends = self.structs[node], self.plan.flows[node].depends
        used = self.unit.members_used([struct.functions["output"].symbol])
        return {name for each in depends.values() for name in each if struct.members.get(name) in used}

    def call(self, node: Node, method: str, element: Size, /, *, fed: bool = True, **given: Any) -> Any:
        """Call a method of one element. Returns its result."""
        struct, code = self.structs[node], self.code
        function = struct.functions[method]
        if fed:
            self.feed(node, method, element)
        known = {"self": f"&{self.instance(node, element)}", "fault": "&c->status", "t": "t"} | given
        text = f"{function.symbol}({', '.join(known[each] for each in function.parameters)})"
        if self.unit.sites is not None:
            code.emit(f"traced_block = {self.plan.nodes.index(node)};")
        if isinstance(function.result, Fixed):
            code.emit(f"{text};")
            result = function.result.value
        else:
            assert isinstance(function.result, Type)
            result = code.declare(method, Number(text, function.result))
        if "fault" in function.parameters:
            self.fail_if("c->status", node, "")
        return result

    def call_all(self, node: Node, method: str, /, **given: Any) -> None:
        """Call a method of every element, if it does anything."""
        if self.acts(node, method):
            gate = self.while_on(node) if method in ("output", "record") else nullcontext()
            with gate, self.elements(node) as element:
                self.call(node, method, element, **given)

    def fail_if(self, test: str, node: Node | None, status: str) -> None:
        """Stop the controller if a test holds."""
        number = self.plan.nodes.index(node) if node else -1
        blame = f"{number} {names.comment(node.name)}" if node else "-1"
        code = self.unit.status(status) if status else "c->status"
        self.code.emit(f"if ({test}) return {self.unit.prefix}_stop(c, {code}, {blame});")

    def require_finite(self, array: Array, node: Node) -> None:
        """Stop the controller at NaN or infinity."""
        if array.type.is_real:
            with self.in_precision(array.type) as code, code.counting(array.shape) as index:
                test = code.library("isfinite", code.at(array, index)).code.removesuffix(" != 0")
                self.fail_if(f"!{test}", node, "NOT_FINITE")
