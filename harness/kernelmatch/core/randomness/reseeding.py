"""Gives every checked or timed call the same draws, and a call of `apply` the caller's own.

A generator that is a parameter is replaced by a seeded one of its kind. Any other is seeded in
place, and gets its state back after the call. The seeds are fixed, so all processes agree.
"""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from itertools import count
from types import ModuleType
from typing import Any

from kernelmatch.core.randomness.converted_draws import CONVERSION, converting
from kernelmatch.core.randomness.generators import (
    Generators,
    describe_generator,
    generators_among,
    get_state,
    has_state,
    private_copy,
    seed_generator,
    set_state,
)
from kernelmatch.core.randomness.missing_seeds import SEEDS, with_missing_seeds
from kernelmatch.core.randomness.search import find_random_uses

_PARAMETER_SEED, _OUTSIDE_SEED, _MADE_SEED = 1_100_000, 1_200_000, 1_300_000
"""A maker is unlikely to use these, and so to make data that equals the noise."""
_is_for_caller = ContextVar("is_for_caller", default=False)
_seeded: dict[tuple[type, str, int, int], tuple[Any, Any]] = {}


def generators_used_by(function: object, parameters: Mapping[str, Any]) -> Generators | None:
    """Return the generators that are no parameters, or None if the function has none at all."""
    uses = find_random_uses(function, parameters)
    callables = find_random_uses([value for value in parameters.values() if callable(value)])
    # A parameter reaches a worker as a copy, so of its generators only the global ones are these.
    found = {k: v for k, v in callables.generators.items() if isinstance(v, ModuleType)}
    found = uses.generators | found
    return found if found or uses.seeds or generators_among(parameters) else None


class Reseeding:
    """A context manager for one call, whose draws it makes the same as in every other."""

    def __init__(self, generators: Generators | None, parameters: Mapping[str, Any]) -> None:
        self._outside = list((generators or {}).values())
        self._states = [_seeded_like(g, _OUTSIDE_SEED + n)[1] for n, g in enumerate(self._outside)]
        self._private: list[tuple[Any, Any]] = []
        self.parameters = dict(parameters)
        """The call must get these."""
        given = generators_among(parameters) if generators is not None else {}
        for seed, name in enumerate(sorted(given), _PARAMETER_SEED):
            self._private.append(_seeded_like(given[name], seed))
            self.parameters[name] = self._private[-1][0]

    def __enter__(self) -> "Reseeding":
        self._saved = [*map(get_state, self._outside)]
        for generator, state in self._with_states():
            set_state(generator, state)
        self._seeds = count(_MADE_SEED)
        self._tokens = SEEDS.set(self._seeds), _is_for_caller.set(False)
        return self

    def __exit__(self, *error: object) -> None:
        SEEDS.reset(self._tokens[0])
        _is_for_caller.reset(self._tokens[1])
        for generator, state in zip(self._outside, self._saved, strict=True):
            set_state(generator, state)

    def has_drawn(self) -> bool:
        """Return whether a generator was advanced, seeded or made. Ask once, inside the block."""
        has_made = next(self._seeds) > _MADE_SEED
        return has_made or not all(has_state(*pair) for pair in self._with_states())

    def _with_states(self) -> list[tuple[Any, Any]]:
        return [*zip(self._outside, self._states, strict=True), *self._private]


def _seeded_like(generator: Any, seed: int) -> tuple[Any, Any]:
    """Return this thread's own generator of that kind, and its state for the seed.

    They are kept, because seeding takes far longer than setting a state.
    """
    key = type(generator), describe_generator(generator), seed, threading.get_ident()
    if key not in _seeded:
        copy = private_copy(generator)
        seed_generator(copy, seed)
        _seeded[key] = copy, get_state(copy)
    return _seeded[key]


def reseeded(function: Callable[..., Any], generators: Generators | None) -> Callable[..., Any]:
    """Return a reference or a kernel whose calls all draw the same, except the caller's own."""
    if generators is None:
        return function
    convert = CONVERSION.get()
    with_seeds = with_missing_seeds(function, convert)

    @wraps(function, updated=())
    def call(*args: Any, **parameters: Any) -> Any:
        if _is_for_caller.get():
            return function(*args, **parameters)
        with Reseeding(generators, parameters) as reseeding:
            parameters = reseeding.parameters
            if convert:
                parameters = {name: converting(v, convert) for name, v in parameters.items()}
            return with_seeds(*args, **parameters)

    return call


@contextmanager
def drawing_for_caller(outside: Generators | None, parameters: Mapping[str, Any]) -> Iterator[None]:
    """Enclose a call whose result the user gets. If it fails, the generators are put back.

    Another implementation may then be tried, which must start where this one did.
    """
    generators = [*(outside or {}).values(), *generators_among(parameters).values()]
    saved = [(generator, get_state(generator)) for generator in generators]
    token = _is_for_caller.set(True)
    try:
        yield
    except Exception:
        for generator, state in saved:
            set_state(generator, state)
        raise
    finally:
        _is_for_caller.reset(token)


@contextmanager
def not_for_caller() -> Iterator[None]:
    """Enclose a check or a trial that is made in the middle of a call for the caller."""
    token = _is_for_caller.set(False)
    try:
        yield
    finally:
        _is_for_caller.reset(token)
