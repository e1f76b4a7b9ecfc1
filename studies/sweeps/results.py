"""`StudyResults`: what a sweep found, as files, plots and reports read it."""

import functools
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from twinloop.elements import split_index
from twinloop.errors import ModelError
from twinloop.fields import Array
from twinloop.results.run import Paths, Run
from twinloop.results.run_data import part_of
from twinloop.results.tables import element_names
from twinloop.scenario import Scenario
from twinloop.studies.ensemble.draws import Draws
from twinloop.studies.ensemble.ensemble import Ensemble
from twinloop.studies.ensemble.memory import check_fits
from twinloop.studies.sweeps import specs
from twinloop.studies.sweeps.description import Description
from twinloop.studies.sweeps.specs import Limits, PassRate, Spec

if TYPE_CHECKING:
    import pandas as pd

_ENVELOPE_BYTES_AT_ONCE = 2**26


class Envelope(NamedTuple):
    """Percentiles of a signal over the members: `values[k]` is `percentiles[k]` at each of `time`."""

    time: Array
    percentiles: tuple[float, ...]
    values: Array
    unit: str
    members: int
    """How many it covers, which is all that ran to the end."""


@dataclass(eq=False, repr=False)
class StudyResults:
    """Every member's draws and scores. Members are the first axis of each array."""

    description: Description
    encoded: Draws
    scores: Mapping[str, Array]
    stored_traces: Mapping[str, Any]
    """Arrays, or what reads slices of them from the study's file."""
    failures: dict[int, str]
    """The cause for each member that did not reach the end."""
    warnings: dict[str, list[int]]
    """The members that ended with each warning."""
    finished: np.ndarray
    """Which members have run. All have, unless the study was interrupted."""
    wall_time: float = 0.0
    ensemble: Ensemble | None = field(default=None)

    @property
    def members(self) -> int:
        """How many there are."""
        return len(self.encoded)

    @property
    def units(self) -> Mapping[str, str]:
        """The unit of each draw, score and trace that has one."""
        return self.description.kept.units

    @property
    def spec(self) -> dict[str, Limits]:
        """The limits that the study was given."""
        return self.description.spec

    @property
    def time(self) -> Array:
        """The times of the traces' rows."""
        return self.description.time

    @property
    def final(self) -> "Scores":
        """Each score at the end; NaN for a member that failed."""
        return Scores(self.scores, self.description.kept.inner)

    @property
    def draws(self) -> Mapping[str, np.ndarray]:
        """Each varied path's values, in its unit. Blocks appear as text."""
        labels, values = self.description.labels, self.encoded.values
        return Paths(
            "varied path", values, lambda path: np.array(labels[path])[values[path]] if path in labels else values[path]
        )

    @property
    def traces(self) -> Mapping[str, Array]:
        """Each logged signal, by member and then by row of `time`; NaN after a member failed."""

        def read(path: str) -> Array:
            stored = self.stored_traces[path]
            check_fits(8 * stored.size, f"The traces of {path}", "Use envelope(), or read slices of stored_traces.")
            return np.asarray(stored[:])

        return Paths("logged signal", self.stored_traces, read, part=functools.partial(part_of, leading=2))

    @property
    def failed(self) -> np.ndarray:
        """Which members did not reach the end."""
        mask = np.zeros(self.members, bool)
        mask[list(self.failures)] = True
        return mask

    def __repr__(self) -> str:
        facts = [f"{self.members:,} members of {self.description.until:g} s", f"{len(self.failures):,} failed to run"]
        if not self.finished.all():
            facts.append(f"only {self.finished.sum():,} finished")
        elif self.spec:
            facts.append(f"pass rate {self.pass_rate()}")
        return f"<Study: {', '.join(facts)}>"

    def limits(self, spec: Spec | None = None) -> dict[str, Limits]:
        """A specification, by default the study's own, in the units of the scores."""
        return self.spec if spec is None else specs.limits_of(spec, self.scores, self.description.kept)

    def passed(self, spec: Spec | None = None) -> np.ndarray:
        """Which members ran to the end and met every limit."""
        if not self.finished.all():
            raise ModelError(
                f"Only {self.finished.sum():,} of {self.members:,} members have run. Finish the study with resume=True."
            )
        passed = ~self.failed
        for path, limits in self.limits(spec).items():
            passed &= limits.met_by(self.scores[path])
        return passed

    def pass_rate(self, spec: Spec | None = None, *, confidence: float = 0.95) -> PassRate:
        """The share of all members that passed, with its confidence interval."""
        return specs.pass_rate(self.passed(spec), confidence)

    def envelope(self, path: str, percentiles: Sequence[float] = (5, 50, 95)) -> Envelope:
        """Percentiles of a logged signal at each time. A study on disk is read a slice at a time."""
        path = Paths("logged signal", self.stored_traces, str)[path]
        stored, sound = self.stored_traces[path], self.finished & ~self.failed
        if not sound.any():
            raise ModelError(f"No member ran to the end, so {path} has no envelope. See study.failures.")
        if not len(percentiles) or not all(0 <= each <= 100 for each in percentiles):
            raise ModelError(f"Percentiles lie from 0 to 100, unlike {percentiles!r:.60}.")
        step = max(_ENVELOPE_BYTES_AT_ONCE * len(self.time) // (8 * max(stored.size, 1)), 1)
        chunks = [
            np.percentile(stored[:, start : start + step][sound], percentiles, axis=0, overwrite_input=True)
            for start in range(0, len(self.time), step)
        ]
        values = np.concatenate(chunks, axis=1)
        return Envelope(self.time, tuple(percentiles), values, self.units[path], int(sound.sum()))

    def rerun(self, member: int, scenario: Scenario | None = None, **options: Any) -> Run:
        """One member alone, with every output logged. `options` are `simulate`'s. A loaded study needs its scenario."""
        if not hasattr(member, "__index__") or not 0 <= member < self.members:
            raise ModelError(f"There is no member {member!r}. They are numbered 0 to {self.members - 1}.")
        ensemble = self.ensemble if scenario is None else self.description.ensemble_for(scenario)
        if ensemble is None:
            raise ModelError("A study's file holds no code. Give the scenario too: study.rerun(member, scenario).")
        run = ensemble.simulate(self.encoded[[member]], **options)
        if scenario is not None and self.description.hashes and not self.description.comparable:
            warnings.warn(
                "Another version of twinloop wrote this study, so this one cannot check that the scenario is the one "
                f"that was studied. Compare the run's final values with those of member {member}.",
                stacklevel=2,
            )
        return run

    def to_pandas(self, spec: Spec | None = None) -> "pd.DataFrame":
        """One row for each member: its draws, its scores, whether it passed, and why it failed to run."""
        import pandas as pd

        columns: dict[str, Any] = {}
        for table, suffix in ((self.draws, " at start"), (self.scores, "")):
            for path, values in table.items():
                names = element_names(path + (suffix if path in self.scores else ""), values.shape[1:])
                columns |= dict(zip(names, values.reshape(self.members, -1).T, strict=True))
        columns["noise"] = self.encoded.noise
        columns |= {"passed": self.passed(spec)} if self.finished.all() else {"finished": self.finished}
        frame = pd.DataFrame(columns).rename_axis("member")
        frame["failure"] = pd.Series(self.failures, dtype="str")
        frame.attrs["units"] = dict(self.units)
        return frame


class Scores(Paths[Array]):
    """Scores and their elements by path, or by the name of a block."""

    def __init__(self, scores: Mapping[str, Array], inner: Collection[str]) -> None:
        super().__init__("score", scores, scores.__getitem__)
        self._inner = inner

    def full_name(self, path: str) -> str:
        """The path that a name stands for."""
        return specs.full_name(path, self, self._inner)

    def __getitem__(self, path: str) -> Array:
        if isinstance(path, str) and path not in self and "[" in path:
            element: Array = part_of(self[split_index(path)[0]], path, leading=1)
            return element
        return super().__getitem__(self.full_name(path))
