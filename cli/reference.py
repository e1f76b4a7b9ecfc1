"""The block reference, made from the blocks' own docstrings and fields."""

import inspect
import math
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from types import SimpleNamespace
from typing import Any

import twinloop.blocks
from twinloop.aliases import ALIASES
from twinloop.block import TIMING, Block
from twinloop.errors import ModelError, listing, suggest
from twinloop.fields import REQUIRED, SETTINGS, Field, Kind
from twinloop.protocol import defines
from twinloop.results.tables import format_value

HEADER = ("field", "kind", "unit", "default", "notes")
_GROUPS = {Kind.INPUTS: Kind.INPUT, Kind.OUTPUTS: Kind.OUTPUT}
_SHOWN = (*SETTINGS, Kind.INPUT, Kind.OUTPUT, Kind.STATE, Kind.MEMORY)
_INTRODUCTION = """# Block reference

Import any block from `twinloop.blocks`. Find it by topic below, or by its [name in Simulink](simulink.md#blocks). In a
terminal, `twinloop blocks` lists them all, `twinloop blocks Lag` prints one entry, and `twinloop blocks notch` names
those whose description has that word.
"""
_KEY = """## Reading an entry

| kind of field | is |
|---|---|
| parameter | a number or array that `params=`, a sweep, a fit or a process can change |
| option, table | a setting that shapes the block, or the data that it holds |
| input, output | a port; an input that has a default may stay unwired |
| state, memory | continuous or discrete state, which `initial=` can set and `log=` can log |

Every block also takes `period` and `first_hit`, which make it sampled. A plain number is in the field's unit. A name in
braces, such as `{x}`, is a unit that the block takes from its wires; see [Writing a block](blocks.md#units).

`twinloop blocks --markdown > docs/reference.md` makes this page from the code.
"""


def library() -> dict[str, list[type[Block]]]:
    """The stock blocks, by the folder that holds them."""
    found: dict[str, list[type[Block]]] = {}
    for _, cls in inspect.getmembers(twinloop.blocks, inspect.isclass):
        if issubclass(cls, Block) and cls.__module__.startswith(f"{twinloop.blocks.__name__}."):
            found.setdefault(cls.__module__.split(".")[2], []).append(cls)
    return {field: found[field] for field in sorted(found, key=lambda field: (field != "general", field))}


def find(name: str) -> type[Block]:
    """A stock block by its name, in any case, or by its name in Simulink."""
    name = {known.lower(): ours for known, ours in ALIASES[twinloop.blocks.__name__].items()}.get(name.lower(), name)
    classes = [cls for members in library().values() for cls in members]
    for cls in classes:
        if cls.__name__.lower() == name.lower():
            return cls
    word = re.compile(rf"\b{re.escape(name)}\b", re.IGNORECASE)
    if mentions := [cls.__name__ for cls in classes if word.search(docstring(cls))]:
        raise ModelError(f"There is no stock block {name!r}. That word describes: {listing(mentions)}.")
    raise ModelError(f"There is no stock block {name!r}. {suggest(name, (cls.__name__ for cls in classes))}")


def docstring(cls: type[Block]) -> str:
    """A block's description."""
    return inspect.getdoc(cls) or ""


def headline(cls: type[Block]) -> str:
    """The first sentence of a block's description."""
    return _first_sentence(docstring(cls))


def field_rows(cls: type[Block]) -> list[tuple[str, ...]]:
    """A row under `HEADER` for each field that users set, wire or log."""
    rows: list[tuple[str, ...]] = []
    filled, following = _filled_in(cls)
    for name, field in sorted(_with_ports(cls), key=lambda item: _order(item[1])):
        if field.kind in _GROUPS:
            rows.append(("…", f"{_GROUPS[field.kind].value}s", "", "", "these follow from its settings"))
        elif field.kind not in _SHOWN or (field.kind in SETTINGS and field.derive) or name.startswith("_"):
            continue
        elif name == "period" and (field.default or defines(cls, "update") or defines(cls, "sense")):
            rows.append(
                (
                    name,
                    field.kind.value,
                    field.unit,
                    _default(field) if field.default else "required",
                    "time between samples",
                )
            )
        elif name not in TIMING or field is not Block.fields[name]:
            default = format_value(filled[name]) if name in filled else _default(field)
            notes = _notes(field) + ("; worked out unless given" if name in following else "")
            rows.append((name, field.kind.value, field.unit, default, notes))
    return list(dict.fromkeys(rows))


