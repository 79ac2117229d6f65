"""What Windows does differently, acted out on POSIX. None of this has run on Windows."""

import _thread
import os
import shlex
import signal
import sys
import threading
import time

import psutil
import pytest

from kernelmatch.core.workers.group import WorkerGroup


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in is a shell script")
def test_pausing_freezes_the_interpreter_behind_a_launcher(tmp_path, monkeypatch):
    launcher = tmp_path / "python"
    launcher.write_text(f'#!/bin/sh\n{shlex.quote(sys.executable)} "$@"\nexit $?\n')
    launcher.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(launcher))
    with WorkerGroup() as crew:
        worker = crew.spawn()
        worker.build(lambda step: object())
        interpreter = psutil.Process(worker.call(lambda _: os.getpid()))
        assert interpreter.ppid() == worker.pid
        worker.pause()
        states = (time.sleep(0.01) or interpreter.status() for _ in range(1000))
        assert psutil.STATUS_STOPPED in states
        assert worker.call(lambda _: "awake") == "awake"


@pytest.mark.parametrize("side_by_side", [False, True])
def test_ctrl_c_ends_a_wait_that_no_signal_wakes(tmp_path, side_by_side):
    """`interrupt_main` only sets a flag, as Ctrl-C does on Windows."""
    started, finished = tmp_path / "started", tmp_path / "finished"

    def long_call(_):
        started.touch()
        time.sleep(60)
        finished.touch()

    def interrupt():
        while not started.exists():
            time.sleep(0.05)
        time.sleep(0.1)
        _thread.interrupt_main(signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), WorkerGroup() as crew:
            worker = crew.spawn()
            worker.build(lambda step: object())
            threading.Thread(target=interrupt, daemon=True).start()
            if side_by_side:
                crew.run_concurrently([lambda: worker.call(long_call)])
            else:
                worker.call(long_call)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert not finished.exists()
