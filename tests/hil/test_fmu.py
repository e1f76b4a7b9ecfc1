"""FMUs made by OpenModelica and PythonFMU3, against FMPy's own simulation of them."""

import importlib.util
import pickle
from pathlib import Path

import numpy as np
import pytest
from needs import need_modules

import twinloop as tl
from twinloop.blocks import Constant, Playback
from twinloop.hil import import_fmu


@pytest.fixture(scope="module")
def fmus():
    need_modules("fmpy", "gemseo_fmu")
    return Path(importlib.util.find_spec("gemseo_fmu").origin).parent / "problems/fmu_files/linux"


def by_fmpy(path, until, period, inputs=None, **start_values):
    import fmpy

    table = None
    if inputs:
        table = np.rec.fromarrays(list(inputs.values()), names=list(inputs))
    options = {"fmi_type": "CoSimulation", "validate": False, "input": table, "start_values": start_values}
    return fmpy.simulate_fmu(str(path), stop_time=until, output_interval=period, **options)


def test_a_parameter_and_a_start_value_give_fmpys_results(fmus):
    block = import_fmu(fmus / "MassSpringSystem.fmu", period=0.01)
    rig = tl.Scenario(plant=pickle.loads(pickle.dumps(block)))
    finals = []
    for params, start_values in (({}, {}), ({"plant.m1": 3.5}, {"m1": 3.5})):
        run, expected = tl.simulate(rig, 2.0, params=params), by_fmpy(block.file, 2.0, 0.01, **start_values)
        for name in expected.dtype.names[1:]:
            np.testing.assert_allclose(run[f"plant.{name}"].values, expected[name], rtol=1e-12, atol=1e-12)
        finals.append(expected[-1].tolist())
    assert finals[0] != finals[1]
