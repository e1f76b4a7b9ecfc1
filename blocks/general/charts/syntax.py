"""Reads the sentences of a chart into trees. No text is ever run as code."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple, NoReturn

MAX_CHARACTERS = 10_000
_DEEPEST = 60
_KEYWORDS = ("and", "or", "not", "do")
_TRUTHS = {"true": 1.0, "True": 1.0, "false": 0.0, "False": 0.0}
RELATIONS = ("<=", ">=", "==", "!=", "<", ">")

_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_LITERAL = re.compile(rf"({_NUMBER})()")
_NAME = re.compile(r"[^\W\d]\w*")
_PATH = r"\w+(?:\.\w+)*"
_UNIT_START = re.compile(rf"\s*(?!(?:{'|'.join(_KEYWORDS)})\b)(?=[^\W\d_]|[°%‰℃℉˚]|(?<=\s)1/[^\W\d])")
_FRACTION = re.compile(rf"({_NUMBER})/((?>{_NUMBER}))(?={_UNIT_START.pattern})")
_UNIT_PART = re.compile(r"(?:\^|\*\*)[-+]|[\w°%‰℃℉˚⁻·^*/]|\.(?=\w)|\((?:[^()]|\([^()]*\))*\)")
_SYMBOL = re.compile(r"<=|>=|==|!=|[-+*/]=|\*\*|[-+*/^<>=(),;]")
_ROUTE = re.compile(rf"\s*(?:(\w[\w ]*):\s*)?(\*|{_PATH})\s*->\s*({_PATH})\s*(?::(.*)|(?=do\b)(.*))?", re.DOTALL)
_STATE = re.compile(rf"\s*({_PATH})\s*(?::(.*))?", re.DOTALL)
_HISTORY = re.compile(r"\s*(deep\s+)?history\s*(?:;|$)")
_MOMENT = re.compile(r"\s*(entry|exit)\b\s*:?")


class Tree(NamedTuple):
    """`kind` is "number", "name", "state", an operator or a function. `text` is a name, or a number's unit."""

    kind: str
    parts: "tuple[Tree, ...]" = ()
    text: str = ""
    number: float = 0.0

    def walk(self) -> "Iterator[Tree]":
        """Itself and all below it, from left to right."""
        yield self
        for part in self.parts:
            yield from part.walk()


class Action(NamedTuple):
    """An assignment to a variable."""

    variable: str
    value: Tree


class Transition(NamedTuple):
    """One transition, with its states as they are written."""

    name: str
    source: str
    target: str
    condition: Tree
    actions: tuple[Action, ...]
    label: str
    """The text of its condition and actions."""


class State(NamedTuple):
    """One state. `history` is 0 for none, 1 for its own substates, and 2 for all levels."""

    path: str
    history: int = 0
    entry: tuple[Action, ...] = ()
    exit: tuple[Action, ...] = ()
    label: str = ""


def read_transition(text: str) -> Transition:
    """As in "name: source -> target: condition do action; action", where only the two states are needed."""
    if not (route := _ROUTE.fullmatch(_bounded(text))):
        raise ValueError(f"cannot read {text!r}. Write a transition like 'heat -> cool: temperature > 350 K'.")
    body = route[4] or route[5] or ""
    reader = _Reader(body, text)
    condition = Tree("number", number=1.0) if reader.at_end() or reader.sees("do") else reader.expression()
    actions = [reader.action()] if reader.takes("do") else []
    while actions and reader.takes(";") and not reader.at_end():
        actions.append(reader.action())
    reader.finish()
    return Transition((route[1] or "").strip(), route[2], route[3], condition, tuple(actions), body.strip())


def read_state(text: str) -> State:
    """As in "outer.inner: history; entry action; action; exit action", where only the path is needed."""
    if not (state := _STATE.fullmatch(_bounded(text))):
        raise ValueError(f"cannot read the state {text!r}. Write it like 'on.heat' or 'heat: entry power = 40 W'.")
    reader, history, moment = _Reader(state[2] or "", text), 0, ""
    actions: dict[str, list[Action]] = {"entry": [], "exit": []}
    while not reader.at_end():
        if found := reader.match(_HISTORY):
            history = 2 if found[1] else 1
            continue
        moment = found[1] if (found := reader.match(_MOMENT)) else moment
        if not moment:
            reader.refuse("Begin with entry, exit or history")
        actions[moment].append(reader.action())
        if not reader.takes(";"):
            reader.finish()
    return State(state[1], history, tuple(actions["entry"]), tuple(actions["exit"]), (state[2] or "").strip())


def read_variable(text: str) -> Action:
    """As in "power = 0 W"."""
    reader = _Reader(_bounded(text), text)
    declared = reader.action()
    reader.finish()
    if declared.value.kind != "number":
        raise ValueError(f"cannot read the variable {text!r}. Give its first value and its unit, as in 'power = 0 W'.")
    return declared


def _bounded(text: str) -> str:
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"{text!r:.60} is over {MAX_CHARACTERS:,} characters long. Split it up.")
    return text


