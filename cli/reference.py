"""The block reference, made from the blocks' own docstrings and fields."""

import inspect
import math
import re

import twinloop.blocks
from twinloop.block import TIMING, Block
from twinloop.errors import ModelError, suggest
from twinloop.fields import REQUIRED, SETTINGS, Field, Kind
from twinloop.results.tables import format_value

HEADER = ("field", "kind", "unit", "default", "notes")
_SHOWN = (*SETTINGS, Kind.INPUT, Kind.INPUTS, Kind.OUTPUT, Kind.OUTPUTS, Kind.STATE, Kind.MEMORY)
_INTRODUCTION = """# Block reference

Import any of these from `twinloop.blocks`. Every block also takes `period` and `first_hit`. A name in braces, such as
`{x}`, is a unit that the block takes from its wires; see [Writing a block](blocks.md).

`twinloop blocks NAME` prints one entry. To make this page again from the code, run
`twinloop blocks --markdown > docs/reference.md`.
"""


def library() -> dict[str, list[type[Block]]]:
    """The stock blocks, by the folder of their field."""
    found: dict[str, list[type[Block]]] = {}
    for _, cls in inspect.getmembers(twinloop.blocks, inspect.isclass):
        if issubclass(cls, Block) and cls.__module__.startswith(f"{twinloop.blocks.__name__}."):
            found.setdefault(cls.__module__.split(".")[2], []).append(cls)
    return {field: found[field] for field in sorted(found, key=lambda field: (field != "general", field))}


def find(name: str) -> type[Block]:
    """A stock block by its name, in any case."""
    classes = [cls for members in library().values() for cls in members]
    for cls in classes:
        if cls.__name__.lower() == name.lower():
            return cls
    raise ModelError(f"There is no stock block {name!r}. {suggest(name, (cls.__name__ for cls in classes))}")


def docstring(cls: type[Block]) -> str:
    """A block's description."""
    return inspect.getdoc(cls) or ""


def headline(cls: type[Block]) -> str:
    """The first sentence of a block's description."""
    return re.split(r"(?<=\.) (?=[A-Z])", " ".join(docstring(cls).partition("\n\n")[0].split()))[0]


def field_rows(cls: type[Block]) -> list[tuple[str, ...]]:
    """A row under `HEADER` for each field that users set, wire or log."""
    rows: list[tuple[str, ...]] = []
    for name, field in sorted(cls.fields.items(), key=lambda item: _order(item[1])):
        if field.kind not in _SHOWN or (field.kind in SETTINGS and field.derive) or name.startswith("_"):
            continue
        if name == "period" and (field.default or hasattr(cls, "update") or hasattr(cls, "sense")):
            rows.append(
                (
                    name,
                    field.kind.value,
                    field.unit,
                    _default(field) if field.default else "required",
                    "time between hits",
                )
            )
        elif name not in TIMING or field is not Block.fields[name]:
            rows.append((name, field.kind.value, field.unit, _default(field), _notes(field)))
    return rows


def block_markdown(cls: type[Block]) -> str:
    """One block's entry."""
    lines = [f"### {cls.__name__}", "", _prose(docstring(cls)), "", _row(HEADER), "|---" * len(HEADER) + "|"]
    for name, kind, unit, default, notes in field_rows(cls):
        lines.append(_row((f"`{name}`", kind, f"`{unit}`" if unit else "", _prose(default), _prose(notes))))
    return "\n".join(lines) + "\n"


def page() -> str:
    """The whole reference."""
    fields = library()
    index = [
        _row((field, ", ".join(f"[{cls.__name__}](#{cls.__name__.lower()})" for cls in classes)))
        for field, classes in fields.items()
    ]
    parts = [_INTRODUCTION, "\n".join(["| field | blocks |", "|---|---|", *index, ""])]
    for field, classes in fields.items():
        parts += [f"## blocks.{field}\n", *map(block_markdown, classes)]
    return "\n".join(parts)


def _order(field: Field) -> int:
    return 0 if field.kind in SETTINGS or field.kind not in _SHOWN else _SHOWN.index(field.kind)


def _default(field: Field) -> str:
    if field.kind not in (*SETTINGS, Kind.INPUT) or field.group:
        return ""
    if field.default is REQUIRED:
        return "required"
    if isinstance(field.default, str) or field.default is None:
        return repr(field.default)
    return getattr(field.default, "__name__", None) or format_value(field.default)


def _notes(field: Field) -> str:
    low, high = field.bounds
    sizes = () if field.shape is None or callable(field.shape) else field.shape
    sizes = sizes if isinstance(sizes, tuple) else (sizes,)
    notes = (
        field.doc,
        f"shape ({', '.join(map(str, sizes))})" if sizes else "array" if callable(field.shape) else "",
        "" if field.dtype.kind == "f" else "flag" if field.dtype.kind == "b" else "integer",
        f"one of {', '.join(map(repr, field.choices))}" if field.choices else "",
        "> 0" if field.positive and low <= 0 else f"≥ {low:g}" if low > -math.inf else "",
        f"≤ {high:g}" if high < math.inf else "",
        f"wire exactly one {field.group} input" if field.group else "",
        "follows from the settings" if field.derive else "",
        f"warns: {field.warning}" if field.warning else "",
    )
    return "; ".join(note for note in notes if note)


def _prose(text: str) -> str:
    """Escape what Markdown would read as markup, outside code spans and indented equations."""
    pattern = r"(?m)((?<=\n\n)(?:^    .*\n?)+|`[^`]*`)|([*<]|(?<![^\W_])_|\](?=\())"
    return re.sub(pattern, lambda match: match[1] or f"\\{match[2]}", text)


def _row(cells: tuple[str, ...]) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|").replace("\n", " ") for cell in cells) + " |"
