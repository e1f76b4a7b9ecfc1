"""`LaneLauncher`: runs members in the lanes of this processor's vectors, each with steps and events of its own."""

import numpy as np

from twinloop.fields import Kind
from twinloop.solvers.backends.simd.code import LaneCode, lane_code
from twinloop.solvers.backends.simd.parsing import Unsuited
from twinloop.solvers.engine.control import BUSY, NOT_FINITE, WORD_OF
from twinloop.solvers.ir import interrupts
from twinloop.solvers.runtime.buffer import address_of
from twinloop.solvers.runtime.launcher import Launcher, Poll, Stores
from twinloop.solvers.runtime.model import Model, per_model
from twinloop.solvers.schedule.layout import CACHE_LINE, WORD
from twinloop.solvers.schedule.program import Variant

_BYTES_IN_A_BATCH = 2**19
"""Within the processor's second cache."""
_LARGEST_BUFFER = 2**15
"""Beyond this a member's own loops fill the processor's vectors, and lanes would spill its caches."""
_LARGEST_LATTICE = 512
"""A sampled model spends its time in loops over such cells. Lanes then gain nothing, and idle ones cost as much."""
_STEPS_IN_A_ROUND = 2**14
_BUDGET, _FAILURE = WORD_OF["budget"], WORD_OF["failure"]


@per_model
def lanes_of(model: Model) -> LaneCode | str:
    """A model's code for lanes, compiled now if need be, or why it can have none."""
    layout = model.layout
    if model.program.openings or model.embedded or model.plan.implicit_states or not model.solver.explicit:
        return "it needs Python, another machine or the implicit solver"
    lattices = (port.size for port in layout.places if port.field.kind is Kind.MEMORY and len(port.shape) > 1)
    if layout.size > _LARGEST_BUFFER or (not model.plan.has_states and max(lattices, default=0) > _LARGEST_LATTICE):
        return "it is too large"
    settings = [place for name, place in layout.engine.items() if layout.engine_fields[name].is_setting]
    tables = [place for port, place in layout.places.items() if port.field.kind is Kind.TABLE]
    shared = [WORD * word for place in (*settings, *tables, *layout.stale.values()) for word in place.words]
    try:
        return lane_code(model.program.linkage(Variant.MEMBERS), model.call_owners, shared)
    except Unsuited as reason:
        return str(reason)


class LaneLauncher(Launcher):
    """For a model that `lanes_of` accepts."""

    @property
    def _code(self) -> LaneCode:
        code = lanes_of(self._machine.model)
        assert isinstance(code, LaneCode)
        return code

    def _batch_size(self, own_bytes: int) -> int:
        _, lanes, words = self._code
        return lanes * max(_BYTES_IN_A_BATCH // (lanes * (WORD * words + own_bytes)), 1)

    def _launch(self, inputs: np.ndarray, stores: Stores, poll: Poll) -> tuple[np.ndarray, np.ndarray]:
        (entries, lanes, words), count = self._code, inputs.shape[1]
        groups, size = -(-count // lanes), self._machine.layout.size // WORD
        room = np.empty(groups * words * lanes + CACHE_LINE // WORD, np.int64)
        shift = -address_of(room) % CACHE_LINE // WORD
        memory = room[shift : shift + groups * words * lanes].reshape(groups, words, lanes)
        by_word, address, members = memory.swapaxes(0, 1), address_of(memory), np.arange(groups * lanes)

        def call(name: str) -> None:
            entries[name](address, groups)
            if interrupts.pending:
                interrupts.raise_pending()

        own = {header: np.zeros((count, stores[header].size)) for header in self._private}
        memory[0, :size] = self._template(stores, dict.fromkeys(own, 0))[:, np.newaxis]
        memory[1:, :size] = memory[0, :size]
        for header, array in own.items():
            by_word[header // WORD] = (address_of(array) + stores[header].nbytes * members).reshape(groups, lanes)
        wanted, status, split = by_word[size], by_word[size + 1], len(self._before_start)
        wanted[:], status[:] = (members < count).reshape(groups, lanes), NOT_FINITE
        inputs = inputs.take(members, axis=1, mode="clip").reshape(-1, groups, lanes)
        by_word[list(self._before_start)] = inputs[:split]
        call("prepare")
        call("start")
        by_word[list(self._after_start)] = inputs[split:]
        wanted[by_word[_FAILURE] != 0] = 0
        for _ in range(0, self._most_steps, _STEPS_IN_A_ROUND):
            by_word[_BUDGET] = _STEPS_IN_A_ROUND
            call("run")
            status[by_word[_FAILURE] != 0] = NOT_FINITE
            wanted[:] = status == BUSY
            if not wanted.any():
                break
            poll()
        results = by_word[[size + 1, *self._result_words]].reshape(-1, groups * lanes)[:, :count]
        return results, own[self._private[-1]] if self._channels else np.empty((count, 0))
