"""Records a call that has no kernel, so that the port runs it in NumPy between kernels."""

import math
import operator
import sys
from typing import Any

import numpy as np

from kernelmatch.compiler.ir.index import symbol
from kernelmatch.compiler.ir.statements import HostResult, HostStep
from kernelmatch.compiler.ir.values import Op, Value, names_in
from kernelmatch.compiler.refusal import Refusal, located
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.arrays import TracedArray, as_array
from kernelmatch.compiler.tracing.contents import Unusable
from kernelmatch.compiler.tracing.host_objects import HostObject, host_object
from kernelmatch.compiler.tracing.numbers import NUMBERS, HostNumber, sequence_source, source_of
from kernelmatch.compiler.tracing.recording import RECORDING
from kernelmatch.compiler.tracing.registry import ON_HOST, handles
from kernelmatch.compiler.tracing.sequences import TracedSequence
from kernelmatch.compiler.tracing.sparse_matrices import is_sparse

MAX_FOLDED_ELEMENTS = 256
"""A call on constants this small is done once, as a compiler folds arithmetic on literals."""

_LABELS = {operator.getitem: "indexing with an array", operator.setitem: "indexing with an array"}


def public_name(function: Any) -> tuple[str, str] | None:
    """Return the module to import and the dotted name by which a library offers the function."""
    name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        found = public_name(owner)
        return found and (found[0], f"{found[1]}.{name}")
    if type(function if owner is None else owner).__module__.startswith("scipy.stats"):
        found = _distribution_name(function if owner is None else owner)
        return found and (found if owner is None else (found[0], f"{found[1]}.{name}"))
    if getattr(np.ndarray, name, None) is function:
        return "", f"np.ndarray.{name}"
    parts = str(getattr(function, "__module__", "")).lstrip("_").split(".")
    packages = [".".join(parts[:length]) for length in range(1, len(parts) + 1)]
    for module in (*packages, "numpy", "scipy.special"):  # A ufunc may not name its module.
        if getattr(sys.modules.get(module), name, None) is function:
            if module.partition(".")[0] == "numpy":
                return "", f"np{module.removeprefix('numpy')}.{name}"
            return module, f"{module}.{name}"
    return None


def _distribution_name(distribution: Any) -> tuple[str, str] | None:
    names = (name for name, own in vars(sys.modules["scipy.stats"]).items() if own is distribution)
    return next((("scipy.stats", f"scipy.stats.{name}") for name in names), None)


class CallWriter:
    """Writes a call's arguments as Python, and collects the arrays among them."""

    def __init__(self, imports_scipy: bool = False) -> None:
        self._imports_scipy = imports_scipy
        self.arrays: dict[str, TracedArray] = {}
        self.variables: set[str] = set()
        self._converted: dict[int, tuple[Any, TracedArray]] = {}
        """Each argument and its array, so that writing it again gives the same name."""

    def name_of(self, array: TracedArray) -> str:
        for name, other in self.arrays.items():
            if other is array:
                return name
        name = RECORDING.get().namespace.fresh(f"{array.label or 'array'}_host")
        self.arrays[name] = array
        return name

    def source(self, argument: Any) -> str:
        if isinstance(argument, Unusable):
            argument.refuse()
        if isinstance(argument, TracedSequence) and argument.is_range:
            bounds = argument.start, argument.stop, argument.step
            return f"range{self.source(tuple(map(HostNumber.of_index, bounds)))}"
        if isinstance(argument, TracedArray | np.ndarray) or hasattr(type(argument), "stacked"):
            if id(argument) not in self._converted:
                self._converted[id(argument)] = argument, as_array(argument)
            _, array = self._converted[id(argument)]
            return f"{self.name_of(array)}[()]" if array.is_number else self.name_of(array)
        if isinstance(argument, tuple | list):
            return sequence_source(argument, [*map(self.source, argument)])
        if isinstance(argument, slice | range):
            limits = self.source((argument.start, argument.stop, argument.step))
            return f"{type(argument).__name__}{limits}"
        if self._imports_scipy and is_sparse(argument):
            rows = argument.tocsr(copy=True)
            parts = self.source((rows.data, rows.indices, rows.indptr))
            made = f"scipy.sparse.{type(rows).__name__}({parts}, {rows.shape}, copy=True)"
            return made if argument.format == "csr" else f"{made}.to{argument.format}()"
        if argument is ...:
            return "..."
        argument = argument.as_variable() if isinstance(argument, HostObject) else argument
        self.variables |= names_in(source_of(argument)) & RECORDING.get().examples.keys()
        return source_of(argument)


