import numpy as np
import pytest

import twinloop as tl
from twinloop.blocks import Lag, Sine
from twinloop.solvers.runtime import gpu_launcher

pytest.importorskip("numba_cuda")
if not pytest.importorskip("numba.cuda").is_available():
    pytest.skip("neither a GPU nor NUMBA_ENABLE_CUDASIM=1", allow_module_level=True)


def test_members_agree_with_the_cpu_and_depend_on_neither_neighbours_nor_launches(case, monkeypatch):
    gpu, cpu = tl.sweep(device="gpu", **case), tl.sweep(**case)
    assert gpu.failures == cpu.failures and gpu.warnings == cpu.warnings
    for table in ("final", "traces"):
        for path, values in getattr(cpu, table).items():
            np.testing.assert_allclose(getattr(gpu, table)[path], values, rtol=1e-9, atol=1e-9, err_msg=path)
    monkeypatch.setattr(gpu_launcher, "_MOST_GROWTH", 1.0)
    others = {"vary": {path: values[1:] for path, values in case["vary"].items()}, "noise": np.arange(1, gpu.members)}
    second = tl.sweep(device="gpu", **case | others)
    for path, values in gpu.final.items():
        np.testing.assert_array_equal(second.final[path], values[1:], err_msg=path)


def test_balls_bounce_on_time_over_many_launches(monkeypatch):
    class Ball(tl.Block):
        restitution: tl.Param[float] = tl.Param(0.9)
        height: float = tl.State(1.0)
        speed: float = tl.State(0.0)
        tenth_bounce: float = tl.Memory(0.0)
        bounces: int = tl.Memory(0)

        def derivative(self, t, rate):
            rate.height, rate.speed = self.speed, -9.81

        def guard(self, t):
            return self.height

        def reset(self, t):
            self.height, self.speed, self.bounces = 0.0, -self.restitution * self.speed, self.bounces + 1
            if self.bounces == 10:
                self.tenth_bounce = t

    monkeypatch.setattr(gpu_launcher, "_MOST_GROWTH", 1.0)
    shares = np.linspace(0.92, 0.99, 300)
    study = tl.sweep(tl.Scenario(ball=Ball()), 9.0, vary={"ball.restitution": shares}, device="gpu")
    exact = np.sqrt(2 / 9.81) * (1 + 2 * shares * (1 - shares**9) / (1 - shares))
    np.testing.assert_allclose(study.final["ball.tenth_bounce"], exact, rtol=1e-10)
    assert not study.warnings


def test_several_blocks_of_threads_and_a_member_that_is_stiff():
    rig = tl.Scenario(wave=Sine(frequency=1.0), lag=Lag(time_constant=1.0)).connect("wave", "lag")
    lags = np.append(np.linspace(0.1, 1.0, 140), 1e-9)
    study = tl.sweep(rig, 1.0, vary={"lag.time_constant": lags}, device="gpu")
    turn = 2 * np.pi * lags
    np.testing.assert_allclose(study.final["lag.y"], turn * (np.exp(-1 / lags) - 1) / (1 + turn**2), atol=1e-7)
    ((text, members),) = study.warnings.items()
    assert "left it to the CPU" in text and members == [140]


def test_what_a_thread_cannot_do_is_refused():
    class Allocating(tl.Block):
        size: tl.Param[float] = tl.Param(3.0)
        y: float = tl.Output()

        def output(self, t):
            self.y = np.sort(np.sin(np.arange(self.size)))[0]

    with pytest.raises(tl.CompileError, match=r"mine allocates arrays.*test_threads\.py, line \d+"):
        tl.sweep(tl.Scenario(mine=Allocating()), 1.0, members=2, device="gpu")
    with pytest.raises(tl.ModelError, match="ordinary Python, as in measure="):
        tl.sweep(tl.Scenario(wave=Sine()), 1.0, members=2, device="gpu", measure=lambda run: {})
