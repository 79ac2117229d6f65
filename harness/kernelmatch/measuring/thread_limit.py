"""`--threads`: making a worker behave as it would on a machine with fewer cores."""

import os

from kernelmatch.backends import backend_class
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.libraries import BACKENDS
from kernelmatch.core.machine import WORKER_THREADS_VARIABLE, core_count
from kernelmatch.core.text import pluralise

# A library that counts the machine's cores would otherwise crowd its threads onto ours.
_SHARED_POOLS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "PYTHON_CPU_COUNT",
)


def thread_limit_variables(threads: int | None) -> dict[str, str]:
    """For a worker's environment. A lower limit that the user has set already stays."""
    if threads is None:
        return {}
    if threads > core_count():
        raise KernelmatchError(
            f"--threads {threads} is more than the {pluralise(core_count(), 'core')} "
            "here, and a run "
            f"cannot answer for a larger machine; give at most {core_count()}"
        )
    own = (name for each in BACKENDS for name in backend_class(each).thread_variables)
    lower = {str(number) for number in range(1, threads)}
    names = [name for name in (*_SHARED_POOLS, *own) if os.environ.get(name) not in lower]
    return dict.fromkeys([WORKER_THREADS_VARIABLE, *names], str(threads))
