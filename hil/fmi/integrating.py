"""`ModelExchangeFmu`: the block whose equations and events are an FMU's, and whose solver is twinloop's."""

import dataclasses
import math
from collections.abc import Collection
from ctypes import c_double, c_int, c_size_t, c_void_p
from typing import Any, Self

import numpy as np

from twinloop.errors import SimulationError
from twinloop.fields import Array, Derived, Field, Memory, Option, Outputs, State, Table, Workspace
from twinloop.hil.fmi.instances import DISCARD, FIRST_VALUE, OF_INSTANCE, VALUES, WARNING, Imported, Integers
from twinloop.hil.ports import as_outputs, of_kind
from twinloop.solvers.ir.foreign import CFunction
from twinloop.ticks import reached

_FUNCTIONS = (
    *("ExitInitializationMode", "EnterEventMode", "EnterContinuousTimeMode", "NewDiscreteStates"),
    *("CompletedIntegratorStep", "SetTime", "SetContinuousStates", "GetContinuousStates", "GetDerivatives"),
    "GetEventIndicators",
)
_START, _ENTER_EVENT, _LEAVE_EVENT, _UPDATE, _COMPLETE, _SET_TIME = range(6)
_SET_STATES, _GET_STATES, _GET_RATES, _GET_INDICATORS = range(6, 10)
_IN_FMI_3 = {"NewDiscreteStates": "UpdateDiscreteStates", "GetDerivatives": "GetContinuousStateDerivatives"}
_AGAIN, _TERMINATES, _HAS_NEXT_EVENT, _NEXT_EVENT = 0, 1, 4, 6
"""Places in FMI 2's fmi2EventInfo, in 32-bit integers. FMI 3 is given pointers to the same places."""
_MAX_ITERATIONS = 1000
_JUST_BELOW_ZERO, _AN_INSTANT = -1e-300, 1e-9

_WITH_TIME = CFunction(c_int, c_void_p, c_double)
_WITH_VECTOR = CFunction(c_int, c_void_p, c_void_p, c_size_t)
_WITH_FLAGS = CFunction(c_int, c_void_p, c_int, c_void_p, c_void_p)
_UPDATE_2 = CFunction(c_int, c_void_p, c_void_p)
_UPDATE_3 = CFunction(c_int, c_void_p, *[c_void_p] * 6)


def _outputs(kind: str) -> Any:
    def ports(block: Any) -> dict[str, Field]:
        fields, follows = as_outputs(of_kind(block.output_list, kind), finite=True), block.layout["follows"]
        return {name: dataclasses.replace(field, follows=follows[name]) for name, field in fields.items()}

    return Outputs(ports, flat=True)


def _numbers(size: str, dtype: Any = float) -> Any:
    return Workspace(dtype=dtype, shape=lambda block: max(block.layout[size], 1))  # A field cannot be empty.