def block_markdown(cls: type[Block]) -> str:
    """One block's entry."""
    lines = [f"### {cls.__name__}", "", _prose(docstring(cls)), ""]
    rows = field_rows(cls)
    # The two forms of a block such as PID add only their state to it.
    bases = (base for base in cls.__mro__ if issubclass(base, Block) and cls in vars(base).get("forms", ()))
    if general := next(bases, None):
        lines += [f"Its settings and ports are those of {_link(general)}.", ""]
        rows = [row for row in rows if row[0] not in general.fields]
    unexplained = [row for row in rows if row[1] == Kind.MEMORY.value and not cls.fields[row[0]].doc]
    if table := [row for row in rows if row not in unexplained]:
        lines += [_row(HEADER), "|---" * len(HEADER) + "|"]
        for name, kind, unit, default, notes in table:
            lines.append(_row((f"`{name}`", kind, f"`{unit}`" if unit else "", _prose(default), _prose(notes))))
        lines.append("")
    if unexplained:
        lines += [f"Memory: {', '.join(f'`{row[0]}`' for row in unexplained)}.", ""]
    return "\n".join(lines)


def page() -> str:
    """The whole reference: an index by topic, and then the entries in the same order."""
    ordered = [cls for members in library().values() for cls in sorted(members, key=_topic)]
    index, entries = ["| topic | blocks |", "|---|---|"], []
    for topic, members in groupby(ordered, _topic):
        classes, title = list(members), topic.rpartition(".")[2].replace("_", " ")
        about = _first_sentence(sys.modules[topic].__doc__ or "")
        index.append(_row((_prose(about.removesuffix(".")), ", ".join(map(_link, classes)))))
        entries += [f"## Topic: {title}\n", *map(block_markdown, classes)]
    return "\n".join([_INTRODUCTION, *index, "", _KEY, *entries])


def _topic(cls: type[Block]) -> str:
    """The module of a general block, since there are many, and the package of any other."""
    package = cls.__module__.rpartition(".")[0]
    return cls.__module__ if package.endswith(".general") else package


def _link(cls: type[Block]) -> str:
    return f"[{cls.__name__}](#{cls.__name__.lower()})"


def _first_sentence(text: str) -> str:
    return re.split(r"(?<=\.) (?=[A-Z])", " ".join(text.partition("\n\n")[0].split()))[0]


def _with_ports(cls: type[Block]) -> Iterator[tuple[str, Field]]:
    """A block's fields, with each group of ports as it is by default, unless it depends on a required setting."""
    settings = {name: field.default for name, field in _settings(cls).items()}
    defaults = {name: default for name, default in settings.items() if default is not REQUIRED}
    for name, field in cls.fields.items():
        fields = {name: field}
        if field.kind in _GROUPS and field.derive:
            with suppress(AttributeError):
                fields = field.derive(cls() if len(defaults) == len(settings) else SimpleNamespace(**defaults))
        yield from fields.items()


def _filled_in(cls: type[Block]) -> tuple[dict[str, Any], list[str]]:
    """The numbers that a block works out for itself by default, and those of them that follow its other settings."""
    if cls._defaulted is Block._defaulted or any(field.default is REQUIRED for field in _settings(cls).values()):
        return {}, []
    block = cls()
    names = [name for name in block._defaulted() if cls.fields[name].kind is Kind.PARAM]
    return {name: getattr(block, name) for name in names}, list(block._following())


def _settings(cls: type[Block]) -> dict[str, Field]:
    return {name: field for name, field in cls.fields.items() if field.kind in SETTINGS and not field.derive}


def _order(field: Field) -> int:
    kind = _GROUPS.get(field.kind, field.kind)
    return 0 if kind in SETTINGS or kind not in _SHOWN else _SHOWN.index(kind)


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
        f"warns: {field.warning}" if field.warning else "",
    )
    return "; ".join(note for note in notes if note)


def _prose(text: str) -> str:
    """Escape what Markdown would read as markup, outside code spans and indented equations."""
    pattern = r"(?m)((?<=\n\n)(?:^    .*\n?)+|`[^`]*`)|([*<]|(?<![^\W_])_|\](?=\())"
    return re.sub(pattern, lambda match: match[1] or f"\\{match[2]}", text)


def _row(cells: tuple[str, ...]) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|").replace("\n", " ") for cell in cells) + " |"
