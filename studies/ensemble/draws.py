"""`Draws`: the members' values as arrays of numbers, which can be cut, sent and stored."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from twinloop.block import Block, quantity
from twinloop.errors import ModelError
from twinloop.fields import Kind
from twinloop.graph import Graph
from twinloop.scenario import Scenario
from twinloop.studies.ensemble.config import SweepConfig, is_structural, setting_shape, target

MOST_MEMBERS = 10**8
Choices = Mapping[str, list[Any]]
"""The distinct blocks, options, tables or periods of each path that shapes the model."""


@dataclass(frozen=True, eq=False)
class Draws:
    """Members are the first axis. For a path that shapes the model, a value is an index into its choices."""

    values: dict[str, np.ndarray]
    noise: np.ndarray
    """The number of each member's noise streams, which is `member=` of `simulate`."""
    ordinary: bool = False
    """Whether every member is known to be sound and to share its variant's model, so that none needs screening."""
    paired: bool = False
    """Whether each even member and the next differ so little that they are to take the same steps."""
    rtol: float = 0.0
    """A looser tolerance that will do for these members. Those in lanes take it, if the solver is the default."""

    def __len__(self) -> int:
        return len(self.noise)

    def __getitem__(self, members: Any) -> "Draws":
        values = {path: each[members] for path, each in self.values.items()}
        return Draws(values, self.noise[members], self.ordinary, self.paired, self.rtol)


def member_count(count: Any, what: str = "members") -> int:
    """A number of members, if it is a sensible one."""
    if not hasattr(count, "__index__") or not 1 <= count <= MOST_MEMBERS:
        raise ModelError(f"{what} is {count!r:.40}, but must be a whole number from 1 to {MOST_MEMBERS:,}.")
    return int(count)


def holds_blocks(values: Any) -> bool:
    """Whether a list's values are blocks or scenarios, to be swapped in."""
    return hasattr(values, "__len__") and isinstance(next(iter(values), None), Block | Scenario)


def encode(config: SweepConfig, count: int, given: Mapping[str, Any], noise: Any = None) -> tuple[Draws, Choices]:
    """Users' values as numbers in their fields' units and shapes."""
    values, choices = {}, {}
    for path, column in given.items():
        if holds_blocks(column) and path.rpartition(".")[0] not in config.scenario.blocks:
            values[path], choices[path] = _distinct(column)
            if wrong := [each for each in choices[path] if not isinstance(each, Block | Scenario)]:
                raise ModelError(f"The list for {path} holds {wrong[0]!r:.60} among its blocks. Give only blocks.")
    scenario = config.scenario.replace(**{path: each[0] for path, each in choices.items()})
    for path, column in given.items():
        if path not in choices and is_structural(scenario, path):
            values[path], choices[path] = _distinct(column)
    graph = config.built({path: each[0] for path, each in choices.items()})[1].graph
    values = {path: values[path] if path in choices else _numbers(graph, path, each) for path, each in given.items()}
    streams = np.arange(count) if noise is None else np.asarray(noise)
    if streams.dtype.kind not in "iu" or streams.shape not in ((), (count,)):
        raise ModelError(f"noise= takes one whole number, or one for each of the {count} members, not {noise!r:.60}.")
    return Draws(values, np.broadcast_to(streams, (count,)).astype(np.int64)), choices


def _distinct(column: Any) -> tuple[np.ndarray, list[Any]]:
    found: dict[object, tuple[int, Any]] = {}
    codes = []
    for each in column:
        each = each.item() if isinstance(each, np.generic) else each
        key = (type(each), each) if isinstance(each, str | int | float) else id(each)
        codes.append(found.setdefault(key, (len(found), each))[0])
    return np.array(codes), [each for _, each in found.values()]


def _numbers(graph: Graph, path: str, column: Any) -> np.ndarray:
    port, index = target(graph, path)
    if hasattr(column, "magnitude") or not any(map(_has_unit, () if _is_plain(column) else column)):
        numbers, unit = quantity(port.field, column, path, port.unit, port.nominal)
    else:
        converted = [quantity(port.field, each, path, port.unit, port.nominal) for each in column]
        numbers, unit = port.field.number([each for each, _ in converted], path), max(each for _, each in converted)
    if unit and not port.unit:
        raise ModelError(f"{path} has no unit, so give plain numbers in place of values in {unit}.")
    shape = () if index else setting_shape(port)
    if numbers.ndim == 1 and port.field.kind is not Kind.PARAM:
        return np.broadcast_to(numbers.reshape(-1, *[1] * len(shape)), (len(numbers), *shape))
    if numbers.shape[1:] != shape:
        advice = f" For one element, write {path}[{','.join('0' * len(shape))}]." if shape else ""
        raise ModelError(
            f"{path} has shape {shape}, but each member was given a value of shape {numbers.shape[1:]}.{advice}"
        )
    return np.asarray(numbers)


def _is_plain(column: Any) -> bool:
    return getattr(getattr(column, "dtype", None), "kind", "O") in "biuf"


def _has_unit(value: Any) -> bool:
    return isinstance(value, str) or hasattr(value, "magnitude")
