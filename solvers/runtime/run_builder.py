"""Gathers what a machine produces into a `Run`, in memory or in a file."""

import os
import sys
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from twinloop.block import Block
from twinloop.errors import ModelError
from twinloop.fields import Array, Kind
from twinloop.graph import Node, Port
from twinloop.results.run import Event, Paths, Run, Setup
from twinloop.results.run_data import part_of
from twinloop.solvers.engine.control import STOPPED
from twinloop.solvers.engine.crossings import EVENT_ROWS, MOST_RESETS, Guards
from twinloop.solvers.runtime.machine import Machine
from twinloop.solvers.runtime.model import Model, per_model
from twinloop.solvers.runtime.overrides import read
from twinloop.solvers.runtime.recorder import Channels, Recorder, signals_of

if TYPE_CHECKING:
    from twinloop.solvers.runtime.streaming import Stream

FIRST_AT = " (first at t = "
"""What stands between the text of an alarm and its time."""


class _Description:
    """What all runs of a model have in common."""

    def __init__(self, model: Model) -> None:
        graph = model.graph
        self.blocks = {name: type(node.block).__name__ for name, node in graph.nodes.items() if not node.hidden}
        sources = {port: port.node.sources.get(port.name) for port in graph.ports(Kind.INPUT)}
        self.wires = {
            str(port): str(each.node.sources["u"] if each.node.hidden else each)
            for port, each in sources.items()
            if each
        }
        self.units = {path: port.unit for path, port in (model.settings | model.results).items()}
        self.solver = repr(model.solver)
        self.plain_setup: Setup | None = None


_description_of = per_model(_Description)


class RunBuilder:
    """The rows, events and final values of one run."""

    def __init__(
        self,
        machine: Machine,
        channels: Channels,
        out: str | os.PathLike[str] | None,
        overwrite: bool,
    ) -> None:
        model = machine.model
        self._machine, self._out, self._overwrite = machine, out, overwrite
        self._channels = channels
        self._description = _description_of(model)
        self._stream: Stream | None = None
        self._guards = Guards(machine) if model.program.guard_owners else None
        self.forget()
        self.wall_time = 0.0

    def describe(self, blocks: Mapping[Node, Block], initial: Mapping[Port, Any], seed: int, member: int) -> None:
        """Say how this run differs from the model."""
        settings, shared = self._machine.model.settings, self._description
        start = self._machine.first_tick / self._machine.model.tick_rate
        plain = not (blocks or initial or seed or member or start)
        if plain and shared.plain_setup:
            self._setup = shared.plain_setup
            return

        def setting(path: str) -> Any:
            port = settings[path]
            return getattr(blocks.get(port.node, port.node.block), port.name)

        starts = {str(port): value for port, value in initial.items()}
        self._setup = Setup(
            shared.blocks,
            shared.wires,
            Paths("setting", settings, setting),
            starts,
            shared.units,
            shared.solver,
            seed,
            member,
            start,
        )
        if plain:
            shared.plain_setup = self._setup

    def begin(self, horizon: int) -> None:
        """Open the file, or check that the log will fit in memory."""
        if self._out is None:
            self._recorder.check_fits(horizon - self._machine.tick)
        else:
            from twinloop.solvers.runtime.streaming import Stream

            self._stream = Stream(self._out, self._setup, self._channels, overwrite=self._overwrite)
        self._recorder.make_room()

    def forget(self) -> None:
        """Drop what was logged, and have a machine that is new log from its present."""
        machine = self._machine
        self._recorder = Recorder(machine, self._channels)
        self._events: list[Event] = []
        if self._guards:
            most = len(machine.model.program.guard_owners) + MOST_RESETS * machine.layout.sizes["named_guards"]
            self._guards.events = np.empty((EVENT_ROWS + 2 * most, 4))

    def restart(self) -> None:
        """Forget what was logged, and log on from the machine's present."""
        self.forget()
        self._recorder.make_room()

    def refuse_if_streaming(self, action: str) -> None:
        """For actions that need the rows in memory."""
        if self._stream:
            raise ModelError(
                f"Cannot {action} while streaming to {self._out}. Close the simulation first, or leave out out=."
            )

    def add(self, *fields: Any) -> None:
        """Add an `Event` of these four fields, after those that the machine has recorded."""
        if self._guards:
            self._take_resets()
        self._events.append(tuple.__new__(Event, fields))  # Twice as quick as its own constructor.

    def collect(self) -> None:
        """Empty whatever the machine has filled."""
        self._take_resets()
        self._recorder.make_room()
        if self._stream and self._recorder.is_bulky():
            self.flush()

    def flush(self) -> None:
        """Send everything so far to the file, if there is one."""
        if self._stream:
            self._recorder.keep()
            self._recorder.thin()
            events, self._events = self._events, []
            self._stream.send(self._recorder.chunks, events)

    def so_far(self) -> Run:
        """The run up to the present, with a row for this instant that is taken back afterwards."""
        self.refuse_if_streaming("take a result")
        machine = self._machine
        self.collect()
        self._recorder.keep()
        status = machine.advance(machine.tick, log_final=True)
        assert status == STOPPED
        return self._in_memory(self._recorder.withdraw(), machine.bytes.copy(), "complete")

    def end(self, status: str) -> Run:
        """The finished run."""
        self._take_resets()
        self._recorder.keep()
        if self._stream:
            self._recorder.thin()
        run = self._in_memory(self._recorder.chunks, self._machine.bytes, status)
        return self._stream.finish(run, self._recorder.chunks) if self._stream else run

    def _take_resets(self) -> None:
        """Move those that the machine has noted to the events."""
        if not (self._guards and (count := self._guards.event_count)):
            return
        self._guards.event_count, model = 0, self._machine.model
        for when, guard, chatter, name in self._guards.events[:count].tolist():
            node = model.program.guard_owners[int(guard)]
            if chatter or node not in model.event_names:
                self._events.append(Event(when, node.name, "chatter" if chatter else "reset"))
            elif name >= 0:
                self._events.append(Event(when, node.name, "reset", model.event_text(node, int(name))))

    def _in_memory(self, chunks: dict[int, list[Array]], buffer: np.ndarray, status: str) -> Run:
        model = self._machine.model
        places = model.layout.places
        final = Paths(
            "output, state or memory",
            model.results,
            lambda path: read(places[model.results[path]].view(buffer)),
            part=part_of,
            main=self._channels.signals,
        )
        warnings = [
            f"{text}{FIRST_AT}{flags[raised].min():g} s)" if port.field.timed else text
            for text, port in model.warning_flags.items()
            if (raised := port.field.raised(flags := places[port].view(buffer))).any()
        ]
        signals = signals_of(self._channels, chunks)
        return Run(
            signals, final, list(self._events), self._setup, self._machine.time, self.wall_time, status, warnings
        )


def announced(run: Run) -> Run:
    """The run, once its alarms are shown as Python warnings. twinloop's studies and commands report them instead."""
    if run.warnings and not sys._getframe(2).f_globals.get("__name__", "").startswith("twinloop."):
        for text in run.warnings:
            if FIRST_AT in text:
                warnings.warn(text, RuntimeWarning, stacklevel=3)
    return run
