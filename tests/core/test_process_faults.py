"""Whatever happens to the processes, finished cases are kept and nothing is left behind."""

import os
import signal
import subprocess
import time

import psutil
import pytest
from real_command import COMMAND, kernelmatch, write_plugin

import kernelmatch as km
from kernelmatch.verification.races import RACE_CALLS

pytestmark = pytest.mark.slow

# This holds the GIL, as an endless kernel may, so no thread in the worker can step in.
HANG = "ctypes.PyDLL(None).sleep(3600)"
FAULTS = {
    "segfault": ("ctypes.string_at(8)", "SIGSEGV"),
    "exits": ("sys.exit(0)", "called exit"),
    "exits_hard": ("os._exit(0)", "exited with status 0"),
    "raises": ("1 / 0", "ZeroDivisionError: division by zero (mine.py, line"),
    "hungry": ("np.ones(1 << 50)", "out of memory"),
    "killed": ("os.kill(os.getpid(), 9)", "running out of memory"),
    "endless": (HANG, "timed out after 4 s"),
}


def implementation(name, statement):
    return f"""
@km.implementation("double", backend="numpy")
def {name}(device):
    import ctypes, os, pathlib, sys
    def kernel(out, x):
        {statement}
        np.add(x, x, out=out)
    return kernel
"""


def test_each_fault_fails_one_case_and_the_run_goes_on(tmp_path):
    source = "".join(implementation(name, code) for name, (code, _) in FAULTS.items())
    plugin = write_plugin(tmp_path, source + implementation("chatty", "print('hello')"))
    options = ("--timeout", 4, "--scope", "kernel", "--no-report", "--out", "run.json")
    done = kernelmatch("run", "--plugin", plugin, *options, cwd=tmp_path)
    assert done.returncode == 1
    cases = {case.implementation: case for case in km.load(tmp_path / "run.json").cases}
    for name, (_, cause) in FAULTS.items():
        assert (cases[name].status, cases[name].timings) == ("failed", {})
        assert cause in cases[name].reason
    assert "mine.py" in cases["segfault"].detail and "1 / 0" in cases["raises"].detail
    assert cases["plain"].timings and cases["chatty"].timings
    assert str(tmp_path) not in (tmp_path / "run.json").read_text()


def test_a_kernel_that_goes_wrong_during_timing_gets_no_time(tmp_path):
    plugin = write_plugin(
        tmp_path,
        f"""
@km.implementation("double", backend="numpy")
def tires(device):
    calls = []
    def kernel(out, x):
        calls.extend([None] * (x.shape == (50, 50)))
        np.add(x, x + (len(calls) > {RACE_CALLS + 5}), out=out)
    return kernel
""",
    )
    case = km.run(plugins=plugin, implementations="tires", sizes="50x50", scopes="kernel").cases[0]
    assert (case.status, case.timings) == ("wrong", {})
    assert "wrong after many calls" in case.reason


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.fresh_processes
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_an_interrupted_run_keeps_its_finished_cases_and_leaves_nothing(tmp_path, name):
    hang = f"x.shape == (50, 50) and (pathlib.Path('stuck').touch() or {HANG})"
    plugin = write_plugin(tmp_path, implementation("hangs", hang))
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    options = ("--size", "50x50", "--scope", "kernel", "--out", "run.json")
    with subprocess.Popen(
        [*COMMAND, "run", "--plugin", plugin, *options],
        cwd=tmp_path,
        env={**os.environ, "TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as parent:
        wait_until((tmp_path / "stuck").exists)
        children = psutil.Process(parent.pid).children(recursive=True)
        assert len(children) >= 2 and any(scratch.iterdir())
        parent.send_signal(getattr(signal, name))
        errors = parent.communicate(timeout=120)[1]
    wait_until(lambda: all(map(is_gone, children)) and not any(scratch.iterdir()))
    run = km.load(tmp_path / "run.json")
    assert [(case.implementation, case.status) for case in run.cases] == [("plain", "ok")]
    assert parent.returncode not in (0, 1, 2) and not run.complete and "Traceback" not in errors
    assert name == "SIGKILL" or "The finished cases are in run.json" in errors


def test_a_size_that_cannot_fit_is_refused_with_the_need_and_the_limit(tmp_path):
    done = kernelmatch("run", "log10", "--size", "1000000x1000000", cwd=tmp_path)
    assert done.returncode == 2
    assert "needs about 40.0 TB of memory, and the limit here is" in done.stderr
    assert not any(tmp_path.iterdir())
