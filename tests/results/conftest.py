import numpy as np
import pytest

import twinloop as tl
from twinloop.results.run import Setup


@pytest.fixture
def made_run():
    """Makes a run by hand, so that these tests compile nothing."""

    def make(signals=None, events=(), params=None):
        time = np.linspace(0.0, 1.0, 101)
        if signals is None:
            signals = {
                "arm.angle": tl.Signal(time, np.sin(time), "rad"),
                "arm.tip": tl.Signal(time, np.column_stack([time, -time]), "m"),
                "pid.command": tl.Signal(time[::25], [1.0, 2.0, 3.0, 4.0, 5.0], "V", held=True),
                "relay.on": tl.Signal(time[::25], [True, False, True, False, True], held=True),
            }
        setup = Setup({"arm": "Arm"}, {"arm.u": "pid.command"}, params or {"pid.kp": 2.0}, {}, {}, "RK4", 2**64 - 1)
        return tl.Run(signals, {"arm.angle": 0.5}, list(events), setup, 1.0, 0.25, warnings=["too hot"])

    return make
