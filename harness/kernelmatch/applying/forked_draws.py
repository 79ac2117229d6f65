"""Carry the generators' states to the worker of a forked process, and back after its call."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.randomness.generators import (
    GLOBAL_GENERATORS,
    generators_among,
    get_state,
    has_state,
    set_state,
)
from kernelmatch.core.randomness.search import find_random_uses

States = Mapping[str, Any]


class CallGenerators:
    """The generators that one call of `km.apply` may use, under names that any process gives."""

    def __init__(
        self, functions: Iterable[object], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        values = {f"argument {key}": value for key, value in (*enumerate(args), *kwargs.items())}
        self._generators = {**GLOBAL_GENERATORS, **generators_among(values)}
        for position, function in enumerate(functions):
            defaults = generators_among(getattr(function, "defaults", {}))  # A flat one has these.
            for name, generator in (find_random_uses(function).generators | defaults).items():
                self._generators[f"{name} of function {position}"] = generator

    def states(self) -> States:
        return {name: get_state(generator) for name, generator in self._generators.items()}

    def set_states(self, states: States) -> None:
        for name, state in states.items():
            if name not in self._generators:
                raise KernelmatchError(
                    f"{name.partition(' of ')[0]} cannot be advanced from a forked process; start "
                    'the processes with multiprocessing.get_context("spawn")'
                )
            set_state(self._generators[name], state)

    def call_from(self, states: States, call: Callable[[], Any]) -> tuple[Any, States]:
        """Make the call from the sender's states. Return its result, and the states it changed."""
        self.set_states({name: state for name, state in states.items() if name in self._generators})
        before = self.states()
        result = call()
        changed = (name for name, g in self._generators.items() if not has_state(g, before[name]))
        return result, {name: get_state(self._generators[name]) for name in changed}
