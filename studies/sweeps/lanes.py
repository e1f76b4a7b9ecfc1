"""Members side by side in one machine, where the same compiled methods advance all of them at once."""

import functools
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from twinloop.block import Block
from twinloop.errors import SimulationError
from twinloop.fields import Kind
from twinloop.graph import Port
from twinloop.solvers.engine.state import STOPPED
from twinloop.solvers.machine import Machine
from twinloop.solvers.model import VARIABLE, Model
from twinloop.solvers.overrides import write_settings
from twinloop.solvers.plan import Plan
from twinloop.solvers.recorder import Recorder, channels_of, signals_of
from twinloop.studies.sweeps.batch import Batch
from twinloop.studies.sweeps.recipe import FEW_LANES, MOST_LANES, Recipe

_LARGEST_ARRAY = 32
_LANES_BY_WORDS = ((16, MOST_LANES), (256, 64), (math.inf, FEW_LANES))
"""The fewer words a member takes, the more members fit in the processor's first cache."""


def lane_count(model: Model, varied: Collection[Port]) -> int:
    """How many members share a machine. It follows from the model alone, because it can move the last bits."""
    key = lane_count, tuple(varied)
    count: int = model.memo.get(key) or model.memo.setdefault(key, _best_count(model.plan, varied))
    return count


def _best_count(plan: Plan, varied: Collection[Port]) -> int:
    if plan.obstacle_to_lanes(varied):
        return 1
    varying = plan.varying(varied)
    # Loops over a member's own arrays already fill the processor's vectors.
    if not varying or max(math.prod(port.node.shapes[port.name]) for port in varying) > _LARGEST_ARRAY:
        return 1
    words = sum(port.size for port in varying)
    return next(lanes for most, lanes in _LANES_BY_WORDS if words <= most)


class Lanes:
    """Runs members in a model with lanes."""

    def __init__(self, recipe: Recipe, model: Model, blocks: Mapping[str, Block], initial: Mapping[str, Any]) -> None:
        self.recipe, self.model, self.blocks = recipe, model, blocks
        self.initial = {model.graph.find(path, VARIABLE, "set"): value for path, value in initial.items()}

    def run(
        self,
        values: Mapping[str, np.ndarray],
        noise: np.ndarray,
        members: np.ndarray,
        rows: np.ndarray,
        into: Batch,
        poll: Callable[[], None],
    ) -> list[int]:
        """Put the results of `members` in their `rows`, and return those that must run alone to show their cause."""
        bench, lanes = _Bench(self, values, noise, poll), self.model.lanes
        failed: list[int] = []
        for start in range(0, len(members), lanes):
            group = members[start : start + lanes]
            sound = bench.simulate(group)
            if not sound[0] and sound.any():
                # What all lanes share reports its faults in the first, so the others run again to rule that out.
                failed += group[~sound].tolist()
                sound = bench.simulate(group := group[sound])
                sound &= sound[0]
            if sound.all():
                bench.collect(slice(len(group)), rows[group], into)
                continue
            failed += group[~sound].tolist()
            if sound.any():
                bench.collect(np.flatnonzero(sound), rows[group[sound]], into)
        return failed


class _Bench:
    """One thread's machine, set back to its start for each group of members."""

    def __init__(
        self, lanes: Lanes, values: Mapping[str, np.ndarray], noise: np.ndarray, poll: Callable[[], None]
    ) -> None:
        self._recipe, self._model, self._noise, self._poll = lanes.recipe, lanes.model, noise, poll
        model, self._machine = lanes.model, (machine := Machine(lanes.model))
        for name, block in lanes.blocks.items():
            write_settings(machine, model.graph.nodes[name], model.graph.nodes[name].block, block)
        machine.head_for(model.ticks(lanes.recipe.until, "until"))
        machine.integers[machine.words["closing"]] = 1
        self._fresh, self._lanes = machine.buffer.copy(), np.arange(model.lanes)
        self._array = functools.cache(machine.array)
        self._poison, self._states = machine.engine("poison"), machine.engine("x")[0]
        ports = {model.graph.find(path, VARIABLE, "vary"): column for path, column in values.items()}
        self._params = {port: column for port, column in ports.items() if port.field.kind is Kind.PARAM}
        self._starts = {port: column for port, column in ports.items() if port not in self._params}
        self._initial = lanes.initial
        self._recorder: Recorder | None = None

    def simulate(self, group: np.ndarray) -> np.ndarray:
        """Which of the members reach the end. The last of them also fills the lanes that are left over."""
        machine, recipe, padded = self._machine, self._recipe, group.take(self._lanes, mode="clip")
        self._poll()
        machine.buffer[:], machine.suspicions = self._fresh, 0
        for port, column in self._params.items():
            self._array(port).flat[:] = column[padded]
        machine.start(recipe.seed, self._noise[padded])
        for port, value in self._initial.items():
            self._array(port)[...] = value
        for port, column in self._starts.items():
            self._array(port)[...] = column[padded]
        if recipe.log:
            self._recorder = Recorder(machine, channels_of(self._model, recipe.log, None, recipe.log_times))
            self._recorder.make_room()
        try:
            while machine.advance() != STOPPED:
                self._poll()
                if self._recorder:
                    self._recorder.make_room()
        except SimulationError:
            return np.zeros(len(group), bool)
        sound: np.ndarray = self._poison == 0
        if not np.isfinite(self._states).all():
            for port in self._model.layout.states:
                sound &= np.isfinite(self._array(port)).reshape(-1, port.size).all(axis=1)
        return sound[: len(group)]

    def collect(self, lanes: np.ndarray | slice, rows: np.ndarray, into: Batch) -> None:
        """Put the results in some lanes into the batch."""
        places, recorder = self._model.layout.places, self._recorder
        if recorder:
            recorder.keep()

        def final(port: Port) -> np.ndarray:
            return self._array(port)[lanes if places[port].lanes > 1 else np.newaxis]

        def trace(path: str) -> np.ndarray:
            assert recorder
            logged = signals_of(recorder.channels, recorder.chunks)[path].values
            return logged.swapaxes(0, 1)[lanes] if recorder.channels.signals[path].place.lanes > 1 else logged

        into.collect(self._model, rows, final, trace)
