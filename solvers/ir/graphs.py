"""Searches of directed graphs, whose edges are given by a function."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

V = TypeVar("V", bound=Hashable)


def reachable(start: Iterable[V], onward: Callable[[V], Iterable[V]]) -> set[V]:
    """Some vertices, and all that they lead to."""
    found = set(start)
    pending = list(found)
    while pending:
        fresh = set(onward(pending.pop())) - found
        found |= fresh
        pending += fresh
    return found


def components(vertices: Iterable[V], before: Callable[[V], Iterable[V]]) -> Iterator[list[V]]:
    """Strongly connected components, each after those that it depends on. Tarjan's method, without recursion."""
    number: dict[V, int] = {}
    low: dict[V, int] = {}
    stack: list[V] = []
    for root in vertices:
        work = [] if root in number else [(root, iter(before(root)))]
        while work:
            vertex, others = work[-1]
            if vertex not in number:
                number[vertex] = low[vertex] = len(number)
                stack.append(vertex)
            for other in others:
                if other not in number:
                    work.append((other, iter(before(other))))
                    break
                if other in low:
                    low[vertex] = min(low[vertex], number[other])
            else:
                work.pop()
                if work:
                    low[work[-1][0]] = min(low[work[-1][0]], low[vertex])
                if low[vertex] == number[vertex]:
                    component = [stack.pop()]
                    while component[-1] != vertex:
                        component.append(stack.pop())
                    for each in component:
                        del low[each]
                    yield component
