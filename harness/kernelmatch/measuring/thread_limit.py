"""Makes a worker behave as it would on a machine with fewer cores, for `--threads`."""

import os

from kernelmatch.backends import backend_class
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.libraries import BACKENDS
from kernelmatch.core.machine import WORKER_THREADS_VARIABLE, core_count
from kernelmatch.core.text import pluralise

# A library that counts the machine's cores would otherwise crowd its threads onto the allowed ones.
_COMMON_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "PYTHON_CPU_COUNT",
)


def thread_limit_variables(threads: int | None) -> dict[str, str]:
    """Return the variables that limit a worker. A lower limit that the user has set stays."""
    if threads is None:
        return {}
    if threads > core_count():
        raise KernelmatchError(
            f"--threads {threads} is more than the {pluralise(core_count(), 'core')} here, "
            f"and a run cannot answer for a larger machine; give at most {core_count()}"
        )
    names = list(_COMMON_VARIABLES)
    for backend in BACKENDS:
        names += backend_class(backend).thread_variables
    lower_limits = {str(number) for number in range(1, threads)}
    names = [name for name in names if os.environ.get(name) not in lower_limits]
    return dict.fromkeys([WORKER_THREADS_VARIABLE, *names], str(threads))
