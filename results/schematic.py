"""`Schematic`: a scenario's blocks, ports, wires and settings as plain data, which fits in JSON and holds no code."""

import dataclasses
import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from twinloop.block import TIMING, Block, as_given
from twinloop.fields import SETTINGS, Field, Kind
from twinloop.graph import Graph, Node, Port
from twinloop.results.run_data import RunData
from twinloop.results.tables import columns_of, format_value
from twinloop.scenario import Scenario
from twinloop.units import Difference, is_difference

Role: TypeAlias = Literal["parameter", "option", "timing", "state", "fixed"]

MAX_ELEMENTS = 16
"""A larger array is only described."""
_MAX_LETTERS = 80
_MAX_LETTERS_IN_LINES = 4000
_MAX_IN_DECLARED_ORDER = 20
"""A block with more settings lists first those that were given."""


@dataclass(frozen=True)
class Setting:
    """A parameter, option or initial state. A `value` that cannot be typed is text that describes it."""

    value: Any
    unit: str = ""
    role: Role = "fixed"
    given_unit: str = ""
    """The unit in which the user wrote it, if the block knows."""
    low: float = -math.inf
    high: float = math.inf
    positive: bool = False
    choices: list[Any] = field(default_factory=list)
    doc: str = ""


@dataclass(frozen=True)
class Part:
    """One block. `outputs` gives each one's unit, and `style` says how it runs, if that is known."""

    kind: str
    inputs: list[str]
    outputs: dict[str, str]
    settings: dict[str, Setting]
    style: Literal["continuous", "sampled", "python", ""] = ""
    doc: str = ""


@dataclass(frozen=True)
class Schematic:
    """Blocks by path, the output that feeds each input, and the names under which nested scenarios expose ports."""

    parts: dict[str, Part] = field(default_factory=dict)
    wires: dict[str, str] = field(default_factory=dict)
    exposed: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def of_scenario(cls, scenario: Scenario, graph: Graph) -> Self:
        """From a scenario and its checked graph."""
        parts = {name: _part(scenario, graph.nodes[name]) for name in scenario.blocks}
        return cls(parts, dict(scenario.wires), {name: list(paths) for name, paths in graph.aliases.items()})

    @classmethod
    def of_run(cls, run: RunData) -> Self:
        """From what a run recorded, which lacks the outputs that were neither wired nor logged."""
        setup = run.setup
        parts = {name: Part(kind, [], {}, {}) for name, kind in setup.blocks.items()}
        for name, port, _ in _by_block(setup.wires, parts):
            parts[name].inputs.append(port)
        for name, port, path in _by_block([*setup.wires.values(), *columns_of(run)], parts):
            parts[name].outputs[port] = setup.units.get(path, "")
        classes = _classes_by_name()
        for name, member, path in sorted(_by_block(setup.params, parts), key=lambda each: each[1] in TIMING):
            declared = classes.get(parts[name].kind, Block).fields.get(member) or Field(Kind.PARAM)
            if (member not in TIMING or setup.params[path]) and not declared.derive:
                value, unit = plain(setup.params[path]), setup.units.get(path, "")
                parts[name].settings[member] = _declared(declared, Setting(value, unit))
        for name, part in parts.items():
            if "period" in part.settings:
                parts[name] = dataclasses.replace(part, style="sampled")
        return cls(parts, dict(setup.wires))

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        """What `to_json` gave."""

        def setting(each: dict[str, Any]) -> Setting:
            return dataclasses.replace(Setting(**each), unit=unit_from_json(each["unit"]))

        parts = {
            name: Part(**part | {"settings": {key: setting(each) for key, each in part["settings"].items()}})
            for name, part in data["parts"].items()
        }
        return cls(parts, data["wires"], data["exposed"])

    def to_json(self) -> dict[str, Any]:
        """Lists, dicts, numbers and text."""

        def members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            return {key: unit_to_json(value) if key == "unit" else value for key, value in pairs}

        return dataclasses.asdict(self, dict_factory=members)

    def setting(self, path: str) -> Setting | None:
        """The setting at a path, if there is one."""
        name, _, member = path.rpartition(".")
        return self.parts[name].settings.get(member) if name in self.parts else None


