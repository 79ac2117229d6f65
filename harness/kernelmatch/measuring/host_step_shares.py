"""Measures what share of a call its host steps take, in calls that give no timed sample."""

import time

from kernelmatch.core.call_log import observe_calls
from kernelmatch.measuring.clocks import Action, HostSampler, ReadClock

_MAX_CALLS = 20
_MAX_SECONDS = 0.1


def host_step_shares(
    call: Action, wait: Action, reset: Action, now: ReadClock = time.perf_counter
) -> dict[str, float]:
    """Return each step's share of the time of a call and the wait for it, as in `resident`."""
    sampler = HostSampler(call, wait, now, reset)
    with observe_calls(now) as log:
        samples = [sampler()]
        while len(samples) < _MAX_CALLS and sum(samples) < _MAX_SECONDS:
            samples.append(sampler())
    return {name: min(1.0, seconds / sum(samples)) for name, seconds in log.host_seconds.items()}
