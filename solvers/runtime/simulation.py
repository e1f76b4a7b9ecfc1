"""`simulate`, and `Simulation` for callers who step a run themselves."""

import contextlib
import os
import time
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from twinloop.block import Block
from twinloop.clock import Clock
from twinloop.errors import FileError, Interrupted, ModelError, SimulationError
from twinloop.fields import Kind
from twinloop.graph import Node, Port
from twinloop.results.run import Run
from twinloop.scenario import Scenario
from twinloop.solvers.engine.solvers import Solver
from twinloop.solvers.runtime.driver import Driver
from twinloop.solvers.runtime.machine import Machine
from twinloop.solvers.runtime.model import Model, model_of
from twinloop.solvers.runtime.overrides import checked, overridden
from twinloop.solvers.runtime.recorder import channels_of
from twinloop.solvers.runtime.run_builder import RunBuilder, announced
from twinloop.solvers.runtime.signal_access import SignalAccess

if TYPE_CHECKING:
    from twinloop.solvers.runtime.snapshots import Snapshot


def simulate(
    scenario: Scenario,
    until: Any,
    *,
    start: Any = 0.0,
    solver: Solver | None = None,
    params: Mapping[str, Any] | None = None,
    initial: Mapping[str, Any] | None = None,
    log: Collection[str] | None = None,
    log_period: Any = None,
    log_times: Any = None,
    seed: int = 0,
    member: int = 0,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    compiled: bool = True,
    clock: Clock | None = None,
    progress: Callable[[float], None] | None = None,
) -> Run:
    """Run a scenario from `start` to `until` seconds. docs/simulating.md explains the options.

    If it ends early, the SimulationError or Interrupted that it raises holds the rows so far in `run`.
    """
    if until is None:
        raise ModelError("Say how long to run, such as until=10.0.")
    simulation = Simulation(
        scenario,
        inputs=(),
        start=start,
        until=until,
        solver=solver,
        params=params,
        initial=initial,
        log=log,
        log_period=log_period,
        log_times=log_times,
        seed=seed,
        member=member,
        out=out,
        overwrite=overwrite,
        compiled=compiled,
        clock=clock,
        progress=progress,
    )
    simulation._keeps_replay_log = False  # Nobody can ask it for a snapshot.
    return announced(simulation.finish(until))


class _Origin(NamedTuple):
    """How a run starts, where that is not as its model says."""

    start: Any
    blocks: Mapping[Node, Block]
    initial: dict[Port, Any]
    seed: int
    member: int


def _check_seed(seed: Any, member: Any) -> None:
    if not (hasattr(seed, "__index__") and hasattr(member, "__index__")):
        raise ModelError(f"seed and member must be whole numbers, not {seed!r} and {member!r}.")


def _initial_values(model: Model, initial: Mapping[str, Any] | None) -> dict[Port, Any]:
    if initial and not hasattr(initial, "items"):
        raise ModelError(f"Give initial values by path, such as {{'plant.x': 1.0}}, not {initial!r:.60}.")
    starts = {}
    for path, value in (initial or {}).items():
        port = model.graph.find_part(path, (Kind.STATE, Kind.MEMORY), "set the initial value of")
        starts[port] = checked(port, value)
    return starts


