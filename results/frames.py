"""`from_pandas`: the columns of a data frame as signals."""

import datetime
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from twinloop.errors import ModelError
from twinloop.results.measured.labels import is_time_unit, names_time, seconds_in, split_label
from twinloop.signals import Signal

if TYPE_CHECKING:
    import pandas as pd


def from_pandas(table: "pd.DataFrame | pd.Series", time: str | None = None) -> dict[str, Signal]:
    """A signal for each column of numbers, without its missing rows. It undoes `to_pandas`.

    The times are in the column `time`, or one named so, or else the index: as dates, durations or seconds. Units come
    from `attrs["units"]` or from headings such as "Load [N]".
    """
    import pandas as pd

    if not isinstance(table, pd.DataFrame | pd.Series):
        raise ModelError(f"Expected a pandas DataFrame or Series, not {table!r:.60}.")
    frame, stated = pd.DataFrame(table), table.attrs.get("units", {})
    labels = {key: (str(key), stated[key]) if key in stated else split_label(str(key)) for key in frame.columns}
    if len({name for name, _ in labels.values()}) < frame.shape[1]:
        raise ModelError(f"Some of the columns {', '.join(map(str, frame.columns))} share a name. Rename them.")
    clocks = [key for key, (name, _) in labels.items() if (time in (key, name) if time else names_time(name))]
    # Row numbers are not seconds, even once some rows have been dropped.
    counts_rows = frame.index.dtype.kind in "iu" and not _is_time(*split_label(str(frame.index.name)))
    if not clocks and (time or counts_rows):
        raise ModelError(
            f"The table has no times{f' in a column {time!r}' if time else ''}. Name their column with time=, of "
            f"{', '.join(map(str, labels))}, or make them its index."
        )
    stamps = pd.Index(frame[clocks[0]]) if clocks else frame.index
    seconds, origin = _seconds(stamps, labels.pop(clocks[0])[1] if clocks else split_label(str(stamps.name))[1])
    origin, signals = table.attrs.get("origin") if origin is None else origin, {}
    for key, (name, unit) in labels.items():
        if frame[key].dtype.kind in "biuf":
            values = frame[key].to_numpy(float, na_value=np.nan)
            known, held = ~np.isnan(values + seconds), key in table.attrs.get("held", ())
            signals[name] = Signal(seconds[known], values[known], unit, held=held, origin=origin)
    return signals


def _is_time(name: str, unit: str) -> bool:
    return names_time(name) or is_time_unit(unit)


def _seconds(stamps: "pd.Index", unit: str) -> tuple[NDArray[Any], datetime.datetime | None]:
    """The times, and for dates the first."""
    origin = stamps.min().floor("us") if stamps.dtype.kind == "M" and len(stamps) else None
    elapsed: Any = stamps if origin is None else stamps - origin
    if elapsed.dtype.kind == "m":
        seconds = elapsed.total_seconds().to_numpy()
    elif elapsed.dtype.kind in "iuf" and (scale := seconds_in(unit)):
        seconds = scale * elapsed.to_numpy(float, na_value=np.nan)
    else:
        raise ModelError(f"The times {stamps.name!r} are not dates, durations or seconds. Try pandas.to_datetime.")
    if (np.diff(seconds[~np.isnan(seconds)]) < 0).any():
        raise ModelError("The table's times go backwards. Sort it, or split it where a clock began again.")
    return seconds, None if origin is None else origin.to_pydatetime()
