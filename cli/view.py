"""`twinloop view`."""

import contextlib
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import twinloop as tl
from twinloop.cli import options
from twinloop.cli.printing import note
from twinloop.cli.reader import Reader, reads_files
from twinloop.cli.sources import open_source
from twinloop.cli.sweep import with_scores
from twinloop.errors import ModelError
from twinloop.results.files import check_free

_TARGETS = "A name from `twinloop list`, FILE.py, a saved result or a measured file; then any runs to overlay."


@reads_files
def view(
    targets: Annotated[list[str], typer.Argument(metavar="WHAT [RUN]...", help=_TARGETS)],
    settings: options.Settings = None,
    until: options.Until = None,
    start: options.Start = None,
    seed: options.Seed = 0,
    plot: Annotated[
        list[str] | None,
        typer.Option(metavar="SIGNALS", help="A first scope; commas join signals. Repeatable."),
    ] = None,
    scenario: Annotated[
        str | None, typer.Option(metavar="NAME", help="The scenario of a saved study, to run its members again.")
    ] = None,
    score: Annotated[
        list[str] | None, typer.Option(metavar="NAME=RMS(PORT,REFERENCE)", help="Add a score block. Repeatable.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Only write the view as .html, .png, .svg or .pdf.")
    ] = None,
    overwrite: options.Overwrite = False,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the page's address.")] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="Default: a free one.")] = 0,
    unit: Annotated[
        list[str] | None,
        typer.Option(metavar="FROM=TO", help="Show all in one unit in another; or give a measured column's."),
    ] = None,
    *,
    reader: Reader,
) -> None:
    """Open a page with the block diagram, scopes, and sliders that run the scenario again."""
    from twinloop.cli.targets import is_measured, open_target

    reader = reader.with_units(unit)
    params, seconds = options.parse_settings(settings), options.parse_until(until)
    if out:
        check_free(out, overwrite=overwrite)
    given = {"seed": seed, "start": options.parse_time(start, "--start", 0.0)}
    keywords: dict[str, Any] = {name: value for name, value in given.items() if value}
    with contextlib.redirect_stdout(sys.stderr):
        named = [
            open_target(text, reader, score if not (count or scenario) else None) for count, text in enumerate(targets)
        ]
        if not any(is_measured(Path(text).expanduser()) for text in targets):
            keywords["units"] = reader.units
        if scenario:  # Built as `twinloop sweep` built it.
            keywords["scenario"], params = with_scores(open_source(scenario).build(), score, params)[0], {}
        panels = [[name.strip() for name in panel.split(",")] for panel in plot or ()]
        shown = tl.view(
            *named,
            until=seconds,
            params=params,
            plot=panels,
            browser=not (no_browser or out),
            wait=False,
            port=port,
            **keywords,
        )
    with shown:
        if out:
            if refusal := shown.refusal:
                raise ModelError(refusal)
            print(shown.save(out, overwrite=overwrite))
        else:
            print(shown.url, flush=True)
            note("Press Ctrl-C to stop serving this page.")
            shown.wait()