@handles(ON_HOST)
def record_host_step(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Make the call on examples, to see what it gives and writes to, and record it."""
    found = public_name(function)
    if not found:
        raise Refusal(f"calling {getattr(function, '__name__', 'this')}, which cannot be imported,")
    module, name = found
    label = _LABELS.get(function, name.replace("np.ndarray.", "ndarray."))
    writer = CallWriter(module.startswith("scipy"))
    try:
        texts = [*map(writer.source, args)]
        texts += [f"{key}={writer.source(value)}" for key, value in kwargs.items()]
    except Refusal as refusal:
        raise Refusal(f"{label} with {refusal.what}", refusal.rewrite) from None
    values = {key: array.read() for key, array in writer.arrays.items()}
    step = HostStep(located(label), values, f"result = {name}({', '.join(texts)})", module, [])
    step.variables = frozenset(writer.variables)
    # Unlike the rest of NumPy, `ufunc.at` writes to a read-only array without complaint.
    step.written = frozenset(texts[:1] if name.endswith(".at") else ())
    scope = _call_on_examples(step, writer.arrays)
    result = scope["result"]
    if _can_be_folded(step, result, scope):
        return with_traced_constants(result)
    traced = traced_result(step, "result", result, writer.arrays, scope)
    updated = {key: traced_result(step, key, scope[key], {}, scope) for key in step.written}
    RECORDING.get().emit(step)
    for key, array in updated.items():
        writer.arrays[key].write(array.read())
    return traced


def _call_on_examples(step: HostStep, arrays: dict[str, TracedArray]) -> dict[str, Any]:
    """Find the fewest arrays that the call needs to be writable, and return its variables."""
    examples = {key: build.example_array(value) for key, value in step.arrays.items()}
    writable = [key for key, array in arrays.items() if not array.root.read_only_reason]
    choices = [step.written, *(frozenset([key]) for key in writable), frozenset(writable)]
    for step.written in choices:
        scope = {"np": np, "math": math, **RECORDING.get().examples}
        for key, example in examples.items():
            scope[key] = example.copy()
            scope[key].flags.writeable = key in step.written
        try:
            exec(f"import {step.module}\n{step.call}" if step.module else step.call, scope)
        except Exception:
            if step.written is choices[-1]:
                raise
        else:
            break
    return scope


def _can_be_folded(step: HostStep, result: Any, scope: dict[str, Any]) -> bool:
    items = result if isinstance(result, tuple | list) else [result]
    arrays = [item for item in items if isinstance(item, np.ndarray)]
    if step.variables or step.written or not all(map(build.is_constant, step.arrays.values())):
        return False
    arguments = [scope[key] for key in step.arrays]
    if any(np.may_share_memory(array, argument) for array in arrays for argument in arguments):
        return False  # A write to a view has to reach the array.
    arrays += arguments
    return all(array.size <= MAX_FOLDED_ELEMENTS for array in arrays)


def with_traced_constants(result: Any) -> Any:
    """Return the result of a call that was done once, with stand-ins for its arrays."""
    if isinstance(result, tuple | list):
        return _like(result, [*map(with_traced_constants, result)])
    is_numeric = type(result) is np.ndarray and result.dtype.kind in "biufc"
    return TracedArray(build.constant(result)) if is_numeric else result


def traced_result(
    step: HostStep, source: str, item: Any, arguments: dict[str, TracedArray], scope: dict[str, Any]
) -> Any:
    """Return a stand-in for a result. Its lengths are new symbols, since data may set them."""
    recording = RECORDING.get()
    if item is None:
        return None
    is_tuple = type(item) is tuple or (isinstance(item, tuple) and hasattr(item, "_make"))
    if is_tuple or (isinstance(item, list) and _are_arrays(item)):
        parts = [(f"{source}[{position}]", part) for position, part in enumerate(item)]
        return _like(item, [traced_result(step, *part, arguments, scope) for part in parts])
    if isinstance(item, NUMBERS):
        name = recording.new_variable("number", item)
        step.results.append(HostResult(source, name))
        return HostNumber.of_variable(name)
    if type(item) is not np.ndarray:
        return host_object(step, source, item, arguments)
    for key, argument in arguments.items():
        if item is scope[key]:
            return argument
    if source in step.arrays:
        shape = step.arrays[source].shape
    else:
        shape = tuple(symbol(recording.new_variable("extent", length)) for length in item.shape)
        step.lengths |= {str(length) for length in shape}
    value: Value = build.stored(Op.RESULT, shape, item.dtype, "", item)
    step.results.append(HostResult(source, value))
    array = TracedArray(value)
    for key, argument in arguments.items():
        if np.may_share_memory(item, scope[key]):
            array.root.may_overlap(argument.root)
    return array


def _are_arrays(items: list[Any]) -> bool:
    return bool(items) and all(isinstance(item, np.ndarray) for item in items)


def _like(sequence: tuple[Any, ...] | list[Any], items: list[Any]) -> Any:
    return getattr(type(sequence), "_make", type(sequence))(items)
