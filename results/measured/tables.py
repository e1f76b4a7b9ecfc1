"""Finding the table in a grid of cells: where its rows start, its headings, and its time column."""

import itertools
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from twinloop import units
from twinloop.errors import FileError
from twinloop.results.measured import cells
from twinloop.results.measured.cells import Holds, clean, holds
from twinloop.results.measured.column import Column
from twinloop.results.measured.labels import is_time_unit, is_unit, names_time, seconds_in, spell_unit, split_label

ROWS_EXAMINED = 1000
_CELLS_EXAMINED = 6000
_MIN_WIDE_ROWS = _ROWS_OF_SETTINGS = 20
_UNIT_HEADING = re.compile(r"column \d+|(.*\b|.*_)?(units?|einheit|unité|uom)\b.*", re.IGNORECASE)
RATE_NAME = re.compile(r"fs|(sampl(e|ing)[ _]?)?rate|sampl(e|ing)[ _]?frequency", re.IGNORECASE)
STEP_NAME = re.compile(r"ts|dt|sampl(e|ing)[ _]?(time|interval|period)", re.IGNORECASE)
_STATED_RATE = re.compile(r"sampl\w*[ _](?:rate|frequency)\W*?(?:[(\[](k?Hz)[)\]])?[\s:=]+([\d.,]+) ?(k?Hz)?$", re.I)
_SUMMARY = re.compile(r"(total|sum|mean|average|avg|median|(min|max)(imum)?|st(andar)?d\.? ?(dev\w*)?)\W?", re.I)
_RULER = re.compile(r"[-=+_|: ]*")

Row = TypeVar("Row", bound=Sequence[Any])
Rows = Sequence[Sequence[Any]]


@dataclass(frozen=True)
class Layout:
    """Where a table lies. Rows are counted from zero."""

    start: int
    filled: frozenset[int]
    """The columns in which a typical row has values."""
    names: int | None = None
    units: int | None = None
    skipped: int = 0
    """The rows of the file that come before row 0, and belong to other tables."""
    time_base: tuple[float, float] | None = None
    """The start and increment of the times, if the first column only numbers the rows."""


