"""The random generators of NumPy and Python, and their states.

The modules `np.random` and `random` count as generators, and stand for the one inside each.
"""

import copy
import random
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np

Generators = Mapping[str, Any]
"""The generators that a function reaches other than through its parameters, by name."""

GENERATORS_GLOBAL = "random_generators"
"""A file of ports has the function's `Generators` under this name."""
GLOBAL_GENERATORS: Generators = {"np.random": np.random, "random": random}
_NUMPY_CONSTRUCTORS = (
    *("default_rng", "Generator", "RandomState", "SeedSequence"),
    *("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"),
)
CONSTRUCTORS: Mapping[str, Any] = {
    "random.Random": random.Random,
    **{f"np.random.{name}": getattr(np.random, name) for name in _NUMPY_CONSTRUCTORS},
}
"""Given no seed, these take one from the operating system. `Generator` needs an argument."""

_CLASSES = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
_INSTANCES = {module: module.random.__self__ for module in GLOBAL_GENERATORS.values()}
_MODULES_BY_INSTANCE = {id(instance): module for module, instance in _INSTANCES.items()}
_NUMPY_FUNCTIONS = tuple(getattr(np.random, name) for name in ("seed", "sample", "ranf"))
"""Unlike the rest of `np.random`, these are not methods of the generator inside it."""


def is_generator(value: object) -> bool:
    return value is np.random or value is random or is_generator_object(value)


def is_generator_object(value: object) -> bool:
    """Return whether it is a generator and no module. SystemRandom is none: it has no state."""
    return issubclass(type(value), _CLASSES) and not isinstance(value, random.SystemRandom)


def generators_among(parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in parameters.items() if is_generator(value)}


def canonical(generator: Any) -> Any:
    """Return the module, if this is the generator inside one."""
    return _MODULES_BY_INSTANCE.get(id(generator), generator)


def generator_of(method: object) -> Any:
    """Return the generator that a call of this would use, or None."""
    if any(method is function for function in _NUMPY_FUNCTIONS):
        return np.random
    owner = getattr(method, "__self__", None) if callable(method) else None
    return canonical(owner) if is_generator(owner) else None


def constructor_name(value: object) -> str:
    return next((name for name, known in CONSTRUCTORS.items() if value is known), "")


def describe_generator(generator: Any) -> str:
    """Return its kind, such as "Generator(PCG64)", without its state or its address."""
    if isinstance(generator, ModuleType):
        return generator.__name__
    has_kind_as_text = isinstance(generator, np.random.Generator | np.random.RandomState)
    return str(generator) if has_kind_as_text else type(generator).__name__


def get_state(generator: Any) -> Any:
    if generator is np.random or isinstance(generator, np.random.RandomState):
        state = generator.get_state(legacy=False)
        if state["bit_generator"] == "MT19937":  # NumPy sets a list far faster than an array.
            state["state"]["key"] = state["state"]["key"].tolist()
        return state
    if generator is random or isinstance(generator, random.Random):
        return generator.getstate()
    return getattr(generator, "bit_generator", generator).state


def set_state(generator: Any, state: Any) -> None:
    if generator is np.random or isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    elif generator is random or isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        getattr(generator, "bit_generator", generator).state = state


def has_state(generator: Any, state: Any) -> bool:
    return bool(_comparable(get_state(generator)) == _comparable(state))


def _comparable(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _comparable(value) for key, value in state.items()}
    return state.tobytes() if isinstance(state, np.ndarray) else state


def private_copy(generator: Any) -> Any:
    """Return a generator with the same methods and state. For a module, it is an instance."""
    return copy.deepcopy(_INSTANCES[generator] if isinstance(generator, ModuleType) else generator)


def seed_generator(generator: Any, seed: int) -> None:
    """Give it the state that follows from its kind and the seed alone."""
    if generator is np.random or isinstance(generator, np.random.RandomState):
        bits = getattr(np.random, get_state(generator)["bit_generator"])(seed)
        generator.set_state(get_state(np.random.RandomState(bits)))
    elif generator is random or isinstance(generator, random.Random):
        generator.seed(seed)
    else:
        bits = getattr(generator, "bit_generator", generator)
        bits.state = type(bits)(seed).state
