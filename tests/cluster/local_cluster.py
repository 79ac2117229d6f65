"""A real `dask scheduler` and its `dask worker`s, on 127.0.0.1 alone, each in its own folder."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

from fork_client import SERVER_VARIABLE
from fork_server import running_server
from real_command import first_on_path

# Without its own address, even a dashboard that is off listens on every interface.
LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
NANNY_HASH_SEED = "6640"
"""A nanny gives its worker this seed, so only a fork server that has it can serve that worker."""
# By default an idle Dask process samples its own stacks and clock a hundred times a second.
QUIET = {
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "500ms",
}


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


class LocalCluster:
    """Starts and stops a Dask scheduler and its workers on this machine."""

    def __init__(self, folder):
        self.folder, self.processes = folder, {}
        self.client, self._fork_servers = None, ExitStack()

    def start(self):
        import distributed

        (hidden := self.folder / "hidden").mkdir()
        (hidden / "kernelmatch.py").write_text("raise ImportError('a scheduler needs only Dask')")
        options = ("--port", "0", "--scheduler-file", "address.json")
        self._start("scheduler", "scheduler", *options, PYTHONPATH=first_on_path(hidden))
        self.address = until(self._address)
        self.client = distributed.Client(self.address, set_as_default=False)

    def add_worker(self, home, name, *options, before_on_path=()):
        path = os.pathsep.join([*map(str, before_on_path), os.environ.get("PYTHONPATH", "")])
        arguments = ("worker", self.address, "--name", name, "--memory-limit", "0", *options)
        variables = {"WORKER_HOME": home, "PYTHONPATH": path.strip(os.pathsep)}
        if SERVER_VARIABLE in os.environ and "--no-nanny" not in options:
            server = running_server(PYTHONHASHSEED=NANNY_HASH_SEED)
            variables[SERVER_VARIABLE] = self._fork_servers.enter_context(server)
        self._start(home, *arguments, **variables)

    def wait_for_workers(self):
        until(lambda: len(self.client.nthreads()) == len(self.processes) - 1)

    def kill(self, home):
        process = self.processes.pop(home)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def close(self):
        if self.client:
            self.client.close()
        for home in list(self.processes):
            self.kill(home)
        self._fork_servers.close()

    def leftovers(self, home):
        return list((self.folder / home / "tmp").glob("kernelmatch-*"))

    def _address(self):
        with suppress(OSError, ValueError):
            return json.loads((self.folder / "scheduler/address.json").read_text())["address"]

    def _start(self, home, *arguments, **variables):
        folder = self.folder / home
        (folder / "tmp").mkdir(parents=True, exist_ok=True)
        places = {"TMPDIR": str(folder / "tmp"), "KERNELMATCH_LOCKS": str(self.folder)}
        with (folder / "log").open("a") as log:
            self.processes[home] = subprocess.Popen(
                [sys.executable, "-m", "dask", *arguments, *LOOPBACK],
                cwd=folder,
                env=os.environ | QUIET | places | variables,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
