"""Seeded random nests of loops over elements and rows, on the arguments of `random_programs`.

Many of the nests are independent but for one access, so that a wrong proof of independence shows.
"""

import random

_HEAD = """def program(a, b, steps, gain):
    n = min(a.shape)
    c, v, counts = np.zeros_like(b), b[0] * 1, np.zeros(7, np.int64)
    total, best, hits = np.int64(1), np.int64(-99), 0
"""
_RANGES = ("1, n - 1", "1, n - 1", "1, n - 1", "n - 2, 0, -1", "1, n - 1, 2", "2, n - 2, 3")


class _NestWriter:
    def __init__(self, seed):
        self.rng, self.lines = random.Random(seed), []
        self.counters, self.numbers, self.vectors = [], [], []

    def position(self, axis):
        """Return an index that is in range. It is usually the counter for this axis."""
        rng, own = self.rng, self.counters[min(axis, len(self.counters) - 1)]
        if rng.random() < 0.75:
            return own
        other = rng.choice(self.counters)
        odd = [f"{own} - 1", f"{own} + 1", f"{own} - 2", f"n - 1 - {own}", f"({own} + 2) % n"]
        return rng.choice([*odd, other, other, "0", "-1", f"b[{other}, 1] % 5", f"{own} // 2"])

    def element(self, arrays="aabbc"):
        if self.vectors and self.rng.random() < 0.25:
            return f"{self.rng.choice(self.vectors)}[{self.position(1)}]"
        if self.rng.random() < 0.1:
            return f"v[{self.position(0)}]"
        return f"{self.rng.choice(arrays)}[{self.position(0)}, {self.position(1)}]"

    def vector(self):
        row = f"{self.rng.choice('abbc')}[{self.position(0)}]"
        own = self.rng.choice([row, row, *self.vectors])
        return self.rng.choice([own, own, f"{own}[::-1]", f"np.roll({own}, 1)", f"({own} + {row})"])

    def number(self, depth=2):
        rng, counter = self.rng, self.rng.choice(self.counters)
        if not depth or rng.random() < 0.25:
            return rng.choice([self.element(), self.element("b"), self.element("b"), *self.numbers])
        one, other = self.number(depth - 1), self.number(rng.randrange(depth))
        forms = [f"({one} + {other})", f"({one} * {other} % 11)", f"max({one}, {other})"]
        forms += [f"({one} - {counter})", f"({one} if {other} > 0 else {one} * gain)"]
        forms += [f"({one} + {self.vector()}[:{counter}].sum())", f"{self.vector()}.max()"]
        return rng.choice([*forms, f"(int({one}) % 13 * 3 + {other})"])

    def statement(self, indent):
        rng, assign, name = self.rng, self.rng.choice(["=", "=", "+="]), f"t{len(self.lines)}"
        row, kind = f"{rng.choice('acc')}[{self.position(0)}]", rng.random()
        if kind < 0.15:
            self.lines.append(f"{indent}{name} = {self.number()}")
            self.numbers.append(name)
            return
        if kind < 0.25:
            self.lines.append(f"{indent}{name} = {self.vector()}{rng.choice(['.copy()', ' * 2'])}")
            self.vectors.append(name)
            return
        one, other, counter = self.element("acc"), self.element("acc"), rng.choice(self.counters)
        choices = [f"{one} {assign} {self.number()}"] * 8
        choices += [f"{one}, {other} = {other}, {one}", f"{row} {assign} {self.vector()}"]
        choices += [f"{row}[{counter} :] {assign} {self.number(1)}", f"{row}[1:] += {row}[:-1]"]
        choices += [f"total += {self.number()}", f"best = max(best, {self.number()})", "hits += 1"]
        choices += [f"counts[{self.element('b')} % 7] += {self.number(1)}", f"{one} += total % 3"]
        choices += [f"{own} {assign} {self.number(1)} + {own} % 5" for own in self.numbers]
        for own in self.vectors:
            twin = rng.choice(self.vectors)
            choices += [f"{own} = {own}[::-1] + {self.vector()}", f"{own}, {twin} = {twin}, {own}"]
        self.lines.append(indent + rng.choice(choices))

    def block(self, indent, length):
        rng, numbers, vectors = self.rng, [*self.numbers], [*self.vectors]
        for _ in range(length):
            kind = rng.random() if len(indent) < 18 else 1
            if kind < 0.4 - 0.12 * len(self.counters):
                self.loop(indent)
            elif kind < 0.4:
                counter = rng.choice(self.counters)
                test = rng.choice(
                    [f"{self.number(1)} > 0", f"{counter} % 3 and {self.element()} % 2"]
                )
                self.lines.append(f"{indent}if {test}:")
                self.block(indent + "    ", rng.randint(1, 2))
                if rng.random() < 0.3:
                    self.lines.append(
                        f"{indent}    {rng.choice(['break', 'continue', 'continue'])}"
                    )
                elif rng.random() < 0.4:
                    self.lines.append(f"{indent}else:")
                    self.block(indent + "    ", 1)
            else:
                self.statement(indent)
        self.numbers, self.vectors = numbers, vectors

    def loop(self, indent):
        rng, counter = self.rng, f"i{len(self.lines)}"
        triangular = [f"{own} + 1, n - 1" for own in self.counters] + [
            f"1, {c}" for c in self.counters
        ]
        if self.counters and rng.random() < 0.15:
            self.lines += [
                f"{indent}{counter} = 0",
                f"{indent}while {counter} < b[{self.counters[0]}, 0] % 4:",
            ]
            self.lines.append(f"{indent}    {counter} += 1")
        else:
            self.lines.append(
                f"{indent}for {counter} in range({rng.choice([*_RANGES, *triangular])}):"
            )
        self.counters.append(counter)
        if len(self.counters) == 1 and rng.random() < 0.5:
            self.loop(indent + "    ")
        else:
            self.block(indent + "    ", rng.randint(1, 4))
        self.counters.pop()


def loops_source(seed):
    writer = _NestWriter(seed)
    for _ in range(writer.rng.randint(1, 2)):
        is_repeated = writer.rng.random() < 0.2
        writer.lines += ["    for _ in range(steps):"] if is_repeated else []
        writer.loop("        " if is_repeated else "    ")
    return _HEAD + "\n".join(writer.lines) + "\n    return c + a, v, counts, total, best, hits\n"
