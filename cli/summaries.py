"""What `twinloop show` prints of a run, and of a measured file."""

from contextlib import suppress
from typing import Any

import numpy as np

from twinloop.cli.printing import note, print_figures, print_table
from twinloop.errors import FileError
from twinloop.results.measured import Measurements
from twinloop.results.run import Run
from twinloop.results.tables import summarise

_MAX_EVENTS_SHOWN = 20


def show_measurements(data: Measurements, as_json: bool) -> None:
    """Print each column's position, unit and range, and why any cannot be used."""
    columns, flaws, untimed = [], [], False
    for position, name in enumerate(data):
        found: dict[str, Any] = {"column": position, "name": name, "unit": data.unit(position)}
        found |= dict.fromkeys(("rows", "min", "max", "from_s", "to_s"))
        with suppress(FileError):  # Asking for its times gives the reason.
            values = data.values(position)
            if (values := values[~np.isnan(values)]).size:
                found |= {"rows": len(values), "min": values.min(), "max": values.max()}
            else:
                found["rows"] = 0
        columns.append(found)
        if found["rows"] and not data.timed(position):
            untimed = True
        elif found["rows"] != 0:
            try:
                found["from_s"], found["to_s"] = data[position].time[[0, -1]]
            except FileError as error:
                flaws.append(str(error))
    if untimed:
        flaws.append("Columns with no from_s have no times. Name a time column with --time, or give --rate in hertz.")
    warnings = list(dict.fromkeys(flaws))
    if as_json:
        sheets = {"sheet": data.sheet, "sheets": data.sheets} if data.sheets else {}
        print_figures({"kind": "measurements", **sheets, "columns": columns, "warnings": warnings}, as_json)
        return
    print_table((list(each.values()) for each in columns), list(columns[0]))
    if others := [repr(name) for name in data.sheets if name != data.sheet]:
        note(f"This is the sheet {data.sheet!r}. --sheet chooses another: {', '.join(others)}.")
    for flaw in warnings:
        note(f"Warning: {flaw}")


def show_run(run: Run, params: bool, as_json: bool) -> None:
    """Print how a run ended, the range of each signal, and its events."""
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
            "min": each.minimum,
            "max": each.maximum,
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
        ("time [s]", "source", "event", ""): run.events[:_MAX_EVENTS_SHOWN],
    }
    for header, rows in tables.items():
        if rows:
            print()
            print_table(rows, header)
    if len(run.events) > _MAX_EVENTS_SHOWN:
        print(f"and {len(run.events) - _MAX_EVENTS_SHOWN:,} more events; --json lists them all")
    for warning in run.warnings:
        note(f"Warning: {warning}")
