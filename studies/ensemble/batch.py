"""`Batch`: the results of some members."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from twinloop.fields import Array, Shape
from twinloop.graph import Port
from twinloop.solvers.runtime.model import Model


class Kept(NamedTuple):
    """The shape, for one member, of everything that a study keeps."""

    final: Mapping[str, Shape]
    traces: Mapping[str, Shape]
    """With time as the first axis."""
    units: Mapping[str, str]
    inner: Sequence[str] = ()
    """The states and memory among `final`, which a block's name means only if it has no output there."""

    def bytes_each(self, *, traces: bool = True) -> int:
        """What one member's results take."""
        return 8 * sum(map(math.prod, [*self.final.values(), *(self.traces.values() if traces else ())]))


def score_of(port: Port, final: Callable[[Port], Any]) -> Any:
    """A field's final values, but infinite where they are only a lower bound, so that they meet no limit."""
    values = final(port)
    for name, flag in port.node.fields.items():
        if flag.unbounds == port.name:
            values = np.where(final(Port(port.node, name)), math.inf, values)
    return values


@dataclass(eq=False)
class Batch:
    """Members are the first axis. What a member did not reach is NaN."""

    final: dict[str, Array]
    traces: dict[str, Array]
    failures: dict[int, str] = field(default_factory=dict)
    warnings: dict[str, list[int]] = field(default_factory=dict)
    """The members that ended with each warning."""
    seconds: float = 0.0

    @classmethod
    def blank(cls, kept: Kept, count: int) -> "Batch":
        """Room for the results of `count` members."""
        final, traces = (
            {path: np.full((count, *shape), math.nan) for path, shape in shapes.items()}
            for shapes in (kept.final, kept.traces)
        )
        return cls(final, traces)

    def put(self, members: np.ndarray, part: "Batch") -> None:
        """Take in the results of some of the members."""
        arrays: list[tuple[dict[str, Any], dict[str, Any]]] = [(self.final, part.final), (self.traces, part.traces)]
        for mine, theirs in arrays:
            for path, values in mine.items():
                values[members] = theirs[path]
        self.failures |= {int(members[row]): cause for row, cause in part.failures.items()}
        for text, rows in part.warnings.items():
            self.warnings.setdefault(text, []).extend(members[rows].tolist())

    def collect(
        self, model: Model, rows: np.ndarray, final: Callable[[Port], np.ndarray], trace: Callable[[str], np.ndarray]
    ) -> None:
        """Fill some rows. The functions give a field's or a trace's values: for each row, or one for all."""
        for path, values in self.final.items():
            values[rows] = score_of(model.results[path], final)
        for path, values in self.traces.items():
            values[rows] = trace(path)
        for text, port in model.warning_flags.items():
            if (flags := port.field.raised(final(port))).any():
                raised = np.broadcast_to(flags.reshape(-1, port.size).any(axis=1), rows.shape)
                self.warnings.setdefault(text, []).extend(rows[raised].tolist())
