"""Chooses which configuration to try next, so that a search cut short is still a fair sample."""

import random
import threading

from kernelmatch.core.search_space import (
    SpaceText,
    count_configurations,
    format_configuration,
    split_configuration,
)


class SearchOrder:
    """Gives the default first, then alternates a random configuration with a neighbour of the best.

    A neighbour differs in one value. The caller keeps `best` up to date.
    """

    def __init__(self, space: SpaceText, default: str) -> None:
        self.size, self.best = count_configurations(space), default
        self._space, self._default = space, default
        self._taken: set[str] = set()
        self._rng, self._lock = random.Random(0), threading.Lock()

    @property
    def is_exhausted(self) -> bool:
        return len(self._taken) == self.size

    def skip(self, configuration: str) -> None:
        self._taken.add(configuration)

    def take(self) -> str | None:
        """Return a configuration that no thread has taken, or None if there is none left."""
        with self._lock:
            if self.is_exhausted:
                return None
            if self._default not in self._taken:
                chosen = self._default
            elif len(self._taken) % 2 == 0 and (neighbours := self._untried_neighbours()):
                chosen = self._rng.choice(neighbours)
            else:
                chosen = self._untried_at_random()
            self._taken.add(chosen)
            return chosen

    def _untried_neighbours(self) -> list[str]:
        best = split_configuration(self.best)
        neighbours = [
            format_configuration(best | {name: value})
            for name, values in self._space
            for value in values
        ]
        return [neighbour for neighbour in neighbours if neighbour not in self._taken]

    def _untried_at_random(self) -> str:
        while True:
            choices = {name: self._rng.choice(values) for name, values in self._space}
            if (configuration := format_configuration(choices)) not in self._taken:
                return configuration
