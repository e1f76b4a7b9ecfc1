"""`GpuLauncher`: copies members to the GPU, runs one in each thread, and copies their results back."""

import functools
import math
import time
import warnings
from typing import Any

import numpy as np

from twinloop.errors import ModelError, TwinloopError
from twinloop.extras import require
from twinloop.solvers.backends.gpu.member import STEPS_IN_A_ROUND, WARP, Frame, Source
from twinloop.solvers.runtime.launcher import Launcher, Poll, Stores
from twinloop.solvers.runtime.model import Model, per_model
from twinloop.solvers.schedule.layout import WORD
from twinloop.solvers.schedule.program import Variant

_THREADS_IN_A_BLOCK = 128
_LARGEST_BUFFER = 2**16
_MOST_GROWTH = 32.0
_SECONDS_IN_A_LAUNCH = 0.2
"""A GPU that drives a display is reset after two, and Ctrl-C waits for a launch to end."""
_MOST_PRIVATE_BYTES = 2**31
_OF_THE_LAST_STEP = ("x_start", "x_end", "rate", "polynomial", "end", "arrival", "latest", "target", "span")
_SET_FOR_EACH_RUN = ("longest_step", "longest_stretch")


def require_gpu() -> None:
    """Refuse to go on without numba-cuda and a GPU, or its simulator."""
    require("numba_cuda", "gpu")
    from numba import cuda

    if not cuda.is_available():
        raise TwinloopError("No NVIDIA GPU can be used here. Check the driver with nvidia-smi, or run on the CPU.")


@per_model
def _kernels(model: Model) -> dict[Frame, Any]:
    return {}


class GpuLauncher(Launcher):
    """Each thread has a copy of the buffer, which for a small model lives in its registers."""

    @functools.cached_property
    def frame(self) -> Frame:
        """What a thread does with its buffer."""
        machine, layout = self._machine, self._machine.layout
        for port in machine.model.plan.implicit_states:
            raise ModelError(f"{port} is an algebraic unknown or has a mass matrix, which a GPU lacks. Use the CPU.")
        if layout.size > _LARGEST_BUFFER:
            raise ModelError(
                f"A member takes {layout.size:,} bytes, and a GPU thread has {_LARGEST_BUFFER:,}. Use the CPU."
            )
        words = machine.bytes.view(np.int64)
        constant = [
            word
            for name, place in layout.engine.items()
            if layout.engine_fields[name].is_setting and name not in _SET_FOR_EACH_RUN
            if place.address.offset not in machine.stores
            for word in place.words
        ]
        scratch = [name for name, field in layout.engine_fields.items() if field.is_scratch]
        if not (self._channels or layout.sizes["always_dense"]):  # Then it pauses only between steps.
            scratch += _OF_THE_LAST_STEP
        return Frame(
            layout.size,
            tuple((word, int(words[word])) for word in constant),
            frozenset(word for name in scratch for word in layout.engine[name].words),
            (*self._before_start, *(header // WORD for header in self._private)),
            self._after_start,
            self._result_words,
        )

    @property
    def source(self) -> Source:
        """What the GPU's compiler needs of the model."""
        model, variant = self._machine.model, Variant.MEMBERS if self._channels else Variant.UNLOGGED_MEMBERS
        own = [node.name for node in model.plan.nodes if not type(node.block).__module__.startswith("twinloop.")]
        return Source(model.program.linkage(variant), model.call_owners, own)

    def compile(self) -> Any:
        """The kernel, made once for each model and frame."""
        require_gpu()
        from numba import cuda

        from twinloop.solvers.backends.gpu.kernel import ARGUMENTS, kernel_function

        model = self._machine.model
        if self.frame not in (kernels := _kernels(model)):
            kernels[self.frame] = cuda.jit(ARGUMENTS)(kernel_function(self.source, self.frame))
        return kernels[self.frame]

    def _batch_size(self, own_bytes: int) -> int:
        return max(_MOST_PRIVATE_BYTES // (own_bytes + self._machine.layout.size), 1)

    def _launch(self, inputs: np.ndarray, stores: Stores, poll: Poll) -> tuple[np.ndarray, np.ndarray]:
        kernel = self.compile()
        from numba import cuda

        from twinloop.solvers.backends.gpu.kernel import address_of

        count = inputs.shape[1]
        held = {
            header: cuda.to_device(np.zeros((count, array.size)) if header in self._private else array.ravel().copy())
            for header, array in stores.items()
        }
        template = self._template(stores, {header: address_of(array) for header, array in held.items()})
        own = [address_of(held[header]) + stores[header].nbytes * np.arange(count) for header in self._private]
        split = len(self.frame.before_start) - len(own)
        rows = np.vstack([inputs[:split], *own, inputs[split:]]) if own else inputs
        start, given = cuda.to_device(template), cuda.to_device(np.ascontiguousarray(rows))
        results = cuda.device_array((1 + len(self.frame.results)) * count + 1, np.int64)
        buffers = cuda.device_array(len(template) * (count + WARP), np.int64)
        addresses = [address_of(each) for each in (given, results, buffers)]
        taken, steps, busy, flag = 0, STEPS_IN_A_ROUND, np.ones(1, np.int64), results[-1:]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Grid size")  # A study's last few members are a small grid.
            launch = kernel[math.ceil(count / _THREADS_IN_A_BLOCK), min(count, _THREADS_IN_A_BLOCK)]
            launch(count, 0, address_of(start), *addresses)
            while busy[0] and taken < self._most_steps:
                poll()
                flag.copy_to_device(np.zeros(1, np.int64))
                began = time.perf_counter()
                launch(count, steps, 0, *addresses)
                busy, taken = flag.copy_to_host(), taken + steps
                growth = min(_SECONDS_IN_A_LAUNCH / (time.perf_counter() - began), _MOST_GROWTH)
                steps = min(max(int(steps * growth), STEPS_IN_A_ROUND), self._most_steps - taken)
        logs = held[self._private[-1]].copy_to_host() if self._channels else np.empty((count, 0))
        return results.copy_to_host()[:-1].reshape(-1, count), logs
