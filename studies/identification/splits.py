"""Dividing records into those that a model learns from and those that judge it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

from twinloop.errors import ModelError
from twinloop.studies.identification.lags import check_count
from twinloop.studies.identification.recordings import Recording


@dataclass(frozen=True)
class Folds:
    """Cross-validation, for short records: each of `count` stretches of every record is held out in turn."""

    count: int = 4

    def __post_init__(self) -> None:
        check_count("The number of folds", self.count, 2, 100)


Records: TypeAlias = Recording | Sequence[Recording]
Validation: TypeAlias = float | Folds | Records


class Split(NamedTuple):
    train: list[Recording]
    validation: list[Recording]


def partition(train: Records, validation: Validation) -> tuple[list[Recording], list[Split]]:
    """All the records, uncut, and each way to split them."""
    records = alike(train)
    if isinstance(validation, Folds):
        edges = [each / validation.count for each in range(validation.count + 1)]
        return records, [_holding_out(records, *stretch) for stretch in pairwise(edges)]
    if isinstance(validation, int | float):
        if not 0 < validation < 1:
            raise ModelError(f"validation is {validation}, but must be a share between 0 and 1, Folds or records.")
        return records, [_holding_out(records, 1 - validation, 1.0)]
    held_out = alike(validation, records[0])
    return records + held_out, [Split(records, held_out)]


def alike(given: Records, first: Recording | None = None) -> list[Recording]:
    """Records as a list, all in the order and units of the first."""
    records = listed(given, "The list of records")
    for each in records:
        if not isinstance(each, Recording):
            raise ModelError(f"Expected a Recording(inputs, outputs) or a list of them, not {each!r:.60}.")
    first = records[0] if first is None else first
    return [each.matched(first.input_ports, first.output_ports, first.period) for each in records]


def listed(given: Any, what: str) -> list[Any]:
    if not (items := list(given) if isinstance(given, list | tuple) else [given]):
        raise ModelError(f"{what} is empty. Give at least one.")
    return items


def _holding_out(records: list[Recording], begin: float, end: float) -> Split:
    split = Split([], [])
    for record in records:
        first, last = round(begin * len(record)), round(end * len(record))
        split.train.extend([record[:first]] * (begin > 0) + [record[last:]] * (end < 1))
        split.validation.append(record[first:last])
    return split
