"""The options for reading measured files, which several commands share."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, Self, get_type_hints

import typer

import twinloop as tl
from twinloop.cli.options import parse_pairs

if TYPE_CHECKING:
    from twinloop.results.measured import Measurements


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


class Reader(NamedTuple):
    """The options of `twinloop.read`, with columns as they are typed."""

    time: Annotated[str | None, _option("COL", "The time column, if its name does not say so.")] = None
    rate: Annotated[str | None, _option("HZ", "The sample rate, in place of a time column.")] = None
    sheet: Annotated[str | None, _option("NAME", "The sheet of a workbook.")] = None
    table: Annotated[int | None, _option("N", "Which of a file's tables to read, from 0.")] = None
    header: Annotated[int | None, _option("ROW", "The row of headings; 0 for none.")] = None
    decimal: Annotated[str | None, _option("MARK", "The decimal mark, if it is unclear.")] = None
    encoding: Annotated[str | None, _option("NAME", "The text's encoding, if not UTF-8.")] = None
    units: Mapping[str, str] = {}

    def with_units(self, texts: Iterable[str] | None) -> Self:
        """With those of `--unit`, which each command declares itself, since some also show signals in them."""
        return self._replace(units=parse_pairs(texts, "--unit", "Angle=deg"))

    def read(self, path: Path) -> "Measurements":
        """The columns of a file."""
        options = self._asdict() | {"time": None, "units": None}
        data = tl.read(path, **options)
        if self.time is None and not self.units:
            return data
        options["time"] = None if self.time is None else column(data, self.time)
        options["units"] = {column(data, key): unit for key, unit in self.units.items()}
        return tl.read(path, **options)


def reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of a `Reader`, in place of its keyword `reader`."""
    hints = {name: hint for name, hint in get_type_hints(Reader, include_extras=True).items() if name != "units"}

    @functools.wraps(command)
    def with_reader(**given: Any) -> None:
        command(reader=Reader(**{name: given.pop(name) for name in hints}), **given)

    own = [each for each in inspect.signature(command).parameters.values() if each.name != "reader"]
    added = [inspect.Parameter(x, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hints[x]) for x in hints]
    with_reader.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    with_reader.__annotations__ = {each.name: each.annotation for each in (*own, *added)}
    return with_reader


def column(data: "Measurements", text: str) -> str | int:
    """Digits are a position, unless they are a heading."""
    return int(text) if text.isdecimal() and text not in data.names else text
