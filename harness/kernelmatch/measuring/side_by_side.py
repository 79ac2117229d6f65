"""Verifies a workload's trials with the backends side by side, while others may still compile."""

import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

from kernelmatch.backends import backend_class
from kernelmatch.core.failure import WorkerError
from kernelmatch.measuring.clients import BackendClient
from kernelmatch.measuring.hopeless import cut_short_if_slow, is_as_is, may_be_slow, time_port
from kernelmatch.measuring.trial import Trial, backends_at_once, group_by_client


def verify_side_by_side(
    trials: Sequence[Trial],
    probing: Mapping[BackendClient, Future[None]],
    limited: Collection[Trial],
    on_outcome: Callable[[Trial], None],
) -> None:
    """Verify each trial once its backend's `probing` is done, and then pass it to `on_outcome`.

    The trials in `limited` are cut short if they are hopeless.
    """
    if not trials:
        return
    groups = group_by_client(trials)
    ports = [trial for trial in limited if not is_as_is(trial.implementation)]
    ports_called = {client: threading.Event() for client in groups}
    turn = threading.Semaphore(backends_at_once(trials[0]))

    def call_ports(client: BackendClient) -> None:
        try:
            for other, compiling in probing.items():
                if other is client or _needs_all_cores(client):
                    compiling.result()
            with turn:
                for port in (port for port in ports if port.client is client):
                    with suppress(WorkerError):  # The trial keeps its failure.
                        time_port(port)
        finally:
            ports_called[client].set()

    def verify(client: BackendClient, group: list[Trial]) -> None:
        call_ports(client)
        own_limited = [trial for trial in group if trial in limited and may_be_slow(trial)]
        rivals = [port for port in ports if own_limited and port.client.is_gpu == client.is_gpu]
        for port in rivals:
            ports_called[port.client].wait()
        with turn:
            # Cutting one short ends the worker, which would undo any verification before it.
            for trial in own_limited:
                with suppress(WorkerError):
                    cut_short_if_slow(trial, rivals)
            for trial in sorted(group, key=lambda trial: trial.failure is None):
                with suppress(WorkerError):
                    trial.verify()
                on_outcome(trial)

    tasks = [partial(verify, client, group) for client, group in groups.items()]
    trials[0].client.workers.run_concurrently(tasks, len(tasks))


def _needs_all_cores(client: BackendClient) -> bool:
    """Beside a compiler, a CPU kernel's threads wait for each other, and their races may hide."""
    return not client.is_gpu and backend_class(client.backend).runs_custom_kernels
