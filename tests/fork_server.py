"""Starts the tests' workers and commands by forking a Python that has imported the harness.

The suite starts a thousand of them, and a fresh one spends a quarter of a second on imports.
A fork gets its own arguments, folder, environment, streams, session and exit status.
Where it could not behave as a fresh Python would, it executes one.

Three differences remain: a fork's parent is the server, it has imported `PRELOADED` and the
built-in plug-ins, and it shares the seed of `hash`. A test that depends on one of them is marked
`fresh_processes`.
"""

import atexit
import gc
import importlib
import os
import pickle
import pkgutil
import runpy
import select
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from importlib.machinery import PathFinder
from pathlib import Path
from tempfile import TemporaryDirectory

from fork_client import send_number

from kernelmatch.core.libraries import BACKENDS
from kernelmatch.core.workers.watchdog import kill_process_group
from kernelmatch.plugins import catalog
from kernelmatch.plugins.loader import bundled_root, load_path

# No backend's library belongs here, since the harness refuses one that was loaded before a fork.
PRELOADED = (
    "numpy.ma",
    "numpy.random",
    "kernelmatch.api",
    "kernelmatch.cli.apply_worker",
    "kernelmatch.cli.commands",
    "kernelmatch.cli.display",
    "kernelmatch.cli.main",
    "kernelmatch.cluster.entry_point",
    "kernelmatch.compiler",
    "kernelmatch.core.progress_display",
    "kernelmatch.measuring.tuning.tuner",
    "kernelmatch.regression.gate",
    "kernelmatch.regression.output",
    "kernelmatch.reports.terminal",
    *(f"kernelmatch.backends.{name.replace('-', '_')}_backend" for name in BACKENDS),
)
# The C library, Python and NumPy read the variables with these prefixes only as they start.
READ_AT_START = ("GLIBC_", "LD_", "MALLOC_", "LANG", "LC_", "PYTHON", "NPY_", "OMP_", "OPENBLAS_")


@contextmanager
def running_server(**variables):
    """Keep a server that has these further variables, and yield the path of its socket."""
    with TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address := f"{folder}/socket")
        listener.listen()
        server = subprocess.Popen(
            [sys.executable, "-P", __file__, str(listener.fileno())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,  # A fork keeps `sys.stdout`, which remembers its kind of file.
            stderr=subprocess.PIPE,
            env=os.environ | variables,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
        listener.close()  # If the server dies, a request must fail and not wait.
        try:
            yield address
        finally:
            errors = server.communicate()[1]
        assert server.returncode == 0, errors.decode()


# The rest of this file runs in the server and its forks.


def _serve(listener):
    """Fork for each connection, and return it in the fork. Exit when standard input closes."""
    signals, signal_writer = socket.socketpair()
    signal_writer.setblocking(False)
    signal.set_wakeup_fd(signal_writer.fileno())
    signal.signal(signal.SIGCHLD, lambda number, frame: None)
    connections = {}
    while True:
        ready, _, _ = select.select([listener, signals, sys.stdin], [], [])
        if sys.stdin in ready:
            for pid in connections:
                kill_process_group(pid)
            sys.exit()
        if signals in ready:
            signals.recv(4096)
            _report_exits(connections)
        if listener in ready:
            connection, _ = listener.accept()
            if pid := os.fork():
                connections[pid] = connection
                continue
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            signal.set_wakeup_fd(-1)
            for inherited in (listener, signals, signal_writer, *connections.values()):
                inherited.close()
            return connection


def _report_exits(connections):
    for pid in list(connections):
        has_ended, status = os.waitpid(pid, os.WNOHANG)
        if has_ended:
            with connections.pop(pid) as connection:
                send_number(connection, os.waitstatus_to_exitcode(status))


def _become_requested_process(connection):
    os.setsid()
    with connection, connection.makefile("rb") as stream:
        _, descriptors, _, _ = socket.recv_fds(connection, 1, 3)
        for standard, descriptor in enumerate(descriptors):
            os.dup2(descriptor, standard)
            os.close(descriptor)
        command, folder, environment = pickle.load(stream)
        send_number(connection, os.getpid())
    os.chdir(folder)
    module, *arguments = command[command.index("-m") + 1 :]
    path = [*([] if command[1] == "-P" else [str(Path.cwd())]), *_python_path(environment)]
    if command[0] != sys.executable or _starts_differently(environment, path):
        os.execve(command[0], command, environment)

    os.environ.clear()
    os.environ.update(environment)
    sys.path[:] = dict.fromkeys([*path, *sys.path])
    sys.argv[1:] = arguments
    sys.modules["numpy.random"].seed()
    runpy.run_module(module, run_name="__main__", alter_sys=True)


def _python_path(environment):
    entries = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    return [str(Path(entry).resolve()) for entry in entries]


def _starts_differently(environment, path):
    """Return whether a fresh Python would read other settings, or find other modules."""
    changed = {name for name, _ in environment.items() ^ os.environ.items()} - {"PYTHONPATH"}
    new_modules = pkgutil.iter_modules([folder for folder in path if folder not in sys.path])
    loaded = [sys.modules[module.name] for module in new_modules if module.name in sys.modules]
    return (
        any(name.startswith(READ_AT_START) for name in changed)
        or any(folder not in path for folder in _python_path(os.environ))
        or any(_is_hidden(module, path) for module in loaded)
    )


def _is_hidden(module, path):
    found = PathFinder.find_spec(module.__name__, path)
    return found is None or found.origin != getattr(module, "__file__", None)


def _preload():
    """Import `PRELOADED`, and the built-in plug-ins for each fork's first catalog."""
    for name in PRELOADED:
        importlib.import_module(name)
    folders = (bundled_root() / "implementations", bundled_root() / "datasets")
    built_in = {folder: load_path(folder) for folder in folders}
    catalog.load_path = lambda path: built_in.pop(path, None) or load_path(path)


def _exit_without_freeing(has_returned):
    """End a worker after its threads and exit handlers. Freeing its objects would take 40 ms."""
    if has_returned.is_set():
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(0)


def main():
    has_returned = threading.Event()  # A command never returns, since it raises SystemExit.
    atexit.register(_exit_without_freeing, has_returned)  # The first to be registered runs last.
    listener = socket.socket(fileno=int(sys.argv[1]))
    _preload()
    gc.freeze()  # A collection would write to every object, and so make each fork copy its page.
    _become_requested_process(_serve(listener))
    has_returned.set()


if __name__ == "__main__":
    main()
