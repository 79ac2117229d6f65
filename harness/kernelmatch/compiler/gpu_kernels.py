"""How a stage's elements are shared among a GPU's threads, in any language.

A thread takes a strip: rows of a column, or on one axis, elements a block's width apart.
It finishes loading before it stores, since a compiler may not move a load above a store.
"""

from kernelmatch.compiler.elements import call_element, combine, element_function, phrase_of
from kernelmatch.compiler.language import Formal, Language
from kernelmatch.compiler.layout import Lines
from kernelmatch.compiler.linear import Linear, offset
from kernelmatch.compiler.stages import STRIP, STRIPS_REDUCED, THREADS, KernelStage
from kernelmatch.compiler.ufuncs import identity


def _position(language: Language, stage: KernelStage) -> Lines:
    """From `thread` to the strip's first element."""
    over = language.over
    if len(stage.shape) == 1:
        start = f"thread {over} {THREADS} * ({THREADS} * {STRIP}) + thread % {THREADS}"
        return [language.declare("first", None, start if stage.has_strip else "thread")]
    *outer, height, width = stage.shape
    lines = [language.declare("column", None, f"thread % {width.grouped}")]
    rest, scale = f"thread {over} {width.grouped}", f" * {STRIP}" * stage.has_strip
    if not outer:
        return [*lines, language.declare("first", None, rest + scale)]
    strips = f"({height} + {STRIP} - 1) {over} {STRIP}" if stage.has_strip else str(height)
    lines += [
        language.declare("strips", None, strips),
        language.declare("first", None, f"{rest} % strips{scale}"),
    ]
    rest += f" {over} strips"
    for axis in reversed(range(len(outer))):
        place = f"{rest} % {outer[axis].grouped}" if axis else rest
        lines.append(language.declare(stage.axes[axis], None, place))
        rest += f" {over} {outer[axis].grouped}"
    return lines


def _whole_strip(language: Language, stage: KernelStage, axis: str, step: str) -> Lines:
    place = language.declare(axis, None, "first + k" if step == "1" else f"first + {step} * k")
    where = offset(tuple(map(Linear.of, stage.axes)), stage.shape)
    held = {name: f"{strip}[k]" for name, strip in stage.strip_names.items()}

    def each(body: Lines, is_placed: bool = True) -> Lines:
        return language.loop("k", "0", STRIP, [*[place] * is_placed, *body])

    if not held or (stage.sweep.reduction and not stage.is_flat):
        return each(call_element(language, stage, [], False))
    if stage.is_flat:
        arrays = [loaded.detail[0] for loaded in stage.preloaded]
        first = [language.assign(held[a.name], language.item(a.name, where)) for a in arrays]
        second = call_element(language, stage, [], False, held)
    else:
        arrays = stage.sweep.targets
        first = call_element(language, stage, [*held.values()], False)
        second = [language.assign(language.item(a.name, where), held[a.name]) for a in arrays]
    room = [language.array(stage.strip_names[a.name], a.dtype, STRIP) for a in arrays]
    return [*room, *each(first), *each(second, not stage.sweep.reduction)]


def strip_of_thread(language: Language, stage: KernelStage, thread: str) -> Lines:
    if not stage.shape:
        return language.branch(f"{thread} == 0", call_element(language, stage, [], True))
    along = max(0, len(stage.shape) - 2)
    axis, length = stage.axes[along], stage.shape[along]
    step = THREADS if len(stage.shape) == 1 else "1"
    first = Linear.of("first")
    span = Linear.of(STRIP if step == "1" else f"{step} * {STRIP}")
    last = first + span - (1 if step == "1" else Linear.of(step))
    single = call_element(language, stage, [], True)
    if not stage.has_strip:
        work = language.branch(
            f"first < {length}", [language.declare(axis, None, "first"), *single]
        )
    else:
        bounds = [b.replacing(axis, first if b.factor(axis) > 0 else last) for b in stage.interior]
        fits = length - 1 - last
        is_implied = any(b.terms == fits.terms and b.constant <= fits.constant for b in bounds)
        bounds += [fits] * (not is_implied)
        test = language.both.join(each.as_condition(("first", *stage.axes)) for each in bounds)
        stop = language.declare("stop", None, f"min({first + span}, {language.as_index(length)})")
        rest = [stop, *language.loop(axis, "first", "stop", single, step)]
        work = language.branch(test, _whole_strip(language, stage, axis, step), rest)
    if along:
        work = language.branch(f"{stage.axes[0]} < {stage.shape[0]}", work)
    return [language.declare("thread", None, thread), *_position(language, stage), *work]


def finish_slots(stage: KernelStage) -> list[Formal]:
    (target,) = stage.sweep.targets
    return [
        Formal(target.name, target.dtype, True, True),
        Formal("partials", target.dtype, True),
        Formal("count"),
    ]


def _reducing(language: Language, stage: KernelStage, gather: Lines, result: str) -> Lines:
    """Each thread gathers into `reduced`, and the block then combines those in pairs."""
    dtype = stage.sweep.targets[0].dtype
    start = phrase_of(language, identity(stage.sweep.reduction, dtype), [])
    pair = combine(language, stage, "shared[lane]", "shared[lane + gap]")
    level = [language.barrier, *language.branch("lane < gap", [pair])]
    return [
        language.array("shared", dtype, THREADS, is_shared=True),
        language.declare("lane", None, language.lane),
        language.declare("reduced", dtype, start.text),
        *gather,
        language.assign("shared[lane]", "reduced"),
        *language.halving("gap", f"{THREADS} {language.over} 2", level),
        *language.branch("lane == 0", [language.assign(result, "shared[0]")]),
    ]


def gpu_functions(language: Language, stage: KernelStage) -> list[Lines]:
    element, name = element_function(language, stage), f"{stage.name}_kernel"
    if not stage.sweep.reduction:
        body = strip_of_thread(language, stage, language.thread)
        return [element, language.kernel(name, stage.kernel_slots, body)]
    thread = f"({language.block_number} * {STRIPS_REDUCED} + chunk) * {THREADS} + lane"
    strips = language.loop(
        "chunk", "0", str(STRIPS_REDUCED), strip_of_thread(language, stage, thread)
    )
    body = _reducing(language, stage, strips, language.item("partials", language.block_number))
    add = combine(language, stage, "reduced", language.item("partials", "i"))
    partials = language.loop("i", "lane", "count", [add], THREADS)
    finish = _reducing(language, stage, partials, language.item(stage.sweep.targets[0].name, "0"))
    return [
        element,
        language.kernel(name, stage.kernel_slots, body),
        language.kernel(f"{stage.name}_finish", finish_slots(stage), finish),
    ]
