"""Marks a linked module for inlining as far as that keeps it short, since each level of calls multiplies the copies."""

import functools
import re
from collections import Counter

from twinloop.solvers.ir import target
from twinloop.solvers.ir.steps import hook_symbol

_CALLEE = re.compile(r'\bcall [^@\n]*@("[^"]*"|[-\w.$]+)\(')


def inlined_within(text: str, most_lines: int) -> str:
    """A module's text, in which only the routines whose copies would add more than so many lines stay apart."""
    bodies = {match[1]: match[0] for match in target.FUNCTION.finditer(text)}
    callees = {name: [each for each in _CALLEE.findall(body) if each in bodies] for name, body in bodies.items()}
    calls = Counter(each for called in callees.values() for each in called)
    apart, entered = set[str](), set[str]()

    @functools.cache
    def lines_at_a_call(name: str) -> int:
        if name in entered:  # Recursion.
            return 0
        entered.add(name)
        lines = bodies[name].count("\n") + sum(map(lines_at_a_call, callees[name]))
        if name.startswith(hook_symbol("")) and lines * (calls[name] - 1) > most_lines:
            apart.add(name)
            return 0
        return lines

    for name in bodies:
        lines_at_a_call(name)
    text = target.all_inlined(text)
    return re.sub(rf"(?m)^(define .*@({'|'.join(apart)})\(.*) #\d+ {{$", r"\1 noinline {", text) if apart else text
