"""One level of a schematic as boxes: its blocks, the scenarios nested in it, and the wires that leave it."""

from twinloop.errors import ModelError
from twinloop.results.schematic import Schematic
from twinloop.viewer.page.layout import Box, Drawing, lay_out

MAX_BOXES = 300
MAX_WIRES = 1500


def levels_of(schematic: Schematic) -> list[str]:
    """The path of each nested scenario, after "" for the whole."""
    found = {"": None}
    for path in schematic.parts:
        while path := path.rpartition(".")[0]:
            found[path] = None
    return list(found)


def draw_level(schematic: Schematic, level: str) -> Drawing:
    """The drawing of a nested scenario, or with "" of the whole."""
    prefix = f"{level}." if level else ""
    names: dict[str, str] = {}
    for name, paths in schematic.exposed.items():
        if name.startswith(prefix) and name.removeprefix(prefix).count(".") == 1:
            names |= dict.fromkeys(paths, name)

    def owner(port: str) -> str | None:
        """The name at this level of what holds a port, or None if it lies outside."""
        return port.removeprefix(prefix).partition(".")[0] if port.startswith(prefix) else None

    def label(port: str, holder: str) -> str:
        name = names.get(port, port)
        return (name if name.startswith(f"{prefix}{holder}.") else port).removeprefix(f"{prefix}{holder}.")

    ports: dict[str, tuple[dict[str, str], dict[str, str]]] = {}
    for path, part in schematic.parts.items():
        if (holder := owner(path)) is not None:
            inputs, outputs = ports.setdefault(holder, ({}, {}))
            if path == prefix + holder:
                inputs |= {f"{path}.{port}": port for port in part.inputs}
                outputs |= {f"{path}.{port}": port for port in part.outputs}
    wires: dict[str, str] = {}
    outside: dict[str, Box] = {}
    for target, source in schematic.wires.items():
        to, of = owner(target), owner(source)
        if to == of and (to is None or prefix + to not in schematic.parts):
            continue
        if of is None:
            outside.setdefault(source, _terminal("from", source, {}, {source: ""}))
        else:
            ports[of][1].setdefault(source, label(source, of))
        if to is None:
            outside[target] = _terminal("to", target, {target: ""}, {})
        elif target not in ports[to][0]:  # Inputs that one exposed port stands for are drawn as that port.
            target = f"{prefix}{to}.{label(target, to)}"
            ports[to][0][target] = target.removeprefix(f"{prefix}{to}.")
        wires[target] = source
    for port, name in names.items():  # What a nested scenario exposes can be plotted even if nothing reads it.
        block, _, member = port.rpartition(".")
        if block in schematic.parts and member in schematic.parts[block].outputs and (of := owner(name)) in ports:
            ports[of][1].setdefault(port, name.rpartition(".")[2])
    if len(ports) + len(outside) > MAX_BOXES or len(wires) > MAX_WIRES:
        raise ModelError(
            f"A level is drawn with at most {MAX_BOXES} blocks and {MAX_WIRES:,} wires. Use Find, or nest scenarios."
        )
    boxes = []
    for name, (inputs, outputs) in ports.items():
        found = schematic.parts.get(prefix + name)
        kind, style = (found.kind, found.style) if found else ("scenario", "nested")
        boxes.append(Box(name, kind, inputs, outputs, style, prefix + name))
    return lay_out([*outside.values(), *boxes], wires)


def _terminal(direction: str, port: str, inputs: dict[str, str], outputs: dict[str, str]) -> Box:
    return Box(port, direction, inputs, outputs, "terminal")
