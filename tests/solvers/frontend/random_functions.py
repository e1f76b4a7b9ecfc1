"""Writes seeded random functions that share and change arrays. Their numbers are small multiples of 1/2, so exact."""

import random

HELPERS = """import numpy as np

def either(c, a, b):
    if c:
        return a
    return b

def bump(a, k):
    a[k] += 1
    return a
"""
_HEAD = """
def function{number}(t, given):
    x, y, i, j, k = given[0], 1.5, int(given[1]), -2, 0
    u, v = np.arange({size}) % 5 * given[2], np.ones({size}) * x
    m = np.outer(given[:2], v) % 4
    w, held = v, [u, x]
"""
_TAIL = "    return np.array([*(np.arange({size}) @ a for a in (u, v, w, *m, held[0])), held[1], x, y, i, j, k])\n"

_LEAVES = {
    "R": "x; y; 0.5; -3.0; held[1]; given[1]; u[0]; w[-1]",
    "I": "i; j; k; 3; -5; 0",
    "B": "(x > y); (i < j); (given[0] > 0); (given[1] > 0); (t > 0)",
    "V": "u; v; w; m[0]; m[-1]; held[0]",
}
_FORMS = {
    "R": """($R + $R); ($R - $I); ($R * $I); ($R // -1.5); ($R % -2.5); ($R if $B else $R); min($R, $R); max($V);
        $V[$I % 8 - 4]; $V[$I % 7 - 3 :].sum(); $V[: $I : 2].sum(); $V[$I :: -3].sum(); ($R or $R); abs($R);
        m[$I % 2, $I % 4]; sum(a for a in $V[:3]); np.sum($V * ($V > $R)); np.floor($R); m.T[$I % 4].max()""",
    "I": """($I + $I); ($I - $I); ($I * $I); ($I // -3); ($I % -4); ($I // (abs($I) + 1)); ($I if $B else $I); int($R);
        round($R); (1 * $B + $B); ($I >> 1); (~$I); ($I & $I); (($I % 7 - 3) ** 3); len($V[$I : $I]);
        int(np.argmin($V)); len(range($I, $I, -2)); int(np.sum($V < $R))""",
    "B": """($R < $R); ($I == $I); ($R <= $I < $R); ($B and $B); ($B or $B); (not $B); ($B ^ $B); ($I in (0, -2));
        ($V > $R).any(); all(a > $R for a in $V[:3])""",
    "V": """$V[::-1]; $V[:]; $V.copy(); ($V + $V); ($R - $V); ($V % 3); ($V if $B else $V); either($B, $V, $V);
        bump($V, $I % 4); m[$I % 2]; np.roll($V, $I); np.where($V > 1, $V, $R); np.asarray($V); m.sum(axis=0);
        m.T[:, $I % 2]; np.ravel($V); np.array([$V, $V])[$I % 2]""",
    "S": """x = $R % 7; y -= $R % 3; i = $I % 11 - 5; j, i = i, $I % 7 - 3; u = $V; v = $V; w = $V; u, v = v, u;
        u, v, w = w, $V, u; u = $V % 5; u += $V % 2; w -= $R % 2; v %= 4; $V[$I % 4] = $R % 5; $V[$I % 4 - 4] += 1;
        $V[1:] = $V[:-1]; $V[:-2] += $V[2:] % 2; $V[:] = $V; $V[$I :] = $R % 3; w[$V > 1] = $R % 2; u[[0, 2, 0]] += 1;
        m = m[::-1]; m = m % 3; m += $V % 2; m[0], m[1] = m[1], m[0]; held[0] = $V; held[1] = $R % 3;
        held = [$V, held[1]]; u[0], v[1], x = v[1], x, u[0]""",
    "H": """if $B:; if $B:; for k in range($I % 4):; for k in range(2):; for k in range(2, $I % 5 - 3, -2):;
        for y in $V[:2]:; for k, y in enumerate($V[: $I % 3]):""",
}


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)

    def fill(self, kind, depth):
        table = _FORMS if kind not in _LEAVES or (depth > 0 and self.random.random() < 0.6) else _LEAVES
        first, *rest = self.random.choice(table[kind].split(";")).strip().split("$")
        return first + "".join(self.fill(each[0], depth - 1) + each[1:] for each in rest)

    def statements(self, count, indent, in_loop=False):
        return "".join(self.statement(indent, in_loop) for _ in range(count))

    def statement(self, indent, in_loop):
        pad = "    " * indent
        if indent > 2 or self.random.random() < 0.6:
            return f"{pad}{self.fill('S', 3)}\n"
        head = self.fill("H", 2)
        text = f"{pad}{head}\n{self.statements(2, indent + 1, in_loop or head.startswith('for'))}"
        if in_loop and head.startswith("if") and self.random.random() < 0.5:
            return f"{text}{pad}    {self.random.choice(['break', 'continue'])}\n"
        return text + (f"{pad}else:\n{self.statements(1, indent + 1, in_loop)}" if self.random.random() < 0.3 else "")


def source(seed):
    """A function of the time and three floats. Odd seeds have arrays too long to be unrolled."""
    size = 40 if seed % 2 else 4
    return _HEAD.format(number=seed, size=size) + _Writer(seed).statements(4, 1) + _TAIL.format(size=size)
