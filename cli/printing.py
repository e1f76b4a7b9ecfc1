"""What the commands print: figures and tables on stdout, and everything else on stderr."""

import json
import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any


def note(text: str) -> None:
    """Tell the user something that is not part of the result."""
    print(_printable(text), file=sys.stderr)


def json_text(value: Any) -> str:
    """Strict JSON, in which NaN and infinity are null."""
    return json.dumps(_plain(value), indent=2, allow_nan=False, default=str)


def print_figures(figures: Mapping[str, Any], as_json: bool = False) -> None:
    """Print a command's result, as one JSON object or as a name and a value on each line."""
    if as_json:
        print(json_text(figures))
    else:
        print_table(_flattened(figures))


def print_table(rows: Iterable[Sequence[Any]], header: Sequence[str] = ()) -> None:
    """Print aligned columns. Nothing is wrapped or cut, so the output suits grep too."""
    cells = [list(map(_cell, row)) for row in ([header, *rows] if header else rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def _cell(value: Any) -> str:
    if not isinstance(value, str):
        from twinloop.results.tables import format_value

        value = format_value(value)
    return _printable(value.replace("\n", " "))


def _printable(text: str) -> str:
    """Text from a file must not steer the terminal."""
    return "".join(each if each.isprintable() or each == "\n" else repr(each)[1:-1] for each in text)


def _flattened(figures: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in figures.items():
        if isinstance(value, list) and value and isinstance(value[0], Mapping):
            value = dict(enumerate(value))
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
