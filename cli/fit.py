"""`twinloop fit`: from measured files to a model of any of three kinds."""

import contextlib
import importlib
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from twinloop.cli import options
from twinloop.cli.printing import json_text, note, print_figures
from twinloop.errors import ModelError
from twinloop.results.files import check_free, write_text

if TYPE_CHECKING:
    from twinloop.cli.fit_request import Record
    from twinloop.results.measured import Measurements

_BLACK_BOXES = ("hysteresis", "narx")


def _repeated(name: str, metavar: str, purpose: str) -> Any:
    return typer.Option(name, metavar=metavar, help=f"{purpose} Repeatable.")


@dataclass(frozen=True)
class Reader:
    """Reads every file of one command in the same way."""

    time: str | None
    units: dict[str, str]
    options: dict[str, Any]

    def read(self, path: Path) -> "Measurements":
        """The file, with its time column and units as the user gave them."""
        from twinloop.results.measured import read

        data = read(path, **self.options)
        if self.time is None and not self.units:
            return data
        time = None if self.time is None else column(data, self.time)
        return read(
            path, time=time, units={column(data, key): unit for key, unit in self.units.items()}, **self.options
        )

    def record(self, path: Path, inputs: Sequence[str], outputs: Sequence[str]) -> "Record":
        """The chosen columns, at the times of the first output."""
        from twinloop.cli.fit_request import Record

        data = self.read(path)
        keys = [column(data, each) for each in (*outputs, *inputs)]
        named = [
            (data.names[k] if isinstance(k, int) else k, each)
            for k, each in zip(keys, data.aligned(*keys), strict=True)
        ]
        return Record(path.name, dict(named[len(outputs) :]), dict(named[: len(outputs)]), data.timed(keys[0]))


def column(data: "Measurements", text: str) -> str | int:
    """Digits are a position, unless they are a heading."""
    return int(text) if text.isdecimal() and text not in data.names else text


def fit(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Measured files, one experiment each.")],
    model: Annotated[
        str,
        typer.Option(metavar="KIND", help="hysteresis, narx, or a scenario: a name from `twinloop list` or FILE.py."),
    ],
    outputs: Annotated[list[str], _repeated("--output", "COL[=PORT]", "A column to predict, and a scenario's port.")],
    inputs: Annotated[list[str] | None, _repeated("--input", "COL[=PORT]", "A column that drives the model.")] = None,
    test: Annotated[list[Path] | None, _repeated("--test", "FILE", "A file to score on, and not to fit.")] = None,
    free: Annotated[
        list[str] | None, _repeated("--free", "PATH[=LOW:HIGH]", "A scenario's parameter or initial state to fit.")
    ] = None,
    settings: options.Settings = None,
    option: Annotated[
        list[str] | None, _repeated("--option", "NAME=VALUE", "A setting of the fit, such as iterations=50000.")
    ] = None,
    time: Annotated[
        str | None, typer.Option(metavar="COL", help="The time column, if its name does not say so.")
    ] = None,
    rate: Annotated[str | None, typer.Option(metavar="HZ", help="The sample rate, in place of a time column.")] = None,
    unit: Annotated[list[str] | None, _repeated("--unit", "COL=UNIT", "A unit that the file leaves out.")] = None,
    sheet: Annotated[str | None, typer.Option(metavar="NAME", help="The sheet of a workbook.")] = None,
    header: Annotated[int | None, typer.Option(metavar="ROW", help="The row of headings; 0 for none.")] = None,
    decimal: Annotated[str | None, typer.Option(metavar="MARK", help="The decimal mark, if it is unclear.")] = None,
    encoding: Annotated[str | None, typer.Option(metavar="NAME", help="The text's encoding, if not UTF-8.")] = None,
    out: options.Out = None,
    as_json: options.Json = False,
    quick: Annotated[bool, typer.Option("--quick", help="Search and sample less.")] = False,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
) -> None:
    """Fit a model to measured files, score it on data that it has not seen, and write it with a report."""
    chosen = options.parse_pairs(option, "--option", "iterations=50000")
    params = options.parse_settings(settings)
    if model in _BLACK_BOXES and (free or params):
        raise ModelError(f"--free and --set are for a scenario's parameters. Set up --model {model} with --option.")
    if model in _BLACK_BOXES and not inputs:
        raise ModelError(f"--model {model} needs the column that drives it. Give --input COL.")
    if twice := {each.resolve() for each in files} & {each.resolve() for each in test or ()}:
        raise ModelError(f"{min(twice).name} is both fitted and given to --test, so its score would flatter. Keep one.")
    reading = {"rate": rate, "sheet": sheet, "header": header, "decimal": decimal, "encoding": encoding}
    reader = Reader(time, options.parse_pairs(unit, "--unit", "Angle=deg"), reading)
    from twinloop.cli.fit_request import FitRequest
    from twinloop.scenarios.job import Job

    with options.output_folder(out, "fit") as folder, contextlib.redirect_stdout(sys.stderr):
        check_free(folder / "figures.json", overwrite=overwrite)
        job = Job(folder, quick=quick, seed=seed, params=params, overwrite=overwrite)
        if model in _BLACK_BOXES:
            train, held = (
                [reader.record(path, inputs or [], outputs) for path in each] for each in (files, test or [])
            )
            figures = importlib.import_module(f"twinloop.cli.fit_{model}").fit_file(
                FitRequest(train, held, chosen, job)
            )
        else:
            from twinloop.cli.fit_scenario import Wiring, fit_scenario

            wiring = Wiring.parse(reader, inputs or [], outputs)
            figures = fit_scenario(model, wiring, files, test or [], free or [], chosen, job)
        write_text(folder / "figures.json", json_text(figures) + "\n", overwrite=overwrite)
    print_figures(figures, as_json)
    for warning in job.warnings:
        note(f"Warning: {warning}")
    if not as_json:
        note(f"The model and its report are in {folder}")