def unit_to_json(unit: str) -> tuple[str, bool]:
    """A unit, and whether it measures a temperature difference."""
    return str(unit), is_difference(unit)


def unit_from_json(stored: tuple[str, bool]) -> str:
    """What `unit_to_json` was given."""
    return Difference(stored[0]) if stored[1] else stored[0]


def plain(value: Any) -> Any:
    """A number, flag, text or short list as it is, and a description of anything else."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf" and value.size <= MAX_ELEMENTS:
        return value.tolist()
    if isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple) and value and all(isinstance(each, str) for each in value):
        text, most = "\n".join(value), _MAX_LETTERS_IN_LINES
    else:
        text, most = str(getattr(value, "__name__", None) or format_value(value)), _MAX_LETTERS
    return text if len(text) <= most else f"{text[:most]}…"


def _by_block(paths: Any, parts: Mapping[str, Part]) -> list[tuple[str, str, str]]:
    return [(name, member, path) for path in paths for name, _, member in [path.rpartition(".")] if name in parts]


def _part(scenario: Scenario, node: Node) -> Part:
    block, given = node.block, scenario[node.name].given_units
    names = [name for name in node.names(*SETTINGS, Kind.STATE) if not node.fields[name].derive]
    names = [name for name in names if block.sampled or name not in TIMING]
    first = _given(node, names) if len(names) > _MAX_IN_DECLARED_ORDER else set()
    names.sort(key=lambda name: (name in TIMING, name not in first))
    outputs, wired = node.names(Kind.OUTPUT), set(scenario.wires.values())
    states = [
        name
        for name in node.names(Kind.STATE)
        if f"{node.name}.{name}" in wired or (not outputs and Port(node, name).size <= MAX_ELEMENTS)
    ]
    return Part(
        type(block).__name__,
        [name for name in node.names(Kind.INPUT) if name in node.sources or name in node.driven],
        {name: str(node.units.get(name, "")) for name in (*outputs, *states)},
        {name: _setting(Port(node, name), given.get(name, "")) for name in names},
        "python" if block.python else "sampled" if block.sampled else "continuous",
        (type(block).__doc__ or "").strip().partition("\n")[0],
    )


def _given(node: Node, names: list[str]) -> set[str]:
    """The settings that are neither at their defaults nor follow from others."""
    block, fields = node.block, node.fields
    settings = {name for name in names if fields[name].kind in SETTINGS} - as_given(block, names).keys()
    return {name for name in settings if format_value(getattr(block, name)) != format_value(fields[name].default)}


def _setting(port: Port, given_unit: str) -> Setting:
    declared = port.field
    role: Role = "parameter"
    if declared.kind is Kind.STATE:
        role, raw = "state", np.broadcast_to(np.asarray(declared.default, float), port.shape)
    else:
        raw = getattr(port.node.block, port.name)
    value = plain(raw)
    if isinstance(value, str) and not (isinstance(raw, str) and declared.choices):
        role = "fixed"  # Free text too, as a block may take it for a file's name or for code.
    elif declared.kind is Kind.OPTION or port.name in TIMING:
        role = "timing" if port.name in TIMING else "option"
    return _declared(declared, Setting(value, port.unit, role, given_unit))


def _declared(declared: Field, setting: Setting) -> Setting:
    """A setting with what its field says of it."""
    low, high = map(float, declared.bounds)
    choices = [each for each in declared.choices if isinstance(each, bool | int | float | str)]
    return dataclasses.replace(
        setting, low=low, high=high, positive=declared.positive, choices=choices, doc=declared.doc
    )


def _classes_by_name() -> dict[str, type[Block]]:
    """The classes of block that have been imported. A name that several share stands for the stock one, if any."""
    found: dict[str, set[type[Block]]] = {}
    waiting = [Block]
    while waiting:
        found.setdefault((cls := waiting.pop()).__name__, set()).add(cls)
        waiting += cls.__subclasses__()
    return {
        name: cls
        for name, classes in found.items()
        for cls in classes
        if len(classes) == 1 or (cls.__module__.startswith("twinloop.") and _is_importable(cls))
    }


def _is_importable(cls: type) -> bool:
    return getattr(sys.modules.get(cls.__module__), cls.__name__, None) is cls
