"""The commands that look at things: `show`, `plot`, `export`, `diagram` and `blocks`."""

import math
from pathlib import Path
from typing import Annotated, Any

import typer

import twinloop as tl
from twinloop.cli import options
from twinloop.cli.printing import note, print_figures, print_table
from twinloop.cli.sources import open_source
from twinloop.errors import FileError, listing
from twinloop.results.files import check_free, write_text

_MOST_EVENTS_SHOWN = 20

File = Annotated[Path, typer.Argument(help="An HDF5 file from twinloop, or the folder of a run.")]


def show(
    file: File,
    params: Annotated[bool, typer.Option("--params", help="List every parameter too.")] = False,
    as_json: options.Json = False,
) -> None:
    """Describe a saved run, or whatever else a twinloop file holds."""
    from twinloop.results.hdf5 import kind_of

    path = _locate(file)
    loaded = tl.load(path)
    if isinstance(loaded, tl.Run):
        _show_run(loaded, params, as_json)
    elif as_json:
        print_figures({"kind": kind_of(path), "summary": str(loaded)}, as_json)
    else:
        print(loaded)


def plot(
    file: File,
    panels: Annotated[
        list[str] | None, typer.Argument(help="A panel for each: a signal, or several joined by commas. Default: all.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A .png, .svg or .pdf. Default: beside the run.")
    ] = None,
    unit: Annotated[
        list[str] | None, typer.Option(metavar="FROM=TO", help="Show a signal, or all in one unit, in another unit.")
    ] = None,
    start: Annotated[float, typer.Option("--from", metavar="SECONDS", show_default=False)] = -math.inf,
    stop: Annotated[float, typer.Option("--to", metavar="SECONDS", show_default=False)] = math.inf,
    overwrite: options.Overwrite = False,
) -> None:
    """Plot the signals of a saved run against time, into an image file."""
    from twinloop.results.run_files import load_run

    path = _locate(file)
    out = out or _unused(path, ".png", overwrite)
    check_free(out, overwrite=overwrite)
    units = options.parse_pairs(unit, "--unit", "rad=deg")
    groups = [[name.strip() for name in panel.split(",")] for panel in panels or ()]
    figure = load_run(path).plot(*groups, units=units, between=(start, stop))
    from twinloop.results.figures import save_figure

    print(save_figure(figure, out, overwrite=overwrite))


def export(
    file: File,
    signals: Annotated[list[str] | None, typer.Argument(help="The signals to write. Default: all.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: beside the run.")] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write the signals of a saved run as CSV."""
    from twinloop.results.run_files import load_run
    from twinloop.results.tables import save_csv

    path = _locate(file)
    out = out or _unused(path, ".csv", overwrite)
    if out.suffix.lower() not in (".csv", ".txt"):
        raise FileError(f"Cannot write CSV as {out}. End the name with .csv.")
    print(save_csv(load_run(path), out, *signals or (), overwrite=overwrite))


def diagram(
    name: options.Name,
    settings: options.Settings = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="An .svg file. Default: print the SVG.")] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Draw a scenario's blocks and wires as SVG."""
    from twinloop.scenarios.job import apply_settings

    if out and out.suffix.lower() != ".svg":
        raise FileError(f"Cannot write a diagram as {out}. End the name with .svg.")
    svg = tl.diagram(apply_settings(open_source(name).build(), options.parse_settings(settings))[0])
    print(write_text(out, svg, overwrite=overwrite) if out else svg)


def blocks(
    name: Annotated[str | None, typer.Argument(help="A block to describe. Default: list them all.")] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print the whole reference as Markdown.")] = False,
) -> None:
    """List the stock blocks, or describe one: its equations, parameters and ports."""
    from twinloop.cli import reference

    if name:
        cls = reference.find(name)
        print(reference.block_markdown(cls) if markdown else f"{cls.__name__}\n\n{reference.docstring(cls)}\n")
        if not markdown:
            print_table(reference.field_rows(cls), reference.HEADER)
    elif markdown:
        print(reference.page(), end="")
    else:
        library = reference.library()
        print_table((cls.__name__, field, reference.headline(cls)) for field in library for cls in library[field])


def _locate(path: Path) -> Path:
    """The file itself, or the main log in a run's folder."""
    if not path.is_dir():
        return path
    files = [path / "run.h5"] if (path / "run.h5").is_file() else sorted(path.glob("*.h5"))
    if len(files) != 1:
        advice = f"Name one of: {listing(map(str, files))}." if files else "Name a run's file or folder."
        raise FileError(f"{path} holds {len(files) or 'no'} HDF5 files. {advice}")
    return files[0]


def _unused(beside: Path, suffix: str, overwrite: bool) -> Path:
    path, number = beside.with_suffix(suffix), 1
    while path == beside or (path.exists() and not overwrite):
        number += 1
        path = beside.with_name(f"{beside.stem}-{number}{suffix}")
    return path


def _show_run(run: "tl.Run", params: bool, as_json: bool) -> None:
    from twinloop.results.tables import summarise

    facts: dict[str, Any] = {
        "kind": "run",
        "status": run.status,
        "duration_s": run.duration,
        "wall_time_s": run.wall_time,
        "solver": run.setup.solver,
        "seed": run.setup.seed,
    }
    signals = {
        each.column.path: {
            "unit": each.column.unit,
            "rows": each.rows,
            "min": each.least,
            "max": each.most,
            "last": each.last,
        }
        for each in summarise(run)
    }
    if as_json:
        facts |= {"signals": signals, "events": [event._asdict() for event in run.events], "warnings": run.warnings}
        print_figures(facts | ({"params": run.params} if params else {}), as_json)
        return
    print_figures(facts)
    tables = {
        ("signal", "unit", "rows", "min", "max", "last"): [(path, *row.values()) for path, row in signals.items()],
        ("parameter", "value", "unit"): [
            (path, value, run.setup.units.get(path, "")) for path, value in run.params.items() if params
        ],
        ("time [s]", "source", "event", ""): run.events[:_MOST_EVENTS_SHOWN],
    }
    for header, rows in tables.items():
        if rows:
            print()
            print_table(rows, header)
    if len(run.events) > _MOST_EVENTS_SHOWN:
        print(f"and {len(run.events) - _MOST_EVENTS_SHOWN:,} more events; --json lists them all")
    for warning in run.warnings:
        note(f"Warning: {warning}")
