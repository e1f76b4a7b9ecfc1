import h5py
import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

import twinloop as tl
from twinloop.blocks import Step


@pytest.mark.parametrize(
    ("name", "column", "rows", "first", "unit", "start", "step"),
    [
        ("short.lvm", 0, 10, 0.914018, "N", 0, 3.90625e-5),
        ("multi_time_column.lvm", "Voltage", 3, -0.035229, "V", 0, 1.953125e-5),
        ("with_comments.lvm", "Pressão ABS.", 9, 1.833787, "MPa", 0, 0.328878),
        ("with_empty_fields.lvm", "Dev0/Ai0", 7, -0.011923, "", 0, 0.001),
        ("long_single_header_multi_ch.lvm", "F", 16384, 0.052530, "g", 0, 0.000977),
        ("raw1.tdms", "First  Channel", 2000, -0.18402661, "V", 0, 2e-5),
        ("big_endian.tdms", "Phase sweep", 3500, 0, "", 0, 0.001),
        ("scope_0.csv", "1", 2000, -402.01005e-6, "V", -1e-6, 1e-9),
        ("F0000CH1.CSV", "CH1", 2500, 1.84, "V", 0, 0.004),
        ("Hysterese.csv", "Channel B", 7817, 2.039552, "V", -10.00444498e-3, 2.56e-6),
        ("Cassy.txt", 1, 6609, -0.131, "m", 0, 0.10013975),
        ("mts_3cycle.txt", "Load", 2882, -1.761, "N", 0.4, 0.2),
        ("../sma-hoist/0.1f_1.50kg.mat", "ERROR", 61695, -1, "", 0, 0.01),
        ("../niti-tensile/pseudoelastic_0C.xlsx", "Load", 5050, 1.214, "", 2, 1),
        ("../sma-flap/temperature_run2.txt", "Bx1.Max.", 2227, 26.1108043, "", 0, 0.336),
        ("../cascaded-tanks/dataBenchmark.csv", "yEst", 1024, 5.205, "", 0, 4),
        ("../bouc-wen/train.h5", "multisine/u", 40960, -27.3478, "", 0, 1 / 750),
    ],
)
def test_instrument_files(shared, name, column, rows, first, unit, start, step):
    signal = tl.read(shared / "data/lab-exports" / name)[column]
    assert (len(signal), signal.unit) == (rows, unit)
    found = signal.values[0], signal.time[0], signal.time[1] - signal.time[0]
    assert found == pytest.approx((first, start, step), rel=1e-5)


def test_the_shape_of_instrument_files(shared):
    folder = shared / "data/lab-exports"
    counts = {"short.lvm": 2, "raw1.tdms": 7, "big_endian.tdms": 2, "Cassy.txt": 5, "mts_3cycle.txt": 6}
    assert {name: len(tl.read(folder / name).names) for name in counts} == counts
    assert tl.read(folder / "Cassy.txt")[4].time[-1] == 660.83706
    table = tl.read(folder / "Excel_output.csv")
    assert [table.values(name)[0] for name in table] == [0.05, 0.35, 0.06, 0.03]
    assert tl.read(folder / "testfile1.mat").values("secondvar").tolist() == [1, 2, 3, 4]
    speakers = tl.read(folder / "testfile2.mat")
    assert [len(speakers.values(name)) for name in speakers if name.startswith("raw1.h[")] == [49] * 20


def test_a_restarted_clock_is_named_and_a_rate_replaces_it(shared):
    path = shared / "data/niti-tensile/pseudoelastic_40C.xlsx"
    with pytest.raises(tl.FileError, match=r"row 1555 .* backwards"):
        tl.read(path)["Load"]
    assert len(tl.read(path, rate=1)["Load"]) == 2087


def test_sheets_are_chosen_by_name(shared):
    path = shared / "data/sma-workloop/Period_21.xlsx"
    assert tl.read(path)["Load"].values[0] == 37.696 != tl.read(path, sheet="50%, 0%")["Load"].values[0]
    data = tl.read(path, sheet=1)
    assert len(data.sheets) == 9 and "Summary" in data.sheets and data.sheet == data.sheets[1]
    with pytest.raises(tl.FileError, match=r"no sheet 'Data'.*Summary"):
        tl.read(path, sheet="Data")


