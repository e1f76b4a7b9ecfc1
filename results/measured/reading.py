"""`read`: any measured file."""

import math
import os
import re
from collections.abc import Mapping
from numbers import Integral
from pathlib import Path

from twinloop import units as unit_strings
from twinloop.errors import FileError, ModelError, TwinloopError
from twinloop.results.measured.arrays import read_hdf5
from twinloop.results.measured.column import Column
from twinloop.results.measured.labels import is_unit, spell_unit, without_capitals
from twinloop.results.measured.labview import read_lvm, read_tdms
from twinloop.results.measured.matlab import read_matlab
from twinloop.results.measured.measurements import Measurements, find_column, naming
from twinloop.results.measured.spreadsheets import read_workbook
from twinloop.results.measured.text import read_text

LARGEST_FILE = 2_000_000_000


def read(
    path: str | os.PathLike[str],
    *,
    time: str | int | None = None,
    rate: float | str | None = None,
    units: Mapping[str | int, str] | None = None,
    sheet: str | int | None = None,
    table: int | None = None,
    header: int | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Measurements:
    """Read delimited text, a workbook, or a MATLAB, LabVIEW or HDF5 file.

    The options are for what the file leaves unsaid: the `time` column or a `rate` in hertz, `units` by column, the
    `sheet`, the `table` (from 0), the row number of the `header` (0 for none), the `decimal` mark and the `encoding`.
    """
    path = Path(path).expanduser()
    if time is not None and rate is not None:
        raise ModelError("Give either time= or rate=, not both.")
    if decimal not in (None, ".", ","):
        raise ModelError(f"decimal must be '.' or ',', not {decimal!r}.")
    if header is not None and not (isinstance(header, Integral) and header >= 0):
        raise ModelError(f"header is a row number counted from 1, or 0 for none, not {header!r}.")
    if table is not None and not (isinstance(table, Integral) and table >= 0):
        raise ModelError(f"table is the position of a table in the file, counted from 0, not {table!r}.")
    if not isinstance(units, Mapping | None):
        raise ModelError(f"units gives a unit for each column, like {{'Load': 'N'}}, not {units!r:.60}.")
    try:
        b" ".decode(encoding or "utf-8", errors="replace")
    except LookupError:
        raise ModelError(f"{encoding!r} is not an encoding. Give one such as 'cp1252' or 'utf-16'.") from None
    step = None if rate is None else _step(rate)
    with naming(path):
        columns, chosen, sheets = _contents(path, sheet, table, header, decimal, encoding)
        if not columns:
            raise FileError("it holds no columns of numbers.")
        _read_capitals(columns)
        for key, unit in (units or {}).items():
            if not is_unit(spell_unit(str(unit))):
                raise ModelError(f"{unit!r}, given for column {key!r}, is not a unit. Write it like 'mm' or 'degC'.")
            find_column(columns, key).unit = spell_unit(str(unit))
        clock = None if time is None else find_column(columns, time)
    evenly = {count: Column.even_times(count, step) for count in {len(each.cells) for each in columns} if step}
    for column in columns:
        column.clock = clock or evenly.get(len(column.cells), column.clock)
    return Measurements(path, columns, chosen, sheets)


def _read_capitals(columns: list[Column]) -> None:
    """Where words are in capitals, the case of a unit says nothing."""
    shouting = not any(letter.islower() for each in columns for letter in each.label)
    for column in columns:
        if not column.scales and (shouting or (column.label.isupper() and re.search("[A-Z]{3}", column.name))):
            column.unit = without_capitals(column.unit)


def _step(rate: float | str) -> float:
    try:
        hertz = float(unit_strings.convert(*unit_strings.split(rate), "Hz"))
    except (TypeError, ValueError):
        hertz = math.nan
    if not 0 < hertz < math.inf:
        raise ModelError(f"rate must be a frequency above 0, such as 100 or '2 kHz', not {rate!r:.60}.")
    return 1 / hertz


def _contents(
    path: Path,
    sheet: str | int | None,
    table: int | None,
    header: int | None,
    decimal: str | None,
    encoding: str | None,
) -> tuple[list[Column], str, list[str]]:
    """The columns, and of a workbook the sheet that they are from and all its sheets."""
    if not path.is_file():
        raise FileError("it is a folder. Name a file in it." if path.is_dir() else "there is no such file.")
    if path.stat().st_size > LARGEST_FILE:
        raise FileError(f"it is larger than {LARGEST_FILE / 1e9:g} GB. Save the part that you need.")
    try:
        match path.suffix.lower():
            case ".xlsx" | ".xlsm" | ".xlsb" | ".xls" | ".ods":
                return read_workbook(path, sheet, header, decimal, table)
            case ".mat":
                columns = read_matlab(path)
            case ".h5" | ".hdf5" | ".hdf":
                columns = read_hdf5(path)
            case ".lvm":
                columns = read_lvm(path, encoding)
            case ".tdms":
                columns = read_tdms(path)
            case _:
                columns = read_text(path, header, decimal, encoding, table)
    except (TwinloopError, KeyboardInterrupt, SystemExit, UserWarning):
        raise
    except PermissionError as error:
        raise FileError("it is protected, or open in another program. Close it there, or read a copy.") from error
    except BaseException as error:  # Each library has its own for a damaged file, and Rust's panics are no Exception.
        raise FileError(f"it is damaged, or not what its extension says ({error!s:.200}).") from error
    return columns, "", []
