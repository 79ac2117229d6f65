"""Facts about this machine, and control of which cores a process uses.

Run files store these facts, so none of them may name the machine or its user.
"""

import os
import platform
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import psutil

from kernelmatch.core.host_lock import exclusive_host_lock

WORKER_THREADS_VARIABLE = "KERNELMATCH_WORKER_THREADS"
"""`--threads` sets it for a worker, which then acts like a machine with that many cores."""
_CPUS = Path("/sys/devices/system/cpu")


def allowed_cores() -> list[int]:
    """Return the numbers of the cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def core_count() -> int:
    """Return how many threads are worth starting."""
    return int(os.environ.get(WORKER_THREADS_VARIABLE) or len(allowed_cores()))


def preferred_cores(count: int) -> list[int]:
    """Choose `count` cores, with whole cores before second hardware threads, which add little."""
    seen: Counter[str] = Counter()

    def rank_among_siblings(core: int) -> int:
        siblings = str(core)
        with suppress(OSError):
            siblings = (_CPUS / f"cpu{core}/topology/thread_siblings_list").read_text()
        seen[siblings] += 1
        return seen[siblings]

    return sorted(allowed_cores(), key=rank_among_siblings)[:count]


def apply_thread_limit() -> None:
    """Restrict a worker to its share of the cores. Only threads that start later inherit this."""
    if WORKER_THREADS_VARIABLE in os.environ and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, preferred_cores(core_count()))


def move_to_core(core: int | None) -> None:
    """Move this thread to a core without pinning it, so a parallel kernel keeps every core."""
    if hasattr(os, "sched_setaffinity") and core is not None:
        allowed = allowed_cores()
        # Under a thread limit, the parent chooses among more cores than its workers have.
        os.sched_setaffinity(0, {core if core in allowed else allowed[core % len(allowed)]})
        os.sched_setaffinity(0, allowed)


def cpu_name() -> str:
    if sys.platform == "darwin":  # There, `platform` calls every Apple chip "arm".
        command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
        with suppress(OSError, subprocess.SubprocessError):
            if name := subprocess.check_output(command, text=True, timeout=10).strip():
                return name
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return " ".join(line.partition(":")[2].split())
    return platform.processor() or platform.machine()


def available_memory() -> int:
    """Return the bytes that can be had without swapping, within any container's limit."""
    limits = [psutil.virtual_memory().available]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):  # The file is absent, or it says "max".
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limits)


@exclusive_host_lock()
def is_busy(threads: int | None = None) -> bool:
    """Return whether other work takes a quarter of our cores. Our own workers must be idle."""
    cores = preferred_cores(threads) if threads else allowed_cores()

    def load_percent() -> float:
        loads = psutil.cpu_percent(0.1, percpu=True)
        return sum(load for core, load in enumerate(loads) if core in cores) / len(cores)

    return all(load_percent() > 25 for _ in range(2))  # One brief spike does not count.


def current_commit() -> str:
    """Return the working folder's git commit, which ends in "-dirty" if there are changes."""
    command = ["git", "--no-optional-locks", "describe", "--always", "--dirty"]
    command += ["--abbrev=12", "--exclude=*"]
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(command, capture_output=True, text=True, timeout=10, check=True)
        return done.stdout.strip()
    # A copy of a checkout has no history to ask, so whoever made the copy can say.
    return os.environ.get("KERNELMATCH_COMMIT", "")


def installed_versions(*distributions: str) -> dict[str, str]:
    """Return the version of each of these distributions that is installed."""
    versions = {}
    for name in distributions:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
