"""Backends are timed together only if all of them can hold the workload at once."""

from types import SimpleNamespace

import pytest

from kernelmatch.measuring import runner

GIB = 1 << 30


class FakeClient:
    """A `BackendClient` on the CPU, or on a GPU with this much memory."""

    def __init__(self, gpu_bytes=0):
        device = SimpleNamespace(is_gpu=gpu_bytes > 0, memory_bytes=gpu_bytes)
        self.record = SimpleNamespace(device=device)


@pytest.mark.parametrize(
    ("host_gib", "gpu_gib", "group_sizes"), [(99, 99, [3]), (7, 99, [2, 1]), (99, 1, [2, 1])]
)
def test_backends_that_do_not_fit_together_run_apart(host_gib, gpu_gib, group_sizes, monkeypatch):
    monkeypatch.setattr(runner, "available_memory", lambda: host_gib * GIB)
    workload = SimpleNamespace(record=SimpleNamespace(operation="log10", size="9x9", nbytes=GIB))
    cpu, gpu = FakeClient(), FakeClient(gpu_gib * GIB)
    trials = [SimpleNamespace(client=client, workload=workload) for client in (cpu, cpu, gpu)]
    notes = []
    groups = runner.Runner._groups_that_fit(SimpleNamespace(_add_notes=notes.append), trials, True)
    assert [len(group) for group in groups] == group_sizes
    assert len(notes) == len(groups) - 1
