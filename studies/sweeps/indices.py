"""`Indices`: how much each factor moves a score, as plots and reports read it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from twinloop.errors import SimulationError
from twinloop.fields import Array
from twinloop.studies.sweeps.costs import Cost, costs_of
from twinloop.studies.sweeps.results import StudyResults

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Indices:
    """The results of one design, and the analysis that goes with it."""

    method: str
    factors: list[str]
    study: StudyResults
    _analyse: Callable[[Array], Mapping[str, Any]]

    def __repr__(self) -> str:
        return f"<Sensitivity: {self.method}, {len(self.factors)} factors, {self.study.members:,} members>"

    def indices(self, score: Cost | None = None) -> "pd.DataFrame":
        """A row for each factor. Without a score, they are for whether a member passes.

        Sobol gives `first` and `total`; Morris gives `mu_star`, `mu` and `sigma`, in the score's unit for a step
        across the factor's whole range of probability. A `_margin` is half a 95% interval.
        """
        import pandas as pd

        study = self.study
        values = study.passed().astype(float) if score is None else costs_of(score, study.final, study.failures)
        if len(unusable := np.flatnonzero(~np.isfinite(values))):
            cause = study.failures.get(int(unusable[0]), "Its score is not finite.")
            raise SimulationError(
                f"The indices need every member's score, and {len(unusable):,} have none. "
                f"Member {unusable[0]}: {cause} Narrow vary=, or ask for the indices of passing, with indices()."
            )
        with np.errstate(invalid="ignore", divide="ignore"):
            # A score that never moves has no variance to share out.
            columns = self._analyse(values) if np.ptp(values) else dict.fromkeys(COLUMNS[self.method], 0.0)
        return pd.DataFrame(columns, index=pd.Index(self.factors, name="factor"))


COLUMNS = {
    "Sobol": {"first": "S1", "first_margin": "S1_conf", "total": "ST", "total_margin": "ST_conf"},
    "Morris": {"mu_star": "mu_star", "mu_star_margin": "mu_star_conf", "mu": "mu", "sigma": "sigma"},
}