def test_matlab_matrices_take_the_time_vector_of_their_length(tmp_path):
    savemat(tmp_path / "log.mat", {"t": [0, 0.1, 0.3], "xy": [[1, 4], [2, 5], [3, 6]], "gains": [1.0, 2.0]})
    data = tl.read(tmp_path / "log.mat")
    assert (data["xy[1]"].time.tolist(), data["xy[1]"].values.tolist()) == ([0, 0.1, 0.3], [4, 5, 6])
    assert not data.timed("gains")


def test_hdf5_units_and_rates_come_from_attributes(tmp_path):
    with h5py.File(tmp_path / "log.h5", "w") as file:
        file.attrs["sample_rate"] = 50.0
        file.create_dataset("rig/force", data=np.arange(3.0)).attrs["units"] = "kN"
    force = tl.read(tmp_path / "log.h5")["rig/force"]
    assert (force.time.tolist(), force.unit) == ([0, 0.02, 0.04], "kN")


def test_twinloops_own_logs_read_by_path(tmp_path):
    rig = tl.Scenario(drive=Step(time=0.5, after=[1.0, 2.0], unit="V", period=0.5))
    tl.simulate(rig, 1.0, out=tmp_path / "run.h5", compiled=False)
    drive = tl.read(tmp_path / "run.h5")["drive.y[1]"]
    assert (drive.time.tolist(), drive.values.tolist(), drive.unit) == ([0, 0.5, 1], [0, 2, 2], "V")


@pytest.mark.parametrize("ending", ["xlsx", "mat", "h5", "lvm", "tdms"])
def test_a_damaged_file_gets_one_error(tmp_path, ending):
    path = tmp_path / f"log.{ending}"
    path.write_bytes(b"not what it claims to be, at any length" * 9)
    with pytest.raises(tl.FileError, match="damaged"):
        tl.read(path)
    assert [each.name for each in tmp_path.iterdir()] == [path.name]


@pytest.mark.filterwarnings("ignore:duration_to_mat")
@pytest.mark.parametrize("version", ["v7", "v7.3"])
def test_matlab_tables_and_timeseries(tmp_path, version):
    matio = pytest.importorskip("matio")

    def made(classname, **properties):
        arrays = {name: each if hasattr(each, "properties") else np.array(each) for name, each in properties.items()}
        return matio.utils.MatlabOpaque(arrays, classname)

    timing = made("tsdata.timemetadata", Start_=[[2.0]], Increment_=[[0.5]], Length=[[3.0]], Units=["minutes"])
    about = made("tsdata.datametadata", Units=["mm"])
    variables = {
        "series": made("timeseries", Data_=[[1.0], [2.0], [4.0]], TimeInfo=timing, DataInfo=about),
        "table": pd.DataFrame({"Time": [0.0, 0.1, 0.3], "force": [5.0, 6.0, 7.0]}),
        "timetable": pd.DataFrame({"force": [8.0, 9.0]}, index=pd.Index(np.array([1, 3], "m8[s]"), name="Time")),
    }
    matio.save_to_mat(str(tmp_path / "log.mat"), variables, version=version)
    data = tl.read(tmp_path / "log.mat")
    found = [
        (data[name].time.tolist(), data[name].values.tolist()) for name in ("series", "table.force", "timetable.force")
    ]
    assert found == [([120, 150, 180], [1, 2, 4]), ([0, 0.1, 0.3], [5, 6, 7]), ([1, 3], [8, 9])]
    assert data.unit("series") == "mm"


def test_a_matrix_runs_along_its_times_and_an_untimed_column_is_not_aligned(tmp_path):
    savemat(tmp_path / "log.mat", {"t": [0, 1.0], "xyz": [[1, 2, 3], [4, 5, 6]], "gains": [1.0, 2.0, 3.0]})
    data = tl.read(tmp_path / "log.mat")
    assert data["xyz[2]"].values.tolist() == [3, 6]
    with pytest.raises(tl.FileError, match="no times for 'gains'"):
        data.aligned("xyz[0]", "gains")


def test_packed_hdf5_values_are_scaled(tmp_path):
    with h5py.File(tmp_path / "log.h5", "w") as file:
        file["force"] = np.array([0, 2], np.int16)
        file["force"].attrs.update(scale_factor=0.5, add_offset=10.0, Units=[b"kN"])
    data = tl.read(tmp_path / "log.h5")
    assert (data.values("force").tolist(), data.unit("force")) == ([10, 11], "kN")
