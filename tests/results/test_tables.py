import numpy as np

import twinloop as tl
from twinloop.results.tables import save_csv, to_pandas


def test_held_signals_repeat_and_nothing_else_is_made_up(made_run):
    signals = {
        "fast.y": tl.Signal([0.0, 1.0, 2.0], [[1, 2], [3, 4], [5, 6]], "m"),
        "late.y": tl.Signal([0.5, 2.0], [7.0, 8.0], "V", held=True),
    }
    frame = to_pandas(made_run(signals))
    assert frame.attrs["units"] == {"fast.y[0]": "m", "fast.y[1]": "m", "late.y": "V"}
    assert frame.index.tolist() == [0.0, 0.5, 1.0, 2.0]
    np.testing.assert_array_equal(frame, [[1, 2, np.nan], [np.nan, np.nan, 7], [3, 4, 7], [5, 6, 8]])


def test_csv_keeps_every_digit(made_run, tmp_path):
    run = made_run()
    for paths in ((), ("arm.angle",)):
        header, *rows = save_csv(run, tmp_path / "a.csv", *paths, overwrite=True).read_text().splitlines()
        table = dict(zip(header.split(","), np.loadtxt(rows, delimiter=",").T, strict=True))
        np.testing.assert_array_equal(table["time [s]"], run["arm.angle"].time)
        np.testing.assert_array_equal(table["arm.angle [rad]"], run["arm.angle"].values)


def test_csv_headings_stay_text(made_run, tmp_path):
    run = made_run({'=1+1,"x"': tl.Signal([0.0, 1.0], [True, False])})
    assert save_csv(run, tmp_path / "a.csv").read_text() == 'time [s],"\'=1+1,""x"""\n0.0,1\n1.0,0\n'
