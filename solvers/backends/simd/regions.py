"""The loops and dominators of a function, and from them an order of its blocks in which all lanes meet again."""

from collections.abc import Iterable

from twinloop.solvers.backends.simd.parsing import Function
from twinloop.solvers.ir.graphs import reachable


class Regions:
    """Each block runs for the lanes that have reached it, after all blocks that lead to it. A loop runs as one."""

    def __init__(self, function: Function) -> None:
        self._successors = {label: block[-1].labels for label, block in function.blocks.items()}
        self.order = self._reverse_postorder(next(iter(function.blocks)))
        self._rank = {label: rank for rank, label in enumerate(self.order)}
        self.predecessors: dict[str, list[str]] = {label: [] for label in self.order}
        for label in self.order:
            for successor in self._successors[label]:
                self.predecessors[successor].append(label)
        self._dominator: dict[str, str] = {}
        self.loops: dict[str, set[str]] = {}
        """The blocks of each loop by its header, with outer loops first."""
        for label in self.order[1:]:
            earlier = [each for each in self.predecessors[label] if self._rank[each] < self._rank[label]]
            self._dominator[label] = self._common_dominator(earlier)
            if latches := set(self.predecessors[label]) - set(earlier):
                self.loops[label] = self._leading_to(latches, label)
        self.inner: dict[str, list[str]] = {label: [] for label in self.order}
        """What only a block leads to, within its own loop. If no lane reaches the block, none reaches these."""
        self.after: dict[str, list[str]] = {header: [] for header in self.loops}
        """Likewise what only a loop leads to."""
        for label, dominator in self._dominator.items():
            left = self._loops_left(dominator, label)
            (self.after[left[0]] if left else self.inner[dominator]).append(label)

    def deciders(self, label: str) -> set[str]:
        """The blocks whose branches decide by which way, and in which turn of a loop, a lane reaches a block."""
        if label in self.loops:
            return set()
        found = self._leading_to(self.predecessors[label], self._dominator[label])
        return found.union(*(self.loops[header] for header in self._loops_left(self._dominator[label], label)))

    def _loops_left(self, source: str, target: str) -> list[str]:
        return [header for header, blocks in self.loops.items() if source in blocks and target not in blocks]

    def _leading_to(self, ends: Iterable[str], start: str) -> set[str]:
        return reachable([start, *ends], lambda label: () if label == start else self.predecessors[label])

    def _common_dominator(self, labels: Iterable[str]) -> str:
        found = set(labels)
        while len(found) > 1:
            found.remove(last := max(found, key=self._rank.__getitem__))
            found.add(self._dominator[last])
        return found.pop()

    def _reverse_postorder(self, entry: str) -> list[str]:
        order, seen, stack = [], {entry}, [(entry, iter(self._successors[entry]))]
        while stack:
            if following := next((each for each in stack[-1][1] if each not in seen), None):
                seen.add(following)
                stack.append((following, iter(self._successors[following])))
            else:
                order.append(stack.pop()[0])
        return order[::-1]
