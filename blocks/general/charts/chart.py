"""A chart's states, transitions and variables, checked and laid out in the tables that `StateMachine` runs."""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twinloop import units
from twinloop.blocks.general.charts.expressions import Adopted, Translator
from twinloop.blocks.general.charts.syntax import (
    RELATIONS,
    Action,
    State,
    Tree,
    read_state,
    read_transition,
    read_variable,
)
from twinloop.errors import ModelError, listing, suggest
from twinloop.fields import Array

MAX_SENTENCES = 5_000
MAX_NAMES = 256
_DEEPEST_NESTING = 32

# The columns of a state. Its substates follow it, up to the row END; row 0 holds all the others.
PARENT, END, NUMBER, HISTORY, ENTRY, EXIT, AFTER_EXIT, ENTERS_ALONE = range(8)
# The columns of a transition. Its code runs from CONDITION to ACTIONS, and from there to AFTER_ACTIONS.
SOURCE, TARGET, CONDITION, SHORTFALL, ACTIONS, AFTER_ACTIONS = range(6)


class Tables(NamedTuple):
    """What the block runs."""

    states: NDArray[np.int64]
    transitions: NDArray[np.int64]
    code: NDArray[np.int64]
    numbers: Array
    cells: int


class Chart:
    """`states` are in the order of the tables, and `innermost` has the rows of those without substates."""

    def __init__(self, states: tuple[str, ...], transitions: tuple[str, ...], variables: tuple[str, ...]) -> None:
        listed = [read_state(text) for text in states]
        self.states = _in_tree_order(listed)
        self._rows = {state.path: row for row, state in enumerate(self.states)}
        self.parents = [self._rows[state.path.rpartition(".")[0]] for state in self.states]
        self.ends = list(range(1, len(self.states) + 1))
        for row in reversed(range(len(self.states))):
            self.ends[self.parents[row]] = max(self.ends[self.parents[row]], self.ends[row])
        self.innermost = [row for state in listed if self.ends[row := self._rows[state.path]] == row + 1]
        if strays := [b for a, b in itertools.pairwise(self.innermost) if b < a]:
            raise ValueError(f"the state {self.states[strays[0]].path} stands apart. List it with its outer state.")
        if lone := [self.states[row].path for row in self.innermost if self.states[row].history]:
            raise ValueError(f"the state {lone[0]} has history but no substates. Name them like '{lone[0]}.first'.")
        self.transitions = [read_transition(text) for text in transitions]
        self._texts = dict(zip((state.path for state in listed), states, strict=True)), transitions
        self.routes = []
        for transition, text in zip(self.transitions, transitions, strict=True):
            with _within(text):
                self.routes.append((self.row_of(transition.source), self.row_of(transition.target)))
        self.variables = dict(map(read_variable, variables))
        if len(self.variables) < len(variables) or "elapsed" in self.variables:
            raise ValueError(f"the variables {listing(variables)} repeat a name, or take 'elapsed'. Rename one.")
        self.readers: dict[str, str] = {}
        """The sentence that first reads each input."""
        for text, tree in self._trees():
            for name in filter(self._is_input, tree.walk()):
                self.readers.setdefault(name.text, text)
        if len(self.readers) + len(self.variables) > MAX_NAMES:
            raise ValueError(f"a chart may have {MAX_NAMES} inputs and variables. Split it in two.")
        self.inputs = self._input_units()
        """The unit of each input, or a template if its wire gives it."""
        # Typed, since a temperature difference in K equals a temperature in K as text.
        self.tables = functools.lru_cache(16, typed=True)(self._tables)

    @functools.cached_property
    def event_names(self) -> list[str]:
        """The text of each transition's event."""
        return [f"{each.name}{': ' * bool(each.name)}{each.source} -> {each.target}" for each in self.transitions]

    def row_of(self, name: str) -> int:
        """A state's row, by its path or by as much of the path's end as tells it from the others."""
        if name == "*" or name in self._rows:
            return self._rows.get(name, 0)
        found = [path for path in self._rows if path.endswith(f".{name}")]
        if len(found) > 1:
            raise ModelError(f"{name!r} may mean {listing(found)}. Write the whole path")
        if not found:
            known = {each: None for path in self._rows if path for each in (path, path.rpartition(".")[2])}
            raise ModelError(f"there is no state {name!r}. {suggest(name, known)}")
        return self._rows[found[0]]

    def _is_input(self, tree: Tree) -> bool:
        return tree.kind == "name" and tree.text != "elapsed" and tree.text not in self.variables

    def _trees(self) -> Iterator[tuple[str, Tree]]:
        for transition, text in zip(self.transitions, self._texts[1], strict=True):
            yield text, transition.condition
            yield from ((text, action.value) for action in transition.actions)
        for state in self.states:
            yield from ((self._texts[0][state.path], action.value) for action in (*state.entry, *state.exit))

    def _input_units(self) -> dict[str, str]:
        """An input takes the unit of the first quantity that it is compared with, and shares it with other inputs."""
        found = {name: f"{{of_{name}}}" for name in self.readers} | {"elapsed": "s"}
        compared = [each.parts for _, tree in self._trees() for each in tree.walk() if each.kind in RELATIONS]
        named = [(a, b) for a, b in compared if a.kind == "name" and a.text in found]
        for a, b in named:
            if b.kind == "number" and b.text and units.variables(found[a.text]):
                found[a.text] = b.text
        for a, b in named:
            if b.kind == "name" and b.text in found:
                pair = found[a.text], found[b.text]
                shared = min(pair, key=lambda unit: (unit != "s", bool(units.variables(unit))))
                found = {name: shared if unit in pair else unit for name, unit in found.items()} | {"elapsed": "s"}
        return {name: found[name] for name in self.readers}

    def _tables(self, *wired: str) -> Tables:
        """For the units with which the inputs are `wired`, which are left out before that."""
        stated = ("" if units.variables(unit) else unit for unit in self.inputs.values())
        inputs = dict(zip(self.inputs, wired or stated, strict=True))
        while True:
            try:
                return self._translated(inputs, wired=bool(wired))
            except Adopted as adopted:
                inputs |= adopted.found

    def _translated(self, inputs: Mapping[str, str], *, wired: bool) -> Tables:
        def span_of(name: str) -> range:
            return range(row := self.row_of(name), self.ends[row])

        def after(actions: tuple[Action, ...]) -> int:
            for action in actions:
                translator.action(action)
            return len(code)

        for name, first in self.variables.items():
            with _within(name):
                units.base_powers(first.text or "1")
        translator = Translator({x: first.text for x, first in self.variables.items()}, inputs, span_of, wired=wired)
        code, transitions, states = translator.code, [], list[tuple[int, ...]]()
        for each, route, text in zip(self.transitions, self.routes, self._texts[1], strict=True):
            with _within(text):
                transitions.append(
                    (*route, len(code), translator.condition(each.condition), len(code), after(each.actions))
                )
        numbers = {row: number for number, row in enumerate(self.innermost)}
        for row, state in enumerate(self.states):
            reads = (x for action in state.entry for x in action.value.walk())
            alone = not any(self._is_input(x) or x.text == "time" for x in reads)
            alone = alone and (not row or bool(states[self.parents[row]][ENTERS_ALONE]))
            with _within(self._texts[0].get(state.path, "")):
                spans = len(code), after(state.entry), after(state.exit)
            states.append((self.parents[row], self.ends[row], numbers.get(row, -1), state.history, *spans, alone))
        arrays = (np.array(rows, np.int64) for rows in (states, transitions, code))
        return Tables(next(arrays), next(arrays), next(arrays), np.array(list(translator.numbers)), translator.cells)