class _Reader:
    """Recursive descent, with Python's precedence."""

    def __init__(self, text: str, sentence: str) -> None:
        self._text, self._sentence = text.replace("\N{MINUS SIGN}", "-").rstrip(), sentence
        self._at = self._depth = 0

    def refuse(self, advice: str) -> NoReturn:
        rest = self._text[self._at :].strip()
        raise ValueError(f"cannot read {f'{rest!r:.40} in' if rest else 'the end of'} {self._sentence!r}. {advice}.")

    def at_end(self) -> bool:
        return self._at == len(self._text)

    def finish(self) -> None:
        if not self.at_end():
            self.refuse("Write conditions like 'abs(x - y) > 2 mm and mode == 2', and actions like 'do n = n + 1'")

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self._at):
            self._at = found.end()
        return found

    def sees(self, *words: str) -> str:
        while self._text[self._at : self._at + 1].isspace():
            self._at += 1
        found = _SYMBOL.match(self._text, self._at) or _NAME.match(self._text, self._at)
        return found[0] if found and found[0] in words else ""

    def takes(self, *words: str) -> str:
        found = self.sees(*words)
        self._at += len(found)
        return found

    def action(self) -> Action:
        name = None if self.sees(*_KEYWORDS) else self.match(_NAME)
        if not (name and (operator := self.takes("=", "+=", "-=", "*=", "/="))):
            self.refuse("An action sets a variable, as in 'count = count + 1'")
        value = self.expression()
        return Action(name[0], value if operator == "=" else Tree(operator[0], (Tree("name", text=name[0]), value)))

    def expression(self) -> Tree:
        return self._chain(0)

    def _deepen(self) -> None:
        self._depth += 1
        if self._depth > _DEEPEST:
            self.refuse(f"An expression may have {_DEEPEST} operations in a row or within each other")

    def _chain(self, level: int) -> Tree:
        operators = (("or",), ("and",), RELATIONS, ("+", "-"), ("*", "/"))[level]
        depth = self._depth
        if operators is RELATIONS and self.takes("not"):
            self._deepen()
            tree = Tree("not", (self._chain(level),))
        else:
            tree = last = self._operand(level)
            chained = False
            while operator := self.takes(*operators):
                self._deepen()
                following = self._operand(level)
                if chained:  # a < b < c
                    tree = Tree("and", (tree, Tree(operator, (last, following))))
                else:
                    tree = Tree(operator, (tree, following))
                last, chained = following, operators is RELATIONS
                if chained and self.sees(*RELATIONS) and any(each.kind in RELATIONS for each in last.walk()):
                    self.refuse("Join these comparisons with 'and'")
        self._depth = depth
        return tree

    def _operand(self, level: int) -> Tree:
        return self._chain(level + 1) if level < 4 else self._signed()

    def _signed(self) -> Tree:
        self._deepen()
        if sign := self.takes("-", "+"):
            tree = self._signed()
            if sign == "-":
                tree = tree._replace(number=-tree.number) if tree.kind == "number" else Tree("negative", (tree,))
        else:
            tree = self._atom()
            if self.takes("**", "^"):
                tree = Tree("power", (tree, self._signed()))
        self._depth -= 1
        return tree

    def _atom(self) -> Tree:
        if self.takes("("):
            return self._closed(self.expression())
        binds_first = self._text[: self._at].rstrip(" +-").endswith(("/", "^", "**"))
        if literal := (not binds_first and self.match(_FRACTION)) or self.match(_LITERAL):  # 1/60 s is a time.
            divisor = float(literal[2] or 1)
            if not divisor or not math.isfinite(number := float(literal[1]) / divisor):
                self._at = literal.start()
                self.refuse("Give a finite number")
            return Tree("number", text=self._unit(), number=number)
        if self.sees(*_KEYWORDS) or not (name := self.match(_NAME)):
            self.refuse("Compare an input, as in 'force >= 2 N'")
        if name[0] in _TRUTHS:
            return Tree("number", number=_TRUTHS[name[0]])
        if not self.takes("("):
            return Tree("name", text=name[0])
        if name[0] == "active":
            self.sees()
            if not (state := self.match(re.compile(_PATH))):
                self.refuse("Name a state, as in 'active(heat)'")
            return self._closed(Tree("state", text=state[0]))
        arguments = [] if self.sees(")") else [self.expression()]
        while self.takes(","):
            self._deepen()
            arguments.append(self.expression())
        self._depth -= max(len(arguments) - 1, 0)
        return self._closed(Tree("call", tuple(arguments), name[0]))

    def _closed(self, tree: Tree) -> Tree:
        if not self.takes(")"):
            self.refuse("Close the bracket")
        return tree

    def _unit(self) -> str:
        """It runs on until an operator that has a space before it, so `2 W/K * x` multiplies by x."""
        start = self._at
        while self.match(_UNIT_START):
            while self.match(_UNIT_PART):
                pass
        return self._text[start : self._at].strip()
