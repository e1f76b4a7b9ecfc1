"""`Machine`: the memory of one run, and the compiled code that advances it."""

import contextlib
import ctypes
import functools
import math
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from twinloop.errors import ModelError, SimulationError, TwinloopError
from twinloop.fields import Array
from twinloop.fingerprint import is_stock
from twinloop.graph import Node, Port
from twinloop.randomness import stream_key
from twinloop.solvers.backends.interpreter import BlockRaised, Interpreter
from twinloop.solvers.engine import control
from twinloop.solvers.engine.control import BUSY, INSIDE, LEAVING, SETTLING, STOPPED, WORD_OF, Control
from twinloop.solvers.engine.scheduler import Scheduler
from twinloop.solvers.ir import interrupts
from twinloop.solvers.runtime import diagnosis
from twinloop.solvers.runtime.buffer import Buffer
from twinloop.solvers.runtime.model import Model
from twinloop.solvers.schedule.program import Pacer, Variant

_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p, ctypes.c_int64, ctypes.c_double, ctypes.c_int64)
_FIRST_RING_ROWS = 64
_MOST_RING_BYTES = 2**32
_SECONDS_BETWEEN_RETURNS = 0.05
_MOST_STEPS_BETWEEN_RETURNS = 2**21
STRETCHES_IN_A_RUN = 250
_STEPS_BETWEEN_CHECKS = 200_000
# A caller's step takes microseconds, so what it touches of `Control` is reached directly.
_PHASE, _BUDGET, _TICK, _HORIZON, _STOP = (WORD_OF[name] for name in ("phase", "budget", "tick", "horizon", "stop"))
_LOG_FINAL, _FAILURE = WORD_OF["log_final"], WORD_OF["failure"]
_T, _WATCHED_UNTIL, _CUT = WORD_OF["t"], WORD_OF["watched_until"], WORD_OF["cut"]
_LONGEST_STEP, _LONGEST_STRETCH = WORD_OF["longest_step"], WORD_OF["longest_stretch"]


def stream_keys(port: Port, seed: int, members: Any) -> np.ndarray:
    """The keys of a `Random` field: a row for each member, and a column for each element."""
    paths = [f"{port}[{element}]" for element in range(port.size)] if port.shape else [str(port)]
    return np.array(
        [[stream_key(seed, member, path) for path in paths] for member in np.ravel(members).tolist()], np.uint64
    )