def opening(rows: Iterable[Row], header: int | None) -> list[Row]:
    """As many of the first rows as it takes to find a table: fewer if they are wide."""
    head: list[Row] = []
    count = 0
    for row in rows:
        head.append(row)
        if len(head) > (header or 0) and any(holds(cell) is Holds.VALUE for cell in row[2:5]):
            count += min(len(row), _CELLS_EXAMINED // _MIN_WIDE_ROWS)
        if count > _CELLS_EXAMINED or len(head) >= ROWS_EXAMINED + (header or 0):
            break
    return head


def find_layout(rows: Rows, header: int | None) -> Layout:
    """The layout of the table that `rows` begin. `header` is the row of names counted from one, or 0 for none."""
    if header is not None and header >= len(rows):
        raise FileError(f"header={header} leaves no rows of numbers. Give the row of the headings, or 0 for none.")
    kinds = [[holds(cell) for cell in row] for row in rows]
    values = [frozenset(k for k, kind in enumerate(row) if kind is Holds.VALUE) for row in kinds]
    counts = Counter(each for each in values[header or 0 :] if each)
    if not counts:
        raise FileError("it holds no rows of numbers.")
    filled = max(counts, key=lambda each: counts[each] * len(each))
    used = [k for k, row in enumerate(rows) if values[k] or not is_ruler(row)]

    def texts(row: int) -> set[int]:
        return {k for k in filled if k < len(kinds[row]) and kinds[row][k] is Holds.TEXT}

    if header is not None:
        below = next(row for row in used if row >= header)
        if header and not values[below] and _lists_units(rows[below]):
            return Layout(below + 1, filled, header - 1, below)
        return Layout(header, filled, header - 1) if header else Layout(next(k for k in used if values[k]), filled)

    following = dict(zip(used, [*used[1:], used[-1]], strict=True))
    typical = [row for row in used if values[row] == filled]
    at = used.index(next((row for row in typical if values[following[row]] & filled), typical[0]))
    while at and (values[used[at - 1]] & filled or not texts(used[at - 1])):
        at -= 1
    last = used[at - 1]
    if at > 1 and _covers(rows[used[at - 2]], rows[last]) and _lists_units(rows[last]):
        return Layout(used[at], filled, used[at - 2], last)
    if at and 2 * len(texts(last)) >= len(filled) and not _is_remark(rows[last], filled):
        return Layout(used[at], filled, last)
    while 2 * len(values[used[at]] & filled) <= len(filled) and texts(used[at]) and not is_numbered(rows[used[at]]):
        at += 1
    if texts(used[at]) and is_numbered(rows[used[at]]):
        return Layout(used[at] + 1, filled, used[at])
    if at and len(texts(last)) > 1:
        check_unmatched(" ".join(map(clean, rows[last])), last)
    return Layout(used[at], filled)


def check_unmatched(line: str, row: int, *, certain: bool = False) -> None:
    """Warn of headings that do not fit the columns. Refuse them if that would lose the times or their unit."""
    problem = f"row {row + 1}, {line.strip()!r:.80}, does not have one heading for each column"
    if certain or any(map(names_time, re.findall(r"[^\W_]+", line))):
        raise FileError(f"{problem}. Put a tab or a semicolon between all cells, or ignore the row with header=0.")
    warnings.warn(f"Choose columns by their positions and give their units, since {problem}.", stacklevel=2)


def take_time_base(head: list[list[Any]]) -> tuple[float, float] | None:
    """Cut the start and the increment of an oscilloscope's times from its two rows of headings, if it has them."""
    for names, below in itertools.pairwise(head[:_ROWS_OF_SETTINGS]):
        words = [clean(cell).casefold() for cell in names]
        if "start" in words[2:] and words[(at := words.index("start")) + 1 : at + 2] == ["increment"]:
            stated = [cells.number(clean(cell).replace(",", "."), ".") for cell in below[at : at + 2]]
            if len(stated) == 2 and stated[0] is not None and (stated[1] or 0) > 0 and holds(below[0]) is Holds.TEXT:
                names[at:], below[at:], below[0] = [], [], ""
                return stated[0], stated[1] or 0.0
    return None


def is_ruler(row: Sequence[Any]) -> bool:
    """Whether a row is blank, or only draws a line."""
    return bool(_RULER.fullmatch("".join(map(clean, row))))


def _is_remark(row: Sequence[Any], filled: frozenset[int]) -> bool:
    return len(row) == 1 and len(filled) > 1


def is_numbered(row: Sequence[Any]) -> bool:
    """Whether a row is a heading such as "time,1,2", whose channels are only numbered."""
    return len(row) > 1 and [clean(cell) for cell in row[1:]] in (
        [str(k + first) for k in range(len(row) - 1)] for first in (0, 1)
    )


def _covers(upper: Sequence[Any], lower: Sequence[Any]) -> bool:
    return all(k < len(upper) and clean(upper[k]) for k, cell in enumerate(lower) if clean(cell))


def _lists_units(row: Sequence[Any]) -> bool:
    texts = [text for text in map(clean, row) if text]
    if any(map(names_time, texts)):
        return False
    return 2 * sum(text[0] in "([" or is_unit(spell_unit(text)) for text in texts) > len(texts)


def table_columns(
    head: Rows, layout: Layout, body: Sequence[NDArray[Any]], blank: NDArray[np.bool_], decimal: str
) -> list[Column]:
    """The columns of `body`, which holds the rows from `layout.start` on, named from `head` and given their times."""
    end = len(body[0])
    while end and _is_closing([column[end - 1] for column in body]):
        end -= 1
    # In a lone column a blank row is a missing value, and leaving it out would shift the times of the rest.
    kept = np.arange(end) if len(body) == 1 else np.flatnonzero(~blank[:end])
    if not kept.size:
        raise FileError("it holds no rows of numbers.")
    rows = kept + layout.start + layout.skipped + 1
    _check_headings(head, layout, body[0][kept])
    columns = []
    for k, column in enumerate(body):
        label, stated = (
            clean(head[row][k]) if row is not None and k < len(head[row]) else ""
            for row in (layout.names, layout.units)
        )
        label = label.lstrip("#% ") if k == 0 else label
        name, unit = split_label(label)
        if stated and not (unit and stated == "-"):
            name, unit = name if unit == spell_unit(stated) else label, spell_unit(stated)
        fallback = f"column {k}"
        columns.append(Column(label or fallback, name or fallback, unit, column[kept], rows, decimal))
    _name_from_side_panel(head, columns)
    _take_units_from_cells(columns)
    set_clocks(columns, [columns[k] for k in sorted(layout.filled) if k < len(columns)])
    clock = None
    if layout.time_base:
        clock = Column("time", "time", "s", layout.time_base[0] + layout.time_base[1] * columns[0].numbers)
    elif columns[0].clock is None and (step := _stated_step(head[: layout.start], columns, decimal)):
        clock = Column.even_times(len(kept), step)
    for each in columns if clock else ():
        each.clock = clock
    return columns


def _is_closing(row: Sequence[Any]) -> bool:
    return Holds.VALUE not in map(holds, row) or bool(_SUMMARY.fullmatch(clean(row[0])))


def _check_headings(head: Rows, layout: Layout, first: NDArray[Any]) -> None:
    """Refuse headings that stand above other columns than their own."""
    if layout.names is None:
        return
    names, width = head[layout.names], max(map(len, head[layout.start :]))
    named = [k for k, cell in enumerate(names) if clean(cell)]
    padded = bool(named) and named[-1] >= width == len(named)
    # R numbers its rows in a first column that has no heading.
    counted = len(names) == max(layout.filled) and [cells.number(each, ".") for each in first[:3]] == [1, 2, 3]
    if padded or counted:
        check_unmatched(" ".join(map(clean, names)), layout.names + layout.skipped, certain=True)


def _take_units_from_cells(columns: list[Column]) -> None:
    """A meter may write the unit in the column after each value."""
    for column, after in itertools.pairwise(columns):
        if after.cells.dtype.kind == "O" and not column.unit and _UNIT_HEADING.fullmatch(after.label):
            texts = [clean(cell) for cell in after.cells[:ROWS_EXAMINED] if holds(cell) is not Holds.NOTHING]
            stated = [unit for unit, _ in Counter(map(spell_unit, texts)).most_common()]
            if stated and all(is_unit(unit) and holds(unit) is Holds.TEXT for unit in stated[:3]):
                column.unit, column.scales = stated[0], after


def _name_from_side_panel(head: Rows, columns: list[Column]) -> None:
    """Tektronix oscilloscopes list their settings in two columns beside the data, in place of headings."""
    settings = {clean(row[0]): clean(row[1]) for row in head if len(row) > 1}
    if "Horizontal Units" in settings and len(columns) >= 5:
        for column, name, axis in (
            (columns[3], "time", "Horizontal"),
            (columns[4], settings.get("Source"), "Vertical"),
        ):
            column.label = column.name = name or column.name
            column.unit = spell_unit(settings.get(f"{axis} Units", ""))


def set_clocks(columns: Sequence[Column], filled: Sequence[Column]) -> None:
    """Give each column its times. Where the time column's heading is repeated, each serves those after it."""
    named = [each for each in columns if names_time(each.name) and (each.stamped or seconds_in(each.unit))]
    leading = [each for each in filled[:1] if is_time_unit(each.unit)]
    candidates = [each for each in named if not each.stamped] + leading + named
    candidates += [each for each in filled if each.stamped and ":" in clean(each.cells[0])]
    if candidates:
        clock = candidates[0]
        for column in columns:
            clock = column if column.label == clock.label else clock
            column.clock = clock
    stamps = [each for each in filled if each.stamped]
    of_day = next((each for each in stamps if ":" in clean(each.cells[0])), None)
    days = next((each for each in stamps if ":" not in clean(each.cells[0])), None)
    if of_day:
        of_day.calendar = days
        if not candidates[0].stamped:
            candidates[0].calendar = of_day


def _stated_step(preamble: Rows, columns: Sequence[Column], decimal: str) -> float | None:
    """The time between rows, from a line above the table or a column that holds nothing else."""
    for row in preamble:
        match = _STATED_RATE.search(" ".join(map(clean, row)).strip())
        if match and (rate := cells.number(match[2], decimal)):
            return step_from("rate", rate, "kHz" if "k" in (match[1] or match[3] or "").lower() else "Hz")
    for column in columns:
        named = RATE_NAME.fullmatch(column.name) or STEP_NAME.fullmatch(column.name)
        if named and len(stated := column.numbers[~np.isnan(column.numbers)]) == 1:
            return step_from(column.name, float(stated[0]), column.unit)
    return None


def step_from(name: str, value: float, unit: str) -> float | None:
    """The time between samples that a single number such as `fs` or `Ts` states, if it does."""
    if 0 < value < np.inf and RATE_NAME.fullmatch(name) and unit in ("", "Hz", "kHz"):
        return float(1 / units.convert(value, unit, "Hz"))
    if 0 < value < np.inf and STEP_NAME.fullmatch(name) and (scale := seconds_in(unit)):
        return value * scale
    return None
