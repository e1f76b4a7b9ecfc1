"""Swaps a rig's devices into a scenario, and checks that the two fit."""

import dataclasses
import functools
import math
import re
from collections.abc import Collection, Iterable, Mapping
from fractions import Fraction
from typing import NamedTuple, TypeVar

from twinloop import units
from twinloop.block import Block
from twinloop.blocks.general import Select, Stack
from twinloop.checking import check
from twinloop.errors import ModelError, suggest
from twinloop.fields import Kind
from twinloop.governors import Governor
from twinloop.graph import Graph, ports_of
from twinloop.hil.ports import Port
from twinloop.hil.rigs.mapping import Limit
from twinloop.hil.rigs.proxies import Device, Disarmed, Gate, GuardLog, Residual, Source
from twinloop.hil.rigs.rig import Rig, split_path
from twinloop.scenario import Scenario
from twinloop.ticks import exact_seconds

L = TypeVar("L", bound=Limit)

GUARD, GATE, DISARMED = "guard", "guard_gate", "guard_disarmed"
_PERIOD_WITHOUT_SAMPLES = Fraction(1, 100)
_USUAL_RANGES = {"rad": (-13, 13, "deg"), "K": (200, math.inf, "degC"), "m": (-3, 3, "mm"), "A": (-20, 20, "mA")}
"""Limits outside these, with no unit, were probably meant in the unit that labs use."""


class Swapped(NamedTuple):
    """A scenario that runs on a rig."""

    scenario: Scenario
    rig: Rig
    """With every unit filled in."""
    watched: dict[str, Limit]
    """The limit on each of the guard block's watched inputs, by what a trip calls it."""
    period: float
    """The shortest of any block."""
    feedback: dict[str, list[str]]
    """The sensors that each actuator's command is computed from."""


def plain_name(path: str) -> str:
    """A path as one word: robot.torque[1] becomes robot_torque_1."""
    return re.sub(r"\W+", "_", path).strip("_")


def ports_by_name(scenario: Scenario, graph: Graph, block: str, kind: Kind) -> dict[str, Port]:
    """The inputs or outputs of a block or of a nested scenario, with their shapes and units."""
    exposed = [path for path, (each, _) in scenario.exposed.items() if each is kind]
    if block in scenario.blocks:
        names = list(ports_of(scenario.blocks[block], kind))
    elif any(path.rpartition(".")[0] == block for path in scenario.exposed):
        names = [path.rpartition(".")[2] for path in exposed if path.rpartition(".")[0] == block]
    else:
        raise ModelError(f"The scenario has no block {block!r}. {suggest(block, scenario.blocks)}")
    found = {name: graph.find(f"{block}.{name}", [kind], "use") for name in names}
    return {name: Port(name, port.unit, port.shape, port.field.dtype.name) for name, port in found.items()}


def port_at(scenario: Scenario, graph: Graph, path: str, kind: Kind) -> Port:
    """The port of a rig's path, which must name one number."""
    block, name, element = split_path(path)
    ports = ports_by_name(scenario, graph, block or name, kind)
    if not block or name not in ports:
        known = [f"{block or name}.{each}" for each in ports]
        raise ModelError(f"The rig names {path}, but that is no {kind.value} of the scenario. {suggest(path, known)}")
    shape = ports[name].shape
    if len(shape) != (element is not None) or (element is not None and element >= shape[0]):
        raise ModelError(
            f"The rig names {path}, but that port has the shape {shape}. "
            "Name a scalar port as it is, and each element of a vector like block.port[0]."
        )
    return ports[name]


def elements(path: str, port: Port) -> list[str]:
    """A path for each number of a port."""
    return [f"{path}[{index}]" for index in range(math.prod(port.shape))] if port.shape else [path]


def with_unit(limit: L, path: str, port: Port) -> L:
    """A sensor, actuator or limit with the unit of its port, unless it has one of that kind."""
    try:
        units.conversion(limit.unit, port.unit)
    except ModelError as error:
        raise ModelError(f"The rig's unit does not fit {path}: {error}.") from None
    if not limit.unit and port.unit in _USUAL_RANGES:
        low, high, likely = _USUAL_RANGES[port.unit]
        if odd := [each for each in (limit.min, limit.max) if each is not None and not low <= each <= high]:
            raise ModelError(
                f"The rig gives {path} no unit, so its limit of {odd[-1]:g} would be in the port's {port.unit}. "
                f'Say unit = "{likely}" or unit = "{port.unit}".'
            )
    return dataclasses.replace(limit, unit=limit.unit or port.unit)


