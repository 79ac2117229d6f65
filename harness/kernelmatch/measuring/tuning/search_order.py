"""The order in which a space is tried. Wherever it is cut short, it has been a fair sample."""

import random
import threading
from collections.abc import Iterable

from kernelmatch.core.search_space import (
    SpaceText,
    count_configurations,
    format_configuration,
    split_configuration,
)


class SearchOrder:
    """The default; then by turns one at random, and one that differs from the best in one value."""

    def __init__(self, space: SpaceText, default: str) -> None:
        self.size, self.best = count_configurations(space), default
        self._space = space
        self._seen: set[str] = set()
        self._chance, self._lock = random.Random(0), threading.Lock()

    @property
    def is_over(self) -> bool:
        return len(self._seen) == self.size

    def take(self) -> str | None:
        """Each configuration once, to whichever thread asks."""
        with self._lock:
            if self.is_over:
                return None
            if not self._seen:
                chosen = self.best
            elif len(self._seen) % 2 == 0 and (near := self._unseen(self._neighbours())):
                chosen = self._chance.choice(near)
            else:
                chosen = next(each for each in iter(self._any, None) if each not in self._seen)
            self._seen.add(chosen)
            return chosen

    def _unseen(self, configurations: Iterable[str]) -> list[str]:
        return [each for each in configurations if each not in self._seen]

    def _neighbours(self) -> Iterable[str]:
        best = split_configuration(self.best)
        return (
            format_configuration(best | {name: v}) for name, values in self._space for v in values
        )

    def _any(self) -> str:
        return format_configuration(
            {name: self._chance.choice(values) for name, values in self._space}
        )