class Simulation:
    """A run that the caller advances. `simulation[path]` reads any field, and assigning to it sets one.

    `inputs` are the ports to be set from outside; by default, those that the scenario exposes.
    Give `until` for a run that will last more than 146 years, so that it counts longer ticks.
    """

    def __init__(
        self,
        scenario: Scenario,
        *,
        inputs: Collection[str] | None = None,
        start: Any = 0.0,
        until: Any = None,
        solver: Solver | None = None,
        params: Mapping[str, Any] | None = None,
        initial: Mapping[str, Any] | None = None,
        log: Collection[str] | None = None,
        log_period: Any = None,
        log_times: Any = None,
        seed: int = 0,
        member: int = 0,
        out: str | os.PathLike[str] | None = None,
        overwrite: bool = False,
        compiled: bool = True,
        clock: Clock | None = None,
        progress: Callable[[float], None] | None = None,
    ) -> None:
        if inputs is None:
            exposed = getattr(scenario, "exposed", {})
            inputs = [name for name, (kind, _) in exposed.items() if kind is Kind.INPUT and "." not in name]
        inputs = [inputs] if isinstance(inputs, str) else inputs
        _check_seed(seed, member)
        model = model_of(scenario, solver, inputs=inputs, compiled=compiled, paced=clock is not None, until=until)
        blocks = overridden(model, scenario.by_block(params)) if params else {}
        if blocks is None:
            scenario, blocks = scenario.with_params(params or {}), {}
            model = model_of(scenario, solver, inputs=inputs, compiled=compiled, paced=clock is not None, until=until)
        self.scenario, self._clock, self._progress = scenario, clock, progress
        self._origin = _Origin(start, blocks, _initial_values(model, initial), int(seed), int(member))
        self._logging = channels_of(model, log, log_period, log_times), out, overwrite
        self._keeps_replay_log = True
        self._set_up(model, self._origin)

    def _set_up(self, model: Model, origin: _Origin) -> None:
        self.machine = Machine(model)
        if origin.start:
            self.machine.begin_at(origin.start)
        self._builder = RunBuilder(self.machine, *self._logging)
        self._access = SignalAccess(self.machine, origin.blocks, self._builder)
        self._start(origin)

    def _start(self, origin: _Origin) -> None:
        self.machine.start(origin.seed, origin.member)
        for port, value in origin.initial.items():
            self.machine.array(port)[...] = value
        self._builder.describe(origin.blocks, origin.initial, origin.seed, origin.member)
        self._driver = Driver(self.machine, self._access, self._builder, self._progress)
        self._resources: contextlib.ExitStack | None = None
        self._begun = False
        self._run: Run | None = None

    def reset(
        self, *, initial: Mapping[str, Any] | None = None, seed: int | None = None, member: int | None = None
    ) -> None:
        """Begin again as a new `Simulation` would, whether or not it has ended. What is given holds for this run."""
        origin, model = self._origin, self.machine.model
        if self._logging[1] is not None:
            raise ModelError(f"Cannot reset a simulation that streams to {self._logging[1]}. Make one for each file.")
        if initial or seed is not None or member is not None:
            seed, member = origin.seed if seed is None else seed, origin.member if member is None else member
            _check_seed(seed, member)
            starts = origin.initial | _initial_values(model, initial)
            origin = origin._replace(initial=starts, seed=int(seed), member=int(member))
        if self._driver.processes:
            self._driver.processes.acting = False  # Their `finally` clauses run when they are dropped.
        if self._run is None and self._resources:
            self._end("complete")
        if self._run is not None or model.calls_python or not model.plan.compiled:
            self._set_up(model, origin)  # An ended run reads its machine, and Python blocks keep objects in theirs.
            return
        self.machine.rewind()
        if origin.start:
            self.machine.begin_at(origin.start)
        self._builder.forget()
        self._builder.wall_time = 0.0
        self._access.start_from(origin.blocks)
        self._start(origin)

    @property
    def time(self) -> float:
        """The present, in seconds."""
        return self.machine.time

    def __getitem__(self, path: str) -> Any:
        if not self._begun:
            self.step(0.0)
        return self._access.read(path)

    def __setitem__(self, path: str, value: Any) -> None:
        self._access.write(path, value)

    def note(self, text: str, source: str = "caller") -> None:
        """Add an event to the run, at the present time."""
        self._builder.add(self.time, source, "note", str(text))

    def step(self, duration: Any) -> None:
        """Advance by `duration` seconds."""
        machine = self.machine
        self._advance(machine.tick + machine.model.ticks(duration, "The step"), closing=False)

    def advance(self, until: Any) -> None:
        """Advance to the time `until`."""
        self._advance(self._horizon(until), closing=False)

    def finish(self, until: Any = None) -> Run:
        """Advance to `until` if it is given, end the run, and return it."""
        if self._run is None:
            machine = self.machine
            horizon = machine.tick if until is None else self._horizon(until)
            self._advance(horizon, closing=True)
        return announced(self._run or self._end("complete"))

    def close(self) -> None:
        """End the run where it is. Python blocks and the log file are closed."""
        if self._begun:
            self.finish()

    def result(self) -> Run:
        """The run so far. Unless it was closed, the simulation can go on."""
        if self._run:
            return self._run
        self.step(0.0)
        return self._run or self._builder.so_far()

    def snapshot(self) -> "Snapshot":
        """The whole state of the run, from which any simulation of the same scenario continues bit for bit."""
        from twinloop.solvers.runtime.snapshots import take

        self.step(0.0)
        self._refuse_if_ended()
        return take(self.machine, self._driver.processes)

    def restore(self, snapshot: "Snapshot | str | os.PathLike[str]") -> None:
        """Continue from a snapshot or its file. The log starts again from there."""
        from twinloop.solvers.runtime.snapshots import fitting, restore

        self._refuse_if_ended()
        self._builder.refuse_if_streaming("restore a snapshot")
        snapshot, processes = fitting(snapshot, self.machine.model), None
        self.machine.first_tick = int(snapshot.fields.get(".first_tick", 0))
        if self.scenario.processes:
            from twinloop.solvers.runtime.processes import repeated

            processes = repeated(snapshot.fields, self.machine, self._access, self._builder, self.scenario.processes)
        if self.machine.model.program.openings:
            self.step(0.0)
        try:
            self.machine.requested_ends.clear()
            restore(self.machine, snapshot)
        except BaseException as error:
            self._end(f"failed: {error}")
            raise
        if self._driver.processes:
            self._driver.processes.acting = False  # Their `finally` clauses run when they are dropped.
        if processes:
            self._driver.processes = processes
            processes.post_watches()
        self._builder.restart()
        self._access.reread()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self.close()
        elif self._begun and self._run is None:
            self._end(f"stopped by {type(error).__name__}")

    def _horizon(self, until: Any) -> int:
        machine = self.machine
        horizon = machine.model.ticks(until, "until")
        if horizon < machine.tick:
            raise ModelError(f"Cannot advance to {until} s: the simulation is already at {self.time:g} s.")
        return horizon

    def _refuse_if_ended(self) -> None:
        if self._run is not None:
            raise SimulationError(f"The simulation has ended ({self._run.status}). Start a new one.")

    def _advance(self, horizon: int, *, closing: bool) -> None:
        if self._run is not None:
            self._refuse_if_ended()
        self.machine.head_for(horizon)
        if not self._begun:
            self._builder.begin(horizon)
        began = time.perf_counter()
        try:
            try:
                # Ctrl-C would be lost inside a callback. Without callbacks, a short run can spare itself the handler.
                if self.machine.model.calls_python or not self._drive(horizon, closing, briefly=True):
                    with self._driver.deferring_interrupts():
                        self._drive(horizon, closing)
            finally:
                self._builder.wall_time += time.perf_counter() - began
        except KeyboardInterrupt:
            interrupted = Interrupted(f"Interrupted at t = {self.time:.9g} s.")
            interrupted.run = self._end("interrupted")
            raise interrupted from None
        except BaseException as error:
            run = self._end(f"failed: {error}")
            if isinstance(error, SimulationError):
                error.run = run
            raise
        ends = self.machine.requested_ends
        enders = [name for name, tick in ends.items() if tick <= self.machine.tick] if ends else ()
        for name in enders:
            self.note("asked to end the run", name)
        if enders or (self._driver.processes and self._driver.processes.stopped):
            self._end("complete")

    def _drive(self, horizon: int, closing: bool, briefly: bool = False) -> bool:
        if not self._begun:
            self._begin()
        return self._driver.drive(horizon, closing, briefly)

    def _begin(self) -> None:
        self._begun = True
        machine, program = self.machine, self.machine.model.program
        if self._clock or program.openings:
            self._resources = contextlib.ExitStack()
            if self._clock:
                machine.link_everything()
                machine.pace(self._clock.wait)
                self._clock.start(self)
                self._resources.callback(self._clock.stop)
            for _, opens, closes in program.openings:
                for call in closes:  # Also after an `open` that failed half way.
                    self._resources.callback(machine.call_python, call.number)
                for call in opens:
                    machine.call_python(call.number)
        if self.scenario.processes and not self._driver.processes:
            from twinloop.solvers.runtime.processes import Environment
            from twinloop.solvers.runtime.replay_log import ReplayLog

            replay_log = ReplayLog() if self._keeps_replay_log else None
            self._driver.processes = Environment(
                machine, self._access, self._builder, self.scenario.processes, replay_log
            )

    def _end(self, status: str) -> Run:
        self._access.running = True  # Nothing may advance the machine from here on.
        try:
            if self._resources:
                self._resources.close()
        except BaseException as error:
            run = self._keep(f"failed: {error}")
            if isinstance(error, SimulationError):
                error.run = run
            raise
        return self._keep(status)

    def _keep(self, status: str) -> Run:
        try:
            self._run = self._builder.end(status)
        except FileError as error:
            self._run = error.run
            raise
        return self._run
