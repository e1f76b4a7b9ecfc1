"""The options that several commands share, and how their text is read."""

import ast
import datetime
import itertools
import math
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from twinloop.errors import FileError, ModelError
from twinloop.results.files import writing

Name = Annotated[
    str, typer.Argument(metavar="SCENARIO", help="A name from `twinloop list`, FILE.py, or FILE.py:VARIABLE.")
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="BLOCK.FIELD=VALUE", help="Change a parameter, option or initial state. Repeatable."),
]
Until = Annotated[str | None, typer.Option(metavar="TIME", help="How long to simulate, such as 10 or '500 ms'.")]
Start = Annotated[str | None, typer.Option(metavar="TIME", help="The time at which a run begins. Default: 0.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="Where to write. Default: a new folder under runs/.")]
Json = Annotated[bool, typer.Option("--json", help="Print only one JSON object.")]
Seed = Annotated[int, typer.Option(min=0, max=2**63 - 1, metavar="N", show_default=False, help="Seed for all noise.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace output files that exist.")]
Inputs = Annotated[
    list[str] | None, typer.Option("--input", metavar="PORT", help="An unwired input. Default: those exposed.")
]
Outputs = Annotated[
    list[str] | None, typer.Option("--output", metavar="PORT", help="Default: those exposed, or else all.")
]
Units = Annotated[list[str] | None, typer.Option("--unit", metavar="COL=UNIT", help="A unit that the file leaves out.")]


def parse_pairs(texts: Iterable[str] | None, option: str, example: str) -> dict[str, str]:
    """The names and values of a repeated NAME=VALUE option."""
    pairs: dict[str, str] = {}
    for text in texts or ():
        name, _, value = (part.strip() for part in text.partition("="))
        if not name or not value:
            raise ModelError(f"Cannot read {option} {text!r}. Write it like {option} {example}.")
        if name in pairs:
            raise ModelError(f"{option} names {name} twice. Keep one.")
        pairs[name] = value
    return pairs


def parse_value(text: str) -> Any:
    """A number, a flag, None or a list in brackets. Anything else, such as "1.5 mm" or "1,5", stays text."""
    words = {"true": True, "false": False, "none": None}
    if text.lower() in words:
        return words[text.lower()]
    with suppress(ValueError, SyntaxError, TypeError, OverflowError, RecursionError, MemoryError):
        if text.startswith(("[", "(", "'", '"')):
            with warnings.catch_warnings(action="ignore"):  # Python would remark on it as if it were code.
                return ast.literal_eval(text)
        return int(text) if text.lstrip("+-").isdigit() else float(text)
    if text.startswith("["):
        raise ModelError(f"Cannot read the list {text!r:.60}. Write plain numbers with commas, like '[1, 2.5]'.")
    return text


def parse_settings(texts: Iterable[str] | None) -> dict[str, Any]:
    """The values of `--set`, by path."""
    return {path: parse_value(text) for path, text in parse_pairs(texts, "--set", "pid.kp=2.5").items()}


def parse_time(text: str | None, option: str, default: float) -> float:
    """The seconds of an option such as `--from`."""
    from twinloop.ticks import seconds

    try:
        return default if text is None else seconds(text)
    except ModelError:
        raise ModelError(f"Cannot read {option} {text!r:.60}. Give a time, such as 10, 2.5 or '500 ms'.") from None


def parse_until(text: str | None) -> float | None:
    """The seconds of `--until`."""
    if text is None:
        return None
    until = parse_time(text, "--until", math.nan)
    if not 0 < until < math.inf:
        raise ModelError(f"Cannot run until {text!r}. Give a time above 0, such as 10, 2.5 or '500 ms'.")
    return until


@contextmanager
def output_folder(out: Path | None, name: str) -> Iterator[Path]:
    """The folder of `--out`, or else a new one under runs/. One made here is removed if it stays empty."""
    folder = out.expanduser() if out else Path("runs", f"{name}-{datetime.datetime.now():%Y%m%d-%H%M%S}")
    with writing(folder):
        if folder.exists() and not folder.is_dir():
            raise FileError(f"{folder} is a file, and --out takes a folder.")
        if folder.suffix.lower() in (".h5", ".csv", ".mat", ".png", ".json") and not folder.exists():
            raise FileError(
                f"--out takes a folder, in which several files are written. Try --out {folder.with_suffix('')}"
            )
        made = not (out and folder.exists())
        if made:
            folder.parent.mkdir(parents=True, exist_ok=True)
            folder = _make_numbered(folder)
    try:
        yield folder
    finally:
        if made:
            with suppress(OSError):
                folder.rmdir()


def _make_numbered(folder: Path) -> Path:
    candidate, numbers = folder, itertools.count(2)
    while True:
        try:
            candidate.mkdir()
        except FileExistsError:
            candidate = folder.with_name(f"{folder.name}-{next(numbers)}")
        else:
            return candidate
