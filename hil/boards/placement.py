"""Which of a loop's blocks go on the board, what crosses to them, and the scenario that logs them."""

from collections.abc import Sequence

from twinloop import units
from twinloop.errors import ModelError, listing, suggest
from twinloop.fields import Array, Kind, Memory
from twinloop.graph import Graph
from twinloop.hil.boards.parts import Crossing, Part, crossing_paths
from twinloop.hil.ports import Port
from twinloop.hil.rigs.mapping import Limit
from twinloop.hil.rigs.proxies import RUNNING, Device, Source
from twinloop.hil.rigs.rig import Rig, split_path
from twinloop.hil.rigs.swapping import (
    GUARD,
    members,
    needed_by,
    owner,
    plain_name,
    port_at,
    ports_by_name,
    replaced_blocks,
    swap,
)
from twinloop.scenario import Scenario
from twinloop.solvers.runtime.simulation import Simulation


class BoardLog(Device):
    """Shows what the guard on the board is doing."""

    lost: Array = Memory(0.0, shape=1, warning="some of the board's reports were lost; those rows repeat the last")

    def open(self) -> None:
        Device.open(self)
        RUNNING.get().lost = self.lost.data


class Setpoints:
    """The sources that stay on the computer. They run on their own, since the board needs them in advance."""

    def __init__(self, part: Part, seed: int) -> None:
        self._names = [each.name for each in part.outputs]
        self.simulation = Simulation(part.scenario, log=[], seed=seed) if self._names else None

    def at(self, t: float) -> list[float]:
        """Their values at a time that is not before the last."""
        if self.simulation is None:
            return []
        self.simulation.advance(max(t, self.simulation.time))
        return [float(self.simulation[name]) for name in self._names]


