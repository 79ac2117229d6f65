"""Records each use of a random generator as a host step, which a port repeats in the same order.

Traced code holds real generators, so that `isinstance` works, but never advances one: examples are
drawn from copies.
"""

import linecache
import math
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from kernelmatch.compiler.ir.index import Shape
from kernelmatch.compiler.ir.statements import HostResult, HostStep
from kernelmatch.compiler.ir.values import Op
from kernelmatch.compiler.refusal import Refusal, located
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.arrays import TracedArray, note_names
from kernelmatch.compiler.tracing.draw_shapes import shape_of_draw
from kernelmatch.compiler.tracing.host_steps import CallWriter, traced_result
from kernelmatch.compiler.tracing.numbers import example_of, source_of
from kernelmatch.compiler.tracing.recording import RECORDING
from kernelmatch.core.randomness.generators import (
    GENERATORS_GLOBAL,
    GLOBAL_GENERATORS,
    canonical,
    constructor_name,
    generator_of,
    generators_among,
    get_state,
    has_state,
    is_generator,
    private_copy,
)
from kernelmatch.core.randomness.reseeding import Reseeding, generators_used_by
from kernelmatch.core.randomness.search import find_random_uses

_RANDOM_MODULES = ("numpy.random", "random", "_random", "secrets")
_DIRECT_DRAWS = "call the methods of a generator that is an argument"


class _KnownGenerators:
    """The generators of one attempt at a trace, with Python for each."""

    def __init__(self) -> None:
        self.sources = {id(module): name for name, module in GLOBAL_GENERATORS.items()}
        self.made: list[tuple[Any, Any]] = []
        """What the function has made, each with its state if it has one."""

    def source_of(self, generator: Any) -> str:
        if id(canonical(generator)) not in self.sources:
            raise Refusal("a random generator that a library or an object made", _DIRECT_DRAWS)
        return self.sources[id(canonical(generator))]


_KNOWN: ContextVar[_KnownGenerators] = ContextVar("known_generators")


@contextmanager
def tracing_draws(
    function: Callable[..., Any], arguments: Mapping[str, Any], names: Mapping[str, str]
) -> Iterator[dict[str, Any]]:
    """Enclose the traced call, and yield what it must get for the generators among its arguments.

    `names` has the port's name for each argument.
    """
    uses = find_random_uses(function, arguments)
    if uses.uses_numbas_generator:
        raise Refusal("drawing from Numba's own generator", _DIRECT_DRAWS)
    if uses.seeds and not all(map(linecache.getlines, uses.seeding_files)):
        # Such code is not rewritten, so nothing would see the generator or its draws.
        raise Refusal("making a random generator in code that has no source", "put it in a file")
    outside, known = generators_used_by(function, arguments), _KnownGenerators()
    for name, generator in (outside or {}).items():
        known.sources.setdefault(id(generator), f"{GENERATORS_GLOBAL}[{source_of(name)}]")
    token = _KNOWN.set(known)
    try:
        with Reseeding(outside, generators_among(arguments)) as reseeding:
            known.sources |= {id(g): names[own] for own, g in reseeding.parameters.items()}
            yield reseeding.parameters
            # Such a draw was made once, and its numbers would be constants of the port.
            states = (pair for pair in known.made if is_generator(pair[0]))
            if reseeding.has_drawn() or not all(has_state(*pair) for pair in states):
                raise Refusal("drawing random numbers through other code", _DIRECT_DRAWS)
    finally:
        _KNOWN.reset(token)


def random_callee(function: Any, module: str) -> Callable[..., Any] | None:
    """Return what traced code calls for a library's function, or None if that draws nothing."""
    if constructor_name(function):
        return partial(_construct, function)
    if (generator := generator_of(function)) is not None:
        return partial(_draw, generator, function.__name__)
    if module.startswith("scipy.stats") and getattr(function, "__name__", "") == "rvs":
        return partial(_draw_in_scipy, function.__self__)
    if module.startswith(_RANDOM_MODULES):
        raise Refusal(f"calling {getattr(function, '__name__', module)}", _DIRECT_DRAWS)
    return None


