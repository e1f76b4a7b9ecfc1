"""Members that a launcher runs, each with its own steps: in masked lanes, or in the threads of a GPU."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from twinloop.block import Block
from twinloop.graph import Node, Port
from twinloop.solvers.engine.error_control import ErrorControl
from twinloop.solvers.runtime.launcher import Launcher
from twinloop.solvers.runtime.machine import Machine, stream_keys
from twinloop.solvers.runtime.model import VARIABLE, Model
from twinloop.solvers.runtime.overrides import write_settings
from twinloop.solvers.runtime.recorder import channels_of
from twinloop.studies.ensemble.batch import Batch
from twinloop.studies.ensemble.config import SweepConfig
from twinloop.studies.ensemble.draws import Draws


class Launches:
    """Runs members like `LockStep`, but any solver, guard or algebraic loop will do."""

    def __init__(
        self,
        kind: type[Launcher],
        config: SweepConfig,
        model: Model,
        varied: Collection[Port],
        blocks: Mapping[Node, Block],
        initial: Mapping[str, Any],
    ) -> None:
        self._kind = kind
        self._launchers: dict[tuple[tuple[str, ...], bool, float], Launcher] = {}
        self.config, self.model, self._blocks = config, model, blocks
        self._initial = {model.graph.find_part(path, VARIABLE, "set"): value for path, value in initial.items()}
        self._varied = list(dict.fromkeys([*varied, *self._initial, *model.streams]))

    def launcher(self, scores: Collection[str], paired: bool = False, rtol: float = 0.0) -> Launcher:
        """What runs the members, and returns these scores."""
        config, model, machine = self.config, self.model, Machine(self.model, None)
        for node, block in self._blocks.items():
            write_settings(machine, node, node.block, block)
        machine.begin_at(config.start)
        machine.head_for(model.ticks(config.until, "until"))
        if paired and issubclass(model.plan.integrator, ErrorControl):
            ErrorControl(machine).paired = 1
        if rtol and config.solver is None:
            ErrorControl(machine).rtol = rtol
        channels = channels_of(model, config.log, None, config.log_times) if config.log else None
        results = dict.fromkeys([*(model.results[path] for path in scores), *model.warning_flags.values()])
        return self._kind(machine, self._varied, results, channels)

    def run(
        self,
        values: Mapping[str, np.ndarray],
        draws: Draws,
        members: np.ndarray,
        rows: np.ndarray,
        into: Batch,
        poll: Callable[[], None],
    ) -> list[int]:
        """Put the results of `members` in their `rows`, and return those that must run otherwise."""
        model, count = self.model, len(members)
        if not count:
            return []
        given = {port: np.broadcast_to(value, (count, *port.shape)) for port, value in self._initial.items()}
        given |= {model.graph.find_part(path, VARIABLE, "vary"): column[members] for path, column in values.items()}
        given |= {port: stream_keys(port, self.config.seed, draws.noise[members]) for port in model.streams}
        if (key := (tuple(into.final), draws.paired, draws.rtol)) not in self._launchers:
            self._launchers[key] = self.launcher(*key)
        sound, results, traces = self._launchers[key].run(given, count, poll)
        kept = slice(None) if sound.all() else sound
        into.collect(model, rows[members[kept]], lambda port: results[port][kept], lambda path: traces[path][kept])
        return list(members[~sound].tolist())
