"""Handing out one kind of device's shares among the workers of that kind."""

import math
import threading
from collections import Counter
from collections.abc import Iterable

from kernelmatch.core.ids import PlanShare

# A share that takes a machine down with it must not go on to take them all.
_MOST_TRIES = 2


class Pile:
    def __init__(self, device: str, shares: Iterable[PlanShare]) -> None:
        self.device = device
        self._waiting, self._taken = list(shares), set[PlanShare]()
        self._tries = Counter[PlanShare]()
        self._changed = threading.Condition()
        self.size, self.settled = len(self._waiting), 0
        self.workers = 0
        self.missing = dict.fromkeys(self._waiting, "no worker of its kind was left to begin it")
        """Those that are not finished, each with why, should it stay so."""

    @property
    def budget_fraction(self) -> float:
        """Each share's, so that the workers, side by side, search for about the whole budget."""
        return 1 / math.ceil(self.size / self.workers)

    def take(self) -> PlanShare | None:
        """With none waiting, it waits for the others: a lost worker's share may come back."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or not self._taken)
            if not self._waiting:
                return None
            self._taken.add(share := self._waiting.pop(0))
            self._tries[share] += 1
            return share

    def settle(self, share: PlanShare, error: str = "") -> None:
        with self._changed:
            self._taken.remove(share)
            self.settled += 1
            if error:
                self.missing[share] = error
            else:
                del self.missing[share]
            self._changed.notify_all()

    def give_back(self, share: PlanShare, why: str) -> None:
        with self._changed:
            if self._tries[share] == _MOST_TRIES:
                self.settle(share, f"{_MOST_TRIES} workers were lost while they had it")
            else:
                self._taken.remove(share)
                self.missing[share] = f"{why}, and no like worker was left"
                self._waiting.insert(0, share)
                self._changed.notify_all()
