"""Seeded random programs with loops, branches, views, aliases and overlapping writes.

They work on two int64 images of one shape. Integer arithmetic is exact in any order, so results
must match bit for bit, and no branch can go another way through rounding.
"""

import random

import numpy as np

ARRAYS = ("a", "b", "c", "d")
_WINDOW_GROUPS = (
    ("[1:-1, 1:-1]", "[2:, 1:-1]", "[:-2, 2:]", "[1:-1, :-2]", "[-2:0:-1, 2:]"),
    ("[1:]", "[:-1]", "[:0:-1]", "[1:, ::-1]"),
    ("[0]", "[-1]", "[2, ::-1]", "[1]"),
    ("[:, 0]", "[:, -2]", "[::-1, 1]"),
    ("[::2]", "[::-2]", "[::2, ::-1]"),
    ("[:, 1::3]", "[::-1, 1::3]"),
    ("[1:3, :2]", "[-2:, -2:]", "[2:0:-1, 1:3]"),
    ("[1, 2]", "[-1, 0]"),
    ("[...]", "[::-1]", "[:, ::-1]"),
)
_SAME_SHAPE = (
    "({0} + {1})",
    "({0} - {1} * {n})",
    "({0} * {1} % 101)",
    "np.maximum({0}, {1})",
    "np.where({0} > {1}, {1}, {n})",
    "np.roll({0}, {shift}, {axis})",
    "np.roll({0}, ({shift}, 1), (0, 1))",
    "np.roll({0}, {shift})",
    "np.pad({0}, 1, {mode!r})[2:, :-2]",
    "np.pad({0}, ((2, 0), (0, 1)), {mode!r})[:-2, 1:]",
    "np.concatenate([{0}[2:], {1}[:2]])",
    "np.hstack([{0}[:, -1:], {1}[:, :-1]])",
    "np.stack([{0}, {1}, {0} * 2], {axis}).sum({axis})",
    "np.stack([{0}, {1}], -1).argmax(-1)",
    "({0} + {1}.sum({axis}, keepdims=True))",
    "({0} - {1}.max({axis}, keepdims=True))",
    "({0} + {1}.argmin({axis}, keepdims=True))",
    "({0} + {1}.min())",
    "({0} + {1}[{1} > 3].sum())",
    "{0}.T.reshape(a.shape)",
    "{0}.ravel()[::-1].reshape(a.shape)",
    "np.tile({0}, (2, 1))[1 : len(a) + 1]",
    "np.repeat({0}, 2, 1)[:, : a.shape[1]]",
    "({0} + np.arange(a.shape[1]))",
    "({0} + np.outer({1}[:, 0], {0}[0]) % 7)",
    "({0} @ {1}.T @ {0} % 53)",
    "np.full_like({0}, {n})",
    "np.cumsum({0}, {axis})",
    "np.maximum.accumulate({0}.ravel()).reshape(a.shape)",
    "{0}[{1}[:, 0] % 6 - 3]",
    "{0}[{1} % 5, {0} % 6 - 6]",
    "np.take_along_axis({0}, {1} % 4, {axis})",
    "np.sort({0}, {axis})",
    "({0} + np.bincount({1}.ravel() % 5, minlength=5)[{0} % 5])",
    "({0} + {1}[{1} % 3 > 0][::2].sum())",
    "np.searchsorted(np.sort({1}[0]), {0})",
)


