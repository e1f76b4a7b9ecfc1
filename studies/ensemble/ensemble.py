"""`Ensemble`: runs any members of one config, in this thread."""

import functools
import time
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from twinloop.errors import ModelError, SimulationError
from twinloop.fields import Kind, Shape
from twinloop.results.run import Run
from twinloop.solvers.runtime.recorder import channels_of
from twinloop.studies.ensemble.batch import Batch, Kept
from twinloop.studies.ensemble.config import SweepConfig, target
from twinloop.studies.ensemble.draws import Choices, Draws
from twinloop.studies.ensemble.variant import Poll, Variant

_LARGEST_KEPT_STATE = 16
_MOST_VARIANTS_KEPT = 256
_MOST_TRIAL_MEMBERS = 8


class Ensemble:
    """A config whose members differ in `paths`. Threads may share it, and it can be sent to other processes."""

    def __init__(self, config: SweepConfig, paths: Collection[str], choices: Choices, kept: Kept | None = None) -> None:
        self.config, self.paths, self.choices = config, list(paths), choices
        self.kept = kept or Kept({}, {}, {})
        self.lanes, self.needs_python = 1, False
        self._variant = functools.lru_cache(_MOST_VARIANTS_KEPT)(self._new_variant)

    def __reduce__(self) -> tuple[Any, ...]:
        return Ensemble, (self.config, self.paths, self.choices, self.kept)

    def checked(self, draws: Draws) -> Draws:
        """The draws, with what was learnt of them. They are refused if any cannot be simulated."""
        problems: dict[int, str] = {}
        ordinary = True
        for variant, rows in self.groups(draws):
            faulty, unlike = variant.screen(draws[rows] if self.choices else draws)
            problems |= {int(rows[member]): cause for member, cause in faulty.items()}
            ordinary &= not unlike
        if problems:
            first = min(problems)
            raise ModelError(
                f"{len(problems):,} of {len(draws):,} members cannot be simulated. "
                f"In member {first}, {problems[first]} Narrow the values, or truncate the distribution."
            )
        return Draws(draws.values, draws.noise, ordinary)

    def prepare(self, draws: Draws) -> None:
        """Compile, and work out what is kept: whatever all variants among the draws have."""
        found = []
        for variant, _ in self.groups(draws):
            found.append(self._kept_of(variant))
            variant.compile()
            self.lanes = max(self.lanes, variant.lanes)
            self.needs_python |= variant.needs_python
        first = found[0]
        final = {path: shape for path, shape in first.final.items() if all(k.final.get(path) == shape for k in found)}
        needed = {} if self.config.scores is None else first.final
        for path in [*needed, *first.traces]:
            if len({(each.final.get(path), each.traces.get(path), each.units.get(path)) for each in found}) > 1:
                raise ModelError(f"The shape or unit of {path} differs between members. Keep something that does not.")
        final = {path: shape for path, shape in final.items() if all(k.units[path] == first.units[path] for k in found)}
        self.kept = first._replace(final=final | self._measured(draws))

    def run(self, draws: Draws, poll: Poll = lambda *_: None) -> Batch:
        """The members' results. One that is faulty or diverges is a failure, and harms no other."""
        began, batch = time.perf_counter(), Batch.blank(self.kept, len(draws))
        for variant, rows in self.groups(draws):
            variant.run(draws[rows] if self.choices else draws, rows, batch, poll)
        batch.seconds = time.perf_counter() - began
        return batch

    def simulate(self, draws: Draws, **options: Any) -> Run:
        """One member as an ordinary run, which raises if it fails. `options` are `simulate`'s."""
        ((variant, _),) = self.groups(draws)
        return variant.simulate(draws, **options)

    def groups(self, draws: Draws) -> Iterator[tuple[Variant, np.ndarray]]:
        """Each variant among the draws, and its members."""
        if not self.choices:
            yield self._variant(()), np.arange(len(draws))
            return
        codes = np.column_stack([draws.values[path] for path in self.choices])
        distinct, which, counts = np.unique(codes, axis=0, return_inverse=True, return_counts=True)
        members = np.split(np.argsort(which.ravel(), kind="stable"), np.cumsum(counts)[:-1])
        for key, rows in zip(distinct.tolist(), members, strict=True):
            yield self._variant(tuple(key)), rows

    def _new_variant(self, codes: tuple[int, ...]) -> Variant:
        structure = {path: each[code] for (path, each), code in zip(self.choices.items(), codes, strict=True)}
        return Variant(self.config, structure, [path for path in self.paths if path not in structure])

    def _kept_of(self, variant: Variant) -> Kept:
        model, config = variant.model, self.config
        if config.scores is None:
            final = {
                path: port
                for path, port in model.results.items()
                if port.field.kind is Kind.OUTPUT or port.size <= _LARGEST_KEPT_STATE
            }
        else:
            kinds = (Kind.OUTPUT, Kind.STATE, Kind.MEMORY)
            found = {path: model.graph.find_part(path, kinds, "score") for path in config.scores}
            final = {path if path in model.results else str(port): port for path, port in found.items()}
        logged = channels_of(model, config.log, None, config.log_times).signals if config.log else {}
        rows = 0 if config.log_times is None else len(config.log_times)
        varied = {path: target(model.graph, path)[0] for path in self.paths if path not in self.choices}
        return Kept(
            {path: port.shape for path, port in final.items()},
            {path: (rows, *each.port.shape) for path, each in logged.items()},
            {path: port.unit for path, port in (final | varied | {p: each.port for p, each in logged.items()}).items()},
            [path for path, port in final.items() if port.field.kind is not Kind.OUTPUT],
        )

    def _measured(self, draws: Draws) -> dict[str, Shape]:
        """The names that `measure` gives, learnt from the first member that it can judge."""
        measure = self.config.measure
        if measure is None:
            return {}
        for member in np.unique(np.linspace(0, len(draws) - 1, _MOST_TRIAL_MEMBERS).astype(int)):
            ((variant, _),) = self.groups(trial := draws[[member]])
            try:
                scores = measure(variant.simulate(trial, log=variant.logged, log_times=self.config.log_times))
            except Exception as error:
                failure = error
                continue
            if not isinstance(scores, Mapping):
                raise ModelError(f"measure must return numbers by name, such as {{'rms': 0.1}}, not {scores!r:.60}.")
            return {str(name): np.shape(value) for name, value in scores.items()}
        if isinstance(failure, SimulationError):
            raise SimulationError(f"No member that was tried could be measured. The last one: {failure}") from failure
        raise failure
