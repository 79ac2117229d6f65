"""Describes this machine for a run's record."""

import platform

import psutil

from kernelmatch.core import __version__
from kernelmatch.core.machine import core_count, cpu_name, current_commit
from kernelmatch.results.records import Environment


def describe_environment(thread_limit: int | None = None) -> Environment:
    return Environment(
        system=f"{platform.system()} {platform.machine()}",
        cpu=cpu_name(),
        cores=core_count(),
        memory_bytes=psutil.virtual_memory().total,
        python=platform.python_version(),
        kernelmatch=__version__,
        commit=current_commit(),
        thread_limit=int(thread_limit) if thread_limit else None,
    )
