"""Turns a model's routines into native code that advances groups of members, one in each lane."""

import functools
import json
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from twinloop.cache import digest
from twinloop.solvers.backends.llvm import native
from twinloop.solvers.backends.llvm.inlining import inlined_within
from twinloop.solvers.backends.llvm.link import LOCK, joined
from twinloop.solvers.backends.simd.loop_entries import has_side_entries, with_single_entries
from twinloop.solvers.backends.simd.parsing import Unsuited, parse
from twinloop.solvers.backends.simd.scalar_library import scalar_library
from twinloop.solvers.backends.simd.support import widened
from twinloop.solvers.backends.simd.uniformity import Buffer, Fact, Kind
from twinloop.solvers.backends.simd.widening import PARTNER, Widener
from twinloop.solvers.ir import cache, target
from twinloop.solvers.ir.interface import Signature
from twinloop.solvers.ir.steps import Linkage, hook_symbol

_ENTRY = Signature((int,))
_STAYING_IN_MEMORY = {"disable-licm-promotion": ("true", "false"), "enable-load-pre": ("false", "true")}
"""A field that is carried in a register must be blended at every join. In memory, only where it is written."""
_MOST_COPIED_LINES = 8000
_MOST_LINES = 40_000
"""Of scalar IR. Each thousand takes about a tenth of a second to widen and compile."""


class LaneCode(NamedTuple):
    """Each entry takes the address of some groups and their number. A group is `words` vectors of `lanes` words.

    The two words after a member's buffer say whether to run it, and receive what the entry returns.
    """

    entries: dict[str, Any]
    lanes: int
    words: int


@functools.cache
def lane_count() -> int:
    """At least two of the processor's vectors, so that one's arithmetic fills the other's waits."""
    return 16 if llvm.get_host_cpu_features().get("avx512f") else 8


def lane_code(linkage: Linkage, owners: Sequence[str], shared: Collection[int]) -> LaneCode:
    """Raises Unsuited if lanes cannot run it. The words at the offsets in `shared` are the same for all members."""
    key = digest(linkage, sorted(shared), _sources(), lane_count())
    with LOCK:
        if (packed := cache.read(key, "lanes")) is None:
            module, portable = joined(linkage, owners, {})
            try:
                packed = _packed(module, linkage, shared)
            except Unsuited as reason:
                packed = json.dumps({"unsuited": str(reason)}).encode()
            if portable:
                cache.write(key, "lanes", packed)
        head, _, code = packed.partition(b"\n")
        if "unsuited" in (facts := json.loads(head)):
            raise Unsuited(facts["unsuited"])
        entries = native.load([code], facts["imports"], dict.fromkeys(linkage.entries, _ENTRY))
        return LaneCode(entries, lane_count(), facts["words"])


def widen(module: Any, symbols: Collection[str], size: int, lanes: int, shared: Collection[int]) -> tuple[Any, int]:
    """A module whose entries each take a buffer of `size` bytes, for lanes, and the words that a member then needs."""
    functions, rest = parse(_scalar_text(module, symbols))
    widener = Widener(functions, lanes, Buffer(size + 16, frozenset(shared)))
    callees = {name: widener.function(f"@{name}", (Fact(Kind.PRIVATE, 0),)) for name in symbols}
    entries = [
        _entry(name, callee, functions[f"@{name}"].returns, size * lanes, widener.size * lanes, lanes)
        for name, callee in callees.items()
    ]
    try:
        module = llvm.parse_assembly("\n".join([rest, widener.text(), *entries]))
        module.verify()
    except RuntimeError as error:
        raise Unsuited(f"one of its instructions has no form for vectors: {error}") from None
    # A full optimisation would keep more vectors in registers than there are.
    target.run_passes(
        module, "always_inliner", "sroa", "instruction_combine", "simplify_cfg", "global_dead_code_eliminate"
    )
    return module, widener.size // 8


@functools.cache
def _sources() -> list[bytes]:
    return [each.read_bytes() for each in sorted(Path(__file__).parent.glob("*.py"))]


def _packed(module: Any, linkage: Linkage, shared: Collection[int]) -> bytes:
    symbols = [hook_symbol(name) for name in linkage.entries]
    module, words = widen(module, symbols, linkage.places.size, lane_count(), shared)
    head = json.dumps({"imports": native.imports_of(module), "words": words})
    code: bytes = target.target_machine().emit_object(module)
    return head.encode() + b"\n" + code


def _scalar_text(module: Any, exported: Collection[str]) -> str:
    """Optimised, mostly inlined, and in the form that `parse` and `Regions` expect."""
    text = inlined_within(str(module), _MOST_COPIED_LINES)
    across_lanes = f"declare double {PARTNER}(ptr, double) convergent nounwind memory(none)"
    module = llvm.parse_assembly(re.sub(rf"(?ms)^define double {PARTNER}\(.*?^}}$", across_lanes, text))
    with target.llvm_options(_STAYING_IN_MEMORY):
        target.optimise(module, exported, vectors=False)
    target.run_passes(module, "instruction_namer")
    if (text := str(module)).count("\n") > _MOST_LINES:
        raise Unsuited("it is too long")
    if has_side_entries(text):
        target.run_passes(module, "register_to_memory", "instruction_namer")
        module = llvm.parse_assembly(with_single_entries(str(module)))
        target.run_passes(module, "sroa")
    module.link_in(target.parse_for_host(scalar_library()))
    target.run_passes(module, "lower_switch", "loop_simplify", "lcssa", "instruction_namer")
    return str(module)


def _entry(name: str, callee: str, returns: str, wanted: int, stride: int, lanes: int) -> str:
    """A loop over the groups. `wanted` is the offset of the words that say which members to run."""
    words, masks = widened("i64", lanes), widened("i1", lanes)
    call = f"call {widened(returns, lanes)} {callee}(ptr %group, ptr poison, {masks} %mask)"
    keep = f"""%new = {call}
        %place = getelementptr i8, ptr %flags, i64 {8 * lanes}
        %old = load {words}, ptr %place, align 64
        %kept = select {masks} %mask, {words} %new, {words} %old
        store {words} %kept, ptr %place, align 64"""
    return f"""define void @{name}(ptr %memory, i64 %groups) {{
      entry: br label %each
      each: %index = phi i64 [0, %entry], [%next, %each]
        %offset = mul i64 %index, {stride}
        %group = getelementptr i8, ptr %memory, i64 %offset
        %flags = getelementptr i8, ptr %group, i64 {wanted}
        %wanted = load {words}, ptr %flags, align 64
        %mask = icmp ne {words} %wanted, zeroinitializer
        {call if returns == "void" else keep}
        %next = add i64 %index, 1
        %more = icmp slt i64 %next, %groups
        br i1 %more, label %each, label %done
      done: ret void
    }}"""
