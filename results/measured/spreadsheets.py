"""Excel and OpenDocument workbooks. Formulas give the values that were saved with them."""

import dataclasses
import datetime
from pathlib import Path
from typing import Any

import numpy as np

from twinloop.errors import FileError, suggest
from twinloop.extras import require
from twinloop.results.measured.cells import decimal_mark
from twinloop.results.measured.column import MAX_VALUES, Column
from twinloop.results.measured.sections import find_table
from twinloop.results.measured.tables import ROWS_EXAMINED, find_layout, opening, table_columns, take_time_base


def read_workbook(
    path: Path, sheet: str | int | None, header: int | None, decimal: str | None, table: int | None
) -> tuple[list[Column], str, list[str]]:
    """The columns of one sheet, its name, and those of all. By default, the first with more than a few numbers."""
    with require("python_calamine", "files").CalamineWorkbook.from_path(str(path)) as book:
        names = book.sheet_names
        if isinstance(sheet, int) and 0 <= sheet < len(names):
            sheet = names[sheet]
        if sheet is not None and sheet not in names:
            raise FileError(f"it has no sheet {sheet!r}. {suggest('', names)}")
        rows: list[list[Any]] = []
        maximum, read = 0, ""
        for name in names if sheet is None else [sheet]:
            page = book.get_sheet_by_name(name, load_merged_cells=False)
            if page.end and (page.end[0] + 1) * (page.end[1] + 1) > MAX_VALUES:
                raise FileError(f"sheet {name!r} spans more than {MAX_VALUES:,} cells. Save the part that you need.")
            found = page.to_python(skip_empty_area=False)
            numbers = sum(any(isinstance(cell, int | float) for cell in row) for row in found[:ROWS_EXAMINED])
            if numbers > maximum or not rows:
                rows, maximum, read = found, numbers, str(name)
            if numbers > 2:
                break
    wordy = [k for k, row in enumerate(rows) if not any(isinstance(cell, int | float) for cell in row)]
    chosen = find_table(len(rows), rows.__getitem__, wordy, header, table)
    rows, header = rows[chosen.start : chosen.stop], header and max(header - chosen.start, 0)
    head = opening(rows, header)
    time_base = take_time_base(head)
    layout = dataclasses.replace(find_layout(head, header), skipped=chosen.start, time_base=time_base)
    decimal = decimal or decimal_mark(cell for row in head[layout.start :] for cell in row)
    body = [
        np.array([cell.total_seconds() if isinstance(cell, datetime.timedelta) else cell for cell in column], object)
        for column in zip(*rows[layout.start :], strict=True)
    ]
    blank = np.array([row.count("") == len(row) for row in rows[layout.start :]])
    return table_columns(head, layout, body, blank, decimal), read, names