class _ProgramWriter:
    def __init__(self, seed):
        self.rng, self.lines, self.counters = random.Random(seed), [], []

    def array(self):
        return self.rng.choice(ARRAYS)

    def number(self):
        return self.rng.choice(["2", "-3", "gain", "k", *self.counters])

    def expression(self, depth=2):
        rng = self.rng
        if not depth or rng.random() < 0.2:
            return self.array()
        operands = self.expression(depth - 1), self.expression(rng.randrange(depth))
        options = {
            "n": self.number(),
            "axis": rng.randrange(2),
            "shift": rng.choice([1, -1, 2, "gain", "k"]),
            "mode": rng.choice(["constant", "edge", "wrap", "reflect", "symmetric"]),
        }
        return rng.choice(_SAME_SHAPE).format(*operands, **options)

    def condition(self):
        forms = [f"{self.array()}.sum() % 3 == 0", f"{self.array()}[1, 1] % 2", "k % 2 == 0"]
        forms += [f"{counter} % 3 == 1" for counter in self.counters]
        first, second = self.rng.choice(forms), self.rng.choice(forms)
        return self.rng.choice(
            [first, first, f"{first} and {second}", f"not ({first} or {second})"]
        )

    def simple_statement(self):
        rng, target, other = self.rng, self.array(), self.array()
        windows, assign = rng.choice(_WINDOW_GROUPS), rng.choice(["=", "=", "+=", "-="])
        first, second, third = (rng.choice(windows) for _ in range(3))
        row = f"{rng.choice(['k', *self.counters])} % 5"
        return rng.choice(
            [
                *[f"{target} = {self.expression()} + 1"] * 3,
                *[f"{target}{first} {assign} {self.expression(1)}{second} + {other}{third}"] * 3,
                f"{target}{first} {assign} {other}{second}",
                f"{target} += {self.expression(1)}",
                f"{target}, {other} = {other}, {target}",
                f"{target} = {other}",
                f"{target} = {other}.copy()",
                f"view = {target}{rng.choice(windows[:1])}; view += {self.number()}",
                f"{target}[{other} % 3 == 0] {assign} {self.number()}",
                f"on = {other} % 2 > 0; {target}[on] = {target}[on] * 3 + {self.array()}[on]",
                f"{target}[{row}] {assign} {other}[{rng.choice([row, '0'])}] * 2",
                f"{target}[[0, 2]] = {other}[[3, 0]]",
                f"{target}[{other} % 4, {self.array()} % 3] {assign} {self.array()}",
                f"np.add.at({target}, {other}[:, 0] % 5, {self.array()} * 1)",
                f"k = (k + {self.number()}) % 7",
                f"k = int({target}[2, 1]) % 5",
            ]
        )

    def block(self, indent, length, in_loop=False):
        rng = self.rng
        for _ in range(length):
            kind = rng.random() if len(indent) < 14 else 1
            if kind < 0.25:
                self.loop(indent)
            elif kind < 0.38:
                self.lines.append(f"{indent}if {self.condition()}:")
                self.block(indent + "    ", rng.randint(1, 2), in_loop)
                if in_loop and rng.random() < 0.4:
                    self.lines.append(f"{indent}    {rng.choice(['break', 'continue'])}")
                elif rng.random() < 0.5:
                    self.lines.append(f"{indent}else:")
                    self.block(indent + "    ", rng.randint(1, 2), in_loop)
            else:
                self.lines.append(indent + self.simple_statement())

    def loop(self, indent):
        counter = f"n{len(self.lines)}"
        if self.rng.random() < 0.25:
            test = self.rng.choice(["", f" and {self.array()}.max() % 7"])
            self.lines += [f"{indent}{counter} = 0", f"{indent}while {counter} < steps{test}:"]
            self.lines.append(f"{indent}    {counter} += 1")
        else:
            limits = self.rng.choice(
                ["steps", "steps", "steps", "2", "1, steps, 2", "steps, 0, -1"]
            )
            self.lines.append(f"{indent}for {counter} in range({limits}):")
        self.counters.append(counter)
        self.block(indent + "    ", self.rng.randint(1, 4), in_loop=True)
        self.counters.pop()


def program_source(seed):
    writer = _ProgramWriter(seed)
    writer.block("    ", writer.rng.randint(2, 6))
    head = "def program(a, b, steps, gain):\n    c, d, k = a * 2, np.zeros_like(b), 1\n"
    return head + "\n".join(writer.lines) + "\n    return a, c - b, d * 1, k\n"


def program_arguments(seed, steps, shortest=6):
    rng = np.random.default_rng([seed, steps])
    a, b = rng.integers(-9, 10, (2, *rng.integers(shortest, shortest + 6, 2)))
    return {"a": a, "b": b, "steps": steps, "gain": int(rng.integers(1, 4))}
