"""Gives each loop a single entry, since the optimiser may jump into the middle of one."""

import itertools
import re
from collections.abc import Collection, Mapping

from twinloop.solvers.backends.simd.parsing import plainly_named
from twinloop.solvers.ir.graphs import components
from twinloop.solvers.ir.target import FUNCTION

_BLOCK = re.compile(r"^(\w+):\n(.*?)(?=^\w+:$|^}$)", re.MULTILINE | re.DOTALL)
_TARGET = re.compile(r"label %(\w+)")


def has_side_entries(text: str) -> bool:
    """Whether any loop of a module has several entries."""
    return any(_entries(dict(_BLOCK.findall(plainly_named(each[0])))) for each in FUNCTION.finditer(text))


def with_single_entries(text: str) -> str:
    """For a module with no phis. All ways into such a loop, and round it, go by one block that picks the entry."""
    return FUNCTION.sub(lambda match: _with_hubs(plainly_named(match[0])), text)


def _with_hubs(function: str) -> str:
    blocks = dict(_BLOCK.findall(function))
    for number in itertools.count():
        if not (entries := _entries(blocks)):
            break
        hub, first = f"hub{number}", next(iter(blocks))
        for label, (k, entry) in itertools.product(list(blocks), enumerate(entries)):
            blocks[label], jumps = re.subn(rf"label %{entry}\b", f"label %{hub}_{label}_{k}", blocks[label])
            if jumps:
                blocks[f"{hub}_{label}_{k}"] = f"store i64 {k}, ptr %{hub}.choice\nbr label %{hub}\n"
        blocks[first] = f"%{hub}.choice = alloca i64\n{blocks[first]}"
        cases = " ".join(f"i64 {k}, label %{entry}" for k, entry in enumerate(entries) if k)
        blocks[hub] = f"%{hub}.k = load i64, ptr %{hub}.choice\nswitch i64 %{hub}.k, label %{entries[0]} [{cases}]\n"
    return "\n".join([function.partition("\n")[0], *(f"{label}:\n{body}" for label, body in blocks.items()), "}"])


def _entries(blocks: Mapping[str, str]) -> list[str]:
    """Those of the outermost loop that has several."""
    successors = {label: _TARGET.findall(body) for label, body in blocks.items()}
    predecessors: dict[str, list[str]] = {label: [] for label in blocks}
    for label, targets in successors.items():
        for target in targets:
            predecessors[target].append(label)
    regions = [list(blocks)]
    while regions:
        for loop in _cycles(regions.pop(), successors):
            members = set(loop)
            entries = [label for label in loop if not members.issuperset(predecessors[label])]
            if len(entries) > 1:
                return entries
            regions.append([label for label in loop if label not in entries] if entries else [])
    return []


def _cycles(labels: Collection[str], successors: Mapping[str, list[str]]) -> list[list[str]]:
    """The sets of two or more blocks that all lead to each other, each in the order of the labels."""
    rank = {label: k for k, label in enumerate(labels)}
    found = components(labels, lambda label: filter(rank.__contains__, successors[label]))
    return [sorted(each, key=rank.__getitem__) for each in found if len(each) > 1]
