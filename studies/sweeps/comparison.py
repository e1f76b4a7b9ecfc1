"""`compare`: several controllers on the same draws and the same noise."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from twinloop.errors import ModelError, SimulationError
from twinloop.results.reports import Report
from twinloop.results.run import Paths
from twinloop.scenario import Scenario
from twinloop.studies.sweeps.costs import Cost, costs_of
from twinloop.studies.sweeps.specs import Spec
from twinloop.studies.sweeps.study import Study
from twinloop.studies.sweeps.sweeping import sweep

if TYPE_CHECKING:
    import pandas as pd


class Difference(NamedTuple):
    """One contender's score less another's, member by member, where both ran to the end."""

    mean: float
    low: float
    high: float
    """With `low`, the 95% interval of the mean."""
    members: int


class Duel(NamedTuple):
    """How many members only one of two contenders passes, and the chance of so uneven a split by luck (McNemar)."""

    only_first: int
    only_second: int
    p_value: float


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Studies by name, in which member i is always the same plant with the same noise."""

    studies: Mapping[str, Study]

    def __post_init__(self) -> None:
        (name, first), *others = self.studies.items()
        for other, study in others:
            ours, theirs = first.encoded, study.encoded
            alike = [np.array_equal(each, theirs.values.get(path, ())) for path, each in ours.values.items()]
            if not (all(alike) and np.array_equal(ours.noise, theirs.noise)):
                raise ModelError(
                    f"{name} and {other} did not meet the same draws. PlusMinus gives the same only if their nominal "
                    "values agree; otherwise use a SciPy distribution."
                )

    def __getitem__(self, name: str) -> Study:
        return Paths("contender", self.studies, self.studies.__getitem__)[name]

    def __repr__(self) -> str:
        return "\n".join(f"{name}: {study!r}" for name, study in self.studies.items())

    def _repr_html_(self) -> str:
        frame = self.to_pandas().reset_index()
        return Report("").table(list(frame), frame.itertuples(index=False)).fragment()

    def difference(self, first: str, second: str, score: Cost) -> Difference:
        """The first's score less the second's. Pairing takes the spread between plants out of the interval."""
        from scipy import stats

        ours, theirs = (costs_of(score, self[name].final, self[name].failures) for name in (first, second))
        if unbounded := int((np.isinf(ours) | np.isinf(theirs)).sum()):
            raise SimulationError(
                f"The score is infinite in {unbounded:,} members, as when they never settle, so it has no mean. "
                "Run for longer, or compare their passing with duel()."
            )
        gaps = (ours - theirs)[np.isfinite(ours - theirs)]
        if len(gaps) < 2:
            raise SimulationError(f"{first} and {second} both have a score in {len(gaps)} members, and it takes two.")
        margin = float(stats.t.ppf(0.975, len(gaps) - 1) * stats.sem(gaps))
        return Difference(mean := float(gaps.mean()), mean - margin, mean + margin, len(gaps))

    def duel(self, first: str, second: str, spec: Spec | None = None) -> Duel:
        """Whether one of two passes more often than luck explains."""
        from scipy.stats import binomtest

        ours, theirs = self[first].passed(spec), self[second].passed(spec)
        wins, losses = int((ours & ~theirs).sum()), int((theirs & ~ours).sum())
        return Duel(wins, losses, float(binomtest(wins, wins + losses).pvalue) if wins + losses else 1.0)

    def to_pandas(self, spec: Spec | None = None) -> "pd.DataFrame":
        """A row for each contender: its pass rate, and the median and range of each score that the spec limits."""
        import pandas as pd

        rows = {}
        for name, study in self.studies.items():
            rate = study.pass_rate(spec)
            rows[name] = {"pass_rate": rate.rate, "low": rate.low, "high": rate.high, "failed": len(study.failures)}
            for path in study.limits(spec):
                values = pd.Series(study.scores[path].ravel())
                rows[name] |= {f"{path} {what}": values.agg(what) for what in ("min", "median", "max")}
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("contender")


def compare(contenders: Mapping[str, Scenario], until: Any, **options: Any) -> Comparison:
    """Sweep each scenario with the same `options`, which are `sweep`'s.

    Noise follows a block's name, so give a sensor the same name in each scenario.
    """
    if not isinstance(contenders, Mapping) or len(contenders) < 2:
        raise ModelError("compare takes two or more scenarios by name, such as {'pid': first, 'mpc': second}.")
    if "out" in options:
        raise ModelError(
            "Each contender needs a file of its own. Sweep each with out=, then make a Comparison of them."
        )
    report = options.pop("progress", None) or (lambda done: None)
    studies: dict[str, Study] = {}
    for name, scenario in contenders.items():
        before = sum(study.members for study in studies.values())
        studies[name] = sweep(scenario, until, progress=lambda done, before=before: report(before + done), **options)  # type: ignore[misc]
        comparison = Comparison(studies)  # Refuses unequal draws before the next contender runs.
    return comparison
