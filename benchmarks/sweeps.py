"""Sweeps against hand-written JAX, on one core and two, at every size, on Dask and on a GPU.

`--long` makes the Dask comparison a minute's study each way. `--gpu` runs only the last.
"""

import functools
import os
import sys
import time
import tracemalloc

from harness import SHARED, best_times, pin_to_one_core, report

STEPS, STEP = 10_000, 1e-3


def jax_w3(stiffness, unroll=1):
    """The Duffing loop's RMS error for each stiffness, as one would write it for JAX."""
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)

    def member(k):
        def step(state, reference):
            x, v, integral, last_error, squares = state
            error = reference - x
            integral += STEP * error
            force = 100 * jnp.clip(2 * error + 5 * integral + (0.05 / STEP) * (error - last_error), -3, 3)
            speeds, accelerations = [v], [force - 6 * v - k * x - 50 * x**3]
            for h in (STEP / 2, STEP / 2, STEP):
                position, speed = x + h * speeds[-1], v + h * accelerations[-1]
                speeds.append(speed)
                accelerations.append(force - 6 * speed - k * position - 50 * position**3)
            x, v = (y + STEP / 6 * (a + 2 * b + 2 * c + d) for y, (a, b, c, d) in ((x, speeds), (v, accelerations)))
            return (x, v, integral, error, squares + error**2), None

        references = jnp.sin(jnp.pi * STEP * jnp.arange(STEPS))
        return jnp.sqrt(jax.lax.scan(step, (0.0,) * 5, references, unroll=unroll)[0][-1] / STEPS)

    compiled = jax.jit(jax.vmap(member))
    return lambda: np.asarray(compiled(stiffness))


def w3(members, **options):
    options = {"solver": RK4(STEP), "scores": "controller.cost", "workers": 1} | options
    study = tl.sweep(loop, STEPS * STEP, vary={"plant.stiffness": np.linspace(80, 120, members)}, **options)
    return np.sqrt(study.final["controller.cost"] / STEPS)


def timed(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def each_step(seconds, members):
    return f"{seconds / members / STEPS * 1e9:.3g} ns a member-step"


def on_one_core():
    theirs = jax_w3(np.linspace(80, 120, 1000))
    np.testing.assert_allclose(w3(1000), theirs(), rtol=0, atol=1e-8)
    best = best_times({"ours": lambda: w3(1000), "jax": theirs})
    ratio = f"{best['jax'] / best['ours']:.2f}× JAX vmap ({each_step(best['jax'], 1000)})"
    report("W3, one core", f"{each_step(best['ours'], 1000)}, {ratio}", "2× JAX")
    best = best_times({"ours": lambda: w3(10), "jax": jax_w3(np.linspace(80, 120, 10))}, budget=1)
    report("W3, 10 members", f"{best['ours'] * 1e3:.2f} ms; JAX {best['jax'] * 1e3:.2f} ms")
    best = best_times({"ours": lambda: w3(100, solver=None)}, budget=2)
    report("W3, default solver", each_step(best["ours"], 100))


def on_two_cores():
    for members in (1000, 16_000):
        best = best_times({count: functools.partial(w3, members, workers=count) for count in (1, 2)}, budget=3)
        report(f"W3, {members:,} members, two cores", f"{best[1] / best[2]:.2f}× one core", "1.8×")
    seconds = timed(lambda: w3(10**6, workers=2))
    report("W3, 10⁶ members, two cores", f"{seconds:.1f} s, {each_step(seconds, 10**6)}")
    peaks = []
    for until in (0.1, 10.0):
        tracemalloc.start()
        tl.sweep(loop, until, solver=RK4(STEP), vary={"plant.stiffness": np.linspace(80, 120, 10_000)}, workers=2)
        peaks.append(tracemalloc.get_traced_memory()[1] / 1e6)
        tracemalloc.stop()
    report("Peak memory, 10,000 members", "{:.1f} MB at 100 steps, {:.1f} MB at 10,000".format(*peaks), "no growth")


def on_dask(seconds):
    from distributed import Client, LocalCluster

    from twinloop.scenarios import sma_robustness as sma

    study = functools.partial(tl.sweep, sma.build(), sma.UNTIL, vary=sma.UNCERTAIN)
    study(members=2)
    threads = timed(lambda: study(members=2000, workers=2))
    report("SMA loop, 2,000 members of 60 s, two cores", f"{threads:.1f} s", "30 s")
    members = round(2000 * seconds / threads) if seconds else 2000
    threads = timed(lambda: study(members=members, workers=2)) if seconds else threads
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster, Client(cluster) as client:
        dask = timed(lambda: study(members=members, client=client))
    loss = f"{dask:.1f} s against {threads:.1f} s on threads: {dask / threads - 1:+.0%}"
    report(f"SMA loop, {members:,} members, two fresh Dask workers", loss, "+15% on a minute's study")


def on_a_gpu(members=2**20):
    ours = functools.partial(w3, members, device="gpu")
    try:
        ours()
    except tl.TwinloopError as error:
        report("W3 on a GPU", f"not measured: {error}", "2× JAX, and ahead of its best unrolling")
        return
    import jax

    unrolled = {unroll: jax_w3(np.linspace(80, 120, members), unroll) for unroll in (1, 4, 16, 64)}
    np.testing.assert_allclose(ours(), unrolled[1](), rtol=0, atol=1e-8)
    best = best_times({"ours": ours, "default": functools.partial(ours, solver=None)} | unrolled, budget=10)
    fastest = min(unrolled, key=best.get)
    ratios = (
        f"{best[1] / best['ours']:.2f}× JAX ({best[1]:.3f} s), "
        f"{best[fastest] / best['ours']:.2f}× JAX unrolled {fastest} times ({best[fastest]:.3f} s)"
    )
    report(f"W3 on a GPU, JAX on its {jax.devices()[0].device_kind}", f"{best['ours']:.3f} s: {ratios}", "2×, 1×")
    report("W3 on a GPU, default solver", f"{best['default']:.3f} s")


if __name__ == "__main__":
    cores = os.sched_getaffinity(0)
    pin_to_one_core()
    sys.path.append(str(SHARED / "examples"))

    import numpy as np
    from duffing_loop import loop

    import twinloop as tl
    from twinloop.solvers import RK4

    if "--gpu" not in sys.argv:
        on_one_core()
        os.sched_setaffinity(0, cores)
        on_two_cores()
        on_dask(60 if "--long" in sys.argv else 0)
    os.sched_setaffinity(0, cores)
    on_a_gpu()
