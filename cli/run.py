"""`twinloop run` and `twinloop list`."""

import contextlib
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from twinloop import scenarios
from twinloop.cli import options
from twinloop.cli.printing import json_text, note, print_figures
from twinloop.cli.sources import Source, open_source
from twinloop.errors import ModelError
from twinloop.results.files import check_free, write_text

if TYPE_CHECKING:
    from twinloop.scenarios.job import Job

_DEFAULT_UNTIL = 10.0


def list_scenarios(as_json: options.Json = False) -> None:
    """List the ready-made scenarios."""
    print_figures(scenarios.catalogue(), as_json)


def run(
    name: options.Name,
    settings: options.Settings = None,
    until: options.Until = None,
    start: options.Start = None,
    out: options.Out = None,
    as_json: options.Json = False,
    quick: Annotated[bool, typer.Option("--quick", help="Run a shorter version of a long scenario.")] = False,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
    rig: Annotated[Path | None, typer.Option(metavar="RIG.toml", help="Swap in the devices of a rig file.")] = None,
    virtual: Annotated[bool, typer.Option("--virtual", help="Rehearse --rig against a virtual rig.")] = False,
    lockstep: Annotated[
        bool, typer.Option("--lockstep", help="Rehearse like --virtual, but as fast as it goes and repeatably.")
    ] = False,
    live: Annotated[bool, typer.Option("--live", help="Pace in real time and open the live view.")] = False,
) -> None:
    """Run a scenario, print its figures, and write its data and plots to a folder."""
    params, seconds = options.parse_settings(settings), options.parse_until(until)
    if (virtual or lockstep) and not rig:
        raise ModelError(f"{'--lockstep' if lockstep else '--virtual'} rehearses a rig file. Give one with --rig.")
    first, source = options.parse_time(start, "--start", 0.0), open_source(name)
    if first and source.run:
        raise ModelError(f"{source.name} has its own run(job), whose figures count from 0. Leave out --start.")
    from twinloop.scenarios.job import Job, apply_settings

    with options.output_folder(out, source.name) as folder, contextlib.redirect_stdout(sys.stderr):
        check_free(folder / "figures.json", overwrite=overwrite)
        if source.run and source.builds and params:
            apply_settings(source.build(), params)  # Refuses a misspelling before any long work.
        job = Job(
            folder,
            quick=quick,
            seed=seed,
            until=seconds,
            params=params,
            overwrite=overwrite,
            rig=rig,
            virtual=virtual or lockstep,
            lockstep=lockstep,
            live=live,
        )
        before = _contents(folder)
        try:
            figures = source.run(job) if source.run else _run_plain(source, job, first)
            job.check_honoured()
            if not isinstance(figures, Mapping | None):
                raise ModelError(f"run(job) must return a dict of figures, not {figures!r:.60}.")
        except BaseException:
            if _contents(folder) != before:
                (folder / "figures.json").unlink(missing_ok=True)  # An earlier run's would pass for this one's.
                note(f"What was written so far is kept in {folder}")
            raise
        write_text(folder / "figures.json", json_text(figures or {}) + "\n", overwrite=overwrite)
    print_figures(figures or {}, as_json)
    for warning in job.warnings:
        note(f"Warning: {warning}")
    if not as_json:
        note(f"Data and plots are in {folder}")


def _contents(folder: Path) -> dict[Path, int]:
    return {path: path.lstat().st_mtime_ns for path in folder.iterdir()}


def _run_plain(source: Source, job: "Job", start: float) -> dict[str, Any]:
    """Run a scenario that has no `run(job)` of its own."""
    from twinloop.scenarios.job import apply_settings

    scenario, until = source.build(), job.until or source.until
    apply_settings(scenario, job.params)
    if until is None and job.rig:
        raise ModelError("A run on a rig needs its duration. Give --until, or set UNTIL in the file.")
    if until is None:
        job.warnings.append(
            f"It ran for {_DEFAULT_UNTIL:g} s, as no duration was given. Give --until, or set UNTIL in the file."
        )
    result = job.simulate(scenario, until or start + _DEFAULT_UNTIL, start=start)
    if result.signals:
        job.save_plot(result.plot(title=source.name), "run")
    return {
        "duration_s": result.duration,
        "realtime_factor": result.realtime_factor,
        "events": len(result.events),
        "final": {path: result.final[path] for path in result if path in result.final},
    }
