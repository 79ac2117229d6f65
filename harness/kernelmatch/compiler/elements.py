"""The function that computes one element: expressions become statements and variables."""

from collections import Counter
from collections.abc import Mapping, Sequence

from kernelmatch.compiler.fields import TOO_LONG
from kernelmatch.compiler.graph import LAYER, Node, math, variable, walk
from kernelmatch.compiler.language import Formal, Language, Phrase, applied
from kernelmatch.compiler.layout import Lines
from kernelmatch.compiler.linear import Linear, offset
from kernelmatch.compiler.naming import Namespace
from kernelmatch.compiler.refusal import Refusal
from kernelmatch.compiler.stages import KernelStage
from kernelmatch.compiler.ufuncs import MEANINGS

_LONGEST_PHRASE = 150
_MOST_PHRASES = 6000


class _Body:
    def __init__(
        self,
        language: Language,
        roots: Sequence[Node],
        names: Mapping[Node, str],
        taken: Sequence[str],
        stage: KernelStage | None = None,
    ) -> None:
        self._language, self._names, self._stage = language, names, stage
        self._namespace, self._phrases = Namespace(taken), 0
        nodes = walk(roots)
        self._uses = Counter([*roots, *(operand for each in nodes for operand in each.operands)])
        sums = (each for each in nodes if each.op in ("+", "-", "negate", "select", "region"))
        self._added = {operand for each in sums for operand in each.operands}

    def write(self, roots: Sequence[Node], known: dict[Node, Phrase]) -> Lines:
        """Adds the roots to what is known. What a branch computes is forgotten after it."""
        lines: Lines = []
        needed = set(walk(roots, always=True))
        held: dict[str, Node] = {}
        for node in walk(roots):
            if node not in needed or node in known:
                continue
            self._phrases += 1
            if self._phrases > _MOST_PHRASES:
                raise Refusal(TOO_LONG)
            if node.op in ("region", "fold"):
                lines += self._compound(node, known)
                continue
            known[node] = phrase = self._phrase(node, known)
            wish = self._names.get(node, "")
            is_long = len(phrase.text) > _LONGEST_PHRASE and node not in roots
            is_named = (wish and node.op != "load") or is_long
            if node.op in ("constant", "variable") or not (is_named or self._uses[node] > 1):
                continue
            if self._continues(node, earlier := held.get(wish, node)):
                known[node] = known[earlier]
                lines.append(self._language.assign(known[node].text, phrase.text))
            else:
                here = f"{node.detail[0].name}_here" if node.op == "load" else "value"
                known[node] = Phrase(self._namespace.fresh(wish if is_named and wish else here))
                lines.append(self._language.declare(known[node].text, node.dtype, phrase.text))
            held[wish] = node
        return lines

    def _continues(self, node: Node, earlier: Node) -> bool:
        """Whether it is the only use of a variable, as in `total += x`, and so can replace it."""
        is_only_use = earlier in node.operands and self._uses[earlier] == 1
        return is_only_use and earlier.dtype == node.dtype

    def _phrase(self, node: Node, known: Mapping[Node, Phrase]) -> Phrase:
        if node.op == "load":
            storage, index = node.detail
            return self._language.load(storage.name, offset(index, storage.shape), storage.dtype)
        operands = [known[each] for each in node.operands]
        return phrase_of(self._language, node, operands, node in self._added)

    def _compound(self, node: Node, known: dict[Node, Phrase]) -> Lines:
        language, is_fold = self._language, node.op == "fold"
        inner, first = node.operands[:: -1 if is_fold else 1]
        name = self._namespace.fresh(self._names.get(node, "result"))
        inside = known | {variable("folded", node.dtype): Phrase(name)} if is_fold else dict(known)
        body = [*self.write([inner], inside), language.assign(name, inside[inner].text)]
        known[node] = Phrase(name)
        start = language.declare(name, node.dtype, known[first].text)
        if is_fold:
            return [start, *language.loop(LAYER, "0", str(node.detail), body)]
        assert self._stage
        subjects = *self._stage.axes, LAYER
        test = language.both.join(each.as_condition(subjects) for each in node.detail)
        if self._stage.settled.get(node):
            test = f"{language.negation}edge{language.either}({test})"
        elif node in self._stage.settled:
            test = f"edge{language.both}{test}"
        return [start, *language.branch(test, body)]


def phrase_of(
    language: Language, node: Node, operands: Sequence[Phrase], is_added: bool = False
) -> Phrase:
    if node.op == "variable":
        return Phrase(node.detail)
    if node.op == "call" and node.detail.replaces in language.fast_functions:
        return language.phrase(math(node.detail.replaces, *node.operands), operands)
    if node.op == "call":
        return applied(node.detail.name, operands)
    return language.phrase(node, operands, is_added)


def element_function(language: Language, stage: KernelStage) -> Lines:
    values, slots = stage.sweep.values, stage.element_slots
    taken = [each.name for each in (*slots, *stage.results)]
    known = {each: Phrase(each.detail[0].name) for each in stage.preloaded}
    body = _Body(language, values, stage.names, taken, stage).write(values, known)
    results = [(slot, known[each].text) for slot, each in zip(stage.results, values, strict=True)]
    return language.function(f"{stage.name}_at", slots, body, results)


def combination(stage: KernelStage) -> Node:
    """Of two partial results of the stage's reduction."""
    dtype = stage.sweep.targets[0].dtype
    return MEANINGS[stage.sweep.reduction](variable("a", dtype), variable("b", dtype))


def combine(language: Language, stage: KernelStage, target: str, other: str) -> str:
    value = phrase_of(language, combination(stage), [Phrase(target), Phrase(other)])
    return language.assign(target, value.text)


def routines(language: Language, stages: Sequence[KernelStage]) -> list[Lines]:
    """Those that the stages call, each after any that it calls."""
    written: dict[str, Lines] = {}

    def include(roots: Sequence[Node]) -> None:
        for routine in (each.detail for each in walk(roots) if each.op == "call"):
            if routine.name not in written and routine.replaces not in language.fast_functions:
                include(own := [routine.result])
                slots = [Formal(each.detail, each.dtype) for each in routine.arguments]
                known: dict[Node, Phrase] = {}
                body = _Body(language, own, routine.names, ["a", "b"]).write(own, known)
                result = Formal("", routine.result.dtype), known[routine.result].text
                written[routine.name] = language.function(routine.name, slots, body, [result])

    for stage in stages:
        include([*stage.sweep.values, *([combination(stage)] if stage.sweep.reduction else [])])
    return [*written.values()]


def call_element(
    language: Language,
    stage: KernelStage,
    places: Sequence[str],
    is_edge: bool,
    values: Mapping[str, str] | None = None,
) -> Lines:
    """Puts the results in the places. With none, it stores them, or adds to the reduction."""
    where = offset(tuple(map(Linear.of, stage.axes)), stage.shape)
    given = []
    for slot in stage.element_slots:
        if any(slot.name == each.detail[0].name for each in stage.preloaded):
            given.append(values[slot.name] if values else language.item(slot.name, where))
        elif slot.name == "edge":
            given.append(language.truths[is_edge])
        else:
            given.append(slot.name)
    name = f"{stage.name}_at"
    if stage.sweep.reduction and not places:
        return [combine(language, stage, "reduced", f"{name}({', '.join(given)})")]
    places = places or [language.item(each.name, where) for each in stage.sweep.targets]
    return language.receive(name, given, [*zip(stage.results, places, strict=True)])
