"""Members side by side in one machine, where the same compiled methods advance all of them at once."""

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
from twinloop.studies.sweeps.recipe import Recipe

MOST_LANES = 64
_FEW_LANES = 16
_LARGEST_ARRAY = 32
_MOST_WORDS = 256


def lane_count(plan: Plan, varied: Collection[Port]) -> int:
    """How many members share a machine. It follows from the model alone, because it can move the last bits."""
    if plan.obstacle_to_lanes(varied):
        return 1
    varying = plan.varying(varied)
    # Loops over a member's own arrays already fill the processor's vectors.
    if not varying or max(np.prod(port.node.shapes[port.name]) for port in varying) > _LARGEST_ARRAY:
        return 1
    return MOST_LANES if sum(port.size for port in varying) <= _MOST_WORDS else _FEW_LANES


class Lanes:
    """Runs members in a model with lanes."""

    def __init__(self, recipe: Recipe, model: Model, blocks: Mapping[str, Block], initial: Mapping[str, Any]) -> None:
        self.recipe, self.model, self._blocks, self._initial = recipe, model, blocks, initial
        self.horizon = model.ticks(recipe.until, "until")
        self.flags = [port for port in model.graph.ports(Kind.MEMORY) if port.field.warning]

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
        failed: list[int] = []
        for start in range(0, len(members), self.model.lanes):
            group = members[start : start + self.model.lanes]
            for _ in range(2):
                machine, recorder, sound = self._simulate(values, noise, group, poll)
                # What all lanes share reports its faults in the first, so the others run again to rule that out.
                if sound[0] or not sound.any():
                    break
                failed += group[~sound].tolist()
                group = group[sound]
            else:
                sound = np.zeros(len(group), bool)
            failed += group[~sound].tolist()
            if sound.any():
                self._collect(machine, recorder, np.flatnonzero(sound), rows[group[sound]], into)
        return failed

    def started(self, values: Mapping[str, np.ndarray], noise: np.ndarray, group: np.ndarray) -> Machine:
        """A machine at t = 0. The last member fills the lanes that are left over."""
        model, machine = self.model, Machine(self.model)
        padded = group.take(np.arange(model.lanes), mode="clip")
        for name, block in self._blocks.items():
            node = model.graph.nodes[name]
            write_settings(machine, node, node.block, block)
        given = self._initial | {path: column[padded] for path, column in values.items()}  # type: ignore[operator]
        ports = {model.graph.find(path, VARIABLE, "vary"): value for path, value in given.items()}
        for port, value in ports.items():
            if port.field.kind is Kind.PARAM:
                machine.array(port).flat = value
        machine.start(self.recipe.seed, noise[padded])
        for port, value in ports.items():
            if port.field.kind is not Kind.PARAM:
                machine.array(port)[...] = value
        machine.head_for(self.horizon)
        machine.integers[machine.words["closing"]] = 1
        return machine

    def _simulate(
        self, values: Mapping[str, np.ndarray], noise: np.ndarray, group: np.ndarray, poll: Callable[[], None]
    ) -> tuple[Machine, Recorder | None, np.ndarray]:
        poll()
        machine, recorder = self.started(values, noise, group), None
        if self.recipe.log:
            recorder = Recorder(machine, channels_of(self.model, self.recipe.log, None, self.recipe.log_times))
            recorder.make_room()
        try:
            while machine.advance() != STOPPED:
                poll()
                if recorder:
                    recorder.make_room()
        except SimulationError:
            return machine, None, np.zeros(len(group), bool)
        sound = machine.engine("poison") == 0
        if not np.isfinite(machine.engine("x")[0]).all():
            for port in self.model.layout.states:
                sound &= np.isfinite(machine.array(port)).reshape(-1, port.size).all(axis=1)
        return machine, recorder, sound[: len(group)]

    def _collect(
        self, machine: Machine, recorder: Recorder | None, lanes: np.ndarray, rows: np.ndarray, into: Batch
    ) -> None:
        places, results = self.model.layout.places, self.model.results

        def read(port: Port) -> np.ndarray:
            return machine.array(port)[lanes] if places[port].lanes > 1 else machine.array(port)[np.newaxis]

        for path, final in into.final.items():
            final[rows] = read(results[path])
        for port in self.flags:
            raised = np.broadcast_to(read(port).reshape(-1, port.size).any(axis=1), rows.shape)
            if raised.any():
                into.warnings.setdefault(f"{port.node.name}: {port.field.warning}", []).extend(rows[raised].tolist())
        if recorder:
            recorder.keep()
            signals = signals_of(recorder.channels, recorder.chunks)
            for path, traces in into.traces.items():
                logged, shared = signals[path].values, recorder.channels.signals[path].place.lanes == 1
                traces[rows] = logged if shared else logged.swapaxes(0, 1)[lanes]
