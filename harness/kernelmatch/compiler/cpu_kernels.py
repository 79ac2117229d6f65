"""A stage as a parallel loop over rows or chunks, whose inner loop a compiler can vectorise."""

import numpy as np

from kernelmatch.compiler.elements import call_element, combine, element_function, phrase_of
from kernelmatch.compiler.layout import Lines, indented
from kernelmatch.compiler.linear import Linear, product
from kernelmatch.compiler.numba_language import NumbaPython, numpy_type
from kernelmatch.compiler.stages import KernelStage, ceiling
from kernelmatch.compiler.ufuncs import identity

_CHUNK, _CHUNK_OF_FOLDS = 4096, 64


def _chunks(stage: KernelStage) -> tuple[str, Lines, str, str]:
    """Their number, the statements that place one, and its ends."""
    *outer, length = stage.shape
    if not outer:
        size = _CHUNK if stage.has_strip else _CHUNK_OF_FOLDS
        ends = [f"first = {size} * np.int64(chunk)", f"last = min(first + {size}, {length})"]
        return ceiling(str(length), str(size)), ends, "first", "last"
    # prange counts in uint64, which would make float64 of a sum with a signed number.
    lines, rest = [], "np.int64(chunk)"
    for axis in reversed(range(len(outer))):
        lines.append(f"{stage.axes[axis]} = {rest}{f' % {outer[axis].grouped}' * bool(axis)}")
        rest += f" // {outer[axis].grouped}"
    return product(tuple(outer)), lines, "0", str(length)


def _extreme(name: str, bounds: list[str]) -> str:
    return f"{name}({', '.join(bounds)})" if bounds[1:] else bounds[0]


def _run(language: NumbaPython, stage: KernelStage, first: str, last: str) -> Lines:
    axis = stage.axes[-1]

    def span(start: str, stop: str, is_edge: bool) -> Lines:
        return language.loop(axis, start, stop, call_element(language, stage, [], is_edge))

    if not stage.interior:
        return span(first, last, False)
    own = Linear.of(axis)
    starts = [str(own - each) for each in stage.interior if each.factor(axis) > 0]
    stops = [str(each + own + 1) for each in stage.interior if each.factor(axis) < 0]
    others = [each.as_condition(stage.axes) for each in stage.interior if not each.factor(axis)]
    if first != "0" or not any(each.isdigit() for each in starts):
        starts.insert(0, first)
    if last == "last" or not any(each.startswith(f"{last} - ") for each in stops):
        stops.insert(0, last)
    return [
        f"start = min({_extreme('max', starts)}, {last})",
        f"stop = max({_extreme('min', stops)}, start)",
        *(language.branch(f"not ({' and '.join(others)})", ["stop = start"]) if others else []),
        *span(first, "start", True),
        *span("start", "stop", False),
        *span("stop", last, True),
    ]


def cpu_functions(language: NumbaPython, stage: KernelStage) -> list[Lines]:
    if not stage.shape:
        store = call_element(language, stage, [], False)
        kernel = language.kernel(f"{stage.name}_kernel", stage.kernel_slots, store)
        return [element_function(language, stage), ["@numba.njit", *kernel[1:]]]
    count, place, first, last = _chunks(stage)
    work, slots = [*place, *_run(language, stage, first, last)], stage.kernel_slots
    body = [f"for chunk in numba.prange({count}):", *indented(work)]
    if stage.sweep.reduction:
        (target,) = stage.sweep.targets
        # A running sum of float32 would lose digits that NumPy's pairwise one keeps.
        is_sum = stage.sweep.reduction == "add" and target.dtype.kind == "f"
        wide = np.dtype(np.float64) if is_sum else target.dtype
        start = f"reduced = {phrase_of(language, identity(stage.sweep.reduction, wide), []).text}"
        # In a function of its own, or Numba would take `reduced` for a reduction over the chunks.
        inner = [slots[0]._replace(name="chunk"), *slots[1:]]
        name = f"{stage.name}_chunk"
        chunk = language.function(name, inner, [start, *work], [(slots[0], "reduced")])
        body = [
            f"partials = np.empty({count}, {numpy_type(wide)})",
            "for chunk in numba.prange(partials.size):",
            f"    partials[chunk] = {name}({', '.join(each.name for each in inner)})",
            start,
            "for i in range(partials.size):",
            f"    {combine(language, stage, 'reduced', 'partials[i]')}",
            f"{language.item(target.name, '0')} = reduced",
        ]
        slots = [slots[0]._replace(name=target.name), *slots[1:]]
        kernel = language.kernel(f"{stage.name}_kernel", slots, body)
        return [element_function(language, stage), chunk, kernel]
    return [element_function(language, stage), language.kernel(f"{stage.name}_kernel", slots, body)]
