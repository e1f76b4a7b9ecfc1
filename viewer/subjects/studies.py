"""`Members`: a study's envelopes and scatter, and any one member run again."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from twinloop.checking import check
from twinloop.errors import ModelError
from twinloop.fields import Array
from twinloop.results.run import Run
from twinloop.results.schematic import Schematic, plain
from twinloop.scenario import Scenario
from twinloop.studies.sweeps.results import StudyResults
from twinloop.viewer.data.layers import Layer, Value, elements, is_score, layer_of
from twinloop.viewer.data.traces import Progress, Trace
from twinloop.viewer.subjects.subject import Cloud, Column, Subject

_PERCENTILES = (0, 5, 50, 95, 100)
_ENVELOPE_COLOUR = "#6b8299"
_MAX_SCORES_LISTED = 8
_NEEDS_SCENARIO = (
    "This is what the study stored. To run the member again, give --scenario NAME, or scenario= in Python."
)


class _Envelope(Trace):
    """The members' median, inside a band of the middle 90% and one of them all."""

    def __init__(self, time: Array, percentiles: Callable[[], Array], index: tuple[int, ...], unit: str) -> None:
        self._time, self._percentiles, self._index_in_study = time, percentiles, index
        self._median: Trace | None = None
        super().__init__(lambda: self._median._opened(), unit)  # type: ignore[union-attr]

    def is_ready(self) -> bool:
        return self._median is not None and super().is_ready()

    def prepare(self, progress: Progress) -> None:
        rows = _element(self._percentiles(), self._index_in_study)
        least, low, median, high, most = (Trace.of_arrays(self._time, row, self.unit) for row in rows)
        self.bands, self._median = [(least, most), (low, high)], median


class Members(Subject):
    """A study from a file needs its `scenario` to run a member again."""

    kind = "study"

    def __init__(self, name: str, study: StudyResults, scenario: Scenario | None) -> None:
        self._study, self._scenario = study, scenario
        if scenario is not None:
            study.description.ensemble_for(scenario)  # Refuses another scenario at once.
        drawn = scenario or (study.ensemble.config.scenario if study.ensemble else None)
        super().__init__(name, schematic=_schematic(drawn))
        self.summary = repr(study).removeprefix("<Study: ").removesuffix(">")
        self._extent = (study.description.start, study.description.until)
        self._listed = self._main_scores()
        self.cloud = self._scatter()
        warnings = [f"{len(members):,} members warn: {text}" for text, members in study.warnings.items()]
        self.backdrop = [Layer("median", self._envelopes(), self._extent, warnings=warnings, colour=_ENVELOPE_COLOUR)]

    def usual_signals(self) -> list[str]:
        return list(self._study.stored_traces)[:4] or (super().usual_signals() if self.current.traces else [])

    def usual_blocks(self) -> list[str]:
        return []

    def choose(self, member: int) -> None:
        study = self._study
        if not 0 <= member < study.members:
            raise ModelError(f"There is no member {member}. They are numbered 0 to {study.members - 1}.")
        self.member = member
        if study.ensemble is None and self._scenario is None:
            self._show(self._stored(member))
            return
        until = study.description.until

        def work(progress: Progress) -> Layer:
            try:
                run = study.rerun(member, self._scenario, progress=lambda t: progress(t / until))
            except Exception as error:
                if not isinstance(until_it_failed := getattr(error, "run", None), Run):
                    raise
                run = until_it_failed
            layer = layer_of(run, f"member {member}", notable=list(study.draws))
            layer.scores = {
                path: Value(plain(run.final[path] if path in run.final else study.scores[path][member]), unit)
                for path, unit in self._listed.items()
            }
            return layer

        self.runner.submit(f"Running member {member}", work, self._show, self._failed)

    def _show(self, layer: Layer) -> None:
        self.current, self.problem = layer, ""

    def _stored(self, member: int) -> Layer:
        study, units = self._study, self._study.units
        if not study.finished[member]:
            raise ModelError(f"Member {member} has not run. Finish the study with resume=True.")
        traces = {}
        for path, stored in study.stored_traces.items():
            values = np.asarray(stored[member : member + 1])[0]
            for element, index in elements(path, values.shape[1:]).items():
                traces[element] = Trace.of_arrays(study.time, values, units[path], index=index)
        scores = {path: Value(plain(study.scores[path][member]), unit) for path, unit in self._listed.items()}
        draws = {path: values[member] for path, values in study.draws.items()}
        warnings = [_NEEDS_SCENARIO, *([f"It failed: {study.failures[member]}"] if member in study.failures else [])]
        return Layer(f"member {member}", traces, self._extent, (), scores, draws, units, list(draws), warnings)

    def _main_scores(self) -> dict[str, str]:
        """Those with limits, then those of score blocks, or else the first that vary."""
        study = self._study
        scoring = [f"{name}.y" for name, part in self.schematic.parts.items() if is_score(part.kind)]
        main = [path for path in dict.fromkeys([*study.spec, *scoring]) if path in study.scores]
        main = main or [path for path, values in study.scores.items() if (values != values[0]).any()]
        return {path: study.units.get(path, "") for path in main[:_MAX_SCORES_LISTED]}

    def _envelopes(self) -> dict[str, Trace]:
        study, traces = self._study, {}
        for path, stored in study.stored_traces.items():
            percentiles = functools.cache(lambda path=path: study.envelope(path, _PERCENTILES).values)
            for element, index in elements(path, np.shape(stored[:1, :1])[2:]).items():
                traces[element] = _Envelope(study.time, percentiles, index, study.units[path])
        return dict(traces)

    def _scatter(self) -> Cloud:
        study, labels = self._study, self._study.description.labels
        draws, scores = {}, {}
        for path, values in study.encoded.values.items():
            for element, index in elements(path + " at start" * (path in study.scores), values.shape[1:]).items():
                names = [str(each) for each in labels.get(path, ())]
                draws[element] = Column(_element(values, index), "" if names else study.units.get(path, ""), names)
        for path in dict.fromkeys([*self._listed, *study.scores]):
            values = study.scores[path]
            for element, index in elements(path, values.shape[1:]).items():
                scores[element] = Column(
                    np.where(study.finished, _element(values, index), np.nan), study.units.get(path, "")
                )
        draws["member"] = Column(np.arange(study.members))
        failing = ~study.passed() if study.finished.all() else study.failed
        return Cloud(draws | scores, (next(iter(draws)), next(iter(scores), "member")), failing)


def _element(values: Any, index: tuple[int, ...]) -> Any:
    return values[..., *index]


def _schematic(scenario: Scenario | None) -> Schematic | None:
    return Schematic.of_scenario(scenario, check(scenario)) if scenario is not None else None
