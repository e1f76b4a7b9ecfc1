"""Follows every path through one call. A loop is unrolled if it is short, and else stays a loop."""

import contextlib
import math
from dataclasses import replace
from typing import Any

from twinloop.fingerprint import MAX_ITEMS
from twinloop.solvers.frontend.direct import operations, sequences
from twinloop.solvers.frontend.direct.arrays import MOST_WRITTEN_OUT, Array
from twinloop.solvers.frontend.direct.bytecode import Bytecode, Instruction
from twinloop.solvers.frontend.direct.code import Block, Code, DeadEnd, Unsupported
from twinloop.solvers.frontend.direct.frames import Frame
from twinloop.solvers.frontend.direct.joins import Join, Mismatch, Path, check_twins, joined
from twinloop.solvers.frontend.direct.numbers import Number, is_known, is_number, is_numpy, kind_of
from twinloop.solvers.frontend.direct.sequences import Iterator, Lazy
from twinloop.solvers.frontend.rules import PASSES_BETWEEN_POLLS

_MOST_PASSES, _MOST_INSTRUCTIONS = 32, 1500
"""Of a loop that is unrolled without need."""
_ATTEMPTS = 8
_RETURN = -1
Exits = list[tuple[int, Path]]
"""Paths, each with the instruction that it goes to."""


class _TooLong(Exception):
    pass


