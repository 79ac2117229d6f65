"""What every language needs to know about a stage: its arguments, its inside and its threads."""

from dataclasses import dataclass
from functools import cached_property

from kernelmatch.compiler.fields import TOO_LONG
from kernelmatch.compiler.graph import BOOL, LAYER, Node, Program, Storage, Sweep, axes_of, walk
from kernelmatch.compiler.language import Formal
from kernelmatch.compiler.linear import Lengths, Linear, product
from kernelmatch.compiler.naming import Namespace
from kernelmatch.compiler.record import Recording
from kernelmatch.compiler.refusal import Refusal

THREADS, STRIP = "threads", "strip"
SPACE = {THREADS: [256, 64, 128, 512], STRIP: [4, 1, 2, 8]}
"""Threads a block, which a reduction halves, and elements a thread. With one element, too few
bytes are usually in flight to fill a GPU's memory bus."""
STRIPS_REDUCED = 8
"""By each thread. Few, so that a float32 sum stays as accurate as NumPy's pairwise one."""
_MOST_NODES = 3000


@dataclass(eq=False)
class KernelStage:
    name: str
    sweep: Sweep
    examples: dict[str, int]
    names: dict[Node, str]
    namespace: Namespace

    @cached_property
    def nodes(self) -> list[Node]:
        return walk(self.sweep.values)

    @cached_property
    def _indices(self) -> list[Linear]:
        """Those that the element's function computes."""
        found: list[Linear] = []
        for each in self.nodes:
            if each.op == "load" and each not in self.preloaded:
                found += [*each.detail[1], *each.detail[0].shape[1:]]
            elif each.op in ("region", "fold"):
                found += each.detail if each.op == "region" else [each.detail]
        return found

    @cached_property
    def is_flat(self) -> bool:
        """Whether the shape does not matter, so that the stage can run along one long axis."""
        own = {each.detail[0] for each in self.sweep.loads if self.sweep.is_own(each)}
        others = [each.detail for each in self.sweep.loads if not self.sweep.is_own(each)]
        places = [place for _, index in others for place in index]
        places += [bound for each in self.nodes if each.op == "region" for bound in each.detail]
        moving = {*axes_of(len(self.sweep.shape)), LAYER}
        is_shared = any(storage in own for storage, _ in others)
        return not (is_shared or any(moving.intersection(each.names) for each in places))

    @cached_property
    def preloaded(self) -> list[Node]:
        """Loads that the kernel does, for a whole strip, before it computes any element."""
        return [each for each in self.sweep.loads if self.is_flat and self.sweep.is_own(each)]

    @cached_property
    def shape(self) -> Lengths:
        return (Linear.of("size"),) if self.is_flat and self.sweep.shape else self.sweep.shape

    @cached_property
    def axes(self) -> tuple[str, ...]:
        return axes_of(len(self.shape))

    @cached_property
    def has_strip(self) -> bool:
        """If not, a thread takes one element."""
        return bool(self.sweep.shape) and not any(each.op == "fold" for each in self.nodes)

    @cached_property
    def settled(self) -> dict[Node, bool]:
        """The regions that need no test away from the edges, and whether they hold there."""
        return self._inside[0]

    @cached_property
    def interior(self) -> list[Linear]:
        """What is not negative away from the edges."""
        return self._inside[1]

    @cached_property
    def _inside(self) -> tuple[dict[Node, bool], list[Linear]]:
        lengths = () if self.is_flat else self.sweep.shape
        middle = {a: n.at(self.examples) // 2 for a, n in zip(self.axes, lengths, strict=False)}
        settled, tightest = {}, dict[object, Linear]()
        for region in (each for each in self.nodes if each.op == "region" and self.has_strip):
            factors = [[b.factor(a) for a in middle if b.factor(a)] for b in region.detail]
            if all(each in ([1], [-1]) for each in factors):
                broken = [b * -1 - 1 for b in region.detail if b.at(self.examples | middle) < 0]
                settled[region] = not broken
                for bound in broken[:1] or region.detail:
                    rival = tightest.get(bound.terms, bound)
                    tightest[bound.terms] = min(bound, rival, key=lambda each: each.constant)
        return settled, [*tightest.values()]

    def _lengths(self, linears: list[Linear]) -> list[Formal]:
        used = {name for each in linears for name in each.names}
        return [Formal(name) for name in ("size", *self.examples) if name in used]

    @cached_property
    def _read(self) -> list[Storage]:
        order = [*self.namespace.taken]
        found = {each.detail[0]: None for each in self.sweep.loads}
        return sorted(found, key=lambda each: order.index(each.name) if each.name in order else 0)

    @cached_property
    def _numbers(self) -> list[Formal]:
        found = (each for each in self.nodes if each.op == "variable" and each.detail != "folded")
        return [Formal(each.detail, each.dtype) for each in found]

    @cached_property
    def element_slots(self) -> list[Formal]:
        values = {each.detail[0] for each in self.preloaded}
        used = {name for each in self._indices for name in each.names}
        return [
            *(Formal(each.name, each.dtype, each not in values) for each in self._read),
            *(Formal(axis) for axis in self.axes if axis in used),
            *self._lengths(self._indices),
            *self._numbers,
            *[Formal("edge", BOOL)] * bool(self.settled),
        ]

    @cached_property
    def kernel_slots(self) -> list[Formal]:
        written = self.sweep.targets
        names = ["partials"] if self.sweep.reduction else [each.name for each in written]
        return [
            *(Formal(n, each.dtype, True, True) for n, each in zip(names, written, strict=True)),
            *(Formal(each.name, each.dtype, True) for each in self._read if each not in written),
            *self._lengths([*self._indices, *self.shape]),
            *self._numbers,
        ]

    @cached_property
    def results(self) -> list[Formal]:
        return [Formal(self.local(f"{t.name}_value"), t.dtype) for t in self.sweep.targets]

    @cached_property
    def strip_names(self) -> dict[str, str]:
        arrays = [each.detail[0] for each in self.preloaded] if self.is_flat else self.sweep.targets
        return {each.name: self.local(f"{each.name}_strip") for each in arrays}

    def local(self, wish: str) -> str:
        return Namespace(self.namespace.taken).fresh(wish)

    @property
    def threads(self) -> str:
        """Python for their number."""
        if not self.shape:
            return "1"
        strip = [STRIP] * self.has_strip
        if len(self.shape) == 1:
            return f"{THREADS} * ({ceiling(product(self.sweep.shape), THREADS, *strip)})"
        *outer, height, width = self.shape
        strips = f"({ceiling(str(height), STRIP)})" if strip else height.grouped
        return " * ".join([*(each.grouped for each in outer), strips, width.grouped])

    @property
    def blocks(self) -> str:
        each = [THREADS, *[str(STRIPS_REDUCED)] * bool(self.sweep.reduction)]
        if len(self.shape) == 1:
            return ceiling(product(self.sweep.shape), *each, *[STRIP] * self.has_strip)
        return ceiling(self.threads, *each)


def ceiling(count: str, *factors: str) -> str:
    by = " * ".join(factors)
    if by.isdigit():
        return f"({count} + {int(by) - 1}) // {by}"
    return "1" if count == "1" else f"({count} + {by} - 1) // {f'({by})' if factors[1:] else by}"


def stages_of(program: Program, recording: Recording, stem: str) -> list[KernelStage]:
    known, stages = recording.known, []
    lengths = [name for name, value in known.axes.items() if value == Linear.of(name)]
    examples = {name: known.examples[name] for name in (*lengths, *recording.derived.values())}
    for sweep in program.sweeps:
        if len(walk(sweep.values)) > _MOST_NODES:
            raise Refusal(TOO_LONG)
        wish = stem if len(program.sweeps) == 1 else f"{stem[:12]}_{sweep.targets[0].name}"
        name = recording.namespace.family(wish, ("_at", "_chunk", "_kernel", "_finish"))
        stages.append(KernelStage(name, sweep, examples, program.names, recording.namespace))
    return stages
