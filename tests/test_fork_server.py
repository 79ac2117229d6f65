"""A process from the fork server is like a fresh one, in the ways that tests rely on."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from site import getsitepackages

import pytest
from fork_client import SERVER_VARIABLE, ForkedProcess
from fork_server import running_server
from real_command import COMMAND, first_on_path

from kernelmatch.core.failure import WorkerError
from kernelmatch.core.workers.group import WorkerGroup

pytestmark = pytest.mark.slow


@pytest.fixture
def in_a_worker(monkeypatch):
    """Return a function that calls another in a new worker, which has these variables.

    It has a server and a path of its own, since earlier tests may have changed this process's.
    """

    def call(function, is_fresh=False, **variables):
        with monkeypatch.context() as patch, WorkerGroup() as workers:
            if is_fresh:
                patch.delenv(SERVER_VARIABLE)
            worker = workers.spawn({"PYTHONPATH": os.environ["PYTHONPATH"], **variables})
            worker.build(lambda report_step: object())
            return worker.call(lambda _: function())

    with running_server() as address:
        monkeypatch.setenv(SERVER_VARIABLE, address)
        yield call


def test_a_fork_has_the_state_of_a_fresh_process(in_a_worker, monkeypatch, tmp_path):
    def state():
        variables = {name: value for name, value in os.environ.items() if name != SERVER_VARIABLE}
        handlers = [signal.getsignal(number) for number in (signal.SIGCHLD, signal.SIGTERM)]
        descriptors = sorted(os.listdir("/proc/self/fd"))  # noqa: PTH208
        return (
            variables,
            handlers,
            len(descriptors),
            sys.path,
            sys.argv,
            os.getsid(0) == os.getpid(),
        )

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", first_on_path(tmp_path))
    monkeypatch.setenv("MINE", "1")
    assert in_a_worker(state) == in_a_worker(state, is_fresh=True)
    assert in_a_worker(os.getcwd) == str(tmp_path)
    with pytest.raises(WorkerError, match="exited with status 3"):
        in_a_worker(lambda: os._exit(3))


def test_a_process_that_would_start_differently_is_fresh(in_a_worker, tmp_path):
    def is_fork():
        return "kernelmatch.cli.commands" in sys.modules

    (tmp_path / "typer.py").touch()
    assert in_a_worker(is_fork, MINE="1")
    assert not in_a_worker(is_fork, OPENBLAS_NUM_THREADS="1000")
    assert not in_a_worker(is_fork, PYTHONPATH=first_on_path(tmp_path))
    last_on_path = os.pathsep.join([os.environ["PYTHONPATH"], *getsitepackages(), str(tmp_path)])
    assert in_a_worker(is_fork, PYTHONPATH=last_on_path)


def test_several_threads_may_wait_for_one_fork():
    """An interrupted run does so, from the thread that kills a worker and the one that uses it."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with running_server() as address, ThreadPoolExecutor(4) as threads:
        variables = {**os.environ, SERVER_VARIABLE: address}
        process = ForkedProcess(
            [*COMMAND, "nothing"], env=variables, start_new_session=True, **pipes
        )
        with process.stdin, process.stdout, process.stderr:
            assert list(threads.map(process.wait, [60] * 4)) == [2] * 4