def fit_rig(scenario: Scenario, graph: Graph, rig: Rig) -> Rig:
    """The rig with every unit filled in, once its paths are known to be ports of the scenario."""
    sensors = {
        path: with_unit(each, path, port_at(scenario, graph, path, Kind.OUTPUT)) if "." in path else each
        for path, each in rig.sensors.items()
    }
    actuators = {
        path: with_unit(each, path, port_at(scenario, graph, path, Kind.INPUT)) for path, each in rig.actuators.items()
    }
    return rig.replace(sensors=sensors, actuators=actuators)


def replaced_blocks(rig: Rig) -> list[str]:
    """The blocks that a rig replaces."""
    return sorted({split_path(path)[0] for path in (*rig.sensors, *rig.actuators)} - {""})


def extract(scenario: Scenario, blocks: Iterable[str], cut: Collection[str] = (), within: str = "") -> Scenario:
    """Some blocks on their own, with the wires among them that do not end in `cut`. Paths lose the prefix `within`.

    They stay nested as they were, since that decides what an `Enable`, a `Reset` or a `Trigger` governs. A scenario
    that is taken whole keeps its processes.
    """
    chosen = {path: scenario.blocks[path] for path in blocks}
    left = scenario.blocks.keys() - chosen.keys()
    processes = [each for each in scenario.processes if not any(path.startswith(each[0]) for path in left)]

    def nested(prefix: str, inside: Mapping[str, Block]) -> Scenario:
        groups: dict[str, dict[str, Block]] = {}
        for path, block in inside.items():
            name, _, rest = path.partition(".")
            groups.setdefault(name, {})[rest] = block
        part = Scenario(**{name: x[""] if "" in x else nested(f"{prefix}{name}.", x) for name, x in groups.items()})
        for function in (function for place, function in processes if place == prefix):
            part.process(function)
        # Processes may use these ports, and so may whoever asked for a nested scenario.
        if any(prefix.startswith(place) for place, _ in processes) or prefix == within != "":
            for port, (_, paths) in scenario.exposed.items():
                if port.removesuffix(port.rpartition(".")[2]) == prefix:
                    part.expose(**{port.removeprefix(prefix): [path.removeprefix(prefix) for path in paths]})
        return part

    part = nested(within, {path.removeprefix(within): block for path, block in chosen.items()})
    for target, source in scenario.wires.items():
        if target not in cut and owner(target) in chosen and owner(source) in chosen:
            part.connect(source.removeprefix(within), target.removeprefix(within))
    return part


def owner(path: str) -> str:
    """The block of a port."""
    return path.rpartition(".")[0]


def members(scenario: Scenario, block: str) -> list[str]:
    """A block itself, or the blocks of a nested scenario."""
    return [path for path in scenario.blocks if f"{path}.".startswith(f"{block}.")]


def upstream(scenario: Scenario, blocks: Iterable[str], cut: Collection[str]) -> list[str]:
    """Some blocks and all that feed them, other than through the inputs in `cut`."""
    feeders: dict[str, list[str]] = {}
    for target, source in scenario.wires.items():
        if target not in cut:
            feeders.setdefault(owner(target), []).append(owner(source))
    found = dict.fromkeys(blocks)
    waiting = list(found)
    while waiting:
        fresh = [each for each in feeders.get(waiting.pop(), ()) if each not in found]
        found |= dict.fromkeys(fresh)
        waiting += fresh
    return list(found)


def needed_by(scenario: Scenario, blocks: Iterable[str], cut: Collection[str]) -> list[str]:
    """Like `upstream`, with the whole of each conditional scenario that holds one of them."""
    governed = {
        path.removesuffix(path.rpartition(".")[2]) for path, x in scenario.blocks.items() if isinstance(x, Governor)
    }
    found = upstream(scenario, blocks, cut)
    while reached := {prefix for prefix in governed if any(path.startswith(prefix) for path in found)}:
        governed -= reached
        found = upstream(scenario, [*found, *(x for x in scenario.blocks if x.startswith(tuple(reached)))], cut)
    return found


