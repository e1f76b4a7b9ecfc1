"""`LiveView`: a session's page, served by a process of its own so that it cannot stall the loop."""

import collections
import contextlib
import itertools
import json
import math
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from typing import Any, Self

from twinloop.errors import TwinloopError
from twinloop.fields import Kind
from twinloop.hil.children import module_command, start_apart
from twinloop.hil.rigs.swapping import GUARD
from twinloop.hil.sessions.session import Session
from twinloop.results.schematic import Schematic, plain, unit_to_json

SERVER = module_command("twinloop.viewer.live_main")
MAX_SIGNALS = 48
_MAX_SHOWN = 12
_BACKLOG = 500
_SEND_PERIOD = 0.1
_LONGEST_SILENCE = 1.5
_TIME_TO_OPEN = 120.0
_TIME_TO_RETURN = 5.0
"""A page that is being reloaded is back within this."""
_PARAMETERS_AT_ONCE = 4


class LiveView:
    """A context manager that shows `signals`: by default the rig's, and the setpoints. Entering it waits for a page.

    The safety guard trips whenever no page is there to stop the rig, and the run ends once the last has been closed.
    The loop only adds rows to a bounded queue. Lines of JSON go to the `server` program, and requests come back.
    """

    def __init__(
        self, session: Session, signals: Sequence[str] = (), *, browser: bool = True, server: Sequence[str] = SERVER
    ) -> None:
        self._session, graph = session, session.graph
        shown = [graph.find(path, [Kind.OUTPUT], "show") for path in signals or _usual_signals(session)]
        ports = [port for port in dict.fromkeys([*shown, *graph.ports(Kind.OUTPUT)]) if not port.shape][:MAX_SIGNALS]
        self._paths = list(map(str, ports))
        schematic = Schematic.of_scenario(session.scenario, graph)
        parameters = [
            f"{name}.{member}"
            for name, part in schematic.parts.items()
            for member, setting in part.settings.items()
            if setting.role == "parameter" and graph.nodes[name].fields[member].kind is Kind.PARAM
        ]
        self._parameters, self._last_set = itertools.cycle(parameters), parameters[:1]
        self._rows: collections.deque[tuple[list[float], dict[str, Any]]] = collections.deque(maxlen=_BACKLOG)
        self._events: collections.deque[tuple[float, str, str, str]] = collections.deque(maxlen=_BACKLOG)
        self._refusal, self._heard_at, self._left_at, self._silent_looks = "", math.inf, math.inf, 0
        self._closed, self._seen = threading.Event(), threading.Event()
        self._process = start_apart(server, encoding="utf-8", errors="replace")
        assert self._process.stdin and self._process.stdout
        self._to_page, self._from_page = self._process.stdin, self._process.stdout
        opening = {
            "name": "rig" if session.supervisor.physical else "virtual rig" if session.rig.devices else "real time",
            "schematic": schematic.to_json(),
            "signals": {str(port): unit_to_json(port.unit) for port in ports},
            "shown": [str(port) for port in shown if port in ports][:_MAX_SHOWN],
            "state": self._state(),
            "browser": browser,
        }
        with contextlib.suppress(OSError):
            self._send(opening)
        greeting, _, self.url = self._from_page.readline().strip().partition(" ")
        if greeting != "ready":
            self._process.kill()
            self._process.communicate()
            raise TwinloopError("Cannot open the live view: its server failed to start.")
        self._threads = [threading.Thread(target=each, daemon=True) for each in (self._feed, self._listen, self._watch)]
        for thread in self._threads:
            thread.start()
        session.supervisor.observer = self._observe

    def close(self) -> None:
        """Stop serving the page."""
        self._closed.set()
        self._session.supervisor.observer = None
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(3 * _SEND_PERIOD)  # For the last report.
        self._process.kill()
        for thread in self._threads:
            thread.join()
        with contextlib.suppress(OSError), self._process:
            pass

    def __enter__(self) -> Self:
        try:
            if not self._seen.is_set():
                print(f"The run starts once its page is open: {self.url}", file=sys.stderr, flush=True)
            deadline = time.perf_counter() + _TIME_TO_OPEN
            while not self._seen.wait(_SEND_PERIOD):
                if time.perf_counter() > deadline or self._process.poll() is not None:
                    raise TwinloopError("No browser opened the live view, so the run did not start. Open its address.")
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _observe(self, t: float, simulation: Any) -> None:
        """Parameters take turns, so that the page also follows what others change."""
        if not t:  # No output has been computed yet.
            return
        asked = (*self._last_set, *itertools.islice(self._parameters, _PARAMETERS_AT_ONCE))
        row = [t, *[float(simulation[path]) for path in self._paths]]
        self._rows.append((row, {path: simulation[path] for path in asked}))

    def _send(self, message: dict[str, Any]) -> None:
        print(json.dumps(message), file=self._to_page, flush=True)

    def _feed(self) -> None:
        guard, note, ended = self._session.guard, "", False
        with contextlib.suppress(OSError), self._to_page:
            while not ended:
                ended = self._closed.wait(_SEND_PERIOD)
                if guard.last_note is not note:
                    self._events.append((guard.time, GUARD, "note", note := guard.last_note))
                taken = [self._rows.popleft() for _ in range(len(self._rows))]
                values = {path: plain(value) for _, read in taken for path, value in read.items()}
                events = [self._events.popleft() for _ in range(len(self._events))]
                rows = [row for row, _ in taken]
                self._send({"rows": rows, "values": values, "events": events, "state": self._state()})

    def _state(self) -> dict[str, Any]:
        session = self._session
        guard, pacer, problem = session.guard, session.pacer, self._refusal
        if guard.armed:
            state = "armed"
        elif not session.supervisor.started.is_set():
            state = "starting"
        elif guard.switching:
            state = "switching"
        else:
            state = "unsafe" if guard.unconfirmed else "safe"
            problem = problem if state == "safe" else guard.state()
        timing = {"lateness": pacer.lateness, "worst": pacer.worst_lateness, "overruns": pacer.overruns}
        note = "" if guard.armed else guard.last_note
        return {"guard": state, "trips": len(guard.trips), "note": note, "problem": problem, **timing}

    def _listen(self) -> None:
        session = self._session
        try:
            for line in self._from_page:
                match line.strip().split(" ", 1):
                    case ["alive"]:
                        self._heard_at, self._silent_looks = time.perf_counter(), 0
                        self._seen.set()
                    case ["stop"]:
                        session.stop()
                    case ["pages", "0"] if self._seen.is_set() and not self._closed.is_set():
                        self._left_at = time.perf_counter()
                        session.stop()
                        session.guard.note(f"the live view was closed. {session.guard.state()}")
                    case ["pages", _]:
                        self._left_at = math.inf
                    case ["rearm", trips] if int(trips) == len(session.guard.trips):  # The page has shown every trip.
                        session.rearm()
                    case ["finish"]:
                        session.finish()
                    case ["set", text]:
                        self._set(*json.loads(text))
        finally:
            if not self._closed.is_set():  # Nobody can see the rig or stop it any more.
                session.stop()
                session.finish()

    def _watch(self) -> None:
        """It looks several times before it trips, in case it was this process that stood still."""
        while not self._closed.wait(_SEND_PERIOD):
            now, guard = time.perf_counter(), self._session.guard
            self._silent_looks += 1
            if now - self._heard_at > _LONGEST_SILENCE and self._silent_looks > 2 and guard.armed:
                guard.trip(f"the live view has not answered for {_LONGEST_SILENCE:g} s")
            if now - self._left_at > _TIME_TO_RETURN:
                self._left_at = math.inf
                self._session.finish()

    def _set(self, path: str, value: Any) -> None:
        try:
            self._session.set(path, value)
        except TwinloopError as error:
            self._refusal = str(error)
        else:
            self._refusal, self._last_set = "", [path]
            self._events.append((self._session.guard.time, "page", "set", f"{path} = {value}"))


def _usual_signals(session: Session) -> list[str]:
    rig, scenario = session.rig, session.scenario
    if not rig.devices:
        return []
    setpoints = [source for target, source in scenario.wires.items() if target.endswith(".setpoint")]
    sensors = [path if "." in path else f"{GUARD}.{path}" for path in rig.sensors if "[" not in path]
    applied = [f"{GUARD}.{port.name}_applied" for port in scenario[GUARD].settings["input_list"]]
    return list(dict.fromkeys([*setpoints, *sensors, *applied]))
