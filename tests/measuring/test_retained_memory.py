"""A worker whose library will not give memory back is replaced between workloads."""

import pytest

import kernelmatch as km

pytestmark = pytest.mark.slow

PLUGIN = """
import os
import numpy as np
import kernelmatch as km
from kernelmatch.backends.abilities.memory import DeviceMemory

DeviceMemory.retained_bytes = lambda self: {retained}

@km.operation(inputs=lambda shape, rng: rng.random(shape, np.float32))
def twice(x):
    return 2 * x

@km.implementation(twice, backend="numpy")
def plain(device):
    with open({log!r}, "a") as log:
        print(os.getpid(), file=log)
    return lambda out, x: np.add(x, x, out=out)
"""


@pytest.mark.parametrize(("retained", "workers"), [(1 << 20, 1), (1 << 30, 2)])
def test_only_a_worker_that_keeps_much_is_replaced(tmp_path, retained, workers):
    plugin, log = tmp_path / "keeping.py", tmp_path / "pids"
    plugin.write_text(PLUGIN.format(retained=retained, log=str(log)))
    run = km.verify("twice", plugins=plugin, backends="numpy", sizes=["8x8", "9x9"])
    assert [case.status for case in run.cases] == ["ok", "ok"]
    assert len(set(log.read_text().split())) == workers