class ModelExchangeFmu(Imported):
    """Outputs are functions of the time, the states and the inputs. Each of the FMU's events is a reset.

    The first is at t = 0 and ends its initialisation, which so sees the first inputs. All that the block knows of the
    instance is workspace, since any method may have to bring that to its own time.
    """

    fmi_type = "ModelExchange"
    between_jumps = "smooth"  # Relations in an FMU change only at its events.
    can_be_probed = True

    real_outputs: Any = _outputs("f")
    integer_outputs: Any = _outputs("i")
    flag_outputs: Any = _outputs("b")
    fmi_state_count: Option[int] = Option(derive=lambda block: block.layout["states"])
    fmi_indicator_count: Option[int] = Option(derive=lambda block: block.layout["indicators"])
    fmi_discrete: Table[Integers] = Table(dtype=np.int64, derive=lambda block: block.layout["discrete"])
    """Whether each batch may only be set at an event."""
    fmi_events: int = Memory(0, doc="counts the events after the first")
    fmi_changes: int = Derived(doc="counts the changes to parameters")
    fmi_changes_at_start: int = Workspace()
    fmi_instance: int = Workspace()
    fmi_started: bool = Workspace()
    fmi_addresses: Integers = Workspace(dtype=np.int64, shape=lambda block: len(block.functions))
    fmi_calls: Integers = Workspace(dtype=np.int64, shape=len(_FUNCTIONS))
    fmi_scaling: Array = Workspace(shape=lambda block: (block.layout["values"], 2))
    fmi_aliases: Integers = Workspace(dtype=np.int64, shape=lambda block: (len(block.layout["aliases"]), 4))
    fmi_reals: Array = _numbers("values")
    fmi_integers: Integers = _numbers("values", np.int64)
    fmi_singles: Any = _numbers("values", np.float32)
    fmi_bytes: Any = Workspace(dtype=np.uint8, shape=lambda block: 8 * block.layout["values"])
    fmi_answers: Any = Workspace(dtype=np.int32, shape=8)
    # What the instance was last given. Giving it the same again would make most FMUs solve their equations again.
    fmi_time: float = Workspace()
    fmi_states: Array = _numbers("states")
    fmi_sent_reals: Array = _numbers("values")
    fmi_sent_integers: Integers = _numbers("values", np.int64)
    fmi_has_outputs: bool = Workspace()
    fmi_has_indicators: bool = Workspace()
    fmi_indicators: Array = _numbers("indicators")
    fmi_was_positive: Any = _numbers("indicators", bool)
    fmi_earliest: float = Workspace()
    """The time of the last event or completed step."""
    fmi_next_event: float = Workspace()
    fmi_wants_event: bool = Workspace()
    fmi_has_jumped: bool = Workspace()
    """Whether tuning has changed the FMU's states, which the block has yet to take."""
    requested_end: float = Workspace()
    fmi_ended: bool = Workspace()

    def check(self) -> None:
        super().check()
        if self.sampled:
            raise ValueError("model exchange is continuous, so it takes no period. To sample it, add a SampleHold.")

    def send_states(self) -> None:
        """Set the FMU's states, if it has any."""

    def take_states(self) -> None:
        """Take the states that an event has left in `fmi_states`."""

    def call(self, function: int) -> None:
        """Call a function that takes only the instance."""
        if OF_INSTANCE(self.fmi_calls[function], self.fmi_instance) > WARNING:
            raise SimulationError("the FMU failed to initialise, or at an event.")

    def exchange(self, function: int, values: Array, count: int) -> bool:
        """Set or get a vector. False if the FMU discards this point, so that the solver should try a nearer one."""
        status = _WITH_VECTOR(self.fmi_calls[function], self.fmi_instance, values, count) if count else 0
        if status > DISCARD:
            raise SimulationError("the FMU failed to evaluate its equations.")
        return bool(status < DISCARD)

    def set_time(self, t: float) -> None:
        """Bring the instance to a time, which rounding or a solver's nudge must not put before `fmi_earliest`."""
        if t != self.fmi_time:
            self.fmi_time, self.fmi_has_outputs, self.fmi_has_indicators = t, False, False
            if _WITH_TIME(self.fmi_calls[_SET_TIME], self.fmi_instance, max(t, self.fmi_earliest)) > WARNING:
                raise SimulationError("the FMU refused the time.")

    def send_inputs(self, at_event: bool) -> bool:
        """Set the batches that have changed. Returns whether one of them must wait for an event."""
        waits = False
        for batch in range(self.fmi_setters):
            first, changed = self.fmi_batches[batch, FIRST_VALUE], False
            values = range(first, first + self.fmi_batches[batch, VALUES])
            for index in values:
                changed |= self.fmi_reals[index] != self.fmi_sent_reals[index]
                changed |= self.fmi_integers[index] != self.fmi_sent_integers[index]
            if changed and self.fmi_discrete[batch] and not at_event:
                waits = True
            elif changed:
                self.send(batch)
                self.fmi_has_outputs = self.fmi_has_indicators = False
                for index in values:
                    self.fmi_sent_reals[index] = self.fmi_reals[index]
                    self.fmi_sent_integers[index] = self.fmi_integers[index]
        return waits

    def load(self, t: float) -> bool:
        """Give the instance the time, the states and the inputs. Returns whether an input must wait for an event."""
        self.gather_inputs(self.fmi_reals, self.fmi_integers)
        self.scale_inputs()
        if self.fmi_started:
            self.set_time(t)
            self.send_states()
        return self.send_inputs(not self.fmi_started)

    def output(self, t: float) -> None:
        self.load(t)
        if not self.fmi_has_outputs:
            self.fetch_outputs()
            self.fmi_has_outputs = True
        self.scatter_outputs(self.fmi_reals, self.fmi_integers, self.fmi_first_output)

    def read_indicators(self) -> None:
        """Fill `fmi_indicators`."""
        if not self.fmi_has_indicators:
            self.fmi_has_indicators = True
            if not self.exchange(_GET_INDICATORS, self.fmi_indicators, self.fmi_indicator_count):
                self.fmi_indicators[:] = math.nan

    def guard(self, t: float) -> float:
        """The least distance of an indicator from the other side of zero, unless an event is due anyway."""
        self.check_parameters()
        if self.fmi_ended:
            return 1.0
        if self.load(t) or self.fmi_wants_event or not self.fmi_started or reached(t, self.fmi_next_event):
            return -1.0
        self.read_indicators()
        margin = math.inf if self.fmi_indicator_count else 1.0
        for k in range(self.fmi_indicator_count):
            value = self.fmi_indicators[k]
            if value != value:
                return math.nan
            margin = min(margin, value + _JUST_BELOW_ZERO if self.fmi_was_positive[k] else -value)
        return margin

    def reset(self, t: float) -> None:
        if self.fmi_started:
            self.load(max(t, self.fmi_next_event) if reached(t, self.fmi_next_event) else t)
            self.complete_step()
            self.call(_ENTER_EVENT)
            self.send_inputs(True)
            self.fmi_events += 1
        else:
            self.call(_START)
        self.handle_event()
        self.take_states()

    def handle_event(self) -> None:
        """Update the FMU's discrete states until they settle, and return to continuous time."""
        answers, address, instance = self.fmi_answers, self.fmi_calls[_UPDATE], self.fmi_instance
        self.fmi_started, self.fmi_earliest = True, self.fmi_time
        for _ in range(_MAX_ITERATIONS):
            answers[:] = 0
            if self.fmi_version == 2:
                status = _UPDATE_2(address, instance, answers)
            else:
                status = _UPDATE_3(
                    address,
                    instance,
                    answers,
                    answers[1:],
                    answers[2:],
                    answers[3:],
                    answers[4:],
                    answers[_NEXT_EVENT:],
                )
            if status > WARNING:
                raise SimulationError("the FMU failed at an event.")
            if answers[_TERMINATES] or not answers[_AGAIN]:
                break
        else:
            raise SimulationError("the FMU's event does not settle.")
        self.fmi_next_event = answers.view(np.float64)[_NEXT_EVENT // 2] if answers[_HAS_NEXT_EVENT] else math.inf
        if self.fmi_next_event <= self.fmi_time:  # Some FMUs go on naming the one that has passed.
            self.fmi_next_event = math.inf
        if answers[_TERMINATES]:
            self.end()
        self.call(_LEAVE_EVENT)
        self.fmi_wants_event = self.fmi_has_outputs = self.fmi_has_indicators = False
        self.exchange(_GET_STATES, self.fmi_states, self.fmi_state_count)
        self.read_indicators()
        for k in range(self.fmi_indicator_count):
            self.fmi_was_positive[k] = self.fmi_indicators[k] > 0.0

    def complete_step(self) -> None:
        """Tell the FMU that no time before its present one will be asked for again."""
        answers = self.fmi_answers
        answers[:] = 0
        if _WITH_FLAGS(self.fmi_calls[_COMPLETE], self.fmi_instance, 0, answers, answers[_TERMINATES:]) > WARNING:
            raise SimulationError("the FMU refused a step.")
        self.fmi_earliest = max(self.fmi_earliest, self.fmi_time)
        self.fmi_wants_event |= answers[_AGAIN] != 0
        if answers[_TERMINATES]:
            self.end()

    def end(self) -> None:
        """Ask for the run to end."""
        self.fmi_ended, self.requested_end = True, self.fmi_time

    def next_jump(self, t: float) -> float:
        """The engine asks once for each step, from the end of the last, so this is where that is completed."""
        self.load(t)
        if t > self.fmi_earliest and not self.fmi_ended:
            self.complete_step()
        return t + _AN_INSTANT if self.fmi_ended else self.fmi_next_event

    def crowded(self) -> bool:
        return self.requested_end < math.inf  # This is how compiled code gets the machine's attention.

    # The rest is ordinary Python.

    def open(self) -> None:
        super().open()
        self.fmi_sent_reals[:] = math.nan
        self.fmi_time = self.fmi_earliest = 0.0
        self.fmi_next_event = self.requested_end = math.inf
        self.fmi_has_outputs = self.fmi_wants_event = self.fmi_has_jumped = self.fmi_ended = False

    def suspend(self) -> bytes | None:
        """The FMU's own state. Without that, it must have had no event that a new instance would not know of."""
        if (saved := self._saved_state()) is None and self.fmi_events:
            raise ValueError("this FMU cannot save its state, and has had an event. Take the snapshot before that.")
        return saved

    def resume(self, saved: bytes | None = None) -> None:
        """Bring the new instance to where the snapshot's was."""
        time, states, outputs = self.fmi_time, self.fmi_states.copy(), self.fmi_reals[self.fmi_first_output :].copy()
        was_started = self._is_initialised
        self._link()
        if not was_started:
            self.call(_START)
            self.handle_event()
        self.fmi_started, self.fmi_time, self.fmi_states[:] = True, math.nan, states
        if saved is not None:
            self._restore_state(saved)
        self.set_time(time)
        self.exchange(_SET_STATES, self.fmi_states, self.fmi_state_count)
        if saved is None:
            self.call(_ENTER_EVENT)
            for batch in range(self.fmi_setters):
                self.send(batch)
            self.handle_event()
        self.fetch_outputs()
        if not np.allclose(self.fmi_reals[self.fmi_first_output :], outputs, rtol=1e-9, atol=1e-300):
            raise ValueError("the FMU gave other outputs at the same states, so it is another one, or hides a state.")

    def _link(self) -> None:
        super()._link()
        names = [_IN_FMI_3.get(name, name) for name in _FUNCTIONS] if self.fmi_version == 3 else _FUNCTIONS
        self.fmi_calls[:] = list(map(self._address, names))
        self._is_initialised = False

    def _tune(self, names: Collection[str]) -> None:
        self.fmi_has_outputs = False
        if not self.fmi_started:
            super()._tune(names)
            return
        states = self.fmi_states.copy()
        self.call(_ENTER_EVENT)
        try:
            super()._tune(names)
        finally:
            self.handle_event()
        self.fmi_events += 1
        self.fmi_wants_event = self.fmi_has_jumped = not np.array_equal(states, self.fmi_states)


class DynamicFmu(ModelExchangeFmu):
    """One that has continuous states. They are NaN until it has initialised them, unless they were given."""

    states: Array = State(math.nan, shape=lambda block: block.layout["states"])

    def send_states(self) -> None:
        changed = False
        for k in range(0 if self.fmi_has_jumped else len(self.states)):
            changed |= self.fmi_states[k] != self.states[k]
            self.fmi_states[k] = self.states[k]
        if changed:
            self.fmi_has_outputs = self.fmi_has_indicators = False
            self.exchange(_SET_STATES, self.fmi_states, len(self.states))

    def take_states(self) -> None:
        self.fmi_has_jumped = False
        for k in range(len(self.states)):
            self.states[k] = self.fmi_states[k]

    def derivative(self, t: float, rate: Self) -> None:
        self.load(t)
        if not self.exchange(_GET_RATES, rate.states, len(self.states)):
            rate.states[:] = math.nan

    def open(self) -> None:
        super().open()
        if not np.isnan(self.states).all():
            self.call(_START)
            self.handle_event()
            self._is_initialised = True
