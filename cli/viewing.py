"""The commands that look at things: `show`, `plot`, `export`, `diagram` and `blocks`."""

import contextlib
import math
from pathlib import Path
from typing import Annotated

import typer

import twinloop as tl
from twinloop.cli import options
from twinloop.cli.printing import note, print_figures, print_table
from twinloop.cli.reader import Reader, column, reads_files
from twinloop.cli.sources import open_source
from twinloop.errors import FileError, ModelError, listing
from twinloop.results.files import check_free, write_text

File = Annotated[Path, typer.Argument(help="A file from twinloop, the folder of a run, or a measured file.")]


@reads_files
def show(
    file: File,
    params: Annotated[bool, typer.Option("--params", help="List every parameter too.")] = False,
    as_json: options.Json = False,
    unit: options.Units = None,
    *,
    reader: Reader,
) -> None:
    """Describe a saved run or another of twinloop's files, or list the columns of a measured file."""
    from twinloop.cli.summaries import show_measurements, show_run
    from twinloop.results.hdf5 import is_foreign, kind_of

    path = locate(file)
    if is_foreign(path):
        show_measurements(reader.with_units(unit).read(path), as_json)
    elif isinstance(loaded := tl.load(path), tl.Run):
        show_run(loaded, params, as_json)
    elif as_json:
        print_figures({"kind": kind_of(path), "summary": str(loaded)}, as_json)
    else:
        print(loaded)


@reads_files
def plot(
    file: File,
    panels: Annotated[
        list[str] | None, typer.Argument(help="A panel for each: a signal, or several joined by commas. Default: all.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A .png, .svg or .pdf. Default: beside the run.")
    ] = None,
    unit: Annotated[
        list[str] | None,
        typer.Option(metavar="FROM=TO", help="Show a signal, or all in one unit, in another; or give a column's."),
    ] = None,
    start: Annotated[str | None, typer.Option("--from", metavar="TIME", help="Such as 10 or '500 ms'.")] = None,
    stop: Annotated[str | None, typer.Option("--to", metavar="TIME", help="Default: the end.")] = None,
    size: Annotated[tuple[float, float] | None, typer.Option(metavar="WIDTH HEIGHT", help="In inches.")] = None,
    window: Annotated[bool, typer.Option("--window", help="Open a window to zoom in, and write no file.")] = False,
    overwrite: options.Overwrite = False,
    *,
    reader: Reader,
) -> None:
    """Plot the signals of a saved run or a measured file against time, into an image file or a window."""
    path = locate(file)
    if window and out:
        raise ModelError("Give --window or --out, not both.")
    out = out or _unused(path, ".png", overwrite)
    check_free(out, overwrite=overwrite)
    units = options.parse_pairs(unit, "--unit", "rad=deg")
    between = options.parse_time(start, "--from", -math.inf), options.parse_time(stop, "--to", math.inf)
    reader = _with_missing_units(reader, path, units)
    units = {key: each for key, each in units.items() if key not in reader.units}
    figure = as_run(path, reader).plot(*map(_names, panels or ()), units=units, between=between, size=size)
    from twinloop.results.figures import save_figure

    if window:
        figure.show()
    else:
        print(save_figure(figure, out, overwrite=overwrite))


@reads_files
def export(
    file: File,
    signals: Annotated[list[str] | None, typer.Argument(help="The signals to write. Default: all.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A .csv or .mat. Default: CSV, beside the run.")
    ] = None,
    overwrite: options.Overwrite = False,
    unit: options.Units = None,
    *,
    reader: Reader,
) -> None:
    """Write the signals of a saved run or a measured file as CSV, or for MATLAB."""
    from twinloop.results.matlab_files import save_mat
    from twinloop.results.tables import save_csv

    path = locate(file)
    if files := [name for name in signals or () if name.lower().endswith((".csv", ".mat"))]:
        raise ModelError(f"To name the file to write, give --out {files[0]}")
    out = out or _unused(path, ".csv", overwrite)
    savers = {".csv": save_csv, ".txt": save_csv, ".mat": save_mat}
    if out.suffix.lower() not in savers:
        raise FileError(f"Cannot export as {out}. End the name with .csv or .mat.")
    check_free(out, overwrite=overwrite)
    if out.exists() and out.samefile(path):
        raise FileError(f"{out} is the file being read. Choose another name.")
    reader = reader.with_units(unit)
    print(savers[out.suffix.lower()](as_run(path, reader), out, *_names(",".join(signals or ())), overwrite=overwrite))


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


def _with_missing_units(reader: Reader, path: Path, units: dict[str, str]) -> Reader:
    """A unit for a column that has none, or an unclear one, is for the reader."""
    from twinloop.results.hdf5 import is_foreign
    from twinloop.results.measured.labels import is_unit

    if not units or not is_foreign(path):
        return reader
    data, missing = reader.read(path), {}
    for key, unit in units.items():
        with contextlib.suppress(FileError):  # It may name a unit, and not a column.
            if not is_unit(data.unit(column(data, key))):
                missing[key] = unit
    return reader._replace(units=missing)


def as_run(path: Path, reader: Reader) -> "tl.Run":
    """A saved run, or the columns of a measured file that have times and numbers."""
    from twinloop.results.hdf5 import is_foreign
    from twinloop.results.run import Setup, load_run

    if not is_foreign(path):
        return load_run(path)
    data, signals, flaws = reader.read(path), {}, []
    for position, name in enumerate(data):
        try:
            signal = data[position]
        except FileError as error:
            flaws.append(error)
            continue
        if not data.is_time(position):
            signals[f"{name} #{position}" if name in signals else name] = signal
    if not signals:
        raise flaws[0] if flaws else FileError(f"{path} holds only times.")
    for flaw in flaws:
        note(f"Warning: {flaw}")
    start, end = min(x.time[0] for x in signals.values()), max(x.time[-1] for x in signals.values())
    return tl.Run(signals, {}, [], Setup({}, {}, {}, {}, {}, "", 0, start=start), end, math.nan)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def locate(path: Path) -> Path:
    """The file itself, or the main log in a run's folder."""
    path = path.expanduser()
    if path.suffix.lower() in (".py", ".json", ".png", ".svg", ".html") or not path.exists():
        found = f"{path} holds no signals" if path.exists() else f"There is no file or folder {path}"
        raise FileError(f"{found}. Name the folder or the .h5 file that `twinloop run` wrote.{_latest(Path('runs'))}")
    if not path.is_dir():
        return path
    files = [path / "run.h5"] if (path / "run.h5").is_file() else sorted(filter(Path.is_file, path.glob("*.h5")))
    if len(files) != 1:
        advice = (
            f"Name one of: {listing(map(str, files))}." if files else f"Name a run's file or folder.{_latest(path)}"
        )
        raise FileError(f"{path} holds {len(files) or 'no'} HDF5 files. {advice}")
    return files[0]


def _latest(folder: Path) -> str:
    logs = list(folder.glob("*/*.h5"))
    return f" The latest is {max(logs, key=lambda log: log.stat().st_mtime).parent}" if logs else ""


def _unused(beside: Path, suffix: str, overwrite: bool) -> Path:
    path, number = beside.with_suffix(suffix), 1
    while path.name.lower() == beside.name.lower() or (path.exists() and not overwrite):
        number += 1
        path = beside.with_name(f"{beside.stem}-{number}{suffix}")
    return path