class Walk:
    """Instructions are written in their order, so that all paths to one have ended before it is reached."""

    def __init__(self, code: Code, bytecode: Bytecode, frame: Frame) -> None:
        self._code, self._bytecode, self._frame = code, bytecode, frame

    def result(self) -> Any:
        """What the call returns. Writing goes on where its paths have joined."""
        code = self._code
        exits = self._region(0, len(self._bytecode.instructions), self._path(0), is_loop=False)
        if not exits:
            raise DeadEnd
        path = joined(code, [each for _, each in exits])
        code.block, code.heap = path.block, dict(path.heap)
        return path.stack[0]

    def _path(self, target: int) -> Path:
        live = self._bytecode.live[target]
        variables = {name: value for name, value in self._frame.variables.items() if name in live}
        return Path(self._code.block, variables, tuple(self._frame.stack), dict(self._code.heap))

    def _region(self, first: int, last: int, start: Path, is_loop: bool = True) -> Exits:
        """The paths that leave some instructions, or come back to the first."""
        pending, exits = {first: [start]}, []
        while pending:
            path = joined(self._code, pending.pop(index := min(pending)))
            if index in self._bytecode.loops and not (is_loop and index == first):
                if any(each <= self._bytecode.loops[index] for each in pending):
                    raise Unsupported("a jump into a loop")
                found = self._loop(index, self._bytecode.loops[index], path)
            else:
                found = self._straight(index, path)
            for target, each in found:
                if first < target <= last:
                    pending.setdefault(target, []).append(each)
                else:
                    exits.append((target, each))
        return exits

    def _straight(self, index: int, path: Path) -> Exits:
        code, frame, bytecode = self._code, self._frame, self._bytecode
        code.block, code.heap, scope = path.block, dict(path.heap), code.scope
        frame.variables, frame.stack = dict(path.variables), list(path.stack)
        with contextlib.suppress(DeadEnd):
            while True:
                instruction = bytecode.instructions[index]
                scope.line, index = instruction.line, index + 1
                if instruction.name == "RETURN_VALUE":
                    return [self._return(frame.stack.pop() if frame.until is None else (not frame.until,))]
                if instruction.name == "YIELD_VALUE" and frame.until is not None:
                    return self._decide(frame.until, index)
                if instruction.target is not None:
                    return self._jump(instruction, instruction.target, index)
                frame.run(instruction)
                if index in bytecode.targets:
                    return [(index, self._path(index))]
        return []

    def _return(self, value: Any) -> tuple[int, Path]:
        return _RETURN, Path(self._code.block, {}, (value,), dict(self._code.heap))

    def _outcomes(self, holds: Any) -> dict[bool, Block]:
        if is_known(holds):
            return {bool(holds): self._code.block}
        return dict(zip((True, False), self._code.branch(holds.name), strict=True))

    def _decide(self, until: bool, following: int) -> Exits:
        """A generator in `any` or `all` ends at the item that decides, and gives only the answer."""
        code, exits = self._code, []
        holds, self._frame.stack[-1] = operations.truth(code, self._frame.stack[-1]), None
        for outcome, code.block in self._outcomes(holds).items():
            exits.append(self._return((until,)) if outcome == until else (following, self._path(following)))
        return exits

    def _jump(self, instruction: Instruction, target: int, following: int) -> Exits:
        code, stack, name = self._code, self._frame.stack, instruction.name
        if name == "JUMP":
            return [(target, self._path(target))]
        tested = stack.pop()
        if name == "FOR_ITER":
            holds, jumps_if = tested.position < sequences.length(code, tested.sequence), False
        elif name.endswith("NONE"):
            holds, jumps_if = tested is None, "NOT" not in name
        elif "JUMP_IF" in name:
            holds, jumps_if = operations.truth(code, tested), "TRUE" in name
        else:
            raise Unsupported(f"the instruction {name}")
        exits, below = [], list(stack)
        for outcome, code.block in self._outcomes(holds).items():
            if outcome == jumps_if:
                stack[:] = [*below, *[tested, None][: 1 + instruction.effect]]
                exits.append((target, self._path(target)))
            else:
                stack[:] = [*below, *(self._advanced(tested) if name == "FOR_ITER" else ())]
                exits.append((following, self._path(following)))
        return exits

    def _advanced(self, iterator: Iterator) -> tuple[Iterator, Any]:
        if isinstance(position := iterator.position, Number):
            position.natural, position.counts = True, self._code.loop
        return replace(iterator, position=position + 1), sequences.item(self._code, iterator.sequence, position)

    def _loop(self, first: int, last: int, path: Path) -> Exits:
        """Stock code is written for LLVM to unroll, which does so once lengths are known and calls are inlined."""
        code = self._code
        code.block, code.heap = path.block, dict(path.heap)
        sequence = None
        if self._bytecode.instructions[first].name == "FOR_ITER":
            if not isinstance(path.stack[-1], Iterator):  # Python 3.14 knows that a generator is one.
                path = path._replace(stack=(*path.stack[:-1], Iterator(path.stack[-1])))
            sequence = path.stack[-1].sequence
        count = math.inf if sequence is None else sequences.length(code, sequence)
        count = count if is_known(count) else math.inf
        mark, holds_items = code.mark(), not isinstance(sequence, Lazy | Array | None)
        if count <= _MOST_PASSES and (code.scope.users or holds_items):
            with contextlib.suppress(_TooLong):
                return self._unrolled(first, last, path, code.size + _MOST_INSTRUCTIONS)
            code.rewind(mark)
        try:
            ends = count < PASSES_BETWEEN_POLLS or (sequence is not None and sequences.is_along_array(sequence))
            return self._rolled(first, last, path, ends)
        except Unsupported:
            if count > (MAX_ITEMS if holds_items else MOST_WRITTEN_OUT):
                raise
        code.rewind(mark)
        return self._unrolled(first, last, path, math.inf)

    def _unrolled(self, first: int, last: int, path: Path, most: float) -> Exits:
        exits: Exits = []
        while self._code.size <= most:
            found = self._region(first, last, path)
            exits += [(target, each) for target, each in found if target != first]
            if not (back := [each for target, each in found if target == first]):
                return exits
            path = joined(self._code, back)
        raise _TooLong

    def _rolled(self, first: int, last: int, path: Path, ends: bool) -> Exits:
        """If a pass changes a variable in a way that was not foreseen, it is written again."""
        code = self._code
        examples, mark, began = [path, self._foreseen(first, last, path)], code.mark(), next(code.clock)
        for _ in range(_ATTEMPTS):
            join = Join(code, examples, began)
            join.take(path)
            with code.looping() as loop:
                found = self._region(first, last, join.open())
                back = [each for target, each in found if target == first]
                # LLVM takes a loop with two ways round for one inside another, and then does not unroll it.
                back = [joined(code, back)] if len(back) > 1 else back
                ends = ends or loop.along_array
                counter = code.counter() if code.scope.users and not (ends and loop.innermost) else ""
                try:
                    for each in back:
                        code.block = each.block
                        if counter and not code.scope.is_form:
                            code.poll(counter)
                        join.take(each._replace(block=code.block))
                except Mismatch:
                    code.rewind(mark)
                    examples += back
                    continue
            check_twins(code, began, loop.began)
            return [(target, each) for target, each in found if target != first]
        raise Unsupported("a variable whose type or shape changes in a loop")

    def _foreseen(self, first: int, last: int, path: Path) -> Path:
        """The path as it may come back: with other numbers in whatever the loop assigns."""
        code, instructions = self._code, self._bytecode.instructions[first : last + 1]
        assigned = {each.value for each in instructions if each.name == "STORE_FAST"}
        variables = {
            name: Number(code, kind_of(value), "", numpy=is_numpy(value))
            if name in assigned and is_number(value)
            else value
            for name, value in path.variables.items()
        }
        if instructions[0].name != "FOR_ITER":
            return path._replace(variables=variables)
        iterator = replace(path.stack[-1], position=path.stack[-1].position + 1)
        return path._replace(variables=variables, stack=(*path.stack[:-1], iterator))