class _DrawWriter(CallWriter):
    """Writes a call whose arguments may be generators."""

    def __init__(self) -> None:
        super().__init__()
        self._uses_pythons_generator = False

    def source(self, argument: Any) -> str:
        if not (is_generator(argument) or isinstance(argument, np.random.SeedSequence)):
            return super().source(argument)
        source = _KNOWN.get().source_of(argument)
        self._uses_pythons_generator |= source == "random"
        self.variables |= {source} & RECORDING.get().examples.keys()
        return source

    def step(self, label: str, callee: str, args: Any, kwargs: Mapping[str, Any]) -> HostStep:
        note_names()
        try:
            texts = [*map(self.source, args), *(f"{k}={self.source(v)}" for k, v in kwargs.items())]
        except Refusal as refusal:
            raise Refusal(f"{label} with {refusal.what}", refusal.rewrite) from None
        values = {key: array.read() for key, array in self.arrays.items()}
        uses_python = callee.startswith("random.") or self._uses_pythons_generator
        module = "scipy.stats" if callee.startswith("scipy.") else "random" if uses_python else ""
        step = HostStep(
            located(label), values, f"result = {callee}({', '.join(texts)})", module, []
        )
        step.variables, step.has_effect = frozenset(self.variables), True
        return step

    def call_on_examples(
        self, step: HostStep, function: Any, args: Any, kwargs: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Make the step's call on copies of its generators, and return its variables."""
        scope = {key: build.example_array(value).copy() for key, value in step.arrays.items()}
        for key, array in scope.items():
            array.flags.writeable = key in step.written

        def example(argument: Any) -> Any:
            if is_generator(argument):
                return private_copy(argument)
            variables = {"np": np, "math": math, **RECORDING.get().examples, **scope}
            return eval(self.source(argument), variables)

        result = function(*map(example, args), **{k: example(v) for k, v in kwargs.items()})
        return {**scope, "result": result}


def _construct(constructor: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Record the making of a generator, which each call of the port then does again."""
    given = [*args, *kwargs.values()]
    if constructor is np.random.default_rng and given and isinstance(given[0], np.random.Generator):
        return given[0]
    name, writer, known = constructor_name(constructor), _DrawWriter(), _KNOWN.get()
    step = writer.step(name, name, args, kwargs)
    made = writer.call_on_examples(step, constructor, args, kwargs)["result"]
    variable = RECORDING.get().new_variable("rng", made)
    step.results.append(HostResult("result", variable))
    RECORDING.get().emit(step)
    known.sources[id(made)] = variable
    known.made.append((made, get_state(made) if is_generator(made) else None))
    return made


def _draw(generator: Any, method: str, /, *args: Any, **kwargs: Any) -> Any:
    writer, arguments = _DrawWriter(), list(args)
    source = writer.source(generator)
    is_global = isinstance(generator, ModuleType)
    label = f"{source if is_global else type(generator).__name__}.{method}"
    target = [*args, kwargs.get("x")][0] if method == "shuffle" else kwargs.get("out")
    if target is not None and not isinstance(target, TracedArray):
        raise Refusal(f"{label} on a {type(target).__name__}", "make it an array")
    if method == "choice" and args and isinstance(args[0], list | tuple):
        _require_one_type(label, args[0])
    # A subclass may give its methods other meanings.
    is_numpys = generator is np.random or type(generator).__module__.startswith("numpy.")
    shape = shape_of_draw(method, arguments, kwargs) if is_numpys else None
    step = writer.step(label, f"{source}.{method}", arguments, kwargs)
    step.written = frozenset([] if target is None else [writer.name_of(target)])
    copy = private_copy(generator)
    function = getattr(
        copy, "random_sample" if method in ("sample", "ranf") and is_numpys else method
    )
    return _record(step, writer, writer.call_on_examples(step, function, arguments, kwargs), shape)


def _require_one_type(label: str, items: Any) -> None:
    """Python's `choice` gives an item as it is, and a port's variable has one type."""
    if label.lower() == "random.choice" and len({type(example_of(item)) for item in items}) > 1:
        raise Refusal(f"{label} of items of several types", "make them an array")


def _draw_in_scipy(distribution: Any, /, *args: Any, **kwargs: Any) -> Any:
    name = getattr(distribution, "name", "")
    if not name or vars(sys.modules["scipy.stats"]).get(name, "") is not distribution:
        raise Refusal("rvs of a frozen or a multivariate distribution", _DIRECT_DRAWS)
    label, writer = f"scipy.stats.{name}.rvs", _DrawWriter()
    generator = kwargs.get("random_state")
    if generator is None and canonical(distribution.random_state) is not np.random:
        raise Refusal(f"{label} with a random_state of its own", _DIRECT_DRAWS)
    shape = shape_of_draw("random", [], kwargs) if kwargs.get("size") is not None else None
    step = writer.step(label, label, args, kwargs)
    kwargs["random_state"] = np.random if generator is None else generator
    scope = writer.call_on_examples(step, distribution.rvs, args, kwargs)
    return _record(step, writer, scope, shape)


def _record(step: HostStep, writer: _DrawWriter, scope: dict[str, Any], shape: Shape | None) -> Any:
    """Emit the step, and return a stand-in for its result."""
    recording, result = RECORDING.get(), scope["result"]
    is_new_array = type(result) is np.ndarray and result.flags.writeable and not step.written
    if is_new_array and shape is not None and result.shape == tuple(map(recording.example, shape)):
        value = build.stored(Op.RESULT, shape, result.dtype, "", result)
        step.results.append(HostResult("result", value))
        traced = TracedArray(value)
    else:
        traced = traced_result(step, "result", result, writer.arrays, scope)
    updated = {key: traced_result(step, key, scope[key], {}, scope) for key in step.written}
    recording.emit(step)
    for key, array in updated.items():
        writer.arrays[key].write(array.read())
    return traced
