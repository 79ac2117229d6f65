"""Pausing, interrupting and timing out workers, without a run around them."""

import os
import shlex
import signal
import sys
import threading
import time

import psutil
import pytest

from kernelmatch import KernelmatchError
from kernelmatch.core.failure import WorkerError
from kernelmatch.core.workers.group import WorkerGroup

pytestmark = pytest.mark.fresh_processes


def start_worker(workers):
    worker = workers.spawn()
    worker.build(lambda report_step: object())
    return worker


@pytest.mark.slow
def test_pausing_freezes_the_interpreter_behind_a_launcher(tmp_path, monkeypatch):
    launcher = tmp_path / "python"
    launcher.write_text(f'#!/bin/sh\n{shlex.quote(sys.executable)} "$@"\nexit $?\n')
    launcher.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(launcher))
    with WorkerGroup() as workers:
        worker = start_worker(workers)
        interpreter = psutil.Process(worker.call(lambda _: os.getpid()))
        assert interpreter.ppid() == worker.pid
        worker.pause()
        states = (time.sleep(0.01) or interpreter.status() for _ in range(1000))
        assert psutil.STATUS_STOPPED in states
        assert worker.call(lambda _: "awake") == "awake"


@pytest.mark.slow
@pytest.mark.parametrize("in_thread", [False, True])
def test_ctrl_c_ends_the_wait_for_a_worker(tmp_path, in_thread):
    started, finished = tmp_path / "started", tmp_path / "finished"

    def long_call(_):
        started.touch()
        time.sleep(60)
        finished.touch()

    def interrupt():
        while not started.exists():
            time.sleep(0.05)
        time.sleep(0.1)
        os.kill(os.getpid(), signal.SIGINT)

    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), WorkerGroup() as workers:
            worker = start_worker(workers)
            threading.Thread(target=interrupt, daemon=True).start()
            if in_thread:
                workers.run_concurrently([lambda: worker.call(long_call)])
            else:
                worker.call(long_call)
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert not finished.exists() and not worker.alive


@pytest.mark.slow
def test_any_time_limit_can_be_waited_for():
    with WorkerGroup() as workers:
        worker = start_worker(workers)
        worker.timeout = 1e300
        assert worker.call(lambda _: time.sleep(0.05) or "done") == "done"
        worker.timeout = 0.05
        with pytest.raises(WorkerError, match=r"timed out after 0\.05 s"):
            worker.call(lambda _: time.sleep(60))
        assert not worker.alive


def test_a_system_without_process_groups_is_told_to_use_wsl(monkeypatch):
    monkeypatch.delattr(os, "killpg")
    with pytest.raises(KernelmatchError, match="WSL 2"):
        WorkerGroup()
