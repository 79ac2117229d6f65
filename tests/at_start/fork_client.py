"""Asks the fork server, which tests/fork_server.py describes, to start a process."""

import os
import pickle
import socket
import subprocess
import threading
from contextlib import suppress

SERVER_VARIABLE = "TEST_FORK_SERVER"
"""It holds the path of the server's socket. Without it, every process starts afresh."""
_WORKER_MODULE = "kernelmatch.core.workers.worker_main"
_NUMBER_BYTES = 4


class PopenThatForksWorkers(subprocess.Popen):
    """Takes the place of `subprocess.Popen`, and differs from it only for a worker."""

    def __new__(cls, args, *more, **options):
        if isinstance(args, list) and _WORKER_MODULE in args and SERVER_VARIABLE in options["env"]:
            return ForkedProcess(args, **options)
        return super().__new__(cls)


class ForkedProcess:
    """The part of `subprocess.Popen` that a `Worker` uses, for `python [-P] -m MODULE ...`."""

    def __init__(self, args, *, stdin, stdout, stderr, env, start_new_session, cwd="."):
        assert stdin == stdout == subprocess.PIPE and start_new_session
        self.args, self.returncode = args, None
        their_stdin, our_stdin = os.pipe()
        our_stdout, their_stdout = os.pipe()
        our_stderr, their_stderr = os.pipe() if stderr == subprocess.PIPE else (None, os.dup(2))
        self.stdin, self.stdout = os.fdopen(our_stdin, "wb"), os.fdopen(our_stdout, "rb")
        self.stderr = None if our_stderr is None else os.fdopen(our_stderr, "rb")

        connection = socket.socket(socket.AF_UNIX)
        connection.connect(env[SERVER_VARIABLE])
        socket.send_fds(connection, [b"."], [their_stdin, their_stdout, their_stderr])
        for descriptor in (their_stdin, their_stdout, their_stderr):
            os.close(descriptor)
        connection.sendall(pickle.dumps((args, os.path.realpath(cwd), dict(env))))
        self.pid = _receive_number(connection)
        # One thread reads the status, since several may wait for it at once.
        self._has_ended = threading.Event()
        threading.Thread(target=self._read_status, args=[connection], daemon=True).start()

    def wait(self, timeout=None):
        if not self._has_ended.wait(timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        assert self.returncode is not None, "the fork server has gone"
        return self.returncode

    def _read_status(self, connection):
        with connection, suppress(EOFError, OSError):
            self.returncode = _receive_number(connection)
        self._has_ended.set()


def send_number(connection, number):
    with suppress(OSError):  # Whoever asked for the process may have been killed since.
        connection.sendall(number.to_bytes(_NUMBER_BYTES, signed=True))


def _receive_number(connection):
    data = connection.recv(_NUMBER_BYTES)
    if not data:
        raise EOFError("the fork server has gone")
    return int.from_bytes(data, signed=True)