@functools.lru_cache(256)
def _parsed(states: tuple[str, ...], transitions: tuple[str, ...], variables: tuple[str, ...]) -> Chart:
    return Chart(states, transitions, variables)


def chart_of(states: tuple[str, ...], transitions: tuple[str, ...], variables: tuple[str, ...]) -> Chart:
    """The chart of some sentences, which are read only once."""
    for name, texts in (("states", states), ("transitions", transitions), ("variables", variables)):
        is_text = isinstance(texts, tuple) and all(isinstance(text, str) for text in texts)
        if not is_text or not (texts or name == "variables"):
            raise ValueError(f"{name} must be a list of at least one string.")
        if len(texts) > MAX_SENTENCES:
            raise ValueError(f"a chart may have {MAX_SENTENCES:,} {name}. Split it in two.")
    return _parsed(states, transitions, variables)


@contextlib.contextmanager
def _within(sentence: str) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        text = str(error).strip()
        raise ValueError(f"in {sentence!r}, {text}{'' if text[-1] in '.?' else '.'}") from None


def _in_tree_order(listed: list[State]) -> list[State]:
    """Each state before its substates, which keep their order. One that is only named in paths is added."""
    given: dict[str, State] = {}
    below: dict[str, dict[str, None]] = {}
    for state in listed:
        if given.setdefault(state.path, state) is not state:
            raise ValueError(f"the states repeat the name {state.path!r}. Name each once.")
        if len(parts := state.path.split(".")) > _DEEPEST_NESTING:
            raise ValueError(f"the state {state.path!r:.60} is nested over {_DEEPEST_NESTING} levels deep.")
        for depth in range(len(parts)):
            below.setdefault(".".join(parts[:depth]), {})[".".join(parts[: depth + 1])] = None

    def descend(path: str) -> Iterator[State]:
        yield given.get(path, State(path))
        for inner in below.get(path, ()):
            yield from descend(inner)

    return list(descend(""))
