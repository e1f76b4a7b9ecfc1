"""What `twinloop fit` hands to the code that fits one kind of model."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from twinloop.signals import Signal

if TYPE_CHECKING:
    from twinloop.scenarios.job import Job


@dataclass(frozen=True)
class Record:
    """The chosen columns of one file by name, all at the same times, which start at zero, with no missing values."""

    name: str
    inputs: dict[str, Signal]
    outputs: dict[str, Signal]
    timed: bool
    """False if the file has neither times nor a rate, so that the times are row numbers."""


@dataclass(frozen=True)
class FitRequest:
    """The records to fit, those to score on, and where to write."""

    train: list[Record]
    test: list[Record]
    """The files given with --test; without any, the model holds out part of `train` itself."""
    options: dict[str, str]
    """The values of --option NAME=VALUE, as typed."""
    job: "Job"
