"""`twinloop fit`: from measured files to a model of any kind."""

import contextlib
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from twinloop.cli import options
from twinloop.cli.printing import json_text, note, print_figures
from twinloop.cli.reader import Reader, reads_files
from twinloop.errors import ModelError, listing
from twinloop.results.files import check_free, write_text

_BLACK_BOXES = ("hysteresis", "narx", "network", "recurrent")


def _repeated(name: str, metavar: str, purpose: str) -> Any:
    return typer.Option(name, metavar=metavar, help=f"{purpose} Repeatable.")


@reads_files
def fit(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Measured files, one experiment each.")],
    model: Annotated[
        str,
        typer.Option(metavar="KIND", help="hysteresis, narx, network, recurrent, or a scenario's name or FILE.py."),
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
    unit: options.Units = None,
    out: options.Out = None,
    as_json: options.Json = False,
    quick: Annotated[bool, typer.Option("--quick", help="Search and sample less.")] = False,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
    *,
    reader: Reader,
) -> None:
    """Fit a model to measured files, score it on data that it has not seen, and write it with a report."""
    chosen = options.parse_pairs(option, "--option", "iterations=50000")
    params = options.parse_settings(settings)
    if model not in _BLACK_BOXES and not free:
        raise ModelError(
            f"Name what to fit in the scenario {model}, such as --free arm.cooling_rate=0.1:6. "
            f"The models that need no --free are {listing(_BLACK_BOXES)}."
        )
    if model in _BLACK_BOXES and (free or params):
        raise ModelError(f"--free and --set are for a scenario's parameters. Set up --model {model} with --option.")
    if model in _BLACK_BOXES and not inputs:
        raise ModelError(f"--model {model} needs the column that drives it. Give --input COL.")
    if twice := {each.resolve() for each in files} & {each.resolve() for each in test or ()}:
        raise ModelError(f"{min(twice).name} is both fitted and given to --test, so its score would flatter. Keep one.")
    from twinloop.cli.fit_files import Files
    from twinloop.scenarios.job import Job

    given = Files(files, test or [], outputs, inputs or [], reader.with_units(unit))
    with options.output_folder(out, "fit") as folder, contextlib.redirect_stdout(sys.stderr):
        check_free(folder / "figures.json", overwrite=overwrite)
        job = Job(folder, quick=quick, seed=seed, params=params, overwrite=overwrite)
        if model in _BLACK_BOXES:
            from twinloop.cli.fit_block import fit_block

            figures = fit_block(model, given, chosen, job)
        else:
            from twinloop.cli.fit_scenario import fit_scenario

            figures = fit_scenario(model, given, free or [], chosen, job)
        write_text(folder / "figures.json", json_text(figures) + "\n", overwrite=overwrite)
    print_figures(figures, as_json)
    for warning in job.warnings:
        note(f"Warning: {warning}")
    if not as_json:
        note(f"The model and its report are in {folder}")
