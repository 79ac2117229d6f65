"""Runs every OpenCL kernel on a simulator that reports stray accesses and data races."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from kernel_catalog import shipped_catalog, skip_unless

pytestmark = pytest.mark.slow

DRIVER = Path(__file__).with_name("call_each_kernel.py")
PLANTED = '''
import numpy as np
import kernelmatch as km

@km.operation(inputs=lambda shape, rng: rng.random(shape, np.float32))
def twice(x):
    return x + x

@km.implementation("twice", backend="pyopencl")
def planted(device):
    import pyopencl as cl

    twice = cl.Program(device.context, """
        __kernel void twice(__global float *out, __global const float *x, ulong n) {
            __local volatile float shared;
            size_t i = get_global_id(0);
            BODY
        }""").build().twice

    def kernel(out, x):
        twice(device.queue, (x.size // 8 * 8 + 8,), (8,), out.data, x.data, np.uint64(x.size))

    return kernel
'''


def under_oclgrind(folder, *args):
    """Return the finished process and oclgrind's log. Findings do not change the exit status."""
    skip_unless(shutil.which("oclgrind"), "oclgrind is not on PATH (apt install oclgrind)")
    log = folder / "oclgrind.log"
    limits = "--local-mem-size", "49152", "--max-errors", "5", "--num-threads", "1"
    checker = "oclgrind", "--data-races", "--log", log, *limits
    driver = sys.executable, DRIVER, "--backend", "pyopencl", "--device", "oclgrind"
    done = subprocess.run([*checker, *driver, *args], capture_output=True, text=True)
    assert "pyopencl on Oclgrind" in done.stdout, done.stderr
    return done, log.read_text()


def test_kernels_are_right_with_no_stray_access_or_race(tmp_path):
    done, log = under_oclgrind(tmp_path, "--max-bytes", "300000")
    assert log == ""
    assert done.returncode == 0, done.stdout + done.stderr
    for implementation in shipped_catalog().implementations.values():
        was_called = f"{implementation.full_name}:" in done.stdout
        assert was_called == (implementation.backend == "pyopencl")


@pytest.mark.parametrize(
    ("body", "finding", "status"),
    [
        ("if (i <= n) out[i] = 2 * x[min(i, n - 1)];", "Invalid write of size 4", 0),
        ("shared = i; if (i < n) out[i] = 2 * x[i];", "data race", 0),
        ("if (i < n) out[i] = 3 * x[i];", None, 1),
    ],
    ids=["overrun", "race", "wrong"],
)
def test_a_planted_fault_is_found(body, finding, status, tmp_path):
    plugin = tmp_path / "planted.py"
    plugin.write_text(PLANTED.replace("BODY", body))
    done, log = under_oclgrind(tmp_path, "--plugin", plugin, "--max-bytes", "200")
    assert done.returncode == status, done.stdout + done.stderr
    assert finding in log if finding else "wrong on 7x5" in done.stdout
