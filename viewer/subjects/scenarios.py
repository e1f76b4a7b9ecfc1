"""`Tuning`: a scenario that runs again whenever a setting or its file changes."""

import math
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from twinloop.checking import check
from twinloop.errors import ModelError
from twinloop.fields import Kind
from twinloop.protocol import defines
from twinloop.results.run import Run
from twinloop.results.schematic import Schematic, Setting, plain
from twinloop.scenario import Scenario
from twinloop.solvers.runtime.simulation import Simulation, simulate
from twinloop.ticks import seconds
from twinloop.viewer.data.layers import Layer, layer_of
from twinloop.viewer.data.quantities import Change, as_options, as_python, read_change
from twinloop.viewer.data.runner import Post
from twinloop.viewer.data.traces import Progress
from twinloop.viewer.subjects.subject import Subject

_DEFAULT_UNTIL = 10.0
_LOOK_PERIOD = 0.2


class Loaded(NamedTuple):
    """A scenario, and what its file says about running it."""

    scenario: Scenario
    until: float | None = None
    figures: Callable[[Run], Mapping[str, Any]] | None = None


class Origin(NamedTuple):
    """Where a scenario comes from. `files` gives those that `load` has read, or tried to."""

    name: str
    load: Callable[[], Loaded]
    files: Callable[[], Sequence[Path]] = tuple


