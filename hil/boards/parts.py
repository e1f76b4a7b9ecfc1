"""Cuts some blocks out of a scenario, with a scalar port for each number that crosses the cut."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from twinloop.block import Block
from twinloop.blocks.general import Select, Stack
from twinloop.errors import ModelError
from twinloop.fields import Input, Option, Output
from twinloop.hil.ports import Port
from twinloop.hil.rigs.rig import split_path
from twinloop.hil.rigs.swapping import elements, extract, plain_name
from twinloop.scenario import Scenario
from twinloop.solvers.backends.c.names import identifier, unused


class Terminal(Block):
    """y = u, in the unit of the port that was cut away."""

    unit: Option[str] = Option("")
    u: float = Input("{unit}")
    y: float = Output("{unit}")

    def output(self, t: float) -> None:
        self.y = self.u


def crossing_paths(path: str, port: Port) -> list[str]:
    """A path for each number of a port that goes to or from a board."""
    if len(port.shape) > 1:
        raise ModelError(f"{path} has the shape {port.shape}, but only numbers and vectors go to or from a board.")
    return elements(path, port)


class Crossing(NamedTuple):
    """One number that enters or leaves a part: its path in the whole scenario, its unit, and its port in the part."""

    path: str
    unit: str
    name: str


class Part:
    """`scenario` has the blocks, and exposes `inputs` and `outputs`."""

    def __init__(self, whole: Scenario, blocks: Collection[str], cut: Collection[str] = ()) -> None:
        self.scenario = extract(whole, blocks, cut)
        self.inputs: list[Crossing] = []
        self.outputs: list[Crossing] = []
        self._entered: dict[str, str] = {}

    def take(self, path: str, port: Port, targets: Sequence[str], given_in: Sequence[str] = ()) -> None:
        """Feed some of the blocks' inputs from outside. `given_in` has each number's unit, if not the port's."""
        sources = []
        for index, each in enumerate(crossing_paths(path, port)):
            unit = given_in[index] if given_in else port.unit
            first, last = self._chain(f"{plain_name(each)}_in", unit, port.unit)
            self.inputs.append(Crossing(each, unit, name := self._unused(plain_name(each))))
            self.scenario.expose(**{name: f"{first}.u"})
            sources.append(last)
        source = sources[0]
        if port.shape:
            self.scenario.add(**{(source := self._unused(f"{plain_name(path)}_in")): Stack(count=len(sources))})
            for index, each in enumerate(sources, 1):
                self.scenario.connect(each, f"{source}.u{index}")
        self._entered[path] = source
        for target in targets:
            self.scenario.connect(source, target)

    def give(self, path: str, source: str, *units: str) -> None:
        """Show the number at `path` outside, by way of some units. `source` is the output or `take` that has it."""
        source = self._entered.get(source, source)
        if (index := split_path(path)[2]) is not None:
            self.scenario.add(**{(chosen := self._unused(f"{plain_name(path)}_element")): Select(index=index)})
            self.scenario.connect(source, source := chosen)
        first, last = self._chain(f"{plain_name(path)}_out", *units)
        self.outputs.append(Crossing(path, units[-1], name := self._unused(plain_name(path))))
        self.scenario.connect(source, first).expose(**{name: f"{last}.y"})

    def _chain(self, stem: str, *units: str) -> tuple[str, str]:
        """The first and last of a row of terminals, between which the wires convert."""
        names: list[str] = []
        for unit in dict.fromkeys(units):
            self.scenario.add(**{(name := self._unused(stem)): Terminal(unit=unit)})
            if names:
                self.scenario.connect(names[-1], name)
            names.append(name)
        return names[0], names[-1]

    def _unused(self, name: str) -> str:
        return unused(
            identifier(name), {*(path.partition(".")[0] for path in self.scenario.blocks), *self.scenario.exposed}
        )
