"""Files of named arrays: MATLAB and HDF5."""

import math
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from twinloop.errors import FileError
from twinloop.extras import require
from twinloop.results.measured.column import MOST_VALUES, Column
from twinloop.results.measured.labels import names_time, spell_unit, split_label
from twinloop.results.measured.tables import step_from

# Simulink's "structure with time" keeps the numbers two levels below the name.
_WRAPPING = re.compile(r"(\.signals)?[./]values$|\.signals(?=\.values\[)")
_LAST_PART = re.compile(r"(.*?)([^./]*)")


def read_matlab(path: Path) -> list[Column]:
    """The numeric arrays of a MATLAB file of any version, with those inside structs and cells."""
    with warnings.catch_warnings(action="ignore"):  # It warns of objects, which are left out here.
        variables = require("pymatreader", "files").read_mat(str(path))
    return _columns(dict(_leaves(variables, "")), {})


def _leaves(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            if key[:1].isalpha():
                yield from _leaves(inner, f"{name}.{key}" if name else key)
    elif isinstance(value, list) and not all(isinstance(each, int | float) for each in value):
        for k, inner in enumerate(value):
            yield from _leaves(inner, f"{name}[{k}]")
    else:
        yield name, np.asarray(value)


def read_hdf5(path: Path) -> list[Column]:
    """The numeric datasets of an HDF5 file, each with the unit in its own or its group's attributes."""
    import h5py

    arrays: dict[str, Any] = {}
    units: dict[str, str] = {}

    def visit(name: str, item: Any) -> None:
        if not isinstance(item, h5py.Dataset):
            arrays.update({f"{name}/{key}".lstrip("/"): np.asarray(value) for key, value in item.attrs.items()})
        elif item.dtype.names:
            arrays.update({f"{name}/{field}": item.fields(field) for field in item.dtype.names})
        elif item.size:
            arrays[name] = item
            stated = {**(item.parent.attrs if name.endswith("/values") else {}), **item.attrs}
            unit = stated.get("unit", stated.get("units", ""))
            units[name] = spell_unit(unit.decode(errors="replace") if isinstance(unit, bytes) else str(unit))

    with h5py.File(path, "r") as file:
        if file.attrs.get("kind") == "run":
            return _logged(path)
        visit("", file)
        file.visititems(visit)
        if sum(getattr(each, "size", None) or np.size(each) for each in arrays.values()) > MOST_VALUES:
            raise FileError(f"it holds more than {MOST_VALUES:,} values. Save the part that you need.")
        return _columns({name: np.asarray(each[()]) for name, each in arrays.items()}, units)


def _logged(path: Path) -> list[Column]:
    """The signals of one of twinloop's own runs, a column for each element."""
    from twinloop.results.run_files import load_run
    from twinloop.results.tables import element_names

    columns = []
    for name, signal in load_run(path).signals.items():
        clock, shape = Column("time", "time", "s", signal.time), signal.values.shape[1:]
        for each, values in zip(element_names(name, shape), signal.values.reshape(-1, math.prod(shape)).T, strict=True):
            columns.append(Column(each, each, signal.unit, values, clock=clock))
    return columns


def _columns(arrays: Mapping[str, Any], units: Mapping[str, str]) -> list[Column]:
    columns: list[tuple[str, Column]] = []
    clocks: dict[str, Column] = {}
    steps: dict[str, float] = {}
    for path, array in arrays.items():
        if array.dtype.kind not in "biuf" or not array.size:
            continue
        group, last = _LAST_PART.fullmatch(path).groups()  # type: ignore[union-attr]
        stem, unit = split_label(last)
        unit, label, array = units.get(path) or unit, _WRAPPING.sub("", path), array.squeeze()
        if array.ndim == 0:
            if step := step_from(stem, float(array), unit):
                steps[group] = step
        elif array.ndim == 1:
            columns.append((path, Column(label, label.removesuffix(last[len(stem) :]), unit, array)))
            if names_time(stem):
                clocks[group] = columns[-1][1]
        elif array.ndim == 2:
            for k, each in enumerate(array.T if len(array) >= array.shape[1] else array):
                columns.append((path, Column(f"{label}[{k}]", f"{label}[{k}]", unit, each)))
    for path, column in columns:
        column.clock = _clock(path, len(column.cells), clocks, steps)
    return [column for _, column in columns]


def _clock(path: str, count: int, clocks: Mapping[str, Column], steps: Mapping[str, float]) -> Column | None:
    """The times of the nearest enclosing group, else its rate, else the only times of this length in the file."""
    groups = [path[: match.end()] for match in re.finditer("^|[./]", path)][::-1]
    for group in groups:
        if group in clocks and len(clocks[group].cells) == count:
            return clocks[group]
    for group in groups:
        if group in steps:
            return Column.even_times(count, steps[group])
    fitting = [clock for clock in clocks.values() if len(clock.cells) == count]
    return fitting[0] if fitting and all(np.array_equal(fitting[0].cells, each.cells) for each in fitting) else None
