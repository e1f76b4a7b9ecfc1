"""The block that runs a chart."""

import copy
import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from twinloop.block import Block, changed
from twinloop.blocks.general.charts.chart import (
    ACTIONS,
    AFTER_ACTIONS,
    AFTER_EXIT,
    CONDITION,
    END,
    ENTERS_ALONE,
    ENTRY,
    EXIT,
    HISTORY,
    NUMBER,
    PARENT,
    SHORTFALL,
    SOURCE,
    TARGET,
    Chart,
    Tables,
    chart_of,
)
from twinloop.blocks.general.charts.operations import ELAPSED, FIRST_VARIABLE, PRESENT, TIME, operate
from twinloop.fields import (
    Array,
    EventName,
    Field,
    Input,
    Inputs,
    Memory,
    Option,
    Output,
    Outputs,
    Param,
    Shape,
    Table,
    Workspace,
    added,
    from_start,
)
from twinloop.ticks import slack

# The engine takes a guard that a reset leaves at the same value to be settled. So each transition rescales this one.
_RESCALED = 1.2599210498948732


def _chart(block: Any) -> Chart:
    return chart_of(block.states, block.transitions, block.variables)


def _tables(block: Any) -> Tables:
    return _chart(block).tables(*getattr(block, "_wired_units", ()))


def _inputs(block: "StateMachine") -> dict[str, Field]:
    chart = _chart(block)
    return {name: Input(unit, doc=f"read in {chart.readers[name]!r}") for name, unit in chart.inputs.items()}


def _outputs(block: "StateMachine") -> dict[str, Field]:
    return {name: Output(first.text) for name, first in _chart(block).variables.items()}


def _first_values(block: "StateMachine") -> Array:
    return np.array([first.number for first in _chart(block).variables.values()] or [0.0])


def _integers(derive: Any) -> Any:
    return added(Table(None, dtype=np.int64, derive=derive))


def _each_state(block: Any) -> int:
    return len(_chart(block).states)


