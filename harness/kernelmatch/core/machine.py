"""Facts about this machine, none of which names it or its user."""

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
"""Set for a worker that stands for a machine with this many cores."""
_CPUS = Path("/sys/devices/system/cpu")


def allowed_cores() -> list[int]:
    """Those that this process may use."""
    told = hasattr(os, "sched_getaffinity")
    return sorted(os.sched_getaffinity(0) if told else range(os.cpu_count() or 1))


def core_count() -> int:
    """How many threads are worth starting."""
    return int(os.environ.get(WORKER_THREADS_VARIABLE) or len(allowed_cores()))


def preferred_cores(count: int) -> list[int]:
    """Whole cores before their second hardware threads, which add far less."""
    taken: Counter[str] = Counter()

    def place_among_siblings(core: int) -> int:
        siblings = str(core)
        with suppress(OSError):
            siblings = (_CPUS / f"cpu{core}/topology/thread_siblings_list").read_text()
        taken[siblings] += 1
        return taken[siblings]

    return sorted(allowed_cores(), key=place_among_siblings)[:count]


def apply_thread_limit() -> None:
    """Call it before any thread starts: only those that start later inherit it."""
    if WORKER_THREADS_VARIABLE in os.environ and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, preferred_cores(core_count()))


def move_to_core(core: int | None) -> None:
    """Moved, not pinned, so that a parallel kernel keeps every core."""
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
    """Bytes that can be had without swapping, within a container's limit if there is one."""
    limits = [psutil.virtual_memory().available]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):  # Absent, or "max".
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limits)


@exclusive_host_lock()
def is_busy(threads: int | None = None) -> bool:
    """Whether other work holds a quarter of our cores, twice running. Call it while idle."""
    ours = preferred_cores(threads) if threads else allowed_cores()

    def percent() -> float:
        loads = psutil.cpu_percent(0.1, percpu=True)
        return sum(load for core, load in enumerate(loads) if core in ours) / len(ours)

    return percent() > 25 and percent() > 25


def current_commit() -> str:
    command = ["git", "--no-optional-locks", "describe", "--always", "--dirty"]
    try:
        done = subprocess.run(
            [*command, "--abbrev=12", "--exclude=*"], capture_output=True, text=True, timeout=10
        )
    except (OSError, subprocess.TimeoutExpired):
        done = None
    if done and done.returncode == 0:
        return done.stdout.strip()
    # A copy of a checkout has no history to ask, so whoever made the copy can say.
    return os.environ.get("KERNELMATCH_COMMIT", "")


def installed_versions(*distributions: str) -> dict[str, str]:
    """The versions of those that are installed."""
    found = {}
    for name in distributions:
        try:
            found[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return found
