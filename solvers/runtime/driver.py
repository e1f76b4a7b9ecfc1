"""`Driver`: what happens between calls into compiled code. It serves processes, reports, and heeds Ctrl-C."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from twinloop.solvers.engine.control import BUSY, STOPPED
from twinloop.solvers.ir import interrupts
from twinloop.solvers.runtime.machine import Machine
from twinloop.solvers.runtime.run_builder import RunBuilder
from twinloop.solvers.runtime.signal_access import SignalAccess

if TYPE_CHECKING:
    from twinloop.solvers.runtime.processes import Environment

_SECONDS_BETWEEN_REPORTS = 0.1
# The writer holds the GIL for a millisecond or two, which a paced run should feel in well under 1% of its steps.
_SECONDS_BETWEEN_FLUSHES = 0.5


class Driver:
    """For one run of a machine that has started."""

    def __init__(
        self, machine: Machine, access: SignalAccess, builder: RunBuilder, progress: Callable[[float], None] | None
    ) -> None:
        self._machine, self._access, self._builder, self._progress = machine, access, builder, progress
        self.processes: Environment | None = None
        self._interrupted = False
        self._reported = self._flushed = time.perf_counter()

    def drive(self, horizon: int, closing: bool, briefly: bool = False) -> bool:
        """Whether the horizon was reached; `briefly` gives up as soon as the run proves to be a long one."""
        machine, access, processes = self._machine, self._access, self.processes
        waiting = processes.next_tick() if processes else math.inf
        while True:
            if machine.requested_ends and (end := min(machine.requested_ends.values())) <= horizon:
                horizon, closing = end, True
                machine.head_for(horizon)
            last = waiting > horizon and not (processes and processes.is_watching() and machine.tick < horizon)
            access.running = True
            status = machine.advance(horizon if waiting > horizon else int(waiting), closing and last)
            access.running = access.unsettled = False
            if status == BUSY or self._interrupted:
                self._report()
                if briefly:
                    return False
            elif last and status == STOPPED and machine.tick >= horizon:
                return True
            elif processes:
                waiting = processes.serve(machine.tick)
                if processes.stopped:
                    machine.end_step(self._builder.collect)
                    horizon, closing, processes, waiting = machine.tick, True, None, math.inf
                    machine.head_for(horizon)

    @contextlib.contextmanager
    def deferring_interrupts(self) -> Iterator[None]:
        """Let the first Ctrl-C take effect between calls into compiled code, where no rows can be lost."""
        if (
            threading.current_thread() is not threading.main_thread()
            or signal.getsignal(signal.SIGINT) is not signal.default_int_handler
        ):
            yield
            return

        def defer(number: int, frame: Any) -> None:
            if self._interrupted or interrupts.is_polling(frame):
                raise KeyboardInterrupt
            self._interrupted = True
            self._machine.interrupt()

        signal.signal(signal.SIGINT, defer)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    def _report(self) -> None:
        self._builder.collect()
        if self._interrupted:
            raise KeyboardInterrupt
        now = time.perf_counter()
        if now >= self._flushed + _SECONDS_BETWEEN_FLUSHES:
            self._flushed = now
            self._builder.flush()
        if self._progress and now >= self._reported + _SECONDS_BETWEEN_REPORTS:
            self._reported = now
            self._progress(self._machine.time)