class StateMachine(Block):
    """`state` is the index of the present innermost state, and y is that state's entry in `values`.

    A state reads like "on.heat: entry power = 40 W; exit cycles += 1", where `heat` is nested in `on`. The first at
    each level is entered unless the outer one has `history`. A transition reads like
    "done: heat -> hold: abs(T - ref) < 2 K and elapsed >= 2 s do power = 5 W". `variables` are outputs too, and any
    other name is an input. `*` is any other state. The first transition that holds is taken, at the located instant.
    """

    # Its ports take their names from the chart, so its own fields and methods keep to names that no signal has.
    between_jumps = "constant"
    states: Option[tuple[str, ...]] = Option()
    transitions: Option[tuple[str, ...]] = Option()
    variables: Option[tuple[str, ...]] = added(
        Option((), doc="each with its first value and unit, as in 'power = 0 W'")
    )
    values: Param[Array] = Param(0.0, "{unit}", shape=lambda x: len(_chart(x).innermost), doc="y in each state")
    unit: Option[str] = Option("", doc="unit of y; left out, that of a quantity or of the port it feeds")
    has_variables: Option[bool] = added(Option(False, derive=lambda block: bool(block.variables)))
    route_table: Table[Any] = Table(None, dtype=np.int64, derive=lambda x: _tables(x).transitions, stored_as="clauses")
    state_table: Table[Any] = _integers(lambda block: _tables(block).states)
    innermost_rows: Table[Any] = _integers(lambda block: _chart(block).innermost)
    instructions: Table[Any] = _integers(lambda block: _tables(block).code)
    literals: Table[Array] = added(Table(None, finite=False, derive=lambda block: _tables(block).numbers))
    first_values: Table[Array] = added(Table(None, derive=_first_values))
    taken: tuple[float, ...] = Inputs(_inputs)
    state: int = Output("1")
    y: float = Output("{unit}")
    variable_ports: tuple[Array, ...] = Outputs(_outputs, flat=True)
    present: int = Memory(0, bounds=lambda block: (0, len(_chart(block).innermost) - 1))
    entered: float = from_start(Memory(0.0, "s", doc="when the innermost state was entered"))
    entry_times: Array = from_start(
        Memory(0.0, "s", shape=_each_state, optional=True, doc="the same for the outer ones")
    )
    last_substates: Any = Memory(
        0, dtype=np.int64, shape=_each_state, optional=True, doc="the substate that each last left"
    )
    variable_values: Array = Memory(0.0, shape=lambda x: len(x.first_values), optional=True, doc="the variables")
    is_entering: bool = Memory(False, optional=True, doc="whether the first entry actions are still to run")
    is_rescaled: bool = Memory(False, optional=True)
    last_transition: float = EventName(lambda block: _chart(block).event_names)
    work_cells: Array = added(Workspace(shape=lambda block: _tables(block).cells))

    @property
    def state_names(self) -> tuple[str, ...]:
        """The path of each value of `state`."""
        chart = _chart(self)
        return tuple(chart.states[row].path for row in chart.innermost)

    def _placed(self, owner: str, units: Mapping[str, str], shapes: Mapping[str, Shape]) -> Self:
        other = copy.copy(self)
        vars(other)["_wired_units"] = tuple(units[name] for name in _chart(self).inputs)
        return changed(other, {}, owner)

    def _drawing(self) -> str:
        from twinloop.blocks.general.charts.drawing import drawn

        return drawn(_chart(self))

    def start(self) -> None:
        self.is_entering = self.has_variables
        for k in range(len(self.variable_values)):
            self.variable_values[k] = self.first_values[k]

    def _read(self, operand: int) -> float:
        """A cell, or a number."""
        return float(self.work_cells[operand] if operand >= 0 else self.literals[-1 - operand])

    def _run(self, first: int, stop: int) -> None:
        """Carry out some instructions."""
        for k in range(first, stop):
            self.work_cells[self.instructions[k, 1]] = operate(
                self.instructions[k, 0], self._read(self.instructions[k, 2]), self._read(self.instructions[k, 3])
            )

    def _holds(self, outer: int, inner: int) -> bool:
        """Whether a state is another, or has it within."""
        return bool(outer <= inner < self.state_table[outer, END])

    def _towards(self, outer: int, inner: int) -> int:
        """The substate of one state that holds another."""
        while self.state_table[inner, PARENT] != outer:
            inner = self.state_table[inner, PARENT]
        return inner

    def _recall(self) -> None:
        """Fill the cells from the memory."""
        self.work_cells[ELAPSED], self.work_cells[PRESENT] = 0.0, self.innermost_rows[self.present]
        for k in range(len(self.variable_values)):
            self.work_cells[FIRST_VARIABLE + k] = self.variable_values[k]

    def _enter_first(self) -> None:
        """Run the entry actions of the state that the chart starts in."""
        row, innermost = 0, self.innermost_rows[self.present]
        while row != innermost:
            row = self._towards(row, innermost)
            self._run(self.state_table[row, ENTRY], self.state_table[row, EXIT])

    def output(self, t: float) -> None:
        self.state, self.y = self.present, self.values[self.present]
        if self.has_variables:
            self._recall()
            if self.is_entering and self.state_table[self.innermost_rows[self.present], ENTERS_ALONE]:
                self._enter_first()  # So that no other block sees a wrong first value.
            for k in range(len(self.variable_ports)):
                self.variable_ports[k][0] = self.work_cells[FIRST_VARIABLE + k]

    def _time_in(self, t: float, row: int) -> float:
        """How long a state has been active. For `*`, that is the innermost one."""
        return float(
            t - (self.entered if row == 0 or self.state_table[row, NUMBER] >= 0 else self.entry_times[row]) + slack(t)
        )

    def scan(self, t: float) -> tuple[float, int]:
        """How far the nearest transition is from holding, and the first that does hold."""
        self._recall()
        self.work_cells[TIME] = t + slack(t)
        inputs = (0.0, *self.taken)
        for k in range(1, len(inputs)):
            self.work_cells[FIRST_VARIABLE + len(self.variable_values) * self.has_variables + k - 1] = inputs[k]
        if self.is_entering:
            return -1.0, -1
        nearest, innermost = math.inf, self.innermost_rows[self.present]
        for k in range(len(self.route_table)):
            source, target = self.route_table[k, SOURCE], self.route_table[k, TARGET]
            has_arrived = source != target and self._holds(source, target) and self._holds(target, innermost)
            if self._holds(source, innermost) and not has_arrived:
                self.work_cells[ELAPSED] = self._time_in(t, source)
                self._run(self.route_table[k, CONDITION], self.route_table[k, ACTIONS])
                shortfall = self._read(self.route_table[k, SHORTFALL])
                if not shortfall >= 0.0:
                    return shortfall, k
                nearest = min(nearest, shortfall)
        return nearest, -1

    def guard(self, t: float) -> float:
        return self.scan(t)[0] * (_RESCALED if self.is_rescaled else 1.0)

    def reset(self, t: float) -> None:
        taken = self.scan(t)[1]
        if self.is_entering:
            self._enter_first()
        elif taken >= 0:
            self._take(t, taken)
        self.last_transition, self.is_entering, self.is_rescaled = taken, False, not self.is_rescaled
        if self.has_variables:
            for k in range(len(self.variable_values)):
                self.variable_values[k] = self.work_cells[FIRST_VARIABLE + k]

    def _take(self, t: float, transition: int) -> None:
        """Exit outwards to the state that holds both ends, run the transition's actions, and enter inwards."""
        source, target = self.route_table[transition, SOURCE], self.route_table[transition, TARGET]
        row, elapsed = self.innermost_rows[self.present], self._time_in(t, source)
        while row == self.innermost_rows[self.present] or self._holds(target, row) or not self._holds(row, target):
            self.work_cells[ELAPSED] = self._time_in(t, row)
            self._run(self.state_table[row, EXIT], self.state_table[row, AFTER_EXIT])
            self.last_substates[self.state_table[row, PARENT]] = row
            row = self.state_table[row, PARENT]
        self.work_cells[ELAPSED] = elapsed
        self._run(self.route_table[transition, ACTIONS], self.route_table[transition, AFTER_ACTIONS])
        self.work_cells[ELAPSED], is_deep = 0.0, False
        while self.state_table[row, NUMBER] < 0:
            if self._holds(target, row):
                is_deep = is_deep or self.state_table[row, HISTORY] == 2
                row = (
                    self.last_substates[row]
                    if (is_deep or self.state_table[row, HISTORY] == 1) and self.last_substates[row]
                    else row + 1
                )
            else:
                row = self._towards(row, target)
            self.entry_times[row], self.work_cells[PRESENT] = t, row
            self._run(self.state_table[row, ENTRY], self.state_table[row, EXIT])
        self.present, self.entered = self.state_table[row, NUMBER], t
