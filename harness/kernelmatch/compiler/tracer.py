"""Runs a function on traced arrays, and orders what it did into stages."""

import inspect
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from kernelmatch.compiler.arrays import TracedArray
from kernelmatch.compiler.fields import TOO_LONG, Values, stored, uniform
from kernelmatch.compiler.graph import Node, Program, Storage, Sweep, index_of, load, portable
from kernelmatch.compiler.host import NUMBERS, HostNumber, example_of
from kernelmatch.compiler.linear import Lengths, Linear
from kernelmatch.compiler.naming import Namespace
from kernelmatch.compiler.record import RECORDING, Knowledge, Recording, Retrace
from kernelmatch.compiler.refusal import Refusal, UnportableError, is_users, sentence
from kernelmatch.compiler.stand_ins import with_stand_ins
from kernelmatch.core.call_signature import collection_to_tuple
from kernelmatch.core.python_signatures import effective_signature

_AXES = {1: ("length",), 2: ("height", "width"), 3: ("depth", "height", "width")}


def trace(function: Callable[..., Any], arguments: Mapping[str, Any]) -> tuple[Program, Recording]:
    arrays = {name: each for name, each in arguments.items() if isinstance(each, np.ndarray)}
    parameters = {name: each for name, each in arguments.items() if name not in arrays}
    namespace = Namespace(parameters)
    names = {name: namespace.fresh(name) for name in arrays}
    axes: dict[str, list[str]] = {}
    examples: dict[str, int] = {}
    for name, array in arrays.items():
        wishes = _AXES.get(array.ndim) or [f"length{axis}" for axis in range(array.ndim)]
        axes[name] = [
            namespace.fresh(f"{name}_{wish}" if wish in namespace.taken else wish)
            for wish in wishes
        ]
        examples.update(zip(axes[name], array.shape, strict=True))
    # A bool is fixed since `flag is True` cannot be watched.
    fixed = {name for name, each in parameters.items() if not _is_number(each)}
    known = Knowledge({axis: Linear.of(axis) for axis in examples}, examples, fixed)
    while True:
        recording = Recording(known, Namespace(namespace.taken))
        token = RECORDING.set(recording)
        try:
            with suppress(Retrace), np.errstate(all="ignore"):
                inputs = {
                    name: Storage(
                        names[name], tuple(known.axes[n] for n in axes[name]), portable(each.dtype)
                    )
                    for name, each in arrays.items()
                }
                return _attempt(function, arguments, inputs, recording), recording
        finally:
            RECORDING.reset(token)


def explained(function: Callable[..., Any], error: BaseException) -> UnportableError:
    """With the user's innermost line, or else the function's first."""
    steps = [(f.f_code, line) for f, line in traceback.walk_tb(error.__traceback__)]
    places = [each for each in steps if is_users(each[0])]
    if code := getattr(inspect.unwrap(function), "__code__", None):
        places.insert(0, (code, code.co_firstlineno))
    if isinstance(error, Refusal):
        what, kind = error.what, error.error
    elif isinstance(error, RecursionError):
        what, kind = TOO_LONG, UnportableError
    else:
        what = f"code that raises {type(error).__name__} when traced ({error})"
        kind = UnportableError
    return kind(sentence(what, *places[-1]) if places else f"{what} has no port")


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) or isinstance(value, np.integer | np.floating)


def _attempt(
    function: Callable[..., Any],
    arguments: Mapping[str, Any],
    inputs: dict[str, Storage],
    recording: Recording,
) -> Program:
    originals = {name: stored(each) for name, each in inputs.items()}
    arrays = {name: TracedArray(each) for name, each in originals.items()}
    given: dict[str, Any] = {**arguments, **arrays}
    for name in arguments.keys() - arrays.keys() - recording.known.fixed:
        given[name] = HostNumber(name, arguments[name], frozenset([name]))
    wanted = effective_signature(function).parameters.values()
    leading = [given.pop(p.name) for p in wanted if p.kind is p.POSITIONAL_ONLY and p.name in given]
    answer = collection_to_tuple(with_stand_ins(function)(*leading, **given))

    updated = {n: each for n, each in arrays.items() if each.contents.values is not originals[n]}
    items = answer if isinstance(answer, tuple) else () if answer is None else (answer,)
    returned = [_returned(a) for a in items if not any(a is each for each in updated.values())]
    if not (returned or updated):
        raise Refusal("a function that returns nothing and changes nothing")
    is_tuple = isinstance(answer, tuple) and bool(returned)
    outputs = [
        Storage(recording.namespace.fresh(f"out{n}") if is_tuple else "out", each.shape, each.dtype)
        for n, each in enumerate(returned)
    ]
    finals = [*zip(outputs, returned, strict=True)]
    finals += [(inputs[name], each.read()) for name, each in updated.items()]
    stores = {target: values.at(index_of(target.shape)) for target, values in finals}
    sweeps = _ordered(recording, stores, outputs)
    return Program([*inputs.values()], outputs, is_tuple, sweeps, recording.names)


def _returned(item: Any) -> Values:
    if isinstance(item, TracedArray):
        if item.chosen_by:
            raise Refusal("returning an array whose length depends on a mask")
        return item.read()
    if isinstance(item, (HostNumber, *NUMBERS)):
        return uniform(item, np.asarray(example_of(item)).dtype)
    if isinstance(item, np.ndarray):
        raise Refusal("returning an array that is not made from the arguments")
    raise Refusal(f"returning a {type(item).__name__}")


def _by_shape(stores: Mapping[Storage, Node]) -> list[Sweep]:
    sweeps: dict[Lengths, Sweep] = {}
    for target, value in stores.items():
        sweep = sweeps.setdefault(target.shape, Sweep(target.shape, [], []))
        sweep.targets.append(target)
        sweep.values.append(value)
    return [*sweeps.values()]


def _ordered(
    recording: Recording, stores: dict[Storage, Node], outputs: list[Storage]
) -> list[Sweep]:
    needed = set()
    for output in outputs:
        source = stores[output].detail[0] if stores[output].op == "load" else output
        is_copy = source.shape == output.shape and source.is_scratch
        if is_copy and stores[output] is load(source, index_of(source.shape)):
            source.name, source.is_scratch = output.name, False
            needed.add(source)
            del stores[output]

    # Another thread, or an earlier stage, could overwrite these before they are read.
    hazards = {
        each.detail[0]
        for sweep in _by_shape(stores)
        for each in sweep.loads
        if not sweep.is_own(each)
    }
    copies = {}
    for target in [each for each in stores if each in hazards]:
        staged = Storage(f"new_{target.name}", target.shape, target.dtype, is_scratch=True)
        stores[staged] = stores.pop(target)
        copies[target] = load(staged, index_of(target.shape))

    sweeps = [*_by_shape(stores), *_by_shape(copies)]
    needed |= {each.detail[0] for sweep in sweeps for each in sweep.loads}
    for sweep in reversed(recording.sweeps):
        if sweep.check or sweep.targets[0] in needed:
            sweeps.insert(0, sweep)
            needed |= {each.detail[0] for each in sweep.loads}
    for target in (each for sweep in sweeps for each in sweep.targets if each.is_scratch):
        target.name = recording.namespace.fresh(target.name)
    return sweeps
