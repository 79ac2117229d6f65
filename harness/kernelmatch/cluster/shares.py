"""Hands out the shares of a plan among the Dask workers of one kind."""

import math
from collections import Counter, deque
from collections.abc import Iterable

from kernelmatch.core.ids import PlanShare

# A share that brings a machine down must not go on to bring them all down.
_MAX_TRIES = 2


class ShareQueue:
    """The shares that one kind of device must run, and what has become of them."""

    def __init__(self, device: str, shares: Iterable[PlanShare]) -> None:
        self.device = device
        self._waiting = deque(shares)
        self._tries = Counter[PlanShare]()
        self.share_count = len(self._waiting)
        self.ended_count = 0
        self.worker_count = 0
        self.missing = dict.fromkeys(self._waiting, "no worker of its kind was left to begin it")
        """The unfinished shares, each with the reason to give if it stays unfinished."""

    @property
    def budget_fraction(self) -> float:
        """Each share's part of `--budget`, such that every worker searches for about all of it."""
        return 1 / math.ceil(self.share_count / self.worker_count)

    def take(self) -> PlanShare | None:
        """Return the next share, or None if none is waiting. A lost share may still come back."""
        if not self._waiting:
            return None
        share = self._waiting.popleft()
        self._tries[share] += 1
        return share

    def mark_finished(self, share: PlanShare) -> None:
        self.ended_count += 1
        del self.missing[share]

    def mark_failed(self, share: PlanShare, reason: str) -> None:
        self.ended_count += 1
        self.missing[share] = reason

    def mark_lost(self, share: PlanShare, cause: str) -> None:
        """Put back a share whose worker was lost, unless it has been tried often enough."""
        if self._tries[share] == _MAX_TRIES:
            self.mark_failed(share, f"{_MAX_TRIES} workers were lost while they had it")
        else:
            self.missing[share] = (
                f"its worker was lost ({cause}), and no other of its kind was left"
            )
            self._waiting.appendleft(share)