class Tuning(Subject):
    """`settings` are the changes to begin with. `options` are `simulate`'s."""

    kind = "scenario"
    editable = ("parameter", "option", "timing", "state")

    def __init__(self, origin: Origin, until: Any, settings: Mapping[str, Any], options: Mapping[str, Any]) -> None:
        self._origin, self._options = origin, options
        self._loaded, schematic = self._load()
        self._stamps = self._look()
        super().__init__(origin.name, schematic=schematic)
        self._until = None if until is None else _duration(until)
        self.run: Run | None = None
        """The last good run."""
        self._in_force: dict[str, Any] = {}
        """What that run used for the settings that were left alone, which may follow from those that were not."""
        self._loading, self._file_problem = False, ""
        self._closed = threading.Event()
        for path, value in settings.items():
            self.changes[path] = self._given(path, value)
        if params := self._split({path: each.value for path, each in self.changes.items()})[0]:
            self._loaded.scenario.with_params(params)  # Refuses a misspelling before any page opens.

    @property
    def until(self) -> float:
        """How long each run lasts."""
        return self._until or self._loaded.until or _DEFAULT_UNTIL

    def start(self, post: Post) -> None:
        super().start(post)
        self._rerun()
        if self._stamps:
            threading.Thread(target=self._watch, args=[post], name="twinloop view's watch", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        super().close()

    def unchanged_value(self, path: str, setting: Setting) -> Any:
        return self._in_force.get(path, setting.value)

    def change(self, path: str, change: Change | None) -> None:
        setting = self.schematic.setting(path)
        if change is None or (setting and _is_alike(change.value, self.unchanged_value(path, setting))):
            self.changes.pop(path, None)
        else:
            self.changes[path] = change
        self._rerun()

    def act(self, action: str, value: Any) -> None:
        if action == "until":
            self._until = _duration(str(value))
        elif action == "reset_all":
            self.changes = {}
        elif action != "rerun":
            super().act(action, value)
        elif self._file_problem:
            self._reload()
        self._rerun()

    def literals(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The changes as `params=` and `initial=`."""
        return self._split({path: each.literal for path, each in self.changes.items()})

    def code(self) -> dict[str, str]:
        """The changes as Python and as options."""
        params, initial = self.literals()
        return {"python": as_python(params, initial, self._until), "options": as_options(params | initial, self._until)}

    def _given(self, path: str, value: Any) -> Change:
        """A change from the caller, whose plain numbers are in the setting's own unit."""
        setting = self.schematic.setting(path)
        value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
        if setting is None or setting.role == "fixed" or not isinstance(value, int | float | str):
            return Change(value, value)
        return read_change(path, setting, str(value), setting.unit)

    def _split(self, values: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        blocks, params, initial = self._loaded.scenario.blocks, dict[str, Any](), dict[str, Any]()
        for path, value in values.items():
            name, _, member = path.rpartition(".")
            declared = blocks[name].fields.get(member) if name in blocks else None
            (initial if declared and declared.kind in (Kind.STATE, Kind.MEMORY) else params)[path] = value
        return params, initial

    def _rerun(self) -> None:
        if self._loading:
            return
        (scenario, _, figures), until, changed = self._loaded, self.until, list(self.changes)
        params, initial = self._split({path: each.value for path, each in self.changes.items()})

        parts = self.schematic.parts
        settings = {f"{name}.{member}": each for name in parts for member, each in parts[name].settings.items()}
        alone = [path for path, each in settings.items() if each.role in ("parameter", "option") and path not in params]
        states = {path: each.value for path, each in settings.items() if each.role == "state"}

        def work(progress: Progress) -> tuple[Run, Layer, dict[str, Any]]:
            run = simulate(
                scenario, until, params=params, initial=initial, progress=lambda t: progress(t / until), **self._options
            )
            try:
                layer = layer_of(run, "now", (figures(run) or {}) if figures else {}, changed)
            except Exception as error:  # The curves are still worth seeing.
                layer = layer_of(run, "now", {}, changed)
                layer.warnings = [*layer.warnings, f"figures(run) failed: {self.explain(error)}"]
            layer.starts = states | _started(scenario, states, until=until, params=params, **self._options)
            return run, layer, {path: plain(run.params[path]) for path in alone if path in run.params}

        self.runner.submit("Running" if self.run else "Compiling and running", work, self._ran, self._failed)

    def _ran(self, outcome: tuple[Run, Layer, dict[str, Any]]) -> None:
        self.run, self.current, in_force = outcome
        self._in_force |= {**in_force, **self.current.starts}
        self.problem = self._file_problem

    def _load(self) -> tuple[Loaded, Schematic]:
        loaded = self._origin.load()
        return loaded, Schematic.of_scenario(loaded.scenario, check(loaded.scenario))

    def _reload(self) -> None:
        self._loading = True
        self.runner.submit("Reloading", lambda progress: self._load(), self._reloaded, self._not_reloaded)

    def _reloaded(self, outcome: tuple[Loaded, Schematic]) -> None:
        before, (self._loaded, self.schematic) = self.schematic, outcome
        # Where the file now says something else, the file wins.
        self.changes = {
            path: change
            for path, change in self.changes.items()
            if path.rpartition(".")[0] in self.schematic.parts and self.schematic.setting(path) == before.setting(path)
        }
        self._in_force, self._loading, self._file_problem = {}, False, ""
        self._rerun()

    def _not_reloaded(self, error: BaseException) -> None:
        self._failed(error)
        self._loading, self._file_problem = False, self.problem

    def _look(self) -> dict[Path, object]:
        stamps: dict[Path, object] = {}
        for path in self._origin.files():
            try:
                stamps[path] = (status := path.stat()).st_mtime_ns, status.st_size
            except OSError:
                stamps[path] = None
        return stamps

    def _watch(self, post: Post) -> None:
        """Reload once a changed file has kept still for one look, as editors save in several steps."""
        last = self._stamps
        while not self._closed.wait(_LOOK_PERIOD):
            now = self._look()
            self._stamps = now | self._stamps
            if now == last and any(stamp != self._stamps[path] for path, stamp in now.items()):
                self._stamps = now
                post(self._reload)
            last = now


def _started(scenario: Scenario, states: Collection[str], **options: Any) -> dict[str, Any]:
    """The values of those states that their block's `start` may set, from a simulation that is never advanced."""
    blocks = scenario.blocks
    if not (paths := {path for path in states if defines(blocks[path.rpartition(".")[0]], "start")}):
        return {}
    machine = Simulation(scenario, inputs=(), **options).machine
    ports = machine.model.graph.ports(Kind.STATE)
    return {str(port): plain(machine.array(port).reshape(port.shape)) for port in ports if str(port) in paths}


def _duration(given: Any) -> float:
    if not 0 < (until := seconds(given)) < math.inf:
        raise ModelError(f"Cannot run until {given!r:.60}. Give a time above 0, such as 10 or '500 ms'.")
    return until


def _is_alike(one: Any, other: Any) -> bool:
    """Equal but for the rounding of a change of unit."""
    return math.isclose(one, other, rel_tol=1e-14) if type(one) is type(other) is float else bool(one == other)