class Machine(Buffer):
    """Make one, write to `array(port)`, `start` it, set a horizon with `head_for`, and `advance` until it stops."""

    def __init__(self, model: Model, variant: Variant | None = Variant.RUNNING) -> None:
        """Without a `variant` nothing is linked, for code that will run elsewhere."""
        Buffer.__init__(self, model.layout, model.template)
        self.model = model
        self._raised: BaseException | None = None
        self._budget = 4 if model.calls_python else model.budget
        self._refilled = time.perf_counter()
        self._progress = (0.0, 0)
        self.first_tick = 0
        self.requested_ends: dict[str, int] = {}
        """The blocks that have asked to end the run, and at which tick."""
        self.entries = self._first_entries = self.link(variant) if variant else {}
        if model.calls_python:
            self._callback = _CALLBACK(self._call_back)
        self._attach_own()

    def rewind(self) -> None:
        """Make it as it was when it was new. Whatever points into its buffer stays valid."""
        self.bytes.data[:] = self.model.template.bytes.data
        self.stores.clear()
        self.stores.update(self.model.template.stores)
        self.requested_ends.clear()
        self.entries = self._first_entries
        self._raised, self._progress, self.first_tick = None, (0.0, 0), 0
        self._attach_own()

    def begin_at(self, start: Any) -> None:
        """Move a new machine to the time at which its run starts."""
        model, scheduler = self.model, Scheduler(self)
        if not (tick := model.ticks(start, "start")):
            return
        for node in model.plan.nodes:
            timing = node.block.timing
            if node.has("open") and is_stock(type(node.block)):
                raise ModelError(f"{node.name} is a device or another program, which starts at 0. Leave out start=.")
            if timing in model.plan.clocks and not timing.first_hit and tick % (timing.period * model.tick_rate):
                raise ModelError(
                    f"start is {tick / model.tick_rate:g} s, which is between two samples of {node.name}. "
                    f"Start at a multiple of its period, {float(timing.period):g} s."
                )
        self.first_tick = scheduler.tick = tick
        scheduler.t = tick / model.tick_rate
        scheduler.next_hit[:] = [max(first, tick + (first - tick) % period) for period, first in model.timings]
        self._progress = scheduler.t, 0
        for port in model.start_times:
            self.array(port)[...] += scheduler.t

    def _attach_own(self) -> None:
        if self.model.calls_python:
            Control(self).callback = ctypes.cast(self._callback, ctypes.c_void_p).value or 0
        for port in self.model.rings:
            for header in self.headers(port):
                self.attach(header, np.zeros((_FIRST_RING_ROWS, *port.node.shapes[port.name])))

    def link(self, variant: Variant) -> Mapping[str, Callable[..., Any]]:
        """The entries of one of the model's variants. Each takes `address` first."""
        if self.model.plan.compiled:
            return self.model.native(variant)
        return self.interpreter.entries(self.model.program.linkage(variant))

    def link_fallback(self) -> None:
        """Run with the integrator's fallback at hand."""
        self.entries = self.link(Variant.WITH_FALLBACK)

    def link_everything(self) -> None:
        """Compile now whatever the run might need later, for runs that cannot wait."""
        if self.layout.states:
            self.link(Variant.PROBING)
            if self.model.solver.implicit:
                self.link(Variant.WITH_FALLBACK)

    @functools.cached_property
    def interpreter(self) -> Interpreter:
        """Runs this machine's Python blocks, or with compiled=False all of it."""
        return Interpreter(self.bytes, self.stores, self.model.program.calls, self.model.program.stage_stride)

    @property
    def time(self) -> float:
        """The present, in seconds."""
        time: float = self._floats[_WATCHED_UNTIL if self._integers[_PHASE] == INSIDE else _T]
        return time

    @property
    def tick(self) -> int:
        """The last tick at or before the present."""
        tick: int = self._integers[_TICK]
        return tick

    @property
    def ticks_left(self) -> int:
        """How far away the horizon is."""
        left: int = self._integers[_HORIZON] - self._integers[_TICK]
        return left

    def pace(self, wait: Callable[[float], None]) -> None:
        """Have a paced model call `wait` before each hit."""
        (number,) = (call.number for call, _ in self.model.program.calls if call.interface.view.owner is Pacer)
        self.interpreter.replace(number, wait)

    def start(self, seed: int = 0, members: Any = 0) -> None:
        """Key the random streams for one member or one in each lane, then `prepare` and `start` every block."""
        for port in self.model.streams:
            self.array(port).flat[:] = stream_keys(port, seed, members)
        if stale := self.model.stale_words:
            self.call(self.entries["prepare"])
            for word in stale.values():
                self._integers[word] = 0
        if self.model.program.starts:
            self.call(self.entries["start"])

    def mark_stale(self, node: Node, stale: bool = True) -> None:
        """Say whether the next `prepare` entry recomputes a node's derived values."""
        if node in self.model.stale_words:
            self._integers[self.model.stale_words[node]] = stale

    def prepare(self, node: Node) -> None:
        """Recompute the derived values of one node."""
        if node in self.model.stale_words:
            self.mark_stale(node)
            self.call(self.entries["prepare"])
            self.mark_stale(node, False)
        self.apply_parameters(node)

    def apply_parameters(self, node: Node) -> None:
        """Let a block pass its parameters on to the objects that it has opened."""
        if self.model.program.openings and node.has("apply_parameters") and (opened := self.opened(node)):
            try:
                opened.apply_parameters()
            except SimulationError as error:
                raise SimulationError(f"Cannot tune {node.name} at t = {self.time:.9g} s: {error}") from error

    def opened(self, node: Node) -> Any:
        """The `self` of a block's `open`, on which its other methods of ordinary Python run. None if it has none."""
        calls = (call for owner, opens, _ in self.model.program.openings if owner is node for call in opens)
        return next((self.interpreter.method(call.number).__self__ for call in calls), None)  # type: ignore[attr-defined]

    def head_for(self, horizon: int) -> None:
        """Set the tick that no step goes past."""
        model = self.model
        self._integers[_HORIZON] = horizon
        length = (horizon - self.first_tick) / model.tick_rate
        self._floats[_LONGEST_STRETCH] = length / STRETCHES_IN_A_RUN
        if model.steps_in_a_run:
            self._floats[_LONGEST_STEP] = length / model.steps_in_a_run

    def advance(self, stop: int, log_final: bool = False) -> int:
        """Run until STOPPED at a tick, until a watch is CROSSED, or for a few hundredths of a second (BUSY)."""
        integers = self._integers
        integers[_STOP], integers[_LOG_FINAL] = stop, log_final
        if integers[_BUDGET] <= 0:
            integers[_BUDGET] = self._budget
            self._refilled = time.perf_counter()
        while True:
            try:  # As `call` does, but a process event is over in a few microseconds.
                status: int = self.entries["run"](self.address)
            except BlockRaised as raised:
                self._raise(raised)
            if interrupts.pending or integers[_FAILURE]:
                self._raise()
            if status < BUSY:
                return status
            if status == BUSY:
                self._review()
                return BUSY
            if status == control.CROWDED and self._take_requested_ends():
                return BUSY
            self._attend(status)

    def run_to(self, stop: int, on_pause: Callable[[], None], *, log_final: bool = False) -> None:
        """Advance all the way to a tick. `on_pause` must empty the log and the events."""
        while self.advance(stop, log_final=log_final) != STOPPED:
            on_pause()

    def end_step(self, on_pause: Callable[[], None]) -> None:
        """If it has paused inside a step, make the step end here."""
        integers = self._integers
        if integers[_PHASE] == INSIDE:
            integers[_CUT], tick = 1, integers[_TICK]
            while self.advance(tick) != STOPPED:
                on_pause()

    def reopen_instant(self, on_pause: Callable[[], None]) -> bool:
        """Before a change: end any step here, and have the outputs computed again. Whether they had been already."""
        self.end_step(on_pause)
        if computed := bool(self._integers[_PHASE] == LEAVING):
            self._integers[_PHASE] = SETTLING
        return computed

    def interrupt(self) -> None:
        """Have the compiled loop return at its next step."""
        self._integers[_BUDGET] = 0

    def finite_lanes(self) -> np.ndarray:
        """Which members have had only finite outputs, and have finite states."""
        engine = self.model.plan.integrator(self)
        finite: np.ndarray = engine.not_finite == 0
        if self.model.lanes > 1 and not np.isfinite(engine.x[0]).all():
            for port in self.layout.states:
                finite &= np.isfinite(self.array(port)).reshape(-1, port.size).all(axis=1)
        return finite

    def call(self, entry: Callable[..., Any], *arguments: Any) -> Any:
        """Call an entry, and raise if a block did."""
        try:
            result = entry(self.address, *arguments)
        except BlockRaised as raised:
            self._raise(raised)
        self._raise()
        return result

    def _raise(self, raised: BlockRaised | None = None) -> None:
        """Whatever ended the last call, if anything did."""
        if raised:
            raise diagnosis.block_raised(self, raised.number, raised.time, raised.__cause__) from raised.__cause__
        if interrupts.pending:
            interrupts.raise_pending()
        if number := self._integers[_FAILURE]:
            self._integers[_FAILURE] = 0
            cause = self._raised or self._integers[_FAILURE + 1]
            diagnosis.raise_failure(self, number - 1, self._floats[_FAILURE + 2], cause)

    def call_python(self, number: int) -> None:
        """Call a block's `open` or `close`."""
        try:
            self.interpreter.method(number)()
        except TwinloopError:
            raise
        except Exception as error:
            raise diagnosis.block_raised(self, number, self.time, error) from error

    def derivatives(self, t: float, x: Array) -> Array:
        """The rates of all states at `x`. It overwrites states and outputs, unless they are `preserved`."""
        entry, states, rates = self._probe
        states[:] = x
        self.call(entry, t)
        return rates.copy()

    def probe(self, hook: str, t: float) -> None:
        """Call a hook that is compiled for probing. It overwrites states and outputs, unless they are `preserved`."""
        self.call(self.link(Variant.PROBING)[hook], t)

    @contextlib.contextmanager
    def preserved(self) -> Iterator[None]:
        """Undoes whatever is written to the buffer meanwhile."""
        saved = self.bytes.copy()
        yield
        self.bytes[:] = saved

    def state_name(self, index: int) -> str:
        """The path of the state that an index of the state vector belongs to."""
        places = self.layout.places
        word = places[self.layout.states[0]].word + index
        return next(str(port) for port in reversed(self.layout.states) if places[port].word <= word)

    @functools.cached_property
    def _probe(self) -> tuple[Callable[..., Any], Array, Array]:
        engine = self.model.plan.integrator(self)
        return self.link(Variant.PROBING)["derivatives"], engine.x[0, : engine.states], engine.rate[: engine.states]

    def _call_back(self, address: int, number: int, t: float, node: int) -> float:
        if self._integers[_FAILURE]:
            return 1.0
        try:
            arguments = self.model.program.calls[number].call.interface.signature.arguments
            if len(arguments) == 2:
                return self.interpreter.method(number)(t, node) or 0.0
            method = self.interpreter.method(number, node)
            return float((method(t) if arguments else method()) or 0.0)
        except BaseException as error:  # It cannot pass through native code, so it is raised again afterwards.
            self._raised = error
            self._integers[_FAILURE], self._floats[_FAILURE + 2] = number + 1, t
            Control(self).not_finite[0] = math.nan
            self.interrupt()
            return 1.0

    def _attend(self, status: int) -> None:
        if status == control.CROWDED:
            self._grow_rings()
        elif status == control.ATTENTION:
            self.model.plan.integrator(self).attend(self)
        else:
            raise diagnosis.explain(self, status)

    def _take_requested_ends(self) -> bool:
        """Whether any block has newly set its `requested_end`."""
        found = False
        for _, node in self.model.program.crowders:
            if "requested_end" in node.fields and (end := self.array(Port(node, "requested_end"))).item() < math.inf:
                self.requested_ends[node.name] = round(end.item() * self.model.tick_rate)
                end[...], found = math.inf, True
        return found

    def _grow_rings(self) -> None:
        """Repeating a ring keeps each row at its index modulo the new length."""
        for number, node in self.model.program.crowders:
            if self.interpreter.method(number)():
                for header in (each for port in self.model.rings if port.node is node for each in self.headers(port)):
                    if self.stores[header].nbytes >= _MOST_RING_BYTES:
                        raise SimulationError(
                            f"The history of {node.name} exceeds 4 GB at t = {self.time:g} s. Shorten its delay."
                        )
                    self.attach(header, np.tile(self.stores[header], (2, 1)))

    def _review(self) -> None:
        """Size the next budget by how long this one took, and give up on a run that no longer gets anywhere."""
        elapsed = time.perf_counter() - self._refilled
        since, steps = self._progress
        self._progress = since, steps + self._budget
        wanted = int(self._budget * min(_SECONDS_BETWEEN_RETURNS / max(elapsed, 1e-9), 4.0))
        self._budget = self.model.budget = min(max(wanted, 1), _MOST_STEPS_BETWEEN_RETURNS)
        if self.layout.states and self._progress[1] >= _STEPS_BETWEEN_CHECKS:
            self.model.plan.integrator(self).check_progress(self, abs(self.time - since) / self._progress[1])
            self._progress = self.time, 0
