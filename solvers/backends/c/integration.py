"""What continuous blocks do between two ticks: classical Runge–Kutta, then their records, as in a simulation."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from twinloop.fields import Kind
from twinloop.graph import Node, Port
from twinloop.solvers.backends.c.values import Array, Number, Size
from twinloop.solvers.backends.c.wiring import Wiring
from twinloop.solvers.engine.monitors import NODES
from twinloop.solvers.ir.graphs import reachable
from twinloop.ticks import slack

_MOST_SUBSTEPS = 1000


def stage_time(t: float, end: float, latest: float, share: float) -> float:
    """A time within a step, on this side of a jump that ends it."""
    return min(end if share == 1.0 else t + (end - t) * share, latest)


def substep_end(t: float, arrival: float, jump: float, longest: float) -> tuple[float, float]:
    """Where a step ends, given the next jump and the longest step allowed, and the latest time that blocks may see."""
    end, latest = arrival, math.inf
    if jump - slack(jump) / 2 <= arrival:
        end = jump if jump + slack(jump) / 2 < arrival else arrival
        latest = end - 2.0 * slack(end)
    return min(t + max(longest, slack(t)), end) if t + longest + slack(t) < end else end, latest


def interpolated(start: float, h: float, k1: float, k2: float, k3: float, k4: float, share: float) -> float:
    """A state within a step, from the rates at the four stages."""
    first, middle, last = h * k1, h * (k2 + k3), h * k4
    bend = middle - 1.5 * first - 0.5 * last + share * (first - middle + last) * (2 / 3)
    return start + share * (first + share * bend)


class Integration(Wiring):
    """Inputs are held from one tick to the next. A step ends early at a jump that a block announces."""

    def outputs_between_ticks(self, nodes: Any, t: str) -> None:
        """Evaluate the outputs of some nodes."""
        for node in self.plan.sequence:
            if isinstance(node, Node) and node in nodes:
                self.call_all(node, "output", t=t)

    @property
    def stateful(self) -> list[Node]:
        """The nodes with continuous states."""
        return [node for node in self.plan.nodes if node.names(Kind.STATE)]

    @property
    def recorders(self) -> tuple[list[Node], list[Node]]:
        """The continuous nodes whose record needs just the tick, and those that need five nodes of each step."""
        found = [node for node in self.acting("record") if not node.block.sampled]
        simple = [
            node
            for node in found
            if not {"t", "node"} & set(self.structs[node].functions["record"].parameters) and not self._changes(node)
        ]
        return simple, [node for node in found if node not in simple]

    def _changes(self, node: Node) -> bool:
        """Whether a node's ports may change between ticks."""

        def sources(each: Node) -> list[Port]:
            return [] if self.plan.is_held(each) else list(each.sources.values())

        upstream = reachable([node], lambda each: [port.node for port in sources(each)])
        return any(
            each.names(Kind.STATE) or self.plan.flows[each].uses_time
            for each in upstream
            if not self.plan.is_held(each)
        ) or any(port.field.kind is Kind.STATE for each in upstream for port in sources(each))

    @property
    def is_cut(self) -> bool:
        """Whether blocks may split a tick into several steps."""
        return bool((self.stateful or self.recorders[1]) and (self.acting("next_jump") or self.acting("max_step")))

    def write_flow(self, step: float, arrival: Callable[[], Any] | None, settle: Callable[[], None]) -> None:
        """Advance from t to the next tick, whose time `arrival` gives if any block reads the time."""
        code, (simple, recorders) = self.code, self.recorders
        for node in simple:
            self.call_all(node, "record")
        if not self.stateful and not recorders:
            return
        with self.in_precision(self.time_type):
            t, end = Number("t", self.time_type), code.declare("arrival", arrival()) if arrival else None
        if not self.is_cut:
            self._write_substep(step, t if arrival else None, end, math.inf)
            return
        substep = self.unit.local("substep")
        with code.braces(f"for (int32_t {substep} = 0; ; {substep}++)"):
            with self.in_precision(self.time_type):
                limits = code.call(substep_end, t, end, self._least("next_jump"), self._least("max_step"))
                length = code.declare("h", code.apply("-", limits[0], t))
            self._write_substep(length, t, *limits)
            with self.in_precision(self.time_type):
                code.emit(f"if ({code.apply('>=', limits[0], end).code}) break;")
            self.fail_if(f"{substep} == {_MOST_SUBSTEPS}", None, "RESET_LOOP")
            code.emit(f"t = {limits[0].code};")
            settle()

    def _least(self, method: str) -> Any:
        code, least = self.code, Number(self.unit.local(method), self.time_type)
        code.emit(f"{least.type.c} {least.code} = {code.code(math.inf)};")
        for node in self.acting(method):
            with self.while_on(node), self.elements(node) as element:
                value = code.cast(self.call(node, method, element), self.time_type)
                test = code.apply("<", value, least)
                test = (
                    code.logical("&&", test, code.apply(">", value, Number("t", least.type)))
                    if method == "next_jump"
                    else test
                )
                code.emit(f"if ({test.code}) {least.code} = {value.code};")
        return least

    def _write_substep(self, h: Any, t: Number | None, end: Any, latest: Any) -> None:
        code = self.code
        self._stages = {node: self.unit.local(f"{self.members[node]}_stages") for node in self.stateful}

        def time_at(share: Callable[[], Any], latest: Any = latest) -> str:
            with self.in_precision(self.time_type):
                return code.declare("now", code.call(stage_time, t, end, latest, share())).code if t else ""

        if self.stateful:
            code.emit("/* Runge-Kutta. Rows 0 to 3 hold the rates at the stages, and row 4 the states at the start. */")
            for node, variable in self._stages.items():
                code.emit(f"{self.structs[node].rates_name} {variable}[{5 * math.prod(node.width)}];")
            self._each_state(lambda x, k: x, into=4)
            with code.counting([4], "stage") as (stage,):
                now = time_at(
                    lambda: code.select(
                        code.apply("==", stage, 0), 0.0, code.select(code.apply("<", stage, 3), 0.5, 1.0)
                    )
                )
                self.outputs_between_ticks(self.plan.needed_by_rates, now)
                for node in self.stateful:
                    with self.elements(node) as element:
                        rates = self._stage(node, element, stage)
                        code.emit(f"{rates} = ({self.structs[node].rates_name}){{0}};")
                        if self.acts(node, "derivative"):
                            with self.while_on(node):
                                self.call(node, "derivative", element, t=now, rates=f"&{rates}")
                self._each_state(lambda x, k: code.apply("+", k(4), code.apply("*", self._reach(h, stage), k(stage))))
        if recorders := self.recorders[1]:
            with code.counting([NODES], "node") as (number,):
                self._each_state(
                    lambda x, k: code.call(
                        interpolated, k(4), code.cast(h, code.real), *map(k, range(4)), code.apply("/", number, 4)
                    )
                )
                now = time_at(lambda: code.apply("/", number, 4))
                self.outputs_between_ticks([node for node in self.plan.nodes if not self.plan.is_held(node)], now)
                now = time_at(lambda: code.apply("/", number, 4), math.inf) if self.is_cut else now
                for node in recorders:
                    self.call_all(node, "record", t=now, node=code.code(number))
        self._each_state(lambda x, k: self._combined(h, k))
        for node in self.stateful:
            with self.elements(node) as element:
                for name in node.names(Kind.STATE):
                    self.require_finite(self.field(node, name, element), node)

    def _reach(self, h: Any, stage: Size) -> Any:
        h = h if isinstance(h, float) else self.code.cast(h, self.code.real)
        return self.code.select(self.code.apply("<", stage, 2), self.code.apply("/", h, 2), h)

    def _combined(self, h: Any, k: Callable[[Size], Any]) -> Any:
        apply = self.code.apply
        total = apply("+", apply("+", k(0), apply("*", 2, apply("+", k(1), k(2)))), k(3))
        return apply(
            "+",
            k(4),
            apply("*", apply("/", h if isinstance(h, float) else self.code.cast(h, self.code.real), 6), total),
        )

    def _stage(self, node: Node, element: Size, row: Size) -> str:
        return f"{self._stages[node]}[{self.code.code(self.code.apply('+', self.code.apply('*', element, 5), row))}]"

    def _each_state(self, value: Callable[[Any, Callable[[Size], Any]], Any], into: int | None = None) -> None:
        """Set each state, or its entry in a row, from itself and its rows."""
        for node, name, element in self._states():
            struct = self.structs[node]
            with self.in_precision(struct.real) as code, code.counting([math.prod(node.shapes[name])], "j") as index:

                def entry(array: Array) -> Any:
                    return code.at(code.reshape(array, -1), index)

                def in_row(row: Size) -> Any:
                    return entry(struct.field(name, f"{self._stage(node, element, row)}."))  # noqa: B023

                state = entry(self.field(node, name, element))
                code.assign_code((state if into is None else in_row(into)).code, code.code(value(state, in_row)))

    def _states(self) -> Iterator[tuple[Node, str, Size]]:
        for node in self.stateful:
            with self.elements(node) as element:
                yield from ((node, name, element) for name in node.names(Kind.STATE))