class Placement:
    """`board` is the part to export, and its first output is the command. `sent` has the computer's setpoints."""

    def __init__(
        self, scenario: Scenario, graph: Graph, rig: Rig, setpoints: Sequence[str], log: Sequence[str]
    ) -> None:
        if scenario.processes:
            raise ModelError("A process runs in Python, which a board cannot. Use a StateMachine, or changes=.")
        self.scenario, self.graph, self._plants = scenario, graph, replaced_blocks(rig)
        for path in rig.limits:
            if not members(scenario, split_path(path)[0]):
                raise ModelError(f"A board cannot watch the limit on {path}, which is not in the loop. Remove it.")
        self._swapped = swapped = swap(scenario, rig.replace(twin=False))
        self.rig = swapped.rig
        ((command, actuator),) = self.rig.actuators.items()
        self.feedback = swapped.feedback[command]
        plant = {each for name in self._plants for each in members(scenario, name)}
        self.on_computer = self._sources(setpoints, plant)

        feed = scenario.wires[scenario.ports(command.partition("[")[0], Kind.INPUT)[0]]
        watched = {path: self._inner(path) for path in rig.limits}
        away = plant | set(self.on_computer)
        cut = [target for target, source in scenario.wires.items() if owner(source) in away]
        roots = [owner(each) for each in (feed, *watched.values(), *map(self._inner, log))]
        self.on_board = needed_by(scenario, [name for name in roots if name not in away], cut)
        if not self.on_board:
            raise ModelError(f"No block is left to compute {command} on the board. Name fewer setpoints.")
        self.board, self._computer = Part(scenario, self.on_board), Part(scenario, self.on_computer)
        self.places: list[int] = []
        """Where each of the board's inputs is among the rig's sensors, followed by `sent`."""
        self._take_sensors()
        self.sent = self._take_setpoints()

        element = split_path(command)[2]
        wired = feed if element is None or not self._port(feed).shape else f"{feed}[{element}]"
        self.board.give(wired, feed, port_at(scenario, graph, command, Kind.INPUT).unit, actuator.unit)
        self.limits: dict[str, tuple[int, Limit]] = {}
        for path, source in watched.items():
            if owner(source) in plant and path not in self.rig.sensors:
                raise ModelError(f"The rig has a limit on {path}, but no sensor for it.")
            self.limits[path] = len(self.board.outputs), swapped.watched[path]
            self.board.give(path, source, self._port(source).unit, swapped.watched[path].unit)
        self._give_logged(away, [feed, *map(self._inner, log)])

    def setpoints(self, seed: int) -> Setpoints:
        """The sources on the computer, at time 0."""
        return Setpoints(self._computer, seed)

    def logging(self, period: float) -> tuple[Scenario, list[str]]:
        """The loop with a `Device` for each block that the board runs or reads, and the paths that have values.

        The devices' readings are those of a report: the sensors, setpoints and outputs, the applied command, and the
        time of a step.
        """
        reported = [*self.sent, *self.board.outputs]
        first, devices = len(self.rig.sensors), {}
        for name in self._plants:
            devices[name] = self._swapped.scenario[name].replace(period=period)
        known = [path.partition("[")[0] for path in self.rig.sensors if "." in path]
        for name in (*self.on_board, *self.on_computer):
            inputs, outputs = (ports_by_name(self.scenario, self.graph, name, x) for x in (Kind.INPUT, Kind.OUTPUT))
            sources = []
            for index, (path, unit, _) in enumerate(reported, first):
                whole = self._inner(path)
                if owner(whole) == name:
                    port = self._port(whole)
                    sources.append(
                        Source(port.name, split_path(path)[2] or 0, index, *units.conversion(unit, port.unit))
                    )
                    known.append(whole)
            lists = {"input_list": tuple(inputs.values()), "output_list": tuple(outputs.values())}
            devices[name] = Device(**lists, sources=sources, period=period)
        ((command, actuator),), last = self.rig.actuators.items(), first + len(reported)
        shown = {
            Port(f"{plain_name(command)}_requested", actuator.unit): first + len(self.sent),
            Port(f"{plain_name(command)}_applied", actuator.unit): last,
            Port("step_time", "s"): last + 1,
        }
        shown |= {Port(x, y.unit): index for index, (x, y) in enumerate(self.rig.sensors.items()) if "." not in x}
        sources = [Source(port.name, 0, index) for port, index in shown.items()]
        loop = self.scenario.replace(**devices)
        others = [name for name in loop.blocks if name not in devices]
        known += [f"{name}.{port}" for name in others for port in self.graph.nodes[name].names(Kind.OUTPUT)]
        known += [x for x, (kind, inner) in loop.exposed.items() if kind is Kind.OUTPUT and inner[0] in known]
        loop.add(**{GUARD: BoardLog(output_list=tuple(shown), sources=sources, period=period)})
        return loop, list(dict.fromkeys([*known, *(f"{GUARD}.{port.name}" for port in shown)]))

    def _inner(self, path: str) -> str:
        """The block's own output behind a path."""
        return self.scenario.ports(path.partition("[")[0], Kind.OUTPUT)[0]

    def _port(self, output: str) -> Port:
        return ports_by_name(self.scenario, self.graph, owner(output), Kind.OUTPUT)[output.rpartition(".")[2]]

    def _readers(self, output: str) -> list[str]:
        wires = self.scenario.wires.items()
        return [target for target, source in wires if source == output and owner(target) in self.on_board]

    def _sources(self, names: Sequence[str], plant: set[str]) -> list[str]:
        blocks: list[str] = []
        for name in names:
            if not (named := members(self.scenario, name)):
                raise ModelError(f"setpoints names {name!r}, which is no block. {suggest(name, self.scenario.blocks)}")
            blocks += (found := needed_by(self.scenario, named, ()))
            if read := plant.intersection(found):
                raise ModelError(f"{name} cannot be a setpoint: it depends on {listing(read)}, which is on the rig.")
        return list(dict.fromkeys(blocks))

    def _take_sensors(self) -> None:
        sensors = self.rig.sensors
        for whole in dict.fromkeys(path.partition("[")[0] for path in sensors if "." in path):
            port = self._port(source := self._inner(whole))
            watched = any(self._inner(path) == source for path in self.rig.limits)
            if self._readers(source) or watched:
                paths = crossing_paths(whole, port)
                if missing := [each for each in paths if each not in sensors]:
                    raise ModelError(f'The board needs all of {whole}. Add [sensors."{missing[0]}"].')
                self.board.take(source, port, self._readers(source), [sensors[each].unit for each in paths])
                self.places += [list(sensors).index(each) for each in paths]

    def _take_setpoints(self) -> list[Crossing]:
        for name in self.on_computer:
            for port in ports_by_name(self.scenario, self.graph, name, Kind.OUTPUT).values():
                path = f"{name}.{port.name}"
                readers = [owner(target) for target, source in self.scenario.wires.items() if source == path]
                if set(readers) - set(self.on_computer) or any(self._inner(x) == path for x in self.rig.limits):
                    self.board.take(path, port, self._readers(path))
                    for each in crossing_paths(path, port):
                        self.places.append(len(self.rig.sensors) + len(self._computer.outputs))
                        self._computer.give(each, path, port.unit)
        return self._computer.outputs

    def _give_logged(self, away: set[str], wanted: list[str]) -> None:
        """Those, the sources' outputs, and whatever a block that is left on the computer reads."""
        for target, source in self.scenario.wires.items():
            if owner(target) not in {*away, *self.on_board} or not self.graph.nodes[owner(source)].sources:
                wanted.append(source)
        for source in dict.fromkeys(each for each in wanted if owner(each) in self.on_board):
            for path in crossing_paths(source, port := self._port(source)):
                if all(path != each.path for each in self.board.outputs):
                    self.board.give(path, source, port.unit)