def swap(scenario: Scenario, rig: Rig) -> Swapped:
    """The scenario with a `Device` for each block that the rig names, a guard block, and any twins."""
    return _Swap(scenario, rig).finish()


class _Swap:
    def __init__(self, original: Scenario, rig: Rig) -> None:
        self.original, self.graph = original, check(original)
        self.rig = fit_rig(original, self.graph, rig)
        periods = [exact_seconds(each.period) for each in rig.devices.values()]
        sampled = [block.timing.period for block in original.blocks.values() if block.timing]
        self.period = functools.reduce(_common, periods) if periods else min(sampled, default=_PERIOD_WITHOUT_SAMPLES)
        self.blocks = replaced_blocks(rig)
        self.scenario = original.replace(**{name: self._device(name) for name in self.blocks})
        self.watched: dict[str, tuple[str, Limit]] = {}
        self.later: list[tuple[str, str]] = []
        """Wires that must wait for the guard block."""

    def finish(self) -> Swapped:
        for name in self.blocks:
            self._check_sensed(name)
        feeds = [self._feed(path) for path in self.rig.actuators]
        controllers = [self._controller(feed) for feed in feeds]
        feedback = dict(zip(self.rig.actuators, map(self._sensors_read_by, controllers), strict=True))
        self._hold_in_manual(dict.fromkeys(name for blocks in controllers for name in blocks))
        for name in self.blocks if self.rig.twin else ():
            self._add_twin(name)
        commands = tuple(Port(plain_name(path), each.unit) for path, each in self.rig.actuators.items())
        self.later += [(feed, f"{GUARD}.{port.name}") for feed, port in zip(feeds, commands, strict=True)]
        if self.rig.limits:
            graph = check(whole := self._with_guard(commands))
            for path, limit in self.rig.limits.items():
                port = port_at(whole, graph, path, Kind.OUTPUT)
                self.watched[path] = self._element(path.partition("[")[0], path), with_unit(limit, path, port)
        scenario = self._with_guard(commands)
        period = min(block.period for block in scenario.blocks.values() if block.sampled)
        return Swapped(scenario, self.rig, {name: limit for name, (_, limit) in self.watched.items()}, period, feedback)

    def _ports(self, block: str, kind: Kind) -> dict[str, Port]:
        return ports_by_name(self.original, self.graph, block, kind)

    def _device(self, block: str) -> Device:
        outputs, sources = self._ports(block, Kind.OUTPUT), []
        for index, (path, sensor) in enumerate(self.rig.sensors.items()):
            name, port, element = split_path(path)
            if name == block:
                conversion = units.conversion(sensor.unit, outputs[port].unit)
                sources.append(Source(port, element or 0, index, *conversion))
        inputs = tuple(self._ports(block, Kind.INPUT).values())
        return Device(input_list=inputs, output_list=tuple(outputs.values()), sources=sources, period=self.period)

    def _check_sensed(self, block: str) -> None:
        for port in self._ports(block, Kind.OUTPUT).values():
            path = f"{block}.{port.name}"
            users = [target for target, source in self.scenario.wires.items() if source == path]
            users = [target for target in users if owner(target) not in self.blocks]
            if users and (missing := [each for each in elements(path, port) if each not in self.rig.sensors]):
                raise ModelError(
                    f'{path} feeds {users[0]}, but the rig has no sensor for it. Add [sensors."{missing[0]}"].'
                )

    def _feed(self, path: str) -> str:
        port = path.partition("[")[0]
        if port not in self.scenario.wires:
            raise ModelError(f"The rig has an actuator for {path}, but nothing is wired to that input.")
        return self._element(self.scenario.wires[port], path)

    def _element(self, source: str, path: str) -> str:
        """An output that gives the one number of `source` that a path names."""
        if (element := split_path(path)[2]) is None:
            return source
        name = plain_name(path)
        self.scenario.add(**{name: Select(index=element)}).connect(source, name)
        return name

    def _controller(self, feed: str) -> list[str]:
        """The blocks that compute a command, back to the devices."""
        devices = {target for target in self.scenario.wires if owner(target) in self.blocks}
        return upstream(self.scenario, [owner(self.scenario.ports(feed, Kind.OUTPUT)[0])], devices)

    def _sensors_read_by(self, blocks: list[str]) -> list[str]:
        readers = set(blocks) - set(self.blocks)
        read = {source for target, source in self.scenario.wires.items() if owner(target) in readers}
        return [path for path in self.rig.sensors if path.partition("[")[0] in read]

    def _hold_in_manual(self, blocks: Iterable[str]) -> None:
        """Put controllers in manual while the outputs are held safe, or they would wind up."""
        for name in blocks:
            switch = f"{name}.use_manual"
            if "use_manual" in ports_of(self.scenario[name], Kind.INPUT) and switch not in self.scenario.wires:
                if DISARMED not in self.scenario.blocks:
                    self.scenario.add(**{DISARMED: Disarmed(period=self.period)})
                self.scenario.connect(DISARMED, switch)

    def _add_twin(self, block: str) -> None:
        twin = f"{plain_name(block)}_twin"
        if block in self.original.blocks:
            self.scenario.add(**{twin: self.original[block]})
        else:
            self.scenario.add(**{twin: extract(self.original, members(self.original, block), within=f"{block}.")})
        for port in self._ports(block, Kind.INPUT).values():
            path, target = f"{block}.{port.name}", f"{twin}.{port.name}"
            applied = [f"{GUARD}.{plain_name(each)}_applied" for each in elements(path, port)]
            if not all(each in self.rig.actuators for each in elements(path, port)):
                if source := self.scenario.wires.get(path):
                    modelled = owner(source) in self.blocks
                    source = f"{plain_name(owner(source))}_twin.{source.rpartition('.')[2]}" if modelled else source
                    self.later.append((source, target))
            elif port.shape:
                stack = f"{plain_name(path)}_applied"
                self.scenario.add(**{stack: Stack(count=len(applied))}).connect(stack, target)
                self.later += [(source, f"{stack}.u{index + 1}") for index, source in enumerate(applied)]
            else:
                self.later.append((applied[0], target))
        for path, sensor in self.rig.sensors.items():
            if split_path(path)[0] == block:
                name, whole = f"{plain_name(path)}_residual", path.partition("[")[0]
                modelled_path = twin + path.removeprefix(block)
                self.scenario.add(**{name: Residual(period=self.period)})
                self.scenario.connect(self._element(whole, path), f"{name}.measured")
                self.scenario.connect(
                    self._element(twin + whole.removeprefix(block), modelled_path), f"{name}.modelled"
                )
                if maximum := sensor.max_residual:
                    limit = Limit(min=-maximum, max=maximum, unit=units.difference(sensor.unit))
                    self.watched[f"the residual of {path} from its twin"] = name, limit

    def _with_guard(self, commands: tuple[Port, ...]) -> Scenario:
        sensors = self.rig.sensors
        watched = [Port(f"watched_{index}", limit.unit) for index, (_, limit) in enumerate(self.watched.values())]
        logged = [
            Port("lateness", "s"),
            *(Port(f"{port.name}_{stage}", port.unit) for stage in ("requested", "applied") for port in commands),
            *(Port(f"{plain_name(path)}_valid", "1") for path, each in sensors.items() if self.rig.pulsed(each)),
            *(Port(plain_name(path), each.unit) for path, each in sensors.items() if "." not in path),
        ]
        sources = [Source(plain_name(path), 0, index) for index, path in enumerate(sensors) if "." not in path]
        guard = GuardLog(input_list=commands, output_list=logged, sources=sources, period=self.period)
        scenario = self.scenario.copy().add(**{GUARD: guard, GATE: Gate(watch_list=watched, period=self.period)})
        for source, target in self.later:
            scenario.connect(source, target)
        for port, (source, _) in zip(watched, self.watched.values(), strict=True):
            scenario.connect(source, f"{GATE}.{port.name}")
        return scenario


def _common(first: Fraction, second: Fraction) -> Fraction:
    scale = first.denominator * second.denominator
    return Fraction(math.gcd(int(first * scale), int(second * scale)), scale)
