import numpy as np
import pytest

import twinloop as tl
from twinloop.studies.identification import Recording

TIME = np.arange(50) * 0.1


def test_signals_at_different_rates_meet_on_the_slower_grid_over_the_time_they_share():
    fine = np.arange(1, 3, 0.01)
    record = Recording({"volts": tl.Signal(fine, 2 * fine, "V")}, {"stroke": tl.Signal(TIME, 3 * TIME, "mm")})
    assert (record.period, record.output_ports.units) == (0.1, ("mm",))
    assert record.table == pytest.approx(np.outer(TIME[10:30], [2, 3]))


def test_dropped_samples_are_filled_in_and_rounded_stamps_are_forgiven():
    kept = np.delete(TIME, [7, 20, 21])
    assert Recording(tl.Signal(kept, kept), tl.Signal(kept, kept)).outputs[:, 0] == pytest.approx(TIME)
    rounded = tl.Signal((np.arange(601) / 60).round(2), np.arange(601))
    record = Recording(rounded, rounded)
    assert record.period == pytest.approx(1 / 60)
    assert np.array_equal(record.inputs[:, 0], np.arange(601))


def test_a_record_is_put_in_the_order_and_units_of_another():
    a, b, y = tl.Signal(TIME, TIME, "V"), tl.Signal(TIME, 20 + TIME, "degC"), tl.Signal(TIME, TIME**2, "m")
    first = Recording({"a": a, "b": b}, y)
    second = Recording({"b": b.to("K"), "a": a.to("mV")}, {"other": y.to("mm")})
    assert second.matched(first.input_ports, first.output_ports, 0.1).table == pytest.approx(first.table)
    with pytest.raises(tl.ModelError, match=r"period is 0\.1 s where 0\.2 s is needed"):
        second.matched(first.input_ports, first.output_ports, 0.2)
    with pytest.raises(tl.ModelError, match="has a, c where a, b are needed"):
        Recording({"a": a, "c": b}, y).matched(first.input_ports, first.output_ports, 0.1)


GAPPED = tl.Signal(np.append(TIME, 100), np.arange(51))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((TIME, TIME), "Give the period"),
        ((TIME, TIME, 0), "above 0"),
        ((TIME, TIME[1:], 1), "u has 50, y has 49"),
        ((TIME, np.where(TIME > 1, np.nan, 0), 1), "'y' holds NaN in row 11"),
        (({"weights": TIME}, TIME, 1), "'weights' cannot name"),
        ((GAPPED, GAPPED), "gap of 95.1 s at 4.9 s"),
        ((tl.Signal(TIME[::-1], TIME), GAPPED), "rising times"),
    ],
)
def test_bad_records_are_refused(arguments, message):
    with pytest.raises(tl.ModelError, match=message):
        Recording(*arguments)
